"""Rateweir, nftables `limit` and iptables hashlimit on a veth pair: cost, and what passes.

A BPF program in the client's namespace sends XDP frames, so the server's end gets them as from a
driver. Sending and receiving share one core, whose whole time is counted.
"""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time

from harness import BUILD, Instance
from network import Network
from report import print_table

NFTABLES = """table ip peer {
    set sources { type ipv4_addr; flags dynamic, timeout; timeout 1m; size 65535; }
    chain early {
        type filter hook prerouting priority raw;
        udp dport 53 update @sources { ip saddr limit rate over 100/second burst 200 packets } drop
    }
}"""
HASHLIMIT = ("iptables -t raw -A PREROUTING -p udp --dport 53 -m hashlimit --hashlimit-name dns "
             "--hashlimit-mode srcip --hashlimit-above 100/sec --hashlimit-burst 200 -j DROP")
POLICY = """interfaces: [in0]
packets: [{name: dns, match: {protocol: udp, port: 53}, %s}]"""
HEAVY, FORGED = 0xc0000201, 0x0b000000


@contextlib.contextmanager
def limited_by(limiter):
    with (tempfile.TemporaryDirectory(prefix="rw-") as directory, Network() as network,
          Instance(directory, network.server.prefix, network.pin_dir) as daemon):
        network.server.run("ethtool", "-K", "in0", "gro", "on")
        network.server.run("sh", "-c", "echo 0 > /proc/sys/net/ipv4/icmp_ratelimit;"
                           "iptables -A OUTPUT -p icmp -j DROP")
        if limiter == "nftables":
            network.server.run("nft", "-f", "-", input=NFTABLES)
        elif limiter == "hashlimit":
            network.server.run(*HASHLIMIT.split())
        else:
            daemon.start(POLICY % limiter)
        yield network


def send(network, packets, base, sources=1):
    """Nanoseconds a packet, and how many reached UDP."""
    def reached():
        names, values = [line.split() for line in network.server.run(
            "cat", "/proc/net/snmp").stdout.splitlines() if line.startswith("Udp:")]
        return int(values[names.index("NoPorts")])

    before = reached()
    workload = {"from": "192.0.2.1", "port": 53, "wire": "out0", "packets": packets, "base": base,
                "sources": sources}
    out = subprocess.check_output([*network.client.prefix, BUILD / "tests/bench/xdp_timer",
                                   BUILD / "tests/bench/peers.bpf.o", json.dumps(workload), "sender"])
    time.sleep(0.05)
    return float(out.split()[0]), reached() - before


def main():
    rows = []
    for name, limiter in [("XDP that drops all (the floor)", "action: drop"),
                          ("Rateweir", "per_source: {rate: 100/s, burst: 200}"),
                          ("nftables limit", "nftables"), ("iptables hashlimit", "hashlimit")]:
        with limited_by(limiter) as network:
            cost = statistics.median(send(network, 1_000_000, HEAVY)[0] for _ in range(5))
            send(network, 300_000, FORGED, 1 << 24)
            each, passed = send(network, 800_000, HEAVY + 1)
        due = 0 if limiter == "action: drop" else int(200 + 100 * each * 800_000 / 1e9)
        rows.append([name, f"{cost:.0f}", f"{passed:,}", due])
    print_table("Over veth, with each limiter's default table",
                ["Limiter", "ns a dropped packet", "Of 800,000 after 300,000 forged sources", "Due"],
                rows)


if __name__ == "__main__":
    main()
