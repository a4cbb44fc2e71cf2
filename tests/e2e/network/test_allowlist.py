"""Which hosts can be reached, by which ways, and what the record says."""

import contextlib
import ctypes
import datetime
import json
import socket
import subprocess

import pytest
from support.harness import PYTHON, client, need, network, time_to_start, wait_for
from support.servers import CLIENT, FREE_PORTS, Resolver, echo, web

WAYS = ["connect", "socks5", "transparent"]


@pytest.mark.parametrize("flags", [[], network(allow=[])])
def test_with_no_allowlist_everything_is_denied(op, serve, flags):
    origin = serve(echo)
    code = f"""
        print(connect("a.example:{origin.port}")[0], connect("127.0.0.1:{origin.port}")[0])
        print(socks("localhost", {origin.port})[0])
        print(ask(b"GET http://a.example:{origin.port}/ HTTP/1.1\\r\\n\\r\\n").decode())
        socket.getaddrinfo("a.example", 80)
    """
    done = client(op, code, *flags, status=1)
    assert done.stdout.startswith("403 403\n2\nHTTP/1.1 403")
    assert f'network: {{allow: ["a.example:{origin.port}"]}}' in done.stdout
    assert "gaierror" in done.stderr
    assert (
        f"(2 times): it is not in network.allow; to grant it: --allow a.example:{origin.port}"
        in done.stderr
    )
    assert origin.clients == 0
    assert len(op.events(event="net.deny")) == 4
    assert {
        "capability": "unknown-host",
        "target": "a.example",
        "count": 1,
        "how": "lookup",
    } in op.stored_result()["denied"]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_reaches_a_granted_host_and_is_recorded(op, serve, way):
    origin = serve(echo)
    code = f's = dial("{way}", "a.example", {origin.port}); s.send(b"ping"); print(s.recv(9))'
    done = client(op, code, *network(allow=[f"A.Example.:{origin.port}"]))
    assert (done.stdout, done.stderr) == ("b'ping'\n", "")
    start, opened, closed, _ = op.events()
    assert start["network"]["allow"] == [f"a.example:{origin.port}"]
    assert (opened["event"], closed["event"]) == ("net.open", "net.allow")
    assert (closed["host"], closed["port"], closed["via"]) == ("a.example", origin.port, way)
    assert (closed["bytes_sent"], closed["bytes_received"]) == (4, 4)
    assert closed["duration_ms"] >= 0


@pytest.mark.parametrize(
    ("entry", "host", "address"),
    [
        ("localhost:{}", "localhost", "127.0.0.1"),
        ("localhost:{}", "127.0.0.1", "::1"),
        ("127.0.3.4:{}", "127.0.3.4", "127.0.3.4"),
        ("[::1]:{}", "::1", "::1"),
        ("*.w.example:{}", "x.y.w.example", "127.0.0.1"),
        ("x.y.w.example:{0}-{0}", "X.Y.W.example", "127.0.0.1"),
    ],
)
def test_every_kind_of_entry_works_with_no_proxy(user, serve, entry, host, address):
    origin = serve(lambda connection: connection.sendall(b"server first"), address)
    flags = network(allow=[entry.format(origin.port)], hosts={"x.y.w.example": "127.0.0.1"})
    code = f'print(read_to_end(dial("transparent", "{host}", {origin.port})))'
    assert client(user, code, *flags).stdout == "b'server first'\n"


@contextlib.contextmanager
def extra_address(address):
    """A documentation address on the loopback device of the suite's own namespace."""
    need("ip")
    subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    try:
        # The kernel brings an IPv6 address up later, from a work queue. Its route comes last.
        routes = ["ip", "-6" if ":" in address else "-4", "route", "show", "table", "local"]
        wait_for(lambda: subprocess.check_output([*routes, address]), "the address to come up")
        yield address
    finally:
        subprocess.run(
            ["ip", "address", "del", address + ("/128" if ":" in address else "/32"), "dev", "lo"],
            check=True,
        )


@pytest.mark.parametrize("address", ["198.51.100.7", "2001:db8::7"])
def test_a_granted_address_on_a_low_port_needs_no_proxy(root, serve, address):
    with extra_address(address):
        serve(echo, address, 22)
        entry = f"[{address}]:22" if ":" in address else f"{address}:22"
        code = f's = dial("transparent", "{address}", 22); s.send(b"hi"); print(s.recv(9))'
        assert client(root, code, "--allow", entry).stdout == "b'hi'\n"
        assert root.stored_result()["denied"] == []
        assert "ConnectionRefusedError" in client(root, code, status=1).stderr


def test_a_range_tells_open_from_closed_and_deny_wins(user, serve):
    port = serve(echo, "127.0.5.1").port
    denied = serve(echo, "127.0.5.3", port)
    code = f"""
        for host in ("127.0.5.1", "127.0.5.2", "127.0.5.3", "127.0.6.1"):
            print(socks(host, {port})[0], connect(f"{{host}}:{port}")[0])
        print(socks("127.0.5.1", {port + 2})[0])
    """
    flags = network(
        allow=[{"to": f"127.0.5.0/24:{port}-{port + 1}", "raw": True}], deny=["127.0.5.3"]
    )
    assert client(user, code, *flags).stdout.splitlines() == [
        "0 200",
        "5 502",
        "2 403",
        "2 403",
        "2",
    ]
    assert denied.clients == 0


@pytest.mark.slow
@pytest.mark.extended
def test_a_target_that_never_answers_is_reported_as_a_timeout(user):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        port = full.getsockname()[1]
        done = client(
            user, f'print(socks("127.0.0.1", {port})[0])', "--allow", f"127.0.0.0/30:{port}"
        )
    assert done.stdout == "6\n"


def test_a_host_has_one_spelling(user, serve):
    origin = serve(echo)
    same = ["a.example", "A.EXAMPLE", "a.example.", "x.w.example", "[::ffff:127.0.0.9]"]
    other = ["xa.example", "a.example.b.example", "w.example", "xw.example", "127.0.0.1"]
    invalid = ["a.example\0.b.example", "a.example\1", "a%2eexample", "[a.example]", "a..example"]
    invalid += ["a.example..", "u@a.example", "\xe9.w.example", ""]
    invalid += ["2130706441", "0x7f.0.0.9", "0177.0.0.9", "127.9"]
    serve(echo, "127.0.0.9", origin.port)
    flags = network(
        allow=[f"{host}:{origin.port}" for host in ("a.example", "*.w.example", "127.0.0.9")],
        hosts=dict.fromkeys(["a.example", "x.w.example", *other[:4]], "127.0.0.1"),
    )
    code = f'for host in {same + other + invalid}: print(connect(f"{{host}}:{origin.port}")[0])'
    expected = ["200"] * len(same) + ["403"] * len(other) + ["400"] * len(invalid)
    assert client(user, code, *flags).stdout.split() == expected
    hosts = {event["host"] for event in user.events(event="net.allow")}
    assert hosts == {"a.example", "x.w.example", "127.0.0.9"}


@pytest.fixture
def resolving(root):
    """Gives cordon, in a mount namespace of its own, a resolver that the test scripts."""
    address = "127.53.{}.{}".format(*divmod(next(FREE_PORTS), 256))
    settings = root.write(root.top / "resolv.conf", f"nameserver {address}\n")
    libc = ctypes.CDLL(None)

    def use_it():
        new_mount_namespace, private, bind = 0x20000, 1 << 18 | 1 << 14, 1 << 12
        assert libc.unshare(new_mount_namespace) == libc.mount(None, b"/", None, private, None) == 0
        assert libc.mount(bytes(settings), b"/etc/resolv.conf", None, bind, None) == 0

    with contextlib.ExitStack() as stack:
        yield lambda answers: (
            stack.enter_context(contextlib.closing(Resolver(address, answers))),
            use_it,
        )


@pytest.mark.parametrize("answer", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_name_leads_to_loopback_only_if_that_is_granted_too(root, serve, resolving, answer):
    origin = serve(echo)
    _, prepare = resolving(lambda name: [answer])
    code, grant = (
        f'print(connect("n.example:{origin.port}")[0])',
        ["--allow", f"n.example:{origin.port}"],
    )
    done = client(root, code, *grant, prepare=prepare)
    assert (done.stdout, origin.clients) == ("403\n", 0)
    assert f"needs --allow 127.0.0.1:{origin.port} too" in done.stderr
    assert (
        client(root, code, *grant, "--allow", f"127.0.0.1:{origin.port}", prepare=prepare).stdout
        == "200\n"
    )


def test_revoking_an_address_cuts_what_reached_it_by_a_name(root, serve, resolving):
    port, (_, prepare) = serve(echo).port, resolving(lambda name: ["127.0.0.1"])
    grants = ["--allow", f"n.example:{port}", "--allow", f"127.0.0.1:{port}"]
    box = root.sandbox(*grants, prepare=prepare)
    code = f's = connect("n.example:{port}")[1]; print(flush=True); read_to_end(s)'
    request = box.begin(PYTHON, "-c", f"{CLIENT}\n{code}")
    assert request.stdout.readline()
    root.cordon("revoke", box.id, *grants[2:])
    assert request.wait(30) == 0


def test_every_answer_is_checked_and_the_checked_one_is_dialled(root, serve, resolving):
    with extra_address("198.51.100.8") as public:
        origin = serve(echo, public)
        inner = serve(echo, "127.0.0.1", origin.port)
        resolver, prepare = resolving(
            lambda name: ["127.0.0.1", *([] if origin.clients else [public])]
        )
        code = f"""
            status, s = connect("n.example:{origin.port}"); s.send(b"x"); s.recv(1)
            print(status, connect("n.example:{origin.port}")[0])
        """
        done = client(root, code, "--allow", f"n.example:{origin.port}", prepare=prepare)
    assert (done.stdout, origin.clients, inner.clients) == ("200 403\n", 1, 0)
    assert resolver.asked.count(("n.example", 1)) == 2


def test_an_unlisted_name_reaches_no_resolver(root, resolving):
    resolver, prepare = resolving(lambda name: [])
    code = """
        for name in ("secret.x.example", "n.example"):
            print(connect(name + ":443")[0], socks(name, 443)[0])
            try: socket.gethostbyname(name)
            except OSError: print("unknown")
    """
    done = client(root, code, "--allow", "n.example", prepare=prepare)
    assert done.stdout.splitlines() == ["403 2", "unknown", "502 4"]
    assert {name for name, _ in resolver.asked} == {"n.example"}


def test_a_query_string_is_never_recorded(user, serve):
    requests = []
    port = serve(web(requests)).port
    user.write("urls", "".join(f'url="http://{h}.example:{port}/p?made-up=1"\n' for h in "ab"))
    need("curl")
    user.run(*network(allow=[f"a.example:{port}"]), "curl", "-sK", "urls")
    assert [line for line, _, _ in requests] == ["GET /p?made-up=1 HTTP/1.1"]
    assert "made-up" not in "".join(path.read_text() for path in user.run_folder().iterdir())


def test_max_rate_makes_connections_wait(user, serve):
    origin = serve(echo)
    code = f"""
        start = time.time()
        statuses = [connect("a.example:{origin.port}")[0] for _ in range(11)]
        print(statuses.count(200), time.time() - start > 0.95)
    """
    flags = network(allow=[f"a.example:{origin.port}"], max_rate=10)
    assert client(user, code, *flags).stdout == "11 True\n"


def test_a_grant_ends_in_the_middle_of_a_run(user, serve):
    origin = serve(echo)
    span = datetime.timedelta(seconds=time_to_start(user) + 6)
    soon = datetime.datetime.now(datetime.UTC) + span
    flags = network(allow=[{"to": f"a.example:{origin.port}", "until": f"{soon:%FT%T}Z"}])
    code = f"""
        status, s = connect("a.example:{origin.port}")
        print(status, read_to_end(s)); time.sleep(0.1)
        print(connect("a.example:{origin.port}")[0])
    """
    done = client(user, code, *flags)
    assert done.stdout == "200 b''\n403\n"
    assert "ran out" in done.stderr
    assert "ran out" in user.refusal(*flags)


def test_none_of_cordons_own_ports_can_be_published(user):
    service = {"a": {"url": "http://localhost:3000", "rules": [{"method": "GET", "path": "/**"}]}}
    for inside, flags in [
        (61080, []),
        (61081, ["--set", "model.provider=anthropic"]),
        (3000, ["--set", f"services={json.dumps(service)}"]),
    ]:
        published = network(publish=[f"{next(FREE_PORTS)}:{inside}"])
        said = user.refusal(*published, *flags, env={"ANTHROPIC_API_KEY": "made-up"})
        assert "publish another" in said


def test_a_published_port_leads_inside(op):
    with socket.create_server(("127.0.0.1", next(FREE_PORTS))) as taken:
        port = taken.getsockname()[1]
        flags = network(publish=[f"{port}:3000"])
        assert "Address already in use" in op.refusal(*flags)
    assert "publish another" in op.refusal(*flags, "--allow", "localhost:3000")
    server = """
import socket
s = socket.create_server(('127.0.0.1', 3000)); print('ready')
for _ in range(3):
    with s.accept()[0] as c: c.sendall(c.makefile('rb').read().upper())
"""
    process = op.start(f'python3 -uc "{server}"', *flags)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))
    for _ in range(3):
        with socket.create_connection(("127.0.0.1", port), 30) as visitor:
            visitor.sendall(b"hello" * 100000)
            visitor.shutdown(socket.SHUT_WR)
            assert visitor.makefile("rb").read() == b"HELLO" * 100000
    assert process.wait(30) == 0
    assert len(op.events(event="net.publish")) == 3


@pytest.mark.parametrize(
    ("written", "understood"),
    [
        ("HTTPS://Mirror.Example/", "mirror.example:443"),
        ("http://mirror.example", "mirror.example:80"),
        ("Bücher.example", "xn--bcher-kva.example:443"),
        ("[2001:DB8:0::1]:22", "[2001:db8::1]:22"),
        ("192.0.2.77/24:1-1024", "192.0.2.0/24:1-1024"),
        ("*.docs.example", "*.docs.example:443"),
    ],
)
def test_entries_are_understood_as_people_write_them(user, written, understood):
    shown = json.loads(user.cordon("check", "--json", "--allow", written).stdout)
    assert shown["network"]["allow"] == [understood]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--allow", "*"], "every host"),
        (["--allow", "*.org"], "public suffix"),
        (["--allow", "*.co.uk"], "public suffix"),
        (["--allow", "*.github.io"], "public suffix"),
        (["--allow", "https://a.example/simple?x"], "write 'a.example:443'"),
        (["--allow", "a.example:70000"], "neither a port"),
        (["--allow", "192.0.2.0/24"], "must state its ports"),
        (["--allow", "169.254.169.254:80"], "metadata"),
        (["--allow", "169.254.0.0/16:80"], "metadata"),
        (network(hosts={"a.example": "169.254.169.254"}), "metadata"),
        (["--allow", "api.anthropic.com"], "`model`"),
        (["--allow", "*.openai.com"], "`model`"),
        (
            ["--allow", "*.prod.example", "--set", "task.never_touch=[db.prod.example]"],
            "never_touch",
        ),
    ],
)
def test_entries_that_can_never_be_granted(user, flags, message):
    assert message in user.cordon("check", *flags, status=125).stderr


def test_explain_net_answers_without_connecting(user, serve):
    origin = serve(echo)
    flags = network(
        allow=[f"*.w.example:{origin.port}", f"a.example:{origin.port}"], deny=["no.w.example"]
    )
    for host, status, words in (
        ("a.example", 0, "is allowed"),
        ("no.w.example", 1, "network.deny has"),
        ("b.example", 1, f"--allow b.example:{origin.port}"),
        ("api.openai.com", 1, "model"),
    ):
        assert (
            words
            in user.cordon("explain", "net", f"{host}:{origin.port}", *flags, status=status).stdout
        )
    assert origin.clients == 0


def test_init_drafts_what_a_run_lacked_and_grants_nothing(user, serve):
    origin = serve(echo)
    code = f'connect("api.openai.com:443"); print(connect("localhost:{origin.port}")[0])'
    assert client(user, code).stdout == "403\n"
    draft = user.cordon("init", "--from", "last").stdout
    assert "openai" not in draft
    assert client(user, code, "-p", user.write("p.yaml", draft)).stdout == "403\n"
    assert (
        client(user, code, "-p", user.write("p.yaml", draft.replace("# - ", "- "))).stdout
        == "200\n"
    )
    wait_for(lambda: origin.clients == 1)
