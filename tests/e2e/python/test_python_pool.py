"""Warm sandboxes from cordon.Pool, which must not differ from cold ones in anything but speed."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support import images
from support.harness import PYTHON, is_alive, need, wait_for
from support.python_client import PACKAGE, QUICK, sh
from support.warm import await_warm, boundary_of, processes_of, stored_runs, warm_ids

sys.path.insert(0, str(PACKAGE / "src"))
import cordon

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("as_me")]


@pytest.mark.parametrize("settings", [QUICK, {}], ids=["container", "gvisor"])
def test_each_sandbox_was_warm_and_is_used_once(me, settings):
    need("runsc")
    me.write("file", "host")
    with cordon.Pool(2, workspace=".", settings=settings) as pool:
        warm, used = warm_ids(me), []
        for _ in range(3):
            ahead = await_warm(me, 2)
            with pool.sandbox() as box:
                assert box.id in ahead
                assert box.exec(sh("cat file; echo changed >file")).stdout == b"host"
                assert [change.path for change in box.changes()] == ["file"]
                used.append(box.id)
        processes = [pid for run in await_warm(me, 2) for pid in processes_of(me, run)]
    assert set(used[:2]) == set(warm) and stored_runs(me) == set(used)
    assert not any(map(is_alive, processes)) and not list(me.state.glob("live/*"))
    assert me.events("last")[0]["run"] == used[-1]
    me.cordon("logs", used[0], "--verify")


def test_a_warm_sandbox_is_no_run_and_spends_no_time(me):
    with cordon.Pool(settings=QUICK | {"limits.timeout": "2s"}) as pool:
        [warm] = warm_ids(me)
        assert cordon.sandboxes(ended=True) == []
        assert "no run 'last'" in me.cordon("logs", "last", status=125).stderr
        assert me.cordon("approvals", "--json").stdout.strip() == "[]"
        time.sleep(2.1)
        asked = datetime.now(UTC) - timedelta(milliseconds=1)
        with pool.sandbox() as box:
            assert (box.id, box.exec(["true"]).outcome) == (warm, "ok")
            [run] = cordon.sandboxes()
            assert run.started >= asked
            with pytest.raises(cordon.TimedOut, match="limits.timeout"):
                box.exec(["sleep", "60"])
    assert me.stored_result(warm)["duration_ms"] < 4000


CHANGES = {
    "content": ("echo new >deep/er/file; touch -r stamp deep/er/file", "cat deep/er/file", "new\n"),
    "addition": ("touch deep/added", "ls deep", "added\ner\n"),
    "removal": ("rm deep/er/file", "ls deep/er", ""),
    "folder": ("mv $PWD $PWD.old; mkdir $PWD; touch $PWD/only", "ls", "only\n"),
    "secret in a mount": ("echo made-up >../data/.env", "cat /data/.env", ""),
    "git settings": ("git config --global user.name New", "git config user.name", "New\n"),
    "policy": ("echo 'workspace: {hide: [file]}' >../policy.yaml", "cat deep/er/file", ""),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_while_it_waits_gives_what_a_cold_start_would(me, monkeypatch, change):
    on_host, inside, expected = CHANGES[change]
    me.write("deep/er/file", "old\n")
    me.host("touch -r deep/er/file stamp")
    settings = QUICK | {"mounts": [f"{me.folder('../data')}:/data"], "commands.builtin": False}
    policy = me.write("../policy.yaml", "version: 1\n")
    monkeypatch.chdir(me.top)
    with cordon.Pool(2, workspace=me.workspace, policy=policy, settings=settings) as pool:
        outdated = warm_ids(me)
        me.host(on_host)
        result = pool.run(sh(inside))
        assert (result.stdout.decode(), result.id in outdated) == (expected, False)
        renewed = await_warm(me, 2)
        assert pool.run(["true"]).id in renewed
    assert not stored_runs(me) & set(outdated)


OUTSIDE = {
    "hooks": ("git config --global core.hooksPath $PWD/tools", "echo new >tools/run", ""),
    "included hooks": ("git config -f ../included core.hooksPath tools", "echo new >tools/run", ""),
    "start-up file": ("ln -s $PWD/tools/run ~/.bashrc", "echo new >tools/run", ""),
    "secret": ("ln -s $PWD/tools/run ~/.netrc", "cat tools/run", ""),
    "included name": ("git config -f ../included user.name New", "git config user.name", "New\n"),
}


@pytest.mark.parametrize("change", OUTSIDE)
def test_a_change_outside_the_grants_to_what_is_guarded_counts_too(me, change):
    on_host, inside, expected = OUTSIDE[change]
    me.write("tools/run", "old\n")
    me.host("git init -q; touch ../included; git config include.path $PWD/../included")
    settings = QUICK | {"workspace.mode": "synced", "commands.builtin": False}
    with cordon.Pool(workspace=".", settings=settings) as pool:
        [warm] = warm_ids(me)
        assert pool.run(["true"]).id == warm
        [outdated] = await_warm(me)
        me.host(on_host)
        result = pool.run(sh(inside))
    assert (result.stdout.decode(), me.read("tools/run")) == (expected, "old\n")
    assert result.id != outdated


def test_one_with_an_image_and_a_broker_is_warm_until_its_credential_changes(me):
    secret = me.write("../token", "made-up-token-0ld", 0o600)
    service = {"url": "https://a.example/repo", "preset": "git", "secret": {"from_file": secret}}
    settings = QUICK | {"services": {"api": service}}
    with cordon.Pool(image=images.store(me), settings=settings) as pool:
        [warm] = warm_ids(me)
        result = pool.run(["cat", "/etc/marker"])
        assert (result.id, result.stdout) == (warm, b"from the image\n")
        [warm] = await_warm(me)
        secret.write_text("made-up-token-n3w")
        assert pool.run(["cat", "/etc/marker"]).id != warm


def test_a_file_that_became_a_credential_while_it_waited_is_hidden(me):
    me.write("../old", "made-up-token-0ld", 0o600)
    me.write("new", "made-up-token-n3w", 0o600)
    me.host("ln -s old ../token")
    secret = {"from_file": str(me.top / "token")}
    service = {"url": "https://a.example/repo", "preset": "git", "secret": secret}
    settings = QUICK | {"services": {"api": service}, "commands.builtin": False}
    with cordon.Pool(workspace=".", settings=settings) as pool:
        me.host("ln -sfn $PWD/new ../token")
        assert pool.run(sh("wc -c <new")).stdout == b""


def test_a_changed_umask_of_the_caller_counts_too(me):
    before = os.umask(0o022)
    try:
        with cordon.Pool(settings=QUICK) as pool:
            os.umask(0o077)
            assert pool.run(sh("umask")).stdout == b"0077\n"
    finally:
        os.umask(before)


def test_a_changed_variable_or_folder_of_the_caller_counts_too(me, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    with cordon.Pool(workspace=".", settings=QUICK | {"env": {"COLOUR": None}}) as pool:
        monkeypatch.setenv("COLOUR", "blue")
        assert pool.run(sh("echo $COLOUR")).stdout == b"blue\n"
        await_warm(me)
        monkeypatch.chdir(me.top)
        assert me.events(pool.run(["true"]).id)[0]["started_in"] == str(me.top)


def test_a_grant_that_ran_out_while_it_waited_refuses_the_start(me):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
    grant = {"to": "a.example", "until": f"{end:%FT%TZ}", "reason": "a test"}
    with cordon.Pool(settings=QUICK | {"network.allow": [grant]}) as pool:
        wait_for(lambda: datetime.now(UTC) > end)
        with pytest.raises(cordon.Refused, match="ran out"):
            pool.run(["true"])


@pytest.mark.parametrize("victim", ["supervisor", "boundary"])
def test_one_that_died_is_replaced_and_leaves_the_hosts_files_alone(me, victim):
    me.host("git init -q")
    with cordon.Pool(workspace=".", settings=QUICK | {"workspace.mode": "direct"}) as pool:
        [dead] = warm_ids(me)
        processes = processes_of(me, dead)
        me.write(".vscode/tasks.json", "{}")
        os.kill(processes[0] if victim == "supervisor" else boundary_of(me, dead), signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, processes)))
        result = pool.run(["true"])
    assert (result.outcome, stored_runs(me)) == ("ok", {result.id})
    assert me.exists(".vscode/tasks.json")


def test_one_that_was_used_keeps_its_record_when_its_supervisor_is_killed(me):
    owner = me.popen(
        [me.program, "start", "--warm", "--trust=reviewed"], stdin=subprocess.PIPE, bufsize=0
    )
    owner.stdout.readline()
    owner.stdin.write(b"\n")
    run = owner.stdout.readline().decode().strip()
    owner.kill()
    owner.wait()
    me.cordon("gc")
    assert stored_runs(me) == {run} and me.events(run)[0]["event"] == "run.start"


def test_a_start_that_fails_raises_its_own_error_and_is_not_repeated(me):
    with pytest.raises(cordon.Refused, match="cannot use .*missing"):
        cordon.Pool(2, workspace="missing", settings=QUICK).__enter__()
    with pytest.raises(cordon.Refused, match="cannot be kept warm.*cache"):
        cordon.Pool(workspace=".", settings=QUICK | {"cache": True}).__enter__()
    counting = f'#!/bin/sh\necho >>{me.top}/starts; exec {me.program} "$@"\n'
    program, policy = me.write("../counting", counting, 0o755), me.write("../policy.yaml", "{}")
    with cordon.Pool(policy=policy, settings=QUICK, program=program) as pool:
        policy.write_text("limitz: {}")
        for _ in range(2):
            with pytest.raises(cordon.Refused, match="limitz"):
                pool.run(["true"])
        assert (me.read("../starts"), stored_runs(me)) == ("\n" * 3, set())
        policy.write_text("{}")
        assert pool.run(["true"]).outcome == "ok"
        await_warm(me)


def test_misuse_is_named(me):
    for size in 0, 257, 1.0:
        with pytest.raises(ValueError, match="from 1 to 256"):
            cordon.Pool(size)
    with pytest.raises(TypeError, match="'name'"):
        cordon.Pool(name="one")
    assert "no name" in me.cordon("start", "--warm", "--name=one", status=125).stderr
    pool = cordon.Pool(settings=QUICK)
    with pytest.raises(RuntimeError, match="has not started"):
        pool.run(["true"])
    with pool:
        box = pool.sandbox().__enter__()
        with pytest.raises(RuntimeError, match="only once"):
            pool.__enter__()
    assert box.exec(["true"]).outcome == "ok"
    box.stop()
    with pytest.raises(cordon.Refused, match="closed"):
        pool.run(["true"])


def test_threads_and_tasks_each_get_their_own(me):
    async def gather():
        async with cordon.AsyncPool(2, settings=QUICK) as pool:
            return await asyncio.gather(*(pool.run(once) for _ in range(6)))

    once = ["mkdir", "mine"]
    with cordon.Pool(2, settings=QUICK) as pool, ThreadPoolExecutor(4) as threads:
        results = list(threads.map(pool.run, [once] * 8))
    results += asyncio.run(gather())
    assert {result.outcome for result in results} == {"ok"}
    assert len(stored_runs(me)) == 14 and stored_runs(me) == {result.id for result in results}


OWNER = f"""
import cordon, os, sys
with cordon.Pool(2, settings={QUICK}) as pool:
    print(flush=True)
    input()
    if os.fork() == 0:
        print(pool.run(["true"]).id, flush=True)
        pool.__exit__()
        sys.stdin.read()
        os._exit(0)
    sys.stdin.read()
"""


def test_a_fork_takes_none_of_its_parents_and_a_killed_owner_leaves_none(me):
    owner = me.popen([PYTHON, "-c", OWNER], stdin=subprocess.PIPE, bufsize=0)
    owner.stdout.readline()
    warm = warm_ids(me)
    processes = [pid for run in warm for pid in processes_of(me, run)]
    owner.stdin.write(b"\n")
    childs = owner.stdout.readline().decode().strip()
    assert len(warm) == 2 and warm_ids(me) == warm
    owner.kill()
    wait_for(lambda: not any(map(is_alive, processes)))
    owner.stdin.close()
    assert stored_runs(me) == {childs}
    assert [run["id"] for run in json.loads(me.cordon("ps", "--all", "--json").stdout)] == [childs]


def test_a_warm_sandboxs_first_command_finds_its_subreaper_waiting():
    with cordon.Pool(settings=QUICK) as pool, pool.sandbox() as box:
        parent, own = map(int, box.exec(sh("echo $PPID $$")).stdout.split())
        # The process between them has come and gone while it was warm.
        assert own == parent + 2
