"""An emulated host with Docker, on which the runtime `kata` is an installed Kata Containers."""

import json
import os
import shutil

from support.harness import REPOSITORY
from support.nested_host import NestedHost

# A folder with what belongs in /opt/kata. It must have the Go shim, and be set up for QEMU.
KATA = os.environ.get("KATA")
# Debian 12's cannot name a shim.
DOCKER = REPOSITORY / ".tools/docker"
MODULES = """
    vhost_iotlb vhost vsock vmw_vsock_virtio_transport_common vhost_vsock xfrm_algo xfrm_user
    nfnetlink
"""
SHIM = "/opt/kata/bin/containerd-shim-kata-v2"
DAEMON = {
    "runtimes": {
        "kata": {"runtimeType": SHIM},
        "plain": {"runtimeType": SHIM, "options": {"ConfigPath": "/etc/plain/kata.toml"}},
    },
    "group": "77",
    "storage-driver": "overlay2",
    "bridge": "none",
    "iptables": False,
    "ip-forward": False,
}
# As in docs/guides/docker.md. Only the runtime `plain` has it.
HARDENED = """
[hypervisor.qemu]
seccompsandbox = "on,obsolete=deny,spawn=deny,resourcecontrol=deny"
enable_annotations = []
[runtime]
disable_guest_seccomp = false
"""
# Kata's programs log only to syslog, and keep the guest's memory in /dev/shm.
START = f"""
for module in {" ".join(MODULES.split())}; do busybox insmod /modules/$module.ko; done
mkdir -p /dev/shm /dev/pts /run /var/log
mount -t tmpfs shm /dev/shm; mount -t devpts pts /dev/pts; mount -t tmpfs run /run
mount --make-rshared /
echo +cpuset > /sys/fs/cgroup/cgroup.subtree_control
busybox syslogd
setsid dockerd > /var/log/docker 2>&1 &
until docker version > /dev/null 2>&1; do kill -0 $! || {{ cat /var/log/docker; exit 1; }}; done
"""


def furnish(root):
    shutil.copytree(KATA, root / "opt/kata", symlinks=True)
    for program in ("bin/docker", "sbin/dockerd", "sbin/docker-proxy"):
        shutil.copy(DOCKER / "usr" / program, root / "usr" / program)
    for folder in ("modules", "etc/docker"):
        (root / folder).mkdir(exist_ok=True)
    for module in MODULES.split():
        shutil.copy(next(root.parent.glob(f"package/**/{module}.ko")), root / "modules")
    (root / "etc/docker/daemon.json").write_text(json.dumps(DAEMON))
    shutil.copytree(root / "opt/kata/share/defaults/kata-containers", root / "etc/plain")
    shutil.copy(root / "etc/plain/configuration.toml", root / "etc/plain/kata.toml")
    (root / "etc/plain/config.d").mkdir(exist_ok=True)
    (root / "etc/plain/config.d/99-hardened.toml").write_text(HARDENED)
    (root / "etc/passwd").write_text("root:x:0:0::/home/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")


def start_kata_host(top):
    host = NestedHost(top, [], "containerd runc mount tar", furnish)
    out, status = host.sh("root", START)
    if status:
        host.close()
    assert status == 0, out
    return host
