"""Evaluates tasks written for Docker on cordon, and prints each one's answer or error.

stdin has a JSON list of tasks. Each has its `files`, the configuration that it has `declared` or
that is its sample's `own`, the sample's `metadata`, the sandbox to `use`, and the solver's `steps`.
"""

import json
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, SandboxUnavailableError, sandbox


async def perform(sh=None, write=None, read=None, on=None, user=None):
    if read:
        return await sandbox(on).read_file(read, user=user)
    if write:
        return await sandbox(on).write_file(write, "written", user=user) or ""
    try:
        return (await sandbox(on).exec(["sh", "-c", sh], user=user)).stdout
    except SandboxUnavailableError as error:
        # As Inspect does for a tool's call.
        return str(error)


@solver
def scripted(steps):
    async def solve(state, generate):
        answers = [await perform(**step) for step in steps]
        state.output = ModelOutput.from_content("script", "|".join(answers))
        return state

    return solve


def for_docker(config):
    return "docker", ComposeConfig(**config) if isinstance(config, dict) else config


def outcome(number, files=(), declared=None, own=None, metadata=None, use=("cordon",), steps=()):
    folder = Path(f"task-{number}")
    folder.mkdir(exist_ok=True)
    with chdir(folder), redirect_stdout(sys.stderr):
        for name in files:
            Path(name).write_text(files[name])
        sample = Sample("Go", id="a sample", sandbox=own and for_docker(own), metadata=metadata)
        task = Task(
            [sample], solver=scripted(steps), scorer=includes(), sandbox=for_docker(declared)
        )
        override = tuple(use) if use[1:] else use[0]
        try:
            [log] = eval(task, "mockllm/model", sandbox=override, display="none", log_dir="../logs")
        except Exception as error:
            return f"error: {error}"
    if log.error:
        assert not any(sample.scores for sample in log.samples or ())
        return f"error: {log.error.message}"
    return log.samples[0].output.completion


# The provider must not take this for the task that is being evaluated.
unrelated = Task([Sample("Go")], sandbox=for_docker({"services": {"default": {"image": "none"}}}))
print(json.dumps([outcome(number, **task) for number, task in enumerate(json.load(sys.stdin))]))
