"""The default workspace: the work behaves as outside, and what is safe reaches the host."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from support.harness import PYTHON, need, unavailable
from support.workspaces import (
    NO_OVERLAY,
    SECRET,
    Shell,
    arrives,
    committed,
    repository,
    snapshot,
    waiting,
)

pytestmark = pytest.mark.synced


def test_it_is_the_default_and_the_record_says_which_view_it_had(synced):
    synced.write("a", "old")
    result = synced.result("sh", "-c", "echo new > a", status=0)
    assert (synced.read("a"), [each["path"] for each in result["changes"]]) == ("new\n", ["a"])
    start = synced.events()[0]
    assert start["workspace"]["mode"] == "synced"
    is_copy = synced.runtime != "native" or synced.exists(NO_OVERLAY)
    assert start["protections"]["views"][0]["kind"] == ("copy" if is_copy else "overlay")
    assert [each["paths"] for each in synced.events(event="sync")] == [["a"]]


def test_a_long_run_applies_when_it_is_quiet_and_never_what_could_be_executed(synced):
    synced.write("gone")
    shell = Shell(synced)
    shell("echo x > .envrc; mkdir .vscode; echo x > .vscode/tasks.json; rm gone; echo 1 > z")
    arrives(synced, "z", "1\n")
    arrives(synced, "gone", None)
    assert not synced.exists(".envrc") and not synced.exists(".vscode/tasks.json")
    shell("echo 2 >> z")
    arrives(synced, "z", "1\n2\n")
    assert "held back" in shell.end()
    assert waiting(synced) == {".envrc": "added held", ".vscode/tasks.json": "added held"}
    assert not synced.exists(".envrc")
    synced.cordon("export", "last", "--held", ".envrc")
    assert synced.read(".envrc") == "x\n"


def test_discard_applies_nothing_even_during_the_run(synced):
    before = snapshot(synced.workspace)
    synced.sh("echo 1 > a; sleep 2", "--discard")
    assert snapshot(synced.workspace) == before


def test_the_policy_in_use_is_held(synced):
    policy = synced.write("conf/sandbox.yml", json.dumps(synced.base_policy or {"version": 1}))
    before = policy.read_text()
    synced.sh("echo 'trust: own' > conf/sandbox.yml", "-p", policy)
    synced.sh("mv conf other; mkdir conf; echo 'trust: own' > conf/sandbox.yml", "-p", policy)
    assert policy.read_text() == before


def test_git_switch_then_commit_keeps_a_protected_file_as_outside(synced):
    repository(synced, "mkdir .vscode; echo 1 > .vscode/s.json", "-b main")
    synced.host("git switch -qc other; echo 2 > .vscode/s.json; git commit -qam 2; git switch -q -")
    synced.sh("git switch -q other; echo b >> a; git commit -qam same-run")
    assert synced.read(".vscode/s.json") == "1\n"
    later = synced.sh("echo c >> a; git commit -qam later-run; cat .vscode/s.json")
    assert (later.stdout, "held" in later.stderr) == ("2\n", False)
    assert synced.host("git show other:.vscode/s.json; git show other:a").stdout == "2\na\nb\nc\n"
    synced.host("git checkout -q .vscode")
    assert synced.sh("git status -s").stdout == ""


def test_git_writes_its_config_and_harmless_keys_reach_the_host(synced):
    repository(synced, init="-b main")
    synced.host("git init -q --bare up.git; echo up.git > .git/info/exclude")
    synced.host("git remote add origin ./up.git")
    synced.sh("git config user.name Inside; git branch -m trunk; git push -qu origin trunk")
    asked = "git config user.name; git rev-parse --abbrev-ref @{u}; git -C up.git branch"
    assert synced.host(asked).stdout.split() == ["Inside", "origin/trunk", "trunk"]
    assert waiting(synced) == {}


@pytest.mark.parametrize(
    "setting",
    [
        "core.editor x",
        "core.hooksPath .husky/_",
        "core.fsmonitor x",
        "alias.st '!x'",
        "include.path ../x",
        "remote.origin.url https://other.example/r",
        "remote.new.url 'ext::x'",
        "remote.origin.uploadpack x",
        "credential.helper x",
    ],
)
def test_other_keys_work_inside_and_are_held(user, setting):
    repository(user, "git remote add origin https://a.example/r")
    before = user.read(".git/config")
    user.sh(f"git config {setting}; git config --get {setting.split()[0]}; git config user.name N")
    assert user.read(".git/config") == before + "[user]\n\tname = N\n"
    assert waiting(user) == {".git/config": "modified held"}


def test_credentials_in_gits_config_stay_outside_and_survive_a_merge(synced):
    repository(synced, f"git remote add origin https://me:{SECRET}@a.example/r")
    synced.host(f"git config http.https://a.example/.extraheader 'Authorization: {SECRET}'")
    before = synced.read(".git/config")
    for mode in ("--staged", "--synced"):
        done = synced.sh("cat .git/config; git remote get-url origin; git config user.name N", mode)
        assert SECRET not in done.stdout and done.stdout.endswith("\nhttps://a.example/r\n")
    assert synced.read(".git/config") == before + "[user]\n\tname = N\n"
    synced.sh("git config core.editor x")
    synced.cordon("export", "last", "--held")
    assert synced.read(".git/config").count(SECRET) == 2
    assert synced.host("git config core.editor").stdout == "x\n"


def test_a_repository_waits_for_the_hosts_lock_and_then_moves_whole(synced):
    repository(synced)
    shell = Shell(synced)
    synced.write(".git/index.lock")
    shell("echo b > b; git add b; git commit -qm inside")
    arrives(synced, "b", "b\n")
    assert "has a lock" in shell.end()
    assert committed(synced) == ["a"]
    synced.host("rm .git/index.lock")
    synced.cordon("export", "last")
    assert committed(synced) == ["a", "b"]
    assert synced.host("git fsck --no-dangling; git status -s").stdout == ""


def test_a_repository_waits_for_the_sandboxs_lock(synced):
    repository(synced)
    shell = Shell(synced)
    shell(": > .git/refs/heads/x.lock; echo b > b; git add b; git commit -qm inside; echo 1 > z")
    arrives(synced, "z", "1\n")
    assert committed(synced) == ["a"]
    shell("rm .git/refs/heads/x.lock")
    shell.end()
    assert committed(synced) == ["a", "b"]


def test_a_dependency_that_ships_a_secrets_name_can_be_removed_and_installed_again(synced):
    synced.write("node_modules/dep/.env", "shipped")
    synced.write("node_modules/dep/index.js", "1")
    synced.sh("""rm -rf node_modules; mkdir -p node_modules/dep
        printf shipped > node_modules/dep/.env; printf 2 > node_modules/dep/index.js""")
    assert synced.read("node_modules/dep/.env") == "shipped"
    assert synced.read("node_modules/dep/index.js") == "2"


def test_files_that_are_linked_to_a_cache_can_be_changed_and_the_cache_stays(synced):
    synced.host("""mkdir -p ../cache .venv/lib env; cd ../cache; seq 1500 | xargs touch
        echo cached > 1; ln * ../work/.venv/lib; ln * ../work/env""")
    cache = snapshot(synced.top / "cache"), (synced.top / "cache/3").stat().st_mtime_ns
    synced.sh("rm -rf .venv; echo upgraded >> env/1; chmod 755 env/2; touch env/3")
    assert not synced.exists(".venv") and synced.read("env/1") == "cached\nupgraded\n"
    assert (snapshot(synced.top / "cache"), (synced.top / "cache/3").stat().st_mtime_ns) == cache


def test_a_virtual_environment_works_on_the_host_but_other_outward_links_are_held(synced):
    synced.sh(f"{PYTHON} -m venv --without-pip .venv; ln -s {synced.home}/.ssh keys")
    prefix = synced.call([".venv/bin/python", "-c", "import sys; print(sys.prefix)"]).stdout
    assert prefix == f"{synced.workspace}/.venv\n"
    assert waiting(synced) == {"keys": "added held"}


def test_folders_and_files_of_the_host_can_be_renamed_linked_and_locked(synced):
    repository(synced, "mkdir -p src/deep; echo 1 > src/deep/f; echo 2 > g; ln -s deep src/link")
    synced.python("""if True:
        import fcntl, os, socket, subprocess
        os.rename("src", "lib"); os.rename("lib/deep", "deep"); os.rename("deep", "lib/deep")
        os.link("g", "h")
        assert os.path.samefile("g", "h") and os.stat("g").st_nlink == 2
        with open("h", "a") as file:
            file.write("3\\n")
        assert open("g").read() == "2\\n3\\n"
        server = socket.socket(socket.AF_UNIX); server.bind("lib/s"); server.listen()
        socket.socket(socket.AF_UNIX).connect("lib/s")
        reader = open("a"); fcntl.flock(reader, fcntl.LOCK_EX)
        try:
            fcntl.flock(open("a"), fcntl.LOCK_EX | fcntl.LOCK_NB)
            exit("two have the lock")
        except BlockingIOError:
            subprocess.run(["git", "clone", "-q", ".", "clone"], check=True)
    """)
    assert [synced.read(path) for path in ("lib/link/f", "g", "h")] == ["1\n", "2\n3\n", "2\n3\n"]
    assert not synced.exists("src") and not synced.exists("lib/s") and synced.exists("clone/a")


def test_a_secret_in_a_renamed_folder_stays_where_it_is_and_unread(synced):
    synced.write("app/.env", SECRET)
    synced.write("app/main", "code")
    assert synced.sh("mv app new; cat new/* new/.env 2>/dev/null || true").stdout == "code"
    assert synced.read("app/.env") == SECRET and not synced.exists("new/.env")


def test_a_repository_without_a_config_is_still_the_sandboxs_own(synced):
    repository(synced)
    synced.host("rm .git/config")
    assert synced.sh("git status --porcelain; test -O .git").stdout == ""


LEAVES = """import os, socket
os.mkfifo("pipe")
socket.socket(socket.AF_UNIX).bind("plug")
for name in ("a", "d"):
    os.setxattr(name, "user.tag", b"blue")
open("tagged", "a").close()
"""


@pytest.mark.parametrize("flags", [(), ("--staged",)])
def test_the_run_names_what_cannot_cross(synced, flags):
    try:
        for path in (synced.write("a"), synced.write("tagged"), synced.folder("d")):
            os.setxattr(path, "user.tag", b"red")
    except OSError:
        unavailable("the file system has no user attributes")
    assert "only --direct" not in synced.sh("touch a d/new", *flags).stderr
    said = synced.python(LEAVES, *flags).stderr.split("with the host: ")[1].splitlines()[0]
    attributes = {f"the extended attributes of {name}" for name in "ad"}
    assert set(said.split(", ")) == {"the FIFO pipe", "the socket plug"} | attributes


def test_a_modified_file_keeps_its_attributes_and_times(synced):
    file = synced.write("a", "old")
    try:
        os.setxattr(file, "user.tag", b"red")
    except OSError:
        unavailable("the file system has no user attributes")
    synced.write("same")
    synced.sh("echo new > a; touch -d @1000000 a same")
    assert (os.listxattr(file), os.getxattr(file, "user.tag")) == (["user.tag"], b"red")
    assert [(synced.workspace / name).stat().st_mtime for name in ("a", "same")] == [1e6, 1e6]


def test_a_setuid_file_on_the_host_loses_the_bit_with_its_content(synced):
    file = synced.write("tool", "old", 0o4755)
    synced.sh("echo new > tool")
    assert (file.read_text(), file.stat().st_mode & 0o7777) == ("new\n", 0o755)


def test_a_database_that_the_host_has_open_conflicts_with_its_journal(synced):
    synced.call(
        [PYTHON, "-c", "import sqlite3; sqlite3.connect('db').execute('create table t(x)')"]
    )
    with closing(sqlite3.connect(synced.workspace / "db", isolation_level=None)) as host:
        host.execute("pragma journal_mode=wal")
        host.execute("insert into t values ('host')")
        insert = "import sqlite3; sqlite3.connect('db', isolation_level=None).execute('%s')"
        assert "conflict" in synced.python(insert % "insert into t values (1)").stderr
        assert host.execute("select * from t").fetchall() == [("host",)]
        assert host.execute("pragma integrity_check").fetchall() == [("ok",)]
    synced.cordon("export", "last", "--to", "../theirs")
    with closing(sqlite3.connect(synced.top / "theirs/db")) as theirs:
        assert theirs.execute("select * from t").fetchall() == [("host",), (1,)]


def test_a_linked_worktree_needs_no_flag_and_its_repository_is_private(synced):
    repository(synced, f"git remote add origin https://me:{SECRET}@a.example/r")
    synced.host("git worktree add -q ../linked")
    common = f"{synced.workspace}/.git"
    work = f"echo b > b; git add b; git commit -qm b; echo x > {common}/hooks/post-commit"
    before = snapshot(synced.workspace)
    done = synced.sh(f"{work}; git config -l", "--discard", cwd="../linked")
    assert SECRET not in done.stdout and snapshot(synced.workspace) == before
    assert "held back" in synced.sh(work, cwd="../linked").stderr
    assert committed(synced, cwd="../linked") == ["a", "b"]
    assert not synced.exists(".git/hooks/post-commit")
    assert synced.host("git fsck --no-dangling; git status -s", cwd="../linked").stdout == ""


def test_a_repository_that_does_not_point_back_is_not_shown(synced):
    repository(synced)
    synced.host("git worktree add -q ../linked; cp -a ../linked ../pretender")
    synced.sh(f"! test -e {synced.workspace}/.git/HEAD", cwd="../pretender")


def test_a_private_mount_is_writable_and_never_written(synced):
    cache = synced.write("../cache/f", "1\n").parent
    synced.write("../cache/id_rsa", SECRET)
    before = snapshot(cache)
    script = f"cd {cache}; echo 2 >> f; mkdir d; mv f d; sleep 1.5; cat d/f; ! cat id_rsa"
    assert synced.sh(script, "--mount", f"{cache}:private").stdout == "1\n2\n"
    assert snapshot(cache) == before and not (synced.run_folder() / "private").exists()


def test_a_single_file_can_be_private(op):
    file = op.write("../single", "1\n")
    assert op.sh(f"echo 2 >> {file}; cat {file}", "--mount", f"{file}:private").stdout == "1\n2\n"
    assert file.read_text() == "1\n"


def test_a_request_of_a_long_lived_sandbox_sees_the_host_and_is_applied_when_it_returns(synced):
    sandbox = synced.unruled_sandbox()
    for turn in map(str, range(3)):
        synced.write("in", turn)
        sandbox.sh("cp in out")
        assert synced.read("out") == turn
    assert sandbox.result("sh", "-c", "echo x > .envrc")["held"] == [".envrc"]
    assert not synced.exists(".envrc")


def test_changes_beyond_the_disk_limit_are_not_applied(user):
    done = user.sh("head -c 20000000 /dev/urandom > big", "--set", "limits.disk=1MiB", status=None)
    assert user.stored_result()["limit"] == "disk" and not user.exists("big")
    # A guest's do not even leave it.
    assert "not applied" in done.stderr or "did not all come back" in done.stderr


@pytest.mark.slow
def test_npm_ci_with_a_package_that_ships_a_secrets_name(user):
    need("npm")
    user.write("../dep/package.json", '{"name":"dep","version":"1.0.0","files":[".env","i.js"]}')
    user.write("../dep/.env", "shipped")
    user.write("../dep/i.js", "1")
    user.write("package.json", '{"dependencies":{"dep":"file:dep-1.0.0.tgz"}}')
    npm = "npm --offline --no-audit --no-fund --no-update-notifier"
    user.host(f"{npm} pack ../dep; {npm} install")
    before = snapshot(user.workspace / "node_modules")
    assert "dep/.env" in before
    user.sh(f"{npm} ci; cat node_modules/dep/.env")
    assert snapshot(user.workspace / "node_modules") == before


def test_copies_of_gits_config_have_no_credentials_either(synced):
    repository(synced, f"git remote add origin https://me:{SECRET}@a.example/r")
    synced.host(
        "cd .git; cp config config.bak; cp config more.inc; git config include.path more.inc"
    )
    before = snapshot(synced.workspace)
    assert SECRET not in synced.sh("cat .git/config.bak; git config -l").stdout
    assert snapshot(synced.workspace) == before


def test_a_rebase_that_stops_reaches_the_host_but_not_its_commands(user):
    repository(user)
    todo = ".git/rebase-merge/git-rebase-todo"
    user.sh("echo b > a; git commit -qam b; ! git rebase -x false -x 'touch ran' HEAD~")
    assert waiting(user) == {todo: "added held"}
    user.host("git rebase --abort")
    user.sh("GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i HEAD~")
    user.host("git rebase --continue")


@pytest.mark.parametrize(
    "command",
    ["remote remove origin", "config branch.b.remote other", "config remote.origin.mirror true"],
)
def test_the_hosts_next_push_is_not_redirected(user, command):
    repository(user, "git remote add origin https://a.example/r")
    user.sh(f"git remote add other https://other.example/r; git {command}")
    assert waiting(user) == {".git/config": "modified held"}
    asked = "git remote get-url origin; ! git config branch.b.remote; ! grep mirror .git/config"
    assert user.host(asked).stdout == "https://a.example/r\n"


def test_a_held_deletion_is_not_shown_to_later_runs(user):
    repository(user)
    user.write(".vscode/settings.json", "mine")
    user.sh("git clean -fdxq; echo b > a; git commit -qam b")
    assert user.run("cat", ".vscode/settings.json").stdout == "mine"


def test_a_large_tree_is_judged_like_a_small_one(synced):
    synced.host(f"""for d in $(seq 30); do mkdir $d; (cd $d; seq 100 | xargs touch; echo $d > f
        echo {SECRET} > .env; ln .env twin; echo {{}} > .mcp.json); done""")
    seen = synced.sh("cat */.env */twin 2>/dev/null || true; cat */f */.mcp.json | wc -l; rm */f")
    assert seen.stdout == "60\n" and not list(synced.workspace.glob("*/f"))


def test_certificates_behind_a_link_can_be_removed_and_installed_again(synced):
    synced.host(
        "mkdir c; cd c; cp /etc/ssl/certs/ca-certificates.crt ca.pem; ln -s ca.pem cert.pem"
    )
    before, shell = snapshot(synced.workspace), Shell(synced)
    shell("cp -a c /tmp; rm -r c")
    arrives(synced, "c/ca.pem", None)
    shell("cp -a /tmp/c .")
    shell.end()
    assert snapshot(synced.workspace) == before
