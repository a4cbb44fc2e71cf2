"""A start that asks systemd for a scope, beside one in a delegated cgroup.

It needs a login session with version 2 cgroups, so this file is run again in the tests' guest.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench_run import BUILD, REPOSITORY, BenchError, BenchRun
from report import Table, against

ROUNDS, PAIRS = 6, 8
# For systemd to remove the last scope in, which is no part of the next start.
PAUSE_SECONDS = 0.4
BASELINE = "`CORDON_CGROUP`"
CORDON = str(BUILD / "cordon")


def _time_start() -> float:
    time.sleep(PAUSE_SECONDS)
    began = time.monotonic()
    subprocess.run([CORDON, "run", "--", "true"], stdin=subprocess.DEVNULL, check=True)
    took = (time.monotonic() - began) * 1000
    log = subprocess.check_output([CORDON, "logs", "last", "--json"])
    # A start that did without a cgroup would be quick too.
    if json.loads(log.splitlines()[0])["protections"]["limits_by"]["memory"] != "cgroup-v2":
        sys.exit("a run had no version 2 cgroup")
    return took


def _serve_delegated() -> None:
    """Within a scope of its own: times a start for each line on stdin."""
    own = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().strip().split(":")[2])
    (own / "launcher").mkdir()
    (own / "launcher/cgroup.procs").write_text("0")
    os.environ["CORDON_CGROUP"] = str(own)
    for _ in sys.stdin:
        print(_time_start(), flush=True)


def _compare() -> None:
    # The guest's disk is thrown away, and `rm` could not remove an overlay's closed folders.
    os.environ["CORDON_STATE"] = tempfile.mkdtemp()
    argv = ["systemd-run", "--user", "--scope", "--quiet", "--property=Delegate=yes"]
    with (
        tempfile.TemporaryDirectory() as workspace,
        subprocess.Popen(
            [*argv, sys.executable, __file__, "delegated"],
            cwd=workspace,
            env=os.environ | {"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        ) as delegated,
    ):
        assert delegated.stdin and delegated.stdout
        os.chdir(workspace)
        pairs = []
        for _ in range(1 + ROUNDS * PAIRS):
            delegated.stdin.write(b"\n")
            pairs.append((float(delegated.stdout.readline()), _time_start()))
    print("times:", json.dumps(pairs[1:]))


def measure(bench_run: BenchRun) -> Table:
    guest = subprocess.run(
        [REPOSITORY / "tests/vm/run", "--command", "/usr/bin/python3", "/srv/bench/scope.py"],
        env=os.environ | {"VM_CPUS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if not (found := re.search(r"^times: (.*)", guest.stdout, re.MULTILINE)):
        raise BenchError(
            f"the guest, which `make bench` builds, gave no times:\n{guest.stdout}{guest.stderr}"
        )
    baseline, scoped = (
        [median(times[at : at + PAIRS]) for at in range(0, len(times), PAIRS)]
        for times in zip(*json.loads(found[1]), strict=True)
    )
    table = Table(
        f"Start-up of `true` in an emulated Debian 12, {ROUNDS * PAIRS} runs each by turns",
        ["Cgroup", "Median, ms", f"Against {BASELINE}"],
    )
    for name, times in (BASELINE, baseline), ("a scope", scoped):
        table.add(name, f"{median(times):.0f}", against(times, baseline))
    return table


if __name__ == "__main__":
    _serve_delegated() if sys.argv[1:] else _compare()
