"""What programs expect to find in /sys and /etc."""

import os
import re
import shutil

import pytest
from support.harness import IS_ROOT, need, unavailable

MIB = 1 << 20
ASK = """
node -p 'process.constrainedMemory()'
java -Xshare:auto -XX:+UseSerialGC -XshowSettings:system -version 2>&1
"""


def assert_runtimes_see(op, megabytes, *flags):
    need("node", "java")
    said = op.sh(ASK, *flags).stdout
    assert int(said.split()[0]) == megabytes * MIB
    shown = f"{megabytes}.00M" if megabytes < 1024 else f"{megabytes >> 10}.00G"
    assert f"Memory Limit: {shown}" in said
    return said


@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_node_and_the_jvm_see_the_sandboxs_limits(user, tier):
    need(*["runsc"] * (tier == "gvisor"))
    flags = "--tier", tier, "--memory", "512M", "--cpus", "1"
    if user.run(*flags[2:], "true", status=None).returncode:
        unavailable("no cgroup is delegated to this user")
    assert "Effective CPU Count: 1\n" in assert_runtimes_see(user, 512, *flags)


def test_they_see_the_watchdogs_limit_too(user_without_cgroups):
    assert_runtimes_see(user_without_cgroups, 4096)


@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_sys_is_small_and_read_only(user, tier):
    need("lscpu", *["runsc"] * (tier == "gvisor"))
    script = """lscpu
    for folder in /sys /sys/fs/cgroup /sys/fs/cgroup/*/ /sys/devices/system/cpu; do
        if mkdir $folder/new; then echo made $folder; fi
    done
    for file in $(find /sys/fs/cgroup -type f); do
        if true >>$file; then echo opened $file; fi
    done
    find /sys/fs/cgroup -mindepth 2 -type d -printf 'another cgroup: %p'
    find /sys/class/net /sys/firmware /sys/devices/system/cpu/vulnerabilities -mindepth 1 || true"""
    said = user.sh(script, "--tier", tier).stdout
    assert re.search(rf"^CPU\(s\): +{os.cpu_count()}$", said, re.M)
    assert not re.search("^(made|opened|another|/sys)", said, re.M)


def test_red_hats_certificates_and_settings_are_there_and_its_keys_are_not(user):
    if not IS_ROOT:
        pytest.skip("needs root")
    etc = user.lent_files["/etc"] = user.folder(user.top / "etc")
    shutil.copy("/etc/ld.so.cache", etc)
    store = "pki/ca-trust/extracted"
    links = {"pki/tls/cert.pem": f"{store}/pem/all.pem", "pki/java/cacerts": f"{store}/java/all"}
    files = [
        "pki/tls/openssl.cnf",
        "pki/tls/openssl.d/a.cnf",
        "terminfo/x/xterm",
        "java17-openjdk/a",
    ]
    for name in [*files, *links.values(), "pki/tls/private/host.key", "pki/entitlement/1-key.pem"]:
        user.write(etc / name, "x")
    for name, target in links.items():
        user.folder((etc / name).parent)
        (etc / name).symlink_to(f"/etc/{target}")
    wanted = [*files, *links]
    script = f"cd /etc; cat {' '.join(wanted)}; find . -name '*key*'"
    assert user.sh(script).stdout == "x" * len(wanted)
