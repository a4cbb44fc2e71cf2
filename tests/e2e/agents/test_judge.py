"""`agent.judge`: what it gets, what the agent never does, and what its verdict means."""

import json
import os
import signal

import pytest
from support.harness import PYTHON, marker, sleepers, wait_for
from support.images import store, system
from support.scripted_model import agent, shell_agent

JUDGE = {"judge": {"artifacts": ["out/answer"], "argv": ["sh", "check.sh"]}}
COMPARE = ["cmp", "-s", "out.txt", "expected.txt"]


def judged(op, script, status=None, **judge):
    return agent(op, *shell_agent(op, script, agent={"judge": judge}), "Go", status=status)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 42 >out/answer", None),
        ("echo 41 >out/answer; echo true >check.sh", "sh did not pass"),
        ("echo 41 >out/answer; echo 41 >wanted", "sh did not pass"),
        ("ln -s ../wanted out/answer", "not a plain"),
        ("rmdir out; mkdir b; echo 42 >b/answer; ln -s b out", "left no out/answer"),
        ("true", "left no out/answer"),
    ],
)
def test_the_judge_gets_the_originals_and_the_artifacts_alone(user, script, reason):
    user.write("check.sh", "cmp -s out/answer wanted")
    user.write("wanted", "42\n")
    flags = shell_agent(user, f"mkdir out; {script}", agent=JUDGE)
    result = agent(user, *flags, "Go", status=1 if reason else 0)
    assert result["judge"]["passed"] == (not reason) and (reason or "") in (result["reason"] or "")
    stored = user.stored_result()
    assert [stored[key] for key in ("id", "outcome", "judge", "audit_head")] == [
        result["id"],
        "failed" if reason else "ok",
        result["judge"],
        result["audit_head"],
    ]
    user.cordon("logs", "last", "--verify")
    assert not user.exists("out")


def test_the_judge_works_after_an_empty_workspace_and_has_no_network(op, serve):
    server = serve(lambda connection: None)
    check = f"test $(cat /workspace/a) = 42 && ! curl -s localhost:{server.port}"
    keys = {"judge": {"artifacts": ["a"], "argv": ["sh", "-c", check]}}
    keys["scope"] = {"targets": ["localhost"]}
    flags = shell_agent(op, "echo 42 >a", agent=keys, workspace={"mode": "empty"})
    flags += ["--allow", f"localhost:{server.port}"]
    assert agent(op, *flags, "Go")["judge"]["passed"] and not server.clients
    op.cordon("export", "last", "--to", op.top / "got")
    assert (op.top / "got/a").read_text() == "42\n"
    op.cordon("export", "last", ".", "--drop")
    op.cordon("keep", "--release", "last")
    wait_for(lambda: op.cordon("gc", "--older-than", "1s") and not os.listdir(op.state / "blanks"))


def test_a_run_whose_judge_is_cut_short_is_not_ok(user):
    seconds = marker()
    judge = {"judge": {"artifacts": ["a"], "argv": ["sleep", seconds]}}
    flags = shell_agent(user, "touch a", agent=judge)
    process = user.popen([user.program, "agent", *flags, "Go"])
    wait_for(lambda: sleepers(seconds))
    process.kill()
    wait_for(lambda: not sleepers(seconds))
    assert user.stored_result()["outcome"] == "failed"


def test_a_run_that_is_stopped_is_not_judged_and_export_comes_later(user):
    flags = shell_agent(user, "echo ready; sleep 300", agent=JUDGE)
    assert "--export" in agent(user, *flags, "--export", "Go", status=125)["reason"]
    process = user.popen([user.program, "agent", *flags, "Go"])
    assert process.stdout.readline() == b"> ready\n"
    process.send_signal(signal.SIGTERM)
    process.wait(30)
    assert user.stored_result()["outcome"] == "stopped" and "judge" not in user.stored_result()


@pytest.mark.parametrize("place", ["../hidden", "hidden"], ids=["outside", "in the workspace"])
def test_only_the_judge_has_its_files(op, place):
    files = str(op.write(f"{place}/expected.txt", "42\n").parent.resolve())
    judge = {"files": files, "artifacts": ["out.txt"], "argv": COMPARE}
    assert judged(op, "echo 42 >out.txt", **judge)["cause"] is None
    # After a judge has run, so that nothing of its copy may have been kept for the next agent.
    cheat = f"cat expected.txt {files}/expected.txt $(find . -name expected.txt) >out.txt || true"
    assert judged(op, cheat, **judge)["cause"] == "work"
    assert judged(op, "echo 41 | tee out.txt >expected.txt", **judge, changes=True)["cause"]
    assert not op.exists("expected.txt")


@pytest.mark.parametrize(
    "script",
    [
        "ln -s expected.txt out.txt",
        "ln -s $PWD/expected.txt out.txt",
        "ln -s . here; ln -s here/here/expected.txt out.txt",
    ],
)
def test_a_link_to_the_judges_files_is_no_answer(user, script):
    files = str(user.write("../hidden/expected.txt", "42\n").parent)
    result = judged(user, script, files=files, changes=True, argv=COMPARE)
    assert result["cause"] == "work" and "link to the judge's own files" in result["reason"]


def test_a_link_that_leaves_the_workspace_does_not_reach_the_judge(user):
    files = str(user.write("../hidden/expected.txt", "42\n").parent)
    script = "ln -s /proc/self/cwd/expected.txt out.txt"
    assert judged(user, script, files=files, changes=True, argv=COMPARE)["cause"] == "work"


def test_the_judges_files_cannot_be_shown_to_the_agent(user):
    files = user.write("../above/hidden/expected.txt", "42\n").parent.resolve()
    user.write("../above/a", "open\n")
    judge = {"judge": {"files": str(files), "changes": True, "argv": COMPARE}}
    flags = shell_agent(user, f"cat {files.parent}/a {files}/expected.txt", agent=judge)
    assert "judge" in agent(user, *flags, "--mount", files, "Go", status=125)["reason"]
    above = agent(user, *flags, "--mount", files.parent, "Go", status=1)
    assert above["stdout"] == "open\n"
    peers = {
        "db": {
            "image": store(user, system()),
            "writable": False,
            "argv": ["sh"],
            "mounts": [{"path": str(files.parent)}],
        }
    }
    with_peer = agent(user, *flags, "--set", f"peers={json.dumps(peers)}", "Go", status=125)
    assert "the peer db would see" in with_peer["reason"]
    public = judged(user, "true", 125, files="/usr/share/misc", changes=True, argv=COMPARE)
    assert "for the judge alone" in public["reason"]

    user.write("tracked/expected.txt", "42\n")
    user.host("git init -q; git add .; git commit -qm First")
    tracked = judged(user, "true", 125, files="work/tracked", changes=True, argv=COMPARE)
    assert "git" in tracked["reason"]
    absent = judged(user, "true", 125, files="absent", changes=True, argv=COMPARE)
    assert absent["cause"] == "judge" and "agent.judge.files" in absent["reason"]


def test_a_patch_is_put_to_hidden_tests_and_gets_a_score(user):
    user.write("calc.py", "def add(a, b): return a - b\n")
    user.write("old.py")
    user.write("tests/check.py", "print(1)\n")
    check = "import calc, os; assert not os.path.exists('old.py') and not os.path.exists('.envrc')"
    user.write("../hidden/tests/check.py", f"{check}\nprint('adds'); print(calc.add(0.25, 0.5))")
    script = "sed -i s/-/+/ calc.py; rm old.py; touch .envrc; echo 'print(9)' >tests/check.py"
    judge = {"files": "hidden", "changes": True, "argv": [PYTHON, "-m", "tests.check"]}
    verdict = judged(user, script, 0, **judge)["judge"]
    assert (verdict["passed"], verdict["score"], verdict["output"]) == (True, 0.75, "adds\n0.75\n")


def test_an_artifact_may_be_a_folder(user):
    user.write("out/gone")
    script = "rm out/gone; mkdir out/deep; echo 3 >out/deep/a; touch beside"
    check = "test ! -e out/gone -a ! -e beside; cat out/deep/a"
    assert judged(user, script, artifacts=["out"], argv=["sh", "-ec", check])["judge"]["score"] == 3


def test_an_agent_cannot_rewrite_the_check(user):
    user.write("check.sh", "false")
    result = judged(user, "echo true >check.sh", changes=True, argv=["sh", "check.sh"])
    assert result["cause"] == "work" and "the judge's check" in result["reason"]


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["./absent"], "judge"),
        (["sh", "absent.sh"], "judge"),
        (["sh", "-c", "no-such-program"], "judge"),
        ([PYTHON, "absent.py"], "judge"),
        ([PYTHON, "-m", "absent"], "judge"),
        (["sh", "-c", "./solution"], "work"),
        (["sh", "-c", "echo 0.5; exit 1"], "work"),
    ],
    ids=json.dumps,
)
def test_a_broken_judge_is_no_wrong_answer(user, argv, cause):
    result = judged(user, "touch a", 1, changes=True, argv=argv)
    assert (result["outcome"], result["cause"]) == ("failed", cause), result["reason"]
    assert user.stored_result()["cause"] == cause


@pytest.mark.parametrize(
    "argv",
    [[PYTHON, "-u", "absent.py"], ["bash", "-e", "-x", "absent"], [PYTHON, "-Bu", "-m", "ab"]],
)
def test_a_missing_check_is_known_after_an_interpreters_flags(user, argv):
    assert judged(user, "true", changes=True, argv=argv)["cause"] == "judge"


def test_the_judge_has_its_own_time(user):
    result = judged(user, "true", changes=True, argv=["sleep", "100"], timeout="100ms")
    assert "the time ran out after 100ms" in result["reason"]


@pytest.mark.parametrize(
    "argv",
    [
        ["sh", "-e", "check"],
        [PYTHON, "-u", "check"],
        [os.path.realpath(PYTHON), "check"],
        ["sh", "-ec", ". ./check"],
        ["sh", "link"],
    ],
)
def test_the_check_cannot_be_rewritten_however_it_is_started(user, argv):
    user.write("check", "false")
    os.symlink("check", user.workspace / "link")
    assert "the judge's check" in judged(user, "echo >check", changes=True, argv=argv)["reason"]


def test_the_work_cannot_stand_in_for_the_checks_module(user):
    argv = [PYTHON, "-m", "unittest", "absent"]
    for script in "echo >unittest.py", "mkdir unittest; cd unittest; touch __init__.py __main__.py":
        assert "the judge's check" in judged(user, script, changes=True, argv=argv)["reason"]


def test_a_link_is_followed_as_the_judge_will_follow_it(user):
    files = str(user.write("../hidden/tests/expected", "42\n").parent.parent)
    user.write("out/kept")
    os.symlink("tests", user.workspace / "alias")
    script = "rm alias; mkdir alias; ln -s ../alias/expected out/answer"
    argv = ["cmp", "out/answer", "tests/expected"]
    assert judged(user, script, files=files, artifacts=["out"], argv=argv)["outcome"] == "failed"


def test_a_misspelt_command_in_the_work_is_the_works_fault(user):
    files = str(user.write("../hidden/check.sh", "sh solution.sh\n").parent)
    judge = {"files": files, "changes": True, "argv": ["sh", "check.sh"]}
    assert judged(user, "echo ehco 42 >solution.sh", **judge)["cause"] == "work"
