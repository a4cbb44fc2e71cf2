"""Sandboxes that are started before they are needed. `cordon start --warm` holds each."""

import os
import threading
from collections import deque
from contextlib import suppress
from typing import NamedTuple, Self, Unpack

from . import _words
from ._api import AsyncSandbox, Sandbox
from ._results import Error, Refused, Result
from ._session import Session
from ._steps import Steps, drive, drive_async
from ._supervisor import Supervisor
from ._words import Argv, ExecOptions, Options

MOST_WARM = 256


class _Warm(NamedTuple):
    supervisor: Supervisor
    circumstances: object


def _umask() -> bytes:
    """os.umask would have to change it, under the feet of other threads."""
    with suppress(OSError), open("/proc/thread-self/status", "rb") as status:
        return next((line for line in status if line.startswith(b"Umask:")), b"")
    return b""


def _circumstances(session: Session) -> object:
    """What a start takes from this process, and so cordon cannot see change."""
    try:
        here = os.stat(".")
        folder = os.getcwd(), here.st_dev, here.st_ino
    except OSError:
        folder = "", 0, 0
    return session.program.path, session.program.env, session.words, folder, _umask()


class _Stock:
    """No step waits while it holds the lock, so threads and tasks can share it."""

    def __init__(self, size: int, options: Options) -> None:
        if type(size) is not int or not 0 < size <= MOST_WARM:
            raise ValueError(f"size is a number from 1 to {MOST_WARM}, not {size!r}")
        _words.check_names(options, Options.__optional_keys__ - {"name", "fork"})
        self.size, self.options = size, _words.heritage(options)
        # So that a wrong option is raised here, as by Sandbox().
        Session(self.options)
        self._lock = threading.Lock()
        self._warm: deque[_Warm] = deque()
        self._dismissed: list[Supervisor] = []
        self._owner: int | None = None
        self._is_closed = False

    def _fill(self) -> None:
        session = Session(self.options)
        with self._lock:
            while len(self._warm) < self.size and not self._is_closed:
                supervisor = Supervisor()
                supervisor.spawn(session.program, [*session.words, "--warm"])
                self._warm.append(_Warm(supervisor, _circumstances(session)))

    def check_unused(self) -> None:
        if self._owner is not None or self._is_closed:
            raise RuntimeError("a pool can be entered only once")

    def open(self) -> Steps[None]:
        self._fill()
        for warm in list(self._warm):
            yield from warm.supervisor.await_warm()
        self._owner = os.getpid()

    def start(self, session: Session) -> Steps[None]:
        """Only a start that has worked is followed by more, so a failure is not repeated."""
        if self._owner is None:
            raise RuntimeError("the pool has not started; use it in a `with` block")
        if self._is_closed:
            raise Refused("the pool is closed")
        # The warm ones, and the lock, are the parent's.
        if self._owner != os.getpid():
            return (yield from session.start())
        with self._lock:
            warm = self._warm.popleft() if self._warm else None
        if not warm:
            yield from session.start()
        elif not (yield from self._adopt(session, warm)):
            # What has outdated the oldest has most likely outdated them all.
            self._dismiss_all(warm)
            yield from session.start()
            yield from self._await_dismissed()
        # The next start will say what is wrong.
        with suppress(Error, OSError):
            self._fill()

    def _adopt(self, session: Session, warm: _Warm) -> Steps[bool]:
        if warm.circumstances == _circumstances(session):
            with suppress(Error):
                yield from session.start(warm.supervisor)
                return True
        return False

    def _dismiss_all(self, *others: _Warm) -> None:
        with self._lock:
            for warm in *others, *self._warm:
                warm.supervisor.dismiss()
                self._dismissed.append(warm.supervisor)
            self._warm.clear()

    def _await_dismissed(self) -> Steps[None]:
        while True:
            with self._lock:
                if not self._dismissed:
                    return
                supervisor = self._dismissed.pop()
            yield from supervisor.stop()

    def close(self) -> Steps[None]:
        self._is_closed = True
        if self._owner in (None, os.getpid()):
            self._dismiss_all()
            yield from self._await_dismissed()


class Pool:
    """Keeps `size` sandboxes warm for a `with` block. Takes the options of `Sandbox`."""

    def __init__(self, size: int = 1, **options: Unpack[Options]) -> None:
        self._stock = _Stock(size, options)

    def __enter__(self) -> Self:
        self._stock.check_unused()
        try:
            drive(self._stock.open())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        drive(self._stock.close())

    def sandbox(self) -> Sandbox:
        """A fresh sandbox, for a `with` block of its own."""
        sandbox = Sandbox(**self._stock.options)
        sandbox._starter = self._stock.start
        return sandbox

    def run(self, argv: Argv, **options: Unpack[ExecOptions]) -> Result:
        """Runs one command in a fresh sandbox."""
        with self.sandbox() as sandbox:
            return sandbox.exec(argv, **options)


class AsyncPool:
    """`Pool` for asyncio."""

    def __init__(self, size: int = 1, **options: Unpack[Options]) -> None:
        self._stock = _Stock(size, options)

    async def __aenter__(self) -> Self:
        self._stock.check_unused()
        try:
            await drive_async(self._stock.open())
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await drive_async(self._stock.close())

    def sandbox(self) -> AsyncSandbox:
        sandbox = AsyncSandbox(**self._stock.options)
        sandbox._starter = self._stock.start
        return sandbox

    async def run(self, argv: Argv, **options: Unpack[ExecOptions]) -> Result:
        async with self.sandbox() as sandbox:
            return await sandbox.exec(argv, **options)
