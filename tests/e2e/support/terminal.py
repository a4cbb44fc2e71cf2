"""A pseudo-terminal, and a person at it."""

import fcntl
import os
import select
import struct
import termios
from pathlib import Path

import pytest

from support.harness import wait_for
from support.tier_differences import without_lock_notice


class Terminal:
    """A program at a terminal of its own, and what has been drawn there."""

    def __init__(self, op, *argv):
        self.master, self.slave = os.openpty()
        op.own(Path(os.ttyname(self.slave)))
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.slave)
        self.seen, self.cursor = b"", 0
        self.process = op.popen(
            argv,
            env={"TERM": "xterm", "PS1": "outer> "},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            prepare=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.seen = without_lock_notice(self.seen + os.read(self.master, 65536))
        return self.seen

    def expect(self, text):
        try:
            wait_for(lambda: text.encode() in self.read()[self.cursor :], text)
        except AssertionError:
            pytest.fail(f"no {text!r} in {self.seen[self.cursor :]!r}")
        self.cursor = self.seen.index(text.encode(), self.cursor) + len(text)

    def finish(self):
        wait_for(lambda: self.read() is not None and self.process.poll() is not None, "the end")
        self.read()
        assert termios.tcgetattr(self.slave) == self.modes, "the terminal was not restored"
        return self.process.returncode
