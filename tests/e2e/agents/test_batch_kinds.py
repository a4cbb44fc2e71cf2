"""Tasks with an image, a Compose file, a judge, limits and metadata of their own."""

import json

import pytest
from support.batches import only_batch, outcomes, refusal, run_batch, run_of, shell, words
from support.compose import prepare, store_base, write
from support.harness import marker, need, sleepers, wait_for
from support.images import entry, store, system
from support.model_runs import model_flags, write_profile

AGENT = {"kind": "command", "command": ["sh", "-ec"]}


def test_each_task_has_its_judge_and_no_task_sees_any(user):
    for name in "one", "two":
        user.write(f"judges/{name}/expected", f"{name}\n")

    def judge(name):
        argv = ["sh", "-ec", "cmp answer expected; echo 1"]
        return {"files": f"work/judges/{name}", "changes": True, "argv": argv}

    tasks = [
        {"id": "right", "prompt": "echo one >answer", "judge": judge("one")},
        {"id": "copies", "prompt": "cat judges/*/* | tail -1 >answer", "judge": judge("two")},
        shell("command", "echo two >answer", judge=judge("two")),
        shell("unjudged", "! cat judges/*/expected"),
    ]
    results = run_batch(user, tasks, status=1, agent=AGENT)
    assert {task: result.get("judge", {}).get("score") for task, result in results.items()} == {
        "right": 1,
        "copies": None,
        "command": 1,
        "unjudged": None,
    }
    assert (results["copies"]["cause"], results["unjudged"]["outcome"]) == ("work", "ok")


def test_limits_are_lowered_and_metadata_comes_back(user):
    facts = {"split": "dev", "tags": ["é", 1, None], "deep": {"a": 0.5}}
    tasks = [
        shell("low", "seq 9999", limits={"output": "1KiB"}, metadata=facts),
        shell("usual", "seq 9999"),
    ]
    results = run_batch(user, tasks, status=1)
    assert (results["low"]["limit"], results["usual"]["outcome"]) == ("output", "ok")
    assert results["low"]["metadata"] == user.stored_result(results["low"]["id"])["metadata"]
    assert results["low"]["metadata"] == facts


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"limits": {"timeout": "3m"}}, "can only lower the policy's 2m"),
        ({"limits": {"memory": "1TiB"}}, "can only lower"),
        ({"limits": {"memroy": "1GiB"}}, "memroy"),
        ({"limits": {"pids=1 trust": "x"}}, "no limit"),
        ({"limits": 5}, "expected an object"),
        ({"image": "debian:12"}, "digest"),
        ({"image": "sha256:" + "0" * 64}, "0000"),
        ({"compose": "absent.yaml"}, "absent.yaml"),
        ({"compose": "a", "image": "b"}, "not both"),
        ({"judge": {"argv": ["true"]}}, "artifacts"),
        ({"judge": {"argv": ["true"], "changes": True, "files": "absent"}}, "absent"),
        ({"metadata": {"a": "x" * 70_000}}, "64KiB"),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_a_faulty_task_starts_none(user, keys, said):
    message = refusal(user, [shell("sound", ""), shell("faulty", "", **keys)])
    assert said in message and "2" in message


def test_each_task_has_its_image_which_must_pass_the_policys_keys(user):
    images = {name: store(user, system(entry("name", name))) for name in ("one", "two")}
    tasks = [shell(name, "cat /name", image=digest) for name, digest in images.items()]
    results = run_batch(user, [*tasks, shell("host", "test ! -e /name")])
    assert [results[name]["stdout"] for name in images] == list(images)
    user.host("openssl ecparam -name prime256v1 -genkey | openssl ec -pubout >../key.pub")
    image = {"digest": images["one"], "keys": ["key.pub"]}
    assert "sign" in refusal(user, tasks[1:], image=image)


@pytest.mark.slow
def test_a_compose_task_and_its_judge_each_get_fresh_peers(user):
    need("runsc", "mkfs.erofs")
    count = "#!/bin/sh\necho >>/tmp/calls; echo; busybox wc -l </tmp/calls\n"
    store_base(user, entry("www/cgi-bin/count", count, 0o755))
    ready = {"test": "busybox wget -qO- 127.0.0.1", "interval": "100ms"}
    server = {"command": "httpd -f -h /www", "healthcheck": ready}
    main = {"depends_on": {"web": {"condition": "service_healthy"}}}
    file = write(user, main=main, web=server)
    ask = "busybox wget -Y off -qO- http://web/cgi-bin/count"
    judge = {"changes": True, "argv": ["sh", "-c", ask]}
    tasks = [
        shell("a", f"{ask}; {ask}", compose={"file": str(file), "service": "main"}, judge=judge)
    ]
    assert "image prepare" in refusal(user, tasks)
    prepare(user, file)
    results = run_batch(user, tasks, trust="generated")
    assert outcomes(results) == {"a": "ok"}
    assert (results["a"]["stdout"], results["a"]["judge"]["score"]) == ("1\n2\n", 1)


@pytest.mark.slow
def test_a_task_lowers_a_limit_of_a_batch_with_a_compose_file(user):
    """The file's other limits stay, and are no more the operator's than they were."""
    need("runsc", "mkfs.erofs")
    store_base(user)
    file = write(user, main={"mem_limit": "1g"}, web={"command": "httpd -f -h /www"})
    prepare(user, file)
    tasks = [shell("a", "", limits={"output": "1KiB"})]
    flags = "--compose", file, "--service", "main"
    user.cgroups = []
    assert outcomes(run_batch(user, tasks, *flags, trust="generated")) == {"a": "ok"}


def test_a_task_with_little_time_takes_none_from_its_judge(user):
    judge = {"changes": True, "argv": ["true"]}
    tasks = [
        shell("key", "", timeout=50, judge=judge),
        shell("limit", "", limits={"timeout": "50s"}, judge=judge),
    ]
    for result in run_batch(user, tasks).values():
        assert user.events(result["judge"]["run"], "run.start")[0]["limits"]["timeout"] == "2m"
    assert "at most" in refusal(user, [shell("a", "", judge=judge | {"timeout": "3m"})])


def test_a_task_is_stopped_while_it_is_judged(user):
    seconds = marker()
    tasks = [shell("slow", "", judge={"changes": True, "argv": ["sleep", seconds]})]
    process = user.popen([user.program, *words(user, tasks, "--json")])
    wait_for(lambda: sleepers(seconds))
    run = run_of(user, only_batch(user), "slow")
    assert f"(judge of {run})" in user.cordon("ps").stdout
    user.cordon("stop", "slow")
    assert not sleepers(seconds) and user.stored_result(run)["cause"] == "operator"
    assert process.wait(60) == 1


def test_numbers_in_metadata_come_back_exactly(user):
    metadata = {"short": 0.3, "long": 0.1234567890123456, "longest": 0.1 + 0.2}
    result = run_batch(user, [shell("a", "", metadata=metadata)])["a"]
    assert result["metadata"] == user.stored_result(result["id"])["metadata"] == metadata


def with_files(folder):
    return [shell("a", "", judge={"files": str(folder), "changes": True, "argv": ["true"]})]


def test_a_judges_files_are_no_credential_folder(user):
    folder = user.write(user.home / ".aws/settings", "made up").parent
    assert "cannot grant" in refusal(user, with_files(folder))


def test_a_tasks_judge_gets_no_secret_file_unless_the_policy_shows_it(user):
    tasks = with_files(user.write("../hidden/deep/.env", "A=made-up").parent.parent)
    user.write("../hidden/ca.pem")
    assert "deep/.env is named like a secret" in refusal(user, tasks)
    run_batch(user, tasks, workspace={"show": [".env"]})


def test_a_judges_files_are_not_what_is_never_touched(user):
    folder = user.write("../secret/a").parent.resolve()
    task = {"must_touch": ["a"], "never_touch": [str(folder)]}
    assert "never_touch" in refusal(user, with_files(folder), task=task)


def test_a_judges_files_hold_no_credential_of_the_broker(user, providers):
    flags = model_flags(providers, "anthropic", {"limits.turns": 1})
    assert "credential" in refusal(user, with_files(write_profile(user).parent), *flags)


def test_a_check_among_the_tasks_files_cannot_be_rewritten(user):
    task = {"id": "a", "prompt": "echo >check", "workspace": "work", "files": {"check": "false"}}
    task["judge"] = {"changes": True, "argv": ["sh", "check"]}
    assert run_batch(user, [task], status=1, agent=AGENT)["a"]["judge"]["exit_code"] == 1


def test_a_mount_shows_no_task_the_files_of_anothers_judge(user):
    data = user.write("../data/judge/expected", "42\n").parent.parent.resolve()
    judge = {"files": str(data / "judge"), "changes": True, "argv": ["true"]}
    tasks = [shell("judged", "", judge=judge), shell("other", f"! cat {data}/judge/expected")]
    run_batch(user, tasks, "--mount", data)


def test_a_tasks_judge_refuses_discard(user):
    tasks = [shell("a", "", judge={"changes": True, "argv": ["true"]})]
    assert "--discard" in refusal(user, tasks, "--discard")


def test_a_tasks_compose_file_reads_no_credential(user):
    store_base(user)
    file = write(user, main={"env_file": "key"})
    key = user.write("task/key", "KEY=made-up-credential\n", 0o600)
    prepare(user, file)
    rules = [{"method": "GET", "path": "/", "decision": "allow"}]
    service = {"url": "https://a.example", "secret": {"from_file": str(key)}, "rules": rules}
    keys = {"services": {"a": service}, "agent": {"scope": {"targets": ["a.example"]}}}
    said = refusal(user, [shell("a", "", compose=str(file))], **keys)
    assert f"reads {key}, which holds a credential" in said
