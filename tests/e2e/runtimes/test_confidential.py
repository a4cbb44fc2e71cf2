"""The confidential tier, over a real sshd. The processor is a stand-in, with a chain of our own."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import images, snp
from support.false_host import false_host
from support.harness import need, wait_for
from support.remote import UID, make_key, running_host

SECRET = "a patient's name"
RECORDER = "#!/bin/sh\ntee ~/all | cordon serve"


@pytest.fixture(scope="module")
def guest(program_with_static_init):
    need("runsc")

    def add_processor(host, stack):
        host.chip = snp.Chip()
        host.configfs = stack.enter_context(snp.Configfs(host.top / "kernel/config", host.chip))

    with running_host(program_with_static_init, add_processor) as host:
        yield host


@pytest.fixture
def op(guest, user):
    guest.configfs.answer = guest.chip.report
    guest.configfs.set(provider=b"sev_guest\n")
    user.write("record", SECRET)
    user.use_policy(
        {
            "host": guest.introduce(user),
            "trust": "regulated",
            "attestation": guest.chip.policy(user.top / "roots.pem"),
            "image": {"digest": images.store(user)},
        }
    )
    return user


def refusal(op, guest):
    """The host has by then got only the greeting and the challenge."""
    with guest.answering_with(RECORDER):
        message = op.refusal("--env", f"NAME={SECRET}")
    assert (guest.home / "all").stat().st_size < 128
    assert not (op.run_folder() / "attestation.json").exists()
    return message


def test_a_guest_that_proves_itself_gets_the_work_and_keeps_it_in_memory(op, guest):
    box = op.sandbox("--trust", "regulated")
    assert box.sh("cat record; echo >new").stdout == SECRET
    holders = guest.files_with(SECRET)
    assert holders and all(f"/dev/shm/cordon-{UID}/".encode() in path for path in holders)
    box.stop()
    assert not guest.files_with(SECRET) and not list(guest.state.glob("images/*"))
    start = box.events("run.start")[0]
    assert (start["tier"], start["runtime"]) == ("confidential", "runsc")
    assert start["protections"]["attestation"]["measurement"] == snp.MEASUREMENT
    stored = op.run_folder() / "attestation.json"
    assert json.loads(stored.read_text())["host_key"] == guest.host_key
    assert "Accepted as a saved report" in op.cordon("attest", "--report", stored).stdout


def test_a_replayed_report_is_refused(op, guest):
    op.run("true")
    old = guest.chip.report(guest.configfs.asked[-1])
    guest.configfs.answer = lambda _: old
    assert "challenge" in refusal(op, guest)


def test_a_report_for_another_hosts_key_is_refused(op, guest):
    """As when a machine in the middle passes the challenge on to a real guest."""
    public = guest.top / "ssh/ssh_host_ed25519_key.pub"
    public.write_text(make_key(op.top / "another_key"))
    try:
        assert "challenge" in refusal(op, guest)
    finally:
        public.write_text(guest.host_key)


@pytest.mark.parametrize("check", ["debug", "min_tcb", "measurement", "chain", "hardware"])
def test_each_check_refuses_the_launch_by_name(op, guest, check):
    fields = {"debug": {"policy": snp.POLICY | snp.DEBUG}, "measurement": {"measurement": b"x"}}
    guest.configfs.answer = lambda data: guest.chip.report(data, **fields.get(check, {}))
    if check == "min_tcb":
        op.base_policy["attestation"]["min_tcb"] = snp.TCB | {"snp": snp.TCB["snp"] + 1}
        op.use_policy(op.base_policy)
    if check == "chain":
        (op.top / "roots.pem").write_bytes(snp.Maker("another").roots)
    if check == "hardware":
        guest.configfs.set(provider=b"tdx_guest\n")
    message = refusal(op, guest)
    assert check in message and ("TDX" in message) == (check == "hardware")


@pytest.mark.parametrize("command", ["spec", "verify"])
def test_no_other_command_sends_more_to_a_guest_that_fails(op, guest, command):
    guest.configfs.answer = lambda data: guest.chip.report(data, measurement=b"x")
    with guest.answering_with(RECORDER):
        assert op.cordon(command, status=None).returncode
    assert (guest.home / "all").stat().st_size < 128


def test_a_malformed_answer_is_refused(op, guest):
    with guest.answering_with(false_host("greet(); receive(); send(EVIDENCE, b'sev_guest')")):
        assert "its answer is malformed" in op.refusal()


def test_a_host_certificate_is_passed_over_for_the_key_itself(op, program_with_static_init):
    def add_certificate(host, stack):
        make_key(host.top / "authority")
        key = host.top / "ssh/ssh_host_ed25519_key"
        sign = ["ssh-keygen", "-qs", host.top / "authority", "-hI", "lab", f"{key}.pub"]
        subprocess.run(sign, check=True)
        with (host.top / "ssh/sshd_config").open("a") as settings:
            settings.write(f"HostCertificate /etc/ssh/{key.name}-cert.pub\n")
        stack.enter_context(snp.Configfs(host.top / "kernel/config", chip))

    chip = snp.Chip()
    with running_host(program_with_static_init, add_certificate) as certified:
        certified.introduce(op)
        with (op.home / ".ssh/known_hosts").open("a") as known:
            known.write(f"@cert-authority * {(certified.top / 'authority.pub').read_text()}")
        assert json.loads(op.cordon("attest", "--json").stdout)["host_key"] == certified.host_key


@pytest.mark.parametrize(
    "told", ["", "HOSTNAME ssh-ed25519 AAAA\nHOSTNAME ssh-ed25519 BBBB\n"], ids=["none", "two"]
)
def test_a_connection_whose_key_is_in_doubt_is_refused(op, guest, told):
    spoiling = f"printf '{told}' >host-key" if told else "ln -s /dev/null host-key"
    spoil = f"#!/bin/sh\n{spoiling}; exec busybox nc $1 $2"
    guest.introduce(op, f"ProxyCommand {op.write(op.top / 'proxy', spoil, 0o755)} %h %p")
    assert "did not tell which host key" in op.refusal()


def test_what_a_killed_server_left_in_memory_goes_at_the_next_command(op, guest):
    op.sandbox("--trust", "regulated")
    os.kill(guest.server(), signal.SIGKILL)
    wait_for(lambda: not guest.processes(), "the sandbox to die")
    assert guest.files_with(SECRET)
    guest.sh("cordon ps")
    assert not guest.files_with(SECRET)


def test_its_changes_go_on_on_no_weaker_tier(op):
    op.sh("echo true >script", "--staged")
    assert "needs host" in op.refusal("--fork", "last", env={"CORDON_POLICY": None})


def test_no_job_takes_it_to_a_cluster(op, serve):
    task = {"must_touch": ["nothing"], "never_touch": ["anything"]}
    op.use_policy(op.base_policy | {"task": task, "limits": {"timeout": "1m"}})
    tasks = op.write(op.top / "tasks", '{"id": "one", "argv": ["true"]}')
    env = {"NOMAD_ADDR": f"http://127.0.0.1:{serve(lambda connection: None).port}"}
    done = op.cordon("batch", "--engine", "nomad", tasks, env=env, status=125)
    assert "is not attested" in done.stderr


def test_an_ordinary_machine_is_refused(op, builder, program):
    builder.started_host(program).introduce(op)
    assert "this is no confidential guest" in op.refusal()


def test_a_peer_has_a_report_of_its_own(op, guest):
    peer = {"image": op.base_policy["image"]["digest"], "argv": ["true"], "once": True}
    before = len(guest.configfs.asked)
    op.run("--set", f"peers.job={json.dumps(peer)}", "true")
    assert len(set(guest.configfs.asked[before:])) == 2
    assert len(list(op.state.glob("runs/*/attestation.json"))) == 2


@pytest.mark.parametrize(
    ("place", "content", "message"),
    [
        ("/proc/swaps", "Filename\n/swap file 1 0 -2\n", "it has swap"),
        ("/dev/shm", None, "is not in memory"),
    ],
)
def test_a_guest_that_could_put_the_work_on_a_disk_is_refused(op, guest, place, content, message):
    stand_in = guest.top / "home" / Path(place).name
    stand_in.write_text(content) if content else stand_in.mkdir()
    os.chown(stand_in, UID, UID)
    cover = f"mount --bind /home/{stand_in.name} {place}; exec cordon serve"
    guest.introduce(op, account="root")
    with guest.answering_with(f"#!/bin/sh\nexec unshare --mount sh -ec '{cover}'"):
        assert message in op.refusal()


def test_the_sandbox_cannot_change_the_roots(op, guest):
    roots = op.workspace / "roots.pem"
    op.use_policy(op.base_policy | {"attestation": guest.chip.policy(roots)})
    op.own(roots)
    op.sh("echo >roots.pem", "--synced", status=None)
    assert roots.read_bytes() == guest.chip.maker.roots


def test_attest_checks_a_host(op, guest):
    op.use_policy({key: op.base_policy[key] for key in ("host", "attestation")})
    verdict = json.loads(op.cordon("attest", "--json").stdout)
    assert verdict["accepted"] and verdict["fresh"] and verdict["host_key"] == guest.host_key
    # A first look, from which to write the policy.
    shown = op.cordon("attest", "--host", "lab", env={"CORDON_POLICY": None}, status=1).stdout
    assert snp.MEASUREMENT in shown and "Refused" in shown
    assert not list(op.state.glob("ssh-*"))


def test_the_spec_says_what_a_report_proves_and_what_it_does_not(op):
    spec = op.cordon("spec", status=1).stdout
    for words in "The report proves", "measurement leaves out", "Model calls still leave":
        assert words in spec
    assert snp.MEASUREMENT in spec and "at least the confidential tier" in spec


@pytest.mark.extended
def test_verify_passes(op):
    assert "passed on the confidential tier" in op.cordon("verify", timeout=600).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"host": None}, "the confidential tier needs host"),
        ({"attestation": None}, "the confidential tier needs attestation.roots"),
        ({"runtime": "native"}, "needs gVisor or a microVM"),
        ({"runtime": "qemu-tcg"}, "needs gVisor or a microVM"),
        ({"tier": "microvm"}, "needs the confidential tier, not microvm"),
        ({"trust": "generated"}, "attestation is checked only on the confidential tier"),
    ],
)
def test_nothing_weaker_stands_in(op, change, message):
    op.use_policy({key: value for key, value in (op.base_policy | change).items() if value})
    assert message in op.refusal()
