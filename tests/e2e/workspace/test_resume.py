"""Runs that go on from another's changes, and the copies that are kept between runs."""

import json
import time

import pytest
from support.harness import unavailable, wait_for
from support.workspaces import (
    NO_OVERLAY,
    SECRET,
    Shell,
    catch_up,
    changes,
    repository,
    snapshot,
    staged,
    waiting,
)


def test_resume_has_yesterdays_changes_on_todays_files(op):
    op.host("echo old | tee theirs mine gone both")
    staged(op, "echo sandbox | tee theirs both; rm gone", "--name", "monday")
    op.host(f"echo host | tee mine both new; echo {SECRET} > .env")
    done = op.sh("cat theirs mine both new; ls -A; echo 2 > more", "--resume", "monday", cwd="/")
    assert done.stdout.split()[:4] == ["sandbox", "host", "sandbox", "host"]
    assert done.stdout.split()[4:] == ["both", "mine", "new", "theirs"]
    assert set(changes(op)) == {"theirs", "both", "gone", "more"}
    assert "was resumed as" in op.refusal("--resume", "monday")
    op.cordon("export", "last", status=125)
    assert op.host("cat theirs both more; ! test -e gone").stdout == "sandbox\nhost\n2\n"


def test_a_resumed_synced_run_still_has_its_held_files(synced):
    synced.sh("echo held > .envrc; echo 1 > a")
    assert synced.sh("cat .envrc a; echo 2 > a", "--resume", "last").stdout == "held\n1\n"
    assert (synced.read("a"), waiting(synced)) == ("2\n", {".envrc": "added held"})
    assert not synced.exists(".envrc")


def test_a_resume_that_is_refused_takes_nothing(user):
    staged(user, "echo 1 > a", "--name", "first")
    user.refusal("--resume", "first", "--mount", "/nowhere")
    user.refusal("--resume", "first", "--direct")
    user.refusal("--resume", "first", "-w", user.folder("../elsewhere"))
    assert changes(user, "first") == {"a": "added"}


def test_forks_are_apart_from_each_other_and_from_their_origin(op):
    staged(op, "echo base > a", "--name", "base")
    forks = [op.start(f"echo {n} >> a; echo ready", "--fork", "base", "--name", n) for n in "xyz"]
    assert [fork.wait() for fork in forks] == [0, 0, 0]
    for name, expected in {"base": "", "x": "x\n", "y": "y\n", "z": "z\n"}.items():
        op.cordon("export", name, "--to", f"../{name}")
        assert op.read(f"../{name}/a") == "base\n" + expected
    assert snapshot(op.workspace) == {}


def test_ps_shows_the_workspace_and_whether_changes_wait(user):
    user.sh("echo 1 > a")
    staged(user, "echo 2 > a")
    runs = json.loads(user.cordon("ps", "--all", "--json").stdout)
    assert [run["changes_wait"] for run in runs] == [False, True]
    lines = user.cordon("ps", "--all").stdout.splitlines()[1:]
    assert [(" wait " in line, str(user.workspace) in line) for line in lines] == [
        (False, True),
        (True, True),
    ]


def kept_copy(op):
    """Fills the workspace, and has a copy kept. Returns the inode and birth of its d/9."""
    repository(op, "mkdir d; (cd d; seq 300 | xargs touch); echo 1111 | tee edited tampered")
    identity = staged(op, "stat -c '%i %w' d/9").stdout.strip()
    if not (op.state / "copies-v1").exists():
        unavailable("no copy is kept in memory or on a disk that is nearly full")
    return identity


def rest(op):
    wait_for(lambda: not list(op.state.glob("trash/*")), "the clean-up")


def test_a_kept_copy_is_used_again_and_shows_only_todays_files(user):
    identity = kept_copy(user)
    rest(user)
    script = """touch -r tampered /tmp/time; echo 2222 > tampered; touch -r /tmp/time tampered
        rm d/1; mv d/2 d/3; chmod 0 d/4; mkfifo pipe; mkdir -p left/over; ln d/8 twin
        echo x > .git/hooks/post-commit; echo x > .env; git config core.editor x; chmod 500 d"""
    staged(user, script, "--discard")
    rest(user)
    user.host(f"echo 3333 > edited; rm d/5; echo {SECRET} > id_rsa")
    listing = "find . ! -name id_rsa -printf '%p %m %y\\n' | sort; cat tampered edited .git/config"
    inside = staged(user, f"! cat id_rsa; stat -c '%i %w %h' d/9; {listing}").stdout.split("\n", 1)
    assert inside == [f"{identity} 1", user.host(listing).stdout]
    assert changes(user) == {}


@pytest.mark.parametrize(
    ("script", "listed"),
    [
        ("touch x/y/z/new", {"x/y/z/new": "added"}),
        ("echo 2 1<> x/y/z/f", {"x/y/z/f": "modified"}),
        ("chmod 700 x/y", {"x/y": "modified"}),
        ("ln -sf other x/y/link", {"x/y/link": "modified"}),
        ("mkfifo x/y/z/pipe; touch -r x/y x/y/z", {}),
    ],
)
def test_a_change_deep_in_folders_that_had_rested_is_seen_and_not_kept(user, script, listed):
    user.host("mkdir -p x/y/z; echo 1 > x/y/z/f; ln -s z/f x/y/link")
    kept_copy(user)
    time.sleep(0.05)  # a folder gets its stamp only once the clock has moved on
    staged(user, "true")
    staged(user, script)
    assert changes(user) == listed
    listing = "find x -printf '%p %m %y %l\\n' | sort; cat x/y/z/f"
    assert staged(user, listing).stdout == user.host(listing).stdout


def test_work_in_a_folder_that_the_host_removes_is_neither_lost_nor_kept(user):
    user.host(f"mkdir -p x/y; mkdir -m 2755 {NO_OVERLAY}")
    kept_copy(user)
    time.sleep(0.05)
    user.sh("true")
    shell = Shell(user)
    shell("echo work > x/y/.envrc")
    user.host("rmdir x/y")
    catch_up(user, shell)
    shell.end()
    assert waiting(user) == {"x/y/.envrc": "added held"}
    assert staged(user, "find x").stdout == user.host("find x").stdout


def test_a_file_that_a_later_policy_hides_is_gone_from_the_kept_copy(user):
    kept_copy(user)
    user.write("private/notes", SECRET)
    assert staged(user, "cat private/notes").stdout == SECRET
    rest(user)
    hidden = staged(user, "grep -r made-up . || true", "--set", "workspace.hide=[private]")
    assert hidden.stdout == ""


def test_what_a_run_has_hidden_stays_hidden_from_its_heirs(user):
    user.write("notes", SECRET)
    staged(user, "echo 1 > a", "--set", "workspace.hide=[notes]")
    for flag in ("--fork", "--resume"):
        user.sh("cat a; ! cat notes", flag, "last")
    assert user.events()[0]["workspace"]["hide"] == ["notes"]


@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_change_to_a_file_that_is_now_hidden_is_neither_lost_nor_shown(user, is_tracked):
    user.write(".env", "A=1\n")
    repository(user, "" if is_tracked else "echo .env > .gitignore")
    flags = [] if is_tracked else ["--set", "workspace.show=[.env]"]
    staged(user, "echo WORK=2 >> .env", "--name", "first", *flags)
    user.host(f"echo TOKEN={SECRET} >> .env")
    assert ".env, which is now hidden" in user.refusal("--resume", "first")
    assert list(changes(user, "first")) == [".env"]
