"""The time of one request to a live sandbox, beside a bare start of the same program."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from bench_run import BenchError, BenchRun, Person
from report import Table, against
from start_up import time_batch
from work import open_shell
from workspaces import MANY_FILES, filled

ROUNDS = 12
RUNS = 40
Timer = Callable[[], list[float]]


@contextmanager
def _mcp_calls(person: Person) -> Iterator[Timer]:
    server = person.start([str(person.cordon), "mcp", "--trust", "reviewed"], subprocess.PIPE)

    def ask(method: str, **params: object) -> float:
        assert server.stdin and server.stdout
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        start = time.perf_counter()
        print(line, file=server.stdin, flush=True)
        answer = server.stdout.readline()
        took = time.perf_counter() - start
        if json.loads(answer or "{}").get("result", {"isError": True}).get("isError"):
            raise BenchError(f"the MCP server answered {answer!r}")
        return 1000 * took

    try:
        ask("initialize", protocolVersion="2025-06-18")
        call = partial(ask, "tools/call", name="run_command", arguments={"argv": ["true"]})
        yield lambda: [call() for _ in range(RUNS)]
    finally:
        person.finish(server)


def _in_rounds(timers: dict[str, Timer]) -> dict[str, list[float]]:
    names = list(timers)
    rounds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(ROUNDS):
        for name in names:
            rounds[name].append(median(timers[name]()))
        names.append(names.pop(0))
    return rounds


def _exec_timer(person: Person, cleanup: ExitStack, *flags: str) -> Timer:
    cordon = str(person.cordon)
    run = person.call([cordon, "start", *flags]).strip()
    cleanup.callback(person.call, [cordon, "stop", run])
    return partial(time_batch, person, [cordon, "exec", run, "--", "true"], RUNS)


def _own_spawns(person: Person, cleanup: ExitStack, name: str) -> Timer:
    argv = [str(person.cordon), "run", "--trust", "generated", "--", name]
    shell = cleanup.enter_context(open_shell(person, argv))
    return lambda: [shell(f"for _ in {'x ' * RUNS}; do /usr/bin/true; done") / RUNS]


def measure(bench_run: BenchRun) -> Table:
    person = bench_run.user
    table = Table(
        f"`true` in a live sandbox, {ROUNDS * RUNS} runs each",
        ["Through", "Median, ms", "Against its group's first"],
    )

    def compare(timers: dict[str, Timer]) -> None:
        rounds = _in_rounds(timers)
        for name, times in rounds.items():
            table.add(name, f"{median(times):.2f}", against(times, rounds[next(iter(timers))]))

    with ExitStack() as cleanup:
        timers: dict[str, Timer] = {
            "bare `true`": partial(time_batch, person, ["/usr/bin/true"], RUNS)
        }
        for count in 20, MANY_FILES:
            for mode in "direct", "staged":
                flags = ["--trust", "reviewed", f"--{mode}", "-w", filled(person, count)]
                timers[f"`exec`, {mode}, {count:,} files"] = _exec_timer(person, cleanup, *flags)
        compare(timers | {"MCP": cleanup.enter_context(_mcp_calls(person))})
    with ExitStack() as cleanup:
        compare(
            {
                "dash's own spawn on gVisor": _own_spawns(person, cleanup, "dash"),
                "bash's": _own_spawns(person, cleanup, "bash"),
                "`exec` on gVisor": _exec_timer(person, cleanup, "--trust", "generated"),
            }
        )
    return table
