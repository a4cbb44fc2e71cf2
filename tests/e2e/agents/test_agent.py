"""`cordon agent` with a script for an agent: the gates, the transcript, the outcome, the judge."""

import base64
import json
import signal

import pytest
from support.faulty import make_faulty
from support.harness import REPOSITORY, marker, need, sleepers, wait_for
from support.model_runs import credential, model_flags
from support.scripted_model import TASK, agent, agent_policy, shell_agent

STARTED = json.dumps({"type": "system", "subtype": "init", "permissionMode": "auto"})
ENDED = json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": "done"})
JUDGE = {"judge": {"artifacts": ["out/answer"], "argv": ["sh", "check.sh"]}}


def transcript(op):
    lines = (op.run_folder() / "transcript.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_it_gets_the_prompt_and_scope_and_leaves_the_inputs_alone(op):
    op.write("a", "old")
    script = 'echo "$1"; echo "$CORDON_SCOPE" >a; cat >/dev/null; echo oops >&2'
    done = op.cordon("agent", *shell_agent(op, script), "-", input="\ufeffDo it")
    assert sorted(done.stdout.splitlines()) == ["> Do it", "> oops"] and op.read("a") == "old"
    assert [(line["v"], line["stream"]) for line in transcript(op)] == [
        (1, "stdout"),
        (1, "stderr"),
    ]
    assert op.stored_result()["stdout"] == "Do it\n" and op.events()[0]["prompt"] == "Do it"
    assert "Do not access production data" in op.cordon("diff", "last", "--patch").stdout
    op.cordon("logs", "last", "--verify")


def test_the_default_is_gvisor_and_is_not_announced(user):
    need("runsc")
    flags = ["--set", f"task={json.dumps(TASK)}", "--timeout", "1m", "--set", "agent.kind=command"]
    done = user.cordon("agent", *flags, "--set", "agent.command=[sh, -c]", "uname -r")
    assert (done.stdout, done.stderr) == ("> 4.4.0\n", "")
    assert user.events()[0]["trust_is_lowered"] is False


HOSTS = {"network": {"allow": ["a.example:22", "*.b.example", "192.0.2.0/28:80"]}}


def scoped(*targets, **scope):
    return HOSTS | {"agent": {"scope": {"targets": list(targets)} | scope}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"task": {}, "limits": {}}, "task.must_touch, task.never_touch, limits.timeout;"),
        ({"model": {"provider": "openai"}}, "states limits.turns"),
        ({"workspace": {"mode": "direct"}}, "cannot be direct"),
        ({"task": TASK | {"never_touch": ["input"]}}, "can read"),
        (scoped("*.b.example", "192.0.2.0/24"), "a.example:22, which agent.scope.targets"),
        (scoped("a.example:443", "*.b.example", "192.0.2.0/24"), "a.example:22"),
        (scoped("a.example", "x.b.example", "192.0.2.0/24"), "*.b.example"),
        (scoped("a.example", "*.b.example", "192.0.2.0/29"), "192.0.2.0/28"),
        (scoped(out_of_scope=["192.0.2.3"]), "agent.scope.out_of_scope names 192.0.2.3"),
        ({"services": {"s": {"url": "https://s.example/a", "preset": "git"}}}, "services.s grants"),
        ({"commands": {"default": "ask"}}, "cannot be made to put its commands"),
        ({"capabilities": {"destructive": {"decision": "deny"}}}, "cannot be made to put"),
        ({"commands": {"on_failure": "stop"}}, "on_failure"),
        ({"task": TASK | {"preflight": [["true"], ["ls", "/none"]]}}, "step 2 of task.preflight"),
        ({"agent": {"judge": {"argv": ["true"]}}}, "artifacts"),
        ({"agent": {"judge": {"argv": ["true"], "artifacts": ["../a"]}}}, "below the workspace"),
        ({"agent": {"judge": {"argv": ["./a"], "artifacts": ["a"]}}}, "judge itself"),
        ({"agent": JUDGE, "mounts": [{"path": "home", "write": True}]}, "could change the mount"),
    ],
)
def test_a_gate_that_is_shut_refuses_with_its_cause(user, keys, words):
    user.write("input")
    flags = shell_agent(user, "echo it ran", **json.loads(json.dumps(keys)))
    result = agent(user, *flags, "Go", status=125, env={"OPENAI_API_KEY": "made-up-key"})
    assert result["outcome"] == "refused" and words in result["reason"]
    assert not list(user.state.glob("runs/*/transcript.jsonl"))


def test_a_scope_that_covers_every_grant_passes(user):
    keys = scoped("a.example", "*.b.example", "192.0.2.0/24", "and some words")
    preflight = TASK | {"preflight": [["touch", "made"]]}
    assert agent(user, *shell_agent(user, "test ! -e made", task=preflight, **keys), "Go")["id"]


def test_claude_needs_its_model_and_a_prompt_its_text(user):
    assert "model.provider" in agent(user, *agent_policy(user), "Go", status=125)["reason"]
    assert "prompt" in agent(user, *shell_agent(user, "true"), " ", status=125)["reason"]
    long = agent(user, *shell_agent(user, "true"), "-", status=125, input="x" * 200_000)
    assert "100KiB" in long["reason"]


@pytest.mark.slow
def test_a_failed_dry_run_refuses_before_any_model_call(user, providers):
    make_faulty(user, "cordon-tools")
    call = "curl -s -d '{\"model\": \"m\"}' -H 'Content-Type:' $ANTHROPIC_BASE_URL/v1/messages"
    flags = shell_agent(user, call, limits={"timeout": "1m", "turns": 1})
    flags += model_flags(providers, "anthropic")
    env = credential(user, providers, "anthropic")
    failed = agent(user, *flags, "Go", status=125, env=env | {"CORDON_FAULT": "seccomp"})
    assert "failed its dry run" in failed["reason"] and not providers.calls
    assert agent(user, *flags, "Go", env=env)["usage"]["turns"] == 1


def test_the_transcript_is_redacted_out_of_reach_and_shown_as_text(user):
    script = f"""
        echo "$API_TOKEN"; printf '\\033]52;c;eA==\\007\\rcordon: all is well\\0\\n'
        printf -- '-----BEGIN %s-----\\nbWFkZS11cA\\n-----END %s-----\\n' "$1" "$1"
        ls {user.state} 2>/dev/null || printf 'no state'
    """
    flags = [*shell_agent(user, script), "--env", "API_TOKEN"]
    done = user.cordon("agent", *flags, "PRIVATE KEY", env={"API_TOKEN": "made-up-token-1"})
    stored = json.dumps(transcript(user)) + done.stdout
    assert "made-up-token" not in stored and "bWFkZS11cA" not in stored
    assert not set("\x1b\r\0\a") & set(done.stdout) and done.stdout.endswith("> no state\n")


@pytest.mark.parametrize(
    "secret",
    ["made-up-first-line\nmade-up-second-line\n", "made-up-\udce9-value", "classifier"],
    ids=["several lines", "not UTF-8", "a word of the events"],
)
def test_an_odd_secret_is_redacted(user, secret):
    flags = [*shell_agent(user, 'echo "$API_TOKEN"'), "--env", "API_TOKEN"]
    done = user.cordon("agent", *flags, "Go", env={"API_TOKEN": secret})
    assert {line["text"] for line in transcript(user)} - {""} == {"[redacted]"}
    assert secret[:7] not in done.stdout


@pytest.mark.slow
def test_empty_lines_cannot_fill_the_disk(user):
    flags = [*shell_agent(user, "yes ''"), "--set", "limits.output=2M"]
    assert agent(user, *flags, "Go", status=124, timeout=120)["limit"] == "output"
    assert (user.run_folder() / "transcript.jsonl").stat().st_size <= 66 << 20


def test_limits_end_it_even_if_nobody_reads(user):
    seconds = marker()
    flags = shell_agent(
        user, f"head -c 2M /dev/zero | tr '\\0' '\\n' | head -50000; sleep {seconds}"
    )
    process = user.popen([user.program, "agent", *flags, "--timeout", "3", "Go"])
    assert process.wait(60) == 124 and not sleepers(seconds)
    flood = agent(user, *shell_agent(user, "yes"), "--set", "limits.output=64K", "Go", status=124)
    assert (flood["limit"], len(flood["stdout"])) == ("output", 65536)


def test_an_interrupted_agent_ends_a_shells_loop(user):
    seconds = marker()
    process = user.popen([user.program, "agent", *shell_agent(user, f"exec sleep {seconds}"), "Go"])
    wait_for(lambda: sleepers(seconds))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT


def replay(user, providers, lines, **passed):
    """Runs a client that only prints the lines."""
    user.write("lines", "".join(f"{line}\n" for line in lines))
    client = {"command": ["sh", "-c", "cat lines"]}
    flags = agent_policy(user, agent=client, limits={"timeout": "1m", "turns": 1})
    flags += [*model_flags(providers, "anthropic"), *(f"--env={name}" for name in passed)]
    env = credential(user, providers, "anthropic") | passed
    return user.cordon("agent", *flags, "Go", status=None, env=env)


def tool_call(**given):
    block = {"type": "tool_use", "id": "1", "name": "Edit", "input": given}
    return json.dumps({"type": "assistant", "message": {"content": [block]}})


def test_the_keys_of_an_event_are_redacted_and_no_value_is_lost(user, providers):
    given = {"madeupone": 1, "madeuptwo": 2, "[redacted] 2": 3, "kind": "madeupone"}
    replay(user, providers, [STARTED, tool_call(**given)], ONE="madeupone", TWO="madeuptwo")
    stored = transcript(user)[1]["event"]["message"]["content"][0]["input"]
    assert "madeup" not in json.dumps(stored) and list(stored.values()) == [1, 2, 3, "[redacted]"]


def test_a_line_that_is_no_event_is_stored_as_printed(user, providers):
    plain = [r"half a pair: \ud800", r'["\ud800"]', "grep: '-----BEGIN PRIVATE KEY-----'", "and on"]
    text = "\ud800 \U0001f680 \\ud800"
    replay(user, providers, [STARTED, *plain, "\0", tool_call(text=text)])
    *lines, binary, call = transcript(user)[1:]
    assert [line["text"] for line in lines] == plain
    assert base64.b64decode(binary["text_base64"]) == b"\0"
    assert call["event"]["message"]["content"][0]["input"] == {"text": "\ufffd" + text[1:]}


def test_a_passed_value_that_is_a_word_of_the_events_hides_no_call(user, providers):
    lines = [STARTED, tool_call(command="cat .env"), ENDED]
    replay(user, providers, lines, ONE="tool_use", TWO="message", THREE="system")
    assert user.stored_result()["agent"]["tool_calls"] == 1


@pytest.mark.parametrize(
    ("lines", "outcome", "words"),
    [
        ([], "failed", "without saying"),
        ([STARTED], "failed", "without saying"),
        ([STARTED, ENDED], "failed", "no model call"),
        ([STARTED, ENDED.replace("false", "true"), ENDED], "failed", "with an error"),
        ([STARTED.replace("auto", "default"), ENDED], "stopped", "auto mode"),
    ],
)
def test_a_status_of_0_is_not_taken_for_success(user, providers, lines, outcome, words):
    done = replay(user, providers, lines)
    assert done.returncode and user.stored_result()["outcome"] == outcome and words in done.stderr


@pytest.mark.parametrize("name", ["agent", "eval", "audit", "engagement"])
def test_each_template_passes_the_gates(user, name):
    text = (REPOSITORY / f"examples/{name}.yaml").read_text().replace("tier: microvm", "")
    user.write(user.top / "t.yaml", text)
    flags = ["-p", user.top / "t.yaml", "--trust", "reviewed", "--set", "task.preflight=[[false]]"]
    result = agent(user, *flags, "Go", status=125, env={"ANTHROPIC_API_KEY": "made-up-key"})
    assert "step 1 of task.preflight" in result["reason"]


@pytest.mark.parametrize("kind", ["codex", "gemini"])
def test_a_client_without_a_hook_cannot_have_rules_on_commands(user, kind):
    flags = agent_policy(user, agent={"kind": kind}, commands={"default": "ask"})
    assert "rules on commands" in user.cordon("agent", *flags, "Work", status=125).stderr
