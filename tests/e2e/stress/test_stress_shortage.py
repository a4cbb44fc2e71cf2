"""Too little disk, too few descriptors, too little memory, and readers that do not keep up."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.fault_injection import NO_DESCRIPTORS, attempt, filled, limit, until_it_works
from support.fault_scenario import FaultScenario, small_disk
from support.harness import Sandbox, unavailable, wait_for

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
MODES = ["direct", "staged"]
KIB = 1024


def begin(op, scenario):
    return Sandbox(op, op.call(scenario.start_words()).stdout.strip())


def under_run(op, scenario, shortage):
    with shortage() as options:
        return attempt(op, scenario.run_words(), **options)


def under_export(op, scenario, shortage):
    op.call(scenario.run_words())
    with shortage() as options:
        return attempt(op, scenario.export_words(), **options)


def under_gc(op, scenario, shortage):
    scenario.leave_a_dead_run()
    with shortage() as options:
        attempt(op, [op.program, "gc"], **options)
    return not list(op.state.glob("live/*"))


def under_exec(op, scenario, shortage):
    box = begin(op, scenario)
    with shortage() as options:
        went_well = attempt(op, scenario.exec_words(), **options)
        attempt(op, [op.program, "stop", box.id], **options)
    box.stop()
    return went_well


WORK = {
    "run-direct": ("direct", under_run),
    "run-staged": ("staged", under_run),
    "exec-direct": ("direct", under_exec),
    "exec-staged": ("staged", under_exec),
    "gc-direct": ("direct", under_gc),
    "gc-staged": ("staged", under_gc),
    "export": ("staged", under_export),
}


def sweep(op, work, amounts, shortage, **options):
    mode, under = WORK[work]

    def with_only(amount):
        with FaultScenario(op, mode, f"{work} with {amount}", **options) as scenario:
            return under(op, scenario, lambda: shortage(amount))

    until_it_works(amounts, with_only)


@pytest.mark.parametrize("unit", ["pages", "inodes"])
@pytest.mark.parametrize("work", WORK)
def test_a_full_disk_under_the_record(op, work, unit):
    with small_disk(op, op.state, "size=512k,nr_inodes=100") as disk:
        sweep(op, work, range(64), lambda left: filled(disk, unit, left), rounds=6)


@pytest.mark.parametrize("unit", ["pages", "inodes"])
def test_a_full_disk_under_the_workspace_that_takes_an_export(op, unit):
    with small_disk(op, op.workspace, "size=512k,nr_inodes=100") as disk:
        sweep(op, "export", range(64), lambda left: filled(disk, unit, left), rounds=6)


@pytest.mark.parametrize("work", WORK)
def test_too_few_descriptors(op, work):
    counts = [*range(4, 48), *range(48, 2048, 64)]
    sweep(op, work, counts, lambda n: limit("nofile", n, NO_DESCRIPTORS), service=False)


def test_too_few_descriptors_for_the_broker(op):
    counts = [*range(28, 48, 4), *range(48, 2048, 64)]
    sweep(op, "run-direct", counts, lambda n: limit("nofile", n, NO_DESCRIPTORS))


@pytest.mark.parametrize("mode", MODES)
def test_a_supervisor_that_runs_out_of_descriptors_later(op, mode):
    """It has about 20 open, so this starts below what it holds already."""
    for most in range(12, 64):
        with FaultScenario(op, mode, f"{most} descriptors") as scenario:
            box = begin(op, scenario)
            op.call(["prlimit", f"--pid={box.supervisor()}", f"--nofile={most}:"])
            went_well = attempt(op, scenario.exec_words(), NO_DESCRIPTORS)
            box.stop()
    assert went_well


@pytest.mark.parametrize("work", ["run-direct", "run-staged", "gc-staged", "export"])
def test_too_little_address_space(op, work):
    sizes = [int(2048 * KIB * 1.1**step) for step in range(60)]
    sweep(op, work, sizes, lambda size: limit("as", size))


@contextmanager
def small_cgroup(op):
    """Around the supervisor and all that it starts. Its own sandbox's cgroup comes below."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = [line.split(":", 2)[2] for line in lines if ":memory:" in line]
    if not own or not os.access(f"/sys/fs/cgroup/memory{own[0]}", os.W_OK):
        unavailable("there is no version 1 memory cgroup to subdivide")
    cgroup = Path(f"/sys/fs/cgroup/memory{own[0]}/cordon-stress-{os.getpid()}")
    cgroup.mkdir()
    op.own(cgroup)
    before, op.cgroups = op.cgroups, [*op.cgroups, cgroup]

    @contextmanager
    def shortage(size):
        (cgroup / "memory.limit_in_bytes").write_text(str(size))
        yield {}
        (cgroup / "memory.limit_in_bytes").write_text("-1")

    try:
        yield shortage
    finally:
        op.cgroups = before
        cgroup.rmdir()


@pytest.mark.parametrize("work", ["run-direct", "run-staged"])
def test_too_little_memory(op, work):
    with small_cgroup(op) as shortage:
        sweep(op, work, [int(512 * KIB * 1.15**step) for step in range(40)], shortage)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_reader_that_has_stopped_cannot_hold_a_run(op, mode, stream):
    with FaultScenario(op, mode, f"nobody reads {stream}") as scenario:
        scenario.timeout = "1s"
        process = op.popen(scenario.run_words(then="yes" if stream == "stdout" else "yes >&2"))
        wait_for(lambda: list(op.state.glob("runs/*/result.json")), "the result")
        assert op.stored_result()["limit"] == "timeout"
        process.communicate(timeout=60)
        assert process.returncode == 124


@pytest.mark.parametrize("mode", MODES)
def test_a_stopped_client_holds_up_nobody_else(op, mode):
    with FaultScenario(op, mode, "a stopped client") as scenario:
        box = begin(op, scenario)
        client = op.popen(scenario.exec_words(then="yes"), stderr=subprocess.DEVNULL)
        wait_for(scenario.told, "the command")
        client.send_signal(signal.SIGSTOP)
        assert box.exec("echo", "served").stdout == "served\n"
        box.stop()
        client.send_signal(signal.SIGCONT)
        client.communicate(timeout=60)
        assert client.returncode


@pytest.mark.parametrize("way", ["run", "exec"])
def test_a_slow_reader_gets_every_byte(op, way):
    with FaultScenario(op, "staged", "a slow reader") as scenario:
        box = begin(op, scenario) if way == "exec" else None
        words = (scenario.exec_words if box else scenario.run_words)(then="seq 400000")
        process, parts = op.popen(words), []
        while part := process.stdout.read1(16 * KIB):
            parts.append(part)
            time.sleep(0.003)
        assert process.wait(60) == 0
        assert b"".join(parts).split()[2 * scenario.rounds :] == [
            b"%d" % n for n in range(1, 400001)
        ]
        if box:
            box.stop()
