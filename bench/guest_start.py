"""Starts of the runtimes that work on copies: a restored microVM, and a Docker container."""

import os
import shutil
import subprocess
import time
from statistics import median

from bench_run import ENGINE, REPOSITORY, BenchError, BenchRun, Person
from report import Table
from start_up import time_batch

ROUNDS = 6
RUNS = 4
LOCK_DOWN = """-i --read-only --cap-drop=ALL --security-opt=no-new-privileges --user=1000
--memory=4g --pids-limit=1024 --cpus=1 --tmpfs=/tmp --tmpfs=/var/tmp
--tmpfs=/home/sandbox --tmpfs=/work"""


def import_busybox(person: Person) -> str:
    root = person.home / "busybox-root"
    person.call(["mkdir", "-p", str(root / "bin")])
    person.call(["cp", "/bin/busybox", str(root / "bin")])
    return person.call([str(person.cordon), "image", "import", str(root)]).strip()


def _time_to_first_line(person: Person, argv: list[str]) -> float:
    begun = time.monotonic()
    process = person.start(argv)
    assert process.stdout
    process.stdout.readline()
    took = time.monotonic() - begun
    person.finish(process)
    return took * 1000


def microvm_flags(person: Person) -> list[str]:
    package = shutil.copy(REPOSITORY / ".tools/kernel.deb", person.home)
    kernel = person.call([str(person.cordon), "image", "import", "--kernel", package]).strip()
    image = ["--image", import_busybox(person), "--set", f"image.kernel={kernel}"]
    return ["--runtime", "qemu-tcg", *image]


def measure_microvm(bench_run: BenchRun) -> Table:
    person = bench_run.user
    flags = microvm_flags(person)
    table = Table(
        f"From the launch to a first command's output on qemu-tcg, {ROUNDS} runs each",
        ["limits.memory", "Cold boot, ms", "Restored, ms", "Sooner by"],
    )
    for memory in ("256MiB", "4GiB"):
        run = [str(person.cordon), "run", *flags, "--memory", memory]
        run += ["--", "/bin/busybox", "echo", "up"]
        for _ in range(2):
            person.call(run)
        rounds = [
            [_time_to_first_line(person, ["env", f"CORDON_SNAPSHOTS={use}", *run]) for use in uses]
            for uses in [("off", "on")] * ROUNDS
        ]
        cold, restored = map(median, zip(*rounds, strict=True))
        table.add(memory, f"{cold:.0f}", f"{restored:.0f}", f"{cold / restored:.1f}")
    return table


def measure_docker(bench_run: BenchRun) -> Table:
    table = Table(
        f"Start-up of `true` in a Docker container, {ROUNDS * RUNS} runs each",
        ["Launcher", "Median, ms", "Against docker run"],
    )
    if os.geteuid():
        table.notes.append("Not measured: only root can start an engine.")
        return table
    person = bench_run.user
    with subprocess.Popen(ENGINE, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as engine:
        assert engine.stdout
        if not (address := engine.stdout.readline().decode().strip()):
            raise BenchError("the engine did not start")
        env, digest = ["env", f"DOCKER_HOST={address}"], import_busybox(person)
        cordon = [str(person.cordon), "run", "--runtime", "docker:runc", "--image", digest, "--"]
        docker, image = (
            ["docker", "run", "--rm", "--network=none"],
            f"localhost/cordon:{digest[7:19]}",
        )
        commands = {
            "cordon": cordon,
            "docker run": [*docker, image],
            "docker run, locked down": [*docker, *LOCK_DOWN.split(), image],
        }
        rounds: dict[str, list[float]] = {name: [] for name in commands}
        for number in range(ROUNDS):
            for name in sorted(commands, reverse=number % 2 == 1):
                argv = [*env, *commands[name], "/bin/busybox", "true"]
                rounds[name].append(median(time_batch(person, argv, RUNS)))
    for name, times in rounds.items():
        ratio = median(times) / median(rounds["docker run"])
        table.add(name, f"{median(times):.0f}", f"{ratio:.2f}")
    return table
