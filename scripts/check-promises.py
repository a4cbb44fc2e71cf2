#!/usr/bin/env python3
"""Fails if a promise in docs/reference/security.md names no test, or one that does not exist."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = "docs/reference/security.md"
NAMED_TEST = re.compile(r"`(\w+/test_\w+\.py)(?:::(\w+))?`")


def exists(file: str, name: str) -> bool:
    path = ROOT / "tests/e2e" / file
    return path.is_file() and f"\ndef {name}(" in path.read_text()


def faults(line: str) -> Iterator[str]:
    tests = NAMED_TEST.findall(line)
    if line.startswith("| ") and not line.startswith("| Promise |") and not tests:
        yield "this promise names no test"
    for file, name in tests:
        if not name.startswith("test_") or not exists(file, name):
            yield f"there is no test {file}::{name}"


def main() -> int:
    lines = enumerate((ROOT / PAGE).read_text().splitlines(), 1)
    found = [f"{PAGE}:{number}: {fault}" for number, line in lines for fault in faults(line)]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
