"""cordon-egress: bytes arrive whole, names are checked, bad requests are refused."""

import base64
import hashlib
import os
import resource
import signal
import socket
import time
from pathlib import Path

import pytest
from support.harness import PYTHON, SANITIZED, client, is_alive, network, wait_for
from support.servers import CLIENT, echo, read_to_end, web

WAYS = ["connect", "socks5", "transparent"]
DATA = bytes(range(256)) * 32768


def granted(*servers, **entry):
    return network(allow=[{"to": f"a.example:{server.port}", **entry} for server in servers])


def start_client(op, code, *flags):
    op.write("client.py", CLIENT + code)
    return op.start(f"exec {PYTHON} -u client.py", *flags)


def egress_of(supervisor):
    children = Path(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children").read_text().split()
    named = [
        int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "cordon-egress\n"
    ]
    return named[0] if named else None


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.split() for key, value in (line.split(":", 1) for line in lines)}


@pytest.mark.parametrize("way", WAYS)
def test_a_reply_that_closes_at_once_reaches_a_slow_reader(user, serve, way):
    origin = serve(lambda connection: connection.sendall(DATA))
    code = f"""
        import hashlib
        s = dial("{way}", "a.example", {origin.port}); time.sleep(0.5)
        print(hashlib.sha256(read_to_end(s)).hexdigest())
    """
    assert client(user, code, *granted(origin)).stdout.strip() == hashlib.sha256(DATA).hexdigest()


@pytest.mark.parametrize("way", WAYS)
def test_half_close_in_both_directions(user, serve, way):
    received = []

    def speak_first(connection):
        connection.sendall(b"first")
        connection.shutdown(socket.SHUT_WR)
        received.append(read_to_end(connection))

    counts = serve(lambda connection: connection.sendall(b"%d" % len(read_to_end(connection))))
    speaks = serve(speak_first)
    code = f"""
        s = dial("{way}", "a.example", {counts.port})
        s.sendall(bytes(5000000)); s.shutdown(socket.SHUT_WR); print(read_to_end(s))
        s = dial("{way}", "a.example", {speaks.port}); print(read_to_end(s)); s.sendall(b"later")
    """
    assert client(user, code, *granted(counts, speaks)).stdout == "b'5000000'\nb'first'\n"
    assert wait_for(lambda: received) == [b"later"]


def test_what_was_sent_just_before_the_end_arrives(user, serve):
    received = []
    origin = serve(lambda connection: (time.sleep(0.5), received.append(read_to_end(connection))))
    code = f'dial("transparent", "a.example", {origin.port}).sendall(bytes(300000)); os._exit(0)'
    client(user, code, *granted(origin))
    assert wait_for(lambda: received) == [bytes(300000)]
    assert user.events(event="net.allow")[0]["bytes_sent"] == 300000


@pytest.mark.parametrize("before", [5, 1000000])
def test_an_urgent_byte_does_not_end_the_stream(user, serve, before):
    origin = serve(lambda connection: connection.sendall(read_to_end(connection)[-7:]))
    code = f"""
        s = dial("connect", "a.example", {origin.port})
        s.sendall(bytes({before})); s.send(b"!", socket.MSG_OOB); s.send(b"second"); s.shutdown(1)
        print(read_to_end(s))
    """
    assert client(user, code, *granted(origin)).stdout == "b'\\x00second'\n"


@pytest.mark.slow
def test_what_cannot_be_delivered_at_the_end_is_reported(user, serve):
    origin = serve(lambda connection: time.sleep(60))
    code = f"""
        s = dial("connect", "a.example", {origin.port}); s.settimeout(1)
        try: s.sendall(bytes(200 << 20))
        except TimeoutError: pass
    """
    assert "before all that it sent was delivered" in client(user, code, *granted(origin)).stderr
    assert user.events(event="net.allow")[0]["error"]


def test_an_answer_is_never_matched_to_a_request_for_another_host(user, serve):
    one = serve(lambda connection: (read_to_end(connection), connection.sendall(b"from one")))
    two = serve(web([]))
    request = "GET http://a.example:{}/ HTTP/1.1\r\n\r\n"
    both = (request.format(one.port) + request.format(two.port)).encode()
    assert client(user, f"print(ask({both}))", *granted(one, two)).stdout == "b'from one'\n"


def test_a_reader_that_stalls_holds_the_origin_back(user, serve):
    sent = []

    def flood(connection):
        connection.settimeout(1)
        total = 0
        try:
            while total < 1 << 30:
                total += connection.send(DATA)
        finally:
            sent.append(total)

    origin = serve(flood)
    code = f's = dial("connect", "a.example", {origin.port}); print("ready"); time.sleep(300)'
    supervisor = start_client(user, code, *granted(origin))
    assert wait_for(lambda: sent)[0] < 64 << 20
    assert SANITIZED or int(status_of(egress_of(supervisor))["VmHWM"][0]) < 16 << 10


HELLO = """
def hello(name):
    out = ssl.MemoryBIO()
    context = ssl.create_default_context()
    try: context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: return out.read()
def in_small_records(data):
    body = data[5:]
    parts = [body[i:i + 7] for i in range(0, len(body), 7)]
    return b"".join(data[:3] + struct.pack("!H", len(part)) + part for part in parts)
def passes(data):
    s = dial(WAY, "a.example", PORT); s.sendall(data); s.shutdown(socket.SHUT_WR)
    return read_to_end(s) == data
"""


@pytest.mark.parametrize("way", WAYS)
def test_another_tls_name_is_closed_unless_raw(user, serve, way):
    origin = serve(echo)
    code = f"WAY, PORT = {way!r}, {origin.port}\n{HELLO}"
    code += "for h in hello('A.example'), hello('b.example'):\n"
    code += "    print(passes(h), passes(in_small_records(h)))"
    done = client(user, code, *granted(origin))
    assert done.stdout == "True True\nFalse False\n"
    assert "it was the TLS name" in done.stderr
    assert user.events(event="net.deny")[0]["host"] == "b.example"
    assert client(user, code, *granted(origin, raw=True)).stdout == "True True\nTrue True\n"


@pytest.mark.parametrize("way", [*WAYS, "http"])
def test_a_later_request_for_another_host_is_closed_unless_raw(user, serve, way):
    requests = []
    origin = serve(web(requests))
    base = f"http://a.example:{origin.port}" if way == "http" else ""
    decoy = "GET /decoy HTTP/1.1\r\nHost: b.example\r\n\r\n"
    fields = "HTTP/1.1\r\nHost: a.example\r\n"
    sent = [
        f"POST {base}/1 {fields}Content-Length: {len(decoy)}\r\n\r\n{decoy}",
        f"POST {base}/2 {fields}Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        f"GET {base}/3 HTTP/1.1\r\nHost: b.example\r\n\r\n",
    ]
    code = f"""
        if {way == "http"}: s = socket.create_connection(PROXY)
        else: s = dial("{way}", "a.example", {origin.port})
        for request in {sent!r}:
            s.sendall(request.encode()); print(s.recv(999)[-2:])
    """
    assert client(user, code, *granted(origin)).stdout == "b'ok'\nb'ok'\nb''\n"
    assert [(line.split()[1], body) for line, _, body in requests] == [
        ("/1", decoy.encode()),
        ("/2", b"hi"),
    ]
    assert client(user, code, *granted(origin, raw=True)).stdout == "b'ok'\n" * 3


def test_one_proxy_connection_can_move_on_only_to_another_granted_host(user, serve):
    first, second = [], []
    one, two = serve(web(first)), serve(web(second))
    code = f"""
        s = socket.create_connection(PROXY)
        for host in "a.example:{one.port}", "a.example:{two.port}", "b.example:{one.port}":
            s.sendall(f"GET http://{{host}}/ HTTP/1.1\\r\\n".encode())
            s.sendall(b"Proxy-Authorization: x\\r\\n\\r\\n")
            print(s.recv(999).split()[1])
    """
    assert client(user, code, *granted(one, two)).stdout == "b'200'\nb'200'\nb'403'\n"
    assert first == [("GET / HTTP/1.1", {"Host": f"a.example:{one.port}"}, b"")]
    assert len(second) == 1


@pytest.mark.parametrize(("status", "expected"), [(101, "frame"), (200, "")])
def test_an_upgrade_lifts_the_checks_only_if_the_origin_agrees(user, serve, status, expected):
    def answer(connection):
        connection.recv(999)
        connection.sendall(b"HTTP/1.1 %d X\r\n\r\n" % status)
        echo(connection)

    origin = serve(answer)
    code = f"""
        s = dial("connect", "a.example", {origin.port})
        s.sendall(b"GET / HTTP/1.1\\r\\nHost: a.example\\r\\nUpgrade: websocket\\r\\n\\r\\n")
        s.recv(99)
        s.sendall(b"frame\\n"); print(s.recv(99).decode().strip())
    """
    assert client(user, code, *granted(origin)).stdout.strip() == expected


def test_malformed_requests_are_refused_while_others_go_on(user, serve):
    requests = []
    origin, echoes = serve(web(requests)), serve(echo)
    start = f"POST http://a.example:{origin.port}/ HTTP/1.1\r\n"
    bad = [
        start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
        start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        start + "Content-Length: 99999999999999999999\r\n\r\n",
        start + "Content-Length : 1\r\n\r\nx",
        start + "Transfer-Encoding: gzip\r\n\r\n",
        start + "Host: a.example\r\nHost: b.example\r\n\r\n",
        start + "A: b\nHost: b.example\r\n\r\n",
        f"CONNECT a.example:{origin.port + 65536} HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
    ]
    code = f"""
        other = dial("connect", "a.example", {echoes.port})
        for request in [*{bad!r}, {start!r} + "A: b\\r\\n" * 20000]:
            print(ask(request.encode())[9:12].decode())
        chunked = {start!r} + "Transfer-Encoding: chunked\\r\\n\\r\\n"
        print(b"ok" in ask(chunked.encode() + b"10000000000000001\\r\\nx\\r\\n0\\r\\n\\r\\n"))
        other.send(b"still here"); print(other.recv(99))
    """
    lines = client(user, code, *granted(origin, echoes)).stdout.splitlines()
    assert lines == ["400"] * (len(bad) + 1) + ["False", "b'still here'"]
    assert [body for _, _, body in requests if body] == []


@pytest.mark.extended
def test_idle_clients_cannot_keep_out_a_real_one(user, serve):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))

    origin = serve(echo)
    code = f"""
        idle = [socket.create_connection(PROXY) for _ in range(200)]
        print(connect("a.example:{origin.port}")[0], idle[0].recv(1))
    """
    assert client(user, code, *granted(origin), prepare=few_files).stdout == "200 b''\n"


@pytest.mark.parametrize("way", [*WAYS, "http"])
def test_a_parent_proxy_is_used_after_the_policy_and_its_password_stays_out(op, serve, way):
    heads = []

    def parent(connection):
        heads.append(connection.recv(9999).decode())
        if "refused.example" in heads[-1]:
            connection.sendall(b"HTTP/1.1 403 No\r\n\r\n" + heads[-1].encode())
            return
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nbanner ")
        echo(connection)

    proxy = serve(parent)
    flags = network(
        allow=["far.example:80", "refused.example:80"],
        parent_proxy=f"http://me:made%40up@127.0.0.1:{proxy.port}",
    )
    code = f"""
        request = b"GET http://far.example/ HTTP/1.1\\r\\n\\r\\n"
        if {way == "http"}: print(ask(request))
        else:
            s = dial("{way}", "far.example", 80)
            s.sendall(request); s.shutdown(1); print(read_to_end(s))
        print(connect("other.example:80")[0], ask(request.replace(b"far", b"refused")), os.environ)
    """
    done = client(op, code, *flags)
    encoded = base64.b64encode(b"me:made@up").decode()
    assert done.stdout.startswith("b'banner GET ")
    assert "\n403 b'HTTP/1.1 502" in done.stdout
    assert [head.split()[:2] for head in heads] == [
        ["CONNECT", "far.example:80"],
        ["CONNECT", "refused.example:80"],
    ]
    assert f"Proxy-Authorization: Basic {encoded}\r\n" in heads[0]
    seen = (
        done.stdout
        + done.stderr
        + op.cordon("logs", "last", "--json").stdout
        + op.cordon("check", *flags).stdout
    )
    assert [secret for secret in (encoded, "made@up", "made%40up") if secret in seen] == []


def test_without_a_password_plain_requests_go_to_the_parent_as_they_are(user, serve):
    requests = []
    flags = network(allow=["far.example:80"], parent_proxy=f"localhost:{serve(web(requests)).port}")
    client(
        user, r'assert ask(b"GET http://far.example/x HTTP/1.1\r\n\r\n").endswith(b"ok")', *flags
    )
    assert requests[0][0] == "GET http://far.example:80/x HTTP/1.1"


def test_a_policy_with_the_password_cannot_be_readable_inside(user):
    text = "network: {parent_proxy: 'http://me:made-up@proxy.example:3128'}"
    assert "holds the password" in user.refusal("-p", user.write("p.yaml", text))
    user.run("-p", "p.yaml", "--set", "workspace.hide=[p.yaml]", "cat", "p.yaml", status=1)
    user.run("-p", user.write("../p.yaml", text), "true")


def test_egress_starts_when_needed_confined_and_its_death_ends_the_run(op, serve):
    origin = serve(echo)
    code = f"""
print("ready")
while not os.path.exists("go"): time.sleep(0.02)
s = dial("connect", "a.example", {origin.port}); print("open"); time.sleep(300)
"""
    supervisor = start_client(op, code, *granted(origin))
    assert egress_of(supervisor) is None
    op.write("go")
    assert supervisor.stdout.readline() == b"open\n"
    status = status_of(egress_of(supervisor))
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"][0], 16)) == (
        ["2"],
        ["1"],
        0,
    )
    assert "0" not in status["Uid"]

    os.kill(egress_of(supervisor), signal.SIGKILL)
    assert b"cordon-egress failed" in supervisor.communicate(timeout=30)[1]
    assert (supervisor.returncode, op.stored_result()["outcome"]) == (125, "error")
    assert "ended first" in op.events(event="net.allow")[0]["error"]


def test_egress_dies_with_the_supervisor(op, serve):
    ended = []
    origin = serve(lambda connection: (echo(connection), ended.append(True)))
    code = f's = dial("connect", "a.example", {origin.port}); print("ready"); time.sleep(300)'
    supervisor = start_client(op, code, *granted(origin))
    egress = egress_of(supervisor)
    assert is_alive(egress)
    supervisor.kill()
    wait_for(lambda: ended and not is_alive(egress))
    assert [event["event"] for event in op.events()] == ["run.start", "net.open", "run.end"]


def test_a_connection_that_cannot_be_logged_is_not_made(user, serve):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    origin = serve(echo)
    user.write("c.py", CLIENT + f'kept = [connect("a.example:{origin.port}") for _ in range(200)]')
    done = user.run(*granted(origin), PYTHON, "c.py", prepare=small_files, status=125)
    assert "cannot write the audit log" in done.stderr
    logged = sum(event.get("at_most", 1) for event in user.events(event="net.open"))
    assert 0 < origin.clients <= logged < 200


def test_a_busy_targets_connections_are_logged_ahead_and_free_no_other(user, serve):
    origin = serve(lambda connection: connection.sendall(b"hi"))
    code = f"""
        for _ in range(400):
            assert read_to_end(dial("connect", "a.example", {origin.port})) == b"hi"
        print(connect("b.example:{origin.port}")[0], connect("a.example:{origin.port + 1}")[0])
    """
    assert client(user, code, *granted(origin)).stdout == "403 403\n"
    logged, closed = set(), []
    for event in user.events():
        if event["event"] == "net.open":
            logged |= {event["connection"] + n for n in range(event.get("at_most", 1))}
        elif event["event"] == "net.allow":
            assert event["connection"] in logged
            assert (event["address"], event["bytes_received"]) == ("127.0.0.1", 2)
            closed.append(event["connection"])
    assert len(set(closed)) == origin.clients == 400
    assert len(user.events(event="net.open")) < 400


def test_a_connection_that_met_itself_is_a_refusal(root):
    """In a network with one port to dial from, a call to that port is answered by itself."""
    root.write("client.py", CLIENT + 'print(connect("127.0.0.1:40000")[0])')
    script = f"""
        ip link set lo up
        echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range
        exec {root.program} run --allow 127.0.0.1:40000 -- {PYTHON} client.py
    """
    assert root.call(["unshare", "--net", "sh", "-ec", script]).stdout == "502\n"
    assert "Connection refused" in root.events(event="net.allow")[0]["error"]
