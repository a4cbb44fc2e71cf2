"""`cordon grant` and `cordon revoke`, on a sandbox that runs."""

import socket

import pytest
from support.faulty import take_landlock_away
from support.harness import PYTHON, need, network, wait_for
from support.servers import CLIENT, FREE_PORTS, echo, web
from support.workspaces import Shell

STATUS = "curl -so /dev/null -w '%{http_code}'"


def changes(op):
    wanted = {"allow", "publish", "mount"}
    events = [each for each in op.events() if each["event"] in ("grant", "revoke")]
    return [(each["event"], *(each[key] for key in wanted & each.keys())) for each in events]


def test_a_host_is_reached_only_between_its_grant_and_its_revocation(user, serve):
    target = f"a.example:{serve(web([])).port}"
    shell = Shell(user, *network())
    ways = [f"{STATUS} http://{target}", f"{STATUS} --noproxy '*' http://{target}"]

    def statuses():
        return [shell.attempt(way)[1] == "200" for way in ways]

    assert statuses() == [False, False]
    user.cordon("grant", "last", "--allow", target)
    assert statuses() == [True, True]
    user.cordon("revoke", "last", "--allow", target)
    assert statuses() == [False, False]
    assert "no grant of" in user.cordon("revoke", "last", "--allow", target, status=125).stderr
    assert changes(user) == [("grant", target), ("revoke", target)]


def test_a_revocation_cuts_open_connections_and_no_others(user, serve):
    port = serve(echo).port
    box = user.sandbox(*network(allow=[f"a.example:{port}", f"b.example:{port}"]))
    code = f"""
cut, kept = connect("a.example:{port}")[1], connect("b.example:{port}")[1]
print("ready", flush=True)
read_to_end(cut)
kept.sendall(b"alive")
print(kept.recv(5).decode())
"""
    request = box.begin(PYTHON, "-c", CLIENT + code)
    assert request.stdout.readline() == b"ready\n"
    user.cordon("revoke", box.id, "--allow", f"a.example:{port}")
    assert request.communicate(timeout=60)[0] == b"alive\n"


def test_a_grant_answers_the_question_that_waits_for_it(user, serve):
    target = f"a.example:{serve(web([])).port}"
    box = user.sandbox(*network(), "--set", "capabilities.unknown-host.decision=ask")
    request = box.begin("curl", "-sf", f"http://{target}")
    (waiting,) = user.approvals()
    refused = user.cordon("approve", waiting["id"], "--for", "project", status=125)
    assert "cordon code" in refused.stderr
    user.cordon("grant", box.id, "--allow", target)
    assert request.communicate(timeout=60)[0] == b"ok"


def test_an_approval_for_the_run_covers_the_same_target_alone(user):
    user.write("a/file")
    box = user.sandbox()
    request = box.begin("rm", "-rf", "a")
    user.cordon("approve", user.approvals()[0]["id"], "--for", "run")
    assert request.wait(60) == 0
    box.exec("rm", "-rf", "a")
    box.begin("rm", "-rf", "b")
    assert user.approvals()[0]["target"].endswith("/b")


def test_a_grant_gets_the_checks_of_a_launch(user):
    secret = user.write(user.top / "keys/token", "made-up-secret-6f1d0c")
    user.write(user.top / "vault/file")
    service = f"{{url: 'https://c.example/team/app', secret: {{from_file: {secret}}}, preset: git}}"
    flags = ["--set", f"task.never_touch=[b.example, {user.top}/vault]"]
    flags += ["--set", f"services.c={service}", "--set", "network.deny=[a.example]"]
    box = user.sandbox(*flags, "--allow", "*.d.example", "--publish", f"{next(FREE_PORTS)}:8000")
    for verb, flag, value, words in [
        ("grant", "--allow", "a.example", "network.deny"),
        ("grant", "--allow", "b.example", "never_touch"),
        ("grant", "--allow", "api.anthropic.com", "model"),
        ("grant", "--allow", "127.0.0.9:443", "round the broker"),
        ("grant", "--allow", "localhost:8000", "is published"),
        ("grant", "--mount", user.top / "vault", "never_touch"),
        ("grant", "--mount", secret.parent, "credential"),
        ("grant", "--mount", user.home, "home"),
        ("grant", "--mount", f"{user.top}/keys:rw", "read-only"),
        ("revoke", "--allow", "x.d.example", "can still be reached"),
        ("revoke", "--mount", user.workspace, "has not mounted"),
    ]:
        assert words in user.cordon(verb, box.id, flag, value, status=125).stderr
    assert not changes(user)


def test_a_port_is_published_and_closed(user):
    port, box = next(FREE_PORTS), user.sandbox()
    code = "s = socket.create_server(('', 8000)); print(flush=True); s.accept()[0].sendall(b'hi')"
    assert box.begin(PYTHON, "-c", f"import socket; {code}").stdout.readline()
    user.cordon("grant", box.id, "--publish", f"{port}:8000")
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        assert connection.recv(2) == b"hi"
    user.cordon("revoke", box.id, "--publish", str(port))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


@pytest.mark.parametrize("trust", ["reviewed", "generated"])
def test_a_folder_comes_read_only_without_its_secrets_and_goes(op, trust):
    if trust == "generated":
        need("runsc")
    data, place = op.top / "data", "/etc/cordon/mounts/data"
    op.write(data / "table", "rows")
    op.write(data / ".env", "KEY=made-up")
    shell = Shell(op, "--trust", trust)
    assert shell.attempt(f"ls {place}")[0]
    assert place in op.cordon("grant", "last", "--mount", data).stderr
    assert shell(f"cat {place}/table") == "rows"
    assert "made-up" not in shell.attempt(f"cat {place}/.env")[1]
    assert shell.attempt(f"echo changed > {place}/table")[0]
    op.cordon("revoke", "last", "--mount", data)
    wait_for(lambda: shell.attempt(f"cat {place}/table")[0], "the folder to go")
    assert changes(op) == [("grant", str(data)), ("revoke", str(data))]
    assert op.read(data / "table") == "rows"


@pytest.mark.parametrize("trust", ["reviewed", "generated"])
def test_a_secret_that_appears_in_a_granted_folder_is_hidden_from_the_next_request(user, trust):
    if trust == "generated":
        need("runsc")
    data, box = user.top / "data", user.unruled_sandbox("--trust", trust)
    user.write(data / ".env", "KEY=first")
    user.cordon("grant", box.id, "--mount", data)
    for name in ".env", "sub/id_rsa", "table":
        user.write(data / "new", "rows" if name == "table" else "made-up")
        (data / "new").rename(user.folder((data / name).parent) / name.split("/")[-1])
        seen = box.exec("grep", "-rhs", "", "/etc/cordon/mounts", status=None).stdout
        assert seen == ("rows\n" if name == "table" else "")


@pytest.mark.parametrize("trust", ["reviewed", "generated"])
def test_a_revocation_uncovers_nothing_for_a_process_that_is_in_the_folder(op, trust):
    if trust == "generated":
        need("runsc")
    else:
        # Landlock, which a kernel may lack, would deny the whole of an unmounted folder.
        take_landlock_away(op)
    data = op.write(op.top / "data/.env", "KEY=made-up").parent
    shell = Shell(op, "--trust", trust)
    op.cordon("grant", "last", "--mount", data)
    shell(
        "cd /etc/cordon/mounts/data; (until test -e /tmp/go; do sleep .02; done; "
        "cat .env || true; touch /tmp/end) > /tmp/seen 2>&1 &"
    )
    op.cordon("revoke", "last", "--mount", data)
    seen = shell("touch /tmp/go; until test -e /tmp/end; do sleep .02; done; cat /tmp/seen")
    # Linux 6.1, as in `make test-vm`, shows the file after a plain unmount. 7.3 never does.
    assert "made-up" not in seen
    assert "mounts/data.2" in op.cordon("grant", "last", "--mount", data).stderr


def test_a_granted_folder_that_is_replaced_stops_requests(user):
    data, box = user.write(user.top / "data/table").parent, user.unruled_sandbox()
    user.cordon("grant", box.id, "--mount", data)
    data.rename(user.top / "old")
    user.folder(data)
    user.write(user.top / "old/.env", "KEY=made-up")
    done = box.exec("cat", "/etc/cordon/mounts/data/.env", status=None)
    assert "moved or replaced" in done.stderr and not done.stdout
