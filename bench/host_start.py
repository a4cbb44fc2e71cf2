"""A start on another machine, beside the login that it cannot do without."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from bench_run import REPOSITORY, BenchError, BenchRun
from guest_start import import_busybox
from report import Table
from start_up import compare

ROUNDS = 6
RUNS = 5
# Starts the tests' own sshd.
HOST = ["env", "-C", str(REPOSITORY / "tests/e2e"), sys.executable, "-m", "support.remote"]
# ssh finds its settings by the account's home, and not by $HOME.
AT_HOME = 'mount --bind "$HOME/passwd" /etc/passwd && exec "$@"'


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"Start-up of `true` on another machine, {ROUNDS * RUNS} runs each",
        ["Launcher", "Median, ms", "Against ssh"],
    )
    if os.geteuid():
        table.notes.append("Not measured: only root can start the other machine.")
        return table
    person = bench_run.people[0]
    Path(person.home / "passwd").write_text(f"root:x:0:0::{person.home}:/bin/sh\n")
    argv = [*HOST, str(person.cordon), str(person.home)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout
        if not (name := host.stdout.readline().decode().strip()):
            raise BenchError("sshd did not start")
        image = import_busybox(person)
        cordon = [str(person.cordon), "run", "--host", name, "--image", image]
        commands = {
            "ssh": ["ssh", name, "true"],
            "cordon, container tier": [*cordon, "/bin/busybox", "true"],
            "cordon, gVisor": [*cordon, "--tier", "gvisor", "/bin/busybox", "true"],
        }
        at_home = ["unshare", "--mount", "sh", "-c", AT_HOME, "sh"]
        timings = compare(
            person, {label: [*at_home, *argv] for label, argv in commands.items()}, ROUNDS, RUNS
        )
    # Root's images are immutable, and would outlast the scratch folder.
    person.call([str(person.cordon), "image", "remove", image])
    medians = {label: median(times) for label, times in timings.items()}
    for label, took in medians.items():
        table.add(label, f"{took:.0f}", f"{took / medians['ssh']:.2f}")
    return table
