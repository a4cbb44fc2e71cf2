"""Repositories and staged runs, and ways to look at what they hold."""

import json
import os
import stat

SECRET = "made-up-secret"
WORKFLOW = """echo more >> a; echo new > b; git stash -qu; git stash pop -q
    git add -A; git commit -qm inside; git status --porcelain"""


def repository(op, extra="", init=""):
    op.host(f"git init -q {init}; echo a > a; {extra}\ngit add -A; git commit -qm first")


def committed(op, **options):
    return op.host("git ls-tree -r --name-only HEAD", **options).stdout.split()


def snapshot(top):
    """Every name below top, with its type, mode and content. It needs to be able to read them."""
    found = {}
    for folder, folders, files, fd in os.fwalk(top):
        for name in folders + files:
            mode = os.stat(name, dir_fd=fd, follow_symlinks=False).st_mode
            content = os.readlink(name, dir_fd=fd) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(os.open(name, os.O_RDONLY, dir_fd=fd), "rb") as file:
                    content = file.read()
            found[os.path.relpath(os.path.join(folder, name), top)] = (oct(mode), content)
    return found


def staged(op, script, *flags, **options):
    return op.sh(script, "--staged", *flags, **options)


def changes(op, run="last"):
    listed = json.loads(op.cordon("diff", run, "--json").stdout)
    return {item["path"]: item["kind"] + " held" * item["held"] for item in listed}


def copy_of(op):
    return op.run_folder() / "staged/tree"


def everything_readable(op, *flags, folder="."):
    return op.sh(f"find -L {folder} -type f -exec cat {{}} + 2>/dev/null || true", *flags).stdout
