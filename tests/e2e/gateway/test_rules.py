"""The gateway's decisions, through `explain exec`. tests/unit/test_commands.c has the tables."""

import json
import shlex

import jsonschema
import pytest
from support.harness import REPOSITORY


def policy(*rules, capabilities=None, **commands):
    commands["rules"] = list(rules)
    return [
        *("--set", "commands=" + json.dumps(commands)),
        *("--set", "capabilities=" + json.dumps(capabilities or {})),
    ]


def rule(argv, decision):
    return {"argv": argv.split(), "decision": decision}


def explain(user, command, *flags, **options):
    argv = shlex.split(command) if isinstance(command, str) else command
    done = user.cordon("explain", "exec", "--json", *flags, "--", *argv, status=None, **options)
    assert done.returncode in (0, 1), done.stderr
    answer = json.loads(done.stdout)
    assert (done.returncode == 0) == (answer["decision"] == "allow")
    return answer


def decision(user, command, *flags, **options):
    return explain(user, command, *flags, **options)["decision"]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def test_the_built_in_rules_ask_unless_the_work_is_trusted(user):
    [demand] = explain(user, "rm -rf build", "--set", "workspace.at=/w")["demands"]
    assert (demand["capability"], demand["target"]) == ("destructive", "/w/build")
    assert decision(user, "rm -rf build") == "ask"
    assert decision(user, "rm -rf build", "--trust", "trusted") == "allow"


def test_an_allow_is_only_for_the_real_program(user):
    flags = policy(rule("ls -l", "allow"), rule("./job", "allow"), default="deny")
    user.write("bin/ls", "#!/bin/sh\n", 0o755)
    user.write("job", "#!/bin/sh\n", 0o755)
    (user.workspace / "ls").symlink_to("/bin/ls")
    for command in ["ls -l x", "/bin/ls -l", "timeout 5 ls -l", "sh -c 'ls -l | ls -l'", "./job"]:
        assert decision(user, command, *flags) == "allow", command
    for command in lines("""
        ls
        bin/ls -l
        ./ls -l
        env PATH=bin ls -l
        env LD_PRELOAD=a.so ls -l
        sh -c 'ls -l; id'
        sh -c 'ls -l > job'
        sh -c 'cd bin; ./job'
        time -o job ls -l
    """):
        assert decision(user, command, *flags) == "deny", command
    shadowed = explain(user, "ls -l", *flags, env={"PATH": f"{user.workspace}/bin:/usr/bin"})
    assert (shadowed["decision"], shadowed["program"]) == ("deny", f"{user.workspace}/bin/ls")


def test_a_loose_match_never_lifts_a_later_denial(user):
    flags = policy(rule("make docs", "ask"), rule("make", "deny"))
    assert decision(user, "make docs", *flags) == "ask"
    assert decision(user, "make deploy docs", *flags) == "deny"


def test_what_can_be_seen_is_not_opaque(user):
    flags = policy(rule("git push", "deny"), rule("perl job", "allow"))
    for command in lines("""
        sh -c 'cd src && ls *.c $HOME | wc -l > n; [ -f n ] && git add *.c'
        git -c user.name=A commit
        python3 -m pytest
        xargs grep x
        awk '{print $1}' f
        perl job
    """):
        assert decision(user, command, *flags) == "allow", command


def test_secrets_follow_links_and_the_workspaces_patterns(user):
    (user.workspace / "notes").symlink_to(".env")
    assert decision(user, "cat notes") == "ask"
    assert decision(user, "cat notes", "--set", "workspace.show=[.env]") == "allow"
    assert decision(user, "cat a/b", "--set", "workspace.hide=[a/]") == "ask"


REFUND = policy(
    {"argv": ["refund"], "capability": "refund", "amount": {"arg": 1}, "target": {"arg": 2}},
    {"argv": ["deploy"], "capability": "production", "reason": "live", "until": "2999-01-01"},
    capabilities={"refund": {"decision": "allow", "max_each": 50, "max_total": "100.50"}},
)


def test_amounts(user):
    user.write("refund", "#!/bin/sh\n", 0o755)
    answer = explain(user, "./refund 19.90 order-1", *REFUND)
    assert answer["decision"] == "allow"
    assert [(d["amount"], d["target"]) for d in answer["demands"]] == [("19.9", "order-1")]
    for command in lines("""
        refund 50.01
        refund -5
        refund 1e1
        refund
        xargs refund 1
        sh -c 'refund 50; refund 50; refund 0.51'
        sh -c 'for a in 1 2; do refund 1; done'
    """):
        assert decision(user, command, *REFUND) == "deny", command
    lower = explain(user, "refund 6", *REFUND, "--set", "capabilities.refund.max_each=5")
    assert "capabilities.refund.max_each, which is 5" in lower["reason"]


def test_an_ask_is_denied_without_approvals(user):
    assert explain(user, "deploy", *REFUND)["capability"] == "production"
    assert decision(user, "deploy", *REFUND) == "ask"
    assert decision(user, "deploy", *REFUND, "--set", "approvals.enabled=false") == "deny"


def test_text_is_escaped_and_whole(user):
    name = "a\x1b[2J\u202e\n" + " " * 5000 + "end"
    shown = user.cordon("explain", "exec", "--", "rm", "-r", name, status=1).stdout
    assert shown.count("a\\x1b[2J\\u202e\\n" + " " * 5000 + "end") == 2
    assert shown.isascii()
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    "argv",
    [
        ["env"] * 20 + ["true"],
        ["sh", "-c", "true;" * 3000],
        ["sh", "-c", "(" * 100000],
        ["sh", "-c", "eval " * 20000],
        ["rm", "-r", *map(str, range(2000))],
        ["cat", *["a/" * 2000] * 200],
        ["git", *["-c", "alias.a=!:"] * 5000, "a", "x" * 100000],
    ],
    ids=range(7),
)
def test_padding_past_a_limit_is_denied(user, argv):
    answer = explain(user, argv)
    assert (answer["decision"], "may have at most" in answer["reason"]) == ("deny", True)


def test_scripts_are_the_files_that_the_sandbox_could_change(user):
    for name in ("job", "tool.py", "data", "Makefile"):
        user.write(name, "", 0o755)
    answer = explain(user, "sh -c './job; python3 -u tool.py; cat data; make'")
    assert answer["scripts"] == [f"{user.workspace}/{n}" for n in ("job", "tool.py", "Makefile")]


def test_a_link_does_not_lead_out_to_the_host(user):
    (user.workspace / "tool").symlink_to(user.write("../outside/tool", "", 0o755))
    assert explain(user, "./tool")["program"] is None
    assert explain(user, "./tool", "--mount", "../outside")["program"]


def test_explain_net_tells_of_a_question(user):
    def answer(host, **unknown):
        flags = policy(capabilities={"unknown-host": unknown})
        done = user.cordon("explain", "net", host, "--json", *flags, status=1)
        return json.loads(done.stdout)["decision"]

    assert answer("a.example") == "deny"
    assert answer("a.example", decision="ask") == "ask"
    assert answer("a.example", decision="ask", targets=["*.example"]) == "ask"
    assert answer("a.example:80", decision="ask", targets=["*.example"]) == "deny"
    assert "did not expect 'b'" in user.cordon("explain", "path", "a", "b", status=125).stderr


def test_check_prints_rules_that_load_again(user):
    flags = [*REFUND, "--set", "capabilities.destructive={targets: [], max_count: 2}"]
    shown = json.loads(user.cordon("check", "--json", *flags).stdout)
    printed = user.write("printed.yaml", user.cordon("check", *flags).stdout)
    assert json.loads(user.cordon("check", "--json", "-p", printed).stdout) == shown
    assert shown["capabilities"]["refund"]["max_total"] == "100.5"
    jsonschema.validate(shown, json.loads(user.cordon("check", "--schema").stdout))


def test_the_example_lets_only_named_folders_be_destroyed(user):
    example = user.write("../p.yaml", (REPOSITORY / "examples/gateway.yaml").read_text())
    words = ["explain", "exec", "-p", example, "--", "rm", "-rf"]
    assert "'build' in capabilities.destructive.targets" in user.cordon(*words, "build/x").stdout
    for path in ("src", "/tmp/project/src"):
        assert "is denied" in user.cordon(*words, path, status=1).stdout


def test_explain_leaves_unknown_options_to_the_command(user):
    done = user.cordon("explain", "exec", "rm", "--json", "-rf", "src", "-p", status=1)
    assert json.loads(done.stdout)["argv"] == ["rm", "-rf", "src", "-p"]


def test_the_built_in_rules_spare_only_what_ends_with_the_sandbox(user):
    alone = ["--set", "approvals.enabled=false"]
    blank = user.sandbox(*alone, "--set", "workspace.mode=empty")
    blank.sh("mkdir -p a /tmp/b ~/c; echo A=1 > .env")
    blank.sh("cat .env; rm -r a /tmp/b ~/c")
    user.write("kept/file")
    box = user.sandbox(*alone, "--set", "home=lasting")
    box.exec("ln", "-s", user.workspace, "/var/tmp/link")
    for path in "kept", "/var/tmp/link/kept", "/home/sandbox/a", user.top:
        assert box.result("rm", "-r", path)["outcome"] == "denied"
    blank.sh("mkdir a; ln -s a b; mv a /tmp; mv b* c; rm -r /tmp/a")
    box.sh("cp -r kept /var/tmp/a; mv /var/tmp/a moved; mv moved again; rm -rf /var/tmp/a")
    for line in [
        f"ln -s {user.workspace} /var/tmp/new; rm -r /var/tmp/new/kept",
        "rm -r /var/tmp/new/kept & ln -s /a /var/tmp/new",
        "cp -a /var/tmp/link /var/tmp/new; rm -r /var/tmp/new/kept",
        "mv kept /var/tmp; rm -r /var/tmp/kept",
    ]:
        assert box.result("sh", "-c", line)["outcome"] == "denied"
    later = user.sandbox(*alone)
    later.sh('mv kept "$PLACE"', "--env", "PLACE=/var/tmp/k")
    assert later.result("rm", "-r", "/var/tmp/k")["outcome"] == "denied"
    stated = ["--set", "capabilities.destructive.decision=deny"]
    assert user.sandbox(*stated).result("rm", "-r", "/var/tmp/a")["outcome"] == "denied"
