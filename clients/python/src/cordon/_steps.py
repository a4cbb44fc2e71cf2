"""Work is written once, as a generator that yields what it waits for. Two drivers wait."""

import asyncio
import select
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
# poll() takes no more than 24 days.
LONGEST_WAIT = 86400.0


class Wait(NamedTuple):
    """Until any of these descriptors is ready, or the monotonic clock reaches the deadline."""

    readers: Sequence[int]
    writers: Sequence[int] = ()
    deadline: float | None = None

    @property
    def seconds(self) -> float | None:
        if self.deadline is None:
            return None
        return min(max(0, self.deadline - time.monotonic()), LONGEST_WAIT)


Steps = Generator[Wait, None, T]


def deadline_after(timeout: float | None) -> float | None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout is a number of seconds from 0 up, not {timeout!r}")
    return None if timeout is None else time.monotonic() + timeout


class Stepper(Generic[T]):
    """Iterates over what the steps wait for, and then has their value."""

    value: T

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps

    def __iter__(self) -> Iterator[Wait]:
        self.value = yield from self._steps


def drive(steps: Steps[T]) -> T:
    with closing(steps):
        for wait in (stepper := Stepper(steps)):
            poll = select.poll()
            for fd in wait.readers:
                poll.register(fd, select.POLLIN)
            for fd in wait.writers:
                poll.register(fd, select.POLLOUT)
            poll.poll(None if (seconds := wait.seconds) is None else seconds * 1000)
    return stepper.value


async def drive_async(steps: Steps[T]) -> T:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with closing(steps):
        for wait in (stepper := Stepper(steps)):
            ready.clear()
            timer = (
                None if (seconds := wait.seconds) is None else loop.call_later(seconds, ready.set)
            )
            try:
                for fd in wait.readers:
                    loop.add_reader(fd, ready.set)
                for fd in wait.writers:
                    loop.add_writer(fd, ready.set)
                await ready.wait()
            finally:
                if timer:
                    timer.cancel()
                for fd in wait.readers:
                    loop.remove_reader(fd)
                for fd in wait.writers:
                    loop.remove_writer(fd)
    return stepper.value
