"""Small servers on loopback, whose behaviour a test scripts and whose traffic it can inspect."""

import contextlib
import http.server
import itertools
import os
import socket
import struct
import threading

# Below the ports that the kernel hands out and apart for each worker, so that one port is free on
# every address at once.
FREE_PORTS = itertools.count(
    10000 + 2000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]), 3
)


class Server:
    """Runs handle(connection) in a thread for each client, and counts them."""

    def __init__(self, handle, address="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.listener = socket.create_server(
            (address, port or next(FREE_PORTS)), family=family, backlog=1024
        )
        self.port = self.listener.getsockname()[1]
        self.handle, self.clients = handle, 0
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                self.clients += 1
                threading.Thread(target=self.serve_one, args=[connection], daemon=True).start()

    def serve_one(self, connection):
        with connection, contextlib.suppress(OSError):
            self.handle(connection)

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def echo(connection):
    for data in iter(lambda: connection.recv(1 << 16), b""):
        connection.sendall(data)


def web(requests):
    """An HTTP/1.1 origin that answers "ok" and appends (line, headers, body) to requests."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def read_body(self):
            if "Transfer-Encoding" not in self.headers:
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b""
            while size := int(self.rfile.readline().strip() or b"0", 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return body

        def do_GET(self):
            requests.append((self.requestline, dict(self.headers), self.read_body()))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return lambda connection: Handler(connection, ("", 0), None)


class Resolver:
    """A DNS server. answers(name) gives a list of addresses; asked lists every name."""

    def __init__(self, address, answers):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((address, 53))
        self.answers, self.asked = answers, []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                query, client = self.socket.recvfrom(512)
                self.socket.sendto(self.reply(query), client)

    def reply(self, query):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, at + 1)
        self.asked.append((name, kind))
        family = socket.AF_INET if kind == 1 else socket.AF_INET6
        found = [
            socket.inet_pton(family, a) for a in self.answers(name) if (":" in a) == (kind != 1)
        ]
        records = b"".join(struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(a)) + a for a in found)
        return (
            query[:2]
            + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            + query[12 : at + 5]
            + records
        )

    def close(self):
        self.socket.close()


# Runs inside the sandbox, before a test's own lines.
CLIENT = r"""
import os, socket, ssl, struct, sys, time
PROXY = ("127.0.0.1", int(os.environ["HTTP_PROXY"].rsplit(":", 1)[1]))

def read_to_end(s):
    data = b""
    try:
        while part := s.recv(1 << 16): data += part
    except ConnectionResetError:
        pass
    return data

def ask(request):
    s = socket.create_connection(PROXY, 60)
    try:
        s.sendall(request)
        s.shutdown(socket.SHUT_WR)
    except OSError:
        pass
    return read_to_end(s)

def connect(target):
    s, head = socket.create_connection(PROXY, 60), b""
    s.sendall(b"CONNECT " + target.encode("latin-1") + b" HTTP/1.1\r\n\r\n")
    while not head.endswith(b"\r\n\r\n"): head += s.recv(1) or sys.exit("closed")
    return int(head.split()[1]), s

def socks(host, port):
    s = socket.create_connection(PROXY, 60)
    s.sendall(b"\5\1\0\5\1\0\3" + bytes([len(host)]) + host.encode() + struct.pack("!H", port))
    reply = b""
    while len(reply) < 12: reply += s.recv(1) or sys.exit("closed")
    return reply[3], s

def dial(how, host, port):
    if how == "transparent": return socket.create_connection((host, port), 60)
    status, s = connect(f"{host}:{port}") if how == "connect" else socks(host, port)
    assert status in (0, 200), status
    return s
"""
