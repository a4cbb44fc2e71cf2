"""`cordon cp`: files go in and out with the workload's own permissions."""

import json
import os
import signal
import stat
import subprocess

import pytest
from support.harness import ORDINARY_UID, wait_for

ODD_NAME = "-a b\n\udcff:é"


def describe(top):
    found = {}
    for path in top.rglob("*"):
        mode = path.lstat().st_mode
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path.relative_to(top)] = (mode, content)
    return found


@pytest.mark.parametrize("mode", ["direct", "staged", "empty"])
def test_a_folder_goes_in_and_comes_out_the_same(op, mode):
    source = op.folder(op.top / "source")
    op.write(source / "run.sh", "echo hi", 0o755)
    op.write(source / "deep" / ODD_NAME, os.urandom(1 << 20), 0o600)
    op.folder(source / "empty")
    (source / "link").symlink_to("deep")
    box = op.sandbox("--set", f"workspace.mode={mode}")
    op.cordon("cp", source, f"{box.id}:copy")
    assert box.exec("sh", "copy/run.sh").stdout == "hi\n"
    op.cordon("cp", f"{box.id}:copy", op.top / "back")
    assert describe(op.top / "back") == describe(source)
    assert [event["operation"] for event in box.events("file.start")] == ["copy-in", "copy-out"]


def test_streams_and_single_files(op):
    box, data = op.sandbox("--staged"), os.urandom(2 << 20)
    op.cordon("cp", "-", f"{box.id}:/tmp/new/data", input=data, text=False)
    assert op.cordon("cp", f"{box.id}:/tmp/new/data", "-", text=False).stdout == data
    op.cordon("cp", f"{box.id}:/tmp/new/data", op.home)
    assert op.read(op.home / ".gitconfig") and (op.home / "data").read_bytes() == data
    assert "missing" in op.cordon("cp", f"{box.id}:missing", op.home, status=125).stderr
    assert "RUN:PATH" in op.cordon("cp", "a", "b", status=125).stderr


def test_paths_outside_are_denied(op):
    shared = op.folder(op.top / "work-sibling")
    op.write(shared / "file", "outside")
    box = op.sandbox("--mount", f"{shared}:rw")
    box.exec("ln", "-s", shared, "link")
    for path in ["/etc/passwd", "../work-sibling/file", "link/file"]:
        assert op.cordon("cp", f"{box.id}:{path}", "-", status=126).stdout == ""
        op.cordon("cp", "-", f"{box.id}:{path}", input="changed", status=126)
    assert op.read(shared / "file") == "outside"


@pytest.mark.direct
def test_hidden_and_protected_files_stay_so(op):
    op.write(".env", "KEY=made-up")
    op.write(".envrc", "as it was")
    box = op.sandbox("--set", "commands.builtin=false")
    assert op.cordon("cp", f"{box.id}:.env", "-", status=125).stdout == ""
    for name in [".env", ".envrc"]:
        op.cordon("cp", "-", f"{box.id}:{name}", input="changed", status=125)
    assert (op.read(".env"), op.read(".envrc")) == ("KEY=made-up", "as it was")


def test_a_write_that_is_cut_off_leaves_the_old_file(op):
    op.write("file", "old", 0o755)
    box = op.sandbox("--set", "limits.input=1MiB")
    op.cordon("cp", "-", f"{box.id}:file", input="x" * (2 << 20), status=124)
    assert op.read("file") == "old"
    op.cordon("cp", "-", f"{box.id}:file", input="new")
    assert op.read("file") == "new" and os.listdir(op.workspace) == ["file"]
    assert stat.S_IMODE((op.workspace / "file").stat().st_mode) == 0o755


def test_a_killed_supervisor_does_not_end_a_write(op):
    op.write("file", "old")
    box = op.sandbox()
    copy = op.popen([op.program, "cp", "-", f"{box.id}:file"], stdin=subprocess.PIPE)
    # More than the pipes on the way can hold, so the write has begun.
    copy.stdin.write(b"x" * (1 << 20))
    copy.stdin.flush()
    os.kill(box.supervisor(), signal.SIGKILL)
    assert copy.wait(timeout=60) == 125
    op.cordon("gc")
    assert op.read("file") == "old" and os.listdir(op.workspace) == ["file"]


def test_no_input_makes_an_empty_file(op):
    box = op.sandbox()
    op.cordon("cp", "-", f"{box.id}:null")
    op.cordon("cp", "-", f"{box.id}:pipe", input="")
    assert op.read("null") == op.read("pipe") == ""


@pytest.mark.parametrize("make", ["touch", "ln -s other"])
def test_a_special_file_is_not_replaced(op, make):
    box = op.sandbox("--staged")
    box.sh(f"mkdir out; {make} out/pipe")
    op.host("mkfifo ~/pipe")
    assert "FIFO" in op.cordon("cp", f"{box.id}:out/.", op.home, status=125).stderr
    assert (op.home / "pipe").is_fifo()


def test_a_replaced_file_keeps_its_owner(root):
    theirs = root.write(root.home / "theirs", "old", 0o640)
    os.chown(theirs, ORDINARY_UID, ORDINARY_UID + 1)
    root.write("file", "new")
    root.cordon("cp", f"{root.sandbox().id}:file", theirs)
    assert theirs.read_text() == "new"
    assert (theirs.stat().st_uid, theirs.stat().st_gid) == (ORDINARY_UID, ORDINARY_UID + 1)


def test_no_privilege_comes_out(op):
    box = op.sandbox("--set", "workspace.mode=empty")
    box.sh("touch tool; chmod 6777 tool || true")
    op.cordon("cp", f"{box.id}:tool", op.home)
    assert not (op.home / "tool").stat().st_mode & 0o7000


@pytest.mark.direct
def test_links_on_the_host_are_not_followed(op):
    outside = op.folder(op.top / "outside")
    op.write(outside / "secret", "made-up")
    box = op.sandbox()
    box.sh(f"ln -s {outside} planted; mkdir -p /tmp/a /tmp/b/x; ln -s {outside} /tmp/a/x")
    box.sh("echo changed > /tmp/b/x/secret")
    refused = op.cordon("cp", "planted/secret", f"{box.id}:/tmp/got", status=125)
    # A link in a copy is not on the host at all.
    assert ("there is no file" if op.works_on_copies else "link") in refused.stderr
    op.cordon(
        "cp", f"{box.id}:/tmp/b/x/secret", "planted/secret", status=0 if op.works_on_copies else 125
    )
    for folder in ["a", "b"]:
        op.cordon("cp", f"{box.id}:/tmp/{folder}/.", op.home / "out", status=None)
    assert op.read(outside / "secret") == "made-up"


def test_a_folder_swapped_with_a_link_during_a_copy(op):
    outside = op.folder(op.top / "outside")
    op.write(outside / "file", "made-up")
    op.write("swapped/file", "inside")
    box = op.sandbox()
    swap = "while [ ! -e /tmp/done ]; do mv -T swapped aside; mv -T link swapped; "
    swap += "mv -T swapped link; mv -T aside swapped; done"
    swapper = box.begin("sh", "-c", f"ln -s {outside} link; {swap}")
    wait_for(lambda: box.events("exec.start"), "the swapper")
    for _ in range(40):
        op.cordon("cp", "swapped/file", f"{box.id}:/tmp/got", status=None)
        box.sh("! grep -s made-up /tmp/got; echo inside > /tmp/give")
        op.cordon("cp", f"{box.id}:/tmp/give", "swapped/file", status=None)
    box.exec("touch", "/tmp/done")
    swapper.communicate(timeout=60)
    assert os.listdir(outside) == ["file"] and op.read(outside / "file") == "made-up"


def test_a_tilde_is_the_home_inside(op):
    op.write("f", "text")
    box = op.sandbox()
    op.cordon("cp", "f", f"{box.id}:~/x")
    assert not op.exists("~")
    assert box.sh("pwd; cat x", "--cwd", "~").stdout == "/home/sandbox\ntext"
    op.cordon("cp", f"{box.id}:~", op.folder("../out"))
    assert op.read("../out/sandbox/x") == "text"


PLANT = """mkdir /tmp/out; cd /tmp/out; mkdir -p .git/hooks .vscode .aws bare/objects bare/refs
    for f in $0; do echo theirs >$f; done; echo 'ref: refs/heads/a' >bare/HEAD; ln -s .env peek"""
SECRETS = [".env", ".aws/credentials", "private.txt"]
EXECUTED = [".envrc", ".git/hooks/pre-commit", ".vscode/tasks.json", "bare/config", "deploy.sh"]


@pytest.mark.parametrize(("mode", "project"), [("staged", "."), ("direct", "."), ("empty", "../b")])
def test_a_copy_out_holds_back_what_an_export_would(user, mode, project):
    here = user.folder(project)
    user.host("git init -q", cwd=here)
    for name in SECRETS:
        user.write(here / name, "mine")
    settings = {"mode": mode, "hide": ["private.txt"], "protect": ["deploy.sh"]}
    box = user.unruled_sandbox("--set", f"workspace={json.dumps(settings)}")
    box.exec("sh", "-ec", PLANT, " ".join(["plain", *SECRETS, *EXECUTED]))

    def theirs():
        names = ["plain", "peek", *SECRETS, *EXECUTED]
        return [n for n in names if (here / n).exists() and (here / n).read_text() != "mine"]

    said = user.cordon("cp", f"{box.id}:/tmp/out/.", ".", cwd=here).stderr
    assert theirs() == ["plain"] and not (here / "peek").is_symlink()
    assert "/.env: it would replace a hidden file" in said
    for target in ".env", ".git/hooks/", ".aws/config":
        user.cordon("cp", f"{box.id}:/tmp/out/plain", target, cwd=here, status=125)
    user.cordon("cp", "--held", f"{box.id}:/tmp/out/.", ".", cwd=here)
    assert theirs() == ["plain", *EXECUTED]
    user.cordon("cp", "--held", f"{box.id}:/tmp/out/.env", ".env", cwd=here)
    assert (here / ".env").read_text() == "theirs\n"
    assert not list(user.state.glob("runs/*/outgoing/*"))


def test_a_copy_out_needs_no_folder_that_it_can_list(user):
    box = user.sandbox()
    box.sh("echo theirs >/tmp/f")
    user.folder("../drop").chmod(0o300)
    for target in "../new/folder/f", "../drop/f":
        user.cordon("cp", f"{box.id}:/tmp/f", target)
        assert user.read(target) == "theirs\n"


def test_a_copy_out_replaces_no_secret_that_is_named_by_a_link(user):
    files = [user.write(f"../elsewhere/{name}", "mine") for name in ("one", "two/a", "three")]
    user.host(
        "ln -s ../elsewhere/one .env; ln -s ../elsewhere/two .aws; ln -s ../elsewhere/three b"
    )
    box = user.sandbox("--staged")
    box.sh("echo theirs >/tmp/f")
    for target, status in (".env", 125), (".aws/a", 125), ("b", 0):
        user.cordon("cp", f"{box.id}:/tmp/f", target, status=status)
    assert [file.read_text() for file in files] == ["mine", "mine", "theirs\n"]
    user.cordon("cp", "--held", f"{box.id}:/tmp/f", ".env")
    assert files[0].read_text() == "theirs\n"


def test_a_copy_out_of_a_run_that_has_ended_says_so(user):
    user.sh("touch a", "--staged")
    assert "has ended" in user.cordon("cp", "last:a", "b", status=125).stderr
