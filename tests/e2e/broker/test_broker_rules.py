"""Which requests the broker lets through: paths, models and hosted tools."""

import json

import pytest
from support.harness import PYTHON, REPOSITORY
from support.model_runs import (
    BEDROCK,
    CHAT,
    MESSAGES,
    RESPONSES,
    VERTEX,
    VERTEX_MODELS,
    Caller,
    credential,
    model_flags,
    whole_reply,
)
from support.providers import SDKS

PASSING = {
    "anthropic": [MESSAGES, f"{MESSAGES}?beta=true", f"{MESSAGES}/count_tokens"],
    "bedrock": [
        f"{BEDROCK}/{action}"
        for action in "invoke invoke-with-response-stream converse converse-stream".split()
    ],
    "vertex": [f"{VERTEX}:streamRawPredict?alt=sse", f"{VERTEX_MODELS}/count-tokens:rawPredict"],
    "openai": [CHAT, RESPONSES, f"{RESPONSES}/compact", f"{RESPONSES}/input_tokens"],
}
REFUSED = {
    "anthropic": ["/v1/files", f"{MESSAGES}/batches", "/v1/oauth/token", "/v1/agents", CHAT],
    "bedrock": ["/async-invoke", f"{BEDROCK}/invoke-with-bidirectional-stream"],
    "vertex": [
        f"{VERTEX}:predict",
        f"{VERTEX}:rawPredict".replace("test-project", "test-project2"),
        f"{VERTEX}:rawPredict".replace("us-east5", "us-east4"),
        f"{VERTEX}:rawPredict".replace("anthropic", "google"),
        VERTEX_MODELS.replace("publishers/anthropic/models", "customJobs"),
    ],
    "openai": ["/v1/files", f"{RESPONSES}/resp_1", f"{RESPONSES}/resp_1/cancel", MESSAGES],
}


@pytest.mark.parametrize("provider", PASSING)
def test_only_inference_passes(user, providers, provider):
    caller = Caller(user, providers, provider)
    for path in [*REFUSED[provider], "/", f"{caller.path}x", f"{caller.path}?beta=true&key=1"]:
        caller.refusal(path=path)
    for method in "GET", "PUT", "DELETE":
        caller.refusal(method=method)
    assert providers.calls == providers.rejected == []
    assert {caller.status(path=path) for path in PASSING[provider]} == {200}
    assert [call.path for call in providers.calls] == PASSING[provider]


@pytest.mark.parametrize("provider", PASSING)
def test_a_callers_own_key_never_arrives(user, providers, provider):
    names = "Authorization X-API-Key api-key x-goog-api-key Cookie Proxy-Authorization"
    names += " X-Amz-Security-Token X-HTTP-Method-Override X-Original-URL X-Rewrite-URL"
    headers = dict.fromkeys(names.split(), "the-callers-own") | {"X-Harmless": "kept"}
    assert Caller(user, providers, provider).status(headers=headers) == 200
    arrived = providers.calls[0].headers
    assert [name for name, value in arrived.items() if "the-callers-own" in value] == []
    assert arrived["x-harmless"] == "kept"


@pytest.mark.parametrize("provider", PASSING)
def test_a_path_has_one_spelling(user, providers, provider):
    caller = Caller(user, providers, provider)
    path = caller.path
    start, end = path.rsplit("/", 1)
    joints = ["//", "/./", "/x/../", "/%2e/", "%2F", "\\", ";x/"]
    paths = [f"{start}{joint}{end}" for joint in joints]
    paths += [path + tail for tail in ["/", "/../../files", "%00", "#x", "%3Fx", " x"]]
    paths += [
        f"/{path}",
        path.upper(),
        f"https://gateway.example{path}",
        f"//gateway.example{path}",
    ]
    for model in "", "..", ".", "%2e%2e", "..%2F..%2Fx", "a/b", "a%5Cb", "a%252Fb", "a%0Ab":
        paths += [f"/model/{model}/invoke"]
    paths += [f"{VERTEX_MODELS}/{model}:rawPredict" for model in ("../x", "a%2Fb", "a:b", "")]
    assert [each for each in paths if caller.status(path=each) not in (400, 402, 403)] == []
    assert providers.calls == providers.rejected == []
    assert (caller.status(), providers.calls[0].path) == (200, path)


def test_only_the_listed_models_pass(user, providers):
    settings = {"model.models": ["claude-test*", "us.anthropic.claude-test-v1:0"]}
    caller = Caller(user, providers, settings=settings)
    assert caller.status({"model": "claude-test-2"}) == 200
    assert "model.models" in caller.refusal({"model": "claude-dear"})
    caller.refusal({"model": "claude-dear"}, f"{MESSAGES}/count_tokens")
    for body in [
        {"model": "my-claude-test"},
        {"model": None},
        {"model": ["claude-test"]},
        {"Model": "claude-dear"},
        {"fallbacks": [{"model": "claude-dear"}]},
        '{"model": "claude-dear", "model": "claude-test"}',
        '{"model": "claude-test", "mod\\u0065l": "claude-dear"}',
        '{"metadata": {"model": "claude-test"}}',
    ]:
        caller.refusal(body)
    caller.finish()
    for provider in "bedrock", "vertex":
        caller = Caller(user, providers, provider, settings)
        caller.refusal(path=caller.path.replace("claude-test", "claude-dear"))
        assert caller.status(path=caller.path.replace("v1:0", "v1%3A0")) == 200
        caller.finish()
    assert len(providers.calls) == 3


def tool(kind, **more):
    return {"tools": [{"name": "mine"}, {"type": kind, **more}]}


def content(block):
    return {"messages": [{"role": "user", "content": [block]}]}


URL = "https://gateway.example/x"
IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
HOSTED = {
    "web_search": [
        ("anthropic", tool("web_search_20250305")),
        ("vertex", tool("web_search_20260318")),
        ("openai", tool("web_search_preview")),
        ("openai", {"web_search_options": {}}),
        ("openai", {"model": "gpt-test-search-preview"}),
    ],
    "web_fetch": [
        ("anthropic", tool("web_fetch_20250910")),
        ("bedrock", tool("web_fetch_20260209")),
    ],
    "code_execution": [
        ("anthropic", tool("code_execution_20250825")),
        ("anthropic", {"container": "container_1"}),
        ("openai", tool("code_interpreter", container={"type": "auto"})),
        ("openai", tool("shell")),
    ],
    "mcp": [
        ("anthropic", {"mcp_servers": [{"type": "url", "url": URL, "name": "x"}]}),
        ("anthropic", tool("mcp_toolset")),
        ("openai", tool("mcp", server_url=URL)),
    ],
    "url_sources": [
        ("anthropic", content(IMAGE)),
        ("anthropic", content({"type": "tool_result", "content": [IMAGE | {"type": "document"}]})),
        ("bedrock", content({"image": {"source": {"s3Location": {"uri": "s3://made-up/x"}}}})),
        ("openai", content({"type": "image_url", "image_url": {"url": URL}})),
        ("openai", {"input": [{"content": [{"type": "input_image", "image_url": URL}]}]}),
        ("openai", {"input": [{"content": [{"type": "input_file", "file_url": URL}]}]}),
    ],
    "stored_prompt": [("openai", {"prompt": {"id": "pmpt_1"}})],
    "yet_unknown": [("anthropic", tool("yet_unknown_20270101"))],
}


@pytest.mark.parametrize("word", HOSTED)
def test_a_hosted_tool_needs_its_own_word(user, providers, word):
    for provider in dict(HOSTED[word]):
        bodies = [body for whose, body in HOSTED[word] if whose == provider]
        others = [other for other in HOSTED if other != word]
        caller = Caller(user, providers, provider, {"model.hosted_tools": others})
        for body in bodies:
            assert word in caller.refusal(body)
        caller.finish()
        caller = Caller(user, providers, provider, {"model.hosted_tools": [word]})
        assert {caller.status(body) for body in bodies} == {200}
        caller.finish()
    assert len(providers.calls) == len(HOSTED[word])


def test_no_spelling_hides_a_hosted_tool(user, providers):
    caller, search = Caller(user, providers), '[{"type": "web_search_20250305"}]'
    for fields in [
        f'"tools": {search}, "tools": []',
        f'"tools": [], "tools": {search}',
        f'"t\\u006fols": {search}',
        f'"Tools": {search}',
        f'"tool\\u017f": {search}',
        f'"tools\\u0000": {search}',
        '"messages": [{"sour\\ud83dce": {"type": "url"}}]',
        '"a": 1} "unfinished',
        '\f"a": 1',
        '"tools": {"type": "web_search_20250305"}',
        f'"tools": [{search}]',
        '"tools": [{"type": "web_search_20250305", "type": "custom"}]',
        '"tools": [{"type": "custom", "TYPE": "web_search_20250305"}]',
        '"tools": [{"typ\\u0065": "web\\u005fsearch_20250305"}]',
        '"tools": [{"type": ["web_search_20250305"]}]',
        '"tools": [{"type": "custom\\u0000web_search"}]',
        '"tools": [{"type": "bash_code_execution"}]',
        '"MCP_Servers": [{}]',
        '"messages": [{"content": [{"Source": {"Type": "URL", "url": "x"}}]}]',
        f'"a": 1}} {{"tools": {search}',
        f'/* */ "tools": {search}',
        '"a": ' + "[" * 100000 + "]" * 100000,
    ]:
        assert caller.status(f'{{"model": "m", {fields}}}') in (400, 403), fields[:80]
    for body in "", "[]", "\ufeff{}", "{":
        assert caller.status(body) in (400, 403)
    assert caller.status(headers={"Content-Encoding": "gzip"}) in (400, 403, 415)
    assert providers.calls == []


def test_an_empty_header_does_not_hide_a_second_one(user, providers):
    caller = Caller(user, providers)
    for name, value in [
        ("Content-Type", "application/json; charset=utf-7"),
        ("Content-Encoding", "br"),
    ]:
        assert caller.status(headers={name: "", name.lower(): value}) == 400
    assert providers.calls == []


def test_a_text_that_was_cut_within_a_character_passes_unchanged(user, providers):
    caller = Caller(user, providers)
    for text in "cut \ud83d", "\ude00 cut", "\ud83d\ud83d\ude00\\ud83d":
        assert caller.status({"system": text}) == 200
        assert json.dumps(text).encode() in providers.calls[-1].body
    assert "web_search" in caller.refusal({"system": "\ud83d"} | tool("web_search_20250305"))
    for bad in b"\xc0\xa2x", b"\xed\xa0\xbd", b"\xe2\x89x":
        with caller.connect() as connection:
            connection.sendall(caller.request({"system": "@@@"}).replace(b"@@@", bad))
            assert b"UTF-8" in whole_reply(connection).body


def test_what_the_client_runs_or_only_mentions_passes(user, providers):
    schema = {"properties": {"container": {}, "mcp_servers": {}, "type": {"type": "string"}}}
    arguments = {"container": "db", "source": {"type": "url", "url": URL}, **tool("web_search")}
    kinds = "custom bash_20250124 computer_20250124 text_editor_20250728 memory_20250818"
    caller = Caller(user, providers)
    for body in [
        *map(tool, kinds.split()),
        tool("custom", input_schema=schema),
        {"output_format": {"type": "json_schema", "schema": schema}},
        content({"type": "text", "text": json.dumps(tool("web_search_20250305"))}),
        content({"type": "text", "text": "a \0 and a pair: \U0001f600"}),
        content({"type": "tool_use", "id": "1", "name": "mine", "input": arguments}),
        content({"type": "image", "source": {"type": "base64", "data": "AAAA"}}),
    ]:
        assert caller.status(body) == 200, body
    caller.finish()
    caller = Caller(user, providers, "bedrock")
    result = {"toolResult": {"toolUseId": "1", "content": [{"json": arguments}]}}
    assert caller.status(content(result), f"{BEDROCK}/converse") == 200
    caller.finish()
    caller = Caller(user, providers, "openai")
    inline = content({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})
    for body in [*map(tool, ["function", "local_shell", "apply_patch"]), inline]:
        assert caller.status(body) == 200, body
    caller.refusal({"background": True}, RESPONSES)
    assert caller.status({"background": False}, RESPONSES) == 200


def test_a_tool_is_screened_wherever_it_is_defined(user, providers):
    def added(**definition):
        change = {"type": "tool_definition", "definition": definition}
        return content({"type": "tool_addition", "tool": change})

    settings = {"model.models": ["claude-test"], "model.hosted_tools": ["advisor"]}
    caller = Caller(user, providers, settings=settings)
    assert "web_fetch" in caller.refusal(added(type="web_fetch_20260318"))
    assert caller.status(added(type="advisor_20260301", model="claude-test")) == 200
    caller.finish()
    caller = Caller(user, providers, "openai")
    for kind, status in ("web_search", 403), ("function", 200):
        update = {
            "type": "configuration_update",
            "tools": {"add": [{"definition": {"type": kind}}]},
        }
        assert caller.status({"input": [update]}, RESPONSES) == status


def test_a_model_that_a_tool_names_must_be_listed(user, providers):
    settings = {"model.models": ["claude-test"], "model.hosted_tools": ["advisor"]}
    caller = Caller(user, providers, settings=settings)
    assert "'claude-dear'" in caller.refusal(tool("advisor_20260301", model="claude-dear"))
    assert caller.status({"fallbacks": [{"model": "claude-test"}]}) == 200


def test_what_the_account_holds_needs_a_grant(user, providers):
    file = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    uses = {
        "stored_prompt": {
            "path": "/model/arn:aws:bedrock:us-east-1:1:prompt%2FABCDE12345/converse"
        },
        "user_profile": {"headers": {"anthropic-user-profile-id": "uprof_1"}},
        "stored_files": {"body": content(file)},
    }
    caller = Caller(user, providers, "bedrock")
    for word, use in uses.items():
        assert word in caller.refusal(**use)
    caller.finish()
    caller = Caller(user, providers, "bedrock", {"model.hosted_tools": list(uses)})
    assert [caller.status(**use) for use in uses.values()] == [200] * 3


def test_newer_tools_that_the_client_runs_need_no_grant(user, providers):
    caller = Caller(user, providers, "openai")
    for body in [
        *map(tool, ["computer_toolset_20260801", "browser_toolset_20260801", "wait_20261101"]),
        tool("shell", environment={"type": "local"}),
        tool("tool_search", execution="client"),
    ]:
        assert caller.status(body, RESPONSES) == 200, body


def test_ordinary_requests_of_openai_clients_pass(user, providers):
    settings = {"model.models": ["claude-test", "deep-*"], "limits.tokens": 100000}
    caller = Caller(user, providers, "openai", settings)
    for body in [
        {"stream": True, "stream_options": None},
        {"metadata": {"tools": "a,b"}},
        {"model": "deep-research-7b"},
    ]:
        assert caller.status(body) == 200, body
    assert caller.status({"input": "hi"}, "/v1/embeddings") == 200
    for path in "/v1/models", "/v1/models?limit=5&client_version=1", "/v1/models/ft:gpt:a":
        assert (caller.status("", path, "GET"), providers.calls[-1].path) == (200, path)
    caller.refusal("", "/v1/models/ft:gpt:a", "DELETE")
    caller.refusal("", "/v1/models?key=1", "GET")
    assert caller.finish()["usage"]["turns"] == 4
    records = caller.records(9)
    assert records[3]["output_tokens"] == 0 and not any(each["estimated"] for each in records)


def test_a_websocket_is_told_to_use_plain_http(user, providers):
    caller = Caller(user, providers, "openai")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert caller.status("", RESPONSES, "GET", upgrade) == 426
    assert caller.status(headers=upgrade | {"Upgrade": "h2c"}) == 200
    assert caller.finish()["denied"] == []


@pytest.mark.parametrize("route", ["bedrock", "bedrock-keys"])
def test_bedrock_serves_the_messages_api_on_both_its_hosts(user, providers, route):
    caller, path = Caller(user, providers, route), f"/anthropic{MESSAGES}"
    assert caller.status(path=path) == caller.status(path=f"/mantle{path}?beta=true") == 200
    assert "web_search" in caller.refusal(tool("web_search_20250305"), f"/mantle{path}")
    caller.refusal(path="/mantle/v1/files")
    assert [call.host + call.path for call in providers.calls] == [
        f"bedrock-runtime.us-east-1.amazonaws.com{path}",
        f"bedrock-mantle.us-east-1.api.aws{path}?beta=true",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("client", "count"), [("mantle", 3), ("mantle-openai", 4)])
def test_the_sdks_clients_for_mantle_work_unchanged(me, providers, client, count):
    env, drivers = credential(me, providers, "bedrock-session"), "tests/e2e/support/sdk_clients"
    flags = ["--mount", f"{SDKS.resolve()}:/sdks", "--mount", f"{REPOSITORY / drivers}:/drivers"]
    command = [PYTHON, "/drivers/calls.py", "/sdks", client]
    result = me.result(*model_flags(providers, "bedrock"), *flags, "--", *command, env=env)
    assert result["stdout"].split() == ["hello"] * count, result["stderr"]
    assert {call.host for call in providers.calls} == {"bedrock-mantle.us-east-1.api.aws"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_goes_on_only_from_a_reply_of_its_own_run(user, providers, stream):
    caller = Caller(user, providers, "openai")
    sequels = [{"previous_response_id": "resp_1"}, {"input": [{"id": "msg_1"}]}]
    for body in sequels:
        assert "stored_conversation" in caller.refusal(body, RESPONSES)
    assert caller.status({"stream": stream}, RESPONSES) == 200
    assert [caller.status(body, RESPONSES) for body in sequels] == [200, 200]
