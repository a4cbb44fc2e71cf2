"""docker:NAME on the Kata Containers in $KATA, within an emulated host."""

import json
from contextlib import closing

import pytest
from support.doctor import found
from support.guests import KERNEL
from support.harness import need, unavailable
from support.kata_host import DOCKER, KATA, start_kata_host

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if not KATA:
        unavailable("KATA names no installed Kata Containers")
    need("qemu-system-x86_64", "mke2fs", "containerd")
    if not (KERNEL.exists() and DOCKER.exists()):
        pytest.skip("scripts/install-kernel and scripts/install-new-docker have not both run")
    with closing(start_kata_host(tmp_path_factory.mktemp("nested"))) as started:
        out, status = started.sh(
            "user",
            """mkdir work; echo old > work/file
            echo "{limits: {memory: 128MiB, pids: 20, cpus: 1},
            image: {digest: '$(cordon image import /image.tar)'}}" > kata.yaml""",
        )
        assert status == 0, out
        yield started


@pytest.fixture
def sh(host):
    def run(script):
        out, status = host.sh("user", f"cd work; export CORDON_POLICY=$HOME/kata.yaml\n{script}")
        assert status == 0, out
        return out.splitlines()

    return run


def test_a_sandbox_works_and_reaches_only_what_is_granted(sh):
    *out, start, release = sh(
        """
        mkdir -p /tmp/site; echo served > /tmp/site/index.html
        busybox httpd -f -p 127.0.0.1:8080 -h /tmp/site & granted=$!
        busybox httpd -f -p 127.0.0.1:8081 -h /tmp/site & trap "kill $granted $!" EXIT
        run=$(cordon start --runtime docker:kata --trust reviewed --allow localhost:8080 \
            --mount /tmp/site:/site)
        cordon exec $run -- sh -c 'cat file /site/*; echo made > new'
        fetch='printf "GET / HTTP/1.0\\r\\n\\r\\n" | busybox nc 127.0.0.1 $0 | busybox tail -n 1'
        cordon exec $run -- sh -c "$fetch" 8080
        cordon exec $run -- sh -c "$fetch" 8081 2> /dev/null
        cordon stop $run 2> /dev/null; cordon export $run > /dev/null 2>&1; cat new
        docker ps -aq; cordon logs $run --json | head -n 1; uname -r
        """
    )
    assert out == ["old", "served", "served", "made"]
    start = json.loads(start)
    is_hosts = start["protections"]["container"]["kernel"] == release
    assert start["tier"] == ("container" if is_hosts else "microvm")


def test_processes_are_limited_whatever_the_runtime_is_called(sh):
    script = "for i in $(busybox seq 40); do sleep 600 & echo $i; done"
    (result,) = sh(f"cordon run --runtime docker:plain --json -- sh -c '{script}' 2> ../err || :")
    result = json.loads(result)
    assert result["outcome"] == "failed", result["reason"]
    assert result["stdout"].split()[-1] == "19" and "fork" in result["stderr_summary"]


def test_doctor_finds_each_runtimes_own_configuration(sh):
    stock, hardened = (
        json.loads(sh(f"cordon doctor --json --runtime docker:{name} || :")[-1])
        for name in ("kata", "plain")
    )
    assert found(stock, "kata-seccomp") and found(stock, "kata-guest-seccomp")
    assert not found(stock, "kata-unknown")
    assert not [finding for finding in hardened["findings"] if "kata" in finding["check"]]
