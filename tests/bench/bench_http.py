"""Server CPU for one HTTP decision, against other limiters and an empty server."""

import http.client
from functools import partial

from servers import Servers, compare
from harness import BUILD, ROOT, free_port
from peers import NODE_ENV, nginx_command
from wrk_load import AUTH, CHECK_JSON, CONNECTIONS, wrk_load

KEYS = 20_000
LIMIT = 1000  # a minute: more than any key gets, so that every decision is counted and allowed

OURS = "rateweir, GET /v1/check"
FLOOR = "an empty llhttp server"
TARGETS = {"nginx limit_req": 1.05, "HAProxy stick table": 1.05, "rate-limiter-flexible": 3,
           FLOOR: 1 / 1.15}


def start_rateweir(servers, port):
    return servers.start_rateweir(f"""
        listen: {{http: "127.0.0.1:{port}"}}
        attributes: {{user: {{header: X-User}}}}
        requests: [{{name: plan, key: [user], limit: {LIMIT}/min}}]""")


def start_nginx(servers, port):
    return servers.start(port, *nginx_command(servers.directory, f"""
        limit_req_zone $arg_user zone=plan:16m rate={LIMIT}r/m;
        limit_req_status 429;
        keepalive_requests 100000000;
        server {{
            listen 127.0.0.1:{port};
            location / {{ limit_req zone=plan burst={LIMIT} nodelay; empty_gif; }}
        }}"""))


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
        connection.request("GET", "/v1/check?user=heavy")
        with connection.getresponse() as response:
            response.read()
            if response.status == 429:
                return True
    return False


def main():
    starters = {OURS: start_rateweir, "nginx limit_req": start_nginx,
                "HAProxy stick table": start_haproxy, "rate-limiter-flexible": start_flexible,
                "rate-limiter-flexible, a status alone": partial(start_flexible, reply="bare"),
                FLOOR: start_floor}
    with Servers() as servers:
        cases, ports = {}, {}
        for name, start in starters.items():
            port = ports[name] = free_port()
            cases[name] = start(servers, port), wrk_load(servers, port, KEYS)
            assert name == FLOOR or refuses_a_heavy_client(port), f"{name} limits nothing"
        for name, request in {"POST /v1/check": CHECK_JSON, "/v1/auth/nginx": AUTH}.items():
            port = free_port()
            cases[f"rateweir, {name}"] = (start_rateweir(servers, port),
                                          wrk_load(servers, port, KEYS, request))
        compare(f"HTTP: {KEYS:,} keys, {CONNECTIONS} keep-alive connections", cases, OURS, TARGETS)


if __name__ == "__main__":
    main()
