"""Bans and tiers change throughout, and whatever a command confirmed must stay so."""

import random
import threading
import time

from harness import wait_until
from site_under_test import OPEN_PORT, TIERS
from traffic import Traffic, udp_frame

SUBJECTS = 40  # addresses, and customers, for each daemon


class Changes:
    """Each daemon has its own subjects. One whose last command failed may be either way."""

    def __init__(self, site, seed):
        self.site, self.random, self.lock = site, random.Random(seed), threading.Lock()
        self.bans, self.tiers = ({daemon: {} for daemon in site.daemons} for _ in range(2))
        self.confirmed = self.failed = self.checked = 0
        self.probe = site.enter_context(Traffic(site.network, OPEN_PORT))
        site.every(0.1, self.change)

    def change(self):
        number = self.random.randrange(len(self.site.daemons))
        daemon, subject = self.site.daemons[number], self.random.randrange(SUBJECTS)
        address, customer = f"192.0.2.{number * SUBJECTS + subject + 1}", f"{daemon.name}{subject}"
        tier = self.random.choice(list(TIERS))
        with self.lock:
            if self.random.random() < 0.5:
                self.command(daemon, self.tiers, customer, tier, "tier", "set", customer, tier)
            elif self.bans[daemon].get(address):
                self.command(daemon, self.bans, address, False, "unban", address)
            else:
                self.command(daemon, self.bans, address, True, "ban", address, "--for", "30days")

    def command(self, daemon, facts, subject, value, *words):
        facts[daemon].pop(subject, None)
        if daemon.command(*words, check=False).returncode == 0:
            facts[daemon][subject] = value
            self.confirmed += 1
        else:
            self.failed += 1

    def differences(self, daemon, author):
        banned, tiers = daemon.banned(), daemon.tiers()
        for address, is_banned in self.bans[author].items():
            is_refused = daemon.ask(ip=address, cost=0)["rule"] == "ban"
            if not is_banned == is_refused == (address in banned):
                yield f"the {'ban' if is_banned else 'unban'} of {address}"
        for customer, tier in self.tiers[author].items():
            limit = daemon.ask(user=customer, path="/plan", cost=0)["limit"]
            if (tiers.get(customer), limit) != (tier, TIERS[tier]):
                yield f"the tier {tier} of {customer}"
        self.checked += len(self.bans[author]) + len(self.tiers[author])

    def check_filter(self, fault):
        bans = self.bans[self.site.edge]
        with self.site.cable:
            for address in bans:
                self.probe.send(udp_frame(address, OPEN_PORT))
        wrong = set(self.probe.arrivals(0.2)) ^ {address for address in bans if not bans[address]}
        self.site.expect(not wrong, f"after {fault}, the filter is wrong about {sorted(wrong)}")

    def check(self, fault):
        site = self.site
        with self.lock:
            for member in site.fleet:
                wait_until(lambda: member.store()["in_step"], "bans and tiers to be read", 60)
            self.check_filter(fault)
            pairs = [(daemon, author) for daemon in site.fleet for author in site.fleet]
            for daemon, author in [(site.edge, site.edge), *pairs]:
                # Another member's change may still be on its way.
                deadline = time.monotonic() + (0 if daemon is author else 20)
                while (lost := [*self.differences(daemon, author)]) and time.monotonic() < deadline:
                    time.sleep(0.5)
                site.expect(not lost, f"after {fault}, {daemon.name} lacks {', '.join(lost)}")

    def judge(self):
        self.site.expect(self.confirmed > 0, "no change was confirmed")
        yield "bans and tiers", (f"{self.confirmed:,} changes confirmed and {self.failed:,} not; "
                                 f"{self.checked:,} checks of them")
