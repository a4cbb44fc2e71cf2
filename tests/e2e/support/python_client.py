"""The Python client's source, the examples in its pages, and a base image for small tasks."""

import re
from pathlib import Path

from support import images
from support.harness import PATH, REPOSITORY, need

PACKAGE = REPOSITORY / "clients/python"
# The container tier starts sooner, and the client does the same on each.
QUICK = {"trust": "reviewed"}
BASE = "tasks.example/base:1"
MAY_PREPARE = "setup: {allow: []}\ncommands: {builtin: false}\napprovals: {enabled: false}\n"
TOOLS = "awk grep httpd kill ln mktemp nc printf ps pwd rmdir tail tar test wc whoami"
# The self-check adds and removes accounts, which Debian's busybox cannot.
ADDUSER = """#!/bin/sh
for name; do :; done
[ "$name" != --help ] || exit 0
echo "$name:x:$((2000 + $(wc -l </etc/passwd))):100::/:/bin/sh" >>/etc/passwd
"""


def use_client(me, monkeypatch):
    """The client in this process, and in its children, then acts as `me`."""
    me.env |= {"PATH": f"{Path(me.program).parent}:{PATH}", "PYTHONPATH": str(PACKAGE / "src")}
    me.env["PYTHONDONTWRITEBYTECODE"] = "1"
    for name, value in me.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(me.workspace)


def sh(script):
    return ["sh", "-c", script]


def examples(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def store_base(op):
    """Stores a busybox image under the tag BASE, and returns its digest."""
    need("runsc", "buildah")
    entries = images.system(
        *(images.link(f"bin/{tool}", "busybox") for tool in TOOLS.split()),
        images.entry("bin/adduser", ADDUSER, 0o755),
        images.entry("bin/bash", '#!/bin/sh\nexec sh "$@"\n', 0o755),
        images.link("usr/bin/env", "/bin/busybox"),
        images.folder("tmp", 0o1777),
    )
    tar = op.write(op.top / "base.tar", images.tar_of(entries))
    return images.imported(op, tar, "--label", BASE)
