"""Work is written once, as a generator that yields what it waits for. Two drivers wait."""

import asyncio
import select
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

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


def drive(steps: Steps[T]) -> T:
    with closing(steps):
        while True:
            try:
                wait = next(steps)
            except StopIteration as end:
                value: T = end.value
                return value
            poll = select.poll()
            for fd in wait.readers:
                poll.register(fd, select.POLLIN)
            for fd in wait.writers:
                poll.register(fd, select.POLLOUT)
            poll.poll(None if (seconds := wait.seconds) is None else seconds * 1000)


async def drive_async(steps: Steps[T]) -> T:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with closing(steps):
        while True:
            try:
                wait = next(steps)
            except StopIteration as end:
                value: T = end.value
                return value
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
