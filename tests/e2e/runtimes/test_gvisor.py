"""What is special to the gVisor tier. `make test` also runs the shared suite on it."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from support.harness import (
    IS_ROOT,
    PYTHON,
    Sandbox,
    client,
    descendants,
    is_alive,
    need,
    network,
    process_named,
    wait_for,
)
from support.images import entry, store, system
from support.servers import echo
from support.terminal import Terminal
from support.workspaces import repository

GVISOR = ("--tier", "gvisor")
DIRECT = (*GVISOR, "--direct")


@pytest.fixture(autouse=True)
def runsc():
    need("runsc")


def test_generated_work_gets_its_own_kernel_and_a_staged_workspace(op):
    box = Sandbox(op, op.cordon("start").stdout.strip())
    op.sandboxes.append(box)
    release, uid = box.sh("uname -r; id -u; touch new").stdout.split()
    assert release != os.uname().release and uid != "0" and not op.exists("new")
    start = box.events()[0]
    assert (start["trust"], start["tier"], start["runtime"]) == ("generated", "gvisor", "runsc")
    program = start["protections"]["runtime"]
    digest = hashlib.sha256(Path(program["path"]).read_bytes()).hexdigest()
    assert program["digest"] == f"sha256:{digest}"
    processes = descendants(box.supervisor())
    for pid in processes:
        status = Path(f"/proc/{pid}/status").read_text()
        assert "Seccomp:\t2" in status and "\nUid:\t0\t" not in status
    box.stop()
    assert not [pid for pid in processes if os.path.exists(f"/proc/{pid}")]
    op.cordon("export", box.id)
    assert op.exists("new")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trust", "regulated"], "the confidential tier needs host"),
        (["--trust", "generated", "--runtime", "native"], "needs at least the gvisor tier"),
        (["--tier", "container", "--runtime", "runsc"], "gives the gvisor tier"),
        (["--tier", "microvm"], "needs image.digest"),
        (["--tier", "confidential"], "no weaker tier stands in"),
        ([*DIRECT, "--unsafe-host"], "never stands in"),
    ],
)
def test_nothing_weaker_stands_in(user, flags, cause):
    assert cause in user.refusal(*flags)


def test_a_missing_broken_or_writable_runsc_refuses_the_run(user):
    tools = user.folder(user.top / "tools")
    assert "--trust reviewed" in user.refusal(*GVISOR, env={"PATH": tools})
    user.compile(
        "runsc", '#include <stdio.h>\nint main() { puts("\\033[2Jno such flag"); }', "-static"
    )
    assert "could write" in user.refusal(*GVISOR, env={"PATH": user.workspace})
    shutil.move(user.workspace / "runsc", tools)
    message = user.refusal(*GVISOR, env={"PATH": tools})
    assert "runsc failed" in message and "no such flag" in message and "\x1b" not in message


@pytest.mark.parametrize("name", ["runsc-sandbox", "cordon-bridge"])
def test_the_death_of_the_runtime_is_an_error(op, name):
    process = op.start("echo ready; sleep 60", *GVISOR)
    os.kill(process_named(process.pid, name), signal.SIGKILL)
    assert process.wait(60) == 125 and op.stored_result()["outcome"] == "error"


def test_a_killed_supervisor_leaves_no_process(op):
    process = op.start("echo ready; sleep 60", *GVISOR)
    processes = descendants(process.pid)
    process.kill()
    wait_for(lambda: not any(map(is_alive, processes)), "the end")
    op.cordon("gc")
    assert op.stored_result()["cleanup"] == "complete"


def test_guards_hold_though_a_refusal_may_look_like_success(op):
    secret, hook = op.write(".env", "made-up", 0o600), op.write("app/.vscode/tasks.json", "{}")
    before = secret.stat(), hook.stat()
    script = """for f in .env app/.vscode/tasks.json; do
        chmod 777 $f; touch $f; echo x >> $f; rm -f $f; mv $f moved; ln $f linked
    done; mv app other; mv app/.vscode app/other; cat .env; true"""
    assert op.run(*DIRECT, "sh", "-c", script).stdout == ""
    for old, path in zip(before, [secret, hook], strict=True):
        assert (old.st_ino, old.st_ctime_ns) == (path.stat().st_ino, path.stat().st_ctime_ns)


def test_a_private_view_is_reached_without_the_gofer(op):
    op.write("file", "text")
    box = op.sandbox(*GVISOR)
    gofer = process_named(box.supervisor(), "runsc-gofer")
    os.kill(gofer, signal.SIGSTOP)
    try:
        assert box.sh("cp file copy; cat copy").stdout == "text"
    finally:
        os.kill(gofer, signal.SIGCONT)


def test_a_folder_of_the_hosts_is_reached_only_through_the_gofer(op):
    """Stopping the gofer would otherwise not keep an idle sandbox from writing there."""
    kernel = process_named(op.sandbox(*DIRECT).supervisor(), "runsc-sandbox")
    assert b"\0--directfs=false\0" in Path(f"/proc/{kernel}/cmdline").read_bytes()


def test_a_mount_within_a_private_view_cannot_be_moved_away(op):
    op.write("vendor/lib.c", "theirs")
    script = "mv vendor moved; rmdir vendor; mkdir vendor; echo mine > vendor/lib.c; cat vendor/*"
    mount = ("--mount", str(op.workspace / "vendor"))
    assert op.run(*GVISOR, *mount, "sh", "-c", script).stdout == "theirs"


def test_a_mask_in_a_private_view_cannot_be_moved_away(op):
    repository(op, "mkdir cfg; echo committed > cfg/.env")
    op.write("cfg/.env", "made-up")
    script = "mv cfg/.env moved; rm -f cfg/.env; mv cfg other; ls -A cfg"
    assert op.run(*GVISOR, "sh", "-c", script).stdout == ".env\n"


@pytest.mark.parametrize("folder", [".", "/tmp"])
def test_what_is_appended_through_each_hard_link_is_kept(user, folder):
    script = f"cd {folder}; echo 1 > a; ln a b; echo 2 >> a; echo 3 >> b; cat a b"
    assert user.run(*GVISOR, "sh", "-c", script).stdout == "1\n2\n3\n" * 2


def test_cached_files_fit_in_a_low_limit_on_open_files(user):
    script = "for name in $(seq 600); do echo >$name || exit; done; cat * | wc -l"
    words = [user.program, "run", *GVISOR, "sh", "-c", script]
    assert user.call(["prlimit", "--nofile=1024", *words]).stdout == "600\n"


def test_the_gofer_runs_under_cordons_filter_as_well_as_its_own(op):
    process = op.start("touch f; chmod u+s f 2>/dev/null || true; echo ready; sleep 60", *DIRECT)
    status = Path(f"/proc/{process_named(process.pid, 'runsc-gofer')}/status").read_text()
    own = Path("/proc/self/status").read_text()
    filters = [int(text.split("Seccomp_filters:")[1].split()[0]) for text in (status, own)]
    assert filters[0] - filters[1] == 2
    assert not (op.workspace / "f").stat().st_mode & 0o6000


def test_edits_show_on_both_sides_and_an_idle_sandbox_cannot_make_any(op):
    box = op.sandbox(*DIRECT)
    gofer = process_named(box.supervisor(), "runsc-gofer")
    for text in "one", "and two":
        op.write("file", text)
        assert box.sh("cat file; cp file copy").stdout == text == op.read("copy")
        assert "State:\tT" in Path(f"/proc/{gofer}/status").read_text()
    op.write(".envrc", "mine")
    box.stop()
    assert op.read(".envrc") == "mine"


def test_a_timeout_kills_the_tree_even_when_nobody_reads(op):
    box = op.sandbox(*GVISOR)
    box.sh("sleep 301 >/dev/null 2>&1 &")
    request = box.begin("--timeout", "1s", "sh", "-c", "setsid sleep 302 & yes")
    wait_for(lambda: len(box.events("exec.end")) == 2, "the timeout")
    request.communicate(timeout=60)
    assert request.returncode == 124
    running = box.exec("ps", "-eo", "args").stdout
    assert "sleep 301" in running and "sleep 302" not in running


def test_bulk_passes_both_ways_unchanged(user):
    data = os.urandom(20 << 20)
    assert user.run(*GVISOR, "cat", input=data, text=False).stdout == data


def test_the_guests_kernel_is_under_the_cpu_limit(limited):
    process = limited.start("echo ready; sleep 60", *GVISOR, "--cpus", "0.5")
    sentry = process_named(process.pid, "runsc-sandbox")
    assert limited.events()[0]["protections"]["limits_by"]["cpus"].startswith("cgroup")
    cgroups = Path(f"/proc/{sentry}/cgroup").read_text()
    assert re.search(rf"(:cpu[,:]|^0::).*cordon-{limited.events()[0]['run']}", cgroups, re.M)


def test_a_direct_attempt_goes_nowhere(user, serve):
    origin = serve(echo)
    code = f"""
for address in "127.0.0.1", "192.0.2.1":
    assert socket.socket().connect_ex((address, {origin.port})) != 0
dial("transparent", "a.example", {origin.port}).close()
"""
    client(user, code, *GVISOR, *network(allow=[f"a.example:{origin.port}"]))
    assert wait_for(lambda: origin.clients) == 1


@pytest.mark.extended
def test_an_origin_that_stops_reading_does_not_hold_up_the_exit(user, serve):
    origin = serve(lambda connection: time.sleep(60))
    code = f"""
s = dial("connect", "a.example", {origin.port}); s.settimeout(1)
try: s.sendall(bytes(200 << 20))
except TimeoutError: pass
"""
    flags = "--timeout", "30s", *network(allow=[f"a.example:{origin.port}"])
    assert "before all that it sent was delivered" in client(user, code, *GVISOR, *flags).stderr


def test_an_image_stays_as_it_was(op):
    digest = store(op)
    op.run(
        *GVISOR, "--image", digest, "sh", "-c", "chmod 777 /etc/marker; echo >> /etc/marker; true"
    )
    assert json.loads(op.cordon("image", "verify", "--json").stdout)[0]["intact"]
    assert op.run(*GVISOR, "--image", digest, "cat", "/etc/marker").stdout == "from the image\n"


# Finds its kernel as current gVisor does. What it prints last is in cordon's message.
STAND_IN = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <libgen.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char own[4096] = "", path[8192], *told = getenv("GVISOR_SIDECAR_BINARIES_DIR");
    struct open_how how = { .flags = O_PATH, .resolve = RESOLVE_NO_SYMLINKS };
    if (argc == 1) return puts("the host's kernel");
    long root = syscall(SYS_openat2, AT_FDCWD, "/", &how, sizeof how);
    dprintf(1, "openat2 %s, ", root < 0 ? "fails" : "works");
    readlink("/proc/self/exe", own, sizeof own - 1);
    sprintf(path, told ? "%s/gvisor_sentry" : "%s/gvisor-bin/gvisor_sentry", told ?: dirname(own));
    execl(path, "echo", NULL);
    puts("no sidecar");
}
"""


@pytest.fixture
def stand_in(user):
    tools = user.folder(user.top / "tools")
    return Path(shutil.move(user.compile("runsc", STAND_IN, "-static"), tools))


def test_runsc_gets_the_hosts_sidecars_and_never_an_images(user, stand_in):
    # An image's /tmp is covered, so runsc has to be elsewhere.
    tools = Path("/opt") if IS_ROOT else stand_in.parent
    user.lent_files = {"/opt": stand_in.parent} if IS_ROOT else {}
    name = "gvisor-bin/gvisor_sentry"
    sidecar = stand_in.parent / name
    planted = user.compile("planted", 'int main() { puts("the image\'s"); }', "-static", "-w")
    digest = store(user, system(entry(f"{tools}/{name}"[1:], planted.read_bytes(), 0o755)))

    def last_words(*flags):
        return user.refusal(*GVISOR, "--image", digest, *flags, env={"PATH": tools})

    assert "no sidecar" in last_words()
    elsewhere = user.write(user.top / "other/kernel", stand_in.read_bytes(), 0o755)
    user.folder(sidecar.parent)
    sidecar.symlink_to(elsewhere)
    assert "the host's kernel" in last_words()
    recorded = user.events()[0]["protections"]["sidecars"]
    assert recorded == {sidecar.name: "sha256:" + hashlib.sha256(stand_in.read_bytes()).hexdigest()}
    assert "could write" in last_words("--mount", f"{elsewhere.parent}:rw")
    # Either would take its interpreter from the image.
    user.write(elsewhere, "#!/bin/sh\n", 0o755)
    assert f"{name} is not a static program" in last_words()
    shutil.copy("/bin/true", stand_in)
    assert "runsc is not a static program" in last_words()


def test_the_runtime_has_openat2_and_the_workload_does_not(user, stand_in):
    assert "openat2 works" in user.refusal(*GVISOR, env={"PATH": stand_in.parent})
    shutil.copy(stand_in, user.workspace / "probe")
    assert "openat2 fails" in user.run(*GVISOR, "./probe", "run").stdout


def test_a_long_listing_of_links_and_sockets_is_quiet(user):
    user.host("touch file; ln -s file link; ln -s gone dangling; mkfifo fifo")
    os.mknod(user.workspace / "socket", 0o140644)
    script = "ls -l . /bin; ls -lL socket link; cp -a link /tmp; tar --xattrs -cf /tmp/t link"
    done = user.sh(f"({script}) 2>&1", *DIRECT)
    assert "link -> file" in done.stdout and not re.search("^(ls|cp|tar):", done.stdout, re.M)


def test_the_operator_is_told_where_locks_do_not_cross(user):
    shared = user.folder(user.top / "shared")
    with user.write(shared / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        flags = "--mount", f"{shared}:rw", "flock", "-n", shared / "lock", "true"
        assert "locks" not in user.run(*flags, status=1).stderr
        assert re.search(f"locks do not cross.* in {shared}\n", user.run(*GVISOR, *flags).stderr)
    started = user.cordon("start", "--direct")
    user.cordon("stop", started.stdout.strip())
    assert f"lock file in {user.workspace}\n" in started.stderr
    assert "locks" not in user.run(*GVISOR, "--mount", shared, "true").stderr


def test_input_that_is_read_ahead_is_left_for_the_next_command(user):
    box = user.sandbox(*GVISOR, "--set", "limits.input=700KiB")
    # More than all the buffers on the way hold, and more than the limit.
    rest = "".join(f"{number}\n" for number in range(150_000))
    user.write("list", "one\ntwo\n" + rest)
    take = "sh -c 'read line; echo $line'"
    run, call = f"{user.program} run --tier gvisor", f"{user.program} exec {box.id}"
    script = f"({call} true; {call} {take}; {run} true; {run} {take}; cat) <list"
    assert user.host(script).stdout == "one\ntwo\n" + rest
    user.write("steps", json.dumps([["true"], ["sh", "-c", "read line"], ["cat"], ["cat"]]))
    for text in "short\n", rest[:600_000]:
        assert box.exec("--steps", "steps", input="first\n" + text).stdout == text
    assert box.result("cat", input=rest)["limit"] == "input"


def test_a_terminal_in_raw_mode_gets_keys_and_no_signals(user):
    code = """
import os, signal, termios, tty
for number in signal.SIGINT, signal.SIGTSTP, signal.SIGQUIT:
    signal.signal(number, lambda number, _: print("signal", number, flush=True))
tty.setraw(0)
print("raw", flush=True)
print([os.read(0, 1) for _ in range(3)], flush=True)
modes = termios.tcgetattr(0)
modes[3] |= termios.ISIG
termios.tcsetattr(0, termios.TCSANOW, modes)
print("cooked", flush=True)
while os.read(0, 1) != b"q":
    pass
"""
    terminal = Terminal(user, user.program, "run", "--trust", "generated", PYTHON, "-c", code)
    terminal.expect("raw")
    terminal.type("\x03\x1a\x1c")
    terminal.expect("cooked")
    assert b"signal" not in terminal.seen and rb"b'\x1a'" in terminal.seen
    terminal.type("\x03")
    terminal.expect("signal 2")
    terminal.type("q")
    assert terminal.finish() == 0


def test_a_positioned_write_to_a_terminal_fails_as_on_linux(user):
    source = """#include <errno.h>
#include <sys/uio.h>
int main(void) { return pwritev(1, &(struct iovec){ "a", 1 }, 1, 0) != -1 || errno != ESPIPE; }
"""
    argv = [user.program, "run", "--trust", "generated", user.compile("positioned", source)]
    assert Terminal(user, *argv).finish() == 0


def test_a_program_with_threads_that_stops_itself_gives_the_terminal_back(user):
    code = """
import os, signal, threading, time
for _ in range(30):
    threading.Thread(target=time.sleep, args=[300], daemon=True).start()
for _ in range(3):
    os.kill(0, signal.SIGTSTP)
    time.sleep(0.1)
"""
    user.write("stops.py", code)
    terminal = Terminal(user, "bash", "--norc")
    terminal.type(f"{user.program} run --trust generated {PYTHON} stops.py\n")
    for _ in range(3):
        terminal.expect("Stopped")
        terminal.type("fg\n")
