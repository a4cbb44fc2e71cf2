"""Files that another file makes special: git's config includes them, or a link leads to them."""

import time

import pytest
from support.harness import wait_for
from support.workspaces import (
    SECRET,
    Shell,
    catch_up,
    copy_of,
    nothing_crosses,
    repository,
    waiting,
)

pytestmark = pytest.mark.synced

SETTINGS = f'[user]\n\tname = Included\n[http]\n\textraHeader = "Authorization: {SECRET}"\n'
INCLUDES = {
    ".git/work": "git config include.path work",
    "local/git": "git config 'includeIf.gitdir:/**.path' ../local/git",
    "deep": "git config include.path ../first; git config -f first include.path deep",
    "target": "ln -s target link; git config include.path ../link",
    "real": "cat .git/config >> real; ln -sf ../real .git/config",
}


@pytest.mark.parametrize("path", INCLUDES)
def test_an_included_file_has_no_credentials_inside(synced, path):
    repository(synced)
    synced.write(path, SETTINGS)
    synced.host(INCLUDES[path])
    seen = synced.sh(f"cat {path}; git config -l").stdout
    assert "user.name=Included" in seen and SECRET not in seen
    assert synced.read(path).startswith(SETTINGS) and not waiting(synced)


def test_a_private_mounts_included_file_has_none_either(user):
    user.write("../other/extra", SETTINGS)
    user.host("cd ../other; git init -q; git config include.path ../extra")
    other = user.workspace.parent / "other"
    seen = user.sh(f"cat {other}/extra", "--mount", f"{other}:private").stdout
    assert "Included" in seen and SECRET not in seen


@pytest.mark.parametrize("name", ["extra", ".git/config"])
def test_nor_has_a_single_file_that_is_mounted_privately(user, name):
    file = user.write(f"../other/{name}", SETTINGS).resolve()
    repository(user, "git config include.path ../../other/extra")
    seen = user.sh(f"cat {file}", "--mount", f"{file}:private").stdout
    assert "Included" in seen and SECRET not in seen
    explained = user.cordon("explain", "path", "--mount", f"{file}:private", file).stdout
    assert "is writable: it is in the private mount" in explained


def test_nor_has_one_that_the_operators_own_config_includes(user):
    user.write("work", SETTINGS)
    user.host(f"git config --global include.path {user.workspace}/work")
    seen = user.sh("cat work; git config -f work core.pager evil").stdout
    assert "Included" in seen and SECRET not in seen
    assert waiting(user) == {"work": "modified held"}


def test_a_kept_copy_goes_by_what_is_included_today(user):
    repository(user, "seq 300 | xargs touch")
    user.write("extra", SETTINGS)
    for change, is_shown in (
        ("true", True),
        (INCLUDES["target"].replace("target", "extra"), False),
        ("git config --unset include.path", True),
    ):
        user.host(change)
        assert (SECRET in user.sh("cat extra", "--staged").stdout) == is_shown


def test_a_change_to_an_included_file_keeps_the_hosts_credentials(synced):
    repository(synced, "git config include.path ../extra")
    synced.write("extra", SETTINGS)
    synced.sh("git config -f extra user.name Inside; git config -f extra core.pager evil")
    assert synced.read("extra") == SETTINGS.replace("Included", "Inside")
    synced.cordon("export", "last", "--held")
    assert SECRET in synced.read("extra") and "evil" in synced.read("extra")


def test_a_tracked_included_file_crosses_byte_for_byte(synced):
    synced.write("team", "# ours\n" + SETTINGS)
    repository(synced, "git config include.path ../team")
    assert synced.sh("git status --porcelain; echo '# more' >> team").stdout == ""
    synced.cordon("export", "last", "--held")
    assert synced.read("team") == f"# ours\n{SETTINGS}# more\n"


@pytest.mark.parametrize("text", ["# notes\n", "# why\n[pull]\nrebase = true\n"])
def test_a_new_included_file_is_held_whole(synced, text):
    repository(synced, "git config include.path ../team")
    synced.sh(f"printf '{text}' > team")
    assert waiting(synced) == {"team": "added held"}
    synced.cordon("export", "last", "--held")
    assert synced.read("team") == text


@pytest.mark.parametrize("is_written_first", [False, True])
def test_a_file_that_the_host_includes_during_the_run(synced, is_written_first):
    repository(synced)
    if is_written_first:
        synced.write("extra", SETTINGS)
    shell = Shell(synced)
    synced.host("git config include.path ../extra")
    if not is_written_first:
        synced.write("extra", SETTINGS)
    wait_for(lambda: shell.attempt("git config -f extra -l") == (0, "user.name=Included\n"))
    synced.host("git config -f extra user.name Later")
    wait_for(lambda: shell("cat extra | tee -a /tmp/seen").count("Later"))
    assert SECRET not in shell("cat /tmp/seen")
    shell.end()
    assert SECRET in synced.read("extra")


@pytest.mark.parametrize("is_there_at_start", [False, True])
@pytest.mark.parametrize(
    ("link", "target", "file"), [(".env", "prod", "prod"), (".aws", "d", "d/f")]
)
def test_a_link_makes_a_secret_of_a_later_file(synced, link, target, file, is_there_at_start):
    if is_there_at_start:
        synced.host(f"ln -s {target} {link}")
    shell = Shell(synced)
    if not is_there_at_start:
        synced.host(f"ln -s {target} {link}")
    synced.write(file, SECRET)
    catch_up(synced, shell)
    assert SECRET not in shell(f"cat {file} || true")
    shell.end()


@pytest.mark.parametrize(
    ("before", "during", "file"),
    [
        ("mkdir v1; ln -s v1 cur; ln -s cur/vars .env", "ln -sfn v2 cur", "v2/vars"),
        ("ln -s one link; git config include.path ../link", "ln -sfn two link", "two"),
        ("", "ln -s dk .docker", "dk/config.json"),
        ("mkdir .aws", "ln -s ../prod .aws/credentials", "prod"),
        ("mkdir .aws; ln -s ../prod .aws/credentials", "true", "prod"),
    ],
)
def test_so_does_a_longer_way(synced, before, during, file):
    repository(synced)
    synced.host(before)
    shell = Shell(synced)
    catch_up(synced, shell)
    synced.host(during)
    synced.write(file, f'[a]\npassword = {SECRET}\n{{"auths": {{"a": {{"auth": "{SECRET}"}}}}}}\n')
    catch_up(synced, shell)
    assert SECRET not in shell(f"cat {file} || true")
    shell.end()


@pytest.mark.parametrize("link", ["ln -s d/prod .env", "ln -s d .aws"])
def test_a_file_that_a_link_has_made_a_secret_stays_as_it_was(synced, link):
    repository(synced, "mkdir d; echo first > d/prod")
    synced.write("d/prod", "public")
    time.sleep(0.05)  # a newer file may still be changing, so its time vouches for nothing
    shell = Shell(synced)
    synced.host(link)
    wait_for((copy_of(synced) / "d/prod").exists, "the view's own copy")
    catch_up(synced, shell)
    synced.host(f"echo {SECRET} >> d/prod")
    assert shell("cat d/prod") == "public"
    catch_up(synced, shell)
    assert shell("git commit -qam work; git show HEAD:d/prod") == "public"
    shell.end()


def test_a_sample_behind_a_secrets_link_still_follows(synced):
    shell = Shell(synced)
    synced.host("ln -s .env.example .env.dev; echo A=1 > .env.example")
    catch_up(synced, shell)
    shell.sees(".env.example", "A=1\n")
    shell.end()


LINKS = [
    "ln -s tools/run .envrc",
    "mkdir .vscode; ln -s ../tools/run .vscode/tasks.json",
    "ln -s tools .vscode",
    "ln -s hop .envrc; ln -s tools/run hop",
]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("is_followed", [False, True])
def test_what_a_new_protected_link_leads_to_is_held(synced, link, is_followed):
    synced.write("tools/run", "mine")
    shell = Shell(synced)
    catch_up(synced, shell)
    if is_followed:
        synced.host(link)
        catch_up(synced, shell)
    with nothing_crosses(synced):
        if not is_followed:
            synced.host(link)
        shell("echo theirs | tee tools/run b")
        shell.process.stdin.close()
        shell.process.stdin = None
    assert "held back" in shell.end()
    assert synced.read("tools/run") == "mine" and synced.exists("b")


@pytest.mark.parametrize("link", LINKS)
def test_an_export_holds_what_a_link_of_today_leads_to(user, link):
    user.write("tools/run", "mine")
    user.sh("echo theirs | tee tools/run b", "--staged")
    user.host(f"{link}; ln -s b harmless")
    user.cordon("export", "last")
    assert waiting(user) == {"tools/run": "modified held"}


@pytest.mark.parametrize("way", ["ln -s cfg .vscode", "git config core.hooksPath cfg"])
@pytest.mark.parametrize("is_there_at_start", [False, True])
def test_so_is_what_a_link_in_a_protected_target_leads_to(user, way, is_there_at_start):
    repository(user, "mkdir cfg; echo mine > run; ln -s ../run cfg/pre-commit; ln -s . cfg/loop")
    if is_there_at_start:
        user.host(way)
    user.sh("echo theirs | tee run b", "--staged")
    if not is_there_at_start:
        user.host(way)
    assert waiting(user) == {"run": "modified held", "b": "added"}


def test_a_link_is_found_if_the_run_ends_during_the_first_look_at_a_large_tree(user):
    user.host("echo mine > run; seq 20000 | xargs mkdir")
    shell = Shell(user)
    user.host("ln -s run .envrc")
    shell("echo theirs > run; sleep 0.05")
    assert "held back" in shell.end() and user.read("run") == "mine\n"


def test_a_link_in_a_hidden_folder_protects_nothing(user):
    user.host("mkdir data; ln -s ../new data/link")
    user.sh("touch new", "--set", "workspace.hide=[data]")
    assert user.exists("new")
