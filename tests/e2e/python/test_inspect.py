"""The sandbox provider for Inspect, installed with pip and found through its entry point."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import PATH, PYTHON, REPOSITORY, SUPPORT, need
from support.python_client import PACKAGE, examples

pytestmark = pytest.mark.slow
INSPECT = REPOSITORY / ".tools/inspect"
RUNS = SUPPORT / "inspect_runs"


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    if not (INSPECT / "installed").exists():
        pytest.skip("scripts/install-inspect has not run")
    target = tmp_path_factory.mktemp("client")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-index"]
    backend = {"PYTHONPATH": next(INSPECT.glob("lib/*/site-packages"))}
    subprocess.run(
        [*pip, "--no-build-isolation", "--target", target, PACKAGE], env=backend, check=True
    )
    assert (target / "cordon/py.typed").exists()
    return target


@pytest.fixture
def drive(me, installed):
    need("runsc")
    env = {"PATH": f"{Path(me.program).parent}:{PATH}", "PYTHONPATH": installed}

    def call(script, **options):
        argv = [INSPECT / "bin/python", RUNS / script]
        printed = me.call(argv, env=env, timeout=300, **options).stdout
        assert json.loads(me.cordon("ps", "--json").stdout) == []
        return json.loads(printed)

    return call


@pytest.mark.extended
def test_the_self_check_passes_but_for_what_the_docs_list(drive):
    page = (REPOSITORY / "docs/guides/inspect.md").read_text()
    listed = dict(re.findall(r"^\| `(test_\w+)` \| (.*) \|$", page, re.MULTILINE))
    outcomes = drive("self_check.py")
    failed = {name: error for name, error in outcomes.items() if error}
    assert len(outcomes) > 40
    assert failed.keys() == listed.keys(), failed
    for name, why in listed.items():
        assert ("PermissionError" if "denied" in why else "never as 'root'") in failed[name]


def test_the_documented_evaluation_runs_with_and_without_a_policy(me, drive):
    def bash(command):
        return ["bash", {"command": command}]

    me.write("example.py", *examples("guides/inspect.md", "python"))
    rule = "commands: {rules: [{argv: [bash, --login, -c, date], decision: deny}], "
    [documented] = examples("guides/inspect.md", "yaml")
    documented += "capabilities: {opaque: {decision: allow}}"
    policy = me.write("policy.yaml", documented.replace("commands: {", rule))
    edit = {"command": "create", "path": "/workspace/b.txt", "file_text": "edited"}
    plain = [bash("mkdir d && rm -r d && ls"), bash("wc -l <a.txt")]
    ruled = [bash("date"), ["text_editor", edit], bash("cat b.txt")]
    runs = [{"calls": plain}, {"calls": ruled, "sandbox": ["cordon", str(policy)]}]
    first, second = drive("mock_eval.py", input=json.dumps(runs))
    assert first == {"score": "C", "answers": ["a.txt\n", "3\n"]}
    assert second["answers"][::2] == ["permission", "edited"]
    assert me.events()[0]["tier"] == "gvisor"


def test_a_task_gets_the_default_images_programs_and_its_own_environment_is_refused(drive):
    outcomes = drive("environments.py")
    assert (outcomes.pop("python"), outcomes.pop("python with a policy")) == ("C", "C")
    rare = outcomes.pop("a rare program")
    assert shutil.which("idle3", path=PATH) or "called idle3" in rare
    for name, error in outcomes.items():
        assert name in error and "--sandbox cordon:POLICY" in error
