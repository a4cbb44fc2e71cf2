"""A registry on loopback, cosign with its public services off, and made-up scanner databases."""

import json
import socket
import sqlite3
import struct
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from support.harness import PATH, REPOSITORY, need, wait_for
from support.servers import FREE_PORTS

MIRROR = REPOSITORY / ".tools/debian"
PROGRAMS = {name: REPOSITORY / ".tools/images/bin" / name for name in ["cosign", "grype", "trivy"]}
PROGRAMS["cosign2"] = REPOSITORY / ".tools/cosign2/bin/cosign"
PASSWORD = "made-up-password"
FLAW = "CVE-2099-0001"


def installed(folder):
    if not (folder / "installed").exists():
        pytest.skip(f"{folder} is missing; scripts/install-image-tools makes it, with micromamba")
    return folder


def equip(op, tools):
    op.env |= {"PATH": f"{tools}:{PATH}", "COSIGN_PASSWORD": PASSWORD}
    return op


class Registry:
    def __init__(self, folder):
        need("docker-registry", "skopeo")
        self.port, self.folder = next(FREE_PORTS), folder
        self.app = f"127.0.0.1:{self.port}/app"
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": f"127.0.0.1:{self.port}"},
            "validation": {"disabled": True},
        }
        (folder / "settings.yml").write_text(json.dumps(settings))
        self.process = subprocess.Popen(
            ["docker-registry", "serve", folder / "settings.yml"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(self.listens, "the registry")

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def push(self, op, source, tag="1", how="--preserve-digests"):
        """source is a layout, perhaps with :TAG. Returns the digest in the registry."""
        words = [how, "--all", "--dest-tls-verify=false", "--digestfile", op.top / "pushed"]
        target = f"docker://{self.app}:{tag}"
        op.call(
            ["skopeo", "copy", *words, f"oci:{source}", target], env={"XDG_RUNTIME_DIR": op.top}
        )
        return (op.top / "pushed").read_text()

    def pull(self, op, which=":1", *flags, **options):
        return op.cordon("image", "pull", "--no-tls-verify", self.app + which, *flags, **options)

    def file(self, digest):
        name = digest.removeprefix("sha256:")
        return self.folder / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def close(self):
        self.process.kill()
        self.process.wait()


class Cosign:
    """A key pair, and cosign using it."""

    def __init__(self, op, name="cosign"):
        self.op, self.key, self.public = op, op.top / f"{name}.key", op.top / f"{name}.pub"
        op.call(["cosign", "generate-key-pair", "--output-key-prefix", op.top / name])
        self.required = ["--set", f"image.keys=[{self.public}]"]

    def sign(self, *words, command="sign"):
        offline = ["--use-signing-config=false", "--tlog-upload=false"]
        self.op.call(["cosign", command, "-y", "--key", self.key, *offline, *words])

    def verify(self, *words, program="cosign", status=0):
        offline = ["--key", self.public, "--insecure-ignore-tlog"]
        return self.op.call([program, "verify", *offline, *words], status=status)

    def verify_layout(self, layout, status=0):
        return self.verify("--offline", "--local-image", layout, program="cosign2", status=status)


def grype_database(op, package, built, release):
    """grype makes the tables on the first import, and takes the rows on the second."""
    seed, imported = op.top / "vulnerability.db", op.home / ".cache/grype/db/6/vulnerability.db"
    offline = {"GRYPE_CHECK_FOR_APP_UPDATE": "false", "GRYPE_DB_AUTO_UPDATE": "false"}
    seed.unlink(missing_ok=True)
    with closing(sqlite3.connect(seed)) as db, db:
        db.execute(
            "create table db_metadata"
            "(build_timestamp datetime, model integer, revision integer, addition integer)"
        )
        db.execute("insert into db_metadata values(?, 6, 1, 4)", [str(built)])
    op.call(["grype", "db", "import", op.own(seed)], env=offline)
    seed.write_bytes(imported.read_bytes())
    flaw = {"id": FLAW, "severities": [{"scheme": "CHMLN", "value": "high", "rank": 1}]}
    versions = {"version": {"type": "deb", "constraint": "< 99.0-1"}}
    affected = {"ranges": [versions | {"fix": {"version": "99.0-1", "state": "fixed"}}]}
    rows = f"""
        insert into blobs values(1, '{json.dumps(flaw)}'), (2, '{json.dumps(affected)}');
        insert into vulnerability_handles(id, name, status, provider_id, blob_id)
            values(1, '{FLAW}', 'active', 'debian', 1);
        insert into operating_systems
            (id, name, release_id, major_version, minor_version, label_version, codename, channel)
            values(1, 'debian', 'debian', '{release[0]}', '', '', '{release[1]}', '');
        insert into packages values(1, 'deb', '{package}');
        insert into affected_package_handles values(1, 1, 1, 1, 2);"""
    with closing(sqlite3.connect(seed)) as db, db:
        db.execute("insert into providers(id, date_captured) values('debian', ?)", [str(built)])
        db.executescript(rows if package else "")
    op.call(["grype", "db", "import", seed], env=offline)


def bolt_file(buckets):
    """A bbolt file of nested dicts, with one leaf page for each."""
    size, pages = 4096, [b"", b"", struct.pack("<QHHI", 2, 0x10, 0, 0)]

    def add_leaf(bucket):
        elements, data = b"", b""
        for place, (key, value) in enumerate(sorted(bucket.items())):
            is_bucket = isinstance(value, dict)
            if is_bucket and not value:
                value = struct.pack("<QQQHHI", 0, 0, 0, 2, 0, 0)
            else:
                value = struct.pack("<QQ", add_leaf(value), 0) if is_bucket else value.encode()
            distance = 16 * (len(bucket) - place) + len(data)
            elements += struct.pack("<IIII", is_bucket, distance, len(key), len(value))
            data += key.encode() + value
        pages.append(struct.pack("<QHHI", len(pages), 2, len(bucket), 0) + elements + data)
        return len(pages) - 1

    root = add_leaf(buckets)
    for place in 0, 1:
        meta = struct.pack("<IIIIQQQQQ", 0xED0CDAED, 2, size, 0, root, 0, 2, len(pages), place)
        fnv = 0xCBF29CE484222325
        for byte in meta:
            fnv = (fnv ^ byte) * 0x100000001B3 % 2**64
        pages[place] = struct.pack("<QHHI", place, 4, 0, 0) + meta + struct.pack("<Q", fnv)
    return b"".join(page.ljust(size, b"\0") for page in pages)


def trivy_database(op, package, built, release):
    buckets = {"vulnerability": {}}
    if package:
        buckets["vulnerability"][FLAW] = '{"Severity": "HIGH"}'
        buckets[f"debian {release[0]}"] = {package: {FLAW: '{"FixedVersion": "99.0-1"}'}}
    dates = dict.fromkeys(["UpdatedAt", "NextUpdate", "DownloadedAt"], built.isoformat())
    op.write(op.home / ".cache/trivy/db/trivy.db", bolt_file(buckets))
    op.write(op.home / ".cache/trivy/db/metadata.json", json.dumps({"Version": 2} | dates))


def database(op, scanner, package, days_old=0, release=("12", "bookworm")):
    """Gives the scanner one flaw, rated high, in that Debian package, or with None no flaw."""
    built = datetime.now(UTC).replace(microsecond=0) - timedelta(days=days_old)
    {"grype": grype_database, "trivy": trivy_database}[scanner](op, package, built, release)
    return built
