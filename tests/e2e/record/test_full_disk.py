"""A staged run that fills the disk of the state folder."""

import json
import os
import signal

import pytest
from support.fault_scenario import own_mounts, small_disk
from support.harness import wait_for

FILLERS = {
    "one write": "fallocate -l $(($(stat -f -c '%a * %S' .))) big",
    "bytes": "head -c 32M /dev/zero >big; sleep 300",
    "files": "mkdir big; cd big; seq 2000 | xargs touch",
}


@pytest.fixture
def cramped(user):
    """A user whose state folder is a disk of its own, in a mount namespace for this test."""
    with own_mounts(), small_disk(user, user.state, "size=16m,nr_inodes=1000"):
        yield user
        user.close()


def save_and_drop(op, run):
    op.run("--direct", "true")
    op.cordon("gc")
    op.cordon("export", run, "work")
    assert op.read("work") == "saved\n"
    op.cordon("export", run, ".", "--drop")
    op.cordon("logs", run, "--verify")
    op.run("--staged", "sh", "-c", "head -c 8M /dev/zero >fits")


@pytest.mark.parametrize("filler", FILLERS)
def test_a_run_that_fills_the_disk_ends_as_limit_and_can_be_saved(cramped, filler):
    script = f"echo saved >work; {FILLERS[filler]}"
    result = cramped.result("--staged", "--export", "sh", "-c", script, status=124)
    assert (result["limit"], cramped.exists("big")) == ("disk", False)
    assert f"disk of {cramped.state}" in result["reason"]
    save_and_drop(cramped, result["id"])


def test_a_request_that_fills_the_disk_is_logged_to_its_end(cramped):
    box = cramped.sandbox("--staged")
    box.exec("sh", "-c", f"echo saved >work; {FILLERS['one write']}; sleep 300", status=None)
    wait_for(lambda: not (cramped.state / "live" / box.id).exists())
    assert box.events("exec.end") and cramped.stored_result(box.id)["limit"] == "disk"
    save_and_drop(cramped, box.id)


@pytest.mark.parametrize("mode", [("--staged",), ()], ids=["staged", "synced"])
def test_space_that_is_freed_elsewhere_does_not_hide_a_requests_growth(user, mode):
    with own_mounts(), small_disk(user, user.state.with_name("disk")) as disk:
        user.state = disk / "state"
        user.env["CORDON_STATE"] = str(user.state)
        ballast = user.write(disk / "shared/ballast", b"x" * (8 << 20))
        box = user.unruled_sandbox(
            *mode, "--mount", f"{ballast.parent}:/shared:rw", "--set", "limits.disk=1M"
        )
        box.exec("true")
        script = "true >/shared/ballast; fallocate -l 2M large"
        assert box.result("sh", "-c", script, status=124)["limit"] == "disk"
        user.close()


def test_changes_can_be_dropped_after_a_crash_and_when_others_have_filled_the_disk(cramped):
    box = cramped.sandbox("--staged")
    box.sh("head -c 1M /dev/zero >big")
    for name in "before the crash", "after it":
        free = os.statvfs(cramped.state)
        (cramped.state / name).write_bytes(bytes(free.f_bavail * free.f_frsize))
        if name == "before the crash":
            os.kill(box.supervisor(), signal.SIGKILL)
            wait_for(lambda: json.loads(cramped.cordon("gc", "--json").stdout)["cleaned"])
    cramped.cordon("export", box.id, ".", "--drop")
    assert not (cramped.run_folder(box.id) / "staged").exists()
