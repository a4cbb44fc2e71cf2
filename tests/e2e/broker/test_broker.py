"""How the broker carries calls to a model API and back, and what it records of them."""

import base64
import contextlib
import gzip
import http.client
import json
import resource
import socket
import threading
import zlib

import pytest
from support.model_runs import (
    MESSAGES,
    REQUEST,
    Caller,
    counted,
    credential,
    leaks,
    model_flags,
    reply_head,
    spellings,
    whole_reply,
)
from support.provider_replies import INPUT, MESSAGE, MESSAGE_EVENTS, OUTPUT, SSE, encode, sse
from support.providers import API_KEY, BEARER


@pytest.mark.parametrize("route", ["anthropic", "vertex"])
def test_each_event_is_passed_on_at_once(op, providers, route):
    events, seen = sse(MESSAGE_EVENTS), threading.Semaphore(0)

    def one_by_one():
        for event in events:
            yield event
            seen.acquire(timeout=60)

    providers.hooks.append(lambda call: call.stream(SSE, one_by_one()))
    reply = reply_head(Caller(op, providers, route).send({"stream": True}))
    for event in events:
        assert reply.read(len(event)) == event
        seen.release()
    assert reply.read() == b""


@pytest.mark.parametrize("framing", ["chunked", "length", "gzip"])
def test_a_cut_reply_looks_cut(user, providers, framing):
    first, seen = sse(MESSAGE_EVENTS)[0], threading.Event()
    packer = zlib.compressobj(wbits=31)

    def cut(call):
        headers, data = {"content-type": SSE}, first
        if framing == "gzip":
            headers["content-encoding"] = "gzip"
            data = packer.compress(first) + packer.flush(zlib.Z_SYNC_FLUSH)
        if framing == "length":
            headers["content-length"] = 9999
        else:
            headers["transfer-encoding"] = "chunked"
            data = b"%x\r\n%s\r\n" % (len(data), data)
        call.begin(200, headers)
        call.wfile.write(data)
        seen.wait(60)
        call.hang_up()

    providers.hooks.append(cut)
    caller = Caller(user, providers)
    reply = reply_head(caller.send({"stream": True}))
    assert reply.read(len(first)) == first
    seen.set()
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        reply.read()
    assert caller.status() == 200


def test_what_the_broker_does_not_know_passes_unchanged(user, providers):
    caller = Caller(user, providers, "bedrock")
    path = "/model/arn:aws:bedrock:us-east-1:123456789012:inference-profile%2Fus.claude-v1:0/invoke"
    body = '{ "novel" : [1.0e2, 123456789012345678901234567890, "\\u00e9é"],\n"system": "%s"}'
    body %= "x" * 30_000_000
    headers = {"anthropic-beta": "new-2031-01-01, newer", "anthropic-version": "2031-01-01"}
    providers.hooks.append(lambda call: call.send(200, MESSAGE, {"request-id": "req_1"}))
    reply = caller.post(body, path, headers=headers)
    assert (reply.body, reply.headers["request-id"]) == (encode(MESSAGE), "req_1")
    (call,) = providers.calls
    assert call.path == path and bool(call.body == body.encode())
    assert {name: call.headers[name] for name in headers} == headers


def test_a_compressed_reply_is_decoded_counted_and_redacted(user, providers):
    caller, text = Caller(user, providers), encode(MESSAGE | {"echo": API_KEY})
    providers.hooks += [
        lambda call: call.send(200, gzip.compress(text), {"content-encoding": "gzip"}),
        lambda call: call.send(200, gzip.compress(b""), {"content-encoding": "gzip"}),
    ]
    reply = caller.post(headers={"Accept-Encoding": "gzip, br, zstd"})
    assert json.loads(reply.body) == MESSAGE | {"echo": "*" * len(API_KEY)}
    assert "content-encoding" not in reply.headers
    assert "br" not in providers.calls[0].headers.get("accept-encoding", "")
    (record,) = caller.records(1)
    assert (record["input_tokens"], record["output_tokens"]) == (INPUT, OUTPUT)
    empty = caller.post()
    assert (empty.status, empty.body) == (200, b"")


PACKED = gzip.compress(encode(MESSAGE))
UNUSABLE = {
    "head was cut": b"content-type: application/json\r\n",
    "64 KiB": b"x-long: %s\r\n" % (b"x" * 1000) * 70 + b"\r\n",
    "cut would not show": b"content-encoding: gzip\r\n\r\n" + PACKED[:-30],
    "encoding type": b"content-encoding: unheard-of\r\ncontent-length: 2\r\n\r\nab",
    "Transfer-Encoding": b"transfer-encoding: gzip\r\n\r\n" + PACKED,
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_reply_that_cannot_be_used_gives_502_and_its_cause(user, providers, cause):
    def answer(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\n" + UNUSABLE[cause])
        call.hang_up()

    providers.hooks.append(answer)
    caller = Caller(user, providers)
    reply = caller.post()
    assert reply.status == 502 and cause in reply.body.decode()
    assert cause in caller.records(1)[0]["reason"]
    assert (caller.status(), caller.finish()["usage"]["turns"]) == (200, 2)


def test_neither_a_forged_host_nor_a_redirect_moves_the_secret(user, providers):
    caller = Caller(user, providers)
    forged = dict.fromkeys(["Host", "X-Forwarded-Host"], "gateway.example")
    assert caller.status(headers=forged) == 200
    (call,) = providers.calls
    assert call.headers.get_all("host") == [call.connection.asked_for] == ["api.anthropic.com"]
    assert (str(call.headers) + call.path + call.body.decode()).count(API_KEY) == 1
    for status in 302, 307:
        location = {"location": f"https://gateway.example{MESSAGES}"}
        providers.hooks.append(lambda call, s=status, to=location: call.send(s, {}, to))
        assert caller.status() in (status, 502)
    assert [call.host for call in providers.calls] == ["api.anthropic.com"] * 3


@pytest.mark.parametrize("certificate", ["misnamed", "unsigned", "from an unknown CA"])
def test_a_wrong_certificate_gets_nothing(user, providers, certificate):
    is_unknown = certificate == "from an unknown CA"
    if not is_unknown:
        providers.context = providers.keys.context(certificate)
    caller = Caller(user, providers, settings={"network.ca_file": None} if is_unknown else {})
    reply = caller.post()
    assert reply.status == 502 and b"certificate" in reply.body
    assert providers.tls.clients and providers.calls == providers.rejected == []
    assert counted(caller.finish()) == (0, 0)


@pytest.mark.parametrize("route", ["anthropic-bearer", "anthropic-federation", "bedrock-session"])
def test_an_echoed_secret_does_not_come_back_in(user, providers, route):
    def echo_of(call):
        secret = call.headers["x-amz-security-token"] or call.headers["authorization"][7:]
        shifted = [base64.b64encode(f"{'x' * n}{secret}".encode()).decode() for n in (1, 2)]
        sent.extend(text[4:-4] for text in shifted)
        return f"<{' '.join([*spellings(secret), *shifted])}>"

    sent, caller = [], Caller(user, providers, route)
    providers.hooks += [
        lambda call: call.send(400, echo_of(call).encode(), {"x-echo": echo_of(call)}),
        lambda call: call.stream(SSE, [letter.encode() for letter in echo_of(call)]),
    ]
    replies = [caller.post(), caller.post()]
    assert [reply.body[:9] for reply in replies] == [b"<********"] * 2
    assert replies[0].body == replies[1].body
    seen = "".join(str(reply.headers) + reply.body.decode() for reply in replies)
    caller.finish()
    assert leaks(user, providers, seen) == [text for text in sent if text in seen] == []


def test_every_call_is_recorded_without_its_secrets(op, providers):
    caller, private = Caller(op, providers), "made-up-private-words"
    reply = caller.post({"system": private}, f"{MESSAGES}?beta=true", headers={"X-Mine": private})
    caller.records(1)
    caller.refusal(path=f"/v1/files?key={private}", method="PUT")
    caller.refusal(path=f"/v1/{API_KEY}")
    caller.post({"model": API_KEY})
    caller.finish()
    allowed, denied, *_ = records = caller.records(4)
    assert len(records) == 4 and allowed["duration_ms"] >= 0
    expected = {
        "call": op.events(event="model.open")[0]["call"],
        "method": "POST",
        "path": MESSAGES,
        "allowed": True,
        "status": 200,
        "bytes_sent": len(providers.calls[0].body),
        "bytes_received": len(reply.body),
        "model": REQUEST["model"],
        "input_tokens": INPUT,
        "output_tokens": OUTPUT,
    }
    assert {key: allowed[key] for key in expected} == expected
    fields = [denied[key] for key in ("method", "path", "allowed", "status")]
    assert fields == ["PUT", "/v1/files", False, 403] and denied["reason"]
    logs = op.cordon("logs", "last", "--json").stdout + caller.stderr
    assert private not in logs and leaks(op, providers, logs) == []


def test_a_secret_on_the_command_line_is_in_no_log(user, providers):
    flags = model_flags(providers, "anthropic-bearer")
    env = credential(user, providers, "anthropic-bearer")
    done = user.run(*flags, "--", "true", BEARER, env=env, status=None)
    assert leaks(user, providers, done.stderr) == []


def test_a_malformed_request_is_refused_and_others_go_on(user, providers):
    caller, body = Caller(user, providers), json.dumps(REQUEST)
    kept, chunks = caller.connect(), f"{len(body):x}\r\n{body}\r\n0\r\n\r\n"
    chunked, length = "Transfer-Encoding: chunked\r\n", f"Content-Length: {len(body)}\r\n"
    start = f"POST {MESSAGES} HTTP/1.1\r\nHost: x\r\n"
    for rest in [
        f"{length}Content-Length: 2\r\n\r\n{body}",
        f"{length}{chunked}\r\n{chunks}",
        f"Content-Length: {2**64 + len(body)}\r\n\r\n{body}",
        f"Content-Length: +{len(body)}\r\n\r\n{body}",
        f"Content-Length: {(64 << 20) + 1}\r\n\r\n",
        f"{chunked}\r\n1{len(body):016x}\r\n{body}\r\n0\r\n\r\n",
        f"Transfer-Encoding: gzip, chunked\r\n\r\n{chunks}",
        f"X-A: 1\rX-B: 2\r\n{length}\r\n{body}",
        f"X-A: 1\r\n folded\r\n{length}\r\n{body}",
        f"X-A : 1\r\n{length}\r\n{body}",
        "X-Endless: 1\r\n" * 10000,
    ]:
        with caller.connect() as connection, contextlib.suppress(ConnectionError):
            connection.sendall((start + rest).encode())
            assert whole_reply(connection).status in (400, 413, 431, 501), rest[:80]
            assert connection.recv(1) == b""
    assert providers.calls == []
    for rest in f"{length}\r\n{body}", f"{chunked}\r\n{chunks}":
        kept.sendall((start + rest).encode())
        assert (whole_reply(kept).status, providers.calls[-1].body) == (200, body.encode())


def test_idle_connections_do_not_keep_a_caller_out(user, providers):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    caller = Caller(user, providers)
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(caller.connect()) for _ in range(1100)]
        assert caller.status() == 200
        assert idle[0].recv(1) == b""


def test_a_caller_may_wait_to_be_asked_for_its_body(user, providers):
    caller = Caller(user, providers)
    head, body = caller.request(headers={"Expect": "100-continue"}).split(b"\r\n\r\n")
    with caller.connect() as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100"
        connection.sendall(body)
        assert whole_reply(connection).status == 200


def test_one_upstream_connection_serves_many_callers(user, providers):
    caller = Caller(user, providers)
    assert {caller.status({"stream": n % 2 == 0}) for n in range(6)} == {200}
    assert providers.tls.clients == 1
    providers.hooks.append(lambda call: (call.as_usual(), call.hang_up()))
    assert caller.status() == 200
    caller.records(7)
    assert (caller.status(), providers.tls.clients, len(providers.calls)) == (200, 2, 8)


def test_an_endpoint_replaces_the_host(user, providers):
    plain = f"http://{providers.address}:{providers.plain.port}"
    for endpoint, host, path in [
        ("https://gateway.example/team", "gateway.example", f"/team{MESSAGES}"),
        (plain, plain[7:], MESSAGES),
    ]:
        caller = Caller(user, providers, settings={"model.endpoint": endpoint})
        assert caller.status() == 200
        assert (providers.calls[-1].host, providers.calls[-1].path) == (host, path)
        caller.finish()
    env = credential(user, providers, "anthropic")
    for endpoint in "http://models.example", "https://me@gateway.example", "gateway.example":
        flags = model_flags(providers, "anthropic", {"model.endpoint": endpoint})
        user.refusal(*flags, env=env)


@pytest.mark.parametrize("route", ["anthropic-federation", "vertex"])
def test_calls_and_exchanges_go_through_the_parent_proxy(user, providers, route):
    proxy = f"http://me:made-up-password@{providers.address}:{providers.proxy.port}"
    settings = {"network.parent_proxy": proxy, "network.hosts": None}
    caller = Caller(user, providers, route, settings)
    assert (caller.status(), providers.tls.clients) == (200, 0)
    calls = providers.calls + providers.exchanges
    targets = {head.split()[1] for head in providers.tunnels}
    assert targets == {f"{call.host}:443" for call in calls}
    password = base64.b64encode(b"me:made-up-password").decode()
    assert all(f"Basic {password}\r\n" in head for head in providers.tunnels)
    assert not any(password in str(call.headers) for call in calls)
    caller.finish()
    assert leaks(user, providers, *providers.tunnels) == []


def test_a_model_call_is_sent_again_only_after_a_401_and_on_the_record(user, providers):
    caller = Caller(user, providers, "anthropic-federation")
    providers.hooks += [lambda call: call.send(401, {}), lambda call: call.as_usual()]
    providers.hooks.append(lambda call: call.hang_up())
    assert (caller.status(), caller.status(), len(providers.calls)) == (200, 502, 3)
    assert caller.finish()["usage"]["turns"] == 2
    resent = [each.get("resent") for each in user.events(event="model.open")]
    assert resent == [None, "unauthorized", None]
