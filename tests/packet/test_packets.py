"""Runs the packet tables on this kernel, and on those of Debian 12 and 13."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from guests import boot
from harness import BINARY, BUILD, ROOT, run_cmocka

PROGRAMS = [BUILD / "tests/packet" / path.stem
            for path in sorted(ROOT.glob("tests/packet/*_test.c"))]
KERNELS = ["6.1", "6.12"]
TABLES = """
for test in /usr/bin/*_test; do $test; echo "AT XDP ${test##*/} $?"; done
for test in match_test challenge_test; do RIG_AT_TC=1 $test; echo "AT TC $test $?"; done
"""
# Two ends of a tunnel, each in a network namespace, joined over the virtual machine's loopback.
# The daemon starts before the kernel has tc's modules, so it must move over from generic mode.
WIREGUARD = """
depmod; modprobe wireguard; mount -t bpf bpf /sys/fs/bpf
ip=/usr/bin/ip
$ip link set lo up; $ip netns add far
for n in 1 2; do
    wg genkey >key$n; $ip link add wg$n type wireguard
    wg set wg$n private-key key$n listen-port 500$n
done
wg set wg1 peer $(wg pubkey <key2) allowed-ips 10.9.0.2,fd09::2 endpoint 127.0.0.1:5002
wg set wg2 peer $(wg pubkey <key1) allowed-ips 10.9.0.1,fd09::1 endpoint 127.0.0.1:5001
$ip link set wg2 netns far
$ip address add 10.9.0.1/24 dev wg1; $ip address add fd09::1/64 dev wg1; $ip link set wg1 up
$ip -n far address add 10.9.0.2/24 dev wg2; $ip -n far address add fd09::2/64 dev wg2
$ip -n far link set wg2 up
echo '{interfaces: wg1, packets: {name: ping, match: {protocol: icmp}, per_source: 5/h}}' >policy
rateweir run policy &
for try in $(seq 300); do rateweir status >/dev/null 2>&1 && break; sleep 0.2; done
modprobe -a sch_ingress cls_bpf; rateweir reload
rateweir reload --revert-after 1h
for address in 10.9.0.1 fd09::1; do $ip netns exec far ping -q -c 12 -i 0.2 -W 3 $address; done
rateweir status
"""
# A bond of two veths with a VLAN on top, and a GRE tunnel. The second round of pings follows a
# reload and the daemon's death, and the third a detach.
STACKS = """
depmod; modprobe bonding max_bonds=0; modprobe -a veth 8021q ip_gre sch_ingress cls_bpf
mount -t bpf bpf /sys/fs/bpf
ip=/usr/bin/ip
$ip netns add far
for n in 1 2; do $ip link add a$n type veth peer name a$n netns far; done
for end in 1 2; do
    $ip $([ $end = 2 ] && printf -- "-n far") -batch - <<END
link add bond0 up type bond mode balance-rr
link set a1 master bond0
link set a2 master bond0
link add v7 link bond0 up type vlan id 7
link add g1 up type gre local 10.0.0.$end remote 10.0.0.$((3 - end))
address add 10.0.0.$end/24 dev bond0
address add 10.0.7.$end/24 dev v7
address add 10.0.9.$end/24 dev g1
END
done
cat >policy <<END
interfaces: [bond0, a1, a2, v7, g1]
packets:
  - {name: vlan, match: {interface: v7, protocol: icmp}, per_source: 7/h}
  - {name: bond, match: {interface: bond0, protocol: icmp}, per_source: 5/h}
  - {name: rest, match: {protocol: icmp}, per_source: 3/h}
END
pings() { for net in 0 7 9; do $ip netns exec far ping -q -c $1 -i 0.1 -W 1 10.0.$net.1; done; }
rateweir run policy &
for try in $(seq 300); do rateweir status >/dev/null 2>&1 && break; sleep 0.2; done
pings 2; rateweir reload; rateweir status; kill -9 $!; wait
pings 9; rateweir detach; pings 2
"""
# A connection goes out, and three datagrams come to closed ports.
UNSOLICITED = """
depmod; modprobe -a veth sch_ingress cls_bpf; mount -t bpf bpf /sys/fs/bpf
ip=/usr/bin/ip
$ip netns add far; $ip link add in0 type veth peer name out0 netns far
$ip address add 10.9.0.1/24 dev in0; $ip link set in0 up
$ip -n far address add 10.9.0.2/24 dev out0; $ip -n far link set out0 up
for mode in native tc; do
    echo "{interfaces: {name: in0, mode: $mode},
           packets: {name: stray, match: {unsolicited: true}, action: drop}}" >policy
    rateweir run policy & daemon=$!
    for try in $(seq 300); do rateweir status >/dev/null 2>&1 && break; sleep 0.2; done
    $ip netns exec far nc -l -p 80 -e echo "answered in $mode" &
    sleep 1; timeout 9 nc 10.9.0.2 80 </dev/null
    $ip netns exec far traceroute -n -m 1 -q 3 -w 1 10.9.0.1 >/dev/null
    rateweir status; ls /sys/fs/bpf/*; kill $daemon; wait $daemon; rateweir detach
done
"""


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_on_this_kernel(program):
    run_cmocka(program)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_at_tc_on_this_kernel(program, monkeypatch):
    monkeypatch.setenv("RIG_AT_TC", "1")
    run_cmocka(program)


@pytest.fixture(scope="module")
def consoles(tmp_path_factory):
    """The tables keep one processor busy for minutes, so the kernels run them side by side."""
    with ThreadPoolExecutor() as pool:
        return {version: pool.submit(boot, version, tmp_path_factory.mktemp("guest"), TABLES,
                                     PROGRAMS) for version in KERNELS}


@pytest.mark.parametrize("version", KERNELS)
def test_on_emulated_linux(version, consoles):
    console = consoles[version].result()
    results = dict(re.findall(r"AT XDP (\w+) (\d+)", console))
    assert results == {program.name: "0" for program in PROGRAMS}, console


@pytest.mark.parametrize("version", KERNELS)
def test_at_tc_on_emulated_linux(version, consoles):
    console = consoles[version].result()
    assert re.findall(r"AT TC \w+ (\d+)", console) == ["0", "0"], console


def test_the_daemon_limits_wireguard_on_emulated_linux(tmp_path):
    console = boot("6.1", tmp_path, WIREGUARD, [BINARY, shutil.which("ip"), shutil.which("wg")],
                   ["wireguard.ko", "*udp_tunnel.ko", "*chacha*.ko", "*poly1305*.ko",
                    "*curve25519*.ko", "sch_ingress.ko", "cls_bpf.ko"])
    assert console.count("12 packets transmitted, 5 packets received") == 2, console
    assert "wg1: filtering in generic mode" in console, console
    assert re.search(r"wg1 +tc", console) and re.search(r"ping +10 +14", console), console


def test_stacked_devices_and_gre_with_clsact_on_emulated_linux(tmp_path):
    modules = "veth bonding tls 8021q ?arp mrp stp llc ip_gre gre ip_tunnel sch_ingress cls_bpf"
    console = boot("6.1", tmp_path, STACKS, [BINARY, shutil.which("ip")],
                   [f"{name}.ko" for name in modules.split()])
    assert re.findall(r"(\d+) packets received", console) == list("222351222"), console


def test_unsolicited_packets_are_told_with_clsact_on_emulated_linux(tmp_path):
    console = boot("6.1", tmp_path, UNSOLICITED, [BINARY, shutil.which("ip")],
                   ["veth.ko", "sch_ingress.ko", "cls_bpf.ko"])
    assert re.findall(r"answered in (\w+)", console) == ["native", "tc"], console
    assert len(re.findall(r"stray +0 +3 ", console)) == console.count("egress-in0") == 2, console
