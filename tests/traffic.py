"""Real packets across a `network.Network`, from any address."""

import collections
import contextlib
import ipaddress
import socket
import struct

from network import CLIENT_MAC, SERVER_IPV4, SERVER_IPV6, SERVER_MAC

SO_RCVBUFFORCE = 33
CHECKSUM_AT = {socket.IPPROTO_UDP: 6, socket.IPPROTO_TCP: 16}
ETHERNET = bytes.fromhex((SERVER_MAC + CLIENT_MAC).replace(":", ""))


def checksum(data):
    total = int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xffff
    return struct.pack("!H", 0xffff - total if total else 0xffff)


def ip_packet(source, protocol, payload, destination=None, ttl=64):
    source = ipaddress.ip_address(source)
    to = ipaddress.ip_address(destination or (SERVER_IPV4 if source.version == 4 else SERVER_IPV6))
    addresses = source.packed + to.packed
    if at := CHECKSUM_AT.get(protocol):
        covered = addresses + struct.pack("!HH", protocol, len(payload)) + payload
        payload = payload[:at] + checksum(covered) + payload[at + 2:]
    if source.version == 6:
        return struct.pack("!IHBB", 6 << 28, len(payload), protocol, ttl) + addresses + payload
    start = struct.pack("!BBHIBB", 0x45, 0, 20 + len(payload), 0, ttl, protocol)
    return start + checksum(start + addresses) + addresses + payload


def udp_packet(source, port=53, size=32, destination=None, source_port=40000):
    header = struct.pack("!HHHH", source_port, port, 8 + size, 0)
    return ip_packet(source, socket.IPPROTO_UDP, header + bytes(size), destination)


def frame_of(packet):
    return ETHERNET + (b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd") + packet


def udp_frame(*arguments, **options):
    return frame_of(udp_packet(*arguments, **options))


class Traffic(contextlib.ExitStack):
    """Sends frames from the client, and counts by source what reaches a UDP port of the server."""

    def __init__(self, network, port=53):
        super().__init__()
        self.network, self.port = network, port
        self.sender = self.enter_context(network.client.socket(socket.AF_PACKET, socket.SOCK_RAW))
        self.sink = self.enter_context(network.server.socket(socket.AF_INET6, socket.SOCK_DGRAM))
        self.sink.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 512 << 20)
        self.sink.bind(("::", port))

    def send(self, frame, count=1, interface="out0"):
        for _ in range(count):
            self.sender.sendto(frame, (interface, 0))

    def arrivals(self, quiet=0.05):
        """Since the last call. It waits until nothing has come for `quiet` seconds."""
        counts = collections.Counter()
        self.sink.settimeout(quiet)
        with contextlib.suppress(TimeoutError, BlockingIOError):
            while True:
                counts[self.sink.recvfrom(1)[1][0].removeprefix("::ffff:")] += 1
        return counts

    def passes(self, source, count, interface="out0", **options):
        """How many of `count` packets from `source` arrive."""
        self.send(udp_frame(source, self.port, **options), count, interface)
        return self.arrivals()[source]
