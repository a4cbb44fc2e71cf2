"""`cordon attest --report`: each check refuses a report that differs from a good one in one way."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from support import snp
from support.harness import IS_ROOT, STORED, wait_for
from support.scratch import copy_of
from support.snp import Chip, Maker

NONCE, HOST_KEY = bytes(range(32)), "ssh-ed25519 AAAAmadeup"


@pytest.fixture
def chip():
    return Chip()


def write_policy(user, chip, **keys):
    section = chip.policy(user.top / "roots.pem") | keys
    policy = {"attestation": {key: value for key, value in section.items() if value is not None}}
    return ["-p", user.write(user.top / "policy.yaml", json.dumps(policy))]


def attest(user, chip, *flags, report=None, certs=None, status=None, env=None, **keys):
    report = user.write("report.bin", chip.report() if report is None else report)
    certs = user.write("certs", chip.table() if certs is None else certs)
    files = ["--report", report, "--certs", certs]
    policy = write_policy(user, chip, **keys)
    return user.cordon("attest", *policy, *files, *flags, status=status, env=env)


def failures(done):
    """The detail of each check that failed."""
    verdict = json.loads(done.stdout)
    failed = {one["check"]: one["detail"] for one in verdict["checks"] if one["result"] == "failed"}
    assert (verdict["accepted"], done.returncode) == ((False, 1) if failed else (True, 0))
    assert not failed or f"fails the check '{next(iter(failed))}'" in verdict["reason"]
    return failed


def accepted(user, chip, **options):
    done = attest(user, chip, "--json", **options)
    assert not failures(done)
    return json.loads(done.stdout)["facts"]


def refused(user, chip, check, words, **options):
    """By that check alone, so that without it the report would pass."""
    failed = failures(attest(user, chip, "--json", **options))
    assert list(failed) == [check] and words in failed[check], failed


def stored(chip, **changes):
    report = chip.report(snp.bind(NONCE, HOST_KEY))
    members = {"version": 1, "time": "2026-01-01T00:00:00Z", "provider": "sev_guest"}
    members |= {"host_key": HOST_KEY, "nonce": NONCE, "report": report}
    members |= {"certificates": chip.table(), "facts": {}} | changes
    return json.dumps(members, default=lambda raw: base64.b64encode(raw).decode())


def attest_stored(user, chip, *flags, status=None, **changes):
    file = user.write("attestation.json", stored(chip, **changes))
    return user.cordon("attest", *write_policy(user, chip), "--report", file, *flags, status=status)


@pytest.mark.parametrize("product", snp.CPUID)
@pytest.mark.parametrize("kind", ["VCEK", "VLEK"])
def test_a_good_report_gives_its_facts(user, product, kind):
    chip = Chip(product=product, kind=kind)
    facts = accepted(user, chip)
    assert (facts["product"], facts["signing_key"]) == (f"{product}-B1", kind)
    assert (facts["measurement"], facts["firmware"]) == (snp.MEASUREMENT, "1.55.29")
    assert list(facts["tcb"].values()) == [chip.tcb] * 4
    assert facts["cloud_provider"] == ("cloud.example" if kind == "VLEK" else None)


def test_the_forms_that_hosts_give(user, chip):
    maker, other = chip.maker, Chip(kind="VLEK")
    for certs in [
        chip.leaf,
        snp.pem(maker.ark, chip.leaf, maker.ask),
        snp.table(("VLEK", other.leaf), ("VCEK", snp.pem(chip.leaf))) + bytes(4096),
    ]:
        accepted(user, chip, certs=certs)
    for fields in [{"version": 2, "cpuid": 0}, {"version": 5, "at": {0x1F8: 1}}, {"chip_id": 0}]:
        accepted(user, chip, report=chip.report(**fields))
    accepted(user, chip, measurements=["0" * 96, snp.MEASUREMENT.upper()])
    accepted(user, chip, min_tcb=dict.fromkeys(snp.TCB, 0))


def test_it_says_what_it_did_not_check(user, chip):
    text = attest(user, chip, status=0).stdout
    assert snp.MEASUREMENT in text and "Its freshness was not checked" in text
    assert "challenge          not checked" in text
    for key in ["roots", "measurements", "min_tcb"]:
        text = attest(user, chip, status=1, **{key: None}).stdout
        assert f"was not made: the policy has no attestation.{key}" in text
        assert snp.MEASUREMENT in text


def test_it_needs_no_host_and_no_workspace(user, chip):
    attest(user, chip, "--trust", "regulated", "--tier", "confidential", "-w", "/", status=0)


@pytest.mark.parametrize(
    ("fields", "check", "words"),
    [
        ({"version": 1, "cpuid": 0}, "format", "version is 1"),
        ({"version": 6}, "format", "version is 6"),
        ({"algorithm": 2}, "format", "signature algorithm"),
        ({"key_info": 2}, "format", "no VCEK or VLEK"),
        ({"key_info": 7 << 2}, "format", "no VCEK or VLEK"),
        ({"policy": snp.POLICY | 1 << 26}, "format", "guest policy"),
        ({"policy": 0x10000}, "format", "guest policy"),
        ({"platform": 1 << 8}, "format", "platform information"),
        ({"cpuid": b"\x1a\x50\0"}, "format", "not Milan, Genoa or Turin"),
        ({"at": {0x29F: 1}}, "format", "reserved bytes"),
        ({"at": {0x182: 1}}, "format", "reserved byte of its reported TCB"),
        ({"chip_id": b"another"}, "chain", "another chip"),
        ({"cpuid": snp.CPUID["Genoa"]}, "chain", "processor 'Milan'"),
        ({"key_info": 4}, "chain", "no certificate of its VLEK"),
        ({"policy": snp.POLICY | snp.DEBUG}, "debug", "allows debugging"),
        ({"policy": snp.POLICY | snp.MIGRATION}, "migration", "allows a migration agent"),
        ({"migration_agent": b"an agent"}, "migration", "has a migration agent"),
        ({"vmpl": 1}, "vmpl", "VMPL 1"),
        ({"vmpl": 0xFFFFFFFF}, "vmpl", "the host asked"),
        ({"measurement": b"\xab" * 48}, "measurement", "ab" * 48),
    ],
)
def test_a_signed_report_is_refused_for_what_it_says(user, chip, fields, check, words):
    refused(user, chip, check, words, report=chip.report(**fields))


def test_a_changed_report_is_refused(user, chip):
    good = chip.report()
    for offset, check in [(0xC0, "signature"), (0x2A0, "signature"), (0x49F, "format")]:
        changed = good[:offset] + bytes([good[offset] ^ 1]) + good[offset + 1 :]
        refused(user, chip, check, "", report=changed)
    for report in [b"", good[:-1], good + b"\0"]:
        refused(user, chip, "format", f"has {len(report)} bytes", report=report)
    refused(user, chip, "signature", "did not sign it", report=Chip().report())
    refused(user, Chip(curve=ec.SECP256R1), "signature", "P-384")


@pytest.mark.parametrize("product", ["Milan", "Turin"])
def test_every_part_of_every_tcb_must_meet_the_floor(user, product):
    chip = Chip(product=product)
    for part, level in chip.tcb.items():
        lower = chip.pack_tcb(**{part: level - 1})
        for kind in ["current", "committed", "launch"]:
            report = chip.report(**{f"{kind}_tcb": lower})
            refused(user, chip, "min_tcb", f"{kind} TCB has {part} {level - 1}", report=report)
        old = Chip(product=product, tcb=chip.tcb | {part: level - 1})
        claims = dict.fromkeys(snp.TCB_FIELDS, chip.pack_tcb())
        honest = old.report(**claims | {"reported_tcb": lower})
        refused(user, old, "min_tcb", f"reported TCB has {part}", report=honest, min_tcb=chip.tcb)
        # The key of older firmware cannot speak for newer.
        refused(user, old, "chain", f"is for {part} {level - 1}", report=old.report(**claims))


def test_a_floor_is_for_one_kind_of_processor(user, chip):
    turin = Chip(product="Turin")
    refused(user, turin, "min_tcb", "needs `fmc`", min_tcb=snp.TCB)
    refused(user, chip, "min_tcb", "is for Turin", min_tcb=snp.TURIN_TCB)
    # Version 2 names no processor, so its bytes are read as Milan's.
    fields = dict.fromkeys(snp.TCB_FIELDS, chip.pack_tcb()) | {"version": 2, "cpuid": 0}
    report = turin.report(**fields, chip_id=0)
    refused(user, turin, "chain", "processor 'Turin'", report=report, min_tcb=snp.TCB)


def test_only_the_operators_certificates_count(user, chip):
    maker, forged = chip.maker, Chip(Maker("a forger"))
    for certs in [forged.table(), snp.pem(forged.leaf, forged.maker.ask, forged.maker.ark)]:
        refused(user, chip, "chain", "signature failure", report=forged.report(), certs=certs)

    def roots(*certificates):
        return [str(user.write(f"{n}.pem", snp.pem(one))) for n, one in enumerate(certificates)]

    accepted(user, chip, roots=roots(maker.ark, maker.ask))
    # The host's table has the missing one each time.
    for alone in [maker.ark, maker.ask, chip.leaf]:
        refused(user, chip, "chain", "is not in attestation.roots", roots=roots(alone))
    damaged = maker.ark[:-1] + bytes([maker.ark[-1] ^ 1])
    refused(user, chip, "chain", "the ARK does not hold", roots=roots(damaged, maker.ask))


def test_a_certificate_must_be_as_amd_makes_them(user, chip):
    for leaf, words in [
        (chip.certify(days=(-9, -1)), "has expired"),
        (chip.certify(days=(1, 9)), "not yet valid"),
        (chip.certify(pss=False), "RSA-PSS"),
        (chip.certify(by=("ARK", chip.maker.ark_key)), "chain has 2 certificates"),
        (chip.certify({"3.3": None}), "no snp level"),
        (chip.certify({"3.3": snp.integer(24) + b"\0"}), "no snp level"),
        (chip.certify(more=[("3.3", snp.integer(1))]), "no snp level"),
        (chip.certify({"4": snp.CHIP[:8]}), "another chip"),
        (chip.certify({"5": snp.der(0x16, b"both")}), "no certificate of its VCEK"),
        (b"", "/etc/cordon/vcek.pem"),
        (chip.table()[:-1], "whole table"),
        (snp.table(("VCEK", chip.leaf + b"\0")), "damaged"),
        (snp.table(("VCEK", chip.leaf), ("VCEK", chip.leaf)), "has two"),
        (snp.pem(chip.leaf, chip.leaf), "two certificates"),
    ]:
        refused(user, chip, "chain", words, certs=leaf)
    refused(user, Chip(Maker(ask_days=(-9, -1))), "chain", "the ASK or ASVK does not hold")
    refused(user, Chip(Maker(ark_days=(-9, -1))), "chain", "the ARK does not hold")


def test_other_hardware_is_refused_by_name(user, chip):
    for provider, name in [("tdx_guest", "Intel TDX"), ("arm_cca_guest", "Arm CCA"), ("x", "'x'")]:
        failed = failures(attest_stored(user, chip, "--json", provider=provider))
        assert list(failed) == ["hardware"] and name in failed["hardware"]
    quote = b"\4\0\2\0\x81\0\0\0".ljust(5000, b"\0")
    refused(user, chip, "hardware", "Intel TDX", report=quote)
    assert "\x1b" not in attest_stored(user, chip, provider="\x1b[2J", status=1).stdout


def test_a_stored_report_has_its_challenge_checked_again(user, chip):
    text = attest_stored(user, chip, status=0, facts={"product": "a lie"}).stdout
    assert "challenge          passed" in text and "Its freshness was not checked" in text
    assert HOST_KEY in text and "a lie" not in text
    for change in [{"nonce": bytes(32)}, {"host_key": "ssh-ed25519 AAAAother"}]:
        assert list(failures(attest_stored(user, chip, "--json", **change))) == ["challenge"]


def test_the_first_stored_format_still_opens(user):
    file = user.write("sample.json", (STORED / "attestation-v1.json").read_bytes())
    verdict = json.loads(user.cordon("attest", "--report", file, "--json", status=1).stdout)
    results = {one["check"]: one["result"] for one in verdict["checks"]}
    assert results["challenge"] == results["signature"] == "passed"


def test_mistakes_are_explained(user, chip):
    for change, words in [
        ({"version": 2}, "has version 2"),
        ({"nonce": b"short"}, "`nonce`"),
        ({"host_key": None}, "`host_key`"),
        ({"report": "?"}, "`report`"),
    ]:
        assert words in attest_stored(user, chip, status=125, **change).stderr
    for content, words in [(chip.maker.ark, "no certificate"), (chip.maker.roots[:-99], "damaged")]:
        said = attest(user, chip, roots=[str(user.write("bad.pem", content))], status=125).stderr
        assert "attestation.roots" in said and "bad.pem" in said and words in said
    assert "cannot read" in attest(user, chip, roots=["absent.pem"], status=125).stderr
    assert "is over 64KiB" in attest(user, chip, certs=bytes(65537), status=125).stderr
    assert "check 'format'" in attest(user, chip, report=bytes(32769), status=125).stderr
    raw = user.write("raw", chip.report())
    assert "needs --certs" in user.cordon("attest", "--report", raw, status=125).stderr


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exit 0", "is not JSON"),
        ("kill -SEGV $$", "failed"),
        ("""echo '{"checks": [], "facts": {}}'""", "malformed answer"),
        ("/usr/bin/env >&2; exit 1", "failed: PWD=/\n"),
        pytest.param("exec /bin/sleep 60", "did not finish", marks=pytest.mark.extended),
    ],
)
def test_a_faulty_verifier_accepts_nothing(user, chip, script, words):
    with copy_of(Path(user.program).parent.glob("cordon*")) as program:
        built, user.program = user.program, str(program)
        program.with_name("cordon-attest").write_text(f"#!/bin/sh\n{script}\n")
        done = attest(user, chip, status=125)
        user.program = built
    assert words in done.stderr and not done.stdout


def test_the_verifier_is_confined_before_it_reads(op):
    program = Path(op.program).with_name("cordon-attest")
    with open(os.devnull) as inherited:
        verifier = op.popen([program], stdin=subprocess.PIPE, pass_fds=[inherited.fileno()])
    process = Path(f"/proc/{verifier.pid}")

    def status():
        lines = (process / "status").read_text().splitlines()
        return {key: value.split() for key, value in (line.split(":", 1) for line in lines)}

    own = Path("/proc/self/status").read_text().split("Seccomp_filters:")[1].split()[0]
    wait_for(lambda: status()["Seccomp_filters"] != [own], "its filter", seconds=20)
    assert status()["NoNewPrivs"] == ["1"]
    assert int(status()["CapPrm"][0], 16) == 0 and "0" not in status()["Uid"]
    if IS_ROOT:
        assert sorted(os.listdir(process / "fd")) == ["0", "1", "2"]
    assert b"use `cordon attest`" in verifier.communicate(b"")[1]


def test_cordon_itself_has_no_openssl(user):
    for name in ["cordon", "cordon-tools"]:
        content = Path(user.program).with_name(name).read_bytes()
        assert b"libcrypto.so" not in content and b"X509_verify_cert" not in content
