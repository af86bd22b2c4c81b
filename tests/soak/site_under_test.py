"""What is soaked: a daemon that filters and decides alone, and a fleet of two under Sentinel.

The first, and one of the fleet, each have an nginx in front.
"""

import contextlib
import json
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleets import Member
from floods import sites
from floods.forging import WEB_PORT
from front_end import Nginx
from harness import free_port, wait_until
from network import private_mount
from redises import Redises
from traffic import Traffic, udp_frame

ALGORITHMS = ["sliding-log", "sliding-counter", "fixed-window", "token-bucket", "leaky-bucket"]
QUOTA = 10  # for each user and hour
TIERS = {"basic": 100, "plus": 200, "premium": 300}
# Each is a rate a second, and as large a burst.
PER_SOURCE, NEW_SOURCES, TOTAL = 50, 500, 100
FLOODED_PORT, CROWDED_PORT, OPEN_PORT, PROBED_PORT = 53, 123, 7, 13
UNPROVEN_SYNS = 5  # an hour
DENIED, UNLISTED = "203.0.113.4", "203.0.113.5"
HOOKS = ["native", "tc"]
SLOTS, NGINX_SLOTS = 3, 1000
LEASE, STORE_TIMEOUT = 30, 3  # seconds

REQUESTS = {
    "attributes": {"user": {"header": "X-User"}},
    "customers": {"by": "user", "default_tier": "basic", "file": "../customers.csv"},
    "requests": [
        *({"name": name, "match": {"path": f"/{name}"}, "key": ["user"], "algorithm": name,
           "limit": {"rate": f"{QUOTA}/h", "burst": QUOTA} if "bucket" in name else f"{QUOTA}/h"}
          for name in ALGORITHMS),
        *({"name": name, "match": {"path": f"/{name}"}, "key": ["user"], "in_flight": slots,
           "lease": f"{LEASE}s"} for name, slots in (("slots", SLOTS), ("page", NGINX_SLOTS))),
        {"name": "never", "match": {"path": "/never"}, "limit": "0/h"},
        {"name": "crowd", "match": {"path": "/crowd"}, "key": ["user"], "limit": "1000/min"},
        {"name": "plan", "match": {"path": "/plan"}, "key": ["user"],
         "limit": {tier: f"{count}/min" for tier, count in TIERS.items()}}],
    # Both are small, so that the floods keep them full.
    "memory": {"requests": "1MiB", "sources": 65536}}
PACKETS = {
    "interfaces": [{"name": "in0", "mode": HOOKS[0]}],
    "deny": [DENIED],
    "packets": [
        {"name": "web", "match": {"protocol": "tcp", "port": WEB_PORT, "syn": True},
         "per_source": "100/s", "new_sources": f"{UNPROVEN_SYNS}/h"},
        {"name": "flooded", "match": {"protocol": "udp", "port": FLOODED_PORT},
         "per_source": f"{PER_SOURCE}/s", "new_sources": f"{NEW_SOURCES}/s"},
        {"name": "crowded", "match": {"protocol": "udp", "port": CROWDED_PORT},
         "total": f"{TOTAL}/s"}]}


def list_users(path, seconds):
    """One for each second. Unlisted, a user with one request could be evicted like any stranger."""
    now = int(time.monotonic())
    users = range(now - 60, now + seconds + 600)
    path.write_text("user,tier\n" + "".join(f"u{user},basic\n" for user in users))


class Spans(list):
    """Stretches of time in which a promise is weaker."""

    @contextlib.contextmanager
    def during(self, since=0):
        span = [time.monotonic() - since, float("inf")]
        self.append(span)
        yield
        span[1] = time.monotonic()

    def cover(self, moment):
        return any(start <= moment <= end for start, end in self)

    def since(self, moment):
        return any(moment <= end for _, end in self)


class Network(sites.Site):
    def connect(self):
        """Each new cable needs GRO, as the first does, to carry challenges back."""
        super().connect()
        self.client.run("ethtool", "-K", "out0", "gro", "on")


class Daemon(Member):
    def __init__(self, name, directory, disk, sections):
        self.name, self.sections = name, sections
        self.grpc_port, self.admin_port = free_port(), free_port()
        self.down = Spans()       # it need not answer
        self.forgetful = Spans()  # what it admits may be forgotten
        self.cut_off = Spans()    # it need not know what the others admit
        self.restarting = Spans()  # it is being taken over
        self.resp_socket = f"unix:{directory}/{name}/resp.sock"
        super().__init__(directory / name, None, {})
        self.env["RATEWEIR_STATE_DIR"] = f"{disk}/{name}"

    def policy_of(self, _, extra_rules):
        """Extra rules go first, so that all the others move."""
        listen = {protocol: f"127.0.0.1:{getattr(self, protocol + '_port')}"
                  for protocol in ("http", "resp", "grpc", "admin")}
        listen["resp"] = [listen["resp"], self.resp_socket]
        moved = {name: [rule, *self.sections[name]] for name, rule in extra_rules.items()
                 if name in self.sections}
        return json.dumps({"listen": listen, **self.sections, **moved})


class Site(contextlib.ExitStack):
    """Within the block, this thread and all that it starts are on the network's server."""

    def build(self, seconds):
        self.faults_found, self.loops = [], []
        self.is_over = threading.Event()
        self.network = self.enter_context(Network())
        self.cable = threading.Lock()  # held to send over it, or to replace it
        self.visiting = threading.Lock()  # the same, for connections, which last longer
        self.disk = Path(self.enter_context(private_mount("tmpfs", "size=48m")))
        self.enter_context(self.network.server.entered())
        directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rw-")))
        list_users(directory / "customers.csv", seconds)

        self.probe = self.enter_context(Traffic(self.network, PROBED_PORT))

        redises = self.enter_context(Redises(directory))
        master = redises.one()
        self.redises = [master, redises.replica_of(master)]
        self.sentinel = redises.sentinel_of(master, "sentinel down-after-milliseconds main 8000")
        store = {"redis": self.sentinel.url, "sentinel": "main", "timeout": f"{STORE_TIMEOUT}s"}

        self.edge = Daemon("edge", directory, self.disk, REQUESTS | PACKETS)
        self.edge.env["RATEWEIR_PIN_DIR"] = self.network.pin_dir
        self.fleet = [Daemon(name, directory, self.disk, REQUESTS | {"store": store})
                      for name in ("left", "right")]
        self.daemons = [self.edge, *self.fleet]
        for daemon in self.daemons:
            self.enter_context(daemon).start()
        self.await_fleet()
        self.nginxes = [
            self.enter_context(Nginx(self.edge, self.edge.resp_socket)),
            self.enter_context(Nginx(self.fleet[0], f"127.0.0.1:{self.fleet[0].resp_port}"))]

        self.threads = self.enter_context(ThreadPoolExecutor(32))
        self.callback(self.is_over.set)

    @property
    def hook(self):
        return self.edge.sections["interfaces"][0]["mode"]

    def await_filter(self):
        """Only XDP shows on the link, so a filter that works and does not show is at tc."""
        def filters():
            for source in (DENIED, UNLISTED):
                self.probe.send(udp_frame(source, PROBED_PORT))
            return set(self.probe.arrivals()) == {UNLISTED}

        wait_until(filters, "the filter")
        wait_until(lambda: bool(self.network.server.program_id()) == (self.hook == "native"),
                   f"the filter to be at {self.hook} alone")

    def await_fleet(self):
        """Restoring a full memory to Redis gives way to other work, and so can take minutes."""
        for member in self.fleet:
            wait_until(lambda: time.sleep(0.2) or member.is_well(), "the store", 600)

    def master(self):
        port = int(self.sentinel("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1])
        return next(server for server in self.redises if server.port == port)

    def pins(self):
        return os.listdir(self.network.pin_dir)

    def expect(self, holds, complaint):
        if not holds:
            self.faults_found.append(complaint)
            print(f"WRONG: {complaint}", flush=True)

    def every(self, seconds, step):
        """Calls `step` on a thread of its own, with pauses, until the load is stopped."""
        def loop():
            while not self.is_over.wait(seconds):
                step()
        self.loops.append(self.threads.submit(loop))

    def check_load(self):
        for loop in self.loops:
            if loop.done():
                loop.result()

    def stop_load(self):
        self.is_over.set()
        for loop in self.loops:
            loop.result()
