"""A long-lived sandbox on the host's own folders, with the user at work there between requests."""

import json
import os
import signal
import socket

import pytest
from support.harness import wait_for
from support.tier_differences import common_notices

SECRET = "made-up-secret"
SHOW_ALL = ["--set", "workspace.show=['*']"]
UNPROTECT_ALL = ["--set", "workspace.unprotect=['*']"]
BACKGROUND = "sleep 300 > /dev/null 2>&1 &"


def sh(box, script):
    return box.result("sh", "-ec", script)


def out(box, script):
    result = sh(box, script)
    assert result["outcome"] == "ok", result
    return result["stdout"]


def works(box, *attempts):
    script = "\n".join(f"({it}) > /dev/null 2>&1 && echo yes || echo no" for it in attempts)
    return [answer == "yes" for answer in out(box, script).split()]


def replace(op, path, content):
    """As an editor saves."""
    op.write(f"{path}.saving", content).rename(op.workspace / path)


def repository(op, extra=""):
    op.host(f"git init -q; echo a > a; {extra}\ngit add -A; git commit -qm first")


def final(op, box):
    box.stop()
    return op.stored_result(box.id)


def held(op, box):
    """What `cordon export` can give back."""
    entries = op.run_folder(box.id) / "held.jsonl"
    lines = entries.read_text().splitlines() if entries.exists() else []
    return sorted(json.loads(line)["path"] for line in lines)


def kill(op, box):
    os.kill(box.supervisor(), signal.SIGKILL)
    wait_for(lambda: op.cordon("gc") and (op.state / "runs" / box.id / "result.json").exists())


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("guarded", [True, False])
def test_secrets_that_appear_later_are_hidden(op, guarded, busy):
    op.write("old/.env", "first")
    box = op.unruled_sandbox("--direct", *([] if guarded else SHOW_ALL))
    out(box, BACKGROUND if busy else "true")
    for name in (".env", "new/deep/id_rsa", ".aws/credentials", "plain"):
        op.write(name, SECRET)
    replace(op, "old/.env", SECRET)
    op.host("ln .env alias; ln -s plain .env.local")
    result = sh(box, "grep -rs made-up . | wc -l")
    assert int(result["stdout"]) == (0 if guarded else 6)
    if guarded:
        assert {change["path"] for change in result["changes"]} <= {".env.local"}


def test_a_host_socket_that_appears_later_is_masked(op):
    box = op.unruled_sandbox("--direct")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(op.workspace / "host.sock"))
        assert works(box, "test -S host.sock", "test -e host.sock") == [False, True]


@pytest.mark.parametrize("mode", [["--direct"], ["--staged"], ["--set", "workspace.mode=empty"]])
def test_mounts_are_tended_in_every_mode(op, mode):
    shelf, desk = op.folder(op.top / "shelf"), op.folder(op.top / "desk")
    op.write(".env", SECRET)
    op.write(shelf / "old.key", "first")
    box = op.unruled_sandbox(*mode, "--mount", f"{shelf}:/shelf", "--mount", f"{desk}:/desk:rw")
    for path in (shelf / "sub/.env", desk / ".env", desk / ".envrc", shelf / "plain"):
        op.write(path, SECRET)
    replace(op, shelf / "old.key", SECRET)
    reads = [f"cat {path}" for path in ("/shelf/sub/.env", "/shelf/old.key", "/desk/.env")]
    assert works(box, *reads, "echo >> /desk/.envrc") == [False] * 4
    replace(op, ".env", SECRET)
    assert works(box, "cat /shelf/plain", "echo > /desk/.mcp.json") == [True, True]
    assert sorted(os.listdir(desk)) == [".env", ".envrc"]
    assert not common_notices(final(op, box)["notices"])
    assert held(op, box) == [".mcp.json"]


@pytest.mark.parametrize("guarded", [True, False])
def test_the_users_new_and_replaced_files_are_read_only_and_pinned(op, guarded):
    op.write(".envrc", "first")
    box = op.unruled_sandbox("--direct", *([] if guarded else UNPROTECT_ALL))
    op.host("git init -q; git init -q vendor/lib")
    op.write("app/web/.vscode/tasks.json")
    replace(op, ".envrc", "second")
    names = [".envrc", ".git/config", "vendor/lib/.git/hooks/x", "app/web/.vscode/tasks.json"]
    attempts = [f"echo '#' >> {name}" for name in names]
    attempts += [f"mv {name} x && mv x {name}" for name in (".git", "vendor", "app", "app/web")]
    assert works(box, *attempts) == [not guarded] * len(attempts)
    out(box, "echo > f; ln f app/web/f; mv f .git/f")


def test_pins_hold_while_a_process_runs(op):
    box = op.unruled_sandbox("--direct")
    op.write("app/.envrc")
    out(box, BACKGROUND)
    op.write("app/deep/.aws/credentials", SECRET)
    assert works(box, "mv app x", "mv app/deep x", "cat app/deep/.aws/*") == [False] * 3


def test_a_repository_in_the_making_stays_free_while_a_process_runs(op):
    op.write("app/.envrc")
    box = op.unruled_sandbox("--direct")
    out(box, BACKGROUND + " git init -q new/one; git init -q new/two")
    replace(op, "app/.envrc", "second")
    attempts = ["git -C new/one config user.name x", "rm -r new/two", "echo >> app/.envrc"]
    assert works(box, *attempts) == [True, True, False]
    result = sh(box, "git -C new/one config core.pager evil")
    assert {"path": "new/one/.git/config", "kind": "modified", "held": True} in result["changes"]


def test_the_store_of_guards_shows_nothing(op):
    op.write("app/.envrc")
    op.write(".env", SECRET)
    box = op.unruled_sandbox("--direct")
    assert out(box, "ls -A /etc/cordon/guards; grep -rs made-up /etc/cordon || true") == ""
    assert works(box, "touch /etc/cordon/guards/x", "touch /etc/cordon/git-excludes") == [False] * 2


def test_moving_the_workspace_aside_uncovers_no_later_secret(op):
    box = op.unruled_sandbox("--direct", "--set", "workspace.at=/tmp/a/work")
    box.sh("mv /tmp/a /tmp/b; mkdir -p /tmp/a/work; touch /tmp/a/work/.env")
    op.write(".env", SECRET)
    done = box.exec("cat", "/tmp/b/work/.env", status=125)
    assert done.stdout == "" and "moved /tmp/a/work aside" in done.stderr


def test_a_requests_new_files_are_held_at_once(op):
    repository(op)
    box = op.unruled_sandbox("--direct")
    result = sh(box, "mkdir -p s/.vscode; touch b .envrc s/.vscode/tasks.json")
    assert result["changes"] == [
        {"path": ".envrc", "kind": "added", "held": True},
        {"path": "b", "kind": "added", "held": False},
        {"path": "s/.vscode", "kind": "added", "held": True},
    ]
    assert not op.exists(".envrc") and not op.exists("s/.vscode")
    assert sh(box, "true")["changes"] == []
    done = box.exec("touch", ".mcp.json")
    assert "held back" in done.stderr and ".mcp.json" in done.stderr
    box.stop()
    assert held(op, box) == [".envrc", ".mcp.json", "s/.vscode"]
    op.cordon("export", box.id, "--held", ".envrc")
    assert op.exists(".envrc")


def test_the_final_result_names_all_that_was_held(op):
    box = op.unruled_sandbox("--direct")
    out(box, "touch .envrc")
    out(box, "touch .mcp.json")
    assert final(op, box)["held"] == [".envrc", ".mcp.json"]


def test_stop_names_what_no_request_was_told_of(op):
    box = op.unruled_sandbox("--direct")
    sh(box, "(trap 'touch .envrc; exit' TERM; touch /tmp/set; sleep 300 & wait) > /dev/null 2>&1 &")
    sh(box, "until [ -e /tmp/set ]; do sleep 0.02; done")
    said = box.stop().stderr
    assert "held back" in said and ".envrc" in said and not op.exists(".envrc")


def users_work(op, text):
    replace(op, ".envrc", text)
    replace(op, ".env", text)
    op.host(f"git config alias.{text} '!true'; echo {text} >> a")
    return [op.write(name, text) for name in (f"{text}/.vscode/tasks.json", f"{text}/.envrc")]


@pytest.mark.parametrize("end", [final, kill])
def test_the_users_work_between_requests_is_left_alone(op, end):
    repository(op)
    made = users_work(op, "before")
    box = op.unruled_sandbox("--direct")
    made += users_work(op, "first")
    done = box.exec("touch", "b")
    assert done.stderr == ""
    made += users_work(op, "second")
    assert sh(box, "touch c")["changes"] == [{"path": "c", "kind": "added", "held": False}]
    made += users_work(op, "last")
    end(op, box)
    assert not held(op, box) and not common_notices(op.stored_result(box.id)["notices"])
    assert all(path.exists() for path in made)
    assert op.read(".envrc") == "last"


@pytest.mark.parametrize("end", [final, kill])
def test_a_request_that_is_cut_off_is_swept(op, end):
    box = op.unruled_sandbox("--direct")
    op.write("mine/.envrc")
    box.begin("sh", "-c", "touch .envrc; sleep 300")
    wait_for(lambda: op.exists(".envrc"))
    end(op, box)
    assert held(op, box) == [".envrc"]
    assert op.exists("mine/.envrc") and not op.exists(".envrc")


def late_hook(op, box, afterwards):
    script = "while [ ! -e go ]; do sleep 0.02; done; touch .envrc; " + afterwards
    out(box, f"({script}) > /dev/null 2>&1 &")
    op.write("go")


def test_a_background_hook_is_never_taken_for_the_users(op):
    box = op.unruled_sandbox("--direct")
    late_hook(op, box, "sleep 300")
    wait_for(lambda: op.exists(".envrc"))
    assert {"path": ".envrc", "kind": "added", "held": True} in sh(box, "true")["changes"]
    assert not op.exists(".envrc")


def test_the_end_of_the_last_process_brings_a_sweep(op):
    box = op.unruled_sandbox("--direct")
    late_hook(op, box, "touch done")
    wait_for(lambda: op.exists("done") and not op.exists(".envrc"))
    assert {"path": ".envrc", "kind": "added", "held": True} in sh(box, "true")["changes"]


def test_a_secret_replaced_under_a_running_process_is_reported(op):
    op.write(".env", "first")
    box = op.unruled_sandbox("--direct")
    out(box, BACKGROUND)
    replace(op, ".env", SECRET)
    done = box.exec("cat", ".env", status=1)
    assert "may have been read" in done.stderr
    assert box.exec("touch", "a").stderr == ""


def test_git_works_beside_secrets_that_appear_later(op):
    repository(op)
    box = op.unruled_sandbox("--direct")
    for name in (".env", "odd [name]/id_rsa", ".aws/credentials", ".vscode/settings.json"):
        op.write(name, SECRET)
    op.host("git config core.excludesFile /dev/null")
    out(box, "echo b > b; git stash -qu; git stash pop -q; git add -A; git commit -qm inside")
    assert op.host("git ls-tree -r --name-only HEAD").stdout.split() == ["a", "b"]


def test_a_tracked_secret_follows_what_git_has(op):
    repository(op, "echo one > .env")
    box = op.unruled_sandbox("--direct")
    look = "git add -A; git status --porcelain; cat .env || echo hidden"
    assert out(box, look) == "one\n"
    op.write(".env", SECRET)
    assert out(box, look) == "hidden\n"
    op.host(f"echo two > .env; git commit -qam two; echo {SECRET} > .env")
    assert out(box, look) == "hidden\n"
    op.host("echo three > .env; git commit -qam three")
    assert out(box, look + "; echo four > .env") == "three\n"


def test_what_a_sandbox_wrote_stays_readable_until_the_host_changes_it(user):
    repository(user, "echo committed > .env.test")
    user.write("sub/.env", SECRET)
    box = user.unruled_sandbox("--direct")
    out(box, "mkdir .aws; echo own | tee .env.test .env .aws/config; mv sub moved")
    look = "cat .env.test .env .aws/config moved/.env || true"
    assert out(box, look) == "own\n" * 3
    user.write(".env.test", SECRET)
    user.write(".aws/credentials", SECRET)
    assert out(box, f"{look}; ! cat .aws/credentials") == "own\n" * 2


def test_guards_go_when_their_reason_does(op):
    box = op.unruled_sandbox("--direct")
    op.write("a b/.env", "sample")
    op.write("app/.envrc")
    attempts = ["cat a*b/.env*", "echo >> app/.envrc || exit; rm app/.envrc", "mv app x"]
    assert works(box, *attempts) == [False] * 3
    op.host("mv a*b/.env 'a b/.env.example'; mv app/.envrc app/notes")
    assert works(box, attempts[0], "echo >> app/notes", "mv app x") == [True] * 3


@pytest.mark.parametrize("busy", [False, True])
def test_mounts_do_not_pile_up(op, busy):
    repository(op, "echo one > .env.tracked")
    for name in (".env", ".env.tracked", ".aws/config", "app/.vscode/x.key", "app/deep/.envrc"):
        op.write(name, SECRET)
    box = op.unruled_sandbox("--direct")
    out(box, BACKGROUND if busy else "true")
    counts = set()
    for n in range(5):
        replace(op, ".env", str(n))
        counts.add(out(box, "touch f; wc -l < /proc/self/mountinfo"))
    assert len(counts) == 1


def test_a_later_hard_link_to_an_outside_file(op):
    outside = op.write(op.top / "outside", "original")
    box = op.unruled_sandbox("--direct")
    os.link(outside, op.workspace / "linked")
    op.write("plain")
    assert works(box, "echo >> linked", "echo >> plain") == [False, True]


def test_nothing_runs_while_the_guards_cannot_be_renewed(op):
    box = op.unruled_sandbox("--direct")
    moved = op.workspace.rename(op.top / "moved")
    op.folder(op.workspace)
    op.write(moved / ".env", SECRET)
    for _ in range(2):
        done = box.exec("cat", ".env", status=125)
        assert "moved or replaced" in done.stderr and done.stdout == ""
    moved.rename(op.workspace)
    assert works(box, "cat .env", "ls .env") == [False, True]


def test_a_closed_folder_is_hidden_until_the_user_opens_it(user):
    box = user.unruled_sandbox("--direct")
    result = sh(box, "mkdir d; touch d/f d/.envrc; chmod 0 d")
    assert [change["path"] for change in result["changes"]] == ["d/.envrc", "d/f"]
    assert works(box, "chmod 700 d") == [False]
    user.host("chmod 700 d")
    assert [c["held"] for c in sh(box, "cat d/f; touch d/.envrc")["changes"]] == [True]


@pytest.mark.parametrize("look", ["diff", "read"])
def test_a_look_leaves_the_news_for_the_next_result(op, look):
    box = op.unruled_sandbox("--direct")
    sh(box, "(until [ -e go ]; do sleep 0.02; done; touch .envrc done) > /dev/null 2>&1 &")
    op.write("go")
    wait_for(lambda: op.exists("done") and not op.exists(".envrc"), "the sweep")
    op.cordon(*{"diff": ["diff", box.id], "read": ["cp", f"{box.id}:go", "-"]}[look])
    result = sh(box, "true")
    assert result["held"] == [".envrc"] and result["notices"]


def test_diff_still_lists_the_changes_after_the_end(op):
    box = op.unruled_sandbox("--direct")
    sh(box, "touch first")
    op.write("mine")
    sh(box, "(trap 'touch last; exit' TERM; touch /tmp/set; sleep 300 & wait) > /dev/null 2>&1 &")
    sh(box, "until [ -e /tmp/set ]; do sleep 0.02; done")
    box.stop()
    listed = json.loads(op.cordon("diff", box.id, "--json").stdout)
    assert [change["path"] for change in listed] == ["first", "last"]


def test_a_folder_that_is_held_twice_comes_back_as_it_last_was(op):
    box = op.sandbox("--direct")
    for version in ("old", "new"):
        box.sh(f"mkdir .vscode; printf {version} > .vscode/tasks.json")
    box.stop()
    assert op.cordon("diff", box.id).stdout.count("held .vscode") == 1
    assert "held 2 times" in op.cordon("export", box.id, "--held").stderr
    assert op.read(".vscode/tasks.json") == "new"
    op.cordon("export", box.id, "--held", "--to", "../before")
    assert op.read("../before/.vscode/tasks.json") == "old"


@pytest.mark.slow
def test_each_of_many_protected_files_is_read_only_and_pinned(op):
    for number in range(300):
        op.write(f"{number}/.vscode/tasks.json", str(number))
    op.write("7/.vscode/.env", "KEY=made-up")
    script = """for number in $(seq 0 299); do
        read -r text < $number/.vscode/tasks.json || test $text = $number
        if (echo changed > $number/.vscode/tasks.json) 2>/dev/null; then exit 1; fi
        echo new > $number/file
    done
    if mv 7 moved || grep made-up 7/.vscode/.env; then exit 1; fi"""
    op.sh(script, "--direct")
    assert op.read("299/.vscode/tasks.json") == "299" and op.read("299/file") == "new\n"
