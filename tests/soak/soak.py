"""Keeps up packets, requests and changes while one fault follows another, and checks from outside.

    soak.py SECONDS SEED

The first two fifths have every fault, and the next tenth only restarts. The second half replaces no
process, so that a leak has time to show. A round of faults is always finished, so even the shortest
run takes a few minutes.
"""

import collections
import random
import sys
import time

from changes import Changes
from faults import FATAL, RESTARTS, SURVIVED, reload
from nginx_load import NginxLoad
from packet_load import PacketLoad
from report import print_table
from request_load import RequestLoad
from resources import Resources
from site_under_test import Site
from ticket_load import TicketLoad
from visitor_load import VisitorLoad


class Soak:
    def __init__(self, site, seed):
        self.site, self.random, self.done = site, random.Random(seed), collections.Counter()
        self.changes, self.resources = Changes(site, seed), Resources(site)
        self.judges = [PacketLoad(site), VisitorLoad(site), RequestLoad(site, seed),
                       TicketLoad(site, "alone", [site.edge], seed),
                       TicketLoad(site, "fleet", site.fleet, seed),
                       *(NginxLoad(site, nginx) for nginx in site.nginxes),
                       self.changes, self.resources]

    def round(self, faults, sample=lambda: None):
        for fault in self.random.sample(faults, len(faults)):
            name = fault.__name__.replace("_", " ")
            time.sleep(self.random.uniform(0.2, 1.5))
            print(f"{time.monotonic():.2f} {name}", flush=True)
            fault(self.site)
            self.done[name] += 1
            self.site.check_load()
            self.changes.check(name)
            self.resources.sample_kernel()
            sample()

    def rounds(self, faults, until, at_least=1, **options):
        while at_least > 0 or time.monotonic() < until:
            self.round(faults, **options)
            at_least -= 1

    def run(self, seconds):
        start = time.monotonic()
        self.rounds(SURVIVED + RESTARTS + FATAL, start + seconds * 0.4)
        self.rounds(RESTARTS, start + seconds / 2, 3, sample=self.resources.sample_inherited)
        # A daemon's first reload takes memory that later ones use again.
        self.round([reload])
        self.rounds(SURVIVED, start + seconds, sample=self.resources.sample_processes)
        self.site.stop_load()
        print_table(f"After {time.monotonic() - start:.0f} s", ["Of", "Seen"],
                    [*((name, f"{count} ×") for name, count in sorted(self.done.items())),
                     *(row for judge in self.judges for row in judge.judge())])


def main(seconds, seed):
    with Site() as site:
        site.build(seconds)
        try:
            Soak(site, seed).run(seconds)
            assert not site.faults_found, f"{len(site.faults_found)} checks failed; see WRONG above"
        except BaseException:
            for each in site.daemons + site.nginxes:
                print(f"\nThe end of {each.name}'s log:", *each.log().splitlines()[-30:], sep="\n")
            raise
    print("\nEvery check held.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
