"""The subreaper that waits for the next request."""

import subprocess

import pytest
from support.harness import marker

PARENT = "echo $PPID"


def test_requests_that_leave_nothing_share_a_subreaper(user):
    box = user.sandbox()
    first = box.sh(PARENT).stdout
    box.sh("exit 3", status=3)
    assert box.sh(PARENT).stdout == first


def test_nothing_of_one_request_reaches_the_next(user):
    user.write("sub/file")
    box = user.sandbox()
    script = (
        'echo "$PWD $ONLY_ONCE"; ls /proc/self/fd; cat; grep ^Sig[BIP] /proc/self/status || true'
    )
    clean = box.sh(script, input="").stdout
    box.sh("kill -TERM $PPID", "--cwd", "sub", "--env", "ONLY_ONCE=1", input="unread")
    assert box.sh(script, input="").stdout == clean


def test_a_timeout_spares_what_an_earlier_request_left_running(user):
    box, seconds = user.sandbox(), marker()
    first = box.sh(f"sleep {seconds} >/dev/null 2>&1 & echo $! $PPID").stdout.split()
    assert box.sh(PARENT).stdout.split() != first[1:]
    box.sh("sleep 60", "--timeout", "1s", status=124)
    box.sh(f"kill -0 {first[0]}")


@pytest.mark.parametrize("name, state", [("STOP", "T"), ("KILL", "Z")])
def test_a_spare_that_the_workload_stops_or_kills_is_replaced(user, name, state):
    box = user.unruled_sandbox()
    script = f"""echo ready; read pid; kill -{name} $pid
        while grep -qs '^State:.[^{state}]' /proc/$pid/status; do :; done; echo done; cat"""
    other = box.begin("--", "sh", "-c", script, stdin=subprocess.PIPE, text=True)
    assert other.stdout.readline() == "ready\n"
    spare = box.sh(PARENT).stdout
    print(spare, end="", file=other.stdin, flush=True)
    assert other.stdout.readline() == "done\n"
    assert box.sh(PARENT, "--timeout", "30s").stdout != spare


def test_a_large_request_runs_once(user):
    box = user.sandbox()
    box.sh("true")
    words = ["x" * 100_000] * 6
    done = box.exec("--", "sh", "-c", "echo $# >> count; cat count", "sh", *words)
    assert done.stdout == "6\n"


def test_a_signal_that_comes_too_late_for_one_command_misses_the_next(user):
    """The subreaper is held still, so that it learns of the end and of the signal together."""
    box = user.unruled_sandbox()
    late = box.begin("--", "sh", "-c", "kill -STOP $PPID; echo $PPID $$", text=True)
    subreaper, command = late.stdout.readline().split()
    script = f"""
        until grep -q '^State:.Z' /proc/{command}/status; do sleep 0.01; done; echo ended
        until grep -q '^ShdPnd:.00000002' /proc/{subreaper}/status; do sleep 0.01; done
        kill -CONT {subreaper}; cat"""
    waker = box.begin("--", "sh", "-c", script, stdin=subprocess.PIPE, text=True)
    assert waker.stdout.readline() == "ended\n"
    late.terminate()
    late.wait()
    assert box.sh("sleep 0.2; echo alive").stdout == "alive\n"
