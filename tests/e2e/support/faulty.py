"""A cordon with a fault: some programs are those of tests/faults, or the kernel lacks a part."""

import shutil

import pytest

from support.harness import REPOSITORY

FAULTY = REPOSITORY / "build/tests/faults"
WITHOUT_LANDLOCK = """
#include <errno.h>
#include <seccomp.h>
#include <unistd.h>
int main(int argc, char **argv) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(landlock_create_ruleset), 0);
    return seccomp_load(filter) || execv(argv[0] = PROGRAM, argv);
}
"""


def make_faulty(op, *names):
    folder = op.folder(op.top / "faulty")
    for program in (REPOSITORY / "build").glob("cordon*"):
        if program.is_file():
            source = FAULTY / program.name if program.name in names else program
            if not source.exists():
                pytest.skip("`ninja -C build faults` has not run")
            shutil.copy(source, folder)
    op.program = str(folder / "cordon")


def take_landlock_away(op):
    """From here on, cordon finds a kernel that lacks it."""
    source = WITHOUT_LANDLOCK.replace("PROGRAM", f'"{op.program}"')
    op.program = str(op.compile("without-landlock", source, "-lseccomp"))
