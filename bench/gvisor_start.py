"""A start on the gVisor tier, beside runsc alone on an equivalent bundle."""

import json
from pathlib import Path
from statistics import median

from bench_run import PATH, BenchRun, Person
from launchers import system_view
from report import Table
from start_up import time_batch

ROUNDS = 8
RUNS = 5
BASELINE = "runsc run"


def _bare_runsc(person: Person) -> list[str]:
    folders, links = system_view()
    bundle = person.home / "gvisor-bundle"
    person.call(["mkdir", "-p", str(bundle / "rootfs")])
    for link, target in links.items():
        (bundle / "rootfs" / Path(link).name).symlink_to(target)
    mounts = [
        {"destination": path, "type": "bind", "source": path, "options": ["rbind", mode]}
        for path, mode in [*((folder, "ro") for folder in folders), (str(person.workspace), "rw")]
    ]
    process = {"args": ["true"], "cwd": str(person.workspace), "env": [f"PATH={PATH}"]}
    root = {"path": "rootfs", "readonly": True}
    config = {"ociVersion": "1.0.0", "root": root, "process": process, "mounts": mounts}
    (bundle / "config.json").write_text(json.dumps(config))
    flags = [f"--root={bundle}/state", "--rootless", "--network=none", "--ignore-cgroups"]
    return ["runsc", *flags, "run", f"--bundle={bundle}", "bench"]


def measure(bench_run: BenchRun) -> Table:
    person = bench_run.user
    cordon = [str(person.cordon), "run", "--tier", "gvisor", "--", "true"]
    commands = {"cordon": cordon, BASELINE: _bare_runsc(person)}
    rounds: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(ROUNDS):
        for name in sorted(commands, reverse=number % 2 == 1):
            rounds[name].append(median(time_batch(person, commands[name], RUNS)))
    table = Table(
        f"Start-up of `true` on gVisor, {ROUNDS * RUNS} runs each",
        ["Launcher", "Median, ms", f"Against {BASELINE}"],
    )
    for name, times in rounds.items():
        table.add(name, f"{median(times):.0f}", f"{median(times) / median(rounds[BASELINE]):.2f}")
    return table
