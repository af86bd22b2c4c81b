"""How long bans and tiers take to reach the rest of a fleet, and what that costs Redis."""

import contextlib
import subprocess
import time

from bench_commands import set_tiers
from fleet_rig import Store
from servers import Servers, cpu_seconds
from harness import BINARY, wait_until
from report import print_table
from workloads import ipv4

BANS, TIERS = 100_000, 5000
POLICY = {"customers": {"by": "user", "default_tier": "basic"},
          "requests": [{"name": "plan", "key": ["user"], "limit": {"basic": "1/s", "gold": "9/s"}}]}


def await_counts(daemon, bans, tiers=0):
    def has_them():
        status = daemon.status()
        return (status["store"]["in_step"] and status["bans"] == bans
                and status["customers"]["tier_changes"] == tiers)
    wait_until(has_them, "the changes", 60)


def main():
    rows = []

    @contextlib.contextmanager
    def timed(name):
        store.redis.slowlog_reset()
        start, cpu = time.perf_counter(), cpu_seconds(store.pid)
        yield
        longest = max((entry["duration"] for entry in store.redis.slowlog_get(10_000)), default=0)
        rows.append([name, f"{time.perf_counter() - start:.2f}",
                     f"{cpu_seconds(store.pid) - cpu:.2f}", f"{longest / 1000:.1f}",
                     f"{store.memory() / 2 ** 20:.0f}"])

    with Servers() as servers:
        store = Store(servers, "--slowlog-log-slower-than", 100, "--slowlog-max-len", 10_000)
        one, other = store.daemon(**POLICY), store.daemon(**POLICY)
        with timed(f"{BANS:,} bans are given to one daemon, and reach another"):
            subprocess.run(["xargs", BINARY, "ban"], env=one.env, check=True, text=True,
                           input=" ".join(map(ipv4, range(1, BANS + 1))), stdout=subprocess.DEVNULL)
            await_counts(other, BANS)
        with timed("one more ban does"):
            one.command("ban", "2001:db8::1")
            await_counts(other, BANS + 1)
        with timed(f"{TIERS:,} changes of tier do, given one at a time"):
            set_tiers(one, TIERS)
            await_counts(other, BANS + 1, TIERS)
        with timed("a new daemon starts, and has them all"):
            await_counts(store.unstarted_daemon(**POLICY).start(), BANS + 1, TIERS)
        other.stop()
        with timed("a daemon restarts, and is in step"):
            other.start().await_step()
        with timed("Redis is emptied, and the three put them back"):
            store.redis.flushall(asynchronous=True)
            wait_until(lambda: store.redis.zcard("rateweir:v1:{control}versions") > BANS + TIERS,
                       "the repair", 60)
            await_counts(other, BANS + 1, TIERS)
    print_table("Bans and tiers across a fleet",
                ["", "seconds", "of Redis's CPU", "its longest call, ms", "its MiB after"], rows)


if __name__ == "__main__":
    main()
