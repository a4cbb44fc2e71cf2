#!/usr/bin/env python3
"""Prints files as a C table of that name, such as the policies behind `cordon init`."""

import sys
from pathlib import Path


def c_string(content: bytes) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in content) + '"'


def main(table: str, paths: list[str]) -> None:
    print(f'#include "cli/templates.h"\n\nconst struct template {table}[] = {{')
    for path in map(Path, paths):
        print(f'\t{{ "{path.stem}", {c_string(path.read_bytes())} }},')
    print("\t{ 0 },\n};")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
