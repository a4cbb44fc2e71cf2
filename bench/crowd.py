"""Many sandboxes at once: that all work, what they hold, and that they leave nothing."""

import json
import os
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

from bench_run import BenchError, BenchRun, Person
from processes import family, pss_mib
from report import Table

COUNTS = 100, 300, 1000
SCRIPT = 'echo ready; read word; echo "$word" >/tmp/mine; cat /tmp/mine'


def _kernel_mib() -> float:
    fields = "SUnreclaim|KernelStack|PageTables|Percpu"
    sizes = re.findall(rf"^(?:{fields}):\s+(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return sum(map(int, sizes)) / 1024


def _cgroups_of(pid: int) -> set[Path]:
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    fields = (line.split(":", 2) for line in lines if re.search(r"/cordon-[0-9a-f]{12}$", line))
    return {Path(f"/sys/fs/cgroup/{controllers}{path}") for _, controllers, path in fields}


def _gather(person: Person, count: int) -> list[str]:
    argv = [str(person.cordon), "run", "--timeout", "10m", "--", "sh", "-c", SCRIPT]
    kernel_before, start = _kernel_mib(), time.monotonic()
    with ExitStack() as cleanup:
        runs = [cleanup.enter_context(person.start(argv, subprocess.PIPE)) for _ in range(count)]
        for run in runs:
            if not run.stdout or run.stdout.readline() != "ready\n":
                raise BenchError(f"a sandbox of {count} did not start: {run.communicate()[1]}")
        seconds, kernel = time.monotonic() - start, _kernel_mib() - kernel_before
        pids = [pid for run in runs for pid in family(run.pid)]
        memory = sum(map(pss_mib, pids))
        traces = {Path(f"/proc/{pid}") for pid in pids}.union(*map(_cgroups_of, pids))
        working = sum(
            run.communicate(f"{number}\n") == (f"{number}\n", "") and run.returncode == 0
            for number, run in enumerate(runs)
        )
    left = sum(map(os.path.exists, traces))
    left += len(json.loads(person.call([str(person.cordon), "gc", "--json"]))["cleaned"])
    each = f"{memory / count:.2f}", f"{kernel / count:.2f}"
    return [f"{count:,}", f"{working:,}", f"{seconds:.1f}", *each, str(left)]


def measure(bench_run: BenchRun) -> Table:
    _, most = getrlimit(RLIMIT_NOFILE)
    setrlimit(RLIMIT_NOFILE, (most, most))
    columns = ["At once", "Worked", "All ready after, s", "PSS each, MiB", "Kernel each, MiB"]
    table = Table("Many sandboxes at once", [*columns, "Left behind"])
    for count in COUNTS:
        table.add(*_gather(bench_run.user, count))
        # The kernel frees namespaces later.
        time.sleep(3)
    return table
