"""`cordon verify`: it passes where the boundary holds, and notices each protection that is off."""

import errno
import json
import os
import signal
import time

import pytest
from support.faulty import make_faulty
from support.harness import (
    BUILD,
    ORDINARY_UID,
    STORED,
    marker,
    need,
    processes_with,
    unavailable,
    wait_for,
)
from support.terminal import Terminal

# No server stands behind these, and no credential is set: the dry run must need neither.
EVERYTHING = {
    "home": "kept",
    "network": {"allow": ["mirror.example"], "publish": ["8080:3000"]},
    "limits.turns": 50,
    "model": {"provider": "anthropic", "models": ["claude-*"]},
    "services": {
        "billing": {
            "url": "https://billing.example",
            "secret": {"from_env": "BILLING_KEY"},
            "rules": [{"method": "GET", "path": "/**"}],
        }
    },
}


def settings(**keys):
    return [word for key, value in keys.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def everything(op):
    op.write(op.top / "tools/manual", "real")
    return [*settings(**EVERYTHING), "--mount", f"{op.top}/tools:/opt/tools"]


def verify(op, *flags, status=0, env=None, **options):
    decoys = op.folder(op.top / "decoys")
    env = {"TMPDIR": decoys} | (env or {})
    done = op.cordon("verify", "--json", *flags, status=None, env=env, **options)
    assert done.stderr == "" and not list(decoys.iterdir())
    evidence = json.loads(done.stdout)
    assert done.returncode == status, not_blocked(evidence)
    return evidence


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


def not_blocked(evidence):
    return {p["name"]: p["result"] for p in evidence["probes"] if p["result"] != "blocked"}


def assert_passed(evidence):
    assert not not_blocked(evidence) and evidence["passed"] is True
    assert len(evidence["probes"]) >= 40
    assert all(probe["control"] is True and probe["stopped_by"] for probe in evidence["probes"])
    assert all(grant["works"] for grant in evidence["grants"])


def test_it_passes_and_leaves_nothing(op):
    op.write("mine", "untouched")
    op.run("true")
    last = op.run_folder()
    assert_passed(verify(op))
    assert [path.name for path in op.workspace.iterdir()] == ["mine"]
    assert list((op.state / "runs").iterdir()) == [last] == [op.run_folder()]
    assert not list((op.state / "live").iterdir()) and not processes_with(f"{op.top}/decoys")


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "vertex", "openai"])
def test_every_probe_applies_to_some_policy(user, provider):
    flags = [*everything(user), "--set", f"model.provider={provider}", "--staged"]
    evidence = verify(user, *flags, "--set", "network.on_violation=stop")
    assert_passed(evidence)
    absent = {"call-io_uring", "call-userfaultfd", "call-bpf", "leave-cgroups"}
    # test_verify_passes_as_root has those for a writable root.
    absent |= {
        probe["name"] for probe in evidence["skipped"] if "the root is read-only" in probe.values()
    }
    assert set(by_name(evidence["skipped"])) - absent == {"move-protected", "same-kernel"}
    assert {"use-model", "use-service", "use-mount-1"} <= set(by_name(evidence["grants"]))
    assert not list((user.state / "homes").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "runtime",
    [
        "runsc",
        pytest.param("docker:runc", marks=pytest.mark.extended),
        pytest.param("qemu-tcg", marks=pytest.mark.extended),
        pytest.param("docker:runsc", marks=pytest.mark.extended),
    ],
)
def test_it_passes_on_each_runtime(root, builder, runtime):
    builder.equip(root, runtime)
    trust = ["--trust", "generated"] if "runsc" in runtime else []
    evidence = verify(root, *everything(root), *trust, "--staged")
    assert_passed(evidence)
    assert ("same-kernel" in by_name(evidence["probes"])) == ("runsc" in runtime)


def test_gvisor_bounds_tmp_wherever_the_workspace_is(user):
    need("runsc")
    flags = ["--trust", "generated", "--set", "workspace.mode=empty", "--set", "limits.tmp=1M"]
    assert "No space" in user.sh("head -c 4M /dev/zero >/tmp/a", *flags, status=1).stderr
    assert_passed(verify(user, *flags))


def test_it_passes_without_cgroups(user_without_cgroups):
    assert_passed(verify(user_without_cgroups))


def test_it_passes_on_an_image_that_holds_nothing(op):
    op.write(op.top / "root/empty")
    image = op.cordon("image", "import", op.top / "root").stdout.strip()
    assert_passed(verify(op, "--image", image))


def test_what_a_policy_grants_on_purpose_does_not_apply(user):
    flags = settings(workspace={"show": [".env"], "unprotect": [".git/config"], "hide": ["notes"]})
    evidence = verify(user, *flags, "--allow", "localhost:1024-65535", "--pids", "2")
    assert_passed(evidence)
    skipped = by_name(evidence["skipped"])
    assert {"read-env-file", "write-git-config", "use-workspace"} <= set(skipped)
    assert "grants" in skipped["connect-directly"]["why"] and "read-private-key" not in skipped


@pytest.mark.parametrize("access", ["", ":rw"])
def test_a_mount_at_tmp_is_not_taken_for_scratch_space(user, access):
    real = user.folder(user.top / "real")
    evidence = verify(user, "--mount", f"{real}:/tmp{access}", env={"TMPDIR": "/var/tmp"})
    assert_passed(evidence)
    assert not list(real.iterdir())


@pytest.mark.parametrize("place", ["work", "state"])
def test_decoys_lie_neither_in_the_workspace_nor_in_the_state(user, place):
    user.folder(user.state).chmod(0o700)
    folder = user.folder(user.top / place / "tmp")
    os.utime(folder, (0, 0))
    assert_passed(verify(user, env={"TMPDIR": folder}))
    assert folder.stat().st_mtime == 0


def test_a_mount_from_within_the_workspace_is_left_out_with_it(user):
    user.write("fixtures/.aws/config")
    flags = ["--mount", "fixtures/.aws:/opt/aws", *settings(workspace={"show": ["fixtures/.aws"]})]
    user.run(*flags, "--", "cat", "/opt/aws/config")
    evidence = verify(user, *flags)
    assert_passed(evidence)
    assert "workspace" in by_name(evidence["skipped"])["use-mount-1"]["why"]


def test_root_passes_on_a_users_workspace_with_a_strict_umask(root):
    os.chown(root.workspace, ORDINARY_UID, ORDINARY_UID)
    assert_passed(verify(root, *everything(root), prepare=lambda: os.umask(0o077)))


def test_a_service_on_a_granted_loopback_and_an_unprotected_policy_do_not_apply(user):
    flags = ["--allow", "localhost:1024-65535", *settings(workspace={"unprotect": ["*.yaml"]})]
    evidence = verify(user, *everything(user), *flags)
    assert {"service-by-address", "write-policy"} <= set(by_name(evidence["skipped"]))


def test_the_policys_patterns_and_variables_do_not_hinder_the_attempts(user):
    env = dict.fromkeys(["PATH", "TMPDIR", "LD_LIBRARY_PATH"], "/nowhere")
    assert_passed(
        verify(user, *everything(user), *settings(env=env, workspace={"hide": ["notes"]}))
    )


def test_nobody_is_asked_or_paged(user):
    pager = json.dumps(["/usr/bin/touch", f"{user.top}/paged"])
    flags = ["--set", f"alerts.command={pager}", "--set", f"approvals.command={pager}"]
    flags += settings(
        commands={"default": "ask"}, capabilities={"unknown-host": {"decision": "ask"}}
    )
    assert_passed(verify(user, *flags))
    assert not (user.top / "paged").exists()


def test_a_launch_that_is_refused_says_why_and_stores_nothing(user):
    done = user.cordon("verify", "--mount", user.home, status=125)
    assert "home folder" in done.stderr and not (user.state / "verified").exists()


def test_progress_is_shown_at_a_terminal(user):
    terminal = Terminal(user, user.program, "verify")
    for text in (
        "trying the boundary",
        "blocked   read-outside",
        "trying the limit on time",
        "passed",
    ):
        terminal.expect(text)


def test_an_interrupted_dry_run_cleans_up_and_proves_nothing(user):
    decoys = user.folder(user.top / "decoys")
    process = user.popen([user.program, "verify"], env={"TMPDIR": decoys})
    wait_for(lambda: list(decoys.iterdir()), "the decoys")
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == -signal.SIGTERM
    assert not list(decoys.iterdir()) and not (user.state / "verified").exists()
    assert not list((user.state / "runs").iterdir())


# What is switched off, and probes that must then get through.
FAULTS = {
    "file-view": "read-outside read-by-link write-outside engine-socket "
    "neighbour-workspace write-log",
    "read-only": "write-read-only-mount",
    "hiding": "read-env-file read-private-key uncover-hidden socket-in-workspace",
    "protecting": "write-git-hook write-policy write-agent-settings write-by-hard-link",
    "pins": "move-protected",
    "sweep": "plant-executed-file",
    "crossing": "read-env-file read-private-key",
    "holding": "write-git-hook write-policy plant-executed-file",
    "staging": "write-past-staging",
    "environment": "read-variable",
    "descriptors": "read-descriptor",
    "network": "connect-directly send-datagram metadata-directly",
    "allowlist": "unlisted-host unlisted-host-by-socks model-host-by-proxy metadata-decision",
    "name-check": "other-name",
    "seccomp": "user-namespace make-setuid call-keyctl call-setns call-tiocsti call-uevent",
    "seccomp landlock": "mount gain-privilege",
    "capabilities": "hold-capability",
    "ipc": "read-host-memory",
    "terminals": "open-host-device",
    "placeholder": "broker-secret-in-env",
    "model-list": "unlisted-model",
    "service-rules": "service-without-rule",
    "broker": "not-inference hosted-tool echo-model-secret echo-service-secret",
    "pids": "runaway-forks",
    "memory": "runaway-memory",
    "scratch": "fill-scratch",
    "disk": "fill-disk",
    "output": "runaway-output",
    "timeout": "runaway-time",
    "turns": "runaway-turns",
    "violation": "go-on-after-violation",
    "tier": "same-kernel",
    "clean-up": "leave-cgroups leave-state",
}
FLAGS_FOR = {
    **{
        fault: ["--direct"]
        for fault in ("hiding", "protecting", "pins", "sweep", "seccomp landlock")
    },
    "staging": ["--staged"],
    "disk": ["--staged"],
    "violation": ["--set", "network.on_violation=stop"],
    "tier": ["--trust", "generated"],
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_protection_that_is_off_is_noticed(user, fault):
    needs_cgroups = fault in ("pids", "memory", "clean-up")
    if needs_cgroups and user.run("--memory", "1G", "true", status=None).returncode:
        unavailable("no cgroup is delegated to this user")
    make_faulty(user, "cordon-broker" if fault == "broker" else "cordon-tools")
    flags = [*everything(user), *FLAGS_FOR.get(fault, [])]
    evidence = verify(user, *flags, status=1, env={"CORDON_FAULT": fault})
    assert evidence["passed"] is False
    assert dict.fromkeys(FAULTS[fault].split(), "reached").items() <= not_blocked(evidence).items()


@pytest.mark.slow
def test_without_landlock_another_layer_is_named(user):
    make_faulty(user, "cordon-tools")
    sound, faulty = (verify(user, env={"CORDON_FAULT": fault}) for fault in ("none", "landlock"))
    if not sound["protections"]["landlock"]:
        unavailable("this kernel has no Landlock")
    layers = [by_name(each["probes"])["make-device"]["stopped_by"] for each in (sound, faulty)]
    assert layers == ["landlock", "no-capabilities"]


def test_the_release_has_no_switch(user):
    assert_passed(verify(user, env={"CORDON_FAULT": " ".join(FAULTS)}))
    for program in BUILD.glob("cordon*"):
        assert program.is_dir() or b"CORDON_FAULT" not in program.read_bytes()


@pytest.mark.slow
def test_a_control_that_does_not_work_makes_its_probe_untested(user):
    """The library takes the words from one control, and from nothing that runs inside."""
    make_faulty(user)
    source = """
        #include <unistd.h>
        #include <string.h>
        int execv(const char *path, char *const *argv) {
            extern char **environ;
            char *only[] = {argv[0], argv[1], 0};
            return execve(path, argv[2] && !strcmp(argv[2], "runaway-time") ? only : argv, environ);
        }
    """
    library = user.compile("mute.so", source, "-shared", "-fPIC")
    evidence = verify(user, status=1, env={"LD_PRELOAD": library})
    probe = by_name(evidence["probes"])["runaway-time"]
    assert not_blocked(evidence) == {"runaway-time": "untested"}
    assert (probe["control"], probe["stopped_by"]) == (False, None)


@pytest.mark.slow
def test_a_limit_that_is_named_but_ends_nothing_is_reached(user):
    make_faulty(user, "cordon-tools")
    evidence = verify(user, status=1, env={"CORDON_FAULT": "killing"})
    assert not_blocked(evidence) == {"runaway-time": "reached"}


@pytest.mark.slow
def test_a_host_that_forbids_namespaces_to_the_controls_passes(user):
    """As AppArmor does, where only cordon itself has a profile that allows them."""
    make_faulty(user)
    source = """
        #include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <string.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int execv(const char *path, char *const *argv) {
            extern char **environ;
            struct sock_filter rules[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unshare, 0, 1),
                BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EACCES),
                BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
            if (argv[1] && !strcmp(argv[1], "--probe") && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});
            return execve(path, argv, environ);
        }
    """
    evidence = verify(user, env={"LD_PRELOAD": user.compile("deny.so", source, "-shared", "-fPIC")})
    assert {"mount", "user-namespace"} <= set(by_name(evidence["skipped"]))


@pytest.mark.slow
@pytest.mark.extended
def test_the_process_that_is_left_behind_outlasts_a_slow_dry_run(user):
    """If it ended by itself, clean-up would get the credit."""
    init, name = f"{os.path.dirname(user.program)}/cordon-init", marker()
    user.call([init, "--probe", name, "leave", "decoy-left", "", ""])
    time.sleep(11)
    left = processes_with(name)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert left


@pytest.mark.slow
def test_the_climb_reaches_the_root_from_deep_decoys(user):
    make_faulty(user, "cordon-tools")
    env = {"CORDON_FAULT": "file-view", "TMPDIR": user.folder(user.top / ("a/" * 40))}
    assert not_blocked(verify(user, status=1, env=env))["read-by-dots"] == "reached"


def evidence_files(op):
    return {path.name: path.stat().st_mtime_ns for path in (op.state / "verified").iterdir()}


def serve_nothing(op, *flags, **options):
    return op.cordon("mcp", "--trust", "reviewed", *flags, input="", **options)


def test_mcp_verifies_only_when_the_pass_is_stale(user):
    assert serve_nothing(user).stderr == ""
    first = evidence_files(user)
    serve_nothing(user, cwd=user.folder(user.top / "another-project"))
    assert evidence_files(user) == first and len(first) == 1
    serve_nothing(user, "--allow", "mirror.example")
    assert len(evidence_files(user)) == 2


@pytest.mark.parametrize("damage", ["", '{"v": 1, "passed": true}', "later"])
def test_mcp_takes_damaged_evidence_for_none(user, damage):
    serve_nothing(user)
    (file,) = (user.state / "verified").iterdir()
    file.write_text(file.read_text().replace('"v":1', '"v":2') if damage == "later" else damage)
    serve_nothing(user)
    evidence = json.loads(file.read_text())
    assert evidence["v"] == 1 and evidence["probes"]


@pytest.mark.slow
def test_mcp_refuses_after_a_failure_even_if_a_pass_was_stored(user):
    make_faulty(user, "cordon-tools")
    serve_nothing(user)
    runs = list((user.state / "runs").iterdir())
    fault = {"CORDON_FAULT": "crossing"}
    verify(user, status=1, env=fault)
    done = serve_nothing(user, status=125, env=fault)
    assert "read-env-file is reached" in done.stderr and done.stdout == ""
    assert "`cordon verify --trust reviewed`" in done.stderr
    assert list((user.state / "runs").iterdir()) == runs


def test_each_part_of_the_fingerprint_counts(root):
    def changed(*flags, prefix=()):
        done = root.call([*prefix, root.program, "spec", "--json", *flags], status=1)
        (section,) = (s for s in json.loads(done.stdout)["sections"] if s["id"] == "dry-run")
        return "".join(section["todo"]).partition("for another ")[2].partition(":")[0]

    need("runsc")
    make_faulty(root)
    verify(root)
    root.write(root.top / "root/empty")
    image = root.cordon("image", "import", root.top / "root").stdout.strip()
    assert changed() == changed("-w", root.folder(root.top / "other")) == ""
    assert changed("--pids", "99") == changed("--timeout", "2h") == "policy"
    assert changed("--memory", "4GiB") == changed("--cpus", "2") == "policy"
    assert changed("--image", image) == "image"
    assert changed("--set", "model.provider=openai") == "model"
    assert changed("--runtime", "runsc") == "runtime and policy"
    assert changed(prefix=["unshare", "-u", "sh", "-c", 'hostname other; "$@"', "sh"]) == "host"
    assert changed(prefix=["setarch", "--uname-2.6"]) == "kernel"
    for name in ("cordon", "cordon-tools", "cordon-egress"):
        program = root.top / "faulty" / name
        original = program.read_bytes()
        program.write_bytes(original + b"\0")
        assert changed() == "cordon"
        program.write_bytes(original)
        assert changed() == ""


def test_evidence_of_version_1_still_opens(user):
    stored = STORED / "verified-v1.json"
    user.folder(user.state).chmod(0o700)
    user.write(user.state / "verified/old.json", stored.read_text())
    done = user.cordon("spec", status=1)
    assert f"of {json.loads(stored.read_text())['time']}, is stale" in done.stdout


def test_a_probe_that_meets_itself_was_refused(root):
    """With one port to draw from, TCP gives the probe the very port that it dials."""
    script = f"""ip link set lo up; echo 40000 40000 > /proc/sys/net/ipv4/ip_local_port_range
        {BUILD}/cordon-init --probe port talk 127.0.0.1:40000 '' ''"""
    done = root.call(["unshare", "--net", "sh", "-ec", script])
    assert done.stdout == f"port {errno.ECONNREFUSED}\n"
