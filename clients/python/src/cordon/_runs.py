"""The runs in the state folder, as `cordon ps` lists them."""

import json
from dataclasses import dataclass
from datetime import datetime

from ._program import Program
from ._results import Error, Json
from ._steps import Steps


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """A sandbox that is running, or a run that has ended."""

    id: str
    name: str | None
    running: bool
    started: datetime | None
    argv: tuple[str, ...]
    tier: str | None
    workspace: str | None
    batch: str | None
    peer_of: str | None
    outcome: str | None
    exit_code: int | None
    changes_wait: bool | None


def _info_of(row: Json) -> RunInfo:
    return RunInfo(
        id=row["id"],
        name=row["name"],
        running=row["state"] == "running",
        # A run is listed before its log has a first line.
        started=datetime.fromisoformat(row["started"]) if row["started"] else None,
        argv=tuple(row["argv"] or ()),
        tier=row["tier"],
        workspace=row["workspace"],
        batch=(row["batch"] or {}).get("id"),
        peer_of=row.get("peer", {}).get("of"),
        outcome=row["outcome"],
        exit_code=row["exit_code"],
        changes_wait=row["changes_wait"],
    )


def listed(program: Program, ended: bool) -> Steps[list[RunInfo]]:
    call = yield from program.call(["ps", "--json", *(["--all"] if ended else [])])
    if call.status:
        raise Error(call.message)
    return [_info_of(row) for row in json.loads(call.stdout)]
