"""What all benchmarks share: the people who start sandboxes, each with a scratch repository."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD = REPOSITORY / os.environ.get("CORDON_BUILD", "build")
# Starts the tests' own Docker engine.
ENGINE = ["env", "-C", str(REPOSITORY / "tests/e2e"), sys.executable, "-m", "support.engine"]
PATH = "/usr/local/bin:/usr/bin:/bin"
ORDINARY_UID = 54321
WORKSPACE_FILES = 20


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Person:
    name: str
    uid: int
    gid: int
    home: Path
    cordon: Path
    cgroups: Sequence[Path] = ()

    @property
    def workspace(self) -> Path:
        return self.home / "work"

    def _become(self) -> None:
        for cgroup in self.cgroups:
            (cgroup / "tasks").write_text("0")
        if self.uid != os.geteuid():
            os.setgroups([])
            os.setresgid(self.gid, self.gid, self.gid)
            os.setresuid(self.uid, self.uid, self.uid)

    def start(self, argv: Sequence[str], stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        """Starts a program as this person, in the workspace."""
        try:
            return subprocess.Popen(
                argv,
                cwd=self.workspace,
                env={"PATH": PATH, "HOME": str(self.home), "LANG": "C.UTF-8"},
                preexec_fn=self._become,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        except FileNotFoundError:
            raise BenchError(f"{argv[0]} is not installed; `make bench` installs it") from None

    def call(self, argv: Sequence[str]) -> str:
        return self.finish(self.start(argv))

    def finish(self, process: subprocess.Popen[str]) -> str:
        """Waits for a program to succeed, and returns its output."""
        out, err = process.communicate()
        if process.returncode:
            assert isinstance(process.args, list)
            raise BenchError(f"as {self.name}, {shlex.join(process.args)} failed:\n{err}")
        return out


@dataclass(frozen=True)
class BenchRun:
    people: Sequence[Person]

    @property
    def user(self) -> Person:
        return self.people[-1]


def _remove_cgroup(cgroup: Path) -> None:
    """A stopped supervisor is still there for a moment after it has given up its lock."""
    deadline = time.monotonic() + 10
    while (cgroup / "tasks").read_text() and time.monotonic() < deadline:
        time.sleep(0.02)
    cgroup.rmdir()


def _delegate_cgroups(cleanup: ExitStack) -> list[Path]:
    """Version 1 cgroups below our own, so that the ordinary user pays for real limits too."""
    made = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if {"memory", "pids", "cpu"} & set(controllers.split(",")):
            cgroup = Path(f"/sys/fs/cgroup/{controllers}{own}/cordon-bench-{os.getpid()}")
            try:
                cgroup.mkdir()
            except OSError:
                continue  # The report names what enforces the limits instead.
            cleanup.callback(_remove_cgroup, cgroup)
            os.chown(cgroup, ORDINARY_UID, ORDINARY_UID)
            made.append(cgroup)
    return made


def _make_repository(person: Person) -> None:
    person.workspace.mkdir(parents=True)
    for number in range(WORKSPACE_FILES):
        (person.workspace / f"file{number}.c").write_text(f"int value{number};\n")
    (person.home / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
    for path in [person.home, *person.home.rglob("*")]:
        os.chown(path, person.uid, person.gid)
    person.call(["sh", "-ec", "git init -q; git add .; git commit -qm Start"])


@contextmanager
def open_bench_run() -> Iterator[BenchRun]:
    if not (BUILD / "cordon").exists():
        raise BenchError(f"{BUILD}/cordon is missing; run `make`")
    with ExitStack() as cleanup:
        top = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cordon-bench-")))
        top.chmod(0o755)
        if os.geteuid() == 0:
            # The ordinary user may have no way into the build folder.
            for built in BUILD.glob("cordon*"):
                if built.is_file():
                    Path(shutil.copy(built, top)).chmod(0o755)
            cordon, cgroups = top / "cordon", _delegate_cgroups(cleanup)
            people = [
                Person("root", 0, 0, top / "root", cordon),
                Person("user", ORDINARY_UID, ORDINARY_UID, top / "user", cordon, cgroups),
            ]
        else:
            people = [Person("user", os.geteuid(), os.getegid(), top / "user", BUILD / "cordon")]
        for person in people:
            _make_repository(person)
        yield BenchRun(people)
