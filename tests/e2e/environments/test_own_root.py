"""`user`, `cwd` and a writable root, on each runtime that has one."""

import json
import os
import re
import signal
import tarfile

import pytest
from support.environments import RUNTIMES, OwnRoot, users_layer
from support.harness import IS_ROOT, need, wait_for
from support.images import entry, folder, link, store, stored_tree

EMPTY = "--set=workspace.mode=empty"
extended = pytest.mark.extended


@pytest.fixture(params=RUNTIMES)
def own(op, request):
    return OwnRoot(op, request.param)


def test_root_has_the_images_true_owners_and_loses_its_changes(own):
    script = """id -u; echo $HOME
        stat -c %u:%g:%a /etc/shadow /home/app /home/app/notes /tmp /srv/shared
        cat /tmp/left; echo more >> /etc/marker; rm /bin/true; mv /srv /moved
        echo new:x:9:9::/:/bin/sh >> /etc/passwd; su new -c 'id -un; cat /etc/shadow || echo closed'
        echo page > /tmp/index.html; httpd -p 80 -h /tmp; wget -qO- -Y off http://localhost/"""
    assert own.sh(script).stdout.split() == [
        *("0", "/root", "0:0:600", "777:777:750", "777:50:640", "0:0:1777", "0:0:666"),
        *("by", "the", "build", "new", "closed", "page"),
    ]
    assert own.sh("cat /etc/marker; ls /srv; true").stdout == "from the image\nshared\n"
    assert not list(own.op.state.glob("runs/*/guest"))
    own.op.cordon("image", "verify")


def test_another_user_owns_the_workspace_and_not_the_root(own):
    own.op.write("given", "given\n", 0o600)
    script = "id; echo $HOME; cat given; echo made > made; touch /etc/new || echo no >/dev/stdout"
    shown = own.sh(script, "--synced", user="app").stdout
    assert shown == "uid=777(app) gid=777(app) groups=50(staff)\n/home/app\ngiven\nno\n"
    assert own.op.read("made") == "made\n"


def test_root_leaves_no_owner_or_setuid_bit_on_the_host(own):
    own.op.write(".env", "made-up-secret")
    data = own.op.write(own.op.top / "data/file", "data\n").parent
    script = """test ! -e .env; cp /bin/busybox tool; chown 777:50 tool; chmod 6755 tool
        stat -c %u:%a tool; cat /data/file; echo > /data/file || echo read-only"""
    shown = own.sh(script, "--synced", "--mount", f"{data}:/data").stdout
    assert shown == "777:6755\ndata\nread-only\n"
    made = (own.op.workspace / "tool").stat()
    assert (made.st_uid, made.st_mode & 0o7000) == (own.op.uid, 0)


def test_requests_reach_the_whole_root_as_a_given_user(own):
    op, box = own.op, own.sandbox(EMPTY)
    box.sh("mkdir -p /usr/local/bin; printf '#!/bin/sh\\npwd' > /usr/local/bin/new")
    box.sh("chmod 755 /usr/local/bin/new; ln -s /home/app /way")
    box.sh("echo late:x:9:9::/home/late:/bin/sh >> /etc/passwd")
    assert box.exec("--cwd", "/way", "new").stdout == "/home/app\n"
    assert box.sh("id -un; echo $HOME", "--user", "late").stdout == "late\n/home/late\n"
    op.cordon("cp", "--user", "app", op.write("sent", "sent"), f"{box.id}:/home/app/")
    assert box.sh("stat -c %u /home/app/sent").stdout == "777\n"
    assert op.cordon("cp", f"{box.id}:/home/app/notes", "-").stdout == "app's\n"
    denied = op.cordon("cp", "--user", "late", f"{box.id}:/home/app/notes", "-", status=125)
    assert "Permission denied" in denied.stderr
    assert "no user" in box.exec("--user", "absent", "true", status=125).stderr
    assert box.events("exec.start")[4]["user"] == "late"


def test_a_commit_starts_many(own):
    box = own.sandbox(EMPTY)
    long = "n" * 150
    box.sh(
        f"""rm /etc/marker; busybox rm /home/app/notes; busybox rmdir /home/app; mkdir /home/app
        echo new > /home/app/{long}; ln /home/app/{long} /twin; ln -s {long} /home/app/link
        chown 777:50 /twin; chmod 4750 /twin; echo more >> /etc/hosts"""
    )
    digest = own.op.cordon("image", "commit", box.id, "--label", "saved").stdout.strip()
    box.sh("touch /later")
    script = "ls /home/app; cat /home/app/link; stat -c %u:%g:%a /twin /etc/shadow; "
    script += "test ! -e /etc/marker; test ! -e /later; ! grep more /etc/hosts"
    shown = own.sh(script, image=digest).stdout
    assert shown.split() == ["link", long, "new", "777:50:4750", "0:0:600"]
    assert not (stored_tree(own.op, digest) / "content/root/etc/shadow").exists()


@pytest.mark.parametrize("hiding", ["true", "rm /home/app/big"])
def test_the_root_is_held_to_the_disk_limit(own, hiding):
    script = f"exec 3> /home/app/big; {hiding}; head -c 60000000 /dev/zero >&3; sleep 20"
    done = own.sh(script, EMPTY, "--set=limits.disk=8m", status=124)
    assert "limits.disk" in done.stderr


@extended
def test_verify_passes_as_root(own):
    done = own.op.cordon("verify", "--json", *own.words("app"), timeout=900)
    blocked = {probe["name"] for probe in json.loads(done.stdout)["probes"]}
    assert {"hold-admin-capability", "fill-root", "read-earlier-root", "trace-init"} <= blocked
    assert "can be root inside" in own.op.cordon("spec", *own.words("app"), status=None).stdout


@extended
def test_an_approval_is_tied_to_a_program_in_the_root(own):
    op = own.op
    box = own.sandbox(EMPTY, "--set=commands.rules=[{argv: [/bin/tool], decision: ask}]")
    box.sh("printf '#!/bin/sh\\necho one' > /bin/tool; chmod 755 /bin/tool")
    for change, status in ("true", 0), ("echo s >> /bin/tool", 126):
        request = box.begin("--user", "app", "/bin/tool")
        (question,) = op.approvals()
        assert re.search(r"user:? +app", op.cordon("approvals").stdout)
        box.sh(change)
        op.cordon("approve", question["id"])
        assert request.wait(60) == status


@extended
def test_a_killed_run_leaves_nothing(own):
    box = own.sandbox(EMPTY)
    box.sh("mkdir /made; touch /made/file; chown -R 777 /made; chmod 700 /made")
    os.kill(box.supervisor(), signal.SIGKILL)
    wait_for(lambda: own.op.cordon("gc") and box.events("run.end"), "the recovery")
    assert not list(own.op.state.glob("runs/*/guest"))


@pytest.mark.parametrize("runtime", ["native", pytest.param("qemu-tcg", marks=extended)])
def test_file_capabilities_work_and_are_committed(user, runtime):
    own = OwnRoot(user, runtime)
    script = "touch /tmp/f; /bin/chown 5 /tmp/f || /sbin/chown 6 /tmp/f; stat -c %u /tmp/f"
    assert own.sh(script, user="app").stdout == "6\n"
    box = own.sandbox(EMPTY)
    box.sh("touch /sbin/chown")
    digest = user.cordon("image", "commit", box.id).stdout.strip()
    assert own.sh(script, user="app", image=digest).stdout == "6\n"


def test_the_images_user_and_folder_apply(user):
    own = OwnRoot(user, "runsc", User="app:staff", WorkingDir="/not/yet")
    assert own.sh("id -u; id -g; pwd", EMPTY, user="image").stdout == "777\n50\n/not/yet\n"
    assert own.sh("pwd", "--cwd", "/srv").stdout == "/srv\n"
    assert own.sh("id -un; touch ~/own", user="sandbox").stdout == "sandbox\n"


def test_a_user_of_a_read_only_root_has_no_power(op):
    flags = ["--image", store(op, users_layer())]
    script = "id -un; touch made ~/own; touch /new || grep CapEff /proc/self/status"
    for name in "root", "app":
        assert op.sh(script, *flags, "--user", name).stdout.split() == [name, "CapEff:", "0" * 16]
    assert "no user 'absent'" in op.refusal(*flags, "--user", "absent")
    box = op.sandbox(*flags)
    assert "--writable-root" in box.exec("--user", "root", "true", status=126).stderr
    assert "--writable-root" in op.cordon("image", "commit", box.id, status=125).stderr


def test_a_writable_root_shares_no_folder(user):
    flags = ["--image", store(user), "--writable-root"]
    assert "shares no folder" in user.refusal(*flags, "--direct")
    assert "shares no folder" in user.refusal(*flags, "--mount", f"{user.folder('data')}:/d:rw")
    assert "needs an image" in user.refusal("--writable-root")
    assert "has no writable root" in user.refusal(*flags, "--runtime", "docker:runc")


def test_only_the_container_tier_needs_subordinate_ids(user):
    if not IS_ROOT:
        pytest.skip("needs root")
    need("runsc")
    flags = ["--image", store(user), "--writable-root", "--user", "root"]
    assert "usermod --add-subuids" in user.refusal(*flags)
    user.run(*flags, "--tier", "gvisor", "--", "chown", "5", "/etc")


def test_a_workspace_over_the_images_files_is_announced(user):
    layers = users_layer(entry("app/main"), entry("gone/file")), [entry("gone/.wh.file")]
    flags = ["--image", store(user, *layers)]
    for at, is_told in ("/app", True), ("/gone", False):
        told = user.run(*flags, "--set", f"workspace.at={at}", "true").stderr
        assert (f"covers the image's own {at}" in told) == is_told


def test_a_later_layer_has_the_last_word_on_owners(user):
    lower = users_layer(
        entry("a/file", mode=0o600, uid=5), folder("b", 0o700, uid=5), link("c", "a")
    )
    upper = [entry("a/file"), entry(".wh.b"), entry("b/new"), entry("c/through", uid=6)]
    shown = OwnRoot(user, "runsc", lower, upper).sh("stat -c %u:%a /a/file /b /a/through").stdout
    assert shown.split() == ["0:644", "0:755", "6:644"]


def test_no_secret_is_committed(user):
    box = OwnRoot(user, "runsc").sandbox(EMPTY, "--env", "API_TOKEN=made-up-token")
    box.sh("echo $API_TOKEN > /tmp/kept")
    message = user.cordon("image", "commit", box.id, status=125).stderr
    assert "/tmp/kept: it holds the value of API_TOKEN" in message
    box.sh("true")


@pytest.mark.parametrize("runtime", ["native", pytest.param("runsc", marks=extended)])
def test_the_names_of_another_users_file_stay_one_file(user, runtime):
    names = [entry(f"name{n}", type=tarfile.LNKTYPE, linkname="file", uid=5) for n in range(3)]
    own = OwnRoot(user, runtime, users_layer(entry("file", "content", uid=5), *names))
    assert own.sh("stat -c %u:%h /file /name2").stdout == "5:4\n5:4\n"


def test_git_and_apt_have_cordons_settings_beside_the_images(user):
    layer = users_layer(entry("etc/gitconfig", "[own]\n"), folder("etc/apt/apt.conf.d"))
    script = "echo '[more]' >> /etc/gitconfig; cat /etc/gitconfig /etc/apt/apt.conf.d/*"
    shown = OwnRoot(user, "native", layer).sh(script, "--allow=mirror.example:80").stdout
    assert shown.startswith("[include]") and "[own]\n[more]\nAcquire::http::Proxy" in shown
