"""A private copy of cordon, in which some programs are those of tests/faults."""

import shutil

import pytest

from support.harness import REPOSITORY

FAULTY = REPOSITORY / "build/tests/faults"


def make_faulty(op, *names):
    folder = op.folder(op.top / "faulty")
    for program in (REPOSITORY / "build").glob("cordon*"):
        if program.is_file():
            source = FAULTY / program.name if program.name in names else program
            if not source.exists():
                pytest.skip("`ninja -C build faults` has not run")
            shutil.copy(source, folder)
    op.program = str(folder / "cordon")
