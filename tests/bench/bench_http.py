"""Server CPU for one HTTP decision, against other limiters and an empty server."""

import http.client
from dataclasses import replace
from functools import partial

from request_inputs import CROWD, INPUTS, LIMIT, PLAIN, SITE, Input
from servers import Servers, compare, compare_inputs, compare_latencies
from harness import BUILD, ROOT, free_port
from peers import NODE_ENV, nginx_command
from wrk_load import CONNECTIONS, WrkLoad

OURS = "rateweir, GET /v1/check"
FLOOR = "an empty llhttp server"
TARGETS = {"nginx limit_req": 1.05, "HAProxy stick table": 1.05, "rate-limiter-flexible": 3,
           FLOOR: 1 / 1.15}


def start_rateweir(servers, port, given=PLAIN):
    return servers.start_rateweir(given.policy("http", port))


def start_nginx(servers, port):
    return servers.start(port, *nginx_command(servers.directory, f"""
        limit_req_zone $arg_user zone=plan:64m rate={LIMIT}r/m;
        limit_req_status 429;
        keepalive_requests 100000000;
        server {{
            listen 127.0.0.1:{port} backlog=4096;
            location / {{ limit_req zone=plan burst={LIMIT} nodelay; empty_gif; }}
        }}""", connections=CROWD * 3 // 2))


def start_haproxy(servers, port):
    return servers.start(port, "haproxy", "-db", "-f", servers.file("haproxy.cfg", f"""
global
    nbthread 1
    maxconn 256
frontend plan
    mode http
    timeout client 10s
    bind 127.0.0.1:{port}
    stick-table type string len 32 size 100k expire 2m store http_req_rate(1m)
    http-request track-sc0 url_param(user)
    http-request return status 429 if {{ sc_http_req_rate(0) gt {LIMIT} }}
    http-request return status 200
"""))


def start_flexible(servers, port, reply="full"):
    return servers.start(port, "node", ROOT / "tests/bench/flexible_server.js", reply, port, LIMIT,
                         env=NODE_ENV)


def start_floor(servers, port):
    return servers.start(port, BUILD / "tests/bench/llhttp_floor", port)


def refuses_a_heavy_client(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(3 * LIMIT):
        connection.request("GET", "/v1/check?user=heavy", headers={"X-Api-Key": "heavy"})
        with connection.getresponse() as response:
            response.read()
            if response.status == 429:
                return True
    return False


def beside_nginx(servers, given):
    """nginx has one limit whatever the input, and takes no POST."""
    ours, theirs = free_port(), free_port()
    without_post = replace(given, form="query") if given.form == "json" else given
    return ((start_rateweir(servers, ours, given), WrkLoad(servers, ours, given)),
            (start_nginx(servers, theirs), WrkLoad(servers, theirs, without_post)))


def main():
    starters = {OURS: start_rateweir, "nginx limit_req": start_nginx,
                "HAProxy stick table": start_haproxy, "rate-limiter-flexible": start_flexible,
                "rate-limiter-flexible, a status alone": partial(start_flexible, reply="bare"),
                FLOOR: start_floor}
    with Servers() as servers:
        cases = {}
        for name, start in starters.items():
            port = free_port()
            cases[name] = start(servers, port), WrkLoad(servers, port)
            assert name == FLOOR or refuses_a_heavy_client(port), f"{name} limits nothing"
        compare(f"HTTP: {PLAIN.keys:,} keys, {CONNECTIONS} keep-alive connections", cases, OURS,
                TARGETS)
        compare_latencies(f"HTTP: a round trip, with {CONNECTIONS} in flight", cases)
    compare_inputs("HTTP on other inputs", "nginx with one limit", {
        "POST with JSON": Input(SITE, form="json"),
        "/v1/auth with a browser's headers": Input(SITE, form="auth"), **INPUTS}, beside_nginx)


if __name__ == "__main__":
    main()
