"""Scripts for the cordon-init of tests/faults, and the frames that go in them."""

import stat
import struct

CHANNEL, STDOUT, TUNNEL, SYNC = range(4)
SPAWN, MAIN, FIRST_REQUEST = 1, 1, 2
HELLO, NOT_STARTED, SUSPENDED, EXITED, GONE, LOOKUP, ATTEMPT, ATTEMPTS_LOST = range(101, 109)
PROXY, CONNECTION, DIALLED, FAULT, INPUT_READ, HOST_STATE = range(109, 115)
TUNNEL_FRAME, TUNNEL_DATA, TUNNEL_END, TUNNEL_DELIVERED = range(201, 205)
SYNC_ENTRY, SYNC_DATA, SYNC_WHOLE, SYNC_DONE, SYNC_STATE = range(305, 310)
FILE, FOLDER, LINK, END = range(1, 5)


def send(data, to=CHANNEL, descriptors=0, lingers=False, endless=False):
    return struct.pack("=5I", to, descriptors, lingers, endless, len(data)) + data


def frame(kind, payload=b"", stream=MAIN, descriptors=0, length=None):
    length = len(payload) if length is None else length
    return struct.pack("!4I", kind, stream, descriptors, length) + payload


def note(kind, *numbers, text="", **header):
    return frame(kind, struct.pack("!4Q", *[*numbers, 0, 0, 0, 0][:4]) + string(text), **header)


def string(text):
    return str(text).encode() + b"\0"


def bundled(kind, path="", content="", mode=0o644, size=None):
    """An entry of what `cordon cp` receives."""
    path, content = str(path).encode(), str(content).encode()
    size = len(content) if size is None else size
    return struct.pack("!3IQ", kind, mode, len(path), size) + path + content


def sync_entry(mode, path, size=0, target="", stream=0):
    payload = struct.pack("!IQQI", mode, size, 0, 0) + string(path) + string(target)
    return frame(SYNC_ENTRY, payload, stream)


def synced_file(path, mode=0o644, **options):
    entry = sync_entry(stat.S_IFREG | mode, path, 5, **options)
    return entry + frame(SYNC_DATA, bytes(8) + b"false") + frame(SYNC_WHOLE)
