"""Slots under `in_flight`, taken at all of a group's daemons at once and settled at another.

Each session has a user of its own, so that what a crash or an outage leaves open troubles no other.
"""

import collections
import contextlib
import random
import time

import redis

from fleets import together
from site_under_test import LEASE, SLOTS, STORE_TIMEOUT
from test_tickets import post, tickets_of

UNANSWERED = OSError, IndexError, redis.ConnectionError


class Session:
    """At least a second of one user's requests. Its complaints hold only if nothing went away."""

    def __init__(self, daemons, path):
        self.daemons, self.path, self.began = daemons, path, time.monotonic()
        self.user, self.complaints, self.is_stalled = f"u{int(self.began)}", [], False

    def steps(self):
        while (before := time.monotonic()) < self.began + 1:
            yield
            # On a machine so busy, a daemon may rightly take Redis for dead.
            self.is_stalled |= time.monotonic() - before > STORE_TIMEOUT

    def free_slots(self):
        return {daemon.left(user=self.user, path=self.path) for daemon in self.daemons}

    def await_slots(self, count, deadline):
        while (free := self.free_slots()) != {count} and time.monotonic() < deadline:
            time.sleep(0.1)
        return free == {count}

    def expect_free(self, count):
        """Well before the lease would free them anyway."""
        deadline = time.monotonic() + LEASE / 2
        if self.is_steady() and not self.await_slots(count, deadline):
            self.complaints.append(f"{self.free_slots()} slots are free, not {count}")

    def meets(self, *kinds):
        return any(getattr(daemon, kind).since(self.began)
                   for daemon in self.daemons for kind in kinds)

    def is_steady(self):
        return not self.is_stalled and not self.meets("down", "cut_off")

    @contextlib.contextmanager
    def judged(self, site, tally):
        try:
            yield self
        except UNANSWERED as error:
            site.expect(self.meets("down"), f"{self.path} for {self.user} failed: {error!r}")
        if self.is_steady():
            tally.update(steady=1, restarted=self.meets("restarting"))
            site.expect(not self.complaints, f"{self.path} for {self.user} at "
                        f"{self.daemons[0].name}: {'; '.join(self.complaints)}")
        time.sleep(max(0, self.began + 1 - time.monotonic()))


def judge_slots(site, name, sessions, tally, slots):
    """What was not settled is free after its lease."""
    deadline = time.monotonic() + 2 * LEASE
    stuck = [each.user for each in sessions if not each.await_slots(slots, deadline)]
    site.expect(not stuck, f"{name}: slots of {stuck} never came back")
    site.expect(tally["steady"] > 0, f"{name}: every session met a crash or an outage")
    return (f"slots, {name}",
            f"all back for {len(sessions) - len(stuck)} of {len(sessions)} users; "
            f"{tally['steady']} met no crash or outage, {tally['restarted']} of them a restart")


class TicketLoad:
    def __init__(self, site, name, daemons, seed):
        self.site, self.name, self.daemons = site, name, list(daemons)
        self.random, self.sessions, self.tally = random.Random(seed), [], collections.Counter()
        self.most = 0
        site.every(0, self.run_session)

    def run_session(self):
        self.sessions.append(Session(self.daemons, "/slots"))
        with self.sessions[-1].judged(self.site, self.tally) as session:
            held, most = [], 0
            for _ in session.steps():
                held += self.take(session)
                most = max(most, len(held))
                time.sleep(0.05)
                self.settle(session, held, keep=self.random.randrange(SLOTS))
            # Now and then one is left to its lease.
            self.settle(session, held, keep=int(len(self.sessions) % 5 == 0))
            self.tally["abandoned"] += len(held)
            session.expect_free(SLOTS - len(held))
            if most > SLOTS:
                session.complaints.append(f"{most} were in flight")
            if session.is_steady():
                self.most = max(self.most, most)

    def take(self, session):
        """Returns each ticket with the daemon that is to settle it."""
        taken = together(self.daemons, lambda daemon: tickets_of(
            daemon, SLOTS + 1, user=session.user, path=session.path))
        return [(ticket.decode(), self.daemons[number - 1])
                for number, tickets in enumerate(taken) for ticket in tickets]

    def settle(self, session, held, keep):
        while len(held) > keep:
            ticket, settler = held.pop(self.random.randrange(len(held)))
            replies = [post(daemon, ticket=ticket, status=200).json
                       for daemon in (settler, self.random.choice(self.daemons))]
            if replies == [{"settled": True}, {"settled": False}]:
                self.tally["settled"] += 1
            else:
                session.complaints.append(f"settling twice gave {replies}")

    def judge(self):
        self.site.expect(self.most >= SLOTS, f"{self.name}: the slots were never all taken")
        yield (f"tickets, {self.name}",
               f"{self.tally['settled']:,} settled just once and {self.tally['abandoned']} "
               f"abandoned; at most {self.most} of {SLOTS} in flight")
        yield judge_slots(self.site, self.name, self.sessions, self.tally, SLOTS)
