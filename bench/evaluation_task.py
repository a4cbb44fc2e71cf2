"""Prints the seconds of one evaluation. Arguments: SAMPLES CALLS PROVIDER [CONFIG]"""

import sys
import tempfile
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import Tool, tool
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

SAMPLES, CALLS = map(int, sys.argv[1:3])


# Inspect's own tool needs bash, which the small Docker image lacks.
@tool
def shell() -> Tool:
    async def execute(script: str) -> str:
        """Runs a script.

        Args:
            script: What to run.
        """
        return (await sandbox().exec(["sh", "-c", script])).stdout

    return execute


def reply(messages: list[ChatMessage], *_: object) -> ModelOutput:
    if sum(message.role == "tool" for message in messages) < CALLS:
        output = ModelOutput.for_tool_call("mock", "shell", {"script": "echo x >>tally; cat tally"})
    else:
        output = ModelOutput.from_content("mock", f"{messages[-1].text.count('x')} marks")
    # Without this, Inspect would download a tokenizer.
    output.usage = ModelUsage()
    return output


def main() -> None:
    task = Task(
        dataset=[Sample("Count.", target=f"{CALLS} marks") for _ in range(SAMPLES)],
        solver=[use_tools(shell()), generate()],
        scorer=includes(),
        sandbox=SandboxEnvironmentSpec(*sys.argv[3:]),
    )
    model = get_model("mockllm/model", custom_outputs=reply)
    with tempfile.TemporaryDirectory() as logs:
        begun = time.monotonic()
        [log] = eval(task, model, display="none", log_dir=logs, max_sandboxes=4)
        seconds = time.monotonic() - begun
        if not log.results or log.results.scores[0].metrics["accuracy"].value != 1:
            sys.exit(f"the evaluation went wrong: {log.error or log.results}")
    print(seconds)


if __name__ == "__main__":
    main()
