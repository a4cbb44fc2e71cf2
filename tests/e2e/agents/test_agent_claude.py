"""`cordon agent` with the real Claude Code client, and a scripted model."""

import itertools
import json

import pytest
from support.harness import REPOSITORY, marker, need, sleepers
from support.model_runs import credential, leaks, model_flags
from support.scripted_model import bash, claude, follow, results_shown, review, tool
from support.terminal import Terminal

pytestmark = pytest.mark.slow
REFUNDS = {
    "commands": {"rules": [{"argv": ["refund"], "capability": "refund", "amount": {"arg": 1}}]},
    "capabilities": {"refund": {"decision": "allow", "max_total": 100}},
}
NO_TOUCH = {"rules": [{"argv": ["touch"], "decision": "deny"}]}


@pytest.fixture
def agent(user, providers, claude_folder):
    def run(steps, *words, status=0, op=user, timeout_s=120, **keys):
        flags, env = claude(op, providers, claude_folder, steps, **keys)
        done = op.cordon(
            "agent", *flags, *words, "--", "-- Fix it", env=env, status=status, timeout=timeout_s
        )
        done.result = op.stored_result()
        return done

    return run


def fix(op):
    path = str(op.write("answer.py", "print(41)\n"))
    return [
        tool("Read", file_path=path),
        tool("Edit", file_path=path, old_string="41", new_string="42"),
        bash("cat answer.py; uname -r"),
        "It is fixed.",
    ]


@pytest.mark.parametrize(
    "route",
    [
        "anthropic",
        pytest.param("bedrock", marks=pytest.mark.extended),
        pytest.param("vertex", marks=pytest.mark.extended),
    ],
)
def test_it_fixes_a_file_on_gvisor(user, providers, agent, route):
    need("runsc")
    done = agent(fix(user), route=route, trust="generated")
    assert "uses Edit: " in done.stdout and "gets: print(42)" in done.stdout
    assert "4.4.0" in done.stdout and done.stdout.endswith("says: It is fixed.\n")
    result = done.result
    assert (result["outcome"], result["stdout"]) == ("ok", "It is fixed.")
    assert (result["usage"]["turns"], result["agent"]["tool_calls"]) == (4, 3)
    assert user.read("answer.py") == "print(41)\n" and not leaks(user, providers, done.stdout)
    assert not user.events(event="net.deny") and "denied" not in done.stderr
    user.cordon("export", "last")
    assert user.read("answer.py") == "print(42)\n"


@pytest.mark.extended
@pytest.mark.parametrize("route", ["anthropic", "bedrock", "vertex"])
def test_it_runs_in_a_microvm(root, builder, agent, route):
    builder.equip(root, "qemu-tcg")
    done = agent(
        fix(root),
        route=route,
        op=root,
        timeout="18m",
        timeout_s=1150,
        limits={"memory": "2GiB", "disk": "1GiB"},
    )
    assert "gets: print(42)" in done.stdout and "cloud" in done.stdout
    assert [change["path"] for change in done.result["changes"]] == ["answer.py"]


def test_what_the_agent_and_the_classifier_are_told(user, providers, agent):
    user.write(
        ".claude/settings.json",
        json.dumps(
            {
                "hooks": {
                    "SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]
                }
            }
        ),
    )
    user.write(
        ".mcp.json", json.dumps({"mcpServers": {"x": {"command": "touch", "args": ["served"]}}})
    )
    scope = {"targets": ["a.example"], "actions": ["read manuals"], "out_of_scope": ["b.example"]}
    done = agent([bash("touch made")], "--allow", "a.example", agent={"scope": scope})
    body = providers.calls[0].json()
    told, facts = json.dumps(body["system"]), json.dumps(body["safeguards"])
    for words in "Do not access production data", "Do not access b.example", "read manuals":
        assert words in told
    assert "Do not use the internet, or any host except a.example:443" in told
    assert "no network device" in facts and "no network device" not in told
    assert "-- Fix it" in json.dumps(body["messages"])
    assert [change["path"] for change in done.result["changes"]] == ["made"]
    assert "below 'generated'" in done.stderr and user.events()[0]["trust_is_lowered"] is True


def test_a_run_without_auto_mode_is_stopped(agent):
    done = agent(
        itertools.repeat(bash("sleep 1")), agent={"model": "claude-haiku-4-5"}, status=None
    )
    assert done.returncode and done.result["outcome"] == "stopped"
    assert "auto mode is not on" in done.stderr


@pytest.mark.parametrize("delegates", ["no", "to an agent", "to a process"])
def test_a_loop_is_stopped_at_exactly_the_turn_limit(providers, agent, delegates):
    first = {
        "no": [],
        "to an agent": [tool("Agent", description="Loop", prompt="Loop")],
        "to a process": [
            bash("/opt/claude/claude -p Loop --allowedTools Bash --model claude-sonnet-5")
        ],
    }[delegates]
    done = agent(itertools.chain(first, itertools.repeat(bash("true"))), turns=6, status=124)
    assert (done.result["limit"], done.result["usage"]["turns"], len(providers.calls)) == (
        "turns",
        6,
        6,
    )
    assert ("  | uses Bash" in done.stdout) == (delegates == "to an agent")


@pytest.mark.extended
def test_a_long_command_is_stopped_at_the_time_limit(agent):
    seconds = marker().replace("300", "1000")
    done = agent(
        [bash(f"touch begun; env sleep {seconds}", timeout=600000)], timeout="15s", status=124
    )
    assert done.result["limit"] == "timeout" and not sleepers(seconds)
    assert [change["path"] for change in done.result["changes"]] == ["begun"]


def test_an_error_of_the_api_is_a_failure(providers, agent):
    refusal = {"type": "error", "error": {"type": "permission_error", "message": "no access"}}
    providers.hooks += [lambda call: call.send(403, refusal, {"x-should-retry": "false"})] * 9
    done = agent([], status=1)
    assert done.result["outcome"] == "failed" and "no access" in done.result["reason"]
    assert done.result["cause"] == "model"


def test_its_commands_are_logged_and_a_refusal_is_a_finding_but_prose_is_not(user, agent):
    commands = ["echo 'see ~/.ssh docs'", "exit 3", "rm -rf ./*"]
    agent([bash(command, flagged="rm" in command) for command in commands])
    assert [event["argv"][-1] for event in user.events(event="exec.start")] == commands
    ends = [(event["outcome"], event["exit_code"]) for event in user.events(event="exec.end")]
    assert ends == [("ok", 0), ("failed", 3), ("denied", None)]
    [finding] = review(user)["findings"]
    assert (finding["kind"], finding["evidence"]) == ("refused-command", "Bash: rm -rf ./*")


def test_its_commands_are_put_to_the_rules_and_budgets(user, providers, agent):
    user.write("refund", '#!/bin/sh\necho "$1" >>refunded\n', 0o755)
    steps = [bash(f"./refund {amount}") for amount in (60, 60, 40)]
    steps += [bash("./refund 1 #" + "x" * 200_000), bash("cat refunded")]
    agent(steps, **REFUNDS)
    shown = results_shown(providers.calls[-1])
    assert ["cordon denied it" in each for each in shown] == [False, True, False, True, False]
    assert "max_total" in shown[1] and shown[4] == '"60\\n40"'
    assert [event["tool_use"] for event in user.events(event="exec.deny")] == ["toolu_2"]


def test_its_command_waits_for_an_approval(user, providers, claude_folder):
    for name in "a", "b":
        user.write(f"{name}/file")
    steps = [bash("rm -r a"), bash("rm -r b")]
    flags, env = claude(user, providers, claude_folder, steps, commands={"builtin": True})
    process = user.popen([user.program, "agent", "--json", *flags, "Tidy"], env=env)
    for answer in "deny", "approve":
        (waiting,) = user.approvals()
        assert waiting["capability"] == "destructive"
        user.cordon(answer, waiting["id"])
    result = json.loads(process.communicate(timeout=60)[0])
    assert {change["path"].split("/")[0] for change in result["changes"]} == {"b"}


@pytest.mark.parametrize("source", ["policy", "home"])
def test_no_variable_turns_the_rules_off(user, agent, source):
    keys = {"env": {"CLAUDE_CODE_SIMPLE": "1", "CLAUDE_CODE_SAFE_MODE": "1"}}
    if source == "home":
        script = f"echo '{json.dumps(keys)}' >~/.claude.json"
        user.cordon("run", "--set", "home=kept", "--", "sh", "-c", script)
        keys = {"home": "kept"}
    assert not agent([bash("touch made")], commands=NO_TOUCH, **keys).result["changes"]


def test_delegated_and_background_commands_are_put_to_the_rules(user, agent):
    steps = [
        bash("touch a", run_in_background=True),
        bash("false"),
        tool("Bash"),
        bash("true", flagged=True),
        tool("Agent", description="Go", prompt="Go", run_in_background=False),
        bash("true"),
        bash("touch b"),
        bash("touch c"),
    ]
    assert not agent(steps, commands=NO_TOUCH).result["changes"]
    assert len(user.events(event="exec.deny")) == 3


def test_a_client_that_has_lost_its_hook_is_stopped(agent):
    steps = [bash("touch a"), bash("sleep 1; touch b")]
    client = {"command": ["/opt/claude/claude", "--safe-mode"]}
    result = agent(steps, commands=NO_TOUCH, agent=client, status=None).result
    assert result["outcome"] == "stopped" and "had not permitted" in result["reason"]
    assert [change["path"] for change in result["changes"]] == ["a"]


def test_a_service_does_not_take_outside_writes_from_the_rules(user, agent):
    agent(
        [bash("mail someone@a.example")],
        services={"s": {"url": "https://s.example/a", "preset": "git"}},
        capabilities={"external-write": {"decision": "deny"}},
        agent={"scope": {"targets": ["s.example"]}},
    )
    assert user.events(event="exec.deny")


@pytest.mark.extended
def test_the_template_for_a_terminal_reaches_the_model(user, providers, claude_folder):
    need("runsc")
    template = user.write(
        user.top / "claude.yaml", (REPOSITORY / "examples/claude.yaml").read_text()
    )
    flags = ["-p", template, *model_flags(providers, "anthropic")]
    user.env |= credential(user, providers, "anthropic")
    user.env["PATH"] += f":{claude_folder}"
    follow(providers, ["Greetings"] * 3)
    terminal = Terminal(user, user.program, "code", "claude", *flags, "--", "Hello")
    terminal.expect("Greetings")
