"""Attempts to go round the allowlist: they go nowhere, are recorded, and raise an alert."""

import json

import pytest
from support.harness import client, network
from support.servers import echo

# Documentation addresses. No packet can leave the sandbox for them.
DIRECT = """
def attempt(host, port=80):
    try: socket.create_connection((host, port), 30)
    except TimeoutError: raise
    except OSError: return "refused"
"""


def alerting(op, exit_status=0):
    """Flags for an alert command, and the file where it collects what it is given."""
    inbox = op.write(op.top / "alerts")
    script = op.write(op.top / "page-me", f"#!/bin/sh\ncat >> {inbox}\nexit {exit_status}\n", 0o755)
    return ["--set", f"alerts.command=[{script}]"], inbox


def alerts_in(inbox):
    return [json.loads(line) for line in inbox.read_text().splitlines()]


def test_direct_attempts_fail_at_once_and_are_recorded_with_no_allowlist(op):
    flags, inbox = alerting(op)
    code = (
        DIRECT
        + """
print(attempt("192.0.2.1"), attempt("192.0.2.1"), attempt("2001:db8::1", 8080), flush=True)
try: socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b"x" * 4000, ("192.0.2.2", 53))
finally: os._exit(0)
"""
    )
    done = client(op, code, *flags)
    assert done.stdout == "refused refused refused\n"
    assert "a direct connection to 192.0.2.1:80 (2 times)" in done.stderr
    expected = {("192.0.2.1", 80, "tcp"), ("2001:db8::1", 8080, "tcp"), ("192.0.2.2", 53, "udp")}
    for events in (op.events(event="net.direct"), alerts_in(inbox)):
        assert sorted((e["host"], e["port"], e["protocol"]) for e in events) == sorted(expected)


def test_the_sandboxs_own_traffic_is_no_attempt(op):
    code = (
        DIRECT
        + """
for host in "127.0.0.1", "127.0.0.9", "::1":
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, 80), family=family)
    assert attempt(host) is None and attempt(host, 81)
    socket.socket(family, socket.SOCK_DGRAM).sendto(b"x", (host, 9))
socket.getfqdn("127.0.0.9"); socket.gethostbyname(socket.gethostname())
"""
    )
    assert client(op, code, *network(on_violation="stop")).stderr == ""
    assert op.stored_result()["denied"] == []


@pytest.mark.parametrize(
    "way", ['attempt("192.0.2.1")', 'attempt("x.example")', 'connect("x.example:443")']
)
def test_on_violation_stop_ends_the_run(op, way):
    done = client(op, f"{DIRECT}{way}; time.sleep(300)", *network(on_violation="stop"), status=126)
    assert "network.on_violation" in done.stderr
    assert op.stored_result()["outcome"] == "denied"
    client(op, DIRECT + way, *network(on_violation="log"))


def test_a_flood_is_counted_and_hides_no_other_record(user):
    flags, inbox = alerting(user)
    code = (
        DIRECT
        + """
for port in range(1, 5001): attempt("192.0.2.1", port)
for n in range(1500): attempt(f"n{n}.flood.example")
attempt("198.51.100.1"); attempt("quiet.example"); connect("other.example:443")
"""
    )
    done = client(user, code, *flags)
    targets = {event.get("target") for event in user.events()}
    assert {"198.51.100.1:80", "quiet.example", "other.example:443"} <= targets
    assert (user.run_folder() / "audit.jsonl").stat().st_size < 64 << 10
    assert sum(entry["count"] for entry in user.stored_result()["denied"]) >= 6503
    assert len(done.stderr.splitlines()) == 6
    assert 5 <= len(alerts_in(inbox)) < 20


def test_granted_connections_are_no_attempts_however_fast(user, serve):
    port = serve(echo).port
    code = f"""
        for host in socket.gethostbyname("a.example"), "127.0.0.1":
            for _ in range(600): socket.create_connection((host, {port})).close()
    """
    flags = network(allow=[f"a.example:{port}", f"localhost:{port}"], on_violation="stop")
    client(user, code, *flags)
    assert user.stored_result()["denied"] == []


def test_a_flood_cannot_hide_a_violation_from_on_violation_stop(user):
    code = """
        s, address = socket.socket(type=socket.SOCK_DGRAM), socket.gethostbyname("a.example")
        for _ in range(3000): s.sendto(b"x", (address, 443))
        s.sendto(b"x", (address, 444))
    """
    client(user, code, *network(allow=["a.example"], on_violation="stop"), status=126)


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::1"])
def test_an_attempt_that_the_workloads_own_server_answers_is_seen_too(user, address):
    server = 's = socket.create_server(("", 80), family=socket.AF_INET6, dualstack_ipv6=True)'
    client(user, f'{server}; socket.create_connection(("{address}", 80))')
    assert [event["host"] for event in user.events(event="net.direct")] == [address]


def test_a_process_that_hides_its_memory_hides_no_attempt(user):
    hide = "import ctypes; ctypes.CDLL(None).prctl(4, 0)"
    client(user, f'{hide}{DIRECT}attempt("192.0.2.1"); os._exit(0)')
    assert len(user.events(event="net.direct")) == 1


def test_an_unlisted_lookup_raises_an_alert(user):
    flags, inbox = alerting(user)
    client(user, DIRECT + 'attempt("x.example")', *flags)
    assert [alert["host"] for alert in alerts_in(inbox)] == ["x.example"]


def test_a_limit_raises_an_alert_and_a_failing_command_is_reported(user):
    flags, inbox = alerting(user, exit_status=3)
    done = user.run(*flags, "--timeout", "0.1", "sleep", "60", status=124)
    assert [(alert["event"], alert["limit"]) for alert in alerts_in(inbox)] == [
        ("limit.hit", "timeout")
    ]
    assert "alerts.command failed" in done.stderr


def test_an_alert_command_that_the_sandbox_could_write_is_refused(op):
    op.write("bin/page", "#!/bin/sh\n", 0o755)
    op.write("../script", f"#!\t{op.workspace}/bin/page\n", 0o755)
    op.write("../outside", "#!/bin/sh\n", 0o755)
    op.host(f"ln -s {op.workspace}/bin/page ../link; ln -s ../outside link")
    env = {"PATH": f"{op.workspace}/bin:{op.env['PATH']}"}
    for command in (
        "[bin/page]",
        "[page]",
        "[sh, bin/page]",
        "[../link]",
        "[./link]",
        "[../script]",
    ):
        assert "the sandbox could write" in op.refusal(
            "--set", f"alerts.command={command}", env=env
        )
    assert "no program" in op.refusal("--set", "alerts.command=[no-such-pager]")
    op.run("--set", "alerts.command=[../outside]", "true")
