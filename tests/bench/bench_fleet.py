"""Redis's CPU and memory for a fleet's decisions, against other ways of limiting on Redis."""

import statistics
import sys
import tempfile
import time

import redis

from bench_resp import GCRA, KEY, KEYS, LIMIT, redis_case
from servers import ON_CLIENT_CORE, Servers, cpu_seconds, measure, print_table, run_client
from harness import ROOT, Instance, free_port, wait_until
from peers import NODE_MODULES
import report

ALGORITHMS = ["sliding-counter", "fixed-window", "token-bucket", "leaky-bucket", "sliding-log"]
OURS, LUA, FLEXIBLE = "rateweir", "a token bucket in Lua, one call each", "rate-limiter-flexible"


class Fleet:
    """A Redis on the servers' core, and daemons on the clients'."""

    def __init__(self, servers, algorithm=ALGORITHMS[0], limit=f"{LIMIT}/min", size=1):
        port = free_port()
        self.pid = servers.start(port, "redis-server", "--bind", "127.0.0.1", "--port", port,
                                 "--save", "", "--dir", servers.directory)
        self.redis = redis.Redis("127.0.0.1", port)
        for _ in range(size):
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


def by_algorithm():
    with Servers() as servers:
        fleets = {name: Fleet(servers, name) for name in ALGORITHMS}
        full = measure({name: fleet.case(60_000, 50, 32) for name, fleet in fleets.items()})
        alone = measure({name: fleet.case(1_500, 1, 1) for name, fleet in fleets.items()})
    report.print_table(
        "Redis's CPU for a decision, in µs", ["algorithm", "alone in its call", "in a full call"],
        [[name, *(f"{statistics.median(costs[name]):.1f}" for costs in (alone, full))]
         for name in ALGORITHMS])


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


def idling(size=20, seconds=5):
    with Servers() as servers:
        fleets = [Fleet(servers, size=size), Fleet(servers, size=0)]
        before = [cpu_seconds(fleet.pid) for fleet in fleets]
        time.sleep(seconds)
        crowded, empty = (cpu_seconds(fleet.pid) - start for fleet, start in zip(fleets, before))
        connections = fleets[0].redis.info("clients")["connected_clients"] - 1
    report.print_table(
        "Daemons with nothing to decide",
        ["daemons", "connections each", "µs of Redis's CPU a second, each"],
        [[size, connections // size, f"{(crowded - empty) / seconds / size * 1e6:.0f}"]])


if __name__ == "__main__":
    for table in (against_peers, by_algorithm, hammering, memory, idling):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
