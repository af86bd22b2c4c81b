"""Fails if user/ breaks the rules of docs/architecture.md on what may include what.

A directory includes only those below it, an internal.h stays in its directory, and no modules
include each other, however indirectly. A module is a header and the C file of its name.
"""

import graphlib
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
    "logs": ["engine"],
    "replay": ["logs", "packet"],
    "control": ["base"],
    "attack": ["packet"],
    "watch": ["engine", "attack"],
    "daemon": ["serve", "control", "watch", "logs"],
    "cli": ["daemon", "replay"],
}


def reach(directory: str) -> set[str]:
    return {directory}.union(*map(reach, BELOW[directory]))


def includes() -> list[tuple[Path, Path]]:
    return [(path.relative_to(USER), Path(used))
            for path in sorted(USER.rglob("*.[ch]"))
            for used in re.findall(r'^#include "(\w+/.*)"', path.read_text(), re.MULTILINE)]


def is_allowed(path: Path, used: Path) -> bool:
    if used.name == "internal.h":
        return path.parent == used.parent
    return used.parts[0] in reach(path.parts[0])


def cycles() -> list[str]:
    graph: dict[str, set[str]] = {}
    for path, used in includes():
        module, other = str(path.with_suffix("")), str(used.with_suffix(""))
        if other != module:
            graph.setdefault(module, set()).add(other)
    found = []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return found
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            found.append("these include each other: " + " -> ".join(cycle))
            graph[cycle[0]].remove(cycle[1])


if __name__ == "__main__":
    faults = [f"{path}: must not include {used}"
              for path, used in includes() if not is_allowed(path, used)]
    sys.exit("\n".join(faults + cycles()) or None)
