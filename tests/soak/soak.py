"""Keeps up packets, requests and changes while one fault follows another, and checks from outside.

    soak.py SECONDS SEED

The first half has every fault. The second kills no daemon, so that a leak has time to show. A round
of faults is always finished, so even the shortest run takes over a minute.
"""

import collections
import random
import sys
import time

from changes import Changes
from faults import FATAL, SURVIVED, reload
from packet_load import PacketLoad
from report import print_table
from request_load import RequestLoad
from resources import Resources
from site_under_test import Site


class Soak:
    def __init__(self, site, seed):
        self.site, self.random, self.done = site, random.Random(seed), collections.Counter()
        self.changes, self.resources = Changes(site, seed), Resources(site)
        self.judges = [PacketLoad(site), RequestLoad(site, seed), self.changes, self.resources]

    def round(self, faults):
        for fault in self.random.sample(faults, len(faults)):
            name = fault.__name__.replace("_", " ")
            time.sleep(self.random.uniform(0.2, 1.5))
            print(f"{time.monotonic():.2f} {name}", flush=True)
            fault(self.site)
            self.done[name] += 1
            self.site.check_load()
            self.changes.check(name)
            self.resources.sample_kernel()
            if faults is SURVIVED:
                self.resources.sample_processes()

    def run(self, seconds):
        start = time.monotonic()
        self.round(SURVIVED + FATAL)
        while time.monotonic() < start + seconds / 2:
            self.round(SURVIVED + FATAL)
        # A daemon's first reload takes memory that later ones use again.
        self.round([reload])
        self.round(SURVIVED)
        while time.monotonic() < start + seconds:
            self.round(SURVIVED)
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
            for daemon in site.daemons:
                print(f"\nThe end of {daemon.name}'s log:", *daemon.log().splitlines()[-30:],
                      sep="\n")
            raise
    print("\nEvery check held.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
