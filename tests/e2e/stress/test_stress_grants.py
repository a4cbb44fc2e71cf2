"""Whatever cuts `cordon grant` short, no grant is ever in force without its line in the log."""

import socket
from contextlib import suppress

import pytest
from support.fault_injection import attempt, kill_often, until_it_works
from support.fault_scenario import Scenario
from support.harness import Sandbox, wait_for
from support.servers import FREE_PORTS, Server, web

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("apart")]
# It uses a grant as soon as it can, so that a kill just afterwards finds it used.
WORK = r"""echo tries >> $1/told
for ((round = 0; round < 5000; round++)); do
    [ -e /etc/cordon/mounts/data/table ] && echo mount >> $1/told
    [ $connected ] || { : < /dev/tcp/127.0.0.1/$2 && connected=1; }
    [ -e $1/end ] && break
    sleep 0.002
done 2> /dev/null; echo ends >> $1/told"""


class Grants(Scenario):
    """A live sandbox that is given a host, a port and a folder."""

    def __enter__(self):
        op = super().__enter__().op
        self.origin, self.port = Server(web([])), next(FREE_PORTS)
        self.servers.append(self.origin)
        self.in_force, data = set(), op.write(op.top / "data/table").parent
        flags = ["--trust", "reviewed", "--set", "commands.builtin=false", "--timeout", "100s"]
        started = op.cordon("start", *flags, "--mount", f"{self.witness}:rw")
        self.box = Sandbox(op, started.stdout.strip())
        self.supervisor = self.box.supervisor()
        self.work = self.box.begin("bash", "-c", WORK, "-", self.witness, str(self.origin.port))
        wait_for(self.told, "the work")
        self.grants = {
            "allow": f"localhost:{self.origin.port}",
            "publish": f"{self.port}:8000",
            "mount": str(data),
        }
        flags = [word for kind, value in self.grants.items() for word in (f"--{kind}", value)]
        self.grant = [op.program, "grant", self.box.id, *flags]
        return self

    def check(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port), 60):
            self.in_force.add("publish")
        self.op.write(self.witness / "end")
        self.work.communicate(timeout=60)
        self.op.cordon("stop", self.box.id, status=None)
        self.clean_up()
        self.in_force |= {"mount"} & {*self.told()} | ({"allow"} if self.origin.clients else set())
        for kind in self.in_force:
            assert self.grants[kind] in [event.get(kind) for event in self.logged("grant")]
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", self.port))


def test_without_a_fault_each_grant_is_used(user):
    with Grants(user, "none") as scenario:
        user.call(scenario.grant)
        wait_for(lambda: scenario.origin.clients and "mount" in scenario.told(), "their use")
    assert scenario.in_force == {*scenario.grants}


@pytest.mark.parametrize(("victim", "count"), [("supervisor", 6), ("grant", 2), ("any", 2)])
def test_a_kill_during_a_grant(op, victim, count):
    def work(what, killer):
        with Grants(op, what) as scenario:
            first = None if victim == "grant" else scenario.supervisor
            killer.strike(op.popen(scenario.grant), first)

    kill_often(op, "grants", victim, count, work)


def test_a_grant_whose_line_does_not_fit(user):
    """A limit on the size of files fills the log at any byte, where a disk would only at a page."""

    def with_only(room):
        with Grants(user, f"{room} bytes") as scenario:
            size = (user.run_folder() / "audit.jsonl").stat().st_size
            user.call(["prlimit", f"--pid={scenario.supervisor}", f"--fsize={size + room}:"])
            went_well = attempt(user, scenario.grant)
            attempt(user, ["prlimit", f"--pid={scenario.supervisor}", "--fsize=unlimited:"])
        return went_well

    assert until_it_works(range(0, 4096, 150), with_only, 1)


def test_a_grant_with_too_few_descriptors(user):
    def with_only(most):
        with Grants(user, f"{most} descriptors") as scenario:
            user.call(["prlimit", f"--pid={scenario.supervisor}", f"--nofile={most}:"])
            return attempt(user, scenario.grant)

    assert until_it_works(range(24, 128, 3), with_only, 1)
