"""The sandbox provider for Inspect, installed with pip and found through its entry point."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import PATH, PYTHON, REPOSITORY, SUPPORT, need
from support.python_client import BASE, MAY_PREPARE, PACKAGE, examples, store_base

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


@pytest.fixture
def tasks(me, drive):
    """Evaluates tasks that were written for Docker, and gives each one's answer or error."""
    store_base(me)
    me.env["CORDON_POLICY"] = str(me.write(me.top / "policy.yaml", MAY_PREPARE))
    return lambda *tasks: drive("docker_tasks.py", input=json.dumps(tasks))


def compose(**services):
    return json.dumps({"services": services})


@pytest.mark.extended
def test_the_self_check_passes(me, drive, tasks):
    file = me.write("Dockerfile", f"FROM {BASE}\nUSER app\nWORKDIR /tmp\n")
    outcomes = drive("self_check.py", input=json.dumps(str(file)))
    assert len(outcomes) == 50
    assert {name: error for name, error in outcomes.items() if error} == {}


@pytest.mark.extended
def test_on_the_hosts_programs_the_self_check_lacks_only_root_and_the_whole_root(drive):
    outcomes = drive("self_check.py", input="null")
    failed = [error for error in outcomes.values() if error]
    assert len(failed) == 5
    assert all("PermissionError" in error or "never as 'root'" in error for error in failed)


def test_a_dockerfile_is_built_and_its_run_is_named_after_the_sample(me, tasks):
    dockerfile = f"FROM {BASE}\nWORKDIR /app\nCOPY given .\nRUN cp given built\nCMD true\n"
    steps = [{"sh": "whoami; pwd; cat built; echo >/etc/new"}, {"sh": "whoami", "user": "app"}]
    task = {"files": {"Dockerfile": dockerfile, "given": "made"}, "steps": steps}
    assert tasks(task) == ["root\n/app\nmade|app\n"]
    names = [run["name"] for run in json.loads(me.cordon("ps", "--all", "--json").stdout)]
    assert any(re.fullmatch(r"task\.a-sample\.1\.\w{6}", name or "") for name in names)


@pytest.mark.extended
def test_each_service_is_an_environment_and_metadata_reaches_only_the_one_that_names_it(tasks):
    target = {
        "image": BASE,
        "command": ["sh", "-c", "echo $$FLAG >/tmp/flag && httpd -f -h /tmp"],
        "environment": {"FLAG": "${SAMPLE_METADATA_THE_FLAG:-unset}"},
        "healthcheck": {"test": "wget -qO- localhost/flag", "interval": "100ms", "retries": 99},
    }
    attacker = {"image": BASE, "command": "sleep 1d", "x-default": True, "depends_on": ["target"]}
    steps = [
        {"sh": "env | grep -c s3cr; wget -qO- target/flag"},
        {"write": "/tmp/page", "on": "target"},
        {"sh": "ls /tmp; wget -qO- target/page"},
        {"read": "/tmp/flag", "on": "target"},
    ]
    files = {"a-compose.yaml": compose(target=target, attacker=attacker)}
    task = {"files": files, "own": "a-compose.yaml", "steps": steps}
    answers = tasks(task | {"metadata": {"the flag": "s3cr$t"}}, task)
    assert answers == ["0\ns3cr$t\n||written|s3cr$t\n", "0\nunset\n||written|unset\n"]


@pytest.mark.extended
def test_a_compose_object_and_a_file_of_any_name_are_run(tasks):
    services = {"default": {"build": ".", "command": "sleep 1d", "user": "app"}}
    task = {"steps": [{"sh": "whoami"}], "files": {"Dockerfile": f"FROM {BASE}"}}
    odd = {"files": task["files"] | {"odd.yml": compose(**services)}, "use": ["cordon", "odd.yml"]}
    assert tasks(task | {"own": {"services": services}}, task | odd) == ["app\n"] * 2


@pytest.mark.extended
def test_without_leave_to_prepare_the_error_gives_the_command_that_does(me, tasks):
    del me.env["CORDON_POLICY"]
    task = {"files": {"Dockerfile": f"FROM {BASE}\nRUN touch /a"}, "steps": [{"sh": "ls /a"}]}
    [error] = tasks(task)
    assert "setup.allow" in error
    me.cordon(*shlex.split(re.search("`cordon (.*)`", error)[1]))
    assert tasks(task) == ["/a\n"]


@pytest.mark.extended
def test_an_environment_that_cannot_be_made_or_that_dies_gives_no_score(tasks):
    idle = {"image": BASE, "command": "sleep 1d"}
    doomed = idle | {"command": ["sh", "-c", "until [ -e /end ]; do sleep 0.1; done; exit 3"]}
    end = [{"write": "/end", "on": "db"}, {"sh": "sleep 3"}, {"sh": "true"}]
    hog = [{"sh": "awk 'BEGIN { for (s = 1; n++ < 29;) s = s s }'"}]
    cases = {
        "broken step": ({"Dockerfile": f"FROM {BASE}\nRUN echo broken step >&2; false"}, []),
        "privileged": ({"compose.yaml": compose(default=idle | {"privileged": True})}, []),
        "default": ({"compose.yaml": compose(other=idle)}, []),
        "db": ({"compose.yaml": compose(default=idle, db=doomed)}, end),
        "memory": ({"compose.yaml": compose(default=idle | {"mem_limit": "128m"})}, hog),
    }
    errors = tasks(*({"files": files, "steps": steps} for files, steps in cases.values()))
    for word, error in zip(cases, errors, strict=True):
        assert error.startswith("error: ") and word in error


@pytest.mark.extended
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


@pytest.mark.extended
def test_a_task_gets_the_default_images_programs_and_nothing_is_silently_dropped(me, drive):
    policy = ["cordon", str(me.write("policy.yaml", "commands: {builtin: false}"))]
    python = {"steps": [{"sh": "python -c 'print(1)' && bash --login -c 'pip -V' >/dev/null"}]}
    file = compose(default={"image": "made-up"})
    dropped = {
        "odd.yml": {"declared": "odd.yml"},
        "own.yml": {"own": "own.yml"},
        "docker-compose.yml": {"use": policy},
        "b-compose.yaml": {"declared": "b-compose.yaml", "use": policy},
    }
    runs = [python, python | {"use": policy}, {"steps": [{"sh": "idle3 -h"}]}]
    runs.append({"files": {"a-compose.yaml": file}, "own": "a-compose.yaml", "use": policy})
    runs += [task | {"files": {name: file}} for name, task in dropped.items()]
    plain, ruled, rare, unruled, *errors = drive("docker_tasks.py", input=json.dumps(runs))
    assert plain == ruled == "1\n"
    assert shutil.which("idle3", path=PATH) or "called idle3" in rare
    assert "dropped the policy" in unruled
    for name, error in zip(dropped, errors, strict=True):
        assert name in error and "CORDON_POLICY" in error
