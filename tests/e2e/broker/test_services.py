"""Services: unchanged clients reach an API whose secret stays outside."""

import base64
import gzip
import json
import subprocess
import threading
import time
from contextlib import closing

import pytest
from support.harness import PYTHON, client, need, wait_for
from support.service_api import HOST, OTHER_HOST, OTHER_SECRET, SECRET, Api

ENV = {"BILLING_KEY": SECRET, "OTHER_KEY": OTHER_SECRET}
READ = {"method": "GET", "path": "/**"}
REFUND = {
    "method": "POST",
    "path": "/v1/refunds",
    "capability": "refund",
    "amount": {"json": "/amount"},
}
BUDGET = {"refund": {"decision": "allow", "max_each": 50, "max_total": 100}}
STATUS = "curl -s --path-as-is -o /dev/null -w '%{http_code} '"
AS_JSON = "-H 'Content-Type: application/json'"


@pytest.fixture
def api(tmp_path_factory):
    need("curl")
    with closing(Api(tmp_path_factory.mktemp("api"))) as made:
        yield made


def billing(api, **keys):
    service = {"url": api.url, "secret": {"from_env": "BILLING_KEY"}, "rules": [READ]} | keys
    return {key: value for key, value in service.items() if value is not None}


def policy(op, api, service=None, network=None, **keys):
    hosts = dict.fromkeys([HOST, OTHER_HOST, "alias.example"], "127.0.0.1")
    ca_file = op.write(op.top / "upstream-ca.pem", api.ca.read_text())
    text = {
        "version": 1,
        "network": {"hosts": hosts, "ca_file": str(ca_file)} | (network or {}),
        "services": {"billing": service or billing(api)},
    } | keys
    return ["-p", op.write(op.top / "policy.yaml", json.dumps(text))]


def refunds(op, api, capabilities=BUDGET):
    return policy(op, api, billing(api, rules=[READ, REFUND]), capabilities=capabilities)


def refund(api, body, more=AS_JSON):
    return f"{STATUS} {more} -d '{body}' {api.url}/v1/refunds"


def stored_text(op):
    return "".join(path.read_text("latin-1") for path in op.state.rglob("*") if path.is_file())


CLIENTS = {
    "curl": "curl -sSf $URL",
    "curl-without-proxy": "curl -sSf --noproxy '*' $URL",
    "curl-by-socks": 'curl -sSf -x "socks5h://${HTTP_PROXY#*//}" $URL',
    "wget": "wget -qO- $URL",
    "urllib": f"{PYTHON} -c 'import os, urllib.request as r; "
    'print(end=r.urlopen(os.environ["URL"]).read().decode())\'',
    "node": "node -e 'fetch(process.env.URL).then(r => r.text())"
    ".then(t => process.stdout.write(t))'",
}


@pytest.mark.parametrize("name", CLIENTS)
def test_an_unchanged_client_reaches_the_real_url(op, api, name):
    need(name.split("-")[0].replace("urllib", "python3"))
    script = f"export URL={api.url}/v1/items?page=2; {CLIENTS[name]}"
    assert op.sh(script, *policy(op, api), env=ENV).stdout == "ok"
    (call,) = api.calls
    assert (call.command, call.path) == ("GET", "/v1/items?page=2")
    assert call.headers.get_all("authorization") == [f"Bearer {SECRET}"]


@pytest.mark.parametrize("way", ["", "--noproxy '*'"])
@pytest.mark.parametrize("host", [HOST, "localhost", "127.0.0.1"])
def test_a_service_on_loopback_needs_no_tls(user, api, way, host):
    url = f"http://{host}:{api.plain.port}"
    flags = policy(user, api, billing(api, url=url))
    assert user.sh(f"curl -sSf {way} {url}/a {url}/b", *flags, env=ENV).stdout == "okok"
    assert [call.headers["authorization"] for call in api.calls] == [f"Bearer {SECRET}"] * 2


@pytest.mark.parametrize(
    ("form", "header", "value"),
    [
        ({"header": "X-Key"}, "x-key", SECRET),
        ({"prefix": "token "}, "authorization", f"token {SECRET}"),
        ({"basic_user": "me"}, "authorization", base64.b64encode(f"me:{SECRET}".encode())),
    ],
)
def test_the_secret_takes_the_place_of_the_callers(user, api, form, header, value):
    file = user.write(user.top / "key", f"\ufeff{SECRET}\r\n", 0o600)
    service = billing(api, secret={"from_file": str(file)} | form, env="KEY")
    script = f'curl -sSf -H "{header}: $KEY" -H "Cookie: a=b" {api.url}/; echo " $KEY"'
    assert user.sh(script, *policy(user, api, service)).stdout == "ok cordon-placeholder\n"
    expected = value if isinstance(value, str) else f"Basic {value.decode()}"
    assert api.calls[0].headers.get_all(header) == [expected]
    assert "cookie" not in api.calls[0].headers


def test_each_service_gets_its_own_secret_and_no_other(user, api):
    other = f"https://{OTHER_HOST}:{api.tls.port}"
    services = {
        "billing": billing(api),
        "below": billing(api, url=f"{api.url}/open", secret=None),
        "other": billing(api, url=other, secret={"from_env": "OTHER_KEY"}),
    }
    script = f"""
        curl -sSf {api.url}/opener {api.url}/open/a {other}/
        {STATUS} -H 'Host: {OTHER_HOST}:{api.tls.port}' {api.url}/
    """
    assert user.sh(script, *policy(user, api, services=services), env=ENV).stdout == "okokok403 "
    given = [call.headers["authorization"] for call in api.calls]
    assert given == [f"Bearer {SECRET}", None, f"Bearer {OTHER_SECRET}"]


def test_a_get_only_service_is_passive(op, api):
    tries = ["-X POST", "-X PUT", "-X DELETE", "-X PATCH", "-X get", "-X TRACE"]
    script = "\n".join(f"{STATUS} {words} {api.url}/a" for words in tries)
    script += f"\n{STATUS} '{api.url}/a?_method=DELETE'"
    script += f"\n{STATUS} -I -H 'X-HTTP-Method-Override: DELETE' {api.url}/a"
    done = op.sh(script, *policy(op, api), env=ENV)
    assert done.stdout.split() == ["403"] * 4 + ["400"] * 3 + ["200"]
    assert "no rule of services.billing.rules matches POST /a" in done.stderr
    (call,) = api.calls
    assert call.command == "HEAD" and "x-http-method-override" not in call.headers


def test_a_form_cannot_override_the_method(user, api):
    flags = policy(user, api, billing(api, rules=[{"method": "POST", "path": "/**"}]))
    tries = ["-d _method=DELETE", "-d 'a=1&%5Fmethod=PUT' -H Content-Type:", "-d a=_method"]
    script = "\n".join(f"{STATUS} {words} {api.url}/a" for words in tries)
    assert user.sh(script, *flags, env=ENV).stdout == "400 400 200 "


def test_the_path_that_was_checked_is_the_one_sent(user, api):
    rules = [{"method": "*", "path": "/admin/**", "decision": "deny"}, READ]
    refused = "v1/../x v1/%2e%2e/x v1//x v1/a%2fb v1/a%5cb v1/%252e v1/..;/x v1/a%00 v1x other"
    refused += " v1/admin v1/ADMIN/x v1/%61dmin/x v1/admin/"
    script = "".join(f"{STATUS} '{api.url}/{path}'\n" for path in refused.split())
    script += f"{STATUS} --request-target https://{OTHER_HOST}/v1/a {api.url}\n"
    script += f"{STATUS} '{api.url}/v1/a%20b/%41?q=../%2f'"
    flags = policy(user, api, billing(api, url=f"{api.url}/v1", rules=rules))
    *statuses, last = user.sh(script, *flags, env=ENV).stdout.split()
    assert set(statuses) == {"400", "403"} and last == "200"
    assert [call.path for call in api.calls] == ["/v1/a%20b/%41?q=../%2f"]


def test_the_secret_never_comes_back_in(user, api):
    def echo(call):
        value = call.headers["authorization"]
        call.send(200, f"{value} {base64.b64encode(value.encode()).decode()}", {"x-seen": value})

    moved = {"location": f"https://alias.example:{api.tls.port}/elsewhere"}
    api.answers = {"/echo": echo, "/moved": lambda call: call.send(302, "", moved)}
    script = f"curl -sSi {api.url}/echo; curl -sL {api.url}/moved || echo stopped"
    out = user.sh(script, *policy(user, api), env=ENV).stdout
    assert out.count("Bearer " + "*" * len(SECRET)) == 2 and out.endswith("stopped\n")
    assert base64.b64encode(f"Bearer {SECRET}".encode()).decode()[12:-4] not in out
    assert [call.path for call in api.calls] == ["/echo", "/moved"]


def test_an_upstream_that_is_not_trusted_gets_nothing(user, api):
    flags = [*policy(user, api), "--set", "network.ca_file=/etc/ssl/certs/ca-certificates.crt"]
    out = user.sh(f"curl -s {api.url}/", *flags, env=ENV).stdout
    assert "certificate" in json.loads(out)["message"] and not api.calls


def test_both_kinds_of_call_are_recorded_without_secrets(op, api):
    script = f"""
        printf %s made-up-; echo own-1f3a9 >/tmp/end; own=made-up-$(cat /tmp/end)
        {STATUS} -H "X-Own: $own" "{api.url}/a?key=$own"
        {STATUS} -d "$own" "{api.url}/b?key=$own"
    """
    op.sh(script, *policy(op, api), env=ENV)
    calls = op.events(event="service.call")
    seen = [(c["service"], c["method"], c["path"], c["allowed"], c["status"]) for c in calls]
    assert seen == [("billing", "GET", "/a", True, 200), ("billing", "POST", "/b", False, 403)]
    assert [event["path"] for event in op.events(event="service.open")] == ["/a"]
    assert SECRET not in stored_text(op) and "made-up-own" not in stored_text(op)


def test_nothing_readable_inside_holds_a_secret(op, api):
    key = op.write("config/key", SECRET, 0o600)
    service = billing(api, secret={"from_file": str(key)}, env="KEY")
    script = f"""
        curl -sSf {api.url}/; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 || :
        find . /etc/cordon "$HOME" /tmp /run -type f -exec cat {{}} + 2>&1 || :
    """
    out = op.sh(script, *policy(op, api, service)).stdout
    assert out.startswith("ok") and "BEGIN CERTIFICATE" in out
    assert SECRET not in out and "PRIVATE KEY" not in out


def test_the_ca_is_new_and_limited_to_the_services(user, api):
    made = [user.sh("cat /etc/cordon/ca.pem", *policy(user, api), env=ENV).stdout for _ in "12"]
    text = user.call(["openssl", "x509", "-noout", "-text"], input=made[0]).stdout
    limits = text.partition("Name Constraints: critical")[2].partition("Signature")[0].split()
    assert limits[:4] == ["Permitted:", f"DNS:{HOST}", "Excluded:", "IP:0.0.0.0/0.0.0.0"]
    assert "pathlen:0" in text and made[0] != made[1]


def test_other_hosts_keep_their_own_tls(user, api):
    other = f"{OTHER_HOST}:{api.other.port}"
    user.write("ca.pem", api.ca.read_text())
    flags = policy(user, api, network={"allow": [other]})
    assert user.sh(f"curl -sSf --cacert ca.pem https://{other}/", *flags, env=ENV).stdout == "ok"
    assert "authorization" not in api.calls[0].headers


@pytest.mark.parametrize("grant", [HOST, "127.0.0.0/8", "alias.example"])
def test_no_grant_leads_round_the_broker(user, api, grant):
    flags = policy(user, api, network={"allow": [f"{grant}:{api.tls.port}"]})
    script = "".join(
        f"{STATUS} -k -X DELETE {way} https://{host}:{api.tls.port}/ || :\n"
        for host in (HOST, "127.0.0.1", "alias.example", "localhost")
        for way in ("--noproxy ''", "--noproxy '*'")
    )
    statuses = user.sh(script, *flags, env=ENV).stdout.split()
    assert statuses == ["403"] * 2 + ["000"] * 6 and api.tls.clients == 0


def test_parallel_calls_cannot_overspend(op, api):
    api.answers = {"/v1/refunds": lambda call: (time.sleep(0.3), call.send(200, "ok"))}
    one = refund(api, '{"amount": 40}')
    flags = refunds(op, api, {"refund": {"decision": "allow", "max_total": 79}})
    done = op.sh(f"for i in $(seq 20); do {one} & done; wait", *flags, env=ENV)
    assert sorted(done.stdout.split()) == ["200"] + ["403"] * 19 and len(api.calls) == 1


def test_an_amount_that_is_unclear_or_too_large_is_refused(user, api):
    bodies = ['{"amount": -5}', '{"amount": "lots"}', "{}", "amount=5", '{"amount": 51}']
    bodies += ['{"amount": 1, "amount": 99}', '{"amount": 1, "AMOUNT": 99}', '{"amount": [1]}']
    bodies += ['{"amount": 1e400}', '{"amount": 1} {"amount": 99}']
    tries = [refund(api, body) for body in bodies]
    tries += [refund(api, '{"amount": 1}', more) for more in ("", f"{AS_JSON} --url-query a=99")]
    tries += [refund(api, '{"amount": 1}', f"{AS_JSON} -H 'Content-Encoding: gzip'")]
    tries += [refund(api, body) for body in ('{"amount": "49.99"}', '{"amount": 5e1}')]
    tries += [refund(api, '{"amount": 0.02}'), refund(api, '{"amount": 0.01}')]
    statuses = user.sh("\n".join(tries), *refunds(user, api), env=ENV).stdout.split()
    assert statuses == ["403"] * 12 + ["400", "200", "200", "403", "200"] and len(api.calls) == 3


def test_a_caller_that_hangs_up_is_still_charged(user, api):
    release = threading.Event()
    api.answers = {"/v1/refunds": lambda call: (release.wait(60), call.send(200, "ok"))}
    box = user.sandbox(
        *refunds(user, api, {"refund": {"decision": "allow", "max_total": 50}}), env=ENV
    )
    request = box.begin("--", "sh", "-c", refund(api, '{"amount": 50}'))
    wait_for(lambda: api.calls, "the call")
    request.terminate()
    wait_for(lambda: box.events("service.call"), "its record")
    release.set()
    assert box.sh(refund(api, '{"amount": 1}')).stdout == "403 "


def test_a_call_that_reached_nobody_is_given_back(user, api):
    api.tls.close()
    script = "\n".join([refund(api, '{"amount": 50}')] * 3)
    done = user.sh(script, *refunds(user, api), env=ENV)
    assert done.stdout == "502 502 502 " and "a call to billing failed: no reply" in done.stderr


def test_a_charged_call_is_never_sent_twice(user, api):
    api.answers = {"/v1/refunds": lambda call: call.hang_up()}
    script = f"{STATUS} {api.url}/warm\n" + refund(api, '{"amount": 5}')
    assert user.sh(script, *refunds(user, api), env=ENV).stdout == "200 502 "
    assert [call.path for call in api.calls] == ["/warm", "/v1/refunds"]


def test_an_approval_shows_one_request_and_is_for_that_one(op, api):
    box = op.sandbox(*refunds(op, api, {"refund": {"decision": "ask"}}), env=ENV)
    body = '{"amount": 7, "note": "made-up-note \\u001b"}'
    op.write("body", body)
    for answer, status in ("approve", b"200 "), ("deny", b"403 "):
        request = box.begin("--", "sh", "-c", refund(api, "@body"))
        (waiting,) = op.approvals()
        assert (waiting["capability"], waiting["target"]) == ("refund", "billing")
        assert (waiting["command"], waiting["body"]) == (f"POST {api.url}/v1/refunds", body)
        assert "made-up-note" in op.cordon("approvals").stdout
        assert len(api.calls) == (answer == "deny")
        op.cordon(answer, waiting["id"])
        assert request.communicate(timeout=60)[0] == status
    assert [call.body.decode() for call in api.calls] == [body]
    assert "made-up-note" not in json.dumps(box.events())


def test_an_upload_to_another_port_or_by_another_way_still_asks(user, api):
    def explained(*words):
        return user.cordon("explain", *flags, "exec", "--", *words, status=None).stdout

    flags = policy(user, api, {"url": f"{api.url}/app", "preset": "git"})
    assert "external-write" not in explained("curl", "-d", "a", api.url) + explained("git", "push")
    assert "external-write" in explained("curl", "-d", "a", f"https://{HOST}/")
    assert "external-write" in explained("curl", "-d", "a", "-x", "b.example", api.url)
    flags += ["--allow", "b.example"]
    assert "external-write" in explained("git", "push")


def test_a_question_ends_with_its_caller(user, api):
    box = user.sandbox(*refunds(user, api, {"refund": {"decision": "ask"}}), env=ENV)
    request = box.begin("--", "sh", "-c", refund(api, '{"amount": 7}'))
    user.approvals()
    request.terminate()
    (answer,) = wait_for(lambda: box.events("approval.answer"), "the withdrawal")
    assert answer["by"] == "withdrawn" and not api.calls


@pytest.mark.parametrize("remote", ["{url}", "{url}.git", f"git@{HOST}:team/app.git"])
def test_the_git_preset_fetches_and_asks_before_a_push(user, api, remote):
    need("git")
    bare = api.make_repository("team/app")
    api.make_repository("team/app-two")
    url = f"{api.url}/team/app"
    service = {
        "url": url,
        "preset": "git",
        "secret": {"from_env": "BILLING_KEY", "basic_user": "x"},
    }
    box = user.sandbox(*policy(user, api, service), env=ENV)
    box.sh(f"git clone -q {remote.format(url=url)} app")
    box.sh(f"! git ls-remote {url}-two.git")
    box.sh("cd app; head -c 3M /dev/urandom >big; git add big; git commit -qm More")
    head = box.sh("git -C app rev-parse HEAD").stdout.strip()
    for answer in "deny", "approve":
        request = box.begin("git", "-C", "app", "push", "-q")
        (waiting,) = user.approvals()
        assert waiting["capability"] == "external-write"
        assert waiting["refs"][0].endswith(f"{head} refs/heads/main")
        assert waiting["commits"] == [f"{head[:8]} More"]
        user.cordon(answer, waiting["id"])
        assert (request.wait(60) == 0) == (answer == "approve")
        pushed = subprocess.check_output(["git", "-C", bare, "rev-parse", "main"], text=True)
        assert (pushed.strip() == head) == (answer == "approve")


def test_a_push_shows_the_subjects_of_its_commits_as_text(user, api):
    need("git")
    api.make_repository("team/app")
    url = f"{api.url}/team/app"
    secret = {"from_env": "BILLING_KEY", "basic_user": "x"}
    box = user.sandbox(*policy(user, api, {"url": url, "preset": "git", "secret": secret}), env=ENV)
    # With so much in common, git sends most of these as deltas.
    box.sh(f"""git clone -q {url} .; for n in $(seq 10); do
        git commit -q --allow-empty -m "$(printf 'Step %s\\033[2J' $n)" -m "$(seq 300)"; done""")
    log = box.sh("git log -8 --abbrev=8 --format='%h %s'").stdout.splitlines()
    request = box.begin("git", "push", "-q")
    (waiting,) = user.approvals()
    assert len(waiting["commits"]) == 9 and waiting["commits"][-1] == "and 2 more"
    assert waiting["commits"][0] == log[0]
    shown = user.cordon("approvals").stdout
    assert "Step 10" in shown and "\x1b" not in shown
    user.cordon("deny", waiting["id"])
    assert request.wait(60)


def test_refs_that_are_too_long_to_show_do_not_end_the_run(user, api):
    line = f"{'0' * 40} {'1' * 40} refs/" + "\x01" * 900
    user.write("push", f"{len(line) + 4:04x}{line}" * 1000 + "0000")
    script = f"{STATUS} --data-binary @push {api.url}/git-receive-pack; {STATUS} {api.url}/"
    assert user.sh(script, *policy(user, api), env=ENV).stdout == "400 200 "


def test_a_push_that_deletes_is_destructive(user, api):
    need("git")
    api.make_repository("team/app")
    url = f"{api.url}/team/app"
    service = {
        "url": url,
        "preset": "git",
        "secret": {"from_env": "BILLING_KEY", "basic_user": "x"},
    }
    decisions = {"external-write": {"decision": "allow"}, "destructive": {"decision": "deny"}}
    script = f"git clone -q {url} .; git push -q origin main:other; ! git push -q origin :other"
    done = user.sh(script, *policy(user, api, service, capabilities=decisions), env=ENV)
    assert "a git push that deletes" in done.stderr
    (pushed,) = (event for event in user.events(event="service.open") if "refs" in event)
    assert pushed["refs"][0].endswith("refs/heads/other")


@pytest.mark.parametrize(
    ("endpoint", "grant", "words"),
    [
        ("http://127.0.0.1:8000/v1/", "a.example", "must end before /v1"),
        ("http://127.0.0.1:8000", "localhost:8000", "leads round the broker"),
        ("https://llm.corp.example", "*.corp.example", "leads round the broker"),
    ],
)
def test_a_models_endpoint_that_cannot_be_meant_is_refused(user, endpoint, grant, words):
    model = f"model={{provider: openai, endpoint: '{endpoint}'}}"
    assert words in user.cordon("check", "--set", model, "--allow", grant, status=125).stderr


def test_large_bodies_pass_both_ways_to_a_slow_reader(user, api):
    api.answers = {"/echo": lambda call: call.send(200, call.body)}
    flags = policy(user, api, billing(api, rules=[{"method": "PUT", "path": "/echo"}]))
    script = f"""
        head -c 40M /dev/urandom >/tmp/sent
        curl -sSf -T - {api.url}/echo </tmp/sent | (sleep 1; cmp - /tmp/sent)
        {STATUS} -X PUT -H 'Content-Length: 268435457' {api.url}/echo
    """
    assert user.sh(script, *flags, env=ENV).stdout == "413 "


def test_what_is_not_tls_or_http_harms_no_other_call(user, api):
    code = f"""
        import urllib.request
        for junk in b"GET / HTTP/1.1\\r\\n\\r\\n", b"\\x16\\x03\\x01\\xff\\xff" + bytes(70000), b"":
            s = dial("connect", "{HOST}", {api.tls.port})
            try: s.sendall(junk); s.shutdown(socket.SHUT_WR)
            except OSError: pass
            assert b"ok" not in read_to_end(s)
        print(urllib.request.urlopen("{api.url}/").status)
    """
    assert client(user, code, *policy(user, api), env=ENV).stdout == "200\n"
    assert len(api.calls) == 1


@pytest.mark.parametrize(
    ("keys", "env", "words"),
    [
        ({}, {}, "BILLING_KEY"),
        ({}, {"BILLING_KEY": "two\nlines"}, "printable"),
        ({"secret": {"from_file": "/none/key"}}, {}, "/none/key"),
        ({"secret": {"from_env": "A", "from_file": "/b"}}, {}, "from_file"),
        ({"url": "http://far.example"}, ENV, "must be https"),
        ({"url": "https://me:pass@a.example"}, ENV, "url"),
        ({"url": "https://api.anthropic.com"}, ENV, "`model`"),
        ({"rules": None}, ENV, "rules"),
        ({"rules": [{"method": "GET", "path": "v1"}]}, ENV, "path"),
        ({"rules": [READ | {"amount": {"json": "/a"}}]}, ENV, "capability"),
        ({"rules": [READ | {"path": "/a%2Fb"}]}, ENV, "encoded_slashes"),
        ({"preset": "svn"}, ENV, "git"),
        ({"rules": [{"method": "GET", "path": "/a/{id}"}]}, ENV, "* stands for"),
        ({"rules": [READ, READ | {"path": "/a/**", "decision": "deny"}]}, ENV, "never reached"),
        ({"secret": {"from_env": "BILLING_KEY", "prefix": "Bearer"}}, ENV, "needs its space"),
    ],
)
def test_a_service_that_cannot_work_refuses_the_launch(user, api, keys, env, words):
    message = user.refusal(*policy(user, api, billing(api, **keys)), env=env)
    assert words in message and "two" not in message.replace("network", "")


def test_a_secret_cannot_also_be_passed_in(user, api):
    message = user.refusal(*policy(user, api), "--env", "BILLING_KEY", env=ENV)
    assert "BILLING_KEY" in message and SECRET not in message


def test_the_shown_policy_reads_back_the_same(user, api):
    flags = refunds(user, api)
    shown = user.cordon("check", *flags).stdout
    again = user.cordon("check", "-p", user.write(user.top / "shown.yaml", shown)).stdout
    assert again == shown and "/v1/refunds" in shown


def test_no_body_can_override_the_method(user, api):
    user.write("packed", gzip.compress(b'{"_method": "DELETE"}'))
    user.write("harmless", gzip.compress(b'{"payment_method": "card"}'))
    packed = f"{AS_JSON} -H 'Content-Encoding: gzip' --data-binary"
    tries = ["""--json '{"_method": "DELETE"}'""", "-F _method=DELETE", f"{packed} @packed"]
    tries += [f"{packed} @harmless", "-F a=_method"]
    script = "\n".join(f"{STATUS} {words} {api.url}/a" for words in tries)
    flags = policy(user, api, billing(api, rules=[{"method": "POST", "path": "/**"}]))
    assert user.sh(script, *flags, env=ENV).stdout == "400 400 400 200 200 "


def test_a_range_passes_only_where_a_rule_allows_it(user, api):
    def ranges_seen(*rules):
        script = f"curl -sSf -r 0-9 -H 'X-Ms-Range: bytes=0-9' {api.url}/echo {api.url}/big"
        user.sh(script, *policy(user, api, billing(api, rules=[*rules, READ])), env=ENV)
        return [(call.headers["range"], call.headers["x-ms-range"]) for call in api.calls[-2:]]

    assert ranges_seen() == [(None, None)] * 2
    assert ranges_seen(READ | {"path": "/big", "range": True}) == [(None, None), ("bytes=0-9",) * 2]


def test_a_long_part_of_the_secret_is_masked(user, api):
    parts = [SECRET[:-2], SECRET[2:], SECRET[-14:], base64.b64encode(SECRET.encode())[:-8].decode()]
    api.answers = {"/echo": lambda call: call.send(200, " ".join(parts), {"x-seen": parts[0]})}
    out = user.sh(f"curl -sSi {api.url}/echo", *policy(user, api), env=ENV).stdout
    assert out.endswith(" ".join("*" * len(part) for part in parts)) and parts[0] not in out


@pytest.mark.parametrize(("method", "sendings"), [("POST", 1), ("DELETE", 1), ("GET", 2)])
def test_only_a_safe_method_is_sent_again_and_each_sending_is_logged(user, api, method, sendings):
    def drops_the_first(call):
        return call.hang_up() if len(api.calls) == 2 else call.send(200, "ok")

    api.answers = {"/a": drops_the_first}
    flags = policy(user, api, billing(api, rules=[{"method": "*", "path": "/**"}]))
    script = f"{STATUS} {api.url}/warm --next {STATUS[5:]} -X {method} {api.url}/a"
    assert user.sh(script, *flags, env=ENV).stdout == ("200 502 ", "200 200 ")[sendings - 1]
    logged = [event["path"] for event in user.events(event="service.open")]
    assert [call.path for call in api.calls] == logged == ["/warm"] + ["/a"] * sendings
    assert user.events(event="service.call")[1]["sendings"] == sendings


def test_a_service_can_allow_encoded_slashes(user, api):
    rules = [READ | {"path": "/p/a%2Fb/keys/**", "decision": "deny"}]
    rules += [READ | {"path": path} for path in ("/p/a%2Fb/**", "/npm/*")]
    services = {
        "billing": billing(api, rules=rules, encoded_slashes=True),
        "strict": billing(api, url=f"{api.url}/npm/strict"),
    }
    passing = ["/p/a%2Fb/issues", "/npm/@scope%2fname", "/npm/%2F"]
    refused = "/p/a/b/issues /p/a%2Fc/x /p/a%2Fb/keys%2F1 /p/a%2Fb/x%2F..%2Fkeys /npm/strict%2Fx"
    paths = [*passing, *refused.split(), "/npm/strict/a%2Fb"]
    script = "".join(f"{STATUS} '{api.url}{path}'\n" for path in paths)
    done = user.sh(script, *policy(user, api, services=services), env=ENV)
    assert done.stdout.split() == "200 200 200 403 403 403 400 403 403".split()
    assert [call.path for call in api.calls] == passing
    assert "services.strict.encoded_slashes" in user.events(event="service.call")[-1]["reason"]


@pytest.mark.extended
@pytest.mark.slow  # git matches each ref against each, which takes it seconds
def test_a_push_of_many_tags_asks_like_any_other(user, api):
    need("git")
    bare, url = api.make_repository("team/app"), f"{api.url}/team/app"
    secret = {"from_env": "BILLING_KEY", "basic_user": "x"}
    box = user.sandbox(*policy(user, api, {"url": url, "preset": "git", "secret": secret}), env=ENV)
    box.sh(
        f"git clone -q {url} .; seq -f 'create refs/tags/v%g HEAD' 3000 | git update-ref --stdin"
    )
    request = box.begin("git", "push", "-q", "--tags")
    (waiting,) = user.approvals()
    assert len(waiting["refs"]) == 3000
    user.cordon("approve", waiting["id"])
    assert request.wait(60) == 0 and len(list((bare / "refs/tags").iterdir())) == 3000
    assert len(box.events("service.open")[-1]["refs"]) == 3000
