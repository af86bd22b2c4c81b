"""A daemon with an admin listener, and what it shows."""

import contextlib
from urllib.parse import urlencode

from harness import free_port
from wire import Http, policy_with

RULES = """
    deny: [198.18.0.0/24]
    attributes: {api_key: {header: X-Api-Key}}
    customers: {by: user, tiers: {alice: premium}, default_tier: free}
    requests:
      - {name: plan, match: {user: "*"}, key: [user], limit: {free: 3/h, premium: 5/h}}
      - {name: keyed, match: {path: /keyed}, key: [api_key], limit: 1/h}
      - {name: trial, match: {path: /trial}, limit: 1/h, dry_run: true}
"""
PACKET_RULES = """
    interfaces: [in0]
    deny: [198.18.0.0/24]
    packets:
      - {name: dns, match: {protocol: udp, port: 53}, per_source: 10/h}
      - {name: ntp, match: {protocol: udp, port: 123}, per_source: 10/h, dry_run: true}
      - {name: game, match: {protocol: udp, port: 7777}, per_source: 10/h, new_sources: 10/h}
"""


class Watched:
    """`host` is the network namespace that the daemon runs in, if any."""

    def __init__(self, rateweir, rules=RULES, host=None, **listen):
        self.rateweir, self.listen = rateweir, listen
        self.inside = host.entered if host else contextlib.nullcontext
        self.port, self.http, self.resp = free_port(), free_port(), free_port()
        rateweir.start(self.policy(rules))

    def policy(self, rules):
        return policy_with("admin", self.port, rules, http=self.http, resp=self.resp, **self.listen)

    def connect(self, port):
        with self.inside():
            return contextlib.closing(Http(port))

    def get(self, path, host="localhost", method="GET", **headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in {"Host": host, **headers}.items())
        with self.connect(self.port) as http:
            return http.send(f"{method} {path} HTTP/1.1\r\n{lines}\r\n").response(method != "HEAD")

    def ask(self, count, **attributes):
        with self.connect(self.http) as http:
            for _ in range(count):
                assert http.check(urlencode(attributes)).status in (200, 429)

    def metrics(self):
        """By name and labels, without the prefix that all have."""
        lines = self.get("/metrics").body.decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("rateweir_"): float(value) for name, value in pairs}


def row_named(rows, name):
    return next((row for row in rows if row["name"] == name), None)
