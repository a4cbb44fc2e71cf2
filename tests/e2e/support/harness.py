"""A person at a shell: a scratch home, a state folder and a workspace, and ways to run cordon."""

import ctypes
import fcntl
import glob
import json
import os
import shutil
import struct
import subprocess
import textwrap
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from support.servers import CLIENT

SUPPORT = Path(__file__).resolve().parent
STORED = SUPPORT.parent / "stored"
REPOSITORY = SUPPORT.parents[2]
BUILD = REPOSITORY / os.environ.get("CORDON_BUILD", "build")
SANITIZED = "sanitized" in BUILD.name
IS_ROOT = os.geteuid() == 0
ORDINARY_UID = 54321
PATH = "/usr/local/bin:/usr/bin:/bin"
PYTHON = "/usr/bin/python3"
LIBC = ctypes.CDLL(None)
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def unavailable(reason):
    """For what only this machine's kernel or hardware rules out. CI accepts these skips."""
    pytest.skip(f"cannot be had here: {reason}")


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH + ":/usr/sbin:/sbin"):
            pytest.skip(f"{program} is not installed")


def need_other_users():
    """For an ordinary user, tests/isolate makes a namespace in which no other user exists."""
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("needs other users' ids: run the suite as root, or `make test-vm`")


def wait_for(condition, what="the condition", seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def processes_with(marker):
    """The live processes on the host whose command line holds the marker."""
    found = []
    # Not pathlib's glob() or exists(): they raise for a process that ends as they look at it.
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if marker.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(int(pid))
    return found


def is_alive(pid):
    """A zombie is not. Its state is all that an undumpable process shows to an ordinary user."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def descendants(pid):
    while True:
        # When a thread ends, another takes over its children.
        with suppress(FileNotFoundError, ProcessLookupError):
            files = glob.glob(f"/proc/{pid}/task/*/children")
            children = [int(child) for file in files for child in Path(file).read_text().split()]
            break
    return children + [below for child in children for below in descendants(child)]


def process_named(supervisor, name):
    return next(pid for pid in descendants(supervisor) if pid in processes_with(name))


def marker():
    """A number of seconds that no other process has on its command line."""
    return f"300.{uuid.uuid4().int % 10**12}"


def sleepers(seconds):
    return processes_with(f"sleep\0{seconds}\0")


class Sandbox:
    """What `cordon start` made. Words are those of `cordon exec` after the run's id."""

    def __init__(self, op, run_id):
        self.op, self.id = op, run_id

    def exec(self, *words, **options):
        return self.op.cordon("exec", self.id, *words, **options)

    def sh(self, script, *flags, **options):
        return self.exec(*flags, "--", "sh", "-ec", script, **options)

    def result(self, *words, status=None, **options):
        return json.loads(self.exec("--json", *words, status=status, **options).stdout)

    def begin(self, *words, **options):
        """A request in the background."""
        return self.op.popen([self.op.program, "exec", self.id, *words], **options)

    def events(self, event=None):
        return self.op.events(self.id, event)

    def stop(self):
        return self.op.cordon("stop", self.id)

    def supervisor(self):
        """Its pid, as the kernel knows it from the lock on the live entry."""
        with (self.op.state / "live" / self.id).open() as entry:
            lock = fcntl.fcntl(entry, fcntl.F_GETLK, struct.pack("hhqqi4x", 0, 0, 0, 0, 0))
        pid = struct.unpack("hhqqi4x", lock)[4]
        # To kill(), 0 would mean the whole group of the tests.
        assert pid > 0, "the sandbox has no supervisor"
        return pid


class Operator:
    """`who` is "root" or "user". Commands run as that person, in the workspace."""

    runtime, works_on_copies, base_policy, remote = "native", False, None, None

    def __init__(self, top, who, program, cgroups=()):
        self.top, self.who, self.program, self.cgroups = top, who, str(program), list(cgroups)
        self.uid = os.geteuid() if who == "root" or not IS_ROOT else ORDINARY_UID
        self.home, self.state, self.workspace = top / "home", top / "state", top / "work"
        self.started, self.sandboxes, self.lent_files = [], [], {}
        self.env = {
            "PATH": PATH,
            "HOME": str(self.home),
            "CORDON_STATE": str(self.state),
            "LANG": "C.UTF-8",
            "DOCKER_HOST": f"unix://{top}/no-engine.sock",
            "ASAN_OPTIONS": "exitcode=99:verify_asan_link_order=0",
            "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1",
        }
        top.chmod(0o755)
        self.own(top)
        self.folder(self.workspace)
        self.owes_export = False
        self.write(
            self.home / ".gitconfig", "[user]\nname = Test Operator\nemail = t@example.com\n"
        )

    def own(self, path):
        if self.uid != os.geteuid():
            os.chown(path, self.uid, self.uid, follow_symlinks=False)
        return path

    def folder(self, path):
        """Makes a folder. Here and below, a relative path starts at the workspace."""
        path = self.workspace / path
        if not path.exists():
            if not path.parent.exists():
                self.folder(path.parent)
            path.mkdir()
            self.own(path)
        return path

    def write(self, path, content="", mode=0o644):
        path = self.workspace / path
        self.folder(path.parent)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.own(path).chmod(mode)
        return path

    def use_policy(self, policy):
        """For every command that names no other."""
        self.base_policy, self.owes_export = policy, False
        self.env["CORDON_POLICY"] = self.write(self.top / "runtime.yaml", json.dumps(policy))

    def catch_up(self):
        """Where no workspace can be direct, an export stands in for that."""
        if self.owes_export:
            self.cordon("export", "last", "--held", status=None)

    def read(self, path):
        self.catch_up()
        return (self.workspace / path).read_text()

    def exists(self, path):
        self.catch_up()
        return os.path.lexists(self.workspace / path)

    def need_subordinate_ids(self):
        if self.who != "user":
            return
        need("newuidmap")
        if IS_ROOT:
            self.lend_subordinate_ids()
        else:
            need_other_users()

    def lend(self, name, text):
        """A file of /etc that exists only in each command's own mount namespace."""
        self.lent_files[f"/etc/{name}"] = self.top / name
        (self.top / name).write_text(text)

    def lend_home(self):
        """An account whose home is this one, for programs that do not go by $HOME."""
        account = (
            f"{'operator' if self.uid else 'root'}:x:{self.uid}:{self.uid}::{self.home}:/bin/sh\n"
        )
        self.lend("passwd", account + Path("/etc/passwd").read_text())

    def lend_subordinate_ids(self):
        self.lend_home()
        for name in "subuid", "subgid":
            self.lend(name, "operator:1900000000:65536\n")

    def become(self):
        """Runs in a new child process, before its program starts."""
        if self.lent_files:
            assert LIBC.unshare(CLONE_NEWNS) == 0
            assert LIBC.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
        for place, file in self.lent_files.items():
            assert LIBC.mount(bytes(file), place.encode(), None, MS_BIND, None) == 0
        for cgroup in self.cgroups:
            (cgroup / "tasks").write_text("0")
        if self.uid != os.geteuid():
            os.setgroups([])
            os.setresgid(self.uid, self.uid, self.uid)
            os.setresuid(self.uid, self.uid, self.uid)

    def popen(self, argv, env=None, cwd=None, prepare=None, **options):
        def before_exec():
            if prepare:
                prepare()
            self.become()

        launches = self.works_on_copies and list(argv[1:2]) in (["run"], ["start"], ["mcp"])
        if launches or argv[0] != self.program:
            self.catch_up()
        if launches and self.base_policy.get("workspace") != {"mode": "synced"}:
            self.owes_export = "--staged" not in argv
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        process = subprocess.Popen(
            [os.fspath(word) for word in argv],
            env={k: str(v) for k, v in (self.env | (env or {})).items() if v is not None},
            cwd=self.workspace / (cwd or "."),
            preexec_fn=before_exec,
            **(streams | options),
        )
        self.started.append(process)
        return process

    def call(self, argv, status=0, input=None, text=True, timeout=120, **options):
        """Runs a program on the host to its end. status=None accepts any exit status."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        if text:
            options |= {"encoding": "utf-8", "errors": "surrogateescape"}
        process = self.popen(argv, **options)
        out, err = process.communicate(input, timeout)
        done = subprocess.CompletedProcess(argv, process.returncode, out, err)
        assert status in (None, done.returncode), f"{done.returncode}\n{out}\n{err}"
        return done

    def host(self, script, **options):
        return self.call(["sh", "-ec", script], **options)

    def cordon(self, *words, **options):
        return self.call([self.program, *words], **options)

    def run(self, *words, **options):
        return self.cordon("run", *words, **options)

    def sh(self, script, *flags, **options):
        return self.run(*flags, "--", "sh", "-ec", script, **options)

    def python(self, code, *flags, **options):
        return self.run(*flags, "--", PYTHON, "-c", code, **options)

    def result(self, *words, status=None, **options):
        return json.loads(self.run("--json", *words, status=status, **options).stdout)

    def refusal(self, *flags, **options):
        """Checks that the launch is refused and that nothing ran. Returns the message."""
        done = self.run(*flags, "--", "echo", "it ran", status=125, **options)
        assert done.stdout == ""
        assert done.stderr.startswith("cordon: ")
        return done.stderr

    def start(self, script, *flags, **options):
        """A run in the background, returned once the script has printed a line "ready"."""
        process = self.popen([self.program, "run", *flags, "--", "sh", "-ec", script], **options)
        assert process.stdout.readline() == b"ready\n", process.communicate()
        return process

    def sandbox(self, *flags, **options):
        """A long-lived sandbox, which is stopped at the end of the test."""
        done = self.cordon("start", "--trust", "reviewed", *flags, **options)
        self.sandboxes.append(Sandbox(self, done.stdout.strip()))
        return self.sandboxes[-1]

    def unruled_sandbox(self, *flags, **options):
        """One in which `rm -r` and a read of .env need no approval."""
        return self.sandbox("--set", "commands.builtin=false", *flags, **options)

    def approvals(self, count=1):
        """Waits until that many requests wait for an answer, and returns them."""

        def listed():
            waiting = json.loads(self.cordon("approvals", "--json").stdout)
            return waiting if len(waiting) >= count else None

        return wait_for(listed, "a request for approval")

    def events(self, run="last", event=None, **options):
        lines = self.cordon("logs", run, "--json", **options).stdout.splitlines()
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def run_folder(self, run="last", **options):
        return self.state / "runs" / self.events(run, **options)[0]["run"]

    def stored_result(self, run="last", **options):
        return json.loads((self.run_folder(run, **options) / "result.json").read_text())

    def compile(self, name, source, *flags):
        """Builds a C program in the workspace, on the host."""
        self.call(["gcc", "-o", name, self.write(f"{name}.c", source), *flags])
        return self.workspace / name

    def close(self):
        for sandbox in self.sandboxes:
            self.cordon("stop", sandbox.id, status=None, cwd="/")
        for process in self.started:
            if process.poll() is None:
                process.kill()
            process.wait()
        if self.state.is_dir():
            # A killed MCP server or attached start leaves a supervisor that is still ending.
            for entry in (self.state / "live").glob("*"):
                self.cordon("stop", entry.name, status=None, cwd="/")
            self.cordon("gc", status=None, cwd="/")


def network(**keys):
    """Flags for a network policy in which a.example and b.example stand at 127.0.0.1."""
    hosts = {"a.example": "127.0.0.1", "b.example": "127.0.0.1"}
    return ["--set", "network=" + json.dumps({"hosts": hosts} | keys)]


def client(op, code, *flags, **options):
    """Runs Python inside, with the helpers of servers.CLIENT."""
    return op.python(CLIENT + textwrap.dedent(code), *flags, **options)


def time_to_start(op):
    """Seconds that leave room for a start on this runtime, which under emulation takes many."""
    began = time.monotonic()
    client(op, "")
    return 4 * int(time.monotonic() - began)
