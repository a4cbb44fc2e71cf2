"""`cordon start --attached`, whose stdin is a lifeline: when that closes, the sandbox ends."""

import json
import os
import socket
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress

from ._program import CHUNK, Program, last_words, messages
from ._results import Error, Json, Result, error_of, result_of
from ._steps import Steps, Wait

LONGEST_NOTICES = 1 << 20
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
        self.notices: list[str] = []  # of its start, until a result has had them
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

    def spawn(self, program: Program, words: Sequence[str]) -> None:
        # Nobody reads its stderr once it is ready, and a pipe would fill.
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = program.spawn(words, self.far_end.fileno(), self.stderr)
        except BaseException:
            self.stderr.close()
            self.lifeline.close()
            raise
        finally:
            self.far_end.close()

    def _expect(self) -> Steps[Json]:
        """The next step of its start. A refusal is raised."""
        if (answer := (yield from self._next_answer())) is None:
            self.stderr.seek(0)
            said = self.stderr.read()
            yield from self.stop()
            raise Error(last_words(said, self.process.wait()))
        if "outcome" in answer:
            raise error_of(result_of(answer))
        return answer

    def _await_id(self) -> Steps[str]:
        while "id" not in (answer := (yield from self._expect())):
            pass
        self.notices = messages(os.pread(self.stderr.fileno(), LONGEST_NOTICES, 0))
        self.stderr.close()
        return str(answer["id"])

    def start(self, program: Program, words: Sequence[str]) -> Steps[str]:
        self.spawn(program, words)
        return (yield from self._await_id())

    def await_warm(self) -> Steps[None]:
        yield from self._expect()

    def take(self) -> Steps[str]:
        """Calls for one that was started with --warm, and which need not be warm yet."""
        # If it has ended, its answer says why.
        with suppress(OSError):
            self.lifeline.send(b"\n", socket.MSG_NOSIGNAL)
        return (yield from self._await_id())

    def dismiss(self) -> None:
        """The first half of `stop`, so that several can end at once."""
        with suppress(OSError):
            self.lifeline.shutdown(socket.SHUT_WR)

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
            self.stderr.close()
            with self.process.stdout:
                lifeline.shutdown(socket.SHUT_WR)
                answer = yield from self._next_answer()
                # An interrupted start has not read the id.
                while answer and "outcome" not in answer:
                    answer = yield from self._next_answer()
            yield Wait([lifeline.fileno()])
            self.process.wait()
        if answer is None:
            return Error("the sandbox's supervisor died, and left no result")
        self.ending = result_of(answer)
        return error_of(self.ending) if self.ending.outcome == "error" else None
