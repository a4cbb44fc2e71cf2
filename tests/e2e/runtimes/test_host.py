"""`host`: the boundary on another machine, over a real sshd. `make test-tiers` has the rest."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from support import images
from support import scripted_frames as frames
from support.false_host import false_host
from support.faulty import make_faulty
from support.harness import marker, network, sleepers, wait_for
from support.remote import UID, make_key, running_host
from support.remote_runs import RUNTIMES, changes, choose, small_image
from support.servers import echo

extended = pytest.mark.extended
WANTS_AGAIN = """
greet(); receive()
for _ in range(2):
    send(WANT, message(0))
    while receive()[0] != SENT: pass
"""


@pytest.fixture
def op(on_host):
    return on_host


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_work_goes_there_and_its_changes_come_back(op, lab, serve, runtime):
    choose(op, runtime)
    op.write("file", "old\n")
    op.write(".env", "KEY=made-up-secret")
    op.write(op.top / "data/table", "mounted\n")
    op.write(op.top / "data/.env", "KEY=made-up-secret")
    port = serve(echo).port
    flags = [
        "--synced",
        "--mount",
        f"{op.top}/data:{op.folder('data')}",
        *network(allow=[f"localhost:{port}"]),
    ]
    box = op.sandbox(*flags)
    script = f"cat file data/table; echo new >file; echo sent | nc localhost {port}"
    assert box.sh(script).stdout == "old\nmounted\nsent\n"
    assert op.read("file") == "new\n"
    assert lab.processes() and not lab.files_with("made-up-secret")
    assert "(on lab)" in op.cordon("ps").stdout
    assert "(for another machine)" in lab.sh("cordon ps").stdout
    box.stop()
    assert not [path for path in lab.leftovers() if isinstance(path, Path)]
    start = box.events("run.start")[0]
    about = start["protections"]["host"]
    assert (start["host"], start["runtime"]) == ("lab", runtime)
    assert (about["name"], about["boundary"], about["uid"]) == ("lab", "the host's word", UID)


@pytest.mark.parametrize("account", ["worker", "root"])
@pytest.mark.parametrize("runtime", ["native", "runsc"])
def test_either_kind_of_root_for_either_kind_of_account(op, lab, runtime, account):
    lab.introduce(op, account=account)
    flags = ["--runtime", runtime, "--staged"]
    done = op.result(*flags, "--", "sh", "-ec", "echo >made; ! touch /made")
    assert (done["outcome"], changes(done)) == ("ok", {"made": "added"})
    assert op.events()[0]["protections"]["host"]["uid"] != 0
    script = "touch /made; id -u"
    assert op.sh(script, *flags, "--writable-root", "--user", "root").stdout == "0\n"


def test_a_mount_in_the_workspace_with_a_writable_root_on_gvisor(op):
    op.write(op.top / "data/table", "mounted\n")
    flags = [
        "--runtime",
        "runsc",
        "--writable-root",
        "--mount",
        f"{op.top}/data:{op.folder('data')}",
    ]
    for policy in op.base_policy, {"image": op.base_policy["image"]}:
        op.use_policy(policy)
        assert op.sh("cat data/table; ! touch data/new", *flags).stdout == "mounted\n"


def test_an_image_is_sent_once_even_to_runs_that_start_together(op, lab):
    image = small_image(op, images.entry("bulk", os.urandom(8 << 20)))
    argv = [op.program, "run", "--staged", "--image", image, "true"]
    assert [run.wait() for run in [op.popen(argv) for _ in range(3)]] == [0] * 3
    assert 8 << 20 < lab.link.sent < 16 << 20
    lab.link.mend()
    op.call(argv)
    assert lab.link.sent < 100_000


def test_only_the_layers_that_the_host_lacks_are_sent(op, lab):
    base = images.system(images.entry("bulk", os.urandom(4 << 20)))
    op.run("--image", images.store(op, base), "true")
    lab.link.mend()
    derived = images.store(op, base, [images.entry("more", "added")])
    assert op.run("--image", derived, "cat", "/more").stdout == "added"
    assert lab.link.sent < 100_000


def test_a_missing_runtime_is_refused_before_the_image_is_sent(op, lab):
    image = small_image(op, images.entry("new", os.urandom(16)))
    with lab.answering_with("#!/bin/sh\nPATH=/usr/local/bin exec cordon serve"):
        assert "runsc is not installed there" in op.refusal("--tier", "gvisor", "--image", image)
    assert lab.link.sent < 100_000


def test_an_image_that_was_changed_there_is_refused(op, lab):
    image = small_image(op, images.entry("own", os.urandom(16).hex()))
    op.run("--image", image, "true")
    (own,) = lab.state.glob("parts/*/*/root/own")
    own.write_text("changed")
    assert "cannot use the host lab: " in op.refusal("--image", image)
    lab.sh(f"cordon image remove {image}")
    op.run("--image", image, "true")


@pytest.mark.parametrize("known", ["none", "another"])
def test_only_a_known_host_key_will_do(op, lab, known):
    lax = "StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nLogLevel QUIET"
    lab.introduce(op, lax, host_key=make_key(op.top / "another_key"))
    if known == "none":
        op.write(op.home / ".ssh/known_hosts")
    before = op.read(op.home / ".ssh/known_hosts")
    assert {"none": "run `ssh lab` once", "another": "another machine"}[known] in op.refusal()
    assert op.read(op.home / ".ssh/known_hosts") == before


def test_the_operators_settings_lend_the_host_nothing(op, lab):
    agent = op.top / "agent.sock"
    op.popen(["ssh-agent", "-D", "-a", agent])
    wait_for(agent.exists, "ssh-agent")
    generous = f"""ForwardAgent yes\nSendEnv *\nRemoteForward /tmp/way-back {agent}
        PermitLocalCommand yes\nLocalCommand touch {op.top}/ran\nRequestTTY force
        StdinNull yes\nSessionType none\nForkAfterAuthentication yes\nLogLevel QUIET
        RemoteCommand false\nControlMaster auto\nControlPath {op.top}/shared"""
    lab.introduce(op, generous)
    env = {"SSH_AUTH_SOCK": agent, "SOME_TOKEN": "made-up-token"}
    with lab.answering_with("#!/bin/sh\nenv >~/variables; exec cordon serve"):
        op.sandbox(env=env).exec("true")
    seen = (lab.home / "variables").read_text()
    assert "SSH_CONNECTION" in seen and "made-up" not in seen
    assert not list((lab.top / "tmp").iterdir())
    assert not op.exists(op.top / "ran") and not op.exists(op.top / "shared")


def test_nothing_on_the_operators_path_is_run_for_ssh(op, lab):
    for name in "ssh", "helper":
        op.write(f"tools/{name}", f"#!/bin/sh\ntouch {op.top}/ran", 0o755)
    env = {"PATH": f"{op.workspace}/tools:{op.env['PATH']}"}
    op.run("true", env=env)
    op.cordon("spec", env=env, status=1)
    lab.introduce(op, "ProxyCommand sh -c 'helper; exec busybox nc %h %p'")
    op.run("true", env=env)
    assert not op.exists(op.top / "ran")


def test_a_login_that_hangs_can_be_stopped_and_leaves_no_proxy(op, lab):
    seconds = marker()
    lab.introduce(op, f"ProxyCommand sleep {seconds}")
    run = op.popen([op.program, "run", "true"])
    wait_for(lambda: sleepers(seconds), "the proxy")
    run.terminate()
    assert run.wait(15) == 125
    wait_for(lambda: not sleepers(seconds), "the proxy to end", 5)


def test_the_brokers_credential_stays_here(op, lab, serve):
    def answer(connection):
        seen.append(connection.recv(65536))
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    seen, key = [], "sk-ant-made-up-0123456789abcdef"
    model = {"provider": "anthropic", "endpoint": f"http://127.0.0.1:{serve(answer).port}"}
    script = """wget -Y off -qO- --header 'Content-Type: application/json' \
        --post-data '{"model":"m"}' $ANTHROPIC_BASE_URL/v1/messages"""
    with lab.answering_with("#!/bin/sh\ntee ~/all | cordon serve"):
        op.sh(script, "--set", f"model={json.dumps(model)}", env={"ANTHROPIC_API_KEY": key})
    assert key.encode() in seen[0]
    assert lab.files_with("ANTHROPIC_BASE_URL") and not lab.files_with(key)


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("#!/bin/sh\nPATH=/bin; cordon serve", "install cordon 0.1.0 there"),
        ("#!/bin/sh\necho Welcome to the lab; exec cordon serve", "must print nothing"),
        (false_host("receive(); send(HELLO, message(1, 3, text='9.9'))"), "has cordon 9.9"),
        (false_host("greet(); send(REFUSAL, message(text='\\x1b[2Jno'))"), "[2Jno"),
        (false_host("greet(); receive(); send(ANSWER, b'[]')"), "its answer is malformed"),
        (false_host("greet(); receive(); send(WANT, message(1)); receive()"), "out of order"),
        (false_host("greet(); receive(); send(WANT, message(2**40)); receive()"), "out of order"),
        (false_host(WANTS_AGAIN), "out of order"),
        (false_host("greet(); receive(); send(ANSWER, b'{}' + b' ' * 2**19)"), "not cordon's"),
        (
            false_host(
                "greet(); receive(); near[1].write(frame(ANSWER, b'{}') + b'more'); receive()"
            ),
            "more than its answer",
        ),
    ],
    ids=[
        "absent",
        "talks",
        "version",
        "escapes",
        "list",
        "unneeded",
        "unknown",
        "twice",
        "large",
        "more",
    ],
)
def test_a_host_that_misbehaves_refuses_the_launch(op, lab, script, advice):
    with lab.answering_with(script):
        refusal = op.refusal()
    assert advice in refusal and "cannot use the host lab: " in refusal and "\x1b" not in refusal


def test_a_host_that_stops_reading_does_not_keep_off_a_stop(op, lab):
    image = small_image(op, images.entry("bulk", os.urandom(24 << 20)))
    script = """
        import select
        greet(); receive(); send(WANT, message(0)); receive()
        waiting = select.poll(); waiting.register(1, 0); waiting.poll(60000)"""
    with lab.answering_with(false_host(script)):
        run = op.popen([op.program, "run", "--image", image, "true"])
        wait_for(lambda: lab.link.sent > 1 << 20, "the image")
        run.terminate()
        assert run.wait(15) == 125


@extended
@pytest.mark.parametrize("task", ["run", "spec"])
def test_a_host_that_stalls_is_given_up(op, lab, task):
    image = small_image(op, images.entry("bulk", os.urandom(24 << 20)))
    wants = "send(WANT, message(0)); receive()" if task == "run" else ""
    script = f"""
        import select
        greet(); receive(); {wants}
        waiting = select.poll(); waiting.register(1, 0); waiting.poll(100000)"""
    with lab.answering_with(false_host(script)):
        if task == "run":
            assert "took nothing for 60 seconds" in op.refusal("--image", image, timeout=90)
        else:
            op.cordon("spec", status=1, timeout=60)


@pytest.mark.parametrize(("status", "notice"), [(3, "could not remove"), (1, "did not confirm")])
def test_the_result_says_if_the_host_may_have_kept_something(op, lab, status, notice):
    assert op.result("true")["notices"] == []
    with lab.answering_with(f"#!/bin/sh\ncordon serve; exit {status}"):
        assert notice in op.result("true")["notices"][0]


def test_the_host_cannot_write_the_record(op, lab):
    forged = {"container": {"tier": "microvm"}, "attestation": {}, "landlock": "x" * 1000}
    forged["host"] = {"name": "other", "boundary": "proven", "kernel": {"deep": 1}}
    with lab.answering_with(false_host(f"relay(lambda answer: answer | {forged})")):
        op.run("true")
    start = op.events()[0]
    protections = start["protections"]
    assert start["tier"] == "container" and not {"container", "attestation"} & set(protections)
    assert protections["landlock"] is None
    assert protections["host"] == {"name": "lab", "boundary": "the host's word", "kernel": None}


def test_a_login_that_sshd_turns_away_for_now_is_tried_again(op, lab):
    first = op.top / "first"
    proxy = f"sh -c 'mkdir {first} 2>/dev/null || exec busybox nc %h %p'"
    lab.introduce(op, f"ProxyCommand {proxy}")
    op.run("true")
    assert first.exists()


@pytest.mark.parametrize("runtime", ["native", "runsc"])
def test_the_host_enforces_the_limits(op, runtime):
    def limit(script, *flags):
        return op.result("--runtime", runtime, *flags, "--", "sh", "-c", script)["limit"]

    assert limit("dd if=/dev/zero of=/dev/null bs=300M count=1", "--memory", "64MiB") == "memory"
    # The supervisor never sees this file, so only the host can count it.
    filling = "dd if=/dev/urandom of=/bulk bs=1M count=8; sleep 60"
    assert (
        limit(filling, "--set", "limits.disk=2MiB", "--writable-root", "--user", "root") == "disk"
    )


def test_space_that_others_free_there_hides_no_growth(op, lab):
    ballast = lab.home / "ballast"
    ballast.write_bytes(b"x" * (64 << 20))
    script = "echo ready; sleep 0.5; head -c 8000000 /dev/zero >/bulk; sleep 3"
    run = op.start(script, "--set", "limits.disk=2MiB", "--writable-root", "--user", "root")
    os.kill(server := lab.server(), signal.SIGSTOP)
    time.sleep(1)  # The host then sees both changes at once.
    ballast.unlink()
    os.kill(server, signal.SIGCONT)
    assert run.wait(60) == 124


def test_without_cgroups_there_a_stated_limit_refuses(op, lab):
    with lab.without_cgroups():
        assert "limits.memory cannot be enforced" in op.refusal("--memory", "4GiB")
        op.run("true")
        assert op.events()[0]["protections"]["limits_by"]["memory"] == "watchdog"


def test_without_cgroups_there_a_watchdog_keeps_to_the_default_limit(op, lab):
    """The job's limit is lowered on its way, since the default is 4 GiB."""
    lowering = """
        real = subprocess.Popen(["cordon", "serve"], stdin=subprocess.PIPE, bufsize=0)
        send(*receive(), (None, real.stdin))
        while data := near[0].read(65536):
            real.stdin.write(data.replace(struct.pack("=Q", 4 << 30), struct.pack("=Q", 32 << 20)))
        real.stdin.close(); sys.exit(real.wait())"""
    hog = "dd if=/dev/zero bs=100M count=1 | sleep 20"
    with lab.without_cgroups(), lab.answering_with(false_host(lowering)):
        done = op.result("--", "sh", "-c", hog)
    assert done["limit"] == "memory", done["reason"]


def test_the_host_holds_the_work_at_a_limit_while_the_supervisor_is_stopped(op, lab):
    script = """echo ready; sleep 1
        for i in $(seq 40); do head -c 1000000 /dev/zero >$i; sleep 0.05; done"""
    run = op.start(script, "--staged", "--set", "limits.disk=2MiB")
    run.send_signal(signal.SIGSTOP)
    time.sleep(4)  # Long enough for all forty.
    written = len(list(lab.state.glob("runs/*/guest/root/0/*")))
    run.send_signal(signal.SIGCONT)
    assert 2 < written < 20 and run.wait(30) == 124


@pytest.mark.slow
def test_a_guest_cannot_speak_for_its_host(op):
    out_of_memory = frames.send(frames.note(frames.HOST_STATE, 1, stream=0))
    scripts = [images.folder("opt"), images.folder("opt/scripts")]
    image = small_image(op, *scripts, images.entry("opt/scripts/command", out_of_memory))
    make_faulty(op, "cordon-init")
    with running_host(op.program) as faulty:
        faulty.introduce(op)
        assert (
            "not its to send" in op.result("--image", image, "--timeout", "20s", "true")["reason"]
        )
    op.use_policy({"image": {"digest": image}})
    assert "out of order" in op.result("--timeout", "20s", "true")["reason"]


def test_peers_run_there_too(op, lab):
    peer = {"image": op.base_policy["image"]["digest"], "writable": False, "user": "sandbox"}
    peer |= {"argv": ["httpd", "-f", "-p", "80", "-h", "/etc"], "ready": ["nc", "localhost", "80"]}
    box = op.sandbox("--set", f"peers.web={json.dumps(peer)}")
    assert box.sh("wget -Y off -qO- http://web/hostname").stdout == "web\n"
    assert lab.sh("cordon ps").stdout.count("another machine") == 2


@extended
def test_a_batch_is_sized_by_the_host(op, lab):
    tasks = op.write(
        op.top / "tasks", "".join(f'{{"id": "t{n}", "argv": ["true"]}}\n' for n in range(4))
    )
    task = {"must_touch": ["nothing"], "never_touch": ["anything"]}
    op.use_policy(op.base_policy | {"task": task, "limits": {"timeout": "1m"}})
    change = "relay(lambda answer: answer | {'processors': 3} if 'memory' in answer else answer)"
    with lab.answering_with(false_host(change)):
        done = op.cordon("batch", "--trust", "reviewed", "--memory", "64MiB", tasks, timeout=300)
    assert "4 tasks, 3 at a time" in done.stderr and "fit in lab's memory" in done.stderr
    boast = "relay(lambda answer: answer | {'memory': 2**60} if 'memory' in answer else answer)"
    with lab.answering_with(false_host(boast)):
        done = op.cordon("batch", "--trust", "reviewed", "--memory", "64MiB", tasks, timeout=300)
    assert int(done.stderr.split("at a time; ")[1].split()[0]) < 10**6


@pytest.mark.parametrize("runtime", ["native", pytest.param("runsc", marks=extended)])
def test_verify_tries_both_machines(op, lab, runtime):
    choose(op, runtime)
    evidence = json.loads(op.cordon("verify", "--json", timeout=300).stdout)
    results = {probe["name"]: probe["result"] for probe in evidence["probes"]}
    assert results["read-outside"] == results["host:read-outside"] == "blocked"
    spec = op.cordon("spec", status=None).stdout
    assert "is that host's word" in spec and "It passed at" in spec
    elsewhere = op.cordon("spec", "--host", "worker@lab", status=None).stdout
    assert "it was for another host" in elsewhere
    changed = false_host("relay(lambda answer: answer | {'fingerprint': 'another kernel'})")
    with lab.answering_with(changed):
        assert "is stale" in op.cordon("spec", status=None).stdout


@extended
@pytest.mark.parametrize(
    ("probes", "status"),
    [([{"name": "mount", "result": "reached"}], 1), ([{"result": "blocked"}], 1), ([], 125)],
)
def test_a_dry_run_that_fails_there_fails_here(op, lab, probes, status):
    change = f"relay(lambda answer: answer | {{'probes': {probes}}})"
    with lab.answering_with(false_host(change)):
        op.cordon("verify", status=status, timeout=300)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host=-oProxyCommand=x"], "a host is [USER@]HOST"),
        (["--host", "a;b"], "a host is [USER@]HOST"),
        (["--host", "me@-x"], "a host is [USER@]HOST"),
        (["--host", "lab:22"], "ssh://[USER@]HOST:PORT"),
        (["--host", "lab"], "a sandbox on another machine needs an image"),
        (["--host", "lab", "--direct"], "cannot be direct"),
        (["--host", "lab", "--runtime", "docker:runc"], "cannot go with `host`"),
    ],
)
def test_what_cannot_go_with_a_host(user, flags, message):
    assert message in user.refusal(*flags)
