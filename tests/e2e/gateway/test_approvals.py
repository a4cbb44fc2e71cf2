"""Approvals and budgets."""

import json
import os
import signal
import textwrap
import time

import pytest
from support.harness import PYTHON, network, time_to_start, wait_for
from support.servers import CLIENT, echo
from support.terminal import Terminal

ASK_TOUCH = ["--set", "commands.rules=[{argv: [touch], decision: ask}]"]
ASK_HOSTS = ["--set", "capabilities.unknown-host.decision=ask"]


def finish(request):
    out, err = request.communicate(timeout=60)
    return request.returncode, out.decode(), err.decode()


def test_nothing_runs_before_it_is_approved(op):
    op.write("build/a.o")
    box = op.sandbox()
    request = box.begin("rm", "-r", "build")
    (waiting,) = op.approvals()
    assert (waiting["run"], waiting["capability"]) == (box.id, "destructive")
    assert waiting["target"] == f"{op.workspace}/build"
    box.exec("test", "-e", "build/a.o")
    op.cordon("approve", waiting["id"])
    status, _, hint = finish(request)
    assert status == 0 and f"cordon approve {waiting['id']}" in hint
    assert not op.exists("build")
    (answer,) = box.events("approval.answer")
    assert (answer["approved"], answer["by"], answer["uid"]) == (True, "command-line", op.uid)
    assert box.events("exec.start")[-1]["seq"] > answer["seq"]


@pytest.mark.parametrize("by", ["command-line", "timeout", "withdrawn", "end"])
def test_anything_but_a_yes_is_a_no(user, by):
    box = user.sandbox(*ASK_TOUCH, "--set", f"approvals.timeout={2 if by == 'timeout' else 300}")
    request = box.begin("touch", "made")
    asked = wait_for(lambda: box.events("approval.ask"), "the question")[0]["id"]
    if by == "command-line":
        user.cordon("deny", asked)
    elif by == "withdrawn":
        request.kill()
    elif by == "end":
        box.stop()
    assert finish(request)[0] == (-signal.SIGKILL if by == "withdrawn" else 126)
    (answer,) = wait_for(lambda: box.events("approval.answer"), "the answer")
    assert (answer["approved"], answer["by"]) == (False, by)
    user.cordon("approve", asked, status=125)
    assert not user.exists("made")


def test_with_approvals_off_an_ask_is_denied_at_once(user):
    box = user.sandbox(*ASK_TOUCH, "--set", "approvals.enabled=false")
    assert "approvals.enabled" in box.exec("touch", "made", status=126).stderr


def test_the_sandbox_cannot_approve(user):
    programs = os.path.dirname(user.program)
    box = user.sandbox(
        *ASK_TOUCH, "--set", "capabilities.opaque.decision=allow", "--mount", programs
    )
    box.begin("touch", "made")
    (waiting,) = user.approvals()
    box.exec(
        "--env", f"CORDON_STATE={user.state}", user.program, "approve", waiting["id"], status=125
    )
    assert user.approvals() == [waiting]


def test_an_approval_is_used_once(user):
    box = user.sandbox(*ASK_TOUCH)
    twins = [box.begin("touch", "made") for _ in range(2)]
    first, second = user.approvals(2)
    user.cordon("approve", first["id"])
    assert "nothing waits" in user.cordon("approve", first["id"], status=125).stderr
    assert user.approvals() == [second]
    user.cordon("deny", second["id"])
    assert sorted(finish(twin)[0] for twin in twins) == [0, 126]


CHANGES = {
    "nothing": "true",
    "script": "echo 'touch /tmp/other' >> a/job.sh",
    "folder": "ln -sfn b here",
    "program": "ln -sf /bin/bash bin/tool",
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_approval_is_for_exactly_what_was_shown(user, change):
    for folder in "ab":
        user.write(f"{folder}/job.sh", "echo ran\n")
    user.host("ln -s a here; mkdir bin; ln -s /bin/dash bin/tool")
    box = user.sandbox("--set", "commands.default=ask")
    request = box.begin("--cwd", "here", "--env", "A=1", f"{user.workspace}/bin/tool", "job.sh")
    (waiting,) = user.approvals()
    assert (waiting["cwd"], waiting["env"]) == (f"{user.workspace}/a", ["A=1"])
    user.host(CHANGES[change])
    user.cordon("approve", waiting["id"])
    status, out, err = finish(request)
    assert (status, out) == ((0, "ran\n") if change == "nothing" else (126, ""))
    assert ("changed after it was shown" in err) == (change != "nothing")


def test_a_request_is_shown_escaped_and_whole(user):
    box = user.sandbox(*ASK_TOUCH)
    word = "a\x1b[2K\r\u202e\u200b" + " " * 5000 + "\nthe-end"
    request = box.begin("--env", f"V={word}", "touch", word)
    (waiting,) = user.approvals()
    assert waiting["argv"] == ["touch", word]
    listing = user.cordon("approvals", text=False).stdout.decode()
    user.cordon("deny", waiting["id"])
    log = user.cordon("logs", box.id, text=False).stdout.decode()
    for shown in [listing, log, finish(request)[2]]:
        assert not set(shown) & set("\x1b\r\u202e\u200b") and "\nthe-end" not in shown
    assert listing.count("the-end") >= 2 and "the-end" in log


@pytest.mark.parametrize("status", [0, 1])
def test_a_program_outside_can_decide(user, status):
    seen = user.home / "seen"
    decider = user.write(user.home / "decide", f"#!/bin/sh\ncat > {seen}; exit {status}\n", 0o755)
    box = user.sandbox(*ASK_TOUCH, "--set", f"approvals.command=[{decider}]")
    box.exec("touch", "made", status=126 * status)
    assert json.loads(seen.read_text())["argv"] == ["touch", "made"]
    assert box.events("approval.answer")[0]["by"] == "approvals.command"
    assert user.exists("made") == (status == 0)


def test_a_deciding_program_that_the_sandbox_could_write_is_refused(user):
    decider = user.write("decide", "#!/bin/sh\nexit 1\n", 0o755)
    flags = ["--trust", "reviewed", "--set", f"approvals.command=[{decider}]"]
    assert "approvals.command" in user.cordon("start", *flags, status=125).stderr


@pytest.mark.parametrize("command", ["run", "exec"])
@pytest.mark.parametrize("answer", ["y", ""])
def test_the_terminal_is_asked(user, command, answer):
    words = ["exec", user.sandbox(*ASK_TOUCH).id] if command == "exec" else ["run", *ASK_TOUCH]
    terminal = Terminal(user, user.program, *words, "touch", "made")
    terminal.expect("touch made")
    terminal.expect("[y/N] ")
    terminal.type(answer + "\n")
    assert terminal.finish() == (0 if answer else 126)
    assert user.exists("made") == bool(answer)
    assert user.events(event="approval.answer")[0]["by"] == "terminal"


def test_run_obeys_only_the_operators_rules(user):
    user.folder("build")
    user.run("rm", "-r", "build")
    result = user.result("--set", "commands.rules=[{argv: [rm], decision: deny}]", "env", "rm", "x")
    assert result["outcome"] == "denied"


def dial(port):
    return CLIENT + textwrap.dedent(f"""
        status, s = connect("a.example:{port}")
        print("status", status)
    """)


def test_an_unknown_host_is_held_while_a_person_decides(user, serve):
    server = serve(echo)
    box = user.sandbox(*network(), *ASK_HOSTS)
    for verb, status, clients in [("deny", 403, 0), ("approve", 200, 1), ("deny", 403, 1)]:
        before = server.clients
        request = box.begin(PYTHON, "-c", dial(server.port))
        (waiting,) = user.approvals()
        assert waiting["capability"] == "unknown-host"
        assert waiting["target"] == f"a.example:{server.port}" and server.clients == before
        user.cordon(verb, waiting["id"])
        assert finish(request)[1] == f"status {status}\n"
        wait_for(lambda clients=clients: server.clients == clients, "the server's count")


def test_a_host_that_is_approved_after_its_until_is_denied(user, serve):
    server, end = serve(echo), time_to_start(user) + int(time.time()) + 8
    until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(end))
    box = user.sandbox(*network(), *ASK_HOSTS, "--set", f"capabilities.unknown-host.until={until}")
    request = box.begin(PYTHON, "-c", dial(server.port))
    (waiting,) = user.approvals()
    wait_for(lambda: time.time() > end, "the grant to run out")
    user.cordon("approve", waiting["id"])
    assert finish(request)[1] == "status 403\n" and server.clients == 0


def shop(op, *flags, **budget):
    """A sandbox with a `refund` program that writes its amount to the file `paid`."""
    tools = op.folder(op.top / "tools")
    op.write(tools / "refund", '#!/bin/sh\necho "$1" >> paid; sleep "${2:-0}"\n', 0o755)
    op.write("paid")
    return op.sandbox(
        *("--mount", f"{tools}:/opt/tools", "--env", "PATH=/opt/tools:/usr/bin:/bin"),
        *("--set", "commands.rules=[{argv: [refund], capability: refund, amount: {arg: 1}}]"),
        *("--set", "capabilities.refund=" + json.dumps({"decision": "allow"} | budget)),
        *flags,
    )


def test_five_refunds_pass_and_the_sixth_is_denied(user):
    box = shop(user, max_each=50, max_total=100)
    assert "max_each" in box.exec("refund", "50.01", status=126).stderr
    for _ in range(5):
        box.exec("refund", "20")
    assert "max_total" in box.exec("refund", "20", status=126).stderr
    box.sh("env refund 0.000000001", status=126)
    assert user.read("paid") == "20\n" * 5


@pytest.mark.parametrize(("total", "passed"), [(100, 5), (20, 1)])
def test_raced_refunds_never_pass_the_budget(user, total, passed):
    box = shop(user, max_each=50, max_total=total)
    requests = [box.begin("refund", "20", "0.3") for _ in range(20)]
    assert sorted(finish(r)[0] for r in requests) == [0] * passed + [126] * (20 - passed)
    assert user.read("paid") == "20\n" * passed


def test_sums_are_exact_and_odd_amounts_are_refused(user):
    box = shop(user, max_total=0.3)
    for amount in ["-20", "1e-3", "NaN", "0x1", "", "0,1"]:
        box.exec("refund", amount, status=126)
    box.exec("refund", "0.1")
    box.exec("refund", "0.2")
    assert user.read("paid") == "0.1\n0.2\n"


def test_a_caller_that_hangs_up_is_still_charged(user):
    box = shop(user, max_total=20)
    request = box.begin("refund", "20", "60")
    wait_for(lambda: user.read("paid"), "the refund")
    request.kill()
    wait_for(lambda: box.events("exec.end"), "its end")
    box.exec("refund", "1", status=126)


def test_a_question_reserves_its_amount_until_it_is_denied(user):
    box = shop(user, decision="ask", max_total=20)
    request = box.begin("refund", "20")
    (waiting,) = user.approvals()
    assert waiting["amount"] == "20"
    box.exec("refund", "1", status=126)
    user.cordon("deny", waiting["id"])
    finish(request)
    request = box.begin("refund", "20")
    user.cordon("approve", user.approvals()[0]["id"])
    assert finish(request)[0] == 0


@pytest.mark.direct
def test_a_request_that_is_refused_is_not_charged(user):
    box = shop(user, max_total=20)
    moved = user.workspace.rename(user.top / "moved")
    assert "cannot guard" in box.exec("refund", "20", status=125, cwd="/").stderr
    moved.rename(user.workspace)
    box.exec("refund", "20")
    box.exec("refund", "20", status=126)


def test_a_command_that_is_not_found_is_not_charged(user):
    box = shop(user, max_total=20)
    box.exec("./refund", "20", status=127)
    box.exec("refund", "15")
    assert "spent so far: 15, in 1 use" in box.exec("refund", "20", status=126).stderr


def test_a_question_that_is_withdrawn_is_not_charged(user):
    box = shop(user, decision="ask", max_total=20)
    request = box.begin("refund", "20")
    user.approvals()
    request.kill()
    wait_for(lambda: box.events("approval.answer"), "the withdrawal")
    request = box.begin("refund", "20")
    user.cordon("approve", user.approvals()[0]["id"])
    assert finish(request)[0] == 0
    box.exec("refund", "1", status=126)


def test_a_wait_is_explained_and_a_backslash_differs_from_an_escape(user):
    box = user.sandbox(*ASK_TOUCH)
    request = box.begin("python3", "-c", "a\\nb", "a\nb", "\\\n")
    (waiting,) = user.approvals()
    command = r"python3 -c 'a\nb' $'a\nb' $'\\\n'"
    assert command in user.cordon("approvals").stdout
    user.cordon("deny", waiting["id"])
    hint = f"`{command}` waits for approval, since cordon cannot see what python3 would do"
    assert hint in finish(request)[2]
