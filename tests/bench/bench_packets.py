"""Nanoseconds a packet for the XDP program and for the usual one, in the same run."""

import ipaddress
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from pathlib import Path

from harness import BUILD, ROOT, Instance
from network import Network
from report import print_table

RULE = "  - {name: dns, match: {protocol: udp, port: 53}, %s}\n"
PER_SOURCE = "per_source: {rate: 100/s, burst: 200}"
# Wide enough that every level is checked and charged, and none refuses.
ALL_LEVELS = PER_SOURCE + ", per_network: 100M/s, new_sources: 100M/s, total: 100M/s"
OTHER_RULES = "".join(f"  - {{name: r{n}, match: {{protocol: udp, port: {1000 + n}}}, "
                      f"{PER_SOURCE}}}\n" for n in range(255))
BY_SOURCE_PORT = "  - {name: reflected, match: {source_port: 11211}, action: drop}\n"
LISTED = 1 << 20

POLICIES = {
    "one": "packets:\n" + RULE % PER_SOURCE,
    "levels": "packets:\n" + RULE % ALL_LEVELS,
    "last": "packets:\n" + OTHER_RULES + RULE % PER_SOURCE,
    "mixed": "packets:\n" + BY_SOURCE_PORT + OTHER_RULES.split("\n", 1)[1] + RULE % PER_SOURCE,
    "passing": "packets:\n" + RULE % "per_source: 1000M/s",
    "total": "packets:\n" + RULE % "total: 1000M/s",
    "bytes": "packets:\n" + RULE % "total: [1000M/s, 1000GB/s]",
    "destination": "packets:\n" + RULE.replace("53", "53, destination: 198.51.100.1") % PER_SOURCE,
    "over_bytes": "packets:\n" + RULE % "per_source: 1MB/s",
    "precise": "packets:\n" + RULE % "per_source: {rate: 1000/s, burst: 2}",
    "allowed": "allow: 192.0.2.0/24\npackets:\n" + RULE % PER_SOURCE,
    "denied": "deny: 192.0.2.0/24\npackets:\n" + RULE % PER_SOURCE,
    "dns": (ROOT / "policy/dns.yaml").read_text(),
    "game": (ROOT / "policy/game.yaml").read_text(),
    "web": (ROOT / "policy/web.yaml").read_text(),
    "listed": "deny: {file: list.txt}\npackets:\n" + RULE % PER_SOURCE,
    "live": "packets:\n" + RULE % PER_SOURCE,
    "bans": "packets:\n" + RULE % PER_SOURCE,
}
SCATTER = 2654435761
ONE = {"sources": 1, "packets": 5_000_000}
MANY = {"packets": 1 << 22, "spread": SCATTER}
WORKLOADS = [
    ("One source", ONE, 4),
    ("One source, two cores", dict(ONE, cores=2), 4),
    ("One IPv6 source", dict(ONE, **{"from": "2001:db8::1"}), 3),
    ("65,536 sources", dict(MANY, sources=1 << 16), 2),
    ("524,288 sources", dict(MANY, sources=1 << 19), 2),
    ("16M forged sources", dict(MANY, sources=1 << 24), 4),
]


# Each is a name, a policy, and how the load differs from one IPv4 source of UDP.
PATHS = [
    ("No rule matches", "one", {"port": 80}),
    ("Under its limit", "passing", {}),
    ("Under `total`", "total", {"sources": 256, "spread": 1}),
    ("Under `total`, on two cores", "total", {"sources": 256, "spread": 1, "cores": 2}),
    ("Under a byte limit", "bytes", {}),
    ("Over a byte limit", "over_bytes", {}),
    ("Over a limit that needs the precise clock", "precise", {}),
    ("A `destination` rule", "destination", {}),
    ("A policy on trial", "one", {"trial": 1}),
    ("tun or WireGuard", "one", {"raw_ip": 1}),
    ("A VLAN tag", "one", {"vlans": 1}),
    ("An IPv6 extension header", "one", {"from": "2001:db8::1", "extensions": 1}),
    ("Stray fragments", "one", {"fragment_offset": 100}),
    ("Pings", "dns", {"protocol": 1, "icmp_type": 8}),
    ("An allowed source", "allowed", {}),
    ("A denied source", "denied", {}),
    ("A banned source", "bans", {"bans": 1, "base": 0}),
]
SYN = {"protocol": 6, "tcp_flags": 2, "port": 443}
FLOODS = [
    ("`web` preset, established traffic", "web", dict(SYN, tcp_flags=16, sources=1 << 16)),
    ("`web` preset, QUIC from 65,536 sources", "web", {"sources": 1 << 16, "port": 443}),
    ("`dns` preset, 65,536 sources", "dns", {"sources": 1 << 16}),
    ("`dns` preset, 16M forged sources", "dns", {"sources": 1 << 24}),
    ("`dns` preset, 16M forged IPv6 sources", "dns", {"sources": 1 << 24, "from": "2001:db8::1"}),
    ("`game` preset, 256 sources", "game", {"sources": 256, "port": 7777}),
]
Timing = namedtuple("Timing", "ns memory passed")


def measure(directory, workload, *subjects):
    workload = {"from": "192.0.2.1", "port": 53, "base": 0xc0000201, **workload}
    names = [directory / f"{name}.yaml" if name in POLICIES else name for name in subjects]
    out = subprocess.check_output([BUILD / "tests/bench/xdp_timer",
                                   BUILD / "tests/bench/peers.bpf.o", json.dumps(workload), *names])
    return [Timing(*map(float, line.split())) for line in out.splitlines()]


def buckets(directory):
    rows = []
    for name, workload, least in WORKLOADS:
        usual, ours, levels = measure(directory, workload, "baseline", "one", "levels")
        rows.append([name, f"{usual.ns:.1f}", f"{ours.ns:.1f}", f"{usual.ns / ours.ns:.1f}×",
                     f"{least}×", f"{levels.ns:.1f}"])
    rows.append(["Bytes a source, all maps", f"{usual.memory / 1e6:.1f}",
                 f"{ours.memory / 1e6:.1f}", f"{usual.memory / ours.memory:.1f}×", "", ""])
    print_table("XDP, nanoseconds a packet",
                ["Workload", "Baseline", "Rateweir", "Ratio", "Target", "All four levels"], rows)


def rules(directory):
    one, last, mixed = measure(directory, ONE, "one", "last", "mixed")
    print_table("Many rules", ["Path", "ns", "Times one rule"], [
        ["The last of 256 rules", f"{last.ns:.1f}", f"{last.ns / one.ns:.2f}×"],
        ["The same, behind a source_port rule", f"{mixed.ns:.1f}", f"{mixed.ns / one.ns:.2f}×"]])


def path_row(name, usual, ours):
    return [name, f"{ours.passed:.0%}", f"{usual.ns:.1f}", f"{ours.ns:.1f}",
            f"{usual.ns / ours.ns:.1f}×"]


def paths(directory):
    """The baseline knows only plain UDP to port 53, so it always gets that."""
    rows, brief = [], dict(ONE, packets=2_000_000)
    for name, policy, change in PATHS:
        usual, = measure(directory, dict(brief, cores=change.get("cores", 1)), "baseline")
        rows.append(path_row(name, usual, *measure(directory, dict(brief, **change), policy)))
    for name, policy, change in FLOODS:
        flood = dict(MANY, packets=1 << 20, **change)
        usual, = measure(directory, dict(flood, port=53, protocol=17), "baseline")
        rows.append(path_row(name, usual, *measure(directory, flood, policy)))
    print_table("Other paths, nanoseconds a packet",
                ["Path", "Passed", "Baseline", "Rateweir", "Ratio"], rows)


def load_time(directory):
    with Network() as network, Instance(directory / "daemon", network.server.prefix,
                                        network.pin_dir) as daemon:
        daemon.start(f"interfaces: [{network.server.interface}]")
        start = time.monotonic()
        daemon.reload(f"interfaces: [{network.server.interface}]\n"
                      f"deny: {{file: {directory / 'list.txt'}}}")
        return time.monotonic() - start


def against_trie(ours, trie):
    return f"{ours.ns:.0f} ns; a plain trie {trie.ns:.0f} ns, {trie.ns / ours.ns:.1f}×"


def lists(directory):
    (directory / "list.txt").write_text("".join(
        f"{ipaddress.IPv4Address(n * 2 * SCATTER % 2**32)}\n" for n in range(LISTED)))
    # Listed addresses are even. These are odd, and go to a port that no rule has.
    strangers = dict(MANY, sources=1 << 24, base=1, spread=2 * 1597334677, port=80, bans=100_000)
    plain, listed, banned = measure(directory, strangers, "one", "listed", "bans")
    members = dict(MANY, sources=LISTED, base=0, spread=2 * SCATTER % 2**32, listed=LISTED,
                   packets=1 << 18)
    trie, ours = measure(directory, members, "plain_trie", "listed")
    few, many = (measure(directory, dict(members, sources=sending, listed=100_000, bans=100_000),
                         "bans", "plain_trie") for sending in (1 << 10, 1 << 16))
    print_table("Lists and bans", ["Case", "Result"], [
        ["Reload with 1,048,576 entries", f"{load_time(directory):.2f} s"],
        ["They add, for an unlisted source", f"{listed.ns - plain.ns:.1f} ns"],
        ["A listed source", against_trie(ours, trie)],
        ["100,000 bans add, for another source", f"{banned.ns - plain.ns:.1f} ns"],
        ["1,024 of 100,000 banned sources send", against_trie(*few)],
        ["65,536 of them send", against_trie(*many)],
    ])


def command_times(directory):
    """Of `rule add` and `rule remove`, and of a reload that adds the same rule."""
    def timed(*words):
        start = time.monotonic()
        daemon.command(*words)
        return time.monotonic() - start

    with Network() as network, Instance(directory / "daemon", network.server.prefix,
                                        network.pin_dir) as daemon:
        policy = f"interfaces: [{network.server.interface}]\npackets:\n"
        daemon.start(policy + RULE % PER_SOURCE)
        rounds = [(timed("rule", "add", "name=a", "source_port=11211", "drop"),
                   timed("rule", "remove", "a"),
                   timed("reload", daemon.write(policy + BY_SOURCE_PORT + RULE % PER_SOURCE)))
                  for _ in range(9)]
        return [f"{statistics.median(times) * 1000:.0f} ms" for times in zip(*rounds)]


def live(directory):
    elsewhere = [f"{{match: {{port: {1000 + n}}}, action: drop}}" for n in range(32)]
    rows = []
    for name, texts in [("32 rules for other ports", elsewhere),
                        ("One that drops by length", ["{match: {length: 60}, action: drop}"]),
                        ("One that drops by `per_source`", ["{per_source: 100/s}"])]:
        without, ours = measure(directory, dict(ONE, packets=1_000_000, live=texts), "one", "live")
        rows.append([name, f"{ours.ns:.1f} ns; {without.ns:.1f} ns without"])
    rows += zip(["`rule add`", "`rule remove`", "A reload instead"], command_times(directory))
    print_table("Live rules", ["Case", "Result"], rows)


def main():
    parts = {part.__name__: part for part in (buckets, rules, paths, lists, live)}
    with tempfile.TemporaryDirectory(prefix="rw-") as name:
        for policy, text in POLICIES.items():
            Path(name, f"{policy}.yaml").write_text(text)
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))


if __name__ == "__main__":
    main()
