"""A check with its settlement, beside a plain check and beside two calls of Lua; open tickets."""

import random
import re
import socket
import statistics
import sys

from fleet_rig import KEYS, Store, cost_of
from servers import Servers
from harness import free_port
from report import print_table

PLAIN = "limit: 1000000/min"
KINDS = {
    "a cost from an attribute": f"{PLAIN}, cost: tokens",
    "count, refunded": f"{PLAIN}, count: {{not: {{status: 503}}}}",
    "in_flight": "in_flight: 1000",
}
TICKET = re.compile(rb"\$\d{2,}\r\n([^\r]+)\r\n|\"ticket\":\"([^\"]+)")

# A fixed window with a key for each open ticket, so that a second settlement changes nothing.
LUA_CHECK = """
local used = redis.call('INCRBY', KEYS[1], ARGV[2])
if used == tonumber(ARGV[2]) then redis.call('EXPIRE', KEYS[1], 60) end
local left, reset = ARGV[1] - used, redis.call('TTL', KEYS[1])
if left < 0 then redis.call('DECRBY', KEYS[1], ARGV[2]) return {1, 0, reset} end
redis.call('SET', KEYS[2], ARGV[2], 'EX', 3600)
return {0, left, reset}
"""
LUA_SETTLE = """
local estimate = redis.call('GETDEL', KEYS[2])
if not estimate then return 0 end
if redis.call('INCRBY', KEYS[1], ARGV[1] - estimate) <= 0 then redis.call('DEL', KEYS[1]) end
return 1
"""


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


class Client:
    """Sends `depth` checks at a time, and then settles those that gave a ticket."""

    def __init__(self, servers, port, depth, count):
        self.socket = servers.enter_context(socket.create_connection(("127.0.0.1", port)))
        self.depth, self.count, self.draw = depth, count, random.Random(1)

    def exchange(self, requests):
        self.socket.sendall(b"".join(requests) + b"PING\r\n")
        replies = b""
        while not replies.endswith(b"+PONG\r\n"):
            replies += self.socket.recv(1 << 20)
        assert b"-ERR" not in replies[:4]
        return replies

    def check(self, user):
        return command(b"RW.CHECK", b"user", user, b"tokens", b"100")

    def settle(self, ticket):
        return command(b"RW.SETTLE", ticket, b"status", b"503", b"tokens", b"250")

    def turn(self, users):
        tickets = TICKET.findall(self.exchange(map(self.check, users)))
        if tickets:
            assert len(tickets) == len(users)
            replies = self.exchange(self.settle(b"".join(each)) for each in tickets)
            assert replies.count(b":1\r\n") + replies.count(b"true") == len(users)

    def __call__(self):
        for _ in range(self.count // self.depth):
            self.turn([b"user%06d" % self.draw.randrange(KEYS) for _ in range(self.depth)])
        return self.count // self.depth * self.depth


class HttpClient(Client):
    def exchange(self, requests):
        [request] = requests
        self.socket.sendall(request)
        return self.socket.recv(4096)

    def post(self, path, body):
        return b"POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (
            path, len(body), body)

    def check(self, user):
        return self.post(b"/v1/check", b'{"user":"%s","tokens":100}' % user)

    def settle(self, ticket):
        return self.post(b"/v1/settle", b'{"ticket":"%s","status":503,"tokens":250}' % ticket)


class LuaClient(Client):
    def __init__(self, servers, store, depth, count):
        super().__init__(servers, store.port, depth, count)
        self.digests = [store.redis.script_load(text).encode() for text in (LUA_CHECK, LUA_SETTLE)]

    def turn(self, users):
        keys = [(user, b"t%x" % self.draw.getrandbits(64)) for user in users]
        for digest, arguments in zip(self.digests, ((b"1000000", b"100"), (b"250",))):
            self.exchange(command(b"EVALSHA", digest, b"2", *each, *arguments) for each in keys)


def policy(protocol, port, settings):
    return f"listen: {{{protocol}: {port}}}\nrequests: [{{name: plan, key: user, {settings}}}]"


def in_turns(cases, rounds=12):
    """Each case's microseconds, and the median of its ratios to the first case's."""
    costs = [[cost_of(load, pid)[0] for pid, load in cases] for _ in range(rounds + 4)][4:]
    return [(statistics.median(each[i] for each in costs),
             statistics.median(each[i] / each[0] for each in costs)) for i in range(len(cases))]


def rows_of(where, names, figures, most):
    return [[where, name, f"{cost:.2f}", f"{figures[0][0]:.2f}", f"{ratio:.2f}",
             f"{most}: {'met' if ratio <= most else 'MISSED'}"]
            for name, (cost, ratio) in zip(names, figures[1:])]


def alone():
    rows = []
    for where, protocol, kind, depth, count in (("HTTP", "http", HttpClient, 1, 1000),
                                                ("RESP", "resp", Client, 1, 1000),
                                                ("RESP, 32 at a time", "resp", Client, 32, 30_000)):
        with Servers() as servers:
            cases = [(servers.start_rateweir(policy(protocol, port := free_port(), settings)),
                      kind(servers, port, depth, count)) for settings in (PLAIN, *KINDS.values())]
            rows += rows_of(where, KINDS, in_turns(cases), 2.2)
    print_table(f"The daemon's CPU for a check and its settlement, in µs; {KEYS:,} keys",
                ["through", "limit", "both", "a plain check", "ratio", "at most"], rows)


def fleet():
    with Servers() as servers:
        cases = [((store := Store(servers)).pid, LuaClient(servers, store, 200, 10_000))]
        for settings in KINDS.values():
            daemon = (store := Store(servers)).unstarted_daemon()
            daemon.start(policy("resp", daemon.port, settings)
                         + f"\nstore: {{redis: 'redis://127.0.0.1:{store.port}', timeout: 10s}}")
            cases.append((store.pid, Client(servers, daemon.await_step().port, 200, 10_000)))
        rows = rows_of("RESP, 200 at a time", KINDS, in_turns(cases), 0.5)
    print_table("Redis's CPU for a check and its settlement, in µs",
                ["through", "limit", "both", "two calls of Lua", "ratio", "at most"], rows)


def resident_megabytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"RssAnon:\s+(\d+)", status.read())[1]) / 1000


def memory():
    rows = []
    for keys in (1, 1_000_000):
        with Servers() as servers:
            pid = servers.start_rateweir(policy("resp", port := free_port(), "in_flight: 1000000"))
            client, before = Client(servers, port, 0, 0), resident_megabytes(pid)
            opened = sum(len(TICKET.findall(client.exchange(
                client.check(b"u%d" % (i % keys)) for i in range(first, first + 1000))))
                for first in range(0, 1_000_000, 1000))
            grown = resident_megabytes(pid) - before
            rows.append([f"{opened:,}", f"{keys:,}", f"{grown:.1f}",
                         f"100: {'met' if grown < 100 else 'MISSED'}"])
    print_table("Open tickets", ["tickets", "keys", "MB resident", "at most"], rows)


if __name__ == "__main__":
    for table in (alone, fleet, memory):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
