"""The guest's side of an attestation, on a stand-in for configfs-tsm."""

import fcntl
import json
import os
import subprocess

import pytest
from support import snp
from support.faulty import FAULTY
from support.harness import REPOSITORY
from support.scratch import copy_of

OWN_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5made+up/key="
# The mounts exist only in the command's own namespace.
ENTER = """
mount --bind "$1" /sys/kernel; mount --bind "$2" /etc; shift 2
exec setpriv --inh-caps=-all --ambient-caps=-all "$@"
"""


class Guest:
    def __init__(self, user, program, chip, tsm):
        self.user, self.program, self.chip, self.tsm = user, program, chip, tsm
        self.etc, self.file = user.top / "etc", user.workspace / "attestation.json"
        self.section = chip.policy(user.top / "roots.pem")
        user.write(self.etc / "ssh/ssh_host_ed25519_key.pub", f"{OWN_KEY} root@guest\n")

    def command(self, key=OWN_KEY):
        """`key` is the one that the other side of the connection saw."""
        self.policy = self.user.write("policy.yaml", json.dumps({"attestation": self.section}))
        unshare = ["unshare", "--mount", "--map-current-user", "--keep-caps"]
        enter = ["sh", "-ec", ENTER, "sh", self.tsm.folder.parent, self.etc]
        return [*unshare, *enter, self.program, key.split()[0], key, self.policy, self.file.name]

    def attest(self, **options):
        self.user.call(self.command(**options))
        return json.loads(self.file.read_text())

    def refusal(self, **options):
        return self.user.call(self.command(**options), status=125).stderr


@pytest.fixture
def guest(user):
    if not (FAULTY / "attesting").exists():
        pytest.skip("`ninja -C build faults` has not run")
    chip, kernel = snp.Chip(), user.folder(user.top / "kernel")
    with (
        copy_of([FAULTY / "attesting", REPOSITORY / "build/cordon-attest"]) as program,
        snp.Configfs(kernel / "config", chip) as tsm,
    ):
        yield Guest(user, program.with_name("attesting"), chip, tsm)


def test_a_report_is_gathered_verified_stored_and_checked_again(guest, user):
    first, second = guest.attest(), guest.attest()
    assert (first["version"], first["provider"], first["host_key"]) == (1, "sev_guest", OWN_KEY)
    assert first["facts"]["measurement"] == snp.MEASUREMENT
    assert guest.tsm.asked[0] != guest.tsm.asked[1]
    done = user.cordon("attest", "-p", guest.policy, "--report", guest.file, "--json")
    assert json.loads(done.stdout)["facts"] == second["facts"]


def test_a_replayed_report_is_refused(guest):
    guest.attest()
    guest.tsm.answer = lambda _: guest.chip.report(guest.tsm.asked[0])
    assert "check 'challenge'" in guest.refusal()


def test_a_machine_in_the_middle_cannot_have_its_key_signed(guest):
    assert "check 'challenge'" in guest.refusal(key="ssh-ed25519 AAAAinTheMiddle")


def test_the_key_is_of_the_type_that_the_connection_used(guest, user):
    for kind, name in [("ssh-rsa", "rsa"), ("ecdsa-sha2-nistp384", "ecdsa")]:
        assert f"ssh_host_{name}_key.pub" in guest.refusal(key=f"{kind} AAAA")
        user.write(guest.etc / f"ssh/ssh_host_{name}_key.pub", f"{kind} AAAA\n")
        guest.attest(key=f"{kind} AAAA")
    assert "holds no ecdsa-sha2-nistp256 key" in guest.refusal(key="ecdsa-sha2-nistp256 AAAA")
    assert "cannot be bound" in guest.refusal(key="../../made-up AAAA")


def test_another_writer_is_noticed(guest):
    guest.tsm.writes = 2
    assert "another program wrote" in guest.refusal()


def test_it_waits_for_another_cordon(guest, user):
    entry = os.open(guest.tsm.entry, os.O_RDONLY)
    fcntl.flock(entry, fcntl.LOCK_EX)
    waiting = user.popen(guest.command())
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(0.5)
    assert not guest.tsm.asked
    os.close(entry)
    assert waiting.wait(60) == 0


@pytest.mark.parametrize("auxblob", [b"", bytes(4096), None], ids=["empty", "zeros", "absent"])
def test_the_guests_own_certificate_counts_only_if_it_chains(guest, user, auxblob):
    guest.tsm.set(auxblob=auxblob or b"")
    if auxblob is None:
        (guest.tsm.entry / "auxblob").unlink()
    assert "/etc/cordon/vcek.pem" in guest.refusal()
    user.write(guest.etc / "cordon/vcek.pem", snp.pem(guest.chip.leaf))
    guest.attest()
    forged = snp.Chip(snp.Maker("a forger"))
    guest.tsm.answer = forged.report
    user.write(guest.etc / "cordon/vcek.pem", snp.pem(forged.leaf) + forged.maker.roots)
    assert "check 'chain'" in guest.refusal()


def test_other_hardware_is_refused_by_name(guest):
    guest.tsm.set(provider=b"tdx_guest\n")
    assert "check 'hardware': it is from Intel TDX" in guest.refusal()


def test_a_policy_that_lacks_a_key_accepts_nothing(guest):
    del guest.section["measurements"]
    assert "without attestation.measurements" in guest.refusal()


def test_a_guest_that_is_not_set_up_says_what_it_needs(guest, user):
    real, guest.tsm.folder = guest.tsm.folder, user.top / "bare/config"
    user.folder(guest.tsm.folder)
    assert "no confidential guest" in guest.refusal()
    user.folder(guest.tsm.folder / "tsm/report").chmod(0o555)
    assert "chown -R USER /sys/kernel/config/tsm/report/cordon" in guest.refusal()
    guest.tsm.folder = real
    (guest.tsm.entry / "generation").chmod(0)
    assert "chown -R USER" in guest.refusal()
