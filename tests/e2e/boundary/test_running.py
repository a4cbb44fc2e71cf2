"""A command's life: statuses, streams, signals and clean-up."""

import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from support.harness import PYTHON, need, processes_with, wait_for
from support.tier_differences import without_lock_notice


def marker():
    """A duration for sleep that no other process on the machine has."""
    return f"300.{uuid.uuid4().int % 10**12}"


def test_a_clean_run_adds_no_words(user):
    done = user.sh("echo out; echo err >&2")
    assert (done.stdout, done.stderr) == ("out\n", "err\n")


def test_the_command_keeps_its_own_flags(user):
    user.write("a.c", "int a;")
    user.run("gcc", "-c", "a.c")
    assert user.exists("a.o")
    assert user.run("echo", "--json", "-p", "--help").stdout == "--json -p --help\n"


@pytest.mark.parametrize(
    ("script", "status", "outcome"),
    [("exit 7", 7, "failed"), ("kill -SEGV $$", 139, "signalled"), ("exit 125", 125, "failed")],
)
def test_the_true_status_comes_back(user, script, status, outcome):
    assert user.result("sh", "-c", script, status=status)["outcome"] == outcome


def test_a_missing_or_unusable_command(user):
    assert "not found in the" in user.run("no-such-tool", status=127).stderr
    user.write("data", "x")
    assert "Permission denied" in user.run("./data", status=126).stderr
    user.write("script", "#!/opt/none/python\n", 0o755)
    missing = (
        "interpreter is not in the image"
        if user.works_on_copies
        else "interpreter /opt/none/python"
    )
    assert missing in user.run("./script", status=127).stderr


def test_a_host_tool_comes_with_the_mount_that_the_message_names(user):
    tool = user.write(user.home / ".nvm/v20/bin/tool", "#!/bin/sh\ncat ~/.nvm/v20/name\n", 0o755)
    user.write(user.home / ".nvm/v20/name", "from nvm")
    env = {"PATH": f"{tool.parent}:{user.env['PATH']}"}
    message = user.run("tool", status=127, env=env).stderr
    flags = message.split("so add ")[1].split()
    assert flags == ["--mount", str(user.home / ".nvm/v20")]
    assert user.run(*flags, "tool", env=env).stdout == "from nvm"


def test_a_virtual_environment_in_the_workspace_stays_first_on_the_path(user):
    user.call([PYTHON, "-m", "venv", "--without-pip", ".env"])
    env = {"PATH": f"{user.workspace}/.env/bin:{user.env['PATH']}"}
    done = user.run("python", "-c", "import sys; print(sys.prefix)", env=env)
    assert done.stdout == f"{user.workspace}/.env\n"


def test_binary_data_passes_unchanged(user):
    data = bytes(range(256)) * 20000 + b"\x1b]52;c;eA==\a"
    assert user.run("cat", input=data, text=False).stdout == data


def test_streams_can_be_opened_by_name(op):
    done = op.sh("cat /dev/stdin > /dev/stdout; echo e > /dev/stderr", input="in")
    assert (done.stdout, done.stderr) == ("in", "e\n")


def test_merged_streams_keep_their_order(user):
    done = user.sh("for i in $(seq 200); do echo o$i; echo e$i >&2; done", stderr=subprocess.STDOUT)
    assert done.stdout.split() == [f"{s}{i}" for i in range(1, 201) for s in "oe"]


def test_a_dialogue_over_pipes_as_an_mcp_server_has(user):
    server = user.start('echo ready; while read -r q; do echo "re $q"; done', stdin=subprocess.PIPE)
    for question in (b"one\n", b"two\n"):
        server.stdin.write(question)
        server.stdin.flush()
        assert server.stdout.readline() == b"re " + question
    server.stdin.close()
    assert server.wait(30) == 0


def test_a_reader_that_leaves_gives_sigpipe(user):
    process = user.start("echo ready; exec yes")
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE


def test_output_that_cannot_be_written_is_an_error(user):
    with open("/dev/full", "w") as full:
        assert "No space left" in user.run("echo", "x", stdout=full, status=125).stderr


def test_input_that_a_command_leaves_in_a_file_stays_for_the_next(user):
    user.write("lines", "1\n2\n3\n")
    done = user.host(f'while read n; do {user.program} run echo "$n"; done < lines')
    assert done.stdout == "1\n2\n3\n"


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_input_that_a_command_leaves_in_a_pipe_stays_for_the_next(user, verb):
    call = f"{user.program} {verb} {user.unruled_sandbox().id if verb == 'exec' else ''}"
    script = f"({call} true; {call} sh -c 'read n; echo took $n'; {call} cat; echo end; cat)"
    # The first has hung up before cordon looks, and the second is more than a pipe holds.
    for count in 3, 100_000:
        rest = "".join(f"{number}\n" for number in range(2, count + 1))
        assert user.host(f"seq {count} | {script}").stdout == f"took 1\n{rest}end\n"


@pytest.mark.parametrize("verb", ["run", "exec"])
@pytest.mark.parametrize("reads", [1, 2])
def test_input_that_another_reader_also_got_is_an_error(user, verb, reads):
    words = [verb, user.unruled_sandbox().id] if verb == "exec" else [verb]
    # select leaves the input unread. The output then blocks until the test takes it.
    code = f"""import os, select
select.select([0], [], []); print("arrived", flush=True); print("x" * (8 << 20), flush=True)
for _ in range({reads}): os.read(0, 9)"""
    reader, writer = os.pipe()
    os.write(writer, b"one\n")
    process = user.popen([user.program, *words, PYTHON, "-c", code], stdin=reader)
    assert process.stdout.readline() == b"arrived\n"
    assert os.read(reader, 9) == b"one\n"
    os.write(writer, b"two\n")
    assert b"another program read" in process.communicate(timeout=60)[1]
    os.close(writer)
    assert (process.returncode, os.read(reader, 9)) == (125, b"two\n")
    os.close(reader)


def test_closed_standard_descriptors_do_not_corrupt_the_record(user):
    user.host(f"{user.program} run sh -c 'echo x; echo y >&2' <&- >&- 2>&-")
    user.cordon("logs", "last", "--verify")


def test_a_detached_child_neither_delays_nor_survives(user):
    nap = marker()
    script = f"(trap '' TERM; setsid sleep {nap} &) ; echo done; exit 3"
    assert user.sh(script, status=3, timeout=60).stdout == "done\n"
    assert processes_with(nap) == []


def test_killing_the_supervisor_kills_the_sandbox(op):
    nap = marker()
    supervisor = op.start(f"trap '' TERM HUP; setsid sleep {nap} & echo ready; wait")
    run_id = op.events()[0]["run"]
    notes = (op.state / "live" / run_id).read_text().splitlines()
    cgroups = [Path(path) for line in notes for path in json.loads(line).get("cgroups", [])]
    supervisor.kill()
    supervisor.wait()
    wait_for(lambda: not processes_with(nap), "the sandbox to die")

    assert json.loads(op.cordon("ps", "--json").stdout) == []
    assert op.stored_result()["outcome"] == "lost"
    assert op.stored_result()["cleanup"] == "complete"
    assert not any(cgroup.exists() for cgroup in cgroups)
    assert not list((op.state / "live").iterdir())
    op.cordon("logs", "last", "--verify")


def test_an_interrupt_reaches_the_command(user):
    process = user.start("trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.1; done")
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=30)[0], process.returncode) == (b"caught\n", 5)


@pytest.mark.parametrize(("prelude", "status"), [("", 143), ("trap '' TERM;", 137)])
def test_stop_ends_a_run_by_name(user, prelude, status):
    process = user.start(f"{prelude} echo ready; sleep 300", "--name", "job")
    [row] = json.loads(user.cordon("ps", "--json").stdout)
    assert (row["name"], row["state"]) == ("job", "running")
    assert "belongs to the running sandbox" in user.refusal("--name", "job")
    user.cordon("stop", "job")
    assert user.stored_result(row["id"][:6])["outcome"] == "stopped"
    assert process.wait(30) == status
    assert "already ended" in user.cordon("stop", "job").stderr


def test_a_stopped_supervisor_still_keeps_the_deadline(user):
    process = user.start("echo ready; sleep 300", "--timeout", "2s")
    process.send_signal(signal.SIGSTOP)
    assert process.wait(30) == 124


def test_long_paths(user):
    deep = user.folder(user.top / ("d" * 200))
    env = {"CORDON_STATE": deep / ("s" * 200), "HOME": user.folder(deep / "h"), "TMPDIR": deep}
    workspace = user.folder(deep / ("w" * 200))
    done = user.sh("pwd; touch ~/a", "-w", workspace, "--set", "home=kept", env=env)
    assert done.stdout == f"{workspace}\n"
    user.cordon("logs", "last", "--verify", env=env)


def test_forbidden_user_namespaces_are_explained(op):
    need("unshare")
    # The limit belongs to the new user namespace, so the machine's own stays as it is.
    script = f'echo "$1" > /proc/sys/user/max_user_namespaces; exec {op.program} run touch ran'
    nested = ["unshare", "--user", "--map-user=1000", "--map-group=1000", "--keep-caps"]
    done = op.call([*nested, "sh", "-ec", script, "sh", "0"], status=125)
    assert "sysctl user.max_user_namespaces" in done.stderr
    assert not op.exists("ran")
    op.call([*nested, "sh", "-ec", script, "sh", "10"])
    assert op.exists("ran")


def test_a_filter_like_a_container_engines_is_explained(op):
    forbid = op.compile("forbid", FORBID_NAMESPACES, "-lseccomp")
    done = op.call([forbid, op.program, "run", "touch", "ran"], status=125)
    assert "forbids user namespaces" in done.stderr
    assert "--security-opt" in done.stderr
    assert not op.exists("ran")
    assert op.stored_result()["outcome"] == "refused"


FORBID_NAMESPACES = """
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <unistd.h>
int main(int argc, char **argv) {
    scmp_filter_ctx f = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(f, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    seccomp_rule_add(f, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1,
                     SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER));
    return seccomp_load(f) || execv(argv[1], argv + 1);
}
"""


def test_parallel_runs_cannot_see_each_other(user):
    nap = marker()
    listen = "import socket,time; s=socket.create_server(('127.0.0.1',8000)); print('ready')"
    user.start(
        f"echo a > /tmp/a; echo a > ~/a; echo a > /dev/shm/a; ipcmk -M 99 >/dev/null;"
        f'python3 -uc "{listen}; time.sleep({nap})"'
    )
    assert processes_with(nap)
    seen = user.sh("cat /tmp/a ~/a /dev/shm/a 2>/dev/null || ipcs -m; ps -e -o comm=").stdout
    assert "python" not in seen
    assert "0x" not in seen
    connect = "import socket; socket.create_connection(('127.0.0.1', 8000))"
    assert "ConnectionRefusedError" in user.python(connect, status=1).stderr


def test_many_runs_at_once_all_leave_a_record(user):
    # An emulated guest needs five seconds of a core to boot, and gets a minute.
    count = min(24, 3 * os.cpu_count()) if user.runtime == "qemu-tcg" else 24
    runs = [user.popen([user.program, "run", "echo", str(n)]) for n in range(count)]
    said = [tuple(map(without_lock_notice, run.communicate(timeout=120))) for run in runs]
    assert said == [(b"%d\n" % n, b"") for n in range(count)]
    rows = json.loads(user.cordon("ps", "--all", "--json").stdout)
    assert [row["outcome"] for row in rows] == ["ok"] * count


def test_the_operators_umask_and_folder_apply(op):
    op.folder("sub")
    op.run("-w", op.workspace, "touch", "f", cwd="sub", prepare=lambda: os.umask(0o027))
    op.catch_up()
    assert (op.workspace / "sub/f").stat().st_mode & 0o777 == 0o640


def test_init_refuses_to_run_on_the_host(user):
    done = user.call([Path(user.program).with_name("cordon-init")], status=125)
    assert "first process of a sandbox" in done.stderr


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["-p", "x", "run", "true"], "options follow the command"),
        (["run", "--", "--timeout", "5s", "true"], "go before --"),
        (["run", "--allow", "a.example", "b.example", "--", "true"], "each option has one value"),
        (["run", "cordon.yaml", "--", "true"], "-p FILE"),
        (["run", "A=1", "env"], "--env NAME=VALUE"),
        (["run", "--deny", "a.example", "true"], "--set network.deny="),
        (["run", "--set", "network.allow=[localhost: 80]", "true"], "write 'localhost:80'"),
        (["check"], "./cordon.yaml is not in use"),
        (["run", "true"], "./cordon.yaml is not in use"),
        (["exec", "ls"], "RUN is missing"),
        (["images"], "`cordon image --help`"),
        (["image", "rm", "x"], "`cordon image --help`"),
        (["logs", "last", "--verify", "--head", "abc"], "64 hex digits"),
        (["run", "-w", "sub", "git", "status"], "only part of a repository"),
        (
            ["run", "--allow", "localhost:9", "curl", "-s", "localhost:9"],
            "cannot reach 127.0.0.1:9",
        ),
    ],
)
def test_common_mistakes_get_advice(user, words, advice):
    need("curl")
    user.host("git init -q; mkdir sub; touch cordon.yaml")
    assert advice in user.cordon(*words, status=None).stderr
