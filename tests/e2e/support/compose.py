"""A small base image, and Compose files whose services have it."""

import json

from support.images import Layout, config_of, entry, folder, imported, link, system, tar_of

BASE = "registry.example/base:1"


def store_base(op, *more, **settings):
    tools = [link(f"bin/{tool}", "busybox") for tool in ("httpd", "hostname", "test")]
    tar = tar_of(system(*tools, folder("app"), entry("www/index.html", "served\n"), *more))
    config = config_of([tar], env=["PATH=/bin"])
    config["config"] |= settings
    layout = Layout(op)
    return imported(op, layout.publish(layout.image(tar, config=config)), "--label", BASE)


def write(op, top=None, **services):
    services = {name: {"image": BASE} | keys for name, keys in services.items()}
    return op.write("task/compose.yaml", json.dumps({"services": services} | (top or {})))


def prepare(op, file, *flags, status=0):
    done = op.cordon("image", "prepare", file, "--yes", "--json", *flags, status=status)
    return json.loads(done.stdout)
