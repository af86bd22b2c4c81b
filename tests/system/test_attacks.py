"""Attacks, from the first packet to the report. tests/unit/attack_test.c has many more kinds."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from floods import servers
from floods.clients import Window, amid_players, join, newcomers, visit
from floods.forging import CLOSED_PORT, GAME_PORT, WEB_SYN, Flood, datagram, marked_pools
from floods.scenarios import Scenario
from floods.sites import Site, preset
from harness import Instance, wait_until
from restarts import take_over

NO_RULE = "interfaces: [in0]\n"
STRAY = Flood([datagram(CLOSED_PORT, bytes(100))], 5000, ttl=243)
# Notes what it was given and what it may do, and then does as its argument says.
HOOK = """#!/bin/sh
cd "${0%/*}"
grep '^Cap[PEA]' /proc/$$/status >capabilities
ls /proc/self/fd >descriptors
env >environment
echo $$ >pid
echo "$2" >word
cat >>events
case $1 in hang) exec sleep 60;; fail) echo "no pager here"; exit 3;; esac
"""


@pytest.fixture
def site():
    with Site() as made:
        yield made


def with_hook(site, behaviour):
    (site.directory / "hook").write_text(HOOK)
    (site.directory / "hook").chmod(0o755)
    return f"attacks: {{hook: [{site.directory}/hook, {behaviour}, '$(id); a b']}}\n"


def events(site, count):
    def read():
        path = site.directory / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines] if len(lines) >= count else None

    return wait_until(read, f"{count} runs of the hook")


def attacks(daemon):
    return daemon.json("attacks")["attacks"]


def start_calmly(site, policy):
    site.start_rateweir(policy)
    time.sleep(0.3)
    return site.daemon


@pytest.mark.parametrize("mark, match", [("ttl", {"ttl": 243}), ("length", {"length": 128})])
def test_players_join_at_the_first_try_amid_a_pool_with_a_fingerprint(site, mark, match):
    daemon = site.start_rateweir(preset("game"))
    outcome = Scenario(servers.slow_game, amid_players(newcomers(join)),
                       marked_pools(20_000)[mark][1], before=1.5, settle=2).run(site)
    assert outcome.share >= 0.95
    attack, = attacks(daemon)
    assert [each["match"] for each in attack["fingerprints"]] == [
        {"protocol": "udp", "port": GAME_PORT, **match}]
    assert attack["passed_packets"] < 0.5 * attack["packets"]
    assert any(rule["shed_by_rank"].get("attack") for rule in daemon.status()["packets"])


def test_an_attack_that_no_rule_drops_is_reported_everywhere(site):
    admin = site.directory / "admin.sock"
    policy = NO_RULE + with_hook(site, "fail") + f"listen: {{admin: 'unix:{admin}'}}\n"
    daemon = start_calmly(site, policy)

    def get(path):
        return subprocess.run(["curl", "-sSf", "--unix-socket", admin, f"http://localhost{path}"],
                              check=True, capture_output=True, text=True).stdout

    with STRAY.started(site, 30) as sender:
        start, = events(site, 1)
        assert (start["event"], start["running"], start["end"]) == ("start", True, None)
        assert start["seconds"] <= 2 and start["targets"] == [f"udp/{CLOSED_PORT}"]
        assert "\nrateweir_attack_running 1\n" in get("/metrics")
        assert json.loads(get("/dashboard.json"))["attacks"][0]["fingerprints"]
        assert "Under attack" in daemon.command("status").stdout
        sent = sender.stop()
    _, end = events(site, 2)
    assert (end["event"], end["running"]) == ("end", False)
    assert end["packets"] == end["passed_packets"] == pytest.approx(sent.packets, rel=0.2)
    assert end["end"] - end["start"] == pytest.approx(sent.seconds, abs=1)
    wait_until(lambda: "\nrateweir_attack_hook_failures_total 2\n" in get("/metrics"), "failures")
    assert "\nrateweir_attack_running 0\n" in get("/metrics")
    for words in "attack 1 started on udp/8081", "attack 1 ended", "status 3: no pager here":
        assert words in daemon.log()

    # Its capture has headers alone, and the pasted rule takes all of it.
    rule = end["fingerprints"][0]["rule"]
    shown = daemon.command("attacks").stdout
    assert f"  - {rule}\n" in shown and "\\" not in shown
    daemon.command("rule", "add", rule)
    assert 32 * 50 < Path(end["pcap"]).stat().st_size <= 24 + 32 * (16 + 42 + 16)
    daemon.command("check", daemon.write(f"{NO_RULE}packets:\n  - {rule}\n"))
    assert daemon.json("replay", daemon.policy, end["pcap"])["rules"][0]["matched"] == 32

    listed = attacks(daemon)
    daemon.stop()
    assert attacks(daemon) == listed == attacks(daemon.start(NO_RULE))
    assert daemon.json("attacks", 1) == listed[0]
    assert "no attack 2" in daemon.command("attacks", 2, check=False).stderr


def test_a_hook_gets_nothing_of_the_daemons_and_cannot_hold_it(site):
    daemon = start_calmly(site, NO_RULE + with_hook(site, "hang"))
    with Flood([WEB_SYN], 5000).started(site, 30):
        events(site, 1)
        seen = {name: (site.directory / name).read_text().split("\n")[:-1]
                for name in ("capabilities", "descriptors", "environment", "pid", "word")}
        assert [int(line.split()[1], 16) for line in seen["capabilities"]] == [0, 0, 0]
        assert seen["descriptors"] == ["0", "1", "2", "3"]  # the last is the listing's own
        assert seen["word"] == ["$(id); a b"]
        assert not [line for line in seen["environment"] if "STATE_DIR" in line]
        daemon.command("reload")
        assert daemon.stop() == 0 and not Path("/proc", *seen["pid"]).exists()

    daemon.start(NO_RULE + with_hook(site, "succeed"))
    _, end = events(site, 2)
    assert end["event"] == "end" and end["interrupted"] and end["signs"] == ["no_handshake"]


def test_the_archive_is_bounded_and_outlasts_a_crash(site):
    archive = site.directory / "daemon/state/attacks"
    archive.mkdir(parents=True)
    (archive / "reports.json").write_text(
        json.dumps({"version": 1, "attacks": [{"id": number} for number in range(1, 101)]}))
    for number in 1, 2:
        (archive / f"{number}.pcap").touch()
    daemon = start_calmly(site, NO_RULE)
    with STRAY.started(site, 30):
        wait_until((archive / "101.pcap").exists, "the capture")
        daemon.stop(signal.SIGKILL)
    assert [attack["id"] for attack in attacks(daemon.start())] == list(range(101, 1, -1))
    assert {path.name for path in archive.iterdir()} == {"reports.json", "2.pcap", "101.pcap"}


def test_a_restart_in_an_attack_loses_no_report(site):
    daemon = start_calmly(site, NO_RULE + with_hook(site, "succeed"))
    with Flood([WEB_SYN], 5000).started(site, 60):
        events(site, 1)
        take_over(daemon)
        assert [(each["id"], each["event"]) for each in events(site, 3)] == [
            (1, "start"), (1, "end"), (2, "start")]
        daemon.stop()
    assert [attack["id"] for attack in attacks(daemon)] == [2, 1]


@pytest.mark.parametrize("content, kept_as, words", [
    ('{"version": 1, "attacks": [{"id', "reports.json.damaged", "is damaged"),
    ('{"version": 2}', "reports.json", "later version")])
def test_an_archive_that_cannot_be_read_is_kept(rateweir: Instance, content, kept_as, words):
    archive = rateweir.state_dir / "attacks"
    archive.mkdir(parents=True)
    (archive / "reports.json").write_text(content)
    assert words in rateweir.command("attacks", check=False).stderr
    assert "No attack" in rateweir.start("{}").command("attacks").stdout
    assert words in rateweir.log() and (archive / kept_as).read_text() == content


@pytest.mark.parametrize("section, words", [
    ("{hook: notify --urgent}", "no shell"), ("{min_rate: 10/s}", "at least 100/s"),
    ("{min_rate: 1Gbit/s}", "in packets")])
def test_a_wrong_section_is_refused(rateweir, section, words):
    assert words in rateweir.refusal(f"attacks: {section}")


@contextlib.contextmanager
def download(site):
    def pour(sender):
        with contextlib.suppress(OSError):
            while not time.sleep(0.002):
                sender.sendall(bytes(30_000))

    def drink(receiver):
        with contextlib.suppress(OSError):
            while receiver.recv(1 << 20):
                pass

    with site.home.socket() as listener, site.backend.socket() as receiver:
        listener.bind((site.new_address(), 443))
        listener.listen()
        receiver.connect(listener.getsockname())
        with listener.accept()[0] as sender:
            threads = [threading.Thread(target=pour, args=[sender]),
                       threading.Thread(target=drink, args=[receiver])]
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                sender.shutdown(socket.SHUT_RDWR)
                for thread in threads:
                    thread.join()


@pytest.mark.parametrize("path", ["direct", "container"])
def test_a_crowd_and_a_download_are_no_attack(path):
    with Site(path=path) as site:
        servers.nginx(site)
        daemon = start_calmly(site, preset("web") + "attacks: {min_rate: 100/s}")
        with download(site):
            window = Window(time.monotonic(), time.monotonic() + 3)
            assert sum(asyncio.run(newcomers(visit, rate=400)(site, window))) > 600
        assert sum(rule["passed"] for kind in ("packets", "builtin")
                   for rule in daemon.status()[kind]) > 10_000
        assert attacks(daemon) == []
