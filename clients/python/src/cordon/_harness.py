"""What the Inspect provider and the Harbor environment share."""

import re
import secrets
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from . import _setup
from ._compose import Project
from ._program import Stream
from ._results import Error, Refused, Result
from ._steps import drive_async
from ._words import Options, PolicyOptions, policy_file

LARGEST_CAPTURE = 64 << 20
# As with Docker, any command may run, and it is for the harness's own limits to end the work.
WITHOUT_POLICY = {"commands.builtin": False, "commands.timeout": "24h", "limits.timeout": "24h"}


def policy_options(policy: str | None) -> Options:
    file = policy_file({"policy": policy})
    return {"policy": file, "settings": dict(WITHOUT_POLICY) if file is None else {}}


def states(options: PolicyOptions, section: str, key: str) -> bool:
    """Whether the operator wrote this key. `cordon check` shows `[]` and its absence alike."""
    if (file := policy_file(options)) is None:
        return False
    try:
        policy = yaml.safe_load(Path(file).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise Refused(f"cannot read the policy {file}: {error}") from error
    stated = policy.get(section) if isinstance(policy, dict) else None
    return isinstance(stated, dict) and key in stated


async def prepare_if_allowed(
    project: Project, options: PolicyOptions, on_output: Callable[[Stream, bytes], object]
) -> None:
    if states(options, "setup", "allow"):
        steps = _setup.prepare(project.file, {**options, "workspace": project.folder}, on_output)
        await drive_async(steps)


@contextmanager
def giving_the_command(project: Project, options: PolicyOptions) -> Iterator[None]:
    """cordon's own advice lacks the options, since it did not write the file."""
    try:
        yield
    except Refused as error:
        why, is_unprepared, _ = str(error).partition("run `cordon image prepare ")
        if not is_unprepared:
            raise
        words = [str(project.file), "--yes", f"--workspace={project.folder}"]
        words += [f"--policy={file}"] if (file := policy_file(options)) else []
        words += [f"--env={name}=VALUE" for name in options.get("env") or ()]
        raise Refused(
            f"{why}run `cordon image prepare {shlex.join(words)}`. "
            "To have that done for you, state setup.allow in the policy, even as []"
        ) from error


def whole_message(error: Error) -> str:
    """A harness shows no notes."""
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def run_name(*parts: object) -> str:
    """Two sandboxes that run at once cannot share a name, so it has a random ending."""
    words = [re.sub(r"[^A-Za-z0-9_]+", "-", str(part)).strip("-_") or "x" for part in parts]
    while len(name := ".".join([*words, secrets.token_hex(3)])) > 64:
        longest = words.index(max(words, key=len))
        words[longest] = words[longest][:-1]
    return name


def text(output: bytes) -> str:
    return output.decode(errors="replace")


def exit_status(result: Result) -> int:
    """As a shell would give it."""
    status = 128 + result.signal if result.signal else result.exit_code or 0
    return status or {"limit": 124, "denied": 126, "refused": 125}.get(result.outcome, 0)


def stderr_of(result: Result) -> str:
    return text(result.stderr) + (f"cordon: {result.reason}\n" if result.reason else "")
