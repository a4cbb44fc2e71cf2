"""A jail is begun while the workspace is scanned, before its run has a folder."""

import fcntl
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from support.harness import descendants, is_alive, wait_for

# It is looked for only after the scan.
REFUSED_LATE = ["--set", "alerts.command=[no-such-program]"]


def hold_before_its_folder(op):
    """Returns the supervisor, its jail and cgroups, and the lock that keeps it waiting."""
    op.cordon("ps")
    names = os.open(op.state / "names", os.O_RDONLY)
    fcntl.flock(names, fcntl.LOCK_EX)
    process = op.popen([op.program, "run", "--name", "held", "touch", "ran"])
    waiter = re.compile(rf"-> FLOCK .* {process.pid} ")
    wait_for(lambda: waiter.search(Path("/proc/locks").read_text()), "the wait for the name")
    (entry,) = (op.state / "live").iterdir()
    cgroups = [Path(path) for path in json.loads(entry.read_text())["cgroups"]]
    return process, descendants(process.pid), [one for one in cgroups if one.exists()], names


def test_it_waits_for_its_mounts_and_no_command_lists_it(op):
    process, jail, _, names = hold_before_its_folder(op)
    assert jail and json.loads(op.cordon("ps", "--all", "--json").stdout) == []
    os.close(names)
    assert process.wait() == 0 and op.exists("ran")


def test_a_kill_meanwhile_leaves_nothing(limited):
    process, jail, cgroups, names = hold_before_its_folder(limited)
    process.kill()
    process.wait()
    os.close(names)
    wait_for(lambda: not any(map(is_alive, jail)), "the jail to end")
    assert cgroups and limited.cordon("ps").stderr == ""
    assert not any(one.exists() for one in cgroups)
    assert not list(limited.state.glob("live/*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT])
def test_nor_does_an_interrupt_during_the_scan(user, number):
    user.host("seq 5000 | xargs mkdir")
    user.cordon("ps")
    process = user.popen([user.program, "run", "sleep", "60"])
    while process.poll() is None and not os.listdir(user.state / "live"):
        continue
    process.send_signal(number)
    assert process.wait() == -number
    assert not os.listdir(user.state / "live")


def test_an_interrupt_during_a_short_scan_starts_nothing(user):
    def leave_pending():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)

    assert "ended while" in user.refusal("--direct", prepare=leave_pending)
    assert not list(user.state.glob("runs/*"))


def test_a_refusal_leaves_nothing(limited):
    process, jail, cgroups, names = hold_before_its_folder(limited)
    shutil.rmtree(limited.state / "runs")
    os.close(names)
    assert "cannot write the record" in process.communicate()[1].decode()
    assert jail and not any(map(is_alive, jail))
    assert cgroups and not any(one.exists() for one in cgroups)
    assert not list(limited.state.glob("live/*")) and not limited.exists("ran")


@pytest.mark.parametrize(
    ("setting", "is_early"),
    [
        ("limits.timeout=60s", True),
        ("model.provider=anthropic", False),
        ("network.parent_proxy=http://me:made-up@127.0.0.1:9", False),
    ],
)
def test_none_is_begun_while_it_could_inherit_a_credential(user, setting, is_early):
    user.cordon("ps")
    os.utime(user.state / "live", (0, 0))
    keys = {"ANTHROPIC_API_KEY": "made-up-key-of-some-length"}
    assert "no-such-program" in user.refusal(*REFUSED_LATE, "--set", setting, env=keys)
    assert ((user.state / "live").stat().st_mtime != 0) == is_early
