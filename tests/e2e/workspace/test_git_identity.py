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


def included_if(condition, file="work.inc"):
    return f'git config --global "includeIf.{condition}.path" {file}'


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
    "from a linked config": included_if("gitdir:./work/")
    + "; mv ~/.gitconfig ../real; ln -s ../real ~/.gitconfig",
    "any depth": included_if("gitdir:/**/work/"),
    "the top alone": included_if("gitdir:$(dirname $PWD)/*/.git"),
    "a nested name": included_if("gitdir:nested/"),
    "one tree's own": "git config extensions.worktreeConfig true; "
    "git config --worktree include.path ~/work.inc",
    "a login": "git remote set-url origin https://work@example.com/app; "
    "git config -f ~/own user.email own@example.com; "
    + included_if("hasconfig:remote.*.url:https://work@example.com/**")
    + "; "
    + included_if("hasconfig:remote.*.url:https://own@example.com/**", "own"),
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


@pytest.mark.parametrize("name", SETUPS)
def test_also_in_a_workspace_that_has_another_place_inside(user, name):
    prepare(user, SETUPS[name])
    ask = ASK.replace(" linked", "")
    assert user.sh(ask, "--set", "workspace.at=/moved").stdout == user.host(ask).stdout


@pytest.mark.parametrize("name", ["the repository's include", "a folder above", "a login"])
def test_a_commit_gets_it(op, name):
    prepare(op, SETUPS[name])
    op.sh("git commit -qm work --allow-empty")
    assert op.host("git log -1 --format=%ae").stdout == "work@example.com\n"


@pytest.mark.parametrize(("way", "address"), [("~/firm", "work@"), (".", "t@")])
def test_a_condition_names_a_link_only_for_those_who_come_by_it(user, way, address):
    prepare(user, "ln -s $PWD ~/firm; " + included_if("gitdir:~/firm/"))
    ask = "git config user.email"
    seen = user.host(f"cd {way}; {ask}; {user.program} run {ask}").stdout
    assert seen == f"{address}example.com\n" * 2


def test_a_later_setting_outranks_an_include(user):
    prepare(user, SETUPS["a folder above"] + "; printf '[user]\\nemail = z@z\\n' >> ~/.gitconfig")
    assert user.sh(ASK).stdout == user.host(ASK).stdout == "z@z\n" * 3


@pytest.mark.parametrize("kind", ["gitdir", "gitdir/i"])
def test_an_address_for_other_folders_stays_outside(user, kind):
    prepare(user, included_if(f"{kind}:~/firm/"))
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


def test_a_huge_value_is_not_passed(user):
    prepare(user, "git config include.path ~/huge")
    user.write(user.home / "huge", f"[user]\nname = {'n' * 500_000}\nemail = work@example.com\n")
    seen = user.sh(ALL_SETTINGS).stdout
    assert "work@" in seen and len(seen) < 10_000
