"""`cordon image import`: what it takes, what it refuses, and what it leaves behind."""

import gzip
import json
import os
import resource
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.harness import IS_ROOT, is_alive, need, unavailable, wait_for
from support.images import (
    ARCHITECTURE,
    Layout,
    compress,
    config_of,
    digest_of,
    entry,
    flip_byte,
    folder,
    for_machine,
    hard_link,
    imported,
    link,
    listed,
    store,
    stored_folder,
    stored_tree,
    system,
    tagged,
    tar_of,
)


def refusal(op, source, *flags, **options):
    """Checks that the import fails and leaves the store empty. Returns the message."""
    done = op.cordon("image", "import", source, *flags, status=125, **options)
    assert done.stdout == ""
    assert [path.name for path in (op.state / "images").rglob("*")] in ([], ["drafts"])
    return done.stderr


def marker_in(op, digest):
    return op.run("--image", digest, "cat", "/etc/marker").stdout


def files_in(op, digest, top):
    return sorted(op.run("--image", digest, "find", top).stdout.split()[1:])


@pytest.mark.parametrize("how", ["plain", "gzip", "zstd"])
def test_a_layout_keeps_its_digest(op, how):
    layout = Layout(op)
    manifest = layout.image(system(), how=how)
    for _ in range(2):
        assert imported(op, layout.publish(manifest)) == manifest["digest"]
    assert marker_in(op, manifest["digest"]) == "from the image\n"
    assert [image["digest"] for image in listed(op)] == [manifest["digest"]]


@pytest.mark.parametrize("transport", ["oci-archive", "docker-archive"])
@pytest.mark.parametrize("way", ["file", "gzip", "stdin"])
def test_the_archives_that_skopeo_writes(user, transport, way):
    need("skopeo")
    layout = Layout(user)
    layers = system(), [entry("etc/marker", "upper\n")], [entry("etc/marker", "upper\n")]
    source = layout.publish(layout.image(*layers, env=["A=b"]))
    user.call(["skopeo", "copy", f"oci:{source}", f"{transport}:image.tar:example.com/app:1"])
    if way == "stdin":
        digest = user.host(f"cat image.tar | {user.program} image import -").stdout.strip()
    else:
        user.host("gzip -k image.tar")
        digest = imported(user, "image.tar" + ".gz" * (way == "gzip"))
    assert user.sh("cat /etc/marker; echo $A", "--image", digest).stdout == "upper\nb\n"
    assert listed(user)[0]["names"] == ["example.com/app:1"]
    user.cordon("image", "verify", digest)


@pytest.mark.parametrize("source", ["root.tar", "root.tar.gz", "root"])
def test_a_root_tar_or_folder_always_gives_the_same_digest(op, source):
    op.write("root.tar", tar_of(system(hard_link("etc/twin", "etc/marker"))))
    op.host("gzip -k root.tar; mkdir root; tar xf root.tar -C root; mkfifo root/fifo")
    digest = imported(op, source, "--label", "base")
    assert op.run("--image", digest, "cat", "/etc/twin").stdout == "from the image\n"
    op.cordon("image", "remove", digest[7:19])
    assert listed(op) == [] and "sha256" not in op.refusal("--image", "base")
    assert imported(op, source) == digest
    assert os.access(op.workspace / "root.tar", os.W_OK)


def test_whiteouts_hide_only_lower_layers(op):
    lower = system(
        *(entry(f"t/{name}") for name in ["gone", "tree/a/b", "dim/old", "dim/sub/old", "kept"]),
        *(entry(f"t/{name}") for name in ["to-folder", "to-file/x", "again/old", "to-fifo"]),
    )
    upper = [
        entry("t/dim/sub/early"),
        entry("t/dim/.wh..wh..opq"),
        entry("t/dim/late"),
        entry("t/.wh.gone"),
        entry("t/.wh.tree"),
        entry("t/same"),
        entry("t/.wh.same"),
        entry("t/again/new"),
        entry("t/.wh.again"),
        entry("t/nowhere/.wh.x"),
        folder("t/to-folder"),
        entry("t/to-folder/x"),
        entry("t/to-file"),
        entry("t/to-fifo", type=tarfile.FIFOTYPE),
    ]
    expected = "again again/new dim dim/late dim/sub dim/sub/early kept same"
    expected += " to-file to-folder to-folder/x"
    assert files_in(op, store(op, lower, upper), "/t") == [f"/t/{n}" for n in expected.split()]


def test_links_resolve_within_the_image(op):
    outside = op.folder(op.top / "outside")
    victim = op.write(outside / "victim", "untouched")
    lower = system(folder(str(outside)[1:]), link("abs", str(outside)), link("up", "../../.."))
    upper = [entry("abs/victim", "inside"), entry("up/top", "top"), entry("abs/.wh.nothing")]
    upper += [link("l", str(victim)), entry("l", "replaced"), entry("/rooted", "rooted")]
    digest = store(op, lower, upper)
    shown = op.run("--image", digest, "cat", "/top", "/l", "/rooted").stdout
    assert shown == "topreplacedrooted" and victim.read_text() == "untouched"
    assert (stored_tree(op, digest) / f"content/root{victim}").read_text() == "inside"


def test_names_times_and_modes(op):
    odd = ["caf\u00e9", "cafe\u0301", "raw\udcff", "x" * 255, "new\nline"]
    devices = [entry("t/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3)]
    modes = [entry("t/suid", "s", 0o4711), entry("t/closed/private", "p", 0), folder("t/closed", 0)]
    digest = store(op, system(*(entry(f"t/{name}") for name in odd), *devices, *modes))
    tree = stored_tree(op, digest) / "content/root/t"
    assert sorted(os.listdir(tree)) == sorted([*odd, "suid", "closed"])
    shown = op.sh("cd /t; stat -c '%a %Y' suid closed closed/private", "--image", digest).stdout
    assert shown == "755 1600000000\n755 1600000000\n444 1600000000\n"


@pytest.mark.parametrize("part", ["layer", "config", "manifest"])
def test_a_flipped_byte_is_refused_before_use(user, part):
    layout = Layout(user)
    manifest = layout.image(system(), how="plain")
    blob = {"layer": layout.layers[0], "config": layout.config, "manifest": manifest}[part]
    flip_byte(layout.file(blob["digest"]))
    assert f"{blob['digest']} does not match" in refusal(user, layout.publish(manifest))


def test_a_flipped_byte_in_a_docker_archive(user):
    need("skopeo")
    layout = Layout(user)
    source = layout.publish(layout.image(system()))
    user.call(["skopeo", "copy", f"oci:{source}", "docker-archive:image.tar"])
    flip_byte(user.workspace / "image.tar")
    assert "layer 1: its content does not match" in refusal(user, "image.tar")


def test_an_index_resolves_to_this_platform(user):
    layout = Layout(user)
    unmarked = layout.image([entry("other")], architecture="mips")
    foreign = for_machine(unmarked, "mips")
    assert "has linux/mips" in refusal(user, layout.publish(layout.index(foreign)))
    assert "is for linux/mips" in refusal(user, layout.publish(unmarked))
    own = for_machine(layout.image(system()))
    index = layout.index(foreign, own)
    assert imported(user, layout.publish(index)) == index["digest"]
    assert marker_in(user, own["digest"]) == marker_in(user, index["digest"])
    facts = user.events()[0]["image"]
    assert (facts["digest"], facts["manifest"]) == (index["digest"], own["digest"])

    other = store(user, system(entry("other")))
    stored_folder(user, index["digest"]).unlink()
    stored_folder(user, index["digest"]).symlink_to(other[7:])
    assert "index does not list it" in user.refusal("--image", index["digest"])


def test_what_docker_saves_from_the_containerd_store(user):
    layout = Layout(user)
    own = layout.image(system())
    proof = layout.image([entry("statement")], architecture="unknown")
    # The index also lists platforms that were never pulled.
    absent = for_machine(own | {"digest": "sha256:" + "0" * 64})
    later = for_machine(own)
    if ARCHITECTURE == "amd64":
        later["platform"]["variant"] = "v3" if "avx2" in Path("/proc/cpuinfo").read_text() else "v2"
    inner = layout.index(absent, later, for_machine(proof, "unknown"))
    outer = layout.index(layout.index(for_machine(proof, "mips")), inner)
    referrer = proof | {"annotations": {"io.containerd.manifest.subject": own["digest"]}}
    assert imported(user, layout.publish(tagged(outer, "app:1"), referrer)) == outer["digest"]
    assert marker_in(user, outer["digest"]) == marker_in(user, inner["digest"])
    user.cordon("image", "verify")
    user.cordon("image", "export", outer["digest"], "again")
    assert imported(user, "again") == outer["digest"]
    assert imported(user, layout.publish(later, referrer)) == own["digest"]


def test_a_search_through_indexes_has_an_end(user):
    layout = Layout(user)
    index = layout.index()
    for _ in range(10):
        index = layout.index(*[index] * 10)
    assert "first 32 indexes" in refusal(user, layout.publish(index))


BAD_LAYERS = {
    "climbs out": [entry("../escaped")],
    "climbs out of its": [entry("a/../../escaped")],
    "../../escaped climbs": [hard_link("a", "../../escaped")],
    "cannot link it": [hard_link("a", "/etc/hostname")],
    "cannot enter its folder": [link("out", "/tmp"), entry("out/escaped")],
    "whiteout of no file": [entry("etc/.wh...")],
    "fewer than 4096": [entry("d/" * 2100 + "f")],
    "not a whole tar": tar_of([entry("a", "a" * 9000)] * 2)[:9900],
    "cut short": tar_of([entry("a", "a" * 9000)])[:5000],
    "not a tar": b"some text\n" * 200,
}


@pytest.mark.parametrize("cause", BAD_LAYERS)
def test_bad_layers_are_refused(op, cause):
    layout = Layout(op)
    message = refusal(op, layout.publish(layout.image(system(), BAD_LAYERS[cause])))
    assert "layer 2" in message and cause in message
    assert not list(op.top.rglob("escaped")) and not Path("/tmp/escaped").exists()


def test_no_layers_or_the_wrong_ones(user):
    layout = Layout(user)
    assert "has no layers" in refusal(user, layout.publish(layout.image()))
    assert "holds no files" in refusal(user, user.write("empty.tar"))
    other = layout.image(system(), config=config_of([b"other"]))
    assert f"does not match {digest_of(b'other')}" in refusal(user, layout.publish(other))
    cut = user.write("cut.tar.gz", gzip.compress(tar_of(system()))[:-4000])
    assert "compression is damaged" in refusal(user, cut)


@pytest.mark.parametrize("script", ["tar c big", "tar cS big", "tar c small; cat big big"])
def test_a_decompression_bomb_is_refused(user, script):
    need("zstd")
    user.host(f"truncate -s 300M big; touch small; ({script}) | zstd -1 > bomb.tar.zst")
    assert "decompression bomb" in refusal(user, "bomb.tar.zst")
    assert imported(user, "bomb.tar.zst", "--max-size", "400M")


def test_an_archive_with_a_folder_on_top_is_noticed(user):
    layout = Layout(user)
    layout.publish(layout.image(system()))
    user.write("root/bin/tool")
    user.host(f"tar -C {user.top} -cf layout.tar layout; tar cf root.tar root")
    assert "tar -C layout" in refusal(user, "layout.tar")
    assert "tar -C root" in user.cordon("image", "import", "root.tar").stderr


def test_several_images_need_a_tag(user):
    layout = Layout(user)
    one, two = tagged(layout.image(system()), "one"), tagged(layout.image([entry("a")]), "two")
    source = layout.publish(one, two)
    assert "--tag: one, two" in refusal(user, source)
    assert "--tag: one, two" in refusal(user, source, "--tag", "three")
    assert imported(user, source, "--tag", "two") == two["digest"]


def start_slow_import(op):
    """Returns it, and the process that unpacks, which is stopped part-way."""
    op.write("many.tar", tar_of(system(*(entry(f"d{n % 99}/{n}") for n in range(30000)))))
    process = op.popen([op.program, "image", "import", "many.tar"])
    wait_for(
        lambda: list(op.state.glob("images/drafts/*/scratch/tree/content/root/d9")), "unpacking"
    )
    worker = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    os.kill(worker, signal.SIGSTOP)
    return process, worker


@pytest.mark.extended
def test_the_unpacker_is_confined_and_shows_progress(op):
    process, worker = start_slow_import(op)
    status = Path(f"/proc/{worker}/status").read_text()
    assert "Seccomp:\t2" in status and "CapPrm:\t0000000000000000" in status
    if IS_ROOT:
        assert os.readlink(f"/proc/{worker}/root").endswith("/content/root")
        for fd in Path(f"/proc/{worker}/fd").iterdir():
            assert "/images/drafts/" in os.readlink(fd)
    assert process.stderr.readline().startswith(b"cordon: unpacking layer 1 of 1: ")
    assert listed(op) == []
    os.kill(worker, signal.SIGCONT)
    assert marker_in(op, process.communicate(timeout=120)[0].decode().strip())


def test_a_killed_import_leaves_the_store_as_it_was(op):
    digest = store(op)
    process, worker = start_slow_import(op)
    process.kill()
    wait_for(lambda: not is_alive(worker), "the unpacker to die")
    op.cordon("gc")
    assert not list((op.state / "images/drafts").iterdir())
    assert [image["digest"] for image in listed(op)] == [digest]


@pytest.mark.parametrize("size", ["300k", "1500k", "size=9m,nr_inodes=40"])
def test_a_full_disk_leaves_the_store_as_it_was(root, size):
    root.write("root.tar.gz", gzip.compress(tar_of(system())))
    script = f"""mkdir $CORDON_STATE
        mount -t tmpfs -o mode=700,{size if "=" in size else "size=" + size} none $CORDON_STATE
        {root.program} image import root.tar.gz || find $CORDON_STATE -mindepth 2"""
    done = root.call(["unshare", "-m", "sh", "-ec", script])
    assert "No space left" in done.stderr and done.stdout == f"{root.state}/images/drafts\n"


def test_a_limit_on_file_size_is_an_error_too(user):
    user.write("root.tar", tar_of(system()))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000))

    assert "File too large" in refusal(user, "root.tar", prepare=limit)


def test_imports_at_once_are_safe(op):
    for number in range(2):
        op.write(f"{number}.tar", tar_of(system(entry("number", str(number)))))
    words = [[f"{n % 2}.tar", "--label", f"name{n}", "--json"] for n in range(6)]
    processes = [op.popen([op.program, "image", "import", *rest]) for rest in words]
    digests = [json.loads(process.communicate(timeout=120)[0])["digest"] for process in processes]
    assert len(set(digests)) == 2 and digests[:2] * 3 == digests
    assert sorted(len(image["names"]) for image in listed(op)) == [3, 3]
    op.cordon("image", "verify")


def test_root_makes_the_layers_immutable(root):
    digest = store(root)
    if not listed(root)[0]["immutable"]:
        probe = root.write("probe")
        assert subprocess.run(["chattr", "-f", "+i", probe], check=False).returncode
        unavailable("this file system has no immutable flag for root")
    for blob in (stored_folder(root, digest) / "content/oci/blobs/sha256").iterdir():
        for script in [f"echo >> {blob}", f"rm {blob}"]:
            assert "not permitted" in root.host(script, status=None).stderr
    root.cordon("image", "remove", digest)
    assert not stored_folder(root, digest).exists() and not list(root.state.glob("parts/*"))


@pytest.mark.parametrize("name", ["index.json", "blobs", "blobs/sha256"])
def test_a_link_in_an_archive_cannot_lead_to_the_hosts_files(user, name):
    layout = Layout(user)
    source = layout.publish(layout.image(system()))
    files = {str(path.relative_to(source)): path for path in source.rglob("*") if path.is_file()}
    kept = [entry(at, path.read_bytes()) for at, path in files.items() if not at.startswith(name)]
    user.write("image.tar", tar_of([*kept, link(name, str(source / name))]))
    assert f"{name} is a link that leads out" in refusal(user, "image.tar")


@pytest.mark.parametrize("how", ["gzip", "zstd"])
def test_a_layer_is_decompressed_only_once(user, how):
    need("zstd")
    layout, tar = Layout(user), tar_of(system())
    manifest = layout.image(compress(tar, how), how=how, config=config_of([tar]))
    assert "not a tar" in refusal(user, layout.publish(manifest))


@pytest.mark.parametrize("padding", ["repeated", "compressed"])
def test_padding_buys_a_bomb_no_room(user, padding):
    user.host("truncate -s 500M big; tar cSf bomb.tar big")
    layout, bomb = Layout(user), (user.workspace / "bomb.tar").read_bytes()
    pads = [[entry("pad", bytes(1 << 20))]] * 4
    if padding == "compressed":
        pads = [[entry("pad", bytes(4 << 20))]]
    source = layout.publish(layout.image(*pads, bomb, how="plain"))
    if padding == "compressed":
        user.call(["tar", "czf", "image.tgz", "-C", source, "."])
        source = "image.tgz"
    assert "decompression bomb" in refusal(user, source)


@pytest.mark.extended
def test_a_small_layer_cannot_take_hours(user):
    """Each look-up of a0 or b0 follows 18 links of 2,000 steps. A mount anywhere makes the kernel
    begin a look-up again, and both tries count towards its limit of 40 links."""
    links = [link(f"{a}{n}", "./" * 2000 + f"{a}{n + 1}") for a in "ab" for n in range(18)]
    links += [link("a18", "/"), link("b18", "/")]
    slow = [entry(f"{'ab'[n % 2]}0/" * 100 + "f") for n in range(4000)]
    assert "takes far longer" in refusal(user, user.write("slow.tar", tar_of(links + slow)))


def test_a_sparse_files_map_cannot_fill_the_memory(user):
    parts = 2_000_000
    fields = {"major": "1", "minor": "0", "name": "f", "realsize": "0"}
    headers = {f"GNU.sparse.{key}": value for key, value in fields.items()}
    table = (b"%d\n" % parts + b"0\n0\n" * parts).ljust(8 << 20, b"\0")
    user.write("map.tar", tar_of([entry("f", table, pax_headers=headers)]))
    assert "a header is too long" in refusal(user, "map.tar")
    assert imported(user, user.write("skipped.tar", tar_of(system(entry(".wh.x", table)))))
