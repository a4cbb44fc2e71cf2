"""Each result of a long-lived sandbox lists the files changed since the previous one."""

import base64
import json
import os
import re
from pathlib import Path

import pytest
from support.harness import PYTHON, SANITIZED, Sandbox, need, wait_for

MODES = {
    "direct": ["--direct"],
    "staged": ["--staged"],
    "empty": ["--set", "workspace.mode=empty"],
}


@pytest.fixture(params=MODES)
def box(request, op):
    return op.unruled_sandbox(*MODES[request.param])


def listed(result):
    def path(change):
        exact = change.get("path_base64")
        return os.fsdecode(base64.b64decode(exact)) if exact else change["path"]

    assert result["outcome"] == "ok", result
    changes = {path(change): change["kind"] for change in result["changes"]}
    assert len(changes) == len(result["changes"])
    return changes


def sh(box, script):
    return listed(box.result("sh", "-ec", script))


def python(box, code):
    return listed(box.result(PYTHON, "-c", code))


def supervisor(box):
    return Path(f"/proc/{box.supervisor()}")


def watches(box):
    return sum(path.read_text().count("inotify wd:") for path in supervisor(box).glob("fdinfo/*"))


def test_files_come_change_and_go(box):
    assert sh(box, "echo 1 > a; ln -s /usr b; mkfifo c; rm c") == {"a": "added", "b": "added"}
    assert sh(box, "cat a; ls -R; : >> a") == {}
    assert sh(box, "cp -p a /tmp/a; echo 2 > a; touch -r /tmp/a a") == {"a": "modified"}
    assert sh(box, "chmod +x a") == {"a": "modified"}
    assert sh(box, "echo > t; rm t; mkdir -p d/e; echo > d/e/t; rm -r d") == {}
    assert sh(box, "echo 3 > t; mv t a; rm b") == {"a": "modified", "b": "deleted"}
    assert sh(box, "rm a; mkdir a; echo > a/f") == {"a": "deleted", "a/f": "added"}
    assert sh(box, "rm -r a; ln -s /usr a") == {"a": "added", "a/f": "deleted"}


def test_folders_are_followed_wherever_they_go(box):
    made = sh(box, "mkdir -p a/in b; echo > a/in/f; echo > b/g")
    assert made == {"a/in/f": "added", "b/g": "added"}
    assert sh(box, "mv a t; mv t a") == {}
    assert sh(box, "mv a t; mv b a; mv t b") == {
        "a/in/f": "deleted",
        "b/g": "deleted",
        "a/g": "added",
        "b/in/f": "added",
    }
    assert sh(box, "echo >> a/g; echo >> b/in/f") == {"a/g": "modified", "b/in/f": "modified"}
    assert sh(box, "mv b a/c") == {"b/in/f": "deleted", "a/c/in/f": "added"}
    assert sh(box, "rm -r a/c; mkdir -p a/c/in") == {"a/c/in/f": "deleted"}
    assert sh(box, "echo > a/c/in/f") == {"a/c/in/f": "added"}


def test_a_write_through_a_mapping(box):
    sh(box, "echo old > a")
    code = "import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close(); m[0] = 65"
    assert python(box, code) == {"a": "modified"}


def test_every_name_of_a_file_is_listed(box):
    sh(box, "mkdir d e; echo > d/a")
    assert sh(box, "ln d/a e/b") == {"d/a": "modified", "e/b": "added"}
    assert sh(box, "echo >> e/b") == {"d/a": "modified", "e/b": "modified"}
    assert sh(box, "echo >> e/b; rm -r e") == {"d/a": "modified", "e/b": "deleted"}


def test_closed_folders_hide_no_change(op):
    box = op.unruled_sandbox("--staged")
    assert sh(box, "mkdir -p a/b; echo > a/b/f; chmod 0 a/b a") == {"a/b/f": "added"}
    assert box.result("stat", "-c", "%a", "a")["stdout"] == "0\n"
    again = "chmod 700 a a/b; echo >> a/b/f; echo > a/g; chmod 0 a/b; chmod 300 a"
    assert sh(box, again) == {"a/b/f": "modified", "a/g": "added"}
    assert sh(box, "echo > a/h; chmod 0 .") == {"a/h": "added"}


def test_any_depth_and_any_name(box):
    down = (
        "import os\nfor _ in range(300): os.makedirs('d' * 20, exist_ok=True); os.chdir('d' * 20)\n"
    )
    names = ["new\nline", "-x", " ", "\x1b[2J", os.fsdecode(b"\xff\xfe"), "n" * 255]
    write = f"for name in {names!a}: open(name, 'a').write('x')"
    paths = [("d" * 20 + "/") * 300 + name for name in names]
    assert python(box, down + write) == dict.fromkeys(paths, "added")
    assert python(box, down + write) == dict.fromkeys(paths, "modified")
    assert sh(box, "rm -r d*") == dict.fromkeys(paths, "deleted")


def test_more_events_than_the_queue_holds(box):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    sh(box, "mkdir d; touch a b gone d/old")
    flood = f"""import os
for _ in range({min(queue, 1 << 20)}): os.utime('a'); os.utime('b')
os.remove('gone'); os.rename('d', 'e'); os.mkdir('new')"""
    assert python(box, flood) == {
        "a": "modified",
        "b": "modified",
        "gone": "deleted",
        "d/old": "deleted",
        "e/old": "added",
    }
    assert sh(box, "touch new/f e/old") == {"new/f": "added", "e/old": "modified"}


@pytest.mark.parametrize("limit", ["max_inotify_instances=0", "max_inotify_watches=3"])
def test_without_inotify_each_request_walks(user, limit):
    """The limit is that of a user namespace which only this test's sandbox lives in."""
    name, value = limit.split("=")
    user.write("a/b/c/d/f")
    script = f"""echo {value} > /proc/sys/user/{name}
        exec setpriv --inh-caps=-all --ambient-caps=-all "$0" start --trust trusted --direct"""
    inside = ["unshare", "--user", "--map-current-user", "--keep-caps", "sh", "-ec", script]
    box = Sandbox(user, user.call([*inside, user.program]).stdout.strip())
    user.sandboxes.append(box)
    assert list(supervisor(box).glob("fdinfo/*")) and watches(box) == 0
    assert sh(box, "echo >> a/b/c/d/f") == {"a/b/c/d/f": "modified"}
    assert sh(box, "true") == {}
    user.write("a/b/c/d/.env", "made-up-secret")
    result = box.result("sh", "-c", "cat a/b/c/d/.env; touch a/b/c/d/.envrc")
    assert result["stdout"] == ""
    assert result["changes"] == [{"path": "a/b/c/d/.envrc", "kind": "added", "held": True}]


def test_a_background_change_is_in_the_next_result(op, box):
    script = "mkfifo /tmp/go; (read x < /tmp/go; : > late) > /dev/null 2>&1 &"
    assert sh(box, script) == {}
    seen = sh(box, "echo > /tmp/go")
    wait_for(lambda: seen.update(sh(box, "true")) or seen)
    assert seen == {"late": "added"}


def test_staged_changes_say_which_are_held(op):
    op.write(".env", "made-up-secret")
    box = op.unruled_sandbox("--staged")
    op.write(".env", "another")
    assert box.result("touch", "a", ".envrc")["changes"] == [
        {"path": ".envrc", "kind": "added", "held": True},
        {"path": "a", "kind": "added", "held": False},
    ]


RANDOM_EDITS = """
import ctypes, json, os, random, shutil, stat, sys
random.seed(sys.argv[1])

def everything():
    return sorted(os.path.join(top, name)[2:] for top, ds, fs in os.walk('.') for name in ds + fs)

def place():
    folders = ['.'] + [p for p in everything() if stat.S_ISDIR(os.lstat(p).st_mode)]
    return os.path.join(random.choice(folders), random.choice('abcdef'))

def write(path):
    os.write(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW), b'x')

def swap(one, other):
    ctypes.CDLL(None).renameat2(-100, one.encode(), -100, other.encode(), 2)

def chmod(path):
    if not os.path.islink(path):
        os.chmod(path, random.choice([0o700, 0o750, 0o755]))

old = lambda: random.choice(everything() or ['a'])
edits = [lambda: write(place())] * 4 + [lambda: os.mkdir(place())] * 3 + [
    lambda: write(old()), lambda: os.rename(old(), place()), lambda: swap(old(), old()),
    lambda: os.remove(old()), lambda: shutil.rmtree(old()), lambda: chmod(old()),
    lambda: os.symlink('/usr', place()),
]
for edit in random.choices(edits, k=random.choice([1, 3, 30])):
    try:
        edit()
    except OSError:
        pass
try:
    os.link(old(), place(), follow_symlinks=False)
except OSError:
    pass
print(json.dumps({
    path: [s.st_ino, s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns]
    for path in everything() if not stat.S_ISDIR((s := os.lstat(path)).st_mode)
}))
"""


@pytest.mark.parametrize("rounds", [10, pytest.param(60, marks=pytest.mark.extended)])
def test_random_edits_are_listed_as_a_walk_finds_them(box, rounds):
    before = {}
    for seed in range(rounds):
        result = box.result(PYTHON, "-c", RANDOM_EDITS, str(seed))
        changes, after = listed(result), json.loads(result["stdout"])
        assert changes == {
            path: "added" if path not in before else "modified" if path in after else "deleted"
            for path in before | after
            if before.get(path) != after.get(path)
        }, f"seed {seed}"
        before = after


def calls_during(op, box, script):
    """The supervisor's system calls that look at files."""
    log = op.top / "calls"
    tracer = op.popen(
        ["strace", "-o", log, "-e", "trace=getdents64,%stat,%fstat", "-p", str(box.supervisor())]
    )
    assert b"attached" in tracer.stderr.readline()
    sh(box, script)
    tracer.terminate()
    tracer.wait()
    return len(log.read_text().splitlines())


def test_a_request_costs_what_it_changes(root):
    need("strace")
    root.host("for d in $(seq 50); do mkdir $d; (cd $d; touch $(seq 20)); done")
    direct, staged = root.unruled_sandbox("--direct"), root.sandbox("--staged")
    assert calls_during(root, direct, "cat */*") < 50
    assert calls_during(root, staged, "echo > 1/1; mkdir new; rm 2/2") < 50
    assert calls_during(root, staged, "touch */*") > 1000


@pytest.mark.skipif(SANITIZED, reason="cannot be had here: the sanitizer keeps freed memory")
@pytest.mark.parametrize("mode", ["--direct", "--staged"])
@pytest.mark.extended
def test_nothing_piles_up_with_requests(root, mode):
    root.write("app/.envrc")
    box = root.unruled_sandbox(mode)

    def usage(rounds):
        for n in rounds:
            sh(box, f"rm -rf d*; mkdir d{n}; cd d{n}; mkdir $(seq 20); touch $(seq -f %0200g 200)")
        status = (supervisor(box) / "status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]), watches(box)

    (memory, first_watches), (later_memory, later_watches) = usage(range(10)), usage(range(10, 70))
    assert later_watches == first_watches > 20
    assert later_memory < memory + 1024
