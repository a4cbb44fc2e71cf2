"""cordon doctor on Kata's settings. The daemon and the shim are stand-ins that start nothing."""

import json
import os

import pytest
from support.doctor import doctor, found, warned
from support.harness import ORDINARY_UID, PATH, PYTHON

DAEMON = """
import socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1]), listener.listen(), print(flush=True)
while True: listener.accept()
"""
FILES = ["path", "jailer_path", "virtio_fs_daemon", "kernel", "image", "initrd", "firmware"]


class Kata:
    """A sound installation, registered as `vm`."""

    def __init__(self, op):
        self.op, self.top = op, op.workspace
        self.main = self.top / "etc/configuration.toml"
        self.shim = self.top / "bin/containerd-shim-kata-v2"
        op.write("bin/docker", "#!/bin/sh\nexit 1\n", 0o755)
        for name in FILES:
            op.write(f"{name}/file", "#!/bin/sh\necho Firecracker v1.9.0\n", 0o755)
        op.env |= {"PATH": f"{self.top}/bin:{PATH}", "DOCKER_HOST": f"unix://{op.top}/engine"}
        self.use_shim("Golang")
        self.register(runtimeType=str(self.shim), options={"ConfigPath": str(self.main)})
        self.configure()
        words = ["-c", DAEMON, op.top / "engine", "--config-file", self.top / "daemon.json"]
        self.daemon = op.popen(["dockerd", *words], executable=PYTHON)
        assert self.daemon.stdout.readline()

    def use_shim(self, language):
        says = f"Kata Containers containerd shim ({language}): id: io.containerd.kata.v2"
        self.op.compile(self.shim, f'#include <stdio.h>\nint main(void) {{ puts("{says}"); }}')

    def register(self, name="vm", **entry):
        self.op.write("daemon.json", json.dumps({"runtimes": {name: entry}}))

    def configure(self, kind="qemu", **changes):
        values = {name: f"{self.top}/{name}/file" for name in FILES}
        values |= {"seccompsandbox": "on,spawn=deny", "enable_annotations": ["enable_iommu"]}
        lines = [f"{k} = {json.dumps(v)}" for k, v in (values | changes).items() if v is not None]
        rest = "[runtime]\n# disable_guest_seccomp = true\ndisable_guest_seccomp = false\n"
        self.op.write(self.main, "\n".join([f"[hypervisor.{kind}]", *lines, rest]))

    def drop_in(self, text, name="50.toml"):
        return self.op.write(f"etc/config.d/{name}", text)

    def report(self, name="vm"):
        return doctor(self.op, "--runtime", f"docker:{name}")

    def checks(self, name="vm"):
        all_checks = {finding["check"] for finding in self.report(name)["findings"]}
        return " ".join(sorted(check[5:] for check in all_checks if check.startswith("kata-")))


@pytest.fixture
def kata(root):
    return Kata(root)


def test_each_hypervisor_has_its_own_confinement(kata):
    for shim, kind, changes, expected in [
        ("Golang", "qemu", {}, ""),
        ("Golang", "qemu", {"seccompsandbox": None}, "seccomp"),
        ("Golang", "qemu", {"seccompsandbox": "off"}, "seccomp"),
        ("Golang", "clh", {"seccompsandbox": None}, ""),
        ("Golang", "clh", {"disable_seccomp": True}, "seccomp"),
        ("Golang", "firecracker", {"disable_seccomp": True}, ""),
        ("Golang", "firecracker", {"jailer_path": None}, "jailer"),
        ("Golang", "firecracker", {"jailer_path": ""}, "jailer"),
        ("Golang", "remote", {}, "unknown"),
        ("Rust", "qemu", {}, "seccomp"),
        ("Rust", "qemu", {"seccomp_sandbox": "on"}, ""),
        ("Rust", "firecracker", {"disable_seccomp": True}, "seccomp"),
        ("Rust", "dragonball", {"path": None}, ""),
        ("Rust", "dragonball", {"disable_seccomp": True}, "seccomp"),
    ]:
        kata.use_shim(shim)
        kata.configure(kind, **changes)
        assert kata.checks() == expected, (shim, kind, changes)


def test_drop_ins_count_in_the_order_of_their_names(kata):
    off = "runtime.disable_guest_seccomp = true"
    kata.drop_in(off, ".hidden")
    assert kata.checks() == "guest-seccomp"
    kata.drop_in("[runtime]\n'disable_guest_seccomp' = false # again\r\n", "9")
    kata.drop_in(off, "10")
    assert kata.checks() == ""
    kata.drop_in('hypervisor = { qemu = { seccompsandbox = "" } }')
    assert kata.checks() == "seccomp"


def test_drop_ins_lie_beside_the_file_that_a_link_leads_to(kata):
    link = kata.top / "link.toml"
    link.symlink_to(kata.main)
    kata.register(runtimeType=str(kata.shim), options={"ConfigPath": str(link)})
    kata.drop_in("runtime.disable_guest_seccomp = true")
    assert kata.checks() == "guest-seccomp"


def test_what_others_can_rewrite(kata):
    kata.op.write("extra")
    kata.drop_in(f"[[hypervisor.qemu.guest_extension_images]]\npath = '{kata.top}/extra'")
    assert kata.checks() == ""
    names = ["etc", "etc/config.d", "etc/config.d/50.toml", "daemon.json", "kernel", "extra"]
    for name in [*names, kata.main, kata.shim, *(f"{name}/file" for name in FILES)]:
        path = kata.top / name
        path.chmod(0o757)
        assert f"other users can write {path}," in found(kata.report(), "kata-writable")
        path.chmod(0o755)
    os.chown(kata.top / "image/file", ORDINARY_UID, 0)
    assert f"belongs to user {ORDINARY_UID}" in found(kata.report(), "kata-writable")


def test_a_sticky_folder_does_not_stop_new_drop_ins(kata):
    kata.main.parent.chmod(0o1777)
    assert kata.checks() == "writable"
    kata.op.folder("etc/config.d")
    assert kata.checks() == ""


def test_annotations_are_patterns(kata):
    for patterns, chosen in [
        (["default_memory", "^kern$", "kernel_verity_params"], ""),
        (["^kernel$"], "choose kernel"),
        (["enable_iommu", "kernel"], "choose kernel and kernel_params"),
        (["ini|mage"], "choose image and initrd"),
        (["path"], "choose path and jailer_path"),
        ([".*"], "kernel_params"),
        ([""], "kernel_params"),
    ]:
        kata.configure(enable_annotations=patterns)
        problem = found(kata.report(), "kata-annotations")
        assert problem.endswith(chosen) if chosen else not problem, patterns


def test_what_cannot_be_read_is_unknown(kata):
    for changes in [
        {"kernel": None},
        {"path": None},
        {"image": None, "initrd": None},
        {"kernel": "kernel/file"},
        {"kernel": f"{kata.top}/absent"},
        {"seccompsandbox": True},
        {"SeccompSandbox": "off"},
        {"enable_annotations": "kernel"},
        {"enable_annotations": ["\\w+"]},
        {"enable_annotations": ["(?i)KERNEL"]},
    ]:
        kata.configure(**changes)
        assert kata.checks() == "unknown", changes
    kata.configure()
    for text in [
        "runtime.disable_guest_seccomp = 'true'",
        "Runtime.disable_guest_seccomp = true",
        'runtime."disable_guest_seccom\\u0070" = true',
        "a = '''\n[runtime]\n'''",
        "a = 1\na = 2",
        "a = " + "[" * 100000,
        "#" * (2 << 20),
    ]:
        kata.drop_in(text)
        assert kata.checks() == "unknown", text[:50]
    kata.drop_in("\n\nkey = made-up-secret")
    problem = found(kata.report(), "kata-unknown")
    assert "50.toml: line 3 " in problem and "secret" not in problem
    kata.drop_in("")
    kata.main.write_text("")
    assert "hypervisor is unset" in found(kata.report(), "kata-unknown")
    kata.main.unlink()
    assert "cannot be found" in found(kata.report(), "kata-unknown")


def test_the_go_shims_own_search_order(kata):
    first = kata.op.folder("first") / "configuration.toml"
    tool = f"#!/bin/sh\necho {first}; echo {kata.main}\n"
    kata.op.write("bin/kata-runtime", tool, 0o755)
    kata.op.lent_files["/usr/local/bin"] = kata.op.folder("links")
    (kata.top / "links" / kata.shim.name).symlink_to(kata.shim)
    kata.register(runtimeType="io.containerd.kata.v2")
    assert kata.checks() == ""
    first.parent.chmod(0o777)
    assert kata.checks() == "writable"
    first.parent.chmod(0o755)
    first.write_text(kata.main.read_text().replace("false", "true"))
    assert kata.checks() == kata.checks("io.containerd.kata.v2") == "guest-seccomp"


def test_the_rust_shims_own_search_order(kata):
    kata.use_shim("Rust")
    kata.register(runtimeType=str(kata.shim))
    kata.op.lent_files |= {"/opt": kata.op.folder("opt"), "/etc": kata.op.folder("empty")}
    assert kata.checks() == "unknown"
    last = "opt/kata/share/defaults/kata-containers/runtime-rs/configuration.toml"
    kata.op.write(last, kata.main.read_text())
    assert kata.checks() == "seccomp"
    kata.configure(seccomp_sandbox="on")
    kata.op.write("empty/kata-containers/runtime-rs/configuration.toml", kata.main.read_text())
    assert kata.checks() == ""


def test_a_runtime_that_cannot_be_followed_is_unknown(kata):
    kata.shim.write_text("#!/bin/sh\necho 'Kata Containers containerd shim (Golang)'\n")
    assert "is a script" in found(kata.report(), "kata-unknown")
    kata.shim.unlink()
    assert "cannot be found" in found(kata.report(), "kata-unknown")
    kata.register(path="/usr/bin/kata-runtime")
    assert "names no shim" in found(kata.report(), "kata-unknown")
    kata.register("kata-by-name", path="/usr/sbin/runc")
    assert kata.checks("kata-by-name") == ""
    kata.daemon.kill()
    kata.daemon.wait()
    assert (kata.checks("kata"), kata.checks("runc")) == ("unknown", "")


def test_kata_gets_the_advice_for_microvms(kata):
    kata.op.write("cpu/smt/active", "1\n")
    kata.op.lent_files["/sys/devices/system/cpu"] = kata.top / "cpu"
    kata.configure("firecracker")
    report = kata.report()
    assert warned(report, "smt") and "1.9" in warned(report, "vmm-release")
    assert not kata.report("runc")["warnings"]
