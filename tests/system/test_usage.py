"""Usage for invoices, on one daemon and across a fleet."""

import collections
import contextlib
import csv
import hashlib
import io
import json
import random
import signal
import sqlite3
import tempfile

import pytest

from billing import KEY, OTHER_KEY, PLANS, Billed, Calendar
from fleets import fleet_fixture  # noqa: F401
from harness import Instance, wait_until
from restarts import Steady, launch, take_over
from wire import Http

OPEN = """
customers: {by: user, default_tier: free}
requests: [{name: calls, key: [user], limit: unlimited}]
"""
TOKENS = """
customers: {by: api_key, account: org}
requests:
  - {name: tokens, key: [org], cost: tokens, limit: {free: 10000/h, enterprise: unlimited}}
  - {name: quota, key: [org], limit: {free: 100/month, enterprise: unlimited},
     count: {not: {status: 5xx}}, cost: [{match: {path: /export}, cost: 50}]}
  - {name: trial, key: [org], cost: tokens, limit: 1/h, dry_run: true}
  - {name: open, key: [org], in_flight: 50}
"""


def settle(site, decision, **fields):
    with contextlib.closing(Http(site.http_port)) as http:
        body = json.dumps({"ticket": decision["ticket"], **fields})
        return http.ask("/v1/settle", method="POST", body=body).json["settled"]


def members(fleet, store, count, rules):
    return [Billed(fleet.enter_context(Instance(tempfile.mkdtemp(dir=fleet.directory))), rules,
                   store) for _ in range(count)]


def await_used(site, expected, **query):
    def agrees():
        response = site.call("GET", "/v1/usage?page_size=1")
        return response.status == 200 and site.used(**query) == expected

    wait_until(agrees, f"the usage {expected}", 40)


def test_what_one_customer_has_used(rateweir):
    site = Billed(rateweir, PLANS + "  - {name: burst, key: [api_key], limit: 50/h}\n"
                                    "  - {name: models, key: [model, org], limit: 50/day}\n"
                                    "  - {name: address, limit: 1000/day}\n"
                                    "  - {name: login, key: [email], limit: 1000/h}\n")
    site.sign_up("acme", "free", KEY)
    site.sign_up("acme2", "enterprise", OTHER_KEY)
    site.credit("acme", 10, "pay-1", limit="quota")
    assert site.allowed(16, api_key=KEY, model="m", ip="192.0.2.1", email="a@b") == 16
    assert site.allowed(3, api_key=OTHER_KEY, model="m", cost=7) == 3
    site.ask(api_key=KEY, cost=0)
    assert not site.ask(api_key=KEY, model="m", cost=5)["allowed"]
    rateweir.command("explain", f"api_key={KEY}")

    digest = "sha256:" + hashlib.sha256(KEY.encode()).hexdigest()
    of_acme = {("acme", "quota"): 16, ("acme", "m", "models"): 16}
    assert site.used(org="acme") == of_acme
    assert site.used(api_key=KEY) == site.used(api_key=KEY, page_size=1) == {
        **of_acme, (digest, "burst"): 16}
    assert site.used(api_key=digest) == {(digest, "burst"): 16}
    assert site.used(limit="quota") == {("acme", "quota"): 16, ("acme2", "quota"): 21}
    assert {key[-1] for key in site.used()} == {"quota", "burst", "models"}
    (standing,) = site.usage(org="acme")["allowances"]
    assert {**standing, "reset": 0} == {
        "key": {"org": "acme"}, "limit": "quota", "rate": "10/month", "credit": 10, "quota": 20,
        "used": 16, "remaining": 4, "percent_used": 80, "reset": 0}
    assert site.usage(org="acme2")["allowances"][0]["rate"] == "unlimited"
    assert site.usage(ip="192.0.2.1")["allowances"][0]["used"] == 16
    assert "80%" in rateweir.command("usage", "org=acme").stdout
    assert rateweir.json("usage", "org=acme")["usage"] == site.rows(org="acme")

    rateweir.command("reset", "org=acme")
    site.ok("DELETE", "/v1/customers/acme")
    site.restart()
    assert site.used(org="acme") == of_acme and "no customer" in site.usage(org="acme")["warning"]
    rateweir.stop()
    assert not any(KEY.encode() in path.read_bytes()
                   for path in rateweir.directory.rglob("*") if path.is_file())


def test_bad_queries(rateweir):
    site = Billed(rateweir, PLANS + "  - {name: address, limit: 9/day}\n")
    for query, field in [("period=last", "period"), ("limit=100", "limit"), ("orgs=a", "orgs"),
                         ("limit=address", "limit"), ("org=", "org"), ("org=a&ORG=b", "ORG"),
                         ("page_size=0", "page_size"), ("page_size=1001", "page_size"),
                         ("page_size=x", "page_size"), ("cursor=abcd", "cursor"), ("ip=a", "ip"),
                         ("org=%zz", "query"), ("org=%ff", "org")]:
        response = site.call("GET", f"/v1/usage?{query}")
        assert response.status in (400, 409) and response.json["field"] == field, response.body


def test_nothing_is_recorded_unless_the_policy_bills(rateweir):
    rules = "requests: [{name: quota, key: [user], limit: 9/month%s}]"
    assert "recorded" not in rateweir.command("check", rateweir.write(rules % "")).stdout
    rateweir.start()
    assert "meter: true" in rateweir.command("usage", check=False).stderr
    assert "9 of 9" in rateweir.command("usage", "user=ann").stdout
    assert "meter" not in rateweir.status() and not (rateweir.state_dir / "meter.db").exists()
    for setting, period in [("true", "month"), ("day", "day")]:
        policy = rateweir.write(rules % f", meter: {setting}")
        assert f"recorded by the {period}" in rateweir.command("check", policy).stdout


def test_the_previous_period(rateweir):
    calendar = Calendar(rateweir, "2031-03-31T12:00:00")
    site = Billed(rateweir, TOKENS + "  - {name: daily, key: [org], limit: 99/day}\n")
    site.sign_up("acme", "free", KEY)
    site.sign_up("hooli", "enterprise", OTHER_KEY, month_starts_on=15)
    site.ask(api_key=KEY, tokens=10)
    site.ask(api_key=OTHER_KEY, tokens=20)
    calendar.set("2031-03-31T23:59:58")
    late = site.ask(api_key=KEY, tokens=10)
    calendar.set("2031-04-01T00:00:05")
    assert settle(site, late, tokens=500)
    site.ask(api_key=KEY, tokens=3)
    assert site.used(limit="tokens") == {("acme", "tokens"): 3, ("hooli", "tokens"): 20}
    assert site.rows(limit="tokens", period="previous") == [
        {"key": {"org": "acme"}, "limit": "tokens", "used": 510,
         "period_start": "2031-03-01T00:00:00Z", "period_end": "2031-04-01T00:00:00Z"}]
    assert site.used(limit="daily", period="previous") == {("acme", "daily"): 2,
                                                           ("hooli", "daily"): 1}
    calendar.set("2031-04-30T23:00:00")
    site.ask(api_key=KEY, tokens=1)
    assert site.used(limit="tokens", period="previous") == {("acme", "tokens"): 510,
                                                            ("hooli", "tokens"): 20}
    assert site.used(limit="daily", period="previous") == {}
    calendar.set("2031-05-01T00:00:05")
    assert site.used(org="acme", limit="tokens", period="previous") == {("acme", "tokens"): 4}


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_allowance_shows_what_was_used_past_its_quota(fleet, is_shared):
    (site,) = members(fleet, fleet.one() if is_shared else None, 1, TOKENS)
    site.sign_up("acme", "free", KEY)
    for _ in range(2):
        assert settle(site, site.ask(api_key=KEY, tokens=1), tokens=6000)
    (standing,) = site.usage(org="acme", limit="tokens")["allowances"]
    assert (standing["used"], standing["remaining"], standing["percent_used"]) == (12000, 0, 100)


@pytest.mark.parametrize("deployment", ["alone", "redis", "cluster"])
def test_settled_costs_and_refunds_agree_with_a_ledger(fleet, deployment):
    store = {"alone": lambda: None, "redis": fleet.one,
             "cluster": lambda: fleet.cluster()[0]}[deployment]()
    sites = members(fleet, store, 2 if store else 1, TOKENS)
    sites[0].sign_up("acme", "free", KEY)
    sites[0].sign_up("hooli", "enterprise", OTHER_KEY)
    wait_until(lambda: sites[-1].tier(api_key=OTHER_KEY) == "enterprise", "the customers")
    chance, expected = random.Random(7), collections.Counter()
    for _ in range(60):
        org, key = chance.choice([("acme", KEY), ("hooli", OTHER_KEY)])
        path, tokens = chance.choice(["/", "/", "/", "/export"]), chance.randrange(500)
        decision = chance.choice(sites).ask(api_key=key, path=path, tokens=tokens)
        status = chance.choice([None, 200, 200, 503])
        if not decision["allowed"]:
            continue
        if status:
            tokens = chance.randrange(900)
            assert settle(chance.choice(sites), decision, status=status, tokens=tokens)
            assert not settle(chance.choice(sites), decision, status=503, tokens=1)
        expected[org, "tokens"] += tokens
        expected[org, "trial"] += tokens
        expected[org, "quota"] += 0 if status == 503 else 50 if path == "/export" else 1
    assert sites[0].ask(api_key=OTHER_KEY, cost=0)["rule"] == "open"
    for site in sites:
        await_used(site, dict(expected))


def test_pages_and_a_spreadsheet(rateweir):
    site = Billed(rateweir, OPEN)
    odd = ["=cmd()|'/c'", "+1", "-1", "@a", 'a,"b', "zoë"]
    names = [f"user{i}" for i in range(1200)] + odd
    site.decisions({"user": name} for name in names + ["a\x1fb", b"\xff", "x" * 200])
    for size in (7, 1000):
        listed = [row["key"]["user"] for row in site.rows(page_size=size)]
        assert len(listed) == len(names) + 3 and listed == sorted(listed)
        assert [name for name in listed if not name.startswith("sha256:")] == sorted(names)
    assert site.used(user="a\x1fb") == {
        ("sha256:" + hashlib.sha256(b"a\x1fb").hexdigest(), "calls"): 1}
    rows = list(csv.DictReader(io.StringIO(rateweir.command("usage", "--csv").stdout)))
    assert len(rows) == len(names) + 3 and {row["used"] for row in rows} == {"1"}
    assert {"'=cmd()|'/c'", "'+1", "'-1", "'@a", 'a,"b', "zoë"} < {row["name"] for row in rows}


def test_a_crash_keeps_what_was_read_and_a_damaged_file_is_reported(rateweir):
    site = Billed(rateweir, OPEN)
    site.allowed(5, user="ann")
    assert site.used() == {("ann", "calls"): 5}
    site.restart(signal.SIGKILL)
    site.allowed(2, user="ann")
    assert site.used() == {("ann", "calls"): 7}
    rateweir.stop()
    (rateweir.state_dir / "meter.db").write_bytes(b"damaged" * 1000)
    rateweir.start()
    assert "meter.db was damaged" in site.usage()["warning"]
    assert "meter.db was damaged" in rateweir.status()["store"]["problems"][0]


def test_a_newer_file_is_left_alone(rateweir):
    site = Billed(rateweir, OPEN)
    site.ask(user="ann")
    rateweir.stop()
    with contextlib.closing(sqlite3.connect(rateweir.state_dir / "meter.db")) as database:
        database.execute("PRAGMA user_version = 2")
    rateweir.start()
    response = site.call("GET", "/v1/usage")
    assert response.status == 503 and "newer Rateweir" in response.json["error"]


def test_invented_names_crowd_no_listed_customer_out(rateweir):
    site = Billed(rateweir, OPEN + "memory: {requests: 16KiB}")
    site.put("ann", tier="free")
    for batch in range(12):
        site.decisions({"user": f"{'x' * 100}{batch}-{i}"} for i in range(100))
        site.usage(page_size=1)
    site.allowed(3, user="ann")
    used, dropped = site.used(), rateweir.status()["meter"]["dropped"]
    assert used["ann", "calls"] == 3 and dropped > 0 and sum(used.values()) + dropped == 1203
    assert "not recorded" in site.usage()["warning"] and "not recorded" in rateweir.log()


def test_changes_reach_the_fleet_and_a_credit_counts_once(fleet):
    store = fleet.one()
    a, b = members(fleet, store, 2, PLANS)
    a.sign_up("acme", "free", KEY, month_starts_on=31, limits={"quota": "20/month"})
    a.ok("PUT", "/v1/bans/192.0.2.1")
    wait_until(lambda: b.ask(ip="192.0.2.1")["rule"] == "ban" and b.quota(api_key=KEY) == 20, "b")
    assert a.allowed(15, api_key=KEY) + b.allowed(15, api_key=KEY) == 20
    assert a.ask(api_key=KEY)["reset"] == pytest.approx(b.ask(api_key=KEY)["reset"], abs=30)

    store.freeze()
    assert not any(site.credit("acme", 5, "pay-1").json["repeated"] for site in (a, b))
    store.thaw()
    b.credit("acme", 1, "pay-2")
    wait_until(lambda: a.quota(api_key=KEY) == 26, "both credits")
    (c,) = members(fleet, store, 1, PLANS)
    wait_until(lambda: c.quota(api_key=KEY) == 26, "a newcomer")
    assert c.credit("acme", 5, "pay-1").json["repeated"]
    assert sum(site.allowed(4, api_key=KEY) for site in (a, b, c)) == 6
    store("FLUSHALL")
    (d,) = members(fleet, store, 1, PLANS)
    wait_until(lambda: d.quota(api_key=KEY) == 26, "the account to be put back")
    wait_until(lambda: d.ask(api_key=KEY, cost=0)["remaining"] == 0, "its usage to be put back")
    c.ok("DELETE", f"/v1/customers/{KEY}")
    wait_until(lambda: a.tier(api_key=KEY) == "anonymous", "the key's end")
    await_used(b, {("acme", "quota"): 26})


def test_a_fleets_usage_outlasts_daemons_and_redis(fleet):
    store = fleet.one()
    a, b, leaving = members(fleet, store, 3, OPEN)
    names = [f"user{i}" for i in range(600)]
    for site in (a, b):
        site.decisions({"user": name} for name in names)
    expected = {(name, "calls"): 2 for name in names}
    leaving.usage()
    leaving.allowed(4, user="ann")
    leaving.rateweir.stop()
    await_used(a, {**expected, ("ann", "calls"): 4})

    store.kill()
    response = a.call("GET", "/v1/usage")
    assert response.status == 503 and response.headers["retry-after"]
    b.allowed(3, user="bob")
    b.restart()
    leaving.rateweir.start()
    store.start()
    expected.update({("ann", "calls"): 4, ("bob", "calls"): 3})
    await_used(a, expected)

    store("FLUSHALL")
    assert b.used() == expected


@pytest.mark.parametrize("deployment", ["alone", "redis"])
def test_every_request_is_invoiced_once_through_restarts(fleet, deployment):
    (site,) = members(fleet, fleet.one() if deployment == "redis" else None, 1, OPEN)
    client = Http(site.http_port)
    with Steady(lambda: client.check("user=ann").status) as load:
        for _ in range(2):
            load.await_more()
            site.usage()
            take_over(site.rateweir)
        site.rateweir.write("alow: []")
        assert launch(site.rateweir, "--take-over").wait(30) != 0
        load.await_more()
    assert site.used() == {("ann", "calls"): load.results[200]}
    assert site.rateweir.status()["store"]["problems"] == []
    assert not list(site.rateweir.state_dir.glob("*.spool"))
