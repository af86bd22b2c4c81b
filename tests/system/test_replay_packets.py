"""`replay` of captures, in each form that tcpdump and Wireshark write."""

import json
import struct
import subprocess

import pytest

from harness import BINARY
from traffic import frame_of, udp_packet

POLICY = "packets: [{name: dns, match: {port: 53}, per_source: [10/s, 1MB/s]}]\ndeny: 203.0.113.9"
START = 1_800_000_000
ETHERNET, RAW, COOKED, COOKED2 = 1, 101, 113, 276


def wrap(packet, link, outgoing=False):
    kind = frame_of(packet)[12:14]
    return {ETHERNET: frame_of(packet), RAW: packet,
            COOKED: struct.pack("!HHH8x", 4 * outgoing, 1, 6) + kind + packet,
            COOKED2: kind + struct.pack("!2xIHBB8x", 2, 1, 4 * outgoing, 6) + packet}[link]


def pcap(records, link, snap=65535, order="<"):
    return struct.pack(order + "IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, snap, link) + b"".join(
        struct.pack(order + "IIII", START + micros // 10**6, micros % 10**6, len(data[:snap]),
                    len(data)) + data[:snap] for micros, data in records)


def pcapng(records, link):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    return (block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1))
            + block(1, struct.pack("<HHI", link, 0, 0))
            + b"".join(block(6, struct.pack("<IIIII", 0, *divmod(START * 10**6 + micros, 2**32),
                                            len(data), len(data)) + data)
                       for micros, data in records))


def traffic(link):
    """Over ten seconds: a heavy source at 100/s, nine at 1/s, and one that is denied."""
    for tick in range(1001):
        yield tick * 10_000, wrap(udp_packet("192.0.2.1"), link)
        if tick % 100 == 0:
            for source in [f"2001:db8:{n}::1" for n in range(1, 10)] + ["203.0.113.9"]:
                yield tick * 10_000, wrap(udp_packet(source), link)


def replay(rateweir, capture, *options, policy=POLICY):
    return subprocess.run([BINARY, "replay", rateweir.write(policy), "-", *options], input=capture,
                          capture_output=True, timeout=120)


@pytest.mark.parametrize("link", [ETHERNET, RAW, COOKED, COOKED2])
@pytest.mark.parametrize("form", [pcap, pcapng, lambda *given: pcap(*given, snap=70, order=">")])
def test_every_form_gives_the_same_report(rateweir, form, link):
    report = json.loads(replay(rateweir, form(traffic(link), link), "--json").stdout)
    assert (report["total"], report["refused"], report["seconds"]) == (1111, 891 + 11, 10)
    dns, deny = report["rules"]
    assert dns["refused_from"] == [{"client": "ip=192.0.2.1", "refused": 891}]
    assert dns["dropped_by"] == {"per_source": 891} and dns["clients"] == 10
    assert (dns["rates"]["median"], dns["rates"]["peak"]) == (1, 100)
    assert (deny["name"], deny["refused"]) == ("deny", 11)


def test_cut_packets_keep_their_length_and_the_hosts_own_are_left_out(rateweir):
    big = udp_packet("192.0.2.1", size=20000 - 42)
    records = [(0, wrap(big, COOKED2, outgoing)) for outgoing in [True, False] * 5]
    lines = replay(rateweir, pcap(records, COOKED2, snap=96), "--each", "--json",
                   policy="packets: [{name: r, per_source: 60kB/s}]").stdout.splitlines()
    assert [(line["packet"], line["allowed"]) for line in map(json.loads, lines)] == [
        (2, True), (4, True), (6, True), (8, False), (10, False)]


def test_damaged_captures(rateweir):
    whole = pcap(traffic(ETHERNET), ETHERNET)
    cut = replay(rateweir, whole[:-5])
    assert cut.returncode == 0 and b"1,110 packets" in cut.stdout
    assert b"stopped at packet 1,111: truncated" in cut.stderr
    assert replay(rateweir, whole[:10]).returncode == 1
    assert b"802.11" in replay(rateweir, pcap([], 105)).stderr
    capture = pcap([(0, b""), (0, whole[40:60])], ETHERNET)
    runts = json.loads(replay(rateweir, capture, "--json").stdout)
    assert (runts["allowed"], runts["refused"]) == (1, 1)
