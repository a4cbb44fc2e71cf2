"""A real Nomad on loopback, with TLS and ACLs: one server and two clients.

It runs as the ordinary user, since as root it would make cgroups at the top of each hierarchy.
"""

import contextlib
import json
import os
import shutil
import signal
import ssl
import subprocess
import urllib.request
from pathlib import Path

import pytest

from support.harness import IS_ROOT, REPOSITORY, descendants, wait_for

NOMAD = REPOSITORY / ".tools/nomad/bin/nomad"
ROOT_TOKEN = "00000000-0000-4000-8000-00000000c0de"
SUBMITTER = 'namespace "default" { capabilities = ["submit-job", "read-job", "read-fs", "alloc-lifecycle"] }'  # noqa: E501
NODES = ("one", "two")
# By default Nomad looks for updates, asks clouds' metadata services, and seeks Consul and Vault.
QUIET = {
    "disable_update_check": True,
    "disable_anonymous_signature": True,
    "telemetry": {"prometheus_metrics": False, "publish_node_metrics": False},
    "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
}
CLIENT_OPTIONS = {
    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
    "driver.allowlist": "raw_exec",
}
SERVER_PORT = 14646


class Cluster:
    def __init__(self, op):
        if not NOMAD.exists():
            pytest.skip("Nomad is not installed")
        self.op, self.top, self.agents = op, op.folder(op.top / "nomad"), {}
        if IS_ROOT:
            op.lend_subordinate_ids()  # raw_exec needs the user to have an account.
        self.nomad = shutil.copy(NOMAD, self.top)
        for words in ("ca create", "cert create -server", "cert create -cli"):
            op.call([self.nomad, "tls", *words.split()], cwd=self.top)
        self.env = {
            "NOMAD_ADDR": f"https://127.0.0.1:{SERVER_PORT}",
            "NOMAD_TLS_SERVER_NAME": "server.global.nomad",
            "NOMAD_CACERT": self.top / "nomad-agent-ca.pem",
            "NOMAD_CLIENT_CERT": self.top / "global-cli-nomad.pem",
            "NOMAD_CLIENT_KEY": self.top / "global-cli-nomad-key.pem",
        }
        self.tls = ssl.create_default_context(cafile=self.env["NOMAD_CACERT"])
        self.tls.load_cert_chain(self.env["NOMAD_CLIENT_CERT"], self.env["NOMAD_CLIENT_KEY"])

    def start(self):
        quick = {"heartbeat_grace": "3s", "min_heartbeat_ttl": "2s"}
        self.start_agent("server", 0, server={"enabled": True, "bootstrap_expect": 1} | quick)
        wait_for(lambda: self.try_api("acl/bootstrap", {"BootstrapSecret": ROOT_TOKEN}), "Nomad")
        self.api("acl/policy/submitter", {"Name": "submitter", "Rules": SUBMITTER})
        token = self.api("acl/token", {"Type": "client", "Policies": ["submitter"]})
        self.env["NOMAD_TOKEN"] = token["SecretID"]
        for name in NODES:
            self.equip(name)
            self.start_client(name)
        self.await_nodes()

    def equip(self, name, script=None):
        """What the node starts for a job: cordon with a state folder of its own, or the script."""
        real = f'export CORDON_STATE={self.top}/{name}-state\nexec {self.op.program} "$@"'
        self.op.write(self.top / f"{name}.sh", f"#!/bin/sh\n{script or ''}\n{real}\n", 0o755)

    def start_client(self, name):
        client = {
            "enabled": True,
            "servers": [f"127.0.0.1:{SERVER_PORT + 1}"],
            "network_interface": "lo",
            "cpu_total_compute": 1000,
            # Two runs with the default limit fit, so that a third goes to the other node.
            "memory_total_mb": 9000,
            "options": CLIENT_OPTIONS,
            "meta": {"cordon": str(self.top / f"{name}.sh")},
        }
        plugin = {"raw_exec": {"config": {"enabled": True}}}
        self.start_agent(name, 1 + NODES.index(name), client=client, plugin=plugin)

    def start_agent(self, name, number, **settings):
        ports = dict(
            zip(("http", "rpc", "serf"), range(SERVER_PORT + 10 * number, 65536), strict=False)
        )
        config = {
            "name": name,
            "data_dir": str(self.top / name),
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(ports, "127.0.0.1"),
            "ports": ports,
            "acl": {"enabled": True},
            "tls": {
                "http": True,
                "verify_https_client": True,
                "ca_file": str(self.env["NOMAD_CACERT"]),
                "cert_file": str(self.top / "global-server-nomad.pem"),
                "key_file": str(self.top / "global-server-nomad-key.pem"),
            },
        }
        path = self.op.write(self.top / f"{name}.json", json.dumps(QUIET | config | settings))
        with (self.top / f"{name}.log").open("a") as log:
            self.agents[name] = self.op.popen(
                [self.nomad, "agent", f"-config={path}"], stdout=log, stderr=subprocess.STDOUT
            )

    def await_nodes(self):
        def are_ready():
            nodes = self.api("nodes")
            return [node["Status"] for node in nodes] == ["ready"] * len(NODES)

        wait_for(are_ready, "the nodes", 90)

    def api(self, path, body=None, method=None):
        request = urllib.request.Request(
            f"{self.env['NOMAD_ADDR']}/v1/{path}",
            body and json.dumps(body).encode(),
            {"X-Nomad-Token": ROOT_TOKEN},
            method=method,
        )
        with urllib.request.urlopen(request, context=self.tls, timeout=30) as reply:
            return json.loads(reply.read() or "null")

    def try_api(self, *words):
        with contextlib.suppress(OSError):
            return self.api(*words)

    def node_of(self, run):
        [allocation] = self.api(f"job/cordon-{run}/allocations")
        return allocation["NodeName"]

    def kill(self, name):
        """Only the agent, as a crash would. Returns the processes of its jobs, which go on."""
        left = [os.pidfd_open(pid) for pid in descendants(self.agents[name].pid)]
        self.agents[name].kill()
        self.agents[name].wait()
        return left

    def close(self):
        for name, agent in self.agents.items():
            if agent.poll() is None:
                end_all(self.kill(name))
        for state in self.top.glob("*-state"):
            self.op.cordon("gc", env={"CORDON_STATE": state}, status=None)

    def logs(self):
        return "".join(Path(log).read_text() for log in self.top.glob("*.log"))


def end_all(pidfds):
    for pidfd in pidfds:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        os.close(pidfd)
