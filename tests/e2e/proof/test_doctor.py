"""cordon doctor: each finding is shown present, and absent."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import images
from support.doctor import doctor, found
from support.engine import IMAGE, running_engine
from support.faulty import make_faulty, take_landlock_away
from support.harness import (
    CLONE_NEWNS,
    LIBC,
    MS_PRIVATE,
    MS_REC,
    ORDINARY_UID,
    PATH,
    need,
    wait_for,
)

SECRET = "made-up-value-7c1d"


def runtime(report, name):
    return next(entry for entry in report["runtimes"] if entry["name"] == name)


def snapshot(folder):
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


def with_runsc(op, body):
    """Variables under which runsc is a program with this main."""
    op.folder("bin")
    headers = "".join(
        f"#include <{name}.h>\n" for name in ("sched", "stdlib", "sys/wait", "unistd")
    )
    op.compile("bin/runsc", f"{headers}int main(void) {{ {body} }}", "-static", "-D_GNU_SOURCE")
    return {"PATH": f"{op.workspace}/bin:{PATH}", "TMPDIR": op.folder(op.top / "tmp")}


def test_a_sound_host_passes_and_is_left_as_it_was(limited):
    need("runsc")
    op = limited
    images.store(op)
    env = {"TMPDIR": op.folder(op.top / "tmp"), "CORDON_POLICY": op.write("bad.yaml", "no: [")}
    before = snapshot(op.state)
    report = doctor(op, env=env)
    assert not report["findings"] and (report["ok"] or os.stat("/").st_uid), report
    assert runtime(report, "native")["kernel"] == os.uname().release
    assert runtime(report, "runsc")["kernel"] != os.uname().release
    assert report["unsupported_tiers"] == []
    qemu = "qemu-system-x86_64"
    lacking = "no kernel is stored" if shutil.which(qemu, path=PATH) else f"no {qemu} on the PATH"
    assert lacking in runtime(report, "qemu-tcg")["cause"]
    assert runtime(report, "docker:runc")["optional"]
    text = op.cordon("doctor", env=env, status=0 if report["ok"] else 1).stdout
    assert "gvisor (runsc): works" in text
    assert "confidential: is on another machine" in text
    assert snapshot(op.state) == before
    assert not list(env["TMPDIR"].iterdir())


def test_no_state_folder_is_made(op):
    doctor(op)
    assert not op.state.exists()


def test_a_missing_runsc_has_a_remedy(op):
    report = doctor(op, env={"PATH": op.folder("empty")})
    assert runtime(report, "native")["works"]
    assert not report["ok"]
    assert "no runsc on the PATH" in runtime(report, "runsc")["cause"]
    assert "install" in runtime(report, "runsc")["remedy"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("abort();", "runsc"), pytest.param("sleep(100);", "hung", marks=pytest.mark.extended)],
)
def test_a_broken_runsc_is_named(me, body, cause):
    env = with_runsc(me, body)
    report = doctor(me, env=env)
    trial = runtime(report, "runsc")
    assert not (trial["works"] or report["ok"])
    assert cause in trial["cause"]
    assert str(me.workspace / "bin/runsc") in trial["remedy"]
    assert not list(env["TMPDIR"].iterdir())


def test_a_runsc_that_shares_the_kernel_does_not_pass(me):
    body = """
    if (unshare(CLONE_NEWPID) == 0 && fork() == 0)
        execl("/etc/cordon/init", "init", "--guest", "1000", "1000", "512", "22", NULL);
    wait(NULL);
    """
    env = with_runsc(me, body)
    assert "cannot watch for direct" in runtime(doctor(me, env=env), "runsc")["cause"]
    make_faulty(me, "cordon-init")
    trial = runtime(doctor(me, env=env), "runsc")
    assert not trial["works"]
    assert "the kernel inside is the host's" in trial["cause"]


def test_an_interrupt_leaves_no_scratch_folder(me):
    env = with_runsc(me, "sleep(100);")
    process = me.popen([me.program, "doctor"], env=env, start_new_session=True)
    wait_for(lambda: list(env["TMPDIR"].glob("*/runtimes")), "the trial of runsc")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == -signal.SIGINT
    assert not list(env["TMPDIR"].iterdir())


def test_limits_without_a_cgroup(user_without_cgroups):
    assert found(doctor(user_without_cgroups), "cgroup").count("limits.memory") == 1


def test_missing_landlock(me):
    take_landlock_away(me)
    assert found(doctor(me), "landlock")


@pytest.mark.parametrize("name", ["cordon", "cordon-init", "runsc", "."])
def test_programs_that_others_can_write(root, name):
    need("runsc")
    folder = root.folder(root.top / "bin")
    for program in [*Path(root.program).parent.glob("cordon*"), shutil.which("runsc")]:
        shutil.copy(program, folder)

    def problems():
        env = {"PATH": f"{folder}:{PATH}"}
        return found(doctor(root, program=[folder / "cordon"], env=env), "program-writable")

    assert not problems()
    (folder / name).chmod(0o757)
    assert f"other users can write {folder / name}," in problems()
    (folder / name).chmod(0o755)
    os.chown(folder / name, ORDINARY_UID, 0)
    assert f"{folder / name} belongs to user {ORDINARY_UID}" in problems()


def test_changed_and_writable_images(op):
    digest = images.store(op)
    tree = images.stored_tree(op, digest)
    index = images.unlocked(images.stored_folder(op, digest) / "content/oci/index.json")
    assert "index.json" in found(doctor(op), "image-writable")
    index.chmod(0o444)
    images.flip_byte(tree / "content/root/etc/marker")
    before = snapshot(op.state)
    report = doctor(op)
    assert digest in found(report, "image-changed")
    assert not found(report, "image-writable")
    assert snapshot(op.state) == before
    tree.chmod(0o777)
    assert "other users" in found(doctor(op), "image-writable")


def test_a_killed_run_is_a_leftover(op):
    process = op.start("echo ready; sleep 100")
    assert not found(doctor(op), "leftover-run")
    process.kill()
    process.wait()
    [entry] = (op.state / "live").iterdir()
    assert entry.name in found(doctor(op), "leftover-run")
    assert entry.exists()
    op.cordon("gc")
    assert not found(doctor(op), "leftover-run")


def test_a_killed_import_is_a_leftover(op):
    process = op.popen([op.program, "image", "import", "-"], stdin=subprocess.PIPE)
    wait_for(lambda: list(op.state.glob("images/drafts/*/*")), "the draft")
    assert not found(doctor(op), "leftover-import")
    process.kill()
    process.wait()
    assert found(doctor(op), "leftover-import")
    op.cordon("gc")
    assert not found(doctor(op), "leftover-import")


@pytest.mark.parametrize(
    ("size", "problem"),
    [("size=8m", "8 MiB"), ("size=2g,nr_inodes=50", "more files"), ("size=2g", "")],
)
def test_low_disk(root, size, problem):
    disk = root.folder(root.top / "disk")

    def mount():
        assert LIBC.unshare(CLONE_NEWNS) == 0
        assert LIBC.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
        assert LIBC.mount(b"disk", bytes(disk), b"tmpfs", 0, size.encode()) == 0

    problems = found(doctor(root, env={"CORDON_STATE": disk / "a/b"}, prepare=mount), "disk")
    assert problem in problems if problem else not problems


def test_a_shared_state_folder(me):
    me.folder(me.state).chmod(0o1777)
    assert found(doctor(me), "state")


def test_when_it_cannot_tell(op):
    assert "TMPDIR" in op.cordon("doctor", env={"TMPDIR": op.top / "none"}, status=125).stderr
    op.cordon("doctor", env={"CORDON_STATE": op.write("file")}, status=125)


SOUND = {
    "--network": "none",
    "--user": "1000:1000",
    "--memory": "64m",
    "--pids-limit": "64",
    "--cpus": "1",
    "--env": f"TOKEN={SECRET}",
}


@pytest.fixture(scope="module")
def engine():
    with running_engine() as running:
        yield running


def container(engine, changes=None, **options):
    flags = [f"{flag}={value}" for flag, value in (SOUND | (changes or {})).items() if value]
    return engine.create(*flags, **options)


def checks(op, engine, changes=None, **options):
    report = doctor(op, "--container", container(engine, changes, **options), env=engine.env)
    assert SECRET not in json.dumps(report)
    return {finding["check"] for finding in report["findings"]}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ""),
        ({"--privileged": "true"}, "privileged"),
        ({"--cap-add": "SYS_ADMIN"}, "capabilities"),
        ({"--security-opt": "seccomp=unconfined"}, "seccomp"),
        ({"--security-opt": "no-new-privileges"}, ""),
        ({"--network": "host"}, "host-network"),
        ({"--pid": "host"}, "host-pid"),
        ({"--ipc": "host"}, "host-ipc"),
        ({"--memory": None}, "memory-limit"),
        ({"--pids-limit": None}, "pids-limit"),
        ({"--pids-limit": "-1"}, "pids-limit"),
        ({"--cpus": None}, "cpu-limit"),
        ({"--cpus": None, "--cpu-quota": "50000"}, ""),
        ({"--user": None}, "root-user"),
        ({"--user": "0:1000"}, "root-user"),
        ({"--user": "root"}, "root-user"),
        ({"--user": "1000:0"}, ""),
    ],
)
def test_container_settings(root, engine, changes, expected):
    assert checks(root, engine, changes) == set(expected.split())


def test_an_image_named_by_tag(root, engine):
    assert checks(root, engine, image=IMAGE) == {"unpinned-image"}


def test_container_mounts(root, engine):
    agent = root.folder("agent") / "listener"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(agent))
    (root.workspace / "link").symlink_to(root.folder(root.home / ".aws"))
    for source, expected in {
        root.folder(root.home / "project"): "",
        root.write("a/.env.example"): "",
        engine.socket: "engine-socket",
        agent: "socket",
        agent.parent: "socket",
        root.home / ".aws": "credentials",
        root.workspace / "link": "credentials",
        root.folder("b/.kube"): "credentials",
        root.write("c/.netrc", SECRET): "credentials",
        root.home: "home credentials",
    }.items():
        mount = {"--mount": f"type=bind,source={source},target=/mnt"}
        assert checks(root, engine, mount) == set(expected.split()), source


def test_text_from_the_engine_is_escaped(root, engine):
    mount = f"type=bind,source={root.folder('.ssh')},target=/a\x1b[31m"
    name = container(engine, {"--mount": mount})
    for flags in ([], ["--json"]):
        done = root.cordon("doctor", "--container", name, *flags, env=engine.env, status=1)
        assert "[31m" in done.stdout
        assert "\x1b" not in done.stdout
        assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["absent", "--help", "", IMAGE])
def test_what_is_no_container(root, engine, name):
    assert not root.cordon("doctor", f"--container={name}", env=engine.env, status=125).stdout


def test_podman_is_asked_when_there_is_no_docker(root, engine):
    folder = root.folder("bin")
    env = engine.env | {"PATH": folder}
    name = container(engine)
    assert "neither" in root.cordon("doctor", "--container", name, env=env, status=125).stderr
    root.write("bin/podman", f'#!/bin/sh\nexec {shutil.which("docker")} "$@"\n', 0o755)
    assert doctor(root, "--container", name, env=env)["engine"] == "podman"
    root.write("bin/podman", f"#!/bin/sh\necho '[{{\"Env\": {SECRET}'\n", 0o755)
    assert SECRET not in root.cordon("doctor", "--container", name, env=env, status=125).stderr


def test_the_prompt_has_the_configuration_and_no_secret(user):
    user.write(user.home / ".aws/credentials", "made-up-in-a-file")
    text = user.cordon("doctor", "--prompt", env={"MY_API_KEY": "made-up-value"}).stdout
    prompt, _, rest = text.partition("```json\n")
    facts = json.loads(rest.removesuffix("```\n"))
    assert "reviewing a Linux host" in prompt and "made-up" not in text
    assert facts["kernel"]["release"] == os.uname().release and facts["doctor"]
    assert facts["names_of_secret_variables"] == ["MY_API_KEY"]
    assert facts["credential_stores_in_home"] == [".aws"]
