"""Each refusal of scripts/check-layers.py, on a small made-up tree that otherwise passes."""

import json
import runpy
import subprocess

import pytest
from support.harness import REPOSITORY

pytestmark = pytest.mark.slow
LINT = runpy.run_path(str(REPOSITORY / "scripts/check-layers.py"))
SOURCES = {
    "base/text.h": "int shout(void);\n",
    "base/text.c": "int shout(void) { return 1; }\n",
    "runtime/boxy.h": "",
    "runtime/boxy.c": '#define BOXY { .traits = { .name = "boxy" } }\nint boxy;\n',
    "cli/deep/main.c": '#include "base/text.h"\nint main(void) { return shout(); }\n',
}
INCLUDES = {"base": "", "runtime": "", "cli": "base"}
PING = {
    "base/ping.c": "void pong(void);\nvoid ping(void) { pong(); }\n",
    "base/pong.c": "void ping(void);\nvoid pong(void) { ping(); }\n",
}


@pytest.fixture
def lint(tmp_path):
    def run(sources=None, includes=None, recursion=(), namers=(), unbuilt=()):
        build, commands = tmp_path / "build", []
        build.mkdir(exist_ok=True)
        every = SOURCES | (sources or {})
        for path, code in every.items():
            (tmp_path / "src" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "src" / path).write_text(code)
        for path in (path for path in every if path.endswith(".c")):
            source, output = f"../src/{path}", path.replace("/", "_") + ".o"
            commands.append({"directory": str(build), "file": source, "output": output})
            if path not in unbuilt:
                subprocess.run(
                    ["cc", "-I../src", "-c", source, "-o", output], cwd=build, check=True
                )
        (build / "compile_commands.json").write_text(json.dumps(commands))
        rules = LINT["Rules"](
            INCLUDES | (includes or {}),
            dict.fromkeys(recursion, "why"),
            dict.fromkeys(namers, "why"),
        )
        return "\n".join(LINT["faults"](tmp_path, rules))

    return run


def test_an_include_needs_a_listed_edge(lint):
    sources = {"runtime/boxy.h": '#include "base/text.h"\n'}
    assert "but runtime may not include base" in lint(sources)
    assert lint(sources, {"runtime": "base"}) == ""


def test_a_relative_include_is_no_way_round(lint):
    assert "not a plain path" in lint({"base/up.h": '#include "base/../runtime/boxy.h"\n'})


def test_the_list_of_edges_is_exact(lint):
    assert "lets runtime include base, and it does not" in lint(includes={"runtime": "base"})
    assert "row for src/gone, which has no sources" in lint(includes={"gone": ""})
    assert "no row for src/new" in lint({"new/new.h": ""})


def test_the_list_of_edges_has_no_cycle(lint):
    sources = {"cli/cli.h": "", "base/up.h": '#include "cli/cli.h"\n'}
    assert lint(sources, {"base": "cli"}) == "INCLUDES has a cycle among base, cli"


def test_a_call_cycle_must_be_listed_with_all_its_files(lint):
    assert "src/base/ping.c uses src/base/pong.c: pong" in lint(PING)
    assert lint(PING, recursion=["base/ping.c base/pong.c"]) == ""
    wider = {
        "base/pong.c": "void pang(void);\nvoid pong(void) { pang(); }\n",
        "base/pang.c": "void ping(void);\nvoid pang(void) { ping(); }\n",
    }
    assert "src/base/pang.c uses" in lint(PING | wider, recursion=["base/ping.c base/pong.c"])


def test_listed_recursion_must_exist(lint):
    assert "which is not a call cycle" in lint(recursion=["base/ping.c base/pong.c"])


def test_a_file_that_was_not_built_is_not_passed_over(lint):
    assert "src/base/pong.c has not been built" in lint(PING, unbuilt=["base/pong.c"])


@pytest.mark.parametrize(
    "code",
    [
        'same(name, "boxy")',
        'starts(name, "boxy:")',
        "&runtime_boxy",
        "BOXY_MEMORY",
        '"runtime/boxy.h"',
    ],
)
def test_a_runtime_is_named_only_in_its_folder(lint, code):
    sources = {"cli/cli.h": f"\n#define TEST {code}\n"}
    assert "src/cli/cli.h:2:" in lint(sources)
    assert lint(sources, namers=["cli/cli.h"]) == ""


def test_comments_and_sentences_may_name_a_runtime(lint):
    assert lint({"cli/cli.h": '/* "boxy" */\n#define HELP "such as boxy"\nint boxyish;\n'}) == ""


def test_an_exception_for_a_name_must_be_needed(lint):
    assert "lists cli, which names no runtime" in lint(namers=["cli"])


def test_finding_no_runtime_is_a_fault(lint):
    assert "no runtime's traits were found" in lint({"runtime/boxy.c": "int boxy;\n"})


def test_a_folder_has_at_most_5000_lines_of_its_own(lint):
    assert lint({"cli/long.h": "\n" * 5000}) == ""
    assert "src/cli has 5001 lines" in lint({"cli/one.h": "\n"})
