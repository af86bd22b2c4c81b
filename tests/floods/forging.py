"""Forged packets, and floods of them.

Unless a flood says otherwise, they look like the real clients' own, down to the TCP options, so
that a filter cannot tell them apart by a field that a forger could as well get right.
"""

import collections
import contextlib
import dataclasses
import socket
import struct
import subprocess

from harness import BUILD, running
from traffic import checksum, frame_of, ip_packet

WEB_PORT, SSH_PORT, DNS_PORT, GAME_PORT = 80, 22, 53, 27015
CLOSED_PORT = 8081
SYN, RST, ACK = 0x02, 0x04, 0x10
# Linux's: MSS, SACK, timestamps and window scale.
SYN_OPTIONS = bytes.fromhex("020405b4 0402 080a0102030400000000 01 030307")
# www.example.com A, with EDNS.
QUERY = (bytes.fromhex("0000 0000 0001 0000 0000 0001") + b"\3www\7example\3com\0" +
         bytes.fromhex("0001 0001  00 0029 04d0 00000000 0000"))
GAME_BYTES = 64
# No host of the test network has these, so nothing answers what is sent to them.
FORGED = {4: "16.0.0.0/4", 6: "3fff::/20"}
# Real clients' ports start here, and the flood's lie below.
FIRST_REAL_PORT = 32768

Sent = collections.namedtuple("Sent", "packets seconds cpu_seconds")


def segment(port, flags=SYN, options=SYN_OPTIONS, sequence=0, source_port=20000):
    window = 0 if flags & RST else 64240
    return socket.IPPROTO_TCP, struct.pack("!HHIIBBHI", source_port, port, sequence, 0,
                                           20 + len(options) << 2, flags, window, 0) + options


def datagram(port, payload, source_port=20000):
    return socket.IPPROTO_UDP, struct.pack("!HHHH", source_port, port, 8 + len(payload),
                                           0) + payload


def guessed_proof(port):
    """A SYN, and a RST that guesses at the answer to a challenge that its sender never saw."""
    return segment(port), segment(port, RST, b"")


def fragments(packet, identification, size=1400):
    """Of a packet from `ip_packet`, in order."""
    ipv4 = packet[0] >> 4 == 4
    header, payload = (packet[:20], packet[20:]) if ipv4 else (packet[:40], packet[40:])

    def fragment(offset):
        data, more = payload[offset:offset + size], offset + size < len(payload)
        if ipv4:
            start = header[:2] + struct.pack("!HHH", 20 + len(data), identification,
                                             more << 13 | offset // 8) + header[8:10]
            return start + checksum(start + header[12:]) + header[12:] + data
        return (header[:4] + struct.pack("!HB", 8 + len(data), socket.IPPROTO_FRAGMENT) +
                header[7:] + struct.pack("!BxHI", header[6], offset | more, identification) + data)

    return [fragment(offset) for offset in range(0, len(payload), size)]


WEB_SYN, SSH_SYN = segment(WEB_PORT), segment(SSH_PORT)
DNS_QUERY, GAME_DATAGRAM = datagram(DNS_PORT, QUERY), datagram(GAME_PORT, bytes(GAME_BYTES))


@dataclasses.dataclass(frozen=True)
class Flood:
    """`rate` counts all packets. paced_flood.c says what the other fields mean."""

    packets: list
    rate: float
    sources: str = None
    pool: int = 0
    ramp: float = 0
    delay: float = 0
    reflect: int = 0
    seed: int = 0
    ttl: int = 64

    @contextlib.contextmanager
    def started(self, site, seconds, count="inf"):
        sources = self.sources or FORGED[site.family]
        frames = [frame_of(ip_packet(sources.split("/")[0], *packet, ttl=self.ttl)).hex()
                  for packet in self.packets]
        options = {"from": sources, "rate": self.rate, "seconds": seconds, "count": count,
                   "pool": self.pool, "ramp": self.ramp, "delay": self.delay,
                   "reflect": self.reflect, "seed": self.seed}
        with running([*site.client.prefix, BUILD / "tests/floods/paced_flood",
                      *(f"--{name}={value}" for name, value in options.items()), *frames],
                     stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield Sender(process)

    def send(self, site, seconds, count="inf"):
        with self.started(site, seconds, count) as sender:
            return sender.wait()


def unsolicited_floods(rate):
    """By name: a title, and a flood that nothing on the server is waiting for."""
    def reflected(port):
        return Flood([datagram(0, bytes(180), port)], rate, reflect=1)

    return {
        "ack": ("ACKs to an open port", Flood([segment(WEB_PORT, ACK, b"")], rate)),
        "rst": ("RSTs to an open port", Flood([segment(WEB_PORT, RST, b"")], rate)),
        "syn": ("SYNs to a closed port", Flood([segment(CLOSED_PORT)], rate)),
        "udp": ("UDP to a closed port", Flood([datagram(CLOSED_PORT, bytes(GAME_BYTES))], rate)),
        "ntp": ("reflected NTP answers", reflected(123)),
        "cldap": ("reflected CLDAP answers", reflected(389)),
        "dns": ("reflected DNS answers", reflected(DNS_PORT)),
        "syn-ack": ("reflected SYN-ACKs",
                    Flood([segment(0, SYN | ACK, source_port=443)], rate, reflect=1))}


def marked_pools(rate):
    """By name: a title, and a flood from addresses that come back every half second or so, as real
    clients do, but with one value that theirs do not have."""
    def pool(payload=bytes(GAME_BYTES), **options):
        return Flood([datagram(GAME_PORT, payload)], rate, pool=rate // 2, **options)

    return {"ttl": ("one TTL", pool(ttl=243)), "length": ("one length", pool(bytes(100)))}


class Sender:
    def __init__(self, process):
        self.process = process

    def wait(self):
        packets, seconds, cpu_seconds = self.process.stdout.read().split()
        return Sent(int(packets), float(seconds), float(cpu_seconds))

    def stop(self):
        self.process.stdin.close()
        return self.wait()
