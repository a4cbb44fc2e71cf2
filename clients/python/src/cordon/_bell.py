"""Lets steps wait for what another thread does, under either driver."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from ._steps import Stepper, Steps, Wait

T = TypeVar("T")


class Bell:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: set[int] = set()

    def ring(self) -> None:
        with self._lock:
            for listener in self._listeners:
                os.eventfd_write(listener, 1)

    @contextmanager
    def _listening(self) -> Iterator[int]:
        # asyncio has room for only one waiter on a descriptor.
        listener = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            with self._lock:
                self._listeners.add(listener)
            yield listener
        finally:
            with self._lock:
                self._listeners.discard(listener)
            os.close(listener)

    def until(self, holds: Callable[[], bool], deadline: float | None = None) -> Steps[bool]:
        """False if the deadline came first."""
        with self._listening() as listener:
            while not holds():
                if deadline is not None and time.monotonic() >= deadline:
                    return False
                yield Wait([listener], deadline=deadline)
                with suppress(BlockingIOError):
                    os.eventfd_read(listener)
        return True

    def unless(self, holds: Callable[[], bool], steps: Steps[T]) -> Steps[T | None]:
        """Runs the steps, but abandons them once the condition holds. It must then stay true."""
        with self._listening() as listener, closing(steps):
            for wait in (stepper := Stepper(steps)):
                if not holds():
                    yield wait._replace(readers=[*wait.readers, listener])
                if holds():
                    return None
        return stepper.value
