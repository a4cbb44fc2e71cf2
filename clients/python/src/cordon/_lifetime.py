"""Tells a sandbox that has died from a call that has failed. A harness must not score the first."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ._api import AsyncSandbox
from ._results import Error
from ._steps import drive_async


class Lifetime:
    """Raises `lost` once the sandbox, a peer or a peer's command has ended early."""

    def __init__(self, sandbox: AsyncSandbox, may_have_peers: bool, lost: type[Exception]) -> None:
        self._sandbox, self._session = sandbox, sandbox._session
        self._may_have_peers, self._lost = may_have_peers, lost

    @asynccontextmanager
    async def call(self) -> AsyncIterator[AsyncSandbox]:
        try:
            yield self._sandbox
        except (Error, OSError) as error:
            if isinstance(error, Error) and await self._has_ended(str(error)):
                raise self._lost(str(error)) from error
            await self._check_peers()
            raise
        await self._check_peers()

    async def stop(self, *, is_quiet: bool = False) -> None:
        try:
            await drive_async(self._session.stop(is_raising=is_quiet))
        except Error as error:
            raise self._lost(str(error)) from error
        ending = self._session.supervisor and self._session.supervisor.ending
        if ending and ending.outcome != "ok" and not is_quiet:
            raise self._lost(f"the sandbox has ended: {ending.reason or ending.outcome}")

    async def _ask(self, *words: str) -> bytes:
        call = await drive_async(self._session.program.call(words))
        if call.status:
            raise self._lost(call.message)
        return call.stdout

    async def _has_ended(self, message: str) -> bool:
        # One that is still cleaning up is listed as running.
        if message.startswith(("the sandbox has ended", f"run {self._sandbox.id} has ended")):
            return True
        running = json.loads(await self._ask("ps", "--json"))
        return all(run["id"] != self._sandbox.id for run in running)

    async def _check_peers(self) -> None:
        """A run goes on without a peer, and only its log says that one is gone."""
        log = await self._ask("logs", "--json", self._sandbox.id) if self._may_have_peers else b""
        for line in log.split(b"\n")[:-1]:
            event = json.loads(line) if b'"peer.e' in line else {"event": None}
            if event["event"] == "peer.end":
                raise self._lost(f"the peer {event['peer']} has ended: {event['reason']}")
            if event["event"] == "peer.exit" and (status := event.get("exit_code")) != 0:
                how = f"status {status}" if status else f"signal {event.get('signal')}"
                raise self._lost(f"the command of the peer {event['peer']} has ended with {how}")
