"""cordon's JSON as values and exceptions."""

import base64
import errno
import os
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Change:
    """A file of the workspace that was "added", "modified" or "deleted"."""

    path: str
    kind: str
    held: bool


@dataclass(frozen=True, kw_only=True)
class Undone:
    """A file of the host that an undo has "restored" or "removed"."""

    path: str
    action: str


@dataclass(frozen=True, kw_only=True)
class Denial:
    """Something that the policy did not allow, such as a connection to a host."""

    capability: str
    target: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a command ended. The fields are those of `cordon exec --json`."""

    id: str | None
    outcome: str
    limit: str | None
    reason: str | None
    exit_code: int | None
    signal: int | None
    stdout: bytes
    stderr: bytes
    truncated: bool
    changes: tuple[Change, ...] | None
    denied: tuple[Denial, ...]
    notices: tuple[str, ...]


class Error(Exception):
    """The base of the others. By itself: cordon broke, or the sandbox was stopped."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class Refused(Error):
    """Nothing ran: the policy is wrong, a protection is missing, or the sandbox has ended."""


class Denied(Error):
    """A rule, a budget or a person said no."""


class LimitReached(Error):
    """A limit ended the command. `result.limit` names it."""


class TimedOut(LimitReached):
    """The time ran out, the command's or the sandbox's."""


def _exact(fields: Json, name: str) -> bytes:
    encoded = fields.get(f"{name}_base64")
    return base64.b64decode(encoded) if encoded else (fields.get(name) or "").encode()


def change_of(fields: Json) -> Change:
    path = os.fsdecode(_exact(fields, "path"))
    return Change(path=path, kind=fields["kind"], held=bool(fields["held"]))


def undone_of(fields: Json) -> Undone:
    return Undone(path=os.fsdecode(_exact(fields, "path")), action=fields["action"])


def result_of(fields: Json) -> Result:
    changes = fields.get("changes")
    return Result(
        id=fields.get("id"),
        outcome=fields["outcome"],
        limit=fields.get("limit"),
        reason=fields.get("reason"),
        exit_code=fields.get("exit_code"),
        signal=fields.get("signal"),
        stdout=_exact(fields, "stdout"),
        stderr=_exact(fields, "stderr"),
        truncated=fields.get("truncated", False),
        changes=None if changes is None else tuple(map(change_of, changes)),
        denied=tuple(
            Denial(capability=item["capability"], target=item["target"], count=item["count"])
            for item in fields.get("denied", ())
        ),
        notices=tuple(fields.get("notices", ())),
    )


def error_of(result: Result) -> Error:
    kinds = {"refused": Refused, "denied": Denied, "limit": LimitReached}
    kind = TimedOut if result.limit == "timeout" else kinds.get(result.outcome, Error)
    return kind(result.reason or f"the outcome was {result.outcome}", result)


def has_own_ending(result: Result) -> bool:
    return result.outcome in ("ok", "failed", "signalled")


def accept(fields: Json) -> Result:
    """The result of a command that came to its own end. Any other raises."""
    result = result_of(fields)
    if not has_own_ending(result):
        raise error_of(result)
    return result


def file_error(message: str, path: str) -> OSError:
    """`cordon cp` has no JSON, so only the end of its message says what is wrong with a file."""
    endings = {f": {os.strerror(code)}": code for code in errno.errorcode} | {
        " is a folder": errno.EISDIR,
        " hidden or closed": errno.EACCES,
        " hidden or protected": errno.EACCES,
    }
    for ending, code in endings.items():
        if message.endswith(ending):
            return OSError(code, os.strerror(code), path)
    return OSError(errno.EIO, message, path)
