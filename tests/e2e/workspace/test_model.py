"""Random work on both sides of a synced workspace, with kills and full disks.

Each write is a word of its own, and each side moves what it replaces or removes into a bin of its
own. So a word that is in no file afterwards was lost by cordon. MODEL_SEEDS=100 draws more.
"""

import os
import random
import re
import time
from contextlib import ExitStack, suppress

import pytest
from support.fault_scenario import own_mounts, small_disk
from support.workspaces import Shell, repository, snapshot

FOLDERS = ["d", "e", "d/sub"]
PATHS = [*"abc", ".envrc", *FOLDERS, *(f"{folder}/{name}" for folder in FOLDERS for name in "ab")]
ENDINGS = ["exit", "kill", "full workspace", "full state"]
SEEDS = [
    pytest.param(seed, marks=[pytest.mark.extended] if seed >= len(ENDINGS) else [])
    for seed in range(int(os.environ.get("MODEL_SEEDS", "16")))
]
WORD = re.compile(rb"word-\d+-")
# A removal is a rename first, so that what is put into the bin is all that was removed.
TOOLS = """discard() { mv -T "$1" "gone-$2" && cp -a "gone-$2" "$BIN" && rm -rf "gone-$2"; }"""


class Work:
    """Draws lines of shell. A line that prints a word has written it."""

    def __init__(self, seed):
        self.random, self.count, self.words = random.Random(seed), 0, set()

    def line(self):
        self.count += 1
        path, other = self.random.sample(PATHS, 2)
        word = f"word-{self.count}-"
        write = f"mkdir -p $(dirname {path}); echo {word} >> {path}; echo {word}"
        return self.random.choice(
            [
                *[write] * 4,
                f"discard {path} {self.count}",
                f"discard {path} {self.count} || true; {write}",
                f"mv -nT {path} {other}",
                f"mkdir -p {path}",
                f"chmod {self.random.choice(['700', '755'])} {path}",
                f"git add -A; git commit -qm {self.count}; git rev-parse HEAD",
                f"git branch b{self.count}; git pack-refs --all",
                "git status -s >/dev/null",
            ]
        )

    def note(self, output):
        self.words |= set(WORD.findall(output.encode()))
        return re.findall(r"^[0-9a-f]{40}$", output, re.MULTILINE)

    def pause(self):
        """Mostly none, and now and then long enough for a follow or for an apply."""
        time.sleep(self.random.choices([0, 0.15, 1.25], [20, 4, 1])[0])


def words_in(*folders):
    files = [each for folder in folders if folder.exists() for each in snapshot(folder).items()]
    texts = [text for path, (_, text) in files if isinstance(text, bytes) and ".git/" not in path]
    return {word for text in texts for word in WORD.findall(text)}


def fill(path, spare):
    disk = os.statvfs(path.parent)
    with path.open("wb") as file, suppress(OSError):
        os.posix_fallocate(file.fileno(), 0, disk.f_bavail * disk.f_frsize - spare)


@pytest.fixture
def stage(user, seed):
    """A repository, and the ending for this seed, with the disk that it fills."""
    ending = ENDINGS[seed % len(ENDINGS)]
    with ExitStack() as stack:
        if ending.startswith("full"):
            stack.enter_context(own_mounts())
            disk = user.state if ending == "full state" else user.folder("../disk")
            stack.enter_context(small_disk(user, disk))
            stack.callback(user.close)
            if ending == "full workspace":
                user.workspace = user.folder(disk / "work")
        if seed // len(ENDINGS) % 2:
            user.folder(".setgid").chmod(0o2755)
        repository(user, "mkdir -p d/sub; echo 1 | tee b d/a d/sub/a")
        yield ending


def finish(op, shell, ending, draw):
    """Kills and shortages come at a drawn moment of the last apply."""
    ballast = (op.state if ending == "full state" else op.workspace.parent) / "ballast"
    if ending.startswith("full"):
        fill(ballast, 4096 * draw.randrange(12))
    shell.process.stdin.close()
    if ending == "kill":
        time.sleep(draw.random() * 0.02)
        shell.process.kill()
    status = shell.process.wait()
    assert status == 0 or ending != "exit", shell.process.stderr.read()
    ballast.unlink(missing_ok=True)
    op.cordon("gc")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_version_is_lost_and_the_repository_stays_whole(user, stage, seed):
    work, shell, bin_path = Work(seed), Shell(user), user.folder("../bin")
    own_commits = []
    for _ in range(80):
        if work.random.random() < 0.6:
            work.note(shell.attempt(f"{TOOLS}; BIN=/tmp; {work.line()}")[1])
        else:
            done = user.host(f"{TOOLS}; BIN={bin_path}; {work.line()}", status=None)
            own_commits += work.note(done.stdout)
        work.pause()
    discarded = set(WORD.findall(shell("grep -rh word- /tmp/gone-* || true").encode()))
    finish(user, shell, stage, work.random)
    user.cordon("export", "last", "--held", "--to", user.top / "waiting", status=None)
    user.cordon("undo", "--to", user.top / "replaced", status=None)
    places = [user.workspace, bin_path, user.top / "waiting", user.top / "replaced"]
    assert len(work.words) > 10 and work.words - discarded - words_in(*places) == set()
    for step in (["ps"], ["export", "last"], ["undo"]):
        user.cordon(*step, status=None)
        user.host("git fsck --no-dangling")
        for commit in own_commits:
            user.host(f"git merge-base --is-ancestor {commit} HEAD")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_undo_restores_the_exact_tree(user, stage, seed):
    before = snapshot(user.workspace)
    work, shell = Work(seed), Shell(user)
    for _ in range(60):
        shell.attempt(f"{TOOLS}; BIN=/tmp; {work.line()}")
        work.pause()
    finish(user, shell, stage, work.random)
    user.host("git fsck --no-dangling")
    if work.random.random() < 0.5:
        user.cordon("export", "last", "--held", status=None)
    after = snapshot(user.workspace)
    for expected in (before, after, before) if after != before else ():
        user.cordon("undo")
        assert snapshot(user.workspace) == expected
        user.host("git fsck --no-dangling")
