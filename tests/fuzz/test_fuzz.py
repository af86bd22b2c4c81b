"""Each fuzz target, from its seeds, for a fixed number of runs."""

import pytest

from fuzz import fuzzing
from harness import ROOT

TARGETS = sorted(path.name.removesuffix("_fuzz.c") for path in ROOT.glob("tests/fuzz/*_fuzz.c"))
RUNS = {"rates": 20000, "state": 200, "api": 100, "control": 500, "redis": 500, "meter": 300}


@pytest.mark.parametrize("target", TARGETS)
def test_fuzz(target):
    runs = RUNS.get(target, 2000)
    passed, output = fuzzing.run_fixed(target, runs)
    assert passed and f"Done {runs} runs" in output, output[-8000:]
