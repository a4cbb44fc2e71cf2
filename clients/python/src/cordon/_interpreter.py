"""A Python interpreter that stays in the sandbox. Each cell is a request of its own."""

import json
import math
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from importlib import resources

from . import _words
from ._cells import LIMITS, LONGEST_ANSWER, Cell, InterpreterDied, cell_of
from ._results import Error, Refused, Result
from ._steps import Steps
from ._words import Argv, ExecOptions, Path, StartOptions

# What the request gets beyond the cell's time, to start, to interrupt and to answer.
SPARE_SECONDS = 30


def _source(name: str) -> str:
    return (resources.files(__package__) / "_inside" / f"{name}.py").read_text("utf-8")


def _failure(result: Result) -> str:
    said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    status = result.exit_code if result.signal is None else 128 + result.signal
    return result.reason or f"it ended with status {status}, and said {said[:200]!r}"


class Kernel:
    def __init__(
        self,
        execute: Callable[[Argv, ExecOptions], Steps[Result]],
        python: Path,
        options: StartOptions,
    ) -> None:
        _words.check_names(options, StartOptions.__optional_keys__)
        self._execute, self._options = execute, options
        # Neither the keeper nor the relay imports anything from the workspace.
        self._python = [os.fspath(python), "-I", "-S", "-c"]
        self._path = f"/tmp/.cordon-python-{os.urandom(8).hex()}/socket"
        self._death: str | None = None
        self._is_closed = False

    def _request(self, argv: Argv, options: ExecOptions) -> Steps[Result]:
        return self._execute([*self._python, *argv], {**options, **self._options})

    def _relay(self, kind: bytes, code: bytes, timeout: float | None) -> Steps[Result]:
        message = struct.pack(">cdQ", kind, timeout or 0, len(code)) + code
        longest = timeout and timeout + SPARE_SECONDS
        options: ExecOptions = {"input": message, "capture": LONGEST_ANSWER, "timeout": longest}
        return self._request([_source("relay"), self._path], options)

    def start(self) -> Steps[None]:
        argv = [_source("keeper"), self._path, json.dumps(LIMITS), _source("worker")]
        result = yield from self._request(argv, {"capture": 4096})
        if result.outcome != "ok":
            self._is_closed = True
            raise Refused(f"cannot start the interpreter: {_failure(result)}", result)
        # A launcher such as pyenv's would take seconds for each cell on gVisor. The path comes
        # from inside, so it must end in the same name, and the rules still judge it.
        found = os.fsdecode(result.stdout)
        if (
            os.path.isabs(found)
            and found.isprintable()
            and os.path.basename(found) == self._python[0]
        ):
            self._python[0] = found

    def run(self, code: str, timeout: float | None) -> Steps[Cell]:
        if not isinstance(code, str):
            raise TypeError(f"a cell is a str, and not {type(code).__name__}")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError(f"timeout is a number of seconds above 0, not {timeout!r}")
        if self._death or self._is_closed:
            raise InterpreterDied(self._death or "the interpreter was closed")
        result = yield from self._relay(b"r", code.encode(errors="surrogatepass"), timeout)
        if result.outcome != "ok":
            raise Error(f"cannot reach the interpreter: {_failure(result)}", result)
        try:
            return cell_of(result)
        except InterpreterDied as death:
            self._death = self._death or str(death)
            raise

    def close(self) -> Steps[None]:
        if not self._is_closed:
            # A sandbox that has ended took the interpreter with it.
            with suppress(Refused):
                yield from self._relay(b"q", b"", LIMITS["grace"])
            self._is_closed = True
