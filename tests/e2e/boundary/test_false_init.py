"""The supervisor trusts nothing that cordon-init sends. Here it is the one of tests/faults."""

import json
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest
from support import scripted_frames as frames
from support.faulty import FAULTY
from support.harness import BUILD, REPOSITORY, SANITIZED, need, wait_for
from support.scratch import copy_of
from support.scripted_frames import bundled, frame, note, send, sync_entry, synced_file

MOST_MEMORY = (160 if SANITIZED else 48) << 20


@pytest.fixture(scope="module")
def program():
    if not (FAULTY / "cordon-init").exists():
        pytest.skip("`ninja -C build faults` has not run")
    static = [REPOSITORY / "build/cordon-bridge", FAULTY / "cordon-init"]
    with copy_of([*BUILD.glob("cordon*"), *static]) as made:
        yield made


def snapshot(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


@pytest.fixture
def op(user):
    """The host's files must come through every test as they were."""
    user.env["ASAN_OPTIONS"] += ":quarantine_size_mb=8"
    user.write("kept", "true")
    user.write(user.top / "outside/kept", "true")
    folders = [user.workspace, user.home, user.top / "outside"]
    before = snapshot(*folders)
    yield user
    assert snapshot(*folders) == before


def scripted(op, **scripts):
    """The flags of a sandbox whose cordon-init follows the scripts."""
    shutil.rmtree(op.top / "scripts", ignore_errors=True)
    folder = op.folder(op.top / "scripts")
    for name, script in scripts.items():
        op.write(folder / name, script)
    return ["--mount", f"{folder}:/opt/scripts"]


def peak_memory(pid):
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return 0


def run_in_bounded_memory(op, *flags):
    with (op.top / "result").open("w+") as output:
        process = op.popen([op.program, "run", "--json", *flags, "true"], stdout=output)

        def has_ended():
            assert peak_memory(process.pid) < MOST_MEMORY
            return process.poll() is not None

        wait_for(has_ended, "the run's end", 60)
        output.seek(0)
        return json.load(output)


def ending(op, box):
    wait_for((op.state / "runs" / box.id / "result.json").exists, "the sandbox's end")
    return op.stored_result(box.id)


FALSE_FRAMES = {
    "unknown": send(note(999)),
    "meant for the inside": send(note(frames.SPAWN)),
    "noise": send(bytes(range(255, 0, -1))),
    "a short note": send(frame(frames.EXITED, b"\0")),
    "a text without an end": send(frame(frames.LOOKUP, bytes(32) + b"a.example")),
    "bytes after a note": send(frame(frames.EXITED, bytes(40))),
    "a byte too long": send(frame(frames.LOOKUP, length=65537)),
    "4 GiB long": send(frame(frames.LOOKUP, length=2**32 - 1)),
    "a second greeting": send(note(frames.HELLO, 2)),
    "about no command": send(note(frames.EXITED, stream=77)),
    "gone before it lingered": send(note(frames.GONE, stream=frames.FIRST_REQUEST)),
    "a dial that nobody asked for": send(note(frames.DIALLED, stream=0)),
    "a name too long": send(note(frames.LOOKUP, text="a" * 60000)),
    "a port too high": send(note(frames.ATTEMPT, 65536, text="a.example")),
    "a connection without its socket": send(note(frames.CONNECTION, 80, text="a.example")),
    "descriptors that never came": send(note(frames.PROXY, descriptors=1)),
    "a descriptor with an exit": send(note(frames.EXITED, descriptors=1), descriptors=1),
    "a descriptor with a look-up": send(note(frames.LOOKUP, descriptors=1), descriptors=1),
    "two descriptors for one": send(note(frames.PROXY, descriptors=2), descriptors=2),
    "descriptors by the dozen": send(note(frames.SUSPENDED), descriptors=60),
    "descriptors that no frame names": send(note(frames.SUSPENDED), descriptors=1, endless=True),
}


def test_without_a_script_it_is_the_real_one(op):
    assert op.run(*scripted(op), "echo", "ran").stdout == "ran\n"
    assert (
        op.result(*scripted(op, command=send(note(frames.EXITED, 3 << 8))), "true")["exit_code"]
        == 3
    )


@pytest.mark.parametrize("name", FALSE_FRAMES)
def test_a_false_frame_ends_a_run_and_a_sandbox(op, name):
    done = op.result(*scripted(op, command=FALSE_FRAMES[name]), "true", status=125)
    assert done["outcome"] == "error" and "cordon-init misbehaved" in done["reason"]
    box = op.sandbox(*scripted(op, request=FALSE_FRAMES[name]))
    assert "cordon-init misbehaved" in box.result("true", status=125)["reason"]
    assert ending(op, box)["cleanup"] == "complete"


@pytest.mark.parametrize(
    "script",
    [
        send(note(frames.EXITED)),
        send(note(frames.HELLO, 1)),
        send(note(frames.LOOKUP, text="a.example")),
    ],
    ids=["an exit", "another version", "a look-up"],
)
def test_nothing_comes_before_the_greeting(op, script):
    assert "misbehaved" in op.result(*scripted(op, greeting=script), "true", status=125)["reason"]


@pytest.mark.parametrize("kind", [frames.EXITED, frames.NOT_STARTED])
def test_a_command_that_was_never_given_has_no_end(op, kind):
    ask = ["--set", "commands.rules=[{argv: ['true'], decision: ask}]"]
    script = send(note(frames.HELLO, 2) + note(kind))
    assert "misbehaved" in op.result(*scripted(op, greeting=script), *ask, "true")["reason"]
    box = op.sandbox(*scripted(op, request=send(note(kind))))
    assert "misbehaved" in box.result("true", status=125)["reason"]


def test_a_request_ends_only_once(op):
    box = op.sandbox(
        *scripted(op, request=send(note(frames.EXITED, stream=frames.FIRST_REQUEST) * 2))
    )
    box.exec("true")
    assert "is about no command" in ending(op, box)["reason"]


def test_last_words_are_cut_and_escaped(op):
    script = send(note(frames.FAULT, text="\033[2J" + "x" * 60000))
    errors = op.run(*scripted(op, command=script), "true", status=125).stderr
    assert "xxx" in errors and "\033" not in errors and len(errors) < 2000


NAMES = b"".join(note(frames.LOOKUP, text=f"{'a' * 60}.host{n}.example") for n in range(1200))
ENDLESS = {
    "half a frame": send(frame(frames.LOOKUP, length=100)),
    "look-ups whose answers it never reads": send(note(frames.LOOKUP, 1) * 1000, endless=True),
    "new names": send(NAMES, endless=True),
    "lost attempts": send(note(frames.ATTEMPTS_LOST, 2**64 - 1) * 1000, endless=True),
    "suspensions": send(note(frames.SUSPENDED, text="x" * 60000), endless=True),
    "a socket that is slow to close": send(
        note(frames.PROXY, descriptors=4), descriptors=4, lingers=True
    ),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_nothing_outlasts_the_deadline(op, name):
    done = run_in_bounded_memory(op, *scripted(op, command=ENDLESS[name]), "--timeout", "0.5s")
    assert done["limit"] == "timeout" or "misbehaved" in done["reason"]
    assert (op.run_folder() / "audit.jsonl").stat().st_size < 2 << 20


@pytest.mark.parametrize("kind", [frames.PROXY, frames.CONNECTION])
def test_endless_files_in_place_of_sockets(op, kind):
    script = send(note(kind, 80, text="a.example", descriptors=1), descriptors=1, endless=True)
    done = run_in_bounded_memory(op, *scripted(op, command=script), "--timeout", "0.5s")
    assert done["limit"] == "timeout" or "cordon-egress failed" in done["reason"]


def test_a_flood_does_not_hold_off_a_stop(op):
    script = send(b"ready\n", frames.STDOUT) + ENDLESS["suspensions"]
    box = op.sandbox(*scripted(op, request=script))
    request = box.begin("true")
    assert request.stdout.readline() == b"ready\n"
    box.stop()
    assert ending(op, box)["outcome"] == "stopped"


TOP = bundled(frames.FOLDER, mode=0o755)


def false_bundles(outside):
    return {
        "not plain": [
            TOP + bundled(frames.FILE, "../outside/kept", "false"),
            TOP + bundled(frames.FILE, outside / "kept", "false"),
            TOP + bundled(frames.FILE, "a\0b", "false"),
            bundled(frames.FILE, "no-top", "false"),
            TOP + TOP,
        ],
        "malformed": [
            TOP + bundled(frames.FILE, "setuid", mode=0o4755),
            TOP + bundled(9, "device"),
            TOP + bundled(frames.FILE, "a" * 65537),
            TOP + bundled(frames.LINK, "link", size=2**40),
        ],
        "cannot write": [
            TOP + bundled(frames.LINK, "out", target) + bundled(frames.FILE, "out/kept", "false")
            for target in (outside, "../outside", ".")
        ],
        "cut short": [TOP + bundled(frames.FILE, "large", "false", size=2**62)],
    }


def test_a_false_bundle_stays_within_its_copy(op):
    copy, exited = op.top / "copy", send(note(frames.EXITED, stream=frames.FIRST_REQUEST))
    for cause, bundles in false_bundles(op.top / "outside").items():
        for bundle in bundles:
            box = op.sandbox(*scripted(op, request=send(bundle, frames.STDOUT) + exited))
            shutil.rmtree(copy, ignore_errors=True)
            assert cause in op.cordon("cp", f"{box.id}:kept", copy, status=125).stderr
            assert [path for path in copy.rglob("*") if not path.is_symlink()] == []
            box.stop()


def test_a_bundle_ends_at_the_limit_on_output(op):
    script = send(TOP + bundled(frames.FILE, "large", size=2**62) + bytes(4096), frames.STDOUT)
    script += send(note(frames.EXITED, stream=frames.FIRST_REQUEST))
    box = op.sandbox(*scripted(op, request=script), "--set", "limits.output=2KiB")
    op.cordon("cp", f"{box.id}:kept", op.top / "copy", status=124)
    assert list((op.top / "copy").iterdir()) == []


def test_false_frames_in_the_tunnel_end_a_run_on_gvisor(op):
    need("runsc")
    for data in [
        frame(frames.TUNNEL_DATA, length=2**32 - 1),
        frame(frames.TUNNEL_FRAME, b"\0\0\0\x68\xff\xff\xff\xff"),
        frame(frames.TUNNEL_FRAME, b"\0\0\0\x65\0\0\0\0"),
    ]:
        done = op.result(
            *scripted(op, command=send(data, frames.TUNNEL)), "--tier", "gvisor", "true"
        )
        assert done["outcome"] == "error" and done["cleanup"] == "complete"


@pytest.mark.slow
@pytest.mark.extended
def test_false_changes_from_a_guest_stay_within_the_staged_copy(op, builder):
    builder.equip(op, "docker:runc")
    outside, link = op.top / "outside", stat.S_IFLNK | 0o777

    def run(data):
        return op.result(*scripted(op, changes=send(data, frames.SYNC)), "--staged", "true")

    done = run(synced_file("tool", 0o6755) + sync_entry(stat.S_IFCHR | 0o666, "device"))
    assert [change["path"] for change in done["changes"]] == ["tool"]
    assert (op.run_folder() / "staged/tree/tool").stat().st_mode & 0o7777 == 0o755
    for data in [
        synced_file("../outside/kept"),
        synced_file(outside / "kept"),
        synced_file("kept", stream=5),
        sync_entry(link, "out", target=outside) + synced_file("out/kept"),
        sync_entry(stat.S_IFREG, "short", 1) + frame(frames.SYNC_DATA, bytes(99)),
        frame(frames.SYNC_ENTRY, length=2**32 - 1),
    ]:
        done = run(data)
        assert done["outcome"] == "error" and "did not all come back" in done["notices"][0]
