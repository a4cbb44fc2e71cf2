"""A commit inside gets the address that it would get outside, whichever file gives it."""

import pytest
from support.workspaces import SECRET, repository

WORK = f'[user]\n\temail = work@example.com\n[http]\n\textraHeader = "Authorization: {SECRET}"\n'
ASK = "for tree in . nested linked; do git -C $tree config user.email; done"
ALL_SETTINGS = "cat /etc/gitconfig /etc/cordon/git*"


def prepare(op, setup):
    repository(op, "git remote add origin git@example.com:firm/app")
    op.host("git branch -m topic; git init -qb other nested; git worktree add -qb side linked")
    op.write(op.home / "work.inc", WORK)
    op.host(setup)


def included_if(condition):
    return f'git config --global "includeIf.{condition}.path" work.inc'


SETUPS = {
    "the repository's include": "git config include.path ~/work.inc",
    "from the home": "git config include.path '~/work.inc'",
    "a nested repository's": "git -C nested config include.path ~/work.inc",
    "with a condition": "git config includeIf.onbranch:topic.path ~/work.inc",
    "through a link": "ln -s ~/work.inc .git/work; git config include.path work",
    "two deep": "git config -f ~/first include.path work.inc; git config include.path ~/first",
    "a folder above": included_if("gitdir:$(dirname $PWD)/"),
    "a folder below": included_if("gitdir:$PWD/nested/"),
    "one git folder": included_if("gitdir:$PWD/.git"),
    "a wildcard": included_if("gitdir:$PWD/n*/"),
    "a name anywhere": included_if("gitdir:$(basename $PWD)/"),
    "another case": included_if("gitdir/i:$(echo $PWD | tr a-z A-Z)/"),
    "a branch": included_if("onbranch:topic"),
    "a remote": included_if("hasconfig:remote.*.url:git@example.com:firm/**"),
}


@pytest.mark.parametrize("name", SETUPS)
def test_each_repository_has_the_address_that_it_has_outside(user, name):
    prepare(user, SETUPS[name])
    outside = user.host(ASK).stdout
    assert "work@" in outside
    inside = user.sh(f"{ASK}; {ALL_SETTINGS}").stdout
    assert inside.startswith(outside) and SECRET not in inside


@pytest.mark.parametrize("name", ["the repository's include", "a folder above", "a name anywhere"])
@pytest.mark.parametrize("flags", [["--direct"], ["--set", "workspace.at=/moved"]])
def test_so_has_a_commit_in_a_direct_or_moved_workspace(op, name, flags):
    prepare(op, SETUPS[name])
    op.sh("git commit -qm work --allow-empty", *flags)
    assert op.host("git log -1 --format=%ae").stdout == "work@example.com\n"


def test_a_condition_can_name_the_workspace_by_a_link(user):
    prepare(user, "ln -s $PWD ~/firm; " + included_if("gitdir:~/firm/"))
    outside = user.host("cd ~/firm; git config user.email").stdout
    assert user.sh("git config user.email").stdout == outside == "work@example.com\n"


def test_a_later_setting_outranks_an_include(user):
    prepare(user, SETUPS["a folder above"] + "; printf '[user]\\nemail = z@z\\n' >> ~/.gitconfig")
    assert user.sh(ASK).stdout == user.host(ASK).stdout == "z@z\n" * 3


def test_an_address_for_other_folders_stays_outside(user):
    prepare(user, included_if("gitdir:~/firm/"))
    seen = user.sh(ALL_SETTINGS).stdout
    assert "t@example.com" in seen and "work@" not in seen and "firm" not in seen


def test_a_condition_loses_its_credentials(user):
    prepare(user, included_if(f"hasconfig:remote.*.url:https://me:{SECRET}@example.com/**"))
    user.host(f"git remote set-url origin https://me:{SECRET}@example.com/app")
    seen = user.sh(f"git config user.email; {ALL_SETTINGS}").stdout
    assert seen.startswith("work@") and SECRET not in seen


def test_a_hidden_file_gives_nothing(user):
    prepare(
        user, "cp ~/work.inc private; ln -s $PWD ~/app; git config include.path '~/app/private'"
    )
    assert user.sh("git config user.email").stdout == "work@example.com\n"
    assert "work@" not in user.sh(ALL_SETTINGS, "--set", "workspace.hide=[private]").stdout
