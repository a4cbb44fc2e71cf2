"""A command that goes on while its caller does other things."""

import errno
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from . import _log, _words
from ._bell import Bell
from ._program import Call, Program, Stream
from ._results import Error, Json, Result, error_of, has_own_ending, result_of
from ._steps import Steps, Wait, deadline_after, drive
from ._words import Argv, SpawnOptions

DEFAULT_CAPTURE, MAX_CAPTURE = 1 << 20, 64 << 20
KILL_SECONDS, KILL_POLL_SECONDS = 10, 0.01


@dataclass(frozen=True, kw_only=True)
class Output:
    """What a process has written since the last read. `truncated` if its start was dropped."""

    stdout: bytes
    stderr: bytes
    truncated: bool


class _Tail:
    def __init__(self, size: int) -> None:
        self.size, self.kept, self.total, self.unread = size, bytearray(), 0, 0

    def add(self, chunk: bytes) -> None:
        self.kept += chunk
        del self.kept[: -self.size]
        self.total += len(chunk)
        self.unread += len(chunk)

    def read(self) -> bytes:
        start, self.unread = max(0, len(self.kept) - self.unread), 0
        return bytes(self.kept[start:])


def _capture_of(options: SpawnOptions) -> int:
    if (capture := options.get("capture")) is None:
        return DEFAULT_CAPTURE
    if not isinstance(capture, int) or not 0 < capture <= MAX_CAPTURE:
        raise ValueError(f"capture is a number of bytes from 1 to {MAX_CAPTURE}, not {capture!r}")
    return capture


class Background:
    """One `cordon exec`. A thread drains it, or it would stall whenever nobody is waiting."""

    def __init__(
        self,
        program: Program,
        run: str,
        argv: Argv,
        options: SpawnOptions,
        explain: Callable[[Error], Error],
    ) -> None:
        words, capture = _words.spawn_words(run, argv, options), _capture_of(options)
        self.argv = tuple(map(os.fsdecode, argv))
        self._program, self._run, self._explain, self._since = program, run, explain, time.time()
        self._tails = {"stdout": _Tail(capture), "stderr": _Tail(capture)}
        self._lock, self._news, self._orders = threading.Lock(), Bell(), Bell()
        self._is_killed = False
        self._ending: Result | Exception | None = None
        # Unlike a pipe, a socket can be ended though a forked child has a copy of it.
        self._stdin, far_end = socket.socketpair()
        with far_end:
            try:
                child = program.spawn(words, far_end.fileno(), subprocess.PIPE)
            except BaseException:
                self._stdin.close()
                raise
        threading.Thread(target=self._attend, args=[child], name="cordon", daemon=True).start()

    def _attend(self, child: subprocess.Popen[bytes]) -> None:
        ending: Result | Exception
        try:
            ending = drive(self._follow(child))
        except Exception as error:
            ending = error
        with self._lock:
            self._stdin.close()
            self._ending = ending
        self._news.ring()

    def _take(self, stream: Stream, chunk: bytes) -> None:
        with self._lock:
            self._tails[stream].add(chunk)
        self._news.ring()

    def _follow(self, child: subprocess.Popen[bytes]) -> Steps[Result]:
        following = self._program.follow(child, on_output=self._take)
        call = yield from self._orders.unless(lambda: self._is_killed, following)
        if call is None:
            fields = yield from self._await_kill(child.pid)
        else:
            fields = yield from _log.ending(self._program, self._run, call, self._since)
        stdout, stderr = self._tails.values()
        result = replace(
            result_of(fields),
            stdout=bytes(stdout.kept),
            stderr=bytes(stderr.kept),
            truncated=max(stdout.total, stderr.total) > stdout.size,
        )
        if call is not None and not has_own_ending(result):
            raise self._explain(error_of(result))
        return result

    def _await_kill(self, caller: int) -> Steps[Json]:
        """cordon kills the tree after the hang-up, and until then would refuse an export."""
        hung_up = Call(caller, _log.FIRST_SHARED_STATUS, b"", b"")
        deadline = time.monotonic() + KILL_SECONDS
        while time.monotonic() < deadline:
            fields = yield from _log.ending(self._program, self._run, hung_up, self._since)
            if fields["outcome"] != "lost":
                break
            yield Wait([], deadline=deadline_after(KILL_POLL_SECONDS))
        if fields["outcome"] in ("ok", "failed"):
            return fields
        reason = "it was killed"
        return {"id": self._run, "outcome": "stopped", "reason": reason, "signal": signal.SIGKILL}

    def has_ended(self) -> bool:
        return self._ending is not None

    def kept(self, stream: Stream) -> bytes:
        with self._lock:
            return bytes(self._tails[stream].kept)

    def poll(self) -> Result | None:
        if isinstance(self._ending, Exception):
            raise self._ending.with_traceback(None)
        return self._ending

    def wait(self, timeout: float | None) -> Steps[Result]:
        yield from self._news.until(self.has_ended, deadline_after(timeout))
        if (result := self.poll()) is None:
            raise TimeoutError(f"the process is still running after {timeout} seconds")
        return result

    def read(self, timeout: float | None) -> Steps[Output]:
        stdout, stderr = self._tails.values()
        yield from self._news.until(
            lambda: stdout.unread + stderr.unread > 0 or self.has_ended(), deadline_after(timeout)
        )
        with self._lock:
            truncated = max(stdout.unread, stderr.unread) > stdout.size
            return Output(stdout=stdout.read(), stderr=stderr.read(), truncated=truncated)

    def write(self, content: bytes | str, timeout: float | None) -> Steps[None]:
        unsent = memoryview(content.encode() if isinstance(content, str) else content).cast("B")
        deadline = deadline_after(timeout)
        closed = BrokenPipeError(errno.EPIPE, "the process has ended, or its stdin is closed")
        with self._lock:
            if self.has_ended():
                raise closed
            # The thread closes the original when the process ends.
            stdin = self._stdin.dup()
        with stdin:
            while unsent:
                try:
                    unsent = unsent[stdin.send(unsent, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL) :]
                except ConnectionError:
                    raise closed from None
                except BlockingIOError:
                    if deadline is not None and time.monotonic() >= deadline:
                        raise TimeoutError(f"{len(unsent)} bytes were not taken in time") from None
                    yield Wait([], [stdin.fileno()], deadline)

    def close_stdin(self) -> None:
        with self._lock, suppress(OSError):
            self._stdin.shutdown(socket.SHUT_WR)

    def hang_up(self) -> None:
        self._is_killed = True
        self._orders.ring()

    def kill(self) -> Steps[None]:
        self.hang_up()
        yield from self._news.until(self.has_ended)
