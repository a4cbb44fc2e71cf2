"""The sandbox provider "cordon" for Inspect, which finds it through an entry point."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from . import AsyncSandbox, Denied, Error, LimitReached, Result, TimedOut
from . import _inspect_environment as environment
from ._steps import drive_async
from ._words import has_policy

USER = "sandbox"
ALIASES_AT = "/opt/inspect/bin"
LARGEST_CAPTURE = 64 << 20
# As with Docker, any command may run, and it is for Inspect's own limits to end a sample.
WITHOUT_POLICY = {"commands.builtin": False, "commands.timeout": "24h", "limits.timeout": "24h"}


def _text(output: bytes) -> str:
    return output.decode(errors="replace")


def _both_streams(result: Result | None) -> str | None:
    return _text(result.stdout + result.stderr) if result else None


def _check_user(user: str | None) -> None:
    if user not in (None, USER):
        raise SandboxUserUnsupportedError(f"cordon runs everything as {USER!r}, never as {user!r}")


@contextmanager
def _inspects_errors() -> Iterator[None]:
    """Inspect shows these to the model. Any other would end the sample."""
    try:
        yield
    except Denied as error:
        raise PermissionError(errno.EACCES, str(error)) from error
    except TimedOut as error:
        output = _both_streams(error.result)
        raise SandboxTimeoutError(str(error), output, reason="command") from error
    except Error as error:
        raise SandboxUnavailableError(str(error)) from error


@sandboxenv(name="cordon")
class CordonEnvironment(SandboxEnvironment):
    def __init__(self, sandbox: AsyncSandbox, has_image: bool) -> None:
        super().__init__()
        self._cordon, self._has_image = sandbox, has_image

    @classmethod
    def config_files(cls) -> list[str]:
        """Docker's, or Inspect would run a task that has one without a word to this provider."""
        return environment.DOCKER_FILES

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        environment.refuse_docker_config(config)
        if config is None and not has_policy({}):
            environment.require_programs()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        environment.refuse_docker_config(config)
        assert isinstance(config, str | None)
        is_default = not has_policy({"policy": config})
        sandbox = AsyncSandbox(policy=config, settings=WITHOUT_POLICY if is_default else None)
        has_image = not is_default and await drive_async(sandbox._session.has_image())
        if not has_image:
            environment.refuse_dropped_config()
            sandbox._session.add_programs(environment.alias_folder().name, ALIASES_AT)
        return {"default": cls(await sandbox.__aenter__(), has_image)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await environment.as_type(cls)._cordon.__aexit__()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        capture = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, LARGEST_CAPTURE)
        with _inspects_errors():
            try:
                result = await self._cordon.exec(
                    cmd, input=input, cwd=cwd, env=env, timeout=timeout, capture=capture
                )
            except LimitReached as error:
                if isinstance(error, TimedOut) or not error.result:
                    raise
                result = error.result
        if result.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, _both_streams(result))
        # A command's own 126 comes with no reason.
        if result.exit_code == 126 and (result.reason or "").startswith("cannot execute"):
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        status = 128 + result.signal if result.signal else result.exit_code or 0
        if result.outcome == "limit":
            status = status or 124
        stderr = _text(result.stderr) + (f"cordon: {result.reason}\n" if result.reason else "")
        if status == 127 and not self._has_image:
            environment.refuse_missing_program(cmd[0], stderr)
        return ExecResult(status == 0, status, _text(result.stdout), stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _check_user(user)
        with _inspects_errors():
            await self._cordon.write(file, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        _check_user(user)
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _inspects_errors():
            content = await self._cordon.read(file, most + 1)
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    def default_polling_interval(self) -> float:
        return 0.2
