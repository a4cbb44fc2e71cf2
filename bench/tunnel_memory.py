"""The proportional set size (PSS) of a proxy's processes while many tunnels are open."""

from statistics import median

from bench_run import BenchError, BenchRun
from processes import family, name_of, pss_mib
from report import Table
from routes import CORDON, TINYPROXY, Routes, open_routes

ROUNDS = 3
TUNNELS = 2000
PROCESSES = {CORDON: ["cordon", "cordon-egress", "cordon-init"], TINYPROXY: ["tinyproxy"]}


def _sample(routes: Routes, route: str) -> float:
    person = routes.person
    process = person.start(routes.command(route, "/small", str(TUNNELS), "hold"))
    assert process.stdout
    try:
        is_ready = process.stdout.readline() == "ready\n"
        top = process.pid if route == CORDON else routes.tinyproxy_pid
        pids = [pid for pid in family(top) if name_of(pid) != "client"] if is_ready else []
        names, total = sorted(map(name_of, pids)), sum(map(pss_mib, pids))
    finally:
        (person.workspace / "measured").touch()
        person.finish(process)
    if names != PROCESSES[route]:
        raise BenchError(f"expected the processes {PROCESSES[route]}, and found {names}")
    return total


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"Memory with {TUNNELS:,} open tunnels, median of {ROUNDS}",
        ["Processes", "PSS, MiB"],
    )
    samples: dict[str, list[float]] = {route: [] for route in PROCESSES}
    for _ in range(ROUNDS):
        # A new tinyproxy each time, as each run has a new cordon.
        with open_routes(bench_run.user) as routes:
            for route in samples:
                samples[route].append(_sample(routes, route))
    for route, sizes in samples.items():
        table.add(", ".join(PROCESSES[route]), f"{median(sizes):.1f}")
    return table
