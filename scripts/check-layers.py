#!/usr/bin/env python3
"""Checks the structure of src/: what may include what, call cycles, runtime names and sizes.

The calls are read from the objects in build/, so build first.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

# Each folder, and the folders whose headers it may include. A subfolder that has no row counts as
# part of the folder above it.
INCLUDES = {
    "base": "",
    "document": "base",
    "policy": "base",
    "attestation": "base policy",
    "record": "base policy",
    "wire": "base",
    "confine": "base policy wire",
    "rootfs": "base policy record",
    "compose": "base policy record rootfs",
    "providers": "base policy wire",
    "rules": "base policy wire confine",
    "runtime": "base policy attestation record wire confine rootfs",
    "admission": "base policy record wire rules",
    "credentials": "base policy record wire confine providers",
    "workspace": "base policy record wire confine rootfs rules runtime admission credentials",
    "stdio": "base record wire confine admission workspace",
    "net": "base policy record wire providers rules admission credentials",
    "control": "base record wire rules runtime admission workspace stdio",
    "sandbox": (
        "base policy record wire confine rootfs rules runtime admission credentials workspace "
        "stdio net control"
    ),
    "client": "base record wire runtime admission workspace stdio sandbox",
    "mcp": "base policy record rules admission workspace client",
    "agent/clients": "base policy providers",
    "agent": ("base policy record wire rules runtime workspace stdio sandbox client agent/clients"),
    "cli": "base policy record wire rootfs compose runtime admission workspace sandbox client",
    "programs/init": "base policy wire confine",
    "programs/bridge": "base wire confine runtime",
    "programs/egress": "base wire confine",
    "programs/broker": "base wire confine providers credentials agent/clients programs/egress",
    "programs/parser": "base wire confine rules workspace",
    "programs/attest": "base policy confine attestation",
    "programs/nomad": "base",
    "programs/otlp": "base",
    "programs/image": (
        "base policy record wire confine rootfs compose runtime workspace client agent cli "
        "programs/verify"
    ),
    "programs/review": (
        "base document record providers runtime workspace client agent/clients agent cli"
    ),
    "programs/verify": (
        "base policy record wire providers runtime credentials workspace sandbox client agent "
        "agent/clients cli programs/init programs/review"
    ),
    "programs/spec": "base document policy record rootfs runtime workspace cli programs/verify",
    "programs/doctor": "base policy record rootfs runtime workspace sandbox cli",
    "programs/code": "base policy record credentials workspace cli agent/clients",
    "programs/serve": (
        "base attestation record wire rootfs runtime workspace sandbox cli programs/verify"
    ),
    "programs/watch": "base record admission sandbox client agent cli",
    "programs/batch": (
        "base policy record wire confine rootfs compose rules runtime workspace sandbox client "
        "agent cli agent/clients programs/verify"
    ),
    "programs/tools": (
        "base policy record rootfs rules runtime admission workspace sandbox mcp agent cli "
        "programs/review programs/verify programs/spec programs/doctor programs/watch "
        "programs/batch programs/code programs/serve attestation"
    ),
}

# Real recursion: the files of each call cycle that is allowed, and why.
RECURSION = {
    "policy/keys.c policy/types/models.c": "each item of model.others has the keys of model",
    "programs/parser/shell.c programs/parser/shell_word.c": "a word can hold a substitution",
    "rules/evaluate.c rules/git.c rules/interpreters.c rules/shell_call.c rules/wrappers.c": (
        "a shell, a wrapper, a git alias and `python -m` start commands, which are checked in turn"
    ),
}

# The files and folders outside src/runtime that may name a runtime in code, and why.
RUNTIME_NAMERS = {
    "programs/bridge/runsc.c": "the half of that runtime which runs inside the jail",
    "programs/image": "reads the archives of `docker save`, which is a format",
    "programs/doctor/container.c": "`doctor --container` inspects somebody else's container",
    "programs/doctor/kata.c": "Kata's configuration names its hypervisors",
    "programs/doctor/machine.c": "knows which of Firecracker's releases are supported",
    "rules/clients.c": "knows `docker push` as a command that a workload may run",
}
# Libraries' identifiers that only look like one.
FOREIGN_NAMES = {"SCMP_ARCH_NATIVE"}

MOST_LINES = 5000

Graph = Mapping[str, Set[str]]
TOKEN = re.compile(
    r"""/\*.*?\*/|//[^\n]*|'(?:\\.|[^\\'])*'|(?P<text>"(?:\\.|[^\\"])*")|(?P<word>\w+)""", re.DOTALL
)


@dataclass(frozen=True)
class Rules:
    includes: Mapping[str, str]
    recursion: Mapping[str, str]
    runtime_namers: Mapping[str, str]


def reachable(graph: Graph, start: str) -> set[str]:
    found: set[str] = set()
    waiting = [start]
    while waiting:
        new = set(graph.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def cycles(graph: Graph) -> list[list[str]]:
    """The strongly connected components that have a cycle."""
    reach = {node: reachable(graph, node) for node in graph}
    groups = {
        frozenset(other for other in found if node in reach.get(other, ()))
        for node, found in reach.items()
    }
    return sorted(sorted(group) for group in groups if group)


def folder_of(path: str, rules: Rules) -> str:
    folders = [folder.as_posix() for folder in Path(path).parents]
    return next((folder for folder in folders if folder in rules.includes), folders[0])


def include_faults(sources: Mapping[str, str], rules: Rules) -> Iterator[str]:
    allowed = {folder: set(others.split()) for folder, others in rules.includes.items()}
    used: dict[str, set[str]] = {}
    for path, code in sources.items():
        folder = folder_of(path, rules)
        used.setdefault(folder, set())
        for header in re.findall(r'^\s*#\s*include\s*"([^"]+)"', code, re.MULTILINE):
            other = folder_of(header, rules)
            if header not in sources:
                yield f"src/{path} includes {header}, which is not a plain path from src/"
            elif other != folder:
                used[folder].add(other)
                if other not in allowed.get(folder, ()):
                    yield f"src/{path} includes {header}, but {folder} may not include {other}"
    for folder in sorted(used.keys() - allowed.keys()):
        yield f"INCLUDES has no row for src/{folder}"
    for folder, others in allowed.items():
        if folder not in used:
            yield f"INCLUDES has a row for src/{folder}, which has no sources"
        for other in sorted(others - used.get(folder, set())):
            yield f"INCLUDES lets {folder} include {other}, and it does not; remove that"
    for group in cycles(allowed):
        yield f"INCLUDES has a cycle among {', '.join(group)}"


def built_objects(root: Path) -> dict[str, Path]:
    """An object for each file of src/ that was built."""
    objects = {}
    for entry in json.loads((root / "build/compile_commands.json").read_text()):
        source, output = (Path(entry["directory"], entry[key]) for key in ("file", "output"))
        # A test's own copy of an object may be stale, or not built at all.
        if source.resolve().is_relative_to(root / "src") and not entry["output"].startswith(
            "tests"
        ):
            objects[source.resolve().relative_to(root / "src").as_posix()] = output
    return objects


def read_calls(objects: Mapping[str, Path]) -> dict[str, dict[str, set[str]]]:
    """For each file, the symbols that it takes from each other file. Data counts as a call."""
    files = {str(output): path for path, output in objects.items()}
    command = ["nm", "--portability", "--extern-only", "--print-file-name", *files]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    definers, needs = defaultdict(list), []
    for output, symbol, kind in re.findall(r"^(.+): (\S+) (\S)", listing, re.MULTILINE):
        if kind == "U":
            needs.append((files[output], symbol))
        else:
            definers[symbol].append(files[output])
    calls: dict[str, dict[str, set[str]]] = {path: defaultdict(set) for path in objects}
    for path, symbol in needs:
        # Separate programs may define the same name. Each gets the one in its own folder.
        near = [other for other in definers[symbol] if Path(other).parent == Path(path).parent]
        for other in near or definers[symbol]:
            calls[path][other].add(symbol)
    return calls


def call_faults(objects: Mapping[str, Path], rules: Rules) -> Iterator[str]:
    calls = read_calls(objects)
    found = cycles({path: others.keys() for path, others in calls.items()})
    allowed = [sorted(files.split()) for files in rules.recursion]
    for group in found:
        if group not in allowed:
            yield "these files form a call cycle:" + "".join(
                f"\n  src/{path} uses src/{other}: {' '.join(sorted(calls[path][other]))}"
                for path in group
                for other in group
                if other in calls[path]
            )
    for group in allowed:
        if group not in found:
            yield f"RECURSION lists {' '.join(group)}, which is not a call cycle; remove that"


def runtime_names(sources: Mapping[str, str]) -> set[str]:
    traits = re.compile(r'\.traits = \{\s*\.name = "([^"]+)"')
    return {name for code in sources.values() for name in traits.findall(code)}


def mentions(code: str, names: Set[str]) -> Iterator[tuple[int, str]]:
    """Identifiers that have a runtime's name as a part, and strings that could be compared to one.

    Comments and sentences are for people, and may name a runtime.
    """
    choice = "|".join(re.escape(name).replace(r"\-", "[-_]") for name in sorted(names))
    patterns = {
        "word": re.compile(rf"(\w*_)?({choice})(_\w*)?", re.IGNORECASE),
        "text": re.compile(rf'"(({choice})(:[\w.-]*)?|runtime/(\w+/)*({choice})\w*\.h)"'),
    }
    for token in TOKEN.finditer(code):
        kind = token.lastgroup
        if kind and patterns[kind].fullmatch(token[0]) and token[0] not in FOREIGN_NAMES:
            yield code.count("\n", 0, token.start()) + 1, token[0]


def name_faults(sources: Mapping[str, str], rules: Rules) -> Iterator[str]:
    names = runtime_names(sources)
    if not names:
        yield "no runtime's traits were found, so their names cannot be checked"
        return
    unused = set(rules.runtime_namers)
    for path, code in sources.items():
        if path.startswith("runtime/"):
            continue
        excuses = {place for place in rules.runtime_namers if Path(path).is_relative_to(place)}
        for line, token in mentions(code, names):
            unused -= excuses
            if not excuses:
                yield f"src/{path}:{line}: {token} names a runtime; add a trait or a hook instead"
    for place in sorted(unused):
        yield f"RUNTIME_NAMERS lists {place}, which names no runtime; remove that"


def size_faults(sources: Mapping[str, str]) -> Iterator[str]:
    lines: dict[Path, int] = defaultdict(int)
    for path, code in sources.items():
        lines[Path(path).parent] += code.count("\n")
    for folder, count in lines.items():
        if count > MOST_LINES:
            yield f"src/{folder} has {count} lines of its own; split it, the most is {MOST_LINES}"


def faults(root: Path, rules: Rules) -> list[str]:
    sources = {
        path.relative_to(root / "src").as_posix(): path.read_text()
        for path in sorted((root / "src").rglob("*.[ch]"))
    }
    objects = built_objects(root)
    unbuilt = [
        f"src/{path} has not been built, so its calls cannot be checked"
        for path in sources
        if path.endswith(".c") and not (path in objects and objects[path].exists())
    ]
    return [
        *include_faults(sources, rules),
        *(unbuilt or call_faults(objects, rules)),
        *name_faults(sources, rules),
        *size_faults(sources),
    ]


def main() -> int:
    root = Path(__file__).resolve().parent.parent
    found = faults(root, Rules(INCLUDES, RECURSION, RUNTIME_NAMERS))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
