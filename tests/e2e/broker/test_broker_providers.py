"""Gemini, Azure OpenAI, servers that copy OpenAI's API, and several providers in one run."""

import json

import pytest
from support import providers as made_up
from support.harness import PYTHON, SUPPORT
from support.model_runs import (
    CHAT,
    PATHS,
    RESPONSES,
    Caller,
    counted,
    credential,
    leaks,
    model_flags,
)
from support.provider_replies import INPUT, OUTPUT
from support.providers import SDKS, need_sdks

GENERATE = PATHS["gemini"]
NO_BEARER = {"Authorization": None}


def with_sdk(op, client, *flags, **options):
    need_sdks()
    mounts = ["--mount", f"{SDKS.resolve()}:/sdks", "--mount", f"{SUPPORT}/sdk_clients:/drivers"]
    command = [PYTHON, "/drivers/calls.py", "/sdks", client]
    return op.result(*flags, *mounts, "--env", "NO_GCE_CHECK=true", "--", *command, **options)


def compatible(endpoint, **more):
    keys = {"provider": "openai-compatible", "endpoint": endpoint} | more
    return {f"model.{key}": value for key, value in keys.items()}


@pytest.mark.slow
def test_of_all_the_tools_in_geminis_sdk_only_the_clients_own_pass(me, providers):
    flags, env = model_flags(providers, "gemini"), credential(me, providers, "gemini")
    result = with_sdk(me, "gemini-tools", *flags, env=env)
    statuses = dict(word.split("=") for word in result["stdout"].split())
    passed = {name for name, status in statuses.items() if status == "200"}
    assert passed == {"function_declarations", "computer_use"}, result["stderr"]
    assert statuses["google_search"] == statuses["url_context"] == "403"


def test_gemini_acts_for_the_caller_only_with_a_grant(user, providers):
    settings = {"model.hosted_tools": ["code_execution"], "model.models": ["gemini-test"]}
    caller = Caller(user, providers, "gemini", settings)

    def contents(part):
        return json.dumps({"contents": [{"parts": [part]}]})

    for body, word in [
        ('{"tools": {"google_search": {}}}', "web_search"),
        ('{"Tools": [{"URLContext": {}}]}', "web_fetch"),
        ('{"generateContentRequest": {"tools": [{"newKind": {}}]}}', "newkind"),
        ('{"cached_content": "cachedContents/a"}', "stored_conversation"),
        (contents({"file_data": {"file_uri": "https://a.example/"}}), "url_sources"),
        ('{"requests": [{"model": "models/other"}]}', "other"),
    ]:
        assert word in caller.refusal(body)
    for path in "/v1beta/files", "/v1beta/cachedContents", "/v1beta/models/other:generateContent":
        caller.refusal("{}", path)
    assert not providers.calls
    own = contents({"functionResponse": {"name": "f", "response": {"tools": [{"fileData": 1}]}}})
    assert caller.status(own) == caller.status('{"tools": [{"codeExecution": {}}]}') == 200
    assert caller.status("{}", f"{GENERATE}?key=mine&alt=sse", headers=NO_BEARER) == 200
    assert providers.calls[-1].path == f"{GENERATE}?alt=sse"
    assert counted(caller.finish()) == (3, 3 * (INPUT + OUTPUT))
    assert not leaks(user, providers, caller.stderr)


def test_azure_is_reached_only_at_its_own_hosts_and_paths(user, providers):
    caller = Caller(user, providers, "azure", {"model.models": ["gpt-test"]})
    assert "data_sources" in caller.refusal({"data_sources": [{"type": "azure_search"}]})
    assert "other" in caller.refusal(path="/openai/deployments/other/chat/completions")
    caller.refusal(path="/openai/files?api-version=2024-10-21")
    assert caller.status({"model": "gpt-test"}) == 200
    assert [call.host + call.path for call in providers.calls] == [
        "test.openai.azure.com" + PATHS["azure"]
    ]
    elsewhere = credential(user, providers, "azure") | {
        "AZURE_OPENAI_ENDPOINT": "https://a.example"
    }
    assert "model.endpoint" in user.refusal(*model_flags(providers, "azure"), env=elsewhere)


@pytest.mark.slow
def test_a_compatible_server_works_with_a_key_and_without(me, providers):
    secret = {"from_env": "ROUTER_KEY"}
    keyless = f"http://{providers.address}:{providers.plain.port}/keyless/v1"
    for settings in compatible("https://openrouter.ai/api/v1", secret=secret), compatible(keyless):
        flags = model_flags(providers, "openai", settings | {"limits.tokens": 100000})
        result = with_sdk(me, "openai", *flags, env={"ROUTER_KEY": made_up.OPENAI_KEY})
        assert result["stdout"].split() == ["hello"] * 4, result["stderr"]
        assert counted(result) == (4, 4 * (INPUT + OUTPUT))
    assert {call.path for call in providers.calls} == {
        base + path for base in ("/api", "/keyless") for path in (CHAT, RESPONSES)
    }


def test_what_other_servers_add_to_the_api_needs_a_grant(user, providers):
    settings = compatible("https://openrouter.ai/api/v1", secret={"from_env": "OPENAI_API_KEY"})
    caller = Caller(user, providers, "openai", settings)
    assert "plugins" in caller.refusal({"plugins": [{"id": "web"}]})
    assert "web_search" in caller.refusal({"model": "a/b:online"})
    assert "web_fetch" in caller.refusal({"tools": [{"type": "openrouter:web_fetch"}]})
    assert "kv_transfer" in caller.refusal({"kv_transfer_params": {"remote_host": "a"}})
    caller.refusal(path="/api/pull")
    assert not providers.calls


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("{provider: openai-compatible}", "needs model.endpoint"),
        ("{provider: openai, secret: {from_env: A}}", "is for openai-compatible"),
        (
            "{provider: openai-compatible, endpoint: 'http://a.example/v1', secret: {from_env: A}}",
            "must be https",
        ),
        ("{provider: openai, others: [{provider: openai}]}", "names openai again"),
        ("{provider: openai, others: [gemini]}", "expected a mapping"),
        ("{others: [{provider: gemini}]}", "no use without model.provider"),
    ],
)
def test_a_model_that_cannot_be_meant_is_refused(user, model, words):
    assert words in user.refusal("--set", f"model={model}")


def test_several_providers_keep_their_keys_apart_and_share_a_budget(user, providers):
    settings = {"model.others": [{"provider": "gemini"}], "limits.turns": 2}
    env = credential(user, providers, "openai") | credential(user, providers, "gemini")
    script = f"""
        call() {{ curl -so /dev/null -w '%{{http_code}} ' --json '{{"model": "m"}}' "$1"; }}
        call "$GOOGLE_GEMINI_BASE_URL{CHAT}"
        for round in 1 2; do
            call "$OPENAI_BASE_URL/chat/completions"; call "$GOOGLE_GEMINI_BASE_URL{GENERATE}"
        done
    """
    done = user.sh(script, *model_flags(providers, "openai", settings), env=env, status=None)
    assert done.stdout.startswith("403 200 200 ") and "limits.turns" in done.stderr
    hosts = ["api.openai.com", "generativelanguage.googleapis.com"]
    assert ([call.host for call in providers.calls], providers.rejected) == (hosts, [])


def test_a_codex_access_token_goes_to_its_own_host(user, providers):
    caller = Caller(user, providers, "openai-token")
    assert caller.status(path=RESPONSES, headers={"ChatGPT-Account-ID": "other"}) == 200
    (call,) = providers.calls
    assert call.host + call.path == "chatgpt.com/backend-api/codex/responses"
    assert "chatgpt-account-id" not in call.headers
