"""From a Debian mirror to a run, with the real tools, and then with each link broken."""

import functools
import http.server
import json
import shutil
import zipfile

import pytest
from support.harness import need
from support.image_tools import FLAW, MIRROR, Cosign, database, equip, installed
from support.images import entry, flip_byte, stored_folder, stored_tree, tar_of, unlocked

pytestmark = [pytest.mark.slow, pytest.mark.extended]


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


def files(folder):
    return functools.partial(QuietFiles, client_address=("", 0), server=None, directory=folder)


def debian(op, serve):
    """Serves the mirror. Returns its port, and the flags that make a base from it."""
    need("mmdebstrap")
    op.need_subordinate_ids()
    (suite,) = (installed(MIRROR) / "dists").iterdir()
    port = serve(files(MIRROR)).port
    line = f"deb [trusted=yes] http://127.0.0.1:{port} {suite.name} main"
    return port, ["--debian", suite.name, "--mirror", line]


def small_packages(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0"
        )
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    about = json.dumps({"name": "tiny", "version": "1.0.0", "bin": {"tiny": "tiny.js"}})
    script = "#!/usr/bin/env node\nconsole.log('from npm')"
    tar = tar_of([entry("package/package.json", about), entry("package/tiny.js", script)])
    (folder / "tiny.tar").write_bytes(tar)
    return folder


def build(op, base, ports):
    op.write("target.c", '#include <stdio.h>\nint main(void) { puts("from gcc"); }\n')
    packages = f"http://127.0.0.1:{ports[1]}"
    steps = [
        "apt-get update",
        "apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "
        "python3-pip npm gcc libc6-dev",
        f"pip install --break-system-packages --no-index --find-links {packages} tiny",
        f"npm install --global --no-audit --no-update-notifier {packages}/tiny.tar",
        "! touch target.c; cp target.c /usr/src; gcc -o /usr/local/bin/target /usr/src/target.c",
    ]
    setup = {
        "steps": [["sh", "-ec", step] for step in steps],
        "allow": [f"127.0.0.1:{port}" for port in ports],
    }
    policy = op.write(op.top / "p.yaml", json.dumps({"image": {"digest": base}, "setup": setup}))
    words = ["-p", policy, "--yes", "--label", "built"]
    return op.cordon("image", "build", *words, timeout=600).stdout.strip()


def break_each_link(op, digest, signer, flags, release):
    def refusal(*more):
        return op.refusal("--image", digest, *flags, *more)

    folder = stored_folder(op, digest)
    assert digest in op.refusal("--image", "built")
    assert "by none of those keys" in op.refusal("--image", digest, *Cosign(op, "other").required)
    assert f"{FLAW} in bash" in op.refusal("--image", digest, "--set", "image.fail_on=high")
    database(op, "trivy", "bash", days_old=30, release=release)
    op.cordon("image", "scan", digest, "--scanner", "trivy")
    assert "its scan is stale" in refusal()
    (folder / "scan.json").unlink()
    assert "it has no scan" in refusal()
    shutil.rmtree(folder / "signatures")
    assert "it is not signed" in refusal()
    op.write(unlocked(stored_tree(op, folder.name) / "content/root") / "added")
    assert "changed" in refusal()
    flip_byte(unlocked(folder / "content/oci/blobs/sha256" / folder.name))
    assert "is damaged" in refusal()
    op.cordon("image", "remove", digest)
    assert "never pulled" in refusal()


def test_the_whole_way(me, image_tools, registry, serve):
    op = equip(me, image_tools)
    mirror, from_debian = debian(op, serve)
    base = op.cordon("image", "build", *from_debian, timeout=600).stdout.strip()
    op.cordon("image", "export", base, op.top / "base")
    op.cordon("image", "remove", base)
    registry.push(op, op.top / "base")
    assert registry.pull(op).stdout.strip() == base

    digest = build(op, base, [mirror, serve(files(small_packages(op.top / "packages"))).port])
    signer = Cosign(op)
    op.cordon("image", "sign", digest, "--key", signer.key)
    op.cordon("image", "export", digest, op.top / "built")
    signer.verify_layout(op.top / "built")
    release = op.sh(". /etc/os-release; echo $VERSION_ID $VERSION_CODENAME", "--image", digest)
    release = release.stdout.split()
    database(op, "grype", "bash", release=release)
    assert FLAW in op.cordon("image", "scan", digest).stdout

    flags = [*signer.required, "--set", "image.fail_on=critical"]
    done = op.sh("target; python3 -m tiny; tiny", "--image", digest, *flags)
    assert done.stdout == "from gcc\nfrom pip\nfrom npm\n"
    break_each_link(op, digest, signer, flags, release)


def test_an_ordinary_user_makes_a_base_and_installs_in_it(user, serve):
    mirror, from_debian = debian(user, serve)
    steps = "[[apt-get, update], [apt-get, install, -y, --no-install-recommends, binutils]]"
    setup = ["--set", f"setup.steps={steps}", "--allow", f"127.0.0.1:{mirror}", "--yes"]
    digest = user.cordon("image", "build", *from_debian, *setup, timeout=600).stdout.strip()
    assert "GNU ld" in user.run("--image", digest, "ld", "--version").stdout
