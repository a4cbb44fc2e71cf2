"""What the size of a direct workspace adds to a run."""

from statistics import median

from bench_run import BenchRun, Person
from report import Table, against
from start_up import compare

MANY_FILES = 100_000
FILES_A_FOLDER = 100
ROUNDS, RUNS = 5, 3
BASELINE = "`find -links +1`"


def filled(person: Person, count: int) -> str:
    """A workspace with that many empty files, made once in a benchmark run."""
    folder = person.home / f"files-{count}"
    script = f"""
        mkdir {folder}; cd {folder}
        seq {max(count // FILES_A_FOLDER, 1)} | xargs mkdir
        for folder in *; do seq -f "$folder/%g.c" {min(count, FILES_A_FOLDER)}; done | xargs touch
    """
    if not folder.exists():
        person.call(["sh", "-ec", script])
    return str(folder)


def measure(bench_run: BenchRun) -> Table:
    person = bench_run.user
    folder = filled(person, MANY_FILES)
    commands = {
        BASELINE: ["find", folder, "-links", "+1"],
        "`cordon run -- true`": [str(person.cordon), "run", "-w", folder, "true"],
    }
    timings = compare(person, commands, ROUNDS, RUNS)
    table = Table(
        f"A direct workspace of {MANY_FILES:,} files, {ROUNDS * RUNS} runs each",
        ["Command", "Median, ms", "Against find"],
    )
    for name, times in timings.items():
        table.add(name, f"{median(times):.0f}", against(times, timings[BASELINE]))
    return table
