"""`cordon batch` on this host."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.batches import (
    POLICY,
    batch_named,
    journal,
    only_batch,
    outcomes,
    refusal,
    results_in,
    run_batch,
    run_of,
    shell,
    stored_text,
    words,
    write_policy,
    write_tasks,
)
from support.harness import (
    ORDINARY_UID,
    PYTHON,
    STORED,
    marker,
    need,
    processes_with,
    sleepers,
    wait_for,
)
from support.model_runs import MESSAGES, REQUEST, credential, leaks, model_flags
from support.provider_replies import INPUT, OUTPUT
from support.scripted_model import bash, claude, results_shown
from support.servers import web
from support.service_api import HOST, SECRET, Api

TRUE = [{"id": "a", "argv": ["true"]}]
AGENT = {"kind": "command", "command": ["sh", "-ec"]}


def test_each_task_gets_its_own_inputs_and_a_failure_stops_no_other(op):
    op.write("common", "c")
    op.write(op.top / "other/own", "o")
    tasks = [
        shell("writes", "echo x >new; ls"),
        shell("fails", "ls; printf 'no \\033[2J' >&2; exit 3"),
        shell("slow", "sleep 100", timeout=0.2),
        shell("files", "cat d/a .env; touch b; ls", files={"d/a": "1\0", ".env": "2"}),
        shell("both", "cat own more", workspace="other", files={"more": "m"}),
        shell(7, "cat; echo $SEED", stdin="in ", env={"SEED": "4"}),
        {"id": "agent", "prompt": "echo asked"},
    ]
    results = run_batch(op, tasks, "-j", "3", status=1, agent=AGENT)
    assert {task: (r["outcome"], r["stdout"]) for task, r in results.items()} == {
        "writes": ("ok", "common\nnew\n"),
        "fails": ("failed", "common\n"),
        "slow": ("limit", ""),
        "files": ("ok", "1\x002b\nd\n"),
        "both": ("ok", "om"),
        "7": ("ok", "in 4\n"),
        "agent": ("ok", "asked\n"),
    }
    assert [change["path"] for change in results["files"]["changes"]] == ["b"]
    assert os.listdir(op.workspace) == ["common"]
    batch, run = results["fails"]["batch"], results["fails"]["id"]
    assert op.events(run)[0]["batch"] == {"id": batch, "task": "fails"}
    ends = {end["task"]: (end["run"], end["outcome"]) for end in journal(op, batch, "task.end")}
    assert ends == {task: (r["id"], r["outcome"]) for task, r in results.items()}

    done = op.cordon(*words(op, tasks[1:2], agent=AGENT), status=1)
    assert "1/1  failed" in done.stdout and "exit 3" in done.stdout and "\033" not in done.stdout
    assert " in this host's memory" in done.stderr and batch_named(done.stderr) != batch


@pytest.mark.slow
@pytest.mark.extended
def test_claude_code_does_two_tasks_at_once_on_gvisor(user, providers, claude_folder):
    need("runsc")
    steps = [lambda call: "Done." if results_shown(call) else bash("cp question answer")] * 4
    flags, env = claude(user, providers, claude_folder, steps, trust="generated")
    tasks = [{"id": name, "prompt": "Answer.", "files": {"question": name}} for name in "ab"]
    said = user.cordon(
        "batch", *flags, write_tasks(user, [tasks[0] | {"env": {"PATH": "."}}]), env=env, status=125
    ).stderr
    assert "only the policy can set PATH" in said
    done = user.cordon("batch", *flags, "-j", "2", write_tasks(user, tasks), env=env)
    user.cordon("export", batch_named(done.stderr), "--to", ".")
    assert (user.read("a/answer"), user.read("b/answer")) == ("a", "b")
    user.cordon("review", batch_named(done.stderr))


def test_a_file_reads_as_people_save_it_and_no_task_sees_it(user):
    lines = [json.dumps(shell(name, "ls; cat *.jsonl 2>&- || true")).encode() for name in "abc"]
    mark = b"\xef\xbb\xbf"
    text = mark + lines[0] + b"\r\n\r\n \t\n" + mark + lines[1] + b"\r\n" + lines[2]
    flags = ["batch", "-p", write_policy(user), "--json", "-j", "1"]
    piped = user.cordon(*flags, "-", input=text, text=False).stdout
    assert outcomes(results_in(piped)) == dict.fromkeys("abc", "ok")
    write_tasks(user, text, "[t].jsonl")
    user.host(f"{user.program} {' '.join(map(str, flags))} '[t].jsonl' >results.jsonl")
    assert "{" not in results_in(user.read("results.jsonl"))["c"]["stdout"]


def test_tasks_are_read_as_data_sets_and_tools_write_them(user):
    ids = ["HumanEval/0", "HumanEval%2F0", 'a "b\\]}, é' + "c" * 100]
    nulls = dict.fromkeys(["timeout", "prompt", "workspace", "stdin", "env", "allow"])
    tasks = [shell(name, "touch new", files={"a": "]}"}) | nulls for name in ids]
    done = user.cordon(*words(user, "\ufeff" + json.dumps(tasks, indent=2), "--json"))
    assert outcomes(results_in(done.stdout)) == dict.fromkeys(ids, "ok")
    user.cordon("export", batch_named(done.stderr), "--to", "out")
    assert len(list(user.workspace.glob("out/*/new"))) == 3 and user.exists("out/HumanEval%2F0/new")
    as_jq_prints = "\n".join(json.dumps(task, indent=2) for task in [*TRUE, {"id": "b"}])
    assert ":7: a task needs either" in refusal(user, as_jq_prints)
    assert ":1: task 2: a task is an object" in refusal(user, json.dumps([*TRUE, 7]))
    assert "cut short" in refusal(user, json.dumps(TRUE)[:-1])
    assert "more follows" in refusal(user, json.dumps(TRUE) * 2)


def test_the_folders_of_a_tasks_files_are_writable_and_a_clash_is_explained(op):
    clashing = op.write(op.top / "other/a", "a file")
    for path in [clashing, clashing.parent] if op.who == "root" else []:
        os.chown(path, ORDINARY_UID, ORDINARY_UID)
    script = "touch d/new d/e/new; rm d/e/f"
    tasks = [
        shell("alone", script, files={"d/e/f": ""}),
        shell("laid", script, files={"d/e/f": ""}, workspace="other"),
        shell("clash", "", files={"a/b": ""}, workspace="other"),
    ]
    results = run_batch(op, tasks, status=1)
    assert outcomes(results) == {"alone": "ok", "laid": "ok", "clash": "refused"}
    assert "a must be a folder: Not a directory" in results["clash"]["reason"]


def test_a_resumed_task_sees_no_earlier_results(user):
    seconds = marker()
    tasks = [shell("cut", f"sleep {seconds}"), shell("left", "cat first plain 2>&- || true")]
    user.write("plain", "plain")
    with user.write("first").open("w") as output:
        process = user.popen([user.program, *words(user, tasks, "-j", "1")], stdout=output)
    wait_for(lambda: sleepers(seconds))
    user.cordon("stop", only_batch(user))
    assert process.wait() == 1 and "stopped" in user.read("first")
    done = user.cordon("batch", "--json", "--resume", only_batch(user), status=1)
    assert results_in(done.stdout)["left"]["stdout"] == "plain"


FAULTS = {
    '{"id": "a", "argv": ["true"]}': "line 1 already has 'a'",
    '{"id": "b", "argv": ["true"], "id": "c"}': "duplicate",
    '{"id": "b", "argv": ["tr': "not one line of JSON",
    '["true"]': "a task is an object",
    '{"argv": ["true"]}': "needs an id",
    '{"id": "../up", "argv": ["true"]}': "names a folder",
    '{"id": "c"}': "either argv or prompt",
    '{"id": "d", "argv": "true"}': "expected a list",
    '{"id": "e", "argv": ["a\\u0000b"]}': "NUL",
    '{"id": "f", "promt\\u001b": "x"}': "did you mean 'prompt'",
    json.dumps({"id": "g", "prompt": "x" * 200000}): "at most",
    json.dumps(shell("h", "", files={"../x": ""})): "no . or ..",
    json.dumps(shell("i", "", files={"a": "", "a/b": ""})): "'a' is a file too",
    json.dumps(shell("j", "", timeout="3m")): "can only lower",
    json.dumps(shell("k", "", workspace="missing")): "No such file",
    json.dumps(shell("l", "", workspace="state")): "state folder",
    json.dumps(shell("m", "", workspace="private")): "never_touch",
    json.dumps(shell("o", "", workspace="holds")): "never_touch",
    json.dumps(shell("n", "", services=["billing"])): "has no 'billing'",
}
FAULTS_OF_GRANTS = {
    json.dumps(shell(f"t{number}", "", **keys)): expected
    for number, (keys, expected) in enumerate(
        [
            ({"env": {"HOST_ONLY": None}}, "only the policy can pass"),
            ({"env": {"X": "a made-up-host-secret"}}, "secret of the host"),
            ({"env": {"CI": "0"}}, "the policy sets CI"),
            ({"env": {"CORDON_SCOPE": ""}}, "only the policy can set"),
            ({"allow": ["b.example"]}, "not within"),
            ({"allow": ["docs.example"]}, "not within"),
            ({"allow": ["a.docs.example:80"]}, "not within"),
            ({"allow": ["*.a.example"]}, "not within"),
            ({"allow": ["192.0.2.0/24:80"]}, "not within"),
            ({"allow": ["192.0.2.0/26:80-91"]}, "not within"),
        ]
    )
}


@pytest.mark.parametrize("faults", [FAULTS, FAULTS_OF_GRANTS], ids=["form", "grants"])
def test_all_lines_are_checked_before_any_starts(user, faults):
    user.folder(user.top / "private")
    user.write(user.top / "holds/answers")
    sound = shell("a", "", allow=["*.x.docs.example", "a.example", "192.0.2.64/26:81-82"])
    granted = ["a.example", "*.docs.example", "192.0.2.0/25:80-90"]
    said = refusal(
        user,
        "\n".join([json.dumps(sound), "", *faults]),
        "--env=CI=1",
        env={"DEPLOY_TOKEN": "made-up-host-secret"},
        task=POLICY["task"] | {"never_touch": ["./private", "answers"]},
        agent={"scope": {"targets": granted}},
        network={"allow": granted},
    )
    *lines, last = said.splitlines()
    for number, (line, expected) in enumerate(zip(lines, faults.values(), strict=True), 3):
        assert f"tasks.jsonl:{number}: " in line and expected in line
    assert "none was started" in last and "\033" not in said and "made-up" not in said
    assert not os.listdir(user.state / "runs")


def test_a_variable_of_a_task_is_no_way_round_the_rules_on_commands(user):
    task = {"id": "a", "argv": ["bash", "-c", "true"], "files": {"first": "echo unruled"}}
    loads, plain = (task | {"env": {name: "./first"}} for name in ("BASH_ENV", "SEED"))
    rules = [{"argv": argv, "decision": "allow"} for argv in (task["argv"], ["true"])]
    commands = {"default": "deny", "rules": rules}
    assert run_batch(user, [loads])["a"]["stdout"] == "unruled\n"
    assert run_batch(user, [plain], commands=commands)["a"]["stdout"] == ""
    assert "setting BASH_ENV can change what runs" in refusal(user, [loads], commands=commands)
    prompt = {"id": "a", "prompt": "Go.", "env": loads["env"]}
    commands = {"rules": [{"argv": ["curl"], "decision": "deny"}]}
    assert "setting BASH_ENV can change what runs" in refusal(user, [prompt], commands=commands)


def test_a_file_that_is_no_list_of_tasks_is_refused(user):
    assert "holds no task" in refusal(user, "\n\r\n")
    assert "UTF-16" in refusal(user, json.dumps(TRUE[0]).encode("utf-16"))
    assert ":2: a line may have at most 16MiB" in refusal(user, "\n" + "x" * (17 << 20))
    assert "at most 1000000 tasks" in refusal(user, "1\n" * 1000001)


def test_what_tasks_would_share_is_refused_and_the_gates_hold(user):
    tools = user.folder(user.top / "tools")
    assert "share the home" in refusal(user, TRUE, home="mine")
    assert "share the writable mount" in refusal(user, TRUE, "--mount", f"{tools}:rw")
    assert "share the host's port" in refusal(user, TRUE, network={"publish": ["8080:80"]})
    assert "cannot be direct" in refusal(user, TRUE, workspace={"mode": "direct"})
    assert "limits.timeout" in refusal(user, TRUE, limits={})
    assert "needs model.provider" in refusal(user, [{"id": "a", "prompt": "go"}])
    assert "without model.provider" in refusal(user, TRUE, "--total-tokens", "5")
    assert "task.never_touch" in refusal(user, TRUE, task={"must_touch": ["its workspace"]})
    assert "agent.scope.targets" in refusal(user, TRUE, "--allow", "a.example")
    said = refusal(user, TRUE, task=POLICY["task"] | {"preflight": [["false"]]})
    assert "preflight" in said and "below 'generated'" in said
    user.write(user.state / "escapes/cut.json", "{")
    assert "failed escape test" in refusal(user, TRUE)


def test_a_task_has_only_its_share_of_hosts_and_services(user, serve, tmp_path):
    need("curl")
    port = serve(web([])).port
    with closing(Api(tmp_path)) as api:
        urls = [f"http://a.example:{port}/", f"http://b.example:{port}/", f"{api.url}/v1/x"]
        script = "".join(f"curl -skfo /dev/null {url} && echo y || echo n;" for url in urls)
        granted = [url.split("/")[2] for url in urls[:2]]
        rules = [{"method": "GET", "path": "/**"}]
        keys = {
            "network": {
                "allow": granted,
                "hosts": dict.fromkeys(["a.example", "b.example", HOST], "127.0.0.1"),
                "ca_file": str(user.write(user.top / "ca.pem", api.ca.read_text())),
            },
            "services": {"api": {"url": api.url, "secret": {"from_env": "K"}, "rules": rules}},
            "agent": {"scope": {"targets": [*granted, HOST]}},
            "env": {"K": SECRET},
        }
        tasks = [
            shell("all", script),
            shell("one", script, allow=granted[1:], services=["api"]),
            shell("none", script, allow=[], services=[]),
        ]
        results = run_batch(user, tasks, **keys)
        reached = {task: "".join(result["stdout"].split()) for task, result in results.items()}
        assert reached == {"all": "yyy", "one": "nyy", "none": "nnn"}
        said = refusal(user, [shell("a", "", files={"key": SECRET})], **keys)
    assert "take a credential inside" in said and SECRET not in said + stored_text(user)


def test_progress_shows_on_a_terminal_and_ctrl_c_stops_the_batch(user):
    need("script")
    seconds = marker()
    tasks = [shell("a", ""), shell("b", f"sleep {seconds}"), shell("c", "")]
    line = shlex.join(map(str, ["exec", user.program, *words(user, tasks, "-j", "1")]))
    process = user.popen(["script", "-qec", line, "/dev/null"], stdin=subprocess.PIPE)
    wait_for(lambda: sleepers(seconds))
    shown = process.communicate(b"\x03")[0].decode()
    assert "1 of 3 ended, 0 not ok, 1 running" in shown and "2/3  stopped" in shown
    assert process.returncode == 130 and "1 never started" in shown


def test_a_reader_that_leaves_stops_the_batch(user):
    tasks = [shell(number, "") for number in range(9)]
    reader, writer = os.pipe()
    os.close(reader)
    process = user.popen([user.program, *words(user, tasks, "-j", "1")], stdout=writer)
    os.close(writer)
    assert process.wait() == 125 and b"8 never started" in process.stderr.read()


def test_tasks_are_admitted_by_jobs_and_by_memory(user):
    def check(count, memory):
        seconds = marker()
        tasks = [shell(number, f"exec sleep {seconds}") for number in range(4)]
        process = user.popen([user.program, *words(user, tasks, "-j", "3", "--memory", memory)])
        wait_for(lambda: len(sleepers(seconds)) >= count)
        process.terminate()
        said = process.communicate()[1].decode()
        assert f"{count} at a time" in said and f"{4 - count} never started" in said

    if user.run("--memory", "64M", "true", status=None).returncode == 0:
        check(3, "64M")
        check(1, f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') >> 21}M")
    assert "at most 512" in refusal(user, TRUE, "-j", "513")


@pytest.mark.parametrize("how", ["interrupt", "stop", "crash"])
def test_resume_runs_only_what_never_started_under_the_frozen_policy(user, how):
    seconds = marker()
    spent = user.folder(user.top / "spent")
    tasks = [shell("done", ""), shell("cut", f"sleep {seconds}", workspace="spent")]
    tasks.append(shell("left", "echo $A; ls"))
    user.write("here")
    flags = ["-j", "1", "--env", "A=frozen \U0001f600"]
    process = user.popen([user.program, *words(user, tasks, *flags)])
    batch = only_batch(user)
    wait_for(lambda: sleepers(seconds))
    assert "still running" in user.cordon("batch", "--resume", batch, status=125).stderr
    user.cordon("gc", "--older-than", "1ms")
    assert (user.state / "runs" / run_of(user, batch, "done")).exists()
    assert batch[:12] in user.cordon("ps").stdout
    if how == "stop":
        user.cordon("stop", batch[:9])
        assert not sleepers(seconds)
    elif how == "interrupt":
        process.send_signal(signal.SIGINT)
    else:
        process.send_signal(signal.SIGSTOP)
        for pid in {*processes_with(str(user.top / "policy.yaml"))} - {process.pid}:
            os.kill(pid, signal.SIGKILL)
        process.kill()
    said = process.communicate()[1].decode()
    status = -signal.SIGINT if how == "interrupt" else 1
    assert how == "crash" or (process.returncode == status and f"--resume {batch}" in said)
    assert "1 not started" in user.cordon("review", batch, status=1).stdout
    write_policy(user, env={"B": "later"})
    write_tasks(user, [])
    spent.rmdir()
    resume = ["batch", "--json", "--resume", batch]
    said = user.cordon(*resume, "-p", user.top / "policy.yaml", status=125).stderr
    assert "is frozen" in said and "`env`" in said
    evidence = user.write(user.state / "escapes/cut.json", "{")
    assert "failed escape test" in user.cordon(*resume, status=125).stderr
    evidence.unlink()
    results = results_in(user.cordon(*resume, status=1, cwd="/").stdout)
    assert {task: r["stdout"] for task, r in results.items()} == {
        "left": "frozen \U0001f600\nhere\n"
    }
    ends = [end["outcome"] for end in journal(user, batch, "task.end")]
    assert ends == ["ok", "lost" if how == "crash" else "stopped", "ok"]
    first, last = (user.events(run_of(user, batch, task))[0] for task in ("done", "left"))
    for key in "limits", "workspace", "policy", "commands", "network", "protections":
        assert first[key] == last[key]
    assert user.cordon(*resume, status=1).stdout == "" and not sleepers(seconds)


def test_a_batch_is_well_only_once_every_task_has_run(user):
    folder = user.folder(user.top / "later")
    seconds = marker()
    tasks = [shell("first", f"sleep {seconds} || true"), shell("second", "", workspace="later")]
    process = user.popen([user.program, *words(user, tasks, "-j", "1")])
    batch = only_batch(user)
    [pid] = wait_for(lambda: sleepers(seconds))
    folder.rmdir()
    os.kill(pid, signal.SIGKILL)
    process.communicate()
    assert "second: refused" in user.cordon("review", batch, status=1).stdout
    user.folder(folder)
    user.cordon("batch", "--resume", batch)
    assert "2 ended; 0 failed" in user.cordon("review", batch).stdout
    assert "2 ended, 0 of them not ok;" in user.cordon("watch", batch).stdout


def test_one_run_can_end_without_the_rest_and_none_outlives_the_batch(user):
    seconds = {name: marker() for name in ("stopped", "killed", "last")}
    tasks = [shell(name, f"sleep {time}") for name, time in seconds.items()]
    process = user.popen([user.program, *words(user, tasks, "-j", "1")])
    batch = only_batch(user)
    wait_for(lambda: sleepers(seconds["stopped"]))
    user.cordon("stop", run_of(user, batch, "stopped"))
    wait_for(lambda: sleepers(seconds["killed"]))
    [worker] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(worker), signal.SIGKILL)
    wait_for(lambda: sleepers(seconds["last"]))
    process.kill()
    wait_for(lambda: len(journal(user, batch, "task.end")) == 3)
    ends = [end["outcome"] for end in journal(user, batch, "task.end")]
    assert ends == ["stopped", "lost", "stopped"] and not sleepers(seconds["last"])


def test_a_detached_batch_lives_on_and_stores_no_secret_of_its_policy(user):
    seconds = marker()
    tasks = [shell("waits", f"sleep {seconds}"), shell("left", 'test "$A_TOKEN" = made-up-"$0"h')]
    flags = ["-j", "1", "--env", "A_TOKEN=made-up-shh"]
    flags += ["--set", "network.parent_proxy=http://me:made-up-too@127.0.0.1:9"]
    started = words(user, tasks, "--detach", *flags)
    shell_of_login = user.popen([user.program, *started], start_new_session=True)
    batch = shell_of_login.communicate()[0].decode().strip()
    try:
        with pytest.raises(ProcessLookupError):
            os.killpg(shell_of_login.pid, signal.SIGHUP)
        wait_for(lambda: sleepers(seconds))
    finally:
        user.cordon("stop", batch)
    assert "same policy options" in user.cordon("batch", "--resume", batch, status=125).stderr
    # As a release with fewer keys would have frozen it.
    header = user.state / "batches" / batch / "batch.json"
    settings = json.loads(header.read_text())
    settings["policy"]["unstated"].remove("limits.cache")
    settings["policy"]["values"]["limits"].pop("cache", None)
    header.write_text(json.dumps(settings))
    done = user.cordon(*started[:3], *flags, "--json", "--resume", batch, status=1)
    assert outcomes(results_in(done.stdout)) == {"left": "ok"}
    assert "made-up-shh" not in stored_text(user) and "made-up-too" not in stored_text(user)


@pytest.mark.parametrize(
    "trust", ["reviewed", pytest.param("generated", marks=pytest.mark.extended)]
)
def test_the_token_budget_covers_the_whole_batch(user, providers, trust):
    """On gVisor the last task is already warm when the budget runs out."""
    need("runsc")
    code = (
        "import os, urllib.request as web\n"
        f"call = web.Request(os.environ['ANTHROPIC_BASE_URL'] + '{MESSAGES}',"
        f" {json.dumps(REQUEST).encode()}, {{'Content-Type': 'application/json'}})\n"
        "web.urlopen(call).read(); web.urlopen(call).read()"
    )
    tasks = [{"id": name, "argv": [PYTHON, "-c", code]} for name in "abc"]
    flags = [*model_flags(providers, "anthropic", {"limits.turns": 9}), "-j", "1"]
    flags += ["--total-tokens", str(3 * (INPUT + OUTPUT))]
    env = credential(user, providers, "anthropic")
    results = run_batch(user, tasks, *flags, status=1, env=env, trust=trust)
    assert outcomes(results) == {"a": "ok", "b": "limit", "c": "refused"}
    assert (results["b"]["limit"], results["b"]["usage"]["turns"]) == ("total_tokens", 1)
    resume = ["batch", "--json", "--resume", results["a"]["batch"]]
    assert outcomes(results_in(user.cordon(*resume, status=1, env=env).stdout)) == {"c": "refused"}
    assert "frozen" in user.cordon(*resume, "--total-tokens", "9999", status=125).stderr
    assert leaks(user, providers) == []


def test_export_never_mixes_the_work_of_two_tasks_and_gc_removes_a_batch(user):
    for name in "one/sub", "two", "bad":
        user.folder(user.top / name)

    def batch_of(**places):
        tasks = [shell(n, f"echo >{n}; test {n} != bad", **keys) for n, keys in places.items()]
        return run_batch(user, tasks, status=None)["a"]["batch"]

    for other in "one", "one/sub":
        shared = batch_of(a={"workspace": "one"}, b={"workspace": other})
        assert "both changed" in user.cordon("export", shared, status=125).stderr
    listed = json.loads(user.cordon("export", shared, "--to", "../out", "--json").stdout)
    assert {(item["task"], item["path"]) for item in listed} == {("a", "a"), ("b", "b")}
    assert user.exists("../out/a/a") and user.exists("../out/b/b") and not user.exists("../one/a")
    said = user.cordon("export", shared, "a", "c", "--to", "../part", status=125).stderr
    assert "anything at c" in said and "anything at a" not in said
    user.cordon("export", shared, ".", "--drop")
    assert "no ended task" in user.cordon("export", shared).stderr

    inline = batch_of(a={"files": {}})
    for reference in inline, run_of(user, inline, "a"):
        assert "add --to DIR" in user.cordon("export", reference, status=125).stderr

    apart = batch_of(a={"workspace": "one"}, b={"workspace": "two"}, bad={"workspace": "bad"})
    assert "did not end as ok" in user.cordon("export", apart).stderr
    assert user.exists("../one/a") and user.exists("../two/b") and not user.exists("../bad/bad")

    user.cordon("gc", "--older-than", "1h")
    os.utime(user.state / "batches" / inline / "journal.jsonl", (0, 0))
    assert "batches" not in user.cordon("gc", "--older-than", "1h").stdout
    assert f"export {inline} . --drop" in user.cordon("gc", "--older-than", "1ms").stderr
    for batch in os.listdir(user.state / "batches"):
        user.cordon("export", batch, ".", "--drop")
    user.cordon("gc", "--older-than", "1ms")
    assert not os.listdir(user.state / "batches")


def test_a_stored_batch_of_version_1_still_resumes(user):
    [stored] = (STORED / "batch-v1").iterdir()
    user.folder(user.state / "batches")
    folder = shutil.copytree(stored, user.state / "batches" / stored.name)
    for path in [folder, *folder.iterdir()]:
        user.own(path)
    done = user.cordon("batch", "--json", "--resume", stored.name, status=1)
    assert {task: r["stdout"] for task, r in results_in(done.stdout).items()} == {"left": "a b\n"}
