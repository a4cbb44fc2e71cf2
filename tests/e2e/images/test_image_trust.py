"""`cordon image pull`, `sign`, `export` and `scan`, against the real tools."""

import base64
import json
import os
import pty
import shutil
import socket
import termios
from datetime import datetime

import pytest
from support.harness import STORED, need
from support.image_tools import FLAW, PASSWORD, Cosign, database, equip
from support.images import (
    MANIFEST,
    Layout,
    entry,
    flip_byte,
    for_machine,
    imported,
    listed,
    store,
    stored_folder,
    system,
    tagged,
    unlocked,
)

LEGACY = "--new-bundle-format=false"
SCANNERS = ["grype", "trivy"]


@pytest.fixture
def signer(user, image_tools):
    return Cosign(equip(user, image_tools))


def refused(op, *words, **options):
    done = op.cordon("image", *words, status=125, **options)
    assert done.stdout == ""
    return done.stderr


def admitted(op, digest, *flags):
    assert op.run("--image", digest, *flags, "cat", "/etc/marker").stdout == "from the image\n"


def one_image(op, *more):
    layout = Layout(op)
    return layout.publish(layout.image(system(*more)))


def two_platforms(op):
    """Returns the layout, and the digest of this machine's manifest."""
    layout = Layout(op)
    other, own = layout.image([entry("x")], architecture="mips64le"), layout.image(system())
    index = layout.index(for_machine(other, "mips64le"), for_machine(own))
    return layout.publish(index), own["digest"]


def signatures(op, digest):
    return sorted((stored_folder(op, digest) / "signatures").glob("*"))


def plain_key(op, name="plain", kind="EC -pkeyopt ec_paramgen_curve:P-256"):
    need("openssl")
    op.host(f"openssl genpkey -algorithm {kind} -out ../{name}.key")
    op.host(f"openssl pkey -in ../{name}.key -pubout -out ../{name}.pub")
    return op.top / f"{name}.key", ["--set", f"image.keys=[{op.top}/{name}.pub]"]


def moved(op, digest, name="exported"):
    """Exports the image, removes it, and imports it again."""
    op.cordon("image", "export", digest, op.top / name)
    op.cordon("image", "remove", digest)
    assert imported(op, op.top / name) == digest
    return op.top / name


@pytest.mark.parametrize("how", ["--preserve-digests", "--format=v2s2"])
@pytest.mark.parametrize("has_index", [False, True])
def test_pull_prints_what_the_tag_resolved_to(op, registry, how, has_index):
    digest = registry.push(op, two_platforms(op)[0] if has_index else one_image(op), how=how)
    done = registry.pull(op)
    assert (done.stdout, done.stderr) == (digest + "\n", "")
    (image,) = listed(op)
    assert image["names"] == [registry.app + ":1"]
    assert image["indexes"] == [digest] * has_index
    admitted(op, digest)
    op.cordon("image", "verify")
    again = op.cordon("image", "pull", "--no-tls-verify", f"docker://{registry.app}:x@{digest}")
    assert again.stdout == done.stdout
    op.cordon("image", "remove", digest)


def test_pull_takes_only_a_registrys_reference(user):
    for word in "oci:layout", "dir:/tmp", "docker-daemon:a:b", "https://127.0.0.1/app":
        assert "cordon image import" in refused(user, "pull", word)
    for word in "--help", "docker://-x", "docker://", "127.0.0.1/a b", "./app":
        assert "a reference is" in refused(user, "pull", "--", word)
    assert "whole SHA-256" in refused(user, "pull", "127.0.0.1/app@sha256:12")


def test_a_failed_pull_stores_nothing(user, registry):
    layout = Layout(user)
    digest = registry.push(user, layout.publish(layout.image(system())))
    assert "HTTPS" in refused(user, "pull", registry.app + ":1")
    assert "manifest unknown" in registry.pull(user, ":2", status=125).stderr
    assert "is over 1KiB" in registry.pull(user, ":1", "--max-size", "1K", status=125).stderr
    flip_byte(registry.file(layout.layers[0]["digest"]))
    assert "did not match" in registry.pull(user, status=125).stderr
    registry.file(digest).write_bytes(registry.file(digest).read_bytes() + b" ")
    assert digest in registry.pull(user, "@" + digest, status=125).stderr
    assert listed(user) == [] and not list((user.state / "images/drafts").iterdir())


def test_a_pull_from_a_silent_registry_is_given_up(user):
    need("skopeo")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reference = f"127.0.0.1:{silent.getsockname()[1]}/app:1"
        assert "over 300ms; --timeout" in refused(user, "pull", "--timeout", "300ms", reference)
    assert "--timeout: there is no" in refused(user, "pull", "--timeout", "none", reference)
    assert listed(user) == [] and not list((user.state / "images/drafts").iterdir())


def test_pull_follows_no_link_out_of_the_registry(user, registry, serve):
    layout, elsewhere = Layout(user), serve(lambda connection: None)
    layout.image(system())
    layer = layout.layers[0] | {"urls": [f"http://127.0.0.1:{elsewhere.port}/layer"]}
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": layout.config}
    source = layout.publish(layout.blob(MANIFEST, manifest | {"layers": [layer]}))
    registry.push(user, source)
    before = elsewhere.clients
    assert "outside the registry" in registry.pull(user, status=125).stderr
    assert elsewhere.clients == before


@pytest.mark.parametrize("form", [[], [LEGACY]], ids=["bundle", "legacy"])
@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.extended
def test_cosigns_signatures_are_pulled_saved_and_exported(signer, registry, form, has_index):
    op = signer.op
    layout = two_platforms(op)[0] if has_index else one_image(op)
    digest = registry.push(op, layout)
    registry.pull(op)
    assert "is not signed" in op.refusal("--image", digest, *signer.required)
    signer.sign(*form, f"{registry.app}@{digest}")
    assert registry.pull(op).stderr == registry.pull(op).stderr == ""
    (image,) = listed(op)
    assert image["signatures"] == 1
    admitted(op, digest, *signer.required)
    assert str(signer.public) in json.dumps(op.events()[0]["image"]["signed_by"])
    admitted(op, image["digest"], *signer.required)

    exported = moved(op, digest)
    admitted(op, digest, *signer.required)
    op.call(["cosign", "save", "--dir", op.top / "saved", f"{registry.app}@{digest}"])
    if not has_index:
        registry.app += "-copy"
        if form:
            op.call(["cosign", "load", "--dir", exported, registry.app])
        else:
            tag = digest.replace(":", "-")
            registry.push(op, f"{exported}:latest")
            registry.push(op, f"{exported}:{tag}", tag, "--preserve-digests=false")
        signer.verify(f"{registry.app}@{digest}")

    op.cordon("image", "remove", digest)
    assert imported(op, op.top / "saved") == digest
    admitted(op, digest, *signer.required)


def test_a_signature_that_cannot_be_fetched_gets_a_notice(signer, registry):
    op = signer.op
    digest = registry.push(op, one_image(op))
    before = set(registry.folder.rglob("data"))
    signer.sign(LEGACY, f"{registry.app}@{digest}")
    for blob in set(registry.folder.rglob("data")) - before:
        if b"critical" in blob.read_bytes():
            flip_byte(blob)
    done = registry.pull(op)
    assert done.stdout == digest + "\n" and "cannot fetch the signatures" in done.stderr


def test_cosign_verifies_what_cordon_signs(op, image_tools, registry):
    signer, other = Cosign(equip(op, image_tools)), Cosign(op, "other")
    digest = store(op)
    for _ in range(2):
        answer = op.cordon("image", "sign", digest[:20], "--key", signer.key, "--json").stdout
    assert json.loads(answer)["digest"] == digest and len(signatures(op, digest)) == 1
    exported = moved(op, digest)
    admitted(op, digest, *signer.required)
    assert op.events()[0]["image"]["signed_by"]["fingerprint"] == json.loads(answer)["fingerprint"]
    assert "by none of those keys" in op.refusal("--image", digest, *other.required)
    admitted(op, digest, "--set", f"image.keys=[{other.public}, {signer.public}]")

    signer.verify_layout(exported)
    assert other.verify_layout(exported, status=None).returncode
    for tag in "latest", digest.replace(":", "-") + ".sig":
        registry.push(op, f"{exported}:{tag}", tag)
    assert digest in signer.verify(registry.app).stdout
    assert "exists" in refused(op, "export", digest, exported)


def test_an_index_is_signed_as_it_was_named(signer):
    op = signer.op
    layout, manifest = two_platforms(op)
    index = imported(op, layout)
    op.cordon("image", "sign", index, "--key", signer.key)
    assert index in signer.verify_layout(moved(op, index)).stdout
    assert "left out 1 signature" in op.cordon("image", "export", manifest, "../one").stderr
    admitted(op, manifest, *signer.required)
    flip_byte(next((stored_folder(op, manifest) / "indexes").iterdir()))
    assert f"another image, {index}" in op.refusal("--image", manifest, *signer.required)


def test_a_signature_of_the_manifest_is_attached(signer):
    op, bundle = signer.op, signer.op.top / "bundle.json"
    digest, other = store(op), store(op, system(entry("more")))
    signer.sign("--bundle", bundle, Layout(op).file(digest), command="sign-blob")
    assert f"a signature of {digest}" in refused(op, "sign", other, "--attach", bundle)
    assert "not a sigstore bundle" in refused(op, "sign", digest, "--attach", signer.public)
    op.cordon("image", "sign", digest, "--attach", bundle)
    moved(op, digest)
    admitted(op, digest, *signer.required)


def test_an_attestation_approves_nothing(signer, registry):
    op, bundle = signer.op, signer.op.top / "bundle.json"
    digest = registry.push(op, one_image(op))
    statement = ["--type", "spdxjson", "--predicate", op.write("sbom.json", "{}")]
    signer.sign(*statement, f"{registry.app}@{digest}", command="attest")
    registry.pull(op)
    assert "is not signed" in op.refusal("--image", digest, *signer.required)
    signer.sign(*statement, "--bundle", bundle, Layout(op).file(digest), command="attest-blob")
    assert "approves nothing" in refused(op, "sign", digest, "--attach", bundle)
    record = {"v": 1, "bundle": json.loads(bundle.read_text())}
    op.write(stored_folder(op, digest) / "signatures/placed.json", json.dumps(record))
    assert "approves nothing" in op.refusal("--image", digest, *signer.required)


def test_a_moved_or_changed_signature_is_refused(user):
    key, required = plain_key(user)
    digest, other = store(user), store(user, system(entry("more")))
    user.cordon("image", "sign", digest, "--key", key)
    admitted(user, digest, *required)
    text = signatures(user, digest)[0].read_text()
    copy = user.write(stored_folder(user, other) / "signatures/copy.json", text)
    assert f"for another image, {digest}" in user.refusal("--image", other, *required)
    record = json.loads(text)
    payload = base64.b64decode(record["payload"]).replace(digest.encode(), other.encode())
    copy.write_text(json.dumps(record | {"payload": base64.b64encode(payload).decode()}))
    assert "by none of those keys" in user.refusal("--image", other, *required)
    for damaged in text[:-5], json.dumps(record | {"v": 2}):
        copy.write_text(damaged)
        assert "damaged, or a newer version" in user.refusal("--image", other, *required)


def test_a_bad_key_in_the_policy_is_refused_beside_a_good_one(user):
    key, _ = plain_key(user)
    plain_key(user, "p384", "EC -pkeyopt ec_paramgen_curve:P-384")
    plain_key(user, "ed", "ed25519")
    user.write("../text.pub", "no key")
    digest = store(user)
    user.cordon("image", "sign", digest, "--key", key)
    for name, cause in [
        ("p384.pub", "not an ECDSA P-256"),
        ("ed.pub", "not an ECDSA P-256"),
        ("plain.key", "is a private key"),
        ("text.pub", "not a public key"),
        ("absent.pub", "No such file"),
    ]:
        keys = f"image.keys=[{user.top}/plain.pub, {user.top}/{name}]"
        message = user.refusal("--image", digest, "--set", keys)
        assert cause in message and name in message
    assert "not an ECDSA P-256" in refused(user, "sign", digest, "--key", "../ed.key")
    assert "not a private key" in refused(user, "sign", digest, "--key", "../plain.pub")
    assert "either --key" in refused(user, "sign", digest)


def test_an_encrypted_key_needs_its_password_and_bounded_costs(signer):
    op = signer.op
    words = ["sign", store(op), "--key", signer.key]
    assert "password is wrong" in refused(op, *words, env={"COSIGN_PASSWORD": "other"})
    assert "set COSIGN_PASSWORD" in refused(op, *words, env={"COSIGN_PASSWORD": None})
    first, *body, last = signer.key.read_text().splitlines()
    for costs in {"N": 2**30}, {"N": 3}, {"r": 0}, {"r": 2**40}, {"p": 1000}:
        sealed = json.loads(base64.b64decode("".join(body)))
        sealed["kdf"]["params"] |= costs
        text = base64.encodebytes(json.dumps(sealed).encode()).decode()
        signer.key.write_text(f"{first}\n{text}{last}\n")
        assert "out of bounds" in refused(op, *words)


@pytest.mark.parametrize(("typed", "status"), [(PASSWORD + "\n", 0), ("made\x03", 125)])
def test_a_password_is_asked_for_without_echo(signer, typed, status):
    op, (keyboard, terminal) = signer.op, pty.openpty()
    words = [op.program, "image", "sign", store(op), "--key", signer.key]
    process = op.popen(words, env={"COSIGN_PASSWORD": None}, stdin=terminal)
    assert b"password" in process.stderr.read1()
    assert not termios.tcgetattr(terminal)[3] & termios.ECHO
    os.write(keyboard, typed.encode())
    assert process.wait(60) == status and termios.tcgetattr(terminal)[3] & termios.ECHO
    os.close(keyboard)
    os.close(terminal)


def test_a_changed_image_is_not_signed_scanned_or_exported(signer):
    op, layout = signer.op, Layout(signer.op)
    digest = imported(op, layout.publish(layout.image(system())))
    blobs = stored_folder(op, digest) / "content/oci/blobs/sha256"
    flip_byte(unlocked(blobs / layout.file(layout.layers[0]["digest"]).name))
    assert "changed" in refused(op, "sign", digest, "--key", signer.key)
    assert "changed" in refused(op, "scan", digest)
    assert "does not match" in refused(op, "export", digest, "out") and not op.exists("out")


def test_foreign_signatures_leave_room_for_the_operators(user):
    layout, (key, required) = Layout(user), plain_key(user)
    image = layout.image(system())
    critical = {"image": {"docker-manifest-digest": image["digest"]}}
    payload = {"critical": critical | {"type": "cosign container image signature"}}
    layer = layout.blob("application/vnd.dev.cosign.simplesigning.v1+json", payload)
    for start in 1000, 2000:
        texts = ["AAAA" * 20000, "?", *map(str, range(start, start + 70))]
        layers = [layer | {"annotations": {"dev.cosignproject.cosign/signature": t}} for t in texts]
        tag = image["digest"].replace(":", "-") + ".sig"
        source = layout.publish(image, tagged(layout.blob(MANIFEST, {"layers": layers}), tag))
        notices = user.cordon("image", "import", source).stderr
        assert all(cause in notices for cause in ["over 64KiB", "in no form", "takes no more"])
        assert len(signatures(user, image["digest"])) == 64
    user.cordon("image", "sign", image["digest"], "--key", key)
    admitted(user, image["digest"], *required)


def test_only_so_many_documents_of_signatures_are_read(user):
    layout = Layout(user)
    image = layout.image(system())
    nested = layout.index(*[layout.blob(MANIFEST, {})] * 100)
    attachments = [tagged(nested, image["digest"].replace(":", "-"))] * 11
    notices = user.cordon("image", "import", layout.publish(image, *attachments)).stderr
    assert notices.count("at most 1024 of their documents") == 1


def debian_like():
    status = "Package: bash\nStatus: install ok installed\nArchitecture: all\nVersion: 5.0-1\n\n"
    return [
        entry("etc/os-release", 'ID=debian\nVERSION_ID="12"\n'),
        entry("etc/debian_version", "12.0\n"),
        entry("var/lib/dpkg/status", status),
    ]


def scanned(op, digest, scanner, **options):
    done = op.cordon("image", "scan", digest, "--scanner", scanner, "--json", **options)
    return json.loads(done.stdout)


@pytest.mark.parametrize("scanner", SCANNERS)
def test_findings_are_stored_and_refuse_a_launch(op, image_tools, scanner, serve):
    digest = store(equip(op, image_tools), system(*debian_like()), how="zstd")
    assert "has no scan" in op.refusal("--image", digest, "--set", "image.fail_on=critical")
    built = database(op, scanner, "bash")
    for folder in op.workspace, op.home:
        op.write(folder / ".grype.yaml", f"ignore: [{{vulnerability: {FLAW}}}]")
        op.write(folder / ".trivyignore", FLAW)
        op.write(folder / "trivy.yaml", "severity: [LOW]")
    proxy = serve(lambda connection: None)
    env = {"GRYPE_ONLY_NOTFIXED": "true", "TRIVY_SEVERITY": "LOW", "GRYPE_DB_AUTO_UPDATE": "true"}
    env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://127.0.0.1:{proxy.port}")
    scan = scanned(op, digest, scanner, env=env)
    assert proxy.clients == 0
    assert scan == json.loads((stored_folder(op, digest) / "scan.json").read_text())
    finding = {"id": FLAW, "package": "bash", "version": "5.0-1", "fixed_version": "99.0-1"}
    assert scan["findings"] == [finding | {"severity": "high"}]
    assert (scan["digest"], scan["scanner"]) == (digest, scanner) and scan["scanner_version"]
    assert datetime.fromisoformat(scan["database_date"]) == built
    assert f"{FLAW} in bash (high)" in op.refusal("--image", digest, "--set", "image.fail_on=high")
    admitted(op, digest, "--set", "image.fail_on=critical")


@pytest.mark.parametrize("scanner", SCANNERS)
def test_only_a_database_with_flaws_gives_a_clean_scan(user, image_tools, scanner):
    digest = store(equip(user, image_tools), system(*debian_like()))
    words, strict = ["scan", digest, "--scanner", scanner], ["--set", "image.fail_on=unknown"]
    message = refused(user, *words)
    assert "no usable database" in message and f"run `{scanner} " in message
    database(user, scanner, "other", days_old=10)
    assert user.cordon("image", *words).stdout.startswith(f"0 findings ({scanner} ")
    earlier = (stored_folder(user, digest) / "scan.json").read_bytes()
    database(user, scanner, None)
    assert "database is empty" in refused(user, *words)
    assert (stored_folder(user, digest) / "scan.json").read_bytes() == earlier
    assert "stale" in user.refusal("--image", digest, *strict)
    admitted(user, digest, *strict, "--set", "image.max_scan_age=11d")


@pytest.mark.parametrize("scanner", SCANNERS)
def test_a_docker_image_is_scanned_by_its_index(user, image_tools, registry, scanner):
    layout = Layout(equip(user, image_tools))
    index = layout.index(for_machine(layout.image(system(*debian_like()))))
    digest = registry.push(user, layout.publish(index), how="--format=v2s2")
    registry.pull(user)
    database(user, scanner, "bash")
    summary = user.cordon("image", "scan", digest, "--scanner", scanner).stdout
    assert "bash 5.0-1, fixed in 99.0-1\n1 finding: 1 high" in summary
    assert FLAW in user.refusal("--image", digest, "--set", "image.fail_on=low")


@pytest.mark.parametrize("scanner", SCANNERS)
@pytest.mark.extended
def test_packages_of_no_known_distribution_give_no_clean_scan(user, image_tools, scanner):
    database(equip(user, image_tools), scanner, "bash")
    digest = store(user, system(debian_like()[-1]))
    assert "/var/lib/dpkg/status" in refused(user, "scan", digest, "--scanner", scanner)
    assert "has no scan" in user.refusal("--image", digest, "--set", "image.fail_on=high")
    done = user.cordon("image", "scan", store(user), "--scanner", scanner)
    assert "checked no system packages" in done.stderr


def test_a_scanners_report_must_be_about_the_image(user):
    digest, env = store(user), {"PATH": user.top / "bin"}
    assert "neither grype nor trivy" in refused(user, "scan", digest, env=env)
    assert "takes grype or trivy" in refused(user, "scan", digest, "--scanner", "other")
    report = json.dumps({"matches": [], "source": {"target": {"imageID": "sha256:" + "0" * 64}}})
    for answer, cause in (report, "not about this image"), ("{", "not JSON"):
        user.write(user.top / "bin/grype", f"#!/bin/sh\necho '{answer}'", 0o755)
        assert cause in refused(user, "scan", digest, env=env)
    assert listed(user)[0]["scanned"] is None


def test_version_1_signatures_and_scans_still_open(user):
    shutil.copytree(STORED / "images-v1", user.state / "images")
    (folder,) = (user.state / "images").glob("*/content/..")
    shutil.copy(STORED / "trust-v1/scan.json", folder)
    for path in [user.state, *user.state.rglob("*")]:
        user.own(path)
    user.cordon("image", "verify")
    key = user.write(user.top / "sample.pub", (STORED / "trust-v1/sample.pub").read_text())
    flags = ["--image", listed(user)[0]["digest"], "--mount", "/bin/busybox:/bin/echo"]
    flags += ["--set", f"image.keys=[{key}]", "--set", "image.max_scan_age=3650d"]
    for form in "simple", "dsse", "blob":
        sample = (STORED / f"trust-v1/{form}.json").read_text()
        user.write(folder.resolve() / "signatures/sample.json", sample)
        user.run(*flags, "--set", "image.fail_on=critical", "echo")
    assert FLAW in user.refusal(*flags, "--set", "image.fail_on=high")
