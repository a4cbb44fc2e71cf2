"""Refuses an Inspect sample that would not get the programs that its task counts on."""

import functools
import inspect
import os
import re
import shutil
import tempfile
from collections.abc import Iterator

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.util import SandboxEnvironmentSpec
from inspect_ai.util._sandbox.compose import COMPOSE_FILES, DOCKERFILE

from ._inspect_project import is_for_docker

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
DOCKER_FILES = [*COMPOSE_FILES, DOCKERFILE]
USE_THE_VARIABLE = "pass --sandbox cordon alone, with the policy in CORDON_POLICY"
USE_AN_IMAGE = "build an image, name it in a policy, and pass --sandbox cordon:POLICY"


class UnsupportedEnvironment(RuntimeError):
    """A score from other programs than the task's own would mean nothing."""


def _on_host(name: str) -> str | None:
    return shutil.which(name, path=SYSTEM_PATH)


def _inspects_variables() -> Iterator[object]:
    """Inspect does not tell a provider which configuration it has dropped. Its call stack does."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # The caller's own variables may hold other tasks.
        if frame.f_globals.get("__name__", "").startswith("inspect_ai."):
            yield from frame.f_locals.values()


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
    """For a sample that is about to get the host's programs."""
    for value in _inspects_variables():
        if isinstance(value, Task | Sample) and (config := _own_config(value)) is not None:
            raise UnsupportedEnvironment(
                f"Inspect has dropped the task's own environment ({config!s:.200}). It passes "
                f"on a Dockerfile or a file named like compose.yaml if you {USE_THE_VARIABLE}. "
                f"For any other, {USE_AN_IMAGE}"
            )


def refuse_dropped_policy() -> None:
    """A sample's Compose file takes the place of the policy in `--sandbox cordon:POLICY`."""
    for value in _inspects_variables():
        if not isinstance(value, SandboxEnvironmentSpec) or value.type != "cordon":
            continue
        if value.config is not None and not is_for_docker(value.config):
            raise UnsupportedEnvironment(
                f"Inspect has dropped the policy {value.config} for the sample's own "
                f"environment; {USE_THE_VARIABLE}"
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
