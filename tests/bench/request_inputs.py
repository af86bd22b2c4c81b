"""Requests and policies beyond the plain case, for every protocol to be timed on."""

import json
from dataclasses import dataclass, field

LIMIT = 1000  # a minute: more than any key gets, so that every decision is counted and allowed
KEY = "<key>"  # in a value, stands for a random number
CROWD = 10_000
SITE = {"user": f"user{KEY}", "ip": "198.51.100.7", "method": "GET", "host": "example.com",
        "path": f"/api/v2/section777/orders/{KEY}"}


def limit(name, **more):
    return {"name": name, "key": ["user"], "limit": f"{LIMIT}/min", **more}


@dataclass
class Input:
    attributes: dict = field(default_factory=lambda: {"user": f"user{KEY}"})
    limits: list = field(default_factory=lambda: [limit("plan")])
    keys: int = 20_000
    connections: int = 0  # or the protocol's usual number
    reconnects: bool = False
    form: str = "query"  # over HTTP: or "json", "auth" or "site"

    def policy(self, protocol, port):
        return json.dumps({"listen": {protocol: port}, "attributes": {"user": {"header": "X-User"}},
                           "requests": self.limits}, indent=1)


PLAIN = Input()
INPUTS = {
    "an IPv6 client": Input({**SITE, "ip": "2001:db8:85a3:8d3:1319:8a2e:370:7348"},
                            [limit("plan", key=["ip", "user"])]),
    "a key and a path of 1,000 bytes each": Input(
        {**SITE, "user": "k" * 990 + KEY, "path": "/Segment-1" * 99 + f"/{KEY}"},
        [limit("plan", key=["user", "path"])]),
    "20 limits that all match": Input(SITE, [limit(f"plan{n}") for n in range(20)]),
    "one of 1,000 limits, by path": Input(SITE, [
        limit(f"plan{n}", match={"path": f"/api/v2/section{n}/*"}) for n in range(1000)]),
    f"{CROWD:,} connections": Input(connections=CROWD),
    "a connection for each request": Input(reconnects=True),
}
