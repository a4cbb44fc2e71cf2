"""The sandbox provider "cordon" for Inspect, which finds it through an entry point."""

import errno
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal, overload

import anyio
from inspect_ai.log._samples import sample_active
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
from inspect_ai.util._sandbox.environment import sandbox_prebuilt

from . import AsyncSandbox, Denied, Error, LimitReached, Result, TimedOut, _harness, _setup
from . import _inspect_environment as environment
from ._compose import Project
from ._inspect_project import is_for_docker, project_of, uses_metadata
from ._lifetime import Lifetime
from ._results import Json
from ._steps import drive_async
from ._words import Options, Where, has_policy

ALIASES_AT = "/opt/inspect/bin"


class EnvironmentLost(RuntimeError):
    """The sandbox or a peer has ended. Inspect would show its own error to the model, and score."""


def _both_streams(result: Result | None) -> str | None:
    return _harness.text(result.stdout + result.stderr) if result else None


@contextmanager
def _making() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise environment.UnsupportedEnvironment(_harness.whole_message(error)) from error


async def _prepare(project: Project, *, is_shown: bool) -> None:
    def show(_: object, chunk: bytes) -> None:
        if is_shown:
            print(_harness.text(chunk), end="", file=sys.stderr, flush=True)

    if not sandbox_prebuilt():
        await _harness.prepare_if_allowed(project, _harness.policy_options(None), show)


def _run_name(task_name: str) -> str:
    active = sample_active()
    return _harness.run_name(task_name, *([active.sample.id, active.epoch] if active else []))


@sandboxenv(name="cordon")
class CordonEnvironment(SandboxEnvironment):
    def __init__(
        self,
        lifetime: Lifetime,
        *,
        peer: str | None = None,
        has_image: bool = True,
        only_user: str | None = None,
    ) -> None:
        super().__init__()
        self._lifetime, self._peer = lifetime, peer
        self._has_image, self._only_user = has_image, only_user

    @classmethod
    def config_files(cls) -> list[str]:
        return environment.DOCKER_FILES

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        if is_for_docker(config):
            with _making():
                if not uses_metadata(config):
                    await _prepare(project_of(config, {})[0], is_shown=True)
        elif not isinstance(config, str | None):
            raise environment.UnsupportedEnvironment(
                f"cordon cannot run a {type(config).__name__}; {environment.USE_AN_IMAGE}"
            )
        elif not has_policy({"policy": config}):
            environment.require_programs()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        with _making():
            if is_for_docker(config):
                return await cls._from_project(_run_name(task_name), config, metadata)
            assert isinstance(config, str | None)
            return await cls._from_policy(_run_name(task_name), config)

    @classmethod
    async def _from_project(
        cls, name: str, config: object, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        environment.refuse_dropped_policy()
        project, service = project_of(config, metadata)
        if uses_metadata(config):
            await _prepare(project, is_shown=False)
        granted = _harness.policy_options(None)
        options: Options = {**granted, "name": name, "compose": project.file, "service": service}
        with _harness.giving_the_command(project, granted):
            policy = await drive_async(_setup.checked_policy(options))
        return await cls._start(AsyncSandbox(**options), service, policy)

    @classmethod
    async def _from_policy(cls, name: str, file: str | None) -> dict[str, SandboxEnvironment]:
        options: Options = {**_harness.policy_options(file), "name": name}
        policy = await drive_async(_setup.checked_policy(options)) if has_policy(options) else {}
        sandbox = AsyncSandbox(**options)
        if not policy.get("image", {}).get("digest"):
            environment.refuse_dropped_config()
            sandbox._session.add_programs(environment.alias_folder().name, ALIASES_AT)
        return await cls._start(sandbox, "default", policy)

    @classmethod
    async def _start(
        cls, sandbox: AsyncSandbox, name: str, policy: Json
    ) -> dict[str, SandboxEnvironment]:
        """The sandbox comes first, and then each peer that still runs."""
        image, peers = policy.get("image", {}), policy.get("peers", {})
        lifetime = Lifetime(await sandbox.__aenter__(), bool(peers), EnvironmentLost)
        only_user = None if image.get("writable") else policy.get("user") or "sandbox"
        own = cls(lifetime, has_image=bool(image.get("digest")), only_user=only_user)
        environments: dict[str, SandboxEnvironment] = {name: own}
        for peer, keys in peers.items():
            if not keys.get("once"):
                environments.setdefault(peer, cls(lifetime, peer=peer))
        return environments

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        lifetime = next(iter(environments.values())).as_type(cls)._lifetime
        with anyio.CancelScope(shield=True):
            await lifetime.stop(is_quiet=interrupted)

    def _where(self, user: str | None) -> Where:
        if user is not None and self._only_user not in (None, user):
            raise SandboxUserUnsupportedError(
                f"without a writable root, cordon runs everything as {self._only_user!r}, "
                f"never as {user!r}"
            )
        return {"user": None if self._only_user else user, "peer": self._peer}

    @asynccontextmanager
    async def _inspects_errors(self) -> AsyncIterator[AsyncSandbox]:
        """Inspect shows its own errors to the model. Any other ends the sample."""
        try:
            async with self._lifetime.call() as sandbox:
                yield sandbox
        except Denied as error:
            raise PermissionError(errno.EACCES, str(error)) from error
        except TimedOut as error:
            output = _both_streams(error.result)
            raise SandboxTimeoutError(str(error), output, reason="command") from error
        except Error as error:
            if str(error).startswith("there is no user"):
                raise SandboxUserUnsupportedError(str(error)) from error
            raise SandboxUnavailableError(str(error)) from error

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
        where = self._where(user or None)
        capture = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _harness.LARGEST_CAPTURE)
        async with self._inspects_errors() as sandbox:
            try:
                result = await sandbox.exec(
                    cmd, input=input, cwd=cwd, env=env, timeout=timeout, capture=capture, **where
                )
            except LimitReached as error:
                if not error.result or error.result.limit not in ("input", "output"):
                    raise
                result = error.result
        if result.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, _both_streams(result))
        # A command's own 126 comes with no reason.
        if result.exit_code == 126 and (result.reason or "").startswith("cannot execute"):
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        status, stderr = _harness.exit_status(result), _harness.stderr_of(result)
        if status == 127 and not self._has_image:
            environment.refuse_missing_program(cmd[0], stderr)
        return ExecResult(status == 0, status, _harness.text(result.stdout), stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        async with self._inspects_errors() as sandbox:
            await sandbox.write(file, contents, **self._where(user))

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
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        async with self._inspects_errors() as sandbox:
            content = await sandbox.read(file, most + 1, **self._where(user))
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    def default_polling_interval(self) -> float:
        return 0.2
