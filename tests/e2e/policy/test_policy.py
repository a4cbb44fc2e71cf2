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
        f"\ufeff{CLEAN}".encode("utf-16-be"),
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


def test_a_faulty_policy_is_refused_with_its_place_and_as_text(user):
    user.write("p.yaml", '\n"\\e[2J": 1')
    assert "p.yaml:2:1: unknown key '\\x1b[2J'" in user.refusal("-p", "p.yaml")


def test_json_with_a_surrogate_pair_and_an_exponent_is_read(user):
    text = r'{"env": {"A": "\ud83d\ude80"}, "limits": {"cpus": 1.5E+00}}'
    shown = checked(user, "-p", user.write("p.json", text))
    assert (shown["env"]["A"], shown["limits"]["cpus"]) == ("\U0001f680", 1.5)


def test_utf_16_needs_its_byte_order_mark(user):
    user.write("p.yaml", "trust: reviewed".encode("utf-16-le"))
    assert "with a byte order mark" in user.refusal("-p", "p.yaml")


def test_a_hint_works_when_it_is_pasted(user):
    user.write(".env", "shown")
    hint = user.refusal("--show", ".env").partition("; use ")[2].replace("VALUE", ".env")
    assert user.run(*hint.split(), "cat", ".env").stdout == "shown"
    shown = checked(user, "--set", "network.allow=a.example", "--allow", "b.example")
    assert shown["network"]["allow"] == ["a.example:443", "b.example:443"]


def test_an_allowlist_in_squids_form_is_read_and_all_its_faults_are_named(user):
    for host, status in {"a.example": 0, "x.y.a.example": 0, "xa.example": 1}.items():
        user.cordon("explain", "net", host, "--allow", ".a.example", status=status)
    said = user.refusal("--set", "network.allow=[.github.io, .a.example, 'b.example:0']")
    assert "github.io is a public suffix" in said and "'0' is neither a port" in said


@pytest.mark.parametrize(
    "host", ["claude.googleapis.com", "aws-external-anthropic.us-east-1.api.aws"]
)
def test_a_cloud_front_of_a_model_api_cannot_be_granted(user, host):
    assert "it is a model API" in user.refusal("--allow", host)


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


def test_single_values_in_two_flags_both_count(user):
    for name in "abc":
        user.write(name, name)
    flags = ["--set", "workspace.hide=a", "--set", "workspace.hide=b"]
    assert user.run(*flags, "cat", "a", "b", "c", status=1).stdout == "c"
    assert user.run(*flags, "--set", "workspace.hide=[c]", "cat", "a", "b").stdout == "ab"
