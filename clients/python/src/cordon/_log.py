"""What only a run's audit log can tell."""

import json
from datetime import datetime

from ._program import Call, Enough, Program, Stream
from ._results import Error, Json, Refused
from ._steps import Steps

# From here up, an exit status may be cordon's or the command's own.
FIRST_SHARED_STATUS = 124


def beginning(program: Program, run: str) -> Steps[Json]:
    """The `run.start` event. The rest of the log can be long, and is not read."""
    printed = bytearray()

    def take(stream: Stream, chunk: bytes) -> None:
        if stream == "stdout":
            printed.extend(chunk)
            if b"\n" in chunk:
                raise Enough

    try:
        call = yield from program.call(["logs", "--json", "--", run], on_output=take)
    except Enough:
        event: Json = json.loads(printed.partition(b"\n")[0])
        return event
    raise Refused(call.message)


def ending(program: Program, run: str, call: Call, since: float) -> Steps[Json]:
    """How a request ended that printed no result. The audit log knows it by its caller."""
    if 0 <= call.status < FIRST_SHARED_STATUS:
        outcome = "failed" if call.status else "ok"
        return {"id": run, "outcome": outcome, "exit_code": call.status}
    log = yield from program.call(["logs", "--json", run])
    if log.status or call.status < 0:
        raise Error(call.message)
    ends: dict[int, Json] = {}
    for line in reversed(log.stdout.split(b"\n")[:-1]):
        event = json.loads(line)
        # Further back, the same process id would be another caller's.
        if datetime.fromisoformat(event["time"]).timestamp() < since - 1:
            break
        if event["event"] in ("exec.end", "file.end"):
            ends[event["request"]] = event
        elif event.get("caller") != call.pid:
            continue
        elif event["event"] == "exec.deny":
            denied = [event | {"count": 1}]
            return {**event, "id": run, "outcome": "denied", "denied": denied}
        elif event["event"] in ("exec.start", "file.start"):
            lost: Json = {"outcome": "lost", "reason": call.message}
            return {**ends.get(event["request"], lost), "id": run}
    return {"id": run, "outcome": "refused", "reason": call.message}
