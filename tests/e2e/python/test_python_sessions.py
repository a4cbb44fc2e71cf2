"""The Python client's longer-lived things: attaching, forks, processes and interpreters."""

import asyncio
import os
import signal
import sys
from datetime import UTC, datetime

import pytest
from support.harness import marker, sleepers, wait_for
from support.python_client import PACKAGE, QUICK, sh, use_client

sys.path.insert(0, str(PACKAGE / "src"))
import cordon

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_me(me, monkeypatch):
    use_client(me, monkeypatch)


@pytest.fixture
def box():
    with cordon.Sandbox(settings=QUICK) as sandbox:
        yield sandbox


def test_live_sandboxes_are_listed_and_ended_ones_on_request(me):
    assert cordon.sandboxes() == []
    with cordon.Sandbox(workspace=".", name="work", settings=QUICK) as box:
        box.write("file", "")
        [live] = cordon.sandboxes()
    assert (live.id, live.name, live.running, live.outcome) == (box.id, "work", True, None)
    assert (live.workspace, live.tier) == (str(me.workspace), "container")
    assert live.started <= datetime.now(UTC)
    assert cordon.sandboxes() == []
    [ended] = asyncio.run(cordon.sandboxes_async(ended=True))
    assert (ended.id, ended.running, ended.changes_wait) == (box.id, False, True)


def test_an_attached_sandbox_goes_on_until_it_is_stopped(me):
    async def stop():
        async with cordon.AsyncSandbox.attach(theirs.id) as box:
            assert [change.path for change in await box.export()] == ["file"]
            assert await box.undo() == [cordon.Undone(path="file", action="removed")]
            await box.stop()
            assert cordon.sandboxes() == []
            await box.stop()

    theirs = me.sandbox("--name", "theirs", "--staged")
    with cordon.Sandbox.attach("theirs") as box:
        assert box.id == theirs.id
        box.write("file", "text")
    assert theirs.exec("cat", "file").stdout == "text"
    asyncio.run(stop())


def test_what_cannot_be_attached_to_says_why(me, box):
    box.stop()
    me.start("echo ready; exec sleep 300", "--name", "plain")
    reasons = {box.id: "has ended", "plain": "takes no requests", "--help": "no run"}
    for run, reason in reasons.items():
        with pytest.raises(cordon.Refused, match=reason), cordon.Sandbox.attach(run):
            pass
    with pytest.raises(TypeError, match="id or its name"):
        cordon.Sandbox.attach(None)


def test_undo_puts_back_what_was_exported_and_spares_later_edits(me, monkeypatch):
    me.write("sub/-a", "old")
    with cordon.Sandbox(workspace=".", settings=QUICK) as box:
        box.exec(sh("echo new | tee sub/-a added edited"))
        with pytest.raises(cordon.Refused, match="nothing to undo"):
            box.undo()
        box.export()
    monkeypatch.chdir("sub")
    assert box.undo("sub/-a") == [cordon.Undone(path="sub/-a", action="restored")]
    assert me.read("sub/-a") == "old" and me.exists("added")
    me.write("edited", "mine")
    with pytest.raises(cordon.Error, match="not all was undone: edited: it has changed since"):
        box.undo()
    assert me.read("edited") == "mine" and not me.exists("added")


def test_a_fork_has_a_copy_of_the_view_and_the_same_options(me, monkeypatch):
    me.write("rules.yaml", "env: {A: policy}\n")
    options = {"policy": "rules.yaml", "settings": QUICK, "env": {"B": "parent"}, "name": "first"}
    with cordon.Sandbox(workspace=".", **options) as box:
        box.write("file", "first")
        monkeypatch.chdir("/")
        with box.fork(env={"C": "fork"}, settings={"limits.tmp": "64MiB"}) as fork:
            done = fork.exec(sh("echo $A $B $C; cat file; echo second >file"))
            assert done.stdout == b"policy parent fork\nfirst"
            assert me.events(fork.id)[0]["trust"] == "reviewed"
        assert box.read("file") == b"first"
    assert cordon.run(["cat", "file"], fork=fork.id, settings=QUICK).stdout == b"second\n"
    assert not me.exists("file")


def test_a_fork_of_a_synced_sandbox_is_staged_and_of_an_empty_one_refused(me, box):
    with pytest.raises(cordon.Refused, match="no private view"), box.fork():
        pass
    synced = cordon.Sandbox(workspace=".", settings=QUICK | {"workspace": {"mode": "synced"}})
    with synced, synced.fork() as fork:
        fork.write("file", "")
    assert [change.path for change in fork.changes()] == ["file"] and not me.exists("file")


def test_a_process_is_talked_to_while_it_runs(box):
    process = box.spawn(sh("cat; echo $V >&2; exit 125"), env={"V": "bye"})
    assert (process.poll(), process.running, process.read().stdout) == (None, True, b"")
    for word in (b"one", b"\xff"):
        process.write(word)
        assert process.read(timeout=None).stdout == word
    with pytest.raises(TimeoutError, match="still running"):
        process.wait(0.01)
    process.close_stdin()
    result = process.wait(float("inf"))
    assert (result.exit_code, result.stdout, result.stderr) == (125, b"one\xff", b"bye\n")
    assert process.read(None) == cordon.Output(stdout=b"", stderr=b"bye\n", truncated=False)
    process.kill()
    assert process.poll() == result and box.processes == [process] and not process.running
    with pytest.raises(BrokenPipeError):
        process.write("late")


def test_a_process_that_nobody_reads_goes_on_and_its_tail_is_kept(box):
    process = box.spawn(sh("head -c 4M /dev/zero; printf end; touch done"), capture=5)
    box.exec(sh("until [ -e done ]; do sleep .02; done"), timeout=60)
    assert process.wait().truncated and process.stdout == b"\0\0end"
    assert process.read() == cordon.Output(stdout=b"\0\0end", stderr=b"", truncated=True)


def test_a_kill_takes_the_whole_tree_and_lets_an_export_follow(me):
    seconds = marker()
    with cordon.Sandbox(workspace=".", settings=QUICK) as box:
        process = box.spawn(sh(f"trap '' TERM; touch made; setsid sleep {seconds} & wait"))
        wait_for(lambda: sleepers(seconds))
        with pytest.raises(TimeoutError, match="not taken"):
            process.write(bytes(16 << 20), timeout=0.01)
        process.kill()
        assert not sleepers(seconds)
        assert (process.poll().outcome, process.poll().signal) == ("stopped", signal.SIGKILL)
        assert [change.path for change in box.export()] == ["made"]


def test_a_process_fails_as_exec_does(box):
    with pytest.raises(cordon.Denied) as denied:
        box.spawn(["git", "push", "origin"]).wait()
    assert "commands.builtin" in denied.value.__notes__[0]
    with pytest.raises(cordon.TimedOut):
        box.spawn(["sleep", "300"], timeout=0.05).wait()
    assert box.spawn(["no-such-program"]).wait().exit_code == 127
    with pytest.raises(TypeError, match="input"):
        box.spawn(["cat"], input="text")
    with pytest.raises(ValueError, match="capture"):
        box.spawn(["cat"], capture=0)
    with pytest.raises(ValueError, match="timeout"):
        box.processes[-1].wait(-1)


@pytest.mark.parametrize("is_attached", [False, True], ids=["own", "attached"])
def test_processes_end_with_the_block(me, is_attached):
    async def main():
        async with box:
            cat = await box.spawn(["cat"])
            waits = asyncio.gather(cat.wait(), cat.wait(60))
            await cat.write(bytes(1 << 20))
            cat.close_stdin()
            assert [len(result.stdout) for result in await waits] == [1 << 20] * 2
            sleeper = await box.spawn(["sleep", seconds])
            await asyncio.to_thread(wait_for, lambda: sleepers(seconds))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(sleeper.wait(), 0.01)
            assert (await sleeper.read(0.01)).stdout == b"" and sleeper.running
        assert sleeper.poll().outcome == "stopped" and not sleepers(seconds)
        with pytest.raises(cordon.Refused, match="has ended"):
            await box.spawn(["true"])

    make = cordon.AsyncSandbox
    box = make.attach(me.sandbox().id) if is_attached else make(settings=QUICK)
    seconds, descriptors = marker(), os.listdir("/proc/self/fd")
    asyncio.run(main())
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
