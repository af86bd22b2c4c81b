"""`replay` of captures, in each form that tcpdump and Wireshark write."""

import json
import socket
import struct
import subprocess
import time

import pytest

from harness import BINARY, running, wait_until
from network import SERVER_IPV4, SERVER_MAC
from traffic import SO_RCVBUFFORCE, frame_of, ip_packet, udp_packet

POLICY = "packets: [{name: dns, match: {port: 53}, per_source: [10/s, 1MB/s]}]\ndeny: 203.0.113.9"
START = 1_800_000_000
ETHERNET, RAW, COOKED, COOKED2 = 1, 101, 113, 276


def wrap(packet, link, outgoing=False, device=2):
    kind = frame_of(packet)[12:14]
    return {ETHERNET: frame_of(packet), RAW: packet,
            COOKED: struct.pack("!HHH8x", 4 * outgoing, 1, 6) + kind + packet,
            COOKED2: kind + struct.pack("!2xIHBB8x", device, 1, 4 * outgoing, 6) + packet}[link]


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
    lines = replay(rateweir, pcap(records, COOKED2, snap=96), "--each", "--json", "--mtu=20000",
                   policy="packets: [{name: r, per_source: 60kB/s}]").stdout.splitlines()
    assert [(line["packet"], line["allowed"]) for line in map(json.loads, lines)] == [
        (2, True), (4, True), (6, True), (8, False), (10, False)]


def test_damaged_captures(rateweir):
    whole = pcap(traffic(ETHERNET), ETHERNET)
    cut = replay(rateweir, whole[:-5])
    assert cut.returncode == 0 and b"1,110 packets" in cut.stdout
    assert b"stopped at packet 1,111: truncated" in cut.stderr
    broken = replay(rateweir, whole[:24 + 90] + b"\xff" * 16 + whole[24 + 90:])
    assert broken.returncode == 1 and b"stopped at packet 2" in broken.stderr
    assert replay(rateweir, whole[:10]).returncode == 1
    assert b"802.11" in replay(rateweir, pcap([], 105)).stderr
    capture = pcap([(0, b""), (0, whole[40:60])], ETHERNET)
    runts = json.loads(replay(rateweir, capture, "--json").stdout)
    assert (runts["allowed"], runts["refused"]) == (1, 1)


def report_of(rateweir, capture, *options, **more):
    done = replay(rateweir, capture, "--json", *options, **more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("link", [COOKED, COOKED2])
@pytest.mark.parametrize("layers", [1, 2, 3])
def test_a_packet_that_crosses_interfaces_counts_once_even_in_a_flood(rateweir, link, layers):
    packets = [udp_packet(f"192.0.2.{n}") for n in range(2, 12)] + [udp_packet("192.0.2.1")] * 500
    records = [(n * 10 + layer, wrap(packet, link, device=2 + layer))
               for n, packet in enumerate(packets) for layer in range(layers)]
    report = report_of(rateweir, pcap(records, link))
    assert (report["total"], report["copies"], report["refused"]) == (510, 510 * (layers - 1), 490)


@pytest.mark.parametrize("source, headers", [("192.0.2.1", 52), ("2001:db8::1", 72)])
@pytest.mark.parametrize("link", [ETHERNET, RAW, COOKED2])
def test_a_merged_packet_counts_as_its_segments(rateweir, link, source, headers):
    fin_ack = struct.pack("!HHIIH18x", 40000, 80, 1, 1, 0x8011)
    merged = ip_packet(source, socket.IPPROTO_TCP, fin_ack + bytes((1500 - headers) * 40 + 8))
    capture = pcap([(0, wrap(merged, link))], link, snap=128)
    policy = f"""packets:
      - {{name: last, match: {{tcp_flags: fin, length: {headers + 8}}}, action: pass}}
      - {{name: full, match: {{length: 1500}}, per_source: 30/s}}"""
    report = report_of(rateweir, capture, policy=policy)
    assert [(rule["matched"], rule["refused"]) for rule in report["rules"]] == [(1, 0), (40, 10)]
    assert report_of(rateweir, capture, "--mtu", "9000")["total"] == 7


@pytest.mark.parametrize("kind", ["LINUX_SLL", "LINUX_SLL2"])
def test_tcpdump_on_a_bridge_agrees_with_the_wire(rateweir, network, kind):
    server, path, size = network.server, rateweir.directory / "any.pcap", 1448 * 700
    server.ip("address flush dev in0", f"link add br0 address {SERVER_MAC} up type bridge",
              "link set in0 master br0", f"address add {SERVER_IPV4}/24 dev br0")
    with (open(path, "wb") as file, server.socket() as listener, network.client.socket() as client,
          running([*server.prefix, "tcpdump", "-Z", "root", "-i", "any", "-y", kind, "-s", "128",
                   "--immediate-mode", "-U", "-w", "-", "tcp"], stdout=file,
                  stderr=subprocess.PIPE) as tcpdump):
        while b"listening" not in (said := tcpdump.stderr.readline()):
            assert said
        listener.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 * size)
        listener.bind((SERVER_IPV4, 80))
        listener.listen()
        client.connect((SERVER_IPV4, 80))
        client.sendall(bytes(size))
        client.shutdown(socket.SHUT_WR)
        policy = "packets: {name: fin, match: {tcp_flags: fin}, action: pass}"
        wait_until(lambda: b"fin: 1 matched" in replay(rateweir, path.read_bytes(),
                                                       policy=policy).stdout, "the last packet")
        segments_sent, = struct.unpack_from(
            "I", client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 140), 136)
    report = report_of(rateweir, path.read_bytes())
    assert report["copies"] >= report["merged"] > 0
    assert report["total"] == pytest.approx(segments_sent, rel=0.01)


YEARS = 11 * 365 * 86400


@pytest.mark.parametrize("jump, steps", [(lambda n: YEARS * (n >= 50), 1),
                                         (lambda n: YEARS * (n % 5 == 1), 20),
                                         (lambda n: -START * (n < 50), 1)],
                         ids=["set ahead", "strays", "from 1970"])
def test_a_jump_of_years_is_a_clock_being_set_in_captures_and_logs(rateweir, jump, steps):
    times = [n + jump(n) for n in range(100)]
    policy = "packets: {name: a, per_source: 10/h}\nrequests: {name: a, limit: 10/h}"
    capture = pcap([(each * 10**6, wrap(udp_packet("192.0.2.1"), RAW)) for each in times], RAW)
    log = "".join(time.strftime('192.0.2.1 - - [%d/%b/%Y:%T +0000] "GET / HTTP/1.1" 200 1\n',
                                time.gmtime(START + each)) for each in times)
    for recording in capture, log.encode():
        report = report_of(rateweir, recording, policy=policy)
        assert (report["total"], report["refused"], report["clock_steps"]) == (100, 90, steps)
        assert 95 <= report["seconds"] < 100
