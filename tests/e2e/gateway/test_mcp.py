"""`cordon mcp`, through the official clients and line by line."""

import base64
import json

import jsonschema
import pytest
from support.harness import IS_ROOT, marker, sleepers, wait_for
from support.mcp import Lines, Official, Server, text_of
from support.model_runs import credential
from support.scripted_model import MODELS, follow, results_shown, tool


@pytest.mark.parametrize("language", ["node", "python"])
def test_an_official_client_edits_builds_and_tests(me, language):
    me.write("add.c", "int add(int a, int b)\n{\n\treturn a - b\n}\n")
    me.write("Makefile", "check: add.c check.c\n\tgcc -o $@ $^\ntest: check\n\t./check\n")
    client = Official(me, language, "--staged")
    assert "add.c\t" in text_of(client.call("list_files"))
    check = "int add(int, int);\nint main(void) { return add(2, 2) != 4; }\n"
    assert not client.call("write_file", path="check.c", content=check)["isError"]

    built = client.call("run_command", argv=["make", "test"])
    assert built["isError"] and "add.c:3" in built["structuredContent"]["stderr_summary"]
    assert "return a - b\n" in text_of(client.call("read_file", path="add.c"))
    client.call("edit_file", path="add.c", old_text="- b\n", new_text="- b;\n")
    tested = client.call("run_command", steps=[["make"], ["./check"]])["structuredContent"]
    assert [step["exit_code"] for step in tested["steps"]] == [0, 1]
    client.call("edit_file", path="add.c", old_text="a - b", new_text="a + b")
    assert not client.call("run_command", argv=["make", "test"])["isError"]

    listed = text_of(client.call("list_changes"))
    assert listed == "modified add.c\nadded check\nadded check.c\n"
    client.close()
    assert client.process.returncode == 0 and "a - b" in me.read("add.c")
    me.cordon("export", "last", "add.c")
    assert "a + b;" in me.read("add.c")


@pytest.mark.parametrize("language", ["node", "python"])
def test_an_official_client_waits_for_an_approval(me, language):
    me.folder("build")
    client = Official(me, language)
    first = client.call("run_command", argv=["rm", "-r", "build"], wait_seconds=1)
    pending = first["structuredContent"]
    assert not first["isError"] and pending["approval"] == me.approvals()[0]["id"]
    assert f"cordon approve {pending['approval']}" in first["progress"][0]
    me.cordon("approve", pending["approval"])
    assert client.call("wait", id=pending["pending"])["structuredContent"]["outcome"] == "ok"
    assert not me.exists("build")


@pytest.mark.slow
@pytest.mark.extended
def test_an_unanswered_call_returns_before_the_clients_own_timeout(me):
    client = Official(me, "node")
    result = client.call("run_command", argv=["git", "push", "origin"], wait_seconds=600)
    assert result["structuredContent"]["outcome"] == "pending" and len(result["progress"]) > 5


def test_the_tools_say_what_they_do_and_what_is_allowed(user):
    rules = "commands.rules=[{argv: [refund], capability: refund, amount: {arg: 1}}]"
    flags = ["--allow", "a.example", "--env", "API_KEY=made-up-value", "--set", rules]
    server = Server(user, "--staged", *flags, "--set", "capabilities.refund.max_total=100")
    tools = server.tools()
    reading = {name for name, tool in tools.items() if tool["annotations"]["readOnlyHint"]}
    assert reading == {"read_file", "list_files", "list_changes", "wait"}
    assert set(tools) - reading == {"run_command", "write_file", "edit_file", "cancel"}
    for listed in tools.values():
        jsonschema.Draft202012Validator.check_schema(listed["inputSchema"])
    told = tools["run_command"]["description"]
    for fact in ["It is staged", "a.example:443", "`refund`", "100 in all", str(user.workspace)]:
        assert fact in told
    assert "made-up" not in json.dumps(tools)
    plain = Server(user).tools()["run_command"]
    assert "interpreters" in told and "interpreters" not in plain["description"]
    assert "not staged" in plain["description"] and "no network" in plain["description"]
    assert tools["run_command"]["annotations"]["openWorldHint"]
    assert not plain["annotations"]["openWorldHint"]


def test_a_client_of_2026_07_28_is_served_without_a_handshake(user):
    server = Lines(user, user.program, "mcp", "--trust", "reviewed")

    def ask(method, version="2026-07-28", capabilities={}, **params):  # noqa: B006
        meta = {"protocolVersion": version, "clientCapabilities": capabilities}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": meta[key] for key in meta}
        server.write({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
        answer = server.read()
        return answer.get("result") or answer["error"]

    called = ask("tools/call", name="run_command", arguments={"argv": ["echo", "hi"]})
    found, listed = ask("server/discover"), ask("tools/list")
    assert {result.get("resultType") for result in (called, found, listed)} == {"complete"}
    assert {(result["ttlMs"], result["cacheScope"]) for result in (found, listed)} == {
        (0, "private")
    }
    assert found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "cordon"
    refused = ask(
        "tools/call", "2099-01-01", name="run_command", arguments={"argv": ["touch", "a"]}
    )
    assert refused["code"] == -32022 and "2026-07-28" in found["supportedVersions"]
    assert refused["data"] == {"supported": found["supportedVersions"], "requested": "2099-01-01"}
    assert ask("tools/list", capabilities=None)["code"] == -32602


@pytest.mark.slow
def test_claude_code_shows_the_model_a_short_result_without_escapes(user, providers, claude_folder):
    if not IS_ROOT:
        pytest.skip("needs root, to give the client its own /etc/hosts")
    user.lent_files["/etc/hosts"] = user.write("../hosts", f"{providers.address} api.anthropic.com")
    shown = []

    def end(call):
        shown.extend(results_shown(call))
        return "Done."

    argv = ["printf", r"\033[32mhi\033[0m\n"]
    follow(providers, [tool("mcp__box__run_command", argv=argv), end])
    server = {"command": user.program, "args": ["mcp", "--trust", "reviewed"]}
    env = credential(user, providers, "anthropic") | {
        "NODE_EXTRA_CA_CERTS": providers.keys.ca,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    flags = ["--model", MODELS["anthropic"], "--allowedTools", "mcp__box__run_command"]
    flags += ["--mcp-config", json.dumps({"mcpServers": {"box": server}})]
    user.call([claude_folder / "claude", "-p", "Go", *flags], env=env)
    [result] = map(json.loads, shown)
    assert json.loads(result) == {"outcome": "ok", "exit_code": 0, "stdout": "hi\n"}


def test_the_protocol_survives_bad_messages(user):
    server = Server(user)
    assert server.introduction["protocolVersion"] == "2025-06-18"
    assert server.ask("initialize", protocolVersion="3000")["result"]["protocolVersion"] < "3000"
    assert server.ask("resources/list")["error"]["code"] == -32601
    for name in ["approve", "export", ""]:
        assert server.ask("tools/call", name=name)["error"]["code"] == -32602
    for line, code in [
        (b"{", -32700),
        (b'"\xff"', -32700),
        (b'{"id": 1, "method": "ping", "method": "x"}', -32700),
        (b"[" * 100000, -32700),
        (b"[]", -32600),
        (b'{"id": {}, "method": "ping"}', -32600),
        (b'"' + b"x" * (33 << 20) + b'"', -32600),
    ]:
        server.write(line + b"\n")
        assert server.read()["error"]["code"] == code
    server.write(b'\r\n{"method": "unknown"}\n{"id": "a\\n", "method": "ping"}\r\n')
    assert server.read() == {"jsonrpc": "2.0", "id": "a\n", "result": {}}


def test_bad_arguments_are_explained_to_the_model(user):
    server = Server(user)
    for name, arguments, cause in [
        ("run_command", {}, "argv or steps"),
        ("run_command", {"argv": "touch made"}, "list of strings"),
        ("run_command", {"argv": ["touch", "made\0"]}, "NUL"),
        ("run_command", {"command": ["touch", "made"]}, "no parameter 'command'"),
        ("run_command", {"argv": ["touch", "made"], "env": {"A=B": "c"}}, "env must be"),
        ("run_command", {"argv": ["touch", "made"], "timeout_seconds": 0}, "at least"),
        ("run_command", {"argv": ["touch", "made"], "cwd": "/usr"}, "outside the workspace"),
        ("write_file", {"path": "made\0.txt", "content": ""}, "NUL"),
        ("write_file", {"path": "made"}, "needs content"),
        ("read_file", {"path": "/etc/passwd"}, "outside the workspace"),
        ("read_file", {"path": "missing"}, "No such file"),
        ("read_file", {"path": "a", "offset": 0}, "from 1 up"),
        ("list_files", {"path": ".."}, "outside the workspace"),
        ("wait", {"id": "call-9"}, "no call is pending"),
    ]:
        assert cause in server.text(name, fails=True, **arguments), arguments
    assert not user.exists("made")


def test_commands(op):
    server = Server(op)
    script = "cat; echo $A; pwd; printf '\\033[31mred\\tline\\r\\n' >&2; touch ~/x; exit 3"
    given = {"stdin": "in\0put\n", "env": {"A": "1"}, "cwd": "/tmp", "steps": None}
    result = server.call("run_command", True, argv=["sh", "-c", script], **given)
    assert text_of(result) == "input\n1\n/tmp\n[stderr]\nred\tline\n[exit code 3]\n"
    assert result["structuredContent"]["stdout"] == "in\0put\n1\n/tmp\n"
    assert result["structuredContent"]["stderr"] == "red\tline\n"
    assert result["_meta"]["cordon/result"]["stderr"] == "\033[31mred\tline\r\n"
    brief = {"outcome": "ok", "exit_code": 0, "stdout": "hi\n"}
    assert server.facts("run_command", argv=["echo", "hi"]) == brief
    step = {"outcome": "ok", "exit_code": 0, "argv": ["true"]}
    assert server.facts("run_command", steps=[["true"], ["true"]])["steps"] == [step, step]
    late = server.facts("run_command", fails=True, argv=["sleep", "60"], timeout_seconds=0.2)
    assert late["limit"] == "timeout"
    long = server.facts("run_command", argv=["sh", "-c", "seq 1000000; touch $(seq 150)"])
    assert long["truncated"] and long["stdout"].endswith("\n1000000\n")
    assert (len(long["changes"]), long["changes_omitted"]) == (100, 50)


def test_a_long_file_is_read_in_parts(user):
    user.write("wide", "x" * (1 << 20))
    user.write("binary", b"a\0b")
    content = "".join(f"line {n} é\n" for n in range(20000)) + "no newline"
    user.write("long", content)
    server, parts, offset = Server(user), [], 1
    while offset:
        part, *note = server.call("read_file", path="long", offset=offset)["content"]
        parts.append(part["text"])
        offset = note and int(note[0]["text"].split()[-1].rstrip("]"))
    assert len(parts) > 2 and "".join(parts) == content
    assert server.text("read_file", path="long", offset=3, limit=1).startswith("line 2 é\n[")
    assert "20001 lines" in server.text("read_file", path="long", offset=30000)
    assert "is cut" in server.text("read_file", path="wide")
    assert "binary" in server.text("read_file", fails=True, path="binary")


def test_an_edit_changes_only_what_it_names(user):
    cases = [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"\xef\xbb\xbfcaf\xe9 = 1", "1", "2", b"\xef\xbb\xbfcaf\xe9 = 2"),
        (b"all", "all", "", b""),
        (b"aaa", "aa", "b", None),
        (b"a", "b", "c", None),
        (b"a", "", "c", None),
    ]
    files = [user.write(f"file{number}", case[0], 0o755) for number, case in enumerate(cases)]
    server = Server(user)
    for file, (_, old, new, after) in zip(files, cases, strict=True):
        server.call("edit_file", after is None, path=file.name, old_text=old, new_text=new)
    user.catch_up()
    assert [file.read_bytes() for file in files] == [
        before if after is None else after for before, _, _, after in cases
    ]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o755}


def test_edits_at_once_are_all_kept(user):
    user.write("file", "".join(f"<{n}>" for n in range(30)))
    server = Server(user)
    for n in range(30):
        path = "file" if n % 2 else f"{user.workspace}/file"
        server.begin("edit_file", path=path, old_text=f"<{n}>", new_text="x")
    assert not any(server.read()["result"]["isError"] for _ in range(30))
    server.call("edit_file", path="file", old_text="xx", new_text="y", replace_all=True)
    assert user.read("file") == "y" * 15


def test_an_image_is_read_as_an_image(user):
    image = b"\x89PNG\r\n\x1a\n\0" + bytes(range(256)) * 1000
    user.write("plot", image)
    user.write("huge.png", image * 16)
    user.write("note.gif", "GIF89a is a format\n")
    server = Server(user)
    (part,) = server.call("read_file", path="plot")["content"]
    assert (part["type"], part["mimeType"]) == ("image", "image/png")
    assert base64.b64decode(part["data"]) == image
    assert "shrinks it" in server.text("read_file", fails=True, path="huge.png")
    assert server.text("read_file", path="note.gif") == "GIF89a is a format\n"


@pytest.mark.direct
def test_files_have_the_workloads_permissions(op):
    op.write(".env", "KEY=made-up")
    op.write(".envrc", "as it was")
    server = Server(op, "--set", "commands.builtin=false")
    assert "made-up" not in server.text("read_file", fails=True, path=".env")
    assert ".env\thidden" in server.text("list_files")
    server.call("write_file", True, path=".envrc", content="changed")
    written = server.facts("write_file", path=".vscode/tasks.json", content="{}")
    assert written["changes"][0]["held"] and not op.exists(".vscode/tasks.json")


@pytest.mark.parametrize("mode", ["direct", "staged"])
def test_changes_add_up(op, mode):
    op.write("old")
    op.write("kept")
    server = Server(op, f"--{mode}")
    assert server.text("list_changes") == "no changes\n"
    server.call("run_command", argv=["sh", "-c", "touch new brief; echo 1 > kept"])
    server.call("run_command", argv=["sh", "-c", "rm old brief; echo 1 > new"])
    assert server.text("list_changes") == "modified kept\nadded new\ndeleted old\n"
    listed = server.facts("list_changes")
    assert listed["staged"] == (mode == "staged")
    assert json.loads(op.cordon("diff", "last", "--json").stdout) == listed["changes"]


@pytest.mark.parametrize("way", ["notification", "tool"])
def test_cancelling_kills_the_command(op, way):
    server, doomed = Server(op), marker()
    argv = ["sh", "-c", f"echo so far; setsid sleep {doomed}"]
    number = server.begin("run_command", argv=argv, wait_seconds=0 if way == "tool" else 45)
    wait_for(lambda: sleepers(doomed), "the command")
    if way == "tool":
        pending = server.read()["result"]["structuredContent"]["pending"]
        assert server.facts("wait", id=pending, wait_seconds=0.5)["stdout"] == "so far\n"
        server.call("cancel", id=pending)
    else:
        server.write({"method": "notifications/cancelled", "params": {"requestId": number}})
    wait_for(lambda: not sleepers(doomed), "its end")
    server.call("run_command", argv=["true"])


def test_cancelling_withdraws_a_question(user):
    server = Server(user)
    number = server.begin("run_command", argv=["git", "push", "origin"])
    user.approvals()
    server.write({"method": "notifications/cancelled", "params": {"requestId": number}})
    assert wait_for(lambda: user.events(event="approval.answer"))[0]["by"] == "withdrawn"


def test_results_that_nobody_fetches_do_not_block_new_calls(user):
    server = Server(user)
    for _ in range(15):
        # On a slow machine, the calls that still run would reach the limit by themselves.
        assert server.facts("run_command", argv=["true"])["outcome"] == "ok"
        for _ in range(20):
            last = server.facts("run_command", argv=["true"], wait_seconds=0)
    assert "pending" not in last or server.facts("wait", id=last["pending"])["outcome"] == "ok"


@pytest.mark.parametrize("end", ["close", "kill"])
def test_the_sandbox_ends_with_its_client(op, end):
    server, doomed = Server(op), marker()
    server.begin("run_command", argv=["sleep", doomed])
    wait_for(lambda: sleepers(doomed), "the command")
    if end == "kill":
        server.process.kill()
    server.close()
    assert not sleepers(doomed) and op.stored_result()["cleanup"] == "complete"
    assert op.events()[0]["limits"]["timeout"] in ("24h", "1d")


def test_once_the_sandbox_has_ended_nothing_runs(op):
    server = Server(op, "--timeout", "1")
    wait_for(lambda: (op.run_folder() / "result.json").exists(), "the end")
    assert "limits.timeout" in server.text("run_command", fails=True, argv=["touch", "made"])
    server.close()
    assert server.process.returncode == 124 and not op.exists("made")


def test_a_file_in_the_home_and_a_read_past_its_end(user):
    server = Server(user)
    server.call("write_file", path="~/z", content="a\nb\n")
    assert server.text("read_file", path="/home/sandbox/z") == "a\nb\n"
    assert "offset 3 is past the end" in server.text("read_file", path="~/z", offset=3)
