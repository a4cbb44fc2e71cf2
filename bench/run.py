"""Runs the benchmarks, or those named, and prints their tables as Markdown.

A benchmark is a module with a function `measure(bench_run)` that returns a table, and a row in
BENCHMARKS.
"""

import argparse
import socket
import sys
from collections.abc import Callable

import batches
import broker
import caches
import connections
import crowd
import download
import dry_run
import environments
import evaluation
import exec_cost
import growth
import guest_start
import gvisor_start
import host_start
import idle_memory
import images
import old_runs
import pool
import scope
import start_up
import throughput
import tunnel_memory
import work
import workspaces
from bench_run import BenchError, BenchRun, open_bench_run
from report import Table, describe_machine

BENCHMARKS: dict[str, Callable[[BenchRun], Table]] = {
    "start-up": start_up.measure,
    "old-runs": old_runs.measure,
    "workspace": workspaces.measure,
    "growth": growth.measure,
    "idle-memory": idle_memory.measure,
    "crowd": crowd.measure,
    "stdout": throughput.measure_stdout,
    "build": throughput.measure_build,
    "work": work.measure,
    "microvm-work": work.measure_microvm,
    "cache": caches.measure,
    "exec": exec_cost.measure,
    "gvisor-start": gvisor_start.measure,
    "pool": pool.measure,
    "scope": scope.measure,
    "microvm-start": guest_start.measure_microvm,
    "docker-start": guest_start.measure_docker,
    "host-start": host_start.measure,
    "image-import": images.measure_import,
    "image-start": images.measure_start,
    "verify": dry_run.measure,
    "batch": batches.measure,
    "inspect": evaluation.measure,
    "compose": environments.measure,
    "download": download.measure,
    "connections": connections.measure,
    "tunnel-memory": tunnel_memory.measure,
    "broker-latency": broker.measure_latency,
    "broker-memory": broker.measure_memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Measure cordon beside other sandboxes and proxies."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    for name in names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark '{name}'; choose from {', '.join(BENCHMARKS)}")
    if any(name.startswith(("e", "w")) for _, name in socket.if_nameindex()):
        parser.error("run the benchmarks through tests/isolate, or with `make bench`")

    try:
        with open_bench_run() as bench_run:
            print(describe_machine(bench_run), flush=True)
            for name in names:
                print(f"\n{BENCHMARKS[name](bench_run)}", flush=True)
    except BenchError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
