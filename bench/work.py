"""Real work inside each sandbox, beside the same work outside."""

import io
import os
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from statistics import median

import launchers
from bench_run import BenchError, BenchRun, Person
from guest_start import microvm_flags
from report import Table, against

ROUNDS = 5
FEW_FILES, MANY_FILES = 2_000, 20_000
FILES_A_FOLDER = 100
C_FILES = 8
SOURCE = (
    b'#include <stdio.h>\n#include <stdlib.h>\nint value%d(void) { return puts(getenv("A")); }\n'
)
MODULES = "argparse, asyncio, decimal, email.message, http.client, json, logging, unittest"
OUTSIDE, BARE, GVISOR = "outside", "bare runsc", "gVisor"


@dataclass(frozen=True)
class Job:
    name: str
    script: str
    reset: str = ":"


def _file_jobs(count: int) -> list[Job]:
    return [
        Job(f"`grep -r`, {count:,} files", f"grep -rc absent {count}/src; [ $? = 1 ]"),
        Job(f"`git status`, {count:,} files", f"git -C {count} status"),
        Job(f"`tar x`, {count:,} files", f"tar xf {count}.tar -C out", "rm -rf out; mkdir out"),
    ]


JOBS = [
    Job("Python's imports", f"python3 -c 'import {MODULES}'"),
    Job(f"a C build of {C_FILES} files", "gcc -O2 -shared -fPIC -o built.so c/*.c"),
    *_file_jobs(FEW_FILES),
    *_file_jobs(MANY_FILES),
]


BUSYBOX_JOBS = [
    Job("`gzip`", f"gzip -c {FEW_FILES}.tar"),
    *(job for job in _file_jobs(FEW_FILES) if not job.script.startswith("git")),
]
Contenders = dict[str, tuple[Person, list[str]]]


def _make_project(person: Person, counts: list[int]) -> None:
    person.call(["mkdir", "c"])
    for number in range(C_FILES):
        (person.workspace / f"c/{number}.c").write_bytes(SOURCE % number)
    for count in counts:
        with tarfile.open(person.workspace / f"{count}.tar", "w") as archive:
            for number in range(count):
                entry = tarfile.TarInfo(f"src/{number // FILES_A_FOLDER}/{number}.c")
                entry.size = len(content := SOURCE % number * 10)
                archive.addfile(entry, io.BytesIO(content))
        commit = "git init -q; git add .; git -c gc.auto=0 commit -qm Start; git gc -q"
        person.call(["sh", "-ec", f"mkdir {count}; cd {count}; tar xf ../{count}.tar; {commit}"])
    for path in *person.workspace.glob("*.tar"), *person.workspace.glob("c/*"):
        os.chown(path, person.uid, person.gid)


def _with_own_home(person: Person, name: str, *counts: int) -> Person:
    other = replace(person, home=person.home / name)
    person.call(["mkdir", "-p", str(other.workspace)])
    person.call(["cp", str(person.home / ".gitconfig"), str(other.home)])
    _make_project(other, list(counts))
    return other


@contextmanager
def open_shell(person: Person, argv: list[str]) -> Iterator[Callable[[str], float]]:
    """Gives a function that has the running shell do a script, and returns its milliseconds."""
    shell = person.start(argv, subprocess.PIPE)

    def run(script: str) -> float:
        assert shell.stdin and shell.stdout
        start = time.perf_counter()
        print(f"{{ {script}; }} </dev/null >/dev/null; echo $?", file=shell.stdin, flush=True)
        if shell.stdout.readline() != "0\n":
            raise BenchError(f"`{script}` failed in {argv[0]}:\n{shell.communicate()[1]}")
        return 1000 * (time.perf_counter() - start)

    try:
        yield run
    finally:
        if shell.returncode is None:
            person.finish(shell)


def _time_jobs(
    contenders: Contenders, jobs: list[Job]
) -> Iterator[tuple[Job, dict[str, float], dict[str, list[float]]]]:
    """Gives each job with everyone's first time, and the later ones."""
    with ExitStack() as cleanup:
        shells = {name: cleanup.enter_context(open_shell(*how)) for name, how in contenders.items()}
        names = list(shells)
        for job in jobs:
            times: dict[str, list[float]] = {name: [] for name in names}
            for _ in range(1 + ROUNDS):
                for name in names:
                    shells[name](job.reset)
                    times[name].append(shells[name](job.script))
                names.append(names.pop(0))
            yield job, {name: each.pop(0) for name, each in times.items()}, times


def measure(bench_run: BenchRun) -> Table:
    # cordon would follow the others' writes, and each kernel would rewrite the other's git index.
    ours, theirs, bare = (
        _with_own_home(bench_run.user, name, FEW_FILES, MANY_FILES)
        for name in ("viewed", "shared", "bare")
    )
    run = [str(ours.cordon), "run", "--discard"]
    contenders = {
        OUTSIDE: (theirs, ["sh"]),
        "container": (ours, [*run, "--", "sh"]),
        "sandlock": (theirs, launchers.sandlock(theirs, ["sh"])),
        BARE: (bare, launchers.bare_runsc(bare, ["sh"])),
        GVISOR: (ours, [*run, "--trust", "generated", "--", "sh"]),
    }
    others = list(contenders)[1:]
    table = Table(
        f"Work in a running sandbox, {ROUNDS} runs each after a first; times against outside",
        ["Job", "Outside, ms", *others, f"{GVISOR} against {BARE}", "The same in the first run"],
    )
    for job, first, times in _time_jobs(contenders, JOBS):
        outside = median(times[OUTSIDE])
        table.add(
            job.name,
            f"{outside:.0f}",
            *(f"{median(times[name]) / outside:.1f}" for name in others),
            against(times[GVISOR], times[BARE]),
            f"{first[GVISOR] / first[BARE]:.2f}",
        )
    return table


def measure_microvm(bench_run: BenchRun) -> Table:
    person = _with_own_home(bench_run.user, "guest", FEW_FILES)
    shell = ["/bin/busybox", "sh"]
    run = [str(person.cordon), "run", "--discard", *microvm_flags(person), "--", *shell]
    table = Table(
        f"busybox's work in a running microVM, {ROUNDS} runs each after a first",
        ["Job", "Outside, ms", "qemu-tcg against outside"],
    )
    contenders = {"qemu-tcg": (person, run), OUTSIDE: (person, shell)}
    for job, _, times in _time_jobs(contenders, BUSYBOX_JOBS):
        outside = times[OUTSIDE]
        table.add(job.name, f"{median(outside):.0f}", against(times["qemu-tcg"], outside))
    return table
