"""Requests through nginx's module. Unless its daemon is dead, none is unlimited and none fails."""

import collections
import time

from site_under_test import NGINX_SLOTS
from ticket_load import Session, judge_slots

ALLOWED, REFUSED, UNLIMITED = (200, "allowed"), (429, "refused"), (200, "unavailable")


class NginxLoad:
    def __init__(self, site, nginx):
        self.site, self.nginx = site, nginx
        self.outcomes = {ALLOWED: collections.Counter(), REFUSED: collections.Counter()}
        self.sessions, self.tally = [], collections.Counter()
        site.every(0.005, lambda: self.ask("/never", "anyone", REFUSED))
        site.every(0, self.run_session)

    def ask(self, path, user, due):
        began = time.monotonic()
        try:
            response = self.nginx.ask(path, user)
            outcome = response.status, response.headers.get("x-verdict")
        except (OSError, IndexError) as error:
            outcome = repr(error)
        self.outcomes[due][outcome] += 1
        self.site.expect(outcome == due or outcome == UNLIMITED
                         and self.nginx.daemon.down.since(began),
                         f"{self.nginx.name} answered {path} with {outcome} at {began:.2f}")

    def run_session(self):
        """Each request takes a slot, which the module must give back."""
        self.sessions.append(Session([self.nginx.daemon], "/page"))
        with self.sessions[-1].judged(self.site, self.tally) as session:
            for _ in session.steps():
                self.ask(session.path, session.user, ALLOWED)
                time.sleep(0.01)
            session.expect_free(NGINX_SLOTS)

    def judge(self):
        name, seen = self.nginx.name, sum(self.outcomes.values(), collections.Counter())
        self.site.expect(seen[ALLOWED] and seen[REFUSED], f"{name} gave only {seen}")
        alerts = [line for line in self.nginx.log().splitlines() if "[alert]" in line]
        self.site.expect(not alerts, f"{name} logged {alerts[:5]}")
        yield name, (f"of {seen.total():,} requests, {seen[ALLOWED]:,} served, {seen[REFUSED]:,} "
                     f"refused and {seen[UNLIMITED]:,} let through for a dead daemon")
        yield judge_slots(self.site, name, self.sessions, self.tally, NGINX_SLOTS)
