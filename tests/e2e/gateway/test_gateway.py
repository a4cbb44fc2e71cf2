"""`start`, `exec` and `stop`, and the failure contract."""

import json
import os
import signal
import socket
import subprocess

import pytest
from support.harness import PYTHON, Sandbox, marker, need, sleepers, wait_for


def test_a_sandbox_keeps_its_files_between_commands(user):
    box = user.sandbox("--name", "box")
    box.sh("echo one > /tmp/scratch; echo two > kept")
    assert user.cordon("exec", "box", "cat", "/tmp/scratch", "kept").stdout == "one\ntwo\n"
    assert box.id in user.cordon("ps").stdout
    box.stop()
    assert box.id not in user.cordon("ps").stdout
    user.cordon("logs", box.id, "--verify")
    kinds = [event["event"] for event in box.events()]
    assert [kind for kind in kinds if kind != "sync"] == [
        "run.start",
        *["exec.start", "exec.end"] * 2,
        "run.end",
    ]


def test_no_shell_reads_the_words(user):
    box = user.sandbox()
    assert box.exec("echo", "$HOME", "*", ";", "--json").stdout == "$HOME * ; --json\n"
    assert "not found" in box.exec("echo hi", status=127).stderr


def test_streams_and_statuses(op):
    box = op.sandbox()
    data = os.urandom(3 << 20)
    assert box.exec("cat", input=data, text=False).stdout == data
    done = box.sh("echo out; echo err >&2; exit 3", status=3)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")
    result = box.result("sh", "-c", "kill -SEGV $$", status=139)
    assert (result["outcome"], result["signal"], result["exit_code"]) == ("signalled", 11, None)
    assert box.sh("echo $A", "--env", "A=1").stdout == "1\n"
    assert box.sh("echo ${A:-unset}").stdout == "unset\n"


def test_commands_are_as_confined_as_a_run(op):
    secret = op.write(op.home / "secret", "made-up")
    box = op.sandbox(env={"HOST_ONLY": "made-up"})
    probe = "grep -E '^(Cap|NoNew|Seccomp:)' /proc/self/status; id -u; ls /proc/self/fd; env"
    seen = box.sh(probe, env={"HOST_ONLY": "made-up"}).stdout
    assert "made-up" not in seen
    assert seen.splitlines()[:12] == op.sh(probe).stdout.splitlines()[:12]
    box.exec("test", "-e", secret, status=1)
    box.sh("! ls /proc/$PPID/fd/3 && ! cat /proc/$PPID/maps")


def test_commands_run_at_once(user):
    box = user.sandbox()
    meet = "touch /tmp/at-$0; until [ $(ls /tmp/at-* | wc -l) = 20 ]; do sleep 0.05; done; echo $0"
    requests = [box.begin("sh", "-c", meet, str(n)) for n in range(20)]
    assert [int(r.communicate(timeout=60)[0]) for r in requests] == list(range(20))


def test_a_timeout_kills_the_whole_tree_and_nothing_else(user):
    box, doomed, spared = user.sandbox(), marker(), marker()
    box.sh(f"sleep {spared} >/dev/null 2>&1 &")
    tree = f"trap '' TERM; (setsid sleep {doomed} &); sleep {doomed}"
    result = box.result("--timeout", "1", "sh", "-c", tree, status=124)
    assert (result["outcome"], result["limit"]) == ("limit", "timeout")
    wait_for(lambda: not sleepers(doomed), "the tree's end")
    assert sleepers(spared)
    assert len(box.events("exec.start")) == 2
    box.exec("true")
    box.stop()
    assert not sleepers(spared)


def test_a_request_cannot_raise_its_timeout(user):
    box = user.sandbox("--set", "commands.timeout=1s")
    done = box.exec("--timeout", "1h", "sleep", "60", status=124)
    assert "cannot raise its timeout" in done.stderr
    assert box.events("exec.start")[0]["timeout"] == "1s"


def test_a_command_cannot_escape_its_timeout_by_killing_its_parent(op):
    box, doomed = op.sandbox(), marker()
    box.sh(f"kill -KILL $PPID; sleep {doomed}", "--timeout", "1", status=None)
    wait_for(lambda: not sleepers(doomed), "the orphan's end", seconds=10)
    box.exec("true")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_command_ends_with_its_caller(user, number):
    box, doomed = user.sandbox(), marker()
    request = box.begin("sleep", doomed)
    wait_for(lambda: len(sleepers(doomed)) == 2, "the command")
    request.send_signal(number)
    assert request.wait() in (-number, 128 + number)
    wait_for(lambda: box.events("exec.end"), "its record")
    assert not sleepers(doomed)


def test_a_failed_step_stops_the_rest(user):
    box = user.sandbox()
    steps = [["touch", "a"], ["sh", "-c", "echo broken >&2; exit 4"], ["touch", "b"]]
    saved = user.write(user.home / "steps.json", "\ufeff" + json.dumps(steps, indent=1) + "\r\n")
    result = box.result("--steps", saved, status=4)
    assert [step["exit_code"] for step in result["steps"]] == [0, 4]
    assert (result["steps_not_run"], result["stderr_summary"]) == (1, "broken")
    assert [change["path"] for change in result["changes"]] == ["a"]
    assert not user.exists("b")


@pytest.mark.parametrize("text", ["", "[]", '["make"]', "[[]]", "[[1]]", '[["a\\u0000"]]', "{}"])
def test_faulty_steps_run_nothing(user, text):
    box = user.sandbox()
    assert "steps.json" in box.exec("--steps", user.write("steps.json", text), status=125).stderr
    assert not box.events("exec.start")


def test_a_call_while_the_sandbox_ends_learns_why(user):
    """A caller that reads nothing holds up the end for a moment."""
    box = user.sandbox()
    stuck = user.popen([user.program, "exec", box.id, "yes"])
    assert stuck.stdout.read(2) == b"y\n"
    user.popen([user.program, "stop", box.id])

    def refuses():
        with socket.socket(socket.AF_UNIX) as caller:
            return caller.connect_ex(str(user.run_folder(box.id) / "control"))

    wait_for(refuses)
    assert "has ended" in box.exec("true", status=125).stderr


def test_on_failure_stop_ends_the_sandbox(user):
    box = user.sandbox("--set", "commands.on_failure=stop")
    box.exec("true")
    box.exec("false", status=1)
    assert "commands.on_failure" in box.exec("touch", "late", status=125).stderr
    assert not user.exists("late")


def test_a_folder_outside_the_workspace_is_denied(user):
    sibling = user.folder(user.top / "work-sibling")
    user.folder("sub")
    box = user.sandbox("--mount", sibling)
    box.exec("ln", "-s", sibling, "link")
    for folder in [sibling, "../work-sibling", "link", "/usr", "..", "sub/../.."]:
        result = box.result("--cwd", folder, "pwd", status=126)
        assert (result["outcome"], result["denied"][0]["capability"]) == ("denied", "path")
    assert len(box.events("exec.deny")) == 6
    assert box.exec("--cwd", "sub", "pwd").stdout == f"{user.workspace}/sub\n"
    assert box.exec("--cwd", "/tmp", "pwd").stdout == "/tmp\n"
    assert "missing" in box.exec("--cwd", "missing", "pwd", status=126).stderr


def test_long_output_keeps_its_head_and_tail(user):
    result = user.sandbox().result("--capture", "1KiB", "seq", "100000", status=0)
    assert result["truncated"]
    assert result["stdout"].startswith("1\n2\n") and result["stdout"].endswith("\n100000\n")
    assert "bytes left out" in result["stdout"] and len(result["stdout"]) <= 1024


def test_input_and_output_are_capped_for_each_request(user):
    box = user.sandbox("--set", "limits.output=1MiB", "--set", "limits.input=1MiB")
    assert len(box.exec("yes", status=124).stdout) == 1 << 20
    result = box.result("sh", "-c", "cat >/dev/null && touch whole", input="x" * (2 << 20))
    assert result["limit"] == "input" and not user.exists("whole")
    assert len(box.exec("cat", input="x" * (1 << 20)).stdout) == 1 << 20


FAILURES = {
    "gcc": (
        {"a.c": "".join(f"static int unused{n};\n" for n in range(80)) + "int x = nowhere;\n"},
        ["gcc", "-Wall", "-fdiagnostics-color=always", "-c", "a.c"],
        "nowhere",
    ),
    "traceback": (
        {"a.py": "def f(n):\n    return g(n - 1) if n else {}['lost']\ng = lambda n: f(n)\nf(60)"},
        [PYTHON, "a.py"],
        "KeyError: 'lost'",
    ),
    "pytest": (
        {"test_a.py": "def test_sum():\n    print('noise\\n' * 500)\n    assert 1 + 1 == 3\n"},
        [PYTHON, "-m", "pytest", "--color=yes"],
        "test_a.py::test_sum",
    ),
    "npm": (
        {"package.json": '{"name": "a", "scripts": {}}'},
        ["npm", "--no-update-notifier", "run", "build"],
        'Missing script: "build"',
    ),
}


@pytest.mark.parametrize("tool", FAILURES)
def test_the_summary_keeps_what_explains_a_failure(user, tool):
    files, argv, cause = FAILURES[tool]
    need(argv[0])
    for name, text in files.items():
        user.write(name, text)
    summary = user.sandbox().result(*argv)["stderr_summary"]
    assert cause in summary
    assert "\x1b" not in summary and len(summary) < 2100


def test_the_summary_and_the_log_are_redacted(user):
    box = user.sandbox("--env", "API_TOKEN=made-up-token-value")
    result = box.result("sh", "-c", "echo error: $API_TOKEN $0 >&2", "made-up-token-value")
    assert result["stderr_summary"].startswith("error: ")
    assert "made-up" not in result["stderr_summary"] + json.dumps(box.events())


@pytest.mark.parametrize("end", ["stop", "kill", "timeout"])
def test_with_no_sandbox_nothing_runs(user, end):
    box, doomed = user.sandbox(*["--timeout", "3"] * (end == "timeout")), marker()
    request = box.begin("sleep", doomed)
    wait_for(lambda: box.events("exec.start"), "the command")
    if end == "stop":
        box.stop()
    elif end == "kill":
        os.kill(box.supervisor(), signal.SIGKILL)
    assert request.wait() == {"stop": 143, "kill": 125, "timeout": 124}[end]
    wait_for(lambda: not sleepers(doomed), "its end")
    assert box.result("touch", "late", status=125)["outcome"] == "refused"
    user.cordon("exec", "no-such-run", "touch", "late", status=125)
    assert not user.exists("late")


def test_a_run_takes_no_requests(user):
    user.start("echo ready; sleep 60", "--set", "capabilities.unknown-host.decision=ask")
    assert "cordon start" in user.cordon("exec", "last", "touch", "late", status=125).stderr
    assert not user.exists("late")


def test_an_attached_sandbox_ends_with_its_stdin(user):
    argv = [user.program, "start", "--attached", "--trust", "reviewed"]
    harness, doomed = user.popen(argv, stdin=subprocess.PIPE), marker()
    box = Sandbox(user, harness.stdout.readline().decode().strip())
    box.sh(f"sleep {doomed} >/dev/null 2>&1 &")
    harness.stdin.close()
    assert harness.wait(30) == 0
    assert not sleepers(doomed)
    assert user.stored_result(box.id)["cleanup"] == "complete"


@pytest.mark.parametrize("command", ["start", "mcp"])
def test_without_gvisor_the_default_trust_is_refused_with_the_remedy(user, command):
    done = user.cordon(command, status=125, env={"PATH": user.home})
    assert done.stdout == "" and "--trust reviewed" in done.stderr


def test_another_user_cannot_send_requests(root, user):
    box = root.sandbox()
    control = root.run_folder(box.id) / "control"
    for path in control.parents[:3]:
        path.chmod(0o755)
    control.chmod(0o777)
    connect = f"import socket; s = socket.socket(1); s.connect('{control}'); print(s.recv(1))"
    assert user.call([PYTHON, "-c", connect], timeout=20).stdout == "b''\n"
    root.state.chmod(0o700)


def test_slips_on_the_command_line_are_named(user):
    assert "contradict" in user.refusal("--staged", "--direct")
    for words in (["make"], ["make", "test"]):
        assert "RUN is missing" in user.cordon("exec", "--", *words, status=125).stderr
    box = user.sandbox()
    user.cordon("exec", "--", box.id, "true")
    box.stop()
    assert f"run {box.id} has ended" in box.exec("true", status=125).stderr
    assert "is empty" in user.run("-p", user.write("p.yaml", "# nothing\n"), "true").stderr
