"""Each make target installs the Python libraries that its scripts import."""

import importlib.util
import re
import subprocess
import sys

import pytest

from harness import ROOT

TESTS = ROOT / "tests"
IMPORT = re.compile(r"^(?:import|from(?= \S+ import)) (\w+)", re.MULTILINE)


def installed_by(target):
    plan = subprocess.check_output(["make", "--dry-run", "MAKE=true", target], cwd=ROOT, text=True)
    return {word for line in plan.splitlines() if line.startswith("scripts/packages install")
            for word in line.split()}


def libraries_of(scripts):
    """What the scripts import, directly or through our modules, that is not ours or Python's."""
    unread, names, ours = list(TESTS.glob(scripts)), set(), set()
    while unread:
        for name in set(IMPORT.findall(unread.pop().read_text())) - names:
            found = [*TESTS.rglob(f"{name}.py"), *TESTS.glob(f"{name}/*.py")]
            names.add(name)
            ours.update([name] if found else [])
            unread += found
    return names - ours - sys.stdlib_module_names


def package_of(library):
    path = importlib.util.find_spec(library).origin
    return subprocess.check_output(["dpkg", "--search", path], text=True).partition(":")[0]


@pytest.mark.parametrize("target, scripts", [("demo", "demo.py"), ("bench", "bench/*.py"),
                                             ("soak", "soak/*.py")])
def test_a_target_installs_what_it_imports(target, scripts):
    needed = set(map(package_of, libraries_of(scripts)))
    assert needed and not needed - installed_by(target)
