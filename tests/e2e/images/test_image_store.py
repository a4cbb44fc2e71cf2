"""Images share their layers, and those that version 1 of the store holds still run."""

import json
import os
import shutil
import tarfile

import pytest
from support.environments import OwnRoot, users_layer
from support.harness import STORED
from support.images import (
    Layout,
    config_of,
    entry,
    flip_byte,
    listed,
    store,
    stored_folder,
    stored_tree,
    system,
    tar_of,
    unlocked,
)


def size_of(op):
    return int(op.host(f"du -sk {op.state}").stdout.split()[0])


def parts_of(op):
    return sorted(path.name for path in op.state.glob("parts/[bt]*"))


def test_images_on_one_base_cost_it_once(op):
    base = system(entry("big", os.urandom(4 << 20)))
    digests = [store(op, base, [entry("own", "0")])]
    first, parts = size_of(op), parts_of(op)
    digests += [store(op, base, [entry("own", str(n))]) for n in range(1, 4)]
    assert size_of(op) - first < first / 20
    assert [op.run("--image", digest, "cat", "/own").stdout for digest in digests] == list("0123")
    op.cordon("image", "remove", *digests[1:])
    assert parts_of(op) == parts
    op.cordon("image", "verify")
    op.cordon("image", "remove", digests[0])
    assert not parts_of(op)


def test_a_changed_base_refuses_every_image_on_it(user):
    base, child = store(user, system()), store(user, system(), [entry("own")])
    flip_byte(unlocked(stored_tree(user, base) / "content/root/etc/marker"))
    assert "not as it was stored" in user.refusal("--image", child)
    assert "/etc/marker" in user.cordon("image", "verify", child, status=1).stdout
    layout = Layout(user)
    source = layout.publish(layout.image(system(), [entry("other")]))
    assert "not as it was stored" in user.cordon("image", "import", source, status=125).stderr


def test_a_layer_cannot_claim_to_be_a_stored_one(user):
    store(user, system())
    layout = Layout(user)
    source = layout.publish(layout.image([entry("other")], config=config_of([tar_of(system())])))
    assert "does not match" in user.cordon("image", "import", source, status=125).stderr
    assert len(listed(user)) == 1


def test_changed_owners_are_found(user):
    digest = store(user, users_layer())
    unlocked(stored_tree(user, digest) / "content/owners").write_bytes(b"")
    assert "owners of its files" in user.cordon("image", "verify", status=1).stdout


@pytest.mark.extended
def test_the_most_layers_run(user):
    layers = [[entry(f"layer/{n}")] for n in range(255)]
    own = OwnRoot(user, "native", system(), *layers)
    assert len(user.run("--image", own.digest, "ls", "/layer").stdout.split()) == 255
    assert len(own.sh("ls /layer").stdout.split()) == 255


def test_a_state_folder_that_takes_no_overlay_stores_an_image_whole(root):
    layout = Layout(root)
    source = layout.publish(layout.image(system(), [entry("etc/.wh.marker"), entry("own", "x")]))
    script = f"""mkdir $CORDON_STATE; mount -t ramfs -o mode=700 none $CORDON_STATE
        {root.program} run --direct --image $({root.program} image import {source}) ls /etc /own
        {root.program} image verify"""
    done = root.call(["unshare", "-m", "sh", "-ec", script])
    assert "shares no files" in done.stderr and "is intact" in done.stdout
    assert "/own" in done.stdout and "marker" not in done.stdout


def store_in_version_1(op):
    """The folder as the first release made it, and as a restored one is, unsealed."""
    layout = Layout(op, "old")
    image = layout.image(users_layer(), how="plain")
    folder = stored_folder(op, image["digest"])
    op.folder(op.state).chmod(0o700)
    about = {"v": 1, "stored": "2026-01-01T00:00:00Z", "bytes": 1, "files": 1, "seal": {}}
    op.write(folder / "image.json", json.dumps(about))
    op.host(
        f"""cd {folder}; mkdir -p content/root; cp -r {layout.publish(image)} content/oci
        tar -xf {layout.file(layout.layers[0]["digest"])} -C content/root --no-same-owner
        chmod -R a=rX content/root"""
    )
    op.cordon("image", "verify")
    return image["digest"]


def test_an_image_of_version_1_runs_and_gains_its_owners(user):
    digest = store_in_version_1(user)
    assert user.run("--image", digest, "cat", "/etc/marker").stdout == "from the image\n"
    assert not parts_of(user)
    flags = ["--image", digest, "--writable-root", "--user", "root", "--tier", "gvisor"]
    box = user.sandbox(*flags, "--set=workspace.mode=empty")
    assert box.sh("stat -c %u:%a /home/app; touch /new").stdout == "777:750\n"
    child = user.cordon("image", "commit", box.id).stdout.strip()
    box.stop()
    user.cordon("image", "verify")
    user.cordon("image", "remove", digest)
    user.run("--image", child, "cat", "/new")
    user.cordon("image", "verify")


def test_a_version_2_store_still_opens(user):
    shutil.copytree(STORED / "images-v2", user.state, symlinks=True, dirs_exist_ok=True)
    user.state.chmod(0o700)
    for path in [user.state, *user.state.rglob("*")]:
        user.own(path)
    user.cordon("image", "verify")
    (image,) = listed(user)
    flags = ["--image", image["digest"], "--mount", "/bin/busybox:/bin/sh", "--writable-root"]
    script = "cat /greeting; stat -c %u:%a /owned"
    assert user.sh(script, *flags, "--tier=gvisor").stdout == "hello\n777:600\n"


def test_a_link_to_a_lower_layers_file_counts_as_a_copy(user):
    layout = Layout(user)
    links = [[entry(f"name{n}", type=tarfile.LNKTYPE, linkname="big")] for n in range(4)]
    source = layout.publish(layout.image([entry("big", bytes(1 << 20))], *links))
    done = user.cordon("image", "import", source, "--max-size=3m", status=125)
    assert "--max-size" in done.stderr
    user.cordon("image", "import", source, "--max-size=6m")
