"""Images and policies for the tests of a sandbox on another machine."""

import pytest

from support import images
from support.guests import import_kernel
from support.harness import need

TOOLS = {
    "sleep",
    "nc",
    "httpd",
    "wget",
    "dd",
    "env",
    "tail",
    "seq",
    "head",
    "mv",
    "hostname",
    "stat",
}
RUNTIMES = ["native", "runsc", pytest.param("qemu-tcg", marks=pytest.mark.extended)]


def small_image(op, *more):
    tools = [images.link(f"bin/{name}", "busybox") for name in TOOLS - {*images.TOOLS.split()}]
    return images.store(op, images.system(*tools, *more))


def choose(op, runtime):
    policy = op.base_policy | {"runtime": runtime, "limits": {"memory": "256MiB", "disk": "1GiB"}}
    if runtime == "qemu-tcg":
        need("qemu-system-x86_64", "mkfs.erofs", "mke2fs")
        policy["image"]["kernel"] = import_kernel(op)
    op.use_policy(policy)


def changes(result):
    return {change["path"]: change["kind"] for change in result["changes"]}
