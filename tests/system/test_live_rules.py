"""`rateweir rule`, on a filter that real packets cross."""

import signal
import time

import pytest

from harness import wait_until
from network import CLIENT_IPV4, SERVER_IPV4
from traffic import udp_frame
from watching import Watched, row_named

A, B = "192.0.2.1", "192.0.2.2"
POLICY = "interfaces: in0\npackets: {name: dns, match: {port: 53}, per_source: 1000/s}\n"
OVER_SSH = f"{CLIENT_IPV4} 50000 {SERVER_IPV4} 22"


def rules_of(filtering):
    return {rule["name"]: rule for rule in filtering.json("rule", "list")["rules"]}


@pytest.mark.parametrize("mode", ["native", "tc"])
def test_a_rule_takes_effect_with_no_new_program(filtering, traffic, mode):
    filtering.start(POLICY.replace("in0", f"{{name: in0, mode: {mode}}}"))
    program = filtering.status()["interfaces"][0]["program_id"]
    said = filtering.command("rule", "add", "port=53,54", f"source={A},2001:db8::/32",
                             "drop").stdout
    assert "Added rule1 for 1h: drop tcp or udp packets to port 53 or 54" in said
    filtering.command("rule", "add", "- {name: big, match: {length: 128}, per_source: 3/h}")
    assert [traffic.passes(A, 5), traffic.passes("2001:db8::9", 5), traffic.passes(B, 5),
            traffic.passes(B, 5, size=100)] == [0, 0, 5, 3]
    assert [(name, rule["passed"], rule["dropped"]) for name, rule in rules_of(filtering).items()
            ] == [("live:rule1", 0, 10), ("live:big", 3, 2)]
    assert "Replaced big" in filtering.command("rule", "add", "name=big", "{ttl: 64}",
                                               "total=1/h").stdout
    assert traffic.passes(B, 5) == 1
    assert filtering.command("rule", "remove", "big", "nothing", check=False).returncode == 1
    assert "dropped 10" in filtering.command("rule", "remove", "rule1", "live:big").stdout
    assert (traffic.passes(A, 5), rules_of(filtering)) == (5, {})
    assert filtering.status()["interfaces"][0]["program_id"] == program


def test_rules_outlive_reloads_and_the_daemon_and_end_without_it(filtering, traffic):
    filtering.start(POLICY)
    filtering.command("rule", "add", "name=dns", f"source={A}", "per_source=4/day", "--for", "1day")
    assert traffic.passes(A, 3) == 3
    filtering.reload(POLICY.replace("1000/s", "900/s") + "memory: {sources: 999}")
    filtering.stop()
    assert 0 < rules_of(filtering.start())["live:dns"]["expires_in"] < 86400
    assert traffic.passes(A, 3) == 1

    filtering.command("rule", "add", "name=brief", f"source={B}", "drop", "--for", "2s")
    ends = time.monotonic() + rules_of(filtering)["live:brief"]["expires_in"]
    filtering.stop(signal.SIGKILL)
    wait_until(lambda: traffic.passes(B, 1), "the rule's end")
    assert time.monotonic() > ends - 0.5
    assert list(rules_of(filtering)) == ["live:dns"] and traffic.passes(A, 1) == 0
    filtering.command("rule", "remove", "dns")
    assert traffic.passes(A, 3) == 3


def test_a_rule_can_be_pasted_with_its_comment(filtering):
    rule = "{name: pasted, match: {ttl: 243}, action: drop}"
    filtering.start(POLICY).command("rule", "add", f"  # 479,210 packets\n  - {rule}\n")
    assert rules_of(filtering)["live:pasted"]["rule"] == rule


def test_a_rules_words_can_be_in_any_letter_case(filtering):
    filtering.start(POLICY).command("rule", "add", "NAME=ntp", "PROTO=udp", "SPORT=123", "DROP")
    assert "drop udp packets from port 123" in filtering.command(
        "rule", "add", rules_of(filtering)["live:ntp"]["rule"]).stdout


def test_a_rule_follows_its_interface(network, filtering, traffic):
    filtering.start(POLICY.replace("in0", "[in0, in1]"))
    filtering.command("rule", "add", "interface=in1", "drop")
    network.cable(1)
    wait_until(lambda: filtering.status()["interfaces"][1]["program_id"], "the new interface")
    assert (traffic.passes(A, 3), traffic.passes(A, 3, "out1")) == (3, 0)
    filtering.reload(POLICY.replace("in0", "[in1, in0]"))
    assert (traffic.passes(A, 3), traffic.passes(A, 3, "out1")) == (3, 0)
    refused = filtering.command("rule", "add", "interface=in2", "drop", check=False)
    assert "in2 is not in the policy's `interfaces`" in refused.stderr


def test_unsolicited_needs_a_policy_that_follows_connections(filtering, traffic):
    words = "rule", "add", "protocol=udp", "unsolicited=true", "drop"
    assert "put this one there" in filtering.start(POLICY).command(*words, check=False).stderr
    filtering.reload("interfaces: in0\npackets: {name: a, match: {unsolicited: true}, total: 99/s}")
    filtering.command(*words)
    traffic.send(udp_frame(A, 54), 4)
    assert (traffic.passes(A, 3), rules_of(filtering)["live:rule1"]["dropped"]) == (3, 4)


def test_status_explain_top_and_the_metrics_know_them(network, filtering, traffic):
    watched = Watched(filtering, POLICY, network.server)
    filtering.command("rule", "add", "name=slow", "dport=53", "per_source=5/h")
    assert traffic.passes(A, 9) == 5
    assert row_named(filtering.status()["packets"], "live:slow")["dropped_by"] == {"per_source": 4}
    assert "live:slow: for another " in filtering.command("status").stdout
    assert [value for name, value in watched.metrics().items()
            if name.startswith("packets_dropped_total") and "live:slow" in name and value] == [4]
    for source, left, refusal in (A, 0, "per_source"), (B, 5, None):
        live, policys = filtering.json("explain", f"ip={source}", "port=53")["packets"]["rules"]
        assert (live["levels"][0]["remaining"], live["dropped_by"]) == (left, refusal)
        assert (live["name"], policys["name"]) == ("live:slow", "dns")
    assert "live:" not in filtering.command("explain", f"ip={A}", "port=54").stdout
    assert "live:slow: reset" in filtering.command("reset", f"ip={A}").stdout
    assert traffic.passes(A, 9) == 5
    wait_until(lambda: traffic.passes(A, 9) == 0 and "live:slow" in filtering.command(
        "top", "--json").stdout, "the rule in top")


def test_the_ssh_connection_is_guarded(filtering):
    filtering.start(POLICY).env["SSH_CONNECTION"] = OVER_SSH
    for words, is_harmful in [
            ("drop", True), ("syn=true length=60 drop", True), ("protocol=tcp total=9000/s", True),
            ("per_source=1/s", True), ("tcp_flags=psh ttl=1-64 drop", True),
            ("protocol=udp drop", False), ("not={port:\t22} drop", False),
            ("per_source=500/s", False), ("syn=true per_source=6/min", False),
            ("drop dry_run=true", False), ("drop --force --for=1ms", False)]:
        done = filtering.command("rule", "add", *words.split(" "), check=False)
        assert (done.returncode, "may cut off your SSH" in done.stderr) == (is_harmful,) * 2, words
    filtering.reload(POLICY + f"allow: {CLIENT_IPV4}")
    filtering.command("rule", "add", "name=all", "drop")
    assert 'the live rule "all" would cut off' in filtering.reload(POLICY, check=False).stderr


@pytest.mark.parametrize("words, cause", [
    ("add", "needs `drop`"),
    ("add port=53", "needs `drop`, or a limit"),
    ("add Name=dns port=53", "needs `drop`, or a limit"),
    ("add protocl=udp drop", 'did you mean "protocol"'),
    ("add udp drop", "neither KEY=VALUE"),
    ("add port=99999 drop", "65535"),
    ("add action=pass", "only for the policy's rules"),
    ("add total=auto", "only for the policy's rules"),
    ("add source={file:\t/etc/hostname} drop", "reads no file"),
    ("add source=" + ",".join(f"10.0.{n}.1" for n in range(129)) + " drop", "holds 128"),
    ("add source={country:\tDE} drop", "or database"),
    ("add {match: {port: 53}}", "needs quotes"),
    ("add drop --for forever", "belongs in the policy"),
    ("remove", "needs a name"),
    ("show", "add, list or remove"),
], ids=lambda value: value[:24])
def test_wrong_usage_names_its_cause(rateweir, words, cause):
    done = rateweir.command("rule", *words.split(" "), check=False)
    assert done.returncode == 2 and cause in done.stderr


def test_without_a_filter_there_is_nothing_to_add_to(rateweir):
    assert "no live rules" in rateweir.start("{}").command("rule", "list").stdout
    assert "has no `interfaces`" in rateweir.command("rule", "add", "drop", check=False).stderr
