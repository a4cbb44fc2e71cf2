"""Whatever an apply or an export replaces or deletes can be brought back."""

import json
import os
import shutil
import time

import pytest
from support.harness import ORDINARY_UID, STORED
from support.workspaces import (
    SECRET,
    Shell,
    arrives,
    nothing_crosses,
    repository,
    snapshot,
    staged,
    waiting,
)

pytestmark = pytest.mark.synced


def project(op):
    repository(op, "mkdir -p src/deep; echo 1 > src/deep/f; ln -s a link; echo build > .gitignore")
    op.host("mkdir -p build empty; echo 1 | tee notes build/out; chmod 700 notes empty")
    op.write(".env", SECRET)
    return snapshot(op.workspace)


def test_git_clean_is_undone_and_the_undo_too(synced):
    before = project(synced)
    synced.run("git", "clean", "-fdxq")
    after = snapshot(synced.workspace)
    assert "notes" not in after and "build" not in after and ".env" in after
    for expected in (before, after, before):
        synced.cordon("undo")
        assert snapshot(synced.workspace) == expected


def test_removing_everything_keeps_the_history_and_is_undone(synced):
    before = project(synced)
    assert "stays on the host" in synced.sh("rm -rf ./* .git").stderr
    assert not synced.exists("a") and synced.host("git fsck; git show HEAD:a").stdout == "a\n"
    synced.cordon("export", "last", "--held")
    assert synced.exists(".git/HEAD")
    synced.cordon("export", "last", "--held", ".git")
    assert not synced.exists(".git")
    synced.cordon("undo")
    assert snapshot(synced.workspace) == before


def test_a_repository_that_is_made_anew_does_not_replace_the_hosts(synced):
    project(synced)
    history = snapshot(synced.workspace / ".git")
    synced.sh("rm -rf .git; git init -q; git add a; git commit -qm unrelated")
    assert history.items() <= snapshot(synced.workspace / ".git").items()


@pytest.mark.parametrize("mode", ["--synced", "--staged"])
def test_commits_and_every_kind_of_change_are_undone(synced, mode):
    before = project(synced)
    script = """git mv src lib; rm link notes; mkdir link; echo 1 > link/f; ln -s a notes
        rmdir empty; echo 1 > empty; chmod 755 a; git config user.name N
        git add -A; git commit -qm work; git tag v1; git gc -q"""
    synced.sh(script, mode)
    if mode == "--staged":
        synced.cordon("export", "last")
    assert synced.host("git log -1 --format=%s; git status -s").stdout == "work\n?? .env\n"
    synced.cordon("undo")
    assert snapshot(synced.workspace) == before


def test_a_long_run_is_undone_to_its_start_and_each_version_can_be_had(synced):
    synced.write("a", "first\n")
    shell = Shell(synced)
    for text in ("second", "third"):
        shell(f"echo {text} > a")
        arrives(synced, "a", f"{text}\n")
    shell.end()
    synced.cordon("undo", "--to", "../kept")
    assert synced.host("find ../kept -type f -exec cat {} + | sort").stdout == "first\nsecond\n"
    synced.cordon("undo")
    assert synced.read("a") == "first\n"


def test_a_file_that_has_changed_since_is_left_alone(synced):
    synced.host("echo old | tee a b deleted")
    synced.sh("echo new | tee a b added; rm deleted")
    synced.host("echo mine | tee a added deleted")
    done = synced.cordon("undo", status=125)
    assert "changed since" in done.stdout + done.stderr
    assert [synced.read(name) for name in ("a", "added", "deleted", "b")] == 3 * ["mine\n"] + [
        "old\n"
    ]


def test_some_paths_of_an_earlier_run(user):
    user.host("mkdir d; echo old | tee a d/b d/c")
    user.sh("echo new | tee a d/b d/c", "--name", "early")
    user.sh("echo later > z")
    user.cordon("undo", "early", "d")
    assert user.host("cat a d/b d/c z").stdout.split() == ["new", "old", "old", "later"]
    user.cordon("undo", "early")
    assert user.host("cat a d/b d/c z").stdout.split() == ["old", "old", "old", "later"]
    assert len(user.events("early", "undo")) == 2
    assert "nowhere" in user.cordon("undo", "early", "nowhere", status=125).stderr


def test_commits_that_the_host_has_built_on_stay_whole(synced):
    repository(synced)
    synced.sh("echo b > b; git add b; git commit -qm inside")
    synced.host("git commit -qm on-top --allow-empty")
    undone = synced.cordon("undo", status=125)
    assert "undid some of run" in undone.stderr
    assert [line.split()[:2] for line in undone.stdout.splitlines()] == [
        ["left", ".git/"],
        ["removed", "b"],
    ]
    assert synced.host("git fsck --no-dangling; git show HEAD:b").stdout == "b\n"


def test_a_link_that_has_replaced_a_folder_is_not_followed(user):
    user.write("d/f", "old")
    user.sh("rm d/f")
    user.host("mkdir ../outside; rmdir d; ln -s ../outside d")
    user.cordon("undo", status=125)
    assert not user.exists("../outside/f")


def test_a_run_without_applied_changes_says_so(user):
    for mode, why in {"direct": "real folder", "staged": "nothing", "synced": "nothing"}.items():
        user.sh("true" if mode == "synced" else "echo 1 | tee -a a", f"--{mode}")
        assert why in user.cordon("undo", status=125).stderr
    assert user.read("a") == "1\n"


def test_a_damaged_journal_is_refused_and_nothing_changes(user):
    user.write("a", "old")
    user.sh("echo new > a")
    (listed,) = user.run_folder().glob("undo/*.list")
    listed.write_bytes(listed.read_bytes().replace(b'"v":1', b'"v":9'))
    assert "undo" in user.cordon("undo", status=125).stderr
    assert user.read("a") == "new\n"


def test_gc_keeps_versions_for_a_week(user):
    user.host("echo old | tee a .envrc")
    user.sh("echo new | tee a .envrc")
    user.cordon("gc")
    assert (user.run_folder() / "undo").exists()
    long_ago = time.time() - 8 * 86400
    for path in [*user.state.glob("undo-v1/*"), *user.run_folder().glob("undo")]:
        os.utime(path, (long_ago, long_ago), follow_symlinks=False)
    user.cordon("gc")
    assert "no longer kept" in user.cordon("undo", status=125).stderr
    user.cordon("export", "last", "--held")
    user.cordon("undo")
    assert (user.read("a"), user.read(".envrc")) == ("new\n", "old\n")


def test_after_a_killed_supervisor_the_changes_wait(synced):
    synced.write("a", "old")
    shell = Shell(synced)
    shell("echo applied > a")
    arrives(synced, "a", "applied\n")
    with nothing_crosses(synced):
        shell("echo last > a")
        shell.process.kill()
        shell.process.wait()
    synced.cordon("gc")
    assert waiting(synced)["a"] == "modified"
    assert json.loads(synced.cordon("ps", "--all", "--json").stdout)[0]["changes_wait"]
    synced.cordon("export", "last")
    assert synced.read("a") == "last\n"
    synced.cordon("undo")
    assert synced.read("a") == "old"


def test_an_export_that_cannot_keep_the_old_version_replaces_nothing(user):
    user.write("a", "old")
    staged(user, "echo new > a")
    user.write(user.run_folder() / "undo")
    user.cordon("export", "last", status=125)
    assert user.read("a") == "old" and waiting(user) == {"a": "modified"}


def test_files_that_the_host_moves_in_after_a_crash_are_no_deletions(user):
    user.host("mkdir -p ../photos old; echo 1 | tee ../photos/p old/f; cp -a ../photos ../more")
    shell = Shell(user)
    shell("mkdir out; echo 1 > out/o")
    arrives(user, "out/o", "1\n")
    with nothing_crosses(user):
        shell("rm -r old")
        shell.process.kill()
        shell.process.wait()
    user.host("mv ../photos out; mv ../more old")
    assert set(waiting(user)) == {"old/f"}


def test_the_hosts_own_config_edit_between_two_applies_stays(user):
    repository(user)
    sandbox = user.unruled_sandbox()
    sandbox.sh("git config user.name First")
    user.host("git config pull.ff only")
    between = user.read(".git/config")
    sandbox.sh("git config user.name Second")
    sandbox.sh("git config user.name Third")
    sandbox.stop()
    user.cordon("undo")
    assert user.read(".git/config") == between


def test_a_version_2_stage_and_a_version_1_journal_still_open(user):
    user.run("true")
    [stored] = (STORED / "staged-v2").iterdir()
    folder = shutil.copytree(stored, user.state / "runs" / stored.name)
    for path in (folder / "staged/stage.json", folder / "undo/1.list"):
        path.write_bytes(path.read_bytes().replace(b"/srv/project", bytes(user.workspace)))
    for path in (user.state / "runs").rglob("*"):
        user.own(path).chmod(0o755 if path.is_dir() else 0o644)
    user.host("echo new | tee edit added")
    user.cordon("export", stored.name, "--held")
    assert user.read(".envrc") == "held\n"
    user.cordon("undo", stored.name)
    left = {path: content for path, (_, content) in snapshot(user.workspace).items()}
    assert left == {"edit": b"old\n", "gone": b"old\n"}


def test_a_folder_comes_back_with_its_owner_and_group(root):
    root.write("shared/f")
    folder = root.workspace / "shared"
    os.chown(folder, ORDINARY_UID, ORDINARY_UID + 1)
    root.sh("rm -r shared")
    assert not folder.exists()
    root.cordon("undo")
    assert (folder.stat().st_uid, folder.stat().st_gid) == (ORDINARY_UID, ORDINARY_UID + 1)
