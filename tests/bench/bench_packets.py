"""Nanoseconds a packet for the XDP program and for the usual one, in the same run."""

import ipaddress
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BUILD, Instance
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
    "listed": "deny: {file: list.txt}\npackets:\n" + RULE % PER_SOURCE,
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


def measure(directory, workload, *subjects):
    """The nanoseconds of each subject, and the bytes of its maps."""
    workload = {"from": "192.0.2.1", "port": 53, "base": 0xc0000201, **workload}
    names = [directory / f"{name}.yaml" if name in POLICIES else name for name in subjects]
    out = subprocess.check_output([BUILD / "tests/bench/xdp_timer",
                                   BUILD / "tests/bench/peers.bpf.o", json.dumps(workload), *names])
    times, sizes = zip(*(map(float, line.split()) for line in out.splitlines()))
    return times, sizes


def buckets(directory):
    rows = []
    for name, workload, least in WORKLOADS:
        (usual, ours, levels), sizes = measure(directory, workload, "baseline", "one", "levels")
        rows.append([name, f"{usual:.1f}", f"{ours:.1f}", f"{usual / ours:.1f}×", f"{least}×",
                     f"{levels:.1f}"])
    rows.append(["Bytes a source, all maps", *(f"{size / 1e6:.1f}" for size in sizes[:2]),
                 f"{sizes[0] / sizes[1]:.1f}×", "", ""])
    print_table("XDP, nanoseconds a packet",
                ["Workload", "Baseline", "Rateweir", "Ratio", "Target", "All four levels"], rows)


def paths(directory):
    (usual, one, last, mixed, passing), _ = measure(directory, ONE, "baseline", "one", "last",
                                                    "mixed", "passing")
    (by_bytes, by_destination), _ = measure(directory, ONE, "bytes", "destination")
    (unmatched,), _ = measure(directory, dict(ONE, port=80), "one")
    (alone,), _ = measure(directory, dict(ONE, sources=256, spread=1), "total")
    (shared,), _ = measure(directory, dict(ONE, sources=256, spread=1, cores=2), "total")
    print_table("Other paths", ["Path", "ns", "Compared"], [
        ["The last of 256 rules", f"{last:.1f}", f"{last / one:.2f}× one rule"],
        ["The same, behind a source_port rule", f"{mixed:.1f}", f"{mixed / one:.2f}× one rule"],
        ["No rule matches", f"{unmatched:.1f}", f"{unmatched / usual:.2f}× the baseline"],
        ["Passing, one source", f"{passing:.1f}", f"{passing / usual:.2f}× the baseline"],
        ["Passing through total, one core", f"{alone:.1f}", ""],
        ["Passing through total, two cores", f"{shared:.1f}", ""],
        ["Passing under a byte limit", f"{by_bytes:.1f}", f"{by_bytes / usual:.2f}× the baseline"],
        ["Dropping under a destination rule", f"{by_destination:.1f}",
         f"{by_destination / usual:.2f}× the baseline"],
    ])


def load_time(directory):
    with Network() as network, Instance(directory / "daemon", network.server.prefix,
                                        network.pin_dir) as daemon:
        daemon.start(f"interfaces: [{network.server.interface}]")
        start = time.monotonic()
        daemon.reload(f"interfaces: [{network.server.interface}]\n"
                      f"deny: {{file: {directory / 'list.txt'}}}")
        return time.monotonic() - start


def lists(directory):
    (directory / "list.txt").write_text("".join(
        f"{ipaddress.IPv4Address(n * 2 * SCATTER % 2**32)}\n" for n in range(LISTED)))
    # Listed addresses are even. These are odd, and go to a port that no rule has.
    strangers = dict(MANY, sources=1 << 24, base=1, spread=2 * 1597334677, port=80, bans=100_000)
    (plain, listed, banned), _ = measure(directory, strangers, "one", "listed", "bans")
    members = dict(MANY, sources=LISTED, base=0, spread=2 * SCATTER % 2**32, listed=LISTED,
                   packets=1 << 18)
    (trie, ours), _ = measure(directory, members, "plain_trie", "listed")
    print_table("Lists and bans", ["Case", "Result"], [
        ["Reload with 1,048,576 entries", f"{load_time(directory):.2f} s"],
        ["They add, for an unlisted source", f"{listed - plain:.1f} ns"],
        ["A listed source", f"{ours:.0f} ns; a plain trie {trie:.0f} ns, {trie / ours:.1f}×"],
        ["100,000 bans add, for another source", f"{banned - plain:.1f} ns"],
    ])


def main():
    parts = {part.__name__: part for part in (buckets, paths, lists)}
    with tempfile.TemporaryDirectory(prefix="rw-") as name:
        for policy, text in POLICIES.items():
            Path(name, f"{policy}.yaml").write_text(text)
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))


if __name__ == "__main__":
    main()
