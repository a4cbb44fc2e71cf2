"""Toolchains in the home folder, caches that last, and hints about what a command met."""

import json

import pytest
from support.harness import PATH
from support.workspaces import Shell

TOKEN = "//a.example/:_authToken=made-up-4f1c9be27d60a853"
NVM = ".nvm/versions/node/v22.1.0"
# The entry of the PATH, the program there, the other files of such an install, and a variable.
INSTALLS = {
    "nvm": (f"{NVM}/bin", "node", [f"{NVM}/lib/own"], None),
    "fnm": (".local/share/fnm/node-versions/v22.1.0/installation/bin", "node", [], None),
    "pyenv": (".pyenv/shims", "python3", [".pyenv/versions/3.13.1/own"], "PYENV_ROOT"),
    "uv": (".local/bin", "uv", [".local/share/uv/python/3.13/own"], "UV_PYTHON_INSTALL_DIR"),
    "rustup": (".cargo/bin", "rustup", [".rustup/toolchains/stable/own"], "RUSTUP_HOME"),
    "go": ("sdk/go1.25/bin", "go", ["sdk/go1.25/VERSION", "sdk/go1.25/pkg/tool/own"], None),
    "sdkman": (".sdkman/candidates/java/21/bin", "java", [], None),
    "mise": (
        ".local/share/mise/shims",
        "node",
        [".local/share/mise/installs/own"],
        "MISE_DATA_DIR",
    ),
    "asdf": (".asdf/shims", "node", [".asdf/installs/own"], "ASDF_DATA_DIR"),
    "conda": ("miniforge/bin", "python3", ["miniforge/conda-meta/own"], None),
}
PRIVATE = [".cargo/credentials.toml", ".local/bin/backup", "miniforge/pkgs/urls", "notes"]


def install(op, kind):
    """Returns the variables under which it is on the PATH."""
    entry, program, files, _ = INSTALLS[kind]
    op.write(op.home / entry / program, f"#!/bin/sh\necho from {kind}\n", 0o755)
    for file in files:
        op.write(op.home / file)
    if kind == "conda":
        op.write(op.home / ".conda/environments.txt", f"/gone\r\n{op.home}/miniforge\r\n")
    return {"PATH": f"{op.home / entry}:{PATH}"}


@pytest.mark.parametrize("kind", INSTALLS)
def test_an_install_is_there_read_only_and_nothing_else_of_the_home(user, kind):
    entry, program, files, variable = INSTALLS[kind]
    env = install(user, kind)
    for file in PRIVATE:
        user.write(user.home / file)
    script = f"""
        {program}; cd {user.home}; cat /dev/null {" ".join(files)}; test -e "${variable or "PWD"}"
        for file in {" ".join(PRIVATE)}; do test ! -e $file; done
        ! (echo >> {entry}/{program}) 2>/dev/null
    """
    assert user.sh(script, "--set", "home=named", env=env).stdout == f"from {kind}\n"
    assert [each["name"] for each in user.events()[0]["protections"]["toolchains"]] == [kind]


def test_the_policy_chooses_and_another_program_is_never_run_in_silence(op):
    env, folder = install(op, "pyenv"), op.home / ".pyenv"
    assert "/.pyenv" in op.cordon("spec", env=env, status=None).stdout
    assert op.run("--set", "toolchains=[pyenv]", "python3", env=env).stdout == "from pyenv\n"
    for flags in ["toolchains=[]"], ["toolchains=[go]"], [f"task.never_touch=[{folder}/versions]"]:
        done = op.run("--set", *flags, "python3", "-V", env=env)
        assert done.stdout.startswith("Python") and f"lacks your {folder}/shims" in done.stderr
    assert "nvm" in op.refusal("--set", "toolchains=[nmv]")


def test_a_link_to_a_toolchains_program_is_not_held(user):
    env, program = install(user, "pyenv"), user.home / ".pyenv/shims/python3"
    script = f"ln -s {program} python; ln -s {user.home}/.pyenv/versions/3.13.1/own data"
    user.sh(script, "--synced", env=env)
    assert user.exists("python") and not user.exists("data")


@pytest.mark.parametrize(
    ("kind", "file"), [("nvm", f"{NVM}/etc/npmrc"), ("uv", ".local/share/uv/tools/a/pip.conf")]
)
def test_a_token_in_an_installs_settings_is_hidden(user, kind, file):
    env, settings = install(user, kind), user.home / file
    user.write(settings, TOKEN)
    assert user.run("cat", settings, env=env).stdout == ""
    user.write(settings, "fund=false")
    assert user.run("cat", settings, env=env).stdout == "fund=false"


def test_the_work_cannot_pass_a_folder_off_as_a_toolchain(user):
    user.write(user.top / "other/versions/node/v1/bin/secret", "theirs")
    (user.workspace / "bin").symlink_to(user.top / "other/versions/node/v1/bin")
    env = {"PATH": f"{user.workspace}/bin:{PATH}"}
    assert not user.run("cat", "bin/secret", env=env, status=1).stdout


GO_ROOT = "mkdir -p bin pkg/tool; touch VERSION bin/go; chmod +x bin/go"


@pytest.mark.parametrize(
    ("project", "disguise"),
    [
        ("other", "mkdir conda-meta"),
        ("other", GO_ROOT),
        ("go", "mkdir -p pkg/tool; touch VERSION"),
        ("work/go1.2", GO_ROOT),
        ("other", f"(cd go; {GO_ROOT}); ln -sf ../go/bin/go bin/go"),
        ("other", "touch bin/uv; ln -s .. bin/uvx"),
        ("other", "ln -s ../go/main.go bin/uv"),
    ],
    ids=["conda", "go", "gopath", "go-named", "go-below", "uv-folder", "uv-file"],
)
def test_a_run_cannot_make_its_project_a_toolchain_of_later_runs(user, project, disguise):
    other = user.write(user.home / project / "bin/go", "", 0o755).parent.parent
    file = user.write(other / "go/main.go", "theirs", 0o755)
    user.sh(disguise, "-w", other)
    user.run("cat", file, env={"PATH": f"{other}/bin:{PATH}", "GOBIN": "/none"}, status=1)
    user.run("ls", other / "conda-meta", env={"PATH": f"{other}/bin:{PATH}"}, status=2)


def test_conda_needs_to_know_an_environment_and_its_links_show_no_more(user):
    env, prefix = install(user, "conda"), user.home / "miniforge"
    (user.home / ".conda/environments.txt").unlink()
    assert "neither active nor" in user.run("ls", prefix, env=env, status=2).stderr
    user.write(prefix / "pkgs/urls")
    for name, end in {"lib": "bin", "all": ".", "old": "pkgs", "out": "../.conda"}.items():
        (prefix / name).symlink_to(end)
    done = user.run("ls", prefix, env=env | {"CONDA_PREFIX": prefix})
    assert done.stdout.split() == ["bin", "conda-meta", "lib"]


def test_a_toolchain_is_left_out_if_it_would_show_a_secret_or_the_workspace(user):
    env, root = install(user, "go"), user.home / "sdk/go1.25"
    done = user.run("-w", user.folder(root / "mine"), "ls", root / "pkg", env=env, status=2)
    assert "holds the workspace" in done.stderr
    key = user.write(root / "token", "made-up-secret-6f1d0c", 0o600)
    service = (
        f"services.c={{url: 'https://c.example/a', secret: {{from_file: {key}}}, preset: git}}"
    )
    done = user.run("--set", service, "cat", key, env=env, status=1)
    assert "holds a credential of the broker" in done.stderr
    settings = user.write(user.home / ".config/mise/config.toml", TOKEN)
    assert "a credential" in user.run("cat", settings, env=install(user, "mise"), status=1).stderr


def test_a_version_file_above_the_workspace_is_shown_unless_it_is_a_link(user):
    env, file = install(user, "uv"), user.write(".python-version", "3.13")
    below = user.folder("part")
    assert user.run("cat", file, env=env, cwd=below).stdout == "3.13"
    file.unlink()
    file.symlink_to(user.write(user.home / "notes", "mine"))
    assert not user.run("cat", user.own(file), env=env, cwd=below, status=1).stdout


def test_a_hidden_settings_file_reads_as_blank(user):
    password = "<settings><password>made-up-4f1c9be27d60</password></settings>"
    settings = user.write(user.home / ".m2/settings.xml", password)
    done = user.sh("cat ~/.m2/settings.xml", "--mount", settings.parent)
    assert done.stdout == "<settings/>\n"


def test_a_cache_lasts_for_one_project_and_trust(op):
    files = "~/.cache/a ~/.npm/a ~/.cargo/registry/a ~/go/pkg/a ~/.m2/repository/a"
    op.write(op.home / ".cache/own")
    op.sh(f"test ! -e ~/.cache/own; touch {files} ~/.cargo/config.toml", "--cache")
    op.sh(f"cat {files}; test ! -e ~/.cargo/config.toml", "--cache")
    op.folder(op.top / "other")
    for flags in [], ["--cache", "-w", op.top / "other"], ["--cache", "--trust", "trusted"]:
        op.sh("test ! -e ~/.cache/a", *flags)
    assert [path.name for path in (op.home / ".cache").iterdir()] == ["own"]
    assert "empty workspace" in op.refusal("--cache", "--set", "workspace.mode=empty")


def test_cargos_cache_has_the_hosts_path_and_none_of_its_files(op):
    env, home = install(op, "rustup"), op.home / ".cargo"
    op.write(home / "credentials.toml")
    settings = op.write(home / "config.toml", "mirror")
    script = "cd $CARGO_HOME; pwd; ls; rustup; cat config.toml; touch kept; ! touch bin/a"
    done = op.sh(script, "--cache", "--mount", settings, env=env)
    assert done.stdout == f"{home}\nbin\nconfig.toml\nfrom rustup\nmirror"
    op.sh("test -e $CARGO_HOME/kept", "--cache", env=env)
    assert not op.exists(home / "kept")


def test_a_cache_is_bounded_and_has_one_user_at_a_time(user):
    shell = Shell(user, "--cache", "--set", "limits.cache=1MiB")
    shell("head -c 2M /dev/urandom > ~/.cache/big")
    user.sh("test ! -e ~/.cache/big", "--cache")
    assert "so it was emptied" in shell.end()
    user.sh("test ! -e ~/.cache/big", "--cache")
    limits = ["--set", "limits.cache=1MiB", "--set", "limits.disk=1MiB"]
    flood = "head -c 9M /dev/urandom > ~/.cache/big; sleep 100"
    assert user.result("--cache", *limits, "sh", "-c", flood)["limit"] == "cache"


def test_a_cache_that_several_runs_have_filled_is_emptied(user):
    flags = ["--cache", "--set", "limits.cache=5MiB"]
    add = "head -c 2M /dev/urandom > ~/.cache/$CORDON_RUN; sync ~/.cache/*"
    assert ["emptied" in user.sh(add, *flags).stderr for _ in range(2)] == [False, False]
    # Space that others free meanwhile can hide the growth, until the next hour's walk.
    (size,) = user.state.glob("projects/*/cache-*/size.json")
    size.write_text(json.dumps(json.loads(size.read_text()) | {"measured": 1}))
    assert "emptied" in user.sh(add, *flags).stderr


def test_gc_removes_the_cache_of_a_project_that_is_gone(user):
    project = user.folder(user.top / "project")
    for folder in project, user.workspace:
        user.sh("touch ~/.cache/a", "--cache", "-w", folder)
    project.rmdir()
    user.cordon("gc")
    (kept,) = user.state.glob("projects/*/cache-*")
    assert json.loads((kept.parent / "project.json").read_text())["path"] == str(user.workspace)


def test_a_failure_is_explained_by_what_it_met(user):
    user.write(".env", "KEY=made-up")
    data = user.folder(user.top / "data")
    flags, env = ["--mount", data], install(user, "nvm")
    for script, hint in [
        ("cat .env", "--set workspace.show=.env"),
        (f"touch {data}/a", f"--mount {data}:private"),
        (f"touch {user.home}/{NVM}/a", "is a toolchain"),
    ]:
        assert hint in user.sh(script, *flags, env=env, status=1).stderr
    assert "cordon:" not in user.sh("cat .env || true").stderr
    assert "cordon:" not in user.sh("cat .env.other", status=1).stderr
    box = user.unruled_sandbox()
    assert "workspace.show=.env" in box.exec("cat", ".env", status=1).stderr
