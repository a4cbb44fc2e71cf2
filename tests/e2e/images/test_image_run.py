"""Sandboxes whose root is an image."""

import json
import os
import shutil

import pytest
from support.harness import STORED, need
from support.images import (
    entry,
    flip_byte,
    folder,
    imported,
    link,
    listed,
    store,
    stored_folder,
    stored_tree,
    system,
    tar_of,
    unlocked,
)


def test_the_root_is_the_image_and_not_the_host(op):
    digest = store(op, env=["PATH=/opt/bin:/bin", "LANG=de_DE", "A=1", "B=1", "HOME=/root"])
    op.write(".env", "made-up")
    script = """echo $PATH $LANG $A $B $HOME $USER; id -un; id -u app; ls /; echo made > new
        touch ~/x /tmp/x /var/tmp/x /dev/shm/x; ! cat .env 2>/dev/null"""
    lines = op.sh(script, "--image", digest, "--env", "B=2").stdout.splitlines()
    assert lines[:3] == ["/opt/bin:/bin de_DE 1 2 /home/sandbox sandbox", "sandbox", "777"]
    assert set(lines[3:]) - {"sys"} == {"bin", "dev", "etc", "home", "proc", "tmp", "var"}
    assert op.read("new") == "made\n" and op.events()[0]["image"]["digest"] == digest
    assert "not found in the image" in op.run("--image", digest, "git", status=127).stderr
    op.cordon("explain", "path", "/usr/bin/git", "--image", digest, status=1)
    explained = op.cordon("explain", "exec", "--image", digest, "--json", "--", "ls").stdout
    assert json.loads(explained)["program"] in ("/bin/ls", "/bin/busybox")


def test_the_next_run_sees_the_original(op):
    digest = store(op, system(folder("open", 0o777), entry("open/file", "x", 0o666)))
    attempts = ["echo >> /open/file", "touch /open/new", "rm /etc/marker", "chmod 777 /etc/marker"]
    for attempt in [*attempts, "mkdir /new", "touch /dev/new", "touch /etc/cordon/new"]:
        done = op.sh(attempt, "--image", digest, status=None)
        assert "Read-only file system" in done.stderr or "Permission denied" in done.stderr
    assert "overlay ro," in op.run("--image", digest, "cat", "/proc/mounts").stdout
    op.cordon("image", "verify", digest)


def test_mount_points_are_made_beside_the_image(op):
    digest = store(op, system(entry("usr/src/kept")))
    data = op.write(op.top / "data.txt", "data\n")
    flags = ["--set", "workspace.at=/usr/src/app", "--mount", f"{data}:/etc/deep/data.txt"]
    done = op.sh("pwd; ls ..; cat /etc/deep/data.txt", "--image", digest, *flags)
    assert done.stdout == "/usr/src/app\napp\nkept\ndata\n"
    op.cordon("image", "verify", digest)


@pytest.mark.parametrize("at", ["/linked", "/linked/below", "/etc/marker", "/etc/marker/below"])
def test_a_mount_point_that_is_a_link_or_a_file_is_refused(op, at):
    outside = op.folder(op.top / "outside")
    digest = store(op, system(link("linked", str(outside))))
    message = op.refusal("--image", digest, "--set", f"workspace.at={at}")
    assert at in message and ("is a link" in message) == ("linked" in at)
    assert not list(outside.iterdir())


@pytest.mark.parametrize("name", ["tmp", "proc", "dev", "etc/hosts", "etc/group", "etc/cordon"])
def test_a_link_in_the_place_of_cordons_own_files_is_covered(user, name):
    outside = user.folder(user.top / "outside")
    digest = store(user, system(link(name, f"{outside}/target")))
    user.sh("touch /tmp/x; cat /etc/hosts /proc/self/stat > /dev/null", "--image", digest)
    assert not list(outside.iterdir())


def test_a_link_above_them_is_refused(user):
    assert "is a link" in user.refusal("--image", store(user, system(link("home", "/etc"))))


def test_only_a_stored_digest_names_an_image(user):
    user.write("root.tar", tar_of(system()))
    digest = imported(user, "root.tar", "--label", "registry.example/team/app:1")
    for tag in "registry.example/team/app:1", "app:1", "app", f"app@{digest}", digest[7:19]:
        assert digest in user.refusal("--image", tag)
    assert digest in user.cordon("check", "--image", "app", status=125).stderr
    for text in "other", digest[:20], digest.upper(), "sha256:../../" + "0" * 58:
        assert "whole digest" in user.refusal("--image", text)
    assert "never pulled" in user.refusal("--image", "sha256:" + "0" * 64)
    assert "there is none" in user.refusal("--set", "image.fail_on=high")
    assert "lists no key" in user.refusal("--image", digest, "--set", "image.keys=[]")
    assert "cannot have an image" in user.refusal("--image", digest, "--unsafe-host")


CHANGES = {
    "etc/marker": lambda root: flip_byte(unlocked(root / "etc/marker")),
    "etc/new": lambda root: (unlocked(root / "etc") / "new").touch(),
    "bin/ls": lambda root: (unlocked(root / "bin") / "ls").unlink(),
    "etc/passwd": lambda root: unlocked(root / "etc/passwd").chmod(0o555),
}


@pytest.mark.parametrize("path", CHANGES)
def test_a_changed_file_refuses_the_launch(op, path):
    digest = store(op)
    op.run("--image", digest, "true")
    CHANGES[path](stored_tree(op, digest) / "content/root")
    assert "not as it was stored" in op.refusal("--image", digest)
    assert f"/{path}" in op.cordon("image", "verify", digest, status=1).stdout
    op.refusal("--image", digest)
    op.cordon("image", "remove", digest)
    op.run("--image", store(op), "true")


def test_a_change_deep_in_a_large_image_is_found_by_the_hourly_walk(user):
    digest = store(user, system(*(entry(f"a/{n}") for n in range(300)), entry("a/b/c/d", "deep")))
    flip_byte(unlocked(stored_tree(user, digest) / "content/root/a/b/c/d"))
    os.utime(stored_tree(user, digest) / "sample", (0, 0))
    for _ in range(2):
        assert "root/a/b/c/d has changed" in user.refusal("--image", digest)


def test_verify_rehashes_the_blobs(user):
    digest = store(user)
    blobs = stored_folder(user, digest) / "content/oci/blobs/sha256"
    for blob in blobs.iterdir():
        flip_byte(unlocked(blob))
        (verdict,) = json.loads(user.cordon("image", "verify", "--json", status=1).stdout)
        assert blob.name in verdict["problem"] and not verdict["intact"]
        # A launch reads a layer's tree, and not its blob.
        if not blob.is_symlink():
            user.refusal("--image", digest)
        flip_byte(blob)


def test_a_store_from_a_backup_works_once_it_is_verified(op):
    digest = store(op)
    op.host(f"cp -a {op.state} {op.top}/restored")
    op.env["CORDON_STATE"] = str(op.top / "restored")
    assert f"cordon image verify {digest}" in op.refusal("--image", digest)
    op.cordon("image", "verify")
    op.run("--image", digest, "true")


def test_a_version_1_store_still_opens(user):
    shutil.copytree(STORED / "images-v1", user.state / "images")
    for path in [user.state, *user.state.rglob("*")]:
        user.own(path)
    user.cordon("image", "verify")
    (image,) = listed(user)
    assert image["names"] == ["sample:1"]
    flags = ["--image", image["digest"], "--mount", "/bin/busybox:/bin/cat"]
    assert user.run(*flags, "cat", "/greeting").stdout == "hello\n"


def test_a_gateway_on_an_image_keeps_it_from_removal(op):
    need("git")
    digest = store(op)
    op.host("git init -q")
    box = op.unruled_sandbox("--image", digest, "--direct")
    assert "in use" in op.cordon("image", "remove", digest, status=125).stderr
    op.write(".env", "made-up")
    assert ".env" in box.sh("! cat .env; cat /etc/cordon/git-excludes").stdout
    box.stop()
    op.cordon("image", "remove", digest)


def test_the_hosts_root_is_not_left_above_the_image(op):
    script = "ls /; echo; ls /..; echo; cat /proc/self/mountinfo"
    top, above, mounts = op.sh(script, "--image", store(op)).stdout.split("\n\n")
    assert top == above
    assert [line.split()[4] for line in mounts.splitlines()].count("/") == 1
