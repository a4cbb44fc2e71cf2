"""Sends an agent's request to URL, on kept connections.

Usage: model_client.py URL time COUNT   prints the median seconds to a reply's first byte
       model_client.py URL hold COUNT   reads that many streams until the file `measured` appears
"""

import json
import selectors
import socket
import ssl
import sys
import time
from http.client import HTTPResponse
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

REQUEST_BYTES = 50_000
WARM_UP = 20


def request(stream: bool) -> bytes:
    """Shaped like a coding agent's: a long system prompt, tool schemas and tool results."""
    prose = 'Read the file before you edit it, and say "done" only when the tests pass.\n'
    code = "static int add(int a, int b)\n{\n\treturn a + b; /* \u2264 INT_MAX */\n}\n"
    fields = {f"field{n}": {"type": "string", "description": prose} for n in range(4)}
    schema = {"type": "object", "properties": fields, "required": ["field0"]}
    messages: list[object] = [{"role": "user", "content": prose}]
    body = {
        "model": "claude-bench",
        "max_tokens": 1024,
        "stream": stream,
        "system": [{"type": "text", "text": prose * 130}],
        "tools": [
            {"name": f"tool{n}", "description": prose * 10, "input_schema": schema}
            for n in range(16)
        ],
        "messages": messages,
    }
    while len(text := json.dumps(body, ensure_ascii=False).encode()) < REQUEST_BYTES:
        use = {"type": "tool_use", "id": "t", "name": "tool0", "input": {"field0": "add.c"}}
        result = {"type": "tool_result", "tool_use_id": "t", "content": code * 10}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    head = (
        f"POST /v1/messages{'?beta=true' * stream} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        "x-api-key: placeholder\r\nanthropic-version: 2023-06-01\r\nAccept: application/json\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n"
    )
    return head.encode() + text


def connect(url: str) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port or 0), 60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not url.startswith("https"):
        return connection
    context = ssl.create_default_context(cafile="upstream.pem")
    return context.wrap_socket(connection, server_hostname="api.anthropic.com")


def time_calls(url: str, count: int) -> None:
    connection, data, seconds = connect(url), request(stream=False), []
    for _ in range(WARM_UP + count):
        reply = HTTPResponse(connection)
        start = time.perf_counter()
        connection.sendall(data)
        reply.fp.peek(1)
        seconds.append(time.perf_counter() - start)
        reply.begin()
        text = reply.read()
        if reply.status != 200:
            sys.exit(f"{reply.status} {text!r}")
    print(median(seconds[WARM_UP:]))


def hold_streams(url: str, count: int) -> None:
    connections, data = [connect(url) for _ in range(count)], request(stream=True)
    selector = selectors.DefaultSelector()
    for connection in connections:
        connection.sendall(data)
        selector.register(connection, selectors.EVENT_READ, connection)
    for connection in connections:
        if not (start := connection.recv(1 << 16)).startswith(b"HTTP/1.1 200"):
            sys.exit(repr(start))
    print("ready", flush=True)
    while not Path("measured").exists():
        if not all(key.data.recv(1 << 16) for key, _ in selector.select(0.05)):
            sys.exit("a stream ended")
    Path("measured").unlink()


if __name__ == "__main__":
    {"time": time_calls, "hold": hold_streams}[sys.argv[2]](sys.argv[1], int(sys.argv[3]))
