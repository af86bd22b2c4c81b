"""Files of addresses: as feeds publish them, and as failed downloads leave them."""

import pytest

from deciding import Limiter, pattern, replay_each, trace

FEED = "deny: {file: feed.txt}\n"


@pytest.mark.parametrize("content", [
    "192.0.2.1\n198.51.100.0/24\n",
    "\ufeff# feed\r\n\r\n 192.0.2.1 ; SBL1\r\n198.51.100.7/24",
    '"192.0.2.1",\r198.51.100.0 - 198.51.100.255\n',
])
def test_a_list_as_people_save_it(rateweir, content):
    (rateweir.directory / "feed.txt").write_bytes(content.encode())
    requests = [{"ip": ip} for ip in ("192.0.2.1", "192.0.2.2", "198.51.100.255")]
    assert pattern(replay_each(rateweir, FEED, trace(requests))) == "-+-"


@pytest.mark.parametrize("policy", [
    FEED, "requests: {name: a, match: {ip: [192.0.2.9, {file: feed.txt}]}, limit: 0/s}"])
def test_a_failed_download_does_not_empty_a_list(rateweir, policy):
    feed = rateweir.directory / "feed.txt"
    feed.write_text("192.0.2.1\n")
    limiter = Limiter(rateweir, policy)
    for remains in ("", "\r\n"):
        feed.write_text(remains)
        done = limiter.reload(policy, check=False)
        assert done.returncode == 1 and "feed.txt has become empty" in done.stderr
        assert not limiter.ask(ip="192.0.2.1")["allowed"]
    feed.write_text("# none\n")
    limiter.reload(policy)
    assert limiter.ask(ip="192.0.2.1")["allowed"] and "lists no address" in rateweir.log()


@pytest.mark.parametrize("content, warnings", [("", 1), ("# one address a line\n", 0)])
def test_a_list_may_start_empty(rateweir, content, warnings):
    (rateweir.directory / "feed.txt").write_text(content)
    Limiter(rateweir, FEED).reload(FEED)
    assert rateweir.log().count("feed.txt lists no address") == warnings


def test_a_policy_that_has_become_blank_is_not_reloaded(rateweir):
    limiter = Limiter(rateweir, "deny: 192.0.2.1")
    assert "is empty" in rateweir.reload("\n", check=False).stderr
    assert not limiter.ask(ip="192.0.2.1")["allowed"]
    rateweir.reload("{}")
