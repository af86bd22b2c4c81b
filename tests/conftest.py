import tempfile

import pytest

from harness import Instance


@pytest.fixture
def rateweir():
    """An instance that has not been started. Its directory is short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="rw-") as directory, Instance(directory) as instance:
        yield instance


def pytest_sessionfinish(session):
    """A skipped test fails the run."""
    if session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
