"""The Python client's longer-lived things: attaching, forks, processes and interpreters."""

import asyncio
import importlib.util
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from support.harness import PYTHON, marker, need, sleepers, wait_for
from support.python_client import PACKAGE, QUICK, sh

sys.path.insert(0, str(PACKAGE / "src"))
import cordon

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("as_me")]
PNG = b"\x89PNG\r\n\x1a\n"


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


@pytest.fixture
def python(box):
    return box.interpreter()


def test_cells_share_state_and_tell_values_from_errors(box):
    box.write("sub/json.py", "raise SystemExit")
    box.write("sub/mine.py", "X = 40")
    python = box.interpreter(cwd="sub", env={"V": "2"})
    first = python.run("import mine, os\nx = mine.X + int(os.environ['V'])\ndef f(): 1 / 0")
    assert (first.value, first.error, first.stdout, first.images) == (None, None, "", ())
    cell = python.run("print('é', end=''); open('made', 'w').close(); str(x)")
    assert (cell.stdout, cell.value, cell.changes[0].path) == ("é", "'42'", "sub/made")
    error = python.run("x += 1\nf()").error
    assert (error.type, error.message) == ("ZeroDivisionError", "division by zero")
    assert re.findall('File "(.*)"', error.traceback) == ["<cell 3>", "<cell 1>"]
    assert "def f(): 1 / 0" in error.traceback
    failures = {"x +": "SyntaxError", "input()": "EOFError", "raise SystemExit": "SystemExit"}
    assert {code: python.run(code).error.type for code in failures} == failures
    assert python.run("import pickle; pickle.loads(pickle.dumps(f)) is f and x").value == "43"
    assert box.interpreter().run("x").error.type == "NameError"


def test_no_output_or_fork_breaks_an_answer_and_what_is_kept_is_bounded(python):
    cell = python.run(r"""if True:
        import os, sys
        print("a")
        os.system(r"printf '.\0\0\0\0\377'; echo b >&2")
        if os.fork():
            os.wait()
        sys.stdout.close()
    """)
    assert (cell.stdout, cell.stderr, cell.error) == ("a\n.\0\0\0\0\ufffd", "b\n", None)
    cell = python.run("os.write(1, b'<' + bytes(3 << 20) + b'>'); 'x' * 100_000")
    assert (len(cell.stdout), len(cell.value), cell.truncated) == (1 << 20, 1 << 16, True)
    assert cell.stdout.replace("\0", "") == "<>"
    cell = python.run(f"type('Image', (), dict(_repr_png_=lambda _: ({PNG}, {{}})))()")
    assert (cell.images, cell.truncated) == ((PNG,), False)
    cell = python.run(f"type('Huge', (), dict(_repr_png_=lambda _: {PNG} + bytes(16 << 20)))()")
    assert (cell.images, cell.truncated) == ((), True)


def test_a_timeout_or_a_cancel_interrupts_the_cell_and_keeps_the_state(me):
    async def main():
        async with cordon.AsyncSandbox.attach(me.sandbox().id) as box:
            python = await box.interpreter()
            await python.run("x = 1")
            cell = await python.run("while True: pass", timeout=0.05)
            assert (cell.timed_out, cell.error.type) == (True, "KeyboardInterrupt")
            task = asyncio.create_task(python.run(f"import os; os.system('sleep {seconds}')"))
            await asyncio.to_thread(wait_for, lambda: sleepers(seconds))
            task.cancel()
            cells = await asyncio.gather(*(python.run("x += 1; x") for _ in range(2)))
            assert {(cell.value, cell.timed_out) for cell in cells} == {("2", False), ("3", False)}
            await python.run(f"os.system('sleep {seconds} &')")
        wait_for(lambda: not sleepers(seconds), "the interpreter to end with the block")

    seconds = marker()
    asyncio.run(main())


def test_an_interpreter_outlives_the_policys_timeout_and_holds_up_an_export_until_closed():
    with cordon.Sandbox(workspace=".", settings=QUICK | {"commands.timeout": "2s"}) as box:
        with box.interpreter() as python:
            python.run("import signal; open('made', 'w').close(); x = 1")
            with pytest.raises(cordon.TimedOut, match="commands.timeout"):
                python.run("signal.pause()")
            assert python.run("x").value == "1"
            with pytest.raises(cordon.Refused, match="still run"):
                box.export()
        assert [change.path for change in box.export()] == ["made"]
        with pytest.raises(cordon.InterpreterDied, match="closed"):
            python.run("x")


@pytest.mark.parametrize("how", ["closed", "crashed"])
def test_an_interpreter_has_not_ended_until_cordon_can_know_of_it(how):
    def end():
        with suppress(cordon.InterpreterDied):
            python.close() if how == "closed" else python.run("os._exit(3)")

    def stat_of(pid):
        return box.exec(["cat", f"/proc/{pid}/stat"]).stdout.rpartition(b") ")[2].split()

    with ThreadPoolExecutor() as threads, cordon.Sandbox(workspace=".", settings=QUICK) as box:
        python = box.interpreter()
        keeper = python.run("import os; open('made', 'w').close(); os.getppid()").value
        subreaper = int(stat_of(keeper)[1])
        box.exec(sh(f"kill -STOP {subreaper}"))
        ending = threads.submit(end)
        wait_for(lambda: stat_of(keeper)[0] == b"Z", "the keeper's end")
        # Requests pass while the subreaper is stopped, so one that did not wait would be over.
        for _ in range(20):
            assert stat_of(subreaper)[0] == b"T" and not ending.done()
        box.exec(sh(f"kill -CONT {subreaper}"))
        ending.result()
        assert [change.path for change in box.export()] == ["made"]


def test_closing_an_interpreter_leaves_what_a_cell_has_detached(box):
    seconds = marker()
    with box.interpreter() as python:
        python.run(f"import subprocess; subprocess.Popen(['setsid', 'sleep', '{seconds}'])")
        wait_for(lambda: [pid for pid in sleepers(seconds) if os.getsid(pid) == pid])
    assert sleepers(seconds)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("os._exit(3)", "status 3"),
        ("os.fork() and os.kill(os.getpid(), 9); signal.pause()", "signal 9"),
    ],
)
def test_a_dead_interpreter_says_why_and_leaves_the_sandbox_usable(box, python, code, reason):
    with pytest.raises(cordon.InterpreterDied, match=reason) as died:
        python.run(f"import os, signal; print('last'); {code}")
    assert died.value.cell.stdout == "last\n"
    with pytest.raises(cordon.InterpreterDied, match=reason):
        python.run("1")
    assert box.interpreter().run("1").value == "1"


def test_a_cell_that_ignores_its_interrupt_is_killed(box, monkeypatch):
    monkeypatch.setitem(cordon._cells.LIMITS, "grace", 0.05)
    python = box.interpreter()
    python.run("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])")
    with pytest.raises(cordon.InterpreterDied, match="ignored its interrupt") as died:
        python.run("signal.pause()", timeout=0.05)
    assert died.value.cell.timed_out


def test_an_interpreter_names_misuse_and_its_own_absence(box, python):
    with pytest.raises(TypeError, match="not bytes"):
        python.run(b"1")
    with pytest.raises(ValueError, match="above 0"):
        python.run("1", timeout=0)
    with pytest.raises(TypeError, match="timeout"):
        box.interpreter(timeout=1)
    with pytest.raises(cordon.Refused, match="cannot start the interpreter.*no-such-python"):
        box.interpreter("no-such-python")
    with pytest.raises(cordon.InterpreterDied, match="is gone"):
        python.run("import os; os.kill(os.getppid(), 9)")


def test_a_launcher_of_python_runs_once_and_not_for_each_cell(box):
    box.write("bin/python3", f'#!/bin/sh\necho launched >>count; exec {PYTHON} "$@"\n')
    box.exec(["chmod", "+x", "bin/python3"])
    python = box.interpreter(env={"PATH": "/workspace/bin"})
    assert python.run("open('count').read()").value == repr("launched\n")


def field(letter, content=b""):
    return letter + len(content).to_bytes(4) + content


def test_a_malformed_answer_is_refused(box):
    answers = {
        field(b"v", b"1"): "cut short",
        field(b".") + field(b"v", b"12")[:-1]: "cut short",
        field(b"?"): "unknown field",
        field(b"v", bytes(65537)): "value is over the limit",
        field(b"i", PNG) * 33: "image is over the limit",
        field(b"i", b"<svg>") + field(b"."): "no PNG",
        field(b"x", b"\x1b[m") + field(b"."): "no number",
    }
    result = box.exec(["cat"], input=field(b"v", b"\xff") + field(b"."))
    assert cordon._cells.cell_of(result).value == "\ufffd"
    for answer, reason in answers.items():
        with pytest.raises(cordon.InterpreterDied, match=reason):
            cordon._cells.cell_of(replace(result, stdout=answer))


@pytest.mark.extended
def test_plots_come_back_once_each_under_the_default_policy():
    def widths(code):
        cell = python.run(code)
        assert cell.error is None and "Warning" not in cell.stderr, cell
        assert all(image.startswith(PNG) for image in cell.images)
        return [round(int.from_bytes(image[16:20]) / 100) for image in cell.images]

    need("runsc")
    if not importlib.util.find_spec("matplotlib"):
        pytest.skip("python3-matplotlib is not installed")
    with cordon.Sandbox() as box, box.interpreter(PYTHON) as python:
        assert not widths("""if True:
            import matplotlib, matplotlib.pyplot as plt
            def draw(width):
                plt.gcf().set_size_inches(width, 1)
                plt.gcf().add_axes((0, 0, 1, 1)).axis("off")
                return plt.gcf()
        """)
        assert widths("draw(1); plt.figure(); draw(2); None") == [1, 2]
        assert widths("draw(1); plt.show(); draw(2); plt.show(); plt.close()") == [1, 2]
        assert widths("matplotlib.use('svg'); figure = draw(3); plt.show(); figure") == [3]
        assert widths("figure") == [3]
        assert widths("1") == []
        failed = python.run("draw(1); 1 / 0")
        assert (failed.error.type, len(failed.images)) == ("ZeroDivisionError", 1)
        assert python.run(r"plt.title(r'$\nonsense$')").error.type == "ValueError"
        assert widths("1") == []


def test_the_first_result_has_the_notices_of_the_start(me, as_me):
    me.host("git init -q; echo text > tracked; git add tracked")
    settings = QUICK | {"workspace.hide": ["tracked"]}
    with cordon.Sandbox(workspace=me.workspace, settings=settings) as box:
        first, second = box.exec(["true"]), box.exec(["true"])
    assert "in spite of workspace.hide" in first.notices[0] and second.notices == ()
