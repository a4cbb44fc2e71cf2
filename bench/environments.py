"""A prepared Compose file, on cordon and on Docker Compose, up to its first command's output."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench_run import ENGINE, PATH, BenchError, BenchRun, Person
from evaluation import DOCKER
from report import Table, against

ROUNDS = 10
IMAGE = "busybox:test"
IDLE = {"image": IMAGE, "command": "sleep 3600", "stop_grace_period": "0s"}
FILES = {
    "one service": {"main": IDLE},
    "with one peer": {
        "main": IDLE | {"depends_on": ["web"]},
        "web": IDLE | {"command": "busybox httpd -f -p 80"},
    },
}
COMMAND = ["echo", "up"]


def _time_to_output(person: Person, *commands: list[str]) -> float:
    begun = time.monotonic()
    for command in commands[:-1]:
        person.call(command)
    process = person.start(commands[-1])
    assert process.stdout
    process.stdout.readline()
    took = time.monotonic() - begun
    person.finish(process)
    return took * 1000


def _time_docker(person: Person, compose: list[str]) -> float:
    took = _time_to_output(
        person, [*compose, "up", "--detach"], [*compose, "exec", "-T", "main", *COMMAND]
    )
    person.call([*compose, "down"])
    return took


def _time_start(person: Person, file: Path, *flags: str) -> float:
    cordon = str(person.cordon)
    start = [cordon, "start", "--name", "bench", "--compose", str(file), *flags]
    took = _time_to_output(person, start, [cordon, "exec", "bench", "--", *COMMAND])
    person.call([cordon, "stop", "bench"])
    return took


def _compare(person: Person, env: list[str], file: Path) -> dict[str, list[float]]:
    cordon = str(person.cordon)
    compose = [*env, str(next(DOCKER.rglob("cli-plugins/docker-compose"))), "--file", str(file)]
    run = [cordon, "run", "--compose", str(file), "--", *COMMAND]
    launchers: dict[str, Callable[[], float]] = {
        "docker compose up, exec": lambda: _time_docker(person, compose),
        "cordon start, exec, container tier": lambda: _time_start(person, file, "--trust=reviewed"),
        "cordon start, exec, gVisor": lambda: _time_start(person, file),
        "cordon run, gVisor": lambda: _time_to_output(person, run),
    }
    person.call([cordon, "image", "prepare", str(file)])
    times: dict[str, list[float]] = {name: [] for name in launchers}
    for number in range(ROUNDS + 1):
        for name in sorted(launchers, reverse=number % 2 == 1):
            times[name].append(launchers[name]())
    # The first round fills both sides' caches.
    return {name: rounds[1:] for name, rounds in times.items()}


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"From a prepared Compose file to a first command's output, {ROUNDS} runs each",
        ["File", "Launcher", "Median, ms", "Against Docker"],
    )
    if os.geteuid():
        table.notes.append("Not measured: only root can start an engine.")
        return table
    person = bench_run.people[0]
    starter = [*ENGINE, str(DOCKER / "sbin"), str(DOCKER / "bin")]
    with (
        subprocess.Popen(starter, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as engine,
        ExitStack() as cleanup,
    ):
        assert engine.stdout
        if not (address := engine.stdout.readline().decode().strip()):
            raise BenchError("the engine did not start")
        env = ["env", f"PATH={DOCKER}/bin:{PATH}", f"DOCKER_HOST={address}"]
        archive, file = str(person.home / "busybox.tar"), person.home / "task/compose.yaml"
        person.call([*env, "docker", "save", "--output", archive, IMAGE])
        image = [str(person.cordon), "image"]
        digest = person.call([*image, "import", archive, "--label", IMAGE]).strip()
        cleanup.callback(person.call, [*image, "remove", digest])
        file.parent.mkdir()
        for shape, services in FILES.items():
            file.write_text(json.dumps({"services": services}))
            times = _compare(person, env, file)
            for name, rounds in times.items():
                ratio = against(rounds, times["docker compose up, exec"])
                table.add(shape, name, f"{median(rounds):.0f}", ratio)
    table.notes.append("Docker runs each service on runc, which is on the container tier.")
    return table
