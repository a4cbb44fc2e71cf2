"""Importing an image beside `umoci unpack`, and starting from one beside starting with none."""

import base64
import io
import os
import random
import tarfile
import time
from pathlib import Path
from statistics import median

from bench_run import BenchError, BenchRun, Person
from report import Table
from start_up import time_batch

MIB = 1 << 20
SIZES_MIB = (128, 1024)
FILE_BYTES = 48 << 10
IMPORTS = 3
START_ROUNDS = 12


def _make_layout(person: Person, mib: int) -> Path:
    """One gzip layer: a static `true`, and text files that shrink to about a third."""
    layout, root = person.home / f"layout-{mib}", person.home / "root.tar"
    if layout.exists():
        return layout
    source = random.Random(mib)
    with tarfile.open(root, "w") as tar:
        tar.add("/bin/busybox", "bin/true")
        for number in range(mib * MIB // FILE_BYTES):
            info = tarfile.TarInfo(f"usr/share/{number // 1000}/{number // 20}/{number}")
            info.size = FILE_BYTES
            text = base64.b64encode(source.randbytes(FILE_BYTES // 4))
            tar.addfile(info, io.BytesIO(text * 3))
    root.chmod(0o644)
    person.call(["umoci", "init", "--layout", str(layout)])
    person.call(["umoci", "new", "--image", f"{layout}:bench"])
    person.call(["umoci", "raw", "add-layer", "--image", f"{layout}:bench", str(root)])
    root.unlink()
    return layout


def _cost(person: Person, argv: list[str]) -> tuple[float, float, str]:
    """Seconds, the largest resident size of any of its processes in MiB, and its output."""
    peak = person.home / "peak"
    os.sync()
    start = time.monotonic()
    out = person.call(["/usr/bin/time", "-f%M", f"-o{peak}", *argv])
    return time.monotonic() - start, int(peak.read_text()) / 1024, out.strip()


def measure_import(bench_run: BenchRun) -> Table:
    table = Table(
        f"Import of an OCI layout, median of {IMPORTS}",
        ["Unpacked, MiB", "Program", "Seconds", "Against umoci", "Peak memory, MiB"],
    )
    person, cordon = bench_run.people[0], str(bench_run.user.cordon)
    bundle = str(person.home / "bundle")
    rootless = ["--rootless"] if person.uid else []
    for mib in SIZES_MIB:
        layout = _make_layout(person, mib)
        costs: dict[str, list[tuple[float, float, str]]] = {"cordon": [], "umoci": []}
        for _ in range(IMPORTS):
            costs["cordon"].append(_cost(person, [cordon, "image", "import", str(layout)]))
            person.call([cordon, "image", "remove", costs["cordon"][-1][2]])
            unpack = ["umoci", "unpack", *rootless, "--image", f"{layout}:bench", bundle]
            costs["umoci"].append(_cost(person, unpack))
            person.call(["rm", "-rf", bundle])
        seconds = {name: median(cost[0] for cost in found) for name, found in costs.items()}
        for name, found in costs.items():
            ratio, peak = seconds[name] / seconds["umoci"], max(cost[1] for cost in found)
            table.add(str(mib), name, f"{seconds[name]:.1f}", f"{ratio:.2f}", f"{peak:.0f}")
    return table


def measure_start(bench_run: BenchRun) -> Table:
    person, cordon = bench_run.people[0], str(bench_run.user.cordon)
    if not Path("/bin/busybox").exists():
        raise BenchError("busybox-static is not installed; `make bench` installs it")
    layout = _make_layout(person, SIZES_MIB[-1])
    digest = person.call([cordon, "image", "import", str(layout)]).strip()
    commands = {"none": [], "1 GiB": ["--image", digest]}
    rounds: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(START_ROUNDS):
        for name in sorted(commands, reverse=number % 2 == 1):
            argv = [cordon, "run", *commands[name], "--", "true"]
            rounds[name].append(median(time_batch(person, argv)))
    person.call([cordon, "image", "remove", digest])
    table = Table("Start-up of `true` on an image", ["Image", "Median, ms", "Against none"])
    for name, times in rounds.items():
        table.add(name, f"{median(times):.1f}", f"{median(times) / median(rounds['none']):.2f}")
    return table
