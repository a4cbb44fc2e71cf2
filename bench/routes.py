"""nginx on loopback, and the ways for one client to reach it: direct, by cordon, by tinyproxy."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench_run import BenchError, Person

DIRECT, CORDON, TINYPROXY = "direct", "cordon", "tinyproxy"
LARGE_BYTES = 1 << 30
# The benchmarks have a network namespace to themselves.
NGINX_PORT, TINYPROXY_PORT, CORDON_PORT = 8080, 8888, 61080
MOST_CLIENTS = 4000
START_SECONDS = 10

NGINX_CONFIG = f"""
daemon off;
master_process off;
pid pid;
events {{ worker_connections {MOST_CLIENTS}; }}
http {{
    client_body_temp_path scratch;
    proxy_temp_path scratch;
    fastcgi_temp_path scratch;
    scgi_temp_path scratch;
    uwsgi_temp_path scratch;
    access_log off;
    sendfile on;
    server {{
        listen 127.0.0.1:{NGINX_PORT};
        root .;
        location = /small {{ return 200 ok; }}
    }}
}}
"""
TINYPROXY_CONFIG = f"""
Listen 127.0.0.1
Port {TINYPROXY_PORT}
ConnectPort {NGINX_PORT}
MaxClients {MOST_CLIENTS}
Timeout 600
LogLevel Critical
"""


@dataclass(frozen=True)
class Routes:
    person: Person
    tinyproxy_pid: int

    def command(self, route: str, *work: str) -> list[str]:
        """The command line of client.c, whose last arguments are the work."""
        proxy_port = {DIRECT: 0, CORDON: CORDON_PORT, TINYPROXY: TINYPROXY_PORT}[route]
        client = ["./client", str(proxy_port), str(NGINX_PORT), *work]
        if route != CORDON:
            return client
        return [str(self.person.cordon), "run", "--allow", f"127.0.0.1:{NGINX_PORT}", "--", *client]

    def rates(self, rounds: int, amount: float, *work: str) -> dict[str, list[float]]:
        """For each route, the amount a second in each round. A first round only warms up."""
        order = [DIRECT, CORDON, TINYPROXY]
        rates: dict[str, list[float]] = {route: [] for route in order}
        for _ in range(1 + rounds):
            for route in order:
                rates[route].append(amount / float(self.person.call(self.command(route, *work))))
            order.append(order.pop(0))
        return {route: found[1:] for route, found in rates.items()}


def _stop(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.communicate()


def serve(cleanup: ExitStack, person: Person, port: int, argv: list[str]) -> int:
    """Starts a server and waits until it listens. Returns its process id."""
    process = person.start(["prlimit", f"--nofile={2 * MOST_CLIENTS}:", *argv])
    cleanup.callback(_stop, process)
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return process.pid
        time.sleep(0.01)
    process.kill()
    raise BenchError(f"{argv[0]} does not start:\n{''.join(process.communicate())}")


@contextmanager
def open_routes(person: Person) -> Iterator[Routes]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=person.home)))
        (folder / "nginx.conf").write_text(NGINX_CONFIG)
        (folder / "tinyproxy.conf").write_text(TINYPROXY_CONFIG)
        (folder / "client.c").write_text(Path(__file__).with_name("client.c").read_text())
        with (folder / "large").open("wb") as large:
            large.truncate(LARGE_BYTES)
        for path in folder, *folder.iterdir():
            os.chown(path, person.uid, person.gid)

        person.call(["gcc", "-O2", "-pthread", "-o", "client", f"{folder}/client.c"])
        cleanup.callback((person.workspace / "client").unlink)
        nginx = ["/usr/sbin/nginx", "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]
        serve(cleanup, person, NGINX_PORT, nginx)
        tinyproxy = ["tinyproxy", "-d", "-c", f"{folder}/tinyproxy.conf"]
        yield Routes(person, serve(cleanup, person, TINYPROXY_PORT, tinyproxy))
