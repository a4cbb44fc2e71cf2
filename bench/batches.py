"""Many small tasks through `cordon batch`, against `xargs -P` over `cordon run`."""

import json
import os
import re
import shutil
import time
from pathlib import Path

from bench_run import BenchError, BenchRun, Person
from report import Table

TASKS, FEW, ROUNDS = 10_000, 1_000, 10
POLICY = {
    "task": {"must_touch": ["its workspace"], "never_touch": ["anything else"]},
    "trust": "reviewed",
    "workspace": {"mode": "empty"},
    "limits": {"timeout": "1m"},
}


def batch_script(person: Person, count: int, jobs: int) -> str:
    lines = (json.dumps({"id": f"t{number}", "argv": ["true"]}) for number in range(count))
    (person.home / "tasks.jsonl").write_text("\n".join(lines))
    return f"exec {person.cordon} batch -p ~/policy.yaml --json -j {jobs} ~/tasks.jsonl"


def launch(person: Person, script: str) -> tuple[float, float]:
    """The seconds that it takes, and the peak resident MiB of its first process."""
    start, peak = time.monotonic(), 0
    process = person.start(["sh", "-ec", f"export CORDON_STATE=~/batch-state; {script} >/dev/null"])
    while process.poll() is None:
        found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) if found else peak
        time.sleep(0.02)
    seconds = time.monotonic() - start
    if process.returncode:
        raise BenchError(f"{script} failed:\n{process.communicate()[1]}")
    return seconds, peak / 1024


def measure(bench_run: BenchRun) -> Table:
    person, jobs = bench_run.user, len(os.sched_getaffinity(0))
    (person.home / "policy.yaml").write_text(json.dumps(POLICY))
    run = f"{person.cordon} run -p ~/policy.yaml --json true"
    xargs = f"seq {TASKS // ROUNDS} | xargs -P {jobs} -n 1 {run}"
    launch(person, batch_script(person, 1, jobs))
    # Half of the rounds go before and half after, so that a drift in the load hits both alike.
    plain = sum(launch(person, xargs)[0] for _ in range(ROUNDS // 2))
    whole, peak = launch(person, batch_script(person, TASKS, jobs))
    plain += sum(launch(person, xargs)[0] for _ in range(ROUNDS // 2))
    few, peak_of_few = launch(person, batch_script(person, FEW, jobs))
    shutil.rmtree(person.home / "batch-state")
    table = Table(
        f"Small tasks on the container tier, {jobs} at a time",
        ["Launcher", "Tasks", "Tasks/s", "Against xargs", "Peak memory, MiB"],
    )
    table.add("`xargs -P` over `cordon run`", f"{TASKS:,}", f"{TASKS / plain:.0f}", "1.00", "")
    for count, seconds, memory in (TASKS, whole, peak), (FEW, few, peak_of_few):
        rate = count / seconds
        ratio = rate * plain / TASKS
        table.add("`cordon batch`", f"{count:,}", f"{rate:.0f}", f"{ratio:.2f}", f"{memory:.1f}")
    return table
