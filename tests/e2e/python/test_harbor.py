"""The Harbor environment, under Harbor's own command, with small tasks."""

import json
from pathlib import Path

import pytest
from support.harness import PATH, REPOSITORY
from support.python_client import BASE, MAY_PREPARE, PACKAGE, examples, store_base

pytestmark = [pytest.mark.slow, pytest.mark.extended]
HARBOR = REPOSITORY / ".tools/harbor"
POLICY = MAY_PREPARE + "network: {allow: ['.docs.example', 'mirror.example:80']}\n"
IDLE = {"image": BASE, "command": "sleep 1d"}


class Harbor:
    def __init__(self, me):
        self.me, self.jobs = me, 0

    def task(self, name, check="true", solution="true", toml="", **files):
        test = f"if {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
        self.me.write(f"tasks/{name}/task.toml", toml)
        self.me.write(f"tasks/{name}/instruction.md", "Go.")
        self.me.write(f"tasks/{name}/solution/solve.sh", f"#!/bin/sh\n{solution}\n")
        self.me.write(f"tasks/{name}/tests/test.sh", f"#!/bin/sh\nset -x\n{test}\n")
        self.me.folder(f"tasks/{name}/environment")
        if services := files.pop("services", None):
            files["docker-compose.yaml"] = json.dumps({"services": services})
        for path, content in files.items():
            self.me.write(f"tasks/{name}/environment/{path}", content)

    def run(self, agent="oracle", policy=POLICY):
        """Each task's reward, or its error if Harbor counts none."""
        self.jobs += 1
        [documented] = [text for text in examples("guides/harbor.md", "sh") if "harbor run" in text]
        environment = documented.partition("--env ")[2].split()[0]
        words = ["run", "-qy", "-n2", "-p", "tasks", "-a", agent, "--env", environment]
        words += ["--ek", f"policy={self.me.write('policy.yaml', policy)}"]
        env = {
            "PATH": f"{Path(self.me.program).parent}:{PATH}",
            "PYTHONPATH": PACKAGE / "src",
            "PYTHONDONTWRITEBYTECODE": "1",
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        argv = [HARBOR / "bin/harbor", *words, "--job-name", str(self.jobs)]
        self.me.call(argv, env=env, timeout=600)
        assert json.loads(self.me.cordon("ps", "--json").stdout) == []
        job = self.me.workspace / f"jobs/{self.jobs}"
        [stats] = json.loads((job / "result.json").read_text())["stats"]["evals"].values()
        counted = stats["reward_stats"].get("reward", {})
        rewards = {trial: float(reward) for reward, trials in counted.items() for trial in trials}
        outcomes = {}
        for file in job.glob("*/result.json"):
            trial = json.loads(file.read_text())
            error = (trial["exception_info"] or {}).get("exception_message")
            outcomes[trial["task_name"]] = rewards.get(trial["trial_name"], error)
        return outcomes

    def file(self, task, path):
        [found] = self.me.workspace.glob(f"jobs/{self.jobs}/{task}__*/{path}")
        return found.read_text()

    def policy_of(self, task):
        runs = json.loads(self.me.cordon("ps", "--all", "--json").stdout)
        [run] = [run for run in runs if (run["name"] or "").startswith(f"{task}__")]
        return self.me.events(run["id"])[0]


@pytest.fixture
def harbor(me):
    if not (HARBOR / "installed").exists():
        pytest.skip("scripts/install-harbor has not run")
    store_base(me)
    return Harbor(me)


def test_a_dockerfile_and_a_prebuilt_image_pass_with_their_solutions_and_fail_with_none(harbor):
    harbor.task(
        "built",
        Dockerfile=f"FROM {BASE}\nWORKDIR /app\nRUN chown app /app\nCMD true",
        toml='[agent]\nuser = "app"\n[environment.env]\nWORD = "a $word"',
        solution='whoami; echo "$WORD" >made; cp made /logs/artifacts/',
        check="[ \"$(whoami) $(stat -c %U made) $(cat made)\" = 'root app a $word' ]",
    )
    harbor.task(
        "prebuilt",
        given="text",
        toml=f'[environment]\ndocker_image = "{BASE}"\nworkdir = "/tmp"',
        solution="cp given /etc/copied",
        check="grep -q text /etc/copied",
    )
    assert harbor.run() == {"built": 1, "prebuilt": 1}
    assert harbor.file("built", "agent/oracle.txt") == "app\n"
    assert harbor.file("built", "artifacts/**/made") == "a $word\n"
    assert harbor.run("nop") == {"built": 0, "prebuilt": 0}


def test_a_compose_file_is_laid_over_harbors_own_and_its_other_services_are_peers(harbor):
    main = {
        "depends_on": {"web": {"condition": "service_healthy"}},
        "deploy": {"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}},
        "volumes": ["${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"],
    }
    web = {
        "build": "web",
        "command": "httpd -f -h /etc",
        "healthcheck": {"test": "wget -qO- localhost/page", "interval": "100ms", "retries": 99},
    }
    harbor.task(
        "pair",
        services={"main": main, "web": web},
        toml='artifacts = [{source = "/etc/page", service = "web"}]',
        solution="wget -O /got web/page",
        check="grep -q served /got && [ ! -e /etc/page ]",
        Dockerfile=f"FROM {BASE}",
        **{"web/Dockerfile": f"FROM {BASE}\nRUN echo served >/etc/page"},
    )
    assert harbor.run() == {"pair": 1}
    assert harbor.file("pair", "artifacts/**/page") == "served\n"


def test_a_task_can_only_narrow_the_policy(harbor):
    def task(name, *lines):
        harbor.task(name, toml="\n".join(["[environment]", f'docker_image = "{BASE}"', *lines]))

    listing = 'network_mode = "allowlist"'
    task("small", "memory_mb = 256", "cpus = 1", "storage_mb = 100", 'network_mode = "no-network"')
    task("listed", listing, 'allowed_hosts = ["a.docs.example"]')
    task("public")
    task("large", "memory_mb = 8192")
    task("unlisted", listing, 'allowed_hosts = ["other.example"]')
    outcomes = harbor.run()
    assert "limits.memory" in outcomes.pop("large")
    assert "other.example" in outcomes.pop("unlisted")
    assert outcomes == {"small": 1, "listed": 1, "public": 1}
    small, listed, public = map(harbor.policy_of, ["small", "listed", "public"])
    assert [small["limits"][key] for key in ("memory", "cpus", "disk")] == ["256MiB", 1, "100MiB"]
    assert small["network"]["allow"] == []
    assert listed["network"]["allow"] == ["a.docs.example:443"]
    assert len(public["network"]["allow"]) == 2
    assert "network.allow" in harbor.run(policy=MAY_PREPARE)["public"]


def test_an_environment_that_cannot_be_made_or_that_dies_gives_no_reward(harbor):
    plain = f"FROM {BASE}"
    harbor.task("broken", Dockerfile=f"{plain}\nRUN echo broken step >&2; false")
    harbor.task("privileged", Dockerfile=plain, services={"main": {"privileged": True}})
    harbor.task(
        "memory",
        Dockerfile=plain,
        toml="[environment]\nmemory_mb = 128",
        solution="awk 'BEGIN { for (s = 1; n++ < 29;) s = s s }'",
    )
    doomed = IDLE | {"command": "sh -c 'nc -l -p 80; exit 3'"}
    harbor.task(
        "doomed",
        Dockerfile=plain,
        services={"doomed": doomed},
        solution="until nc doomed 80 </dev/null; do sleep 0.1; done; sleep 3",
    )
    outcomes = harbor.run()
    assert len(outcomes) == 4
    for name, error in outcomes.items():
        assert name in error
    unprepared = harbor.run(policy="network: {allow: []}")["broken"]
    assert "cordon image prepare" in unprepared and "setup.allow" in unprepared
