"""Scripts for the cordon-init of tests/faults, and the frames that go in them."""

import stat
import struct

CHANNEL, STDOUT, TUNNEL, MIRROR = range(4)
SPAWN, MAIN, FIRST_REQUEST = 1, 1, 2
HELLO, NOT_STARTED, SUSPENDED, EXITED, GONE, LOOKUP, ATTEMPT, ATTEMPTS_LOST = range(101, 109)
PROXY, CONNECTION, DIALLED, FAULT = range(109, 113)
TUNNEL_FRAME, TUNNEL_DATA, TUNNEL_END, TUNNEL_DELIVERED = range(201, 205)
MIRROR_ENTRY, MIRROR_DATA, MIRROR_WHOLE, MIRROR_DONE, MIRROR_STATE = range(305, 310)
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


def mirrored(mode, path, size=0, target="", stream=0):
    payload = struct.pack("!IQQI", mode, size, 0, 0) + string(path) + string(target)
    return frame(MIRROR_ENTRY, payload, stream)


def mirrored_file(path, mode=0o644, **options):
    entry = mirrored(stat.S_IFREG | mode, path, 5, **options)
    return entry + frame(MIRROR_DATA, bytes(8) + b"false") + frame(MIRROR_WHOLE)
