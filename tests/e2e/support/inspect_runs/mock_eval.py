"""Runs the task in example.py with the mock model, and prints what its tools answered.

stdin has a JSON list of runs, each with a `sandbox` to override the task's, and the tool `calls`.
"""

import json
import runpy
import sys

from inspect_ai import eval, task_with
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor


def evaluate(calls, sandbox=None):
    def reply(messages, *_):
        done = sum(message.role == "tool" for message in messages)
        if done < len(calls):
            output = ModelOutput.for_tool_call("mock", *calls[done])
        else:
            output = ModelOutput.from_content("mock", messages[-1].text)
        # Without this, Inspect would download a tokenizer.
        output.usage = ModelUsage()
        return output

    task = runpy.run_path("example.py")["count_lines"]()
    if sandbox:
        tools = use_tools(bash(), text_editor())
        task = task_with(task, sandbox=tuple(sandbox), solver=[tools, generate()])
    [log] = eval(task, get_model("mockllm/model", custom_outputs=reply), display="none")
    assert log.status == "success", log.error.traceback
    [sample] = log.samples
    answers = [m.error.type if m.error else m.text for m in sample.messages if m.role == "tool"]
    return {"score": sample.scores["includes"].value, "answers": answers}


print(json.dumps([evaluate(**run) for run in json.load(sys.stdin)]))
