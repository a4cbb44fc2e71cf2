#!/usr/bin/env python3
"""Prints the given policy files as the C table behind `cordon init`."""

import sys
from pathlib import Path


def c_string(content: bytes) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in content) + '"'


def main(paths: list[str]) -> None:
    print('#include "cli/templates.h"\n\nconst struct template templates[] = {')
    for path in map(Path, paths):
        print(f'\t{{ "{path.stem}", {c_string(path.read_bytes())} }},')
    print("\t{ 0 },\n};")


if __name__ == "__main__":
    main(sys.argv[1:])
