"""Staged workspaces: the copy, its limit, what is left of it afterwards, and `cordon diff`."""

import json
import os
import pty
import resource
import shutil
import signal
import stat

import pytest
from support.harness import ORDINARY_UID, PYTHON, STORED, need, time_to_start, wait_for
from support.workspaces import (
    SECRET,
    WORKFLOW,
    changes,
    committed,
    copy_of,
    repository,
    snapshot,
    staged,
)

ODD_NAMES = ["a b", "-rf", "new\nline", "tab\t", 'q"uo\\te', "é", "\udcff\udcfe", "n" * 255]


def test_the_work_stays_in_the_copy_and_is_listed(op):
    for name in ("edit", "remove", "mode", "same", "gone/file"):
        op.write(name, "old")
    op.folder("was-empty")
    before = snapshot(op.workspace)
    script = """echo new > edit; rm -r remove gone was-empty; chmod +x mode
        mkdir -p empty full; touch full/file .envrc; mkfifo fifo"""
    result = op.result("--staged", "sh", "-ec", script, status=0)
    assert snapshot(op.workspace) == before
    assert changes(op) == {
        ".envrc": "added held",
        "edit": "modified",
        "empty": "added",
        "full/file": "added",
        "gone/file": "deleted",
        "mode": "modified",
        "remove": "deleted",
        "was-empty": "deleted",
    }
    assert result["changes"] == json.loads(op.cordon("diff", "last", "--json").stdout)
    *leftovers, notice = result["notices"]
    named = [line.rpartition(": ")[2] for line in leftovers]
    assert named == (["the FIFO fifo"] if op.runtime == "native" else [])
    assert notice.startswith("8 staged changes wait")
    assert f"cordon diff {result['id']}" in notice
    assert f"cordon export {result['id']}" in notice
    assert not (copy_of(op) / "same").exists()
    assert "added    held .envrc" in op.cordon("diff", "last").stdout


def test_the_copy_is_faithful(op):
    for name in ODD_NAMES:
        op.write(f"odd/{name}", "x", 0o640)
    op.host("""ln -s nowhere link; truncate -s 1T sparse; echo end >> sparse
        touch -d 2001-02-03 odd; mkdir ro; echo x > ro/file; chmod 555 ro; mkfifo fifo""")
    listing = "find . -mindepth 1 ! -type p -printf '%P %M %T@ %l\\n' | sort; tail -c4 sparse"
    done = staged(op, listing + "; test ! -e fifo; test -O odd -a -O ro/file; du -k sparse >&2")
    assert done.stdout == op.host(listing).stdout
    assert int(done.stderr.split()[0]) < 1024
    assert (op.stored_result()["changes"], changes(op)) == ([], {})
    assert not (op.run_folder() / "staged").exists()


def test_a_touched_or_rewritten_file_is_no_change_but_a_disguised_edit_is(op):
    op.write("small", "aaaa")
    op.write("large", b"x" * (5 << 20))
    op.write("last", "aaaa")
    done = staged(op, "touch large; cp small t; mv t small; cp large t; mv t large")
    assert (done.stderr, changes(op)) == ("", {})
    staged(op, "cp -p last /tmp/t; printf b 1<> last; touch -r /tmp/t last")
    assert changes(op) == {"last": "modified"}


def test_no_trace_of_a_secret_is_in_the_copy(op):
    for name in (".env", "deep/id_rsa", ".aws/credentials", "linked", "notes.private"):
        op.write(name, SECRET)
    op.host("ln .env alias; ln -s linked x.key")
    hide = ("--set", "workspace.hide=['*.private']")
    op.start("echo ready; sleep 60", "--staged", *hide)
    assert set(snapshot(copy_of(op))) == {"deep", "x.key"}
    assert SECRET not in str(snapshot(op.state))
    assert changes(op) == {}
    assert staged(op, "cat .env", "--set", "workspace.show=[.env, alias]").stdout == SECRET


def test_root_copies_nothing_that_the_workload_could_not_read(root):
    root.write("private", SECRET, 0o600)
    root.write("closed/file", SECRET).parent.chmod(0o700)
    root.write("public", "public")
    os.chown(root.workspace, ORDINARY_UID, ORDINARY_UID)
    done = staged(root, "cat private closed/file public || true; echo x > new", "--export")
    assert done.stdout == "public"
    assert "private is hidden inside" in done.stderr
    assert (root.workspace / "new").stat().st_uid == ORDINARY_UID


def test_git_works_beside_untracked_and_tracked_secrets(op):
    repository(op, "mkdir cfg; echo committed > cfg/.env")
    for name in (".env", "cfg/.env", ".aws/credentials"):
        op.write(name, SECRET)
    pinned = "" if op.works_on_copies else "; ! mv cfg moved"
    done = staged(op, WORKFLOW + "; ! cat cfg/.env" + pinned, "--export")
    assert done.stdout == ""
    assert committed(op) == ["a", "b", "cfg/.env"]
    assert op.host("git show HEAD:cfg/.env; git fsck --no-dangling").stdout == "committed\n"
    assert op.read("cfg/.env") == op.read(".env") == SECRET
    assert changes(op) == {}


def test_a_tracked_file_that_is_masked_is_never_committed_as_deleted(op):
    repository(op, "echo x > alias")
    op.host(f"echo {SECRET} > alias; ln alias .env")
    staged(op, "git add -A || true; git commit -qm inside || true", "--export")
    assert committed(op) == ["a", "alias"]


def test_a_linked_worktree_and_a_submodule(op):
    op.host("git init -q ../lib; cd ../lib; echo a > a; git add a; git commit -qm lib")
    repository(op, "git -c protocol.file.allow=always submodule -q add ../lib lib")
    staged(op, "cd lib; " + WORKFLOW, "--export")
    assert committed(op, cwd="lib") == ["a", "b"]
    op.host("git worktree add -q ../linked")
    staged(op, WORKFLOW, "--mount", f"{op.workspace}/.git:rw", "--export", cwd="../linked")
    assert op.host("git status --porcelain", cwd="../linked").stdout == ""


@pytest.mark.direct
def test_hard_links_to_the_outside_are_writable_and_stay_unchanged(op):
    outside = op.write(op.top / "store/file", "old")
    for number in range(4100):
        os.link(outside, op.workspace / f"f{number}")
    assert op.works_on_copies or "--staged" in op.refusal()
    staged(op, "echo new > f1; chmod 600 f2", "--export")
    assert (op.read("f1"), op.read("f3"), outside.read_text()) == ("new\n", "old", "old")
    assert stat.S_IMODE(outside.stat().st_mode) == 0o644


def test_mounts_stay_direct_and_only_they_are_swept(op):
    cache = op.folder("cache")
    data = op.write(op.top / "data/file", "data").parent
    op.folder("data")
    flags = ("--mount", f"{cache}:rw", "--mount", f"{data}:{op.workspace}/data")
    script = "cp data/file cache; touch cache/.envrc new; echo ready; read x"
    process = op.start(script, "--staged", *flags, stdin=-1)
    op.write(".envrc", "the operator's own")
    process.communicate(b"\n", timeout=30)
    assert (op.read("cache/file"), op.exists(".envrc")) == ("data", True)
    assert changes(op) == {"new": "added", f"{cache}/.envrc": "added held"}
    op.cordon("export", "last", "--held")
    assert op.exists("new")
    assert op.exists("cache/.envrc")


def test_changes_survive_a_timeout_and_a_killed_supervisor(op):
    op.write("same")
    seconds = str(1 + time_to_start(op))
    done = staged(op, "touch one; sleep 60", "--timeout", seconds, status=124)
    assert "1 staged change waits" in done.stderr
    process = op.start("touch two; echo ready; sleep 60", "--staged")
    if op.works_on_copies:
        return  # A guest's changes come back at the end of a request or of the run.
    assert changes(op) == {"two": "added"}
    assert "`cordon stop" in op.cordon("export", "last", status=125).stderr
    process.kill()
    process.wait()
    assert "1 staged change waits" in op.cordon("ps").stderr
    assert op.stored_result()["changes"] == [{"path": "two", "kind": "added", "held": False}]
    op.cordon("export", "last")
    assert set(snapshot(op.workspace)) == {"same", "two"}


def test_discard_lists_and_drops(op):
    result = op.result("--staged", "--discard", "touch", "new", status=0)
    assert [item["path"] for item in result["changes"]] == ["new"]
    assert not (op.run_folder() / "staged").exists()
    assert not op.exists("new")


def test_a_copy_that_does_not_fit_refuses_the_run(op):
    op.write("large", b"x" * (2 << 20))
    message = op.refusal(
        "--staged", prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    )
    assert "cannot copy large" in message
    assert "CORDON_STATE" in message
    assert not (op.run_folder() / "staged").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_during_the_copy_leaves_nothing(user, number):
    user.host("seq 10000 | xargs touch")
    process = user.popen([user.program, "run", "--staged", "echo", "ran"])
    wait_for(lambda: list(user.state.glob("runs/*/staged/tree")))
    process.send_signal(number)
    assert process.communicate(timeout=60)[0] == b""
    user.cordon("ps")
    assert not list(user.state.glob("runs/*/staged"))


GROWTH = {
    "writes": "head -c 64M /dev/zero > big; sleep 20",
    "fallocate, then exit": "fallocate -l 64M big",
    "empty files": "seq 6000 | xargs touch; sleep 20",
    "deleted but open": "exec 3> big; rm big; head -c 64M /dev/zero >&3; sleep 20",
    "closed folder": "mkdir d; exec 3> d/f; chmod 0 d; head -c 64M /dev/zero >&3; sleep 20",
}


@pytest.mark.parametrize("way", GROWTH)
def test_growth_over_the_limit_ends_the_run(op, way):
    flags = ("--staged", "--export", "--set", "limits.disk=16M")
    result = op.result(*flags, "sh", "-ec", GROWTH[way], status=124)
    assert (result["outcome"], result["limit"]) == ("limit", "disk")
    # gVisor's tmpfs counts no files, so these count only when they come back.
    assert result["duration_ms"] < 20000 or (op.runtime, way) == ("docker:runsc", "empty files")
    assert [event["limit"] for event in op.events(event="limit.hit")] == ["disk"]
    assert snapshot(op.workspace) == {}


def test_a_request_that_ends_between_two_checks_is_held_to_the_limit(op):
    box = op.sandbox("--staged", "--set", "limits.disk=1M")
    assert box.result("fallocate", "-l", "2M", "large", status=124)["limit"] == "disk"


def test_only_growth_counts(op):
    op.write("large", b"x" * (24 << 20))
    # There its holes have to be read.
    size = "256M" if op.runtime in ("docker:runsc", "ssh:runsc") else "1T"
    script = f"""truncate -s {size} sparse; {"" if op.works_on_copies else "ln large again"}
        for i in 1 2 3 4; do head -c 8M large > t; sleep 0.1; rm t; done"""
    staged(op, script, "--discard", "--set", "limits.disk=16M")


@pytest.mark.parametrize("tool", ["git apply", "patch -s -p1"])
def test_a_patch_applies(user, tool):
    need("patch")
    texts = {"edit": "1\n2\n3\n", "bare": "no newline", "gone": "x\n", "void": "", "run": "x\n"}
    for name, text in (texts | {f"odd/{name}": "x\n" for name in ODD_NAMES[:-1]}).items():
        user.write(name, text)
    user.host("ln -s edit link; ln -s edit to-file; echo x > to-link; cp -a . ../patched")
    script = """sed -i s/2/two/ edit; printf ' at all' >> bare; rm gone void to-*; chmod +x run
        for f in odd/*; do echo y >> "$f"; printf 'z\\r\\n' > "$f.new"; done
        ln -sfn bare link; echo x > to-file; ln -s edit to-link; touch empty"""
    staged(user, script + "; printf 'a\\0' > binary; echo evil > .envrc; git init -q")
    patch = user.cordon("diff", "last", "--patch", text=False).stdout
    assert b"# Binary files /dev/null and b/binary differ\n" in patch
    assert b"# +evil\n" in patch
    user.host(tool, input=patch, text=False, cwd="../patched")
    user.host(script)
    assert snapshot(user.top / "patched") == snapshot(user.workspace)


def test_a_patch_names_the_binary_file_that_it_lacks(user):
    staged(user, r"printf '\0' > image; echo text > notes")
    said = user.cordon("diff", "last", "--patch").stderr
    assert "image is binary, and not in the patch" in said and "notes" not in said


def test_a_patch_is_escaped_for_a_terminal_and_shows_no_secret(user):
    user.write(".env", SECRET + "\n")
    staged(user, r"printf '\033[2J\tx\n' > file; echo new > .env")
    master, slave = pty.openpty()
    user.popen([user.program, "diff", "last", "--patch"], stdout=slave).wait(30)
    os.close(slave)
    shown = b""
    while b"[2J" not in shown:
        shown += os.read(master, 4096)
    os.close(master)
    assert b"+\\x1b[2J\tx" in shown
    piped = user.cordon("diff", "last", "--patch").stdout
    assert "+\x1b[2J\tx" in piped
    assert SECRET not in piped


@pytest.mark.direct
def test_diff_of_a_direct_run(user):
    user.result("sh", "-c", "touch new .envrc")
    assert changes(user) == {"new": "added", ".envrc": "added held"}
    user.sh("touch other mise.toml")
    assert changes(user) == {"mise.toml": "added held"}
    assert "not staged" in user.cordon("diff", "last", "--patch", status=125).stderr


def test_a_damaged_or_newer_stage_is_refused_and_kept(user):
    staged(user, "touch new")
    os.utime(user.run_folder() / "result.json", (0, 0))
    header, baseline = (user.run_folder() / "staged" / n for n in ("stage.json", "baseline"))
    baseline.write_bytes(b"")
    assert "cut short" in user.cordon("export", "last", status=125).stderr
    header.write_text(header.read_text().replace('"v":2', '"v":99'))
    assert "newer version" in user.cordon("gc", "--older-than", "1d", status=125).stderr
    assert (copy_of(user) / "new").exists()


def test_a_version_1_stage_still_opens(user):
    user.run("true")
    [stored] = (STORED / "staged-v1").iterdir()
    folder = shutil.copytree(stored, user.state / "runs" / stored.name, symlinks=True)
    header = folder / "staged/stage.json"
    header.write_text(header.read_text().replace("/srv/project", str(user.workspace)))
    for path in (user.state / "runs").rglob("*"):
        user.own(path).chmod(0o755 if path.is_dir() else 0o644)
    for name in ("edit", "gone", "same", ".env"):
        user.write(name, "old\n")
    assert changes(user, stored.name) == {
        ".env": "modified held",
        "edit": "modified",
        "gone": "deleted",
        "sub/new": "added",
    }
    user.cordon("export", stored.name)
    left = {path: content for path, (_, content) in snapshot(user.workspace).items() if content}
    assert left == {".env": b"old\n", "edit": b"new\n", "same": b"old\n", "sub/new": b"new\n"}
    user.cordon("logs", stored.name, "--verify")


def test_any_depth_is_copied_and_exported(op):
    descend = "import os\nfor n in ['d' * 100] * 150: os.makedirs(n, exist_ok=True); os.chdir(n)\n"
    op.call([PYTHON, "-c", descend + "open('old', 'w').write('x')"])
    op.python(descend + "os.rename('old', 'new')", "--staged", "--export")
    assert op.call([PYTHON, "-c", descend + "print(os.listdir())"]).stdout == "['new']\n"


def test_taking_the_name_of_a_run_with_waiting_changes_warns(user):
    first = user.result("--staged", "--name", "work", "touch", "new")["id"]
    start = ["start", "--trust", "reviewed", "--staged", "--name", "work"]
    assert f"cordon diff {first}" in user.cordon(*start).stderr
    user.cordon("stop", "work")
    assert "never exported" not in user.cordon(*start).stderr
