"""How long `cordon verify` takes."""

from statistics import median

from bench_run import BenchRun
from report import Table
from start_up import time_batch

RUNS = 5


def measure(bench_run: BenchRun) -> Table:
    person, cordon = bench_run.user, str(bench_run.user.cordon)
    table = Table(
        f"`cordon verify` with the default policy, {RUNS} runs each",
        ["Tier", "Median, s", "Against one run of `true`"],
    )
    for tier in "container", "gvisor":
        whole = median(time_batch(person, [cordon, "verify", "--tier", tier], RUNS))
        one = median(time_batch(person, [cordon, "run", "--tier", tier, "true"], RUNS))
        table.add(tier, f"{whole / 1000:.1f}", f"{whole / one:.0f}")
    return table
