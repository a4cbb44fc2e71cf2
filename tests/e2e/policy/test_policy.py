"""Reading a policy: files as people save them, flags, and clear errors."""

import json

import jsonschema
import pytest
from support.harness import REPOSITORY

CLEAN = "# Grüße\nlimits:\n  timeout: 90s  # short\n  tmp: 4 MB\nenv: {A: é}\n"


def checked(user, *flags, **options):
    return json.loads(user.cordon("check", "--json", *flags, **options).stdout)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"---\n{CLEAN}...\n".encode(),
        json.dumps(
            {"limits": {"timeout": 90, "tmp": "4m"}, "env": {"A": "é"}}, indent="\t"
        ).encode(),
        "env: {<<: {A: é}}\nlimits: {timeout: &t 1m30s, tmp: 4MiB}\nmounts:\n".encode(),
    ],
)
def test_files_as_people_save_them(user, saved):
    expected = checked(user, "-p", user.write("clean.yaml", CLEAN))
    assert (expected["limits"]["timeout"], expected["env"]) == ("1m30s", {"A": "é"})
    assert checked(user, "-p", user.write("saved.yaml", saved)) == expected


BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{b}: &{b} [{','.join(['*' + a] * 9)}]\n"
    for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)
ERRORS = [
    (
        "limits:\n  memroy: 1G",
        "p.yaml:2:3: unknown key 'limits.memroy'; did you mean 'limits.memory'",
    ),
    ("timeout: 5m", "p.yaml:1:1: unknown key 'timeout'; did you mean 'limits.timeout'"),
    ("limits.memory: 1G", "indented under 'limits:'"),
    ("mounts: [{path: /x, writ: true}]", "p.yaml:1:21: unknown key 'writ'; did you mean 'write'"),
    ("mounts: [{path: /x, write: 'no'}]", "p.yaml:1:28: write: expected true or false"),
    ("trust: reviewed\ntrust: trusted", "p.yaml:2:1: the key 'trust' is repeated"),
    ("limits: {memory: 512}", "p.yaml:1:18: limits.memory: '512' has no unit"),
    ("limits: {pids: 0}", "is zero"),
    ("limits: {cpus: -1}", "is negative"),
    ("limits: {timeout: unlimited}", "state a bound"),
    ("limits: {timeout: }", "expected a single value, found nothing"),
    ("limits: [a]", "expected a mapping"),
    ("workspace: {hide: a}", "expected a list"),
    ("workspace: {hide: [*.key]}", "in quotes"),
    ("workspace: {hide: [\u201ca\u201d]}", "curly quotes"),
    ("limits:\n\ttimeout: 1m", "not tabs"),
    ("```yaml\nversion: 1\n```", "remove the ``` lines"),
    ("version:\xa01\nlimits: {}", "has no-break spaces"),
    ("workspace: {hide: [a.key\xa0]}", "ends with a no-break space"),
    ("- a", "a policy is a mapping"),
    ("trust: reviewed\n---\ntrust: trusted", "second document"),
    (b"task: {name: caf\xe9}", "saved as UTF-8"),
    ("version: 2", "at most 1"),
    ("trust: regulated", "no weaker tier stands in"),
    ("trust: generated\ntier: container", "needs at least the gvisor tier"),
    ("tier: confidential", "not supported by this version"),
    ("tier: microvm", "needs image.digest and image.kernel"),
    ("limits: {turns: 5}", "no use without model.provider"),
    ("unsafe_host: true", "unknown key"),
    ("runtime: unsafe-host", "not supported"),
    ("task: {never_touch: [./src]}", "the sandbox can reach it"),
    ("task: {never_touch: [..]}", "within it is granted"),
    ("\x22\\e[2J\x22: 1", "unknown key '\\x1b[2J'"),
    ("#" * (1 << 20) + "\n", "at most 1 MiB"),
    ("[" * 100000, "more than 32 levels"),
    (BOMB, "once its aliases are expanded"),
]


@pytest.mark.parametrize(("text", "message"), ERRORS, ids=[message for _, message in ERRORS])
def test_a_faulty_policy_is_refused_with_its_place(user, text, message):
    user.write("p.yaml", text)
    assert message in user.refusal("-p", "p.yaml")


def test_faulty_flags(op):
    assert "did you mean 'limits.memory'" in op.refusal("--set", "limits.memry=1G")
    assert "did you mean --memory" in op.refusal("--memroy", "1G")
    assert "--timeout: limits.timeout: 'soon'" in op.refusal("--timeout", "soon")
    assert "latest run" in op.refusal("--name", "last")
    assert "a run's id" in op.refusal("--name", "0123456789ab")
    result = op.result("--pids", "0", "true", status=125)
    assert (result["outcome"], result["id"], result["exit_code"]) == ("refused", None, None)


def test_set_replaces_and_short_flags_add(user):
    user.host("mkdir ../conf ../a ../b ../c")
    policy = user.write("../conf/p.yaml", "mounts: [../a]\nenv: {X: '1'}\nlimits: {pids: 5}")
    shown = checked(user, "-p", policy, "--mount", "../b:/b:rw", "--env", "Y", "--pids", "7")
    assert [(m["path"], m["write"]) for m in shown["mounts"]] == [
        (f"{user.top}/a", False),
        (f"{user.top}/b", True),
    ]
    assert (shown["env"], shown["limits"]["pids"]) == ({"X": "1", "Y": None}, 7)
    shown = checked(user, "--set", "mounts=[../c]", env={"CORDON_POLICY": policy})
    assert [m["path"] for m in shown["mounts"]] == [f"{user.top}/c"]
    assert shown["limits"]["pids"] == 5


def test_a_policy_is_never_picked_up_from_the_folder(user):
    user.write("cordon.yaml", "env: {GRANTED: yes}")
    assert user.sh("echo ${GRANTED-no}").stdout == "no\n"


def test_check_prints_a_policy_that_means_the_same(user):
    flags = [
        "--env",
        "A=null",
        "--env",
        "B=x: y",
        "--cpus",
        "0.5",
        "--set",
        "workspace.hide=['*.é']",
    ]
    printed = user.write("printed.yaml", user.cordon("check", *flags).stdout)
    assert checked(user, "-p", printed) == checked(user, *flags)
    assert "made-up" not in user.cordon("check", "--env", "API_KEY=made-up").stdout


@pytest.mark.parametrize(
    "example", sorted((REPOSITORY / "examples").glob("*.yaml")), ids=lambda p: p.stem
)
def test_init_writes_each_template_and_the_schema_accepts_each_example(user, example):
    user.cordon("init", example.stem)
    assert user.read("cordon.yaml") == example.read_text()
    assert "exists" in user.cordon("init", status=125).stderr
    if "tier: microvm" in example.read_text():
        assert "needs image.digest" in user.cordon("check", "-p", "cordon.yaml", status=125).stderr
        user.write("cordon.yaml", example.read_text().replace("tier: microvm", ""))
    schema = json.loads(user.cordon("check", "--schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    jsonschema.validate(checked(user, "-p", "cordon.yaml"), schema)
    for wrong in ({"limits": {"memroy": "1G"}}, {"limits": {"memory": "512"}}, {"trust": "x"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)
