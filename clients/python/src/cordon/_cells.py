"""An interpreter's answer as a value. A cell can forge it, so it is checked, and only ever data."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ._results import Change, Denial, Error, Result

LIMITS = {"output": 1 << 20, "text": 1 << 16, "images": 32, "image_bytes": 16 << 20, "grace": 2}
LONGEST_ANSWER = 20 << 20
PNG = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">cI")
# Each letter's name, how often it may come, and its most bytes in all.
FIELDS = {
    b"o": ("stdout", 1, LIMITS["output"]),
    b"e": ("stderr", 1, LIMITS["output"]),
    b"v": ("value", 1, LIMITS["text"]),
    b"n": ("type", 1, LIMITS["text"]),
    b"m": ("message", 1, LIMITS["text"]),
    b"t": ("traceback", 1, LIMITS["text"]),
    b"i": ("image", LIMITS["images"], LIMITS["image_bytes"]),
    b"c": ("cut", 3, 0),
    b"l": ("late", 1, 0),
    b"k": ("killed", 1, 0),
    b"x": ("status", 1, 4),
    b".": ("end", 1, 0),
}


@dataclass(frozen=True, kw_only=True)
class CellError:
    """The exception that ended a cell."""

    type: str
    message: str
    traceback: str


@dataclass(frozen=True, kw_only=True)
class Cell:
    """What a cell gave. `value` is the repr of its final expression, and `images` are PNGs."""

    stdout: str
    stderr: str
    value: str | None
    error: CellError | None
    images: tuple[bytes, ...]
    timed_out: bool
    truncated: bool
    changes: tuple[Change, ...] | None
    denied: tuple[Denial, ...]


class InterpreterDied(Error):
    """The interpreter is gone, with its state. `cell` has its last output, if that is known."""

    def __init__(self, message: str, cell: Cell | None = None) -> None:
        super().__init__(message)
        self.cell = cell


def _malformed(what: str) -> InterpreterDied:
    return InterpreterDied(f"the interpreter's answer is malformed: {what}")


def _split(answer: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at + HEADER.size <= len(answer):
        letter, size = HEADER.unpack_from(answer, at)
        at += HEADER.size + size
        yield letter, answer[at - size : at]
    if at != len(answer):
        raise _malformed("it is cut short")


def _fields_of(answer: bytes) -> dict[str, list[bytes]]:
    found: dict[str, list[bytes]] = {}
    for letter, content in _split(answer):
        if letter not in FIELDS:
            raise _malformed("it has an unknown field")
        name, count, size = FIELDS[letter]
        found.setdefault(name, []).append(content)
        if len(found[name]) > count or sum(map(len, found[name])) > size:
            raise _malformed(f"its {name} is over the limit")
    if "end" not in found:
        raise _malformed("it is cut short")
    if not all(image.startswith(PNG) for image in found.get("image", ())):
        raise _malformed("an image is no PNG")
    return found


def _death(status: bytes) -> str:
    if not status.removeprefix(b"-").isdigit():
        raise _malformed("its status is no number")
    how = f"signal {-int(status)}" if int(status) < 0 else f"status {int(status)}"
    return f"the interpreter ended with {how}"


def cell_of(result: Result) -> Cell:
    if result.truncated:
        raise _malformed("it is too long")
    if not result.stdout:
        raise InterpreterDied("the interpreter is gone: it was closed, or killed from inside")
    found = _fields_of(result.stdout)

    def text(name: str) -> str:
        return b"".join(found.get(name, ())).decode(errors="replace")

    error = CellError(type=text("type"), message=text("message"), traceback=text("traceback"))
    cell = Cell(
        stdout=text("stdout"),
        stderr=text("stderr"),
        value=text("value") if "value" in found else None,
        error=error if "type" in found else None,
        images=tuple(found.get("image", ())),
        timed_out="late" in found,
        truncated="cut" in found,
        changes=result.changes,
        denied=result.denied,
    )
    if "killed" in found:
        raise InterpreterDied(
            "the interpreter was killed, since a cell ignored its interrupt", cell
        )
    if "status" in found:
        raise InterpreterDied(_death(found["status"][0]), cell)
    return cell
