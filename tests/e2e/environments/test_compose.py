"""Compose files: preparing them, their locks, and running their services."""

import json
import os
import time

import pytest
from support.compose import BASE, prepare, store_base, write
from support.harness import STORED, need


def checked(op, file, *flags, **options):
    return json.loads(op.cordon("check", "--compose", file, "--json", *flags, **options).stdout)


@pytest.fixture
def runner(user):
    need("runsc", "mkfs.erofs")
    return user


def test_only_a_prepared_file_runs(user):
    digest = store_base(user, Cmd=["serve"])
    file = write(user, main={"container_name": "${NAME}", "environment": ["A=$NAME"]}, db={})
    listing = prepare(user, file, "--dry-run", status=1)
    assert (listing["state"], listing["default"]) == ("unprepared", "main")
    assert [service["name"] for service in listing["services"]] == ["main", "db"]
    assert "cordon image prepare" in user.refusal("--compose", file)

    assert {service["digest"] for service in prepare(user, file)["services"]} == {digest}
    assert os.listdir(file.parent) == [file.name]
    policy = checked(user, file, "--env", "NAME=one")
    assert policy["image"]["digest"] == policy["peers"]["db"]["image"] == digest
    assert (policy["env"]["A"], policy["self"]["aliases"]) == ("one", ["one"])
    assert (policy["tier"], policy["workspace"]["mode"]) == ("gvisor", "empty")
    assert list(checked(user, file, "--service", "db")["peers"]) == ["main"]
    assert "it has main and db" in user.refusal("--compose", file, "--service", "web")
    assert "names the image" in user.refusal("--compose", file, "--image", digest)
    assert "without --compose" in user.refusal("--service", "db")

    write(user, main={"image": "registry.example/base:2"}, db={})
    assert "is not prepared" in user.refusal("--compose", file)
    write(user, main={}, db={})
    user.cordon("image", "remove", digest)
    assert "no longer stored" in user.refusal("--compose", file)


def test_a_lock_of_a_later_version_is_refused_and_a_damaged_one_is_made_again(user):
    store_base(user)
    file = write(user, main={})
    prepare(user, file)
    (lock,) = (user.state / "compose").glob("*.json")
    lock.write_text(json.dumps(json.loads(lock.read_text()) | {"v": 2}))
    assert "newer version" in user.refusal("--compose", file)
    lock.write_text("{")
    assert "is not prepared" in user.refusal("--compose", file)
    assert prepare(user, file)["state"] == "prepared"


def test_a_lock_of_version_1_still_opens(user):
    digest = store_base(user)
    (lock,) = (STORED / "compose-v1").iterdir()
    text = lock.read_text().replace("sha256:" + "0" * 64, digest)
    user.write(user.state / "compose" / lock.name, text)
    assert checked(user, write(user, main={}))["image"]["digest"] == digest


def test_every_refusal_is_named_at_once(user):
    text = "services:\n  a:\n    image: i\n    privileged: true\n    volumes: [./data:/data]\n"
    file = user.write("task/compose.yaml", text)
    message = user.refusal("--compose", "task/compose.yaml")
    assert "task/compose.yaml:4:5: privileged: " in message
    assert "task/compose.yaml:5:15: volumes: " in message
    assert f"--mount {file.parent}/data:private grants it" in message
    user.write("task/data")
    assert f"--mount {file.parent}/data grants it" in user.refusal("--compose", file)
    answer = prepare(user, file, status=125)
    assert answer["state"] == "refused"
    assert [refusal["key"] for refusal in answer["refusals"]] == ["privileged", "volumes"]


def test_the_hosts_variables_stay_out_unless_they_are_passed(user):
    store_base(user)
    file = write(user, main={"environment": ["MADE_UP", "COPY=${MADE_UP:-none}"]})
    prepare(user, file)
    host = {"MADE_UP": "1"}
    assert checked(user, file, env=host)["env"] == {"COPY": "none", "http_proxy": ""}
    assert checked(user, file, "--env", "MADE_UP", env=host)["env"]["COPY"] == "1"


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        (".env", {}),
        ("vars", {"env_file": "vars"}),
        ("sub", {"env_file": "sub/Dockerfile"}),
        ("sub", {"build": "sub"}),
        ("Dockerfile", {"build": "."}),
    ],
)
def test_no_link_is_followed(user, name, keys):
    outside = user.write(user.top / "outside/Dockerfile", "A=made-up\n")
    file = write(user, main=keys)
    place = file.parent / name
    place.symlink_to(outside.parent if name == "sub" else outside)
    assert "no link is followed" in prepare(user, file, "--dry-run", status=125)["error"]
    place.unlink()
    user.write(place / "Dockerfile" if name == "sub" else place, "A=made-up\n")
    prepare(user, file, "--dry-run", status=1)


@pytest.mark.parametrize(
    "keeping", ["workspace.hide=[private.env]", "task.never_touch=[./task/private.env]"]
)
def test_a_file_that_the_policy_keeps_away_is_not_read(user, keeping):
    file = write(user, main={"env_file": "private.env"})
    user.write("task/private.env", "A=made-up\n")
    prepare(user, file, "--dry-run", status=1)
    refused = prepare(user, file, "--dry-run", "--set", keeping, status=125)
    assert "the policy keeps" in refused["error"]


def test_a_credential_of_the_broker_is_not_read(runner):
    store_base(runner)
    file = write(runner, main={"env_file": "key", "command": "true"})
    key = runner.write("task/key", "KEY=made-up-credential\n", 0o600)
    prepare(runner, file)
    rules = [{"method": "GET", "path": "/", "decision": "allow"}]
    service = {
        "billing": {
            "url": "https://billing.example",
            "secret": {"from_file": str(key)},
            "rules": rules,
        }
    }
    said = runner.refusal("--compose", file, "--set", f"services={json.dumps(service)}")
    assert f"reads {key}, which holds a credential" in said


def test_a_bind_of_the_workspace_puts_it_there(user):
    store_base(user)
    binding = {"volumes": [".:/code"], "command": "true"}
    file = write(user, main=binding)
    prepare(user, file, "-w", "task")
    assert checked(user, file, "-w", "task")["workspace"]["at"] == "/code"
    told = user.cordon("check", "--compose", file, "-w", "task", "--set=commands.default=deny")
    assert "without commands.rules" in told.stderr
    write(user, main={}, other=binding)
    prepare(user, file, "-w", "task")
    assert "only the sandbox has the workspace" in user.refusal("--compose", file, "-w", "task")


def test_a_context_outside_the_folder_needs_the_operators_word(user):
    user.write("Dockerfile", f"FROM {BASE}\n")
    file = write(user, main={"build": ".."})
    assert "-w DIR" in prepare(user, file, "--dry-run", status=125)["error"]
    prepare(user, file, "--dry-run", "-w", ".", status=1)


def test_odd_files_neither_hang_nor_fill_memory(user):
    file = write(user, main={"env_file": ["pipe", "large"]})
    user.folder("task/.env")
    os.mkfifo(file.parent / "pipe")
    user.write("task/large", "#" * (1 << 20) + "\n")
    pipe, large = prepare(user, file, status=125)["refusals"]
    assert "is not a file" in pipe["message"] and "larger than 1MiB" in large["message"]


@pytest.mark.slow
def test_a_service_runs_as_its_file_says(runner):
    store_base(runner, WorkingDir="/www")
    logs = runner.write(runner.top / "logs/old", "granted\n").parent
    service = {
        "command": "sh -c 'echo $$WORD > /started; sleep 300'",
        "healthcheck": {"test": "test -s /started"},
        "environment": {"WORD": "${WORD:-default}"},
        "working_dir": "/app",
        "volumes": [f"{logs}:/logs", "/data/new", "/www", "/tmp/new"],
    }
    file, grant = write(runner, client=service), ["--mount", f"{logs}:private"]
    prepare(runner, file, *grant)
    script = "test -s /www/index.html; id -u; pwd; cat /started /logs/old; "
    script += f"touch /logs/new /data/new/a /tmp/new/a; test ! -e {logs}"
    assert runner.sh(script, "--compose", file, *grant).stdout == "0\n/app\ndefault\ngranted\n"
    assert os.listdir(logs) == ["old"]


@pytest.mark.extended
def test_the_other_services_are_peers(runner):
    store_base(runner)
    web = {
        "command": "httpd -f -p 80 -h /www",
        "healthcheck": {"test": "wget -qO- localhost", "interval": "1s", "timeout": "9s"},
    }
    seed = {
        "command": "wget -qO /out/page web",
        "volumes": ["/out"],
        "depends_on": {"web": {"condition": "service_healthy"}},
    }
    file = write(
        runner,
        {"networks": {"back": {"internal": True}}},
        main={
            "command": "sleep 300",
            "depends_on": {"seed": {"condition": "service_completed_successfully"}},
        },
        web=web | {"networks": {"default": {"aliases": ["shop.example"]}}},
        seed=seed,
        apart=web | {"networks": ["back"]},
    )
    prepare(runner, file)
    script = "wget -qO- web shop.example; ! wget -qO- apart"
    assert runner.sh(script, "--compose", file).stdout == "served\nserved\n"


@pytest.mark.extended
def test_a_build_is_locked_to_its_sources(runner):
    runner.need_subordinate_ids()
    need("buildah")
    store_base(runner)
    recipe = f"FROM {BASE}\nARG WORD\nCOPY data /data\nRUN echo $WORD >> /data\n"
    runner.write("task/Dockerfile", recipe)
    runner.write("task/.dockerignore", "*.log\n")
    data = runner.write("task/data", "one\n")
    service = {"image": "$TAG", "build": {"args": ["WORD"]}, "command": "sleep 300"}
    file, word = write(runner, main=service), ["--env", "WORD=built"]
    command = [runner.program, "image", "prepare", file, "--yes", *word]
    outputs = [process.communicate() for process in [runner.popen(command) for _ in range(2)]]
    assert outputs[0][0] == outputs[1][0] and b"sha256:" in outputs[0][0], outputs
    assert sum(b"building main" in stderr for _, stderr in outputs) == 1
    assert runner.run("--compose", file, *word, "cat", "/data").stdout == "one\nbuilt\n"
    assert "is not prepared" in runner.refusal("--compose", file, "--env", "WORD=other")

    def is_prepared():
        return prepare(runner, file, "--dry-run", *word, status=None)["state"] == "prepared"

    # Only files that have been still for two seconds are known by their stat data.
    time.sleep(max(0, data.stat().st_ctime + 2.5 - time.time()))
    runner.write("task/new.log")
    assert checked(runner, file, *word, "--env", "TAG=another") and is_prepared()
    assert list((runner.state / "compose/seen").iterdir())
    before = data.stat()
    data.write_text("two\n")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in runner.refusal("--compose", file, *word)
    data.write_text("one\n")
    assert is_prepared()
    for name in ("extra", "Dockerfile"):
        runner.write(f"task/{name}", recipe + "RUN echo more > /data; echo progress\n")
        assert not is_prepared()
        (file.parent / "extra").unlink(missing_ok=True)

    dockerfile = file.parent / "Dockerfile"
    prepare(runner, dockerfile)
    assert runner.run("--compose", dockerfile, "cat", "/data").stdout == "more\n"
    runner.write(dockerfile, f"FROM {BASE}\nRUN exit 3\n")
    answer = prepare(runner, dockerfile, status=3)
    assert answer["state"] == "failed" and "a RUN failed" in answer["error"]
    assert "is not prepared" in runner.refusal("--compose", dockerfile)
