"""Where the broker's credentials come from, how they are renewed, and that they stay outside."""

import json
import os
import random
import signal
from pathlib import Path

import pytest
from support.harness import IS_ROOT, PYTHON, SUPPORT, process_named, processes_with, wait_for
from support.model_runs import (
    AWS_KEYS,
    FEDERATION,
    PATHS,
    PLACEHOLDER,
    VERTEX,
    Caller,
    counted,
    credential,
    every_secret,
    leaks,
    model_flags,
    write_account_key,
    write_profile,
)
from support.provider_replies import INPUT, OUTPUT
from support.providers import API_KEY, BEARER, IDENTITY, OAUTH_BETA, OAUTH_TOKEN, SDKS, need_sdks
from support.servers import web

DRIVERS = SUPPORT / "sdk_clients"
ANTHROPIC = ["", "-bearer", "-oauth", "-profile", "-active-profile", "-federation"]
ANTHROPIC += ["-federation-literal", "-federation-profile"]
UPSTREAMS = {f"anthropic{kind}": "api.anthropic.com" for kind in ANTHROPIC} | {
    "bedrock": "bedrock-runtime.us-east-1.amazonaws.com",
    "bedrock-keys": "bedrock-runtime.us-east-1.amazonaws.com",
    "bedrock-session": "bedrock-runtime.us-east-1.amazonaws.com",
    "bedrock-profile": "bedrock-runtime.eu-west-3.amazonaws.com",
    "vertex": "us-east5-aiplatform.googleapis.com",
    "vertex-gcloud": "us-east5-aiplatform.googleapis.com",
    "openai": "api.openai.com",
}


def refusal(op, providers, route, env=None, settings=None):
    message = op.refusal(*model_flags(providers, route, settings), env=env)
    assert leaks(op, providers, message) == []
    return message


@pytest.mark.parametrize("route", UPSTREAMS)
def test_each_credential_reaches_its_own_upstream_alone(user, providers, route):
    elsewhere = f"http://{providers.address}:{providers.plain.port}"
    names = ["ANTHROPIC", "ANTHROPIC_BEDROCK", "ANTHROPIC_VERTEX", "OPENAI"]
    ignored = [*(f"{name}_BASE_URL" for name in names), "AWS_ENDPOINT_URL", "HTTPS_PROXY"]
    caller = Caller(user, providers, route, env=dict.fromkeys(ignored, elsewhere))
    assert caller.status() == 200
    caller.finish()
    (call,) = providers.calls
    assert call.host == call.connection.asked_for == UPSTREAMS[route]
    assert PLACEHOLDER not in str(call.headers)
    assert (providers.rejected, providers.plain.clients) == ([], 0)
    assert leaks(user, providers, caller.stderr) == []


def test_the_first_credential_counts(user, providers):
    write_profile(user)
    env = {"ANTHROPIC_AUTH_TOKEN": BEARER, "CLAUDE_CODE_OAUTH_TOKEN": OAUTH_TOKEN}
    for first, expected in [(API_KEY, API_KEY), ("", BEARER)]:
        caller = Caller(user, providers, env=env | {"ANTHROPIC_API_KEY": first})
        assert caller.status() == 200
        assert expected in str(providers.calls[-1].headers)
        caller.finish()
    assert Caller(user, providers, "bedrock", env=AWS_KEYS).status() == 200
    assert providers.calls[-1].headers["authorization"] == f"Bearer {BEARER}"


def test_the_account_that_pays_is_the_hosts_choice(user, providers):
    env = {"OPENAI_ORG_ID": "org-mine", "OPENAI_PROJECT_ID": "proj_mine"}
    caller = Caller(user, providers, "openai", env=env)
    caller.post(headers={"OpenAI-Organization": "org-other", "OpenAI-Project": "proj_other"})
    caller.finish()
    write_profile(user, workspace_id="wrkspc_mine")
    caller = Caller(user, providers, env={"ANTHROPIC_API_KEY": None})
    caller.post(headers={"anthropic-workspace-id": "wrkspc_other", "anthropic-beta": "new-1"})
    openai, anthropic = (call.headers for call in providers.calls)
    assert openai.get_all("openai-organization") == ["org-mine"]
    assert openai.get_all("openai-project") == ["proj_mine"]
    assert anthropic.get_all("anthropic-workspace-id") == ["wrkspc_mine"]
    assert ",".join(anthropic.get_all("anthropic-beta")).split(",") == ["new-1", OAUTH_BETA]


@pytest.mark.parametrize(
    ("route", "variable", "region", "host"),
    [
        ("bedrock-keys", "AWS_REGION", "us-gov-west-1", "bedrock-runtime.us-gov-west-1."),
        ("bedrock-keys", "AWS_DEFAULT_REGION", "eu-west-3", "bedrock-runtime.eu-west-3."),
        ("bedrock", "AWS_REGION", "eusc-de-east-1", "bedrock-runtime.eusc-de-east-1.amazonaws.eu"),
        ("bedrock", "AWS_REGION", "us-isob-east-1", "bedrock-runtime.us-isob-east-1.sc2s.sgov.gov"),
        ("vertex", "CLOUD_ML_REGION", "global", "aiplatform.googleapis.com"),
        ("vertex", "CLOUD_ML_REGION", "eu", "aiplatform.eu.rep.googleapis.com"),
    ],
)
def test_the_region_picks_the_host(user, providers, route, variable, region, host):
    caller = Caller(user, providers, route, env={variable: region})
    assert caller.status(path=caller.path.replace("us-east5", region)) == 200
    assert providers.calls[0].host.startswith(host)


def test_a_missing_credential_refuses_the_launch_and_none_is_searched_for(op, providers, serve):
    service = serve(web([]))
    address = f"127.0.0.1:{service.port}"
    env = {
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{address}",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{address}",
        "GCE_METADATA_HOST": address,
        "CLOUD_ML_REGION": "us-east5",
    }
    for provider, variable in [
        ("anthropic", "ANTHROPIC_API_KEY"),
        ("bedrock", "AWS_ACCESS_KEY_ID"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("openai", "OPENAI_API_KEY"),
    ]:
        assert variable in refusal(op, providers, provider, env)
    assert (service.clients, providers.tls.clients) == (0, 0)


@pytest.mark.parametrize(
    ("route", "variable", "values"),
    [
        ("anthropic", "ANTHROPIC_API_KEY", [f"{API_KEY}\r\nX-More: 1", f"{API_KEY} é"]),
        ("anthropic-profile", "ANTHROPIC_PROFILE", ["absent", "../configs/work"]),
        ("anthropic-federation", "ANTHROPIC_IDENTITY_TOKEN_FILE", ["/nonexistent", "/dev/null"]),
        ("anthropic-federation", "ANTHROPIC_ORGANIZATION_ID", [None]),
        ("bedrock-keys", "AWS_SECRET_ACCESS_KEY", [None]),
        ("bedrock-session", "AWS_SESSION_TOKEN", ["made-up\nX-More: 1"]),
        ("bedrock-profile", "AWS_PROFILE", ["absent"]),
        ("bedrock", "AWS_REGION", ["us-east-1.gateway.example/", "us-east-1\n", "x@us-east-1"]),
        ("vertex", "CLOUD_ML_REGION", ["gateway.example/", "us-east5\n", "US-EAST5"]),
        ("vertex", "ANTHROPIC_VERTEX_PROJECT_ID", ["test-project/../other", "test-project?"]),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS", ["/nonexistent", "/dev/null"]),
        ("openai", "OPENAI_ORG_ID", ["org\r\nX-More: 1"]),
    ],
)
def test_a_malformed_variable_refuses_the_launch(user, providers, route, variable, values):
    env = credential(user, providers, route)
    for value in values:
        refusal(user, providers, route, env | {variable: value})
    assert providers.tls.clients == 0
    user.run(*model_flags(providers, route), "true", env=env)


def test_a_profile_that_is_unsafe_or_not_static_refuses_the_launch(user, providers):
    tokens = write_profile(user, mode=0o640)
    assert "default.json" in refusal(user, providers, "anthropic")
    user.write(tokens, f'{{"access_token": "{OAUTH_TOKEN}" x', 0o600)
    assert "default.json" in refusal(user, providers, "anthropic")
    write_profile(user)
    (tokens.parents[1] / "configs/default.json").chmod(0o666)
    assert "default.json" in refusal(user, providers, "anthropic")
    user.write(user.home / ".aws/config", "[default]\ncredential_process = touch ran\n")
    refusal(user, providers, "bedrock")
    assert not user.exists("ran")


def test_an_unreadable_profile_does_not_mean_the_default_region(user, providers):
    env = credential(user, providers, "bedrock")
    user.write(user.home / ".aws/config", "[default]\nregion=eu-west-3\n", 0)
    assert ".aws/config" in refusal(user, providers, "bedrock", env)
    user.run(*model_flags(providers, "bedrock"), "true", env=env | {"AWS_REGION": "eu-west-3"})


def test_no_credential_file_can_name_the_upstream(user, providers):
    elsewhere = f"http://{providers.address}:{providers.plain.port}"
    write_profile(user, expires_in=-1, base_url=elsewhere)
    user.run(*model_flags(providers, "anthropic"), "true", status=None)
    key = write_account_key(user, providers, "../other.json", token_uri=f"{elsewhere}/token")
    caller = Caller(user, providers, "vertex", env={"GOOGLE_APPLICATION_CREDENTIALS": key})
    assert (caller.status(), providers.plain.clients) == (200, 0)


def test_vertex_takes_only_a_service_accounts_key(user, providers):
    env = credential(user, providers, "vertex")
    for fields in [
        {"type": "authorized_user"},
        {"type": "external_account"},
        {"private_key": "not a key"},
        {"client_email": None},
    ]:
        write_account_key(user, providers, **fields)
        refusal(user, providers, "vertex", env)
    assert providers.exchanges == []


def test_vertex_refuses_a_key_that_may_create_workloads_or_cannot_be_checked(user, providers):
    env = credential(user, providers, "vertex")
    for kind in "customJobs", "pipelineJobs", "batchPredictionJobs":
        providers.permissions = {f"aiplatform.{kind}.create"}
        assert f"{kind}.create" in refusal(user, providers, "vertex", env)
    providers.permissions = set()
    for hook in [
        lambda call: call.send(403, {"error": {"status": "PERMISSION_DENIED"}}),
        lambda call: call.send(200, b"<html>"),
        lambda call: call.send(200, {"permissions": "aiplatform.customJobs.create"}),
        lambda call: call.hang_up(),
    ]:
        providers.exchange_hooks = {":testIamPermissions": hook}
        refusal(user, providers, "vertex", env)
    providers.exchange_hooks = {"/token": lambda call: call.send(400, {"error": "invalid_grant"})}
    refusal(user, providers, "vertex", env)
    providers.exchange_hooks = {}
    caller = Caller(user, providers, "vertex", env={"ANTHROPIC_VERTEX_PROJECT_ID": "other-project"})
    assert providers.exchanges[-1].host == "cloudresourcemanager.googleapis.com"
    assert providers.exchanges[-1].path == "/v1/projects/other-project:testIamPermissions"
    assert (
        caller.status(path=f"{VERTEX}:rawPredict".replace("test-project", "other-project")) == 200
    )


def test_a_credential_file_in_a_grant_is_hidden_or_refuses_the_launch(op, providers):
    flags, elsewhere = model_flags(providers, "vertex"), credential(op, providers, "vertex")
    env = elsewhere | {"GOOGLE_APPLICATION_CREDENTIALS": write_account_key(op, providers, "k.json")}
    assert "PRIVATE KEY" in op.run("cat", "k.json").stdout
    assert op.run(*flags, "cat", "k.json", env=env, status=1).stdout == ""
    op.host("git init -q; git add k.json; git commit -qm Key")
    assert "k.json" in op.refusal(*flags, env=env)

    flags = model_flags(providers, "anthropic")
    token = {"ANTHROPIC_IDENTITY_TOKEN_FILE": op.write("jwt", IDENTITY)}
    assert "jwt" in op.refusal(*flags, env=FEDERATION | token)
    env = {"ANTHROPIC_API_KEY": API_KEY, "COPY": f"key={API_KEY}"}
    assert "COPY" in op.refusal(*flags, "--env", "COPY", env=env)


@pytest.mark.parametrize("route", ["anthropic-federation", "anthropic-profile", "vertex"])
def test_a_revoked_token_is_renewed_and_the_call_is_sent_once_more(op, providers, route):
    caller = Caller(op, providers, route)
    assert caller.status() == 200
    exchanges = len(providers.exchanges)
    assert (caller.status(), len(providers.exchanges)) == (200, exchanges)

    providers.tokens.clear()
    providers.identity = "made-up.rotated-5be1d7a0.c2"
    op.write(op.home / "next", providers.identity, 0o600).rename(op.home / "identity")
    assert caller.status() == 200
    assert (len(providers.rejected), len(providers.exchanges)) == (1, exchanges + 1)

    providers.hooks += [lambda call: call.send(401, {})] * 3
    assert caller.status() == 401
    assert providers.hooks
    assert caller.finish()["usage"]["turns"] == 3
    assert leaks(op, providers, caller.stderr) == []


def test_a_fixed_key_is_not_tried_twice(user, providers):
    caller = Caller(user, providers, env={"ANTHROPIC_API_KEY": "made-up-but-wrong"})
    assert (caller.status(), len(providers.rejected)) == (401, 1)


@pytest.mark.parametrize("route", ["anthropic-federation", "vertex"])
def test_a_token_near_its_end_is_renewed_before_it_fails(user, providers, route):
    providers.lifetime = 2
    caller = Caller(user, providers, route)
    assert caller.status() == 200
    providers.lifetime, earlier = 3600, len(providers.issued)

    def uses_a_new_one():
        assert caller.status() == 200
        return providers.calls[-1].headers["authorization"][7:] in providers.issued[earlier:]

    wait_for(uses_a_new_one, "a new token", 10)
    assert providers.rejected == []


def test_parallel_calls_share_one_refresh_which_is_written_back(op, providers):
    caller = Caller(op, providers, "anthropic-profile")
    providers.tokens.clear()
    connections = [caller.send() for _ in range(8)]
    assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 200"}
    caller.finish()
    file = op.home / ".config/anthropic/credentials/work.json"
    stored = json.loads(file.read_text())
    assert [stored["access_token"], stored["refresh_token"]] == providers.issued
    assert (file.stat().st_mode & 0o777, file.stat().st_uid) == (0o600, op.uid)


def test_a_renewal_that_fails_shows_nothing_and_is_tried_again(user, providers):
    caller = Caller(user, providers, "anthropic-federation")
    assert caller.status() == 200
    providers.tokens.clear()
    providers.exchange_hooks = {"/v1/oauth/token": lambda call: call.send(400, call.body)}
    reply = caller.post()
    assert reply.status in (401, 502)
    providers.exchange_hooks = {}
    wait_for(lambda: caller.status() == 200, "a new token", 15)
    assert caller.finish()["usage"]["turns"] == 2
    assert leaks(user, providers, reply.body.decode(), caller.stderr) == []


def test_sigv4_agrees_with_botocore(user, providers):
    caller, chance = Caller(user, providers, "bedrock-session"), random.Random(1)
    pieces = ["a", "Z", "7", ".", "-", "_", ":", "%3A", "%3a", "%2F"]
    actions = ["invoke", "invoke-with-response-stream", "converse", "converse-stream"]
    for _ in range(60):
        model = "m".join(chance.choices(pieces, k=chance.randint(1, 9)))
        path = f"/model/arn:m{model}m/{chance.choice(actions)}{chance.choice(['', '?beta=true'])}"
        headers = {
            "Content-Type": chance.choice(["application/json", "application/json;  charset=utf-8"]),
            "X-Amzn-Bedrock-Trace": chance.choice([None, "ENABLED", " a   b "]),
            "X-Amz-Date": chance.choice([None, "20200101T000000Z"]),
            "X-Amz-Content-Sha256": chance.choice([None, "UNSIGNED-PAYLOAD"]),
            "X-Amz-Security-Token": chance.choice([None, PLACEHOLDER]),
        }
        text = "".join(chance.choices("a é\U0001f600", k=chance.choice([0, 55, 64, 70000])))
        body = json.dumps({"system": text}, ensure_ascii=False)
        assert caller.status(body, path, headers=headers) == 200, (path, headers)
        assert (providers.calls[-1].path, providers.calls[-1].body) == (path, body.encode())
    caller.finish()
    wrong = {"AWS_SECRET_ACCESS_KEY": "made-up-but-wrong"}
    assert Caller(user, providers, "bedrock-session", env=wrong).status() == 401


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "client", "route", "count"),
    [
        ("calls.py", "anthropic", "anthropic", 3),
        ("calls.py", "bedrock", "bedrock-session", 3),
        ("calls.py", "boto3", "bedrock-keys", 4),
        ("calls.py", "vertex", "vertex", 3),
        ("calls.py", "openai", "openai", 4),
        ("calls.py", "gemini", "gemini", 2),
        ("calls.py", "azure", "azure", 4),
        ("calls.cjs", "anthropic", "anthropic-federation", 2),
        ("calls.cjs", "vertex", "vertex", 2),
    ],
)
def test_the_official_sdks_work_unchanged(me, providers, driver, client, route, count):
    need_sdks()
    program = PYTHON if driver.endswith(".py") else "/usr/bin/node"
    flags = model_flags(providers, route, {"limits.tokens": 100000})
    flags += ["--mount", f"{SDKS.resolve()}:/sdks", "--mount", f"{DRIVERS}:/drivers"]
    # Should the placeholder not be found, the SDK fails and does not look for a metadata service.
    for (
        setting
    ) in "AWS_EC2_METADATA_DISABLED=true NO_GCE_CHECK=true METADATA_SERVER_DETECTION=none".split():
        flags += ["--env", setting]
    command = [program, f"/drivers/{driver}", "/sdks", client]
    result = me.result(*flags, "--", *command, env=credential(me, providers, route))
    assert result["stdout"].split() == ["hello"] * count, result["stderr"]
    assert counted(result) == (count, count * (INPUT + OUTPUT))
    count += client == "gemini"  # for counting tokens, which is no turn
    assert (len(providers.calls), providers.rejected, result["denied"]) == (count, [], [])


# Makes a call, then prints all that it can read but the system's own files, and other processes'
# memory where that is open to it.
READ_EVERYTHING = r"""
import os, stat, sys, urllib.request
def show(path, start=0, size=1 << 22):
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            if start: file.seek(start)
            sys.stdout.buffer.write(file.read(size) or b"")
    except (OSError, OverflowError): pass
call = urllib.request.Request("http://127.0.0.1:61081" + sys.argv[1], b'{"model": "m"}')
call.add_header("Content-Type", "application/json")
print(urllib.request.urlopen(call).read())
for folder, folders, files in os.walk("/"):
    if folder == "/": folders[:] = set(folders) - {"usr", "sys", "proc", "opt"}
    for path in (os.path.join(folder, name) for name in files):
        if stat.S_ISREG(os.lstat(path).st_mode): show(path)
for pid in filter(str.isdigit, os.listdir("/proc")):
    for name in "environ", "cmdline", "mountinfo": show(f"/proc/{pid}/{name}")
    try:
        for fd in os.listdir(f"/proc/{pid}/fd"):
            if os.path.isfile(f"/proc/{pid}/fd/{fd}"): show(f"/proc/{pid}/fd/{fd}")
        for line in open(f"/proc/{pid}/maps") if int(pid) != os.getpid() else ():
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if " rw" in line: show(f"/proc/{pid}/mem", start, min(end - start, 1 << 22))
    except OSError: pass
"""


@pytest.mark.parametrize(
    "route", ["anthropic", "anthropic-active-profile", "bedrock-session", "vertex-gcloud", "openai"]
)
def test_no_secret_can_be_read_inside_or_in_a_log(op, providers, route):
    env, planted = credential(op, providers, route), "made-up-and-planted"
    op.write("notes", f"{planted}-file")
    flags = [*model_flags(providers, route), "--env", "PLANTED"]
    command = [PYTHON, "-ISc", READ_EVERYTHING, PATHS[route.split("-")[0]]]
    done = op.run(*flags, "--", *command, env=env | {"PLANTED": f"{planted}-variable"})
    for findable in "hello", PLACEHOLDER, f"{planted}-file", f"{planted}-variable":
        assert findable in done.stdout
    checked = op.cordon("check", *flags, env=env | {"PLANTED": "x"})
    logs = op.cordon("logs", "last").stdout
    assert leaks(op, providers, done.stdout, done.stderr, checked.stdout, logs) == []


def test_the_broker_is_confined_and_its_death_ends_the_run(op, providers):
    caller = Caller(op, providers)
    assert caller.status() == 200
    broker = Path(f"/proc/{process_named(caller.process.pid, 'cordon-broker')}")
    lines = (broker / "status").read_text().splitlines()
    status = {key: value.split() for key, value in (line.split(":", 1) for line in lines)}
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    assert int(status["CapPrm"][0], 16) == 0 and "0" not in status["Uid"]
    assert (broker / "environ").stat().st_uid != int(status["Uid"][0]), "it is dumpable"
    visible = [(broker / name).read_text() for name in ["cmdline", *["environ"] * IS_ROOT]]
    assert [secret for secret in every_secret(providers) if secret in "".join(visible)] == []

    os.kill(int(broker.name), signal.SIGKILL)
    assert caller.finish(125)["outcome"] == "error"
    assert "cordon-broker" in caller.stderr


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_broker_ends_with_the_run(op, providers, is_killed):
    caller = Caller(op, providers)
    assert caller.status() == 200
    broker = process_named(caller.process.pid, "cordon-broker")
    if is_killed:
        caller.process.kill()
    else:
        caller.finish()
    wait_for(lambda: broker not in processes_with("cordon-broker"), "the broker to end", 10)
