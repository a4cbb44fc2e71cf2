"""cordon doctor on the machine's settings, for which the tests' own files stand in."""

from datetime import UTC, datetime
from pathlib import Path
from resource import RLIMIT_CORE, getrlimit, setrlimit

import pytest
from support.doctor import doctor, found, warned
from support.harness import PATH, need, unavailable

SWAPS = "Filename\tType\tSize\tUsed\tPriority\n"


def lend(op, place, name, text):
    """The folder is covered whole, since a kernel may lack the file."""
    op.write(f"lent/{place}/{name}", text)
    op.lent_files[place] = op.folder(f"lent/{place}")


def settings(op, smt="0", ksm="0", swaps=""):
    if not Path("/proc/swaps").exists():
        unavailable("this kernel has no swap")
    lend(op, "/sys/devices/system/cpu", "smt/active", f"{smt}\n")
    lend(op, "/sys/kernel/mm", "ksm/run", f"{ksm}\n")
    op.lent_files["/proc/swaps"] = op.write("lent/swaps", SWAPS + swaps)


def with_firecracker(op, says="Firecracker v99.0.0"):
    op.write("bin/firecracker", f"#!/bin/sh\ntouch {op.top}/asked; echo '{says}'\n", 0o755)
    op.env["PATH"] = f"{op.workspace}/bin:{PATH}"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"smt": "1"}, ["smt"]),
        ({"ksm": "1"}, ["ksm"]),
        ({"ksm": "2"}, []),
        ({"swaps": "/swapfile file 1024 0 -2\n"}, ["swap"]),
        ({"swaps": "/dev/zram0 partition 1024 0 100\n"}, []),
        ({"swaps": "/dev/zram0 partition 1024 0 100\n/dev/sda2 partition 1024 0 -2\n"}, ["swap"]),
    ],
)
def test_advice_for_a_host_of_microvms(root, changes, expected):
    settings(root, **changes)
    with_firecracker(root)
    report = doctor(root, "--runtime", "firecracker")
    assert [warning["check"] for warning in report["warnings"]] == expected


def test_the_advice_needs_a_microvm_runtime(root):
    settings(root, smt="1")
    assert not doctor(root, "--runtime", "native")["warnings"]
    assert not doctor(root, env={"PATH": root.folder("empty")})["warnings"]
    with_firecracker(root)
    assert warned(doctor(root), "smt")


def test_a_warning_does_not_count_against_the_host(root):
    need("runsc")
    with_firecracker(root, "Firecracker v1.9.1")
    assert "vmm-release (warning): " in root.cordon("doctor", status=0).stdout


def test_a_setting_that_cannot_be_read_is_unknown(root):
    settings(root)
    with_firecracker(root)
    run = root.lent_files["/sys/kernel/mm"] / "ksm/run"
    run.unlink()
    assert not doctor(root, "--runtime", "firecracker")["warnings"]
    run.mkdir()
    assert "unknown" in warned(doctor(root, "--runtime", "firecracker"), "ksm")


def support_of_1_16():
    today = datetime.now(UTC).date().isoformat()
    return "no longer" if today > "2027-06-03" else "only until" if today > "2026-12-03" else ""


@pytest.mark.parametrize(
    ("says", "problem"),
    [
        ("Firecracker v0.25.2", "0.25, which no longer"),
        ("Firecracker v1.9.1", "1.9, which no longer"),
        ("Firecracker v1.14.4", "1.14, which no longer"),
        ("Firecracker v1.16.1", support_of_1_16()),
        ("Firecracker v99.0.0", ""),
        ("Firecracker v1", "unknown"),
        ("", "unknown"),
    ],
)
def test_a_release_without_support(root, says, problem):
    with_firecracker(root, says)
    warning = warned(doctor(root, "--runtime", "firecracker"), "vmm-release")
    assert problem in warning if problem else not warning


def test_a_program_that_others_can_write_is_not_asked(root):
    with_firecracker(root)
    (root.workspace / "bin/firecracker").chmod(0o757)
    assert "unknown" in warned(doctor(root, "--runtime", "firecracker"), "vmm-release")
    assert not (root.top / "asked").exists()


@pytest.mark.parametrize(
    ("pattern", "hard_limit", "problem"),
    [
        ("core", 0, ""),
        ("/var/crash/@%p", 1, ""),
        ("|/bin/helper", 1, ""),
        ("|/bin/helper", 0, "hard core limit of 0"),
        ("@/run/crashes", 1, "socket"),
        ("@@/run/crashes", 1, "socket"),
    ],
)
def test_crashes_that_would_reach_the_host(root, pattern, hard_limit, problem):
    if hard_limit and not getrlimit(RLIMIT_CORE)[1]:
        unavailable("the hard core limit is 0")
    root.lent_files["/proc/sys/kernel/core_pattern"] = root.write("pattern", f"{pattern}\n")
    report = doctor(
        root, "--runtime", "firecracker", prepare=lambda: setrlimit(RLIMIT_CORE, (0, hard_limit))
    )
    problems = found(report, "core-pattern")
    assert problem in problems if problem else not problems


@pytest.mark.parametrize(
    ("pattern", "hard_limit", "has_memory"),
    [("@/run/crashes", 1, False), ("|/bin/helper", 0, False), ("|/bin/helper", 1, True)],
)
def test_such_a_crash_has_none_of_its_memory(root, pattern, hard_limit, has_memory):
    # A jail can mount /proc only while one that has nothing laid over it is in view.
    script = f"""mount -t proc proc {root.folder(root.top / "proc")}
        mount --bind {root.write(root.top / "pattern", pattern)} /proc/sys/kernel/core_pattern
        exec prlimit --core=0:{hard_limit} {root.program} run cat /proc/self/coredump_filter"""
    if hard_limit and not getrlimit(RLIMIT_CORE)[1]:
        unavailable("the hard core limit is 0")
    shown = root.call(["unshare", "--mount", "sh", "-ec", script]).stdout
    assert bool(int(shown, 16)) == has_memory
