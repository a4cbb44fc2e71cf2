"""cordon-parser: it starts only when it is needed, is confined, and fails closed."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.harness import IS_ROOT, descendants, is_alive, processes_with, wait_for
from support.model_runs import credential, model_flags
from support.scratch import copy_of
from support.scripted_model import agent_policy

# The types of question, as in src/wire/parser.h.
SHELL, GIT_CONFIG, GIT_INDEX, INDEX_DIGEST, EVENTS = range(1, 6)
# Each stands in for the program, whose channel is descriptor 3. A frame is four 32-bit words.
FAULTS = {
    "ended without an answer": "exit 0",
    "gave a malformed answer": r"printf '\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\1\7' >&3; exec sleep 60",
    "is over the limit": r"printf '\0\0\0\1\0\0\0\0\0\0\0\0\77\0\0\0' >&3; exec sleep 60",
}
SIGNALS = [
    (signal.SIGKILL, "ended without an answer"),
    pytest.param(signal.SIGSTOP, "did not answer in time", marks=pytest.mark.extended),
]


def parsers(box):
    return set(descendants(box.supervisor())) & set(processes_with("cordon-parser"))


def start_shell_parser(box):
    box.exec("true")
    assert not parsers(box)
    box.sh("true")
    [pid] = parsers(box)
    return pid


@pytest.fixture
def replace_parser(user):
    """Gives the user a copy of cordon, whose parser can be replaced by a line of shell."""
    with copy_of(Path(user.program).parent.glob("cordon*")) as program:
        built, user.program = user.program, str(program)
        parser = program.with_name("cordon-parser")
        real = parser.rename(program.with_name("real-parser"))

        def replace(script):
            parser.write_text(f"#!/bin/sh\nreal={real}\n{script}\n")
            parser.chmod(0o755)

        yield replace
        user.program = built


def test_it_starts_with_the_first_line_of_shell_and_is_confined(op):
    box = op.sandbox()
    pid = start_shell_parser(box)
    running = parsers(box)
    box.sh("true")
    assert parsers(box) == running

    process = Path(f"/proc/{pid}")
    lines = (process / "status").read_text().splitlines()
    status = {key: value.split() for key, value in (line.split(":", 1) for line in lines)}
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    assert int(status["CapPrm"][0], 16) == 0 and "0" not in status["Uid"]
    assert (process / "environ").stat().st_uid != int(status["Uid"][0]), "it is dumpable"
    if IS_ROOT:
        assert (process / "environ").read_bytes() == b""
        held = {os.readlink(fd).split(":")[0] for fd in (process / "fd").iterdir()}
        assert held == {"/dev/null", "socket"}


@pytest.mark.parametrize("is_killed", [False, True])
def test_it_ends_with_its_supervisor(user, is_killed):
    box = user.sandbox()
    pid = start_shell_parser(box)
    os.kill(pid, signal.SIGSTOP)  # so that it cannot notice its channel closing
    if is_killed:
        os.kill(box.supervisor(), signal.SIGKILL)
    else:
        box.stop()
    wait_for(lambda: not is_alive(pid), "the parser to end", 10)


@pytest.mark.parametrize("number, cause", SIGNALS)
def test_a_command_is_denied_if_it_dies_or_hangs(user, number, cause):
    box = user.sandbox()
    pid = start_shell_parser(box)
    os.kill(pid, number)
    done = box.result("sh", "-c", "touch made")
    assert done["outcome"] == "denied" and f"cordon-parser {cause}" in done["reason"]
    box.exec("test", "!", "-e", "made")
    assert not is_alive(pid)
    box.sh("touch made")


@pytest.mark.parametrize("cause", FAULTS)
def test_a_command_is_denied_if_it_answers_nonsense(user, replace_parser, cause):
    words = ("explain", "exec", "--", "sh", "-c", "true")
    replace_parser("exec $real")
    user.cordon(*words)
    replace_parser(FAULTS[cause])
    assert cause in user.cordon(*words, status=1).stdout


def failing_at(question):
    """The real parser, unless its first question is of that type."""
    peek = "import socket as s; exit(s.socket(fileno=3).recv(4, s.MSG_PEEK)[3])"
    return f"/usr/bin/python3 -c '{peek}'; [ $? = {question} ] || exec $real"


@pytest.mark.parametrize(
    "change, flags, question, file",
    [
        ("git config core.hooksPath hooks", [], GIT_CONFIG, ".git/config"),
        ("echo A=1 >.env; git add .env", [], GIT_INDEX, ".git/index"),
        ("true", ["--set", "workspace.mode=staged"], INDEX_DIGEST, ".git/index"),
    ],
)
def test_a_launch_is_refused_if_it_cannot_read_gits_files(
    user, replace_parser, change, flags, question, file
):
    user.host(f"git init -q && touch a && git add a && {change}")
    replace_parser(failing_at(SHELL))
    user.run(*flags, "true")
    replace_parser(failing_at(question))
    done = user.run(*flags, "echo", "ran", status=125)
    assert f"{file}: cordon-parser ended without an answer" in done.stderr and not done.stdout


def test_a_plain_repository_needs_no_parser(user, replace_parser):
    user.host("git init -q && git remote add origin https://a.example && touch .env.example")
    user.host("git add . && echo A=1 >.env")
    log = user.write("../starts")
    replace_parser(f"echo >>{log}; exec $real")
    user.run("true")
    assert not log.read_text()


def test_a_new_git_config_is_held_if_it_cannot_be_read(user, replace_parser):
    replace_parser(failing_at(SHELL))
    user.run("git", "init", "-q", "one")
    replace_parser(failing_at(GIT_CONFIG))
    assert "cordon-parser ended without an answer" in user.run("git", "init", "-q", "two").stderr
    assert user.exists("one/.git/config") and not user.exists("two/.git/config")


def start_agent(user, providers, script, **passed):
    """Its client is the script, whose output is read as Claude Code's."""
    client = {"command": ["sh", "-c", script]}
    flags = agent_policy(user, agent=client, limits={"timeout": "1m", "turns": 1})
    flags += [*model_flags(providers, "anthropic"), *(f"--env={name}" for name in passed)]
    env = credential(user, providers, "anthropic") | passed
    return user.popen([user.program, "agent", "--json", *flags, "Go"], env=env)


def transcript(user):
    texts = [path.read_text() for path in user.state.glob("runs/*/transcript.jsonl")]
    return [json.loads(line) for line in "".join(texts).split("\n")[:-1]]


def start_counting_agent(user, providers):
    """Returns the process, and the pid of the parser of its events."""
    script = 'for n in $(seq 1000); do echo "{\\"n\\":$n}"; sleep 0.05; done'
    process = start_agent(user, providers, script)
    wait_for(lambda: transcript(user), "the first event")
    [pid] = set(descendants(process.pid)) & set(processes_with("cordon-parser"))
    return process, pid


def assert_counts_without_a_gap(user):
    numbers = [line["event"]["n"] for line in transcript(user)]
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize("number, cause", SIGNALS)
def test_an_agents_run_ends_if_it_dies_or_hangs(user, providers, number, cause):
    process, pid = start_counting_agent(user, providers)
    os.kill(pid, number)
    result = json.loads(process.communicate(timeout=60)[0])
    assert result["outcome"] == "error" and f"cordon-parser {cause}" in result["reason"]
    assert_counts_without_a_gap(user)


@pytest.mark.slow
def test_a_parser_that_hangs_does_not_hold_up_a_stop(user, providers):
    process, pid = start_counting_agent(user, providers)
    os.kill(pid, signal.SIGSTOP)
    stored = len(transcript(user))
    time.sleep(0.3)  # for more events, of which nothing outside can tell
    process.terminate()
    assert json.loads(process.communicate(timeout=60)[0])["outcome"] == "stopped"
    assert len(transcript(user)) > stored
    assert_counts_without_a_gap(user)


@pytest.mark.slow
def test_events_that_no_parser_can_read_are_withheld(user, providers, replace_parser):
    replace_parser(failing_at(EVENTS))
    user.write("event", '{"text": "made-up-\\u0076alue"}\n')
    process = start_agent(user, providers, "cat event", TOKEN="made-up-value")
    assert json.loads(process.communicate(timeout=60)[0])["outcome"] == "error"
    assert [line["text"] for line in transcript(user)] == ["[redacted]"]


def test_large_and_deep_events_come_through_whole(user, providers):
    lines = [json.dumps({"text": "é " * 500_000}), '{"a":' * 2048 + "1" + "}" * 2048]
    lines += ['{"a":' * 2047 + "1" + "}" * 2047, *(json.dumps({"n": n / 2}) for n in range(9000))]
    user.write("events", "\n".join(lines))
    start_agent(user, providers, "cat events").communicate(timeout=60)
    large, too_deep, deep, *rest = (user.run_folder() / "transcript.jsonl").read_text().splitlines()
    assert json.loads(large)["event"] == json.loads(lines[0])
    assert json.loads(too_deep)["text"] == lines[1] and deep.endswith(f'"event":{lines[2]}}}')
    assert [json.loads(line)["event"]["n"] for line in rest] == [n / 2 for n in range(9000)]
