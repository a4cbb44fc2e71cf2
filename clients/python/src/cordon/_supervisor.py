"""`cordon start --attached`, whose stdin is a lifeline: when that closes, the sandbox ends."""

import json
import os
import socket
import tempfile
import weakref
from collections.abc import Sequence

from ._program import CHUNK, Program, last_words
from ._results import Error, Json, Result, error_of, result_of
from ._steps import Steps, Wait

_lifelines: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _let_go() -> None:
    """A forked child's copy would keep a sandbox alive after its owner has died."""
    for lifeline in _lifelines:
        lifeline.close()


os.register_at_fork(after_in_child=_let_go)


class Supervisor:
    def __init__(self) -> None:
        self.lifeline, self.far_end = socket.socketpair()
        self.printed = b""
        self.ending: Result | None = None
        _lifelines.update((self.lifeline, self.far_end))

    def _next_answer(self) -> Steps[Json | None]:
        assert self.process.stdout
        while b"\n" not in self.printed:
            yield Wait([self.process.stdout.fileno()])
            if not (chunk := os.read(self.process.stdout.fileno(), CHUNK)):
                return None
            self.printed += chunk
        line, self.printed = self.printed.split(b"\n", 1)
        answer: Json = json.loads(line)
        return answer

    def start(self, program: Program, words: Sequence[str]) -> Steps[str]:
        # Nobody reads its stderr once it is ready, and a pipe would fill.
        with tempfile.TemporaryFile() as stderr:
            with self.far_end:
                self.process = program.spawn(words, self.far_end.fileno(), stderr)
            if (answer := (yield from self._next_answer())) is None:
                yield from self.stop()
                stderr.seek(0)
                raise Error(last_words(stderr.read(), self.process.wait()))
        if "outcome" in answer:
            raise error_of(result_of(answer))
        return str(answer["id"])

    def stop(self) -> Steps[Error | None]:
        """Ends the sandbox, waits until it is cleaned up, and returns what broke in it."""
        if self.lifeline.fileno() < 0:
            return None
        # A second caller finds it closed, and so cannot pull the descriptor from under the first.
        with socket.socket(fileno=self.lifeline.detach()) as lifeline:
            self.far_end.close()
            if not hasattr(self, "process"):
                return None
            assert self.process.stdout
            with self.process.stdout:
                lifeline.shutdown(socket.SHUT_WR)
                answer = yield from self._next_answer()
                # An interrupted start has not read the id.
                if answer and "outcome" not in answer:
                    answer = yield from self._next_answer()
            yield Wait([lifeline.fileno()])
            self.process.wait()
        if answer is None:
            return Error("the sandbox's supervisor died, and left no result")
        self.ending = result_of(answer)
        return error_of(self.ending) if self.ending.outcome == "error" else None
