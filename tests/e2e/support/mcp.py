"""Clients for `cordon mcp`: the official ones, and one that speaks line by line."""

import itertools
import json
import subprocess

import pytest

from support.harness import PYTHON, REPOSITORY, SUPPORT, need

INSTALLED = REPOSITORY / ".tools" / "mcp"
DRIVERS = SUPPORT / "mcp_clients"


def text_of(result):
    return "".join(part["text"] for part in result["content"])


class Lines:
    """A process that takes and gives one JSON value a line."""

    def __init__(self, op, *argv):
        self.process = op.popen(argv, stdin=subprocess.PIPE)

    def write(self, value):
        line = value if isinstance(value, bytes) else json.dumps(value).encode() + b"\n"
        self.process.stdin.write(line)
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline() or pytest.fail(self.close()))

    def close(self):
        return self.process.communicate(timeout=60)[1].decode()


class Official(Lines):
    def __init__(self, op, language, *flags):
        if not (INSTALLED / "installed").exists():
            pytest.skip("the MCP clients are not installed; see scripts/install-mcp-clients")
        program, driver = {"node": ("node", "drive.mjs"), "python": (PYTHON, "drive.py")}[language]
        need(program)
        server = [op.program, "mcp", "--trust", "reviewed", *flags]
        super().__init__(op, program, DRIVERS / driver, INSTALLED, *server)
        op.owes_export = op.works_on_copies and "--staged" not in flags
        self.tools = self.read()["tools"]

    def call(self, name, **arguments):
        self.write([name, arguments])
        return self.read()


class Server(Lines):
    def __init__(self, op, *flags):
        super().__init__(op, op.program, "mcp", "--trust", "reviewed", *flags)
        self.ids = itertools.count()
        self.introduction = self.ask("initialize", protocolVersion="2025-06-18")["result"]

    def send(self, method, **params):
        number = next(self.ids)
        self.write({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return number

    def ask(self, method, **params):
        number, answer = self.send(method, **params), self.read()
        assert answer["id"] == number
        return answer

    def begin(self, name, **arguments):
        return self.send("tools/call", name=name, arguments=arguments)

    def call(self, name, fails=False, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)["result"]
        assert result["isError"] == fails, result
        return result

    def text(self, name, **arguments):
        return text_of(self.call(name, **arguments))

    def facts(self, name, **arguments):
        return self.call(name, **arguments)["structuredContent"]

    def tools(self):
        return {tool["name"]: tool for tool in self.ask("tools/list")["result"]["tools"]}
