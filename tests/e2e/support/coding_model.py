"""A model that does a list of steps through any of the five clients, in that client's API."""

import json

import pytest

from support.harness import PATH, REPOSITORY
from support.provider_replies import (
    COMPLETION,
    GENERATED,
    RESPONSE,
    SSE,
    data_events,
    generated,
    sse,
)
from support.scripted_model import events_of, tool

CLIENTS = REPOSITORY / ".tools/agents"
TASK, ANSWER = "Do the usual", "All is done."


def search_path(claude_folder, client):
    if client != "claude" and not (CLIENTS / "installed").exists():
        pytest.skip("scripts/install-agent-clients has not run")
    return f"{claude_folder}:{CLIENTS.resolve()}/bin:{PATH}"


def tool_call(client, step):
    """A step is a shell command, or a file's path and its text."""
    if isinstance(step, str):
        waiting = {"cmd": step, "yield_time_ms": 30000}
        return {
            "claude": ("Bash", {"command": step}),
            "codex": ("exec", f"text((await tools.exec_command({json.dumps(waiting)})).output)"),
            "gemini": ("run_shell_command", {"command": step}),
            "opencode": ("bash", {"command": step, "description": "A step"}),
        }[client]
    path, text = str(step[0]), step[1]
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch"
    return {
        "claude": ("Write", {"file_path": path, "content": text}),
        "codex": ("exec", f"await tools.apply_patch({json.dumps(patch)})"),
        "gemini": ("write_file", {"file_path": path, "content": text}),
        "opencode": ("write", {"filePath": path, "content": text}),
    }[client]


def answer_anthropic(call, step, number):
    step = step if isinstance(step, str) else tool(step[0], **step[1])
    call.stream(SSE, sse(events_of(step, number)))


def answer_responses(call, step, number):
    if isinstance(step, str):
        item = RESPONSE["output"][0] | {"content": [{"type": "output_text", "text": step}]}
    else:
        item = {"type": "custom_tool_call", "id": f"ctc_{number}", "call_id": f"call_{number}"}
        item |= {"name": step[0], "input": f'// @exec: {{"yield_time_ms": 60000}}\n{step[1]}'}
    events = [
        {"type": "response.created", "response": RESPONSE | {"output": [], "usage": None}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": RESPONSE | {"output": [item]}},
    ]
    call.stream(SSE, sse(events))


def answer_gemini(call, step, _):
    if isinstance(step, str):
        events = [generated([{"text": step[:4]}], False), generated([{"text": step[4:]}])]
    else:
        events = [generated([{"functionCall": {"name": step[0], "args": step[1]}}])]
    call.stream(SSE, data_events(events))


def answer_chat(call, text):
    if not call.json().get("stream"):
        choice = COMPLETION["choices"][0] | {"message": {"role": "assistant", "content": text}}
        return call.send(200, COMPLETION | {"choices": [choice]})
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": "stop"}
    chunk = COMPLETION | {"object": "chat.completion.chunk", "choices": [choice]}
    return call.stream(SSE, [*data_events([chunk]), b"data: [DONE]\n\n"])


def follow_as_aider(providers, steps):
    """aider has no tools. It takes edits and commands out of the answer's text."""
    (path, text), *commands = steps
    edit = f"{path.name}\n```\n<<<<<<< SEARCH\n=======\n{text}>>>>>>> REPLACE\n```\n"
    whole = f"{edit}\n```bash\n{'; '.join(commands)}\n```\n"

    def answer(call):
        is_first = call.json().get("stream") and TASK.encode() in call.body
        answer_chat(call, whole if is_first and b"And then" not in call.body else ANSWER)

    providers.usual = answer


def follow_in_any_api(providers, client, steps):
    """A call's own history says which step is next, so a client's side calls disturb nothing."""
    if client == "aider":
        return follow_as_aider(providers, steps)

    def answer(call):
        body = json.dumps(call.json(), separators=(",", ":"))
        marks = ['"type":"tool_result"', '"type":"custom_tool_call_output"', '"functionResponse":']
        done = sum(map(body.count, marks))
        is_turn = TASK in body and f'"{tool_call(client, "")[0]}"' in body
        is_turn &= "Generate a concise" not in body
        step = tool_call(client, steps[done]) if is_turn and done < len(steps) else ANSWER
        if call.path.endswith(":generateContent"):
            route = json.dumps({"complexity_score": 1, "complexity_reasoning": "It is simple."})
            call.send(200, GENERATED | generated([{"text": route}]))
        elif ":streamGenerateContent" in call.path:
            answer_gemini(call, step, done)
        elif call.path.endswith("/responses"):
            answer_responses(call, step, done)
        elif call.json().get("stream"):
            answer_anthropic(call, step if is_turn else "A title", done)
        else:
            call.as_usual()

    providers.usual = answer
    return None
