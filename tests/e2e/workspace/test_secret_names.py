"""Secrets and the host's programs are known by every name, and patterns work as they are typed."""

import shlex

import pytest
from support.harness import PATH
from support.workspaces import SECRET, everything_readable, repository


def pasted(message):
    return shlex.split(message[message.index("--set ") :])


def test_a_secret_is_known_by_each_name_from_the_home(user):
    disk = user.top / "disk"
    names = "rust/credentials.toml xdg/gh/hosts.yml moved/auth.json login aws hard k1 k2"
    for name in names.split():
        user.write(disk / name, SECRET)
    user.write(disk / "rust/registry/crate", "public")
    links = f"""ln -s {disk}/rust .cargo; ln -s {disk}/xdg .config; ln -s {disk}/login .netrc
        mkdir .aws; ln -s {disk}/aws .aws/credentials; ln {disk}/hard .pgpass"""
    user.host(links, cwd=user.home)
    user.env["CODEX_HOME"] = disk / "moved"
    user.env["KUBECONFIG"] = f"{disk}/k1:{disk}/k2"
    assert everything_readable(user, "--mount", user.home / ".cargo", folder="~/.cargo") == "public"
    assert everything_readable(user, "--mount", disk, folder=disk) == "public"
    assert everything_readable(user, "--staged", "-w", disk) == "public"
    assert "'.netrc'" in user.refusal("--mount", disk / "login")


def test_a_secret_is_known_by_a_link_to_its_folder(user):
    user.write("conf/config.json", SECRET)
    user.write(user.top / "disk/credentials.toml", SECRET)
    user.host("ln -s conf .docker; ln -s disk ../.cargo")
    assert everything_readable(user, "--mount", "../.cargo:/m", folder=". /m") == ""


@pytest.mark.parametrize("mode", ["--direct", "--staged"])
def test_state_files_settings_with_a_token_and_editors_copies_are_hidden(user, mode):
    repository(user, "mkdir k8s; echo committed > k8s/secrets.yaml")
    for name in (".env~", "terraform.tfstate", "secrets.yaml", ".a.key.swp", "#private#"):
        user.write(name, SECRET)
    user.write(".envrc", f"export API_TOKEN={SECRET}\n")
    user.write("app/.envrc", "use flake\n")
    codex = user.write(user.home / ".codex/auth.json", SECRET).parent
    flags = [mode, "--mount", codex, "--set", "workspace.hide=[private]"]
    seen = everything_readable(user, *flags, folder=f"* .[a-fh-z]* {codex}")
    assert sorted(seen.splitlines()) == ["a", "committed", "use flake"]


def test_braces_work_in_every_list_and_other_syntaxes_are_refused(user):
    for name in ("a.txt", "b.md", "c.md", "d.sh", "e.mk"):
        user.write(name, name)
    lists = """workspace={hide: ["*.{txt,md}"], show: ["{c,x}.md"],
        protect: ["*.{sh,mk}"], unprotect: ["{e,x}.mk"]}"""
    script = "! cat a.txt; ! cat b.md; cat c.md; echo >> e.mk; echo >> d.sh || true"
    assert user.sh(script, "--set", lists).stdout == "c.md"
    assert user.read("d.sh") == "d.sh"
    assert "write '*.{txt,md}'" in user.refusal("--set", "workspace.hide=['*.(txt|md)']")
    assert "write '/a.txt'" in user.refusal("--set", "workspace={at: /src, hide: [/src/a.txt]}")


def test_never_touch_is_checked_for_all_that_a_pattern_matches(user):
    user.write("data/.dot/[odd]/a.csv")
    user.host("ln -s . data/circle")
    flags = ["--set", "task.never_touch=['data/**/*.{csv,tsv}']"]
    flags += ["--set", "workspace.hide=['*.{csv,tsv}']"]
    user.run(*flags, "true")
    repository(user)
    assert "git tracks it" in user.refusal(*flags)
    mount = ["--mount", user.folder(user.home / "clients/one")]
    assert "can reach it" in user.refusal(*mount, "--set", "task.never_touch=['~/clients/*']")


def test_a_writable_grant_of_what_the_host_executes_is_refused(user):
    claude = user.write(user.home / ".claude/settings.json", "{}").parent
    user.folder(user.top / "dotfiles/editor")
    user.host(f"mkdir ~/.config; ln -s {user.top}/dotfiles/editor ~/.config/nvim")
    user.host("git init -q ../other")
    tools = user.folder(user.top / "tools")
    user.env["PATH"] = f"{PATH}:{tools}"
    for path in (
        claude,
        claude / "settings.json",
        user.write(user.home / ".bashrc"),
        user.folder(user.home / ".local/bin"),
        user.top / "dotfiles/editor",
        user.top / "other/.git/hooks",
        user.folder(user.top / "other/.vscode"),
        tools,
    ):
        assert "the host may execute" in user.refusal("--mount", f"{path}:rw")
    assert "the host may execute" in user.refusal("--staged", "-w", claude)
    user.run("--mount", claude, "-w", user.folder(claude / "worktrees/one"), "touch", "a")


def test_the_hint_of_a_refused_grant_works_when_it_is_pasted(user):
    for path in (user.write(user.home / ".claude/a").parent, user.write("../it's [1], a.key")):
        mount = ["--mount", f"{path}:rw"]
        user.run(*mount, *pasted(user.refusal(*mount)), "test", "-r", path.resolve())


def test_a_hint_shows_every_file_that_it_names_and_those_that_were_shown(user):
    names = ["a.env", "b [1].env", "shown.key"]
    repository(user, "touch a.env 'b [1].env'")
    for name in names:
        user.write(name, "x")
    flags = ["--set", "workspace.show=*.{key,pem}"]
    assert user.run(*flags, *pasted(user.run(*flags, "true").stderr), "cat", *names).stdout == "xxx"


def test_the_hosts_programs_stay_protected_within_a_writable_mount(user):
    cargo = user.write(user.home / ".cargo/bin/cargo", "old").parents[1]
    script = "cd ~/.cargo; mkdir registry; echo new > config.toml; ! touch bin/new"
    user.sh(script, "--mount", f"{cargo}:rw")
    assert sorted(path.name for path in cargo.rglob("*")) == ["bin", "cargo", "registry"]


def test_no_folder_can_be_renamed_to_one_in_which_its_secret_would_show(user):
    user.write("a/secrets.yaml", SECRET)
    user.write("b/prod.tfvars", f'password = "{SECRET}"')
    user.sh("mv a templates || true; mv b node_modules || true")
    assert everything_readable(user) == ""
