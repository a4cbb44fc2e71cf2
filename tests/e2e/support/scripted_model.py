"""A model that follows a script, for the real Claude Code client, and policies for agents."""

import base64
import itertools
import json

from support.harness import REPOSITORY
from support.model_runs import credential, model_flags
from support.provider_replies import EVENT_STREAM, MESSAGE, OPENING, SSE, encode, frame, sse

CLAUDE = REPOSITORY / ".tools/claude/bin/claude"
MODELS = {
    "anthropic": "claude-sonnet-5",
    "bedrock": "us.anthropic.claude-sonnet-5",
    "vertex": "claude-sonnet-5",
}
TASK = {"must_touch": ["this repository"], "never_touch": ["production data"]}


def tool(name, flagged=False, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments, "flagged": flagged}


def bash(command, **options):
    return tool("Bash", command=command, **options)


def events_of(step, number):
    """A step is a tool call, or the text that ends a turn."""
    if isinstance(step, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
        ending = {"stop_reason": "end_turn"}
    else:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": step["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
        verdict = {"type": "evaluated", "outcome": "flagged" if step["flagged"] else "not_flagged"}
        status = {"type": "available", "tool_uses": {block["id"]: verdict}}
        results = [{"type": "dangerous_tool_use", "status": status}]
        ending = {"stop_reason": "tool_use", "safeguard_results": results}
    return [
        {"type": "message_start", "message": MESSAGE | OPENING | {"id": f"msg_{number}"}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": MESSAGE["usage"]},
        {"type": "message_stop"},
    ]


def follow(providers, steps, most=60):
    """Has the stand-in answer each call with the next step, and then with "done"."""
    steps, numbers = iter(steps), itertools.count(1)

    def answer(call):
        step = next(steps, "done")
        events = events_of(step(call) if callable(step) else step, next(numbers))
        if call.path.endswith("/invoke-with-response-stream"):
            wrapped = [{"bytes": base64.b64encode(encode(each)).decode()} for each in events]
            call.stream(EVENT_STREAM, [frame("chunk", each) for each in wrapped])
        else:
            call.stream(SSE, sse(events))

    providers.hooks += [answer] * most


def agent_policy(op, **keys):
    policy = {"task": TASK, "trust": "reviewed", "limits": {"timeout": "2m"}} | keys
    return ["-p", op.write(op.top / "agent.yaml", json.dumps((op.base_policy or {}) | policy))]


def agent(op, *words, status=0, **options):
    """The result of `cordon agent`."""
    return json.loads(op.cordon("agent", "--json", *words, status=status, **options).stdout)


def review(op, reference="last", *flags, status=1, **options):
    done = op.cordon("review", "--json", reference, *flags, status=status, **options)
    return json.loads(done.stdout)


def shell_agent(op, script, **keys):
    """Flags for an agent that is this script, with the prompt as $1."""
    agent = {"kind": "command", "command": ["sh", "-ec", script, "sh"]} | keys.pop("agent", {})
    return agent_policy(op, agent=agent, **keys)


def claude(op, providers, folder, steps, route="anthropic", turns=20, timeout="2m", **keys):
    """The flags and the variables for Claude Code with a model that follows the steps."""
    follow(providers, steps)
    agent = {"command": ["/opt/claude/claude"], "model": MODELS[route]} | keys.pop("agent", {})
    limits = {"timeout": timeout, "turns": turns} | keys.pop("limits", {})
    mounts = [{"path": str(folder), "at": "/opt/claude", "reason": "the client"}]
    flags = agent_policy(op, agent=agent, limits=limits, mounts=mounts, **keys)
    return [*flags, *model_flags(providers, route)], credential(op, providers, route)


def results_shown(call):
    """What the client has told the model of its tool calls so far."""
    blocks = [
        b for m in call.json()["messages"] if isinstance(m["content"], list) for b in m["content"]
    ]
    return [json.dumps(block.get("content")) for block in blocks if block["type"] == "tool_result"]
