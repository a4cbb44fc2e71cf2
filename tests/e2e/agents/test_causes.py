"""Whose fault an ending is, the pause of a batch, and retries."""

import shutil

import pytest
from support.batches import (
    journal,
    only_batch,
    refusal,
    results_in,
    run_batch,
    run_of,
    shell,
    words,
)
from support.harness import PYTHON, marker, network, sleepers, wait_for
from support.model_runs import CALL, credential, model_flags
from support.scripted_model import agent, review, shell_agent
from support.servers import FREE_PORTS, web

NO_CREDIT = {"type": "invalid_request_error", "message": "Your credit balance is too low"}


def causes(results):
    return {task: result["cause"] for task, result in results.items()}


def test_each_ending_of_a_command_has_its_cause(user):
    assert user.result("true")["cause"] is None
    assert user.result("false")["cause"] == "work"
    assert user.result("--timeout", "100ms", "sleep", "9")["cause"] == "work"
    assert user.result("--image", "sha256:" + "0" * 64, "true")["cause"] == "environment"
    box = user.sandbox()
    box.stop()
    assert user.stored_result(box.id)["cause"] == "operator"


def test_nothing_found_on_a_dead_target_is_not_ok(user, serve):
    def audit(port):
        scope = {"scope": {"targets": ["a.example"]}}
        script = f"curl -s a.example:{port} >report || true; echo I found nothing"
        flags = [*shell_agent(user, script, agent=scope), *network(allow=[f"a.example:{port}"])]
        return agent(user, *flags, "Go", status=None)

    assert audit(serve(web([])).port)["outcome"] == "ok" and review(user, status=0)
    port = next(FREE_PORTS)
    result = audit(port)
    assert (result["outcome"], result["cause"]) == ("failed", "environment")
    assert result["unanswered"] == [f"a.example:{port}"]
    assert review(user)["empty"][0]["reason"].endswith(f"a.example:{port} never answered")


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (400, NO_CREDIT, "model"),
        (529, {"type": "overloaded_error"}, "model"),
        (401, {"type": "authentication_error"}, "model"),
        (400, {"type": "invalid_request_error", "message": "prompt is too long"}, "work"),
    ],
)
def test_a_providers_failure_is_not_the_works(user, providers, status, error, cause):
    def run(script):
        flags = shell_agent(user, script, limits={"timeout": "1m", "turns": 9})
        flags += model_flags(providers, "anthropic")
        providers.hooks.append(lambda call: call.send(status, {"type": "error", "error": error}))
        return agent(user, *flags, "Go", status=None, env=credential(user, providers, "anthropic"))

    assert run(CALL)["cause"] == cause
    assert run(f"{CALL} || {CALL}; false")["cause"] == "work"


def test_a_batch_pauses_and_a_person_retries(user, providers):
    alerts = user.top / "alerts"
    keys = {"alerts": {"command": ["/bin/sh", "-c", f"cat >>{alerts}"]}}
    flags = ["-j", "1", *model_flags(providers, "anthropic", {"limits.turns": 9})]
    env = credential(user, providers, "anthropic")
    tasks = [shell("wrong", "false"), shell("slow", "sleep 9", timeout=0.1)]
    tasks += [shell(f"t{number}", CALL) for number in range(5)]
    providers.hooks += [lambda call: call.send(400, {"error": NO_CREDIT})] * 3
    done = user.cordon(*words(user, tasks, "--json", *flags, **keys), status=1, env=env)
    batch = only_batch(user)
    broken = dict.fromkeys(["t0", "t1", "t2"], "model")
    assert causes(results_in(done.stdout)) == {"wrong": "work", "slow": "work"} | broken
    assert f"--resume {batch} --retry model" in done.stderr and "credit" in done.stderr
    wait_for(lambda: '"batch.pause"' in alerts.read_text())
    assert "credit" in review(user, batch)["paused"]

    def resume(*flags):
        return user.cordon("batch", "--json", "--resume", batch, *flags, status=1, env=env)

    assert set(results_in(resume().stdout)) == {"t3", "t4"}
    assert causes(results_in(resume("--retry", "model").stdout)) == dict.fromkeys(broken)
    again = resume("--retry", "work,judge")
    assert set(results_in(again.stdout)) == {"wrong"} and "never retried" in again.stderr
    assert len({line["run"] for line in journal(user, batch, "task.start")}) == 11
    found = review(user, batch)
    assert (found["ended"], found["paused"], found["causes"]["model"]) == (7, None, 0)
    assert sum(run["retried"] for run in found["runs"]) == 4


def test_wrong_answers_never_pause_a_batch(user):
    results = run_batch(user, [shell(number, "false") for number in range(5)], "-j", "1", status=1)
    assert len(results) == 5


def test_a_good_ending_starts_the_count_towards_a_pause_again(user):
    broken = {"argv": ["absent"]}
    tasks = [shell(number, "") | (broken if number % 3 else {}) for number in range(1, 7)]
    assert len(run_batch(user, tasks, "-j", "1", status=1)) == 6


def test_a_retry_needs_a_batch_and_a_cause(user):
    assert "goes with --resume" in refusal(user, [shell("a", "")], "--retry", "work")
    batch = run_batch(user, [shell("a", "")])["a"]["batch"]
    done = user.cordon("batch", "--resume", batch, "--retry", "luck", status=125)
    assert "'luck' is not one of" in done.stderr


def test_a_task_is_stopped_by_its_name(user):
    tasks = [shell(name, "sleep 100") for name in ("first", "org/second")]
    process = user.popen([user.program, *words(user, tasks, "--json", "-j", "2")])
    batch = only_batch(user)
    runs = [run_of(user, batch, task["id"]) for task in tasks]
    wait_for(lambda: all(run in user.cordon("ps").stdout for run in runs))
    user.cordon("stop", "first")
    assert runs[1] in user.cordon("ps").stdout
    user.cordon("stop", f"{batch}/org/second")
    assert set(causes(results_in(process.communicate(timeout=60)[0])).values()) == {"operator"}
    assert user.events(f"{batch}/first")[0]["run"] == runs[0]


def test_tasks_that_are_refused_for_good_do_not_hold_up_the_rest(user):
    folders = [user.write(f"../w{number}/a").parent for number in range(3)]
    gone = [shell(folder.name, "", workspace=folder.name) for folder in folders]
    seconds = marker()
    tasks = [shell("first", f"sleep {seconds}"), *gone, shell("sound", "")]
    process = user.popen([user.program, *words(user, tasks, "-j", "1")])
    batch = only_batch(user)
    wait_for(lambda: sleepers(seconds))
    for folder in folders:
        shutil.rmtree(folder)
    user.cordon("stop", "first")
    process.wait(60)
    assert "sound" in results_in(user.cordon("batch", "--json", "--resume", batch, status=1).stdout)


def test_an_agent_whose_script_is_missing_is_the_environments_fault(user):
    keys = {"kind": "command", "command": [PYTHON, "-u", "/opt/absent.py"]}
    result = run_batch(user, [{"id": "a", "prompt": "Go"}], status=1, agent=keys)["a"]
    assert result["cause"] == "environment" and "absent.py" in result["reason"]
