"""State that each release wrote, in tests/stored/VERSION, must still be read.

Never change a release's directory. When a format changes, add its files to the next one's, as root:

    PYTHONPATH=tests /usr/bin/python3 -B tests/system/test_stored_state.py VERSION [PART...]

The parts are state_directory, trial, confirmed, redis, tickets, pins and attacks; without any,
it writes all.
"""

import glob
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest

import snapshots
from deciding import Limiter
from fleets import Fleet, fleet_fixture  # noqa: F401
from floods.forging import WEB_SYN, Flood
from floods.sites import Site
from harness import ROOT, Instance, free_port, wait_until
from network import Network
from traffic import Traffic

STORED = ROOT / "tests/stored"

# All state is written at noon, and read ten minutes later.
TICKET_RULES = "requests: [{name: plan, key: [user], limit: 10/day, count: {status: 2xx}}]"
WRITTEN, READ = "2026-01-15 12:00:00", "2026-01-15 12:10:00"
DATABASES = ["usage", "ledger"]
LIMITS = ["sliding-log", "sliding-counter", "fixed-window", "token-bucket", "leaky-bucket", "month"]
# The records of a trial hold the digest of this text.
TRIED = """
    customers: {by: api_key, default_tier: basic}
    requests:
      - {name: plan, match: {path: /plan}, key: [api_key], limit: {basic: 5/day, premium: 50/day}}
      - {name: login, match: {path: /login}, limit: 1/min, block: 1h}
      - {name: month, match: {path: /month}, key: [user, ip], limit: 10/month}
""" + "".join(f"      - {{name: {name}, match: {{path: /{name}}}, key: [user, ip],"
              f" algorithm: {name}, limit: 10/100days}}\n" for name in LIMITS[:-1])
RULES = TRIED + "      - {name: window, match: {path: /window}, key: [user], limit: 10/12min}\n"
CLIENT = {"user": "ann", "ip": "2001:db8:1::1", "wait": "false"}

# The rule needs the precise clock, since ticks differ between kernels. The block outlasts the
# uptime of any machine that runs the test.
PACKETS = """
    interfaces: [in0]
    memory: {sources: 64}
    packets:
      - {name: other, match: {port: 9}, action: drop}
      - {name: dns, match: {port: 53}, per_source: {rate: 1000/s, burst: 1}, block: 365days}
"""
MAPS = ["globals", "buckets", "cpu_slots", "bans", "ban_pages", "sampled", "captured", "live_rules",
        "live_slots", "roster"]
BLOCKED = ["203.0.113.1", "2001:db8:1::1"]

KEPT = """
    deny: {file: feed.txt}
    customers: {by: api_key, file: customers.csv}
    requests: [{name: plan, key: [api_key], limit: {anonymous: 1/day, premium: 50/day}}]
"""


def each_version(name):
    """Those versions that have the file."""
    return pytest.mark.parametrize("stored", sorted(at.parent for at in STORED.glob(f"*/{name}")),
                                   ids=lambda at: at.name)


def clock_at(moment):
    """A command's prefix."""
    library = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0]
    return ["env", f"LD_PRELOAD={library}", "TZ=UTC", f"FAKETIME=@{moment}",
            "FAKETIME_DONT_FAKE_MONOTONIC=1"]


def redis_clock_at(moment):
    """Redis's jemalloc deadlocks with libfaketime, so libc's malloc leads."""
    prefix = clock_at(moment)
    prefix[1] += " libc.so.6"
    return prefix


def redis_at(fleet, moment, *settings):
    server = fleet.unstarted(*settings)
    server.command = [*redis_clock_at(moment), *server.command]
    return server.start()


def use(rateweir, ask):
    for words in ("ban 192.0.2.1 --for forever", "ban 2001:db8:bad::/48 --for 1h",
                  "ban 192.0.2.2 --for 1min", "ban 192.0.2.3", "unban 192.0.2.3",
                  "tier set k_ann premium", "tier set k_bob premium", "tier unset k_bob"):
        rateweir.command(*words.split())
    for used, name in enumerate(LIMITS, 1):
        assert all(ask(path=f"/{name}", **CLIENT)["allowed"] for _ in range(used))
    assert ask(path="/plan", api_key="k_ann", cost=20)["allowed"]
    assert [ask(path="/login", ip="192.0.2.9")["allowed"] for _ in range(2)] == [True, False]


def assert_remembered(rateweir, ask):
    assert rateweir.status()["store"]["problems"] == []
    assert {ban["prefix"] for ban in rateweir.json("bans")["bans"]} == {"192.0.2.1",
                                                                        "2001:db8:bad::/48"}
    assert ask(ip="192.0.2.1")["retry_after"] is None
    for client in ({"ip": "2001:db8:bad::1"}, {"ip": "192.0.2.9", "path": "/login"}):
        assert ask(**client)["retry_after"] == pytest.approx(50 * 60, abs=120)
    plans = [ask(path="/plan", api_key=key) for key in ("k_ann", "k_bob")]
    assert [(plan["limit"], plan["remaining"]) for plan in plans] == [(50, 29), (5, 4)]
    assert [ask(path=f"/{name}", **CLIENT)["remaining"] for name in LIMITS] == [8, 7, 6, 5, 4, 3]


def use_window(ask):
    """In two slots, which are 14.4 s wide."""
    assert ask(path="/window", user="ann", cost=2)["allowed"]
    time.sleep(15)
    assert ask(path="/window", user="ann", cost=3)["allowed"]


def assert_window_remembered(ask):
    first, both = (ask(path="/window", user="ann", cost=cost) for cost in (7, 8))
    assert first["remaining"] == 5
    assert both["retry_after"] - first["retry_after"] == pytest.approx(14.4, abs=5)


def use_format_2(member):
    use_window(member.ask)
    member.command("ban", "192.0.2.1", "--owner", "ids", "--for", "2h")
    assert member.ask(path="/month", user="pardoned", cost=9)["allowed"]
    member.command("reset", "--limit", "month", "user=pardoned")
    assert member.await_well().ask(path="/month", user="pardoned")["allowed"]


def assert_format_2_remembered(member, server):
    assert_window_remembered(member.ask)
    [ban] = [ban for ban in member.json("bans")["bans"] if ban["prefix"] == "192.0.2.1"]
    assert [owner["owner"] for owner in ban["owners"]] == ["manual", "ids"]
    assert member.left(path="/month", user="pardoned") == 9
    assert len(server("KEYS", "rateweir:v2:*:reset")) == 1


@each_version("ledger.sql")
def test_the_state_directory(stored, rateweir):
    rateweir.state_dir.mkdir()
    for name in DATABASES:
        snapshots.restore_database((stored / f"{name}.sql").read_text(),
                                   rateweir.state_dir / f"{name}.db")
    rateweir.prefix = clock_at(READ)
    limiter = Limiter(rateweir, RULES)
    assert_remembered(rateweir, limiter.ask)
    if stored.name != "0.1.0":
        assert_window_remembered(limiter.ask)
    rateweir.command("unban", "192.0.2.1", "--owner", "manual")
    rateweir.stop(signal.SIGKILL)
    assert rateweir.start().status()["store"]["problems"] == []
    assert [ban["prefix"] for ban in rateweir.json("bans")["bans"]] == ["2001:db8:bad::/48"]


def test_a_ban_that_0_1_0_stored_for_a_nat64_address_holds_and_can_be_lifted(rateweir):
    rateweir.state_dir.mkdir()
    snapshots.restore_database(
        (STORED / "0.1.0/ledger.sql").read_text() + "INSERT INTO facts VALUES"
        "('ban', '64:ff9b::c633:6401', 'manual', 9223372036854775807, 5414716780946030350);",
        rateweir.state_dir / "ledger.db")
    limiter = Limiter(rateweir, RULES)
    assert limiter.ask(ip="64:ff9b::c633:6401")["rule"] == "ban"
    rateweir.command("unban", "198.51.100.1")
    rateweir.stop(signal.SIGKILL)
    rateweir.start()
    assert limiter.ask(ip="64:ff9b::c633:6401")["allowed"]


@each_version("redis.jsonl")
def test_the_keys_in_redis(stored, fleet):
    server = redis_at(fleet, READ)
    snapshots.restore_redis((stored / "redis.jsonl").read_text(), server)
    member = fleet.member(server, RULES)
    assert_remembered(member, member.ask)
    if stored.name != "0.1.0":
        assert_format_2_remembered(member, server)


@each_version("backlog")
def test_the_state_directory_of_a_fleet_s_daemon_fills_an_empty_redis(stored, fleet):
    server = redis_at(fleet, READ)
    member = fleet.unstarted_member(server, RULES)
    member.state_dir.mkdir()
    for name in DATABASES:
        snapshots.restore_database((stored / f"fleet-{name}.sql").read_text(),
                                   member.state_dir / f"{name}.db")
    shutil.copy(stored / "backlog", member.state_dir)
    member.prefix = clock_at(READ)
    newcomer = fleet.member(server, RULES)
    assert newcomer.ask(path="/month", user="late", cost=2)["allowed"]
    assert member.start().await_well().store()["problems"] == []
    wait_until(lambda: newcomer.banned() and newcomer.tiers(), "the bans and tiers")
    assert_remembered(newcomer, newcomer.ask)
    assert_format_2_remembered(newcomer, server)
    assert newcomer.left(path="/month", user="late") == 5


def refund(member, ticket):
    return member.resp.execute_command("RW.SETTLE", ticket, "status", 500)


@each_version("tickets")
def test_the_tickets_of_a_daemon_that_stopped_in_an_outage(stored, fleet):
    member = fleet.unstarted_member(fleet.unstarted(), TICKET_RULES)
    member.state_dir.mkdir()
    shutil.copy(stored / "tickets", member.state_dir)
    member.prefix = clock_at(READ)
    member.start().await_degraded()
    refunded, running = (stored / "tickets.txt").read_text().split()
    assert [refund(member, ticket) for ticket in (refunded, running)] == [0, 1]


@pytest.mark.parametrize("store", ["memory", "redis", "cluster"])
def test_usage_of_0_1_0_outlasts_the_new_default_and_a_reordered_key(rateweir, fleet, store):
    """It chose between the log and the counter, and made ids from a key in its written order."""
    stored, rules = STORED / "0.1.0", re.sub(r"algorithm: sliding-\w+,", "", RULES)
    reordered = rules.replace("[user, ip]", "[ip, user]")
    if store == "memory":
        rateweir.state_dir.mkdir()
        snapshots.restore_database((stored / "usage.sql").read_text(),
                                   rateweir.state_dir / "usage.db")
        rateweir.prefix = clock_at(READ)
        first = second = Limiter(rateweir, rules)
    else:
        server = redis_at(fleet, READ, *["cluster-enabled yes", f"cluster-port {free_port()}"]
                          * (store == "cluster"))
        if store == "cluster":
            server("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_until(lambda: b"cluster_state:ok" in server("CLUSTER", "INFO"), "the Cluster", 60)
        snapshots.restore_redis((stored / "redis.jsonl").read_text(), server)
        first, second = fleet.member(server, rules), fleet.member(server, reordered)

    def left(asker):
        return [asker.ask(path=f"/{name}", **CLIENT)["remaining"] for name in LIMITS]

    assert left(first) == [8, 7, 6, 5, 4, 3]
    if store == "memory":
        second.reload(reordered)
    assert left(second) == [7, 6, 5, 4, 3, 2]


def test_a_reset_reaches_what_0_1_0_stored_in_redis(fleet):
    server = redis_at(fleet, READ)
    snapshots.restore_redis((STORED / "0.1.0/redis.jsonl").read_text(), server)
    first, second = fleet.members(2, server, RULES)
    first.command("reset", "user=ann", "ip=2001:db8:1::1")
    first.await_well()
    assert {second.left(path=f"/{name}", **CLIENT) for name in LIMITS} == {10}


@each_version("pins.json")
def test_the_pins(stored, filtering, traffic):
    snapshots.restore_maps((stored / "pins.json").read_text(), filtering.pin_dir)
    filtering.start(PACKETS)
    counts = [(rule["passed"], rule["dropped"]) for rule in filtering.status()["packets"]]
    assert counts == [(0, 0), (2, 8)]
    assert [traffic.passes(source, 1) for source in [*BLOCKED, "203.0.113.2"]] == [0, 0, 1]


@each_version("attacks.json")
def test_the_reports_of_attacks(stored, rateweir):
    (rateweir.state_dir / "attacks").mkdir(parents=True)
    shutil.copy(stored / "attacks.json", rateweir.state_dir / "attacks/reports.json")
    attack, = rateweir.start("{}").json("attacks")["attacks"]
    assert attack["interrupted"] and attack["end"] > attack["start"] and attack["packets"] > 5000
    shown = rateweir.command("attacks").stdout
    assert "Attack 1 on tcp/80 SYN" in shown and "window: 64240, ttl: 243" in shown


@each_version("trial.json")
def test_the_record_of_a_trial(stored, rateweir):
    rateweir.state_dir.mkdir()
    shutil.copy(stored / "trial.json", rateweir.state_dir)
    rateweir.prefix = clock_at(READ)
    assert rateweir.start(TRIED).status()["reverts_in"] == pytest.approx(50 * 60, abs=120)


@each_version("confirmed")
def test_the_last_confirmed_policy(stored, rateweir):
    shutil.copytree(stored / "confirmed", rateweir.state_dir)
    assert "fallback" in rateweir.start("alow: []", "--unattended").status()
    assert rateweir.json("explain", "ip=192.0.2.1")["list"] == "deny"
    assert rateweir.json("explain", "api_key=k_ann")["requests"][0]["limit"] == 50


@pytest.mark.parametrize("feed, passes", [("192.0.2.1", [0, 1]), ("192.0.2.2", [1, 1])],
                         ids=["as it was", "with another list"])
def test_the_copy_that_0_1_0_kept_for_a_trial(filtering, traffic, feed, passes):
    (filtering.directory / "feed").write_text(feed)
    filtering.socket.with_suffix(".sock.confirmed").write_text(
        f'{{"path": "{filtering.policy}", "lists": -2110506840442074286, "version": 1}}\n'
        "interfaces: [in0]\ndeny: {file: feed}\n")
    filtering.state_dir.mkdir()
    (filtering.state_dir / "trial.json").write_text(
        '{"digest": "ad9b5aae21e59c1bc430ae0163c1da3f81501703f9a0ae566ac5b3b5b8b15048", '
        '"ends": 1768478400.1, "length": 0.1, "version": 1}\n')
    for _ in range(2):
        filtering.start("interfaces: [in0]\npackets: [{name: shut, action: drop}]\n")
        assert [traffic.passes(source, 1) for source in ("192.0.2.1", "192.0.2.2")] == passes
        filtering.stop()
        (filtering.directory / "feed").write_text("192.0.2.2")


def write_confirmed(stored, scratch):
    with Instance(scratch / "confirmed") as rateweir:
        (rateweir.directory / "feed.txt").write_text("192.0.2.1\n")
        (rateweir.directory / "customers.csv").write_text("api_key,tier\nk_ann,premium\n")
        rateweir.start(KEPT)
    shutil.copytree(rateweir.state_dir, stored / "confirmed",
                    ignore=shutil.ignore_patterns("*.db*"))


def write_trial(stored, scratch):
    with Instance(scratch / "trial", clock_at(WRITTEN)) as rateweir:
        rateweir.start(TRIED, "--revert-after", "1h")
        shutil.copy(rateweir.state_dir / "trial.json", stored)


def write_state_directory(stored, scratch):
    with Instance(scratch / "alone", clock_at(WRITTEN)) as rateweir:
        limiter = Limiter(rateweir, RULES)
        use(rateweir, limiter.ask)
        use_window(limiter.ask)
    for name in DATABASES:
        dump = snapshots.dump_database(rateweir.state_dir / f"{name}.db")
        (stored / f"{name}.sql").write_text(dump)


def write_redis(stored, scratch):
    with Fleet(scratch) as fleet:
        server = redis_at(fleet, WRITTEN)
        member = fleet.unstarted_member(server, RULES)
        member.prefix = clock_at(WRITTEN)
        use(member.start().await_well(), member.ask)
        use_format_2(member)
        member.await_well()
        (stored / "redis.jsonl").write_text(snapshots.dump_redis(server))
        server.kill()
        member.await_degraded()
        assert member.ask(path="/month", user="late", cost=3)["allowed"]
        member.stop()
        shutil.copy(member.state_dir / "backlog", stored)
        for name in DATABASES:
            dump = snapshots.dump_database(member.state_dir / f"{name}.db")
            (stored / f"fleet-{name}.sql").write_text(dump)


def write_tickets(stored, scratch):
    with Fleet(scratch) as fleet:
        server = redis_at(fleet, WRITTEN)
        member = fleet.unstarted_member(server, TICKET_RULES)
        member.prefix = clock_at(WRITTEN)
        member.start().await_well()
        tickets = [member.ask(user="alice")["ticket"] for _ in range(2)]
        server.kill()
        member.await_degraded()
        assert refund(member, tickets[0])
        member.stop()
        shutil.copy(member.state_dir / "tickets", stored)
        (stored / "tickets.txt").write_text("".join(f"{ticket}\n" for ticket in tickets))


def write_pins(stored, scratch):
    with (Network() as network, Traffic(network) as traffic,
          Instance(scratch / "filtering", network.server.prefix, network.pin_dir) as filtering):
        filtering.start(PACKETS)
        assert [traffic.passes(source, 5) for source in BLOCKED] == [1, 1], "too slow; try again"
        filtering.stop()
        (stored / "pins.json").write_text(snapshots.dump_maps(filtering.pin_dir, MAPS))


def write_attacks(stored, scratch):
    with Site() as site:
        daemon = site.start_rateweir("interfaces: [in0]")
        with Flood([WEB_SYN], 10_000, ttl=243).started(site, 30):
            wait_until(lambda: daemon.json("attacks")["attacks"], "the attack")
            daemon.stop()
        shutil.copy(daemon.state_dir / "attacks/reports.json", stored / "attacks.json")


if __name__ == "__main__":
    (STORED / sys.argv[1]).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rw-") as directory:
        for part in sys.argv[2:] or ["state_directory", "trial", "confirmed", "redis", "tickets",
                                     "pins", "attacks"]:
            globals()[f"write_{part}"](STORED / sys.argv[1], Path(directory))
