"""How soon a warm gVisor sandbox gives its first output, beside a start of runsc alone."""

import json
import shutil
from collections.abc import Callable
from datetime import datetime
from statistics import median

from batches import POLICY
from bench_run import REPOSITORY, BenchRun, Person
from gvisor_start import BASELINE
from launchers import bare_runsc
from report import Table, against
from start_up import time_batch

ROUNDS, RUNS = 5, 5
# For the next sandbox to get warm in.
WORK_SECONDS = 1.2
CLIENT = f"""
import sys, time
sys.path.insert(0, sys.argv[1])
import cordon

with cordon.Pool(workspace=".", program=sys.argv[2]) as pool:
    for _ in range({RUNS}):
        asked = time.monotonic()
        with pool.sandbox() as box:
            box.exec(["echo"], on_output=lambda *_: print((time.monotonic() - asked) * 1000))
        time.sleep({WORK_SECONDS})
"""


def _time_client(person: Person) -> list[float]:
    argv = ["/usr/bin/python3", "-c", CLIENT, str(person.home / "client"), str(person.cordon)]
    return [float(line) for line in person.call(argv).split()]


def _time_next_tasks(person: Person) -> list[float]:
    """From the journal's record of a `sleep`'s end to the time that the next task prints."""
    commands = [["sleep", str(WORK_SECONDS)], ["date", "+%s%3N"]] * RUNS
    tasks, policy = person.home / "warm-tasks.jsonl", person.home / "warm-policy.yaml"
    tasks.write_text("\n".join(json.dumps({"id": n, "argv": a}) for n, a in enumerate(commands)))
    policy.write_text(json.dumps(POLICY | {"trust": "generated", "workspace": {}}))
    words = ["batch", "-p", str(policy), "--json", "-j", "1", str(tasks)]
    results = list(map(json.loads, person.call([str(person.cordon), *words]).splitlines()))
    journal = person.home / ".local/state/cordon/batches" / results[0]["batch"] / "journal.jsonl"
    ends = [
        datetime.fromisoformat(line["time"]).timestamp() * 1000
        for line in map(json.loads, journal.read_text().splitlines())
        if line["event"] == "task.end"
    ]
    return [int(date["stdout"]) - end for end, date in zip(ends[::2], results[1::2], strict=True)]


def measure(bench_run: BenchRun) -> Table:
    person = bench_run.user
    # The ordinary user may have no way into the checkout.
    shutil.copytree(REPOSITORY / "clients/python/src", person.home / "client")
    runsc = bare_runsc(person, ["true"])
    timers: dict[str, Callable[[], list[float]]] = {
        "`cordon.Pool`": lambda: _time_client(person),
        BASELINE: lambda: time_batch(person, runsc, RUNS),
        "a batch's next task": lambda: _time_next_tasks(person),
    }
    rounds: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(ROUNDS):
        for name in list(timers)[:: -1 if number % 2 else 1]:
            rounds[name].append(median(timers[name]()))
    table = Table(
        f"From asking for a warm gVisor sandbox to its first output, {ROUNDS * RUNS} runs each",
        ["Launcher", "Median, ms", f"Against {BASELINE}"],
    )
    for name, times in rounds.items():
        table.add(name, f"{median(times):.0f}", against(times, rounds[BASELINE]))
    return table
