"""The faults of `make stress`: kills, at a moment or at a system call, and shortages."""

import os
import random
import re
import resource
import signal
import time
from collections import Counter
from contextlib import contextmanager

from support.fault_scenario import kill, program_of
from support.harness import descendants, need

SEED = os.environ.get("STRESS_SEED") or "1"
FACTOR = int(os.environ.get("STRESS_FACTOR") or 1)
PAGE = resource.getpagesize()
NO_ROOM = ["No space left on device", "which holds the staged copy, is full"]
NO_DESCRIPTORS = ["Too many open files", "limit on open files"]
CHANGING_CALLS = "/^(rename|link|unlink|mkdir|symlink|f?chmod|fsync)"


class Killer:
    """Draws its moments from the time that the work takes when it is left alone."""

    def __init__(self, seed, victim):
        self.random, self.victim, self.span, self.kills = random.Random(seed), victim, None, 0

    def choose(self, first):
        if self.victim in ("supervisor", "client", "export", "gc", "grant"):
            return first
        prefix = "cordon" if self.victim == "any" else self.victim
        found = [pid for pid in descendants(first) if program_of(pid).startswith(prefix)]
        return self.random.choice(found) if found else None

    def strike(self, process, first=None):
        """Kills `first` or one below it, while the process lasts."""
        begun = time.monotonic()
        if self.span is not None:
            time.sleep(self.random.uniform(0, self.span))
            while process.poll() is None and not (victim := self.choose(first or process.pid)):
                time.sleep(0.0002)
            if process.poll() is None and kill(victim):
                self.kills += 1
                self.span *= 1.03
            else:
                self.span *= 0.85
        errors = process.communicate(timeout=60)[1]
        if self.span is None:
            assert process.returncode == 0, errors
            self.span = time.monotonic() - begun


def kill_often(op, what, victim, count, work):
    """Repeats work(name, killer), first undisturbed, until that many kills have landed."""
    killer, wanted = Killer(f"{SEED} {op.who} {what} {victim}", victim), count * FACTOR
    for number in range(10 * wanted):
        work(f"attempt {number} of seed {SEED}", killer)
        if killer.kills == wanted:
            break
    assert killer.kills == wanted


def changing_calls(op, words):
    """Runs cordon, and lists the calls by which its first process has changed a name or a mode."""
    need("strace")
    trace, seen, calls = op.top / "trace", Counter(), []
    op.call(["strace", "-o", trace, "-e", f"trace={CHANGING_CALLS}", *words])
    for name in re.findall(r"^(\w+)\(", trace.read_text(), re.MULTILINE):
        seen[name] += 1
        calls.append((name, seen[name]))
    return calls


def some_of(calls, count, seed):
    return random.Random(f"{SEED} {seed}").sample(calls, min(count * FACTOR, len(calls)))


def kill_at(op, words, call, **options):
    """Runs cordon up to that call, which a kill by the clock would seldom hit. Says if it came."""
    need("strace")
    name, number = call
    flags = ["-e", f"trace={name}", "-e", f"inject={name}:signal=KILL:when={number}"]
    done = op.call(["strace", "-o", "/dev/null", *flags, *words], status=None, **options)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


def attempt(op, words, causes=(), prefix=()):
    """If cordon fails, it says why. Returns whether all went well."""
    done = op.call([*prefix, *words], status=None, timeout=60)
    if done.returncode and causes:
        said = done.stdout + done.stderr
        assert any(cause in said for cause in causes), (done.returncode, said)
    return done.returncode == 0


@contextmanager
def filled(disk, unit, left):
    """Leaves that many pages or inodes free."""
    ballast = disk / "ballast"
    ballast.mkdir()
    if unit == "pages":
        (ballast / "0").write_bytes(bytes(max(os.statvfs(disk).f_bavail - left, 0) * PAGE))
    else:
        for name in range(os.statvfs(disk).f_favail - left):
            (ballast / str(name)).touch()
    try:
        yield {"causes": NO_ROOM}
    finally:
        for file in ballast.iterdir():
            file.unlink()
        ballast.rmdir()


@contextmanager
def limit(kind, amount, causes=()):
    yield {"prefix": ["prlimit", f"--{kind}={amount}"], "causes": causes}


def until_it_works(amounts, work, in_a_row=3):
    """From too little upwards, until the work has gone well so often in a row."""
    results = []
    for amount in amounts:
        results.append(work(amount))
        if results[-in_a_row:] == [True] * in_a_row:
            break
    print(f"{results.count(False)} of {len(results)} fell short, up to {amount}")
    assert results[-1]
    return results.count(False)
