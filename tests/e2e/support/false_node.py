"""Stands in for cordon on a node, and answers as told. Usage: false_node.py FAULT PARCEL_FOLDER"""

import base64
import hashlib
import json
import os
import signal
import struct
import sys
from pathlib import Path

fault, folder = sys.argv[1:]
parcel = json.loads(base64.b64decode(Path(folder, "task").read_text()))
run = parcel["run"]
answers = Path(os.environ["NOMAD_ALLOC_DIR"], "data")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
(answers / "record").write_text("ready\n")
signal.sigwait([signal.SIGUSR1])

record, head = "", "0" * 64
for seq, event in enumerate(["run.start", "run.end"], 1):
    entry = {"v": 1, "seq": seq, "run": run, "event": event, "prev": head}
    entry["outcome"] = "failed" if fault == "outcome" else "ok"
    if fault == "blank":
        entry["workspace"] = {"path": parcel["task"]["stdin"]}
    line = json.dumps(entry | {"note": "\x9b2J"}, ensure_ascii=fault != "escape")
    record += f"audit {line}\n"
    head = hashlib.sha256(line.encode() + b"!" * (fault == "chain")).hexdigest()

record += {"word": "other {}\n", "transcript": "transcript [1]\n"}.get(fault, "")

FILE, FOLDER, LINK, END = 1, 2, 3, 4
entries = {
    "climbs": [(FILE, "../outside", "x")],
    "link": [(LINK, "up", "../.."), (FILE, "up/outside", "x")],
    "large": [(FILE, "large", "x" * (6 << 20))],
}.get(fault, [(FILE, ".envrc", "x")])
(answers / "changes").write_bytes(
    b"".join(
        struct.pack("!IIIQ", kind, 0o755, len(path), len(content)) + (path + content).encode()
        for kind, path, content in [(FOLDER, "", ""), *entries, (END, "", "")]
    )
)

result = dict.fromkeys("limit reason exit_code signal duration_ms stdout stderr".split())
result |= {"stderr_summary": "", "denied": [], "notices": [], "changes": [], "outcome": "ok"}
result |= {"v": 1, "id": "0" * 12 if fault == "id" else run, "audit_head": head}
result["reason"] = "\x1b[2J" + "x" * (17 << 20) if fault == "wordy" else None
changed = [{"path": "../../audit.jsonl" if fault == "deletes" else "gone", "mode": 0}]
if fault == "type":
    result["stdout"] = []
if fault == "unsent":
    changed[0]["mode"] = 0o100644
ending = {"result": result, "changed": changed}
if fault == "mute":
    record, ending = "", {"fault": "cannot pass the record on"}
(answers / "ending").write_text(json.dumps(ending))
with (answers / "record").open("a") as out:
    out.write(record + "end\n")
signal.pause()
