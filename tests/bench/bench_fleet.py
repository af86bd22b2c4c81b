"""Redis's CPU and memory for a fleet's decisions, against other ways of limiting on Redis."""

import contextlib
import random
import socket
import statistics
import sys
import tempfile

import redis

from bench_resp import GCRA, KEY, KEYS, LIMIT, redis_case
from servers import ON_CLIENT_CORE, Servers, measure, print_table, run_client
from harness import ROOT, Instance, free_port, wait_until
from peers import NODE_MODULES
import report

ALGORITHMS = ["sliding-counter", "fixed-window", "token-bucket", "leaky-bucket", "sliding-log"]
POLLS_A_SECOND = 2
OURS, LUA, FLEXIBLE = "rateweir", "a token bucket in Lua, one call each", "rate-limiter-flexible"


class Fleet:
    """A Redis on the servers' core, and a daemon on the clients'."""

    def __init__(self, servers, algorithm=ALGORITHMS[0], limit=f"{LIMIT}/min"):
        self.port = port = free_port()
        self.pid = servers.start(port, "redis-server", "--bind", "127.0.0.1", "--port", port,
                                 "--save", "", "--dir", servers.directory)
        self.redis = redis.Redis("127.0.0.1", port)
        self.door = free_port()
        self.daemon = servers.enter_context(
            Instance(tempfile.mkdtemp(dir=servers.directory), prefix=ON_CLIENT_CORE))
        self.daemon.start(f"""
            listen: {{resp: "127.0.0.1:{self.door}"}}
            store: {{redis: "redis://127.0.0.1:{port}", timeout: 10s}}
            requests: [{{name: plan, key: [user], algorithm: {algorithm}, limit: {limit}}}]""")
        wait_until(lambda: self.store()["in_step"], "the store")

    def store(self):
        return self.daemon.status()["store"]

    def ask(self, count, connections, in_flight, keys=KEYS):
        run_client("redis-benchmark", "-p", self.door, "-c", connections, "-P", in_flight,
                   "-n", count, "-r", keys, "-q", "RW.CHECK", "user", KEY)
        assert self.store()["fallbacks"] == 0
        return count

    def case(self, *load):
        return self.pid, lambda: self.ask(*load)

    def batch(self):
        store = self.store()
        return store["asked"] / store["calls"]


def flexible_case(servers, in_flight, count):
    port = free_port()
    pid = servers.start(port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                        "--dir", servers.directory)

    def load():
        run_client("env", f"NODE_PATH={NODE_MODULES}", "node",
                   ROOT / "tests/bench/flexible_redis.js", port, KEYS, in_flight, count, LIMIT)
        return count
    return pid, load


def against_peers():
    for in_flight, ours, theirs in ((1, 40_000, 20_000), (32, 150_000, 50_000)):
        with Servers() as servers:
            fleet = Fleet(servers)
            costs = measure({OURS: fleet.case(ours, 50, in_flight),
                             LUA: redis_case(servers, in_flight, theirs, GCRA),
                             FLEXIBLE: flexible_case(servers, 50 * in_flight, theirs)})
            title = (f"Redis's CPU: {KEYS:,} keys, 50 connections, {in_flight} in flight each; "
                     f"{fleet.batch():.0f} decisions a call")
        print_table(title, costs, OURS, {LUA: 2, FLEXIBLE: 2})


def hammering():
    rows = []
    for algorithm, limit in (("sliding-counter", "100/min"), ("sliding-log", "10/s"),
                             ("token-bucket", "100/s")):
        for in_flight, count in ((1, 100_000), (32, 1_000_000)):
            with Servers() as servers:
                fleet = Fleet(servers, algorithm, limit)
                fleet.ask(count, 50, in_flight, 1)
                share = fleet.store()["asked"] / count
            rows.append([f"{limit}, {algorithm}", 50 * in_flight, f"{count:,}", f"{share:.3%}",
                         "1%: " + ("met" if share < 0.01 else "MISSED")])
    report.print_table("One client hammers one daemon",
                       ["limit", "in flight", "requests", "reach Redis", "target"], rows)


def memory():
    rows = []
    for name, algorithm, count, keys in (("window or bucket", "sliding-counter", 100_000, 10 ** 9),
                                         ("log of one entry", "sliding-log", 100_000, 10 ** 9),
                                         ("log of 100", "sliding-log", 300_000, 2000)):
        with Servers() as servers:
            fleet = Fleet(servers, algorithm, "100/h")
            before = fleet.redis.info("memory")["used_memory"]
            fleet.ask(count, 10, 32, keys)
            clients = fleet.redis.dbsize() / (2 if algorithm == "sliding-log" else 1)
            used = fleet.redis.info("memory")["used_memory"] - before
        rows.append([name, f"{clients:,.0f}", f"{used / clients:,.0f}"])
    report.print_table("Redis's memory", ["usage", "keys", "bytes each"], rows)


def crowd_case(fleet, connections=500, rounds=10):
    """Stands in for daemons that each have one decision out, by repeating a real daemon's call."""
    fleet.redis.config_set("slowlog-log-slower-than", 0)
    fleet.ask(2, 1, 1)
    entries = fleet.redis.connection_pool.get_connection("SLOWLOG")
    entries.send_command("SLOWLOG", "GET")
    call = next(entry[3] for entry in entries.read_response()
                if entry[3][0] == b"EVALSHA" and b"{control}" not in entry[3][3])
    fleet.redis.config_set("slowlog-log-slower-than", -1)
    template, key = b"".join(entries.pack_command(*call)), call[3]

    def load():
        with contextlib.ExitStack() as stack:
            links = [stack.enter_context(socket.create_connection(("127.0.0.1", fleet.port)))
                     for _ in range(connections)]
            for _ in range(rounds):
                for link in links:
                    link.send(template.replace(key, key[:-6] + b"%06d" % random.randrange(KEYS)))
                assert all(link.recv(200).startswith(b"$") for link in links)
        return connections * rounds
    return fleet.pid, load


def by_algorithm():
    with Servers() as servers:
        fleets = {name: Fleet(servers, name) for name in ALGORITHMS}
        full = measure({name: fleet.case(80_000, 50, 32) for name, fleet in fleets.items()})
        alone = {name: measure({name: crowd_case(fleet)})[name] for name, fleet in fleets.items()}
    report.print_table(
        "Measured: Redis's CPU for a decision, in µs",
        ["algorithm", "alone in its call", "in a full call"],
        [[name, *(f"{statistics.median(costs[name]):.1f}" for costs in (alone, full))]
         for name in ALGORITHMS])
    return [statistics.median(costs[ALGORITHMS[0]]) / 1e6 for costs in (alone, full)]


def sizing():
    """A daemon has one call out at a time, so a longer round trip means fewer, larger calls."""
    alone, full = by_algorithm()

    def idle(daemons):
        return daemons * POLLS_A_SECOND * alone

    def most(daemons, round_trip):
        core = 1 - idle(daemons)
        batched = (core - daemons * (alone - full) / round_trip) / full
        return f"{round(max(core / alone, batched), -3):,.0f}"
    report.print_table(
        "Calculated: decisions a second that fill one Redis core",
        ["daemons", "core used when idle", "round trip 2 ms", "round trip 20 ms"],
        [[f"{size:,}", f"{idle(size):.3%}", most(size, 0.002), most(size, 0.02)]
         for size in (1, 10, 100, 1000)])


if __name__ == "__main__":
    for table in (against_peers, hammering, memory, sizing):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
