"""Work is written once, as a generator that yields what it waits for. Two drivers wait."""

import asyncio
import select
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Wait(NamedTuple):
    """Until any of these descriptors is ready."""

    readers: Sequence[int]
    writers: Sequence[int] = ()


Steps = Generator[Wait, None, T]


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
            poll.poll()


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
            try:
                for fd in wait.readers:
                    loop.add_reader(fd, ready.set)
                for fd in wait.writers:
                    loop.add_writer(fd, ready.set)
                await ready.wait()
            finally:
                for fd in wait.readers:
                    loop.remove_reader(fd)
                for fd in wait.writers:
                    loop.remove_writer(fd)
