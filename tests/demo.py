"""`make demo`: Rateweir at work on real traffic, between two private network namespaces."""

import collections
import http.client
import os
import random
import signal
import sys
import tempfile
import time

from harness import Instance
from network import Network
from report import print_table
from traffic import Traffic, udp_frame

POLITE, HEAVY, GUESSER = "192.0.2.10", "203.0.113.66", "198.18.0.99"
SECONDS, TICKS_A_SECOND = 4, 20
HEAVY_A_TICK, FORGED_A_TICK = 1000, 1500


def show(daemon, *arguments):
    print(f"\n$ rateweir {' '.join(arguments)}")
    print(daemon.command(*arguments).stdout, end="")


def flood(traffic):
    print(f"\n== 1. A DNS server is flooded for {SECONDS} seconds ==")
    addresses = iter(random.sample(range(11 << 24, 12 << 24),
                                   SECONDS * TICKS_A_SECOND * FORGED_A_TICK))
    ticks = [[udp_frame(next(addresses)) for _ in range(FORGED_A_TICK)]
             for _ in range(SECONDS * TICKS_A_SECOND)]
    arrived = collections.Counter()
    start = time.monotonic()
    for tick, forged in enumerate(ticks):
        time.sleep(max(0, start + tick / TICKS_A_SECOND - time.monotonic()))
        traffic.send(udp_frame(POLITE))
        traffic.send(udp_frame(HEAVY), HEAVY_A_TICK)
        last_heavy = time.monotonic() - start
        for frame in forged:
            traffic.send(frame)
        last_forged = time.monotonic() - start
        arrived += traffic.arrivals(0)
    arrived += traffic.arrivals()
    polite, heavy = arrived.pop(POLITE, 0), arrived.pop(HEAVY, 0)
    print_table("The policy allows each source 100/s after a burst of 200, and 5000 new sources/s.",
                ["Sender", "Sent", "Arrived", "Due"], [
                    ["polite client", len(ticks), polite, len(ticks)],
                    ["heavy sender", len(ticks) * HEAVY_A_TICK, heavy, int(200 + 100 * last_heavy)],
                    ["forged addresses", len(ticks) * FORGED_A_TICK, arrived.total(),
                     int(5000 + 5000 * last_forged)]])


def ask(api, query, count):
    statuses = collections.Counter()
    for _ in range(count):
        api.request("GET", f"/v1/check?{query}")
        reply = api.getresponse()
        reply.read()
        statuses[reply.status] += 1
    wait = f" (Retry-After: {reply.headers['Retry-After']})" if reply.status == 429 else ""
    print(f"\n{count} requests with {query}:\n  {statuses[200]} allowed, "
          f"{statuses[429]} got 429{wait}")


def upgrade(daemon, api):
    print("\n== 2. A customer on 100 requests a minute is upgraded in mid-window ==")
    ask(api, "user=bob", 150)
    show(daemon, "tier", "set", "bob", "premium")
    ask(api, "user=bob", 150)
    show(daemon, "explain", "user=bob")


def hand_down(daemon, api, traffic):
    print("\n== 3. A client that ignores its 429s is handed down to XDP ==")
    print(f"\nPackets from {GUESSER}: {traffic.passes(GUESSER, 20)} of 20 arrive.")
    ask(api, f"ip={GUESSER}&user=admin&method=POST&path=/login", 60)
    show(daemon, "bans")
    print(f"\nPackets from {GUESSER}: {traffic.passes(GUESSER, 20)} of 20 arrive.")


def main():
    if os.geteuid() != 0:
        sys.exit("The demo makes network namespaces and loads XDP; run `sudo make demo`.")
    with (tempfile.TemporaryDirectory(prefix="rw-") as directory, Network() as network,
          Instance(directory, network.server.prefix, network.pin_dir) as daemon,
          Traffic(network) as traffic):
        print("\nRunning the presets dns and saas in a network namespace of their own.")
        daemon.start("".join(daemon.command("init", preset, prefix=daemon.prefix).stdout
                             for preset in ("dns", "saas")))
        flood(traffic)
        show(daemon, "status")
        api = http.client.HTTPConnection("127.0.0.1", 7380)
        with network.server.entered():
            api.connect()
        upgrade(daemon, api)
        hand_down(daemon, api, traffic)
        daemon.stop(signal.SIGINT)
    print("\nThe namespaces and the filter are gone. Next: build/rateweir init dns > dns.yaml")


if __name__ == "__main__":
    main()
