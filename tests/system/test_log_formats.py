"""Access logs as their makers write them, and with what a client can put in them."""

import gzip
import json

import pytest

from deciding import pattern, replay, replay_each, replay_report

# Refuses everything, and so names what it has read.
READER = """
    trusted_proxies: 10.0.0.0/8
    attributes: {agent: {header: User-Agent}}
    requests: [{name: a, key: [%s], limit: 0/s}]
"""
LOGIN = "requests: [{name: login, match: {path: /login}, limit: 1/min}]"
STAMP = "[15/Jan/2027:08:00:00 +0000]"
ISO = "2027-01-15T08:00:00.000Z"
REQUEST = '"POST /login HTTP/1.1"'
COMMON = f'192.0.2.1 - - {STAMP} {REQUEST} 401 57 "-" "curl"'
HAPROXY = "192.0.2.1:4000 [15/Jan/2027:08:00:00.123] web~ app/a 0/0/1/2/3 401 57 - - ---- 1/1 0/0"
ENVOY = f'[{ISO}] {REQUEST} 401 - 12 57 3 2 "%s" "%s" "id" "shop.test" "10.0.0.9:80"'
BALANCER = f"{ISO} app/lb/1 192.0.2.1:4000 10.0.0.9:80 0.001 0.002 0.000 401 200 12 57"
CADDY = {"request": {"remote_ip": "192.0.2.1", "method": "POST", "host": "shop.test",
                     "uri": "/login?a", "headers": {"User-Agent": ["curl"], "Status": ["200"]}},
         "user_id": "", "duration": 0.003, "size": 57, "status": 401,
         "resp_headers": {"Server": ["Caddy"]}}
NGINX = {"time": STAMP[1:-1], "remote_addr": "192.0.2.1", "request": REQUEST[1:-1], "uri": "/app",
         "status": "401", "body_bytes_sent": "57", "http_x_forwarded_for": "203.0.113.6"}
TRAEFIK = {"ClientAddr": "192.0.2.1:4000", "ClientHost": "203.0.113.6", "DownstreamStatus": 401,
           "DownstreamContentSize": 57, "OriginStatus": 0, "RequestMethod": "POST",
           "RequestPath": "/login", "StartUTC": ISO, "msg": "", "time": ISO}
EXPECTED = "ip=192.0.2.1 method=POST path=/login status=401 bytes=57"

LINES = {
    "combined": COMMON,
    "lighttpd": COMMON.replace("- -", "shop.test -"),
    "numbers in quotes": COMMON.replace("401 57", '"401" "57"'),
    "ident": COMMON.replace("- -", "ann bob"),
    "syslog": f"Jan 15 08:00:00 192.0.2.200 nginx: {COMMON}",
    "syslog without a tag": f"Jan 15 08:00:00 192.0.2.200 nginx {COMMON}",
    "a list in quotes first": f'"203.0.113.6, 203.0.113.7" {COMMON}',
    "syslog on the wire": f"<190>Jan  5 08:00:00 2001:db8:: nginx[12]: shop.test {COMMON}",
    "RFC 5424": f'<190>1 {ISO} 192.0.2.200 nginx - - [a b="c\\]"] {COMMON}',
    "Kubernetes": f"{ISO} stdout F {COMMON}",
    "Compose": f"web-1  | {COMMON}",
    "Docker": json.dumps({"log": COMMON + "\n", "stream": "stdout", "time": ISO}),
    "journald": json.dumps({"MESSAGE": COMMON, "_HOSTNAME": "192.0.2.200"}),
    "Traefik": f'{COMMON} 7 "web@file" "http://10.0.0.9" 3ms',
    "morgan": f'::ffff:192.0.2.1 - - [Fri, 15 Jan 2027 08:00:00 GMT] {REQUEST} 401 57',
    "HAProxy": f"Jan 15 08:00:00 192.0.2.200 haproxy[7]: {HAPROXY} {{a|b}} {REQUEST}",
    "HAProxy on both families": f"::ffff:{HAPROXY} {REQUEST}",
    "HAProxy, cut short": f'{HAPROXY} "POST https://shop.test/login?aaaa',
    "Envoy": ENVOY % ("203.0.113.6,192.0.2.1", "curl"),
    "Istio": f'[{ISO}] {REQUEST} 401 - via_upstream - "-" 12 57 3 2 "203.0.113.6" "curl" "id" "a" '
             '"10.0.0.9:80" in|80 10.0.0.8:1 10.0.0.8:80 192.0.2.1:4000 203.0.113.6 default',
    "application load balancer": f'h2 {BALANCER} "POST https://a.test:443/login HTTP/2.0" "curl" -',
    "classic load balancer": f'{BALANCER} "POST http://a.test:80/login HTTP/1.1" "curl" - -',
    "W3C": "#Version: 1.0\n#Fields: date time sc-bytes c-ip cs-method cs-uri-stem sc-status\n"
           "2027-01-15\t08:00:00\t57\t192.0.2.1\tPOST\t/login\t401",
    "Caddy": json.dumps({"level": "error", "ts": 1800000000.1234567, **CADDY}),
    "Caddy's console": f"2027/01/15 08:00:00.000\t\x1b[31mERROR\x1b[0m\thttp.log.access\t"
                       f"handled request\t{json.dumps(CADDY)}",
    "nginx's JSON": json.dumps(NGINX),
    "nginx's JSON behind syslog": f"Jan 15 08:00:00 192.0.2.200 nginx: {json.dumps(NGINX)}",
    "Traefik's JSON": json.dumps(TRAEFIK),
    "Envoy's JSON": json.dumps({"start_time": ISO, "downstream_remote_address": "192.0.2.1:4000",
                                "method": "POST", "path": "/login", "response_code": 401,
                                "bytes_sent": 57, "upstream_host": None}),
    "Cloudflare's": json.dumps({"EdgeStartTimestamp": ISO, "ClientIP": "192.0.2.1",
                                "ClientRequestMethod": "POST", "ClientRequestPath": "/login",
                                "EdgeResponseStatus": 401, "EdgeResponseBytes": 57}),
    "Google's": json.dumps({"timestamp": ISO, "httpRequest": {
        "remoteIp": "192.0.2.1", "requestMethod": "POST", "requestUrl": "https://a.test/login",
        "status": 401, "responseSize": "57", "serverIp": "10.0.0.9"}}),

    "an address for a user": COMMON.replace("- -", "- 203.0.113.6 - -"),
    "a line for a user": COMMON.replace(
        "- -", '- 203.0.113.6 - - [1800000000.000] "GET / HTTP/1.1" 200 1'),
    "a date for an agent": COMMON.replace(STAMP, "[1800000000.000]").replace(
        '"-"', f'"203.0.113.6 - - {STAMP} "'),
    "a quote in the path": COMMON.replace("/login", '/login?"200"'),
    "an address for a host": COMMON.replace("- -", "203.0.113.6 -"),
    "a forwarded address": f'{COMMON} "203.0.113.6"',
    "an object for an agent": f'{COMMON} {json.dumps({**NGINX, "remote_addr": "203.0.113.6"})}',
    "a line for a balancer's agent":
        f'h2 {BALANCER} {REQUEST} "203.0.113.6 - - {STAMP} "GET / HTTP/1.1" 200 1"',
    "headers named as fields": json.dumps({"request_Uri": "/", "request_Client-Ip": "203.0.113.6",
                                           "request_Method": "GET", **TRAEFIK}),
    "nginx's escapes in JSON": json.dumps({**NGINX, "a": "@"}).replace("@", r"\x22\xFF\u0000"),
}


def read(rateweir, key, line):
    report = replay_report(rateweir, READER % key, line)
    assert (report["total"], report["unreadable"]) == (1, 0)
    return report["rules"][0]["refused_from"][0]["client"]


@pytest.mark.parametrize("kind", LINES)
def test_a_line_gives_its_client_request_and_response(rateweir, kind):
    assert read(rateweir, "ip, method, path, status, bytes", LINES[kind]) == EXPECTED


@pytest.mark.parametrize("kind", ["HAProxy", "application load balancer"])
@pytest.mark.parametrize("client", ["2001:db8::7:50048", "2001:db8::7:4000", "[2001:db8::7]:4000",
                                    "2001:db8:0:0:0:0:0:7:50048"])
def test_an_ipv6_clients_port_is_no_part_of_its_address(rateweir, kind, client):
    line = LINES[kind].replace("192.0.2.1:4000", client)
    assert pattern(replay_each(rateweir, "deny: '2001:db8::7'", line)) == "-"


@pytest.mark.parametrize("kind", ["Envoy", "Caddy", "Caddy's console"])
def test_the_host_and_the_agent(rateweir, kind):
    assert read(rateweir, "host, agent", LINES[kind]) == "host=shop.test agent=curl"


@pytest.mark.parametrize("line", [
    json.dumps({**NGINX, "remote_addr": "10.0.0.1", "http_x_forwarded_for": "1.1.1.1, 192.0.2.1"}),
    json.dumps({"ts": 1, "request": {"remote_ip": "10.0.0.1", "client_ip": "1.1.1.1",
                                     "headers": {"X-Forwarded-For": ["1.1.1.1, 192.0.2.1"]}}}),
    json.dumps({**TRAEFIK, "ClientAddr": "10.0.0.1:4000", "ClientHost": "1.1.1.1, 192.0.2.1"}),
    ENVOY % ("1.1.1.1, 192.0.2.1,10.0.0.1", "curl"),
])
def test_a_trusted_proxy_speaks_for_its_client(rateweir, line):
    assert read(rateweir, "ip", line) == "ip=192.0.2.1"


@pytest.mark.parametrize("line, cause", [
    (ENVOY % ("-", "203.0.113.6"), "use_remote_address"),
    (ENVOY % ('203.0.113.6" "x,192.0.2.1', "curl"), "five fields"),
    (f"shop.test - {COMMON}", "both a name and an address"),
    (f"Jan 15 08:00:00 web sshd[1]: Invalid user {COMMON}", "no syslog header"),
    (f'2027/01/15 08:00:00 [error] 1#1: *4 open() failed, request: "GET {COMMON}',
     "no syslog header"),
    (f"198.51.100.1 - ann\n{COMMON}", "has no time"),
    ("192.0.2.1 - GET / HTTP/1.1 200 5 - 1.2 ms", "has no time"),
    (json.dumps({"time": ISO, "x_forwarded_for": "192.0.2.1"}), "a client can make up"),
    (json.dumps({"time": ISO, "level": "info", "msg": "started"}), "no client address"),
    (json.dumps({"time": ISO, "wer": "192.0.2.1", "was": "/login"}), "name its members"),
    (json.dumps(NGINX)[:-1] + ', "remote_addr": "203.0.113.6"}', "comes twice"),
    (json.dumps({"ts": 1, "logger": "http.log.error", **CADDY}), "error log"),
    ("#Fields: date time c-ip\n2027-01-15 08:00:00 192.0.2.1 x", "more columns"),
])
def test_what_is_ambiguous_is_refused_with_the_cause(rateweir, line, cause):
    done = replay(rateweir, LOGIN, line, check=False)
    assert done.returncode == 1 and cause in done.stderr


def test_a_line_break_in_a_user_name_blames_nobody_else(rateweir):
    forged = f'198.51.100.1 - x [1800000000.000] "GET / HTTP/1.1" 200 1\n{COMMON}\n'
    report = replay_report(rateweir, READER % "ip", forged)
    assert [who["client"] for who in report["rules"][0]["refused_from"]] == ["ip=198.51.100.1"]


@pytest.mark.parametrize("header", ["", "Jan 15 08:00:00 192.0.2.200 nginx: "])
@pytest.mark.parametrize("usual, forged", [
    ("192.0.2.1 shop.test - -", "192.0.2.1 203.0.113.6 - -"),
    ("192.0.2.1 shop.test -", "192.0.2.1 shop.test 203.0.113.6 - ann"),
    ("192.0.2.1 shop.test -", "192.0.2.1 shop.test a: 203.0.113.6 - ann"),
    ("shop.test 192.0.2.1 - -", "203.0.113.6 192.0.2.1 - -"),
])
def test_a_host_or_user_beside_the_client_is_not_taken_for_it(rateweir, header, usual, forged):
    text = "".join(f"{header}{head} {STAMP} {REQUEST} 401 57\n" for head in (usual, forged))
    report = replay_report(rateweir, READER % "ip", text)
    assert report["rules"][0]["refused_from"] == [{"client": "ip=192.0.2.1", "refused": 2}]


def test_each_host_name_is_a_client(rateweir):
    text = "".join(COMMON.replace("192.0.2.1", name) + "\n" for name in ["a.test", "b.test"] * 2)
    done = replay(rateweir, LOGIN, text + COMMON.replace("192.0.2.1", "b.test"), "--json")
    assert json.loads(done.stdout)["rules"][0]["refused_from"] == [
        {"client": "ip=b.test", "refused": 2}, {"client": "ip=a.test", "refused": 1}]
    assert "host name for the client: 5" in done.stderr


def test_an_attribute_that_no_line_has_is_named(rateweir):
    assert "uses host, but no line has it" in replay(rateweir, READER % "host", COMMON).stderr


def test_gzipped_logs_are_read_even_when_joined(rateweir):
    log = rateweir.directory / "access.log.gz"
    whole = gzip.compress(f"{COMMON}\n".encode() * 5000) * 2
    log.write_bytes(whole)
    assert rateweir.json("replay", rateweir.write(LOGIN), log)["total"] == 10000

    log.write_bytes(whole[:-20])
    done = rateweir.command("replay", rateweir.policy, log, check=False)
    assert done.returncode == 1 and "cut short" in done.stderr
