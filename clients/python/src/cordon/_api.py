"""The blocking and the async face of a session."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar, Unpack, cast

from . import _runs, _setup
from ._handles import AsyncInterpreter, AsyncProcess, Interpreter, Process
from ._program import Program
from ._results import Change, Result, Undone
from ._runs import RunInfo
from ._session import Session
from ._steps import Steps, drive, drive_async
from ._words import (
    Argv,
    ExecOptions,
    Options,
    Path,
    PolicyOptions,
    RunOptions,
    SpawnOptions,
    StartOptions,
    Where,
    fork_options,
)

P = TypeVar("P", Process, AsyncProcess)


class _Base(Generic[P]):
    def __init__(self, **options: Unpack[Options]) -> None:
        self._session = Session(options)
        self._processes: list[P] = []
        self._starter: Callable[[Session], Steps[None]] = Session.start

    @property
    def id(self) -> str:
        """The run's id, for `cordon logs` and the other commands."""
        return self._session.id

    @property
    def processes(self) -> list[P]:
        """What `spawn` has returned, oldest first, running or not."""
        return list(self._processes)

    @classmethod
    def attach(cls, run: str, *, program: Path | None = None) -> Self:
        """A live sandbox, by its id or name, for a `with` block that leaves it running."""
        sandbox = cls(program=program)
        sandbox._session.aim_at(run)
        return sandbox

    def fork(self, **options: Unpack[Options]) -> Self:
        """A new sandbox with this one's options, on a copy of its view, for a `with` block."""
        fork = type(self)(**fork_options(self.id, self._session.heritage, options))
        if options.get("program") is None:
            # Its variables say where this run's state is.
            fork._session.program = self._session.program
        return fork


class Sandbox(_Base[Process]):
    """A sandbox that lasts for a `with` block. By default: gVisor, and an empty workspace."""

    def __enter__(self) -> Self:
        self._session.claim()
        try:
            drive(self._starter(self._session))
        except BaseException:
            drive(self._session.stop(is_raising=True))
            raise
        return self

    def __exit__(self, raised: object = None, *_: object) -> None:
        drive(self._session.stop(is_raising=raised is not None))

    def exec(self, argv: Argv, **options: Unpack[ExecOptions]) -> Result:
        """Runs a command, with no shell. Its own failure is a result, and not an exception."""
        return drive(self._session.exec(argv, options))

    def spawn(self, argv: Argv, **options: Unpack[SpawnOptions]) -> Process:
        """Starts a command in the background, and returns at once."""
        process = Process(self._session.spawn(argv, options))
        self._processes.append(process)
        return process

    def interpreter(self, python: Path = "python3", **options: Unpack[StartOptions]) -> Interpreter:
        """Starts a Python interpreter that keeps its state between cells."""
        return Interpreter(drive(self._session.interpreter(python, options)))

    def read(self, path: Path, size: int | None = None, **where: Unpack[Where]) -> bytes:
        """A file's content, or at most its first `size` bytes."""
        return drive(self._session.read(path, size, where))

    def write(self, path: Path, content: bytes | str, **where: Unpack[Where]) -> None:
        """Replaces a file whole, and makes the folders above it."""
        drive(self._session.write(path, content, where))

    def upload(self, source: Path, target: Path, **where: Unpack[Where]) -> None:
        """Copies a file or a folder in, as `cordon cp` does."""
        drive(self._session.upload(source, target, where))

    def download(
        self, source: Path, target: Path, *, held: bool = False, **where: Unpack[Where]
    ) -> None:
        """Copies one out. Files that the host could execute come only with `held`."""
        drive(self._session.download(source, target, held, where))

    def commit(self, label: str | None = None) -> str:
        """Stores the writable root as a new image, and returns its digest."""
        return drive(self._session.commit(label))

    def changes(self) -> list[Change]:
        """What has changed in the workspace, and is not yet exported."""
        return drive(self._session.changes())

    def export(self, to: Path | None = None, *, held: bool = False) -> list[Change]:
        """Applies the changes to the workspace, or copies them to a folder. Lists what went."""
        return drive(self._session.export(to, held))

    def undo(self, *paths: Path) -> list[Undone]:
        """Puts back what was exported or applied. The same call again takes the undo back."""
        return drive(self._session.undo(paths))

    def stop(self) -> None:
        """Ends the sandbox now, even one that was only attached to."""
        drive(self._session.shut_down())


class AsyncSandbox(_Base[AsyncProcess]):
    """`Sandbox` for asyncio. Cancelling a call ends its command."""

    async def __aenter__(self) -> Self:
        self._session.claim()
        try:
            await drive_async(self._starter(self._session))
        except BaseException:
            await drive_async(self._session.stop(is_raising=True))
            raise
        return self

    async def __aexit__(self, raised: object = None, *_: object) -> None:
        await drive_async(self._session.stop(is_raising=raised is not None))

    async def exec(self, argv: Argv, **options: Unpack[ExecOptions]) -> Result:
        return await drive_async(self._session.exec(argv, options))

    async def spawn(self, argv: Argv, **options: Unpack[SpawnOptions]) -> AsyncProcess:
        process = AsyncProcess(self._session.spawn(argv, options))
        self._processes.append(process)
        return process

    async def interpreter(
        self, python: Path = "python3", **options: Unpack[StartOptions]
    ) -> AsyncInterpreter:
        return AsyncInterpreter(await drive_async(self._session.interpreter(python, options)))

    async def read(self, path: Path, size: int | None = None, **where: Unpack[Where]) -> bytes:
        return await drive_async(self._session.read(path, size, where))

    async def write(self, path: Path, content: bytes | str, **where: Unpack[Where]) -> None:
        await drive_async(self._session.write(path, content, where))

    async def upload(self, source: Path, target: Path, **where: Unpack[Where]) -> None:
        await drive_async(self._session.upload(source, target, where))

    async def download(
        self, source: Path, target: Path, *, held: bool = False, **where: Unpack[Where]
    ) -> None:
        await drive_async(self._session.download(source, target, held, where))

    async def commit(self, label: str | None = None) -> str:
        return await drive_async(self._session.commit(label))

    async def changes(self) -> list[Change]:
        return await drive_async(self._session.changes())

    async def export(self, to: Path | None = None, *, held: bool = False) -> list[Change]:
        return await drive_async(self._session.export(to, held))

    async def undo(self, *paths: Path) -> list[Undone]:
        return await drive_async(self._session.undo(paths))

    async def stop(self) -> None:
        await drive_async(self._session.shut_down())


def _split(options: RunOptions) -> tuple[Options, ExecOptions]:
    # Without a writable root, only the whole sandbox can have another user.
    names = ExecOptions.__optional_keys__ - (set() if options.get("peer") else {"user"})
    command = {name: value for name, value in options.items() if name in names}
    sandbox = {name: value for name, value in options.items() if name not in command}
    return cast(Options, sandbox), cast(ExecOptions, command)


def run(argv: Argv, **options: Unpack[RunOptions]) -> Result:
    """Runs one command in a fresh sandbox. Takes the options of `Sandbox` and of `exec`."""
    # `cordon run` has no lifeline, so it would outlive a caller that crashed.
    for_sandbox, for_command = _split(options)
    with Sandbox(**for_sandbox) as sandbox:
        return sandbox.exec(argv, **for_command)


async def run_async(argv: Argv, **options: Unpack[RunOptions]) -> Result:
    """`run` for asyncio."""
    for_sandbox, for_command = _split(options)
    async with AsyncSandbox(**for_sandbox) as sandbox:
        return await sandbox.exec(argv, **for_command)


def sandboxes(*, ended: bool = False, program: Path | None = None) -> list[RunInfo]:
    """The live sandboxes, oldest first, and with `ended` the runs that are over too."""
    return drive(_runs.listed(Program(program), ended))


async def sandboxes_async(*, ended: bool = False, program: Path | None = None) -> list[RunInfo]:
    """`sandboxes` for asyncio."""
    return await drive_async(_runs.listed(Program(program), ended))


def prepare(file: Path, **options: Unpack[PolicyOptions]) -> None:
    """Pulls and builds what a Compose file or a Dockerfile needs. No step waits for approval."""
    drive(_setup.prepare(file, options))


async def prepare_async(file: Path, **options: Unpack[PolicyOptions]) -> None:
    """`prepare` for asyncio."""
    await drive_async(_setup.prepare(file, options))
