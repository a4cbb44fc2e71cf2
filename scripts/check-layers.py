#!/usr/bin/env python3
"""Fails if a source folder includes a header from a folder above it in the order below."""

import re
import sys
from pathlib import Path

LAYERS = [
    "base",
    "policy",
    "record",
    "wire",
    "confine",
    "rootfs",
    "tier",
    "workspace",
    "gateway",
    "supervisor",
    "client",
    "mcp",
    "probe",
    "init",
    "bridge",
    "egress",
    "broker",
    "nomad",
    "proof",
    "agent",
    "batch",
    "cli",
    "image",
]


def main() -> int:
    source = Path(__file__).resolve().parent.parent / "src"
    faults = [
        f"src/{path.relative_to(source)} includes {layer}/, which lies above it"
        for path in sorted(source.glob("*/*.[ch]"))
        for layer in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if LAYERS.index(layer) > LAYERS.index(path.parent.name)
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
