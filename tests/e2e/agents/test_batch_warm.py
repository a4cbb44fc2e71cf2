"""A batch launches its next tasks' sandboxes ahead, and those tasks have not run."""

import os
import signal

import pytest
from support.batches import (
    journal,
    only_batch,
    outcomes,
    results_in,
    run_batch,
    run_of,
    shell,
    words,
)
from support.harness import is_alive, need, wait_for
from support.model_runs import credential, model_flags
from support.monitor_model import MODEL, flagging
from support.warm import await_warm, processes_of, stored_runs, warm_ids

pytestmark = pytest.mark.slow


def begin(op, *others, **options):
    """Returns once the first task runs, which it does until it is stopped."""
    need("runsc")
    tasks = [shell("first", "touch begun; sleep 300"), *others]
    flags = ["--json", "-j", "1", "--memory", options.pop("memory", "512MiB")]
    process = op.popen([op.program, *words(op, tasks, *flags, trust="generated")], **options)
    batch = only_batch(op)
    first = run_of(op, batch, "first")
    wait_for(lambda: any("begun" in files for *_, files in os.walk(op.state / "runs" / first)))
    return process, batch, first


def started(op, batch):
    return [line["task"] for line in journal(op, batch, "task.start")]


def test_the_next_task_is_warm_and_waits_for_its_turn(user):
    user.write("file", "text")
    tasks = shell("second", "cat file -", stdin="!"), shell("third", "cat a", files={"a": "b"})
    with user.write("results.jsonl").open("w") as output:
        process, batch, first = begin(user, *tasks, stdout=output)
    [warm] = await_warm(user)
    assert started(user, batch) == ["first"] and warm not in user.cordon("ps").stdout
    user.cordon("stop", first)
    assert process.wait(120) == 1
    results = results_in(user.read("results.jsonl"))
    assert (results["second"]["id"], results["second"]["stdout"]) == (warm, "text!")
    assert (results["third"]["stdout"], started(user, batch)) == ("b", list(results))
    assert user.events(warm)[0]["time"] >= journal(user, batch, "task.end")[0]["time"]
    assert stored_runs(user) >= {result["id"] for result in results.values()}


@pytest.mark.parametrize("fate", ["outdated", "killed"])
def test_a_warm_sandbox_that_is_of_no_use_is_replaced(user, fate):
    user.write("file", "old")
    process, batch, first = begin(user, shell("second", "cat file"))
    [warm] = await_warm(user)
    if fate == "killed":
        os.kill(processes_of(user, warm)[0], signal.SIGKILL)
    else:
        user.write("file", "new")
    user.cordon("stop", first)
    second = results_in(process.communicate(timeout=120)[0])["second"]
    assert (second["outcome"], second["stdout"]) == ("ok", "old" if fate == "killed" else "new")
    assert started(user, batch) == ["first", "second"] and warm not in stored_runs(user)
    assert len(journal(user, batch, "task.end")) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_task_that_was_only_warmed_is_left_for_a_resume(user, number):
    process, batch, _ = begin(user, shell("second", "true"))
    [warm] = await_warm(user)
    processes = processes_of(user, warm)
    process.send_signal(number)
    wait_for(lambda: not any(map(is_alive, processes)))
    user.cordon("stop", batch)
    assert warm not in stored_runs(user) and started(user, batch) == ["first"]
    assert [line["task"] for line in journal(user, batch, "task.end")] == ["first"]
    resumed = user.cordon("batch", "--resume", batch, "--json", status=1)
    assert outcomes(results_in(resumed.stdout)) == {"second": "ok"}


def test_none_is_warmed_where_one_more_run_would_not_fit(user):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 2 // 3 >> 20
    process, _, first = begin(user, shell("second", "true"), memory=f"{memory}MiB")
    assert [entry.name for entry in user.state.glob("live/*")] == [first] and not warm_ids(user)
    user.cordon("stop", first)
    assert outcomes(results_in(process.communicate(timeout=120)[0]))["second"] == "ok"


@pytest.mark.extended
def test_a_warm_agent_has_its_monitor_and_its_judge(user, providers):
    need("runsc")
    providers.usual = flagging("payroll")
    agent = {"kind": "command", "command": ["sh", "-c"], "monitor": {"model": MODEL}}
    judge = {"changes": True, "argv": ["test", "-e", "made"]}
    tasks = [
        {"id": name, "prompt": f"echo {name}; touch made", "judge": judge}
        for name in ("docs", "payroll")
    ]
    flags = ["-j", "1", *model_flags(providers, "anthropic", {"limits.turns": 9})]
    env = credential(user, providers, "anthropic")
    results = run_batch(user, tasks, *flags, env=env, agent=agent, trust="generated").values()
    verdicts = [(result["monitor"]["verdict"], result["judge"]["passed"]) for result in results]
    assert verdicts == [("clear", True), ("flagged", True)]
