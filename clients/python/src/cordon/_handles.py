"""The blocking and the async face of what a sandbox hands out."""

from typing import Self

from ._background import Background, Output
from ._cells import Cell
from ._interpreter import Kernel
from ._results import Result
from ._steps import drive, drive_async


class _BaseProcess:
    def __init__(self, background: Background) -> None:
        self._background = background

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {list(self.argv)}, {'running' if self.running else 'ended'}>"
        )

    @property
    def argv(self) -> tuple[str, ...]:
        return self._background.argv

    @property
    def running(self) -> bool:
        return not self._background.has_ended()

    @property
    def stdout(self) -> bytes:
        """The last `capture` bytes so far, whether they were read or not."""
        return self._background.kept("stdout")

    @property
    def stderr(self) -> bytes:
        return self._background.kept("stderr")

    def poll(self) -> Result | None:
        """None while it runs, and then what `wait` returns or raises."""
        return self._background.poll()

    def close_stdin(self) -> None:
        """Ends its input, after what was written."""
        self._background.close_stdin()


class Process(_BaseProcess):
    """A command in the background, from `Sandbox.spawn`."""

    def read(self, timeout: float | None = 0) -> Output:
        """The output since the last read. If there is none, it waits that long for some."""
        return drive(self._background.read(timeout))

    def write(self, content: bytes | str, timeout: float | None = None) -> None:
        """Sends to its stdin, and waits while that is full."""
        drive(self._background.write(content, timeout))

    def wait(self, timeout: float | None = None) -> Result:
        """Returns or raises as `exec` does. After a `TimeoutError` the process goes on."""
        return drive(self._background.wait(timeout))

    def kill(self) -> None:
        """Kills it with all that it started, and waits for that."""
        drive(self._background.kill())


class AsyncProcess(_BaseProcess):
    """`Process` for asyncio. Cancelling a call leaves the process running."""

    async def read(self, timeout: float | None = 0) -> Output:
        return await drive_async(self._background.read(timeout))

    async def write(self, content: bytes | str, timeout: float | None = None) -> None:
        await drive_async(self._background.write(content, timeout))

    async def wait(self, timeout: float | None = None) -> Result:
        return await drive_async(self._background.wait(timeout))

    async def kill(self) -> None:
        await drive_async(self._background.kill())


class Interpreter:
    """Python in the sandbox, from `Sandbox.interpreter`. It keeps its state between cells."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, code: str, timeout: float | None = None) -> Cell:
        """Runs a cell. Its own exception, or its timeout, is a result and is not raised."""
        return drive(self._kernel.run(code, timeout))

    def close(self) -> None:
        """Kills the interpreter."""
        drive(self._kernel.close())


class AsyncInterpreter:
    """`Interpreter` for asyncio. Cancelling a call interrupts its cell."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run(self, code: str, timeout: float | None = None) -> Cell:
        return await drive_async(self._kernel.run(code, timeout))

    async def close(self) -> None:
        await drive_async(self._kernel.close())
