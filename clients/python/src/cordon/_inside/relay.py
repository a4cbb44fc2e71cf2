"""Passes stdin to the keeper at argv[1], and prints its answer, or nothing if it is gone."""

import os
import socket
import struct
import sys
import time

GREETING = struct.Struct(">III")
LONGEST_END_SECONDS = 10


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def has_other_children(parent: int, ending_groups: "list[int]") -> bool:
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                state, above, group = file.read().rpartition(b") ")[2].split()[:3]
        except (OSError, ValueError):
            continue
        if state not in b"ZX" and int(above) == parent and int(group) not in ending_groups:
            return True
    return False


def await_end(subreaper: int, *ending_groups: int) -> None:
    """cordon counts the interpreter as running until it has reaped the subreaper above it.

    That stays for as long as anything that a cell has detached, and is then not waited for.
    """
    deadline = time.monotonic() + LONGEST_END_SECONDS
    while exists(subreaper) and time.monotonic() < deadline:
        if has_other_children(subreaper, list(ending_groups)):
            return
        time.sleep(0.002)


def main() -> None:
    message, path = sys.stdin.buffer.read(), sys.argv[1]
    with socket.socket(socket.AF_UNIX) as keeper:
        try:
            keeper.connect(path)
            # The connection then stays open, since its end is what cancels a cell.
            keeper.sendall(message)
            pids = GREETING.unpack(keeper.recv(GREETING.size, socket.MSG_WAITALL))
            while chunk := keeper.recv(1 << 16):
                sys.stdout.buffer.write(chunk)
        except (OSError, struct.error):
            # A failure of the request could end the sandbox, by commands.on_failure.
            return
    if not os.path.exists(path):
        await_end(*pids)


if __name__ == "__main__":
    main()
