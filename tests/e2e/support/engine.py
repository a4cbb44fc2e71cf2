"""Debian's Docker or Podman, with its own files, socket, namespaces and cgroups, and no network."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import images
from support.harness import IS_ROOT, PATH, need, wait_for

IMAGE = "busybox:test"
RUNTIMES = {
    "runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]},
    # gVisor, and not named like it.
    "plain": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]},
    # Named like gVisor, and no such thing.
    "gvisor-by-name": {"path": "/usr/sbin/runc"},
}
# By default Podman raises these limits, which takes a capability that root may lack.
PODMAN_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
CGROUPS = Path("/sys/fs/cgroup")
# Covers each place where an engine would look or write by default.
CONFINE = """
ip link set lo up
mount -t sysfs sysfs /sys
mount -t tmpfs cgroups /sys/fs/cgroup
for kind in $(cut -d: -f2 /proc/self/cgroup); do
    mkdir "/sys/fs/cgroup/${kind#name=}"
    mount -t cgroup -o "$kind" cgroup "/sys/fs/cgroup/${kind#name=}"
done
[ -n "${kind:-}" ] || mount -t cgroup2 cgroup /sys/fs/cgroup
for folder in /run /opt /var/lib /var/tmp /dev/shm /etc/docker /etc/containers; do
    [ ! -d $folder ] || mount -t tmpfs scratch $folder
done
for folder in /proc/sys/kernel /proc/sys/vm; do
    mount --bind -o ro $folder $folder
done
mount --make-rshared /
exec "$@"
"""


def remove_cgroup(top):
    for folder, _, _ in os.walk(top, topdown=False):
        procs = Path(folder) / "cgroup.procs"
        wait_for(lambda procs=procs: not procs.read_text(), "the engine's cgroup to empty")
        os.rmdir(folder)


def make_cgroups(stack):
    """A child of our own cgroup in each hierarchy, which the engine will take for the root."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    made, own_name = [], f"cordon-engine-{uuid.uuid4().hex}"
    for _, kind, own in [line for line in lines if line[1]] or lines:
        parent = CGROUPS / kind.removeprefix("name=") / own.lstrip("/")
        child = parent / own_name
        child.mkdir()
        stack.callback(remove_cgroup, child)
        if "cpuset" in kind:
            for name in ("cpuset.cpus", "cpuset.mems"):
                (child / name).write_text((parent / name).read_text())
        made.append(child)
    return made


class Engine:
    """`env` points a client at this engine, and at no other."""

    client, needs = "docker", ["dockerd", "docker"]

    def __init__(self, top, programs=()):
        self.top, self.socket = top, top / "engine.sock"
        self.env = {"DOCKER_HOST": f"unix://{self.socket}", "DOCKER_CONFIG": str(top / "client")}
        path = ":".join([*programs, PATH, "/usr/sbin:/sbin"])
        self.own_env = self.env | {"PATH": path, "HOME": str(top)}
        self.image_id = None
        (top / "client").mkdir()
        (top / "client/config.json").write_text("{}")

    def docker(self, *words, check=True, input=b""):
        done = subprocess.run(
            [self.client, *words], env=self.own_env, input=input, capture_output=True, timeout=60
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.decode().strip() if done.returncode == 0 else None

    def create(self, *flags, image=None):
        """Makes a container without starting it, and returns its name."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.docker(
            "create", "--pull=never", "--name", name, *flags, image or self.image_id, "true"
        )
        return name

    def configure(self):
        """Returns the daemon's command."""
        config = self.top / "daemon.json"
        settings = {
            "data-root": str(self.top / "data"),
            "exec-root": "/run/docker",
            "pidfile": str(self.top / "pid"),
            "hosts": [self.env["DOCKER_HOST"]],
            "group": "root",
            "storage-driver": "overlay2",
            "runtimes": RUNTIMES,
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            "ip-masq": False,
        }
        config.write_text(json.dumps(settings))
        return ["dockerd", "--config-file", config]

    def start(self, stack):
        log, cgroups = self.top / "log", make_cgroups(stack)

        def join():
            for cgroup in cgroups:
                (cgroup / "cgroup.procs").write_text("0")

        unshare = ["unshare", "-nmCuipf", "--mount-proc", "--kill-child"]
        daemon = subprocess.Popen(
            [*unshare, "sh", "-ec", CONFINE, "sh", *self.configure()],
            env=self.own_env,
            cwd=log.parent,  # conmon leaves a file named oom there
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            preexec_fn=join,
        )
        stack.callback(daemon.wait)
        stack.callback(daemon.send_signal, signal.SIGKILL)

        def is_ready():
            assert daemon.poll() is None, log.read_text()
            return self.socket.exists() and self.docker("version", check=False)

        wait_for(is_ready, "the engine", 60)
        # The ordinary user stands for a member of the engine's group.
        for path, mode in {self.top: 0o755, self.socket: 0o666, self.top / "client": 0o755}.items():
            path.chmod(mode)
        root = images.tar_of(images.system())
        self.image_id = self.docker("import", "-c", "ENV PATH=/bin", "-", IMAGE, input=root)


class Podman(Engine):
    """Its service. With `env`, cordon takes Podman's client even where Docker's is installed."""

    client, needs = "podman", ["podman", "crun"]

    def __init__(self, top, programs=()):
        super().__init__(top, programs)
        self.docker_env = self.env
        self.env = {"CONTAINER_HOST": self.env["DOCKER_HOST"], "DOCKER_HOST": None}
        self.own_env["CONTAINER_HOST"] = self.env["CONTAINER_HOST"]

    def configure(self):
        config = self.top / "containers.conf"
        config.write_text(PODMAN_SETTINGS)
        script = """echo '{"default": [{"type": "insecureAcceptAnything"}]}' \
            >/etc/containers/policy.json; exec env -u CONTAINER_HOST "$@" """
        podman = ["podman", "--root", self.top / "data", "--runroot", "/run/podman"]
        service = ["system", "service", "--time=0", self.env["CONTAINER_HOST"]]
        return ["sh", "-ec", script, "sh", f"CONTAINERS_CONF={config}", *podman, *service]


@contextmanager
def running_engine(programs=(), kind=Engine):
    """An Engine that holds IMAGE. Wrap it in a fixture of module scope."""
    if not IS_ROOT:
        pytest.skip("needs root")
    need(*kind.needs)
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cordon-")))
        engine = kind(top, programs)
        engine.start(stack)
        yield engine


if __name__ == "__main__":
    # For the benchmarks: prints the engine's address, and keeps it until stdin closes.
    # Arguments are folders to look for Docker's programs in first.
    with running_engine(sys.argv[1:]) as started:
        print(started.env["DOCKER_HOST"], flush=True)
        sys.stdin.read()
