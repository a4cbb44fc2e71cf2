"""Which identity the broker acts as, how runs share an exchange, and who keeps the credential."""

import base64
import json
import os
import time
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from support import providers as made_up
from support.harness import IS_ROOT, SANITIZED, descendants, processes_with, wait_for
from support.model_runs import (
    MESSAGES,
    VERTEX,
    Caller,
    credential,
    every_secret,
    leaks,
    model_flags,
    write_profile,
)

CALL = ["curl", "-sSf", "--json", '{"model": "m"}', f"http://127.0.0.1:61081{MESSAGES}"]


def test_the_aws_profile_is_found_as_awss_own_tools_find_it(user, providers):
    chosen = {"AWS_PROFILE": None, "AWS_DEFAULT_PROFILE": "work"}
    caller = Caller(user, providers, "bedrock-profile", env=chosen)
    assert caller.status() == 200
    assert providers.calls[-1].host == "bedrock-runtime.eu-west-3.amazonaws.com"
    caller.finish()
    role = {"AWS_PROFILE": "work", "AWS_WEB_IDENTITY_TOKEN_FILE": "/token"}
    assert "no role" in user.refusal(*model_flags(providers, "bedrock"), env=role)


def test_a_fips_endpoint_is_used_when_it_is_asked_for(user, providers):
    caller = Caller(user, providers, "bedrock", env={"AWS_USE_FIPS_ENDPOINT": "true"})
    assert caller.status() == 200
    assert providers.calls[-1].host == "bedrock-runtime-fips.us-east-1.amazonaws.com"


def test_a_key_goes_with_the_hosts_workspace(user, providers):
    caller = Caller(user, providers, env={"ANTHROPIC_WORKSPACE_ID": "wrkspc_host"})
    assert caller.status() == 200
    assert providers.calls[-1].headers.get_all("anthropic-workspace-id") == ["wrkspc_host"]


@pytest.mark.parametrize("route", ["anthropic-federation", "anthropic-federation-literal"])
def test_one_exchange_serves_every_run_of_a_batch(user, providers, route):
    def only_once(call):
        providers.exchange_hooks["/v1/oauth/token"] = lambda again: again.send(400, {})
        providers.anthropic_token(call)

    providers.exchange_hooks["/v1/oauth/token"] = only_once
    lines = [json.dumps({"id": f"t{n}", "argv": CALL}) for n in range(3)]
    tasks = user.write("../tasks.jsonl", "\n".join(lines))
    limits = {"timeout": "1m", "turns": 5, "tokens": 10000}
    task = {"must_touch": ["the model"], "never_touch": ["all else"], "preflight": [["true"]]}
    flags = model_flags(providers, route, {"limits": limits, "task": task})
    env = credential(user, providers, route)
    user.cordon("batch", "--trust", "reviewed", "--staged", "-j3", *flags, tasks, env=env)
    user.run(*flags, *CALL, env=env)
    assert (len(providers.exchanges), len(providers.calls)) == (1, 4)
    assert leaks(user, providers) == []


def test_parallel_runs_share_one_refresh_of_a_profile(user, providers):
    write_profile(user, expires_in=-1)
    argv = [user.program, "run", *model_flags(providers, "anthropic"), *CALL]
    runs = [user.popen(argv) for _ in range(4)]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 4
    assert len(providers.exchanges) == 1


def test_a_shared_token_goes_only_to_its_issuer(user, providers):
    env = credential(user, providers, "anthropic-federation")
    for endpoint in None, "https://gateway.example":
        user.run(
            *model_flags(providers, "anthropic", {"model.endpoint": endpoint}), "true", env=env
        )
    assert [call.host for call in providers.exchanges] == ["api.anthropic.com", "gateway.example"]


AUDIENCE = "//iam.googleapis.com/projects/12/locations/global/workloadIdentityPools/p/providers/a"
JWT = "urn:ietf:params:oauth:token-type:jwt"
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
IMPERSONATION = (
    "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/"
    f"{made_up.ACCOUNT}:generateAccessToken"
)


def external_account(op, providers, **fields):
    """Plays Google's token service, and an issuer of tokens as GitHub Actions has one."""

    def issue_identity(call):
        is_asked = call.headers["authorization"] == f"Bearer {made_up.BEARER}"
        call.send(200 if is_asked else 401, {"value": made_up.IDENTITY})

    def exchange(call):
        assert (call.host, dict(parse_qsl(call.body.decode()))) == (
            "sts.googleapis.com",
            {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
                "audience": AUDIENCE,
                "scope": SCOPE,
                "subject_token": providers.identity,
                "subject_token_type": JWT,
            },
        )
        providers.issue(call)

    def impersonate(call):
        providers.tokens.remove(call.headers["authorization"].removeprefix("Bearer "))
        assert call.json() == {"scope": [SCOPE]}
        providers.tokens.add(token := "made-up-impersonated-61c0")
        ends = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
        call.send(200, {"accessToken": token, "expireTime": ends})

    providers.exchange_hooks |= {
        "/identity?audience=a": issue_identity,
        "/v1/token": exchange,
        ":generateAccessToken": impersonate,
    }
    account = {
        "type": "external_account",
        "audience": AUDIENCE,
        "subject_token_type": JWT,
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": {"file": str(op.write(op.home / "jwt", made_up.IDENTITY + "\n"))},
    }
    return {
        "GOOGLE_APPLICATION_CREDENTIALS": op.write(
            op.home / "a.json", json.dumps(account | fields)
        ),
        "GOOGLE_CLOUD_PROJECT": made_up.PROJECT,
        "CLOUD_ML_REGION": "us-east5",
    }


def test_vertex_takes_an_external_account_and_follows_its_rotating_token(user, providers):
    caller = Caller(user, providers, "vertex", env=external_account(user, providers))
    assert caller.status() == 200
    providers.tokens.clear()
    providers.identity = "made-up.rotated-5be1d7a0.c2"
    user.write(user.home / "jwt", providers.identity)
    assert caller.status() == 200
    assert providers.calls[-1].path == f"{VERTEX}:rawPredict"
    caller.finish()
    assert leaks(user, providers, caller.stderr) == []


def test_an_external_account_may_fetch_its_token_and_impersonate(user, providers):
    source = {
        "url": "https://gateway.example/identity?audience=a",
        "headers": {"Authorization": f"Bearer {made_up.BEARER}"},
        "format": {"type": "json", "subject_token_field_name": "value"},
    }
    env = external_account(
        user, providers, credential_source=source, service_account_impersonation_url=IMPERSONATION
    )
    assert Caller(user, providers, "vertex", env=env).status() == 200
    assert providers.calls[-1].headers["authorization"] == "Bearer made-up-impersonated-61c0"
    providers.permissions = {"aiplatform.customJobs.create"}
    assert "can create workloads" in user.refusal(*model_flags(providers, "vertex"), env=env)


def test_an_external_account_that_is_unsafe_is_refused(user, providers):
    for words, fields in [
        ("not Google's", {"token_url": "https://gateway.example/v1/token"}),
        ("not Google's", {"service_account_impersonation_url": "https://gateway.example/"}),
        ("workforce", {"audience": "//iam.googleapis.com/locations/global/workforcePools/p"}),
        ("runs no program", {"credential_source": {"executable": {"command": "true"}}}),
        ("https://HOST", {"credential_source": {"url": "http://gateway.example/"}}),
        ("gets replaced", {"credential_source": {"file": str(user.write("jwt", "made-up"))}}),
    ]:
        env = external_account(user, providers, **fields)
        assert words in user.refusal(*model_flags(providers, "vertex"), env=env)
    assert providers.exchanges == []


def secrets_in_memory(pid, secrets):
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1].startswith("rw"):
                content = os.pread(memory.fileno(), end - start, start)
                found |= {secret for secret in secrets if secret.encode() in content}
    return found


@pytest.mark.skipif(SANITIZED, reason="cannot be had here: the sanitizer copies the environment")
@pytest.mark.parametrize(
    "route",
    ["anthropic", "anthropic-federation-literal", "anthropic-active-profile", "bedrock-profile"],
)
def test_the_supervisor_is_not_dumpable_and_keeps_no_credential(user, providers, route):
    if not IS_ROOT:
        pytest.skip("needs root")
    caller = Caller(user, providers, route)
    assert caller.status() == 200
    supervisor, secrets = caller.process.pid, every_secret(providers)
    [broker] = set(descendants(supervisor)) & set(processes_with("cordon-broker"))
    assert secrets_in_memory(broker, secrets)
    assert secrets_in_memory(supervisor, secrets) == set()
    assert "Permission denied" in user.host(f"cat /proc/{supervisor}/environ", status=1).stderr


def test_a_supervisor_without_credentials_is_not_dumpable_either(user):
    process = user.popen([user.program, "run", "--", "sh", "-c", "echo ready; sleep 60"])
    assert process.stdout.readline() == b"ready\n"
    assert "Permission denied" in user.host(f"cat /proc/{process.pid}/environ", status=1).stderr


@pytest.mark.skipif(SANITIZED, reason="cannot be had here: the sanitizer keeps freed memory")
@pytest.mark.parametrize("has_broker", [False, True])
@pytest.mark.parametrize(
    "text", ["network:\n  parent_proxy: URL\n", '{"network": {"parent_proxy": "URL"}}']
)
def test_the_supervisor_keeps_no_password_of_a_parent_proxy(user, providers, has_broker, text):
    if not IS_ROOT:
        pytest.skip("needs root")
    written, password = "made%40up-7Qz4-proxy-word", "made@up-7Qz4-proxy-word"
    encoded = base64.b64encode(f"me:{password}".encode()).decode()
    policy = user.home / "proxied.yaml"
    policy.write_text(text.replace("URL", f"http://me:{written}@127.0.0.1:{providers.proxy.port}"))
    flags = ["--policy", str(policy), *(model_flags(providers, "anthropic") if has_broker else [])]
    argv = [user.program, "run", *flags, "--", "sh", "-c", "echo ready; sleep 60"]
    process = user.popen(argv, env=credential(user, providers, "anthropic"))
    assert process.stdout.readline() == b"ready\n", process.communicate()
    secrets = [written, password, encoded]
    assert secrets_in_memory(process.pid, secrets) == set()
    [egress] = set(descendants(process.pid)) & set(processes_with("cordon-egress"))
    wait_for(lambda: secrets_in_memory(egress, secrets))


def test_a_credential_that_the_supervisor_does_not_keep_is_still_redacted(user, providers):
    env = credential(user, providers, "bedrock-profile")
    user.run(*model_flags(providers, "bedrock"), "echo", f"a{made_up.AWS_SECRET}b", env=env)
    assert user.events()[0]["argv"] == ["echo", "a[redacted]b"]
