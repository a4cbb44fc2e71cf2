"""New connections a second, each with a CONNECT and one small request."""

from statistics import median

from bench_run import BenchRun
from report import Table, against
from routes import TINYPROXY, open_routes

ROUNDS = 15
CONNECTIONS = 1600
AT_ONCE = (1, 16)


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"New connections, median of {ROUNDS} rounds of {CONNECTIONS:,}",
        ["At once", "Route", "Connections/s", f"Against {TINYPROXY}"],
    )
    with open_routes(bench_run.user) as routes:
        for threads in AT_ONCE:
            work = "/small", str(CONNECTIONS // threads), str(threads)
            rates = routes.rates(ROUNDS, CONNECTIONS, *work)
            for route, ours in rates.items():
                ratio = against(ours, rates[TINYPROXY])
                table.add(str(threads), route, f"{median(ours):.0f}", ratio)
    return table
