"""Results as Markdown, from which docs/reference/performance.md takes its figures."""

import json
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from bench_run import BenchRun


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        self.rows.append(list(cells))

    def __str__(self) -> str:
        widths = [max(map(len, cells)) for cells in zip(self.columns, *self.rows, strict=True)]
        rows = [self.columns, ["-" * width for width in widths], *self.rows]
        lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
        if self.notes:
            lines += ["", *(f"- {note}" for note in self.notes)]
        return "\n".join([f"### {self.title}", "", *lines])


def against(ours: Sequence[float], baseline: Sequence[float]) -> str:
    """The ratio of the medians, and the range of the ratios within one round."""
    if ours is baseline:
        return ""
    ratios = [mine / theirs for mine, theirs in zip(ours, baseline, strict=True)]
    return f"{median(ours) / median(baseline):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def describe_machine(bench_run: BenchRun) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    first = bench_run.people[0]
    programs = [str(first.cordon), "bwrap", "crun", "hyperfine"]
    servers = first.call(["sh", "-ec", "/usr/sbin/nginx -v 2>&1; tinyproxy -v"]).splitlines()
    lines = [
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, load average {os.getloadavg()[0]:.1f}",
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}",
        ", ".join(first.call([program, "--version"]).splitlines()[0] for program in programs),
        ", ".join(servers).replace("nginx version: nginx/", "nginx "),
    ]
    for person in bench_run.people:
        person.call([str(person.cordon), "run", "--", "true"])
        log = person.call([str(person.cordon), "logs", "last", "--json"])
        means = set(json.loads(log.splitlines()[0])["protections"]["limits_by"].values())
        lines.append(f"cordon's limits as {person.name}: {', '.join(sorted(means))}")
    return "\n".join(f"- {line}" for line in lines)
