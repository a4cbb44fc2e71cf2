"""Repositories and staged runs, and ways to look at what they hold."""

import fcntl
import json
import os
import re
import stat
import subprocess
from contextlib import contextmanager

from support.harness import wait_for

SECRET = "made-up-secret"
# A setgid folder, which rules an overlay out.
NO_OVERLAY = ".setgid"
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


def waiting(op, run="last"):
    """Of a synced run: what it has not applied."""
    listed = json.loads(op.cordon("diff", run, "--json").stdout)
    return {
        item["path"]: item["kind"] + " held" * item["held"]
        for item in listed
        if not item.get("applied")
    }


def arrives(op, path, content):
    """Waits until the host's file has that content, or for None, until it is gone."""
    file = op.workspace / path

    def is_there():
        try:
            return file.read_text() == content
        except FileNotFoundError:
            return content is None

    wait_for(is_there, f"{path} on the host")


@contextmanager
def nothing_crosses(op):
    """Holds the view's lock, as a `diff` does, so that the run neither applies nor follows."""
    folder = os.open(op.run_folder() / "staged", os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


class Shell:
    """One long `cordon run`, which takes a line of shell at a time."""

    SERVER = """echo ready; set +e
        while IFS= read -r line; do (set -e; eval "$line") </dev/null 2>&1; echo "@$?"; done"""

    def __init__(self, op, *flags, **options):
        self.process = op.start(self.SERVER, *flags, stdin=subprocess.PIPE, **options)

    def attempt(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        output = ""
        while not re.search(r"@\d+\n\Z", output):
            more = self.process.stdout.readline().decode()
            assert more, self.process.communicate()
            output += more
        text, _, status = output.rpartition("@")
        return int(status), text

    def __call__(self, line):
        status, text = self.attempt(line)
        assert status == 0, text
        return text

    def sees(self, path, content):
        """Waits until the file inside has that content, or for None, until it is gone."""
        wanted = (0, "") if content is None else (0, content)
        line = f"test ! -e {path}" if content is None else f"cat {path}"
        wait_for(lambda: self.attempt(line) == wanted, f"{path} inside")

    def end(self):
        """Returns what cordon has said."""
        said = self.process.communicate()[1].decode()
        assert self.process.returncode == 0, said
        return said


def catch_up(op, shell):
    """Returns once the view has followed all that the host has done so far."""
    # It is a new file each time, since those come in later than edits.
    mark = f"mark{len(list(op.workspace.glob('mark*')))}"
    op.write(mark, ".")
    # An overlay shows a new file before the supervisor has seen it.
    arrives(op, copy_of(op) / mark, ".")
    shell.sees(mark, ".")
