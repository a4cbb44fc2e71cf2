"""What is special to docker:NAME, on an engine of the tests' own."""

import json
import os
import shutil
import signal

import pytest
from support.harness import PATH, PYTHON, need, wait_for
from support.images import Layout, config_of, entry, imported, store, stored_folder, system, tar_of
from support.terminal import Terminal

pytestmark = pytest.mark.slow
# Passes every call on, less one argument of `run`, as an engine that ignores a setting would.
DROPPING_CLIENT = """#!{python}
import os, sys
words = [word for word in sys.argv[1:] if not word.startswith({dropped!r})]
os.execv({docker!r}, ["docker", *words[:1], *({added!r} if words[0] == "run" else []), *words[1:]])
"""


@pytest.fixture
def op(user, builder):
    return builder.equip(user, "docker:runc")


@pytest.fixture
def engine(op, builder):
    yield builder.engine
    op.close()
    assert builder.engine.docker("ps", "-aq", "--filter", "name=cordon-") == ""


def test_the_container_is_locked_down(op, engine):
    box = op.sandbox("--memory", "64M", "--pids", "50", "--cpus", "0.5")
    (found,) = json.loads(engine.docker("inspect", f"cordon-{box.id}"))
    host = found["HostConfig"]
    assert (host["NetworkMode"], host["LogConfig"]["Type"]) == ("none", "none")
    assert (host["Memory"] >> 20, host["PidsLimit"], host["NanoCpus"]) == (80, 54, 500_000_000)
    assert not [mount for mount in found["Mounts"] if mount["RW"]]
    status = box.sh("grep -E 'CapBnd|NoNewPrivs' /proc/self/status; touch /x 2>&1 || id -u").stdout
    assert "CapBnd:\t0000000000000000\nNoNewPrivs:\t1" in status and "Read-only" in status
    assert status.split()[-1] == str(op.uid)
    assert box.events()[0]["protections"]["container"]["id"] == found["Id"]


@pytest.mark.parametrize(
    ("dropped", "added", "named"),
    [
        ("--network", [], "network"),
        ("--read-only", [], "read-only root"),
        ("--cap-drop", [], "capabilities"),
        ("--security-opt", [], "no-new-privileges"),
        ("--log-driver", [], "logging"),
        ("--memory", [], "limits.memory"),
        ("--pids-limit", [], "limits.pids"),
        ("--cpus", [], "limits.cpus"),
        ("--no-healthcheck", ["--health-cmd=true"], "health check"),
        ("nothing", ["--volume=/data"], "mounts"),
        ("nothing", ["--device=/dev/zero:/dev/other"], "devices"),
    ],
)
def test_settings_are_read_back(op, engine, dropped, added, named):
    script = DROPPING_CLIENT.format(
        python=PYTHON, docker=shutil.which("docker", path=PATH), dropped=dropped, added=added
    )
    client = op.write(op.top / "bin/docker", script, 0o755)
    assert f"({named})" in op.refusal(env={"PATH": f"{client.parent}:{PATH}"})


def test_a_runtime_counts_by_the_kernel_inside(op, engine):
    need("runsc")
    for name in ["runc", "gvisor-by-name"]:
        refusal = op.refusal("--runtime", f"docker:{name}", "--trust", "generated")
        assert "gives the container tier" in refusal and "reviewed --tier container" in refusal
    assert "gives the gvisor tier" in op.refusal("--runtime", "docker:runsc", "--tier", "microvm")
    done = op.sh("uname -r; echo new > file", "--runtime", "docker:runsc")
    assert done.stdout.strip() != os.uname().release
    assert op.events()[0]["tier"] == "gvisor"
    assert op.read("file") == "new\n"


def test_a_kernel_of_its_own_limits_processes_whatever_the_runtime_is_called(op, engine):
    need("runsc")
    done = op.run("--runtime", "docker:plain", "--pids", "50", "--", "bash", "-c", "ulimit -u")
    assert done.stdout == "53\n"
    assert op.events()[0]["protections"]["limits_by"]["pids"] == "rlimit"


@pytest.mark.extended
def test_under_gvisor_a_failure_is_put_down_to_a_limit_only_if_one_was_reached(op, engine):
    need("runsc")
    flags = ["--runtime", "docker:runsc", "--memory", "128M"]
    assert op.run(*flags, "false", status=1).stderr == ""
    # The host's kernel kills now all of gVisor, and now only this process.
    for _ in range(4):
        done = op.result(*flags, "--", "perl", "-e", 'push @a, "a" x 1e6 while 1')
        assert (done["outcome"], done["limit"]) == ("limit", "memory")


def test_a_runtime_that_is_not_registered_is_refused(op, engine):
    refusal = op.refusal("--runtime", "docker:kata")
    assert "no runtime named 'kata'" in refusal and "docker:runc" in refusal
    assert op.stored_result()["cleanup"] == "complete"


def test_an_engine_that_is_absent_or_remote_is_refused(op):
    assert "Cannot connect" in op.refusal(env={"DOCKER_HOST": f"unix://{op.top}/none.sock"})
    assert op.stored_result()["cleanup"] == "complete"
    assert "on this host" in op.refusal(env={"DOCKER_HOST": "tcp://127.0.0.1:9"})
    assert "on this host" in op.refusal(env={"CONTAINER_HOST": "tcp://127.0.0.1:9"})


def test_no_image_goes_to_an_engine_that_a_context_names_elsewhere(op, serve):
    reached = []
    address = f"tcp://127.0.0.1:{serve(reached.append).port}"
    env = {"DOCKER_CONFIG": op.folder(op.top / "client")}
    op.call(["docker", "context", "create", "far", "--docker", f"host={address}"], env=env)
    layout = Layout(op)
    digest = imported(op, layout.publish(layout.image(tar_of(system()))))
    env |= {"DOCKER_HOST": "", "DOCKER_CONTEXT": "far"}
    assert "on this host" in op.refusal("--image", digest, env=env)
    assert not reached


def test_removing_the_container_ends_the_run_as_an_error(op, engine):
    process = op.start("echo ready; sleep 300")
    engine.docker("rm", "-f", f"cordon-{op.events()[0]['run']}")
    assert process.wait(60) == 125
    assert (op.stored_result()["outcome"], op.stored_result()["cleanup"]) == ("error", "complete")


def test_gc_removes_the_container_of_a_killed_run(op, engine):
    box = op.sandbox()
    os.kill(box.supervisor(), signal.SIGKILL)
    assert engine.docker("ps", "-aq", "--filter", f"name={box.id}")
    elsewhere = {"DOCKER_HOST": f"unix://{op.top}/none.sock"}
    wait_for(lambda: json.loads(op.cordon("gc", "--json", env=elsewhere).stdout)["cleaned"])
    assert not engine.docker("ps", "-aq", "--filter", f"name={box.id}")


def test_gc_asks_the_context_that_the_run_had(op, engine):
    env = {"DOCKER_CONFIG": op.folder(op.top / "client"), "DOCKER_HOST": ""}
    for name, socket in {"first": engine.socket, "second": op.top / "none.sock"}.items():
        op.call(["docker", "context", "create", name, "--docker", f"host=unix://{socket}"], env=env)
    op.write(op.top / "client/config.json", '{"currentContext": "first"}')
    box = op.sandbox(env=env)
    os.kill(box.supervisor(), signal.SIGKILL)
    op.write(op.top / "client/config.json", '{"currentContext": "second"}')
    wait_for(lambda: json.loads(op.cordon("gc", "--json", env=env).stdout)["cleaned"])
    assert not engine.docker("ps", "-aq", "--filter", f"name={box.id}")


def test_an_image_brings_no_volume_and_is_given_again_if_the_engine_lost_it(op, engine):
    layout = Layout(op)
    tar, more = tar_of(system()), {"Volumes": {"/data": {}}, "Healthcheck": {"Test": ["CMD", "ls"]}}
    config = config_of([tar]) | {"config": more}
    digest = imported(op, layout.publish(layout.image(tar, config=config)))
    for _ in range(2):
        assert op.run("--image", digest, "cat", "/etc/marker").stdout == "from the image\n"
        engine.docker("rmi", (stored_folder(op, digest) / "engine-id").read_text())


def test_an_image_of_several_layers_is_given_as_one_tree(op, engine):
    digest = store(
        op, system(entry("a/gone"), entry("a/kept")), [entry("a/.wh.gone"), entry("a/new")]
    )
    assert op.run("--image", digest, "ls", "/a").stdout == "kept\nnew\n"


def test_the_clients_proxy_password_stays_outside(op, engine):
    proxies = {"proxies": {"default": {"httpProxy": "http://me:made-up@proxy.example"}}}
    config = op.write(op.top / "client/config.json", json.dumps(proxies))
    box = op.sandbox(env={"DOCKER_CONFIG": config.parent})
    assert "made-up" not in engine.docker("inspect", f"cordon-{box.id}")


@pytest.mark.extended
def test_doctor_tries_each_runtime_and_leaves_no_image(op, engine):
    need("runsc")
    before = engine.docker("images", "-aq")
    trials = json.loads(op.cordon("doctor", "--json", status=None).stdout)["runtimes"]
    tiers = {trial["name"]: trial["tier"] for trial in trials if trial["works"]}
    assert tiers.items() >= {"docker:gvisor-by-name": "container", "docker:runsc": "gvisor"}.items()
    assert engine.docker("images", "-aq") == before


def test_doctor_says_to_start_an_engine_that_is_down(op):
    env = {"DOCKER_HOST": f"unix://{op.top}/none.sock"}
    said = op.cordon("doctor", "--runtime", "docker:runc", env=env, status=1).stdout
    assert "start the engine" in said and "install Docker" not in said


def test_doctor_passes_cordons_own_container_and_no_other_part_of_the_state(op, engine):
    box = op.sandbox("--mount", op.folder(op.top / "data"))
    assert op.cordon("doctor", "--container", f"cordon-{box.id}").stdout == "no weakness found\n"
    for bind in [f"{op.run_folder()}:/x:ro", f"{op.run_folder()}/guest/id:/x"]:
        name = engine.create("--volume", bind)
        assert "credentials" in op.cordon("doctor", "--container", name, status=1).stdout


def test_a_terminal_is_told_of_the_first_import(op, engine):
    layout = Layout(op)
    digest = imported(op, layout.publish(layout.image(tar_of(system()))))
    terminal = Terminal(op, op.program, "run", "--image", digest, "true")
    terminal.expect("giving the image")
    assert terminal.finish() == 0
