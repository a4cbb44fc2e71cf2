"""`cordon image build`: the set-up phase."""

import json
import os
import signal
import tarfile

import pytest
from support.harness import IS_ROOT, Sandbox, wait_for
from support.images import entry, folder, link, listed, store, stored_folder, system
from support.model_runs import leaks
from support.scripted_model import bash, claude, results_shown
from support.servers import web


class Builder:
    def __init__(self, op):
        self.op = op
        self.base = store(op, self.layer(), env=["FROM_BASE=1"])
        op.need_subordinate_ids()

    def layer(self):
        owned = folder("owned", 0o700, uid=777, gid=777), entry("owned/tool", "x", 0o4755, uid=777)
        return system(*owned, link("etc/resolv.conf", "/run/absent"))

    def words(self, scripts, *flags):
        setup = {"steps": [["sh", "-ec", script] for script in scripts]}
        policy = json.dumps({"image": {"digest": self.base}, "setup": setup})
        return ["image", "build", "-p", self.op.write(self.op.top / "p.yaml", policy), *flags]

    def build(self, scripts, *flags, **options):
        return self.op.cordon(*self.words(scripts, "--yes", *flags), **options)

    def begin(self, scripts, *flags):
        return self.op.popen([self.op.program, *self.words(scripts, *flags)])

    def failure(self, scripts, *flags, status=125, **options):
        done = self.build(scripts, *flags, status=status, **options)
        assert done.stdout == ""
        self.assert_nothing_made()
        return done.stderr

    def assert_nothing_made(self):
        assert not list((self.op.state / "images/drafts").iterdir())
        assert [image["digest"] for image in listed(self.op)] == [self.base]

    def members(self, digest):
        """Those of the image's top layer."""
        blobs = stored_folder(self.op, digest) / "content/oci/blobs/sha256"
        layer = json.loads((blobs / digest[7:]).read_text())["layers"][-1]
        with tarfile.open(blobs / layer["digest"][7:]) as tar:
            return {member.name: member for member in tar}


@pytest.fixture
def image_builder(op):
    return Builder(op)


def test_setup_is_root_over_a_writable_copy(image_builder):
    op = image_builder.op
    op.write("source.txt", "source\n", 0o600)
    steps = [
        "id -u; stat -c %u:%a /owned /owned/tool; mkdir /opt; cp source.txt /opt; rm /etc/marker",
        "touch /opt/own; chown 40000:50 /opt/own; chmod 2755 /opt/own; touch ~/cache /tmp/scratch",
    ]
    done = image_builder.build(steps, "--label", "built", "--set", "workspace.at=/work/project")
    digest = done.stdout.strip()
    assert "0\n777:700\n777:4755\n" in done.stderr
    events = op.events()
    assert [event["event"] for event in events].count("exec.start") == 2
    assert (events[-1]["event"], events[-1]["digest"]) == ("image.build", digest)
    op.cordon("logs", "last", "--verify")

    members = image_builder.members(digest)
    assert set(members) - {"home", "tmp"} == {
        "etc", "etc/.wh.marker", "opt", "opt/own", "opt/source.txt"
    }  # fmt: skip
    own = members["opt/own"]
    assert (own.uid, own.gid, own.mode) == (40000, 50, 0o2755)
    shown = op.sh("cat /opt/source.txt; echo $FROM_BASE; id -un", "--image", digest).stdout
    assert shown == "source\n1\nsandbox\n"
    op.cordon("image", "verify")


def test_setup_cannot_write_or_read_more_on_the_host(image_builder):
    op = image_builder.op
    op.write(".env", "made-up-secret")
    data = op.folder(op.top / "data")
    script = f"""touch new {data}/new || true; test ! -e .env; cat /proc/1/environ || true
        busybox mount -t tmpfs none /etc || true; busybox grep CapPrm /proc/self/status"""
    done = image_builder.build([script], "--mount", f"{data}:rw")
    assert done.stderr.count("Read-only file system") == 1 and not list(data.iterdir())
    assert not op.exists("new")
    assert done.stderr.lower().count("permission denied") == 2
    assert "CapPrm:\t00000000800405fb" in done.stderr
    assert op.events()[0]["protections"]["uid"] != 0


def test_setup_needs_no_credential_and_gets_none(image_builder):
    op, secret = image_builder.op, "made-up-6b1f0c92"
    service = {"url": "https://a.example/app", "secret": {"from_env": "A"}, "preset": "git"}
    flags = ["--set", "model.provider=vertex", "--set", f"services={json.dumps({'a': service})}"]
    script = "test ! -e /etc/cordon/ca.pem; ! env | grep -e placeholder -e VERTEX"
    image_builder.build([script], *flags)
    # It cannot be used without a region, and is a secret all the same.
    key = {"type": "service_account", "client_email": "a@a.example", "private_key": secret}
    env = {"GOOGLE_APPLICATION_CREDENTIALS": op.write("settings.json", json.dumps(key))}
    assert secret not in image_builder.build(["cat settings.json || :"], *flags, env=env).stderr
    done = image_builder.build(["true"], *flags, "--env", "A", env={"A": secret}, status=125)
    assert "would take its secret inside" in done.stderr


def test_only_setup_allow_applies_and_only_there(image_builder, serve):
    op, (mirror, other) = image_builder.op, (serve(web([])), serve(web([])))
    grants = [f"--set=setup.allow=[127.0.0.1:{mirror.port}]"]
    grants += [f"--set=network.allow=[127.0.0.1:{other.port}]"]
    script = f"wget -qO- http://127.0.0.1:{mirror.port}/ || echo no; "
    script += f"wget -qO- http://127.0.0.1:{other.port}/ || echo no"
    digest = image_builder.build([script], *grants).stdout.strip()
    assert (mirror.clients, other.clients) == (1, 0)
    op.sh(script, "--image", digest, *grants)
    assert (mirror.clients, other.clients) == (1, 1)


def test_each_step_asks_unless_yes(image_builder):
    op = image_builder.op
    lenient = "commands={default: allow, rules: [{argv: [sh], decision: allow}]}"
    process = image_builder.begin(["touch /one", "touch /two"], "--set", lenient)
    for script, answer in ("touch /one", "approve"), ("touch /two", "deny"):
        (question,) = op.approvals()
        assert question["argv"][-1] == script
        op.cordon(answer, question["id"])
    assert process.communicate(timeout=60)[0] == b"" and process.returncode == 126
    assert len(op.events(event="exec.start")) == 1
    image_builder.assert_nothing_made()


def test_a_failed_step_makes_no_image(image_builder):
    message = image_builder.failure(["exit 3", "echo second-$((1+1))"], status=3)
    assert "step 1 failed" in message and "second-2" not in message
    result = image_builder.op.stored_result()
    assert (result["outcome"], result["exit_code"]) == ("failed", 3)
    image_builder.op.cordon("logs", "last", "--verify")


def test_stop_says_when_no_image_was_made(image_builder):
    process = image_builder.begin([], "--interactive", "--yes", "--env", "API_TOKEN=made-up-token")
    box = Sandbox(image_builder.op, process.stdout.readline().decode().strip())
    box.sh("echo $API_TOKEN > /kept")
    assert "/kept" in image_builder.op.cordon("stop", box.id, status=125).stderr


@pytest.mark.parametrize(
    "script", ["echo $API_TOKEN > /etc/conf", "echo made-up-password > /etc/conf"]
)
def test_no_secret_ends_up_in_an_image(image_builder, script):
    flags = ["--env", "API_TOKEN", "--env", "INDEX=https://me:made-up-password@index.example"]
    env = {"API_TOKEN": "made-up-token-value"}
    message = image_builder.failure([script], *flags, env=env)
    assert "/etc/conf" in message and "made-up" not in message.splitlines()[-1]
    digest = image_builder.build([script, "rm /etc/conf"], *flags, env=env).stdout.strip()
    assert "etc/conf" not in image_builder.members(digest)
    for path in (image_builder.op.state / "parts").rglob("*"):
        assert path.is_symlink() or not path.is_file() or b"made-up" not in path.read_bytes()


@pytest.mark.parametrize(
    "variable",
    [
        "AWS_SECRET_ACCESS_KEY={}",
        "HEADER=Authorization: Bearer {}",
        "FLAGS=--quiet --token={}",
        "REMOTE=https://{}@git.example/app",
        "INDEXES=https://one.example https://me:{}@two.example",
        "API_TOKEN={}\n",
    ],
)
def test_a_secret_is_found_apart_from_the_rest_of_its_variable(user, variable):
    secret = "/" * variable.startswith("AWS") + "made-up-secret-value"
    user.write("value.txt", secret)
    message = Builder(user).failure(["cp value.txt /etc/conf"], "--env", variable.format(secret))
    assert f"/etc/conf: it holds the value of {variable.split('=')[0]}" in message


def test_a_secret_in_a_files_name_is_not_printed(user):
    user.write("value.txt", "made-up-password")
    flags = ["--env", "INDEX=https://me:made-up-password@index.example"]
    message = Builder(user).failure(["touch /etc/$(cat value.txt)"], *flags)
    assert "the value of INDEX" in message and "made-up" not in message


def test_a_path_to_a_secret_is_no_secret(user):
    Builder(user).build(["echo $TLS_KEY > /etc/conf"], "--env", "TLS_KEY=/etc/absent/app.key")


@pytest.mark.parametrize("rest", ["sleep 30", "true"])
def test_growth_is_held_to_the_disk_limit(image_builder, rest):
    script = f"head -c 30000000 /dev/zero > /owned/big; {rest}"
    assert "limits.disk" in image_builder.failure([script], "--set", "limits.disk=8M", status=124)


def test_holes_count_towards_the_disk_limit(image_builder):
    assert "limits.disk" in image_builder.failure(
        ["busybox truncate -s 100M /f"], "--set", "limits.disk=8M", status=124
    )


def test_a_mount_point_that_is_a_link_is_refused(image_builder):
    assert "is a link" in image_builder.failure(["true"], "--set", "workspace.at=/bin/sh/below")


def test_an_agent_does_the_setup_while_a_person_approves(image_builder):
    op = image_builder.op
    process = image_builder.begin([], "--interactive")
    box = Sandbox(op, process.stdout.readline().decode().strip())
    request = box.begin("touch", "/by-the-agent")
    op.cordon("approve", op.approvals()[0]["id"])
    assert request.wait(60) == 0
    digest = box.stop().stdout
    assert "by-the-agent" in image_builder.members(digest.strip())
    assert process.communicate(timeout=60)[0].decode() == digest


@pytest.mark.parametrize("source", ["notes/pip.conf", "notes"])
def test_a_copy_into_setup_asks_too(user, source):
    user.write("notes/pip.conf", "[global]\n")
    process = Builder(user).begin([], "--interactive")
    box = Sandbox(user, process.stdout.readline().decode().strip())
    for answer, status in ("deny", 126), ("approve", 0):
        copy = user.popen([user.program, "cp", source, f"{box.id}:~/"])
        wait_for(lambda: box.events("file.end") or box.events("approval.ask"), "the copy")
        assert not box.events("file.end")
        user.cordon(answer, user.approvals()[0]["id"])
        assert copy.wait(60) == status
    box.stop()
    assert process.wait(60) == 0


def test_a_stop_that_cuts_a_step_short_makes_no_image(user):
    image_builder = Builder(user)
    process = image_builder.begin([], "--interactive", "--yes")
    box = Sandbox(user, process.stdout.readline().decode().strip())
    request = box.begin("sh", "-c", "touch /half; echo begun; sleep 60; touch /whole")
    assert request.stdout.readline() == b"begun\n"
    image_builder.op.cordon("stop", box.id, status=125)
    output, message = process.communicate(timeout=60)
    assert output == b"" and b"cut a step short" in message
    image_builder.assert_nothing_made()


@pytest.mark.parametrize("victim", ["build", "supervisor"])
def test_an_interrupted_setup_makes_no_image(image_builder, victim):
    process = image_builder.begin(["touch /owned/more"], "--interactive", "--yes")
    box = Sandbox(image_builder.op, process.stdout.readline().decode().strip())
    if victim == "build":
        process.kill()
    else:
        os.kill(box.supervisor(), signal.SIGINT)
    assert process.communicate(timeout=60)[0] == b""
    wait_for(lambda: box.events("run.end"), "the end")
    image_builder.op.cordon("gc")
    image_builder.assert_nothing_made()


def test_without_subordinate_ids_a_user_is_refused(user):
    flags = ["--image", store(user), "--set", "setup.steps=[[true]]", "--yes"]
    if not IS_ROOT:
        pytest.skip("needs root")
    assert "usermod --add-subuids" in user.cordon("image", "build", *flags, status=125).stderr


def test_moving_the_workspace_aside_uncovers_no_later_secret(image_builder):
    op = image_builder.op
    build = image_builder.begin([], "--interactive", "--yes", "--set", "workspace.at=/work/project")
    box = Sandbox(op, build.stdout.readline().decode().strip())
    op.sandboxes.append(box)
    box.sh("busybox mv /work /moved; mkdir -p /work/project; touch /work/project/.env", status=None)
    op.write(".env", "made-up-secret")
    assert "made-up-secret" not in box.exec("cat", "/moved/project/.env", status=None).stdout


@pytest.fixture
def setup_agent(user, providers, claude_folder):
    """Starts a build whose agent, Claude Code, asks for those steps."""
    builder = Builder(user)

    def begin(steps, *more, script="/etc/cordon-setup/step"):
        calls = [bash(f"bash {script} '{step}'") for step in steps]
        keys = {"image": {"digest": builder.base}}
        flags, env = claude(user, providers, claude_folder, calls, **keys)
        specification = user.write("../setup.md", "\ufeffInstall the greeter.\r\n")
        argv = [user.program, "image", "build", *flags, "--agent", specification, *more]
        return user.popen(argv, env=env)

    begin.builder = builder
    return begin


@pytest.mark.slow
def test_an_agent_sets_up_with_a_person_approving_each_step(user, providers, setup_agent):
    steps = {"id -u; echo hello >/greeter": "approve", "touch /planted": "deny"}
    process = setup_agent([*steps])
    for step, answer in steps.items():
        [request] = user.approvals()
        assert step in json.dumps(request)
        user.cordon(answer, request["id"])
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert "Install the greeter." in providers.calls[0].body.decode()
    approved, denied = results_shown(providers.calls[-1])
    assert approved == '"0"' and "denied" in denied
    assert set(setup_agent.builder.members(out.decode().strip())) - {"home", "tmp"} == {"greeter"}
    assert not leaks(user, providers)


@pytest.mark.slow
def test_an_agent_that_ran_no_step_makes_no_image_and_none_runs_unasked(setup_agent, providers):
    assert b"a person approves each step" in setup_agent([], "--yes").communicate(timeout=60)[1]
    assert not providers.calls
    assert b"ran no step" in setup_agent([]).communicate(timeout=120)[1]
    setup_agent.builder.assert_nothing_made()


@pytest.mark.slow
def test_a_step_with_the_wrong_token_is_not_even_put_to_a_person(setup_agent, providers):
    wrong_token = "<(sed -E 's/[0-9a-f]{16}/0000000000000000/' /etc/cordon-setup/step)"
    setup_agent(["true"], script=wrong_token).communicate(timeout=60)
    assert "Exit code 125" in results_shown(providers.calls[-1])[0]
    setup_agent.builder.assert_nothing_made()
