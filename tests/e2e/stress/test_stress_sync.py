"""The operator and the workload both write to a synced workspace, until a fault strikes."""

import itertools
import random
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from support.fault_injection import (
    NO_DESCRIPTORS,
    SEED,
    attempt,
    filled,
    kill_often,
    until_it_works,
)
from support.fault_scenario import Scenario, small_disk
from support.harness import Sandbox
from support.workspaces import NO_OVERLAY

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
LINES, REQUESTS, MOST_SAVES = 400, 4, 2000
OPERATORS = ["mine/0", "mine/1", "both/0", "both/1"]
WORKLOADS = ["theirs/0", "theirs/1", "both/0", "both/1"]
# Each request ends in an apply, and the next begins by following the host.
WORK = f"""for path in {" ".join(WORKLOADS)}; do
    yes "workload $2" | head -n {LINES} > theirs/draft; mv theirs/draft $path
done; echo $2 >> $1/told"""


def version(author, number):
    return f"{author} {number}\n" * LINES


class BothWrite(Scenario):
    """The operator saves as editors do, by renaming."""

    def __init__(self, op, what, view):
        super().__init__(op, f"{view}, {what}")
        self.view, self.random = view, random.Random(f"{SEED} {what}")

    def __enter__(self):
        op = super().__enter__().op
        self.first = {path: version("operator", 0) for path in OPERATORS + WORKLOADS}
        self.saved = {path: self.first[path] for path in OPERATORS}
        for path, content in self.first.items():
            op.write(path, content)
        if self.view == "copy":
            op.folder(NO_OVERLAY).chmod(0o2755)
        flags = ["--trust", "reviewed", "--set", "commands.builtin=false", "--timeout", "100s"]
        started = op.cordon("start", *flags, "--mount", f"{self.witness}:rw")
        self.box = Sandbox(op, started.stdout.strip())
        request = f'{op.program} exec {self.box.id} -- sh -ec "$0" - {self.witness} $n'
        self.requests = ["sh", "-ec", f"for n in $(seq {REQUESTS}); do {request}; done", WORK]
        return self

    def save_until(self, ended):
        for number in itertools.takewhile(lambda _: not ended.is_set(), range(1, MOST_SAVES)):
            # The workload's writes to a shared file must not always be conflicts.
            path = self.random.choices(OPERATORS, [8, 8, 2, 1])[0]
            try:
                draft = self.op.write(f"{path}.saving", version("operator", number))
                draft.rename(self.op.workspace / path)
            except OSError:
                continue  # The disk is full for the operator too.
            self.saved[path] = version("operator", number)
            time.sleep(self.random.uniform(0, 0.004))

    @contextmanager
    def operator_at_work(self):
        ended = threading.Event()
        thread = threading.Thread(target=self.save_until, args=[ended])
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def on_host(self):
        found = {path: self.op.read(path) for path in self.first}
        for path, content in found.items():
            assert content == version(*content.split()[:2]), f"{path} is half written"
        assert all(found[path] == self.saved[path] for path in OPERATORS if "mine" in path)
        return found

    def check(self):
        self.box.op.cordon("stop", self.box.id, status=None)
        self.clean_up()
        if any(content.startswith("workload") for content in self.on_host().values()):
            assert self.logged("sync")
        self.op.cordon("export", self.box.id, "--held", status=None)
        for path, content in self.on_host().items():
            if path.startswith("theirs") and self.told():
                assert int(content.split()[1]) >= int(self.told()[-1]), f"{path} is lost"
        # What replaced the operator's last version has kept it, and undo brings it back.
        self.op.cordon("undo", self.box.id, status=None)
        assert self.on_host() == self.first | self.saved
        assert list(self.op.workspace.rglob(".cordon*")) == []


@pytest.mark.parametrize("view", ["overlay", "copy"])
@pytest.mark.parametrize(("victim", "count"), [("supervisor", 4), ("cordon-init", 1)])
def test_a_kill_while_both_sides_write(op, view, victim, count):
    def work(what, killer):
        with BothWrite(op, what, view) as scenario:
            supervisor = scenario.box.supervisor()
            requests = op.popen(scenario.requests, stdout=subprocess.DEVNULL)
            with scenario.operator_at_work():
                killer.strike(requests, supervisor)

    kill_often(op, view, victim, count, work)


def work_with(op, what, view, shortage):
    with BothWrite(op, what, view) as scenario, shortage(scenario.box) as causes:
        requests = op.popen(scenario.requests, stdout=subprocess.DEVNULL)
        with scenario.operator_at_work():
            errors = requests.communicate(timeout=60)[1].decode()
        return requests.returncode == 0 and not any(cause in errors for cause in causes)


@pytest.mark.parametrize("place", ["state", "workspace"])
@pytest.mark.parametrize("unit", ["pages", "inodes"])
def test_a_full_disk_while_both_sides_write(user, place, unit):
    def with_only(left):
        @contextmanager
        def shortage(box):
            with filled(disk, unit, left) as options:
                yield options["causes"]

        return work_with(user, f"{left} {unit}", "overlay", shortage)

    with small_disk(user, getattr(user, place), "size=16m,nr_inodes=300") as disk:
        assert until_it_works([0, *(3**n for n in range(8))], with_only, 1)


def test_too_few_descriptors_while_both_sides_write(user):
    def with_only(most):
        @contextmanager
        def shortage(box):
            attempt(user, ["prlimit", f"--pid={box.supervisor()}", f"--nofile={most}:"])
            yield NO_DESCRIPTORS

        return work_with(user, f"{most} descriptors", "overlay", shortage)

    assert until_it_works(range(20, 200, 3), with_only, 1)
