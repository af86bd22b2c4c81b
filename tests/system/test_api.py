"""The admin API on one daemon: customers, credits and bans."""

import contextlib
import hashlib
import json
import signal
from datetime import datetime, timezone

import pytest

from billing import KEY, OTHER_KEY, PLANS, SPECIFICATION, TOKEN, Billed, Calendar
from wire import Http, http_request

DIGEST = "sha256:" + hashlib.sha256(KEY.encode()).hexdigest()
MORE = PLANS + """\
  - {name: burst, key: [api_key], limit: {rate: 1000/s, burst: 1000}}
  - {name: region, match: {region: moon}, key: [], limit: 0/s}
"""


@pytest.fixture
def site(rateweir):
    return Billed(rateweir, MORE)


def test_the_api_needs_a_token_of_its_own(rateweir):
    (rateweir.directory / "token").write_text("for-proxies")
    for listen, words in [("api: 7384", "set listen.api_token_file"),
                          ("api: 7384, token_file: token", "set listen.api_token_file"),
                          ("api: 7384, token_file: token, api_token_file: token", "another")]:
        done = rateweir.command("check", rateweir.write(f"listen: {{{listen}}}"), check=False)
        assert done.returncode == 1 and words in done.stderr
    site = Billed(rateweir, token_file="token")
    for path, calls in SPECIFICATION["paths"].items():
        for method in calls.keys() - {"parameters"}:
            for offered in ("Bearer for-proxies", "", f"Bearer {TOKEN}x"):
                assert site.call(method.upper(), path, Authorization=offered).status == 401
    with contextlib.closing(Http(site.http_port)) as http:
        assert http.ask("/v1/check", {"Authorization": f"Bearer {TOKEN}"}).status == 401
        assert http.ask("/v1/customers", {"Authorization": "Bearer for-proxies"}).status == 404
    assert rateweir.status()["api"] == {"done": 0, "refused": 0, "unauthorized": 33, "failed": 0}


def test_a_customers_life(site):
    site.sign_up("acme", "free", KEY)
    site.put(OTHER_KEY, attributes={"org": "acme"})
    site.put("user=ann", attributes={"org": "acme"})
    assert site.allowed(6, api_key=KEY) + site.allowed(6, user="ann") == 10
    site.ok("PATCH", "/v1/customers/acme", {"tier": "pro"})
    assert site.ask(api_key=OTHER_KEY)["remaining"] == 89
    site.ok("PATCH", "/v1/customers/acme", {"limits": {"quota": "500/month"}})
    site.put("k_third", attributes={"org": "acme"})
    slow = {"rate": "1/h", "burst": 2}
    acme = site.ok("PATCH", "/v1/customers/acme", {"limits": {"burst": slow}})
    assert (acme["tier"], list(acme["limits"])) == ("pro", ["quota", "burst"])
    assert site.allowed(5, api_key="k_third") == 2
    assert site.ok("PUT", "/v1/customers/acme", acme) == acme
    site.ok("PATCH", "/v1/customers/acme", {"limits": {"burst": None}})
    assert site.quota(api_key=OTHER_KEY) == 500
    assert site.put("acme", tier="pro")["limits"] == {} and site.quota(api_key=OTHER_KEY) == 100

    member = site.ok("GET", f"/v1/customers/{KEY}")
    assert member == site.ok("GET", f"/v1/customers/api_key={DIGEST}") == {
        "id": DIGEST, "named_by": "api_key", "attributes": {"org": "acme"},
        "account": {"id": "acme", "tier": "pro", "tier_from": "command"}}
    assert len(site.ok("GET", "/v1/customers")["customers"]) == 5
    site.ok("DELETE", f"/v1/customers/{DIGEST}")
    assert (site.tier(api_key=KEY), site.tier(api_key=OTHER_KEY)) == ("anonymous", "pro")
    site.ok("DELETE", "/v1/customers/acme")
    assert site.tier(api_key=OTHER_KEY) == "anonymous"
    assert "anonymous" in site.ok("GET", "/v1/customers/user=ann")["warning"]
    for method in ("GET", "PATCH", "DELETE"):
        assert site.call(method, "/v1/customers/acme").status == 404


def test_an_accounts_attributes_go_to_its_members(site):
    site.sign_up("acme", "pro", KEY, attributes={"Region": " moon "})
    site.put(f"api_key={OTHER_KEY}", attributes={"org": "acme", "region": "earth"})
    assert site.ask(api_key=KEY, region="earth")["rule"] == "region"
    assert site.ask(api_key=OTHER_KEY)["allowed"]


def test_a_change_is_on_disk_when_it_returns_and_holds_no_key(site):
    site.sign_up("acme", "free", KEY, limits={"quota": "20/month"}, month_starts_on=9)
    site.credit("acme", 5, "pay-1")
    site.ok("PUT", "/v1/bans/192.0.2.1")
    before = site.ok("GET", "/v1/customers/acme")
    site.restart(signal.SIGKILL)
    assert site.ok("GET", "/v1/customers/acme") == before and site.quota(api_key=KEY) == 25
    assert site.credit("acme", 5, "pay-1").json["repeated"] and site.quota(api_key=KEY) == 25
    assert site.ask(ip="192.0.2.1")["rule"] == "ban" and site.ask(api_key=KEY)["allowed"]
    site.rateweir.stop()
    assert not any(KEY.encode() in path.read_bytes()
                   for path in site.rateweir.directory.rglob("*") if path.is_file())


BAD_CALLS = [
    ("PUT", "acme", '{"tier": ', "body"),
    ("PUT", "acme", f'{{"{KEY}" 1}}', "body"),
    ("PUT", "acme", "[]", "body"),
    ("PUT", "acme", '{"tier": "pro", "tier": "free"}', "body"),
    ("PUT", "acme", {"tier": "gold"}, "tier"),
    ("PUT", "acme", {"tier": 1}, "tier"),
    ("PUT", "acme", {"limits": {"quota": "1/month"}}, "tier"),
    ("PUT", "acme", {"tier": "pro", "plan": "x"}, "plan"),
    ("PUT", "acme", {"tier": "pro", "command": "reload"}, "command"),
    ("PUT", "acme?tier=pro", {"tier": "pro"}, "tier"),
    ("PUT", "a%0Ab", {"tier": "pro"}, "customer"),
    ("PUT", "a%00b", {"tier": "pro"}, "customer"),
    ("PUT", "%FF", {"tier": "pro"}, "customer"),
    ("PUT", "%2", {"tier": "pro"}, "customer"),
    ("PUT", "%20", {"tier": "pro"}, "customer"),
    ("PUT", "a" * 4097, {"tier": "pro"}, "customer"),
    ("PUT", "api_key=sha256:12", {"attributes": {"org": "acme"}}, "customer"),
    ("PUT", KEY, {"tier": "pro"}, "tier"),
    ("PUT", KEY, {"attributes": {"org": "acme"}, "limits": {"quota": "1/month"}}, "limits"),
    ("PUT", "api_key=k_new", {}, "attributes.org"),
    ("PATCH", "acme", {"tier": "pro", "month_starts_on": 32}, "month_starts_on"),
    ("PATCH", "acme", {"month_starts_on": 1.5}, "month_starts_on"),
    ("PATCH", "acme", {"tier": "pro", "limits": {"qouta": "1/month"}}, "limits.qouta"),
    ("PATCH", "acme", {"limits": {"quota": 5}}, "limits.quota"),
    ("PATCH", "acme", {"limits": {"quota": KEY}}, "limits.quota"),
    ("PATCH", "acme", {"limits": {"quota": "1Mbit/s"}}, "limits.quota"),
    ("PATCH", "acme", {"limits": {"burst": {"rate": "1/s", "burst": 0}}}, "limits.burst"),
    ("PATCH", "acme", {"limits": {"burst": {"rate": "1/s", "size": 2}}}, "limits.burst"),
    ("PATCH", "acme", {"attributes": {"colour": "red"}}, "attributes.colour"),
    ("PATCH", "acme", {"attributes": {"region": 5}}, "attributes.region"),
    ("PATCH", "acme", {"attributes": {"api_key": KEY}}, "attributes.api_key"),
    ("PATCH", "acme", {"attributes": {"user": "ann"}}, "attributes.user"),
    ("PATCH", "acme", {"attributes": {"org": "hooli"}}, "attributes.org"),
    ("PATCH", "acme", {"attributes": {"ip": "192.0.2.1"}}, "attributes.ip"),
    ("POST", "acme/credits", {"amount": 5}, "idempotency_key"),
    ("POST", "acme/credits", {"amount": 0, "idempotency_key": "a"}, "amount"),
    ("POST", "acme/credits", {"amount": -5, "idempotency_key": "a"}, "amount"),
    ("POST", "acme/credits", {"amount": 10**15, "idempotency_key": "a"}, "amount"),
    ("POST", "acme/credits", {"amount": 5, "idempotency_key": "a", "limit": "x"}, "limit"),
    ("POST", "acme/credits", {"amount": 5, "idempotency_key": "a", "limit": "burst"}, "limit"),
    ("POST", f"{KEY}/credits", {"amount": 5, "idempotency_key": "a"}, "customer"),
    ("POST", "nobody/credits", {"amount": 5, "idempotency_key": "a"}, "customer"),
    ("GET", OTHER_KEY, None, "customer"),
    ("DELETE", "acme?force=1", None, "force"),
]


def test_bad_input_names_its_field_and_changes_nothing(site):
    site.sign_up("acme", "free", KEY)
    before = site.ok("GET", "/v1/customers"), site.ok("GET", "/v1/customers/acme")
    for method, target, body, field in BAD_CALLS:
        response = site.call(method, f"/v1/customers/{target}", body)
        assert 400 <= response.status < 500, (target, body)
        assert response.json["field"] == field, (target, body, response.body)
        assert KEY.encode() not in response.body and OTHER_KEY.encode() not in response.body
    assert before == (site.ok("GET", "/v1/customers"), site.ok("GET", "/v1/customers/acme"))


def test_replies_keep_their_order_and_outlive_their_client(site):
    token = {"Authorization": f"Bearer {TOKEN}"}
    calls = [http_request("/v1/customers/acme", token, "PUT", json.dumps({"tier": "pro"})),
             http_request("/v1/customers/acme", token), http_request("/v1/nothing", token),
             http_request("/v1/customers/acme", token, "POST", "{}")]
    with contextlib.closing(Http(site.api_port)) as http:
        http.send("".join(calls))
        replies = [http.response() for _ in calls]
        http.send(calls[0].replace("acme", "gone"))
    assert [reply.status for reply in replies] == [200, 200, 404, 405]
    assert replies[3].headers["allow"] == "GET, PUT, PATCH, DELETE"
    site.put("other", tier="free")
    assert site.ok("GET", "/v1/customers/gone")["tier"] == "pro"


def test_a_credit_is_given_once_and_ends_with_the_period(rateweir):
    calendar = Calendar(rateweir, "2031-03-10T12:00:00")
    site = Billed(rateweir, MORE)
    site.sign_up("acme", "free", KEY)
    site.sign_up("hooli", "enterprise")
    assert site.allowed(12, api_key=KEY) == 10
    first, again = site.credit("acme", 5, "pay-1").json, site.credit("acme", 5, "pay-1").json
    assert (first["repeated"], first["expires_at"]) == (False, "2031-04-01T00:00:00Z")
    assert again == {**first, "repeated": True}
    assert site.credit("acme", 6, "pay-1").status == 409
    assert site.credit("hooli", 5, "pay-1", limit="quota").status == 409
    assert site.allowed(12, api_key=KEY) == 5
    site.credit("acme", 2, "pay-2")
    site.put("acme", tier="pro")
    assert site.quota(api_key=KEY) == 107
    calendar.set("2031-04-01T00:00:01")
    assert site.credit("acme", 5, "pay-1").json == again
    assert site.quota(api_key=KEY) == 100 and site.ok("GET", "/v1/customers/acme")["credits"] == []


@pytest.mark.parametrize("limit", ["3/h", "{rate: 3/h, burst: 3}", "3/h, algorithm: sliding-log",
                                   "0/month"])
def test_a_credit_under_other_algorithms(rateweir, limit):
    site = Billed(rateweir, "customers: {by: user, default_tier: free}\n"
                            f"requests: [{{name: plan, key: [user], limit: {limit}}}]")
    site.allowed(5, user="ann")
    assert site.credit("ann", 4, "pay-1").status == 200
    assert site.allowed(9, user="ann") == 4


def test_a_month_starts_on_the_accounts_own_day(rateweir):
    def next_reset():
        with contextlib.closing(Http(site.http_port)) as http:
            reset = int(http.check(f"api_key={KEY}").headers["x-ratelimit-reset"])
        return datetime.fromtimestamp(reset, timezone.utc).isoformat()[:16]

    calendar = Calendar(rateweir, "2032-01-10T12:00:00")
    site = Billed(rateweir, PLANS + "timezone: Europe/Berlin")
    site.sign_up("acme", "free", KEY)
    assert site.allowed(4, api_key=KEY) == 4
    site.put("acme", tier="free", month_starts_on=31)
    assert site.allowed(9, api_key=KEY) == 6 and next_reset() == "2032-01-30T23:00"
    for now, reset in [("2032-01-30T23:00:01", "2032-02-28T23:00"),
                       ("2032-02-28T23:00:01", "2032-03-30T22:00")]:
        calendar.set(now)
        assert site.allowed(12, api_key=KEY) == 10 and next_reset() == reset


def test_a_trial_counts_on_from_an_accounts_own_month(site):
    site.sign_up("acme", "free", KEY, month_starts_on=15)
    assert site.allowed(7, api_key=KEY) == 7
    site.reload(MORE.replace("10/month", "12/month"), "--revert-after", "1min")
    assert site.allowed(9, api_key=KEY) == 5


def test_bans(rateweir):
    site = Billed(rateweir, "allow: [203.0.113.9]")
    ban = site.ok("PUT", "/v1/bans/192.0.2.0/24", {"for": "10min", "owner": "billing"})
    assert (ban["prefix"], ban["reason"]) == ("192.0.2.0/24", "billing")
    assert site.ok("PUT", "/v1/bans/2001:db8::1", {"for": "forever"})["expires_in"] is None
    assert site.ok("GET", "/v1/bans/192.0.2.7")["prefix"] == "192.0.2.0/24"
    assert site.ask(ip="192.0.2.7")["rule"] == "ban"
    assert len(site.ok("GET", "/v1/bans")["bans"]) == 2
    for method, target, body, status, field in [
            ("PUT", "192.0.2.256", None, 400, "address"),
            ("PUT", "198.51.100.1", {"for": "soon"}, 400, "for"),
            ("PUT", "198.51.100.1", {"for": 60}, 400, "for"),
            ("PUT", "198.51.100.1", {"owner": "a b"}, 400, "owner"),
            ("PUT", "203.0.113.9", None, 409, "address"),
            ("GET", "198.51.100.1", None, 404, "address"),
            ("DELETE", "192.0.2.0%2F24?owner=other", None, 404, "address")]:
        response = site.call(method, f"/v1/bans/{target}", body)
        assert (response.status, response.json["field"]) == (status, field), response.body
    site.ok("DELETE", "/v1/bans/192.0.2.0%2F24")
    assert site.ask(ip="192.0.2.7")["allowed"]


def test_each_call_has_its_command(site):
    def say(*arguments):
        return site.rateweir.command(*arguments).stdout

    say("customer", "set", "acme", "tier=free", "month_starts_on=15", "region=earth")
    say("customer", "set", KEY, "org=acme")
    say("customer", "set", "user=acme", "org=acme")
    say("customer", "set", "acme", "limits.quota=50/month", "limits.burst=9/s, burst 70", "region=")
    assert say("credit", "acme", "1k", "--key", "pay-1").startswith("Gave acme 1,000 more of quota")
    assert say("credit", "acme", "1k", "--key", "pay-1").startswith("Had already")
    assert site.rateweir.json("customer", "get", "acme") == site.ok("GET", "/v1/customers/acme")
    shown = say("customer", "get", "acme")
    assert "quota=50/month burst=9/s, burst 70" in shown and "day 15" in shown
    assert "earth" not in shown and site.quota(user="acme") == 70
    assert [line.split()[:3] for line in say("customer", "list").splitlines()[1:]] == [
        ["acme", "org", "free"], ["acme", "user", "free"], [DIGEST, "api_key", "free"]]
    assert "1,050/month" in say("explain", f"api_key={KEY}").replace("1050", "1,050")
    assert say("customer", "delete", KEY) == f"Deleted api_key={DIGEST}.\n"
    assert "changed by command: 2" in say("status")
