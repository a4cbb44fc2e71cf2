"""Real programs work inside: runtimes, debuggers, a build, and Python's own tests."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

import pytest
from support.harness import PYTHON, REPOSITORY, need, unavailable

MIB = 1 << 20


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools_share_memory(op, method):
    op.write(
        "pool.py",
        """
import multiprocessing, sys
from multiprocessing.shared_memory import SharedMemory

def square(name, index):
    memory = SharedMemory(name)
    memory.buf[index] = index * index
    memory.close()

if __name__ == "__main__":
    memory = SharedMemory(create=True, size=5)
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.starmap(square, [(memory.name, index) for index in range(5)])
    print(*memory.buf)
    memory.close()
    memory.unlink()
""",
    )
    assert op.run(PYTHON, "pool.py", method).stdout == "0 1 4 9 16\n"


def test_system_v_shared_memory(op):
    need("gcc")
    op.compile(
        "share",
        """
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    int id = shmget(IPC_PRIVATE, 4096, 0600);
    if (fork() == 0)
        return !strcpy(shmat(id, NULL, 0), "from the child");
    wait(NULL);
    puts(shmat(id, NULL, SHM_RDONLY));
    return shmctl(id, IPC_RMID, NULL);
}
""",
    )
    assert op.run("./share").stdout == "from the child\n"


def need_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        unavailable("the kernel has no IPv6")


@pytest.mark.parametrize(
    ("family", "address"),
    [
        pytest.param("AF_UNIX", "/tmp/socket", id="unix-in-scratch"),
        pytest.param("AF_UNIX", "socket", id="unix-in-workspace"),
        pytest.param("AF_UNIX", "\0socket", id="unix-abstract"),
        pytest.param("AF_INET", ("localhost", 0), id="ipv4"),
        pytest.param("AF_INET6", ("::1", 0), id="ipv6"),
    ],
)
def test_sockets_join_two_processes(user, family, address):
    if family == "AF_INET6":
        need_ipv6()
    code = f"""
import os, socket
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
    address, server = {address!r}, socket.socket(socket.{family}, kind)
    server.bind(address + kind.name if isinstance(address, str) else address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    if os.fork() == 0:
        client = socket.socket(server.family, kind)
        client.connect(server.getsockname())
        client.send(kind.name.encode())
        os._exit(0)
    assert os.wait()[1] == 0
    print((server.accept()[0] if kind == socket.SOCK_STREAM else server).recv(99).decode())
"""
    assert user.python(code).stdout.split() == ["SOCK_STREAM", "SOCK_DGRAM"]


def test_socket_pairs_carry_descriptors(user):
    code = """
import os, socket
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET:
    ours, theirs = socket.socketpair(type=kind)
    if os.fork() == 0:
        reader, writer = os.pipe()
        os.write(writer, b"passed")
        socket.send_fds(theirs, [b"x"], [reader])
        os._exit(0)
    assert os.wait()[1] == 0
    print(os.read(socket.recv_fds(ours, 1, 1)[1][0], 99).decode())
"""
    assert user.python(code).stdout == "passed\n" * 3


FAULTY = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int twice(int number) { return 2 * number; }
void overflow(void) { char *block = malloc(8); block[8] = 1; free(block); }
void leak(void) { for (int i = 0; i < 10; i++) strcpy(malloc(24), "lost"); }
int main(int argc, char **argv) {
    if (argc > 1)
        (strcmp(argv[1], "leak") ? overflow : leak)();
    printf("%d\\n", twice(21));
}
"""


def build_inside(op, flags=""):
    need("gcc")
    op.write("faulty.c", FAULTY)
    op.sh(f"gcc -g -w {flags} -o faulty faulty.c")


def test_gdb_stops_at_a_breakpoint_and_changes_a_variable(user):
    need("gdb")
    build_inside(user)
    steps = ["break twice", "run", "backtrace", "set variable number = 50", "continue"]
    done = user.run("gdb", "-batch", *(f"-ex={step}" for step in steps), "./faulty")
    assert "twice (number=21)" in done.stdout
    assert re.search(r"#1 .* in main ", done.stdout)
    assert "100" in done.stdout.splitlines()
    assert "randomization" not in done.stderr


def test_gdb_attaches_to_a_running_child(op):
    need("gdb")
    # gdb replaces the shell, so it is the parent, as Yama's ptrace_scope 1 demands.
    done = op.sh("sleep 60 & exec gdb -batch -ex 'print $sp != 0' -ex detach -p $!")
    assert "$1 = 1" in done.stdout
    assert "detached" in done.stdout


def test_strace_follows_children(user):
    need("strace")
    user.write("note", "traced\n")
    done = user.run("strace", "-f", "-e", "trace=openat", "sh", "-c", "cat note; true")
    assert done.stdout == "traced\n"
    assert re.search(r'\[pid +\d+\] openat\(AT_FDCWD, "note", O_RDONLY\) = \d', done.stderr)


def test_address_sanitizer_reports_overflows_and_leaks(op):
    build_inside(op, "-fsanitize=address")
    clean = op.run("./faulty")
    assert (clean.stdout, clean.stderr) == ("42\n", "")
    report = op.run("./faulty", "overflow", status=1).stderr
    assert "AddressSanitizer: heap-buffer-overflow" in report
    assert re.search(r"in overflow \S*faulty\.c:\d+", report)
    report = op.run("./faulty", "leak", status=1).stderr
    assert "LeakSanitizer: detected memory leaks" in report
    assert re.search(r"in leak \S*faulty\.c:\d+", report)


def test_valgrind_reports_a_fault_in_a_child(user):
    need("valgrind")
    build_inside(user)
    valgrind = ["valgrind", "-q", "--trace-children=yes", "--error-exitcode=7"]
    done = user.run(*valgrind, "sh", "-c", "./faulty overflow; exit $?", status=7)
    assert done.stdout == "42\n"
    assert "Invalid write of size 1" in done.stderr
    assert "overflow (faulty.c:" in done.stderr


def address_space(status):
    return int(re.search(r"VmSize:\s+(\d+) kB", status)[1]) * 1024


def test_node_reserves_more_than_the_memory_limit(limited):
    need("node")
    # V8 reserves gigabytes of guard pages around a WebAssembly memory.
    code = """
const memory = new WebAssembly.Memory({initial: 1, maximum: 65536});
console.log(require("fs").readFileSync("/proc/self/status", "utf8"), memory.buffer.byteLength);
"""
    done = limited.run("--memory", "128M", "node", "-e", code)
    assert address_space(done.stdout) > 8 * 128 * MIB


def test_the_jvm_reserves_more_than_the_memory_limit(limited):
    need("java", "javac")
    limited.write(
        "Status.java",
        """
import java.nio.file.*;
public class Status {
    public static void main(String[] arguments) throws Exception {
        Files.readAllLines(Path.of("/proc/self/status")).forEach(System.out::println);
    }
}
""",
    )
    done = limited.sh("javac Status.java; java -Xmx4g Status", "--memory", "256M")
    assert address_space(done.stdout) > 8 * 256 * MIB


def test_a_node_program_uses_files_children_http_and_threads(user):
    need("node")
    user.write(
        "main.mjs",
        """
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import http from "node:http";
import { text } from "node:stream/consumers";
import { Worker, isMainThread, parentPort, workerData } from "node:worker_threads";

if (isMainThread) {
  const server = http.createServer(async (request, response) => {
    const worker = new Worker(new URL(import.meta.url), { workerData: await text(request) });
    response.end((await once(worker, "message"))[0]);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { address: host, port } = server.address();
  const request = http.request({ host, port, method: "POST", agent: false });
  request.end(await readFile("input"));
  const [response] = await once(request, "response");
  await writeFile("output", execFileSync("sort", { input: await text(response) }));
  server.close();
} else {
  parentPort.postMessage(workerData.toUpperCase());
}
""",
    )
    user.write("input", "pear\napple\n")
    user.run("node", "main.mjs")
    assert user.read("output") == "APPLE\nPEAR\n"


@pytest.mark.extended
def test_cordon_builds_and_passes_its_unit_tests_inside(user):
    need("make", "meson", "ninja", "gcc")
    folders = "examples", "packaging", "scripts", "src", "tests"
    for name in "Makefile", "meson.build", "meson_options.txt", *folders:
        for path in [REPOSITORY / name, *(REPOSITORY / name).rglob("*")]:
            if path.is_file():
                user.write(path.relative_to(REPOSITORY), path.read_bytes(), path.stat().st_mode)
    done = user.run("make", "unit", timeout=600)
    assert "PASSED" in done.stdout + done.stderr
    assert user.call(["build/cordon", "--version"]).stdout.startswith("cordon ")


# Every case of Python's own tests that passes outside and not inside: (its outcome inside, why).
PYTHON_DIFFERENCES = {
    "test.test_os.ChownFileTests.test_chown_without_permission": (
        "fails",
        "only the workload's own user is mapped, so chown to another gives EINVAL, not EPERM",
    ),
    "test.test_os.MakedirTests.test_exist_ok_s_isgid_directory": (
        "skips",
        "chmod refuses the setgid bit, and the filter cannot tell a folder from a file",
    ),
    "test.test_subprocess.POSIXProcessTestCase.test_user": (
        "fails",
        "only the workload's own user is mapped, so setreuid to another gives EINVAL, not EPERM",
    ),
    "test.test_subprocess.POSIXProcessTestCase.test_group": (
        "fails",
        "only the workload's own group is mapped, so setregid to another gives EINVAL, not EPERM",
    ),
}

# The JUnit report of `python3 -m test` loses the name of a case whose subtest fails.
PYTHON_RUNNER = """
import json, sys, unittest
from test import support

class Result(unittest.TestResult):
    def startTest(self, test):
        super().startTest(test)
        outcomes[test.id()] = ("passes", "")

if __name__ == "__main__":
    support.use_resources, support.verbose = [], 0  # The defaults of `python3 -m test`.
    outcomes, result = {}, Result()
    with open("outcomes.json", "w") as report:
        unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:]).run(result)
        faults = result.failures + result.errors
        for outcome, entries in ("skips", result.skipped), ("fails", faults):
            for test, detail in entries:
                outcomes[getattr(test, "test_case", test).id()] = (outcome, detail)
        json.dump(outcomes, report)
"""


def python_outcomes(user, names):
    """Runs modules or cases outside and inside at once. Returns {case: (outcome, detail)} twice."""
    processes = {}
    for side, prefix in ("outside", []), ("inside", [user.program, "run", "--"]):
        runner = user.write(f"{side}/runner.py", PYTHON_RUNNER)
        with (user.top / f"{side}.log").open("w") as log:
            processes[side] = user.popen(
                [*prefix, PYTHON, runner, *names],
                cwd=side,
                process_group=0,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
    try:
        for side, process in processes.items():
            assert process.wait(900) == 0, (user.top / f"{side}.log").read_text()
    finally:
        # Python's tests leave children behind, and outside nothing else ends them.
        with suppress(ProcessLookupError):
            os.killpg(processes["outside"].pid, signal.SIGKILL)
    return [json.loads(user.read(f"{side}/outcomes.json")) for side in processes]


def unexplained_differences(outside, inside):
    found = {}
    for case in sorted(outside.keys() | inside.keys()):
        there, here = (side.get(case, ("is missing", "")) for side in (outside, inside))
        explained = PYTHON_DIFFERENCES.get(case, (None,))[0]
        if here[0] not in (there[0], explained):
            found[case] = f"{case}\noutside it {' '.join(there)}\ninside it {' '.join(here)}"
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "module",
    [
        "os",
        pytest.param("subprocess", marks=pytest.mark.extended),
        pytest.param("multiprocessing_fork", marks=pytest.mark.extended),
        pytest.param("asyncio", marks=pytest.mark.extended),
    ],
)
def test_pythons_own_tests_end_the_same_as_outside(user, module):
    if user.call([PYTHON, "-c", "import test.test_os"], status=None).returncode:
        pytest.skip("Python's test suite is not installed")
    outside, inside = python_outcomes(user, [f"test.test_{module}"])
    assert sum(outcome == "passes" for outcome, _ in inside.values()) > 200
    if differing := unexplained_differences(outside, inside):
        # Some cases depend on timing. A true difference shows a second time.
        again = python_outcomes(user, list(differing))
        for side, outcomes in zip((outside, inside), again, strict=True):
            side |= {case: outcomes[case] for case in differing.keys() & outcomes.keys()}
    assert not (left := unexplained_differences(outside, inside)), "\n\n".join(left.values())
