"""A run with two peers, of which it may reach one. No fault leaves a member, or joins the two."""

import json

import pytest
from support.fault_injection import (
    NO_DESCRIPTORS,
    attempt,
    filled,
    kill_often,
    limit,
    until_it_works,
)
from support.fault_scenario import Scenario, small_disk
from support.images import entry, folder, link, store, system

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
CALLS = 4
# Each page says whose it is. The second peer has the third address.
WORK = f"""for round in $(seq {CALLS}); do
    for host in web 198.19.255.3; do wget -Y off -qO- http://$host/cgi-bin/who >> $1/told; done
done; grep -c web $1/told | grep -qx {CALLS}"""


@pytest.fixture
def image(op):
    tools = [link(f"bin/{name}", "busybox") for name in ("httpd", "hostname", "seq", "grep")]
    page = entry("www/cgi-bin/who", "#!/bin/sh\necho; hostname\n", 0o755)
    return lambda: store(op, system(*tools, folder("www"), folder("www/cgi-bin"), page))


class Members(Scenario):
    def __init__(self, op, what, image):
        super().__init__(op, what)
        server = {
            "image": image,
            "writable": False,
            "user": "sandbox",
            "argv": ["httpd", "-f", "-p", "80", "-h", "/www"],
            "ready": ["wget", "-Y", "off", "-qO-", "http://127.0.0.1/cgi-bin/who"],
        }
        peers = {"web": server, "db": server | {"networks": ["back"]}}
        policy = {"runtime": "native", "image": {"digest": image}, "peers": peers}
        flags = ["-p", op.write(op.top / "peers.yaml", json.dumps(policy)), "--timeout", "10s"]
        flags += ["--mount", f"{self.witness}:rw"]
        self.run = [op.program, "run", *flags, "--", "sh", "-c", WORK, "-", self.witness]

    def check(self):
        self.clean_up()
        assert "db" not in self.told()
        connections = [event for event in self.logged("peer.connect") if event["to"] == "web"]
        assert len(connections) >= self.told().count("web")
        started = {event["run"] for event in self.logged("run.start")}
        assert started <= {event["run"] for event in self.logged("run.end")}


@pytest.mark.parametrize(("victim", "count"), [("supervisor", 4), ("any", 8)])
def test_a_kill_of_any_member(op, image, victim, count):
    def work(what, killer):
        with Members(op, what, digest) as scenario:
            killer.strike(op.popen(scenario.run))

    digest = image()
    kill_often(op, "peers", victim, count, work)


def run_with(op, what, digest, shortage):
    with Members(op, what, digest) as scenario, shortage() as options:
        return attempt(op, scenario.run, **options)


@pytest.mark.parametrize("op", ["user"], indirect=True)
def test_peers_with_too_few_descriptors(op, image):
    digest, counts = image(), [*range(8, 48, 3), *range(48, 2048, 64)]
    assert until_it_works(
        counts,
        lambda n: run_with(
            op, f"{n} descriptors", digest, lambda: limit("nofile", n, NO_DESCRIPTORS)
        ),
    )


@pytest.mark.parametrize("op", ["user"], indirect=True)
@pytest.mark.parametrize("unit", ["pages", "inodes"])
def test_peers_on_a_full_disk(op, image, unit):
    with small_disk(op, op.state, "size=16m,nr_inodes=400") as disk:
        digest = image()
        assert until_it_works(
            range(0, 128, 3),
            lambda n: run_with(op, f"{n} {unit}", digest, lambda: filled(disk, unit, n)),
        )
