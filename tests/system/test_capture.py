"""`rateweir capture`, read back by tcpdump."""

import contextlib
import json
import re
import signal
import subprocess
import time

import pytest

from harness import BINARY, running, wait_until
from restarts import take_over
from traffic import udp_frame

A, B, DENIED = "192.0.2.1", "2001:db8::2", "192.0.2.9"
CAPTURE_MASKS = slice(64, 72)  # in struct filter_state
POLICY = f"""
    interfaces: {{name: in0, mode: native}}
    deny: {DENIED}
    packets: {{name: dns, match: {{port: 53}}, per_source: 3/h}}
"""


@contextlib.contextmanager
def capturing(filtering, *options):
    with running([BINARY, "capture", *options], env=filtering.env, stdout=subprocess.PIPE,
                 stderr=subprocess.PIPE) as capture:
        assert b"Capturing" in capture.stderr.readline()
        yield capture


def finish(capture):
    capture.send_signal(signal.SIGINT)
    written, said = capture.communicate(timeout=30)
    assert capture.returncode == 0, said
    return written, said.decode()


def read(pcap):
    """The time, source and UDP length of each datagram."""
    shown = subprocess.run(["tcpdump", "-ttnqr", "-", "udp"], input=pcap, check=True,
                           capture_output=True).stdout.decode()
    return re.findall(r"^(\S+) IP6? (\S+)\.40000 > .* length (\d+)$", shown, re.M)


@pytest.mark.parametrize("mode, options, sources", [
    ("native", [], [A] * 5 + [DENIED] + [B] * 2),
    ("tc", ["--dropped"], [A] * 2 + [DENIED, B]),
    ("native", ["--rule", "dns", "--dropped"], [A] * 2),
    ("tc", ["--rule", "deny"], [DENIED]),
    ("native", ["--rule", "six"], [B] * 2),
])
def test_it_writes_the_chosen_packets(filtering, traffic, mode, options, sources):
    filtering.start(POLICY.replace("native", mode))
    filtering.command("rule", "add", "name=six", f"source={B}", "total=1/h")
    with capturing(filtering, "-w", "-", *options) as capture:
        for source, count in (A, 5), (DENIED, 1), (B, 2):
            traffic.passes(source, count, size=1000)
        written, said = finish(capture)
    packets = read(written)
    assert [source for _, source, _ in packets] == sources and ", 0 missed" in said
    assert all(abs(float(at) - time.time()) < 60 and size == "1000" for at, _, size in packets)


def test_it_stops_at_its_bounds_and_needs_no_daemon(filtering, traffic):
    path = filtering.directory / "dropped.pcap"
    filtering.start(POLICY).stop(signal.SIGKILL)
    with capturing(filtering, "--dropped", "-c", "4", "-w", path) as capture:
        second = filtering.command("capture", "-w", path, check=False)
        traffic.passes(DENIED, 50)
        assert capture.wait(30) == 0 and "another `rateweir capture`" in second.stderr
    assert len(read(path.read_bytes())) == 4 and path.stat().st_mode & 0o777 == 0o600
    assert filtering.json("replay", filtering.policy, path)["refused"] == 4
    assert filtering.json("capture", "--dropped", "--for", "50ms", "-w", path)["captured"] == 0


def test_it_follows_its_rule_and_ends_with_it(filtering, traffic):
    path = filtering.directory / "rule.pcap"

    def is_captured(source):
        traffic.passes(source, 1)
        return source in [each for _, each, _ in read(path.read_bytes())]

    filtering.start(POLICY).command("rule", "add", "name=live", f"source={A}", "drop")
    with capturing(filtering, "--rule", "live", "-w", path) as capture:
        wait_until(lambda: path.stat().st_size and is_captured(A), "the rule's packets")
        filtering.command("rule", "add", "name=live", f"source={B}", "drop")
        wait_until(lambda: is_captured(B), "its replacement's")
        filtering.command("rule", "remove", "live")
        assert b"the rule has gone" in capture.communicate(timeout=30)[1]

    with capturing(filtering, "--rule", "dns", "-w", path) as capture:
        filtering.reload(POLICY.replace("3/h", "4/h"))
        take_over(filtering)
        wait_until(lambda: is_captured(A), "packets after a restart")
        filtering.reload(POLICY.replace("dns", "other"))
        assert b"the rule has gone" in capture.communicate(timeout=30)[1]

    with capturing(filtering, "-w", path) as capture:
        filtering.stop()
        filtering.command("detach")
        assert b"the filter has gone" in capture.communicate(timeout=30)[1]
        assert capture.returncode == 0


def test_a_reader_that_is_held_up_is_told_what_it_missed(filtering, traffic):
    filtering.start(POLICY)
    with capturing(filtering, "--rule", "deny", "-w", "-") as capture:
        traffic.send(udp_frame(DENIED), 20000)
        written, said = finish(capture)
    captured, missed = (int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", said))
    assert missed > 0 and captured == len(read(written)) == 20000 - missed


def test_the_kernel_stops_when_the_command_is_killed(filtering, traffic):
    def masks():
        shown = subprocess.check_output(["bpftool", "-j", "map", "lookup", "pinned",
                                         filtering.pin_dir / "globals", "key", *"0000"])
        return {int(byte, 16) for byte in json.loads(shown)["value"][CAPTURE_MASKS]}

    filtering.start(POLICY)
    with capturing(filtering, "-w", "-") as capture:
        assert masks() == {0xff}
        capture.kill()
    time.sleep(1.1)
    traffic.passes(A, 5)
    assert masks() == {0}
    with capturing(filtering, "--dropped", "-w", "-") as capture:
        assert read(finish(capture)[0]) == []


def test_what_cannot_be_captured_is_named(filtering):
    path = filtering.directory / "x.pcap"
    assert "nothing is pinned" in filtering.command("capture", "-w", path, check=False).stderr
    filtering.start(POLICY)
    for options, status, cause in [([], 2, "needs -w FILE"),
                                   (["-w", path, "--rule", "dnss"], 1, 'no packet rule "dnss"'),
                                   (["-w", path, "-c", "0"], 2, "--count must be"),
                                   (["-w", "/dev/full"], 1, "No space left")]:
        done = filtering.command("capture", *options, check=False)
        assert done.returncode == status and cause in done.stderr
    assert not path.exists()
