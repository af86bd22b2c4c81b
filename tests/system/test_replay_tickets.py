"""replay settles each request with what its line says of its end."""

import json
import random
import time

import pytest

from deciding import T0, pattern, replay, replay_each, replay_report, trace

LOGIN = """requests: [{name: login, limit: 5/min, count: {status: [401, 403]},
                       ban: {after: 3, for: 1h}}]"""
SLOTS = "requests: [{name: exports, in_flight: %d}]"


def stamp(second, form="%d/%b/%Y:%H:%M:%S"):
    return time.strftime(form, time.gmtime(T0 + second))


def common(address, status, second=0, tail=""):
    return f'{address} - - [{stamp(second)} +0000] "GET / HTTP/1.1" {status} 600 "-" "a"{tail}\n'


def test_only_the_counted_statuses_earn_a_ban(rateweir):
    text = common("192.0.2.1", 200) * 60 + common("192.0.2.2", 401) * 60
    login, ban = replay_report(rateweir, LOGIN, text)["rules"]
    assert login["refused_from"] == [{"client": "ip=192.0.2.2", "refused": 3}]
    assert (login["bans"], login["rates"]["median"], ban["refused"]) == (1, 0, 52)


def test_a_line_without_a_status_keeps_its_charge(rateweir):
    text = trace({"ip": "192.0.2.1", "status": status} for status in [0, None, "-", 999, 0, 0])
    assert pattern(replay_each(rateweir, LOGIN, text)) == "+++++-"
    assert "uses status, but no" in replay(rateweir, LOGIN, trace([{"ip": "192.0.2.1"}])).stderr


def test_a_recorded_cost_is_known_only_at_the_end(rateweir):
    policy = "requests: [{name: tokens, key: org, limit: 10000/h, cost: tokens}]"
    text = trace([{"org": "acme", "tokens": 6000}] * 3)
    decisions = replay_each(rateweir, policy, text)
    assert pattern(decisions) == "++-" and "ticket" not in decisions[0]

    done = replay(rateweir, policy, text + trace([{"org": "acme", "tokens": -1}]), "--json")
    assert json.loads(done.stdout)["rules"][0]["rates"]["peak"] == 18000
    assert "line 4: tokens is a cost" in done.stderr


def test_a_response_s_size_is_a_cost(rateweir):
    policy = "requests: [{name: volume, limit: 1000/h, cost: bytes}]"
    assert pattern(replay_each(rateweir, policy, common("192.0.2.1", 200) * 3)) == "++-"


def iso(milliseconds):
    return f"{stamp(milliseconds // 1000, '%Y-%m-%dT%H:%M:%S')}.{milliseconds % 1000:03}Z"


FORMS = {
    "trace": lambda start, length: json.dumps(
        {"time": iso(start), "ip": "192.0.2.1", "duration": length / 1000}),
    "nginx": lambda start, length:
        f'192.0.2.1 - - [{iso(start + length)}] "GET / HTTP/1.1" 200 5 "rt=9" rt={length / 1000}',
    "Caddy": lambda start, length: json.dumps(
        {"ts": T0 + (start + length) / 1000, "request": {"remote_ip": "192.0.2.1"},
         "duration": length / 1000}),
    "Traefik": lambda start, length: json.dumps(
        {"StartUTC": iso(start), "ClientAddr": "192.0.2.1:1", "Duration": length * 10**6}),
    "HAProxy": lambda start, length:
        f"192.0.2.1:1 [{stamp(start // 1000)}.{start % 1000:03}] a b/c "
        f'0/0/0/1/{length} 200 5 - - ---- 1/1 0/0 "GET / HTTP/1.1"',
    "Envoy": lambda start, length:
        f'[{iso(start)}] "GET / HTTP/2" 200 - 0 5 {length} 1 "192.0.2.1" "a" "b" "c" "d"',
    "balancer": lambda start, length: f"h2 {iso(start + length)} a 192.0.2.1:1 - 0.000 "
                                      f'{length / 1000} -1 200 200 1 5 "GET / HTTP/2.0" "a"',
}


@pytest.mark.parametrize("form", FORMS)
def test_requests_in_flight_agree_with_a_model(rateweir, form):
    draw = random.Random(form)
    requests = [(start, draw.randint(1, 9000)) for start in sorted(draw.sample(range(900000), 600))]
    ends, expected = [], ""
    for start, length in requests:
        fits = sum(end > start for end in ends) < 3
        ends += [start + length] * fits
        expected += "-+"[fits]
    assert 100 < expected.count("-") < 500

    lines = [FORMS[form](*request) for request in sorted(requests, key=sum)]
    assert pattern(replay_each(rateweir, SLOTS % 3, "\n".join(lines))) == expected


def test_a_second_s_short_requests_are_not_all_in_flight_together(rateweir):
    assert replay_report(rateweir, SLOTS % 3, common("192.0.2.1", 200, 0, " 3ms") * 100)[
        "refused"] == 0
    assert replay_report(rateweir, SLOTS % 3, common("192.0.2.1", 200, 0, " 3000ms") * 100)[
        "refused"] == 97
    assert "uses duration" in replay(rateweir, SLOTS % 3, common("192.0.2.1", 200)).stderr
