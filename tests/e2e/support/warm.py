"""Sandboxes that were launched ahead, and are not yet runs."""

import json
from contextlib import suppress

from support.harness import Sandbox, descendants, processes_with, wait_for


def warm_ids(op):
    """Those whose cordon-init has been started."""
    found = []
    for entry in op.state.glob("live/*"):
        notes = {}
        with suppress(FileNotFoundError):
            for line in entry.read_text().split("\n")[:-1]:
                notes |= json.loads(line)
        if notes.get("warm") and "init_pid" in notes:
            found.append(entry.name)
    return found


def await_warm(op, count=1):
    return wait_for(lambda: len(ids := warm_ids(op)) == count and ids, "the warm sandboxes")


def processes_of(op, run):
    supervisor = Sandbox(op, run).supervisor()
    return [supervisor, *descendants(supervisor)]


def boundary_of(op, run):
    """PID 1 of its jail."""
    return next(pid for pid in processes_of(op, run)[1:] if pid in processes_with("cordon-"))


def stored_runs(op):
    return {folder.name for folder in op.state.glob("runs/*")}
