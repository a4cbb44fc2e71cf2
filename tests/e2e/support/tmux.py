"""A program in tmux, whose screen is what a person would see."""

import re
import shlex
import time

import pytest

from support.harness import need, wait_for


class Tmux:
    def __init__(self, op, argv, env=None):
        need("tmux")
        self.op, self.socket = op, op.top / f"tmux-{len(op.started)}"
        line = f"{shlex.join(map(str, argv))}; echo ended with $?; read -r _"
        size = ["-x", "110", "-y", "36"]
        self.tmux("-f", "/dev/null", "new-session", "-d", *size, "sh", "-c", line, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server", status=None)

    def tmux(self, *words, **options):
        return self.op.call(["tmux", "-u", "-S", self.socket, *words], **options).stdout

    def screen(self, history=False):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-" if history else "0")

    def wait_until_still(self, seconds=0.3):
        earlier = None
        while earlier != (earlier := self.screen()):
            time.sleep(seconds)

    def wait_for(self, condition, what):
        try:
            return wait_for(condition, what)
        except AssertionError:
            pytest.fail(f"no {what} with this screen:\n{self.screen()}")

    def expect(self, pattern):
        return self.wait_for(lambda: re.search(pattern, self.screen()), repr(pattern))

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.press("-l", text)

    def answer(self, choice):
        """Answers cordon's question."""
        self.type(self.expect(rf"(\d+)  {choice}")[1] + "\r")

    def status(self):
        return int(self.expect(r"ended with (\d+)")[1])
