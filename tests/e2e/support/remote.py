"""Another machine: a real sshd with its own network, processes and files, and the link to it."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from support.engine import make_cgroups
from support.harness import (
    IS_ROOT,
    LIBC,
    PATH,
    descendants,
    is_alive,
    need,
    processes_with,
    wait_for,
)
from support.scratch import scratch_folder

NAME, ACCOUNT, UID = "lab", "worker", 54400
CLONE_NEWNET = 0x40000000
# It keeps none of the folders in which the tests' own machine has its work.
BOOT = """
ip link set lo up
for name in passwd group subuid subgid ssh; do mount --bind "$1/$name" /etc/$name; done
mount --bind "$1/home" /home
mount --bind "$2" /usr/local/bin
for folder in /run /dev/shm; do mount -t tmpfs scratch $folder; done
mkdir /run/sshd
[ ! -d "$1/kernel" ] || mount --bind "$1/kernel" /sys/kernel
mount --bind "$1/tmp" /tmp
cd /
/usr/sbin/sshd -D -e &
while :; do wait; done
"""
SSHD_SETTINGS = """
ListenAddress 127.0.0.1
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /etc/ssh/authorized_keys
AuthenticationMethods publickey
AcceptEnv *
PidFile none
StrictModes no
UsePAM no
MaxStartups 100
# The others take ten times as long.
KexAlgorithms curve25519-sha256
"""


def make_key(path):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True
    )
    return Path(f"{path}.pub").read_text().strip()


class Link:
    """The only way to the host. It counts what crosses, and can be cut."""

    def __init__(self, namespace):
        self.namespace, self.listener = namespace, socket.create_server(("127.0.0.1", 0))
        self.port, self.sockets = self.listener.getsockname()[1], []
        self.mend()
        threading.Thread(target=self.accept, daemon=True).start()

    def mend(self):
        """cut_after counts the bytes of both ways. Once is_silent, they vanish."""
        self.sent = self.received = 0
        self.cut_after, self.is_silent, self.was_cut = None, False, False

    def accept(self):
        with open(self.namespace) as namespace:
            assert LIBC.setns(namespace.fileno(), CLONE_NEWNET) == 0
        with suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", 22))
                self.sockets += [near, far]
                threading.Thread(target=self.connect, args=(near, far), daemon=True).start()

    def connect(self, near, far):
        for end in near, far:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=self.carry, args=(far, near, "received"), daemon=True)
        back.start()
        self.carry(near, far, "sent")
        back.join()
        for end in near, far:
            self.sockets.remove(end)
            end.close()

    def carry(self, source, target, counter):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                setattr(self, counter, getattr(self, counter) + len(data))
                if self.cut_after is not None and self.sent + self.received > self.cut_after:
                    self.cut()
                if not self.is_silent:
                    target.sendall(data)
        with suppress(OSError):
            if not self.is_silent:
                target.shutdown(socket.SHUT_WR)

    def cut(self):
        self.cut_after, self.was_cut = None, True
        for end in list(self.sockets):
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()


class RemoteHost:
    """ACCOUNT and root can log in. `kernel` is a folder that stands at /sys/kernel there."""

    def __init__(self, top, stack, programs, prepare=None):
        self.top, self.home, self.log = top, top / "home" / ACCOUNT, top / "log"
        self.state, self.cgroups = self.home / ".local/state/cordon", make_cgroups(stack)
        for folder in self.home, top / "home/root", top / "ssh", top / "tmp":
            folder.mkdir(parents=True)
        (top / "tmp").chmod(0o1777)
        for path in self.home, *self.cgroups:
            os.chown(path, UID, UID)
        self.write_settings()
        if prepare:
            prepare(self, stack)
        self.process = self.boot(stack, programs)
        self.link = Link(f"/proc/{self.init}/ns/net")
        stack.callback(self.link.close)

    def write_settings(self):
        self.host_key = make_key(self.top / "ssh/ssh_host_ed25519_key")
        files = {
            "passwd": "root:*:0:0::/home/root:/bin/sh\nsshd:*:100:65534::/run/sshd:/bin/false\n"
            f"{ACCOUNT}:*:{UID}:{UID}::/home/{ACCOUNT}:/bin/bash\n",
            "group": f"root:x:0:\n{ACCOUNT}:x:{UID}:\n",
            "subuid": f"{ACCOUNT}:1910000000:65536\n",
            "subgid": f"{ACCOUNT}:1910000000:65536\n",
            "ssh/sshd_config": SSHD_SETTINGS,
            "ssh/authorized_keys": make_key(self.top / "login_key"),
        }
        for name, text in files.items():
            (self.top / name).write_text(text)

    def boot(self, stack, programs):
        def join():
            for cgroup in self.cgroups:
                (cgroup / "cgroup.procs").write_text("0")

        unshare = ["unshare", "-nmuipf", "--mount-proc", "--kill-child"]
        process = subprocess.Popen(
            [*unshare, "sh", "-ec", BOOT, "sh", self.top, programs],
            env={"PATH": PATH + ":/usr/sbin"},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(self.log.open("w")),
            stderr=subprocess.STDOUT,
            preexec_fn=join,
        )
        stack.callback(process.wait)
        stack.callback(process.send_signal, signal.SIGKILL)

        def listens():
            assert process.poll() is None, self.log.read_text()
            return "Server listening" in self.log.read_text()

        wait_for(listens, "sshd")
        self.init, self.sshd = descendants(process.pid)[:2]
        return process

    def ssh_files(self, settings="", account=ACCOUNT, host_key=None):
        """What a client needs in ~/.ssh."""
        own = f"HostName 127.0.0.1\nPort {self.link.port}\nUser {account}\n"
        return {
            "id_ed25519": (self.top / "login_key").read_text(),
            "known_hosts": f"[127.0.0.1]:{self.link.port} {host_key or self.host_key}\n",
            "config": f"Host {NAME}\n{own}{settings}\n",
        }

    def introduce(self, op, *settings, **choices):
        """Gives the operator those files. Returns the name to use."""
        op.lend_home()
        for name, text in self.ssh_files(*settings, **choices).items():
            op.write(op.home / ".ssh" / name, text, 0o600)
        return NAME

    def sh(self, script, status=0):
        """As ACCOUNT, at that machine's own console."""
        login = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "sh", "-ec"]
        done = subprocess.run(
            ["nsenter", f"--target={self.init}", "--all", *login, script],
            env={"PATH": PATH, "HOME": f"/home/{ACCOUNT}"},
            capture_output=True,
            text=True,
        )
        assert status in (None, done.returncode), done.stderr
        return done

    @contextmanager
    def answering_with(self, script):
        """Meanwhile, each login runs this in place of the command that was asked for."""
        keys, program = self.top / "ssh/authorized_keys", self.top / "home/stand-in"
        usual = keys.read_text()
        program.write_text(script)
        program.chmod(0o755)
        keys.write_text(f'command="/home/stand-in" {usual}')
        try:
            yield
        finally:
            keys.write_text(usual)

    @contextmanager
    def without_cgroups(self):
        for cgroup in self.cgroups:
            os.chown(cgroup, 0, 0)
        try:
            yield
        finally:
            for cgroup in self.cgroups:
                os.chown(cgroup, UID, UID)

    def files_with(self, text):
        """Also those in its memory."""
        tops = [self.top / "home", self.top / "tmp", f"/proc/{self.init}/root/dev/shm/"]
        return subprocess.run(["grep", "-rlF", text, *tops], capture_output=True).stdout.split()

    def processes(self):
        found = {pid for pid in descendants(self.init) if is_alive(pid)}
        return sorted(found - {self.sshd})

    def server(self):
        """The pid of the first `cordon serve`."""
        return next(pid for pid in descendants(self.sshd) if pid in processes_with("\0serve\0"))

    def leftovers(self, state=None):
        """All but the images and kernels, which are meant to stay."""
        state = state or self.state
        found = [
            path for kind in ("runs", "live", "images/drafts") for path in state.glob(f"{kind}/*")
        ]
        found += [path for top in self.cgroups for path in top.glob("cordon-*")]
        return [*found, *(self.top / "tmp").iterdir(), *self.processes()]

    def await_clean(self, seconds=20):
        with suppress(AssertionError):
            wait_for(lambda: not self.leftovers(), seconds=seconds)
        assert not self.leftovers()


@contextmanager
def running_host(program, prepare=None):
    if not IS_ROOT:
        pytest.skip("needs root")
    need("sshd", "ssh", "ssh-keygen")
    with scratch_folder() as top, ExitStack() as stack:
        try:
            yield RemoteHost(top, stack, Path(program).parent, prepare)
        finally:
            subprocess.run(["chattr", "-Rf", "-i", top / "home"], check=False)


if __name__ == "__main__":
    # For the benchmarks: takes cordon and a home, prints a name, and stays until stdin closes.
    with running_host(sys.argv[1]) as started:
        os.umask(0o077)
        Path(sys.argv[2], ".ssh").mkdir()
        for file, content in started.ssh_files().items():
            Path(sys.argv[2], ".ssh", file).write_text(content)
        print(NAME, flush=True)
        sys.stdin.read()
