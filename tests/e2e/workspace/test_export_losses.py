"""An export destroys nothing that exists only on the host."""

import fcntl
import os

import pytest
from support.harness import need
from support.workspaces import changes, repository, staged

PRUNE = "git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now"


def test_an_export_removes_no_object_from_any_repository(user):
    user.host("git init -q ../lib; cd ../lib; echo a > a; git add a; git commit -qm lib")
    repository(user, "git -c protocol.file.allow=always submodule -q add ../lib lib")
    user.host("git clone -q --bare --no-hardlinks ../lib bare")
    branch = "git branch old $(git commit-tree -m old HEAD^{tree}); git rev-parse old"
    commits = {at: user.host(branch, cwd=at).stdout.strip() for at in (".", "lib", "bare")}
    user.host("git repack -qad", cwd="lib")
    staged(user, f"for at in . lib bare; do (cd $at; {PRUNE}); done")
    for at, commit in commits.items():
        user.host(f"git branch kept {commit}", cwd=at)
    user.cordon("export", "last")
    for at in commits:
        user.host("git fsck; git log kept; ! git rev-parse -q --verify old", cwd=at)
    assert changes(user) == {}


def test_an_export_neither_rewrites_an_object_nor_removes_one_of_lfs(user):
    need("git-lfs")
    repository(user, "git lfs install; git lfs track '*.bin'; echo large > x.bin")
    staged(user, "rm -r .git/lfs; for f in .git/objects/??/*; do rm -f $f; echo > $f; done")
    user.cordon("export", "last", "--held")
    user.host("git fsck; git lfs fsck")


def test_new_objects_arrive_after_the_host_has_packed_its_own(user):
    repository(user, "for n in $(seq 300); do echo $n > $n; done")
    staged(user, "for n in $(seq 30); do echo new $n > $n; done; git commit -qam inside")
    user.host("git repack -qad")
    user.cordon("export", "last")
    user.host("git fsck")


def test_a_deleted_repository_goes_only_when_it_is_named(user):
    repository(user)
    staged(user, "rm -rf .git a")
    assert "--held PATH" in user.cordon("export", "last", "--held").stderr
    assert user.host("git fsck; git status -s").stdout == " D a\n"
    user.cordon("export", "last", "--held", ".git")
    assert not user.exists(".git")


def test_a_worktree_that_is_out_of_sight_inside_survives_a_prune(user):
    repository(user)
    user.host("git worktree add -q --detach ../linked")
    staged(user, "git worktree prune; test ! -e .git/worktrees", "--export")
    user.host("git status", cwd="../linked")


@pytest.mark.parametrize(("locked", "how"), [(".", "EX"), ("..", "EX"), (".", "SH")])
def test_an_export_waits_for_one_to_its_folder_or_above_or_below(user, locked, how):
    staged(user, "echo sandbox > f")
    folder = os.open(user.workspace / locked, os.O_RDONLY)
    fcntl.flock(folder, getattr(fcntl, f"LOCK_{how}"))
    export = user.popen([user.program, "export", "last"])
    assert any(b"waiting for another export" in line for line in export.stderr)
    user.write("f", "other")
    os.close(folder)
    assert (export.wait(), user.read("f")) == (125, "other")


def test_exports_of_different_runs_at_once_lose_no_version(user):
    names = [user.write(f"sub/{number}", "old") for number in range(300)]
    sides = [
        {"cwd": cwd, "env": {"CORDON_STATE": user.top / f"state-{len(cwd)}"}}
        for cwd in (".", "sub")
    ]
    for side in sides:
        staged(user, f"for f in $(find . -type f); do echo {side['cwd']} > $f; done", **side)
    exports = [user.popen([user.program, "export", "last"], **side) for side in sides]
    conflicts = [export.communicate()[1].count(b"was not exported") for export in exports]
    assert sorted(conflicts) == [0, 300]
    assert len({name.read_text() for name in names}) == 1


def test_a_deletion_waits_until_its_content_has_arrived(user):
    moved = ["x", "edited", "rotated", "next", "to-held", "dir/f", "z"]
    before = {name: "".join(f"{name} {n}\n" for n in range(40)) for name in [*moved, "gone"]}
    for name, content in before.items():
        user.write(name, content)
    script = """mv x y; sed 1,5d edited > y2; rm edited gone; mv rotated y3; mv next rotated
        mv to-held .envrc; mv dir y4; rmdir y5; mv z y5"""
    user.folder("y5")
    staged(user, script)
    user.host("touch y y2 y3 y4 y5/new")
    assert "its content was moved to y," in user.cordon("export", "last", status=125).stderr
    assert all(user.read(name) == before[name] for name in moved)
    assert not user.exists("gone")
    user.host("rm y y2 y3 y4 y5/new")
    user.cordon("export", "last", "x", status=125)
    assert user.exists("x")
    assert "to-held was not exported" in user.cordon("export", "last").stderr
    assert changes(user) == {".envrc": "added held", "to-held": "deleted"}
    user.cordon("export", "last", "--held")
    assert sorted(os.listdir(user.workspace)) == [".envrc", "rotated", "y", "y2", "y3", "y4", "y5"]


def test_a_deletion_waits_for_its_compressed_or_unpacked_twin(user):
    user.host("echo one > x; echo two | gzip > y.gz; echo three > free")
    staged(user, "gzip x free; gunzip y.gz")
    user.host("touch x.gz y")
    user.cordon("export", "last", status=125)
    assert sorted(os.listdir(user.workspace)) == ["free.gz", "x", "x.gz", "y", "y.gz"]
    user.host("rm x.gz y")
    user.cordon("export", "last")
    assert sorted(os.listdir(user.workspace)) == ["free.gz", "x.gz", "y"]


def test_a_loose_ref_stays_until_the_packed_one_has_arrived(user):
    repository(user)
    user.host("git clone -q --bare --no-hardlinks . bare; git -C bare branch loose")
    staged(user, "git pack-refs --all; git -C bare pack-refs --all")
    user.cordon("export", "last", ".git/refs", "bare/refs", status=125)
    user.host("git log; git -C bare log loose")


def test_a_path_starts_at_the_current_folder_within_the_workspace(user):
    below = user.folder("sub")
    user.sh("echo top > a; echo sub > sub/a; echo sub > sub/b", "--staged")
    user.cordon("export", "last", "a", "--drop", cwd=below)
    user.cordon("export", "last", ".", cwd=below)
    assert user.exists("sub/b") and not user.exists("sub/a") and not user.exists("a")
    user.cordon("export", "last", "../a", cwd=below)
    assert user.read("a") == "top\n"
