"""The runtimes that need KVM, within an emulated host. `make test-kvm` runs this."""

import json
import os
from contextlib import closing

import pytest
from support.guests import KERNEL
from support.harness import need, unavailable
from support.nested_host import NestedHost

pytestmark = pytest.mark.extended
FIRECRACKER = os.environ.get("FIRECRACKER")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    need("qemu-system-x86_64", "mkfs.erofs", "mke2fs")
    if not KERNEL.exists():
        pytest.skip("there is no kernel package; scripts/install-kernel gets one")
    top = tmp_path_factory.mktemp("nested")
    with closing(NestedHost(top, [FIRECRACKER] if FIRECRACKER else [])) as started:
        for who in ("root", "user"):
            out, status = started.sh(
                who,
                f"""mkdir -p work .local/state; cp -r /stored .local/state/cordon
                chmod 700 .local/state/cordon; echo old > work/file
                echo "{{tier: microvm, limits: {{memory: 64MiB, disk: 64MiB, cpus: 1}},
                image: {{digest: '$(cordon image import /image.tar)', kernel: '{started.kernel}'}}}}
                " > vm.yaml""",
            )
            assert status == 0, out
        yield started


@pytest.fixture(params=["qemu", "firecracker"])
def runtime(request):
    if request.param == "firecracker" and not FIRECRACKER:
        unavailable("there is no firecracker on the PATH")
    return request.param


@pytest.fixture(params=["root", "user"])
def sh(request, host, runtime):
    def run(script):
        flags = f'FLAGS="-p $HOME/vm.yaml --runtime {runtime} --trust generated"'
        out, status = host.sh(request.param, f"cd work; {flags}\n{script}")
        assert status == 0, out
        return out.splitlines()

    return run


def test_a_sandbox_works_and_reaches_only_what_is_granted(sh, runtime):
    *out, start = sh(
        """
        mkdir -p /tmp/site-$$; echo served > /tmp/site-$$/index.html
        busybox httpd -f -p 127.0.0.1:8080 -h /tmp/site-$$ & granted=$!
        busybox httpd -f -p 127.0.0.1:8081 -h /tmp/site-$$ & trap "kill $granted $!" EXIT
        run=$(cordon start $FLAGS --allow localhost:8080 --mount /tmp/site-$$:/site)
        cordon exec $run -- sh -c 'cat file /site/*; echo made > new-$CORDON_RUN'
        fetch='printf "GET / HTTP/1.0\\r\\n\\r\\n" | busybox nc 127.0.0.1 $0 | busybox tail -n 1'
        cordon exec $run -- sh -c "$fetch" 8080
        cordon exec $run -- sh -c "$fetch" 8081 2> /dev/null
        cordon stop $run 2> /dev/null; cordon export $run > /dev/null 2>&1; cat new-$run
        cordon logs $run --json | head -n 1
        """
    )
    assert out == ["old", "served", "served", "made"]
    start = json.loads(start)
    assert (start["tier"], start["runtime"]) == ("microvm", runtime)
    assert start["protections"]["uid"] != 0


def test_a_limit_brings_the_changes_back_and_no_two_guests_share_entropy(sh, runtime):
    script = "echo > early; head -c 16 /dev/urandom | busybox md5sum; sleep 300"
    run = f"cordon run $FLAGS --json --discard --timeout 15s -- sh -c '{script}' 2> err || true"
    *results, start = map(json.loads, sh(f"{run}\n{run}\ncordon logs last --json | head -n 1"))
    for result in results:
        assert (result["limit"], result["changes"][0]["path"]) == ("timeout", "early")
    assert len({result["stdout"] for result in results} - {""}) == 2
    assert start["protections"]["vm"]["restored"] == (runtime == "qemu")
