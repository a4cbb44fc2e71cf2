"""`cordon image import --kernel`, and what the other commands do with a kernel."""

import fcntl
import gzip
import hashlib
import io
import json
import lzma
import os
import platform
import shutil
import signal
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import images
from support.harness import REPOSITORY, STORED, need, need_other_users, unavailable, wait_for

MIB = 1 << 20
RELEASE = "6.1.0-0-test"
PARTS = ["virtio_mmio", "virtio_blk", "virtio_console", "erofs", "overlay", "ext4"]
X86_64, AARCH64 = 62, 183


@pytest.fixture(autouse=True)
def on_x86():
    if platform.machine() != "x86_64":
        unavailable("only kernels for x86-64 are understood")


@pytest.fixture
def debian():
    path = REPOSITORY / ".tools/kernel.deb"
    if not path.exists():
        pytest.skip("there is no .tools/kernel.deb; run scripts/install-kernel")
    return path


def elf_header(kind, machine, segments=0, sections=0):
    fields = kind, machine, 1, 0, 64, 64, 0, 64, 56, segments, 64, sections, 0
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HHIQQQIHHHHHH", *fields)


def vmlinux(machine=X86_64, code=b"made-up code" * 99):
    segment = struct.pack("<IIQQQQQQ", 1, 5, 120, 0, 0, len(code), len(code), 0)
    return elf_header(2, machine, segments=1) + segment + code


def module(depends="", machine=X86_64):
    names, info = b"\0.modinfo\0", f"license=GPL\0depends={depends}\0".encode()
    table = struct.pack("<IIQQQQ24x", 0, 3, 0, 0, 192, len(names))
    table += struct.pack("<IIQQQQ24x", 1, 1, 0, 0, 192 + len(names), len(info))
    return elf_header(1, machine, sections=2) + table + names + info


def packed(content, kind):
    if kind in ("zst", "lz4"):
        argv = ["zstd", "-1"] if kind == "zst" else ["lz4", "-l"]
        need(argv[0])
        return subprocess.run([*argv, "-c"], input=content, capture_output=True, check=True).stdout
    return {"": bytes, "gz": gzip.compress, "xz": lzma.compress}[kind](content)


def bzimage(kernel=None, kind="gz", size=None):
    kernel = kernel or vmlinux()
    payload = packed(kernel, kind)
    if kind != "gz":
        payload += struct.pack("<I", size or len(kernel))
    setup = bytearray(1024 + 16)
    setup[0x1F1], setup[0x202:0x206] = 1, b"HdrS"
    struct.pack_into("<II", setup, 0x248, 16, len(payload))
    return bytes(setup) + payload


def tar_of(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return out.getvalue()


def deb(data, kind="xz", machine="amd64", fields="", name="linux-image-test"):
    """data is a dictionary of files, or the finished member."""
    control = f"Package: {name}\nArchitecture: {machine}\n{fields}".encode()
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": gzip.compress(tar_of({"control": control})),
        f"data.tar.{kind}".rstrip("."): (
            data if isinstance(data, bytes) else packed(tar_of(data), kind)
        ),
    }
    out = b"!<arch>\n"
    for name, content in members.items():
        out += f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n".encode() + content
        out += b"\n" * (len(out) % 2)
    return out


def contents(built_in=(), top="lib", kind="", kernel=None, **modules):
    """A package's files. A keyword gives a module's content, or None to leave it out."""
    folder = f"{top}/modules/{RELEASE}"
    files = {
        f"boot/vmlinuz-{RELEASE}": kernel or bzimage(),
        f"{folder}/modules.builtin": "".join(f"kernel/{name}.ko\n" for name in built_in).encode(),
    }
    for name, content in (dict.fromkeys(PARTS, module()) | modules).items():
        if content and name not in built_in:
            files[f"{folder}/kernel/{name}.ko.{kind}".rstrip(".")] = packed(content, kind)
    return files


def imported(op, content=None, **options):
    source = op.write("source", content or deb(contents()))
    return op.cordon("image", "import", "--kernel", source, **options).stdout.strip()


def refusal(op, content, *flags):
    """Checks that the import fails and leaves the store empty. Returns the message."""
    source = content if isinstance(content, Path) else op.write("source", content)
    done = op.cordon("image", "import", "--kernel", source, *flags, status=125)
    assert done.stdout == ""
    assert not [*op.state.glob("kernels/*"), *op.state.glob("images/drafts/*")]
    return done.stderr


def kernels(op):
    return json.loads(op.cordon("image", "list", "--kernel", "--json").stdout)


def folder_of(op, digest):
    return op.state / "kernels" / digest.removeprefix("sha256:")


def digest_of(path):
    return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.extended
def test_debians_cloud_kernel(op, debian):
    digest = imported(op, debian.read_bytes(), umask=0o077)
    folder = folder_of(op, digest)
    assert digest_of(folder / "kernel.json") == digest
    manifest = json.loads((folder / "kernel.json").read_text())
    assert manifest["v"] == 1 and manifest["vmlinux"] == digest_of(folder / "vmlinux")
    kernel = (folder / "vmlinux").read_bytes()
    assert kernel.startswith(b"\x7fELF")
    assert f"Linux version {manifest['release']} ".encode() in kernel
    loaded = []
    for entry in manifest["modules"]:
        path = folder / f"{entry['name']}.ko"
        assert digest_of(path) == entry["digest"]
        needs = path.read_bytes().split(b"\0depends=")[1].split(b"\0")[0].decode()
        assert set(filter(None, needs.replace("-", "_").split(","))) <= set(loaded)
        loaded.append(entry["name"])
    assert {"virtio_blk", "erofs", "overlay", "vsock"} <= set(loaded) and "ext4" not in loaded
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o444] * (len(loaded) + 2)

    words = "image", "import", "--kernel", "--json", "-"
    again = op.cordon(*words, input=debian.read_bytes(), text=False)
    assert json.loads(again.stdout)["digest"] == digest
    bare = folder_of(op, imported(op, kernel))
    assert digest_of(bare / "vmlinux") == manifest["vmlinux"]


def test_a_killed_import_leaves_the_store_as_it_was(op, debian):
    digest = imported(op)
    source = op.write("kernel.deb", debian.read_bytes())
    process = op.popen([op.program, "image", "import", "--kernel", source])
    wait_for(lambda: list(op.state.glob("images/drafts/*/scratch/*")), "unpacking")
    worker = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    os.kill(worker, signal.SIGSTOP)
    status = Path(f"/proc/{worker}/status").read_text()
    assert "Seccomp:\t2" in status and "CapPrm:\t0000000000000000" in status
    process.kill()
    process.wait()
    assert list(op.state.glob("kernels/*")) == [folder_of(op, digest)]
    op.cordon("gc")
    assert not list(op.state.glob("images/drafts/*"))


@pytest.mark.parametrize("kind", ["gz", "xz", "zst", "lz4"])
def test_a_bzimage_gives_its_elf_file(user, kind):
    assert imported(user, bzimage(kind=kind)) == imported(user, vmlinux())
    [kernel] = kernels(user)
    assert (kernel["release"], kernel["modules"]) == (None, [])


@pytest.mark.parametrize("kind", ["", "gz", "xz", "zst"])
def test_the_packaging_does_not_change_the_digest(user, kind):
    assert imported(user, deb(contents(top="usr/lib", kind=kind), kind)) == imported(user)


def test_only_needed_modules_are_kept_in_load_order(user):
    modules = {
        "virtio_blk": module("virtio,some-ring"),
        "some-ring": module("virtio"),
        "virtio": module(),
        "ext4": module("crc16"),
        "crc32c_generic": module(),
        "virtio_net": module("absent"),
    }
    imported(user, deb(contents(["virtio_mmio", "overlay", "crc16"], **modules)))
    [kernel] = kernels(user)
    order = "crc32c_generic virtio some_ring virtio_blk virtio_console erofs ext4"
    assert (kernel["release"], kernel["modules"]) == (RELEASE, order.split())


def split(op, place=f"usr/lib/modules/{RELEASE}/vmlinuz", version="1", top="usr/lib"):
    """The three packages that later versions of Debian have for one kernel."""
    files = contents(["ext4"], top=top, kind="xz")
    listing = f"{top}/modules/{RELEASE}/modules.builtin"
    parts = {
        "base": {listing: files.pop(listing)},
        "binary": {place: files.pop(f"boot/vmlinuz-{RELEASE}")},
        "modules": files,
    }
    fields = f"Version: {version}\n"
    return [
        op.write(f"{part}-{version}.deb", deb(data, name=f"linux-{part}-{RELEASE}", fields=fields))
        for part, data in parts.items()
    ]


@pytest.mark.parametrize("place", [f"usr/lib/modules/{RELEASE}/vmlinuz", f"boot/vmlinuz-{RELEASE}"])
def test_a_split_kernel_is_the_same_as_a_whole_one(user, place):
    whole, parts = imported(user, deb(contents(["ext4"]))), split(user, place)
    for order in [parts, parts[::-1]]:
        assert user.cordon("image", "import", "--kernel", *order).stdout.strip() == whole


def test_the_parts_of_a_split_kernel_must_all_be_there_and_match(user):
    base, binary, modules = split(user)
    advice = f"download linux-base-{RELEASE} linux-binary-{RELEASE} linux-modules-{RELEASE}`"
    meta = deb({}, fields=f"Depends: dracut | other, linux-binary-{RELEASE} (= 1)\n")
    for some in [(base, binary), (base, modules), (binary, modules), (binary,), (meta,)]:
        assert advice in refusal(user, *some)
    meta = deb({}, fields="Depends: linux-base-cloud (= 9), linux-image-9-cloud (= 9)\n")
    assert "`apt-get download linux-image-9-cloud`" in refusal(user, meta)

    for last, cause in [
        (split(user, version="2")[2], "its version is 2"),
        (binary, "twice"),
        (user.write("bare", vmlinux()), "bare is not a Debian package"),
        (user.write("empty"), "empty is not a Debian package"),
        ("absent.deb", "cannot open absent.deb"),
    ]:
        assert cause in refusal(user, base, binary, last)
    # It must not be completed by the bytes of the next.
    assert "cut short" in refusal(user, modules.read_bytes()[:-9], base, binary)
    assert "at most 8 packages" in refusal(user, *[base] * 9)
    assert "did not expect" in user.cordon("image", "import", base, binary, status=125).stderr
    other = split(user, "usr/lib/modules/9/vmlinuz")[1]
    assert "mixes the releases" in refusal(user, base, other, modules)


def chain(length):
    links = {f"m{n}": module(f"m{n + 1}") for n in range(length)}
    return contents([f"m{length}"], ext4=module("m0"), **links)


def with_long_header():
    info = tarfile.TarInfo("sparse")
    info.pax_headers = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}
    sparse_map = (b"1500000\n" + b"0\n0\n" * 1500000).ljust(6 * MIB, b"\0")
    info.size = len(sparse_map)
    return deb(info.tobuf() + sparse_map + tar_of(contents()), "")


def with_many_files():
    many = tarfile.TarInfo("empty").tobuf() * 100001
    return deb(gzip.compress(many + tar_of(contents()), 1), "gz")


def with_wrong_checksum():
    data = bytearray(packed(tar_of(contents()) + bytes(MIB), "xz"))
    data[-10] ^= 1
    return deb(bytes(data))


REFUSED = {
    "empty": (lambda: b"", "not a Debian package, an ELF vmlinux or a bzImage"),
    "text": (lambda: b"hello\n" * 999, "not a Debian package, an ELF vmlinux or a bzImage"),
    "program": (Path("/bin/true").read_bytes, "not a kernel"),
    "module": (module, "not a kernel"),
    "library": (lambda: deb({}).replace(b"debian-binary", b"some-object.o"), "an ar archive"),
    "meta": (
        lambda: deb({"usr/share/doc/x": b""}, fields="Depends: linux-image-9-cloud (= 9)\n"),
        "`apt-get download linux-image-9-cloud`",
    ),
    "no kernel": (lambda: deb({"usr/bin/x": b""}), "holds no kernel"),
    "foreign package": (lambda: deb(contents(), machine="arm64"), "architecture arm64"),
    "foreign kernel": (lambda: bzimage(vmlinux(AARCH64)), "another architecture"),
    "foreign module": (lambda: deb(contents(ext4=module("", AARCH64))), "another architecture"),
    "missing part": (lambda: deb(contents(erofs=None)), "a guest needs erofs"),
    "missing dependency": (lambda: deb(contents(ext4=module("jbd2"))), "ext4 needs jbd2"),
    "missing crc32c": (
        lambda: deb(contents(erofs=module("libcrc32c"), libcrc32c=module())),
        "needs crc32c_generic",
    ),
    "cycle": (lambda: deb(contents(ext4=module("a"), a=module("ext4"))), "depends on itself"),
    "path as dependency": (lambda: deb(contents(ext4=module("../x"))), "malformed depends="),
    "long chain": (lambda: deb(chain(59)), "over 64 of its modules"),
    "two releases": (lambda: deb(contents() | {"lib/modules/9/a.ko": b"a"}), "mixes the releases"),
    "odd release": (lambda: deb({"boot/vmlinuz-\033[2J": bzimage()}), "no kernel release"),
    "module twice": (lambda: deb(contents() | {f"lib/modules/{RELEASE}/ext4.ko": b"a"}), "twice"),
    "bzip2": (lambda: deb(b"BZh", "bz2"), "not xz, zstd or gzip"),
    "short module": (lambda: deb(contents(ext4=module()[:100])), "cut short"),
    "short payload": (lambda: bzimage(kind="lz4", size=MIB), "cut short"),
    "checksum": (with_wrong_checksum, "damaged"),
    "long header": (with_long_header, "damaged"),
    "many files": (with_many_files, "at most 100000 files"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_cause(user, case):
    build, cause = REFUSED[case]
    assert cause in refusal(user, build())


def test_64_modules_are_allowed(user):
    imported(user, deb(chain(58)))
    assert len(kernels(user)[0]["modules"]) == 64


@pytest.mark.parametrize("kind", ["vmlinux", "bzImage", "", "gz", "xz", "zst"])
def test_a_file_that_is_cut_short_is_refused(user, kind):
    whole = {"vmlinux": vmlinux, "bzImage": bzimage}.get(kind, lambda: deb(contents(), kind))()
    for length in 30, len(whole) // 2, len(whole) - 2:
        message = refusal(user, whole[:length])
        assert "cut short" in message or (kind == "bzImage" and "not a Debian" in message)
    imported(user, whole)


@pytest.mark.extended
def test_bombs_are_refused(user):
    def padded(size):
        zeros = packed(bytes(MIB), "zst")
        return deb(packed(tar_of(contents()), "zst") + zeros * size, "zst")

    assert "256 MiB allowed" in refusal(user, padded(260))
    large = vmlinux(code=bytes(257 * MIB))
    assert "256 MiB allowed" in refusal(user, bzimage(large, "zst"))
    assert "unpacks to over 256" in refusal(user, bzimage(large, "zst") + bytes(MIB))
    for size, cause in (257, "it is over 256"), (513, "it is over 512"):
        os.truncate(source := user.write("source", vmlinux()), size * MIB)
        assert cause in refusal(user, source)
    imported(user, padded(250))


def test_flags_for_images_are_refused(user):
    assert "--label does not apply" in refusal(user, vmlinux(), "--label", "a")


def test_kernels_and_images_are_kept_apart(op):
    kernel, image = imported(op), images.store(op)
    assert [entry["digest"] for entry in images.listed(op)] == [image]
    assert kernel not in op.cordon("image", "list").stdout
    assert op.cordon("image", "list", "--kernel").stdout.split() == [kernel, "1", "MiB", RELEASE]
    assert "is a kernel, not an image" in op.refusal("--image", kernel)
    verdicts = json.loads(op.cordon("image", "verify", "--json").stdout)
    assert [(v["digest"], v["kind"]) for v in verdicts] == [(image, "image"), (kernel, "kernel")]


def test_a_kernel_in_use_is_not_removed(op):
    digest = imported(op)
    held = os.open(folder_of(op, digest), os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)
    assert "in use" in op.cordon("image", "remove", digest, status=125).stderr
    os.close(held)
    op.cordon("image", "remove", digest[7:19])
    assert not kernels(op) and not list(op.state.glob("images/drafts/*"))


@pytest.mark.parametrize("name", ["kernel.json", "vmlinux", "erofs.ko"])
def test_a_changed_file_is_found(op, name):
    digest = imported(op)
    assert "is intact" in op.cordon("image", "verify", digest).stdout
    images.flip_byte(images.unlocked(folder_of(op, digest) / name))
    assert "does not match" in kernels(op)[0]["problem"]
    assert "does not match" in op.cordon("image", "verify", status=1).stdout
    assert "is damaged" in op.cordon("image", "import", "--kernel", "source", status=125).stderr
    op.cordon("image", "remove", digest)
    assert imported(op) == digest


def test_verify_trusts_no_kept_digest(user):
    digest = imported(user)
    path = folder_of(user, digest) / "vmlinux"
    right = digest_of(path)[7:]
    images.flip_byte(images.unlocked(path))
    kernels(user)
    # As if the disk had changed the file, which leaves its change time alone.
    [kept] = [p for p in user.state.glob("runtimes/*") if p.read_text() == digest_of(path)[7:]]
    kept.write_text(right)
    assert not kernels(user)[0]["problem"]
    user.cordon("image", "verify", digest, status=1)
    assert kernels(user)[0]["problem"]


def test_doctor_finds_writable_and_changed_kernels(user):
    def problems():
        report = json.loads(user.cordon("doctor", "--json", status=None).stdout)
        return {f["check"]: f["problem"] for f in report["findings"] if "image" in f["check"]}

    need_other_users()
    folder = folder_of(user, imported(user))
    assert not problems()
    folder.chmod(0o777)
    assert "other users" in problems()["image-writable"]
    folder.chmod(0o700)
    path = images.unlocked(folder / "erofs.ko")
    assert "erofs.ko" in problems()["image-writable"]
    images.flip_byte(path)
    assert "erofs.ko" in problems()["image-changed"]


def test_a_version_1_kernel_still_opens(user):
    shutil.copytree(STORED / "kernels-v1", user.state / "kernels")
    for path in [user.state, *user.state.rglob("*")]:
        user.own(path)
    user.state.chmod(0o700)
    user.cordon("image", "verify")
    [kernel] = kernels(user)
    assert (kernel["release"], kernel["modules"]) == (RELEASE, ["erofs"])
    assert imported(user, deb(contents(set(PARTS) - {"erofs"}))) == kernel["digest"]
