"""One Inspect evaluation, on cordon's provider and on Inspect's own for Docker."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from bench_run import ENGINE, PATH, REPOSITORY, BenchError, BenchRun, Person
from report import Table

SAMPLES, CALLS, ROUNDS = 8, 5, 3
INSPECT = REPOSITORY / ".tools/inspect"
DOCKER = REPOSITORY / ".tools/docker/usr"
SERVICE = {
    "image": "busybox:test",
    "x-local": True,
    "network_mode": "none",
    "command": "sleep 3600",
    "working_dir": "/",
    "stop_grace_period": "0s",
}


def _install_client(person: Person) -> Path:
    target = person.home / "client"
    backend = next(INSPECT.glob("lib/*/site-packages"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    source = str(REPOSITORY / "clients/python")
    person.call(["env", f"PYTHONPATH={backend}", *pip, "--target", str(target), source])
    return target


def _prepare(person: Person, engine: str) -> list[str]:
    """The command that times one evaluation, given its sandbox."""
    plugins = person.home / ".docker/cli-plugins"
    plugins.mkdir(parents=True)
    shutil.copy(next(DOCKER.rglob("cli-plugins/docker-compose")), plugins)
    (person.home / "compose.yaml").write_text(json.dumps({"services": {"default": SERVICE}}))
    return [
        "env",
        f"PATH={person.cordon.parent}:{DOCKER}/bin:{PATH}",
        f"PYTHONPATH={_install_client(person)}",
        f"DOCKER_HOST={engine}",
        str(INSPECT / "bin/python"),
        str(REPOSITORY / "bench/evaluation_task.py"),
        str(SAMPLES),
        str(CALLS),
    ]


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"An Inspect evaluation of {SAMPLES} samples, {CALLS} commands each, median of {ROUNDS}",
        ["Provider", "Seconds", "Against Docker"],
    )
    if os.geteuid():
        table.notes.append("Not measured: only root can start an engine.")
        return table
    person = bench_run.people[0]
    providers = {"cordon": ["cordon"], "Docker": ["docker", str(person.home / "compose.yaml")]}
    times: dict[str, list[float]] = {name: [] for name in providers}
    starter = [*ENGINE, DOCKER / "sbin", DOCKER / "bin"]
    with subprocess.Popen(
        list(map(str, starter)), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as engine:
        assert engine.stdout
        if not (address := engine.stdout.readline().decode().strip()):
            raise BenchError("the engine did not start")
        evaluate = _prepare(person, address)
        for number in range(ROUNDS):
            for name in sorted(providers, reverse=number % 2 == 1):
                times[name].append(float(person.call([*evaluate, *providers[name]])))
    for name, seconds in times.items():
        ratio = median(seconds) / median(times["Docker"])
        table.add(name, f"{median(seconds):.1f}", f"{ratio:.2f}")
    return table
