"""How the cost of six jobs grows with their input, beside a plain tool that does the like."""

import ctypes
import json
import os
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench_run import BenchError, BenchRun, Person
from report import Table, against
from workspaces import PR_SET_CHILD_SUBREAPER, filled

ROUNDS = 3


@dataclass(frozen=True)
class Pair:
    """Lines of shell, which run in `folder`."""

    folder: Path
    ours: str
    plain: str
    reset: str = "true"
    supervisor: int | None = None


@dataclass(frozen=True)
class Cost:
    cpu_ms: float
    mebibytes: float


def cpu_of(pid: int | None) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat") if pid else []
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def cost_of(person: Person, pair: Pair, line: str) -> Cost:
    """Orphans come to this process, so a detached clean-up counts too."""
    before = cpu_of(pair.supervisor)
    with person.start(["sh", "-ec", f"cd {pair.folder}; {line} >/dev/null"]) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise BenchError(f"{line} failed: {process.communicate()[1]}")
    usages = [usage]
    with suppress(ChildProcessError):
        while not pair.supervisor:
            usages.append(os.wait4(-1, 0)[2])
    seconds = sum(each.ru_utime + each.ru_stime for each in usages)
    seconds += cpu_of(pair.supervisor) - before
    return Cost(1000 * seconds, max(each.ru_maxrss for each in usages) / 1024)


def new_folder(person: Person, name: str, script: str = "") -> Path:
    folder = person.home / name
    person.call(["sh", "-ec", f"mkdir {folder}; cd {folder}; {script}"])
    return folder


@contextmanager
def repositories(person: Person, count: int, mode: str = "synced") -> Iterator[Pair]:
    """Each has a secret. find reads what a start must: each entry's status, and the settings."""
    script = f"""git init -q --template= 1
        for name in $(cd 1; find . -type d -empty); do seq -f %g/$name 2 {count}; done |
            xargs mkdir -p
        echo KEY=made-up >1/.env
        for name in .git/HEAD .git/config .env; do
            seq -f %g/$name 2 {count} | xargs -n500 sh -c 'tee "$@" <1/$0' $name
        done >/dev/null"""
    folder = person.home / f"nested-{count}"
    if not folder.exists():
        new_folder(person, folder.name, script)
    plain = "find . -printf '%i %s %C@\\n' -name config -exec cat {} +"
    yield Pair(folder, f"{person.cordon} run --{mode} true", plain)


def direct_repositories(person: Person, count: int) -> AbstractContextManager[Pair]:
    return repositories(person, count, "direct")


@contextmanager
def deep_tree(person: Person, depth: int) -> Iterator[Pair]:
    """`cp -a` and tar stop at PATH_MAX. Each run starts without a kept copy."""
    folder = new_folder(person, f"deep-{depth}", f"mkdir -p {'d/' * depth}")
    state, copy = f"{folder}-state", f"{folder}-copy"
    ours = f"CORDON_STATE={state} {person.cordon} run --staged true"
    plain = f"find . -type d -empty -printf '{copy}/%p\\0' | xargs -0 mkdir -p"
    try:
        yield Pair(folder, ours, plain, f"rm -rf {state} {copy}")
    finally:
        person.call(["rm", "-rf", str(folder), state, copy])


@contextmanager
def variables(person: Person, count: int) -> Iterator[Pair]:
    """jq reads the same policy, and prints it."""
    folder = new_folder(person, f"variables-{count}")
    values = {f"V{n}_TOKEN": f"made-up-{random.Random(n).getrandbits(96):x}" for n in range(count)}
    (folder / "policy.json").write_text(json.dumps({"env": values}))
    (folder / "policy.json").chmod(0o644)
    yield Pair(folder, f"{person.cordon} check -p policy.json", "jq . policy.json")


@contextmanager
def patches(person: Person, count: int) -> Iterator[Pair]:
    """Each file has 100 lines, of which one has changed."""
    script = f"mkdir old; cd old; seq 100 | tee $(seq {count}) >/dev/null; cp -a . ../new"
    folder = new_folder(person, f"patches-{count}", script)
    edit = "sed -i s/^50$/fifty/ *"
    person.call(["sh", "-ec", f"cd {folder}/new; {edit}"])
    flags = ["--staged", "-w", f"{folder}/old", "--json"]
    run = json.loads(person.call([str(person.cordon), "run", *flags, "sh", "-c", edit]))["id"]
    plain = "{ git diff --no-index old new || [ $? = 1 ]; }"
    yield Pair(folder, f"{person.cordon} diff {run} --patch", plain)


@contextmanager
def captures(person: Person, mebibytes: int) -> Iterator[Pair]:
    """A result has the output as JSON text and in base64, and is both stored and printed."""
    folder = new_folder(person, f"captures-{mebibytes}")
    (folder / "bytes").write_bytes(random.Random(1).randbytes(mebibytes << 20))
    (folder / "bytes").chmod(0o644)
    state = f"{folder}-state"
    ours = f"CORDON_STATE={state} {person.cordon} run --json --capture 64MiB cat bytes"
    plain = f"{{ jq -aRs . bytes; base64 -w0 bytes; }} | tee {state}"
    yield Pair(folder, ours, plain, f"rm -rf {state}")


@contextmanager
def requests(person: Person, count: int) -> Iterator[Pair]:
    """git finds the changed file too. The supervisor's time counts for cordon."""
    folder = Path(filled(person, count))
    git = f"git --git-dir={folder}.git --work-tree=."
    person.call(["sh", "-ec", f"cd {folder}; {git} init -q; {git} add .; {git} commit -qm Start"])
    flags = ["--trust", "reviewed", "--direct", "-w", str(folder)]
    others = children()
    run = person.call([str(person.cordon), "start", *flags]).strip()
    (supervisor,) = children() - others
    try:
        ours = f"{person.cordon} exec {run} -- sh -c 'echo more >>1/1.c'"
        yield Pair(folder, ours, f"{git} status --porcelain", supervisor=supervisor)
    finally:
        person.call([str(person.cordon), "stop", run])
        os.waitpid(supervisor, 0)


def children() -> set[int]:
    """Those that still run."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))


Job = Callable[[Person, int], AbstractContextManager[Pair]]
JOBS: list[tuple[str, Job, tuple[int, int], str]] = [
    ("a start, {:,} repositories", repositories, (1000, 8000), "`find`, `cat`"),
    ("with `--direct`, {:,}", direct_repositories, (1000, 8000), "`find`, `cat`"),
    ("staging, {:,} deep", deep_tree, (1000, 10_000), "`find`, `mkdir -p`"),
    ("`check`, {:,} secret variables", variables, (900, 9000), "`jq`"),
    ("`diff --patch`, {:,} files", patches, (500, 5000), "`git diff`"),
    ("`--capture`, {} MiB of random bytes", captures, (4, 40), "`jq`, `base64`"),
    ("a direct `exec` that edits 1 of {:,} files", requests, (20_000, 200_000), "`git status`"),
]


def take_turns(person: Person, pair: Pair) -> list[list[Cost]]:
    costs: list[list[Cost]] = [[], []]
    for turn in range(ROUNDS):
        for side in (turn % 2, 1 - turn % 2):
            costs[side].append(cost_of(person, pair, (pair.ours, pair.plain)[side]))
            person.call(["sh", "-ec", pair.reset])
    return costs


def add_rows(
    table: Table, person: Person, work: str, job: Job, sizes: tuple[int, int], tool: str
) -> None:
    rates = []
    for size in sizes:
        with job(person, size) as pair:
            costs = take_turns(person, pair)
        times = [[cost.cpu_ms for cost in side] for side in costs]
        ours, plain = (
            [f"{median(cpu):.0f}", f"{max(cost.mebibytes for cost in side):.0f}"]
            for cpu, side in zip(times, costs, strict=True)
        )
        rates.append(median(times[0]) / size)
        growth = f"{rates[1] / rates[0]:.2f}" if rates[1:] else ""
        table.add(work.format(size), *ours, growth, tool, *plain, against(*times))


def measure(bench_run: BenchRun) -> Table:
    columns = ["Work", "CPU, ms", "MiB", "Growth", "Plain tool", "CPU, ms", "MiB", "Against it"]
    table = Table(f"Growth, {ROUNDS} runs each", columns)
    table.notes += [
        "Growth is the time for each item, against that at the smaller size: 1 is linear.",
        "Memory is the largest resident size of any one process, and at least this script's own.",
    ]
    wanted = os.environ.get("BENCH_JOBS", "").split()  # the names of some of the functions above
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        for row in JOBS:
            if not wanted or row[1].__name__ in wanted:
                add_rows(table, bench_run.user, *row)
    finally:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return table
