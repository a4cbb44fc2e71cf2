"""What a store full of old runs adds to a start and to `ps`."""

import os
import shutil
from statistics import median

from bench_run import BenchRun, Person
from report import Table, against
from start_up import compare

OLD_RUNS = 100_000


def _in_store(person: Person, name: str, *words: str) -> list[str]:
    return ["env", f"CORDON_STATE={person.home / name}", str(person.cordon), *words]


def _fill_store(person: Person) -> None:
    """Each old run is a folder of hard links to a real run's files."""
    person.call(_in_store(person, "full", "run", "true"))
    [model] = (person.home / "full/runs").iterdir()
    files = list(model.iterdir())
    for number in range(OLD_RUNS):
        folder = model.with_name(f"{number:012x}")
        folder.mkdir()
        # A file can have only so many links.
        place = os.link if number % 10_000 else shutil.copy
        for file in files:
            place(file, folder / file.name)
        files = [folder / file.name for file in files]


def measure(bench_run: BenchRun) -> Table:
    person = bench_run.user
    _fill_store(person)
    os.sync()
    table = Table(
        f"With {OLD_RUNS:,} old runs in the store",
        ["Command", "Median, ms", "Against a new store"],
    )
    for words in ["run", "true"], ["ps"]:
        timings = compare(person, {n: _in_store(person, n, *words) for n in ("new", "full")})
        ratio = against(timings["full"], timings["new"])
        table.add(f"`cordon {' '.join(words)}`", f"{median(timings['full']):.1f}", ratio)
    return table
