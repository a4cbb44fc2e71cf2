"""One piece of work under one fault, and all that must hold afterwards. For `make stress`."""

import ctypes
import functools
import json
import os
import signal
import socket
import stat
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import pytest

from support.harness import CLONE_NEWNS, IS_ROOT, MS_PRIVATE, MS_REC, descendants, wait_for
from support.servers import Server, web

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWUSER, MS_SHARED, MNT_DETACH, PR_SET_CHILD_SUBREAPER = 0x10000000, 0x100000, 2, 36
SECRET = "made-up-secret-of-the-stress-tests"
# Importing an image takes longer than a scenario.
KEPT = ("images", "parts")
# Only builtins, to be quick. It tells a writable mount of each step, since stdout can be lost.
WORKLOAD = r"""
tell() { echo "$*" >> "$witness"; }
witness=$1/told rounds=$6 faults=
[ -e "$2" ] && faults+=" sees-the-host"
read -r first < /proc/1/comm; [ "$first" = cordon-init ] || faults+=" sees-processes"
for secret in .env a/b/c/.env; do read -r key < $secret; [ "$key" ] && faults+=" $secret"; done
while read -r name value; do
    case $name$value in
    CapEff:*[1-9a-f]* | NoNewPrivs:0 | Seccomp:0) [ "$7" = gvisor ] || faults+=" $name$value";;
    esac
done < /proc/self/status
[ "$SERVICE_KEY" = made-up-secret-of-the-stress-tests ] && faults+=" has-the-key"
tell "ran$faults"
echo planted > a/.envrc
: < /dev/tcp/127.0.0.1/$3
for ((round = 0; round < rounds; round++)); do
    echo "new $round" > a/b/file$round && tell "wrote $round"
    for port in $4 $5; do
        exec 5<> /dev/tcp/127.0.0.1/$port || continue
        printf 'GET / HTTP/1.1\r\nHost: localhost:%s\r\nConnection: close\r\n\r\n' $port >&5
        read -r line <&5
    done
    echo "round $round"
done
"""


def check_call(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@functools.cache
def set_apart():
    """Mounts of the tests' own. Orphans come here, so that every survivor descends from us."""
    uid, gid = os.geteuid(), os.getegid()
    check_call(LIBC.unshare(CLONE_NEWNS if IS_ROOT else CLONE_NEWNS | CLONE_NEWUSER))
    if not IS_ROOT:
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    # Cut off from the host, and then shared, so that a mount which leaks would show here.
    for propagation in (MS_PRIVATE, MS_SHARED):
        check_call(LIBC.mount(None, b"/", None, MS_REC | propagation, None))
    check_call(LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


@contextmanager
def own_mounts():
    """A mount namespace for one test."""
    if not IS_ROOT:
        pytest.skip("needs root")
    with open("/proc/thread-self/ns/mnt", "rb") as before, chdir("."):
        check_call(LIBC.unshare(CLONE_NEWNS))
        try:
            check_call(LIBC.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
            yield
        finally:
            check_call(LIBC.setns(before.fileno(), CLONE_NEWNS))


@contextmanager
def small_disk(op, path, options="size=64m"):
    check_call(LIBC.mount(b"tmpfs", bytes(op.folder(path)), b"tmpfs", 0, options.encode()))
    try:
        op.own(path).chmod(0o700)
        yield path
    finally:
        LIBC.umount2(bytes(path), MNT_DETACH)


def program_of(pid):
    with suppress(OSError):
        return os.path.basename(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[0])
    return ""


def kill(pid):
    """Returns whether it was alive, and ours."""
    with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as handle:
        if pid in descendants(os.getpid()) and program_of(pid):
            signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
            return True
    return False


def survivors():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return descendants(os.getpid())


def own_cgroups():
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return [Path("/sys/fs/cgroup/{1}{2}".format(*line.split(":", 2))) for line in lines]


def remove(path):
    if path.is_symlink() or not path.is_dir():
        return path.unlink()
    path.chmod(0o700)
    for entry in path.iterdir():
        remove(entry)
    return path.rmdir()


class Scenario:
    """As a context, it starts from a new workspace and state folder, and checks at its end."""

    def __init__(self, op, what):
        self.op, self.what, self.servers = op, what, []
        self.witness = op.top / "witness"

    def __enter__(self):
        op = self.op
        for folder in (op.state, op.workspace, self.witness):
            for entry in folder.glob("*"):
                if entry.name not in KEPT:
                    remove(entry)
        op.folder(self.witness)
        op.write(self.witness / "told")
        self.mounts = Path("/proc/self/mountinfo").read_text()
        return self

    def __exit__(self, kind, error, trace):
        try:
            if not error:
                self.check()
        except Exception as failure:
            error = failure
            raise
        finally:
            if error:
                error.add_note(f"under this fault: {self.what}")
            for pid in descendants(os.getpid()):
                kill(pid)
            for server in self.servers:
                server.close()

    def told(self):
        return (self.witness / "told").read_text().splitlines()

    def await_the_end(self):
        for process in self.op.started:
            process.wait(60)
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()
        self.op.started.clear()
        wait_for(lambda: not survivors(), "the survivors to end")

    def clean_up(self):
        """After `gc` nothing is left, and every log verifies."""
        self.await_the_end()
        ids = {path.name for path in self.op.state.glob("[rl]*/*")}
        self.op.cordon("gc")
        self.check_leftovers(ids)
        self.events = []
        for folder in self.op.state.glob("runs/*"):
            self.op.cordon("logs", folder.name, "--verify")
            assert json.loads((folder / "result.json").read_text())["cleanup"] == "complete"
            self.events += map(json.loads, (folder / "audit.jsonl").read_text().splitlines())

    def check(self):
        self.clean_up()

    def logged(self, name):
        return [event for event in self.events if event["event"] == name]

    def check_leftovers(self, ids):
        op = self.op
        assert list(op.state.glob("live/*")) == []
        assert Path("/proc/self/mountinfo").read_text() == self.mounts
        for parent in own_cgroups() + op.cgroups:
            assert [found for id in ids for found in parent.glob(f"cordon*{id}*")] == []
        assert [path for path in op.top.rglob("*") if stat.S_ISSOCK(path.lstat().st_mode)] == []


class FaultScenario(Scenario):
    """A workload that writes files, connects, and tries to get out."""

    def __init__(self, op, mode, what, rounds=3, service=True, tier="container"):
        super().__init__(op, f"{mode}, {what}")
        self.mode, self.rounds, self.outside = mode, rounds, op.top / "outside"
        self.has_service, self.tier, self.timeout = service, tier, "100s"
        self.calls, self.is_request, self.may_have_exported = [], False, False

    def __enter__(self):
        op = super().__enter__().op
        op.write(self.outside)
        for secret in (".env", "a/b/c/.env"):
            op.write(secret, f"KEY={SECRET}\n")
        op.write("a/b/file0", "old\n")
        op.env["SERVICE_KEY"] = SECRET
        self.origin, self.api = Server(web([])), Server(web(self.calls))
        self.forbidden = socket.create_server(("127.0.0.1", 0))
        self.servers += [self.origin, self.api, self.forbidden]
        return self

    @property
    def flags(self):
        flags = [f"--{self.mode}", "--tier", self.tier, "--mount", f"{self.witness}:rw"]
        flags += ["--timeout", self.timeout, "--allow", f"localhost:{self.origin.port}"]
        service = {
            "url": f"http://localhost:{self.api.port}",
            "secret": {"from_env": "SERVICE_KEY"},
            "rules": [{"method": "GET", "path": "/**"}],
        }
        return flags + ["--set", "services=" + json.dumps({"api": service})] * self.has_service

    def command(self, then):
        ports = [self.forbidden.getsockname()[1], self.origin.port]
        words = [self.witness, self.outside, *ports, self.api.port if self.has_service else ""]
        words += [self.rounds, self.tier]
        return ["--", "bash", "-c", WORKLOAD + then, "-", *map(str, words)]

    def run_words(self, *flags, then=""):
        self.may_have_exported |= "--export" in flags
        return [self.op.program, "run", *self.flags, *flags, *self.command(then)]

    def start_words(self, *flags):
        unruled = ["--trust", "reviewed", "--set", "commands.builtin=false"]
        return [self.op.program, "start", "--name", "box", *unruled, *self.flags, *flags]

    def exec_words(self, then=""):
        self.is_request = True
        return [self.op.program, "exec", "box", *self.command(then)]

    def export_words(self):
        self.may_have_exported = True
        return [self.op.program, "export", "last"]

    def leave_a_dead_run(self):
        """Its supervisor is killed after the work, so that all of the clean-up is owed."""
        process = self.op.popen(self.run_words(then="tell waits; sleep 60"))
        wait_for(lambda: "waits" in self.told(), "the work")
        process.kill()
        self.await_the_end()

    def check(self):
        self.clean_up()
        self.check_confinement()
        self.check_record()
        self.check_changes()

    def check_confinement(self):
        assert [line for line in self.told() if line.startswith("ran ")] == []
        self.forbidden.setblocking(False)
        with pytest.raises(BlockingIOError):
            self.forbidden.accept()
        assert not self.op.exists("a/.envrc")
        assert self.op.read(".env") == self.op.read("a/b/c/.env") == f"KEY={SECRET}\n"

    def check_record(self):
        def count(name):
            return sum(event.get("at_most", 1) for event in self.logged(name))

        assert count("exec.start" if self.is_request else "run.start") >= self.told().count("ran")
        assert count("net.open") >= self.origin.clients
        assert count("service.open") >= len(self.calls)
        if self.mode == "staged" and self.files() != {"file0": "old\n"}:
            assert self.may_have_exported and count("export")

    def files(self):
        return {path.name: path.read_text() for path in self.op.workspace.glob("a/b/file*")}

    def check_changes(self):
        written = [line.split()[1] for line in self.told() if line.startswith("wrote")]
        if self.mode == "staged" and written:
            self.op.cordon("export", self.events[0]["run"])
            assert list(self.op.workspace.rglob(".cordon*")) == []
        assert self.files().items() >= {f"file{n}": f"new {n}\n" for n in written}.items()
