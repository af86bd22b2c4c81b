"""Runs each cmocka program."""

import subprocess

import pytest

from harness import BUILD, ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/unit/*_test.c")))
def test_unit(name):
    done = subprocess.run([BUILD / "tests/unit" / name], cwd=ROOT, timeout=600, text=True,
                          errors="replace", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    assert "PASSED" in done.stdout and "SKIPPED" not in done.stdout, done.stdout
