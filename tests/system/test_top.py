"""`rateweir top`, and the log's lines about who is limited."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import termios

import pyte
import pytest

from harness import BINARY, running, wait_until
from traffic import udp_frame
from watching import PACKET_RULES, Watched, row_named
from wire import Resp

SECRET = "sk_live_0123456789abcdefghijklmnop"


class Terminal(contextlib.ExitStack):
    """A command on a pseudo-terminal, and what a person would see there."""

    def __init__(self, command, env, size=(24, 80)):
        super().__init__()
        self.keyboard, line = pty.openpty()
        self.callback(os.close, self.keyboard)
        self.callback(os.close, line)
        termios.tcsetwinsize(line, size)
        self.screen = pyte.Screen(size[1], size[0])
        self.stream = pyte.ByteStream(self.screen)
        self.process = self.enter_context(running(
            command, stdin=line, stdout=line, stderr=line,
            env=dict(env, TERM="linux", LC_ALL="C.UTF-8")))

    def text(self):
        while select.select([self.keyboard], [], [], 0.05)[0]:
            self.stream.feed(os.read(self.keyboard, 65536))
        return "\n".join(self.screen.display)

    def await_text(self, *texts, meanwhile=lambda: None):
        def shown():
            meanwhile()
            screen = self.text()
            return all(text in screen for text in texts)
        wait_until(shown, texts, 60)

    def is_echoing(self):
        return bool(termios.tcgetattr(self.keyboard)[3] & termios.ECHO)


def summary(rows):
    return {row["name"]: (row["refused"], row["rule"], row["reason"], row["dry_run"])
            for row in rows}


def violations(instance):
    return [line.split(" ", 1)[1] for line in instance.log().splitlines()
            if " limiting " in line or " would limit " in line]


def test_request_keys_and_their_log_lines(rateweir):
    daemon = Watched(rateweir)
    daemon.ask(9, user="bob")
    daemon.ask(2, user="alice")
    daemon.ask(2, path="/trial", ip="2001:db8::1")
    daemon.ask(3, ip="198.18.0.7")
    daemon.ask(4, user="line\nbreak")

    top = rateweir.json("top")
    assert summary(top["keys"]) == {
        "user=bob": (6, "plan", "limit", False),
        "user=alice": (0, "plan", None, False),
        "ip=2001:db8::/64": (1, "trial", "limit", True),
        "ip=198.18.0.7": (3, "(deny)", "action", False),
        "user=line\nbreak": (1, "plan", "limit", False)}
    assert top["keys"][0]["count"] == 9 and top["keys"][0]["rate"] > 1
    assert violations(rateweir) == ["limiting requests by plan (limit): user=bob",
                                    "would limit requests by trial (limit): ip=2001:db8::/64",
                                    "limiting requests by plan (limit): user=line\\x0abreak"]
    assert "user=line\\x0abreak" in rateweir.command("top").stdout


def test_secrets_are_cut_short_and_told_apart(rateweir):
    daemon = Watched(rateweir)
    daemon.ask(2, path="/keyed", api_key=SECRET)
    daemon.ask(2, path="/keyed", api_key=SECRET + "2")
    with contextlib.closing(Resp(daemon.resp)) as resp:
        assert [resp.ask(f"CL.THROTTLE {SECRET} 0 1 3600")[0] for _ in range(2)] == [0, 1]

    offenders = rateweir.json("top")["offenders"]
    assert sorted(row["name"].split(" #")[0] for row in offenders) == [
        "api_key=sk_live_...", "api_key=sk_live_...", "sk_live_..."]
    assert SECRET[:9] not in rateweir.command("top", "--json").stdout + rateweir.log()


def test_the_log_stays_small_when_many_are_limited(rateweir):
    daemon = Watched(rateweir)
    for number in range(200):
        daemon.ask(5, user=f"u{number}")
    assert 10 <= len(violations(rateweir)) <= 20
    assert rateweir.json("top")["violations"][0]["name"] == "user=u199"


def test_the_screen_is_live_and_safe(rateweir):
    daemon = Watched(rateweir)

    def ask():
        daemon.ask(1, user="\x1b[2Jéve")
        daemon.ask(1, path="/keyed", api_key=f"fresh-{os.urandom(2).hex()}" * 4)
    with Terminal([BINARY, "top"], rateweir.env) as terminal:
        terminal.await_text("REQUEST KEY")
        terminal.await_text("user=\\x1b[2Jéve", "api_key=fresh", meanwhile=ask)
        os.write(terminal.keyboard, b"l")
        terminal.await_text("l: show all", "user=\\x1b[2Jéve", meanwhile=ask)
        assert not terminal.is_echoing()
        os.write(terminal.keyboard, b"q")
        assert terminal.process.wait(20) == 0 and terminal.is_echoing()

    with Terminal([BINARY, "top"], rateweir.env, size=(3, 12)) as terminal:
        terminal.await_text("No packets")
        rateweir.stop()
        assert terminal.process.wait(20) == 1 and terminal.is_echoing()
    assert "top --interface" in rateweir.command("top", check=False).stderr


def test_sources_networks_and_ports(filtering, network, traffic):
    daemon = Watched(filtering, PACKET_RULES, network.server)
    traffic.send(udp_frame("192.0.2.1"), 30)
    traffic.send(udp_frame("192.0.2.2"), 5)
    filtering.reload(daemon.policy(PACKET_RULES))
    traffic.send(udp_frame("2001:db8:1:2::9", 123), 12)
    traffic.send(udp_frame("198.18.0.1"), 3)

    def all_seen():
        top = filtering.json("top")
        return top if summary(top["offenders"]).get("198.18.0.1", [0])[0] == 3 else None
    top = wait_until(all_seen, "the samples")
    assert summary(top["offenders"]) == {"192.0.2.1": (20, "dns", "per_source", False),
                                         "2001:db8:1:2::/64": (2, "ntp", "per_source", True),
                                         "198.18.0.1": (3, "(deny)", "action", False)}
    assert row_named(top["sources"], "2001:db8:1:2::/64")["count"] == 12
    assert row_named(top["networks"], "2001:db8:1::/48")["count"] == 12
    assert row_named(top["ports"], "udp/123")["rule"] == "ntp"
    assert violations(filtering) == ["limiting packets by dns (per_source): 192.0.2.1",
                                     "would limit packets by ntp (per_source): 2001:db8:1:2::/64"]


def test_a_heavy_source_stands_out_of_a_forged_flood(filtering, network, traffic):
    Watched(filtering, PACKET_RULES, network.server)
    heavy = udp_frame("192.0.2.1")
    forged = [udp_frame((11 << 24) + 257 * number, 7777) for number in range(20000)]

    def flood():
        for frame in forged:
            traffic.send(frame)
            traffic.send(heavy)
        top = filtering.json("top")
        return top if top["sources"] else None
    top = wait_until(flood, "the samples")
    assert top["sources"][0]["name"] == "192.0.2.1"
    assert {row["name"] for row in top["offenders"]} == {"192.0.2.1", "(new sources)"}
    assert len(violations(filtering)) == 2


def test_an_interface_is_watched_with_no_daemon(filtering, network, traffic):
    command = [*network.server.prefix, BINARY, "top", "--interface", "in0", "--json"]
    with running(command, stdout=subprocess.PIPE, env=filtering.env) as top:
        while top.poll() is None:
            assert traffic.passes("192.0.2.1", 50) == 50
            traffic.send(udp_frame("192.0.2.2")[:20])
        report = json.load(top.stdout)
    assert top.returncode == 0 and not network.server.program_id()
    assert row_named(report["sources"], "192.0.2.1")["count"] >= 50
    assert report["ports"][0]["name"] == "udp/53"
    assert report["total"]["refused"] == 0 and report["offenders"] == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_any_exit_detaches(filtering, network, traffic, ending):
    command = ["env", "--default-signal=HUP",  # the tests may be run under nohup
               *network.server.prefix, BINARY, "top", "--interface", "in0"]
    with Terminal(command, filtering.env) as terminal:
        terminal.await_text("in0 in native mode", "192.0.2.1", "192.0.2.0/24", "udp/53",
                            meanwhile=lambda: traffic.send(udp_frame("192.0.2.1"), 5))
        assert network.server.program_id()
        terminal.process.send_signal(ending)
        assert terminal.process.wait(20) == (0 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not network.server.program_id(), "the filter to go")


def test_a_missing_or_taken_interface_is_refused(filtering, network):
    def refusal(name):
        done = filtering.command("top", "--interface", name, check=False, prefix=filtering.prefix)
        assert done.returncode == 1
        return done.stderr
    assert "no interface" in refusal("in9")
    filtering.start(PACKET_RULES)
    program = network.server.program_id()
    assert "without --interface" in refusal("in0")
    assert network.server.program_id() == program


def test_long_keys_differ_on_a_narrow_screen(rateweir):
    daemon = Watched(rateweir, "requests: [{name: plan, key: [shop, user], limit: 1/h}]")

    def ask():
        for user in "alice", "bob":
            daemon.ask(1, shop="s" * 60, user=user)
    with Terminal([BINARY, "top"], rateweir.env) as terminal:
        terminal.await_text("shop=sss", "=alice", "=bob", meanwhile=ask)
