"""A small image with several users, and sandboxes with a writable root over it."""

import struct

import pytest

from support import guests
from support.harness import need
from support.images import BUSYBOX, entry, folder, link, store, system

PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:777:777::/home/app:/bin/sh\n"
MORE_TOOLS = "su mv ln dd httpd grep sed kill test pwd tar"
# CAP_CHOWN, permitted and effective.
CAN_CHOWN = struct.pack("<5I", 0x02000001, 1, 0, 0, 0).decode("latin-1")
RUNTIMES = ["native", "runsc", pytest.param("qemu-tcg", marks=pytest.mark.extended)]


def users_layer(*more):
    capable = {"SCHILY.xattr.security.capability": CAN_CHOWN}
    entries = system(
        *(link(f"bin/{tool}", "busybox") for tool in MORE_TOOLS.split()),
        entry("etc/passwd", PASSWD),
        entry("etc/group", "root:x:0:\napp:x:777:\nstaff:x:50:app\n"),
        entry("etc/shadow", "only root's", 0o600),
        folder("tmp", 0o1777),
        entry("tmp/left", "by the build\n"),
        folder("root", 0o700),
        folder("home/app", 0o750, uid=777, gid=777),
        entry("home/app/notes", "app's\n", 0o640, uid=777, gid=50),
        entry("srv/shared", "", 0o666),
        entry("sbin/chown", BUSYBOX.read_bytes(), 0o755, pax_headers=capable),
        *more,
    )
    return list({info.name: (info, content) for info, content in entries}.values())


def flags_for(op, runtime):
    """What a sandbox of that runtime needs, beside an image."""
    need(*guests.PROGRAMS.get(runtime, []))
    flags = ["--runtime", runtime]
    if runtime == "native":
        op.need_subordinate_ids()
    if runtime.startswith("qemu"):
        flags += [f"--set=image.kernel={guests.import_kernel(op)}", "--memory=256m"]
        flags += ["--set=limits.disk=256m"]
    return flags


class OwnRoot:
    def __init__(self, op, runtime, *layers, **settings):
        self.op, self.runtime = op, runtime
        self.digest = store(op, *(layers or [users_layer()]), **settings)
        self.flags = [*flags_for(op, runtime), "--writable-root"]

    def words(self, user, image=None):
        return [*self.flags, "--image", image or self.digest, "--user", user]

    def sh(self, script, *flags, user="root", image=None, **options):
        return self.op.sh(script, *self.words(user, image), *flags, **options)

    def sandbox(self, *flags, user="root"):
        return self.op.sandbox(*self.words(user), *flags)
