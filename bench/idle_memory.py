"""The proportional set size (PSS) of all of a launcher's processes around an idle `sleep`."""

import time
from statistics import median

from bench_run import BenchError, BenchRun, Person
from launchers import working_launchers
from processes import family, name_of, pss_mib, wake_ups
from report import Table

SAMPLES = 3
SLEEP_SECONDS = 3
QUIET_SECONDS = 2
SETTLE_SECONDS = 0.5


def _sample(person: Person, argv: list[str]) -> tuple[int, float, float, int]:
    """The number of processes, their MiB with and without `sleep`, and their wake-ups."""
    process = person.start(argv)
    try:
        time.sleep(SETTLE_SECONDS)
        sizes = {pid: pss_mib(pid) for pid in family(process.pid)}
        sleeps = [pid for pid in sizes if name_of(pid) == "sleep"]
        woken = -sum(map(wake_ups, sizes))
        time.sleep(QUIET_SECONDS)
        woken += sum(map(wake_ups, sizes))
    except OSError as error:
        raise BenchError(f"cannot measure the processes of {argv[0]}: {error}") from None
    finally:
        person.finish(process)
    if not sleeps:
        raise BenchError(f"there was no `sleep` below {argv[0]} after {SETTLE_SECONDS} s")
    total = sum(sizes.values())
    return len(sizes), total, total - sizes[sleeps[0]], woken


def measure(bench_run: BenchRun) -> Table:
    table = Table(
        f"Memory around an idle `sleep`, median of {SAMPLES}",
        ["Started by", "Launcher", "Processes", "PSS, MiB", "Without `sleep`, MiB", "Wake-ups"],
    )
    for person in bench_run.people:
        for name, launcher in working_launchers(person, table).items():
            argv = launcher(person, ["sleep", str(SLEEP_SECONDS)])
            samples = [_sample(person, argv) for _ in range(SAMPLES)]
            count, total, own, woken = map(median, zip(*samples, strict=True))
            table.add(person.name, name, str(count), f"{total:.2f}", f"{own:.2f}", str(woken))
    return table
