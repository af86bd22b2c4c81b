"""`make demo`: Rateweir at work on real traffic, between two private network namespaces."""

import collections
import http.client
import os
import signal
import sys

import yaml

from floods import servers
from floods.clients import newcomers, visit
from floods.forging import WEB_SYN, Flood
from floods.scenarios import Scenario
from floods.sites import Site, preset
from report import print_table
from traffic import Traffic

GUESSER = "198.18.0.99"
SYN_FLOOD = Scenario(servers.nginx, newcomers(visit), Flood([WEB_SYN], 100_000), seconds=3)


def show(daemon, *arguments):
    print(f"\n$ rateweir {' '.join(arguments)}")
    print(daemon.command(*arguments).stdout, end="")


def flood(protected):
    print("\n== 1. nginx is flooded with forged SYNs, while brand-new visitors come ==", flush=True)
    with Site() as bare:
        outcomes = {"bare, with SYN cookies": SYN_FLOOD.run(bare)}
    outcomes["behind Rateweir"] = SYN_FLOOD.run(protected)
    print_table("Each visitor has an address that the server has never seen, and one try.",
                ["Server", "Forged SYNs a second", "Kept out of the kernel", "Visitors served"],
                [[name, f"{outcome.sent.packets / outcome.sent.seconds:,.0f}",
                  f"{outcome.kept_out:.0%}", f"{sum(outcome.served)} of {len(outcome.served)}"]
                 for name, outcome in outcomes.items()])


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
    with Site() as site, Traffic(site) as traffic:
        print("\nRunning the presets web and saas in a network namespace of their own.")
        both = yaml.safe_load(preset("web")) | yaml.safe_load(preset("saas"))
        daemon = site.start_rateweir(yaml.safe_dump(both, sort_keys=False))
        flood(site)
        show(daemon, "status")
        api = http.client.HTTPConnection("127.0.0.1", 7380)
        with site.server.entered():
            api.connect()
        upgrade(daemon, api)
        hand_down(daemon, api, traffic)
        daemon.stop(signal.SIGINT)
    print("\nThe namespaces and the filter are gone. Next: build/rateweir init web > web.yaml")


if __name__ == "__main__":
    main()
