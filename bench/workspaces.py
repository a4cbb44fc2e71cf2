"""What a private view costs: at a start, when it is staged, and when its changes are applied."""

import ctypes
import io
import json
import os
import tarfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

from bench_run import BenchError, BenchRun, Person
from report import Table, against

MANY_FILES = 100_000
STAGED_FILES, STAGED_SIZE = 50_000, 10_000
INSTALLED_FILES = 25_000
REPOSITORIES = 100
FILES_A_FOLDER = 100
SOURCE = b"module.exports = 1;\n" * 50
PR_SET_CHILD_SUBREAPER = 36


def filled(person: Person, count: int, size: int = 0) -> str:
    """A workspace with that many files of that size, made once in a benchmark run."""
    folder = person.home / f"files-{count}-{size}"
    names = f'seq -f "$folder/%g.c" {min(count, FILES_A_FOLDER)}'
    script = f"""
        mkdir {folder}; cd {folder}
        seq {max(count // FILES_A_FOLDER, 1)} | xargs mkdir
        for folder in *; do yes | head -c {size} | tee $({names}) >/dev/null; done
    """
    if not folder.exists():
        person.call(["sh", "-ec", script])
    return str(folder)


def packages(person: Person, count: int) -> str:
    """A project whose dependencies are archives beside it, with that many files together."""
    folder = person.home / f"project-{count}"
    names = [f"p{number}" for number in range(count // FILES_A_FOLDER)]
    person.call(["mkdir", str(folder)])
    for name in names:
        files = {f"lib/{number}.js": SOURCE for number in range(FILES_A_FOLDER - 1)}
        files["package.json"] = json.dumps({"name": name, "version": "1.0.0"}).encode()
        with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
            for path, content in files.items():
                entry = tarfile.TarInfo(f"{name}/{path}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    manifest = {"dependencies": {name: f"file:{name}.tgz" for name in names}}
    (folder / "package.json").write_text(json.dumps(manifest))
    for file in folder.iterdir():
        os.chown(file, person.uid, person.gid)
    return str(folder)


@dataclass(frozen=True)
class Cost:
    milliseconds: float
    mebibytes: float


def cost_of(person: Person, argv: Sequence[str], with_clean_up: bool) -> Cost:
    """Orphans come to this process, so that it can wait for a detached clean-up."""
    began = time.perf_counter()
    with person.start(argv) as process:
        _, status, usage = os.wait4(process.pid, 0)
        ended = time.perf_counter()
        if status:
            raise BenchError(f"{argv} failed: {process.communicate()[1]}")
    with suppress(ChildProcessError):
        while True:
            os.wait()
    ended = time.perf_counter() if with_clean_up else ended
    return Cost(1000 * (ended - began), usage.ru_maxrss / 1024)


@dataclass(frozen=True)
class Case:
    work: str
    ours: Sequence[str]
    peer_name: str
    peer: Sequence[str]
    rounds: int = 5
    reset: Sequence[str] = ("true",)
    with_clean_up: bool = False


def add_row(table: Table, person: Person, case: Case) -> None:
    """The first round only warms up."""
    costs: list[list[Cost]] = [[], []]
    os.sync()  # or writing the new workspaces back would take a processor from the first rounds
    for turn in range(case.rounds + 1):
        for side in (turn % 2, 1 - turn % 2):
            costs[side].append(cost_of(person, (case.ours, case.peer)[side], case.with_clean_up))
            person.call(case.reset)
    ours, peer = ([cost.milliseconds for cost in side[1:]] for side in costs)
    memory = f"{max(cost.mebibytes for cost in costs[0]):.0f}"
    cells = [f"{median(ours):.1f}", memory, case.peer_name, f"{median(peer):.1f}"]
    table.add(case.work, *cells, against(ours, peer))


def against_direct(
    person: Person, work: str, folder: str, argv: Sequence[str], rounds: int = 5
) -> Case:
    run = [str(person.cordon), "run", "-w", folder]
    reset = ["rm", "-rf", f"{folder}/node_modules", f"{folder}/package-lock.json"]
    return Case(work, [*run, *argv], "`--direct`", [*run, "--direct", *argv], rounds, reset)


def against_baseline(case: Case) -> list[Case]:
    """The same command of another build, where BENCH_BASELINE names its `cordon`."""
    other = os.environ.get("BENCH_BASELINE")
    return [replace(case, peer_name="the baseline", peer=[other, *case.ours[1:]])] if other else []


def starts(person: Person) -> list[Case]:
    small = against_direct(person, "`true`, 20 files", str(person.workspace), ["true"], 200)
    cases = [small]
    for count in (MANY_FILES, 10 * MANY_FILES):
        work = f"`true`, {count:,} files"
        cases.append(against_direct(person, work, filled(person, count), ["true"]))
    cases += against_baseline(small) + against_baseline(cases[1])
    for count in (REPOSITORIES, 10 * REPOSITORIES):
        folder = f"{person.home}/repositories-{count}"
        person.call(["sh", "-ec", f"seq -f {folder}/%g {count} | xargs -n1 git init -q"])
        cases.append(against_direct(person, f"`true`, {count:,} repositories", folder, ["true"]))
    return cases


def stagings(person: Person) -> list[Case]:
    cases, copy = [], f"{person.home}/copy"
    # The larger has empty files, since copying 5 GB would take most of the benchmarks' time.
    for count, size in ((STAGED_FILES, STAGED_SIZE), (10 * STAGED_FILES, 0)):
        folder = filled(person, count, size)
        ours = [str(person.cordon), "run", "--staged", "-w", folder, "true"]
        work = f"staged `true`, {count:,} files"
        peer = ["cp", "-a", folder, copy]
        rounds = 3 if count == STAGED_FILES else 1
        cases.append(Case(work, ours, "`cp -a`", peer, rounds, ["rm", "-rf", copy], True))
    return cases


def installs(person: Person) -> list[Case]:
    npm = ["npm", "install", "--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
    untar = ["sh", "-ec", "mkdir node_modules; cat *.tgz | tar -xzi -C node_modules"]
    folders = {count: packages(person, count) for count in (INSTALLED_FILES, 10 * INSTALLED_FILES)}
    work = f"`npm install`, {INSTALLED_FILES:,} files"
    return [against_direct(person, work, folders[INSTALLED_FILES], npm, 3)] + [
        against_direct(person, f"`tar x`, {count:,} files", folder, untar, 3)
        for count, folder in folders.items()
    ]


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        "Workspaces", ["Work", "Median, ms", "Memory, MiB", "Peer", "Its median, ms", "Against it"]
    )
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        for cases in (starts, stagings, installs):
            for case in cases(bench_run.user):
                add_row(table, bench_run.user, case)
    finally:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return table
