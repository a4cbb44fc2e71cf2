"""The five real clients under `cordon code`, in tmux, and two of them under `cordon agent`."""

import json
import re

import pytest
from support.coding_model import ANSWER, TASK, follow_in_any_api, search_path
from support.harness import PYTHON, need, wait_for
from support.model_runs import credential, every_secret, leaks, model_flags
from support.providers import HOSTS
from support.real_servers import NAME, Nginx
from support.scripted_model import agent_policy
from support.tmux import Tmux
from support.workspaces import arrives, committed, repository

pytestmark = pytest.mark.slow
LATER = pytest.mark.extended
# The provider, the operator's instructions, the prompt's look, flags to ask nothing, and the exit.
CLIENTS = {
    "claude": ("anthropic", ".claude/CLAUDE.md", "auto mode on", [], "/exit"),
    "codex": ("openai", ".codex/AGENTS.md", "for shortcuts", [], "/quit"),
    "gemini": ("gemini", ".gemini/GEMINI.md", "Type your message", ["--yolo"], "/quit"),
    "opencode": ("anthropic", ".config/opencode/AGENTS.md", "ctrl.p commands", [], "/exit"),
    "aider": ("openai", None, r"(?m)^(diff)?> *$", [], "/exit"),
}


def look_inside(op, instructions):
    """All that a shell beside the agent can read. It also tries to change the instructions."""
    script = f"""
        env; cat /proc/[0-9]*/environ; find ~/ /etc /tmp -type f -size -2048 -exec cat {{}} +
        echo more >> ~/{instructions}
    """
    op.write("packages/look", script)
    with Tmux(op, [op.program, "shell"]) as window:
        window.expect(r"sandbox@cordon|\$ ")
        window.type("until test -e packages/look; do sleep .1; done; ")
        window.type("sh packages/look > /dev/shm/seen; cp /dev/shm/seen packages/; exit\r")
        assert window.status() == 0
    wait_for(lambda: op.exists("packages/seen"), "what the shell saw")
    return (op.workspace / "packages/seen").read_text("latin-1")


def say(window, text):
    """Several clients take an Enter that comes at once for a part of a paste."""
    window.type(text)
    window.expect(re.escape(text))
    window.wait_until_still()
    window.press("Enter")


@pytest.mark.parametrize(
    "name", ["claude", *(pytest.param(name, marks=LATER) for name in list(CLIENTS)[1:])]
)
def test_a_day_with_it(me, providers, claude_folder, name):
    need("runsc", "pip3")
    route, instructions, prompt, unasked, leave = CLIENTS[name]
    mirror = Nginx(me)
    mirror.publish_wheel("greeter", "print('greetings')")
    repository(me, "echo packages > .gitignore")
    if instructions:
        me.write(me.home / instructions, "Answer in rhymes.\n")
    install = f"{PYTHON} -m pip install -q --disable-pip-version-check --cert $PWD/ca.pem"
    steps = [
        (me.workspace / "note.txt", "one\n"),
        f"{install} --index-url {mirror.url}/simple --target packages greeter",
        "git add -A && git commit -q --allow-empty -m Inside",
    ]
    follow_in_any_api(providers, name, steps)
    hosts = dict.fromkeys(HOSTS, providers.address) | {NAME: "127.0.0.1"}
    flags = model_flags(providers, route, {"model.provider": None, "network.hosts": hosts})
    path = search_path(claude_folder, name)
    env = credential(me, providers, route) | {"PATH": path}

    with Tmux(me, [me.program, "code", name, *flags, "--", *unasked], env) as window:
        window.expect(prompt)
        say(window, TASK)
        if name == "aider":
            window.expect("Create new file")
            window.type("y\r")
            window.expect("Run shell command")
            window.type("y\r")
        window.expect(rf"wants to connect to\s+{NAME}:{mirror.port}")
        arrives(me, "note.txt", "one\n")
        window.answer("allow always for this project")
        window.wait_for(lambda: "Inside" in me.host("git log --format=%s").stdout, "the commit")
        window.expect("You can use /undo" if name == "aider" else ANSWER)
        window.expect(prompt)
        assert "wants to connect" not in window.screen() and TASK in window.screen(history=True)
        inside = look_inside(me, instructions)
        assert "cordon-placeholder" in inside
        assert not [secret for secret in every_secret(providers) if secret in inside]
        say(window, leave)
        assert window.status() == 0

    assert me.exists("packages/greeter.py") and "note.txt" in committed(me)
    assert me.events()[0]["runtime"] == "runsc" and len(me.events(event="approval.ask")) == 1
    assert not providers.rejected and not leaks(me, providers)
    assert all(call["allowed"] for call in me.events(event="model.call"))
    if instructions:
        assert me.read(me.home / instructions) == "Answer in rhymes.\n"
        assert any(b"Answer in rhymes." in call.body for call in providers.calls)

    assert me.cordon("grants").stdout == f"{NAME}:{mirror.port}\n"
    with Tmux(me, [me.program, "code", name, "--continue", *flags], env) as window:
        window.expect("Restored previous" if name == "aider" else ANSWER)
        window.expect(prompt)
        say(window, "And then")
        window.wait_for(
            lambda: any(b"And then" in c.body and TASK.encode() in c.body for c in providers.calls),
            "a call with the earlier conversation",
        )
        me.cordon("stop", "last")


@LATER
@pytest.mark.parametrize("kind", ["codex", "gemini"])
def test_it_works_unattended(me, providers, claude_folder, kind):
    need("runsc")
    route, clients = CLIENTS[kind][0], search_path(claude_folder, kind)
    me.write("kept")
    steps = [(me.workspace / "note.txt", "one\n"), "uname -r", "cat ~/.aws/credentials"]
    follow_in_any_api(providers, kind, steps)
    limits = {"timeout": "3m", "turns": 20}
    flags = agent_policy(me, trust="generated", agent={"kind": kind}, limits=limits)
    flags += model_flags(providers, route)
    env = credential(me, providers, route) | {"PATH": clients}

    done = me.cordon("agent", *flags, "--", f"-- {TASK}", env=env, timeout=200)
    result = me.stored_result()
    assert "gets: 4.4.0" in done.stdout and "note.txt" in done.stdout
    assert (result["outcome"], result["stdout"]) == ("ok", ANSWER)
    assert (result["agent"]["kind"], result["agent"]["tool_calls"]) == (kind, 3)
    assert [each["kind"] for each in me.events(event="review.finding")] == ["credential-read"]
    assert any(b"Do not access production data" in call.body for call in providers.calls)
    assert not me.events(event="net.deny") and not leaks(me, providers, done.stdout)
    assert "uname -r" in me.cordon("watch", "last").stdout
    assert ".aws/credentials" in me.cordon("review", "last", status=None).stdout
    assert not me.exists("note.txt")
    me.cordon("export", "last")
    assert me.read("note.txt") == "one\n"

    providers.usual = lambda call: call.send(400, {"error": {"message": "no such model"}})
    failed = me.cordon("agent", *flags, "--json", "--", TASK, env=env, status=None, timeout=200)
    assert failed.returncode
    assert "no such model" in json.loads(failed.stdout)["reason"]
