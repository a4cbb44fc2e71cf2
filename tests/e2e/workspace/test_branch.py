"""A run's work as a git branch, and as a diff that a person can read."""

import pytest
from support.terminal import Terminal
from support.workspaces import repository, snapshot, staged


def own_state(op):
    """All but what a new branch adds."""
    added = (".git/objects", ".git/refs/heads/", ".git/logs/refs/heads/")
    found = snapshot(op.workspace)
    return {path: each for path, each in found.items() if not path.startswith(added)}


def test_three_agents_give_three_branches_that_merge(op):
    repository(op, "echo build > .gitignore", "-b main")
    work = {
        "one": "echo 1 > one; git add one; git commit -qm 'Add one'",
        "two": "echo 2 > two; mkdir build; echo 1 > build/out",
        "three": "git switch -qc topic; git mv a three; git commit -qm Move; echo more >> three",
    }
    for name, script in work.items():
        staged(op, script, "--name", name)
    op.host("echo later > later; git add later; git commit -qm later; echo dirty > untracked")
    before = own_state(op)
    for name in work:
        op.cordon("export", name, "--branch", f"agent/{name}")
    assert own_state(op) == before
    assert op.host("git log --format=%s agent/one").stdout == "Add one\nfirst\n"
    op.host("for name in one two three; do git merge -q --no-edit agent/$name; done; git fsck")
    assert op.host("git ls-files; cat three").stdout.split() == [
        *(".gitignore", "later", "one", "three", "two"),
        *("a", "more"),
    ]


def test_nothing_that_the_run_left_in_the_repository_runs_on_the_host(user):
    repository(user)
    ran = user.top / "ran"
    script = f"""printf '#!/bin/sh\\ntouch {ran}\\n' > tool; chmod +x tool
        for hook in pre-commit reference-transaction; do cp tool .git/hooks/$hook; done
        git config core.fsmonitor $PWD/tool; git config filter.x.clean $PWD/tool
        echo '* filter=x' > .git/info/attributes"""
    staged(user, script)
    user.cordon("export", "last", "--branch", "work")
    assert not ran.exists() and not user.exists(".git/hooks/pre-commit")
    assert "fsmonitor" not in user.read(".git/config")


@pytest.mark.parametrize("commit", ["", "git add -A; git commit -qm inside"])
def test_held_files_are_named_and_committed_only_when_asked_for(user, commit):
    repository(user)
    staged(user, f"echo x > .envrc; echo b > b; {commit}", "--name", "run")
    assert ".envrc is held" in user.cordon("export", "run", "--branch", "plain").stderr
    user.host("git cat-file -e plain:.envrc", status=0 if commit else 128)
    user.cordon("export", "run", "--branch", "whole", "--held")
    assert user.host("git show whole:.envrc whole:b").stdout == "x\nb\n"


@pytest.mark.parametrize("name", ["main", "a..b", "-x", "../HEAD", "main/below", "x.lock", ""])
def test_a_name_that_is_taken_or_invalid_is_refused(user, name):
    repository(user, init="-b main")
    staged(user, "echo b > b")
    refs = user.host("git for-each-ref").stdout
    assert user.cordon("export", "last", f"--branch={name}", status=125).stderr
    assert user.host("git for-each-ref").stdout == refs


def test_a_workspace_that_is_no_repository_is_refused(user):
    staged(user, "echo b > b")
    assert "repository" in user.cordon("export", "last", "--branch", "x", status=125).stderr


def test_an_ignored_file_in_a_tracked_folder_is_named_itself(user):
    repository(user, "echo '*.o' > .gitignore; mkdir src; touch src/a.c")
    user.sh("touch src/a.o")
    assert user.cordon("diff", "last").stdout.split() == ["ignored", "1", "file:", "src/a.o"]


@pytest.mark.parametrize("mode", ["--staged", "--synced"])
def test_the_diff_names_commits_and_sums_up_what_is_ignored(user, mode):
    repository(user, "echo node_modules > .gitignore", "-b main")
    script = r"""mkdir node_modules; (cd node_modules; seq 50 | xargs touch); echo more >> a
        git commit -qam "$(printf 'Say \033[2Jmore')"; printf '1\n2\n' > new"""
    user.sh(script, mode)
    lines = [" ".join(line.split()) for line in user.cordon("diff", "last").stdout.splitlines()]
    assert lines[:3] == ["modified a", "added new", "ignored 50 files: node_modules/"]
    assert len(lines) == 5 and lines[4].endswith(r"Say \x1b[2Jmore (on main)")
    assert "2 files changed, +3 -0" in user.cordon("diff", "last", "--stat").stdout
    assert user.cordon("diff", "last", "new").stdout.split() == ["added", "new"]
    assert "node_modules/50\n" in user.cordon("diff", "last", "--all").stdout
    patch = user.cordon("diff", "last", "--patch").stdout
    assert "\n+more\n" in patch and "objects" not in patch and "\x1b" not in patch


def test_the_diff_has_colour_at_a_terminal(user):
    staged(user, "echo new > a")
    terminal = Terminal(user, user.program, "diff", "last", "--patch")
    assert terminal.finish() == 0 and b"\x1b[32m+new" in terminal.seen


SUBMODULE = """git init -q ../lib; cd ../lib; touch code; git add .; git commit -qm lib; cd -
    git -c protocol.file.allow=always submodule add -q ../lib vendor/lib; git commit -qm vendor"""
NESTED_WORK = {
    "an edit": "echo 1 > vendor/lib/code",
    "a commit": "git -C vendor/lib commit -qm inside --allow-empty",
    "a new repository": "git init -q vendor/new; echo 1 > vendor/new/code",
}


@pytest.mark.parametrize("work", NESTED_WORK)
def test_work_in_a_nested_repository_is_named_and_not_offered_for_dropping(user, work):
    repository(user)
    user.host(SUBMODULE)
    staged(user, NESTED_WORK[work], "--name", "nested")
    staged(user, "git status; echo 1 > b", "--name", "plain")
    said = user.cordon("export", "nested", "--branch", "nested").stderr
    assert said.count("is a repository of its own") == 1 and "--drop" not in said
    said = user.cordon("export", "plain", "--branch", "plain").stderr
    assert "of its own" not in said and "--drop" in said


def test_a_commit_that_the_branch_records_for_a_submodule_comes_with_it(user):
    repository(user)
    user.host(SUBMODULE)
    staged(user, "cd vendor/lib; echo 1 > code; git commit -qam in; cd -; git commit -qam bump")
    user.cordon("export", "last", "--branch", "work")
    assert user.read("vendor/lib/code") == ""
    user.host("git switch -q work; git submodule update --no-fetch")
    assert user.read("vendor/lib/code") == "1\n"
