"""One call of the cordon program."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Literal

from ._results import Error, Refused
from ._steps import Steps, Wait
from ._words import Path

Stream = Literal["stdout", "stderr"]
CHUNK = 1 << 16


class Enough(Exception):
    """Raised by an `on_output` that has what it wants, to end the call."""


@dataclass(frozen=True)
class Call:
    pid: int
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def message(self) -> str:
        return last_words(self.stderr, self.status)


def messages(stderr: bytes) -> list[str]:
    lines = stderr.decode(errors="replace").split("\n")
    return [line.removeprefix("cordon: ") for line in lines if line.startswith("cordon: ")]


def last_words(stderr: bytes, status: int) -> str:
    said = messages(stderr)
    return said[-1] if said else f"cordon ended with status {status}"


class Program:
    """Keeps the variables that it was made with, since they say where a sandbox's state is."""

    def __init__(self, name: Path | None) -> None:
        name = "cordon" if name is None else os.fspath(name)
        found = shutil.which(name)
        if not found:
            raise Refused(f"cannot find the program {name}; put it on the PATH, or pass program=")
        self.path, self.env = os.path.abspath(found), dict(os.environ)
        if self.env.get("CORDON_STATE"):
            self.env["CORDON_STATE"] = os.path.abspath(self.env["CORDON_STATE"])

    def spawn(
        self, words: Sequence[str], stdin: int, stderr: int | IO[bytes]
    ) -> subprocess.Popen[bytes]:
        try:
            # In a session of its own it gets no Ctrl-C, and asks nothing at the caller's terminal.
            return subprocess.Popen(
                [self.path, *words],
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=self.env,
                start_new_session=True,
            )
        except OSError as error:
            raise Refused(f"cannot start {self.path}: {error.strerror}") from error

    def call(
        self,
        words: Sequence[str],
        input: bytes | str | None = None,
        on_output: Callable[[Stream, bytes], object] | None = None,
    ) -> Steps[Call]:
        unsent = memoryview(input.encode() if isinstance(input, str) else input or b"").cast("B")
        stdin = subprocess.PIPE if unsent else subprocess.DEVNULL
        process = self.spawn(words, stdin, subprocess.PIPE)
        return (yield from self.follow(process, unsent, on_output))

    @staticmethod
    def follow(
        process: subprocess.Popen[bytes],
        unsent: memoryview | bytes = b"",
        on_output: Callable[[Stream, bytes], object] | None = None,
    ) -> Steps[Call]:
        kept: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}

        def take(stream: Stream, chunk: bytes) -> None:
            kept[stream] += chunk
            if on_output:
                # The end may hold cordon's reason for a refusal.
                del kept[stream][:-4096]
                on_output(stream, chunk)

        with process:
            try:
                yield from _exchange(process, memoryview(unsent), take)
            except BaseException:
                # Hanging up ends the request's tree. It comes before the end of the input, so that
                # half a file is never taken for the whole.
                process.kill()
                process.wait()
                raise
            _reap(process)
        return Call(process.pid, process.returncode, bytes(kept["stdout"]), bytes(kept["stderr"]))


def _reap(process: subprocess.Popen[bytes]) -> None:
    """Popen would report success for a child that was reaped behind its back."""
    try:
        process.returncode = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
    except ChildProcessError:
        raise Error("cordon's exit status is lost: SIGCHLD is ignored, or handled") from None


def _exchange(
    process: subprocess.Popen[bytes], unsent: memoryview, take: Callable[[Stream, bytes], None]
) -> Steps[None]:
    assert process.stdout and process.stderr
    readers: dict[int, Stream] = {
        process.stdout.fileno(): "stdout",
        process.stderr.fileno(): "stderr",
    }
    writers = [process.stdin.fileno()] if process.stdin else []
    for fd in [*readers, *writers]:
        os.set_blocking(fd, False)
    while readers:
        yield Wait(list(readers), writers)
        if writers and process.stdin:
            try:
                unsent = unsent[os.write(writers[0], unsent) :]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                unsent = unsent[:0]
            if not unsent:
                process.stdin.close()
                writers = []
        for fd in list(readers):
            try:
                chunk = os.read(fd, CHUNK)
            except BlockingIOError:
                continue
            if chunk:
                take(readers[fd], chunk)
            else:
                del readers[fd]
