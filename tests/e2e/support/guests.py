"""What the runtimes that work on copies need: an image, a kernel or an engine, and a warm cache."""

import shutil
from contextlib import ExitStack

import pytest

from support import host_image
from support.engine import Engine, Podman, running_engine
from support.harness import REPOSITORY, need
from support.remote import running_host
from support.tier_differences import without_lock_notice

KERNEL = REPOSITORY / ".tools/kernel.deb"
PROGRAMS = {
    "runsc": ["runsc"],
    "qemu": ["qemu-system-x86_64", "mkfs.erofs", "mke2fs"],
    "qemu-tcg": ["qemu-system-x86_64", "mkfs.erofs", "mke2fs"],
    "firecracker": ["firecracker", "mkfs.erofs", "mke2fs"],
    "docker:runc": ["dockerd"],
    "docker:runsc": ["dockerd", "runsc"],
    # The tests' name for docker:crun on Podman's service.
    "podman:crun": ["podman", "crun"],
}
# The tests' names for a runtime on another machine.
PROGRAMS |= {f"ssh:{name}": PROGRAMS.get(name, []) for name in ("native", "runsc", "qemu-tcg")}
ENGINES = {"docker": Engine, "podman": Podman}


def works_on_copies(runtime):
    return runtime not in ("native", "runsc")


def imported(op, *words):
    return op.cordon("image", "import", *words, timeout=600).stdout.strip()


def import_kernel(op):
    if not KERNEL.exists():
        pytest.skip("there is no kernel package; scripts/install-kernel gets one")
    with KERNEL.open("rb") as package:
        return op.cordon("image", "import", "--kernel", "-", stdin=package).stdout.strip()


def overlook_lock_notice(op):
    call = op.call

    def quieter_call(*words, **options):
        done = call(*words, **options)
        done.stdout, done.stderr = map(without_lock_notice, (done.stdout, done.stderr))
        return done

    op.call = quieter_call


class FixtureBuilder:
    """Gives each operator a policy for a runtime, and the store that the last one left."""

    def __init__(self, top):
        self.top, self.stack, self.engines, self.digests = top, ExitStack(), {}, {}
        self.engine, self.parts, self.hosts = None, [], {}

    def started_engine(self, kind=Engine):
        if kind not in self.engines:
            self.engines[kind] = self.stack.enter_context(running_engine(kind=kind))
        self.engine = self.engines[kind]
        return self.engine

    def started_host(self, program):
        if program not in self.hosts:
            self.hosts[program] = self.stack.enter_context(running_host(program))
        self.hosts[program].link.mend()
        return self.hosts[program]

    def is_stored(self, op, kind):
        return kind in self.digests and (op.state / kind / self.digests[kind][7:]).exists()

    def import_image(self, op):
        tar = self.top / "host.tar"
        if not tar.exists():
            host_image.write_tar(tar)
            tar.chmod(0o644)
        digest = imported(op, tar)
        self.parts = [f"parts/{part.name}" for part in op.state.glob("parts/[bt]*")]
        return digest

    def equip(self, op, runtime):
        need(*PROGRAMS[runtime])
        engine = ENGINES.get(runtime.partition(":")[0])
        op.runtime = runtime = runtime.replace("podman:", "docker:")
        policy = {"runtime": runtime, "workspace": {"mode": "direct"}}
        if runtime == "runsc":
            overlook_lock_notice(op)
        if works_on_copies(runtime):
            op.works_on_copies = True
            op.folder(op.state).chmod(0o700)
            self.move(op, self.top / op.who, op.state)
            if not self.is_stored(op, "images"):
                self.digests["images"] = self.import_image(op)
            policy = {"runtime": runtime, "image": {"digest": self.digests["images"]}}
            policy["limits"] = {"disk": "2GiB"}
        if runtime.startswith("ssh:"):
            op.remote = self.started_host(op.program)
            policy |= {"host": op.remote.introduce(op), "runtime": runtime.removeprefix("ssh:")}
        if engine:
            op.env |= self.started_engine(engine).env
        elif "mkfs.erofs" in PROGRAMS[runtime]:
            if not self.is_stored(op, "kernels"):
                self.digests["kernels"] = import_kernel(op)
            policy["image"]["kernel"] = self.digests["kernels"]
            policy["limits"]["memory"] = "512MiB"
        op.use_policy(policy)
        if (engine and not self.has_engine_image(op)) or (op.remote and not self.was_sent(op)):
            op.run("true", timeout=600)  # A terminal would be told of the import.
            shutil.rmtree(op.run_folder())
        return op

    def has_engine_image(self, op):
        return (op.state / "images" / self.digests["images"][7:] / "engine-id").exists()

    def was_sent(self, op):
        return (op.remote.state / "images" / self.digests["images"][7:]).exists()

    def take_back(self, op):
        if op.works_on_copies:
            self.move(op, op.state, self.top / op.who)

    def move(self, op, source, target):
        """Only what takes long to make."""
        stored = [f"{kind}/{digest[7:]}" for kind, digest in self.digests.items()]
        for name in [*stored, *self.parts, "snapshots", "runtimes"]:
            if (source / name).is_dir() and not (target / name).exists():
                op.folder((target / name).parent)
                (source / name).rename(target / name)

    def close(self):
        self.stack.close()
