"""The Python client with images, users and peers, and the Compose files that it writes."""

import json
import sys
from pathlib import Path

import pytest
from support.harness import PATH
from support.python_client import BASE, PACKAGE, store_base

sys.path.insert(0, str(PACKAGE / "src"))
import cordon

pytestmark = pytest.mark.slow


@pytest.fixture
def base(me, monkeypatch):
    for name, value in (me.env | {"PATH": f"{Path(me.program).parent}:{PATH}"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(me.workspace)
    return store_base(me)


@pytest.fixture
def compose():
    return pytest.importorskip("cordon._compose")


def test_a_writable_root_is_reached_as_any_user_and_can_be_committed(base):
    with cordon.Sandbox(image=base, writable_root=True, user="root", cwd="/etc") as box:
        box.write("made", "text")
        box.exec(["chmod", "600", "/etc/made"])
        assert box.exec(["whoami"], user=777).stdout == b"app\n"
        with pytest.raises(PermissionError):
            box.read("/etc/made", user="app")
        image = box.commit()
    result = cordon.run(["cat", "/etc/made"], image=image, writable_root=True, user="root")
    assert result.stdout == b"text"


def test_a_prepared_compose_file_runs_and_calls_reach_its_peers(me, base):
    idle = {"image": BASE, "command": "sleep 1d"}
    services = {"a": idle, "b": idle | {"environment": ["WORD=${GIVEN}"]}}
    file, env = me.write("compose.yaml", json.dumps({"services": services})), {"GIVEN": "word"}
    with pytest.raises(cordon.Refused, match="image prepare"):
        cordon.run(["true"], compose=file, service="a")
    cordon.prepare(file, env=env)
    with cordon.Sandbox(compose=file, service="a", env=env) as box:
        box.write("/made", "text", peer="b")
        assert box.exec(["sh", "-c", "cat /made; echo $WORD"], peer="b").stdout == b"textword\n"
        assert box.read("/made", peer="b") == b"text"
        with pytest.raises(FileNotFoundError):
            box.read("/made")


def test_folders_are_copied_in_and_out(me, base):
    me.write("a:b/inner/file", "text")
    with cordon.Sandbox(settings={"trust": "reviewed"}) as box:
        box.upload("a:b/.", "copy/")
        box.download("copy", "back")
        with pytest.raises(FileNotFoundError):
            box.upload("absent", "copy")
    assert me.read("back/inner/file") == "text"


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("$A ${A} $$A $AB", "a$$ a$$ $$A $AB"),
        ("${A:-x} ${EMPTY:-x} ${EMPTY-x} ${OTHER:-x}", "a$$ x  ${OTHER:-x}"),
        ("${A:+x} ${EMPTY:+x} ${EMPTY+x} ${A:?x}", "x  x a$$"),
        ("${OTHER:-${A}} ${EMPTY:-${A}}", "${OTHER:-a$$} a$$"),
    ],
)
def test_only_the_harnesss_own_variables_are_filled_in(compose, text, filled):
    assert compose.substitute([{"k": text}], {"A": "a$", "EMPTY": ""}) == [{"k": filled}]


def test_a_stored_project_means_what_its_files_meant(compose, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "vars").write_text("A=1")
    first = "services: {a: {build: x, command: [a], environment: [A=1, B=2], ports: [22:22]}}"
    second = """services:
      a: {build: {target: t}, command: [b], environment: {B: no, C: 3.10}, ports: [80]}
      b: {env_file: vars, volumes: [./f:/f, named:/n, {type: bind, source: g, target: /g}]}
    """
    merged = compose.merge(compose.parse(first, ""), compose.parse(second, ""))
    file = compose.store(merged, tmp_path).file
    assert file == compose.store(merged, tmp_path).file
    a, b = compose.load(file)["services"].values()
    assert a == {
        "build": {"context": f"{tmp_path}/x", "target": "t"},
        "command": ["b"],
        "environment": {"A": "1", "B": "no", "C": "3.10"},
        "ports": ["22:22", "80"],
    }
    bind = {"type": "bind", "source": f"{tmp_path}/g", "target": "/g"}
    assert b["volumes"] == [f"{tmp_path}/./f:/f", "named:/n", bind]
    assert (file.parent / b["env_file"][0]).read_text() == "A=1"


@pytest.mark.parametrize("name", ["../outside", "link", ".env"])
def test_no_file_of_variables_is_copied_from_outside_the_task(compose, tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "outside").write_text("KEY=made-up")
    (task := tmp_path / "task").mkdir()
    (task / (".env" if name == ".env" else "link")).symlink_to("../outside")
    with pytest.raises(cordon.Refused, match="outside"):
        compose.store({"services": {"a": {} if name == ".env" else {"env_file": name}}}, task)
