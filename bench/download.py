"""The speed of one large download through a CONNECT tunnel."""

from statistics import median

from bench_run import BenchRun
from report import Table, against
from routes import DIRECT, LARGE_BYTES, TINYPROXY, open_routes

ROUNDS = 15


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"Download of {LARGE_BYTES >> 30} GiB, median of {ROUNDS}",
        ["Route", "MiB/s", f"Against {DIRECT}", f"Against {TINYPROXY}"],
    )
    with open_routes(bench_run.user) as routes:
        rates = routes.rates(ROUNDS, LARGE_BYTES >> 20, "/large", "1", "1")
    for route, ours in rates.items():
        ratios = against(ours, rates[DIRECT]), against(ours, rates[TINYPROXY])
        table.add(route, f"{median(ours):.0f}", *ratios)
    return table
