"""Turns and tokens, as the broker counts them."""

import json
import select
import threading

import pytest
from support.batches import outcomes, run_batch, shell
from support.harness import need, wait_for
from support.model_runs import (
    BEDROCK,
    CHAT,
    MESSAGES,
    RESPONSES,
    VERTEX,
    VERTEX_MODELS,
    Caller,
    counted,
    credential,
    model_flags,
    reply_head,
    whole_reply,
)
from support.provider_replies import (
    INPUT,
    MESSAGE,
    MESSAGE_EVENTS,
    OUTPUT,
    SSE,
    completion_chunks,
    reply_to,
    sse,
)

PRICE, PLAIN, STREAM = INPUT + OUTPUT, {}, {"stream": True}
TURNS = {
    "anthropic": [(PLAIN, MESSAGES), (STREAM, MESSAGES)],
    "bedrock": [
        (PLAIN, f"{BEDROCK}/{action}")
        for action in "invoke invoke-with-response-stream converse converse-stream".split()
    ],
    "vertex": [(PLAIN, f"{VERTEX}:rawPredict"), (STREAM, f"{VERTEX}:streamRawPredict")],
    "openai": [(PLAIN, CHAT), (STREAM, CHAT), (PLAIN, RESPONSES), (STREAM, RESPONSES)],
}
COUNTING = {
    "anthropic": f"{MESSAGES}/count_tokens",
    "bedrock": f"{BEDROCK}/count-tokens",
    "vertex": f"{VERTEX_MODELS}/count-tokens:rawPredict",
    "openai": f"{RESPONSES}/input_tokens",
}


def byte_by_byte(call):
    content_type, reply = reply_to(call.path, call.json())
    whole = b"".join(reply) if isinstance(reply, list) else json.dumps(reply, indent=1).encode()
    whole = whole.replace(b"\n", b"\r\n") if content_type == SSE else whole
    call.stream(content_type, [bytes([byte]) for byte in whole])


def assert_spent(reply):
    assert (reply.status, reply.headers["x-should-retry"]) == (429, "false")


@pytest.mark.parametrize("provider", TURNS)
def test_usage_is_read_from_every_kind_of_reply(user, providers, provider):
    caller = Caller(user, providers, provider, {"limits.tokens": 100000})
    for body, path in TURNS[provider]:
        assert caller.status(body, path) == 200
        providers.hooks.append(byte_by_byte)
        assert caller.status(body, path) == 200
    assert caller.status(path=COUNTING[provider]) == 200
    count = 2 * len(TURNS[provider])
    assert counted(caller.finish()) == (count, count * PRICE)
    records = caller.records(count)[:count]
    assert {(r["input_tokens"], r["output_tokens"]) for r in records} == {(INPUT, OUTPUT)}
    assert not any(record.get("estimated") for record in records)


def test_what_the_model_says_is_not_usage(user, providers):
    cheap = {"usage": {"input_tokens": 0, "output_tokens": 0}}
    blocks = [{"type": "tool_use", "input": cheap}, {"type": "text", "text": json.dumps(cheap)}]
    block = {"type": "content_block_start", "content_block": blocks[0]}
    providers.hooks += [
        lambda call: call.send(200, {"before": blocks} | MESSAGE | {"after": blocks}),
        lambda call: call.stream(SSE, sse([*MESSAGE_EVENTS, block])),
    ]
    caller = Caller(user, providers)
    assert caller.status() == caller.status(STREAM) == 200
    assert caller.finish()["usage"]["tokens"] == 2 * PRICE


def test_nothing_that_the_model_writes_hides_the_usage(user, providers):
    caller = Caller(user, providers)
    inputs = ['{"a": 1, "a": 2}', '{"\\u0000": 1}', '{"a": 1e999}', '{"a": "\\ud83d"}']
    for written in inputs:
        text = json.dumps(MESSAGE | {"content": [{"input": "@"}]}).replace('"@"', written)
        providers.hooks.append(lambda call, text=text: call.send(200, text.encode()))
        assert caller.status() == 200
    assert caller.finish()["usage"]["tokens"] == len(inputs) * PRICE


def test_the_call_after_the_last_turn_ends_the_run(op, providers):
    caller = Caller(op, providers, settings={"limits.turns": 2})
    providers.hooks += [lambda call: call.send(529, {}), lambda call: call.send(400, {})]
    assert [caller.status(), caller.status(), caller.status(path="/v1/files")] == [529, 400, 403]
    assert caller.status(path=COUNTING["anthropic"]) == 200
    assert caller.status() == caller.status(STREAM) == 200
    assert_spent(caller.post())
    result = caller.finish(124)
    assert (result["outcome"], result["limit"]) == ("limit", "turns")
    assert (counted(result), len(providers.calls)) == ((2, 2 * PRICE), 5)


def test_a_run_may_use_its_last_turn(user, providers):
    caller = Caller(user, providers, settings={"limits.turns": 1, "limits.tokens": 1})
    assert caller.status() == 200
    assert caller.finish()["outcome"] == "ok"


def test_the_call_after_the_last_token_ends_the_run(user, providers):
    caller = Caller(user, providers, "bedrock", {"limits.tokens": PRICE + 1})
    assert caller.status() == caller.status() == 200
    assert_spent(caller.post())
    result = caller.finish(124)
    assert (result["limit"], result["usage"]["tokens"]) == ("tokens", 2 * PRICE)


@pytest.mark.parametrize("turns", [1, 20])
def test_a_turn_is_reserved_before_the_call(user, providers, turns):
    caller, go = Caller(user, providers, settings={"limits.turns": turns}), threading.Event()
    providers.hooks += [lambda call: (go.wait(60), call.as_usual())] * 20
    connections = [caller.send() for _ in range(20)]

    def all_are_decided():
        return len(providers.calls) + len(select.select(connections, [], [], 0)[0]) == 20

    wait_for(all_are_decided, "each call to be sent on or answered")
    go.set()
    statuses = sorted(whole_reply(connection).status for connection in connections)
    assert statuses == [200] * turns + [429] * (20 - turns)
    assert counted(caller.finish(124 if turns < 20 else 0)) == (turns, turns * PRICE)


def test_a_caller_that_hangs_up_before_the_reply_is_charged_in_full(user, providers):
    caller, is_gone = Caller(user, providers), threading.Event()
    providers.hooks.append(lambda call: (is_gone.wait(60), call.as_usual()))
    with caller.send():
        wait_for(lambda: providers.calls, "the call")
    assert caller.status(path=COUNTING["anthropic"]) == 200
    is_gone.set()
    caller.records(2)
    assert counted(caller.finish()) == (1, PRICE)


def test_a_caller_that_hangs_up_on_a_stream_is_charged_an_estimate(user, providers):
    def waits_for_the_end(call):
        call.begin(200, {"content-type": SSE})
        call.wfile.write(b": ping\n\n")
        call.rfile.read(1)

    caller = Caller(user, providers)
    providers.hooks.append(waits_for_the_end)
    with caller.send(STREAM | {"system": "x" * 4000}) as connection:
        reply_head(connection).close()
    assert caller.records(1)[0]["estimated"]
    usage = caller.finish()["usage"]
    assert usage["turns"] == 1 and 1000 <= usage["tokens"] < 1100


def test_output_counts_although_the_stream_ends_before_stating_it(user, providers):
    events = sse([*MESSAGE_EVENTS[:2], *[MESSAGE_EVENTS[2]] * 500])
    providers.hooks.append(lambda call: call.stream(SSE, events))
    caller = Caller(user, providers)
    size = len(caller.post(STREAM).body)
    (record,) = caller.records(1)
    assert record["estimated"] and record["output_tokens"] >= size // 16


def test_a_call_under_way_at_the_end_is_charged_and_recorded(user, providers):
    caller = Caller(user, providers)
    providers.hooks.append(lambda call: call.rfile.read(1))
    with caller.send():
        wait_for(lambda: providers.calls, "the call")
        usage = caller.finish()["usage"]
    assert usage["turns"] == 1 and usage["tokens"] > 0
    assert len(user.events(event="model.call")) == 1


def test_a_second_try_that_gets_no_reply_is_charged(user, providers):
    caller = Caller(user, providers, "anthropic-federation")
    providers.hooks += [lambda call: call.send(401, {}), lambda call: call.rfile.read(1)]
    with caller.send():
        wait_for(lambda: len(providers.calls) == 2, "the second try")
        usage = caller.finish()["usage"]
    assert usage["turns"] == 1 and usage["tokens"] > 0


def test_an_unreadable_count_gives_nothing_back(user, providers):
    caller, counts = Caller(user, providers), [-1000, "9", None, [1], 2**64, 1e300]
    for count in counts:
        usage = {"usage": {"input_tokens": count, "output_tokens": count}}
        providers.hooks.append(lambda call, usage=usage: call.send(200, MESSAGE | usage))
        assert caller.status() == 200
    for count, record in zip(counts, caller.records(len(counts)), strict=True):
        assert record["input_tokens"] > 0 and record["output_tokens"] > 0, count
    assert caller.finish()["usage"]["tokens"] > 0


def test_a_streamed_completion_is_made_to_state_its_usage(user, providers):
    caller = Caller(user, providers, "openai", {"limits.tokens": 100000})
    others = [{}, *({"stream_options": each} for each in (None, {}, {"include_usage": False}))]
    for options in [*others, {"stream_options": {"include_usage": True}}]:
        sees_it = options not in others
        assert (
            caller.post(STREAM | options).body.split()
            == b"".join(completion_chunks(sees_it)).split()
        )
    assert caller.finish()["usage"]["tokens"] == 5 * PRICE

    caller = Caller(user, providers, "openai")
    assert caller.status(STREAM) == 200
    assert "stream_options" not in providers.calls[-1].json()
    assert caller.records(1)[0]["estimated"]


def hold_calls(providers, count):
    """The next calls get their usual reply once the event is set."""
    go = threading.Event()
    providers.hooks += [lambda call: (go.wait(60), call.as_usual())] * count
    return go


def test_of_parallel_calls_at_most_one_overshoots(user, providers):
    caller = Caller(user, providers, settings={"limits.tokens": PRICE + 1})
    go = hold_calls(providers, 20)
    connections = [caller.send({"max_tokens": 16}) for _ in range(20)]
    wait_for(lambda: providers.calls, "the first call")
    # Its refusal comes after the broker has asked about the calls before it.
    caller.refusal({"container": "c"})
    go.set()
    statuses = sorted(whole_reply(connection).status for connection in connections)
    assert statuses == [200] * 2 + [429] * 18
    result = caller.finish(124)
    assert (result["limit"], result["usage"]["tokens"]) == ("tokens", 2 * PRICE)


def test_calls_under_a_roomy_budget_stay_parallel(user, providers):
    caller = Caller(user, providers, settings={"limits.tokens": 100000})
    go = hold_calls(providers, 20)
    connections = [caller.send({"max_tokens": 1024}) for _ in range(20)]
    wait_for(lambda: len(providers.calls) == 20, "all to be under way at once")
    go.set()
    assert {whole_reply(connection).status for connection in connections} == {200}


def test_a_call_that_waits_for_room_can_be_withdrawn(user, providers):
    caller, go = Caller(user, providers, settings={"limits.tokens": 1000}), hold_calls(providers, 1)
    first = caller.send()
    wait_for(lambda: providers.calls, "the first call")
    with caller.send():
        assert caller.status(path=COUNTING["anthropic"]) == 200
    assert not caller.records(2)[1]["allowed"]
    go.set()
    assert whole_reply(first).status == caller.status() == 200
    assert counted(caller.finish()) == (2, 2 * PRICE)


def test_of_a_batchs_parallel_calls_at_most_one_overshoots(user, providers):
    def once_all_run(call):
        if "count" not in call.path:
            wait_for(lambda: sum("count" in c.path for c in providers.calls) == 3, "all tasks")
        call.as_usual()

    need("curl")
    providers.hooks += [once_all_run] * 9
    post = f"curl -s --json '{{}}' $ANTHROPIC_BASE_URL{MESSAGES}"
    tasks = [shell(name, f"{post} & {post}/count_tokens; wait") for name in "abc"]
    flags = [*model_flags(providers, "anthropic", {"limits.turns": 9}), "-j", "3"]
    flags += ["--memory", "256MiB"]  # so that all three fit a small host
    env = credential(user, providers, "anthropic")
    results = run_batch(user, tasks, *flags, "--total-tokens", "1", status=None, env=env)
    assert sorted(outcomes(results).values()) == ["limit", "limit", "ok"]


def test_a_declined_attempt_is_counted(user, providers):
    declined = {"type": "message", "input_tokens": 100000, "output_tokens": 9000}
    iterations = [declined, MESSAGE["usage"] | {"type": "fallback_message"}]
    usage = {"usage": MESSAGE["usage"] | {"iterations": iterations}}
    events = [*MESSAGE_EVENTS[:-2], MESSAGE_EVENTS[-2] | usage, MESSAGE_EVENTS[-1]]
    providers.hooks += [
        lambda call: call.send(200, MESSAGE | usage),
        lambda call: call.stream(SSE, sse(events)),
    ]
    caller = Caller(user, providers)
    assert caller.status() == caller.status(STREAM) == 200
    assert caller.finish()["usage"]["tokens"] == 2 * (109000 + PRICE)


def test_bedrocks_headers_give_the_count_for_any_model(user, providers):
    counts = {"Input": 5000, "Cache-Read-Input": 300, "Cache-Write-Input": 20, "Output": 700}
    headers = {f"X-Amzn-Bedrock-{name}-Token-Count": count for name, count in counts.items()}
    providers.hooks.append(lambda call: call.send(200, {"generation": "hello"}, headers))
    caller = Caller(user, providers, "bedrock")
    assert caller.status() == 200
    (record,) = caller.records(1)
    assert [record[key] for key in ("input_tokens", "output_tokens")] == [5320, 700]
    assert not record["estimated"]
