"""A stand-in for AMD and its processors: a chain of the tests' own, reports, and configfs-tsm."""

import base64
import hashlib
import os
import struct
import threading
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

MEASUREMENT = hashlib.sha384(b"a made-up guest").hexdigest()
CHIP = hashlib.sha512(b"a made-up chip").digest()
TCB = {"bootloader": 4, "tee": 1, "snp": 24, "microcode": 219}
TURIN_TCB = TCB | {"fmc": 2}
CPUID = {"Milan": b"\x19\x01\x01", "Genoa": b"\x19\x11\x01", "Turin": b"\x1a\x02\x01"}
POLICY, MIGRATION, DEBUG = 0x30000, 1 << 18, 1 << 19
SIGNED_BYTES, REPORT_BYTES = 0x2A0, 0x4A0
GUIDS = {
    "VCEK": "63da758d-e664-4564-adc5-f4b93be8accd",
    "VLEK": "a8074bc2-a25a-483e-aae6-39c045a0b8a1",
    "ASK": "4ab7b379-bbac-4fe4-a02f-05aef327c782",
    "ARK": "c0b406a4-a803-4952-9743-3fb6014cd0ae",
}
AMD = "1.3.6.1.4.1.3704.1."
LEVELS = {"bootloader": "3.1", "tee": "3.2", "snp": "3.3", "microcode": "3.8", "fmc": "3.9"}
# Each field's offset and size.
FIELDS = {
    "version": (0x00, 4),
    "policy": (0x08, 8),
    "vmpl": (0x30, 4),
    "algorithm": (0x34, 4),
    "current_tcb": (0x38, 8),
    "platform": (0x40, 8),
    "key_info": (0x48, 4),
    "report_data": (0x50, 64),
    "measurement": (0x90, 48),
    "host_data": (0xC0, 32),
    "migration_agent": (0x160, 32),
    "reported_tcb": (0x180, 8),
    "cpuid": (0x188, 3),
    "chip_id": (0x1A0, 64),
    "committed_tcb": (0x1E0, 8),
    "firmware": (0x1E8, 3),
    "launch_tcb": (0x1F0, 8),
}
TCB_FIELDS = [name for name in FIELDS if name.endswith("_tcb")]


# Debian 12's cryptography cannot sign a certificate with RSA-PSS, so they are put together here.
def der(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8 or 1, "big")
    return bytes([tag, *([0x80 | len(size)] if len(body) > 127 else [])]) + size + body


def sequence(*parts):
    return der(0x30, *parts)


def integer(value):
    return der(2, value.to_bytes(value.bit_length() // 8 + 1, "big"))


def oid(dotted):
    first, second, *rest = map(int, dotted.split("."))
    body = [40 * first + second]
    for arc in rest:
        body += [0x80 | arc >> shift & 0x7F for shift in (14, 7) if arc >> shift] + [arc & 0x7F]
    return der(6, bytes(body))


SHA384 = sequence(oid("2.16.840.1.101.3.4.2.2"), der(5))
RSA_PSS = sequence(
    oid("1.2.840.113549.1.1.10"),
    sequence(
        der(0xA0, SHA384),
        der(0xA1, sequence(oid("1.2.840.113549.1.1.8"), SHA384)),
        der(0xA2, integer(48)),
    ),
)
RSA_PKCS1 = sequence(oid("1.2.840.113549.1.1.12"), der(5))
AUTHORITY = [("2.5.29.19", sequence(der(1, b"\xff"))), ("2.5.29.15", der(3, b"\x02\x04"))]


def certificate(name, key, issuer, issuer_key, extensions, days=(-1, 365), pss=True):
    """In DER. It is valid between those two days, which count from now."""

    def named(text):
        return sequence(der(0x31, sequence(oid("2.5.4.3"), der(0x0C, text.encode()))))

    def day(offset):
        moment = datetime.now(UTC) + timedelta(days=offset)
        return der(0x17, moment.strftime("%y%m%d%H%M%SZ").encode())

    algorithm = RSA_PSS if pss else RSA_PKCS1
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    listed = [sequence(oid(dotted), der(4, value)) for dotted, value in extensions]
    body = sequence(
        der(0xA0, integer(2)),
        integer(0),
        algorithm,
        named(issuer),
        sequence(*map(day, days)),
        named(name),
        public,
        der(0xA3, sequence(*listed)),
    )
    scheme = padding.PSS(padding.MGF1(hashes.SHA384()), 48) if pss else padding.PKCS1v15()
    return sequence(body, algorithm, der(3, b"\0", issuer_key.sign(body, scheme, hashes.SHA384())))


def pem(*certificates):
    return b"".join(
        b"-----BEGIN CERTIFICATE-----\n%s-----END CERTIFICATE-----\n" % base64.encodebytes(one)
        for one in certificates
    )


def table(*entries):
    """What a hypervisor gives, from pairs of a name in GUIDS and the bytes."""
    rows, offset = b"", 24 * (len(entries) + 1)
    for name, content in entries:
        rows += uuid.UUID(GUIDS[name]).bytes + struct.pack("<II", offset, len(content))
        offset += len(content)
    return rows + bytes(24) + b"".join(content for _, content in entries)


def bind(nonce, host_key):
    return hashlib.sha512(b"cordon attestation v1\0" + nonce + host_key.encode()).digest()


@cache
def rsa_key(_name):
    """Half the size of AMD's, and made once, since that is most of a test's time."""
    return rsa.generate_private_key(65537, 2048)


class Maker:
    """An ARK and an ASK. All makers use the same names, and differ in their keys."""

    def __init__(self, name="AMD", ark_days=(-1, 365), ask_days=(-1, 365)):
        self.ark_key, self.ask_key = rsa_key(f"{name} ARK"), rsa_key(f"{name} ASK")
        self.ark = certificate("ARK", self.ark_key, "ARK", self.ark_key, AUTHORITY, ark_days)
        self.ask = certificate("ASK", self.ask_key, "ARK", self.ark_key, AUTHORITY, ask_days)
        self.roots = pem(self.ask, self.ark)


class Chip:
    """A processor, with its VCEK or VLEK. `leaf` is that key's certificate."""

    def __init__(self, maker=None, product="Milan", kind="VCEK", tcb=None, curve=ec.SECP384R1):
        self.maker, self.product, self.kind = maker or Maker(), product, kind
        self.tcb = tcb or (TURIN_TCB if product == "Turin" else TCB)
        self.id = CHIP[:8] if product == "Turin" else CHIP
        self.key = ec.generate_private_key(curve())
        self.leaf = self.certify()

    def extensions(self):
        owner = {"4": self.id} if self.kind == "VCEK" else {"5": der(0x16, b"cloud.example")}
        levels = {LEVELS[part]: integer(level) for part, level in self.tcb.items()}
        return {"1": integer(0), "2": der(0x16, f"{self.product}-B1".encode())} | levels | owner

    def certify(self, changes=None, more=(), by=None, **options):
        """`changes` replaces AMD's extensions, or with None removes them, and `more` adds some."""
        stated = [*(self.extensions() | (changes or {})).items(), *more]
        extensions = [(AMD + arc, value) for arc, value in stated if value is not None]
        issuer = by or ("ASK", self.maker.ask_key)
        return certificate(f"SEV-{self.kind}", self.key, *issuer, extensions, **options)

    def table(self):
        return table((self.kind, self.leaf), ("ASK", self.maker.ask), ("ARK", self.maker.ark))

    def pack_tcb(self, **changes):
        order = ["bootloader", "tee", "", "", "", "", "snp", "microcode"]
        if self.product == "Turin":
            order = ["fmc", "bootloader", "tee", "snp", "", "", "", "microcode"]
        return bytes((self.tcb | changes).get(part, 0) for part in order)

    def report(self, report_data=b"", at=None, **fields):
        """A signed report. Numbers or bytes replace FIELDS, and `at` single bytes."""
        usual = dict.fromkeys(TCB_FIELDS, self.pack_tcb()) | {
            "version": 3,
            "policy": POLICY,
            "algorithm": 1,
            "platform": 1,
            "key_info": 4 if self.kind == "VLEK" else 0,
            "report_data": report_data,
            "measurement": bytes.fromhex(MEASUREMENT),
            "migration_agent": b"\xff" * 32,
            "cpuid": CPUID[self.product],
            "chip_id": self.id,
            "firmware": bytes([29, 55, 1]),
        }
        body = bytearray(SIGNED_BYTES)
        for name, value in (usual | fields).items():
            offset, size = FIELDS[name]
            packed = value if isinstance(value, bytes) else value.to_bytes(size, "little")
            body[offset : offset + size] = packed.ljust(size, b"\0")
        for offset, value in (at or {}).items():
            body[offset] = value
        signature = self.key.sign(bytes(body), ec.ECDSA(hashes.SHA384()))
        for scalar in utils.decode_dss_signature(signature):
            body += scalar.to_bytes(72, "little")
        return bytes(body).ljust(REPORT_BYTES, b"\0")

    def policy(self, roots_file):
        """The `attestation` section that accepts its reports. It writes the roots there."""
        roots_file.write_bytes(self.maker.roots)
        roots_file.chmod(0o644)
        return {"roots": [str(roots_file)], "measurements": [MEASUREMENT], "min_tcb": self.tcb}


class Configfs:
    """While it is entered, `folder` can be bound at /sys/kernel/config, for any user.

    A test may replace `answer`, which makes a report of the report_data, and `writes`, by which
    the generation then rises. `asked` lists each report_data. set() changes the plain files.
    """

    def __init__(self, folder, chip, provider="sev_guest"):
        self.folder, self.entry = folder, folder / "tsm/report/cordon"
        self.answer, self.writes, self.asked = chip.report, 1, []
        self.generation, self.is_ending = 0, False
        self.entry.mkdir(parents=True)
        for place in [folder, folder / "tsm", self.entry.parent, self.entry]:
            place.chmod(0o755)
        for name in ["inblob", "outblob"]:
            os.mkfifo(self.entry / name)
            (self.entry / name).chmod(0o666)
        self.set(provider=f"{provider}\n".encode(), auxblob=chip.table(), generation=b"0\n")
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def set(self, **files):
        for name, content in files.items():
            (self.entry / name).write_bytes(content)
            (self.entry / name).chmod(0o644)

    def serve(self):
        while not self.is_ending:
            report_data = (self.entry / "inblob").read_bytes()
            if not report_data:
                continue
            self.asked.append(report_data)
            self.generation += self.writes
            self.set(generation=b"%d\n" % self.generation)
            with suppress(BrokenPipeError):
                (self.entry / "outblob").write_bytes(self.answer(report_data))

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.is_ending = True
        # Opening both ends of each releases the thread, wherever it waits.
        while self.thread.is_alive():
            for name in ["inblob", "outblob"]:
                os.close(os.open(self.entry / name, os.O_RDWR))
            self.thread.join(0.01)
