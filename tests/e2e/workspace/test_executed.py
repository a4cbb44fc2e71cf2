"""Files that the host may later execute."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support.tier_differences import common_notices

pytestmark = pytest.mark.direct

EXISTING = [
    ".git/config",
    ".git/hooks/pre-commit",
    "vendor/lib/.git/config",
    ".envrc",
    "app/.vscode/tasks.json",
    ".claude/settings.json",
    ".mcp.json",
]


def held(op):
    return sorted(op.stored_result()["held"])


def test_existing_ones_are_read_only_and_pinned(op):
    op.host("git init -q; git init -q vendor/lib")
    for name in EXISTING:
        if not op.exists(name):
            op.write(name, "original")
    attempts = [f"{action} {name}" for name in EXISTING for action in ("echo '#' >>", "rm -f")]
    attempts += [f"mv {name} moved && mv moved {name}" for name in (".git", "vendor", "app")]
    script = "\n".join(f"({attempt}) 2>/dev/null && echo yes || echo no" for attempt in attempts)
    assert op.sh(script).stdout.split() == ["no"] * len(attempts)
    unguarded = op.sh(script, "--set", "workspace.unprotect=['*']")
    assert unguarded.stdout.split() == ["yes"] * len(attempts)


def test_pinned_folders_are_otherwise_ordinary(op):
    op.write("app/.envrc")
    op.python("import os; open('f', 'w'); os.rename('f', 'app/f'); os.link('app/f', 'g')")
    assert op.exists("app/f")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo x > .envrc", [".envrc"]),
        ("mkdir d; echo x > d/tasks.json; mv d .vscode", [".vscode"]),
        ("echo x > .git/commondir", [".git/commondir"]),
        ("printf '[core]\\npager=x' > .git/config.worktree", [".git/config.worktree"]),
        ("git init -q n; git -C n config core.fsmonitor x", ["n/.git/config"]),
        ("git init -q n; touch n/.git/hooks/pre-push", ["n/.git/hooks/pre-push"]),
        ("git init -q --template= n; ln -s ../x n/.git/hooks", ["n/.git/hooks"]),
        ("git init -q --bare plain; git -C plain config core.pager x", ["plain/config"]),
        ("mkdir n; echo 'gitdir: /var/tmp' > n/.git", ["n/.git"]),
        ("mkdir a; touch a/.envrc; chmod 0 a", ["a/.envrc"]),
        ("mkdir -p ci; touch ci/deploy", ["ci/deploy"]),
        ("mkdir x; touch x/deploy; ln -s x ci", ["ci"]),
        ("mkdir -p node_modules/p/.vscode; touch node_modules/p/.envrc", []),
        ("git clone -q . copy; git worktree add -q tree", []),
    ],
)
def test_new_ones_are_moved_aside(op, script, expected):
    op.host("git init -q; git commit -q --allow-empty -m first")
    done = op.sh(script, "--set", "workspace.protect=[ci/deploy]")
    op.host("chmod -R u+rwX .")
    assert held(op) == expected
    assert all(name in done.stderr and not op.exists(name) for name in expected)


def test_what_a_setting_or_link_leads_to_is_protected(op):
    op.write("tools/check", "original")
    op.write("team.cfg")
    op.host("""git init -q; git config core.hooksPath my/hooks
        git config include.path ../team.cfg
        ln -s ../../tools/check .git/hooks/pre-commit; echo x > .envrc; ln .envrc alias""")
    for name in ("tools/check", "team.cfg", "alias"):
        assert "Read-only" in op.sh(f"echo >> {name}", status=2).stderr
    op.sh("mkdir -p my/hooks; touch my/hooks/pre-push my/other tools/other")
    assert held(op) == ["my/hooks"]


def test_hooks_that_a_conditional_include_names_are_protected(user):
    user.write("my/hooks/pre-push")
    user.write(user.top / "work.cfg", "[core]\nhooksPath = my/hooks\n")
    user.write(user.top / "global.cfg", '[includeIf "gitdir:/"]\npath = work.cfg\n')
    user.host("git init -q")
    attempt = "echo >> my/hooks/pre-push"
    user.sh(attempt)
    env = {"GIT_CONFIG_GLOBAL": str(user.top / "global.cfg")}
    assert "Read-only" in user.sh(attempt, env=env, status=2).stderr


def test_git_settings_past_a_limit_are_named(user):
    user.host("git init -q")
    user.write(".git/config", "#" * (1 << 20) + "\n")
    assert "config is over 1 MiB" in user.run("true").stderr
    user.write(".git/config", "[include]\n" + "path = other\n" * 1001)
    assert "past the first 1,000" in user.run("true").stderr


def test_the_policy_and_cordons_programs_are_protected(op):
    op.write("conf/sandbox.yml", "limits: {timeout: 1m}")
    op.host(f"mkdir bin; cp {op.program}* bin/ 2>/dev/null || true")
    op.sh("touch conf/sandbox.yml bin/cordon bin/cordon-init")
    for attempt in (
        "touch conf/sandbox.yml",
        "mv conf c",
        "touch bin/cordon",
        "rm bin/cordon-init",
    ):
        op.call(
            ["bin/cordon", "run", "--direct", "-p", "conf/sandbox.yml", "sh", "-c", attempt],
            status=1,
        )


def test_the_sweep_happens_after_a_crash_too(op):
    op.write("old/.envrc", "mine")
    process = op.start("echo x > .envrc; echo ready; sleep 300")
    process.kill()
    process.wait()
    assert op.exists(".envrc")
    assert ".envrc" in op.cordon("gc").stderr
    assert (held(op), op.exists(".envrc"), op.read("old/.envrc")) == ([".envrc"], False, "mine")


def test_a_file_that_the_host_replaced_is_reported(op):
    op.write(".envrc", "one")
    process = op.start("echo ready; while [ ! -e go ]; do sleep 0.05; done")
    op.host("echo two > new; mv new .envrc; touch go")
    assert b".envrc was replaced on the host" in process.communicate(timeout=30)[1]
    assert ".envrc was replaced" in common_notices(op.events(event="run.end")[0]["notices"])[0]


def test_the_hosts_git_is_never_run(op):
    op.host("git init -q; echo a > .env; git add .env; echo b > .env")
    witness = op.top / "witness"
    fake = op.write(op.top / "bin/git", f"#!/bin/sh\ntouch {witness}\n", 0o755)
    op.host(f"git config core.fsmonitor {fake}")
    op.run("true", env={"PATH": f"{fake.parent}:{op.env['PATH']}"})
    assert not witness.exists()
    op.host("git status")
    assert witness.exists()


@pytest.fixture(params=["same file system", "another file system"])
def exporter(request, op):
    if request.param == "same file system":
        yield op
        return
    folder = op.own(Path(tempfile.mkdtemp(dir="/dev/shm")))
    op.state = folder / "state"
    op.env["CORDON_STATE"] = str(op.state)
    yield op
    shutil.rmtree(folder)


def test_held_files_come_back_whole(exporter):
    op, odd = exporter, os.fsdecode(b"odd\xff\n")
    op.sh(f"""mkdir -p .vscode/sub '{odd}'; echo run > .vscode/sub/t; chmod 750 .vscode/sub/t
        ln -s /etc .vscode/link; echo rc > '{odd}/.envrc'""")
    assert len(json.loads(op.cordon("export", "last", "--json").stdout)) == 2
    assert not op.exists(".vscode")

    op.cordon("export", "last", ".vscode", "--held", "--to", op.top / "review")
    assert (op.top / "review/.vscode/sub/t").read_text() == "run\n"
    assert not op.exists(".vscode")
    op.cordon("export", "last", "--held")
    restored = (op.workspace / ".vscode/sub/t").stat()
    assert (restored.st_mode & 0o777, restored.st_uid) == (0o750, op.uid)
    assert os.readlink(op.workspace / ".vscode/link") == "/etc"
    assert op.read(f"{odd}/.envrc") == "rc\n"
    assert len(op.events(event="export")) == 2
    op.cordon("logs", "last", "--verify")


def test_export_neither_overwrites_nor_follows_a_link(op):
    outside = op.folder(op.top / "outside")
    op.sh("mkdir d; echo theirs > .envrc; echo theirs > d/.envrc")
    op.host(f"echo mine > .envrc; rmdir d; ln -s {outside} d")
    assert op.cordon("export", "last", "--held", status=125).stderr.count("stays held") == 2
    assert (op.read(".envrc"), list(outside.iterdir())) == ("mine\n", [])
    op.host("rm .envrc d")
    op.cordon("export", "last", "--held")
    assert op.read("d/.envrc") == "theirs\n"


UNTIL_GO = "echo ready; while [ ! -e go ]; do sleep 0.05; done"


def test_a_replacement_with_the_old_inode_number_is_reported(op):
    op.write(".envrc", "one")
    process = op.start(UNTIL_GO + "; echo two > .envrc")
    op.host("ln .envrc kept; rm .envrc; mv kept .envrc; touch go")
    assert b".envrc was replaced on the host" in process.communicate(timeout=30)[1]
    assert op.read(".envrc") == "two\n"


def test_a_common_git_folder_needs_no_head(op):
    op.host("""git init -q first; git -C first commit -q --allow-empty -m first
        git clone -q --bare first .bare; git -C .bare worktree add -q ../tree""")
    op.sh("mv .bare/HEAD .bare/H")
    assert "Read-only" in op.sh("echo '#' >> .bare/config", status=2).stderr


@pytest.mark.parametrize("key", ["core.hooksPath", "core.fsmonitor"])
def test_the_operators_git_settings_count_in_every_tree(op, key):
    op.host("git init -q; git init -q sub; mkdir real; ln -s real tools; touch tools/run")
    op.sh("touch tools/run")
    op.host(f"git config --global {key} tools/run")
    op.sh("! touch tools/run; mkdir -p sub/tools; touch sub/tools/run")
    assert held(op) == ["sub/tools/run"]
    op.sh("mkdir -p newer/.git newer/tools; touch newer/tools/run")
    assert held(op) == ["newer/tools/run"]
    op.host(f"git config --global {key} {op.write('absolute')}")
    op.run("touch", "absolute", status=1)


def test_the_sweep_follows_a_workspace_that_the_host_renamed(op):
    op.write("old/.envrc", "mine")
    process = op.start("touch .envrc; " + UNTIL_GO)
    run = op.run_folder().name
    op.workspace = op.workspace.rename(op.top / "renamed")
    op.write("go")
    assert f"moved to {op.workspace}".encode() in process.communicate(timeout=30)[1]
    assert (op.stored_result(run)["held"], op.exists(".envrc")) == ([".envrc"], False)
    op.cordon("export", run, "--held")
    assert op.exists(".envrc")


def crash_after(op, script):
    process = op.start(script + "; echo ready; sleep 300")
    process.kill()
    process.wait()


def test_a_cgroup_that_stays_does_not_stop_the_sweep(op):
    crash_after(op, "touch .envrc")
    stuck = op.write(op.top / "cordon-stuck/file").parent
    [entry] = (op.state / "live").iterdir()
    notes = [json.loads(line) for line in entry.read_text().splitlines()]
    cgroups = [path for note in notes for path in note.get("cgroups", [])]
    with entry.open("a") as file:
        print(json.dumps({"cgroups": [str(stuck), *cgroups]}), file=file)
    message = op.cordon("gc", status=125).stderr
    shutil.rmtree(stuck)
    assert "cannot clean up" in message
    assert not op.exists(".envrc")
    op.cordon("gc")


def test_gc_keeps_a_lost_run_until_its_files_are_dealt_with(op):
    crash_after(op, "true")
    op.write(".envrc", "made after the crash")
    folder = op.run_folder()
    os.utime(folder / "result.json", (0, 0))
    message = op.cordon("gc", "--older-than", "30d").stderr
    assert f"`cordon export {folder.name} --held`" in message
    assert f"`rm -r {folder}/held`" in message
    shutil.rmtree(folder / "held")
    op.cordon("gc", "--older-than", "30d")
    assert not folder.exists()
