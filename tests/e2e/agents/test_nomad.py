"""`cordon batch --engine nomad`, on a real cluster."""

import base64
import hashlib
import json
import os
import time
from contextlib import closing

import pytest
from support import providers as made_up
from support.batches import (
    POLICY,
    journal,
    only_batch,
    outcomes,
    refusal,
    results_in,
    run_batch,
    run_of,
    shell,
    words,
    write_policy,
    write_tasks,
)
from support.cluster import NODES, Cluster, end_all
from support.compose import prepare, store_base, write
from support.harness import PYTHON, SUPPORT, Operator, marker, sleepers, wait_for
from support.images import entry, store, system
from support.model_runs import MESSAGES, REQUEST, model_flags
from support.scratch import scratch_folder

pytestmark = [pytest.mark.slow, pytest.mark.extended]
NOMAD = ["--engine", "nomad"]
TRUE = [{"id": "a", "argv": ["true"]}]


@pytest.fixture(scope="module")
def whole_cluster(built_program):
    with (
        scratch_folder() as top,
        closing(Operator(top, "user", built_program)) as keeper,
        closing(Cluster(keeper)) as made,
    ):
        made.start()
        yield made


@pytest.fixture
def cluster(whole_cluster, user):
    user.env |= whole_cluster.env
    yield whole_cluster
    for name in NODES:
        whole_cluster.equip(name)
    assert [job["ID"] for job in whole_cluster.api("jobs")] == []


def test_results_logs_and_changes_come_back(cluster, user):
    for path in "edit", "gone/file", "to-folder", "keep":
        user.write(path, "old\n")
    user.write(".env", "made-up-hidden")
    user.write("large", os.urandom(3 << 20))
    script = (
        "test ! -e .env; echo new >edit; rm -r gone to-folder; mkdir to-folder; chmod 775 keep;"
        "echo >to-folder/f; ln -s edit link; echo x >.envrc; pwd"
    )
    tasks = [
        shell("edits", script),
        shell("files", "cat a -; echo $B; exit 3", files={"a": "1"}, stdin="2", env={"B": "3"}),
        shell("slow", "sleep 100", timeout=0.3),
        {"id": "agent", "prompt": "echo asked; echo >answer", "files": {}},
    ]
    judge = {"artifacts": ["answer"], "argv": ["cat", "answer"]}
    agent = {"kind": "command", "command": ["sh", "-ec"], "judge": judge}
    results = run_batch(user, tasks, *NOMAD, status=1, agent=agent)
    assert {task: (r["outcome"], r["stdout"]) for task, r in results.items()} == {
        "edits": ("ok", f"{user.workspace}\n"),
        "files": ("failed", "123\n"),
        "slow": ("limit", ""),
        "agent": ("ok", "asked\n"),
    }, results
    assert results["agent"]["judge"]["passed"]
    assert "asked" in (user.run_folder(results["agent"]["id"]) / "transcript.jsonl").read_text()
    for result in results.values():
        user.cordon("logs", result["id"], "--verify")
        assert list((cluster.top / f"{result['node']}-state/verified").iterdir())
    assert not (user.state / "verified").exists()

    batch = results["edits"]["batch"]
    assert "slow" in user.cordon("review", batch, status=1).stdout
    user.cordon("export", batch, "--to", "../out")
    assert user.exists("../out/agent/answer") and user.read("edit") == "old\n"
    user.cordon("export", results["edits"]["id"])
    assert sorted(os.listdir(user.workspace)) == ".env edit keep large link to-folder".split()
    assert (user.read("link"), user.read("to-folder/f")) == ("new\n", "\n")
    assert (user.workspace / "keep").stat().st_mode & 0o777 == 0o775


def test_large_workspaces_and_tasks_of_their_own_kind(cluster, user):
    content = os.urandom(21 << 20)
    user.write("large", content)
    user.write("hidden/sum", hashlib.sha256(content).hexdigest() + "  large\n")
    user.write("hidden/padding", os.urandom(5 << 20))
    check = "sha256sum -c sum && test -e made && echo 0.5"
    judge = {"files": "work/hidden", "changes": True, "argv": ["sh", "-c", check]}
    digest = store(user, system(entry("name", "own\n")))
    user.cordon("image", "export", digest, "../image")
    for name in NODES:
        env = {"CORDON_STATE": cluster.top / f"{name}-state"}
        user.cordon("image", "import", "../image", env=env)
    tasks = [
        shell("large", "test ! -e hidden/sum; cp large made", judge=judge, metadata={"a": 1}),
        shell("image", "cat /name", image=digest, files={}),
        shell("low", "seq 9999", limits={"output": "1KiB"}, files={}),
    ]
    results = run_batch(user, tasks, *NOMAD, status=1)
    assert outcomes(results) == {"large": "ok", "image": "ok", "low": "limit"}, results
    assert (results["large"]["judge"]["score"], results["large"]["metadata"]) == (0.5, {"a": 1})
    assert (results["image"]["stdout"], results["low"]["cause"]) == ("own\n", "work")
    user.cordon("export", results["large"]["id"])
    assert (user.workspace / "made").read_bytes() == content


def test_a_compose_task_has_its_peers_on_a_node(cluster, user):
    store_base(user)
    ready = {"test": "busybox wget -qO- 127.0.0.1", "interval": "100ms"}
    server = {"command": "httpd -f -h /www", "healthcheck": ready}
    file = write(user, main={"depends_on": {"web": {"condition": "service_healthy"}}}, web=server)
    digest = prepare(user, file)["services"][0]["digest"]
    user.cordon("image", "export", digest, "../image")
    for name in NODES:
        env = {"CORDON_STATE": cluster.top / f"{name}-state"}
        user.cordon("image", "import", "../image", env=env)
    task = shell("a", "busybox wget -Y off -qO- http://web/", compose=str(file))
    assert run_batch(user, [task], *NOMAD, trust="generated")["a"]["stdout"] == "served\n"


def test_a_node_uses_its_own_credential_and_no_job_has_one(cluster, user, providers):
    for name in NODES:
        cluster.equip(name, f"export ANTHROPIC_API_KEY={made_up.API_KEY}")
    seconds = marker()
    code = (
        "import os, urllib.request as web\n"
        f"web.urlopen(web.Request(os.environ['ANTHROPIC_BASE_URL'] + '{MESSAGES}',"
        f" {json.dumps(REQUEST).encode()}, {{'Content-Type': 'application/json'}})).read()\n"
        f"os.execlp('sleep', 'sleep', '{seconds}')"
    )
    user.write(".env", "made-up-hidden")
    user.write("file", "plain-content")
    user.host("git init -q; git remote add origin https://me:made-up@git.example/a")
    tasks = [{"id": "calls", "argv": [PYTHON, "-c", code]}, shell("left", "")]
    flags = [*NOMAD, "-j", "1", *model_flags(providers, "anthropic", {"limits.turns": 9})]
    env = {"ANTHROPIC_API_KEY": "sk-ant-made-up-of-the-submitter"}
    batch = user.cordon(*words(user, tasks, "--detach", *flags), env=env).stdout.strip()
    try:
        run = run_of(user, batch, "calls")
        wait_for(lambda: sleepers(seconds), "the task", 120)
        wait_for(lambda: user.events(run, "model.call"), "the log of a live run")
        job = cluster.api(f"job/cordon-{run}")
        watch = user.popen([user.program, "watch", batch])
        assert b"calls" in watch.stdout.readline()
    finally:
        user.cordon("stop", batch)
    assert b"stopped" in watch.communicate()[0]
    files = job["TaskGroups"][0]["Tasks"][0]["Templates"]
    text = json.dumps(job) + str([base64.b64decode(file["EmbeddedTmpl"]) for file in files])
    assert "plain-content" in text and "git.example" in text
    for secret in "made-up", made_up.API_KEY, cluster.env["NOMAD_TOKEN"]:
        assert secret not in text
    result = user.stored_result(run)
    assert (result["outcome"], result["usage"]["turns"], sleepers(seconds)) == ("stopped", 1, [])
    done = user.cordon("batch", "--json", "--resume", batch, status=1)
    assert outcomes(results_in(done.stdout)) == {"left": "ok"}


def test_what_cannot_work_on_a_node_is_refused(cluster, user):
    def said(*flags, tasks=TRUE, **keys):
        return refusal(user, tasks, *NOMAD, *flags, **keys)

    assert "passes a value of this host" in said("--env", "LANG")
    assert "secret under `env`" in said("--env", "A_TOKEN=made-up")
    assert "looks like a secret" in said(tasks=[shell("a", "", env={"A_TOKEN": "made-up"})])
    assert "secret of this host" in said(tasks=[shell("a", cluster.env["NOMAD_TOKEN"])])
    for path in "a/.env", ".aws/deep/credentials":
        assert "named like a secret" in said(tasks=[shell("a", "", files={path: "made-up"})])
    assert "at most 4MiB" in said(tasks=[shell("a", "", stdin="x" * (5 << 20))])
    assert "workspace.show" in said(workspace={"show": [".env"]})
    assert "node's own port" in said("--allow", "localhost:80")
    assert "--total-tokens" in said("--total-tokens", "5", model={"provider": "anthropic"})
    priced = {"provider": "anthropic", "prices": {"*": {"input": 1, "output": 1}}}
    assert "--total-cost" in said("--total-cost", "5", model=priced)
    assert "approvals.enabled" in said(commands={"default": "ask"})
    assert "403" in said(env={"NOMAD_TOKEN": None})
    assert "nonexistent namespace" in said(env={"NOMAD_NAMESPACE": "other"})
    assert "certificate" in said(env={"NOMAD_CACERT": None})
    assert "certificate" in said(env={"NOMAD_TLS_SERVER_NAME": "other.example"})
    assert "NOMAD_ADDR" in said(env={"NOMAD_CLIENT_CERT": None, "NOMAD_CLIENT_KEY": None})

    user.write(user.top / "secret/notes", cluster.env["NOMAD_TOKEN"])
    tasks = [shell("secret", "", workspace="secret"), *TRUE]
    roots = user.write(user.top / "roots/ca", cluster.env["NOMAD_CACERT"].read_text()).parent
    env = {"NOMAD_CACERT": None, "NOMAD_CAPATH": roots}
    task = POLICY["task"] | {"preflight": [["false"]]}
    results = run_batch(user, tasks, *NOMAD, status=1, task=task, env=env)
    for name, why in ("secret", "secret of this host"), ("a", "preflight"):
        assert results[name]["outcome"] == "refused" and why in results[name]["reason"]


def test_a_node_refuses_for_itself(cluster, user):
    def reason(state):
        for name in NODES:
            cluster.equip(name, f'CORDON_STATE={state} exec {user.program} "$@"')
        result = run_batch(user, TRUE, *NOMAD, status=1)["a"]
        assert result["outcome"] == "refused"
        return result["reason"]

    assert "not the submitter's" in reason(user.state)
    own = user.folder(user.top / "own")
    own.chmod(0o700)
    user.write(own / "escapes/cut.json", "{")
    assert "failed escape test" in reason(own)


def test_no_credential_that_git_holds_gets_into_a_job(cluster, user):
    commit = "git init -q; git add .; git commit -qm First"
    remote = "git remote add origin https://me{}@git.example/a"
    scripts = {
        "tracked": f"echo made-up >.env; {commit}",
        "edited": f"echo made-up >.env; {commit}; echo >>.env",
        "cloned": f"git init -q; {remote.format(':made-up')}",
    }
    for name, script in scripts.items():
        user.host(script, cwd=user.folder(user.top / name))
    tasks = [shell(name, "", workspace=f"../{name}") for name in ("tracked", "edited")]
    judge = {"files": "../cloned", "changes": True, "argv": ["true"]}
    tasks.append(shell("cloned", "", files={}, judge=judge))
    tasks.append(shell("plain", "cat .env.example", files={".env.example": "A=", "ca.pem": ""}))
    tasks.append(shell("own", "git log"))
    path = write_tasks(user, tasks, "tasks.jsonl")
    user.host(f"{commit}; {remote.format('')}")
    done = user.cordon("batch", "-p", write_policy(user), "--json", *NOMAD, path, status=1)
    results = results_in(done.stdout)
    assert outcomes(results) == dict.fromkeys(scripts, "refused") | {"plain": "ok", "own": "ok"}
    for name, why in ("tracked", "git tracks"), ("edited", "git tracks"), ("cloned", ".git/config"):
        assert why in results[name]["reason"]


def test_a_reply_that_trickles_is_given_up(user, serve):
    def trickle(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n")
        for _ in range(90):
            connection.sendall(b" " * 100)
            time.sleep(0.5)

    env = {"NOMAD_ADDR": f"http://127.0.0.1:{serve(trickle).port}"}
    assert "took more than 30s" in refusal(user, TRUE, *NOMAD, env=env)


def falsify(cluster, user):
    """Each node answers with the fault that its task is named after."""
    script = user.write(user.top / "node.py", (SUPPORT / "false_node.py").read_text())
    for name in NODES:
        cluster.equip(name, f'exec {PYTHON} {script} "$NOMAD_META_task" "$4"')


def test_what_a_node_sends_is_checked(cluster, user):
    faults = {
        "chain": "does not follow",
        "escape": "not plain ASCII",
        "id": "not that of this run",
        "outcome": "does not agree",
        "climbs": "not plain",
        "deletes": "not plain",
        "link": "cannot write",
        "large": "its changes came to more than",
        "word": "malformed",
        "transcript": "not a JSON object",
        "type": "`stdout` is missing or has the wrong type",
        "unsent": "did not send it",
        "mute": "cannot pass the record on",
    }
    falsify(cluster, user)
    user.write("gone")
    tasks = [shell(name, "") for name in [*faults, "none"]]
    results = run_batch(user, tasks, *NOMAD, "--set", "limits.disk=1MiB", status=1)
    sound = results.pop("none")
    assert sound["outcome"] == "ok"
    assert [(c["path"], c["held"]) for c in sound["changes"]] == [(".envrc", True), ("gone", False)]
    for name, result in results.items():
        assert result["outcome"] == "error" and faults[name] in result["reason"], result
        folder = user.state / "runs" / result["id"]
        assert sorted(os.listdir(folder)) == ["audit.jsonl", "result.json"]
        user.cordon("logs", result["id"], "--verify")
    assert not list(user.state.rglob("outside"))
    assert user.cordon("batch", "--resume", sound["batch"], status=1).stdout == ""


def test_a_long_reason_spoils_neither_the_terminal_nor_the_journal(cluster, user):
    falsify(cluster, user)
    done = user.cordon(*words(user, [shell("wordy", "")], *NOMAD))
    user.cordon("batch", "--resume", only_batch(user))
    assert "[2Jxxx" in done.stdout[:99] and "\033" not in done.stdout and len(done.stdout) < 5000


def test_gc_removes_no_folder_that_the_log_of_a_node_names(cluster, user):
    falsify(cluster, user)
    blanks, outside = user.folder(user.state / "blanks"), user.folder(user.top / "outside")
    path = f"{blanks}/{os.path.relpath(outside, blanks)}"
    run_batch(user, [shell("blank", "", stdin=path)], *NOMAD)
    user.cordon("export", only_batch(user), ".", "--drop")
    assert "runs removed: 1" in user.cordon("gc", "--older-than", "1ms").stdout
    assert outside.exists()


def test_a_replacement_for_a_task_never_starts(cluster, user):
    seconds = marker()
    process = user.popen([user.program, *words(user, [shell("a", f"sleep {seconds}")], *NOMAD)])
    run = run_of(user, only_batch(user), "a")
    wait_for(lambda: sleepers(seconds), "the task", 120)
    job, first = cluster.api(f"job/cordon-{run}"), cluster.node_of(run)
    job["ID"] = job["Name"] = "copy"
    job["Constraints"].append({"LTarget": "${node.unique.name}", "RTarget": first, "Operand": "!="})
    cluster.api("jobs", {"Job": job})
    [other] = set(NODES) - {first}
    records = (cluster.top / other).glob
    wait_for(lambda: any(r.read_text() == "ready\n" for r in records("alloc/*/alloc/data/record")))
    user.cordon("stop", run)
    assert user.stored_result(run)["outcome"] == "stopped" and process.wait() == 1
    cluster.api("job/copy?purge=true", method="DELETE")
    assert not sleepers(seconds) and not (cluster.top / f"{other}-state/runs" / run).exists()


def test_a_lost_node_gives_lost_and_no_second_copy(cluster, user):
    seconds = marker()
    tasks = [shell("long", f"sleep {seconds}"), shell("after", "")]
    process = user.popen([user.program, *words(user, tasks, *NOMAD, "--json", "-j", "1")])
    batch = only_batch(user)
    run = run_of(user, batch, "long")
    first = wait_for(lambda: sleepers(seconds), "the task", 120)
    node = cluster.node_of(run)
    left = cluster.kill(node)
    try:
        results = results_in(process.communicate(timeout=180)[0])
        assert outcomes(results) == {"long": "lost", "after": "ok"}, results
        assert node in results["long"]["reason"] and results["after"]["node"] != node
        assert sleepers(seconds) == first
        user.cordon("logs", run, "--verify")
        assert user.cordon("batch", "--resume", batch, status=1).stdout == ""
        cluster.start_client(node)
        wait_for(lambda: not sleepers(seconds), "the node to end what was withdrawn", 90)
    finally:
        end_all(left)
    assert len(journal(user, batch, "task.start")) == 2
    assert [path.parts[-3] for path in cluster.top.glob(f"*-state/runs/{run}")] == [f"{node}-state"]
