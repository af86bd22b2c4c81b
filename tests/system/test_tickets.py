"""Costs, refunds and requests in flight, through the listeners, alone and in a fleet."""

import contextlib
import json
import signal
import socket
import struct

import pytest
import redis

from fleets import Member, fleet_fixture, together  # noqa: F401
from harness import ROOT, wait_until
from wire import Http, http_request

RULES = """
    requests:
      - {name: tokens, match: {path: /chat}, key: [org], limit: 10000/h, cost: tokens}
      - {name: login, match: {path: /login}, limit: 5/h, count: {status: [401, 403]},
         block: 2h, ban: {after: 3, for: 1h}}
      - {name: exports, match: {path: /export}, key: [org], in_flight: 3, lease: 1h}
      - {name: brief, match: {path: /brief}, key: [org], in_flight: 3, lease: 2s}
      - {name: all-exports, match: {path: /export}, key: [], in_flight: 100, lease: 1h}
      - {name: quota, match: {path: [/export, /read]}, key: [org], limit: 200/3000day,
         cost: [{match: {path: /export}, cost: 50}], count: {not: {status: 5xx}}}
      - {name: burst, match: {path: [/export, /read]}, key: [org], limit: {rate: 1/day, burst: 10}}
"""


class Alone(Member):
    def policy_of(self, store, rules):
        return "".join(line for line in super().policy_of(store, rules).splitlines(True)
                       if not line.startswith("store:"))


@pytest.fixture(params=["memory", "redis", "cluster"])
def daemons(request, fleet):
    """Three that share their usage. In memory, they are the same one."""
    if request.param == "memory":
        return [fleet.enter_context(Alone(fleet.directory, None, RULES)).start()] * 3
    return fleet.members(3, fleet.one() if request.param == "redis" else fleet.cluster()[0], RULES)


def post(member, **body):
    with contextlib.closing(Http(member.http_port)) as http:
        return http.ask("/v1/settle", method="POST", body=json.dumps(body))


def settle(member, decision, **outcome):
    return post(member, ticket=decision["ticket"], **outcome).json["settled"]


def tickets_of(member, count, **attributes):
    """Checks all at once."""
    pipeline = member.resp.pipeline(transaction=False)
    for _ in range(count):
        pipeline.execute_command("RW.CHECK", *sum(attributes.items(), ()))
    return [reply[7] for reply in pipeline.execute() if reply[0] == 0]


def left(member, *attributes):
    return {limit["name"]: limit["remaining"]
            for limit in member.json("explain", *attributes)["requests"]}


def test_the_real_cost_counts_even_past_the_limit(daemons):
    one, other, third = daemons
    for _ in range(2):
        assert settle(other, one.ask(path="/chat", org="a"), status=200, tokens=6000)
    denied = third.ask(path="/chat", org="a")
    assert not denied["allowed"] and "ticket" not in denied and 3500 < denied["retry_after"] <= 3600
    assert not third.ask(path="/chat", org="a", cost=0)["allowed"]
    assert other.status()["requests"][0]["charged_late"] == 2 * 5999

    estimated = one.ask(path="/chat", org="b", tokens=4000)
    assert estimated["remaining"] == 6000 and settle(other, estimated, cost=100)
    assert third.left(path="/chat", org="b") == 9900


def test_a_ticket_is_settled_once_and_cannot_be_forged(daemons):
    one, other, third = daemons
    decision = one.ask(path="/chat", org="a", tokens=100)
    ticket = decision["ticket"]
    for at in range(len(ticket)):
        forged = ticket[:at] + ("A" if ticket[at] != "A" else "B") + ticket[at + 1:]
        assert post(other, ticket=forged, tokens=0).status == 400
    for bad, cause in (({"status": 7}, "status"), ({"tokens": -1}, "tokens"),
                       ({"ticket": None}, "ticket is missing")):
        assert cause in post(other, **{"ticket": ticket, **bad}).json["error"]
    assert [settle(each, decision, tokens=tokens)
            for each, tokens in ((other, 300), (other, 0), (third, 900))] == [True, False, False]
    assert one.left(path="/chat", org="a") == 9700
    assert one.resp.execute_command("RW.SETTLE", ticket, "tokens", 0) == 0
    with pytest.raises(redis.ResponseError, match="not one that"):
        one.resp.execute_command("RW.SETTLE", "nonsense")


def test_only_failed_logins_count_block_and_ban(daemons):
    one, other, _ = daemons
    crowd = tickets_of(one, 60, path="/login", ip="192.0.2.1")
    assert len(crowd) == 5 and one.ask(path="/login", ip="192.0.2.1")["retry_after"] == 1
    for ticket in crowd:
        assert other.resp.execute_command("RW.SETTLE", ticket, "status", 200) == 1
    for _ in range(60):
        assert settle(other, one.ask(path="/login", ip="192.0.2.1"), status=302)
    assert one.banned() == set()

    guesses = sum(together(daemons, lambda each: tickets_of(each, 20, path="/login",
                                                            ip="192.0.2.2")), [])
    assert len(guesses) == 5
    for ticket in guesses:
        other.resp.execute_command("RW.SETTLE", ticket, "status", 401)
    waits = [one.ask(path="/login", ip="192.0.2.2")["retry_after"] for _ in range(3)]
    assert min(waits) > 7000 and one.banned() == {"192.0.2.2"}
    one.command("reset", "ip=192.0.2.2")
    assert one.ask(path="/login", ip="192.0.2.2")["allowed"]


def test_an_export_takes_a_slot_50_of_the_quota_and_1_of_the_burst(daemons):
    one, other, third = daemons
    running = [each.ask(path="/export", org="a") for each in daemons]
    denied = one.ask(path="/export", org="a")
    assert (denied["rule"], denied["retry_after"]) == ("exports", 1)
    assert left(one, "path=/export", "org=a") == {
        "exports": 0, "all-exports": 97, "quota": 50, "burst": 7}
    assert settle(other, running[0], status=503) and settle(third, running[1], status=200)
    assert left(one, "path=/export", "org=a") == {
        "exports": 2, "all-exports": 99, "quota": 100, "burst": 7}
    with contextlib.closing(Http(one.http_port)) as http:
        reply = http.check("path=/export&org=a")
    assert [item.split(";t=")[0] for item in reply.headers["ratelimit"].split(", ")] == [
        '"exports";r=1', '"quota";r=50']
    assert reply.headers["ratelimit-policy"].startswith(
        '"exports";q=3;qu="concurrent-requests", "quota";q=200;w=')


def test_a_ticket_outlasts_a_restart_and_a_reload(daemons):
    one = daemons[0]
    running = [one.ask(path="/export", org="a") for _ in range(3)]
    assert settle(one, running[0])
    one.stop()
    one.start()
    one.command("reload")
    assert [settle(one, each) for each in running] == [False, True, True]
    assert left(one, "path=/export", "org=a")["exports"] == 3


@pytest.mark.parametrize("algorithm", ["sliding-window", "sliding-log", "token-bucket"])
def test_a_restart_does_not_undo_what_another_daemon_has_settled(fleet, algorithm):
    one, other = fleet.members(2, fleet.one(), RULES + (
        f"      - {{name: more, key: [org], limit: 9/30day, algorithm: {algorithm},"
        " count: {status: 200}}"))
    running = [one.ask(path="/export", org="a") for _ in range(3)]
    assert all(settle(other, each, status=500) for each in running)
    assert "ticket" in other.ask(path="/export", org="a")
    one.stop()
    one.start().await_well()
    assert left(one, "path=/export", "org=a") == {
        "exports": 2, "all-exports": 99, "quota": 150, "burst": 6, "more": 8}


def test_never_four_in_flight_and_every_slot_comes_back(fleet):
    members = fleet.members(3, fleet.one(), RULES)
    running, most = [], []

    def work(member):
        for _ in range(150):
            tickets = tickets_of(member, 2, path="/export", org="a")
            running.extend(tickets)
            for ticket in tickets:
                most.append(len(running))
                running.remove(ticket)
                assert members[len(most) % 3].resp.execute_command(
                    "RW.SETTLE", ticket, "status", 500) == 1

    for member in members:
        member.reload(member.policy.read_text().replace("burst: 10", "burst: 10000"))
    together(members, work)
    assert len(most) > 100 and max(most) <= 3
    assert left(members[0], "path=/export", "org=a")["exports"] == 3

    orphans = tickets_of(members[0], 4, path="/brief", org="a")
    members[0].stop(signal.SIGKILL)
    assert len(orphans) == 3 and members[1].resp.execute_command("RW.SETTLE", orphans[0]) == 1
    wait_until(lambda: members[2].left(path="/brief", org="a") == 3, "the leases' end")


def test_tickets_are_settled_through_an_outage(fleet):
    server = fleet.one("appendonly yes", "appendfsync always")
    one, other = fleet.members(2, server, RULES)
    before = [one.ask(path="/export", org="a"), one.ask(path="/chat", org="a")]
    server.kill()
    one.await_degraded()
    other.await_degraded()
    assert post(other, ticket=before[0]["ticket"]).status == 503
    assert settle(one, before[0], status=500) and settle(one, before[1], tokens=700)
    assert not settle(one, before[1], tokens=700)
    for _ in range(6):
        assert settle(one, one.ask(path="/export", org="a"), status=500)
    assert settle(one, one.ask(path="/chat", org="a"), tokens=300)
    server.start()
    one.await_well()
    other.await_well()
    assert left(other, "path=/export", "org=a") == {
        "exports": 3, "all-exports": 100, "quota": 200, "burst": 3}
    assert other.left(path="/chat", org="a") == 9000
    assert not settle(other, before[1], tokens=700)
    assert all(server("TTL", key) > 0 for key in server("KEYS", "*:tickets"))


def test_what_spans_an_outage_is_settled_once_on_any_daemon(fleet):
    server = fleet.one("appendonly yes", "appendfsync always")
    one, other = fleet.members(2, server, RULES)
    before = one.ask(path="/chat", org="a")
    wait_until(lambda: len(server("KEYS", "*:tickets")) == 256, "every signing key")
    keys = server("KEYS", "*:tickets")
    assert all(server("PERSIST", key) for key in keys) and settle(other, before, tokens=700)
    wait_until(lambda: all(server("TTL", key) > 0 for key in keys), "the other to ask for them")
    for member in (one, other):
        member.reload(member.policy.read_text().replace("burst: 10", "burst: 10000"))
        member.left(path="/chat", org="a")
    server.kill()
    one.await_degraded()
    other.await_degraded()
    assert not settle(other, before, tokens=700)
    assert settle(other, one.ask(path="/chat", org="b"), tokens=300)
    assert all(settle(other, one.ask(path="/export", org="org0"), status=500) for _ in range(2))
    running = [one.ask(path="/export", org=f"org{i // 3}") for i in range(2, 30)]
    server.start()
    one.await_well()
    other.await_well()
    assert [one.left(path="/chat", org=org) for org in "ab"] == [9300, 9700]
    assert all(settle(other, each, status=500) for each in running)
    assert left(one, "path=/export", "org=org0") == {
        "exports": 3, "all-exports": 100, "quota": 200, "burst": 9997}


@pytest.mark.parametrize("restarts", [1, 2])
def test_tickets_and_refunds_outlast_a_stop_during_an_outage(fleet, restarts):
    server = fleet.one("appendonly yes", "appendfsync always")
    one, other = fleet.members(2, server, RULES)
    refunded, running = (one.ask(path="/export", org="a") for _ in range(2))
    chat = one.ask(path="/chat", org="a", tokens=100)
    server.kill()
    one.await_degraded()
    local = one.ask(path="/export", org="a")
    assert settle(one, refunded, status=500) and settle(one, chat, tokens=700)
    for _ in range(restarts):
        assert one.stop() == 0
        one.start().await_degraded()
    assert not settle(one, refunded, status=500) and not settle(one, chat, tokens=700)
    assert settle(one, running, status=200) and settle(one, local, status=500)
    server.start()
    one.await_well()
    other.await_well()
    assert left(other, "path=/export", "org=a") == {
        "exports": 3, "all-exports": 100, "quota": 150, "burst": 7}
    assert other.left(path="/chat", org="a") == 9300


@pytest.mark.parametrize("limit", [
    *(f"limit: 100/3000day, count: {{status: 2xx}}, algorithm: {algorithm}"
      for algorithm in ("sliding-window", "sliding-log", "sliding-counter", "fixed-window",
                        "token-bucket")),
    "in_flight: 100"])
@pytest.mark.parametrize("loss", ["none", "empty", "snapshot", "empty, and a stop"])
def test_a_refund_during_an_outage_counts_once_whatever_redis_loses(fleet, limit, loss):
    server = fleet.one()
    one, other = fleet.members(2, server, f"requests: [{{name: plan, key: [org], {limit}}}]")
    tickets = []
    for count in range(1, 11):
        tickets.append(one.ask(org="a"))
        if (loss, count) in (("snapshot", 5), ("none", 10)):
            server("SAVE")
    server.kill()
    one.await_degraded()
    assert all(settle(one, each, status=500) for each in tickets[1:8:3])
    assert one.ask(org="a")["remaining"] == 92
    if "stop" in loss:
        assert one.stop() == 0
        one.start().await_degraded()
    server.start()
    one.await_well()
    other.await_well()
    wait_until(lambda: len(server("KEYS", "*:tickets")) >= 256, "every signing key")
    assert settle(other, tickets[-1], status=500)
    assert other.left(org="a") == 93


def test_slots_that_are_restored_to_redis_can_be_freed(fleet):
    server = fleet.one()
    daemon = fleet.member(server, "requests: [{name: slots, key: [org], in_flight: 3, lease: 1h}]")
    running = [daemon.ask(org=org) for org in range(20)]
    server.kill()
    daemon.await_degraded()
    server.start()
    daemon.await_well()
    assert [daemon.left(org=org) for org in range(20)] == [2] * 20
    assert all(settle(daemon, each) for each in running)
    assert [daemon.left(org=org) for org in range(20)] == [3] * 20


def test_a_reset_on_trial_lifts_the_block_of_counted_requests(daemons):
    one = daemons[0]
    one.reload(one.policy.read_text().replace("5/h", "2/2h"), "--revert-after", "1h")
    for _ in range(2):
        assert settle(one, one.ask(path="/login", ip="192.0.2.1"), status=401)
    assert not one.ask(path="/login", ip="192.0.2.1")["allowed"]
    one.command("reset", "ip=192.0.2.1")
    assert one.ask(path="/login", ip="192.0.2.1")["allowed"]


def test_a_proxy_gets_the_ticket_and_a_held_reply_keeps_it(fleet):
    daemon = fleet.enter_context(Alone(fleet.directory, None, """
        attributes: {tokens: {header: X-Tokens}}
        requests:
          - {name: pace, key: [], algorithm: leaky-bucket, limit: {rate: 10/s, burst: 3}}
          - {name: tokens, key: [], limit: 4/h, cost: tokens}""")).start()
    with contextlib.closing(Http(daemon.http_port)) as http:
        http.send(http_request("/v1/auth", {"X-Tokens": "junk"}) * 3)
        replies = [http.response() for _ in range(3)]
    assert '"tokens";r=2' in replies[1].headers["ratelimit"]
    assert [post(daemon, ticket=reply.headers["rateweir-ticket"]).json["settled"]
            for reply in replies] == [True] * 3


def hang_up(http):
    http.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    http.close()


def test_a_slot_is_freed_if_its_ticket_cannot_be_delivered(fleet):
    server = fleet.one()
    daemon = fleet.member(server, """
        requests:
          - {name: pace, key: [org], algorithm: leaky-bucket, limit: {rate: 1/h, burst: 9}}
          - {name: slots, key: [org], in_flight: 3, lease: 1h}""")
    assert settle(daemon, daemon.ask(org="held"))
    held, waiting = Http(daemon.http_port), Http(daemon.http_port)
    held.send(http_request("/v1/check?org=held"))
    wait_until(lambda: left(daemon, "org=held")["slots"] == 2, "the held reply")
    hang_up(held)
    wait_until(lambda: left(daemon, "org=held") == {"pace": 7, "slots": 3}, "the slot")

    server.freeze()
    waiting.send(http_request("/v1/check?org=waiting"))
    daemon.status()
    hang_up(waiting)
    daemon.status()
    server.thaw()
    wait_until(lambda: left(daemon, "org=waiting") == {"pace": 8, "slots": 3}, "the slot")


@pytest.mark.parametrize("settings, cause", [
    ("limit: 1/s, in_flight: 3", "add a second limit"),
    ("in_flight: 3/s", "whole number"),
    ("limit: 1/s, lease: 5s", "a lease is for"),
    ("limit: 1/s, cost: path", "not an amount"),
    ("limit: 1/s, cost: [5, {match: {path: /a}, cost: 2}]", "never reached"),
    ("limit: 1/s, cost: [{match: {path: /a}}]", '"cost" is missing'),
    ("limit: 1/s, count: 401", "expected {status"),
    ("limit: 1/s, count: {status: 4011}", "from 100 to 599"),
    ("limit: 1/s, count: {status: 500, not: {status: 5xx}}", "no status is left"),
])
def test_what_cannot_be_meant_is_refused(rateweir, settings, cause):
    path = rateweir.write(f"requests: [{{name: a, {settings}}}]")
    assert cause in rateweir.command("check", path, check=False).stderr


def test_check_describes_the_llm_preset(rateweir):
    said = " ".join(rateweir.command("check", ROOT / "policy/llm.yaml").stdout.split())
    for words in ("4 in flight as free", "or after 10min", "costs its tokens",
                  "status other than 100-499"):
        assert words in said
