import pytest

from harness import BUILD, ROOT, run_cmocka


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/unit/*_test.c")))
def test_unit(name):
    run_cmocka(BUILD / "tests/unit" / name)
