"""Usage, exit statuses, and the control socket's manners."""

import json
import socket

import pytest

from harness import ROOT


@pytest.mark.parametrize("arguments, words", [
    (["statsu"], 'did you mean "status"'),
    (["run"], "needs POLICY"),
    (["check", "a", "b"], 'does not take "b"'),
    (["status", "--jsno"], "no option --jsno"),
    (["status", "--socket"], "needs a value"),
    (["reload", "--revert-after", "60"], "needs a unit"),
    (["init", "mail"], "web dns game"),
])
def test_wrong_usage_exits_with_2(rateweir, arguments, words):
    done = rateweir.command(*arguments, check=False)
    assert done.returncode == 2 and words in done.stderr and not done.stdout


@pytest.mark.parametrize("arguments, words", [
    ([], "no daemon is running"),
    (["check", "/nonexistent\x1b[2J"], "cannot read /nonexistent\\x1b[2J: No such file"),
    (["check", "/"], "Is a directory"),
    (["check", "/dev/zero"], "larger than the limit"),
])
def test_failure_exits_with_1(rateweir, arguments, words):
    done = rateweir.command(*arguments, check=False)
    assert done.returncode == 1 and words in done.stderr


def test_every_command_has_help_and_is_in_the_manual(rateweir):
    assert rateweir.command("--version").stdout.startswith("rateweir 0.")
    listing = rateweir.command("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    manual = (ROOT / "docs/commands.md").read_text()
    for name in [line.split()[0] for line in listing.splitlines()]:
        assert f"Usage: rateweir {name}" in rateweir.command(name, "--help").stdout
        assert f"`{name}" in manual


@pytest.mark.parametrize("preset", sorted(ROOT.glob("policy/*.yaml")), ids=lambda path: path.stem)
def test_each_preset_is_valid_and_built_in(rateweir, preset):
    assert rateweir.json("check", preset)["valid"]
    assert rateweir.command("init", preset.stem, "--interface", "eth0").stdout == preset.read_text()


def test_check_says_what_a_rule_does(rateweir):
    rule, = rateweir.json("check", rateweir.write("""
        packets: [{name: ssh, match: {port: 22, syn: yes}, per_source: 6 per minute, block: 600s}]
        """))["packets"]
    assert rule["does"] == ("of tcp SYN packets to port 22, hold each source (IPv4 /32, IPv6 /64) "
                            "to 6/min (burst 6), and block one that goes over for 10min.")


@pytest.mark.parametrize("sent, words", [
    (b"hello\n", "not JSON"), (b"[]\n", "no command"), (b"x" * (1 << 20), "longer than"),
    (b'{"command": "reload", "revert_after": 1e300}\n', "out of range"),
], ids=range(4))
def test_a_bad_control_request_gets_an_error(rateweir, sent, words):
    rateweir.start("")
    with socket.socket(socket.AF_UNIX) as idle, socket.socket(socket.AF_UNIX) as client:
        idle.connect(str(rateweir.socket))
        client.connect(str(rateweir.socket))
        client.sendall(sent)
        assert words in json.loads(client.makefile().readline())["error"]
        assert rateweir.command("--socket", rateweir.socket, "status", env={}).stdout
