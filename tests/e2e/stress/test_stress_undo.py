"""An apply or an undo that is cut off leaves each file whole, and can be finished or taken back."""

import os
import zlib

import pytest
from support.fault_injection import (
    NO_DESCRIPTORS,
    attempt,
    changing_calls,
    filled,
    kill_at,
    limit,
    some_of,
    until_it_works,
)
from support.fault_scenario import Scenario, small_disk
from support.workspaces import snapshot

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
FILES = """mkdir -p gone/below to-file closed
    for name in edited deleted moved script to-folder gone/below/file to-file/file closed/file; do
        yes $name | head -c 6000 > $name
    done
    echo KEY=made-up > .env; ln -s edited link; chmod 555 closed"""
WORK = """yes new | head -c 9000 | tee edited added > closed/file
    rm -r deleted gone to-file to-folder; mv moved renamed; chmod +x script; ln -sf added link
    mkdir -p to-folder new/below; echo new | tee to-file to-folder/file > new/below/file"""


def state(op):
    """With digests, which keep a failure's message short."""
    found = snapshot(op.workspace).items()
    return {path: (mode, zlib.crc32(repr(content).encode())) for path, (mode, content) in found}


class Changes(Scenario):
    """One run that makes every kind of change. `before` and `after` are the workspace's states."""

    after = None

    def __enter__(self):
        super().__enter__().op.host(FILES)
        self.before = state(self.op)
        self.run = [self.op.program, "run", "--", "sh", "-ec", WORK]
        self.undo = [self.op.program, "undo", "last"]
        return self

    def apply(self):
        self.op.call(self.run)
        self.after = state(self.op)
        assert self.after != self.before

    def check_nothing_is_torn(self):
        now = state(self.op)
        # It is opened while the work in it lasts, until the next export or undo.
        now["closed"] = self.before["closed"]
        for path in {*self.before, *self.after, *now}:
            if not os.path.basename(path).startswith(".cordon"):
                assert now.get(path) in (self.before.get(path), self.after.get(path)), path

    def check_undo_goes_both_ways(self):
        ends = []
        for _ in range(3):
            self.op.call(self.undo)
            ends.append(state(self.op))
        assert ends[0] == (self.after if ends[1] == self.before else self.before)
        assert ends[1] == (self.after if ends[0] == self.before else self.before)
        assert ends[2] == ends[0]

    def check_cut_undo(self, start, earlier_undos=0):
        self.check_nothing_is_torn()
        if state(self.op) != start:
            assert len(self.op.events(event="undo")) == earlier_undos + 1
        self.check_undo_goes_both_ways()


@pytest.fixture(params=["one-disk", "two-disks"])
def disks(request, op, apart):
    """On one file system the journal has hard links, and otherwise copies."""
    if request.param == "two-disks":
        yield
        return
    top, op.workspace = op.workspace, op.folder("work")
    op.state = op.env["CORDON_STATE"] = top / "state"
    yield
    op.workspace = top


@pytest.mark.parametrize("earlier_undos", [0, 1], ids=["undo", "redo"])
def test_an_undo_that_is_killed(op, disks, earlier_undos):
    def prepare(scenario):
        scenario.apply()
        for _ in range(earlier_undos):
            op.call(scenario.undo)
        return state(op)

    with Changes(op, "none") as scenario:
        prepare(scenario)
        calls = changing_calls(op, scenario.undo)
    for call in some_of(calls, 6, f"{op.who} {op.state.parent.name == 'work'} {earlier_undos}"):
        with Changes(op, f"a kill at {call}") as scenario:
            start = prepare(scenario)
            assert kill_at(op, scenario.undo, call)
            scenario.check_cut_undo(start, earlier_undos)


@pytest.mark.parametrize("way", ["finished", "undone"])
def test_an_apply_that_is_killed(op, disks, way):
    with Changes(op, "none") as scenario:
        calls = changing_calls(op, scenario.run)
        after = state(op)
    cut = 0
    for call in some_of(calls, 8, f"{op.who} {op.state.parent.name == 'work'} {way}"):
        with Changes(op, f"a kill at {call}") as scenario:
            scenario.after = after
            kill_at(op, scenario.run, call)
            scenario.clean_up()
            scenario.check_nothing_is_torn()
            now = state(op)
            if now == scenario.before:
                continue
            assert scenario.logged("sync")
            cut += now != after
            if way == "finished":
                op.cordon("export", "last", "--held", ".", status=None)
                assert state(op) == after
                scenario.check_undo_goes_both_ways()
            else:
                op.call(scenario.undo, status=None)
                assert state(op) == scenario.before
    print(f"{cut} applies were cut off")


def undo_with(op, what, shortage, has_journal=True):
    with Changes(op, what) as scenario:
        scenario.apply()
        with shortage() as options:
            went_well = attempt(op, scenario.undo, **options)
        if went_well:
            assert state(op) == scenario.before
        elif has_journal:
            scenario.check_cut_undo(scenario.after)
        else:
            # It may have restored files that no redo knows of, and has said so.
            scenario.check_nothing_is_torn()
            op.call(scenario.undo)
            assert state(op) == scenario.before
    return went_well


@pytest.mark.parametrize("unit", ["pages", "inodes"])
@pytest.mark.parametrize("place", ["state", "workspace"])
def test_an_undo_on_a_full_disk(user, place, unit):
    def with_only(left):
        return undo_with(user, f"{left} {unit}", lambda: filled(disk, unit, left), place != "state")

    with small_disk(user, getattr(user, place), "size=2m,nr_inodes=300") as disk:
        assert until_it_works(range(0, 128, 3), with_only, 1)


def test_an_undo_with_too_few_descriptors(user):
    assert until_it_works(
        range(12, 64),
        lambda n: undo_with(user, f"{n} descriptors", lambda: limit("nofile", n, NO_DESCRIPTORS)),
    )
