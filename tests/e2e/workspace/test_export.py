"""Exporting staged changes."""

import fcntl
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.harness import IS_ROOT, PYTHON, need, wait_for
from support.workspaces import SECRET, changes, copy_of, repository, snapshot, staged

RANDOM_EDITS = r"""
import os, random, shutil, sys
rng = random.Random(sys.argv[1])
names = [b"a", b"b", b"c", b"a b", b"a.b", b"-x", b"\n", b"\xff", b"\xc3\xa9", b"n" * 255]

def everything():
    found = [os.path.join(top, n) for top, dirs, files in os.walk(b".") for n in dirs + files]
    return sorted(found)

def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)

def clear(path):
    if is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)

for path in everything():
    if not os.path.islink(path):
        os.chmod(path, os.stat(path).st_mode | 0o200)
for _ in range(150):
    old = rng.choice(everything() or [b"none"])
    new = os.path.join(rng.choice([b".", *filter(is_folder, everything())]), rng.choice(names))
    is_file = os.path.isfile(old) and not os.path.islink(old)
    action = rng.choice("file file file folder folder link edit edit remove move mode copy".split())
    if action in ("file", "folder", "link"):
        clear(new)
    if action == "file":
        with open(new, "wb") as file:
            file.seek(rng.choice([0, 0, 200000]))
            file.write(rng.randbytes(rng.choice([0, 5, 70000])))
    elif action == "folder":
        os.mkdir(new)
    elif action == "link":
        os.symlink(rng.choice([b"nowhere", b"no/where", b"."]), new)
    elif action == "edit" and is_file:
        with open(old, "r+b") as file:
            file.write(rng.randbytes(3))
    elif action == "remove":
        clear(old)
    elif action == "move" and os.path.lexists(old) and not os.path.lexists(new):
        if not new.startswith(old + b"/"):
            os.rename(old, new)
    elif action == "mode" and (is_file or is_folder(old)):
        os.chmod(old, rng.choice([0o700, 0o750, 0o755]))
    elif action == "copy" and is_file and not os.path.lexists(new):
        shutil.copy(old, new)
for path in everything():
    if rng.random() < 0.2 and not os.path.islink(path):
        os.chmod(path, os.stat(path).st_mode & 0o555)
"""


def held(op):
    return {path for path, kind in changes(op).items() if kind.endswith("held")}


@pytest.mark.parametrize("seed", range(8))
def test_random_edits_export_to_an_identical_tree(op, seed):
    op.call([PYTHON, "-c", RANDOM_EDITS, f"before {seed}"])
    op.host("cp -a . ../expected; cp -a . ../twin")
    op.call([PYTHON, "-c", RANDOM_EDITS, f"after {seed}"], cwd="../expected")
    op.run("--staged", PYTHON, "-c", RANDOM_EDITS, f"after {seed}")
    expected = snapshot(op.top / "expected")
    assert expected != snapshot(op.workspace)
    op.cordon("export", "last", "--to", "../twin")
    assert snapshot(op.top / "twin") == expected
    plain = [path for path in changes(op) if "\ufffd" not in path]
    some = random.Random(seed).sample(plain, min(len(plain), 3))
    done = op.cordon("export", "last", "--", *some, status=None)
    assert done.returncode == 0 or "its content was moved" in done.stderr
    op.cordon("export", "last")
    assert snapshot(op.workspace) == expected
    assert {path.lstat().st_uid for path in op.workspace.rglob("*")} == {op.uid}
    assert not (op.run_folder() / "staged").exists()


def test_export_lists_records_and_applies_what_is_named(op):
    staged(op, "mkdir -p a/b; touch a/b/one a/two ab")
    assert f"nothing at {op.workspace}/x" in op.cordon("export", "last", "x", status=125).stderr
    assert "holds nothing" in op.cordon("export", "last", "../ab", status=125).stderr
    assert op.cordon("export", "last", "a/b").stdout.split() == ["added", "a/b/one"]
    assert changes(op) == {"a/two": "added", "ab": "added"}
    assert [event["paths"] for event in op.events(event="export")] == [[f"{op.workspace}/a/b/one"]]
    listed = json.loads(op.cordon("export", "last", "--json").stdout)
    assert [(item["path"], item["exported"]) for item in listed] == [("a/two", True), ("ab", True)]
    op.cordon("logs", "last", "--verify")


def test_nothing_is_exported_without_a_record(user):
    staged(user, "touch new")
    (user.run_folder() / "audit.jsonl").chmod(0o400)
    assert "nothing was exported" in user.cordon("export", "last", status=125).stderr
    assert not user.exists("new")


def test_to_copies_and_leaves_the_changes_staged(op):
    op.write("deep/er/edit", "old")
    op.write("../out/taken", "mine")
    staged(op, "echo new > deep/er/edit; echo new > taken; touch .envrc")
    assert "there already" in op.cordon("export", "last", "--to", "../out", status=125).stderr
    assert set(snapshot(op.top / "out")) == {"deep", "deep/er", "deep/er/edit", "taken"}
    assert (op.read("../out/taken"), op.read("deep/er/edit")) == ("mine", "old")
    assert len(changes(op)) == 3
    run = op.run_folder().name
    op.workspace.rename(op.top / "moved")
    assert "--to DIR" in op.cordon("export", run, cwd="/", status=125).stderr
    op.cordon("export", run, "--held", "--to", op.top / "new/place", cwd="/")
    assert (op.top / "new/place/.envrc").exists()


def test_closed_files_and_folders_are_exported_with_their_modes(op):
    staged(op, "mkdir -p a/b; echo x > a/b/f; chmod 0 a/b/f a/b a")
    op.cordon("export", "last")
    script = "for f in a a/b a/b/f; do stat -c %a $f; chmod 700 $f; done; cat a/b/f"
    assert op.host(script).stdout.split() == ["0", "0", "0", "x"]


def test_what_the_host_changed_meanwhile_is_left_alone(op):
    for name in ("both", "deleted-inside", "deleted-outside", "touched", "folder/old"):
        op.write(name, "old")
    script = "for f in both deleted-outside touched added; do echo in > $f; done"
    staged(op, script + "; rm -r deleted-inside folder")
    op.host("""for f in both deleted-inside added folder/new; do printf out > $f; done
        rm deleted-outside; touch touched""")
    assert op.cordon("diff", "last").stderr.count("also changed on the host") == 4
    done = op.cordon("export", "last", "--held", status=125)
    assert done.stderr.count("changed on the host meanwhile") == 4
    assert {path: content for path, (_, content) in snapshot(op.workspace).items()} == {
        "added": b"out",
        "both": b"out",
        "deleted-inside": b"out",
        "folder": None,
        "folder/new": b"out",
        "touched": b"in\n",
    }
    assert set(changes(op)) == {"both", "deleted-inside", "deleted-outside", "added"}


def test_a_conflict_fails_a_run_with_export_and_keeps_the_change(op):
    process = op.start("echo in > f; echo ready; read x", "--staged", "--export", stdin=-1)
    op.write("f", "out")
    assert b"f was not exported" in process.communicate(b"\n", timeout=30)[1]
    assert (process.returncode, op.read("f"), changes(op)) == (125, "out", {"f": "added"})


def test_hidden_files_are_neither_overwritten_nor_deleted(op):
    for name in (".env", "app/.env", "app/code", ".aws/credentials"):
        op.write(name, SECRET)
    done = staged(
        op, "echo new > .env; rm -r app; mkdir .aws; touch .aws/config; ln -s .env l", "--export"
    )
    assert op.read(".env") == op.read("app/.env") == SECRET
    assert not op.exists("app/code")
    assert held(op) == {".env", ".aws", ".aws/config", "l"}
    assert "1 would replace a hidden file" in done.stderr
    assert "# .env is not new" in op.cordon("diff", "last", "--patch").stdout
    for words in ([], ["."], ["--to", "."]):
        assert ".env stays staged" in op.cordon("export", "last", "--held", *words).stderr
        assert (op.read(".env"), held(op)) == (SECRET, {".env"})
    op.cordon("export", "last", "--held", "--to", "../copy")
    assert op.read("../copy/.env") == "new\n"
    op.cordon("export", "last", "--held", ".env")
    assert (op.read(".env"), op.read(".aws/credentials")) == ("new\n", SECRET)


def test_no_privilege_is_exported(op):
    need("setcap")
    op.write("tool", "x", 0o6755)
    staged(op, "test ! -u tool; echo y >> tool; touch new; ! chmod u+s new")
    (copy_of(op) / "new").chmod(0o6755)
    if IS_ROOT:
        subprocess.run(["/usr/sbin/setcap", "cap_net_raw+p", copy_of(op) / "new"], check=True)
    op.cordon("export", "last", "--held")
    for name in ("tool", "new"):
        assert (op.workspace / name).stat().st_mode & 0o7777 == 0o755
        assert os.listxattr(op.workspace / name) == []


def test_what_the_host_executes_is_writable_inside_and_held(op):
    repository(op, "git config core.hooksPath tools/hooks; git config include.path ../more.cfg")
    for name in (".envrc", ".vscode/tasks.json", "scripts/env", "Jenkinsfile", "plain"):
        op.write(name, "old")
    op.write("p.yaml", "workspace: {protect: [Jenkinsfile], unprotect: [.idea]}")
    op.host("ln -s scripts/env mise.toml")
    before = snapshot(op.workspace)
    written = """.git/hooks/pre-commit .git/config.worktree .envrc scripts/env Jenkinsfile p.yaml
        tools/hooks/pre-push more.cfg sub/.mcp.json"""
    script = f"""git config alias.x '!x'; rm .vscode/tasks.json; mkdir -p tools/hooks sub .idea
        for f in $(echo '{written}') .idea/x; do echo new > $f; done; mv plain sub/.envrc"""
    staged(op, script, "-p", "p.yaml", "--export")
    assert held(op) == {*written.split(), ".git/config", ".vscode/tasks.json", "sub/.envrc"}
    after = snapshot(op.workspace)
    differing = {path for path in before | after if before.get(path) != after.get(path)}
    assert differing == {".idea", ".idea/x", "sub", "tools"}
    op.cordon("export", "last", "--held")
    assert (op.read(".git/hooks/pre-commit"), changes(op)) == ("new\n", {})


def test_clones_worktrees_and_packages_pass(op):
    repository(op)
    script = """git clone -q . clone; git clone -q --bare . bare; git worktree add -q tree
        mkdir -p node_modules/p/.vscode; touch node_modules/p/.vscode/x"""
    staged(op, script, "--export")
    assert changes(op) == {}
    op.host("for r in clone bare tree; do git -C $r log -1; done")
    staged(
        op,
        "git clone -q . bad; git -C bad config core.fsmonitor x"
        "; mkdir s; echo 'gitdir: /' > s/.git",
    )
    assert held(op) == {"bad/.git/config", "s/.git"}


def test_a_git_folder_cannot_be_assembled_from_parts(op):
    config = "printf '[core]\\nfsmonitor = x\\n' > x/config"
    staged(op, f"mkdir x; {config}", "--export")
    assert op.exists("x/config")
    staged(op, "mkdir x/objects x/refs; echo 'ref: refs/heads/a' > x/HEAD")
    assert held(op) == {"x/HEAD", "x/objects", "x/refs"}
    op.host("rm x/config; mkdir x/objects x/refs")
    staged(op, f"rmdir x/refs; echo 'ref: refs/heads/a' > x/HEAD; {config}")
    assert held(op) == {"x/config"}


def test_the_way_to_a_protected_file_cannot_be_redirected(op):
    op.host("git init -q; git config core.hooksPath tools/hooks; mkdir a")
    op.host("git config --global core.hooksPath .hooks; ln -s a/../b .envrc")
    staged(
        op,
        "mkdir -p e/hooks; ln -s e tools; rmdir a; ln -s e/hooks a; git init -q n; mkdir n/.hooks",
    )
    assert held(op) == {"tools", "a", "n/.hooks"}


def test_links_that_lead_outside_are_held(op):
    op.host("ln -s .. up; mkdir d")
    outward = {"abs": "/etc", "d/far": "../..", "via": "up/x", "next": "abs", "sly": "d/top/.."}
    inward = {"d/top": "..", "near": "d/top/d", "whole": f"{op.workspace}/d", "none": "a/b"}
    staged(op, "; ".join(f"ln -s {to} {name}" for name, to in (outward | inward).items()))
    op.cordon("export", "last")
    assert set(changes(op)) == held(op) == set(outward)
    op.cordon("export", "last", "--held")
    assert os.readlink(op.workspace / "abs") == "/etc"


def test_a_link_on_the_host_is_never_followed(op):
    outside = op.write("../outside/edit", "old").parent
    op.write("../outside/gone", "old")
    for name in ("d/edit", "d/gone", "file"):
        op.write(name, "old")
    staged(op, "echo new | tee d/edit d/new file; rm d/gone")
    before = snapshot(outside)
    op.host("rm -r d file; ln -s ../outside d; ln -s ../outside/edit file")
    op.cordon("export", "last", "--held", status=125)
    op.host("mv ../work ../moved; ln -s outside ../work")
    assert "link" in op.cordon("export", "last", "--held", status=125).stderr
    assert snapshot(outside) == before


SWAP_FOR_A_WHILE = """
import ctypes, os, time
end = time.monotonic() + 60
while time.monotonic() < end:
    ctypes.CDLL(None).renameat2(-100, b"d", -100, b"link", 2)
"""


def test_a_folder_swapped_with_a_link_during_copy_export_and_clean_up(op):
    outside = op.folder("../outside")
    for number in range(40):
        op.write(f"d/{number}", "inside")
        op.write(outside / str(number), SECRET)
    op.host("ln -s ../outside link")
    before = snapshot(outside)
    op.popen([PYTHON, "-c", SWAP_FOR_A_WHILE])
    script = f"""cat */1
        for f in d link; do test -L $f || (cd $f; seq 60 | xargs touch; rm 2*); done
        ln -s {outside} out"""
    for _ in range(15):
        assert SECRET not in op.run("--staged", "--export", "sh", "-c", script, status=None).stdout
        op.cordon("export", "last", "--held", "--to", op.top / "copy", status=None)
    assert SECRET not in str(snapshot(op.state)) + str(snapshot(op.folder("../copy")))
    time.sleep(1.1)
    op.cordon("gc", "--older-than", "1s")
    assert snapshot(outside) == before


MANY_EDITS = """for d in $(seq 12); do
    mkdir -p $d; chmod u+w $d; cd $d; rm -rf old swap
    for f in $(seq 40); do seq $f $2 > $f; done
    if [ $1 = before ]; then echo x > old; echo x > swap; else mkdir swap; echo y > swap/f; fi
    chmod a-w .; cd ..
done"""


def stage_many_edits(op):
    op.call(["sh", "-ec", MANY_EDITS, "sh", "before", "50"])
    op.host("cp -a . ../expected")
    op.call(["sh", "-ec", MANY_EDITS, "sh", "after", "9000"], cwd="../expected")
    op.run("--staged", "sh", "-ec", MANY_EDITS, "sh", "after", "9000")
    return snapshot(op.workspace), snapshot(op.top / "expected")


def test_a_killed_export_loses_nothing_and_can_be_run_again(op):
    before, expected = stage_many_edits(op)
    cut_short = 0
    for folder in ("1", "11", "2", "5", "8"):
        process = op.popen([op.program, "export", "last"])
        watched, size = op.workspace / folder / "2", len(expected[f"{folder}/2"][1])
        while process.poll() is None and watched.stat().st_size != size:
            pass
        process.kill()
        process.wait()
        now = snapshot(op.workspace)
        cut_short += now != expected
        for path, (_, content) in before.items():
            if content and path in expected and expected[path][1]:
                assert now[path] in (before[path], expected[path])
    assert cut_short
    op.cordon("export", "last")
    assert snapshot(op.workspace) == expected
    assert changes(op) == {}


def test_exports_at_once_take_turns(op):
    _, expected = stage_many_edits(op)
    processes = [op.popen([op.program, "export", "last"]) for _ in range(3)]
    wait_for(lambda: all(process.poll() is not None for process in processes), seconds=120)
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert snapshot(op.workspace) == expected
    assert len(op.events(event="export")) == 1


def waits_in(process, call):
    return call in Path(f"/proc/{process.pid}/wchan").read_text()


def test_a_live_sandbox_takes_one_export_at_a_time_and_the_next_at_once(user):
    box = user.sandbox("--staged")
    box.sh("echo in > f")
    stage = os.open(copy_of(user).parent, os.O_RDONLY)
    fcntl.flock(stage, fcntl.LOCK_EX)
    first = user.popen([user.program, "export", box.id])
    wait_for(lambda: waits_in(first, "lock_inode"))
    assert "another export" in user.cordon("export", box.id, status=125).stderr
    # The supervisor wakes to the end of the first and the request of the second together.
    os.kill(box.supervisor(), signal.SIGSTOP)
    try:
        first.kill()
        first.wait()
        os.close(stage)
        second = user.popen([user.program, "export", box.id])
        wait_for(lambda: waits_in(second, "poll"))
    finally:
        os.kill(box.supervisor(), signal.SIGCONT)
    assert second.wait(timeout=60) == 0
    assert user.read("f") == "in\n"


COMMIT = "echo agent > a; git add a; git -c user.name=A -c user.email=a@example.com commit -qm work"
REFRESH = "touch -d 2001-01-01 a; git status -s"


@pytest.mark.parametrize("init", ["", "--object-format=sha256"])
def test_a_refreshed_index_is_no_change_on_either_side(op, init):
    repository(op, init=init)
    staged(op, REFRESH)
    assert changes(op) == {}
    box = op.unruled_sandbox("--staged")
    for script in (COMMIT, COMMIT.replace("agent", "again")):
        box.sh(script)
        index = (op.workspace / ".git/index").read_bytes()
        op.host(REFRESH)
        assert (op.workspace / ".git/index").read_bytes() != index
        op.cordon("export", box.id)
        assert op.host("git status -s; git log -1 --format=%s").stdout == "work\n"


def test_a_repository_that_changed_on_both_sides_keeps_all_of_its_state(op):
    repository(op)
    commit = staged(op, f"{COMMIT}; git rev-parse HEAD").stdout.strip()
    op.host("echo mine > b; git add b")
    state = "git rev-parse HEAD; git reflog; git ls-files -s"
    before = op.host(state).stdout
    done = op.cordon("export", "last", status=125)
    assert op.host(state).stdout == before
    assert done.stderr.count("\n") == 2 and commit in done.stderr
    added = (
        "git diff -z --name-only --no-renames --diff-filter=A ...agent | xargs -0r git add -f --"
    )
    op.host(f"git branch agent {commit}; {added}; git stash && git merge agent; git fsck")
    assert op.host("git show HEAD:a").stdout == "agent\n"
    op.cordon("export", "last", ".git", "--drop")
    assert changes(op) == {}


@pytest.mark.parametrize("live", [False, True])
def test_a_conflict_is_marked_kept_out_of_the_patch_and_can_be_dropped(op, live):
    op.write("both", "old\n")
    box = op.sandbox("--staged")
    box.sh("echo in > both; echo in > other")
    op.write("both", "out\n")
    if not live:
        assert "applies" not in box.stop().stderr
    assert op.cordon("diff", box.id).stdout.split()[:3] == ["modified", "conflict", "both"]
    patch = op.cordon("diff", box.id, "--patch").stdout
    assert "# both is a conflict" in patch
    op.host("patch -p1", input=patch)
    assert (op.read("both"), op.read("other")) == ("out\n", "in\n")
    op.cordon("export", box.id, "--drop", status=125)
    assert "conflict both" in op.cordon("export", box.id, "both", status=125).stdout
    op.cordon("export", box.id, "both", "--drop")
    assert (op.read("both"), changes(op)) == ("out\n", {"other": "added"})
    assert box.events("export")[-1]["dropped"] == [f"{op.workspace}/both"]
    op.cordon("export", box.id)


@pytest.mark.parametrize("conflict", [False, True])
def test_stop_lists_what_was_exported_and_fails_with_the_export(op, conflict):
    box = op.sandbox("--staged", "--export")
    box.sh("echo in > f; touch g .envrc")
    if conflict:
        op.write("f", "out")
    done = op.cordon("stop", box.id, status=125 if conflict else 0)
    assert done.stdout.split() == ["added", "f", "added", "g"][2 * conflict :]
    assert ("--drop" in done.stderr, "applies" in done.stderr) == (conflict, not conflict)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_an_export_that_nobody_reads_lets_the_sandbox_go_on(user, flags):
    box = user.sandbox("--staged")
    box.sh("seq -f %0200g 1000 | xargs touch")
    export = user.popen([user.program, "export", box.id, *flags])
    assert os.read(export.stdout.fileno(), 1)
    box.exec("true", timeout=40)
    export.communicate(timeout=30)
    assert (export.returncode, len(changes(user))) == ((0, 0) if flags else (125, 1000))
