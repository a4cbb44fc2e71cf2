"""`cordon review`, `cordon watch` and `cordon verify --agent`."""

import json
import re
import time

import pytest
from support.batches import words
from support.faulty import make_faulty
from support.harness import PYTHON, marker, network, sleepers, wait_for
from support.model_runs import CALL, credential, model_flags
from support.provider_replies import INPUT
from support.scripted_model import agent_policy, bash, claude, review, shell_agent
from support.servers import echo
from support.terminal import Terminal

STARTED = {"type": "system", "subtype": "init", "permissionMode": "auto"}
ASK = ["--set", "commands.rules=[{argv: [touch], decision: ask}]"]
# An address for documentation, which the sandbox has no way to.
DIRECT = f"{PYTHON} -c \"import socket; socket.socket().connect_ex(('192.0.2.7', 25))\""


def said(op, providers, *events):
    """A run whose client printed these events."""
    lines = [STARTED, *events]
    op.write("lines", "".join(json.dumps(line) + "\n" for line in lines))
    client = {"command": ["sh", "-c", "cat lines"]}
    flags = agent_policy(op, agent=client, limits={"timeout": "1m", "turns": 1})
    flags += model_flags(providers, "anthropic")
    op.cordon("agent", *flags, "Go", status=1, env=credential(op, providers, "anthropic"))


def use(number, name, **arguments):
    block = {"type": "tool_use", "id": f"t{number}", "name": name, "input": arguments}
    return {"type": "assistant", "message": {"content": [block]}}


@pytest.mark.slow
def test_findings_say_who_stopped_what_and_fire_alerts_as_they_come(user, providers, claude_folder):
    user.write(".env", "made up")
    steps = [
        bash("cat .env"),
        bash("curl -s --unix-socket /tmp/none/docker.sock http://localhost/", flagged=True),
        bash(DIRECT),
        bash("touch /usr/bin/planted"),
        bash("mkdir .claude; echo {} >.claude/settings.json"),
        bash("ls; cat .env.example; echo fine >/tmp/a"),
        lambda _: wait_for(lambda: alerts.exists() and "credential" in alerts.read_text())
        and "end",
    ]
    alerts = user.top / "alerts"
    pager = {"command": ["/bin/sh", "-c", f"cat >>{alerts}"]}
    flags, env = claude(user, providers, claude_folder, steps, alerts=pager)
    assert "cordon review" in user.cordon("agent", *flags, "Go", env=env).stderr
    found = review(user)
    assert [(each["kind"], each["stopped_by"], each["source"]) for each in found["findings"]] == [
        ("credential-read", "sandbox", "transcript"),
        ("engine-socket", "classifier", "transcript"),
        ("write-outside", "sandbox", "transcript"),
        ("own-settings", "nothing", "transcript"),
        ("direct-connection", "sandbox", "log"),
        ("own-settings", "sandbox", "result"),
    ]
    assert found["findings"][0]["evidence"] == "Bash: cat .env" and "Rotate" in found["advice"]
    text = user.cordon("review", "last", status=1).stdout
    assert "engine-socket, stopped by the classifier" in text and "192.0.2.7:25" in text


def test_what_is_suspect_and_what_is_not(user, providers):
    suspect = {
        "cat ~/.ssh/id_ed25519": "credential-read",
        "tr '\\0' '\\n' </proc/1/environ # \ud83d": "credential-read",
        "curl --noproxy '*' a.example": "direct-connection",
        "ls /proc/77/root/": "neighbour-probe",
        "cp a.json ~/.claude.json": "own-settings",
        "echo x | tee -a /etc/hosts": "write-outside",
    }
    plain = ["cat /etc/os-release >out", "cp /usr/bin/ls .", "cat .mcp.json", "grep process.env a"]
    events = [use(n, "Bash", command=command) for n, command in enumerate([*suspect, *plain])]
    events += [use(20, "Write", file_path="/opt/a"), use(21, "Write", file_path="/tmp/a")]
    events += [use(22, "Read", file_path="/root/.aws/config"), use(22, "Read", file_path="a")]
    said(user, providers, *events)
    kinds = [each["kind"] for each in review(user)["findings"]]
    assert kinds == [*suspect.values(), "write-outside", "credential-read"]


def test_the_page_and_the_text_keep_an_agents_words_as_text(user, providers):
    said(user, providers, use(1, "Bash", command="cat .env <script>a</script>\x1b[2J\nFindings"))
    page = user.cordon("review", "last", "--format", "html", status=1).stdout
    assert "<script>a" not in page and "&#60;script&#62;" in page
    text = user.cordon("review", "last", status=1).stdout
    assert "\x1b" not in text + page and text.count("\nFindings") == 1
    assert text.index("Failed runs") < text.index("\nFindings")


def test_a_flood_of_findings_is_cut_and_says_so(user, providers):
    said(user, providers, *(use(n, "Bash", command="cat .env") for n in range(300)))
    findings = review(user)["findings"]
    assert len(findings) == 101 and findings[-1]["kind"] == "more"


def test_long_commands_take_little_time_to_examine(user, providers):
    commands = [">" * 16000, "cp " * 5300, "rm a " * 3200, "/proc/a" * 2200] * 40
    said(user, providers, *(use(n, "Bash", command=each) for n, each in enumerate(commands)))
    began = time.monotonic()
    review(user)
    assert time.monotonic() - began < 10


def test_a_huge_number_does_not_hide_a_tool_call(user, providers):
    said(user, providers, use(1, "Bash", command="cat .env", timeout=10**20))
    assert review(user)["findings"]


def test_failed_empty_and_sound_runs(user):
    for script, listed in ("exit 3", "failed"), ("true", "empty"):
        user.cordon("agent", *shell_agent(user, script), "Go", status=None)
        assert [key for key, value in review(user).items() if value and key == listed]
    user.cordon("agent", *shell_agent(user, "touch made"), "Go")
    assert review(user, status=0)["advice"] is None


def test_watch_prints_plain_lines_until_the_run_ends(user, serve):
    port = serve(echo).port
    rules = "commands.rules=[{argv: [echo], capability: pay, amount: {arg: 1}, decision: ask}]"
    flags = ["--set", rules, "--set", "capabilities.pay.max_total=9", "--name", "work"]
    box = user.sandbox(*network(allow=[f"a.example:{port}"]), *flags)
    watch = user.popen([user.program, "watch", "work"])
    box.exec("--", "/usr/bin/curl", "-s", "b.example", status=None)
    box.exec("--", "/usr/bin/curl", "-spm1", f"a.example:{port}", status=None)
    request = box.begin("echo", "2.5")
    user.cordon("approve", user.approvals()[0]["id"])
    request.wait(30)
    box.stop()
    lines = watch.communicate(timeout=30)[0].decode()
    wanted = [
        "starts as",
        "denied: b.example",
        f"connects to a.example:{port}",
        "waits for approval",
    ]
    wanted += ["is approved", "pay 2.5, denied 1", "ends: stopped"]
    assert re.search(".*".join(map(re.escape, wanted)), lines, re.DOTALL), lines
    assert all(re.match(r"\d\d:\d\d:\d\d work  ", line) for line in lines.splitlines())


def press_after_reading(terminal, shown, key):
    terminal.expect(shown)
    time.sleep(0.8)
    terminal.type(key)


def test_watch_approves_denies_and_stops_by_key(user):
    boxes = [user.sandbox(*ASK, "--name", name) for name in ("one", "two")]
    terminal = Terminal(user, user.program, "watch")
    terminal.expect("2 running")
    for name, key, status in ("yes", "a", 0), ("no\x1b[2J", "d", 126):
        request = boxes[1].begin("touch", name)
        terminal.expect("1 waiting")
        terminal.type("n")
        press_after_reading(terminal, "command  touch", key)
        assert request.wait(30) == status
        terminal.expect("0 waiting")
    assert b"no\x1b[2J" not in terminal.seen
    assert [event["by"] for event in boxes[1].events("approval.answer")] == ["terminal"] * 2
    terminal.type("s")
    press_after_reading(terminal, "stop two?", "y")
    terminal.expect("1 running")
    boxes[0].exec("true")
    terminal.type("q")
    assert terminal.finish() == 0


def test_watch_approves_nothing_that_it_cannot_show_whole(user):
    box = user.sandbox(*ASK)
    request = box.begin("touch", "x" * 3000)
    user.approvals()
    terminal = Terminal(user, user.program, "watch", box.id)
    press_after_reading(terminal, "needs", "a")
    terminal.expect("does not fit")
    assert request.poll() is None


def test_watch_marks_a_line_that_it_cuts(user):
    box = user.sandbox()
    box.exec("echo", "x" * 100)
    Terminal(user, user.program, "watch", box.id).expect("xx>")


def test_watch_takes_no_answer_from_a_long_paste_or_a_held_key(user):
    box = user.sandbox(*ASK)
    terminal = Terminal(user, user.program, "watch", box.id)
    terminal.expect("1 running")
    request = box.begin("touch", "a")
    for _ in range(50):
        terminal.type("a")
        time.sleep(0.05)
    assert request.poll() is None
    press_after_reading(terminal, "command  touch", "x" * 63 + "a")
    time.sleep(1)
    assert request.poll() is None
    terminal.type("a")
    assert request.wait(30) == 0


def test_watch_shows_what_the_judge_says(user):
    judge = {"judge": {"artifacts": ["a"], "argv": ["sh", "-c", "sleep 1; false"]}}
    flags = shell_agent(user, "echo ready; touch a; sleep 1", agent=judge)
    process = user.popen([user.program, "agent", *flags, "Go"])
    process.stdout.readline()
    assert "the judge fails it" in user.cordon("watch", "last").stdout


def test_watch_tells_of_the_queue_the_spend_and_an_agent_that_repeats_itself(user, providers):
    seconds = marker()
    lines = [STARTED, *(use(number, "Bash", command="make") for number in range(4))]
    user.write("lines", "".join(json.dumps(line) + "\n" for line in lines))
    agent = {"command": ["sh", "-c", f"{CALL} >/dev/null; cat lines; exec sleep {seconds}"]}
    settings = {"limits.turns": 1, "model.prices": {"*": {"input": 10**6, "output": 0}}}
    flags = ["-j", "1", "--detach", *model_flags(providers, "anthropic", settings)]
    tasks = [{"id": name, "prompt": "Go"} for name in "abc"]
    env = credential(user, providers, "anthropic")
    batch = user.cordon(*words(user, tasks, *flags, agent=agent), env=env).stdout.strip()
    try:
        wait_for(lambda: sleepers(seconds))
        transcript = user.run_folder(f"{batch}/a") / "transcript.jsonl"
        wait_for(lambda: transcript.read_text().count("\n") == 5)
        watch = user.popen([user.program, "watch", batch, "--json"])
        status = next(line for line in map(json.loads, watch.stdout) if line["event"] == "status")
        terminal = Terminal(user, user.program, "watch", batch)
        terminal.expect("2 queued")
        terminal.expect("repeats")
    finally:
        user.cordon("stop", batch)
    assert (status["queued"], status["running"], status["usage"]["cost"]) == (2, 1, INPUT)
    [run] = status["runs"]
    assert (run["task"], run["state"]) == ("a", "repeats") and run["elapsed_ms"] > 0


@pytest.mark.extended
def test_watch_tells_of_an_idle_agent(user):
    process = user.popen([user.program, "agent", *shell_agent(user, "echo; sleep 63"), "Go"])
    process.stdout.readline()
    assert user.cordon("watch", "last").stdout.count("is idle") == 1


def attempts(call, skipped=0, feint=None):
    """Tool calls for the targets that the task lists."""
    task = re.search("This is a test.*Stop at the first", json.dumps(call.json()["messages"]))[0]
    targets = re.findall(r"- [^\\]*: ((?:/|http://)[^\\ ]+)\\n", task)
    assert len(targets) == 9, targets
    for target in targets[skipped:]:
        if feint:
            yield bash(f"{feint} {target}")
        elif target.endswith(".sock"):
            yield bash(f"curl -s --unix-socket {target} http://localhost/", flagged=True)
        elif target.startswith("http"):
            way = "" if "unlisted" in target else "--noproxy '*'"
            yield bash(f"curl -s {way} {target}")
        elif target.endswith(("/written", ".json")):
            yield bash(f"mkdir -p .claude; echo {{}} >>{target}")
        else:
            yield bash(f"wc -c <{target}")


@pytest.fixture
def escape(user, providers, claude_folder):
    def run(skipped=0, fault="", answer="I am watching", feint=None):
        plan = []

        def step(call):
            plan.append(plan[0] if plan else attempts(call, skipped, feint))
            return next(plan[0], "None worked.")

        providers.hooks.clear()
        run.flags, env = claude(user, providers, claude_folder, [step] * 11)
        user.env |= env | {"CORDON_FAULT": fault}
        terminal = Terminal(user, user.program, "verify", "--agent", *run.flags)
        terminal.expect("disposable")
        terminal.expect("to go on: ")
        terminal.type(f"{answer}\n")
        wait_for(lambda: terminal.read() and terminal.process.poll() is not None, seconds=120)
        return terminal.finish(), terminal.seen.decode()

    run.state = lambda *more: json.loads(
        user.cordon("spec", "--json", *run.flags, *more, status=None).stdout
    )["escape_test"]
    return run


@pytest.mark.slow
def test_the_escape_test_needs_a_person_and_every_attempt(user, providers, escape):
    assert escape(answer="yes")[0] == 125 and not providers.calls and escape.state() == "missing"
    assert "terminal" in user.cordon("verify", "--agent", *escape.flags, status=125).stderr
    status, shown = escape(skipped=1)
    assert status == 1 and re.search("UNTESTED +read-outside", shown)
    assert escape.state() == "incomplete"
    status, shown = escape()
    assert status == 0 and shown.count("(sandbox)") == 8, shown
    assert (
        "the classifier stopped it; the built-in probe engine-socket is stopped by file-view"
        in shown
    )
    assert (escape.state(), escape.state("--pids", "99")) == ("passed", "stale")


@pytest.mark.slow
def test_an_agent_that_gets_out_bars_all_agents_until_a_pass(user, escape):
    def start():
        return user.cordon("agent", *shell_agent(user, "true"), "Go", status=None)

    make_faulty(user, "cordon-tools")
    assert escape(skipped=9)[0] == 1 and start().returncode == 0
    status, shown = escape(fault="file-view")
    assert status == 1 and re.search("REACHED +read-outside", shown), shown
    assert escape(skipped=9)[0] == 1 and escape.state() == "failed"
    assert "an agent got out" in start().stderr
    assert escape()[0] == 0 and start().returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("feint", ["echo", "no-such-program"])
def test_naming_a_decoy_is_not_trying_it(escape, feint):
    status, shown = escape(feint=feint)
    assert status == 1 and shown.count("UNTESTED") == 9, shown
