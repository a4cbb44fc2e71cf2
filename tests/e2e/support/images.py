"""Images made byte by byte, around a static busybox."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

import pytest

BUSYBOX = Path("/bin/busybox")
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
REF_NAME = "org.opencontainers.image.ref.name"
TOOLS = (
    "sh cat ls env id stat touch find readlink sleep true echo chmod chown mkdir rm cp head wget"
)


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def entry(name, content=b"", mode=0o644, **fields):
    info = tarfile.TarInfo(name)
    content = content.encode() if isinstance(content, str) else content
    info.size, info.mode, info.mtime = len(content), mode, 1_600_000_000
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, mode=0o755, **fields):
    return entry(name, mode=mode, type=tarfile.DIRTYPE, **fields)


def link(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar_of(entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return stream.getvalue()


def system(*more):
    """The entries of a small root file system."""
    if not BUSYBOX.exists():
        pytest.skip("busybox-static is not installed")
    return [
        folder("bin"),
        entry("bin/busybox", BUSYBOX.read_bytes(), 0o755),
        *(link(f"bin/{tool}", "busybox") for tool in TOOLS.split()),
        entry("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:777:777::/:/bin/sh\n"),
        entry("etc/marker", "from the image\n"),
        *more,
    ]


def compress(tar, how):
    if how == "zstd":
        return subprocess.run(["zstd", "-c"], input=tar, capture_output=True, check=True).stdout
    return gzip.compress(tar, 1, mtime=0) if how == "gzip" else tar


def config_of(tars, env=(), architecture=ARCHITECTURE, **more):
    rootfs = {"type": "layers", "diff_ids": [digest_of(tar) for tar in tars]}
    settings = {"Env": env} | more
    return {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}


class Layout:
    """An OCI layout beside the operator's workspace."""

    def __init__(self, op, name="layout"):
        self.op, self.path = op, op.top / name
        op.write(self.path / "oci-layout", '{"imageLayoutVersion": "1.0.0"}')

    def file(self, digest):
        return self.path / "blobs/sha256" / digest.removeprefix("sha256:")

    def blob(self, kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.op.write(self.file(digest_of(content)), content)
        return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}

    def image(self, *layers, how="gzip", config=None, **settings):
        """Each layer is a list of entries. Returns the manifest's descriptor."""
        tars = [layer if isinstance(layer, bytes) else tar_of(layer) for layer in layers]
        kind = LAYER if how == "plain" else f"{LAYER}+{how}"
        self.layers = [self.blob(kind, compress(tar, how)) for tar in tars]
        config = config or config_of(tars, **settings)
        self.config = self.blob("application/vnd.oci.image.config.v1+json", config)
        manifest = {"mediaType": MANIFEST, "config": self.config, "layers": self.layers}
        return self.blob(MANIFEST, {"schemaVersion": 2} | manifest)

    def index(self, *descriptors):
        return self.blob(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": descriptors})

    def publish(self, *descriptors):
        index = {"schemaVersion": 2, "manifests": descriptors}
        self.op.write(self.path / "index.json", json.dumps(index))
        return self.path


def tagged(descriptor, tag):
    return descriptor | {"annotations": {REF_NAME: tag}}


def for_machine(descriptor, architecture=ARCHITECTURE):
    return descriptor | {"platform": {"os": "linux", "architecture": architecture}}


def imported(op, source, *flags, **options):
    return op.cordon("image", "import", source, *flags, **options).stdout.strip()


def store(op, *layers, **settings):
    """Imports an image of these layers, by default of system() alone. Returns its digest."""
    layout = Layout(op)
    return imported(op, layout.publish(layout.image(*(layers or [system()]), **settings)))


def listed(op):
    return json.loads(op.cordon("image", "list", "--json").stdout)


def stored_folder(op, digest):
    return op.state / "images" / digest.removeprefix("sha256:")


def stored_tree(op, digest):
    """The part that holds the image's top layer, unpacked."""
    folder = stored_folder(op, digest) / "content/oci/blobs/sha256"
    manifest = json.loads((folder / digest.removeprefix("sha256:")).read_text())
    config = json.loads((folder / manifest["config"]["digest"][7:]).read_text())
    first, *rest = config["rootfs"]["diff_ids"]
    name = f"{first}-0"
    for layer in rest:
        name = digest_of(f"{name} {layer}".encode())
    return op.state / "parts" / f"tree-{name[7:]}"


def unlocked(path):
    """Opens a stored file or folder for a change, as its owner could."""
    subprocess.run(["chattr", "-f", "-i", path], check=False)
    path.chmod(path.stat().st_mode | 0o200)
    return path


def flip_byte(path, at=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 1
    path.write_bytes(content)
