"""Long work inside beside the same work outside: a stream through stdout, and a build."""

import shutil
import time
from statistics import median

from bench_run import REPOSITORY, BenchRun, Person
from report import Table, against

STREAM_ROUNDS, BUILD_ROUNDS = 15, 2
STREAM = "dd if=/dev/zero bs=128K count=8K status=none"
READER = "dd of=/dev/null bs=128K status=none"


def _seconds(person: Person, script: str, prefix: str, rounds: int) -> dict[str, list[float]]:
    """Runs the script with and without the prefix for its {}, in an order that alternates."""
    prefixes = {"outside": "", "inside": f"{person.cordon} run {prefix} --"}
    seconds: dict[str, list[float]] = {place: [] for place in prefixes}
    for number in range(rounds):
        for place in sorted(prefixes, reverse=number % 2 == 0):
            start = time.monotonic()
            person.call(["bash", "-eo", "pipefail", "-c", script.format(prefixes[place])])
            seconds[place].append(time.monotonic() - start)
    return seconds


def measure_stdout(bench_run: BenchRun) -> Table:
    script = f"{{}} {STREAM} | {READER}"
    seconds = _seconds(bench_run.user, script, "--set limits.output=2G", STREAM_ROUNDS)
    rates = {place: [1024 / each for each in times] for place, times in seconds.items()}
    table = Table(
        f"1 GiB through stdout into a pipe, median of {STREAM_ROUNDS}",
        ["The writer is", "MiB/s", "Against outside"],
    )
    for place, ours in rates.items():
        table.add(place, f"{median(ours):.0f}", against(ours, rates["outside"]))
    return table


def measure_build(bench_run: BenchRun) -> Table:
    person = bench_run.user
    given = person.home / "given"
    shutil.copytree(REPOSITORY, given, ignore=shutil.ignore_patterns(".*", "build", "build-*"))
    person.call(["sh", "-ec", f"cd; cp -r {given} source; cd source; meson setup build"])
    script = "cd ~/source; ninja -C build -t clean; {} ninja -C build cordon"
    seconds = _seconds(person, script, "", BUILD_ROUNDS)
    table = Table(
        f"Building `cordon`, median of {BUILD_ROUNDS}", ["Built", "Seconds", "Against outside"]
    )
    for place, times in seconds.items():
        table.add(place, f"{median(times):.1f}", against(times, seconds["outside"]))
    return table
