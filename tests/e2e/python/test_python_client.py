"""The Python client, on the real program."""

import asyncio
import json
import os
import signal
import sys

import pytest
from support.harness import PYTHON, Sandbox, marker, need, sleepers, wait_for
from support.python_client import PACKAGE, QUICK, examples, sh

sys.path.insert(0, str(PACKAGE / "src"))
import cordon

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("as_me")]
ALL_BYTES = bytes(range(256))
ODD_NAME = os.fsdecode(b"-odd: \xff\n")


@pytest.fixture(params=[{}, {"on_output": lambda *_: None}], ids=["captured", "streamed"])
def way(request):
    return request.param


def running(me):
    return json.loads(me.cordon("ps", "--json").stdout)


def test_the_default_is_generated_code_in_an_empty_workspace(me):
    need("runsc")
    me.write("on-the-host")
    result = cordon.run(sh("ls -A; touch made; echo oops >&2; exit 3"))
    assert (result.exit_code, result.stdout, result.stderr) == (3, b"", b"oops\n")
    assert result.changes == (cordon.Change(path="made", kind="added", held=False),)
    start = me.events(result.id)[0]
    assert (start["trust"], start["tier"]) == ("generated", "gvisor")
    assert me.stored_result(result.id)["cleanup"] == "complete"
    assert not list((me.state / "live").iterdir())


def test_a_policy_applies_and_does_not_bring_the_current_folder(me):
    policy = me.write("--policy.yaml", "trust: reviewed\nenv: {FROM: policy}\n")
    assert cordon.run(sh("echo $FROM; ls -A"), policy=policy.name).stdout == b"policy\n"


def test_no_setting_brings_the_real_folder_unasked(me):
    me.write("file", "old")
    section = QUICK | {"workspace.mode": "empty", "workspace": {"hide": ["a"]}, "approvals": {}}
    assert cordon.run(["ls", "-A"], settings=section).stdout == b""
    with pytest.raises(cordon.Denied, match="approvals.enabled") as denied:
        cordon.run(["rm", "-r", "/usr/x"], settings=section)
    assert "commands.builtin" in denied.value.__notes__[0]
    with pytest.raises(ValueError, match="pass workspace="):
        cordon.run(["true"], settings={"workspace": {"mode": "direct"}})
    change = sh("cat file; echo new >file")
    assert cordon.run(change, workspace=".", settings=QUICK | {"workspace": {}}).stdout == b"old"
    assert me.read("file") == "old"
    with cordon.Sandbox(workspace=".", settings=QUICK | {"workspace.mode": "direct"}) as box:
        box.exec(change)
        with pytest.raises(cordon.Refused, match="real folder"):
            box.export("out")
    assert me.read("file") == "new\n"


def test_a_lost_exit_status_is_no_success(box):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(cordon.Error, match="SIGCHLD"):
            box.read("missing")
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_a_stopped_command_is_not_ok_though_it_exits_with_0(me, box):
    with pytest.raises(cordon.Error, match="was stopped"):
        script = 'trap "exit 0" TERM; echo up; sleep 300 & wait'
        box.exec(sh(script), on_output=lambda *_: me.cordon("stop", box.id))


def test_the_end_of_a_block_tells_of_a_supervisor_that_died(me):
    with pytest.raises(cordon.Error, match="left no result"), cordon.Sandbox(settings=QUICK) as box:
        os.kill(Sandbox(me, box.id).supervisor(), signal.SIGKILL)


@pytest.mark.parametrize(
    "example",
    examples("reference/python.md", "python"),
    ids=["blocking", "async", "lasting", "pool"],
)
def test_the_documented_examples_run(me, example):
    need("runsc")
    me.folder("project")
    assert me.call([PYTHON, "-W", "error", "-c", example]).stderr == ""


def test_bytes_survive(box):
    big = ALL_BYTES * 2048
    result = box.exec(["tee", "/dev/stderr"], input=big)
    assert result.stdout == result.stderr == big
    result = box.exec(
        [*sh('printf %s "$0$V"'), ALL_BYTES[1:]], env={"V": os.fsdecode(ALL_BYTES[1:])}
    )
    assert result.stdout == ALL_BYTES[1:] * 2
    box.write(f"new/{ODD_NAME}", big)
    assert box.read(f"new/{ODD_NAME}") == big
    assert [change.path for change in box.changes()] == [f"new/{ODD_NAME}"]
    assert [box.read(f"new/{ODD_NAME}", size) for size in (0, 3)] == [b"", big[:3]]
    assert box.exec(["true"], input=big).outcome == "ok"
    assert box.exec(["cat"], input=big, capture=1000).truncated


def test_a_setting_arrives_as_it_is():
    text = "a: [b] #'\"\\ \x7f\x85\u2028é😀\n"
    result = cordon.run(sh('printf %s "$V"'), settings=QUICK | {"env": {"V": text}})
    assert result.stdout == text.encode()


def test_no_argument_is_taken_for_an_option(box, monkeypatch):
    for word in ("--help", "--", "--steps=-", "-h"):
        assert box.exec([word, "true"]).exit_code == 127
        box.write(f"{word}/-", word)
        assert box.read(f"{word}/-") == word.encode()
        assert box.exec(["cat", "./-"], cwd=word).stdout == word.encode()
    monkeypatch.setenv("MADE_UP", "of the host")
    assert box.exec(sh('printf %s "$MADE_UP"'), env={"MADE_UP": ""}).stdout == b""


def test_misuse_is_named(box):
    with pytest.raises(TypeError, match="list of words"):
        box.exec("ls -l")
    with pytest.raises(TypeError, match="polciy"):
        cordon.run(["true"], polciy="strict.yaml")
    with pytest.raises(TypeError, match="timeuot"):
        box.exec(["true"], timeuot=1)
    with pytest.raises(TypeError, match="plain function"):
        box.exec(["true"], on_output=asyncio.sleep)
    with pytest.raises(ValueError, match="cannot be a name"):
        box.exec(["true"], env={"A=B": "C"})
    with pytest.raises(RuntimeError, match="only once"), box:
        pass
    with pytest.raises(RuntimeError, match="not started"):
        cordon.Sandbox().exec(["true"])
    assert box.exec(["true"]).outcome == "ok"


def test_a_commands_own_ending_is_never_an_exception(box, way):
    for status in (0, 1, 124, 125, 126, 127, 137):
        lie = f'echo \'{{"outcome":"denied"}}\'; echo "cordon: denied" >&2; exit {status}'
        result = box.exec(sh(lie), **way)
        assert (result.exit_code, result.signal, result.id) == (status, None, box.id)
    assert box.exec(sh("kill -KILL $$"), **way).signal == signal.SIGKILL


def test_denials_limits_and_refusals_are_told_apart(way):
    with cordon.Sandbox(settings=QUICK | {"limits.output": "64KiB"}) as box:
        with pytest.raises(cordon.Denied) as denied:
            box.exec(["rm", "-r", "/usr/folder"], **way)
        assert denied.value.result.denied[0].capability == "destructive"
        with pytest.raises(cordon.TimedOut, match="time ran out"):
            box.exec(["sleep", "300"], timeout=0.05, **way)
        with pytest.raises(cordon.LimitReached) as limited:
            box.exec(["head", "-c", "1M", "/dev/zero"], **way)
        assert (limited.type, limited.value.result.limit) == (cordon.LimitReached, "output")
        with pytest.raises(cordon.Refused, match="timeout"):
            box.exec(["true"], timeout=0, **way)
    with pytest.raises(cordon.Refused, match="has ended"):
        box.exec(["true"], **way)


def test_a_refused_launch_says_why(me):
    with pytest.raises(cordon.Refused, match="confidential"):
        cordon.run(["true"], settings={"trust": "regulated"})
    with pytest.raises(cordon.Refused, match="cannot find"):
        cordon.run(["true"], program=me.top / "missing")
    with pytest.raises(cordon.Error, match="status 1"):
        cordon.run(["true"], program="false")


def test_a_command_under_a_killed_supervisor_is_not_called_refused(me, way):
    async def main():
        async with cordon.AsyncSandbox(settings=QUICK) as box:
            seconds = marker()
            call = asyncio.create_task(box.exec(sh(f"sleep {seconds}"), **way))
            await asyncio.to_thread(wait_for, lambda: sleepers(seconds))
            os.kill(Sandbox(me, box.id).supervisor(), signal.SIGKILL)
            await call

    with pytest.raises(cordon.Error) as caught:
        asyncio.run(main())
    assert (caught.type, caught.value.result.outcome) == (cordon.Error, "lost")


def test_trouble_with_a_file_is_the_usual_exception(box):
    box.exec(sh("mkdir folder; touch closed; chmod 0 closed"))
    kinds = {"folder": IsADirectoryError, "closed": PermissionError, "/etc/passwd": cordon.Denied}
    for path, kind in kinds.items():
        with pytest.raises(kind):
            box.read(path)
        with pytest.raises(kind):
            box.write(path, "text")
    with pytest.raises(FileNotFoundError, match="missing"):
        box.read("missing")


def test_output_comes_while_the_command_runs(box):
    seen = {"stdout": b"", "stderr": b""}

    def hear(stream, chunk):
        seen[stream] += chunk
        box.write("heard", "")

    box.exec(
        sh(r"printf '\377'; until [ -e heard ]; do sleep .02; done; echo b >&2"), on_output=hear
    )
    assert seen == {"stdout": b"\xff", "stderr": b"b\n"}


def test_an_interrupted_call_ends_its_command(box):
    def interrupt(*_):
        wait_for(lambda: sleepers(seconds))
        raise KeyboardInterrupt

    seconds = marker()
    with pytest.raises(KeyboardInterrupt):
        box.exec(sh(f"echo up; sleep {seconds}"), on_output=interrupt)
    wait_for(lambda: not sleepers(seconds), "the command to end")
    assert box.exec(["true"]).outcome == "ok"


def test_export_applies_holds_back_and_names_a_conflict(me):
    me.write("both", "old")
    with cordon.Sandbox(workspace=".", settings=QUICK) as box:
        box.exec(sh("echo new >plain; echo new >.envrc"))
        assert {(c.path, c.held) for c in box.changes()} == {("plain", False), (".envrc", True)}
        assert [change.path for change in box.export(me.top / "copy")] == ["plain"]
        assert (me.top / "copy/plain").exists() and not me.exists("plain")
        assert [change.path for change in box.export()] == ["plain"]
        assert me.read("plain") == "new\n" and not me.exists(".envrc")
        assert [change.path for change in box.export(held=True)] == [".envrc"]
        box.write("both", "inside")
    me.write("both", "outside")
    with pytest.raises(cordon.Error, match="not all was exported: both"):
        box.export()
    assert me.read("both") == "outside"


def test_an_empty_workspace_is_exported_to_a_folder_of_its_own(me, box):
    box.write("a/b", "text")
    with pytest.raises(cordon.Refused, match="name one"):
        box.export()
    assert [change.path for change in box.export("-out:put")] == ["a/b"]
    assert me.read("-out:put/a/b") == "text"
    with pytest.raises(OSError, match="not empty"):
        box.export("-out:put")


def test_an_empty_workspace_holds_back_what_the_host_could_execute(me):
    with cordon.Sandbox(settings=QUICK) as box:
        box.exec(["touch", "plain", ".envrc"])
        assert [change.path for change in box.export("some")] == os.listdir("some") == ["plain"]
        assert len(box.export("all", held=True)) == 2


def test_async_calls_run_at_once(me):
    async def main():
        async with cordon.AsyncSandbox(settings=QUICK) as box:
            await box.exec(["mkfifo", "/tmp/meet"])
            read, _ = await asyncio.gather(
                box.exec(["cat", "/tmp/meet"]), box.exec(["tee", "/tmp/meet"], input=ALL_BYTES)
            )
            await box.write("file", read.stdout)
            assert await box.read("file") == ALL_BYTES
            assert await box.export("out") == await box.changes()

    asyncio.run(main())
    assert (me.workspace / "out/file").read_bytes() == ALL_BYTES


@pytest.mark.parametrize("moment", ["starting", "running"])
def test_a_cancelled_task_leaves_no_sandbox(me, moment):
    async def main():
        task = asyncio.create_task(cordon.run_async(sh(f"sleep {seconds}"), settings=QUICK))
        await asyncio.sleep(0)
        if moment == "running":
            await asyncio.to_thread(wait_for, lambda: sleepers(seconds))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    seconds, descriptors = marker(), os.listdir("/proc/self/fd")
    asyncio.run(main())
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    assert not sleepers(seconds) and not running(me)


def test_a_killed_process_leaves_no_sandbox_though_its_fork_lives(me):
    seconds = marker()
    code = f"""if True:
        import cordon, os
        with cordon.Sandbox(settings={QUICK}) as box:
            box.exec(["sh", "-c", "sleep {seconds} >/dev/null 2>&1 &"])
            if os.fork():
                print("ready", flush=True)
            os.read(0, 1)
    """
    process = me.popen([PYTHON, "-c", code], stdin=-1)
    with process.stdin:
        assert process.stdout.readline() == b"ready\n"
        wait_for(lambda: sleepers(seconds))
        process.kill()
        wait_for(lambda: not sleepers(seconds) and not running(me), "the sandbox to end")
