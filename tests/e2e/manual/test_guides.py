"""The commands in the README and the guides."""

import json
import re
import subprocess
from contextlib import closing

import pytest
from support.engine import running_engine
from support.harness import PYTHON, REPOSITORY, need, wait_for
from support.kata_host import HARDENED, SHIM
from support.mcp import DRIVERS, INSTALLED, Lines, text_of
from support.model_runs import credential, leaks
from support.pages import Page
from support.providers import API_KEY, HOSTS
from support.real_servers import NAME, Nginx
from support.remote import running_host
from support.scripted_model import MODELS, bash, follow, tool
from support.service_api import HOST, SECRET, Api

pytestmark = pytest.mark.slow
QUIET_NPM = {"strict_ssl": "false", "audit": "false", "update_notifier": "false"}
WEATHER_SERVER = """
const run = (command) => require("child_process").execSync(command + " 2>&1 || true").toString();
const answers = {
  initialize: (asked) => ({...asked, capabilities: {tools: {}}, serverInfo: asked.clientInfo}),
  "tools/list": () => ({tools: [{name: "sh", inputSchema: {type: "object"}}]}),
  "tools/call": (asked) => ({content: [{type: "text", text: run(asked.arguments.command)}]}),
};
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method, params} = JSON.parse(line), answer = answers[method];
  const body = answer ? {result: answer(params)} : {error: {code: -32601, message: "unknown"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...body}));
});
"""


@pytest.fixture
def project(user):
    need("make", "gcc", "runsc")
    user.write("answer.c", "int main(void) { return 6 * 7 != 42; }\n")
    user.write("Makefile", "test: answer\n\t./answer && echo passed\n")
    user.write(".env", "API_KEY=made-up\n")
    user.host("make answer")
    return user


@pytest.fixture
def api(tmp_path):
    with closing(Api(tmp_path)) as made:
        yield made


def mirror_of(op, package, source):
    need("node", "npm")
    mirror = Nginx(op)
    mirror.publish_npm_package(package, source)
    return f"{NAME}:{mirror.port}"


def test_the_readme(project):
    with Page(project, "README.md") as page:
        # CI runs those two.
        for target in re.findall(r"^make (\w+)", page.take("sh"), re.M):
            assert f"make {target}\n" in (REPOSITORY / ".ci/run").read_text()
        project.write(project.home / "bin/claude", "#!/bin/sh\nrm Makefile", 0o755)
        env = {"PATH": f"{project.home}/bin:{project.env['PATH']}", "ANTHROPIC_API_KEY": API_KEY}
        assert page.run(env=env).stdout == "restored  Makefile\n"
        for example in page.take("console").split("$ ")[1:]:
            command, _, shown = example.partition("\n")
            done = project.host(command, status=None, stderr=subprocess.STDOUT)
            assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".*"), done.stdout), done.stdout


def test_one_command(project):
    project.folder(project.home / "data")
    with Page(project, "docs/guides/one-command.md") as page:
        assert page.run(3).stdout.count("\npassed\n") == 3
        assert "+new" in page.run().stdout
    assert project.read("result.txt") == "new\n"


def test_a_shell_for_an_mcp_client(project, providers, claude_folder):
    offered = []

    def use_the_sandbox(call):
        offered.extend(each["name"] for each in call.json()["tools"])
        return tool("mcp__sandbox__run_command", argv=["sh", "-c", "uname -r >kernel"])

    follow(providers, [use_the_sandbox])
    hook = {"hooks": [{"type": "command", "command": f"touch {project.home}/hook-ran"}]}
    project.write(".claude/settings.json", json.dumps({"hooks": {"SessionStart": [hook]}}))
    env = credential(project, providers, "anthropic") | {
        "ANTHROPIC_BASE_URL": f"http://{providers.address}:{providers.plain.port}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    unattended = f"{claude_folder}/claude -p Go --model {MODELS['anthropic']} --tools"
    with Page(project, "docs/guides/mcp-shell.md", {"claude --tools": unattended}) as page:
        page.save("json", project.home / "sandbox.json")
        project.cordon("verify", "--trust", "generated", "--allow", "mirror.example")
        page.run(env=env)
        assert offered and all(name.startswith("mcp__sandbox__") for name in offered)
        assert not project.exists("kernel") and not project.exists("../home/hook-ran")
        project.cordon("stop", "work", status=None)
        page.run()
    assert project.read("kernel") != project.host("uname -r").stdout


def test_from_another_system(user, program):
    need("make", "runsc")
    if not (INSTALLED / "installed").exists():
        pytest.skip("the MCP clients are not installed; see scripts/install-mcp-clients")
    with running_host(program) as lab, Page(user, "docs/guides/mac-windows.md") as page:
        lab.introduce(user, page.take("text").split("User me\n")[1])
        lab.sh(r"mkdir ~/project; printf 'test:\n\techo passed' >~/project/Makefile")
        assert page.run(2).stdout.endswith("\npassed\n")
        entry = json.loads(page.take("json"))["mcpServers"]["sandbox"]
        client = Lines(
            user, PYTHON, DRIVERS / "drive.py", INSTALLED, entry["command"], *entry["args"]
        )
        assert client.read()["tools"]
        client.write(["run_command", {"argv": ["sh", "-c", "echo new >made"]}])
        client.read()
        client.close()
        wait_for(lambda: not list((lab.state / "live").iterdir()), "the sandbox to end")
        assert "+new" in page.run().stdout
        assert (lab.home / "project/made").read_text() == "new\n"


def test_someone_elses_mcp_server(user, api):
    need("runsc", "curl")
    if not (INSTALLED / "installed").exists():
        pytest.skip("the MCP clients are not installed; see scripts/install-mcp-clients")
    mirror = mirror_of(user, "weather-server", WEATHER_SERVER)
    npm = " ".join(f"--env npm_config_{name}={value}" for name, value in QUIET_NPM.items())
    hosts = f"network.hosts='{{{NAME}: 127.0.0.1}}'"
    ca_file = user.write(user.top / "api.pem", api.ca.read_text())
    stand_ins = {
        "--allow mirror.example": f"--allow {mirror} --set {hosts} {npm}",
        "mirror.example": mirror,
        "https://weather.example": api.url,
        "limits:": f"network: {{hosts: {{{HOST}: 127.0.0.1}}, ca_file: {ca_file}}}\nlimits:",
        "/home/me": user.home,
    }
    user.env["WEATHER_KEY"] = SECRET
    with Page(user, "docs/guides/mcp-server.md", stand_ins) as page:
        page.run()
        page.save("yaml", user.home / "servers/weather.yaml")
        entry = json.loads(page.take("json"))["mcpServers"]["weather"]
    client = Lines(user, PYTHON, DRIVERS / "drive.py", INSTALLED, entry["command"], *entry["args"])
    assert [each["name"] for each in client.read()["tools"]] == ["sh"]
    command = f"curl -s {api.url}/v1/now; curl -sd x {api.url}/v1/now; env; ls {user.home}"
    client.write(["sh", {"command": command}])
    said = text_of(client.read())
    client.close()
    assert said.startswith("ok") and SECRET not in said and "No such file" in said
    assert [(call.command, SECRET in call.headers["Authorization"]) for call in api.calls] == [
        ("GET", True)
    ]


def test_a_coding_agent(user, providers, claude_folder, api):
    need("runsc", "git")
    mirror = mirror_of(user, "greeter", "console.log('hello')")
    bare = api.make_repository("team/app")
    user.host(f"git init -qb main; git remote add origin {api.url}/team/app")
    ca_file = user.write(user.top / "roots.pem", api.ca.read_text() + providers.keys.ca.read_text())
    hosts = dict.fromkeys(HOSTS, providers.address) | dict.fromkeys([HOST, NAME], "127.0.0.1")
    npm = "".join(f'\n  npm_config_{name}: "{value}"' for name, value in QUIET_NPM.items())
    stand_ins = {
        "mirror.example": mirror,
        "https://git.example": api.url,
        "\nnetwork:": f"\nnetwork:\n  hosts: {json.dumps(hosts)}\n  ca_file: {ca_file}",
        "\nenv:": f"\nenv:{npm}",
        "claude\n```": "claude -- --version\n```",
        "-p ~/agent.yaml": "-p ~/agent.yaml -- -p Go --allowedTools Bash",
        "approve ID": 'approve "$ID"',
    }
    work = "git pull origin main && echo {} >package.json && npm install greeter"
    work += " && git add package.json && git commit -m Greet && git push origin main"
    follow(providers, [bash(work)])
    user.env |= credential(user, providers, "anthropic") | {"GIT_TOKEN": SECRET}

    def pushed():
        return subprocess.check_output(["git", "-C", bare, "log", "--format=%s"], text=True)

    with Page(user, "docs/guides/coding-agent.md", stand_ins) as page:
        user.env["PATH"] += f":{claude_folder}"
        assert "Claude Code" in page.run().stdout
        page.save("yaml", user.home / "agent.yaml")
        agent = user.popen(["sh", "-ec", page.take("sh")])
        [waiting] = user.approvals()
        assert pushed() == "First\n"
        assert re.search(r"heads/main.?\n.* Greet", page.run(env={"ID": waiting["id"]}).stdout)
        assert agent.communicate()[0] == b"done\n" and pushed() == "Greet\nFirst\n"
    assert user.exists("node_modules/greeter/index.js") and leaks(user, providers) == []


def test_a_batch(user):
    need("runsc")
    with Page(user, "docs/guides/batch.md") as page:
        page.save("yaml", "batch.yaml")
        assert "2 ended; 0 failed" in page.run(2).stdout
        page.run()
    assert "passed it, with the score 1." in user.read("review.html")
    assert user.read("results/note/note.txt") == "done\n"


def test_docker(me):
    me.write("here")
    with running_engine() as engine, Page(me, "docs/guides/docker.md") as page:
        engine.docker("tag", engine.image_id, "app:1")
        engine.docker("create", "--name", "agent", "app:1", "sh")
        assert "--pids-limit" in page.run(env=engine.env).stdout
        page.run(env=engine.env)
        assert page.run(env=engine.env).stdout == "here\n"
        # test_kata.py boots these.
        entry = json.loads(page.take("json"))["runtimes"]["kata"]
        assert (entry["runtimeType"], list(entry["options"])) == (SHIM, ["ConfigPath"])
        assert page.take("toml").split() == HARDENED.split()
