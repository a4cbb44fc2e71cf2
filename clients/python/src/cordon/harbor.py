"""An environment for Harbor: `harbor run --env cordon.harbor:CordonEnvironment`."""

import asyncio
import fnmatch
import os
import re
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.docker import COMPOSE_BUILD_PATH, COMPOSE_PREBUILT_PATH
from harbor.environments.docker.compose_env import ComposeInfraEnvVars
from harbor.environments.options import EnvironmentOptions
from harbor.models.trial.config import ResourceMode

from . import AsyncSandbox, Error, Refused, TimedOut, _compose, _harness, _setup
from ._lifetime import Lifetime
from ._results import Json
from ._steps import drive_async
from ._words import PolicyOptions

__all__ = ["CordonEnvironment", "CordonOptions", "RuntimeRequestError"]

_MIB_IN = {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10, "TiB": 2**20}
# Older tasks mount the log folders themselves. Harbor downloads them instead.
_LOG_MOUNT = re.compile(r"\$\{?HOST_(VERIFIER_LOGS|AGENT_LOGS|ARTIFACTS)_PATH\b")


class RuntimeRequestError(RuntimeError):
    """The sandbox or a peer has ended.

    Harbor knows errors by their names. With this one it counts no reward, and may retry the trial.
    """


class CordonOptions(EnvironmentOptions):
    policy: str | None = None


def _mib(size: str) -> float:
    unit = size.lstrip("0123456789.")
    return float(size.removesuffix(unit)) * _MIB_IN[unit]


def _granted(host: str, entries: list[Any]) -> list[Any]:
    """The policy's entries, cut down to one host or wildcard of the task's."""
    found: list[Any] = []
    for entry in entries:
        target = entry if isinstance(entry, str) else entry["to"]
        name, _, ports = target.rpartition(":")
        patterns = [name[1:], f"*{name}"] if name.startswith(".") else [name]
        if any(fnmatch.fnmatchcase(host, pattern) for pattern in patterns):
            target = f"{host}:{ports}"
            found.append(target if isinstance(entry, str) else entry | {"to": target})
    if not found:
        raise Refused(f"the task needs {host}, which the policy's network.allow does not grant")
    return found


class CordonEnvironment(BaseEnvironment):
    """The service `main` is the sandbox, and the others are its peers."""

    options_model = CordonOptions
    options: CordonOptions
    _lifetime: Lifetime | None = None

    @staticmethod
    def type() -> str:
        return "cordon"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            docker_compose=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def _compose_files(self) -> list[Path]:
        own = self.environment_dir / COMPOSE_FILE_NAME
        return [*([own] if own.exists() else []), *self.extra_docker_compose_paths]

    @property
    def _uses_compose(self) -> bool:
        return bool(self._compose_files)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )
        if self._host_mounts:
            raise ValueError("cordon takes no mounts from Harbor; list them in the policy")

    def _limits(self, granted: Json) -> dict[str, float]:
        """In processors and MiB. A task can only lower the policy's."""
        cpus = self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT)
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        wishes = {"cpus": cpus, "memory": memory, "disk": self._effective_storage_mb}
        limits = {}
        for key, wish in wishes.items():
            most, unit = (granted[key], "") if key == "cpus" else (_mib(granted[key]), "MiB")
            if wish and wish > most:
                raise Refused(
                    f"the task needs limits.{key} of {wish}{unit}; the policy has {granted[key]}"
                )
            limits[key] = wish or most
        return limits

    def _network(self, options: PolicyOptions, entries: list[Any]) -> list[Any]:
        # Its tests would fail to install their tools, and that would pass for a score.
        if self._network_is_public and not _harness.states(options, "network", "allow"):
            raise Refused(
                "the task counts on the internet; list the hosts that it may reach in the "
                "network.allow of a policy, or state [] there"
            )
        if self._network_is_public:
            return entries
        hosts = self.network_policy.allowed_hosts
        return [entry for host in hosts for entry in _granted(host, entries)]

    def _project(self, force_build: bool, limits: dict[str, float]) -> _compose.Project:
        folder, image = self.environment_dir.resolve(), self.task_env_config.docker_image
        is_prebuilt = should_use_prebuilt_docker_image(
            folder, docker_image=image, force_build=force_build
        )
        document = _compose.load(COMPOSE_PREBUILT_PATH if is_prebuilt else COMPOSE_BUILD_PATH)
        # Here they bind only `main`. The policy's limits are the ceiling for every service.
        wishes = {"cpus": "${CPUS}", "memory": "${MEMORY}"}
        document["services"][MAIN_SERVICE_NAME]["deploy"] = {"resources": {"limits": wishes}}
        for file in self._compose_files:
            document = _compose.merge(document, _compose.load(file))
        main = document["services"][MAIN_SERVICE_NAME]
        if isinstance(main.get("volumes"), list):
            main["volumes"] = [v for v in main["volumes"] if not _LOG_MOUNT.search(str(v))]
        harbors = ComposeInfraEnvVars(
            main_image_name=f"hb__{self.environment_id}",
            context_dir=str(folder),
            prebuilt_image_name=image,
            cpus=limits["cpus"],
            memory=f"{int(limits['memory'])}M",
        )
        return _compose.store(_compose.substitute(document, harbors.to_env_dict()), folder)

    async def _launch(self, force_build: bool) -> Lifetime:
        options = _harness.policy_options(self.options.policy)
        # What the policy says of the services is whole only with the task's file.
        alone: Json = {"peers": {}, "self": {}, "mounts": []}
        policy = await drive_async(_setup.checked_policy({**options, "settings": alone}))
        limits = self._limits(policy["limits"])
        settings = {
            **(options["settings"] or {}),
            "network.allow": self._network(options, policy["network"]["allow"]),
            "limits.disk": f"{int(limits['disk'])}MiB",
        }
        project = await asyncio.to_thread(self._project, force_build, limits)
        # These may be secrets, so they are not in the file, and a build gets only what it names.
        env, names = self._startup_env(), re.findall(r"\$\{?(\w+)", project.file.read_text())
        options["env"] = {name: env[name] for name in env if name in names}
        await _harness.prepare_if_allowed(
            project, options, lambda _, chunk: self.logger.debug(_harness.text(chunk).rstrip())
        )
        sandbox = AsyncSandbox(
            policy=options["policy"],
            settings=settings,
            env=env,
            name=_harness.run_name(self.session_id),
            compose=project.file,
            service=MAIN_SERVICE_NAME,
        )
        with _harness.giving_the_command(project, options):
            await sandbox.__aenter__()
        self.logger.debug(f"cordon run {sandbox.id}")
        return Lifetime(sandbox, may_have_peers=True, lost=RuntimeRequestError)

    async def start(self, force_build: bool) -> None:
        try:
            self._lifetime = await self._launch(force_build)
        except Error as error:
            raise SandboxBuildFailedError(_harness.whole_message(error)) from error
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        """The root is always thrown away. The images stay in cordon's store."""
        lifetime, self._lifetime = self._lifetime, None
        if lifetime:
            await lifetime.stop()

    def _running(self) -> AbstractAsyncContextManager[AsyncSandbox]:
        if not self._lifetime:
            raise RuntimeRequestError("the sandbox is not running")
        return self._lifetime.call()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        return await self.service_exec(
            command, cwd=cwd, env=env, timeout_sec=timeout_sec, user=user
        )

    def _peer(self, service: str | None) -> str | None:
        return None if self.is_main_service(service) else service

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if not (peer := self._peer(service)):
            cwd = cwd or self.task_env_config.workdir
            env, user = self._merge_env(env), self._resolve_user(user)
        try:
            async with self._running() as sandbox:
                result = await sandbox.exec(
                    ["sh" if peer else "bash", "-c", command],
                    cwd=cwd or None,
                    env=env,
                    timeout=timeout_sec or None,
                    user=user,
                    peer=peer,
                    capture=_harness.LARGEST_CAPTURE,
                )
        except TimedOut as error:
            raise RuntimeError(f"Command timed out: {error}") from error
        except Error as error:
            if not error.result:
                raise
            result = error.result
        for denial in result.denied:
            self.logger.warning(f"cordon denied {denial.capability} {denial.target}")
        stdout, stderr = _harness.text(result.stdout), _harness.stderr_of(result)
        if callback := self._output_callback():
            if stdout:
                await callback(stdout, "stdout")
            if stderr:
                await callback(stderr, "stderr")
        status = _harness.exit_status(result)
        return ExecResult(stdout=stdout or None, stderr=stderr or None, return_code=status)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        async with self._running() as sandbox:
            await sandbox.upload(source_path, target_path, user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(os.path.join(source_dir, "."), os.path.join(target_dir, ""))

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        async with self._running() as sandbox:
            # It goes to the trial's own folder, where nothing is executed.
            await sandbox.download(
                source_path, target_path, held=True, user="root", peer=self._peer(service)
            )

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        source, target = os.path.join(source_dir, "."), os.path.join(target_dir, "")
        await self.service_download_file(source, target, service=service)
