"""git works, and hidden files never change what is committed."""

import pytest
from support.harness import need
from support.workspaces import SECRET, WORKFLOW, committed, repository


def test_a_workflow_beside_untracked_secrets(op):
    repository(op)
    for name in (".env", "deep/odd [name]/id_rsa", ".aws/credentials"):
        op.write(name, SECRET)
    before = set(op.workspace.rglob("*"))
    assert op.sh(WORKFLOW + "; git checkout -qb topic; git gc -q").stdout == ""
    assert committed(op) == ["a", "b"]
    assert op.read(".env") == SECRET
    new = {path for path in set(op.workspace.rglob("*")) - before if ".git" not in path.parts}
    assert new == {op.workspace / "b"}
    assert op.host("git log -1 --format='%an %ae'").stdout == "Test Operator t@example.com\n"


@pytest.mark.parametrize(
    ("init", "extra"),
    [("", ""), ("", "git update-index --index-version 4"), ("--object-format=sha256", "")],
)
def test_an_edited_tracked_secret_cannot_be_read_and_is_not_committed(op, init, extra):
    repository(op, f"echo committed > .env; git add .; {extra}", init)
    assert op.run("cat", ".env").stdout == "committed\n"
    op.write(".env", SECRET)
    done = op.sh(WORKFLOW + "; echo more >> a; git commit -qam again; ! cat .env")
    assert done.stdout == ""
    assert "add --set workspace.show=/.env" in done.stderr
    assert op.host("git fsck --no-dangling; git status -s").stdout == " M .env\n"
    assert op.host("git show HEAD:.env").stdout == "committed\n"
    assert op.read(".env") == SECRET


def test_a_forged_index_entry_uncovers_nothing(op):
    repository(op)
    op.write(".env", SECRET)
    op.sh("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:a),.env")
    assert SECRET not in op.run("cat", ".env", status=None).stdout


def test_a_stated_hide_that_git_defeats_is_announced(op):
    repository(op)
    assert "stays readable" in op.run("--set", "workspace.hide=[a]", "true").stderr


@pytest.mark.direct
def test_a_linked_worktree_names_its_mount(op):
    repository(op)
    op.host("git worktree add -q ../linked")
    message = op.run("git", "status", cwd="../linked", status=128).stderr
    flags = message.split("add ")[-1].split()
    assert flags == ["--mount", f"{op.workspace}/.git:rw"]
    op.sh(
        WORKFLOW + f"; ! touch {op.workspace}/.git/hooks/x; ! echo > .git", *flags, cwd="../linked"
    )
    assert committed(op, cwd="../linked") == ["a", "b"]


@pytest.mark.direct
def test_a_submodule(op):
    op.host("git init -q ../lib; cd ../lib; echo a > a; git add a; git commit -qm lib")
    repository(op, "git -c protocol.file.allow=always submodule -q add ../lib lib")
    op.write("lib/.env", SECRET)
    assert op.sh(f"(cd lib; {WORKFLOW}); {WORKFLOW}").stdout == ""
    assert committed(op, cwd="lib") == ["a", "b"]
    op.sh("echo >> .git/modules/lib/config", status=2)


@pytest.mark.direct
def test_a_hooks_folder_that_is_a_link(op):
    op.write("tools/hooks/pre-commit", "#!/bin/sh\necho hook ran\n", 0o755)
    repository(op, "rm -r .git/hooks; ln -s ../tools/hooks .git/hooks")
    assert op.sh(WORKFLOW).stderr == "hook ran\n"
    for attempt in ("echo >> tools/hooks/pre-commit", "rm .git/hooks", "mv tools t"):
        assert op.sh(attempt, status=None).returncode != 0


@pytest.mark.direct
def test_no_placeholder_during_a_run_or_after_sigkill(op):
    op.write(".env", SECRET)
    op.host("git init -q --template=")
    before = set(op.workspace.rglob("*"))
    process = op.start("echo ready; find . | wc -l; sleep 300")
    assert int(process.stdout.readline()) == len(before) + 1
    assert set(op.workspace.rglob("*")) == before
    process.kill()
    process.wait()
    assert set(op.workspace.rglob("*")) == before


def test_the_operators_ignore_file_applies_but_not_other_settings(op):
    op.write(op.home / ".config/git/ignore", "*.swp\n")
    op.host("git init -q; touch a.swp; git config --global credential.helper made-up")
    assert op.sh("git status --porcelain; ! git config credential.helper").stdout == ""


@pytest.mark.parametrize("later", ["", "echo second > .env; git rm -q --cached .dropped.env"])
def test_a_tracked_secret_in_a_split_index(op, later):
    files = "for n in $(seq 200); do echo $n > .$n; done; echo first | tee .env > .dropped.env"
    repository(op, files)
    op.host(f"git config splitIndex.maxPercentChange 100; git update-index --split-index\n{later}")
    op.host("git commit -qam second --allow-empty; ls .git/sharedindex.*")
    assert op.run("cat", ".env").stdout == op.read(".env")
    op.write(".env", SECRET)
    assert op.run("cat", ".env", status=1).stdout == ""
    op.run("cat", ".dropped.env", status=1 if later else 0)


@pytest.mark.parametrize("mode", [["--direct"], ["--staged", "--export"]], ids=["direct", "staged"])
def test_git_works_beside_edited_secrets_whatever_its_index_knows_of_them(user, mode):
    write = "for n in $(seq 70); do echo {} > $n.env; done; echo {} > empty.env"
    old = "touch empty.env; chmod +x 1.env; touch -d 2001-01-01 1.env 2.env"
    repository(user, f"{write.format('old', '-n')}; {old}; touch -d tomorrow 3.env")
    # An entry that was never compared with its file has no size.
    user.host("git update-index --cacheinfo 100644,$(git rev-parse :4.env),4.env")
    user.host(write.format("new", "new"))
    assert user.sh(WORKFLOW + "; ! cat 1.env; ! cat 3.env; ! cat empty.env", *mode).stdout == ""
    assert (
        user.host("git fsck --no-dangling; git diff --name-only HEAD~").stdout.count("\n") == 71 + 2
    )
    assert user.host("git diff --name-only HEAD~ HEAD").stdout == "a\nb\n"


def test_a_workflow_beside_untracked_protected_files(op):
    repository(op)
    for name in (".envrc", "app/.vscode/tasks.json"):
        op.write(name, "mine")
    policy = op.write("sandbox.yml", "version: 1")
    assert op.sh(WORKFLOW, "--direct", "-p", policy).stdout == ""
    assert committed(op) == ["a", "b"]


@pytest.mark.parametrize("folder", [".", ".git"])
@pytest.mark.direct
def test_a_failure_in_a_setgid_folder_gets_a_hint(op, folder):
    repository(op)
    assert "setgid" not in op.run("false", status=1).stderr
    op.host(f"chmod g+s {folder}")
    assert "is setgid" in op.run("chmod", "g+w", folder, status=1).stderr
    assert op.run("true").stderr == ""


@pytest.mark.parametrize("mode", [["--direct"], ["--staged", "--export"]], ids=["direct", "staged"])
def test_lfs_works_inside_as_outside(user, mode):
    need("git-lfs")
    repository(user, "git lfs install; git lfs track '*.bin'; echo old > old.bin")
    script = "echo new > new.bin; git add -A; git commit -qm inside; rm old.bin; git checkout -q ."
    assert user.sh(script, *mode).stdout == ""
    assert (user.read("old.bin"), user.read("new.bin")) == ("old\n", "new\n")
    assert user.host("git lfs fsck; git show HEAD:new.bin").stdout.count("oid sha256:") == 1


def test_a_filter_that_cannot_run_inside_makes_git_fail(user):
    outside = user.write(user.top / "upper", "#!/bin/sh\ntr a-z A-Z\n", 0o755)
    names = ["plain", "secret", "missing", "local"]
    user.write(user.home / ".config/git/attributes", "".join(f"{n} filter={n}\n" for n in names))
    settings = f"""git config --global filter.plain.clean rev
        git config --global filter.secret.clean 'sed s/{SECRET}/x/'
        git config --global filter.missing.clean {outside}; git config filter.local.clean {outside}
        git config --global core.autocrlf input"""
    repository(user, settings)
    script = f"""printf 'a\\r\\n' > crlf; git add crlf; git show :crlf | wc -c
        for n in {" ".join(names)}; do echo ab > $n; git add $n && git show :$n || echo failed; done
        rm plain; git checkout -q plain; git config --list >&2"""
    done = user.sh(script)
    assert done.stdout.split() == ["2", "ba", "failed", "failed", "failed"]
    assert "set it in the repository" in done.stderr and SECRET not in done.stderr


IDLE_WORKTREE = """git init -q; git commit -qm first --allow-empty; git worktree add -q ../idle
    touch -d '1 year ago' .git/worktrees/idle/*"""


def test_gc_inside_prunes_no_worktree_that_is_out_of_sight(op):
    op.host(IDLE_WORKTREE)
    assert "worktree" not in op.sh("git gc -q; test -f .git/worktrees/idle/gitdir").stderr


def test_a_worktree_that_was_pruned_inside_is_not_called_a_removed_repository(user):
    user.host(IDLE_WORKTREE)
    synced = user.sh("git worktree prune", "--synced").stderr
    user.sh("git worktree prune", "--staged")
    for said in (synced, user.cordon("export", "last").stderr):
        assert "removed a linked worktree" in said and "--held" not in said
    user.host("git -C ../idle status")


def test_a_start_in_a_submodule_names_the_folder_above_it(user):
    user.host(
        "git init -q; mkdir .git/modules; git init -q --separate-git-dir .git/modules/lib lib"
    )
    said = user.run("git", "status", cwd="lib", status=128).stderr
    assert said.rstrip().endswith(f"add -w {user.workspace}")
    user.run("-w", user.workspace, "git", "status", cwd="lib")
