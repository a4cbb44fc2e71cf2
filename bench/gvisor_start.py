"""A start on the gVisor tier, beside runsc alone on an equivalent bundle."""

from statistics import median

from bench_run import BenchRun
from launchers import bare_runsc
from report import Table
from start_up import time_batch

ROUNDS = 8
RUNS = 5
BASELINE = "runsc run"


def measure(bench_run: BenchRun) -> Table:
    person = bench_run.user
    cordon = [str(person.cordon), "run", "--tier", "gvisor", "--", "true"]
    commands = {"cordon": cordon, BASELINE: bare_runsc(person, ["true"])}
    rounds: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(ROUNDS):
        for name in sorted(commands, reverse=number % 2 == 1):
            rounds[name].append(median(time_batch(person, commands[name], RUNS)))
    table = Table(
        f"Start-up of `true` on gVisor, {ROUNDS * RUNS} runs each",
        ["Launcher", "Median, ms", f"Against {BASELINE}"],
    )
    for name, times in rounds.items():
        table.add(name, f"{median(times):.0f}", f"{median(times) / median(rounds[BASELINE]):.2f}")
    return table
