"""The result, the audit log, and the commands that read them."""

import base64
import hashlib
import json
import os
import re
import resource
import shutil

import pytest
from support.harness import STORED


def test_the_result_has_every_field_and_is_stored(op):
    op.host("echo a > edited; echo a > gone; echo a > same")
    script = "echo out; echo 'x.c: error: no' >&2; echo b >> edited; rm gone; touch new; exit 2"
    result = op.result("sh", "-c", script, status=2)
    assert result == op.stored_result()
    assert result | {"id": "", "duration_ms": 0, "audit_head": ""} == {
        "v": 1, "id": "", "outcome": "failed", "cause": "work", "limit": None, "reason": None,
        "exit_code": 2, "signal": None, "duration_ms": 0, "stdout": "out\n",
        "stderr": "x.c: error: no\n", "stderr_summary": "x.c: error: no", "truncated": False,
        "changes": [
            {"path": "edited", "kind": "modified", "held": False},
            {"path": "gone", "kind": "deleted", "held": False},
            {"path": "new", "kind": "added", "held": False},
        ],
        "denied": [], "notices": [], "held": [], "cleanup": "complete", "audit_head": "",
    }  # fmt: skip
    op.run("echo", "not captured")
    assert (op.stored_result()["stdout"], op.stored_result()["changes"]) == (None, None)


def test_long_and_binary_output(user):
    result = user.result("--capture", "1KiB", "seq", "100000")
    assert result["truncated"]
    assert len(result["stdout"]) <= 1024
    assert result["stdout"].startswith("1\n2\n")
    assert result["stdout"].endswith("\n100000\n")
    result = user.result("sh", "-c", r"printf 'a\377\0'; touch $(printf 'n\377')")
    assert result["stdout"] == "a\ufffd\0"
    assert base64.b64decode(result["stdout_base64"]) == b"a\xff\0"
    assert base64.b64decode(result["changes"][0]["path_base64"]) == b"n\xff"


def test_the_log_is_a_chain_that_ends_in_the_result(op):
    op.sh("exit 3", "--timeout", "5m", status=3)
    previous = "0" * 64
    lines = (op.run_folder() / "audit.jsonl").read_bytes().splitlines()
    for seq, line in enumerate(lines, 1):
        assert (json.loads(line)["seq"], json.loads(line)["prev"]) == (seq, previous)
        previous = hashlib.sha256(line).hexdigest()
    assert previous == op.stored_result()["audit_head"]
    start, end = op.events()
    assert (start["argv"][-1], start["image"], start["limits"]["timeout"]) == ("exit 3", None, "5m")
    assert (end["event"], end["exit_code"], end["cleanup"]) == ("run.end", 3, "complete")
    assert op.state.stat().st_mode & 0o777 == 0o700
    op.cordon("logs", "last", "--verify", "--head", previous)
    op.cordon("logs", "last", "--verify", "--head", "1" * 64, status=1)


TAMPERING = {
    "edited": lambda lines: [lines[0].replace(b"sleep", b"sheep"), *lines[1:]],
    "removed": lambda lines: [lines[0], lines[2]],
    "removed, added or moved": lambda lines: lines[1:],
    "cut off": lambda lines: lines[:2],
    "cut short": lambda lines: [*lines[:2], lines[2][:50]],
    "end was cut off or edited": lambda lines: [*lines[:2], lines[2].replace(b"limit", b"limix")],
    "end was cut": lambda lines: [],
}


@pytest.mark.parametrize("finding", TAMPERING)
def test_verify_finds_tampering(user, finding):
    user.run("--timeout", "0.1", "sleep", "60", status=124)
    user.cordon("logs", "last", "--verify")
    log = user.run_folder() / "audit.jsonl"
    log.write_bytes(b"".join(TAMPERING[finding](log.read_bytes().splitlines(True))))
    assert finding in user.cordon("logs", "last", "--verify", status=1).stderr


def test_secrets_stay_out_of_the_record(op):
    secrets = ["made-up-host", "made-up-passed", "made-up-set", "ghp_" + "x" * 36, "made-up-flag"]
    env = {"SOME_TOKEN": secrets[0], "THING": secrets[1]}
    flags = ["--env", "THING", "--env", f"DB_PASSWORD={secrets[2]}"]
    command = ["sh", "-c", 'echo "$THING $DB_PASSWORD $1 $2" | tee /dev/stderr', "sh"]
    result = op.result(*flags, *command, secrets[0], secrets[3], "--token", secrets[4], env=env)
    assert all(secret in result["stdout"] for secret in secrets[:4])
    stored = "".join(p.read_text() for p in op.run_folder().iterdir()) + result["stderr_summary"]
    assert [secret for secret in secrets if secret in stored] == []


def test_if_the_log_cannot_be_written_nothing_runs(op):
    def tiny_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1800, 1800))

    op.run("--direct", "true", prepare=tiny_files)
    done = op.run("--direct", "touch", "ran", "y" * 2000, prepare=tiny_files, status=125)
    assert "cannot write the audit log" in done.stderr
    assert not op.exists("ran")
    assert "state folder" in op.refusal(env={"CORDON_STATE": op.write("../file") / "state"})


def test_reports_show_control_characters_as_text(user):
    user.run("true", "\x1b[2J\u202e\n")
    for words in (["ps", "--all"], ["logs", "last"], ["logs", "last", "--json"]):
        assert not {"\x1b", "\u202e"} & set(user.cordon(*words).stdout)
    done = user.sh(r"d=$(printf '\033[2J'); mkdir $d; touch $d/.envrc")
    assert "\\x1b[2J/.envrc" in done.stderr


def test_follow_ends_with_the_run(user):
    user.start("echo ready; sleep 300")
    follower = user.popen([user.program, "logs", "last", "--follow"])
    assert b"run.start" in follower.stdout.readline()
    user.cordon("stop", "last")
    assert b"outcome=stopped" in follower.communicate(timeout=30)[0]


def test_gc_removes_only_old_finished_runs(op):
    op.run("--name", "old", "true")
    op.run("--name", "recent", "true")
    op.start("echo ready; sleep 300", "--name", "running")
    os.utime(op.run_folder("old") / "result.json", (0, 0))
    os.utime(op.run_folder("running"), (0, 0))
    assert json.loads(op.cordon("gc", "--json").stdout)["removed"] == []
    op.cordon("gc", "--older-than", "30d")
    rows = json.loads(op.cordon("ps", "--all", "--json").stdout)
    assert [row["name"] for row in rows] == ["recent", "running"]
    assert "there is no run 'old'" in op.cordon("logs", "old", status=125).stderr


def test_version_1_records_and_policies_still_open(user):
    user.run("true")
    [stored] = (STORED / "v1/runs").iterdir()
    shutil.copytree(stored, user.state / "runs" / stored.name)
    for path in (user.state / "runs").rglob("*"):
        user.own(path)
    user.cordon("logs", stored.name, "--verify")
    assert stored.name in user.cordon("ps", "--all").stdout
    user.cordon("export", stored.name, "--held", "--to", "back")
    assert user.read("back/.envrc") == "held\n"
    user.cordon("logs", stored.name, "--verify")
    user.cordon("check", "-p", user.write("p.yaml", (STORED / "v1/policy.yaml").read_text()))


def test_passwords_in_a_command_are_redacted_and_the_rest_is_kept(user):
    words = ["-ume:made-up", "--user=me:made-up", "https://made-up-made-up-made-up@host/"]
    words += [r'password="a\"made-up"', "grep 'PRIVATE KEY-----' file; echo kept"]
    user.run("true", *words)
    logged = user.events()[0]["argv"]
    assert "made-up" not in str(logged)
    assert logged[-1] == words[-1]


def test_cordons_own_words_survive_a_secret_that_equals_them(user):
    user.run("false", "failed", env={"A_TOKEN": "failed", "B_TOKEN": "container"}, status=1)
    first, last = user.events()[0], user.events()[-1]
    assert (first["tier"], last["outcome"]) == ("container", "failed")
    assert first["argv"] == ["false", "[redacted]"]


def test_last_is_this_projects_run_and_diff_names_the_folder(user):
    for project in "ab":
        user.write(f"{project}/deep/file", project)
    user.sh("echo new > added", "--staged", cwd="a")
    user.sh("rm deep/file", "--staged", "-w", user.workspace / "b", cwd=user.folder("elsewhere"))
    for folder, project in [("a", "a"), ("a/deep", "a"), ("b/deep", "b"), ("elsewhere", "b")]:
        assert f"to {user.workspace / project}\n" in user.cordon("diff", "last", cwd=folder).stderr
    for folder in [".", user.folder("elsewhere/below"), user.folder("ab")]:
        assert "no run 'last'" in user.cordon("diff", "last", cwd=folder, status=125).stderr
    user.cordon("export", "last", cwd="a")
    assert (user.read("a/added"), user.read("b/deep/file")) == ("new\n", "b")


def test_last_finds_a_run_that_the_index_has_not_seen_or_that_outlives_a_newer_one(user):
    older, newer = user.result("true")["id"], user.result("true")["id"]
    user.run("true", cwd=user.folder(user.top / "other"))
    shutil.rmtree(user.state / "last-v1", ignore_errors=True)
    assert user.run_folder().name == newer
    os.utime(user.run_folder() / "result.json", (0, 0))
    user.cordon("gc", "--older-than", "30d")
    assert user.run_folder().name == older


def test_ordinary_output_is_stored_as_it_is(user):
    ordinary = '{"pass": true}\n--- PASS: TestParse\nUnexpected token: x in production\n'
    user.write("log", ordinary + "API_TOKEN=m4d3Up0m4d3Up1m4d3Up2\n")
    user.result("--env", "NODE_ENV", "cat", "log", env={"NODE_ENV": "production"})
    assert user.stored_result()["stdout"] == ordinary + "API_TOKEN=[redacted]\n"


def test_gc_keeps_the_only_copy_of_a_change_and_its_hints_drop_it(user):
    runs = [
        user.result("--staged", "sh", "-c", "mkdir d; touch d/work .envrc; chmod 0 d")["id"],
        user.result("touch", ".envrc")["id"],
    ]
    for run in runs:
        os.utime(user.run_folder(run) / "result.json", (0, 0))
    done = user.cordon("gc", "--older-than", "1d", "--json", cwd=user.folder("sub"))
    assert sorted(run.name for run in user.state.glob("runs/*")) == sorted(runs)
    assert sorted(json.loads(done.stdout)["kept"]) == sorted(runs)
    for hint in re.findall("`([^`]*)` drops them", done.stderr):
        user.host("cd sub; " + hint.replace("cordon ", f"{user.program} ", 1))
    for run in runs:
        os.utime(user.run_folder(run) / "result.json", (0, 0))
    assert "runs removed: 2" in user.cordon("gc", "--older-than", "1d").stdout
