"""`host`: what arrives, and what is left, when the link or either end is lost."""

import os
import random
import signal
import time

import pytest
from support import images
from support.harness import marker, sleepers, wait_for
from support.remote_runs import RUNTIMES, changes, choose, small_image

extended = pytest.mark.extended


@pytest.fixture
def op(on_host):
    return on_host


def test_a_cut_link_ends_the_sandbox_there_and_keeps_what_had_arrived(op, lab):
    seconds = marker()
    run = op.start(f"echo early >arrived; echo ready; sleep {seconds}", "--staged")
    wait_for(lambda: list(op.state.glob("runs/*/staged/tree/arrived")), "the first change")
    assert sleepers(seconds)
    lab.link.cut()
    assert run.wait(20) == 125
    assert "the sandbox on lab was lost" in run.stderr.read().decode()
    lab.await_clean()
    assert changes(op.stored_result()) == {"arrived": "added"}
    op.cordon("export", "last")
    assert op.read("arrived") == "early\n"


def test_what_comes_back_meanwhile_leaves_the_works_modes_alone(op):
    script = """mkdir -p a/b; echo >a/b/f; echo x >closed; chmod 0 a/b a closed
        before=$(stat -c %z a closed); sleep 1.5; test "$before" = "$(stat -c %z a closed)" """
    done = op.result("--staged", "--", "sh", "-ec", script, status=0)
    assert changes(done) == {"a/b/f": "added", "closed": "added"}


@pytest.mark.parametrize("runtime", ["native", "runsc"])
def test_after_a_cut_between_syncs_the_changes_can_be_resumed(op, lab, runtime):
    op.write("file", "old\n")
    box = op.sandbox("--staged", "--runtime", runtime)
    box.sh("echo new >file; sleep 300 >/dev/null 2>&1 &")
    lab.link.is_silent = True
    time.sleep(1)  # A pull begins, which is never answered.
    lab.link.cut()
    wait_for(lambda: not list((op.state / "live").iterdir()), "the run to end")
    lab.link.mend()
    assert op.run("--resume", box.id, "cat", "file").stdout == "new\n"


def test_a_cut_within_a_sync_deletes_nothing(op, lab):
    op.write("a", os.urandom(900_000))
    run = op.start("echo ready; sleep 1; mv a z; sleep 60", "--staged")
    lab.link.cut_after = lab.link.sent + lab.link.received + 400_000
    assert run.wait(30) == 125
    assert changes(op.stored_result()) == {"a": "deleted"}
    op.cordon("export", "last", status=None)
    assert op.exists("a")


def test_a_large_file_that_is_being_written_waits_and_so_does_the_other_half_of_its_rename(op, lab):
    op.write("a", os.urandom(2 << 20))
    run = op.start("mv a z; echo ready; while :; do echo >>z; sleep 0.1; done", "--staged")
    wait_for(lambda: not list(op.state.glob("runs/*/staged/tree/a")), "the deletion")
    time.sleep(1)
    assert lab.link.received < 1 << 20
    lab.link.cut()
    assert run.wait(30) == 125
    op.cordon("export", "last", status=None)
    assert op.exists("a")


@extended
def test_a_link_that_falls_silent_ends_both_sides(op, lab):
    run = op.start("echo ready; sleep 300")
    lab.link.is_silent = True
    wait_for(lambda: not list((lab.state / "live").iterdir()), "the host to give up", 50)
    assert run.wait(50) == 125
    lab.link.cut()


@extended
def test_a_stopped_supervisor_keeps_its_sandbox(op):
    box = op.sandbox()
    os.kill(box.supervisor(), signal.SIGSTOP)
    time.sleep(35)
    os.kill(box.supervisor(), signal.SIGCONT)
    box.exec("true")


@pytest.mark.parametrize("victim", ["supervisor", "serve", "stop"])
def test_the_death_of_either_end_leaves_nothing_there(op, lab, victim):
    op.write("file", "only while it runs")
    box = op.sandbox()
    served = box.events("run.start")[0]["protections"]["host"]["run"]
    assert lab.files_with("only while it runs")
    if victim == "supervisor":
        os.kill(box.supervisor(), signal.SIGKILL)
    elif victim == "stop":
        lab.sh(f"cordon stop {served}")
    else:
        os.kill(lab.server(), signal.SIGKILL)
        wait_for(lambda: not lab.processes(), "the sandbox to die")
        lab.sh("cordon ps")
    lab.await_clean()
    assert not lab.files_with("only while it runs")


def seeded_cuts(op, lab, seed, count):
    """Each file is whole or absent, whenever the link goes."""
    rng = random.Random(seed)
    op.write("input", rng.randbytes(200_000))
    op.write(op.top / "data/table", rng.randbytes(100_000))
    content = op.workspace.joinpath("input").read_bytes()
    script = """for i in 1 2 3; do
        dd if=input of=part 2>/dev/null; mv part out$i; cat input; done"""
    flags = ["--mount", f"{op.top}/data:/data"]
    op.sh("true", *flags)
    lab.link.mend()
    op.sh(script, *flags, "--staged")
    total, outcomes = lab.link.sent + lab.link.received, set()
    for _ in range(count):
        image = (
            small_image(op, images.entry("new", rng.randbytes(9))) if rng.random() < 0.2 else None
        )
        lab.link.mend()
        lab.link.cut_after = moment = int(total * rng.random() ** 2)
        more = (["--image", image] if image else []) + [rng.choice(["--staged", "--synced"])]
        done = op.result(*flags, *more, "--", "sh", "-ec", script)
        lab.await_clean()
        arrived = sorted((op.state / "runs" / done["id"]).glob("staged/tree/out*"))
        arrived += op.workspace.glob("out*")
        assert all(path.read_bytes() == content for path in arrived), moment
        assert done["outcome"] in ("refused", "error") or len(arrived) >= 3, moment
        assert done["cleanup"] == "complete"
        assert op.workspace.joinpath("input").read_bytes() == content
        op.host("rm -f out* part")
        outcomes.add(done["outcome"])
    lab.link.mend()
    op.sh(script, *flags)
    return outcomes


def test_the_link_is_cut_at_seeded_moments(op, lab):
    assert seeded_cuts(op, lab, 1, 8) == {"refused", "error"}


@extended
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_link_is_cut_at_many_more(op, lab, runtime):
    choose(op, runtime)
    seed = int(os.environ.get("STRESS_SEED") or 2)
    assert seeded_cuts(op, lab, seed, 15 if runtime == "qemu-tcg" else 60) >= {"refused", "error"}
