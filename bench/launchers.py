"""The command lines that run one command in each sandbox, with equivalent views."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench_run import PATH, REPOSITORY, BenchError, Person
from report import Table

BASELINE = "bubblewrap"
SANDLOCK = REPOSITORY / ".tools/sandlock"


def system_view() -> tuple[list[str], dict[str, str]]:
    """The host's system folders, and the links into them."""
    paths = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64")]
    folders = [str(path) for path in paths if path.is_dir() and not path.is_symlink()]
    return folders, {str(path): os.readlink(path) for path in paths if path.is_symlink()}


def cordon(person: Person, command: list[str]) -> list[str]:
    return [str(person.cordon), "run", "--", *command]


def allowing(person: Person, command: list[str]) -> list[str]:
    return [str(person.cordon), "run", "--allow", "127.0.0.1:8080", "--", *command]


def bubblewrap(person: Person, command: list[str]) -> list[str]:
    folders, links = system_view()
    workspace = str(person.workspace)
    argv = ["bwrap", "--unshare-all"]
    for folder in folders:
        argv += ["--ro-bind", folder, folder]
    for link, target in links.items():
        argv += ["--symlink", target, link]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [*argv, "--bind", workspace, workspace, "--chdir", workspace, *command]


def _mount(at: str, kind: str, *options: str) -> dict[str, object]:
    source = at if kind == "bind" else kind
    return {"destination": at, "type": kind, "source": source, "options": ["nosuid", *options]}


def crun(person: Person, command: list[str]) -> list[str]:
    folders, links = system_view()
    workspace = str(person.workspace)
    namespaces = ["user", "mount", "pid", "network", "ipc", "uts", "cgroup"]
    config = {
        "ociVersion": "1.0.0",
        "root": {"path": "rootfs", "readonly": True},
        "process": {
            "args": command,
            "cwd": workspace,
            "env": [f"PATH={PATH}"],
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": True,
        },
        "mounts": [
            *(_mount(folder, "bind", "rbind", "ro") for folder in folders),
            _mount("/proc", "proc"),
            _mount("/dev", "tmpfs", "mode=755"),
            _mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666"),
            _mount("/tmp", "tmpfs"),
            _mount(workspace, "bind", "rbind"),
        ],
        "linux": {
            "namespaces": [{"type": name} for name in namespaces],
            "uidMappings": [{"containerID": 0, "hostID": person.uid, "size": 1}],
            "gidMappings": [{"containerID": 0, "hostID": person.gid, "size": 1}],
        },
    }
    bundle = Path(tempfile.mkdtemp(prefix="bundle-", dir=person.home))
    (bundle / "config.json").write_text(json.dumps(config))
    (bundle / "rootfs").mkdir()
    for link, target in links.items():
        (bundle / "rootfs" / Path(link).name).symlink_to(target)
    for path in bundle, bundle / "config.json", bundle / "rootfs":
        os.chown(path, person.uid, person.gid)
    # By default crun keeps its state in /run and makes cgroups at the top of the host's tree.
    private = [f"--root={bundle}/state", "--cgroup-manager=disabled"]
    return ["crun", *private, "run", f"--bundle={bundle}", "bench"]


def bare_runsc(person: Person, command: list[str]) -> list[str]:
    folders, links = system_view()
    bundle = Path(person.call(["mktemp", "-dp", str(person.home)]).strip())
    person.call(["mkdir", str(bundle / "rootfs")])
    for link, target in links.items():
        (bundle / "rootfs" / Path(link).name).symlink_to(target)
    mounts = [
        {"destination": path, "type": "bind", "source": path, "options": ["rbind", mode]}
        for path, mode in [*((folder, "ro") for folder in folders), (str(person.workspace), "rw")]
    ]
    process = {"args": command, "cwd": str(person.workspace), "env": [f"PATH={PATH}"]}
    root = {"path": "rootfs", "readonly": True}
    config = {"ociVersion": "1.0.0", "root": root, "process": process, "mounts": mounts}
    (bundle / "config.json").write_text(json.dumps(config))
    flags = [f"--root={bundle}/state", "--rootless", "--network=none", "--ignore-cgroups"]
    return ["runsc", *flags, "run", f"--bundle={bundle}", bundle.name.replace(".", "-")]


def sandlock(person: Person, command: list[str]) -> list[str]:
    folder = person.home / "sandlock"
    if not SANDLOCK.exists():
        raise BenchError("sandlock is not installed; `make bench` installs it")
    if not folder.exists():
        shutil.copytree(SANDLOCK, folder, ignore=shutil.ignore_patterns("python"))
    return [str(folder / "sandlock"), *command]


Launcher = Callable[[Person, list[str]], list[str]]
LAUNCHERS: dict[str, Launcher] = {
    "cordon": cordon,
    BASELINE: bubblewrap,
    "sandlock": sandlock,
    "crun": crun,
}


def working_launchers(person: Person, table: Table) -> dict[str, Launcher]:
    """cordon and the baseline must start. Another that cannot gets a note below the table."""
    working = {}
    for name, launcher in LAUNCHERS.items():
        try:
            person.call(launcher(person, ["true"]))
            working[name] = launcher
        except BenchError as error:
            if name in ("cordon", BASELINE):
                raise
            reason = str(error).splitlines()[-1]
            table.notes.append(f"{name} does not start as {person.name}: {reason}")
    return working
