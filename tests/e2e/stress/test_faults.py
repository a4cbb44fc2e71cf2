"""What `make stress` has found, each in a form that is quick and certain."""

import itertools
import json
import os
import resource
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from support.fault_injection import kill_at
from support.harness import Sandbox, need, network, wait_for
from support.servers import FREE_PORTS

CAUSES = ("Too many open files", "limit on open files")


def with_descriptors(op, count, *words):
    """If cordon fails, it must name the cause."""
    done = op.call(["prlimit", f"--nofile={count}", op.program, *words], status=None, timeout=60)
    assert done.returncode == 0 or any(cause in done.stderr for cause in CAUSES), done.stderr
    return done


def test_gc_removes_the_socket_of_a_killed_supervisor(user):
    box = user.sandbox()
    control = user.run_folder() / "control"
    assert control.is_socket()
    os.kill(box.supervisor(), signal.SIGKILL)
    wait_for(lambda: json.loads(user.cordon("gc", "--json").stdout)["cleaned"], "the clean-up")
    assert not control.exists()


def test_an_export_whose_result_does_not_fit_leaves_the_log_intact(user):
    user.sh("touch new; seq 20000", "--staged", "--json")

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    done = user.cordon("export", "last", prepare=small_files, status=125)
    assert "cannot write the result" in done.stderr and not user.exists("new")
    assert user.events(event="export") == []
    user.cordon("logs", "last", "--verify")


@pytest.mark.parametrize("has_line", [False, True])
@pytest.mark.parametrize(
    "words", [["gc"], ["logs", "last", "--verify"], ["export", "last"]], ids=lambda words: words[0]
)
def test_an_export_that_is_killed_as_it_records_leaves_the_log_intact(user, has_line, words):
    user.sh("touch new", "--staged")
    result, log = (user.run_folder() / name for name in ("result.json", "audit.jsonl"))
    before = {path: path.read_bytes() for path in ([result] if has_line else [result, log])}
    user.cordon("export", "last", "--to", user.top / "copy")
    draft = user.write(result.with_name(".result.json.next"), result.read_bytes())
    for path, content in before.items():
        path.write_bytes(content)
    user.cordon(*words)
    assert not draft.exists()
    user.cordon("logs", "last", "--verify")


# The sanitizers need descriptors of their own.
@pytest.mark.slow
@pytest.mark.direct
def test_a_gc_that_is_short_of_descriptors_leaves_the_sweep_owed(user):
    process = user.start("mkdir -p a/b; touch a/b/.envrc; chmod 0 a/b; echo ready; sleep 60")
    process.kill()
    process.wait()
    for count in range(4, 24):
        went_well = with_descriptors(user, count, "gc").returncode == 0
        assert went_well != any((user.state / "live").iterdir())
    (user.workspace / "a/b").chmod(0o700)
    assert went_well and not user.exists("a/b/.envrc")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--staged"], ["--set", "model.provider=openai"]])
def test_a_launch_that_is_short_of_descriptors_says_so(user, flags):
    user.env["OPENAI_API_KEY"] = "made-up"
    for count in range(4, 32):
        with_descriptors(user, count, "run", *flags, "true")


@pytest.mark.slow
def test_a_stop_that_is_short_of_descriptors_stops_or_says_so(user):
    box = user.sandbox()
    next(n for n in range(4, 24) if with_descriptors(user, n, "stop", box.id).returncode == 0)
    assert user.stored_result()["outcome"] == "stopped"


@pytest.mark.slow
@pytest.mark.parametrize("step", ["request", "visitor", "events"])
def test_a_supervisor_without_descriptors_ends_and_does_not_spin(user, step):
    """A supervisor is not dumpable, but the owner of its user namespace may read its fdinfo."""
    port = next(FREE_PORTS)
    start = [user.program, "start", "--trust", "reviewed", *network(publish=[port])]
    box = Sandbox(user, user.call(["unshare", "--map-current-user", *start]).stdout.strip())
    user.sandboxes.append(box)
    pid = box.supervisor()
    wait_for(lambda: Path(f"/proc/{pid}/stat").read_text().split()[2] == "S", "it to be idle")
    lowest_free = min(set(range(99)) - set(map(int, os.listdir(f"/proc/{pid}/fdinfo"))))
    user.call(["prlimit", f"--pid={pid}", f"--nofile={1 if step == 'events' else lowest_free}:"])
    if step == "visitor":
        with suppress(ConnectionError):
            socket.create_connection(("127.0.0.1", port)).close()
    else:
        box.exec("true", status=125, timeout=60)
    wait_for(lambda: b"run.end" in (user.state / "runs" / box.id / "audit.jsonl").read_bytes())
    assert "Too many open files" in box.events("run.end")[0]["reason"]


@pytest.mark.slow
@pytest.mark.synced
def test_an_apply_that_is_killed_after_its_journal_can_be_finished(user):
    for number in itertools.count(1):
        user.write("edited", "old"), user.write("deleted")
        work = [user.program, "run", "sh", "-c", "echo new > edited; rm deleted"]
        assert kill_at(user, work, ("renameat2", number))
        if list(user.state.glob("runs/*/undo/1/edited")):
            break
    user.cordon("gc")
    user.cordon("export", "last", "--held", ".")
    assert user.read("edited") == "new\n" and not user.exists("deleted")


@pytest.mark.slow
def test_a_file_and_a_folder_trade_places_without_a_gap(user):
    for number in itertools.count(1):
        name = user.write(f"{number}/entry").parent.name
        user.sh("rm entry; mkdir entry", "--synced", "-w", name)
        was_cut = kill_at(user, [user.program, "undo", "last"], ("renameat2", number), cwd=name)
        assert user.exists(f"{name}/entry")
        if not was_cut:
            break
    assert number > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "before, work, saved",
    [
        ("touch entry", "echo theirs >entry", "entry"),
        ("touch entry", "rm entry", "entry"),
        ("touch entry", "rm entry; mkdir entry", "entry"),
        ("mkdir entry", "rmdir entry; touch entry", "entry/file"),
    ],
)
def test_a_save_just_before_an_entry_is_displaced_is_kept(user, before, work, saved):
    need("strace")
    user.host(before)
    user.sh(work, "--staged")
    trace = user.write("../trace")
    held = ["strace", "-o", trace, "-e", "trace=renameat2", "-e", "inject=renameat2:delay_enter=1s"]
    export = user.popen([*held, user.program, "export", "last"])
    wait_for(lambda: '"entry"' in trace.read_text())
    user.write(saved, "mine")
    assert "=" not in trace.read_text().partition('"entry"')[2], "the save came too late"
    export.wait(60)
    assert user.read(saved) == "mine" and os.listdir(user.workspace) == ["entry"]


@pytest.mark.slow
def test_an_undo_without_enough_descriptors_says_so_and_leaves_no_draft(user):
    user.write("folder/file", "old")
    user.sh("rm -r folder", "--synced")
    for count in range(8, 64):
        words = ["prlimit", f"--nofile={count}", user.program, "undo", "last"]
        done = user.call(words, status=None)
        assert list(user.workspace.rglob(".cordon*")) == []
        if done.returncode == 0:
            break
        assert any(cause in done.stdout + done.stderr for cause in CAUSES), done
    assert user.read("folder/file") == "old"
