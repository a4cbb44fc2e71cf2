"""Gives the worker one cell at a time, collects its output, and interrupts or kills it.

It is a process of its own so that no cell can hold it up, and so that it outlives a crash.
Arguments: the socket's path, the limits as JSON, and the worker's source.
"""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress

CHUNK = 1 << 16
# The kind of message, the cell's seconds or 0, and the length of its code.
MESSAGE = struct.Struct(">cdQ")
# For the relay, before anything else: the pids of the keeper's parent, the keeper and the worker.
GREETING = struct.Struct(">III")
STALL_SECONDS = 10


def field(letter: bytes, content: bytes = b"") -> bytes:
    return struct.pack(">cI", letter, len(content)) + content


def receive(source: socket.socket, size: int) -> bytes:
    content = bytearray()
    while len(content) < size:
        if not (chunk := source.recv(min(CHUNK, size - len(content)))):
            raise ConnectionResetError
        content += chunk
    return bytes(content)


class Capture:
    """The head and the tail of what comes through a pipe."""

    def __init__(self, size: int) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.half, self.kept, self.is_cut = size // 2, bytearray(), False

    def drain(self) -> None:
        # Bounded, since a writer may never stop. No pipe holds more than this.
        with suppress(BlockingIOError):
            for _ in range(16):
                self.kept += os.read(self.reader, CHUNK)
        if len(self.kept) > 2 * self.half:
            del self.kept[self.half : -self.half]
            self.is_cut = True

    def take(self, letter: bytes) -> bytes:
        self.drain()
        fields = field(letter, bytes(self.kept)) + (field(b"c") if self.is_cut else b"")
        self.kept, self.is_cut = bytearray(), False
        return fields


class Turn:
    """A cell that was given to the worker."""

    def __init__(self, caller: socket.socket, seconds: float) -> None:
        self.caller, self.seconds = caller, seconds
        self.has_begun = self.is_abandoned = self.is_late = False
        self.interrupt_at = self.kill_at = float("inf")


class Keeper:
    def __init__(self, listener: socket.socket, limits: str, source: str) -> None:
        self.listener, self.limits = listener, json.loads(limits)
        self.path = listener.getsockname()
        self.stdout, self.stderr = Capture(self.limits["output"]), Capture(self.limits["output"])
        self.waiting: list[tuple[socket.socket, float, bytes]] = []
        self.turn: Turn | None = None
        self.is_killed = False
        # A worker's forks keep its descriptors open, so only SIGCHLD tells of its end.
        self.wakeup, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.line, far_end = socket.socketpair()
        self.line.settimeout(STALL_SECONDS)
        with far_end:
            self.worker = subprocess.Popen(
                [sys.executable, "-c", source, str(far_end.fileno()), limits],
                stdout=self.stdout.writer,
                stderr=self.stderr.writer,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )

    def signal_worker(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self.worker.pid, number)

    def kill_worker(self) -> None:
        if not self.is_killed:
            self.is_killed = True
            self.signal_worker(signal.SIGKILL)
            self.worker.wait()

    def withdraw(self) -> None:
        """A relay that finds the socket gone waits for the processes' end."""
        with suppress(FileNotFoundError):
            os.unlink(self.path)
            os.rmdir(os.path.dirname(self.path))

    def answer(self, turn: Turn, fields: bytes) -> None:
        output = self.stdout.take(b"o") + self.stderr.take(b"e")
        self.turn = None
        with turn.caller, suppress(OSError):
            turn.caller.sendall(
                output + fields + (field(b"l") if turn.is_late else b"") + field(b".")
            )

    def admit(self) -> bool:
        """False if the caller wants the interpreter closed."""
        caller = self.listener.accept()[0]
        caller.settimeout(STALL_SECONDS)
        try:
            caller.sendall(GREETING.pack(os.getppid(), os.getpid(), self.worker.pid))
            kind, seconds, size = MESSAGE.unpack(receive(caller, MESSAGE.size))
            self.waiting.append((caller, seconds, receive(caller, size)))
        except OSError:
            caller.close()
            return True
        if kind == b"q":
            # Its relay waits until this process has gone.
            caller.detach()
        return bool(kind != b"q")

    def begin_next(self) -> None:
        caller, seconds, code = self.waiting.pop(0)
        if select.select([caller], [], [], 0)[0]:
            # It gave up while it waited.
            caller.close()
            return
        self.turn = Turn(caller, seconds)
        try:
            self.line.sendall(struct.pack(">Q", len(code)) + code)
        except OSError:
            self.kill_worker()

    def hear_worker(self, turn: Turn) -> None:
        """It sends one byte once it can be interrupted, and later its fields."""
        try:
            if turn.has_begun:
                size = int.from_bytes(receive(self.line, 4), "big")
                self.answer(turn, receive(self.line, size))
                return
            receive(self.line, 1)
        except OSError:
            # It is most likely ending by itself, and then its own status says more.
            with suppress(subprocess.TimeoutExpired):
                self.worker.wait(self.limits["grace"])
            self.kill_worker()
        turn.has_begun = True
        if turn.is_abandoned or turn.seconds:
            turn.interrupt_at = time.monotonic() + (0 if turn.is_abandoned else turn.seconds)

    def watch(self, turn: Turn, ready: list[int]) -> None:
        now = time.monotonic()
        if self.line.fileno() in ready:
            self.hear_worker(turn)
        elif turn.caller.fileno() in ready:
            turn.is_abandoned = True
            turn.kill_at = min(turn.kill_at, now + STALL_SECONDS)
            if turn.has_begun and not turn.is_late:
                turn.interrupt_at = now
        elif now >= turn.kill_at:
            turn.is_late = True
            self.kill_worker()
        elif now >= turn.interrupt_at:
            turn.is_late, turn.interrupt_at = True, float("inf")
            turn.kill_at = now + self.limits["grace"]
            self.signal_worker(signal.SIGINT)

    def await_events(self) -> list[int]:
        readers = [self.listener.fileno(), self.wakeup, self.stdout.reader, self.stderr.reader]
        seconds = None
        if turn := self.turn:
            readers += [self.line.fileno(), *([] if turn.is_abandoned else [turn.caller.fileno()])]
            seconds = min(max(0, min(turn.interrupt_at, turn.kill_at) - time.monotonic()), 3600)
        return select.select(readers, [], [], seconds)[0]

    def serve(self) -> None:
        death = b""
        while True:
            while self.waiting and not self.turn:
                self.begin_next()
            if (status := self.worker.poll()) is not None:
                self.kill_worker()
                is_stubborn = self.turn and self.turn.is_late and status == -signal.SIGKILL
                death = death or (field(b"k") if is_stubborn else field(b"x", b"%d" % status))
                # It stays until someone has heard why.
                if turn := self.turn:
                    if not turn.is_abandoned:
                        self.withdraw()
                    self.answer(turn, death)
                    if not turn.is_abandoned:
                        return
                    continue
            ready = self.await_events()
            if self.wakeup in ready:
                os.read(self.wakeup, CHUNK)
            for capture in (self.stdout, self.stderr):
                if capture.reader in ready:
                    capture.drain()
            if self.turn:
                self.watch(self.turn, ready)
            if self.listener.fileno() in ready and not self.admit():
                return


def main() -> None:
    path, limits, source = sys.argv[1:]
    # Whoever can connect runs code as this user.
    os.mkdir(os.path.dirname(path), 0o700)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(256)
    nothing = os.open(os.devnull, os.O_RDWR)
    # The request ends here, so commands.timeout bounds each cell and not the interpreter's life.
    if os.fork():
        os.write(1, os.fsencode(sys.executable))
        os._exit(0)
    os.setsid()
    for fd in range(3):
        os.dup2(nothing, fd)
    keeper = Keeper(listener, limits, source)
    try:
        keeper.serve()
    finally:
        keeper.kill_worker()
        keeper.withdraw()
    os._exit(0)


if __name__ == "__main__":
    main()
