"""Usage, exit statuses, and the control socket's manners."""

import contextlib
import json
import select
import socket

import pytest

from harness import ROOT

LONGEST, CLIENTS = 128 << 10, 32


@pytest.mark.parametrize("arguments, words", [
    (["statsu"], 'did you mean "status"'),
    (["stop"], "`rateweir detach`"),
    (["run"], "needs POLICY"),
    (["check", "a", "b"], 'does not take "b"'),
    (["status", "--jsno"], "no option --jsno"),
    (["status", "--socket"], "needs a value"),
    (["run", "a.yaml", "--socket", ""], "--socket needs a value"),
    (["help", "bna"], 'did you mean "ban"'),
    (["ban"], "See `rateweir ban --help`"),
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
        assert f"Usage: rateweir {name}" in rateweir.command("help", name).stdout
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
                            "to 6/min (burst 6), and block one that goes over for 10min. TCP and "
                            "DNS clients that would be dropped are asked to prove their address.")


def test_check_points_out_an_empty_list(rateweir):
    (rateweir.directory / "feed.txt").touch()
    assert "feed.txt is empty" in rateweir.command(
        "check", rateweir.write("deny: {file: feed.txt}")).stdout


@pytest.mark.parametrize("sent, words", [
    (b"hello\n", "not JSON"), (b"[]\n", "no command"), (b"x" * LONGEST, "longer than"),
    (b'{"command": "reload", "revert_after": 1e300}\n', "out of range"),
    (b"[" * 100_000 + b"\n", "depth"), (b" " * (LONGEST - 2) + b"{}\n", "longer than"),
    (b" " * (LONGEST - 3) + b"{}\n", "no command"),
], ids=range(7))
def test_a_bad_control_request_gets_an_error(rateweir, sent, words):
    rateweir.start("")
    with socket.socket(socket.AF_UNIX) as idle, socket.socket(socket.AF_UNIX) as client:
        idle.connect(str(rateweir.socket))
        client.connect(str(rateweir.socket))
        client.sendall(sent)
        assert words in json.loads(client.makefile().readline())["error"]
        assert rateweir.command("--socket", rateweir.socket, "status", env={}).stdout


def test_a_command_that_is_too_long_says_so(rateweir):
    done = rateweir.start("").command("explain", *(f"a{i}={'x' * 60_000}" for i in range(9)),
                                      check=False)
    assert "longer than 128 KiB" in done.stderr


def test_clients_past_the_limit_wait_their_turn(rateweir):
    rateweir.start("")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(CLIENTS + 1)]
        for client in clients:
            client.settimeout(20)
            client.connect(str(rateweir.socket))
        clients[-1].sendall(b'{"command": "status"}\n')
        assert not select.select(clients, [], [], 0.3)[0]
        clients[0].close()
        assert "result" in json.loads(clients[-1].makefile().readline())


def test_listings_are_sorted_and_whole(rateweir):
    assert rateweir.start("").json("bans") == {"bans": []}
    addresses = [f"10.0.{number // 256}.{number % 256}" for number in range(2500)]
    rateweir.command("ban", "--for", "forever", *reversed(addresses))
    assert rateweir.json("bans")["bans"] == [
        {"prefix": address, "expires_in": None, "reason": "manual",
         "owners": [{"owner": "manual", "expires_in": None}]} for address in addresses]
    assert [line.split() for line in rateweir.command("bans").stdout.splitlines()[1:]] == [
        [address, "forever", "manual"] for address in addresses]


def test_addresses_are_taken_as_people_give_them(rateweir):
    rateweir.start("").command("ban", "\ufeff192.0.2.1\r", "192.0.2.2\r")
    assert rateweir.json("explain", "192.0.2.1")["ban"]["prefix"] == "192.0.2.1"
    assert rateweir.json("reset", "192.0.2.2")["unbanned"]


def test_status_says_what_listens(rateweir):
    path = rateweir.directory / "http.sock"
    rateweir.start(f"listen: {{http: 'unix:{path}'}}")
    assert f"Listening: http on unix:{path}\nConnections: 0 of " in rateweir.command().stdout
