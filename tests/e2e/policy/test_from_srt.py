"""`cordon init --from-srt`."""

import json

import pytest


def convert(op, settings, status=0):
    text = settings if isinstance(settings, bytes) else json.dumps(settings)
    return op.cordon("init", "--from-srt", op.write("../srt.json", text), status=status).stderr


def policy(op):
    return json.loads(op.cordon("check", "-p", "cordon.yaml", "--json").stdout)


def allows(op, target):
    return op.cordon("explain", "net", target, "-p", "cordon.yaml", status=None).returncode == 0


def test_the_policy_holds_what_the_settings_held(user):
    for name in "private/a", "fixed", "../home/cache/kept", "../home/tools/t", "../home/other":
        user.write(name, "content\n")
    files = {
        "allowWrite": [".", "/tmp", "~/cache/**", "~/missing"],
        "allowRead": ["~/tools"],
        "denyRead": ["private", "~/.ssh"],
        "denyWrite": ["./fixed", "~/cache/kept"],
    }
    said = convert(user, {"filesystem": files})
    assert "missing is left out" in said and "/tmp is the sandbox's own" in said
    script = f"""
        echo >new; echo >{user.home}/cache/new; cat {user.home}/tools/t
        for path in fixed {user.home}/cache/kept {user.home}/tools/t; do
            if (echo >>$path); then echo wrote $path; fi
        done
        cat private/a {user.home}/other || true
    """
    assert user.sh(script, "-p", "cordon.yaml").stdout == "content\nwrote fixed\n"
    assert user.read("fixed") == "content\n"
    assert user.exists("new") and user.exists("../home/cache/new")


@pytest.mark.parametrize(
    ("files", "mode"),
    [
        ({"allowWrite": ["src"]}, "staged"),
        ({"allowWrite": ["."], "denyWrite": [".."]}, "staged"),
        ({"denyRead": [".."]}, "empty"),
        ({"denyRead": ["."], "allowRead": [".."], "allowWrite": ["."]}, "empty"),
        ({"denyRead": [".."], "allowRead": ["."], "allowWrite": ["."]}, "synced"),
    ],
)
def test_the_workspace_is_no_more_open_than_it_was(user, files, mode):
    convert(user, {"filesystem": files})
    assert policy(user)["workspace"]["mode"] == mode


def test_a_denial_holds_through_links_and_odd_names(user):
    hidden = ["secret/a", "app/[id]/a", "../data/private/a"]
    for name in *hidden, "fixed", "../data/open":
        user.write(name, f"{name}\n")
    user.host("ln -s work ../to-work; ln -s data ../to-data")
    files = {
        "allowWrite": [".", "../to-data"],
        "denyRead": ["../to-work/secret", "app/[id]", "../data/private"],
        "denyWrite": ["../to-work/fixed"],
    }
    convert(user, {"filesystem": files})
    script = 'echo >>fixed; cat "$@" ../data/open'
    done = user.run("-p", "cordon.yaml", "sh", "-c", script, "sh", *hidden, status=1)
    assert (done.stdout, user.read("fixed")) == ("../data/open\n", "fixed\n")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"denyWrite": ["../**/*.txt"]}, "add it to workspace.protect"),
        ({"denyRead": ["../w*"]}, "add it to workspace.hide"),
        ({"denyRead": ["/etc"]}, "in /etc stay readable"),
        ({"denyRead": ["/"], "allowRead": ["."]}, "in / stay readable"),
        ({"denyWrite": [".git/config"], "allowGitConfig": True}, "allowGitConfig is left out"),
    ],
)
def test_a_denial_that_does_not_carry_over_is_named(user, files, words):
    assert words in convert(user, {"filesystem": {"allowWrite": ["."]} | files})
    assert "unprotect" not in user.read("cordon.yaml")


def test_hosts_and_what_has_no_equivalent(user):
    hosts = ["*.a.example", "b.example:22", "c.example:8443", "api.anthropic.com"]
    network = {"allowedDomains": hosts, "deniedDomains": ["x.a.example", "*:22"]}
    network |= {"allowUnixSockets": ["/run/some.sock"], "allowLocalBinding": True}
    settings = json.dumps({"network": network, "new\nnetwork: {}": 1}, indent=1)
    said = convert(user, b"\xef\xbb\xbf" + settings.replace("\n", "\r\n").encode())
    assert "network.allowUnixSockets has no equivalent" in said and "LocalBinding" not in said
    assert "api.anthropic.com is left out" in said
    assert "allowUnixSockets" in user.read("cordon.yaml")
    assert all(allows(user, to) for to in ("y.a.example:443", "y.a.example:80", "c.example:8443"))
    assert not any(allows(user, to) for to in ("x.a.example:443", "b.example:22", "c.example:443"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (b'{"network": {},\n "network": {}}', "srt.json:2:"),
        ([], "has neither"),
        ({"network": []}, "must be an object"),
        ({"filesystem": {"denyRead": "~/.ssh"}}, "filesystem.denyRead must be a list"),
        ({"network": {"deniedDomains": ["a b"]}}, "no policy can deny"),
        (b" " * 70_000, "at most 64KiB"),
    ],
    ids=range(6),
)
def test_faulty_settings_write_nothing(user, settings, words):
    assert words in convert(user, settings, status=125)
    assert not user.exists("cordon.yaml")


def test_claude_codes_settings_are_read_with_their_permission_rules(user):
    for name in "private/a", "deep/notes.txt", "fixed", "open":
        user.write(name, f"{name}\n")
    sandbox = {"enabled": True, "network": {"allowedDomains": ["a.example"]}}
    permissions = {
        "allow": ["WebFetch(domain:b.example)", "Bash(make *)"],
        "deny": ["Read(./private/**)", "Read(notes.txt)", "Edit(/fixed)"],
    }
    assert "enabled" not in convert(user, {"sandbox": sandbox, "permissions": permissions})
    assert allows(user, "a.example") and allows(user, "b.example")
    script = "echo >new; echo >>fixed; cat private/a deep/notes.txt open"
    assert user.run("-p", "cordon.yaml", "sh", "-c", script, status=1).stdout == "open\n"
    assert user.exists("new") and user.read("fixed") == "fixed\n"


def test_a_rule_for_a_folder_holds_at_any_depth_and_one_for_writes_holds(user):
    for name in "deep/vault/a", "fixed":
        user.write(name, "content\n")
    convert(user, {"sandbox": {}, "permissions": {"deny": ["Read(vault/)", "Write(./fixed)"]}})
    script = "echo >>fixed; cat deep/vault/a"
    assert user.run("-p", "cordon.yaml", "sh", "-c", script, status=1).stdout == ""
    assert user.read("fixed") == "content\n"


def test_a_denied_name_that_reads_like_a_faulty_pattern_is_hidden(user):
    names = ["a,b", "f [1", "$RECYCLE.BIN"]
    user.write(names[1], "content\n")
    convert(user, {"filesystem": {"allowWrite": ["."], "denyRead": names}})
    for name in *names, "open":
        user.write(name, f"{name}\n")
    assert user.run("-p", "cordon.yaml", "cat", *names, "open", status=1).stdout == "open\n"


def test_a_grant_that_would_refuse_the_launch_is_left_out(user):
    for name in ".gnupg/key", ".config/gcloud/key", "tools/t":
        user.write(user.home / name)
    readable = ["~/.gnupg", "~/.config", "~/tools", "/proc/sys", "/dev/null"]
    said = convert(user, {"filesystem": {"allowWrite": ["."], "allowRead": readable}})
    assert ".gnupg is left out" in said and ".config is left out" in said
    assert user.run("-p", "cordon.yaml", "ls", user.home / "tools").stdout == "t\n"
