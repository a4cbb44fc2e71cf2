"""What /proc says about a process."""

import re
from pathlib import Path


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            found += family(int(child))
    return found


def name_of(pid: int) -> str:
    return Path(f"/proc/{pid}/comm").read_text().strip()


def wake_ups(pid: int) -> int:
    """How often its threads have been given a processor so far."""
    states = "".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", states)))


def pss_mib(pid: int) -> float:
    """Only root may see the PSS of a process that is not dumpable. Its RSS is never smaller."""
    try:
        sizes = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except PermissionError:
        sizes = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"^(?:Pss|VmRSS):\s+(\d+) kB", sizes, re.MULTILINE))) / 1024
