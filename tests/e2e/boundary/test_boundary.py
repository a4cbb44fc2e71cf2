"""What the workload is and cannot do: identity, inherited state, system calls and sockets."""

import ctypes
import errno
import os
import platform
import resource
import socket
import stat
import uuid
from pathlib import Path

import pytest
from support.harness import (
    BUILD,
    PYTHON,
    SANITIZED,
    need,
    processes_with,
    sleepers,
    unavailable,
    wait_for,
)


def test_the_workload_has_an_account_and_a_home(op):
    done = op.sh("whoami; id -u; mkdir -p ~/.cache/x; mktemp; touch /var/tmp/a new; ls -A ~")
    name, uid, _, home = done.stdout.split()
    assert (name, home) == ("sandbox", ".cache")
    assert uid != "0"
    assert op.exists("new")
    assert (op.workspace / "new").stat().st_uid == op.workspace.stat().st_uid
    assert not (op.home / ".cache").exists()
    assert op.sh("ls -A ~ /var/tmp").stdout.split() == ["/home/sandbox:", "/var/tmp:"]


def test_root_runs_as_the_workspaces_owner(root):
    os.chown(root.workspace, 4321, 8765)
    assert root.sh("touch new; id -u; id -G").stdout == "4321\n8765\n"
    assert root.exists("new")
    made = (root.workspace / "new").stat()
    assert (made.st_uid, made.st_gid) == (4321, 8765)


def test_the_workload_is_not_root_on_the_host_either(op):
    nap = f"300.{uuid.uuid4().int % 10**12}"
    op.start(f"echo ready; exec sleep {nap}")
    # In the middle of an exec, a process has no command line to be found by.
    wait_for(lambda: sleepers(nap), "the sleep")
    [status] = [
        dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        for pid in processes_with(nap)
        if Path(f"/proc/{pid}/comm").read_text() != "cordon\n"
    ]
    assert "0" not in status["Uid"].split() + status["Gid"].split()
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_every_namespace_is_new(op):
    script = "cd /proc/$$/ns; readlink user mnt pid net ipc uts cgroup"
    inside, outside = op.sh(script).stdout.split(), op.host(script).stdout.split()
    assert len(inside) == 7
    assert not set(inside) & set(outside)


def test_descriptors_and_variables_stay_outside(op):
    probe = "ls /proc/$$/fd; env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null || true"
    with op.write(op.top / "private", "x").open() as private:
        os.dup2(private.fileno(), 77)
    options = {"pass_fds": [77], "env": {"DEPLOY": "made-up-value"}}
    try:
        outside = op.host("ls /proc/$$/fd; env", **options).stdout
        inside = op.sh(probe, **options).stdout
    finally:
        os.close(77)
    assert "\n77\n" in outside
    assert "made-up-value" in outside
    assert inside.startswith("0\n1\n2\n")
    assert "\n3\n" not in inside
    assert "\n77\n" not in inside
    assert "made-up-value" not in inside


def test_pid_1_cannot_be_inspected_traced_or_killed(op):
    need("strace")
    for attempt in ("ls /proc/$p/fd", "cat /proc/$p/environ", "head -c0 /proc/$p/mem"):
        op.sh(f"sleep 60 & p=$!; {attempt}")
        assert "Permission denied" in op.sh(f"p=1; {attempt}", status=None).stderr
    assert "not permitted" in op.sh("strace -p 1", status=1).stderr
    assert op.sh("kill -KILL 1; kill -STOP 1; kill -TERM 1; echo alive").stdout == "alive\n"


def test_variables_are_passed_only_when_named(op):
    flags = ["--env", "A=1=2", "--env", "B", "--env", "UNSET", "--set", "env.C=007"]
    done = op.sh('echo "$A $B ${UNSET-none} $C"', *flags, env={"B": "host"})
    assert done.stdout == "1=2 host none 007\n"


@pytest.mark.parametrize("place", ["workspace", "mount"])
def test_host_sockets_and_fifos_lead_nowhere(op, place):
    folder = op.folder("sub" if place == "workspace" else op.top / "shared")
    flags = [] if place == "workspace" else ["--mount", folder]
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/s')"
    write = f"import os; os.open('{folder}/f', os.O_WRONLY)"
    os.mkfifo(folder / "f")
    with socket.socket(socket.AF_UNIX) as listener, open(folder / "f", "r+b", 0):
        listener.bind(str(folder / "s"))
        listener.listen()
        for name, attempt in (("s", connect), ("f", write)):
            (folder / name).chmod(0o777)
            op.call([PYTHON, "-c", attempt])
            assert "Error" in op.python(attempt, *flags, status=1).stderr


def test_abstract_sockets_and_host_ports_are_out_of_reach(op):
    name = f"\0cordon-test-{uuid.uuid4()}"
    with socket.socket(socket.AF_UNIX) as abstract, socket.create_server(("127.0.0.1", 0)) as tcp:
        abstract.bind(name)
        abstract.listen()
        for attempt in (
            f"import socket; socket.socket(socket.AF_UNIX).connect({name!r})",
            f"import socket; socket.create_connection({tcp.getsockname()})",
        ):
            op.call([PYTHON, "-c", attempt])
            assert "ConnectionRefusedError" in op.python(attempt, status=1).stderr


SYSTEM_CALLS = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define TRY(name, call) do { if (!fork()) { errno = 0; (void)(call); _exit(errno); } \
    int status; wait(&status); \
    printf("%s %d\n", name, WIFEXITED(status) ? WEXITSTATUS(status) : -1); } while (0)
static long other_abi(void) {
#ifdef __x86_64__
    long result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(20L) : "memory");
    errno = (int)result < 0 ? -(int)result : 0;
#endif
    return 0;
}
int main(void) {
    TRY("io_uring", syscall(SYS_io_uring_setup, 0, NULL));
    TRY("clone3", syscall(SYS_clone3, NULL, 0));
    TRY("openat2", syscall(SYS_openat2, AT_FDCWD, ".", NULL, 0));
    TRY("other_abi", other_abi());
    TRY("unshare", unshare(CLONE_NEWUSER));
    TRY("clone", syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0));
    TRY("mount", mount(NULL, "/no/such/place", NULL, 0, NULL));
    TRY("bpf", syscall(SYS_bpf, -1, NULL, 1 << 20));
    TRY("keyctl", syscall(SYS_keyctl, 9999, 0, 0, 0, 0));
    TRY("perf", syscall(SYS_perf_event_open, NULL, 0, -1, -1, -1L));
    TRY("userfaultfd", syscall(SYS_userfaultfd, -1));
    TRY("setns", setns(-1, 0));
    TRY("vsock", socket(AF_VSOCK, 99, 0));
    TRY("later_type", socket(AF_INET, 12, 0));
    TRY("packet", socket(AF_PACKET, 99, 0));
    TRY("high_bits", syscall(SYS_socket, 1L << 32 | AF_VSOCK, 99, 0));
}
"""


def test_dangerous_system_calls_are_refused(op):
    """Where it can, each call has arguments that the kernel rejects, so that it does nothing."""
    probe = op.compile("probe", SYSTEM_CALLS)
    expected = dict.fromkeys(["io_uring", "clone3", "openat2"], errno.ENOSYS)
    expected |= dict.fromkeys(["unshare", "clone", "mount", "bpf", "keyctl", "setns"], errno.EPERM)
    expected |= dict.fromkeys(["perf", "userfaultfd"], errno.EPERM)
    expected |= dict.fromkeys(["vsock", "packet", "high_bits"], errno.EAFNOSUPPORT)
    expected["later_type"] = errno.EPROTONOSUPPORT
    inside, outside = (
        {name: int(code) for name, code in map(str.split, done.stdout.splitlines())}
        for done in (op.run(probe), op.call([probe]))
    )
    if platform.machine() == "x86_64" and outside["other_abi"] == 0:
        expected["other_abi"] = errno.ENOSYS
    assert {name: inside[name] for name in expected} == expected
    same_outside = {name for name in expected if outside[name] == expected[name]}
    assert same_outside <= {"bpf", "io_uring"}, "only a host's own settings explain these"


SETUID_ATTEMPTS = """
import os, stat
def attempt(name, action):
    try:
        action(name)
    except PermissionError:
        print("refused")
def existing(name):
    open(name, "w").close()
    return name
for bit in (stat.S_ISUID, stat.S_ISGID):
    mode = bit | 0o755
    attempt(f"open{bit}", lambda n: os.open(n, os.O_CREAT | os.O_WRONLY, mode))
    attempt(f"chmod{bit}", lambda n: os.chmod(existing(n), mode))
    attempt(f"fchmod{bit}", lambda n: os.fchmod(os.open(existing(n), os.O_RDONLY), mode))
    attempt(f"at{bit}", lambda n: os.chmod(existing(n), mode, dir_fd=os.open(".", os.O_PATH)))
    attempt(f"mknod{bit}", lambda n: os.mknod(n, stat.S_IFREG | mode))
    attempt(f"tmp{bit}", lambda n: os.open(".", os.O_TMPFILE | os.O_WRONLY, mode))
"""


def privileged_files(folder):
    return [p for p in folder.iterdir() if p.stat().st_mode & (stat.S_ISUID | stat.S_ISGID)]


def test_no_setuid_bit_reaches_the_host(op):
    assert op.python(SETUID_ATTEMPTS).stdout.split() == ["refused"] * 12
    assert privileged_files(op.workspace) == []
    control = op.folder(op.top / "control")
    assert op.call([PYTHON, "-c", SETUID_ATTEMPTS], cwd=control).stdout == ""
    assert len(privileged_files(control)) == 10


@pytest.mark.direct
def test_no_file_capability_reaches_the_host(root):
    need("setcap")
    root.write("tool", "x", 0o755)
    assert root.sh("/usr/sbin/setcap cap_net_raw+p tool", status=1).stderr
    assert os.listxattr(root.workspace / "tool") == []
    root.host("/usr/sbin/setcap cap_net_raw+p tool")
    assert "Read-only" in root.sh("echo y >> tool", status=2).stderr


@pytest.mark.direct
def test_an_existing_setuid_file_cannot_be_rewritten(op):
    rewrite = "import mmap,sys; f = open(sys.argv[1], 'r+b'); mmap.mmap(f.fileno(), 1)[0] = 33"
    op.write("setuid", "x", 0o4755)
    op.write("plain", "x", 0o755)
    op.run(PYTHON, "-c", rewrite, "plain")
    op.run(PYTHON, "-c", rewrite, "setuid", status=1)
    assert (op.read("plain"), op.read("setuid")) == ("!", "x")


def test_landlock_is_applied_and_recorded(op):
    version = ctypes.CDLL(None).syscall(444, None, 0, 1)
    op.run("true")
    assert op.events()[0]["protections"]["landlock"] == (version if version >= 2 else None)
    if version < 2:
        unavailable("this kernel has no Landlock")
    # The kernel allows a fixed number of layers, so one that is in use shows as one fewer.
    outside = int(op.call([PYTHON, "-c", FREE_LANDLOCK_LAYERS]).stdout)
    assert int(op.python(FREE_LANDLOCK_LAYERS).stdout) == outside - 1


def test_landlock_holds_where_a_read_only_mount_does_not(op):
    """A read-only mount lets a FIFO be written, and one made after the start is not masked."""
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 2:
        unavailable("this kernel has no Landlock")
    folder = op.folder(op.top / "shown")
    script = "echo ready; until [ -p /opt/d/f ]; do sleep .02; done; echo 1<>/opt/d/f"
    for mode, status in (":rw", 0), ("", 2):
        run = op.popen(
            [op.program, "run", "--mount", f"{folder}:/opt/d{mode}", "sh", "-ec", script]
        )
        assert run.stdout.readline() == b"ready\n"
        op.host(f"mkfifo -m 666 {folder}/f")
        assert (b"Permission denied" in run.communicate()[1], run.returncode) == (not mode, status)
        (folder / "f").unlink()


FREE_LANDLOCK_LAYERS = """
import ctypes
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
ruleset = libc.syscall(444, ctypes.byref(ctypes.c_uint64(1)), 8, 0)
print(sum(libc.syscall(446, ruleset, 0) == 0 for _ in range(100)))
"""


def test_release_builds_are_hardened():
    need("readelf")
    for program in (p for p in BUILD.glob("cordon*") if p.is_file()):
        listing = os.popen(f"readelf -W -h -l -d -s '{program}'").read()
        assert "Position-Independent" in listing
        assert "GNU_RELRO" in listing
        assert "BIND_NOW" in listing
        assert "__stack_chk_fail" in listing
        assert SANITIZED or "printf_chk" in listing


def test_the_core_limit_that_keeps_crashes_from_host_helpers_cannot_be_changed(op):
    code = "from resource import *; setrlimit(RLIMIT_CORE, (0, 0)); print(getrlimit(RLIMIT_CORE))"
    if resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        unavailable("the hard limit on cores is already zero")
    assert (op.python(code).stdout, op.call([PYTHON, "-c", code]).stdout) == (
        "(1, 1)\n",
        "(0, 0)\n",
    )
