"""What is special to microVMs, under emulation. test_kvm.py has what needs KVM."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
from support.harness import PYTHON, descendants, process_named
from support.images import stored_folder

pytestmark = [pytest.mark.slow, pytest.mark.extended]
QEMU = "qemu-system-x86_64"


@pytest.fixture
def vm(user, builder):
    return builder.equip(user, "qemu-tcg")


def facts(op):
    return op.events()[0]["protections"]["vm"]


def test_the_guest_has_its_own_kernel_and_the_vmm_only_its_own_files(op, builder):
    builder.equip(op, "qemu-tcg")
    op.write("mine", "in the workspace")
    box = op.sandbox("--cpus", "1")
    release, *rest = box.sh("uname -r; nproc; cut -d: -sf1 /proc/net/dev; cat mine").stdout.split()
    assert release != os.uname().release
    assert rest == ["1", "lo", "in", "the", "workspace"]
    start = box.events()[0]
    digest = hashlib.sha256(Path(shutil.which(QEMU)).read_bytes()).hexdigest()
    assert start["protections"]["runtime"]["digest"] == f"sha256:{digest}"
    assert (start["tier"], facts(op)["kernel"]) == ("container", op.base_policy["image"]["kernel"])

    vmm = Path(f"/proc/{process_named(box.supervisor(), QEMU)}")
    status = dict(line.split(":\t", 1) for line in (vmm / "status").read_text().splitlines())
    assert "0" not in status["Uid"].split() and int(status["CapBnd"], 16) == 0
    own = Path("/proc/self/status").read_text().split("Seccomp_filters:")[1].split()[0]
    assert int(status["Seccomp_filters"]) == int(own) + 2
    assert f"cordon-{box.id}" in (vmm / "cgroup").read_text()
    assert os.listdir(vmm / "root/usr/bin") == [QEMU]
    mounts = [line.split() for line in (vmm / "mountinfo").read_text().splitlines()]
    writable = {mount[4] for mount in mounts if mount[5].startswith("rw")}
    assert {at for at in writable if not at.startswith(("/dev", "/proc"))} == {
        "/vm/work",
        "/tmp",
        "/var/tmp",
        "/home/sandbox",
    }
    assert not [mount for mount in mounts if "staged" in mount[3]]
    opened = [os.readlink(fd) for fd in (vmm / "fd").iterdir()]
    assert not [path for path in opened if "snapshot" in path]
    processes = descendants(box.supervisor())
    box.stop()
    assert not [pid for pid in processes if os.path.exists(f"/proc/{pid}")]


def test_a_part_of_a_processor_is_a_quota_on_the_vmm(vm):
    box = vm.sandbox("--cpus", "0.5")
    lines = Path(f"/proc/{process_named(box.supervisor(), QEMU)}/cgroup").read_text().split()
    places = {kinds: path for _, kinds, path in (line.split(":", 2) for line in lines)}
    kind = next((kinds for kinds in places if "cpu" in kinds.split(",")), "")
    quota = Path(f"/sys/fs/cgroup/{kind}{places[kind]}", "cpu.cfs_quota_us" if kind else "cpu.max")
    assert quota.read_text().split()[0] == "50000"


def test_each_clone_has_fresh_entropy_and_the_right_time(vm):
    script = (
        "head -c 16 /dev/urandom | od -x | head -1; cat /proc/sys/kernel/random/boot_id; date +%s"
    )
    vm.run("true")
    time.sleep(5)
    seen = []
    for _ in range(3):
        before = time.time()
        *random, now = vm.sh(script).stdout.splitlines()
        assert facts(vm)["restored"]
        assert before - 1 <= int(now) <= time.time()
        seen += random
    assert len(set(seen)) == 6


def test_snapshots_are_a_cache(vm):
    shutil.rmtree(vm.state / "snapshots", ignore_errors=True)
    vm.run("true", env={"CORDON_SNAPSHOTS": "off"})
    assert not (vm.state / "snapshots").exists()
    mounted = vm.write(vm.top / "small", "made-up-in-the-first-run")
    flags = ["--env", "A=made-up-in-the-first-run", "--mount", f"{mounted}:/opt/small"]
    vm.sh("echo made-up-in-the-first-run > file", *flags)
    (snapshot,) = (vm.state / "snapshots").iterdir()
    assert b"made-up-in-the-first-run" not in snapshot.read_bytes()
    snapshot.chmod(0o600)
    os.truncate(snapshot, 1 << 20)
    for is_restored in (False, True):
        vm.run("true")
        assert facts(vm)["restored"] == is_restored
    os.utime(snapshot, (0, 0))
    vm.cordon("gc", "--older-than", "1d")
    assert not snapshot.exists()


def test_a_changed_disk_is_made_again(vm):
    vm.run("true")
    disk = stored_folder(vm, vm.base_policy["image"]["digest"]) / "disk.erofs"
    disk.chmod(0o644)
    with disk.open("r+b") as file:
        file.write(bytes(8192))
    vm.run("true")


def test_addresssanitizer_and_gdb_work(vm):
    vm.write("a.c", "#include <stdlib.h>\nint main(void) { char *p = malloc(1); return p[1]; }\n")
    script = """gcc -g -fsanitize=address -o a a.c; ./a 2>&1 || true
    gdb -q -batch -ex 'break main' -ex run -ex 'info frame' ./a"""
    out = vm.sh(script, timeout=600).stdout
    assert "heap-buffer-overflow" in out and "a.c:2" in out
    assert "Breakpoint 1, main ()" in out


def test_a_vmm_that_dies_is_an_error_and_nothing_is_exported(vm):
    box = vm.sandbox("--staged", "--export")
    box.sh("touch early")
    os.kill(process_named(box.supervisor(), QEMU), signal.SIGKILL)
    box.exec("true", status=125)
    vm.cordon("stop", box.id, status=None)
    assert vm.stored_result()["outcome"] == "error"
    assert not vm.exists("early")
    vm.cordon("export", box.id)
    assert vm.exists("early")


def test_a_guest_that_stops_answering_holds_neither_the_supervisor_nor_a_connection(vm, serve):
    closed = threading.Event()

    def hold(connection):
        connection.sendall(b"ready\n")
        connection.settimeout(None)
        with contextlib.suppress(ConnectionError):
            connection.recv(1)
        closed.set()

    port = serve(hold).port
    flags = ["--timeout", "5s", "--staged", "--export", "--allow", f"localhost:{port}"]
    process = vm.start(f"bash -c 'cat < /dev/tcp/127.0.0.1/{port}'", *flags)
    os.kill(process_named(process.pid, QEMU), signal.SIGSTOP)
    assert closed.wait(20) and process.poll() is None
    assert process.wait(90) == 124
    said = process.stderr.read()
    assert b"did not all come back" in said
    assert b"nothing was exported, since the changes are incomplete" in said


def with_init(op, body):
    """A copy of cordon whose guests get this main as their init."""
    folder = op.folder(op.top / "programs")
    for program in Path(op.program).parent.glob("cordon*"):
        if program.is_file():
            op.own(Path(shutil.copy(program, folder)))
    source = "#include <stdio.h>\n#include <termios.h>\n#include <unistd.h>\n"
    source += f'int main(void) {{ puts("last line"); tcdrain(1); {body} }}'
    op.compile(folder / "cordon-init", source, "-static")
    op.program = str(folder / "cordon")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return 0;", ["last line", "Kernel panic"]),
        ("pause();", ["hung", "last line", "cordon doctor"]),
    ],
    ids=["panic", "hang"],
)
def test_a_guest_that_does_not_come_up_is_a_failure_with_its_console(vm, body, words):
    with_init(vm, body)
    message = vm.refusal()
    assert all(word in message for word in words), message


def test_an_interrupt_ends_a_boot(vm):
    with_init(vm, "pause();")
    process = vm.popen([vm.program, "run", "true"])
    time.sleep(2)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == -signal.SIGINT
    assert not list((vm.state / "live").iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--memory", "4000G"], "lower limits.memory"),
        (["--set", "limits.disk=400000G"], "lower limits.disk"),
        (["--trust", "generated"], "needs at least the gvisor tier"),
        (["--tier", "microvm"], "add --tier container"),
        (["--set", f"image.kernel=sha256:{'0' * 64}"], "import --kernel"),
        (["--set", "image.kernel=latest"], "digest"),
    ],
)
def test_refusals(vm, flags, cause):
    assert cause in vm.refusal(*flags)


def test_a_kernel_in_use_cannot_be_removed(vm):
    vm.sandbox()
    assert (
        "use" in vm.cordon("image", "remove", vm.base_policy["image"]["kernel"], status=125).stderr
    )


def test_firecracker_is_the_default_where_it_is_installed(me):
    me.write("bin/firecracker", "", 0o755)
    for folder, runtime in [("bin", "firecracker"), ("none", "qemu")]:
        refusal = me.refusal("--tier", "microvm", env={"PATH": me.workspace / folder})
        assert f"{runtime} needs image.digest and image.kernel" in refusal


def test_a_direct_attempt_is_recorded(vm):
    code = "import socket; socket.create_connection(('192.0.2.1', 80))"
    vm.run(PYTHON, "-c", code, status=1)
    assert [event["target"] for event in vm.events(event="net.direct")] == ["192.0.2.1:80"]


def test_doctor_boots_the_stored_kernel(vm):
    report = json.loads(vm.cordon("doctor", "--json", "--runtime", "qemu-tcg", status=None).stdout)
    (trial,) = report["runtimes"]
    assert trial["works"] and "cloud" in trial["kernel"]
