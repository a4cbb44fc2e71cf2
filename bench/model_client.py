"""Sends an agent's request to URL, on kept connections.

Usage: model_client.py URL BYTES time COUNT   prints the median seconds to a reply's first byte
       model_client.py URL BYTES hold COUNT   reads that many streams until `measured` appears
"""

import json
import random
import selectors
import socket
import ssl
import sys
import time
from http.client import HTTPResponse
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

WARM_UP = 10
WORDS = 'int if return static const char size_t count buffer = + ( ) { } ; /* \u2264 */ "%s\\n"'


def source_code(chance: random.Random) -> str:
    """Lines of uneven length, since a processor learns where the escapes of a repeated text are."""
    return "".join(
        "\t" * chance.randrange(4)
        + " ".join(chance.choices(WORDS.split(), k=chance.randrange(12)))
        + "\n"
        for _ in range(chance.randrange(1, 50))
    )


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def request(size: int, stream: bool) -> bytes:
    """Shaped like a coding agent's: a long system prompt, tool schemas and tool results."""
    prose = 'Read the file before you edit it, and say "done" only when the tests pass.\n'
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
    chance, left = random.Random(1), size - len(encode(body))
    while left > 0:
        name = f"toolu_{chance.getrandbits(96):024x}"
        use = {"type": "tool_use", "id": name, "name": "tool0", "input": {"field0": "add.c"}}
        result = {"type": "tool_result", "tool_use_id": name, "content": source_code(chance)}
        turn = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        messages += turn
        left -= len(encode(turn))
    text = encode(body)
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


def time_calls(url: str, size: int, count: int) -> None:
    connection, data, seconds = connect(url), request(size, stream=False), []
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


def hold_streams(url: str, size: int, count: int) -> None:
    connections, data = [connect(url) for _ in range(count)], request(size, stream=True)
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
    work = {"time": time_calls, "hold": hold_streams}[sys.argv[3]]
    work(sys.argv[1], int(sys.argv[2]), int(sys.argv[4]))
