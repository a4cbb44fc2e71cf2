"""Questions at a terminal that the workload has, and terminals in a running sandbox."""

import re
import textwrap

import pytest
from support.harness import PYTHON, network, wait_for
from support.servers import CLIENT, echo
from support.terminal import Terminal
from support.tmux import Tmux

ASK_HOSTS = ["--set", "capabilities.unknown-host.decision=ask"]
# Connects for each line "go", and repeats any other.
DIALLER = """
    print("ready", flush=True)
    for line in sys.stdin:
        print(f"status {connect(sys.argv[1])[0]}" if line == "go\\n" else f"got {line}", flush=True)
"""


def dialler(op, server, code=DIALLER):
    command = [PYTHON, "-c", CLIENT + textwrap.dedent(code), f"a.example:{server.port}"]
    return [op.program, "run", *network(), *ASK_HOSTS, "--", *command]


def number_for(terminal, answer):
    terminal.expect("Type a number")
    return re.findall(rf"(\d+)  {answer}", terminal.seen.decode())[-1]


def test_only_the_number_shown_answers_and_the_workload_sees_no_key(user, serve):
    server = serve(echo)
    terminal = Terminal(user, *dialler(user, server))
    terminal.expect("ready")
    terminal.type("go\n")
    once = number_for(terminal, "allow once")
    assert b"\a" in terminal.seen and b"for this project" not in terminal.seen
    terminal.type("y\n1\n\n")
    terminal.type(f"{once}\n")
    terminal.expect("status 200")

    terminal.type("go\n")
    number_for(terminal, "allow once")
    shown = re.findall(r"(\d\d)\d  allow", terminal.seen.decode())[-2:]
    terminal.type(next(f"{n}0\n" for n in range(10, 99) if str(n) not in shown))
    terminal.expect("That was none of them")
    assert server.clients == 1
    lasting = number_for(terminal, "allow for this run")
    numbers = re.findall(r"(\d+)  allow", terminal.seen.decode())
    assert numbers[-2:] != numbers[-4:-2], "guesses must not add up"
    terminal.type(f"{lasting}\n")
    terminal.expect("status 200")
    terminal.type("go\n")
    terminal.expect("status 200")
    terminal.type("\x04")
    assert terminal.finish() == 0 and b"got " not in terminal.seen
    answers = user.events(event="approval.answer")
    assert [(each["by"], each.get("for")) for each in answers] == [
        ("terminal", None),
        ("terminal", "run"),
    ]


def test_a_question_that_does_not_fit_cannot_be_allowed_there(user, serve):
    terminal = Terminal(user, *dialler(user, serve(echo)))
    terminal.expect("ready")
    terminal.resize(6, 80)
    terminal.type("go\n")
    terminal.expect("Type a number")
    assert b"too long" in terminal.seen and b"allow once" not in terminal.seen


def test_a_denial_holds_for_the_run(user, serve):
    server = serve(echo)
    terminal = Terminal(user, *dialler(user, server))
    terminal.expect("ready")
    terminal.type("go\n")
    terminal.expect("Type a number")
    terminal.type("0\n")
    terminal.expect("status 403")
    terminal.type("go\n\x04")
    terminal.expect("status 403")
    assert terminal.finish() == 0 and server.clients == 0
    assert len(user.events(event="approval.ask")) == 1


@pytest.mark.parametrize("screen", ["main", "alternate"])
def test_the_workload_cannot_draw_over_the_question_and_gets_its_screen_back(user, serve, screen):
    code = f"""
        import signal, threading, time
        def draw(*_): print("\\033[H\\033[2Jmy screen", flush=True)
        if "{screen}" == "alternate":
            print("\\033[?1049h")
            signal.signal(signal.SIGWINCH, draw)
        draw()
        asking = threading.Thread(target=lambda: print("status", connect(sys.argv[1])[0]))
        asking.start()
        while not os.path.exists("asked"): time.sleep(.02)
        print("\\033[5;1Hforged", flush=True)
        open("forged", "w").close()
        asking.join()
        input()
    """
    with Tmux(user, dialler(user, serve(echo), "import os" + textwrap.dedent(code))) as window:
        window.expect("wants to connect")
        user.write("asked")
        wait_for(lambda: user.exists("forged"), "the workload's output")
        assert not re.search("forged|my screen", window.screen())
        user.cordon("approve", user.approvals()[0]["id"])
        window.expect("my screen")
        assert "wants to connect" not in window.screen()
        window.type("\r")
        assert window.status() == 0


@pytest.mark.parametrize("made_by", ["run", "start"])
def test_a_shell_has_a_terminal_beside_the_work(user, made_by):
    if made_by == "run":
        work = user.start("echo mine > /tmp/mark; echo ready; sleep 300")
    else:
        user.sandbox().sh("echo mine > /tmp/mark")
    terminal = Terminal(user, user.program, "shell")
    terminal.expect("$ ")
    terminal.type("cat /tmp/mark; rm -r /usr/none; stty size\n")
    terminal.expect("mine")
    terminal.expect("24 80")
    terminal.resize(30, 100)
    terminal.type("until stty size | grep 30; do sleep .05; done\n")
    terminal.expect("30 100")
    terminal.expect("$ ")
    # The job itself says so, or Ctrl-C could come before it has the terminal.
    terminal.type("sh -c 'echo slee\"\"ping; exec sleep 300'\n")
    terminal.expect("sleeping")
    terminal.type("\x03")
    terminal.expect("$ ")
    terminal.type("echo made > file; exit 7\n")
    assert terminal.finish() == 7
    assert user.events(event="exec.start")[-1]["terminal"] == "shell"
    assert "needs one on stdin" in user.cordon("shell", status=125).stderr
    if made_by == "run":
        assert work.poll() is None
        user.cordon("stop", "last")
        assert user.read("file") == "made\n"


def test_a_command_with_a_terminal_is_still_held_to_the_rules(user):
    box = user.sandbox("--set", "commands.rules=[{argv: [touch], decision: deny}]")
    assert Terminal(user, user.program, "exec", box.id, "--tty", "tty").finish() == 0
    assert Terminal(user, user.program, "exec", box.id, "--tty", "touch", "a").finish() == 126
    assert not user.exists("a")
