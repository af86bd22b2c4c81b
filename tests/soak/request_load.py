"""Requests at every endpoint, judged by the replies alone.

A new user comes each second, uses up an hour's quota within seconds, and goes on asking for half a
minute. So each fault meets users at every stage, and whatever is forgotten shows as an admission.
"""

import collections
import contextlib
import itertools
import random
import time

import grpc
import redis

from site_under_test import ALGORITHMS, QUOTA
from wire import Http, Resp

LIFETIME, EAGER = 30, 4  # seconds
ENDPOINTS = ["check", "post", "auth", "nginx", "resp", "grpc"]
METHOD = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"


def field(number, content):
    """Protobuf, for lengths under 128."""
    return bytes([number << 3 | 2, len(content)]) + content


class Endpoints(contextlib.ExitStack):
    """Each endpoint's method says whether the request may go ahead."""

    def connect(self, daemon):
        self.http = self.enter_context(contextlib.closing(Http(daemon.http_port)))
        self.redis = self.enter_context(contextlib.closing(Resp(daemon.resp_port)))
        self.channel = self.enter_context(grpc.insecure_channel(
            f"127.0.0.1:{daemon.grpc_port}",
            [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]))

    def check(self, user, path):
        return self.http.check(f"user={user}&path={path}&wait=false").json["allowed"]

    def post(self, user, path):
        body = f'{{"user": "{user}", "path": "{path}", "wait": false}}'
        return self.http.post(body).json["allowed"]

    def forwarded(self, target, user, path):
        return self.http.ask(target, {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Uri": path,
                                      "X-User": user}).status

    def auth(self, user, path):
        return {200: True, 429: False}[self.forwarded("/v1/auth", user, path)]

    def nginx(self, user, path):
        return {204: True, 403: False}[self.forwarded("/v1/auth/nginx", user, path)]

    def resp(self, user, path):
        return {0: True, 1: False}[self.redis.ask(f"RW.CHECK user {user} path {path}")[0]]

    def grpc(self, user, path):
        entries = b"".join(field(1, field(1, key) + field(2, value.encode()))
                           for key, value in ((b"user", user), (b"path", path)))
        reply = self.channel.unary_unary(METHOD)(field(1, b"soak") + field(2, entries), timeout=20)
        return {b"\x08\x01": True, b"\x08\x02": False}[reply[:2]]


Admission = collections.namedtuple("Admission", "asked answered hour daemon is_apart")


def surplus(admissions):
    """How many of one user's admissions came when the quota was known to be used up."""
    def counts(earlier, later):
        return (earlier.answered <= later.asked and earlier.hour == later.hour
                and not earlier.is_apart and not later.is_apart
                and not earlier.daemon.forgetful.cover(earlier.answered)
                and (earlier.daemon is later.daemon
                     or not later.daemon.cut_off.cover(later.answered)))
    return sum(sum(counts(earlier, later) for earlier in admissions) >= QUOTA
               for later in admissions)


class Asker:
    """One daemon's client. `admissions` is shared by all whose daemons share their usage."""

    def __init__(self, site, daemon, admissions, seed):
        self.site, self.daemon, self.admissions = site, daemon, admissions
        self.random, self.strangers = random.Random(seed), itertools.count()
        self.answers, self.unanswered, self.crowd = collections.Counter(), 0, 0
        self.endpoints = None
        site.every(0.02, lambda: self.attempt(self.ask_some))
        site.every(0.25, lambda: self.attempt(self.bring_crowd))
        site.every(1, lambda: self.attempt(self.scrape))

    def attempt(self, step):
        began = time.monotonic()
        try:
            step()
        except (OSError, IndexError, AssertionError, grpc.RpcError, redis.ConnectionError) as error:
            self.unanswered += 1
            self.site.expect(any(map(self.daemon.down.cover, (began, time.monotonic()))),
                             f"{self.daemon.name} failed in {step.__name__}: {error!r}")

    def ask_some(self):
        endpoints, self.endpoints = self.endpoints, None
        with contextlib.ExitStack() as on_failure:
            is_new, endpoints = not endpoints, on_failure.enter_context(endpoints or Endpoints())
            if is_new:
                endpoints.connect(self.daemon)
            for oldest in (EAGER, LIFETIME):
                self.ask(endpoints, int(time.monotonic()) - self.random.randrange(oldest))
            on_failure.pop_all()
        self.endpoints = endpoints

    def ask(self, endpoints, user):
        endpoint, asked = self.random.choice(ENDPOINTS), time.monotonic()
        is_allowed = getattr(endpoints, endpoint)(
            f"u{user}", f"/{ALGORITHMS[user % len(ALGORITHMS)]}")
        self.answers[endpoint] += 1
        if is_allowed:
            # A gRPC connection stays with the old daemon, which outside a fleet then counts apart.
            is_apart = (endpoint == "grpc" and self.daemon is self.site.edge
                        and self.daemon.restarting.since(asked))
            self.admissions[user].append(
                Admission(asked, time.monotonic(), time.time() // 3600, self.daemon, is_apart))

    def bring_crowd(self):
        """Keys that come once, to keep the daemon's memory full."""
        verdicts = self.daemon.verdicts({"user": f"{self.daemon.name}{next(self.strangers)}",
                                         "path": "/crowd"} for _ in range(200))
        self.site.expect(all(verdicts), f"{self.daemon.name} refused a first request")
        self.crowd += len(verdicts)

    def scrape(self):
        with contextlib.closing(Http(self.daemon.admin_port)) as admin:
            admin.send("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b"rateweir_" in admin.response().body
        self.answers["metrics"] += 1


class RequestLoad:
    def __init__(self, site, seed):
        self.site = site
        self.admissions = {name: collections.defaultdict(list) for name in ("alone", "fleet")}
        self.askers = [Asker(site, daemon, self.admissions["fleet" if i else "alone"], seed + i)
                       for i, daemon in enumerate(site.daemons)]

    def judge(self):
        expect = self.site.expect
        for asker in self.askers:
            expect(all(asker.answers[endpoint] for endpoint in [*ENDPOINTS, "metrics"]),
                   f"an endpoint of {asker.daemon.name} never answered: {asker.answers}")
            yield (f"requests to {asker.daemon.name}",
                   f"{asker.answers.total():,} answered and {asker.crowd:,} one-time keys; "
                   f"{asker.unanswered:,} attempts failed")
        for name, users in self.admissions.items():
            for user, admissions in users.items():
                expect(surplus(admissions) == 0,
                       f"{name}: u{user} got {len(admissions)} of {QUOTA} under "
                       f"{ALGORITHMS[user % len(ALGORITHMS)]}: "
                       f"{[(round(each.answered, 2), each.daemon.name) for each in admissions]}")
            counts = [len(admissions) for admissions in users.values()]
            expect(QUOTA in counts, f"{name}: nobody got just the quota")
            yield (f"quota of {QUOTA}, {name}",
                   f"{len(counts)} users: {counts.count(QUOTA)} got just that, "
                   f"{sum(count > QUOTA for count in counts)} more (at most {max(counts)}), "
                   f"{sum(map(surplus, users.values()))} admissions beyond the bounds")
