"""Writing a tasks file and a policy for it, and reading what became of the tasks."""

import json
import re

from support.harness import wait_for

POLICY = {
    "task": {"must_touch": ["its workspace"], "never_touch": ["anything else"]},
    "trust": "reviewed",
    "limits": {"timeout": "2m"},
}


def shell(name, script, **keys):
    return {"id": name, "argv": ["sh", "-ec", script]} | keys


def write_policy(op, **keys):
    return op.write(op.top / "policy.yaml", json.dumps(POLICY | keys))


def write_tasks(op, tasks, path="../tasks.jsonl"):
    """tasks is a list of objects, or the file's content."""
    is_content = isinstance(tasks, str | bytes)
    return op.write(path, tasks if is_content else "".join(json.dumps(t) + "\n" for t in tasks))


def words(op, tasks, *flags, **keys):
    return ["batch", "-p", write_policy(op, **keys), *flags, write_tasks(op, tasks)]


def results_in(output):
    return {result["task"]: result for result in map(json.loads, output.splitlines())}


def run_batch(op, tasks, *flags, status=0, env=None, **keys):
    """The results, by task."""
    done = op.cordon(*words(op, tasks, "--json", *flags, **keys), status=status, env=env)
    return results_in(done.stdout)


def refusal(op, tasks, *flags, env=None, **keys):
    """Checks that nothing was started or kept, and returns the message."""
    before = set(op.state.glob("batches/*"))
    done = op.cordon(*words(op, tasks, *flags, **keys), status=125, env=env)
    assert (done.stdout, set(op.state.glob("batches/*"))) == ("", before)
    return done.stderr


def outcomes(results):
    return {task: result["outcome"] for task, result in results.items()}


def batch_named(stderr):
    return re.search(r"batch-[0-9a-f]{12}", stderr)[0]


def only_batch(op):
    [folder] = wait_for(lambda: list(op.state.glob("batches/*/batch.json")), "the batch", 120)
    return folder.parent.name


def journal(op, batch, event):
    lines = (op.state / "batches" / batch / "journal.jsonl").read_text().split("\n")[:-1]
    return [line for line in map(json.loads, lines) if line["event"] == event]


def run_of(op, batch, task):
    def started():
        return [line["run"] for line in journal(op, batch, "task.start") if line["task"] == task]

    return wait_for(started, f"the start of {task}")[-1]


def stored_text(op):
    return "".join(path.read_text("latin-1") for path in op.state.rglob("*") if path.is_file())
