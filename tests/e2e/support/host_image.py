"""A root file system of this host's own packages, for runtimes that need an image."""

import os
import re
import subprocess
from pathlib import Path

PACKAGES = """
    base-files bash binutils busybox-static coreutils curl dash diffutils findutils gcc gdb git
    git-lfs grep gzip hostname iproute2 libc-bin libc6-dev libcap2-bin make mawk nano ncurses-base
    ncurses-bin netbase openssh-client openssl patch procps python3 sed strace tar util-linux
"""
# What the packages' scripts make, and so dpkg does not list.
MADE = ["/etc/alternatives", "/etc/ld.so.cache", "/usr/bin/awk", "/usr/bin/cc", "/usr/bin/which"]
LEFT_OUT = re.compile(r"/usr/share/(doc|man|info|locale)/|/(proc|sys|dev|home|root|run|tmp)(/|$)")


def query(*words):
    return subprocess.run(["dpkg-query", *words], capture_output=True, text=True).stdout


def with_dependencies(names):
    fields = "${db:Status-Status} ${Package} ${Provides};${Depends} ${Pre-Depends}\n"
    needs, providers = {}, {}
    for line in re.sub(r"\([^)]*\)|:any|[,|]", " ", query("-Wf", fields)).splitlines():
        (status, name, *provided), needed = (part.split() for part in line.split(";"))
        if status == "installed":
            needs[name] = needed
            providers |= {other: name for other in provided if other.startswith("lib")}
    found, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        name = name if name in needs else providers.get(name)
        if name in needs and name not in found:
            found.add(name)
            waiting += needs[name]
    return sorted(found)


def write_tar(target, packages=PACKAGES):
    listed = query("-L", *with_dependencies(packages.split())).splitlines() + MADE
    listed += map(str, Path("/etc/alternatives").iterdir())
    listed += map(str, Path("/usr/lib").glob("python3.*/**/__pycache__/*"))
    paths = {
        os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        for path in listed
        if path.startswith("/") and path != "/." and os.path.lexists(path)
    }
    kept = [
        path[1:]
        for path in sorted(paths)
        if not LEFT_OUT.match(path) and "/test/" not in path and os.access(path, os.R_OK)
    ]
    subprocess.run(
        ["tar", "-cf", target, "-C", "/", "--no-recursion", "--owner=0", "--group=0", "-T", "-"],
        input="\n".join(kept).encode(),
        check=True,
    )
