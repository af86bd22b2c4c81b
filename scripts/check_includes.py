"""Fails if a directory of user/ includes one that docs/architecture.md puts above it."""

import re
import sys
from pathlib import Path

USER = Path(__file__).resolve().parent.parent / "user"
BELOW: dict[str, list[str]] = {
    "base": [],
    "policy": ["base"],
    "limit": ["policy"],
    "store": ["limit"],
    "engine": ["store"],
    "serve": ["engine"],
    "packet": ["policy"],
    "replay": ["engine", "packet"],
    "control": ["base"],
    "watch": ["engine", "packet"],
    "daemon": ["serve", "control", "watch"],
    "cli": ["daemon", "replay"],
}


def reach(directory: str) -> set[str]:
    return {directory}.union(*map(reach, BELOW[directory]))


def faults() -> list[str]:
    return [f"{path}: must not include {used}/"
            for path in sorted(USER.rglob("*.[ch]"))
            for used in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
            if used not in reach(path.relative_to(USER).parts[0])]


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
