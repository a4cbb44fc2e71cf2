"""Passes stdin to the keeper at argv[1], and prints its answer, or nothing if it is gone."""

import socket
import sys


def main() -> None:
    message = sys.stdin.buffer.read()
    with socket.socket(socket.AF_UNIX) as keeper:
        try:
            keeper.connect(sys.argv[1])
            # The connection then stays open, since its end is what cancels a cell.
            keeper.sendall(message)
            while chunk := keeper.recv(1 << 16):
                sys.stdout.buffer.write(chunk)
        except OSError:
            # A failure of the request could end the sandbox, by commands.on_failure.
            pass


if __name__ == "__main__":
    main()
