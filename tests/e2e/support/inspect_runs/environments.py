"""Evaluates tasks written for Docker with `--sandbox cordon`, and prints each score or error."""

import json
from contextlib import chdir
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.util import ComposeConfig, sandbox

COMPOSE = {"services": {"default": {"image": "made-up"}}}


@scorer(metrics=[accuracy()])
def runs(commands):
    """As HumanEval's scorer does."""

    async def score(state, target):
        passed = [(await sandbox().exec(command)).success for command in commands]
        return Score(value="C" if all(passed) else "I")

    return score


def outcome(*commands, file=None, own=None, declared="docker", override="cordon"):
    folder = Path(f"task-{len(list(Path().glob('task-*')))}")
    folder.mkdir()
    with chdir(folder):
        if file:
            Path(file).write_text(json.dumps(COMPOSE))
        task = Task([Sample("Go", sandbox=own)], solver=[], scorer=runs(commands), sandbox=declared)
        try:
            [log] = eval(task, "mockllm/model", sandbox=override, display="none")
        except Exception as error:
            return str(error)
    return log.error.message if log.error else log.samples[0].scores["runs"].value


unrelated = Task([Sample("Go")], sandbox=("docker", ComposeConfig(**COMPOSE)))
policy = Path("policy.yaml").resolve()
policy.write_text("commands: {builtin: false}")
python = ["python", "-c", "pass"], ["bash", "--login", "-c", "python -V && command -v pip"]
outcomes = {
    "python": outcome(*python),
    "python with a policy": outcome(*python, override=("cordon", str(policy))),
    "a rare program": outcome(["sh", "-c", "idle3 -h"]),
    "compose.yaml": outcome(file="compose.yaml"),
    "Dockerfile": outcome(file="Dockerfile"),
    "ComposeConfig": outcome(declared=("docker", ComposeConfig(**COMPOSE))),
    "a-compose.yaml": outcome(file="a-compose.yaml", own=("docker", "a-compose.yaml")),
    "odd.yml": outcome(file="odd.yml", declared=("docker", "odd.yml")),
    "own.yml": outcome(file="own.yml", own=("docker", "own.yml")),
    "docker-compose.yml": outcome(file="docker-compose.yml", override=("cordon", str(policy))),
    "b-compose.yaml": outcome(
        file="b-compose.yaml",
        declared=("docker", "b-compose.yaml"),
        override=("cordon", str(policy)),
    ),
}
print(json.dumps(outcomes))
