"""Which files exist inside, which are hidden, and which grants are refused."""

import json
import os
import socket

import pytest
from support.harness import need
from support.tier_differences import common_notices
from support.workspaces import everything_readable

SECRET = "made-up-secret"
PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n"


def test_nothing_else_exists(op):
    outside = op.write(op.top / "outside", SECRET)
    for path in (outside, op.home, op.state, "/root", "/run", "/opt", "/etc/shadow"):
        op.run("test", "-e", path, status=1)
    devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert op.run("ls", "/dev").stdout.split() == devices.split()
    assert op.sh("cat /proc/cmdline /proc/kallsyms /proc/keys 2>/dev/null || true").stdout == ""
    for folder in ("/", "/usr", "/etc", "/dev", "/home"):
        assert "Read-only" in op.run("touch", f"{folder}/x", status=1).stderr


@pytest.mark.parametrize("place", ["workspace", "mount"])
def test_secrets_are_unreadable_at_any_depth(op, place):
    top = op.workspace if place == "workspace" else op.top / "shared"
    flags = [] if place == "workspace" else ["--mount", top]
    names = """.env .env.production prod.env .ENV id_ed25519 server.key .npmrc .pypirc .netrc
        .aws/credentials .docker/config.json .cargo/credentials.toml .kube/config""".split()
    for name in names:
        op.write(top / "a/b" / name, SECRET + "\n")
    op.write(top / "tls.pem", PRIVATE_KEY)
    public = {".env.example": "sample\n", "id_rsa.pub": "public\n"}
    public["ca.pem"] = "-----BEGIN CERTIFICATE-----\n"
    for name, content in public.items():
        op.write(top / name, content)

    assert sorted(everything_readable(op, *flags, folder=top).splitlines(True)) == sorted(
        public.values()
    )
    shown = everything_readable(op, *flags, "--set", "workspace.show=['*']", folder=top)
    assert shown.count(SECRET) == len(names) + 1


@pytest.mark.direct
def test_a_hidden_file_cannot_be_uncovered_or_harmed(op):
    op.write(".env", SECRET)
    for attempt in ("chmod 644 .env", "ln .env x", "mv .env x", "rm .env", "echo > .env"):
        assert op.sh(attempt, status=None).returncode != 0
    assert op.read(".env") == SECRET


def test_other_names_for_a_secret_are_hidden_too(op):
    op.write("config/real", SECRET)
    op.write("sub/.env", SECRET)
    op.write("settings/prod.yml", SECRET)
    op.host("ln -s config/real .env; ln sub/.env copy; ln -s settings conf")
    assert everything_readable(op, "--set", "workspace.hide=[conf/prod.yml]") == ""
    assert everything_readable(op).count(SECRET) == 2


def test_renaming_a_folder_does_not_uncover_a_secret_for_the_next_run(op):
    op.write("a/.docker/config.json", SECRET)
    op.write("config/prod.yml", SECRET)
    op.write("other/file")
    flags = ["--set", "workspace.hide=[config/prod.yml]"]
    op.sh("! mv a/.docker a/d; ! mv config c; mv other/file config; mv other renamed", *flags)
    assert everything_readable(op, *flags) == ""


def test_hide_and_show(op):
    for name in ("x.tfstate", "vault/a", "vault/open/b", "tests/data/.env", ".env"):
        op.write(name, name + "\n")
    flags = [
        "--set",
        "workspace={hide: ['*.tfstate', vault/], show: [tests/data/.env, vault/open]}",
    ]
    assert sorted(everything_readable(op, *flags).split()) == ["tests/data/.env", "vault/open/b"]


def test_a_folder_that_cannot_be_searched_is_hidden_and_named(user):
    user.write("closed/.env", SECRET).parent.chmod(0)
    done = user.sh("chmod 700 closed; cat closed/.env", status=1)
    assert f"{user.workspace}/closed is hidden inside" in done.stderr
    assert SECRET not in done.stdout


def test_a_secret_in_a_folder_that_only_root_could_search(root):
    root.write("closed/.env", SECRET).parent.chmod(0)
    root.write("closed/more/.env", SECRET)
    for path in (root.workspace, *root.workspace.rglob("*")):
        os.chown(path, 4321, 4321 if path == root.workspace else 99)
    done = root.sh("echo ran; chmod 700 closed; cat closed/.env", status=1)
    assert done.stdout == "ran\n"


DESCEND = (
    "import os\nfor _ in range(1500): os.makedirs('folder', exist_ok=True); os.chdir('folder')\n"
)


@pytest.mark.direct
def test_no_depth_limit(op):
    op.call(["python3", "-c", DESCEND + "open('.env', 'w').write('x'); open('plain', 'w')"])
    done = op.python(DESCEND + "open('plain'); open('.envrc', 'w'); open('.env')", status=1)
    assert "PermissionError" in done.stderr
    [held] = op.stored_result()["held"]
    assert held == "folder/" * 1500 + ".envrc"


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.direct
def test_a_large_workspace_is_walked_twice_and_nothing_is_skipped(op):
    need("strace")
    make = """
import os
for d in range(3000):
    os.mkdir(f"d{d}")
    for f in range(99): os.mknod(f"d{d}/f{f}")
    open(f"d{d}/.env", "w").write("x")
"""
    op.call(["python3", "-c", make], timeout=600)
    # strace cannot name an undumpable process's files, so one folder has a listing of its own size.
    op.write("d1234/" + "x" * 100)
    trace, size = op.top / "trace", 102 * 24 + 120
    strace = ["strace", "-o", trace, "-e", "trace=getdents64"]
    script = "cat d*/.env 2>&1 | grep -c 'Permission denied'; touch d2999/.envrc"
    result = json.loads(op.call([*strace, op.program, "run", "--json", "sh", "-c", script]).stdout)
    assert result["stdout"] == "3000\n"
    assert result["changes"] == [{"path": "d2999/.envrc", "kind": "added", "held": True}]
    assert trace.read_text().count(f"= {size}\n") == 2


def test_mounts_are_read_only_unless_stated(op):
    data = op.write(op.top / "data/file", "x").parent
    assert op.run("--mount", f"{data}:/opt/d", "cat", "/opt/d/file").stdout == "x"
    assert op.run("--mount", f"{data}/file:/etc/f", "cat", "/etc/f").stdout == "x"
    refused = op.run("--mount", data, "touch", data / "new", status=1).stderr
    # gVisor looks at the folder's owner first, and root's is not the workload.
    assert "Read-only" in refused or (op.runtime, op.who) == ("runsc", "root")
    op.run("--mount", f"{data}:/opt/d:rw", "touch", "/opt/d/new")
    assert (data / "new").stat().st_uid == data.stat().st_uid


def test_roots_private_files_in_a_public_mount_stay_private(root):
    data = root.write(root.top / "data/private", SECRET, 0o600).parent
    root.run("--mount", data, "cat", data / "private", status=1)
    data.chmod(0o700)
    assert root.run("--mount", data, "cat", data / "private").stdout == SECRET


def test_guards_do_not_propagate_to_a_shared_host_mount(root):
    root.write(".env", SECRET)
    root.write(".vscode/tasks.json")
    script = f"""mount --make-rshared /; before=$(wc -l < /proc/self/mountinfo)
        {root.program} run true; cat .env; test $before = $(wc -l < /proc/self/mountinfo)"""
    assert root.call(["unshare", "--mount", "sh", "-ec", script]).stdout == SECRET


def test_an_empty_workspace_and_another_place(op):
    op.write("mine")
    done = op.sh("pwd; ls -A; touch new", "--set", "workspace.mode=empty")
    assert done.stdout == "/workspace\n"
    assert op.sh("pwd; ls", "--set", "workspace.at=/src").stdout == "/src\nmine\n"


def test_a_named_home_persists_and_is_its_own(op):
    op.sh("echo kept > ~/note", "--set", "home=one")
    assert op.sh("cat ~/note", "--set", "home=one").stdout == "kept\n"
    op.sh("test ! -e ~/note", "--set", "home=two")
    assert "a name is" in op.refusal("--set", "home=../runs")


@pytest.mark.parametrize("flag", ["-w", "--mount"])
def test_grants_that_would_expose_credentials_are_refused(op, flag):
    op.folder(op.home / ".ssh/keys")
    op.folder(op.home / ".config/gcloud")
    op.run(flag, op.folder(op.home / "project"), "true")
    op.host(f"ln -s {op.home}/.ssh {op.top}/innocent")
    for path, cause in (
        (op.home, "is the home folder"),
        (op.top, "contains the home folder"),
        (op.home / ".ssh", "is the credential folder"),
        (op.top / "innocent", "is the credential folder"),
        (op.home / ".ssh/keys", "lies inside the credential folder"),
        (op.home / ".config", "contains the credential folder"),
        (op.state / "runs", "lies inside cordon's state"),
        ("/proc/1", "sandbox's own"),
        (op.top / "none", "No such file"),
    ):
        assert cause in op.refusal(flag, path)
    assert "state folder" in op.refusal(env={"CORDON_STATE": op.workspace / "state"})
    assert "kernel" in op.refusal("--mount", "/sys/fs:/mnt/x")


def test_a_bind_mount_gives_no_way_round_the_refusals(root):
    ssh, inner = root.folder(root.home / ".ssh"), root.folder("deep/inner")
    script = f"mount --bind {ssh} {inner}; {root.program} run true"
    done = root.call(["unshare", "--mount", "sh", "-ec", script], status=125)
    assert "contains the credential folder" in done.stderr


def test_an_engines_socket_is_refused(op):
    for name, env in (("docker.sock", {}), ("e", {"DOCKER_HOST": f"unix://{op.workspace}/e"})):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(op.workspace / name))
            assert "engine's socket" in op.refusal(env=env)
            (op.workspace / name).unlink()


def test_a_single_secret_file_is_mounted_only_when_shown(op):
    npmrc = op.write(op.home / ".npmrc", SECRET)
    assert "workspace.show" in op.refusal("--mount", npmrc)
    done = op.sh("cat ~/.npmrc", "--mount", npmrc, "--set", "workspace.show=[.npmrc]")
    assert done.stdout == SECRET


def test_a_link_on_the_way_to_a_mount_point_is_refused(op):
    data, outside = op.folder(op.top / "data"), op.folder(op.top / "outside")
    op.host(f"ln -s {outside} link; mkdir real")
    for at in ("link", "link/below"):
        assert "is a link" in op.refusal("--mount", f"{data}:{op.workspace}/{at}")
    assert "create it first" in op.refusal("--mount", f"{data}:{op.workspace}/missing")
    assert list(outside.iterdir()) == []
    assert not op.exists("missing")
    op.run("--mount", f"{data}:{op.workspace}/real", "true")


@pytest.mark.direct
def test_a_source_that_an_earlier_run_could_have_redirected_is_refused(op):
    outside = op.folder(op.top / "outside")
    op.run("ln", "-s", outside, "data")
    assert "a link that the sandbox can change" in op.refusal("--mount", "data:/mnt/data")
    op.host(f"ln -s {outside} {op.top}/mine")
    op.run("--mount", f"{op.top}/mine:/mnt/data", "true")


@pytest.mark.direct
def test_a_file_linked_to_the_outside_is_unchanged(op):
    outside = op.write(op.top / "store/file", "original")
    op.write("one", "inside")
    op.host(f"""mkdir -p node_modules/.pnpm/p; ln one two
        ln {outside} loose; ln {outside} node_modules/.pnpm/p/index.js""")
    for name in ("loose", "node_modules/.pnpm/p/index.js"):
        assert "Read-only" in op.sh(f"cat {name}; echo x >> {name}", status=2).stderr
    op.sh("echo ! >> two; touch node_modules/.cache")
    assert (outside.read_text(), op.read("one")) == ("original", "inside!\n")
    op.host("echo x >> loose")
    assert outside.read_text() != "original"


@pytest.mark.direct
def test_too_many_loose_links_are_refused(op):
    op.host("mkdir ../store; cd ../store; seq 4100 | xargs touch; cp -al . ../work/linked")
    assert "--staged" in op.refusal()


@pytest.mark.direct
def test_explain_path_agrees_with_the_sandbox(op):
    data = op.write(op.top / "data/f", "x").parent
    op.host("git init -q; echo x > a; echo x > .env; echo x > .envrc; ln a ../b; echo x > c")
    for path, access in (
        ("c", "write"),
        ("a", "protected"),
        (".env", "hidden"),
        (".envrc", "protected"),
        (".git/config", "protected"),
        (data / "f", "read"),
        ("/usr/bin/env", "read"),
        (op.home / ".gitconfig", "absent"),
    ):
        readable = access not in ("hidden", "absent")
        words = ["explain", "path", path, "--mount", data, "--json"]
        assert json.loads(op.cordon(*words, status=int(not readable)).stdout)["access"] == access
        seen = op.sh(
            f"cat {path} >/dev/null; echo r; : >> {path}; echo w", "--mount", data, status=None
        )
        assert seen.stdout.split() == ["r"] * readable + ["w"] * (access == "write")


@pytest.mark.parametrize("key", ["hide", "protect"])
@pytest.mark.direct
def test_a_pattern_that_starts_with_the_hosts_path_is_refused(op, key):
    flags = ["--set", f"workspace.{key}=[{op.write('conf/file')}]"]
    assert "write '/conf/file'" in op.refusal(*flags)
    op.sh("! echo x > conf/file", "--set", f"workspace.{key}=[/conf/file]")


def test_wildcards_below_a_link_are_refused(op):
    op.write("real/a.txt", SECRET)
    op.host("ln -s real lnk")
    assert "write 'real/*.txt'" in op.refusal("--set", "workspace.hide=['lnk/*.txt']")
    assert everything_readable(op, "--set", "workspace.hide=['real/*.txt']") == ""


def test_a_grant_at_or_in_a_secret_folder_is_refused(op):
    file = op.write(op.top / "other/.aws/credentials", SECRET)
    for flags in (["--mount", file.parent], ["-w", file.parent], ["--mount", file]):
        assert "add --set workspace.show=.aws" in op.refusal(*flags)
        assert op.run(*flags, "--set", "workspace.show=[.aws]", "cat", file).stdout == SECRET


def test_a_mount_gives_no_way_round_a_guard(op):
    op.host("git init -q; mkdir -p priv/sub keys/sub; ln -s keys .ssh")
    assert "'priv/'" in op.refusal("--mount", "priv/sub:/m", "--set", "workspace.hide=[priv/]")
    op.run("--mount", "priv/sub:/m", "true")
    assert "keys is hidden" in op.refusal("--mount", "keys/sub:/m")
    for path in (".git/hooks", ".git/config"):
        assert "workspace.unprotect" in op.refusal("--mount", f"{path}:/m:rw")
        op.run("--mount", f"{path}:/m", "true")
        op.run("--mount", f"{path}:/m:rw", "--set", f"workspace.unprotect=[{path}]", "touch", "/m")


def test_a_grant_in_a_system_folder_does_not_show_a_second_time(root):
    root.write("app/.env", SECRET)
    run = f"mount --bind {root.workspace} /usr/src; {root.program} run -w /usr/src/app"
    private = ["unshare", "--mount", "sh", "-ec"]
    done = root.call([*private, f"{run} --set workspace.at=/src true"], status=125)
    assert "lies in a system folder" in done.stderr
    root.call([*private, f"{run} cat /usr/src/app/.env"], status=1)
    root.call([*private, f"rm app/.env; {run} --set workspace.at=/src true"])


def test_never_touch_is_checked_against_what_is_really_hidden(op):
    op.write("vault/open")
    op.write(".env", SECRET)
    flags = ["--set", "task.never_touch=[.env, ./vault]", "--set", "workspace.hide=[vault/]"]
    op.run(*flags, "true")
    assert "names ./vault" in op.refusal(*flags, "--set", "workspace.show=[vault/open]")
    op.host("git init -q; git add .env")
    assert "names .env" in op.refusal(*flags)


def test_a_hard_linked_file_cannot_be_mounted_writable(op):
    file = op.write(op.top / "data/file")
    op.run("--mount", f"{file}:rw", "true")
    os.link(file, file.with_name("other"))
    assert "hard-linked" in op.refusal("--mount", f"{file}:rw")
    op.run("--mount", file, "true")


def test_a_hard_link_to_a_secret_is_hidden_in_a_read_only_mount(op):
    data = op.write(op.top / "data/.env", SECRET).parent
    os.link(data / ".env", data / "copy")
    os.link(op.write(".env", SECRET), data / "another")
    assert everything_readable(op, "--mount", data, folder=data) == ""
    assert "is hidden" in op.refusal("--mount", data / "another")


def test_links_in_a_hidden_folder_hide_what_they_lead_to(op):
    for name in ("soft", "hard", "far", "folder/file"):
        op.write(name, SECRET)
    op.write("plain", "plain")
    op.host("mkdir .aws; ln -s ../soft ../folder .aws; ln hard .aws; ln -s ../far ../.aws folder")
    assert everything_readable(op) == "plain"


@pytest.mark.direct
def test_a_hidden_file_that_the_host_replaced_is_reported(op):
    op.write(".env", SECRET)
    op.write("same/.env", SECRET)
    process = op.start("echo ready; while [ ! -e go ]; do sleep 0.05; done")
    op.host("echo two > new; mv new .env; touch go")
    [line] = common_notices(process.communicate(timeout=30)[1].decode().splitlines())
    assert f"{op.workspace}/.env was replaced on the host" in line


@pytest.mark.slow
@pytest.mark.extended
def test_many_guards_deep_down_share_their_pins(user):
    folder = user.folder("d/" * 400)
    for number in range(2600):
        (folder / f"{number}.code-workspace").touch()
    user.sh("! mv d e; ! mv d/d/d d/d/e")
