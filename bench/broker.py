"""The broker beside nginx as a reverse proxy that adds a header, both before one TLS upstream."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench_run import BenchError, BenchRun, Person
from processes import family, name_of, pss_mib
from report import Table, against
from routes import CORDON, DIRECT, serve

NGINX = "nginx"
ROUNDS, STREAMS = 7, 200
SMALL = 50_000
# A request's bytes, and the calls in a round.
SIZES = {"50 KB": (SMALL, 500), "1 MB": (1_000_000, 60), "5 MB": (5_000_000, 20)}
TARGET = 2.5
STREAMING_SECONDS = 2
HOST, KEY = "api.anthropic.com", "made-up-key-for-the-benchmark"
UPSTREAM_PORT, NGINX_PORT, BROKER_PORT = 8443, 8081, 61081
URLS = {
    DIRECT: f"https://127.0.0.1:{UPSTREAM_PORT}",
    CORDON: f"http://127.0.0.1:{BROKER_PORT}",
    NGINX: f"http://127.0.0.1:{NGINX_PORT}",
}
REPLY = {"type": "message", "content": [], "usage": {"input_tokens": 12000, "output_tokens": 9}}
DELTA = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "some words"}}

# The buffer holds the largest request, or nginx would be slowed by writing it to a file.
COMMON = """
daemon off;
master_process off;
events { worker_connections 2000; }
http {
    client_body_temp_path scratch;
    proxy_temp_path scratch;
    fastcgi_temp_path scratch;
    scgi_temp_path scratch;
    uwsgi_temp_path scratch;
    access_log off;
    client_body_buffer_size 8m;
    client_max_body_size 8m;
    keepalive_requests 1000000;
"""
# A mirror makes nginx read the whole request before it answers, as a provider does.
UPSTREAM_CONFIG = f"""pid upstream.pid; {COMMON}
    map $args $answer {{ default /reply; beta=true /stream; }}
    server {{
        listen 127.0.0.1:{UPSTREAM_PORT} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate upstream.pem;
        ssl_certificate_key upstream.key;
        root .;
        log_not_found off;
        location = /v1/messages {{ mirror /nothing; error_page 404 =200 $answer; }}
        location = /nothing {{ return 204; }}
        location = /reply {{ default_type application/json; return 200 '{json.dumps(REPLY)}'; }}
        location = /stream {{ default_type text/event-stream; limit_rate 8k; }}
    }}
}}
"""
PROXY_CONFIG = f"""pid proxy.pid; {COMMON}
    upstream provider {{
        server 127.0.0.1:{UPSTREAM_PORT};
        keepalive {STREAMS};
        keepalive_requests 1000000;
    }}
    server {{
        listen 127.0.0.1:{NGINX_PORT};
        location / {{
            proxy_pass https://provider;
            proxy_http_version 1.1;
            proxy_buffering off;
            proxy_set_header Connection "";
            proxy_set_header x-api-key {KEY};
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_name {HOST};
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate upstream.pem;
        }}
    }}
}}
"""


@dataclass(frozen=True)
class Proxies:
    person: Person
    nginx_pid: int

    def command(self, route: str, size: int, work: str, count: int) -> list[str]:
        client = ["/usr/bin/python3", "model_client.py", URLS[route], str(size), work, str(count)]
        if route != CORDON:
            return client
        settings = [
            "model.provider=anthropic",
            f"model.endpoint=https://{HOST}:{UPSTREAM_PORT}",
            f"network.hosts={{{HOST}: 127.0.0.1}}",
            "network.ca_file=upstream.pem",
            "limits.turns=10000",
            "limits.tokens=1000000000",
        ]
        flags = [word for setting in settings for word in ("--set", setting)]
        cordon = ["env", f"ANTHROPIC_API_KEY={KEY}", str(self.person.cordon)]
        return [*cordon, "run", *flags, "--", *client]


@contextmanager
def _open_proxies(person: Person) -> Iterator[Proxies]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=person.home)))
        os.chown(folder, person.uid, person.gid)
        (folder / "upstream.conf").write_text(UPSTREAM_CONFIG)
        (folder / "proxy.conf").write_text(PROXY_CONFIG)
        (folder / "stream").write_text(f"event: x\ndata: {json.dumps(DELTA)}\n\n" * 20000)
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        names = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=DNS:{HOST}"]
        files = ["-keyout", f"{folder}/upstream.key", "-out", f"{folder}/upstream.pem"]
        person.call([*new.split(), *names, *files])
        for source in folder / "upstream.pem", Path(__file__).with_name("model_client.py"):
            copy = person.workspace / source.name
            copy.write_text(source.read_text())
            cleanup.callback(copy.unlink)

        nginx = ["/usr/sbin/nginx", "-e", "stderr", "-p", str(folder), "-c"]
        serve(cleanup, person, UPSTREAM_PORT, [*nginx, "upstream.conf"])
        yield Proxies(person, serve(cleanup, person, NGINX_PORT, [*nginx, "proxy.conf"]))


def _time_routes(proxies: Proxies, size: int, calls: int) -> dict[str, list[float]]:
    order = list(URLS)
    times: dict[str, list[float]] = {route: [] for route in order}
    for _ in range(ROUNDS):
        for route in order:
            command = proxies.command(route, size, "time", calls)
            times[route].append(float(proxies.person.call(command)))
        order.append(order.pop(0))
    return times


def measure_latency(bench_run: BenchRun) -> Table:
    table = Table(
        f"First byte for a model request, median of {ROUNDS} rounds",
        ["Request", "Route", "Time, µs", "Against nginx", f"At most {TARGET}"],
    )
    with _open_proxies(bench_run.user) as proxies:
        for name, (size, calls) in SIZES.items():
            times = _time_routes(proxies, size, calls)
            is_met = median(times[CORDON]) <= TARGET * median(times[NGINX])
            for route, seconds in times.items():
                verdict = ("yes" if is_met else "no") if route == CORDON else ""
                ratio = against(seconds, times[NGINX])
                table.add(name, route, f"{median(seconds) * 1e6:.0f}", ratio, verdict)
    return table


def _sample(proxies: Proxies, route: str) -> float:
    person = proxies.person
    process = person.start(proxies.command(route, SMALL, "hold", STREAMS))
    assert process.stdout
    try:
        pids = []
        if process.stdout.readline() == "ready\n":
            time.sleep(STREAMING_SECONDS)
            brokers = [pid for pid in family(process.pid) if name_of(pid) == "cordon-broker"]
            pids = brokers if route == CORDON else [proxies.nginx_pid]
        total = sum(map(pss_mib, pids))
    finally:
        (person.workspace / "measured").touch()
        person.finish(process)
    if len(pids) != 1:
        raise BenchError(f"expected one proxy process for {route}, and found {len(pids)}")
    return total


def measure_memory(bench_run: BenchRun) -> Table:
    table = Table(
        f"Memory with {STREAMS} model streams at once, median of 3", ["Process", "PSS, MiB"]
    )
    samples: dict[str, list[float]] = {CORDON: [], NGINX: []}
    for _ in range(3):
        # A new nginx each time, as each run has a new broker.
        with _open_proxies(bench_run.user) as proxies:
            for route in samples:
                samples[route].append(_sample(proxies, route))
    table.add("cordon-broker", f"{median(samples[CORDON]):.1f}")
    table.add(NGINX, f"{median(samples[NGINX]):.1f}")
    return table
