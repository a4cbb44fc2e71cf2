"""An emulated machine with cordon on it. KVM works there, even where the real one's does not."""

import shutil
import subprocess
import uuid
from pathlib import Path

from support import host_image, images
from support.guests import KERNEL
from support.harness import BUILD

PACKAGES = """
    base-files busybox-static coreutils dash e2fsprogs erofs-utils grep libarchive13 libc-bin
    libevent-core-2.1-7 libevent-extra-2.1-7 libssl3 qemu-system-x86 util-linux
"""
MODULES = "virtio_ring virtio virtio_mmio virtio_blk irqbypass kvm kvm-amd overlay"
FIRST_INIT = f"""#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in {MODULES}; do /busybox insmod /$module.ko; done
/busybox mount -t ext4 /dev/vda /new && exec /busybox switch_root /new /bin/sh /init
"""
# The ordinary user is in the group of /dev/kvm, and has no cgroup.
INIT = """
export PATH=/opt/cordon:/usr/bin:/usr/sbin HOME=/home/root
mkdir -p /dev /proc /sys /tmp /home/root /home/user
busybox mount -t devtmpfs dev /dev
busybox mount -t proc proc /proc
busybox mount -t sysfs sys /sys
busybox mount -t cgroup2 cgroup /sys/fs/cgroup
echo '+memory +pids +cpu' > /sys/fs/cgroup/cgroup.subtree_control
busybox ip link set lo up
chown 0:77 /dev/kvm; chmod 660 /dev/kvm; chown 1000:1000 /home/user; chmod 1777 /tmp
stty -echo -icanon -onlcr
exec sh -s
"""
AS_USER = "setpriv --reuid=1000 --regid=1000 --groups=77 env HOME=/home/user"


def run(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, **options).stdout


def make_root(top, programs, packages, furnish):
    root = top / "root"
    (root / "opt/cordon").mkdir(parents=True)
    host_image.write_tar(top / "root.tar", f"{PACKAGES} {packages}")
    run("tar", "-xf", top / "root.tar", "-C", root)
    for program in [*filter(Path.is_file, BUILD.glob("cordon*")), *programs]:
        shutil.copy(program, root / "opt/cordon")
    (root / "init").write_text(INIT)
    (root / "image.tar").write_bytes(images.tar_of(images.system()))
    # Unpacking a kernel takes minutes under emulation.
    env = {"CORDON_STATE": str(root / "stored")}
    kernel = run(BUILD / "cordon", "image", "import", "--kernel", KERNEL, env=env, text=True)
    furnish(root)
    run("chmod", "-R", "a+rX", root)
    run("mke2fs", "-qF", "-text4", "-d", root, top / "disk", "16G")
    return kernel.strip(), next(root.glob("stored/kernels/*/vmlinux"))


def make_initramfs(top):
    first = top / "first"
    for folder in ("dev", "new"):
        (first / folder).mkdir(parents=True)
    for module in MODULES.split():
        shutil.copy(next(top.glob(f"package/**/{module}.ko")), first)
    shutil.copy(images.BUSYBOX, first)
    (first / "init").write_text(FIRST_INIT)
    (first / "init").chmod(0o755)
    (top / "initramfs").write_bytes(
        run("sh", "-c", f"find . | {images.BUSYBOX} cpio -o -H newc", cwd=first)
    )


def clock_rate_khz():
    line = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "MHz" in line)
    return round(float(line.split(":")[1]) * 1000)


class NestedHost:
    """`furnish` may add to the root's folder. The kernel's package is unpacked beside that."""

    def __init__(self, top, programs, packages="", furnish=lambda root: None):
        run("dpkg-deb", "-x", KERNEL, top / "package")
        self.kernel, vmlinux = make_root(top, programs, packages, furnish)
        make_initramfs(top)
        boot = f"console=ttyS0 loglevel=1 panic=-1 reboot=t tsc_early_khz={clock_rate_khz()}"
        machine = """-M microvm -accel tcg -cpu max -m 6144 -nodefaults -display none -nic none
        -no-reboot -serial stdio -global virtio-mmio.force-legacy=false
        -device virtio-blk-device,drive=root"""
        files = ["-kernel", vmlinux, "-initrd", top / "initramfs", "-append", boot]
        drive = ["-drive", f"if=none,id=root,format=raw,cache=unsafe,file={top}/disk"]
        self.qemu = subprocess.Popen(
            ["qemu-system-x86_64", *machine.split(), *files, *drive],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.read_until(b"# ")

    def read_until(self, ending):
        heard = b""
        while not heard.endswith(ending):
            byte = self.qemu.stdout.read(1)
            assert byte, heard.decode(errors="replace").split("Call Trace")[0]
            heard += byte
        return heard[: -len(ending)].decode(errors="replace")

    def sh(self, who, script):
        """Runs a script in that person's home. Returns all that it printed, and its status."""
        mark = uuid.uuid4().hex
        shell = f"cd /home/{who}; {AS_USER if who == 'user' else ''} sh -e /tmp/{mark}"
        self.qemu.stdin.write(
            f"PS1= PS2=; cat > /tmp/{mark} <<'END'\n{script}\nEND\n"
            f"echo {mark}; {shell} < /dev/null > /tmp/out 2>&1; status=$?\n"
            f"cat /tmp/out; echo status $status {mark}\n".encode()
        )
        self.qemu.stdin.flush()
        self.read_until(f"{mark}\n".encode())
        out, _, status = self.read_until(f" {mark}\n".encode()).rpartition("status ")
        return out, int(status)

    def close(self):
        self.qemu.kill()
        self.qemu.communicate()
