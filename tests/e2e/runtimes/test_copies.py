"""What microVMs and engines share: the guest works on copies, and a sync brings changes back."""

import json
import os
import queue
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.harness import PYTHON, Sandbox, client, descendants, network, process_named, wait_for
from support.servers import echo
from support.terminal import Terminal

pytestmark = pytest.mark.slow
ASK = ["--set", "commands.rules=[{argv: [sh, job.sh], decision: ask}]"]
ASK += ["--set", "capabilities={opaque: {decision: allow}}"]
LISTING = """
import hashlib, os, stat
for folder, folders, files in sorted(os.walk(".")):
    for path in sorted(os.path.join(folder, name) for name in folders + files):
        st = os.lstat(path)
        plain = stat.S_ISREG(st.st_mode)
        print(ascii(path), oct(st.st_mode), os.path.islink(path) and os.readlink(path),
              plain and (st.st_mtime_ns, hashlib.sha256(open(path, "rb").read()).hexdigest()))
"""
RANDOM_EDITS = """
import os, random, shutil, sys
random.seed(sys.argv[1])
place = lambda: "/".join(random.choices("abc", k=random.randint(1, 3)))
def write(path): open(path, "ab").write(random.randbytes(random.choice([0, 9, 70000])))
edits = [write, write, os.makedirs, os.makedirs, os.unlink, shutil.rmtree,
         lambda path: os.rename(path, place()), lambda path: os.link(path, place()),
         lambda path: os.symlink("nowhere", path) if len(path) > 1 else None,
         lambda path: os.chmod(path, random.choice([0o755, 0o555, 0o700]))]
for _ in range(150):
    try: random.choice(edits)(place())
    except OSError: pass
"""


@pytest.fixture(params=[pytest.param("qemu-tcg", marks=pytest.mark.extended), "docker:runc"])
def op(request, user, builder):
    return builder.equip(user, request.param)


def staged_tree(op):
    return op.run_folder() / "staged/tree"


def changes(result):
    return {change["path"]: change["kind"] for change in result["changes"]}


@pytest.mark.extended
def test_the_copy_goes_in_whole_and_without_secrets(op):
    op.write("deep/er/\udcff \n", os.urandom(300_000), 0o640)
    op.write("run", "", 0o755)
    op.folder("empty").chmod(0o500)
    op.host("ln -s /nowhere link; truncate -s 40M holes; echo end >> holes")
    expected = op.call([PYTHON, "-c", LISTING]).stdout
    op.write(".env", "KEY=made-up")
    done = op.result("--staged", "--", PYTHON, "-c", LISTING)
    assert (done["stdout"], done["changes"]) == (expected, [])


def test_after_each_request_the_hosts_copy_is_the_guests(op):
    box = op.unruled_sandbox("--staged")
    for seed in range(6):
        inside = box.exec(PYTHON, "-c", RANDOM_EDITS + LISTING, str(seed)).stdout
        assert inside.count("\n") > 2
        assert op.call([PYTHON, "-c", LISTING], cwd=staged_tree(op)).stdout == inside


def test_closed_files_and_writes_that_change_no_time_come_back(op):
    op.write("mapped", "old")
    op.write("opened", "same")
    box = op.unruled_sandbox("--staged")
    code = """import mmap
open("opened", "r+").close()
with open("mapped", "r+b") as f, mmap.mmap(f.fileno(), 0) as m: m[:]; m[:] = b"new"
"""
    assert changes(box.result(PYTHON, "-c", code)) == {"mapped": "modified"}
    box.sh("mkdir shut; echo one > shut/file; chmod 0 shut/file shut")
    box.sh("chmod 700 shut; chmod 600 shut/file; echo two >> shut/file; chmod 0 shut/file shut")
    tree = staged_tree(op)
    assert (tree / "mapped").read_text() == "new"
    assert (tree / "shut").stat().st_mode & 0o777 == 0
    assert op.host("chmod -R u+rX shut; cat shut/file", cwd=tree).stdout == "one\ntwo\n"


def test_a_write_through_a_name_that_is_then_removed_comes_back(op):
    op.write("file", "old\n")
    done = op.result("--", "sh", "-c", "ln file other; echo new >> other; rm other")
    assert changes(done) == {"file": "modified"}
    assert (staged_tree(op) / "file").read_text() == "old\nnew\n"


@pytest.mark.parametrize(
    ("limit", "flags", "script"),
    [
        ("timeout", ["--timeout", "4s"], "sleep 300"),
        ("memory", ["--memory", "64M"], f"{PYTHON} -c 'b\"x\" * (300 << 20)'"),
        ("output", ["--set", "limits.output=64KiB"], "yes"),
        ("disk", ["--set", "limits.disk=4MiB"], "head -c 30M /dev/zero > large; sleep 300"),
    ],
)
def test_changes_come_back_when_a_limit_ends_the_run(op, limit, flags, script):
    done = op.result(*flags, "--", "sh", "-c", f"echo kept > early; {script}")
    assert (done["outcome"], done["limit"]) == ("limit", limit)
    assert changes(done)["early"] == "added"
    assert (staged_tree(op) / "early").read_text() == "kept\n"


def test_a_pull_that_is_cut_short_destroys_nothing(op):
    for name in ["a-moved", "a-rotated"]:
        op.write(name, "only copy")
    # Each link comes back as a file, so limits.disk ends the pull between the a's and the z's.
    script = """mv a-moved z1; mv a-rotated z2; echo new | tee a-rotated > b-added
    head -c 3M /dev/urandom > m; perl -e 'link "m", "m$_" for 1..500'"""
    done = op.result("--staged", "--set", "limits.disk=8MiB", "--", "sh", "-ec", script)
    assert changes(done)["a-moved"] == "deleted" and "z1" not in changes(done)
    assert "are incomplete" in op.cordon("diff", "last").stderr
    for words in ([], ["--held"], ["a-moved"]):
        assert "are incomplete" in op.cordon("export", "last", *words).stderr
        assert op.read("a-moved") == op.read("a-rotated") == "only copy"
    assert op.read("b-added") == "new\n"
    op.cordon("export", "last", "--held", "a-moved")
    assert not op.exists("a-moved") and op.read("a-rotated") == "only copy"


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_killed_supervisor_leaves_changes_incomplete_unless_it_was_idle(op, is_busy):
    op.write("old")
    box = op.unruled_sandbox("--staged")
    box.sh("rm old" + "; sleep 300 > /dev/null 2>&1 &" * is_busy)
    assert "incomplete" not in op.cordon("diff", box.id).stderr
    os.kill(box.supervisor(), signal.SIGKILL)
    wait_for(lambda: json.loads(op.cordon("gc", "--json").stdout)["cleaned"], "the clean-up")
    op.cordon("export", box.id)
    assert op.exists("old") == is_busy


@contextmanager
def stalled_sync(supervisor):
    """The process that takes in a guest's changes is cordon-bridge's child."""
    (receiver,) = descendants(process_named(supervisor, "cordon-bridge"))
    os.kill(receiver, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(receiver, signal.SIGCONT)


@contextmanager
def syncing_request(op, box, last="exit 3", then=None):
    """A command that has ended, and whose changes are held up on their way back."""
    words = ["sh", "-c", f"echo new > made; echo ready; read line; {last}"]
    steps = op.home / "steps.json"
    steps.write_text(json.dumps([words, then] if then else [words]))
    request = op.popen([op.program, "exec", box.id, "--steps", steps], stdin=subprocess.PIPE)
    assert request.stdout.readline() == b"ready\n"
    with stalled_sync(box.supervisor()):
        request.stdin.close()
        wait_for((op.run_folder() / "staged/incomplete").exists, "the sync")
        yield request


def test_a_stop_is_acted_on_while_files_are_syncing_and_loses_none(op):
    box = op.unruled_sandbox("--staged", *ASK)
    asking = box.begin("sh", "job.sh")
    op.approvals()
    with syncing_request(op, box) as request:
        assert op.approvals()
        stop = Terminal(op, op.program, "stop", box.id)
        stop.expect("still coming back from the guest")
        assert asking.wait(60) == 126 and b"the sandbox ended" in asking.stderr.read()
    assert request.wait(60) == 3 and stop.finish() == 0
    assert box.events("exec.end")[0]["outcome"] == "failed"
    assert "incomplete" not in op.cordon("export", box.id).stderr
    assert op.read("made") == "new\n"


def test_commands_whose_syncs_are_queued_behind_another_keep_their_outcomes_too(op):
    box = op.unruled_sandbox("--staged")
    # With the sync stalled, the denied look-up is the only sign that the command has ended.
    sign = "(while kill -0 $$; do sleep .1; done; getent hosts $0.example) > /dev/null 2>&1"
    script = f"echo ready; read line; echo late > $0; {sign} & exit 4"
    queued = {name: box.begin("sh", "-c", script, name, stdin=subprocess.PIPE) for name in "ab"}
    assert [request.stdout.readline() for request in queued.values()] == [b"ready\n"] * 2
    with syncing_request(op, box) as first:
        for request in queued.values():
            request.stdin.close()
        wait_for(lambda: len(box.events("net.deny")) >= len(queued), "their ends")
        assert {event["host"][0] for event in box.events("net.deny")} == {*queued}
        stop = Terminal(op, op.program, "stop", box.id)
        stop.expect("still coming back from the guest")
    assert [request.wait(60) for request in (first, *queued.values())] == [3, 4, 4]
    assert stop.finish() == 0
    assert [end["outcome"] for end in box.events("exec.end")] == ["failed"] * 3
    assert [(staged_tree(op) / name).read_text() for name in queued] == ["late\n"] * 2


def test_a_write_whose_sync_is_given_up_after_a_stop_does_not_pass_for_done(op):
    # Only the end of an attached sandbox's input is a stop that leaves the run's outcome `ok`.
    argv = [op.program, "start", "--attached", "--trust", "reviewed", "--staged", *ASK]
    start = op.popen(argv, stdin=subprocess.PIPE)
    box = Sandbox(op, start.stdout.readline().decode().strip())
    asking = box.begin("sh", "job.sh")
    op.approvals()
    write = op.popen([op.program, "cp", "-", f"{box.id}:made"], stdin=subprocess.PIPE)
    wait_for(lambda: box.events("file.start"), "the write")
    supervisor = box.supervisor()
    with stalled_sync(supervisor):
        write.stdin.close()
        wait_for((op.run_folder() / "staged/incomplete").exists, "the sync")
        start.stdin.close()
        assert asking.wait(60) == 126
        wait_for(lambda: box.events("file.end") or os.kill(supervisor, signal.SIGINT), "its end")
    assert write.wait(60) != 0 and box.events("file.end")[0]["outcome"] == "stopped"


@pytest.mark.parametrize(
    ("last", "then"), [("true", ["true"]), ("head -c 3M /dev/urandom > large", None)]
)
def test_a_stop_during_a_sync_is_the_outcome_if_a_step_or_a_limit_remains(op, last, then):
    box = op.unruled_sandbox("--staged", "--set", "limits.disk=2MiB")
    with syncing_request(op, box, last, then) as request:
        stop = Terminal(op, op.program, "stop", box.id)
        stop.expect("still coming back from the guest")
    assert request.wait(60) not in (0, 125)
    stop.finish()
    assert [end["outcome"] for end in box.events("exec.end")] in (["stopped"], ["limit"])


@pytest.mark.parametrize("then", [None, ["true"]])
def test_a_hang_up_while_files_are_syncing_leaves_the_outcome_of_the_command(op, then):
    box = op.unruled_sandbox("--staged")
    with syncing_request(op, box, then=then) as request:
        request.kill()
        request.wait()
        op.cordon("approvals")  # which is served after the hang-up
    wait_for(lambda: box.events("exec.end"), "the record")
    assert box.events("exec.end")[0]["outcome"] == "failed"


def queued_export(op, box):
    export = op.popen([op.program, "export", box.id])
    wait_for(lambda: "poll" in Path(f"/proc/{export.pid}/wchan").read_text(), "its call")
    op.cordon("approvals")  # which is served after that call
    return export


# Any other call is given up after 30 seconds.
@pytest.mark.parametrize("seconds", [0, pytest.param(33, marks=pytest.mark.extended)])
def test_an_export_waits_for_a_sync(op, seconds):
    box = op.unruled_sandbox("--staged")
    with syncing_request(op, box):
        export = queued_export(op, box)
        time.sleep(seconds)
    assert export.wait(60) == 0
    assert op.read("made") == "new\n"


def test_an_export_that_waits_is_refused_if_the_sandbox_ends(op):
    box = op.unruled_sandbox("--staged", "--set", "commands.on_failure=stop")
    with syncing_request(op, box):
        export = queued_export(op, box)
    assert export.wait(60) == 125 and b"once it has ended" in export.stderr.read()


def test_only_a_second_interrupt_gives_up_the_last_changes(op):
    run = op.start("echo ready; read line; touch made", "--staged", stdin=subprocess.PIPE)
    with stalled_sync(run.pid):
        run.stdin.close()
        wait_for((op.run_folder() / "staged/incomplete").exists, "the sync")
        run.send_signal(signal.SIGINT)
        assert b"interrupt again" in run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert b"the wait for them was interrupted" in run.stderr.read()
    done = op.stored_result()
    assert done["outcome"] == "error" and "did not all come back" in done["notices"][0]


WRITE = 'with open("job.sh", "w") as f: f.write("echo other")'
MAP = 'f = open("job.sh", "r+b"); m = mmap.mmap(f.fileno(), 0); m[:8] = m[:8]'


@pytest.mark.parametrize(
    ("folder", "first", "change"),
    [
        (".", "", WRITE),
        ("/tmp", "", WRITE),
        (".", MAP, 'm[:8] = b"echo bad"'),
        (".", "", 'os.system("ln job.sh other; echo echo more >> other; rm other")'),
    ],
    ids=["written", "scratch", "mapped", "linked"],
)
def test_a_script_that_a_background_process_changes_is_not_run(op, serve, folder, first, change):
    told = threading.Event()
    signs = queue.Queue()

    def tell(connection):
        told.wait(60)
        connection.sendall(b"go")
        signs.put(connection.recv(9))

    port = serve(tell).port
    box = op.unruled_sandbox("--staged", *ASK, *network(allow=[f"localhost:{port}"]))
    # No request ends between the change and the approval, so only the judge's own look finds it.
    changer = f"""import mmap, os, socket, time
{first}
s = socket.create_connection(("127.0.0.1", {port})); s.recv(2)
{change}
s.send(b"done"); time.sleep(300)"""
    script = "echo 'echo ran' > job.sh; $0 -c \"$1\" > /dev/null 2>&1 &"
    box.exec("--cwd", folder, "sh", "-c", script, PYTHON, changer)
    for is_changed in (False, True):
        request = box.begin("--cwd", folder, "sh", "job.sh")
        (waiting,) = op.approvals()
        if is_changed:
            told.set()
            assert signs.get(timeout=60) == b"done"
        op.cordon("approve", waiting["id"])
        out, err = request.communicate(timeout=60)
        assert (request.returncode, out) == ((126, b"") if is_changed else (0, b"ran\n")), err


def test_links_in_the_scratch_space_are_followed(op):
    box = op.sandbox("--set", "commands.rules=[{argv: [id], decision: deny}]")
    box.sh("mkdir /tmp/a; ln -s /usr/bin/id /tmp/a/harmless; ln -s /etc ~/out")
    box.exec("/tmp/a/harmless", status=126)
    assert "outside" in box.exec("--cwd", "~/out", "true", status=126).stderr
    box.sh("ln -sf /usr/bin/true /tmp/a/harmless")
    box.exec("/tmp/a/harmless")


def test_a_workspace_that_is_moved_ends_the_sandbox_and_loses_nothing(op):
    box = op.unruled_sandbox("--staged", "--set", "workspace.at=/tmp/a/work")
    moved = box.result("sh", "-c", "echo kept > file; mv /tmp/a /tmp/b")
    assert moved["outcome"] == "error" and "renamed" in moved["reason"]
    box.stop()
    assert (staged_tree(op) / "file").read_text() == "kept\n"


@pytest.mark.parametrize("parent", ["/tmp", "workspace"])
def test_a_mount_that_is_moved_ends_the_sandbox(op, parent):
    op.write(op.top / "data/job.sh", "echo ran")
    op.folder("a/data")
    parent = op.workspace if parent == "workspace" else parent
    box = op.unruled_sandbox("--staged", "--mount", f"{op.top}/data:{parent}/a/data")
    script = f"cd {parent}; mv a b; mkdir -p a/data; echo echo other > a/data/job.sh"
    moved = box.result("sh", "-c", script)
    assert moved["outcome"] == "error" and "renamed" in moved["reason"]


def test_mounts_are_copies_that_keep_their_guards(op):
    data = op.folder(op.top / 'data, "quoted"')
    op.write(data / "private", "for the user", 0o600)
    op.write(data / "tool", "#!/bin/sh\necho ran", 0o700)
    op.write(data / "sub/.env", "KEY=made-up")
    op.folder("inner")
    flags = ["--mount", f"{data}:/opt/data", "--mount", f"{data}/private:/opt/one"]
    flags += ["--mount", f"{data}:{op.workspace}/inner"]
    script = """cat /opt/data/private /opt/one; inner/tool; cat /opt/data/sub/.env || echo hidden
    touch /opt/data/new || touch inner/new || echo read-only"""
    done = op.result(*flags, "--", "sh", "-c", script)
    assert done["stdout"] == "for the userfor the userran\nhidden\nread-only\n"
    assert done["changes"] == []
    assert not (op.run_folder() / "guest").exists()


def test_a_named_home_persists(op):
    op.sh("echo kept > ~/note", "--set", "home=mine")
    assert op.sh("cat ~/note", "--set", "home=mine").stdout == "kept\n"
    op.sh("mkdir ~/d; mv ~/note ~/d; rm -r ~/d; touch ~/d", "--set", "home=mine")
    assert op.sh("ls -F ~", "--set", "home=mine").stdout == "d\n"


def test_a_pull_that_is_cut_short_leaves_a_renamed_file_in_the_home(op):
    op.sh("echo kept > ~/a", "--set", "home=mine")
    # A path that is too long ends the pull between a and z.
    script = """cd; mv a z; perl -e 'for (1..270) { mkdir "m" x 250; chdir "m" x 250 }'"""
    assert "longer than" in op.sh(script, "--set", "home=mine", status=125).stderr
    (kept,) = op.host("find . -maxdepth 4 -name '[az]' -type f", cwd=op.state).stdout.split()
    assert (op.state / kept).read_text() == "kept\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--direct"], "cannot be direct"),
        (["--mount", "/srv:rw"], "cannot be writable"),
        (["--set", "image={}"], "needs"),
    ],
)
def test_what_needs_a_shared_folder_is_refused(op, flags, cause):
    assert cause in op.refusal(*flags)


def test_the_allowlist_holds(op, serve):
    origin, other = serve(echo), serve(echo)
    code = f"""
    s = dial("transparent", "a.example", {origin.port}); s.sendall(b"hi"); print(s.recv(2))
    try: dial("connect", "b.example", {other.port})
    except Exception: print("refused")
    """
    done = client(op, code, *network(allow=[f"a.example:{origin.port}"]))
    assert done.stdout == "b'hi'\nrefused\n"
    assert [event["target"] for event in op.events(event="net.deny")] == [f"b.example:{other.port}"]


def test_a_killed_supervisor_keeps_what_came_back_and_leaves_nothing(op):
    box = op.sandbox("--staged", "--mount", op.folder(op.top / "data"))
    box.sh("echo kept > file")
    os.kill(box.supervisor(), signal.SIGKILL)
    wait_for(lambda: json.loads(op.cordon("gc", "--json").stdout)["cleaned"], "the clean-up")
    assert changes(op.stored_result()) == {"file": "added"}
    assert not (op.run_folder() / "guest").exists()
