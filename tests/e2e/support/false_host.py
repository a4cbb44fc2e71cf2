"""Scripts that stand where `cordon serve` would, and say what it never does."""

import textwrap

HELLO, CHALLENGE, JOB, SENT, EVIDENCE, WANT, ANSWER, REFUSAL = range(401, 409)
PRELUDE = f"""#!/usr/bin/python3
import json, os, struct, subprocess, sys
HELLO, CHALLENGE, JOB, SENT, EVIDENCE, WANT, ANSWER, REFUSAL = range({HELLO}, {REFUSAL + 1})
near = (open(0, "rb", buffering=0), open(1, "wb", buffering=0))

def exactly(source, size):
    data = b""
    while len(data) < size:
        data += source.read(size - len(data)) or sys.exit()
    return data

def receive(ends=near):
    kind, _, _, size = struct.unpack(">4I", exactly(ends[0], 16))
    return kind, exactly(ends[0], size)

def frame(kind, payload):
    return struct.pack(">4I", kind, 0, 0, len(payload)) + payload

def send(kind, payload, ends=near):
    ends[1].write(frame(kind, payload))

def message(*numbers, text=""):
    return struct.pack(">4Q", *[*numbers, 0, 0, 0, 0][:4]) + text.encode() + b"\\0"

def greet():
    send(*receive())

def relay(change):
    "Stands between the supervisor and the real program, and changes its answer."
    real = subprocess.Popen(["cordon", "serve"], stdout=subprocess.PIPE, bufsize=0)
    while (got := receive((real.stdout,)))[0] != ANSWER:
        send(*got)
    send(ANSWER, json.dumps(change(json.loads(got[1]))).encode())
    while data := real.stdout.read(65536):
        near[1].write(data)
"""


def false_host(code):
    return PRELUDE + textwrap.dedent(code)
