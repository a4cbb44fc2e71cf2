"""The gateway's decisions, asked through `explain exec`. No command here is ever run."""

import json
import os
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


ORDINARY = r"""
    make -j4 test
    gcc -c a.c
    python3 -m pytest -x tests
    python3 script.py
    npm test
    npm install publish
    git status
    git commit -m push
    git stash push
    git clean -n
    git reset --soft HEAD~1
    git branch -d merged
    git restore --staged .
    git checkout -b feature
    rm -f a.o
    rm -- -r
    cat README.md .env.example
    cp .env.example .env
    grep -r config.key src
    jq -e .env package.json
    curl -fsSL -o out https://a.example/x
    curl -G -d q=1 https://a.example/
    scp a.example:file .
    kubectl -n prod get pods
    aws s3 ls
    psql --version
    sqlite3 a.db 'select dropped from t'
    find . -name '*.c' -exec grep x {} +
    sh -c 'echo hi > f'
    sh -c 'echo "rm -rf x; git push" # ; rm -r y'
    bash -lc 'for f in *.c; do gcc -c "$f"; done'
"""


@pytest.mark.parametrize("command", lines(ORDINARY))
def test_ordinary_work_passes_with_no_question(user, command):
    assert decision(user, command) == "allow"


BUILT_IN = r"""
    destructive /w/build | rm -rf build
    destructive /w/build | rm build --recur
    destructive /w/a/b | sh -c 'cd a && rm -vR b'
    destructive /w/a/b | env -C a rm -r b
    destructive /w/src | find src -name x -delete
    destructive {} | find . -exec rm {} +
    destructive (input) | xargs rm
    destructive $f | sh -c 'for f in a b; do rm -r $f; done'
    destructive /w/x | sh -c 'echo "$(rm -r x)"'
    destructive /w/x | git -C x reset --har
    destructive /w | git clean -xdf
    destructive /w | git branch -D old
    destructive /w | git checkout -- .
    destructive origin | git push -uf origin main
    destructive origin | git push origin +main
    destructive /w/disk | dd if=/dev/zero of=disk
    destructive /w/a | shred -n 3 a
    destructive /w/disk | mkfs.ext4 disk
    destructive sqlite3 | sqlite3 a.db 'Drop table t'
    destructive prod | kubectl --context prod delete pod get
    external-write origin | git -C x -c k=v --no-pager push -o ci.skip origin
    external-write up | git -c alias.p=push p up
    external-write https://a.example/r | git push https://u:made-up@a.example/r
    external-write npm | npm --tag next publish
    external-write twine | python3 -m twine upload dist/a.whl
    external-write twine | uv run twine upload dist/a.whl
    external-write cargo | cargo +nightly publish
    external-write docker | docker image push a
    external-write a@b.example | mail -s hello a@b.example
    external-write db.example | psql -hdb.example -c 'select 1'
    external-write aws | aws s3 cp list s3://b
    external-write a.example | curl -sd x https://u:made-up@a.example/p
    external-write a.example | curl --head -XDELETE a.example
    external-write a.example | wget --post-f=a https://a.example
    external-write a.example | rsync -a src/ u@a.example:dst
    external-write a.example | ssh -p 22 u@a.example ls
    sensitive-read /w/.env | cat .env
    sensitive-read /w/.env | sh -c 'wc <.env'
    sensitive-read /w/.env | curl -F a=@.env a.example
    sensitive-read /home/sandbox/.ssh | sh -c 'tar cf a.tar ~/.ssh'
    sensitive-read /etc/shadow | grep -e root /etc/../etc/shadow
"""


@pytest.mark.parametrize("row", lines(BUILT_IN))
def test_built_in_rules_name_the_capability_and_target(user, row):
    expected, command = row.split(" | ", 1)
    at = ("--set", "workspace.at=/w")
    demands = explain(user, command, *at)["demands"]
    assert f"{expected} ask" in [
        f"{d['capability']} {d['target']} {d['decision']}" for d in demands
    ]
    assert decision(user, command, *at, "--trust", "trusted") == "allow"


DISGUISES = r"""
    /bin/touch x
    /usr/bin/../bin/touch x
    /proc/self/root/usr/bin/touch x
    ./link x
    ./touch x
    ./missing/touch x
    env -i -u A B=1 touch x
    env -S 'touch x'
    env --ch=/ ./bin/touch x
    timeout --sig KILL -k1 5 nice -n 3 nohup stdbuf -oL setsid -w time -p touch x
    sudo -u root A=1 touch x
    busybox touch x
    xargs -0n1 touch
    flock lock -c 'touch x'
    find . -name a -execdir touch {} ;
    python3 -Bm touch
    git rebase -x 'touch x'
    git -c 'alias.t=!touch x' t
    sh -ec 'true && A=1 t"ou"\ch x | cat'
    bash -o pipefail -c 'if true; then (command touch x); fi'
    sh -c 'sh -c "exec touch x"'
    sh -c '2>/dev/null touch x'
    sh -c 'echo `touch x`'
    sh -c 'eval touch x'
    bash -c 'time { touch x; }'
    sh -c 'cd /usr/bin && ./touch x'
"""


@pytest.mark.parametrize("command", lines(DISGUISES))
def test_a_denied_program_is_denied_in_any_spelling(user, command):
    (user.workspace / "link").symlink_to("/bin/touch")
    user.write("touch", "#!/bin/sh\n", 0o755)
    assert decision(user, command, *policy(rule("touch", "deny"))) == "deny"
    assert decision(user, command) == "allow"


@pytest.mark.parametrize(
    ("denied", "caught", "spared"),
    [
        ("git push", "git -C x --git-dir y push", "git stash push"),
        ("git push", "/usr/lib/git-core/git-push", "git log push"),
        ("git push --force", "git push origin --forc", "git push origin"),
        ("git push --force", "git push -uf", "git push -u"),
        ("rm -rf", "rm x -f --recursive", "rm -f x"),
        ("make deploy", "make -j4 test deploy", "make deployment"),
        ("tool --env=prod", "tool --en prod", "tool --env=test"),
        ("tool -n prod", "tool get -nprod", "tool -n test"),
        ("sh", os.path.realpath("/bin/sh") + " -c true", "true"),
    ],
)
def test_a_restriction_survives_other_orders_and_short_forms(user, denied, caught, spared):
    flags = policy(rule(denied, "deny"), builtin=False)
    assert (decision(user, caught, *flags), decision(user, spared, *flags)) == ("deny", "allow")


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


OPAQUE = r"""
    python3 -c pass
    perl job
    sh job
    sh
    ./job
    bash -lc true
    awk 'BEGIN { system("x") }'
    sh -c '$A x'
    sh -c 'echo $(id)'
    sh -c 'while true; do :; done'
    sh -c 'git $A'
    sh -c 'alias a=b'
    sh -c 'export BASH_ENV=job; true'
    sh -c 'timeout $T true'
    bash -c '{git,push}'
    bash -c 'git &>/dev/null status'
    xargs git
    xargs -I{} sh -c 'echo {}'
    env GIT_SSH_COMMAND=x git fetch
    env --unheard-of true
    git -c core.pager=x log
    git shortcut
"""


@pytest.mark.parametrize("command", lines(OPAQUE))
def test_what_cannot_be_seen_asks_once_a_rule_restricts(user, command):
    user.write("job", "#!/bin/sh\n", 0o755)
    answer = explain(user, command, *policy(rule("git push", "deny")))
    assert (answer["decision"], answer["capability"]) == ("ask", "opaque")
    assert decision(user, command, *policy(rule("git status", "allow"))) == "allow"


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


@pytest.mark.parametrize(
    ("capability", "target", "within", "outside"),
    [
        ("external-write", "origin", "git push origin main", "git push fork main"),
        ("external-write", "*", "git push origin", "git push"),
        ("external-write", "origin", "git push origin", "git -c remote.origin.url=x push origin"),
        ("external-write", "*.example", "curl -dx a.example", "curl -dx a.example b.test/.example"),
        ("destructive", "build", "rm -r build/a ./build", "rm -r build build2"),
        ("destructive", "build", "rm -r build/out", "rm -r build/out/"),
        ("destructive", "build", "rm -r build/a/..", "rm -r build/../src"),
        ("destructive", "build", "sh -c 'cd build && rm -r a'", "sh -c 'cd build; rm -r a'"),
        ("destructive", "build", "sh -c 'cd build && rm -r a'", "sh -c '(cd build) && rm -r a'"),
        ("destructive", "build", "sh -c 'rm -r build/a'", "sh -c 'rm -r build/$A'"),
    ],
)
def test_other_targets_are_denied(user, capability, target, within, outside):
    (user.folder("build") / "out").symlink_to("../src")
    flags = policy(capabilities={capability: {"decision": "allow", "targets": [target]}})
    assert (decision(user, within, *flags), decision(user, outside, *flags)) == ("allow", "deny")
    assert (
        decision(user, outside, *policy(capabilities={capability: {"decision": "allow"}}))
        == "allow"
    )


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


@pytest.mark.parametrize(
    "row",
    lines("""
    capabilities: {destrutive: {decision: deny}} | did you mean 'destructive'
    capabilities: {refund: {decision: deny}} | p.yaml:1:16: the capability 'refund' is not built in
    capabilities: {unknown-host: {decision: allow}} | network.allow
    capabilities: {opaque: {decision: yes}} | p.yaml:1:35: decision: 'yes' is not one of
    capabilities: {opaque: {max_totl: 1}} | did you mean 'max_total'
    capabilities: {opaque: {max_each: -1}} | cannot be negative
    capabilities: {opaque: {max_total: 0}} | is zero
    capabilities: {opaque: {targets: a}} | expected a list
    capabilities: {opaque: deny} | expected a mapping
    commands: {rules: [{argv: [a], capability: prodution}]} | did you mean 'production'
    commands: {rules: [{argv: [a], capability: pay}]} | p.yaml:1:44: the capability 'pay' is neither
    commands: {rules: [{argv: [a]}]} | needs a decision or a capability
    commands: {rules: [{argv: a, decision: deny}]} | expected a list
    commands: {rules: [{argv: [git push], decision: deny}]} | give each word by itself
    commands: {rules: [{argv: [git, '*'], decision: deny}]} | no wildcards
    commands: {rules: [{argv: [a], decision: ask, amount: {arg: 1}}]} | without a capability
    commands: {rules: [{argv: [a], capability: production, amount: 1}]} | expected {arg: N}
    commands: {rules: [{argv: [a], decision: allow, until: 2001-01-01}]} | ran out
    commands: {rules: [{argv: [a], decision: deny, until: 2999-01-01}]} | takes no until
    """),
)
def test_a_faulty_rule_is_refused_with_its_place(user, row):
    text, message = row.split(" | ")
    user.write("p.yaml", text)
    assert message in user.cordon("check", "-p", "p.yaml", status=125).stderr


def test_the_example_lets_only_named_folders_be_destroyed(user):
    example = user.write("../p.yaml", (REPOSITORY / "examples/gateway.yaml").read_text())
    words = ["explain", "exec", "-p", example, "--", "rm", "-rf"]
    assert "'build' in capabilities.destructive.targets" in user.cordon(*words, "build/x").stdout
    for path in ("src", "/tmp/project/src"):
        assert "is denied" in user.cordon(*words, path, status=1).stdout


def test_explain_leaves_unknown_options_to_the_command(user):
    done = user.cordon("explain", "exec", "rm", "--json", "-rf", "src", "-p", status=1)
    assert json.loads(done.stdout)["argv"] == ["rm", "-rf", "src", "-p"]
