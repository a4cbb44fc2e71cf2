"""Gives an Inspect sample the programs that its task counts on, or refuses it."""

import functools
import inspect
import os
import re
import shutil
import tempfile

from inspect_ai import Task
from inspect_ai.dataset import Sample

# Without an image, these folders of the host are the sandbox's PATH.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Inspect's default image is python:3.12-bookworm. Tasks take these programs of it for granted,
REQUIRED = ["bash", "python3", "pip3", "gcc", "g++", "make", "git", "curl"]
# and now and then call one of these.
OPTIONAL = """
    python3.12 pip3.12 pydoc3 python3-config idle3 wheel autoconf automake bzip2 convert file gpg hg
    libtoolize openssl patch perl pkg-config ps ssh svn unzip wget xz
""".split()
ALIASES = {
    "python": "python3",
    "pip": "pip3",
    "pydoc": "pydoc3",
    "python-config": "python3-config",
    "idle": "idle3",
}
COMPOSE_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
DOCKER_FILES = [*COMPOSE_FILES, "Dockerfile"]
USE_AN_IMAGE = "build an image, name it in a policy, and pass --sandbox cordon:POLICY"


class UnsupportedEnvironment(RuntimeError):
    """A score from other programs than the task's own would mean nothing."""


def _on_host(name: str) -> str | None:
    return shutil.which(name, path=SYSTEM_PATH)


def refuse_docker_config(config: object) -> None:
    if config is None or (
        isinstance(config, str)
        and not re.search(r"compose.*\.ya?ml$|Dockerfile", os.path.basename(config))
    ):
        return
    named = config if isinstance(config, str) else f"a {type(config).__name__}"
    raise UnsupportedEnvironment(
        f"the task's environment is {named}, and cordon runs no Compose file or Dockerfile; "
        f"{USE_AN_IMAGE}"
    )


def _own_config(owner: Task | Sample) -> object:
    spec = owner.sandbox
    if not spec or spec.type == "cordon":
        return None
    if spec.config is not None or spec.type != "docker" or isinstance(owner, Sample):
        return spec.config
    # Docker's provider would find one of these beside the task.
    folder = getattr(owner, "__task_run_dir__", ".")
    return next((name for name in DOCKER_FILES if os.path.isfile(f"{folder}/{name}")), None)


def refuse_dropped_config() -> None:
    """When --sandbox replaces a provider, Inspect drops a configuration that it does not know.

    It does not tell the new provider, so the task and the sample are found in the call stack.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # The caller's own variables may hold other tasks.
        if not frame.f_globals.get("__name__", "").startswith("inspect_ai."):
            continue
        for value in frame.f_locals.values():
            if isinstance(value, Task | Sample) and (config := _own_config(value)) is not None:
                raise UnsupportedEnvironment(
                    f"the task has its own environment for another sandbox ({config!s:.200}), "
                    f"which cordon cannot run; {USE_AN_IMAGE}"
                )


def require_programs() -> None:
    if missing := [name for name in REQUIRED if not _on_host(name)]:
        raise UnsupportedEnvironment(
            f"Inspect's default image has {', '.join(missing)}, and this host's /usr does not; "
            f"install that, or {USE_AN_IMAGE}"
        )


def refuse_missing_program(command: str, stderr: str) -> None:
    """For a command that ended with 127, which would have run in the default image."""
    for name in [command, *re.findall(r"([\w.+-]+): (?:command )?not found", stderr)]:
        wanted = ALIASES.get(name, name)
        if wanted in OPTIONAL and not _on_host(wanted):
            raise UnsupportedEnvironment(
                f"the task called {name}, which Inspect's default image has and this host's /usr "
                f"does not; install it, or {USE_AN_IMAGE}"
            )


@functools.cache
def alias_folder() -> tempfile.TemporaryDirectory[str]:
    """Links for the names that the host has only with a version, such as `python`."""
    folder = tempfile.TemporaryDirectory(prefix="cordon-inspect-")
    os.chmod(folder.name, 0o755)
    for alias, name in ALIASES.items():
        if program := _on_host(name):
            os.symlink(program, os.path.join(folder.name, alias))
    return folder
