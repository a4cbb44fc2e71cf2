"""What model calls cost at the operator's prices, and the limits on that."""

import pytest
from support.batches import refusal, run_batch, shell
from support.model_runs import CALL, PATHS, Caller, credential, model_flags, whole_reply
from support.provider_replies import CACHE_READ, CACHE_WRITE, FRESH, INPUT, OUTPUT

# For a million tokens, so that each kind has its own digits in a sum.
PRICE = {"input": 10**6, "output": 1000, "cache_read": 1, "cache_write": 10**4}
COST = FRESH + OUTPUT / 1000 + CACHE_READ / 10**6 + CACHE_WRITE / 100
PRICES = {"model.prices": {"claude-*": PRICE}}


def test_each_kind_of_token_has_its_price(user, providers):
    prices = {"claude-flat": {"input": 2, "output": 3}, "claude-*": PRICE}
    caller = Caller(user, providers, settings={"model.prices": prices})
    for body in {}, {"stream": True}, {"model": "claude-flat"}:
        assert caller.status(body) == 200
    flat = (2 * INPUT + 3 * OUTPUT) / 10**6
    assert [record["cost"] for record in caller.records(3)] == pytest.approx([COST, COST, flat])
    assert caller.finish()["usage"] == {
        "turns": 3,
        "tokens": 3 * (INPUT + OUTPUT),
        "input_tokens": 3 * FRESH,
        "cache_read_tokens": 3 * CACHE_READ,
        "cache_write_tokens": 3 * CACHE_WRITE,
        "output_tokens": 3 * OUTPUT,
        "cost": pytest.approx(2 * COST + flat),
    }


@pytest.mark.parametrize("provider", PATHS)
def test_every_provider_tells_what_was_read_from_its_cache(user, providers, provider):
    caller = Caller(user, providers, provider, {"model.prices": {"*": PRICE}})
    assert caller.status() == 200
    usage = caller.finish()["usage"]
    assert (usage["cache_read_tokens"], usage["output_tokens"]) == (CACHE_READ, OUTPUT)
    assert usage["input_tokens"] + usage["cache_write_tokens"] == FRESH + CACHE_WRITE
    assert usage["cost"] > FRESH


def test_a_cost_that_is_partly_unknown_is_not_given(user, providers):
    caller = Caller(user, providers, settings=PRICES)
    assert caller.status() == caller.status({"model": "other"}) == 200
    usage = caller.finish()["usage"]
    assert (usage["cost"], usage["known_cost"]) == (None, pytest.approx(COST))


def test_the_limit_ends_the_run_and_calls_at_once_do_not_pass_it(user, providers):
    caller = Caller(user, providers, settings=PRICES | {"limits.cost": 2.5 * FRESH})
    statuses = [whole_reply(each).status for each in [caller.send() for _ in range(4)]]
    assert sorted(statuses) == [200, 200, 200, 429]
    result = caller.finish(124)
    assert (result["limit"], len(providers.calls)) == ("cost", 3)


def test_under_a_limit_a_model_with_no_price_is_refused(user, providers):
    caller = Caller(user, providers, settings=PRICES | {"limits.cost": 100})
    assert "model.prices" in caller.refusal({"model": "other"}) and not providers.calls
    env = credential(user, providers, "anthropic")
    for more in {}, PRICES | {"agent.model": "other"}:
        flags = model_flags(providers, "anthropic", {"limits.cost": 1} | more)
        assert "model.prices" in user.refusal(*flags, env=env)


@pytest.mark.parametrize(
    ("price", "words"),
    [
        ("{input: 1}", "output"),
        ("{input: -1, output: 1}", "-1"),
        ("{input: $3, output: 1}", "$3"),
        ("{input: 1, output: 1, cached: 1}", "cached"),
    ],
)
def test_a_bad_price_is_named(user, price, words):
    flags = ["--set", "model.provider=anthropic", "--set", f"model.prices={{a: {price}}}"]
    assert words in user.refusal(*flags)


def test_a_batch_has_a_total_that_outlasts_it(user, providers):
    env = credential(user, providers, "anthropic")
    tasks = [shell(number, CALL) for number in range(6)]
    flags = ["-j", "3", "--total-cost", str(2.5 * FRESH), "--set", "limits.turns=9"]
    unpriced = model_flags(providers, "anthropic")
    assert "model.prices" in refusal(user, tasks, *flags, *unpriced, env=env)
    flags += model_flags(providers, "anthropic", PRICES)
    results = run_batch(user, tasks, *flags, status=1, env=env).values()
    assert sorted(result["cause"] or "" for result in results) == [""] * 3 + ["operator"] * 3
    [batch] = {result["batch"] for result in results}
    user.cordon("batch", "--resume", batch, "--retry", "operator", status=1, env=env)
    assert len(providers.calls) == 3


def test_a_price_list_that_misses_the_model_is_no_fault_of_the_work(user, providers):
    settings = {"model.prices": {"other": PRICE}, "limits.turns": 9}
    flags = ["--total-cost", "9", *model_flags(providers, "anthropic", settings)]
    env = credential(user, providers, "anthropic")
    result = run_batch(user, [shell("a", CALL)], *flags, status=1, env=env)["a"]
    assert result["cause"] == "model" and "has no price" in result["reason"]


def test_a_tiny_cost_is_rounded_up(user, providers):
    price = {"input": "0.000000001", "output": "0.000000001"}
    caller = Caller(user, providers, settings={"model.prices": {"*": price}})
    assert caller.status() == 200
    assert caller.finish()["usage"]["cost"] == pytest.approx(1e-9, abs=1e-12)


def test_a_call_costs_what_the_dearest_model_that_it_names_would(user, providers):
    prices = {"claude-*": {"input": 0, "output": 0}, "dear": PRICE}
    caller = Caller(user, providers, settings={"model.prices": prices})
    assert caller.status({"fallbacks": [{"model": "dear"}]}) == 200
    assert caller.finish()["usage"]["cost"] == pytest.approx(COST)


def test_calls_at_once_do_not_pass_the_limit_with_their_output(user, providers):
    prices = {"*": {"input": 0, "output": 10**6}}
    caller = Caller(user, providers, settings={"model.prices": prices, "limits.cost": OUTPUT / 2})
    statuses = [whole_reply(each).status for each in [caller.send() for _ in range(4)]]
    assert statuses.count(200) == len(providers.calls) == 1
