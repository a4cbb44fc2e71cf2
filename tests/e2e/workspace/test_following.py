"""The host's edits during a synced run: they follow inward, but for secrets, and they win."""

import shlex

import pytest
from support.harness import PYTHON, wait_for
from support.workspaces import (
    SECRET,
    Shell,
    arrives,
    catch_up,
    committed,
    nothing_crosses,
    repository,
    snapshot,
    waiting,
)

pytestmark = pytest.mark.synced

WATCHER = """
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
events = libc.inotify_init()
assert libc.inotify_add_watch(events, sys.argv[1].encode(), 0x7CE) >= 0
open("/tmp/watching", "w").close()
os.read(events, 4096)
open("/tmp/woken", "w").close()
"""


def test_each_kind_of_edit_follows(synced):
    synced.host("mkdir old; echo 1 | tee edited saved removed old/f mode retyped")
    shell = Shell(synced)
    shell("cat edited saved removed old/f; ls . old; ! cat added")
    synced.host("""echo 2 >> edited; sed -i s/1/2/ saved; rm removed retyped; mv old new
        chmod 755 mode; mkdir retyped; echo 2 | tee added retyped/f; ln -s added link""")
    expected = {"edited": "1\n2\n", "saved": "2\n", "removed": None, "old": None, "new/f": "1\n"}
    for path, content in (expected | dict.fromkeys(["link", "retyped/f"], "2\n")).items():
        shell.sees(path, content)
    wait_for(lambda: shell("stat -c %a mode") == "755\n")
    before = snapshot(synced.workspace)
    shell.end()
    assert snapshot(synced.workspace) == before and not synced.events(event="sync")


@pytest.mark.parametrize("flags", [(), ("--trust", "generated")], ids=["overlay", "copy"])
@pytest.mark.parametrize(
    ("rename", "now", "others"),
    [
        ("mv d/log d/log.1", "d/log.1", {"d/log": None}),
        ("mv d e", "e/log", {"d": None, "e/old": "0\n"}),
        ("mv d/old d/older; mv d/log d/old; echo new > d/log", "d/old", {"d/log": "new\n"}),
    ],
)
def test_an_open_file_that_the_host_renames_gets_later_writes(user, flags, rename, now, others):
    user.host("mkdir d; echo 0 > d/old; : > d/log")
    shell = Shell(user, "--synced", *flags)
    shell("mkfifo /tmp/go; (exec 3>>d/log; echo 1 >&3; cat /tmp/go >&3; : >/tmp/done) >&- 2>&- &")
    arrives(user, "d/log", "1\n")
    user.host(rename)
    for path, content in (others | {now: "1\n"}).items():
        shell.sees(path, content)
    shell("echo 2 > /tmp/go; until test -e /tmp/done; do sleep 0.01; done")
    assert "conflict" not in shell.end()
    assert user.read(now) == "1\n2\n"
    assert not list(user.workspace.rglob(".cordon-*"))


def test_a_file_in_a_new_folder_can_be_renamed_as_soon_as_it_arrives(synced):
    shell = Shell(synced)
    writer = "exec 3>d/log; echo 1 >&3; cat /tmp/go >&3; : >/tmp/done"
    shell(f"mkdir d; mkfifo /tmp/go; ({writer}) >&- 2>&- &")
    arrives(synced, "d/log", "1\n")
    (synced.workspace / "d/log").rename(synced.workspace / "d/log.1")
    shell.sees("d/log", None)
    shell.sees("d/log.1", "1\n")
    shell("echo 2 > /tmp/go; until test -e /tmp/done; do sleep 0.01; done")
    shell.end()
    assert synced.read("d/log.1") == "1\n2\n"


def test_a_file_that_the_host_renames_to_a_secrets_name_goes(synced):
    synced.host("mkdir d")
    shell = Shell(synced)
    shell("echo 1 > d/plain")
    arrives(synced, "d/plain", "1\n")
    synced.host("mv d/plain d/.env")
    shell.sees("d/plain", None)
    wait_for(lambda: shell("ls -A d; find . -name '.cordon-*'") == "")
    assert "conflict" not in shell.end() and synced.read("d/.env") == "1\n"


def test_a_file_that_the_host_edits_and_renames_comes_in_as_edited(synced):
    shell = Shell(synced)
    shell("echo 1 > a")
    arrives(synced, "a", "1\n")
    synced.host(f"{PYTHON} -c \"import os; open('a', 'a').write('2'); os.rename('a', 'b')\"")
    shell.sees("a", None)
    wait_for(lambda: shell.attempt("test -e b")[0] == 0)
    shell.end()
    assert synced.read("b") == "1\n2"


def test_a_file_goes_back_and_forth(synced):
    shell = Shell(synced)
    shell("mkdir d; echo 1 > d/f")
    arrives(synced, "d/f", "1\n")
    synced.host("echo 2 >> d/f; echo new > d/g")
    shell.sees("d/f", "1\n2\n")
    shell.sees("d/g", "new\n")
    shell("echo 3 >> d/f; rm d/g")
    assert "conflict" not in shell.end()
    assert synced.read("d/f") == "1\n2\n3\n" and not synced.exists("d/g")


@pytest.mark.parametrize(
    ("watched", "edit"),
    [
        ("src", "echo 2 >> src/f"),
        ("src", "echo 2 > src/new"),
        ("src", "rm src/f"),
        ("src/f", "echo 2 >> src/f"),
    ],
)
def test_an_edit_wakes_a_watcher_inside(synced, watched, edit):
    synced.write("src/f", "1\n")
    shell = Shell(synced)
    catch_up(synced, shell)
    shell(f"{PYTHON} -c {shlex.quote(f'exec({WATCHER!r})')} {watched} >/dev/null 2>&1 &")
    shell.sees("/tmp/watching", "")
    synced.host(edit)
    shell.sees("/tmp/woken", "")


def test_a_secret_that_the_host_saves_is_neither_read_nor_overwritten(synced):
    synced.write(".env", "old")
    shell = Shell(synced)
    names = [".env", ".env.local", "deep/new/.env", "deep/id_rsa"]
    synced.host(f"sed -i s/old/{SECRET}/ .env")
    for name in names[1:]:
        synced.write(name, SECRET)
    # The usual names at the top are hidden before they exist.
    assert SECRET not in shell("cat .env .env.local || true")
    catch_up(synced, shell)
    assert SECRET not in shell(f"cat {' '.join(names)} || true; grep -r made-up . || true")
    shell(f"mkdir -p deep/new; echo mine | tee {' '.join(names)}")
    shell.end()
    assert [synced.read(name) for name in names] == [SECRET] * len(names)


def test_credentials_that_the_host_adds_to_gits_config_stay_outside(synced):
    repository(synced)
    shell = Shell(synced)
    synced.host(f"git remote add origin https://me:{SECRET}@a.example/r")
    assert SECRET not in shell("cat .git/config")
    wait_for(lambda: shell("git remote -v"), "the remote")
    assert SECRET not in shell("cat .git/config")
    shell("git config core.editor evil; git config user.name Inside")
    assert "held back" in shell.end()
    config = synced.read(".git/config")
    assert SECRET in config and "Inside" in config and "evil" not in config


def test_protected_files_that_the_host_makes_stay_untouched(synced):
    repository(synced, init="-b main")
    synced.host("git switch -qc other; mkdir .idea; echo 1 > .idea/x; git add .; git commit -qm 2")
    synced.host("git switch -q main")
    shell = Shell(synced)
    synced.host("git switch -q other; mkdir .vscode; echo mine > .vscode/tasks.json")
    shell.sees(".vscode/tasks.json", "mine\n")
    shell.sees(".git/HEAD", "ref: refs/heads/other\n")
    before = snapshot(synced.workspace)
    assert "held" not in shell.end()
    assert snapshot(synced.workspace) == before


def test_if_both_sides_change_a_file_the_hosts_stays_and_the_sandboxs_waits(synced):
    synced.write("a", "old")
    shell = Shell(synced)
    with nothing_crosses(synced):
        shell("echo sandbox > a")
        synced.write("a", "host")
    catch_up(synced, shell)
    assert shell("cat a; echo 1 > other") == "sandbox\n"
    assert "the sandbox's waits, for a;" in shell.end()
    assert (synced.read("a"), synced.read("other")) == ("host", "1\n")
    assert waiting(synced) == {"a": "modified"}
    synced.cordon("export", "last", "--to", "../theirs")
    assert synced.read("../theirs/a") == "sandbox\n"


def test_both_sides_take_turns_to_commit(synced):
    repository(synced)
    shell = Shell(synced)
    for turn in range(2):
        shell(f"echo 1 > in{turn}; git add in{turn}; git commit -qm in")
        wait_for(lambda name=f"in{turn}": name in committed(synced), "the commit")
        arrives(synced, f"in{turn}", "1\n")
        synced.host(f"git status; echo 1 > out{turn}; git add out{turn}; git commit -qm out")
        head = synced.host("git rev-parse HEAD").stdout
        wait_for(lambda head=head: shell.attempt("git rev-parse HEAD") == (0, head), "the commit")
        catch_up(synced, shell)
    assert "conflict" not in shell.end()
    assert committed(synced) == ["a", "in0", "in1", "out0", "out1"]
    assert synced.host("git fsck --no-dangling; git status -s").stdout == "?? mark0\n?? mark1\n"


@pytest.mark.parametrize("edit", ["echo host >> a", "touch a"])
def test_a_file_that_is_open_for_writing_inside_is_not_replaced(synced, edit):
    synced.write("a", "old\n")
    shell = Shell(synced)
    shell("mkfifo /tmp/pipe; (exec 3>>a; : >/tmp/open; cat /tmp/pipe >&3; : >/tmp/done) >&- 2>&- &")
    shell.sees("/tmp/open", "")
    synced.host(edit)
    catch_up(synced, shell)
    shell("echo inside > /tmp/pipe")
    shell.sees("/tmp/done", "")
    shell.end()
    assert synced.read("a") == "old\n" + "host\n" * ("host" in edit) + "inside\n"


@pytest.mark.parametrize(
    "setting", ["git config core.hooksPath tools", "ln -s ../../tools/pre-commit .git/hooks"]
)
def test_hooks_that_the_host_sets_up_during_the_run_are_held(synced, setting):
    repository(synced)
    shell = Shell(synced)
    synced.host(setting)
    shell("mkdir tools; echo x > tools/pre-commit; echo 1 > b")
    assert "held back" in shell.end()
    assert synced.exists("b") and not synced.exists("tools/pre-commit")


def test_a_secret_folder_does_not_merge_with_the_sandboxs_of_that_name(synced):
    synced.host("mkdir sub old")
    shell = Shell(synced)
    with nothing_crosses(synced):
        shell("mkdir sub/.aws")
        synced.write("sub/.aws/credentials", SECRET)
    synced.host("rmdir old")
    catch_up(synced, shell)
    shell("! cat sub/.aws/credentials")


def test_the_host_renames_a_folder_in_which_a_process_is(synced):
    synced.write("sub/.env", SECRET)
    synced.write("sub/deep/f", "1")
    shell = Shell(synced)
    shell("cd sub; sleep 300 >/dev/null 2>&1 &")
    catch_up(synced, shell)
    synced.host("mv sub new")
    before = snapshot(synced.workspace)
    shell.sees("new/deep/f", "1")
    shell("! cat new/.env")
    shell.end()
    assert snapshot(synced.workspace) == before


def test_the_sandboxs_own_file_with_a_secrets_name_outlasts_a_long_apply(synced):
    shell = Shell(synced)
    shell("mkdir a; echo own > a/.env; seq -f z%g 4000 | xargs touch")
    arrives(synced, "z999", "")
    catch_up(synced, shell)
    assert shell("cat a/.env") == "own\n"
    shell.end()
    assert synced.read("a/.env") == "own\n"
