"""The time from starting a sandboxed `true` to its end."""

import json
import shlex
from statistics import median

from bench_run import BenchRun, Person
from launchers import BASELINE, allowing, working_launchers
from report import Table, against

ROUNDS = 12
RUNS = 10
WARM_UPS = 2
Timings = dict[str, list[float]]


def time_batch(person: Person, argv: list[str], runs: int = RUNS) -> list[float]:
    """The milliseconds of each run in one batch."""
    export = person.home / "hyperfine.json"
    options = [f"--warmup={WARM_UPS}", f"--runs={runs}", f"--export-json={export}"]
    person.call(["hyperfine", "-N", "--style=none", *options, shlex.join(argv)])
    return [1000 * seconds for seconds in json.loads(export.read_text())["results"][0]["times"]]


def compare(
    person: Person, commands: dict[str, list[str]], rounds: int = ROUNDS, runs: int = RUNS
) -> Timings:
    """Times each command in every round."""
    names = list(commands)
    timings: Timings = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            timings[name].append(median(time_batch(person, commands[name], runs)))
        # The kernel frees namespaces later, at the cost of whoever comes next.
        names.append(names.pop(0))
    return timings


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"Start-up of `true`, {ROUNDS * RUNS} runs each",
        ["Started by", "Launcher", "Median, ms", f"Against {BASELINE}"],
    )
    for person in bench_run.people:
        launchers = working_launchers(person, table) | {"cordon, with an allowlist": allowing}
        commands = {name: launcher(person, ["true"]) for name, launcher in launchers.items()}
        timings = compare(person, commands)
        for name, times in timings.items():
            table.add(person.name, name, f"{median(times):.1f}", against(times, timings[BASELINE]))
    return table
