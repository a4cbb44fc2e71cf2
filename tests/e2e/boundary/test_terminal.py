"""Everything that needs a terminal: job control, the output filter and the escape hatch."""

import os
import signal
import time

import pytest
from support.harness import PYTHON, need, unavailable, wait_for
from support.terminal import Terminal
from support.tier_differences import VMS


def inside(op, script, *flags):
    return Terminal(op, op.program, "run", *flags, "sh", "-c", script)


def test_the_terminal_is_private_and_follows_resizes(op):
    script = "trap 'stty size; exit' WINCH; stty size; stat -Lc %d /dev/stdin; echo ready; "
    terminal = inside(op, script + "while :; do sleep 0.1; done")
    terminal.expect("ready")
    terminal.resize(50, 132)
    assert terminal.finish() == 0
    size, device, _, resized = terminal.seen.decode().split("\r\n")[:4]
    assert (size, resized) == ("24 80", "50 132")
    # Another kernel numbers its devices by itself.
    assert op.runtime in VMS or int(device) != os.fstat(terminal.slave).st_dev


def test_ctrl_c(user):
    terminal = inside(user, "echo ready; exec sleep 300")
    terminal.expect("ready")
    terminal.type("\x03")
    assert terminal.finish() == -signal.SIGINT


def launcher(op, how):
    return f"{op.program} run" if how == "run" else f"{op.program} exec {op.sandbox().id}"


# With its output on the terminal, `run` makes that raw, and Ctrl-C is then only a byte.
@pytest.mark.parametrize(("how", "redirect"), [("run", ""), ("run", "</dev/null"), ("exec", "")])
def test_ctrl_c_ends_a_shells_loop(user, how, redirect):
    user.write("job", 'echo "ready $1"; [ $1 = 2 ] || exec sleep 300')
    script = f"for i in 1 2; do {launcher(user, how)} sh job $i {redirect}; done; echo went on"
    shell = Terminal(user, "bash", "-c", script)
    shell.expect("ready 1")
    shell.type("\x03")
    assert shell.finish() == -signal.SIGINT and b"ready 2" not in shell.seen


@pytest.mark.parametrize("how", ["run", "exec"])
def test_a_command_cannot_interrupt_the_operators_shell_by_itself(user, how):
    script = f"{launcher(user, how)} sh -c 'kill -INT $$'; echo status $?"
    shell = Terminal(user, "sh", "-c", script)
    assert shell.finish() == 0 and b"status 130" in shell.seen


def test_ctrl_z_pauses_the_command_of_an_exec(user):
    box = user.sandbox()
    shell = Terminal(user, "bash", "--norc", "-i")
    job = "echo $$ >/tmp/pid; echo $((6 * 7)); read line; echo got $line"
    shell.type(f"{user.program} exec {box.id} sh -c '{job}'\n")
    shell.expect("42\r\n")
    shell.type("\x1a")
    shell.expect("Stopped")
    state = "cut -d' ' -f3 /proc/$(cat /tmp/pid)/stat"
    wait_for(lambda: box.sh(state).stdout == "T\n", "the pause", 20)
    shell.type("fg\n")
    wait_for(lambda: box.sh(state).stdout != "T\n", "the resumption")
    shell.type("more\n")
    shell.expect("got more")
    shell.expect("outer> ")
    shell.type("exit\n")
    assert shell.finish() == 0


@pytest.mark.parametrize("redirect", ["", "| cat"])
def test_ctrl_z_suspends_the_job_and_fg_resumes_it(user, redirect):
    user.write(
        "job", "echo started; while [ ! -e go ]; do echo >> ticks; sleep 0.05; done; echo ended"
    )
    shell = Terminal(user, "bash", "--norc", "-i")
    shell.type(f"{user.program} run bash job {redirect}\n")
    shell.expect("started")
    shell.type("\x1a")
    shell.expect("Stopped")
    time.sleep(0.5)
    user.write("ticks")
    time.sleep(0.5)
    assert user.read("ticks") == ""
    user.write("go")
    shell.type("fg\n")
    shell.expect("ended")
    shell.expect("outer> ")
    shell.type("exit\n")
    assert shell.finish() == 0


def test_a_shell_inside_has_job_control(user):
    shell = Terminal(user, user.program, "run", "--env", "PS1=inner> ", "bash", "--norc")
    shell.expect("inner> ")
    # No exec here: gVisor can lose a stop signal that arrives during one.
    shell.type("sh -c 'echo $((6 * 7)); read line'\n")
    shell.expect("42")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("exec sh -c 'exit 4'\n")
    assert shell.finish() == 4


def test_a_full_screen_editor(user):
    need("nano")
    editor = Terminal(user, user.program, "run", "nano", "note")
    editor.expect("Exit")
    editor.type("héllo\x0f")
    editor.expect("File Name")
    editor.type("\r")
    editor.expect("Wrote")
    editor.type("\x18")
    assert editor.finish() == 0
    assert user.read("note") == "héllo\n"


def test_a_killed_program_leaves_a_usable_terminal_after_a_warning(user):
    terminal = inside(user, r"stty raw -echo; printf '\033[?1049h'; sleep 300", "--timeout", "3s")
    assert terminal.finish() == 124
    terminal.expect("left before the run is ended")
    terminal.expect("\x1b[?1049l")
    terminal.expect("the time ran out")


PUSH = """
import ctypes, fcntl, termios
libc = ctypes.CDLL(None, use_errno=True)
for request in (termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX):
    print("errno", libc.ioctl(0, ctypes.c_ulong(request), b"#") and ctypes.get_errno())
"""


def test_no_input_is_pushed_into_the_terminal(op):
    guarded = Terminal(op, op.program, "run", PYTHON, "-c", PUSH)
    assert guarded.finish() == 0
    assert guarded.seen == b"errno 1\r\n" * 3
    control = Terminal(op, PYTHON, "-c", PUSH)
    control.finish()
    if b"errno 5" in control.seen:
        unavailable("this kernel has no TIOCSTI to compare with")
    assert control.seen.count(b"#") == 2


@pytest.mark.parametrize("redirect", ["", "</dev/null", "2>&1 >/dev/null"])
def test_clipboard_sequences_do_not_reach_the_terminal(user, redirect):
    user.write("draw", r"printf 'a\033]52;c;eA==\007\033[1mb\n' >&2")
    guarded = Terminal(user, "sh", "-c", f"{user.program} run sh draw {redirect}")
    control = Terminal(user, "sh", "draw")
    assert guarded.finish() == control.finish() == 0
    assert guarded.seen == b"a\x1b[1mb\r\n"
    assert b"\x1b]52;" in control.seen


@pytest.mark.parametrize(("answer", "status"), [("no sandbox\n", 0), ("y\n", 125), ("\x04", 125)])
def test_unsafe_host_needs_the_typed_words_and_is_logged(user, answer, status):
    terminal = Terminal(user, user.program, "run", "--unsafe-host", "touch", user.top / "on-host")
    terminal.expect("to go on: ")
    terminal.type(answer)
    assert terminal.finish() == status
    assert (user.top / "on-host").exists() == (status == 0)
    if status == 0:
        assert user.events()[0]["unsafe_host"] is True
        user.cordon("logs", "last", "--verify")


def test_unsafe_host_cannot_be_confirmed_by_a_pipe_or_chosen_elsewhere(user):
    assert "terminal" in user.refusal("--unsafe-host", input="no sandbox\n")
    piped = Terminal(user, "sh", "-c", f"echo no sandbox | {user.program} run --unsafe-host true")
    assert piped.finish() == 125
    assert "no option" in user.cordon("check", "--unsafe-host", status=125).stderr


def test_queries_pass_only_when_the_answer_goes_inside(user):
    queries = "\x1b[6n\x1b[c\x1b[>c\x1b]11;?\a\x1b[18t\x1b[?2026$p\x1b[>q\x1b[?u\x1b[?1004h"
    user.write("drawing", f"<{queries}\x1b[1m>")
    for redirect, expected in (("", queries), ("< /dev/null", "")):
        terminal = Terminal(user, "sh", "-c", f"{user.program} run cat drawing {redirect}")
        assert terminal.finish() == 0
        assert f"<{expected}\x1b[1m>".encode() in terminal.seen
