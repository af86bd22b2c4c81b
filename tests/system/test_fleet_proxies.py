"""HAProxy's and Envoy's protocols, each sent to two daemons that share a Redis."""

import spop
from fleets import fleet_fixture  # noqa: F401
from harness import free_port, wait_until
from test_grpc import OK, OVER_LIMIT, Client, Stream, descriptor, hits, messages  # noqa: F401
from test_spoe import Agent

RULES = """
    requests:
      - {name: exports, match: {path: /export}, in_flight: 2, lease: 1h}
      - {name: tokens, match: {user: a}, key: [user], limit: 10000/h}
"""


def two_ports(fleet, protocol):
    server, ports = fleet.one(), [free_port(), free_port()]
    for port in ports:
        member = fleet.unstarted_member(server, RULES)
        policy = member.policy.read_text().replace('{"http"', f'{{"{protocol}": {port}, "http"')
        member.start(policy).await_well()
    return ports


def test_haproxy_may_settle_at_another_daemon(fleet):
    first, second = (Agent(port).greet() for port in two_ports(fleet, "spoe"))
    first.send(b"".join(spop.notify(stream, "check", path="/export") for stream in (1, 2, 3))
               + spop.notify(4, "check", path="/free"))
    answers = dict(first.frame()[1:] for _ in range(4))
    assert [answers[stream]["status"] for stream in (1, 2, 3, 4)] == [200, 200, 429, 200]
    assert second.ask("settle", ticket=answers[1]["ticket"], status=200) == {}
    wait_until(lambda: first.ask(path="/export")["status"] == 200, "the slot")
    assert first.ask(path="/export")["status"] == 429


def test_envoy_settles_reports_and_overrides_across_daemons(fleet, messages):  # noqa: F811
    first, second = (Client(messages, port) for port in two_ports(fleet, "grpc"))
    streams = [Stream(first, "/export") for _ in range(3)]
    assert [stream.code for stream in streams] == [OK, OK, OVER_LIMIT]
    streams[0].client = second
    streams[0].end("200")
    wait_until(lambda: Stream(first, "/export").code == OK, "the slot")

    for client in (first, second):
        assert client.ask(descriptor(hits(0), user="a")).overall_code == OK
        client.ask(descriptor(hits(6000), user="a"))
    wait_until(lambda: first.ask(descriptor(hits(0), user="a")).overall_code == OVER_LIMIT,
               "the second report")

    own = descriptor({"limit": {"requests_per_unit": 3, "unit": "HOUR"}}, user="a")
    assert [client.ask(own).overall_code for client in (first, second) * 2] == [
        OK, OK, OK, OVER_LIMIT]
