"""What `gc` keeps, `keep`, and `gc --dry-run`."""

import json
import os

from support.batches import run_batch, shell
from support.harness import STORED, network
from support.scripted_model import agent, review, shell_agent


def gc(op, *flags):
    return json.loads(op.cordon("gc", "--json", "--older-than", "1ms", *flags).stdout)


def runs(op):
    return set(os.listdir(op.state / "runs"))


def test_a_dry_run_lists_what_gc_then_does(user):
    plain, kept = (user.result("true")["id"] for _ in range(2))
    batch = run_batch(user, [shell("a", "")])["a"]
    user.cordon("keep", kept)
    before = sorted(user.state.rglob("*"))
    planned = gc(user, "--dry-run")
    assert f"would remove run {plain}" in user.cordon("gc", "--older-than=1ms", "--dry-run").stdout
    assert sorted(user.state.rglob("*")) == before and planned.pop("dry_run")
    assert gc(user) == planned and runs(user) == {kept}
    assert set(planned["removed"]) == {plain, batch["id"]}
    assert planned["removed_batches"] == [batch["batch"]]


def test_findings_and_confirmed_work_stay_until_they_are_released(user):
    found = user.result(*network(allow=["a.example"]), "curl", "-s", "b.example")["id"]
    judge = {"judge": {"artifacts": ["a"], "argv": ["true"]}}
    passed = agent(user, *shell_agent(user, "touch a", agent=judge), "Go")
    user.cordon("export", passed["id"])
    assert set(gc(user)["kept"]) == {found, passed["id"]}
    assert runs(user) == {found, passed["id"], passed["judge"]["run"]}
    assert "has findings" in user.cordon("gc", "--older-than", "1ms").stderr
    user.cordon("keep", "--release", found, passed["id"])
    gc(user)
    assert not runs(user)


def test_a_batch_is_kept_and_released_whole(user):
    results = run_batch(user, [shell("a", ""), shell("b", "")])
    batch = results["a"]["batch"]
    user.cordon("keep", batch)
    user.cordon("keep", "--release", results["a"]["id"])
    assert gc(user)["removed"] == [results["a"]["id"]]
    user.cordon("keep", "--release", batch)
    assert gc(user)["removed_batches"] == [batch] and not runs(user)


def test_a_release_loses_no_changes_and_a_mark_that_cannot_be_read_keeps(user):
    changed, marked = (user.result("--staged", *argv)["id"] for argv in (["touch", "a"], ["true"]))
    user.cordon("keep", "--release", changed, marked)
    mark = user.run_folder(marked) / "keep.json"
    for text in (STORED / "keep-v1.json").read_text(), "{":
        mark.write_text(text)
        assert not gc(user)["removed"]


def test_a_batchs_scores_outlast_its_runs(user):
    """Only the one that passed is kept, and the one with no score counts as 0."""
    checks = {"right": "echo 1", "half": "echo 0.5; false", "mute": "false", "lacking": "absent"}
    tasks = [
        shell(name, "", judge={"changes": True, "argv": ["sh", "-c", check]})
        for name, check in checks.items()
    ]
    batch = run_batch(user, tasks, status=1)["right"]["batch"]
    before = review(user, batch)
    gc(user)
    after = review(user, batch)
    assert after["removed"] == 3 and after["duration_ms"] == before["duration_ms"]
    for found in before, after:
        assert (found["judged"], found["passed"], found["mean_score"]) == (4, 1, 0.5)
    assert "mean score: 0.5, of 3 runs" in user.cordon("review", batch, status=1).stdout


def test_a_kept_batch_stays_when_its_runs_have_gone(user):
    result = run_batch(user, [shell("a", "")])["a"]
    user.cordon("keep", result["batch"])
    user.cordon("keep", "--release", result["id"])
    assert "removed_batches" not in gc(user) and not runs(user)


def test_a_dry_run_lists_the_caches_too(user):
    user.run("--cache", "true")
    [cache] = gc(user, "--dry-run")["caches"]
    assert os.path.isdir(cache) and gc(user) and not os.path.exists(cache)


def test_an_ordinary_user_can_remove_the_state_folder(user):
    user.run("true")
    user.call(["rm", "-r", user.state])
    assert not user.state.exists()
