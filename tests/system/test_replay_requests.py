"""replay of traces and access logs."""

import json
import lzma
import time

import pytest

from deciding import T0, pattern, replay, replay_each, replay_report, trace

BY_USER = "requests: [{name: plan, key: user, limit: 2/min}]"
BY_ADDRESS = "requests: [{name: site, limit: 5/min}]"
# Refuses everything that it matches, and so names what it has read.
READER = """
    trusted_proxies: 10.0.0.0/8
    attributes: {agent: {header: User-Agent}}
    requests: [{name: a, key: [%s], limit: 0/s}]
"""


def log_line(address, second, path="/"):
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(T0 + second))
    return f'{address} - - [{stamp}] "GET {path} HTTP/1.1" 200 5 "-" "curl/8"\n'


def test_a_trace_is_decided_in_its_own_time(rateweir):
    policy = "requests: [{name: plan, key: user, limit: {rate: 2/s, burst: 10}}]"
    decisions = replay_each(rateweir, policy,
                            trace({"time": T0 + i / 10, "user": "a"} for i in range(15)))
    assert pattern(decisions) == "+" * 12 + "---"
    assert decisions[12] == {"allowed": False, "rule": "plan", "limit": 10, "remaining": 0,
                             "reset": 4.8, "retry_after": 0.3, "delay": 0}


@pytest.mark.parametrize("second", [
    '{"time":1800000010.5,"user":"7","cost":2}',
    '\ufeff\r\n# note\r\n  {"Time": "1800000010.500", "USER": 7, "Cost": "2", "x": [{}]},\r\n\r\n',
    '{"time":"2027-01-15T09:00:10.5+01:00","user":7.0,"cost":2.0,"tier":null}',
    '// from Date.now()\n{"time":1800000010500,"user":"7","cost":2}',
    '{"time":1800000010500000000,"user":"\\u0037","cost":2}',
    '{"time":"2027-01-15 08:00:10.500Z","user":" 7","cost":2}',
])
def test_a_trace_line_as_programs_write_it(rateweir, second):
    decisions = replay_each(rateweir, BY_USER, trace([{"user": "7"}]) + second)
    assert [decision["retry_after"] for decision in decisions] == [None, 49.5]


@pytest.mark.parametrize("line, cause", [
    ('{"user":"a"}', 'no "time"'),
    ('{"time":20270115080000}', "seconds since 1970"),
    ('{"time":"2027-02-30T00:00:00Z"}', '"time" must be'),
    ('{"time":1800000000,"cost":-1}', "cost must be"),
    ('{"time":1800000000,"cost":1.5}', "cost must be"),
    ('{"time":1800000000,"user":["a"]}', "string or a number"),
    ('{"time":1800000000,"tier":"gold"}', "unknown tier"),
    ('{"time":1800000000,', "not one whole JSON object"),
    ('[{"time":1800000000}]', "jq -c"),
    ("\x1b[2Jgarbage", "\\x1b[2Jgarbage"),
    pytest.param("x" * 3000000, "longer than 1 MiB", id="long"),
    ('- - - [15/Jan/2027:08:00:00 +0000] "GET / HTTP/1.1"', "no IP address"),
    ('192.0.2.1 - - [15/Jan/2027:08:00:00 +0000] "GET /cut', "no request in quotes"),
])
def test_unreadable_lines_are_counted_and_the_first_is_shown(rateweir, line, cause):
    good = trace([{"user": "a"}])
    done = replay(rateweir, BY_USER, f"{good}{line}\n{good}nonsense\n", "--json")
    report = json.loads(done.stdout)
    assert (report["total"], report["unreadable"], report["first_unreadable"]["line"]) == (2, 2, 2)
    assert cause in done.stderr


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_line_endings(rateweir, ending):
    text = log_line("192.0.2.1", 0).replace("\n", ending) * 7
    assert pattern(replay_each(rateweir, BY_ADDRESS, text)) == "+++++--"


def test_a_file_with_no_readable_line_fails(rateweir):
    assert replay(rateweir, BY_USER, "nonsense\n", check=False).returncode == 1
    (rateweir.directory / "log.xz").write_bytes(lzma.compress(b"anything"))
    done = rateweir.command("replay", rateweir.policy, rateweir.directory / "log.xz", check=False)
    assert done.returncode == 1 and "xzcat" in done.stderr
    assert replay_report(rateweir, BY_USER, "")["total"] == 0


def test_secrets_stay_out_of_the_report(rateweir):
    secret = "sk_live_4f8a2b9c1d7e"
    text = f'{{"api_key":"{secret}",\n' + trace([{"api_key": secret}] * 3)
    done = replay(rateweir, BY_USER.replace("user", "api_key"), text, "--each")
    assert "api_key=sk_li..." in done.stdout and secret[:9] not in done.stdout + done.stderr


@pytest.mark.parametrize("seconds, expected", [
    ([0, 1, 0.5, 60], "++-+"),                      # one line is late
    ([0, 1, -3600, -3542, -3541], "++--+"),         # the clock is set back
    ([0, 1, -30, 1.5, 59, 60], "++---+"),           # one stray line
])
def test_time_that_goes_back_frees_nobody_and_locks_nobody_out(rateweir, seconds, expected):
    text = trace({"time": T0 + second, "user": "a"} for second in seconds)
    assert pattern(replay_each(rateweir, BY_USER, text)) == expected


STAMP = "[15/Jan/2027:08:00:00 +0000]"


@pytest.mark.parametrize("line, key, read", [
    (f'192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.0" 200 5', "ip, method, path, user",
     "ip=192.0.2.1 method=GET path=/a user=(missing)"),
    (f'2001:db8::1 - Ann [x] {STAMP} "GET / HTTP/2.0" 200 5 "-" "a \\"b\\\\"\r', "ip, user, agent",
     'ip=2001:db8::/64 user=Ann [x] agent=a \\"b\\\\'),
    (f'Shop.test:443 192.0.2.1 - - {STAMP} "POST /a\\"b HTTP/1.1" 200 5', "host, ip, path",
     'host=shop.test ip=192.0.2.1 path=/a"b'),
    (f'192.0.2.1 - - {STAMP} "GET /caf\\xC3\\xA9 HTTP/1.1" 200 5', "path", "path=/café"),
    (f'192.0.2.9:80 192.0.2.1 - - {STAMP} "-" 408 0', "host, ip, path",
     "host=192.0.2.9 ip=192.0.2.1 path=(missing)"),
    (f'Jan 15 08:00:00 web nginx[42]: 192.0.2.1 - - {STAMP} "GET / HTTP/1.1" 200 5', "host, ip",
     "host=(missing) ip=192.0.2.1"),
    (f'10.0.0.1 - - {STAMP} "GET / HTTP/1.1" 200 5 "-" "-" "1.1.1.1, 192.0.2.1, 10.0.0.2"', "ip",
     "ip=192.0.2.1"),
    (f'192.0.2.1 - - {STAMP} "GET / HTTP/1.1" 200 5 "-" "-" "198.51.100.1"', "ip", "ip=192.0.2.1"),
    (f'10.0.0.1 - - {STAMP} "GET / HTTP/1.1" 200 5 "-" "-" "-"', "ip", "ip=10.0.0.1"),
])
def test_access_log_formats(rateweir, line, key, read):
    rule = replay_report(rateweir, READER % key, line)["rules"][0]
    assert rule["refused_from"] == [{"client": read, "refused": 1}]


@pytest.mark.parametrize("stamp", ["15/Jan/2027:03:00:10 -0500", "15/JAN/2027:13:30:10.000 +0530",
                                   "2027-01-15T08:00:10+00:00", "1800000010.000"])
def test_access_log_times(rateweir, stamp):
    text = log_line("192.0.2.1", 0) + f'192.0.2.1 - - [{stamp}] "GET / HTTP/1.1" 200 5\n'
    assert replay_report(rateweir, BY_ADDRESS, text)["seconds"] == 10


def test_the_report_gives_rates_and_who_was_refused(rateweir):
    sent = {f"192.0.2.{i}": 2 for i in range(197)}
    sent.update({"198.51.100.1": 7, "198.51.100.2": 9, "198.51.100.3": 40, "203.0.113.1": 3})
    text = "".join(log_line(address, minute * 60 + second) for minute in range(2)
                   for second in range(40) for address, count in sent.items() if second < count)
    policy = f"deny: 203.0.113.0/24\n{BY_ADDRESS}"
    report = replay_report(rateweir, policy, text)
    site, deny = report["rules"]
    assert (report["total"], report["refused"]) == (906, 88)
    assert site["rates"] == {"window": 60, "median": 2, "p99": 7, "peak": 40,
                             "peak_client": "ip=198.51.100.3"}
    assert [(who["client"], who["refused"]) for who in site["refused_from"]] == [
        ("ip=198.51.100.3", 70), ("ip=198.51.100.2", 8), ("ip=198.51.100.1", 4)]
    assert (site["clients"], deny["name"], deny["refused"]) == (200, "deny", 6)
    assert "median 2, 99th percentile 7, peak 40" in replay(rateweir, policy, text).stdout

    dry = replay_report(rateweir, f"dry_run: true\n{policy}", text)
    assert (dry["refused"], dry["would_refuse"]) == (0, 88)
    assert dry["rules"][0]["refused_from"] == site["refused_from"]


def test_a_heavy_client_is_found_among_more_than_are_followed(rateweir):
    template = log_line("%s", 0)
    text = "".join(template % f"100.{64 + i // 65536}.{i // 256 % 256}.{i % 256}" * 2 +
                   template % "192.0.2.1" * (i % 100 == 0) for i in range(200000))
    rule = replay_report(rateweir, BY_ADDRESS.replace("5/", "1/"), text)["rules"][0]
    assert rule["estimated"] and 195000 < rule["clients"] < 205000
    assert (rule["rates"]["median"], rule["rates"]["peak"]) == (2, 2000)
    assert rule["refused_from"][0] == {"client": "ip=192.0.2.1", "refused": 1999}


@pytest.mark.parametrize("start, client", [
    ("6.6.6.6, 192.0.2.1, 10.0.0.7 - -", "ip=192.0.2.1 user=(missing)"),
    (r"192.0.2.1 - Jos\xC3\xA9", "ip=192.0.2.1 user=José"),
    ('192.0.2.1 - ""', "ip=192.0.2.1 user=(missing)"),
])
def test_a_leading_proxy_list_and_escaped_users(rateweir, start, client):
    line = log_line("@", 0).replace("@ - -", start)
    rule, = replay_report(rateweir, READER % "ip, user", line)["rules"]
    assert rule["refused_from"][0]["client"] == client
