"""The filter at the tc hook: merged packets, replies, and moves between hooks."""

import fcntl
import signal
import socket
import struct
import subprocess
import threading

import pytest

from harness import wait_until
from network import SERVER_IPV4, SERVER_IPV6, SERVER_MAC
from traffic import ip_packet

A = "192.0.2.1"
UDP_SEGMENT = 103
TUNSETIFF, IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x400454ca, 0x0001, 0x1000, 0x4000
NEEDS_CHECKSUM, GSO_TCP4 = 1, 1
SERVERS = [(socket.AF_INET, SERVER_IPV4), (socket.AF_INET6, SERVER_IPV6)]


def policy(rules="{name: dns, match: {port: 53}, per_source: 10/h}", mode="tc"):
    return f"interfaces: [{{name: in0, mode: {mode}}}]\npackets: [{rules}]"


def rule_of(daemon):
    return daemon.status()["packets"][0]


@pytest.mark.parametrize("family, address", SERVERS)
@pytest.mark.parametrize("mode, limit, due", [
    ("tc", "per_source: 103/h", 103), ("generic", "per_source: 7/h", 7), ("tc", "total: 7/h", 7)])
def test_merged_datagrams_count_each(network, filtering, family, address, mode, limit, due):
    filtering.start(policy(f"{{name: a, match: {{port: 99, length: 128-148}}, {limit}}}", mode))
    with (network.server.socket(family, socket.SOCK_DGRAM) as server,
          network.client.socket(family, socket.SOCK_DGRAM) as client):
        server.bind((address, 99))
        server.settimeout(5)
        client.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 100)
        for _ in range(10):
            client.sendto(bytes(5000), (address, 99))
        wait_until(lambda: (rule := rule_of(filtering))["passed"] + rule["dropped"] == 500, "all")
        assert [len(server.recv(9000)) for _ in range(due)] == [100] * due
        server.setblocking(False)
        pytest.raises(BlockingIOError, server.recv, 9000)
    rule, frame = rule_of(filtering), 142 if family == socket.AF_INET else 162
    assert (rule["passed"], rule["passed_bytes"]) == (due, due * frame)
    assert rule["dropped_bytes"] == (500 - due) * frame


@pytest.mark.parametrize("family, address", SERVERS)
@pytest.mark.parametrize("rule, size", [
    ("match: {length: 1501-65535}, action: drop", 2_000_000),
    ("match: {port: 99}, per_source: {rate: 20000/s, burst: 4}", 30_000)])
def test_merged_tcp_does_not_stall(network, filtering, family, address, rule, size):
    filtering.start(policy(f"{{name: a, {rule}}}"))
    data = (bytes(range(251)) * size)[:size]
    with network.server.socket(family) as server, network.client.socket(family) as client:
        server.bind((address, 99))
        server.listen()
        client.settimeout(30)
        client.connect((address, 99))
        sender = threading.Thread(target=lambda: (client.sendall(data), client.close()))
        sender.start()
        with server.accept()[0] as peer, peer.makefile("rb") as stream:
            peer.settimeout(30)
            assert stream.read() == data
        sender.join()
    assert (rule_of(filtering)["dropped"] > 0) == ("per_source" in rule)


@pytest.mark.parametrize("family, address", SERVERS)
@pytest.mark.parametrize("client_offloads", ["on", "off"])
def test_a_challenge_has_a_right_checksum(network, filtering, family, address, client_offloads):
    """The server's end finishes checksums in software, and the client's checks them."""
    network.client.run("ethtool", "-K", "out0", "tx", client_offloads, "rx", "off")
    network.server.run("ethtool", "-K", "in0", "tx", "off", "rx", "off")
    filtering.start(policy("{name: a, match: {port: 99, syn: true}, per_source: 8/h}"))
    with network.server.socket(family) as server:
        server.bind((address, 99))
        server.listen()
        for _ in range(6):
            with network.client.socket(family) as client:
                client.settimeout(10)
                client.connect((address, 99))
    assert rule_of(filtering)["proofs"] == 2


def test_it_moves_between_hooks_and_outlives_the_daemon(network, filtering, traffic):
    filtering.start(policy(mode="native"))
    assert traffic.passes(A, 3) == 3
    filtering.reload(policy())
    assert network.server.program_id() is None and traffic.passes(A, 3) == 3
    filtering.stop(signal.SIGKILL)
    assert traffic.passes(A, 2) == 2
    filtering.start().reload(policy(mode="native"))
    assert network.server.program_id() and traffic.passes(A, 9) == 2
    filtering.reload(policy())
    filtering.command("detach")
    assert traffic.passes(A, 9) == 9


def test_a_move_lets_go_of_the_old_hook(filtering):
    """Its link, though detached, would keep the old program and its maps in memory."""
    filtering.start(policy(mode="native"))
    for mode in ("tc", "native"):
        filtering.reload(policy(mode=mode))
        search = ["grep", "-rhs", "^link_type", f"/proc/{filtering.process.pid}/fdinfo"]
        held = subprocess.run(search, text=True, capture_output=True).stdout.split()[1::2]
        assert held == ["xdp"] if mode == "native" else "xdp" not in held


def test_a_trial_lapses_with_no_daemon(filtering, traffic):
    filtering.start(policy())
    filtering.reload(policy("{name: all, match: {port: 53}, action: drop}"), "--revert-after", "3s")
    filtering.stop(signal.SIGKILL)
    assert traffic.passes(A, 1) == 0
    wait_until(lambda: traffic.passes(A, 1), "the trial to lapse")
    assert traffic.passes(A, 20) == 9


@pytest.mark.parametrize("interfaces", ["br0, in0", "in0, in1, br0"])
def test_a_bridge_and_its_ports_charge_once(network, filtering, traffic, interfaces):
    network.cable(1)
    filtering.start(f"""
        interfaces: [{interfaces}]
        packets:
          - {{name: port, match: {{interface: in0, port: 53, length: 128}}, per_source: 3/h}}
          - {{name: bridge, match: {{interface: br0, port: 53, length: 228}}, per_source: 4/h}}
          - {{name: rest, match: {{port: 53}}, per_source: 10/h}}""")
    network.server.ip(f"link add br0 address {SERVER_MAC} up type bridge",
                      "link set in0 master br0", "link set in1 master br0")
    wait_until(lambda: {each["mode"] for each in filtering.status()["interfaces"]} == {"tc"}, "tc")
    filtering.command("reload")
    for source, cable in [(A, "out0"), ("192.0.2.2", "out1")]:
        assert traffic.passes(source, 20, cable, size=200) == 4
        assert traffic.passes(source, 20, cable) == 10
    assert traffic.passes("192.0.2.3", 20, "out0", size=100) == 3
    assert traffic.passes("192.0.2.3", 20, "out1", size=100) == 10
    assert [rule["passed"] for rule in filtering.status()["packets"]] == [3, 8, 30]


def test_a_guest_merges_without_counting_its_segments(network, filtering):
    """On a device with no link header, too."""
    merged = ip_packet(A, socket.IPPROTO_TCP,
                       struct.pack("!HHIIHHI", 40000, 53, 1, 1, 0x5010, 999, 0) + bytes(800))
    with (network.server.entered(), open("/dev/net/tun", "r+b", buffering=0) as tun,
          socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as sink):
        fcntl.ioctl(tun, TUNSETIFF,
                    struct.pack("16sH", b"tun0", IFF_TUN | IFF_NO_PI | IFF_VNET_HDR))
        network.server.ip("link set tun0 up")
        filtering.start(policy().replace("in0", "tun0"))
        for _ in range(4):
            tun.write(struct.pack("BBHHHH", NEEDS_CHECKSUM, GSO_TCP4, 40, 100, 20, 16) + merged)
        sink.settimeout(5)
        assert [len(sink.recv(9000)) for _ in range(3)] == [840, 140, 140]
    assert (rule_of(filtering)["passed"], rule_of(filtering)["dropped"]) == (10, 22)
