"""The files in contrib/ for fail2ban and CrowdSec, under Debian's own packages."""

import contextlib
import subprocess

import pytest

from banning import CrowdSec, Fail2ban, append, bans, log_line
from harness import BINARY, running, wait_until
from network import Host

POLICY = "requests: [{name: site, limit: 5/min}]"


def owners(rateweir):
    return {prefix: set(ban) for prefix, ban in bans(rateweir).items()}


def test_fail2ban_bans_under_an_owner_for_each_jail(rateweir):
    log = rateweir.directory / "access.log"
    log.touch()
    rateweir.start(POLICY).command("ban", "192.0.2.1", "--for", "1day")
    with Fail2ban(rateweir, log, {"short": "maxretry = 3\nbantime = 10m",
                                  "long": "maxretry = 5\nbantime = -1"}) as fail2ban:
        append(log, log_line("192.0.2.1") * 5 + log_line("2001:db8::1") * 3 +
               log_line("192.0.2.2", 200) * 5)
        wait_until(lambda: owners(rateweir) == {
            "192.0.2.1": {"manual", "fail2ban-short", "fail2ban-long"},
            "2001:db8::1": {"fail2ban-short"}}, "the bans")
        left = bans(rateweir)["192.0.2.1"]
        assert (left["fail2ban-short"], left["fail2ban-long"]) == (pytest.approx(640, abs=20), None)

        fail2ban.client("set", "short", "unbanip", "192.0.2.1")
        assert owners(rateweir)["192.0.2.1"] == {"manual", "fail2ban-long"}, fail2ban.log()
        rateweir.command("unban", "2001:db8::1")
        fail2ban.client("unban", "--all")
        assert owners(rateweir) == {"192.0.2.1": {"manual"}}
        assert "ERROR" not in fail2ban.log()


def test_crowdsec_s_bans_of_addresses_become_bans(rateweir):
    rateweir.start(POLICY).command("ban", "192.0.2.1", "--for", "1day")
    with contextlib.closing(Host("lo")) as host, CrowdSec(rateweir, host) as crowdsec:
        crowdsec.cscli("decisions", "add", "--ip", "192.0.2.1", "--duration", "2h")
        wait_until(lambda: "crowdsec" in owners(rateweir)["192.0.2.1"], "the first ban")
        for decision in [("--ip", "192.0.2.2", "--type", "captcha", "--reason", '"type":"ban"'),
                         ("--scope", "username", "--value", "192.0.2.3"),
                         ("--ip", "192.0.2.1", "--duration", "10m"),
                         ("--range", "2001:db8::/48")]:
            crowdsec.cscli("decisions", "add", *decision)
        wait_until(lambda: owners(rateweir) == {"192.0.2.1": {"manual", "crowdsec"},
                                                "2001:db8::/48": {"crowdsec"}}, "the bans")
        assert bans(rateweir)["192.0.2.1"]["crowdsec"] > 7000

        # A later decision about an address ends, and its first goes on.
        crowdsec.cscli("decisions", "add", "--ip", "192.0.2.1", "--duration", "1s")
        crowdsec.cscli("decisions", "add", "--ip", "192.0.2.4", "--duration", "3s")
        wait_until(lambda: "192.0.2.4" in bans(rateweir), "a short ban")
        wait_until(lambda: "192.0.2.4" not in bans(rateweir), "its end")
        assert bans(rateweir)["192.0.2.1"]["crowdsec"] > 7000

        rateweir.command("unban", "2001:db8::/48")
        crowdsec.cscli("decisions", "delete", "--range", "2001:db8::/48")
        crowdsec.cscli("decisions", "delete", "--ip", "192.0.2.1")
        wait_until(lambda: owners(rateweir) == {"192.0.2.1": {"manual"}}, "the end of the bans")
        assert "level=error" not in crowdsec.log()


def test_a_ban_waits_for_a_daemon_that_is_restarting(rateweir):
    with running([BINARY, "ban", "--wait", "1min", "192.0.2.1"], env=rateweir.env,
                 stdout=subprocess.DEVNULL) as ban:
        assert rateweir.command("ban", "--wait", "200ms", "192.0.2.2", check=False).returncode == 1
        rateweir.start(POLICY)
        assert ban.wait(20) == 0
    assert list(bans(rateweir)) == ["192.0.2.1"]
