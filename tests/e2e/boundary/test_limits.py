"""Limits: each is enforced, named, or refused."""

import datetime
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.harness import PYTHON, unavailable, wait_for

HOG = "x = b'x' * ({} << 20); print('survived')"
FORKS = """
import os, time
made = 0
try:
    for made in range(60):
        if not os.fork(): time.sleep(60); os._exit(0)
finally:
    print(made)
"""


def assert_ended_by(op, done, limit):
    assert len(re.findall(rf"^cordon: .*limits\.{limit}\b", done.stderr, re.MULTILINE)) == 1
    assert (op.stored_result()["outcome"], op.stored_result()["limit"]) == ("limit", limit)
    assert [event["limit"] for event in op.events(event="limit.hit")] == [limit]


def test_timeout(op):
    done = op.sh("trap '' TERM; echo before; sleep 300", "--timeout", "1s", status=124)
    assert done.stdout == "before\n"
    assert_ended_by(op, done, "timeout")


def test_timeout_holds_when_nobody_reads_the_output(op):
    process = op.popen([op.program, "run", "--timeout", "1s", "yes"], stderr=subprocess.STDOUT)
    assert process.wait(60) == 124


def test_memory(limited):
    assert limited.python(HOG.format(200), "--memory", "1G").stdout == "survived\n"
    script = f'{PYTHON} -c "{HOG.format(200)}" || sleep 300'
    assert_ended_by(limited, limited.sh(script, "--memory", "64M", status=137), "memory")


def test_scratch_files_count_as_memory(limited):
    done = limited.sh("head -c 200M /dev/zero > /tmp/f", "--memory", "64M", status=137)
    assert_ended_by(limited, done, "memory")


def test_cpus(limited):
    spin = """import time
start, used = time.time(), time.process_time()
while time.process_time() < used + 0.3: pass
print(time.time() - start)"""  # A floor on elapsed time, which a slow machine can only raise.
    assert float(limited.python(spin, "--cpus", "0.1").stdout) > 2


def test_pids(op):
    assert op.python(FORKS).stdout == "59\n"
    done = op.python(FORKS, "--pids", "10", status=1)
    assert done.stdout == "9\n"
    assert "limits.pids" in done.stderr or "rlimit" in str(op.events()[0]["protections"])


def test_scratch_space_home_and_shared_memory_share_one_bound(op):
    script = "for f in /tmp/a ~/b /dev/shm/c; do head -c 400K /dev/zero > $f; done"
    op.sh(script, "--set", "limits.tmp=2MiB")
    done = op.sh(script, "--set", "limits.tmp=1MiB", status=1)
    assert "No space left" in done.stderr
    assert "limits.tmp" in done.stderr


def test_output(op):
    assert len(op.sh("head -c 1024 /dev/zero", "--set", "limits.output=1KiB").stdout) == 1024
    done = op.sh("yes", "--set", "limits.output=1KiB", status=124)
    assert len(done.stdout) == 1024
    assert_ended_by(op, done, "output")
    op.sh(
        "head -c 600 /dev/zero; head -c 600 /dev/zero >&2", "--set", "limits.output=1k", status=124
    )


def test_input(op):
    flags = ["--set", "limits.input=1KiB"]
    assert op.sh("wc -c", *flags, input="x" * 1024).stdout == "1024\n"
    done = op.sh("wc -c", *flags, input="x" * 1025, status=124)
    assert done.stdout == "", "a cut input must not look complete"
    assert_ended_by(op, done, "input")
    op.sh("sleep 0.2", *flags, input="x" * 5000)


def test_a_grant_ends_the_run_when_it_runs_out(op):
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=5)
    mount = f"mounts=[{{path: {op.folder(op.top / 'd')}, until: '{soon:%FT%T}Z'}}]"
    assert op.result("--set", mount, "sleep", "300", status=124)["limit"] == "until"
    assert "ran out" in op.refusal("--set", mount)


@pytest.mark.parametrize("flags", [("--memory", "1G"), ("--cpus", "1")])
def test_without_a_cgroup_a_stated_limit_refuses(user_without_cgroups, flags):
    assert f"limits.{flags[0][2:]} cannot be enforced" in user_without_cgroups.refusal(*flags)


def test_without_a_cgroup_the_record_names_the_fallbacks(user_without_cgroups):
    op = user_without_cgroups
    assert op.python(FORKS, "--pids", "10", status=1).stdout == "9\n"
    cpus = "affinity" if os.sysconf("SC_NPROCESSORS_CONF") > 2 else "host-size"
    fallbacks = {"memory": "watchdog", "pids": "rlimit", "cpus": cpus}
    assert op.events()[0]["protections"]["limits_by"] == fallbacks


@pytest.mark.slow
@pytest.mark.extended
def test_without_a_cgroup_the_watchdog_holds_the_default_memory(user_without_cgroups):
    op = user_without_cgroups
    done = op.python(HOG.format(4200) + "; import time; time.sleep(30)", status=137)
    assert_ended_by(op, done, "memory")


def need_manager(op):
    """Returns its runtime folder."""
    folder = Path(f"/run/user/{op.uid}" if op.uid else "/run")
    unified = Path("/sys/fs/cgroup/cgroup.controllers")
    if not (folder / "systemd/private").exists() or not unified.exists():
        unavailable("systemd's manager, with version 2 cgroups")
    return folder


def test_without_a_delegated_cgroup_a_run_gets_a_scope(op):
    need_manager(op)
    process = op.start("echo ready; sleep 300", "--memory", "256M")
    own = Path(f"/proc/{process.pid}/cgroup").read_text().strip().removeprefix("0::")
    scope, run = Path(f"/sys/fs/cgroup{own}").parent, op.run_folder().name
    assert scope.name == f"cordon-{run}.scope"
    assert (scope / f"cordon-{run}/memory.max").read_text() == f"{256 << 20}\n"
    op.cordon("stop", run)
    wait_for(lambda: not scope.exists(), "the scope's removal")


def test_without_a_scope_a_stated_limit_refuses_the_run(user):
    need_manager(user)
    env = {"XDG_RUNTIME_DIR": user.folder(user.top / "no-manager")}
    assert "limits.memory cannot be enforced" in user.refusal("--memory", "256M", env=env)


def test_a_delegated_cgroup_is_used_though_the_broker_starts_first(user):
    bus = need_manager(user)
    scope = ["systemd-run", "--user", "--scope", "--quiet", "--property=Delegate=yes"]
    run = [user.program, "run", "--set", "model.provider=openai", "--memory", "256M", "--"]
    env = {"XDG_RUNTIME_DIR": str(bus), "OPENAI_API_KEY": "made-up-key-7Yq2"}
    process = user.popen([*scope, *run, "sh", "-c", "echo ready; sleep 300"], env=env)
    assert process.stdout.readline() == b"ready\n", process.communicate()
    assert "/run-" in Path(f"/proc/{process.pid}/cgroup").read_text()


DEAF_HOST = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t write(int fd, const void *bytes, size_t len) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0
        && (strstr(path, "limit_in_bytes") || strstr(path, "memory.max")))
        return len;
    return syscall(SYS_write, fd, bytes, len);
}
"""


def test_a_limit_that_the_host_accepts_but_does_not_apply(limited):
    env = {"LD_PRELOAD": limited.compile("deaf.so", DEAF_HOST, "-shared", "-fPIC")}
    assert "reads back" in limited.refusal("--memory", "64M", env=env)
    limited.run("true", env=env)
    assert limited.events()[0]["protections"]["limits_by"]["memory"] == "watchdog"


def test_input_that_cannot_be_read_is_no_clean_end(op):
    done = op.host(f"{op.program} run --timeout 5s wc -c < /", status=125)
    assert done.stdout == ""
    assert "cannot read" in done.stderr


@pytest.mark.extended
@pytest.mark.slow
def test_the_watchdog_counts_a_memfd_that_is_not_mapped(user_without_cgroups):
    op = user_without_cgroups
    code = "import os, time; os.posix_fallocate(os.memfd_create('m'), 0, 4200 << 20); time.sleep(5)"
    assert_ended_by(op, op.python(code, status=137), "memory")


@pytest.mark.slow
@pytest.mark.extended
def test_the_watchdog_counts_mapped_files_once(user_without_cgroups):
    code = """
import mmap, os, time
maps = []
for fd, size in (os.open("/dev/shm/f", os.O_RDWR | os.O_CREAT), 900), (os.memfd_create("m"), 2600):
    os.posix_fallocate(fd, 0, size << 20)
    maps.append(mmap.mmap(fd, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))
time.sleep(1)
# Also if a mapping goes while the watchdog looks.
for _ in range(10):
    maps.pop().close()
    maps.append(mmap.mmap(fd, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))
"""
    user_without_cgroups.python(code)
