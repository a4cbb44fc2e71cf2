"""Peers: sandboxes that start with a run, are reached by name, and end with it."""

import json
import signal
from pathlib import Path

import pytest
from support import images, servers
from support import scripted_frames as frames
from support.faulty import make_faulty
from support.guests import import_kernel
from support.harness import (
    SANITIZED,
    Sandbox,
    marker,
    need,
    network,
    sleepers,
    unavailable,
    wait_for,
)
from support.images import entry, folder, link, store, system

WHO = '#!/bin/sh\necho; a=${REMOTE_ADDR##*:}; echo "$(hostname) saw ${a%]}"\n'
OPEN = "#!/bin/sh\nhttpd -p $QUERY_STRING -h /www </dev/null >/dev/null 2>&1; echo\n"
MORE_TOOLS = {"httpd", "wget", "nc", "hostname", "sleep", "seq", "grep", "head", "yes", "false"}
TOOLS = """
get() { wget -Y off -qO- "http://$1/cgi-bin/who"; }
refused() { wget -Y off -qO- "http://$1/" 2>&1 | grep -q 'Connection refused'; }
unknown() { wget -Y off -qO- "http://$1/" 2>&1 | grep -q 'bad address'; }
serve() { httpd -p "$1" -h /www; }
"""
MAIN, FIRST, SECOND = (f"198.19.255.{number}" for number in (1, 2, 3))
extended = pytest.mark.extended

HELLO = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n'


@pytest.fixture
def program(request):
    """An image has no libraries for a sanitized cordon-init."""
    return request.getfixturevalue("program_with_static_init" if SANITIZED else "built_program")


class Site:
    """Policies whose sandboxes all have one small image, with a web server in it."""

    def __init__(self, op, runtime):
        tools = [link(f"bin/{name}", "busybox") for name in MORE_TOOLS - {*images.TOOLS.split()}]
        pages = [folder("www"), folder("www/cgi-bin"), entry("www/cgi-bin/who", WHO, 0o755)]
        self.entries = system(*tools, *pages, entry("www/cgi-bin/open", OPEN, 0o755))
        self.op, self.image = op, store(op, self.entries)
        self.base = {"runtime": runtime, "image": {"digest": self.image}}
        if runtime == "qemu-tcg":
            self.base["image"]["kernel"] = import_kernel(op)

    def peer(self, script="serve 80", **keys):
        argv = {"argv": ["sh", "-ec", TOOLS + script]} if script else {}
        return {"image": self.image, "writable": False, "user": "sandbox"} | argv | keys

    def web(self, port=80, **keys):
        ready = ["sh", "-c", f"{TOOLS} get 127.0.0.1:{port}"]
        return self.peer(f"exec httpd -f -p {port} -h /www", **{"ready": ready} | keys)

    def flags(self, peers, /, **policy):
        text = json.dumps(self.base | {"peers": peers} | policy)
        return ["-p", self.op.write(self.op.top / f"{marker()}.yaml", text)]

    def sh(self, script, peers, /, status=0, **policy):
        return self.op.sh(TOOLS + script, *self.flags(peers, **policy), status=status)

    def lines(self, script, peers, /, **policy):
        return self.sh(script, peers, **policy).stdout.splitlines()

    def refusal(self, peers, **policy):
        return self.op.refusal(*self.flags(peers, **policy))

    def is_quiet(self):
        return not list((self.op.state / "live").iterdir())


@pytest.fixture
def native(user):
    return Site(user, "native")


@pytest.fixture(params=["native", "runsc"])
def both(request, user):
    if request.param == "runsc":
        need("runsc")
    return Site(user, request.param)


@pytest.fixture(params=["native", pytest.param("runsc", marks=extended)])
def site(request, user):
    if request.param == "runsc":
        need("runsc")
    return Site(user, request.param)


def check_network_is_exact(site):
    script = f"""get web; get WWW.example:80; get {FIRST}
        refused web:81; refused web:8000
        serve 80; serve 81; get web; get localhost; get box; refused web:81"""
    web = site.peer(
        "serve 127.0.0.1:8000; serve 80",
        aliases=["www.example"],
        ready=["sh", "-c", TOOLS + "get localhost:8000 && get localhost"],
    )
    done = site.sh(script, {"web": web}, self={"name": "box"})
    remote, local = f"web saw {MAIN}", ["box saw 127.0.0.1", f"box saw {MAIN}"]
    assert done.stdout.splitlines() == [remote] * 4 + local
    assert done.stderr == "" and not site.op.stored_result()["denied"] and site.is_quiet()


@pytest.mark.slow
def test_the_network_is_exact(both):
    check_network_is_exact(both)
    made = [(e["from"], e["to"], e["port"]) for e in both.op.events(event="peer.connect")]
    assert made == [("box", "web", 80)] * 4


@pytest.mark.slow
def test_by_default_a_peer_is_its_image_as_docker_would_run_it(site):
    site.op.need_subordinate_ids()
    script = f"{TOOLS} pwd; id -un; touch /etc/new; serve 80; get $(hostname); sleep 300"
    settings = {"Entrypoint": ["sh", "-ec"], "Cmd": [script], "WorkingDir": "/www"}
    settings["ExposedPorts"] = {"80/tcp": {}}
    config = images.config_of([images.tar_of(site.entries)]) | {"config": settings}
    peers = {"web": {"image": store(site.op, site.entries, config=config)}}
    root = {"user": "root", "image": {"digest": site.image, "writable": True}}
    box = site.op.sandbox(*site.flags(peers, **root))
    assert box.sh(TOOLS + "serve 80; get web; refused web:81").stdout == f"web saw {MAIN}\n"
    log = site.op.run_folder("last/web") / "output.log"
    wait_for(lambda: log.read_text() == f"/www\nroot\nweb saw {FIRST}\n", seconds=20)
    # cordon-init had CAP_NET_RAW for its NAT, and root inside must not get it.
    bounding = box.sh("grep CapBnd /proc/self/status", "--peer", "web").stdout.split()[1]
    assert not int(bounding, 16) & (1 << 12 | 1 << 13)


@extended
def test_the_network_is_exact_between_microvms(user):
    need("qemu-system-x86_64", "mkfs.erofs", "mke2fs")
    check_network_is_exact(Site(user, "qemu-tcg"))


def test_only_those_on_one_network_reach_each_other(site):
    peers = {
        "db": site.web(networks=["back"]),
        "web": site.peer("get db; serve 80", networks=["default", "back"], once=True),
        "alone": site.web(networks=[]),
    }
    script = f"get web; unknown db; unknown alone; refused {FIRST}"
    assert site.lines(script, peers) == [f"web saw {MAIN}"]
    assert (site.op.run_folder("last/web") / "output.log").read_text() == f"db saw {SECOND}\n"
    site.op.cordon("explain", "net", "web:80", *site.flags(peers))
    site.op.cordon("explain", "net", "db:80", *site.flags(peers), status=1)
    spec = site.op.cordon("spec", *site.flags(peers), status=None).stdout
    assert "may connect to the peer web" in spec and "itself connect to the peer db" in spec
    told = site.op.cordon("mcp", *site.flags(peers, trust="reviewed"), input=HELLO).stdout
    assert "reaches only web." in told


def test_peers_reach_the_sandbox_only_if_it_has_a_name(site):
    own = {"argv": ["sh", "-c", TOOLS + "serve 80"], "ready": ["sh", "-c", TOOLS + "get localhost"]}
    caller = {"caller": site.peer(f"get {MAIN}", once=True, after=["box"])}
    site.sh("true", caller, self=own | {"name": "box"})
    assert (site.op.run_folder("last/caller") / "output.log").read_text() == f"box saw {FIRST}\n"
    box = site.op.sandbox(*site.flags({"caller": site.peer("true")}, self=own))
    box.sh(TOOLS + f"refused {MAIN}", "--peer", "caller")


def test_a_port_is_open_as_soon_as_it_is_listened_on_and_no_longer(site):
    box = site.op.unruled_sandbox(*site.flags({"web": site.peer("sleep 300")}))
    for port in (80, 65535):
        box.sh(TOOLS + f"refused web:{port}")
        server = f"httpd -f -p {port} -h /www >/dev/null 2>&1 & echo $! > /tmp/pid"
        box.sh(f"{TOOLS} {server}; until get localhost:{port}; do :; done", "--peer", "web")
        assert box.sh(TOOLS + f"get web:{port}").stdout == f"web saw {MAIN}\n"
        stop = f"kill $(cat /tmp/pid); until refused localhost:{port}; do :; done"
        box.sh(TOOLS + stop, "--peer", "web")
        box.sh(TOOLS + f"refused web:{port}")


def test_a_look_up_does_not_wait_for_the_next_scan_of_ports(site):
    script = """for port in $(seq 2000 2007); do
        wget -Y off -qO- http://web/cgi-bin/open?$port; get web:$port; done"""
    assert site.lines(script, {"web": site.web()}) == [f"web saw {MAIN}"] * 8


def test_the_proxy_leads_to_peers_too(site):
    script = """echo $NO_PROXY; wget -qO- http://web/cgi-bin/who
        wget -qO- http://web:81/ 2>&1 | grep -o 502"""
    skipped, *rest = site.lines(script, {"web": site.web()})
    assert {"localhost", "web", FIRST} <= set(skipped.split(","))
    assert rest == [f"web saw {MAIN}", "502"]


def test_a_peer_has_only_its_own_grants(native, serve):
    server = serve(servers.web([]))
    target = f"a.example:{server.port}"
    call = f"wget -qO- http://{target}/ >/dev/null"
    peers = {
        "granted": native.peer(call, allow=[target], once=True),
        "other": native.peer(
            f"if {call}; then exit 1; fi; [ -z $MINE$OUTSIDE ]; [ $ITS = 2 ]; ! ls mine",
            env={"ITS": "2"},
            once=True,
        ),
    }
    native.op.write("mine")
    flags = [*native.flags(peers, env={"MINE": "1"}), *network(allow=[target])]
    done = native.op.run(*flags, "true", env={"OUTSIDE": "1"})
    assert "peer other: " in done.stderr and target in done.stderr


def test_they_start_in_order_and_the_work_waits_for_all(site):
    late = site.peer("sleep 0.2; serve 80", ready=site.web()["ready"])
    peers = {"db": late, "migrate": site.peer("get db", once=True), "web": site.web(after=[])}
    assert len(site.lines("get db; get web", peers)) == 2
    order = [event["peer"] for event in site.op.events(event="peer.ready")]
    assert order.index("db") < order.index("migrate") and len(order) == 3
    # Without the order, the same command fails.
    peers["migrate"]["after"] = []
    peers["db"] = site.peer("sleep 300", ready=["false"])
    assert "peer migrate: its command exited with status 1" in site.refusal(peers)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"script": "echo one; echo two >&2; exit 3", "ready": ["false"]},
            "3; its output ended: one | two",
        ),
        ({"script": "true", "ready": ["false"]}, "status 0, and its `ready` does not pass"),
        ({"script": "sleep 300", "ready": ["false"], "ready_timeout": "200ms"}, "within 200ms"),
        ({"script": "sleep 300", "once": True, "ready_timeout": "200ms"}, "did not end within"),
        ({"argv": ["absent"]}, "its `argv` cannot start: absent"),
        ({"ready": ["absent"]}, "its `ready` cannot start: absent"),
        ({"script": None}, "neither ENTRYPOINT nor CMD"),
        ({"image": "sha256:" + "0" * 64}, "sha256:0000"),
    ],
)
def test_a_peer_that_fails_to_start_refuses_the_run(site, keys, words):
    said = site.refusal({"good": site.peer("sleep 300"), "bad": site.peer(**keys)})
    assert "peer bad: " in said and words in said
    assert site.op.stored_result()["outcome"] == "refused" and site.is_quiet()


def test_an_exit_before_the_work_is_told_at_the_start(native):
    peers = {"web": native.peer("exit 7"), "slow": native.peer("sleep 1", once=True)}
    done = native.op.cordon("start", *native.flags(peers, trust="reviewed"))
    native.op.cordon("stop", done.stdout.strip())
    assert "peer web: its command exited with status 7" in done.stderr


def test_a_later_exit_is_told_and_the_run_goes_on(site):
    peers = {"web": site.peer("until [ -e /tmp/end ]; do sleep 0.01; done; echo bye; exit 7")}
    box = site.op.sandbox(*site.flags(peers), "--name", "box")
    site.op.cordon("cp", site.op.write("end"), "box/web:/tmp/end")
    assert wait_for(lambda: box.events("peer.exit"))[0]["exit_code"] == 7
    assert box.exec("--peer", "web", "hostname").stdout == "web\n"
    assert "it has web" in box.exec("--peer", "absent", "true", status=125).stderr
    listed = json.loads(site.op.cordon("ps", "--json").stdout)
    assert [row["peer"] for row in listed if "peer" in row] == [{"of": box.id, "name": "web"}]
    site.op.cordon("stop", "box/web")
    assert wait_for(lambda: box.events("peer.end"))[0]["peer"] == "web"
    box.sh(TOOLS + "refused web")
    box.stop()
    notices = site.op.stored_result("box")["notices"]
    assert "peer web: its command exited with status 7; its output ended: bye" in notices


@extended
def test_a_peer_has_limits_of_its_own(limited):
    site = Site(limited, "native")
    greedy = "until [ -e /tmp/go ]; do sleep 0.01; done; x=$(yes | head -c 200000000)"
    box = limited.sandbox(*site.flags({"big": site.peer(greedy, limits={"memory": "32MiB"})}))
    box.exec("--peer", "big", "touch", "/tmp/go", status=None)
    assert "limits.memory" in wait_for(lambda: box.events("peer.end"))[0]["reason"]
    box.exec("true")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("is_ready", [True, False])
def test_peers_end_with_the_run_however_it_ends(site, number, is_ready):
    seconds = marker()
    peers = {"idle": site.peer(f"exec sleep {seconds}", ready=[str(is_ready).lower()])}
    command = ["sh", "-c", "echo ready; sleep 300"]
    run = site.op.popen([site.op.program, "run", *site.flags(peers), "--", *command])
    assert not is_ready or run.stdout.readline() == b"ready\n"
    wait_for(lambda: list(site.op.state.glob("runs/*/output.log")) and site.op.events())
    wait_for(lambda: site.op.events("last/idle", "self.start"))
    run.send_signal(number)
    run.wait()
    wait_for(lambda: site.op.events("last/idle")[-1]["event"] == "run.end")
    assert not sleepers(seconds)


def test_parallel_runs_share_no_peer(site):
    def start(name):
        return site.op.sandbox(*site.flags({"web": site.web(hostname=name)}))

    boxes = {name: start(name) for name in ("one", "two")}
    for name, box in boxes.items():
        assert box.sh(TOOLS + "get web").stdout == f"{name} saw {MAIN}\n"


def test_the_records_name_each_other_and_hold_no_value(native):
    native.sh("true", {"web": native.peer("true", env={"COLOUR": "made-up-value"})})
    start, theirs = native.op.events()[0], native.op.events("last/web")[0]
    assert start["peers"]["web"]["env"] == theirs["env"] == ["COLOUR"]
    assert theirs["peer_of"] == start["run"]
    assert native.op.events(event="peer.start")[0]["peer_run"] == theirs["run"]
    assert "made-up-value" not in json.dumps([start, theirs])
    native.op.run("true")
    assert not {"peers", "self", "peer_of"} & set(native.op.events()[0])


def test_a_background_command_needs_no_peer_and_its_output_is_bounded(site):
    script = "echo first; yes | head -c 3000000; echo last; touch /tmp/done; sleep 300"
    own = {"hostname": "box", "argv": ["sh", "-c", script], "ready": ["ls", "/tmp/done"]}
    assert site.lines("hostname; ls /tmp/done", {}, self=own) == ["box", "/tmp/done"]
    kept = (site.op.run_folder() / "output.log").read_text()
    assert kept.startswith("first\n") and kept.endswith("last\n") and "bytes left out" in kept
    assert len(kept) < 1200000


@extended
def test_many_ports_and_many_connections_at_once(both):
    ports = "$(seq 2000 2059)"
    many = both.peer(f"for port in {ports}; do serve $port; done", once=True)
    script = f"""serve 2059; serve 3000; refused many:3000
        for port in {ports}; do get many:$port; done
        for i in $(seq 150); do get many:2000 & done; wait"""
    assert both.lines(script, {"many": many}) == [f"many saw {MAIN}"] * 210


@extended
def test_a_sandbox_with_many_servers_is_not_taken_for_its_peer(both):
    script = """for port in $(seq 2000 2059); do serve $port; done
        refused web:2000; refused web:2059; get web"""
    assert both.lines(script, {"web": both.web()}) == [f"web saw {MAIN}"]


def test_what_cannot_have_peers_refuses_them(native):
    flags = ["--set", "peers=" + json.dumps({"web": native.web()})]
    assert "cannot have peers" in native.op.refusal(*flags, "--unsafe-host")
    engine = ["--runtime", "docker:runc", "--image", native.image]
    assert "peers cannot run on docker:runc" in native.op.refusal(*flags, *engine)
    assert "how cordon starts a peer" in native.op.cordon("--supervise-peer", status=125).stderr


PORTS, STARTED, OWN_STREAM = 151, 152, 1 << 31
FALSE_FRAMES = {
    "ports out of order": frames.note(PORTS, text="81 80 "),
    "too many ports": frames.note(PORTS, text="".join(f"{port} " for port in range(1, 258))),
    "an answer that nobody asked for": frames.note(PORTS, 2, text="80 "),
    "a dial that nobody asked for": frames.note(frames.DIALLED, 1, stream=0),
    "the start of no command": frames.note(STARTED, stream=OWN_STREAM),
    "the end of no command": frames.note(frames.EXITED, stream=OWN_STREAM),
}


def run_scripted(site, script):
    make_faulty(site.op, "cordon-init")
    scripts = site.op.write(site.op.top / "scripts/command", script).parent
    flags = site.flags({"web": site.web(networks=["back"])}, mounts=[f"{scripts}:/opt/scripts"])
    return site.op.result(*flags, "true")


@extended
@pytest.mark.parametrize("name", FALSE_FRAMES)
def test_a_false_frame_about_peers_ends_the_run(native, name):
    script = frames.send(FALSE_FRAMES[name] + frames.note(frames.EXITED))
    assert "cordon-init misbehaved" in run_scripted(native, script)["reason"]


@extended
def test_a_false_init_cannot_reach_a_peer_on_another_network(native):
    claim = frames.note(frames.CONNECTION, 80, text=FIRST, descriptors=1)
    script = frames.send(claim, descriptors=1) + frames.send(frames.note(frames.EXITED))
    assert run_scripted(native, script)["outcome"] == "ok"
    assert not native.op.events(event="peer.connect")


@extended
def test_each_task_of_a_batch_has_its_own_peers(native):
    argv = ["sh", "-ec", TOOLS + "get web"]
    tasks = "".join(json.dumps({"id": name, "argv": argv}) + "\n" for name in "ab")
    flags = native.flags(
        {"web": native.web()},
        trust="reviewed",
        task={"must_touch": ["the peer"], "never_touch": ["all else"]},
        limits={"timeout": "1m"},
    )
    done = native.op.cordon(
        "batch", "--json", *flags, native.op.write(native.op.top / "tasks", tasks)
    )
    assert [json.loads(line)["outcome"] for line in done.stdout.splitlines()] == ["ok"] * 2
    assert len({peer.readlink() for peer in native.op.state.glob("runs/*/peers/*")}) == 2


@extended
def test_a_peers_supervisor_runs_no_program_from_the_workspace(user):
    need("runsc")
    site = Site(user, "runsc")
    late = user.folder("bin")
    box = user.sandbox(*site.flags({"web": site.web()}), env={"PATH": f"{user.env['PATH']}:{late}"})
    peer = Sandbox(user, box.events("peer.start")[0]["peer_run"])
    try:
        found = Path(f"/proc/{peer.supervisor()}/environ").read_text().split("\0")
    except PermissionError:
        unavailable("only root can read a supervisor's environment")
    assert f"PATH={user.env['PATH']}" in found
    assert {entry.partition("=")[0] for entry in found} <= {
        "",
        "PATH",
        "HOME",
        "CORDON_STATE",
        "CORDON_CGROUP",
    }
