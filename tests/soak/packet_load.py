"""Packets at the filter, judged by what reaches sockets behind it."""

import collections
import contextlib
import ipaddress
import socket
import struct
import time

from harness import BUILD
from site_under_test import CROWDED_PORT, FLOODED_PORT, NEW_SOURCES, PER_SOURCE, TOTAL
from traffic import Traffic, udp_frame

POLITE = ["203.0.113.1", "2001:db8:1::1"]
HEAVY = ["203.0.113.2", "2001:db8:2::1"]
BANNED = "203.0.113.3"
FORGED = ipaddress.ip_network("32.0.0.0/3")
FLOOD_BATCH = 6400
SO_TIMESTAMPNS = 35
# A kernel tick, and the time between the filter's verdict and the socket's stamp.
SLACK_SECONDS = 0.05


class Meter:
    """Finds the most by which arrivals exceeded rate × t, over all stretches of time."""

    def __init__(self, rate):
        self.rate, self.count, self.level, self.peak, self.last = rate, 0, 0, 0, 0

    def add(self, moment):
        self.level = max(0, self.level - (moment - self.last) * self.rate) + 1
        self.count, self.peak, self.last = self.count + 1, max(self.peak, self.level), moment


class PacketLoad:
    def __init__(self, site):
        self.site, self.forged = site, 0
        self.sent, self.arrived = collections.Counter(), collections.Counter()
        self.meters = {"new_sources": Meter(NEW_SOURCES), "total": Meter(TOTAL),
                       **{source: Meter(PER_SOURCE) for source in HEAVY}}
        self.flooded, self.crowded = (site.enter_context(Traffic(site.network, port))
                                      for port in (FLOODED_PORT, CROWDED_PORT))
        site.callback(site.stop_load)
        site.edge.command("ban", BANNED, "--for", "forever")
        for source in POLITE + HEAVY:
            assert self.flooded.passes(source, 1) == 1, f"{source} did not become known"
        for traffic in (self.flooded, self.crowded):
            traffic.sink.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            traffic.sink.setblocking(False)
        self.frames = [(source, udp_frame(source, FLOODED_PORT))
                       for source in POLITE + HEAVY * 10 + [BANNED]]
        self.frames += [("total", udp_frame(f"203.0.113.{host}", CROWDED_PORT))
                        for host in range(100, 120)]
        site.every(0.05, self.send)
        site.every(0.25, self.flood)
        site.every(0.25, self.receive)

    def send(self):
        with self.site.cable:
            for name, frame in self.frames:
                self.flooded.send(frame)
                self.sent[name] += 1

    def flood(self):
        first = FORGED[self.forged % (FORGED.num_addresses - FLOOD_BATCH)]
        with self.site.cable:
            self.site.network.client.run(BUILD / "tests/bench/frame_sender", "out0", FLOOD_BATCH,
                                         int(first), 1)
        self.forged += FLOOD_BATCH

    def receive(self):
        for traffic in (self.flooded, self.crowded):
            with contextlib.suppress(BlockingIOError):
                while True:
                    _, [(_, _, stamp)], _, (source, *_) = traffic.sink.recvmsg(1, 64)
                    seconds, nanos = struct.unpack("qq", stamp)
                    self.count(traffic, source.removeprefix("::ffff:"), seconds + nanos / 1e9)

    def count(self, traffic, source, moment):
        name = ("total" if traffic is self.crowded else
                source if source in (*POLITE, *HEAVY, BANNED) else "new_sources")
        self.arrived[name] += 1
        if name in self.meters:
            self.meters[name].add(moment)

    def judge(self):
        time.sleep(0.2)
        self.receive()
        self.sent["new_sources"], expect = self.forged, self.site.expect
        for source in POLITE:
            lost = self.sent[source] - self.arrived[source]
            expect(lost == 0, f"the polite {source} lost {lost} packets")
            yield f"polite {source}", f"{self.arrived[source]:,} of {self.sent[source]:,} arrived"
        expect(self.arrived[BANNED] == 0, "packets of a banned source arrived")
        yield f"banned {BANNED}", f"{self.arrived[BANNED]} of {self.sent[BANNED]:,} arrived"
        for name, meter in self.meters.items():
            expect(meter.peak <= meter.rate * (1 + SLACK_SECONDS) + 1,
                   f"{name} passed a burst of {meter.peak:.0f}, not {meter.rate}")
            expect(meter.count > meter.rate, f"{name} passed only {meter.count} packets")
            yield (f"{name} at {meter.rate}/s", f"{meter.count:,} of {self.sent[name]:,} arrived; "
                   f"largest burst {meter.peak:.1f} of {meter.rate}")
