"""listen.spoe on the wire: what HAProxy's own behaviour would hide."""

from ipaddress import ip_address

import pytest

import spop
from wire import Stream, counts, leaky, one_limit, start


class Agent(Stream):
    def frame(self):
        return spop.read_frame(self.reader)

    def greet(self):
        assert self.send(spop.HELLO).frame() == (spop.AGENT_HELLO, 0, {
            "version": "2.0", "max-frame-size": 16380, "capabilities": "pipelining"})
        return self

    def ask(self, name="check", **arguments):
        kind, stream, variables = self.send(spop.notify(7, name, **arguments)).frame()
        assert (kind, stream) == (spop.ACK, 7)
        return variables


def agent(rateweir, rules, **listen):
    return Agent(start(rateweir, "spoe", rules, **listen)).greet()


def test_a_pipeline_is_answered_under_each_stream_s_number(rateweir):
    client = agent(rateweir, one_limit("5/h"))
    streams = [1, 239, 240, 2287, 2288, 264431, 264432, 2 ** 32 - 1]
    client.send(b"".join(spop.notify(stream, "check", user="a") for stream in streams))
    answers = [client.frame()[1:] for _ in streams]
    assert [stream for stream, _ in answers] == streams
    assert [each["status"] for _, each in answers] == [200] * 5 + [429] * 3
    assert answers[0][1]["remaining"] == "4" and answers[-1][1]["denied_by"] == "plan"


def test_a_held_request_holds_up_no_other(rateweir):
    client = agent(rateweir, leaky("2/s", 5), max_hold="2s")
    client.send(b"".join(spop.notify(n + 1, "check", user=user) for n, user in enumerate("aab")))
    assert [client.frame()[1] for _ in range(3)] == [1, 3, 2]


def test_a_stopping_daemon_gives_up_a_long_hold(rateweir):
    client = agent(rateweir, leaky("1/min", 5))
    assert client.ask(user="a")["status"] == 200
    client.send(spop.notify(1, "check", user="a", max_wait="1h"))
    assert client.ask(user="b")["status"] == 200
    assert rateweir.stop() == 0
    _, stream, variables = client.frame()
    assert (stream, variables["status"]) == (1, 503) and 30 < variables["retry_after"] <= 60


@pytest.mark.parametrize("typed, text", [
    (12345678901, "12345678901"), (-5, "-5"), (True, "true"), (b"raw", "raw"),
    (ip_address("192.0.2.255"), "192.0.2.255"), (ip_address("2001:db8::1"), "2001:db8::1")])
def test_a_value_of_any_type_is_the_same_key_as_its_text(rateweir, typed, text):
    client = agent(rateweir, one_limit("1/h"))
    assert [client.ask(user=value, org=None)["status"] for value in (typed, text)] == [200, 429]


@pytest.mark.parametrize("payload, cause", [
    (spop.message("check", cost=-1), "cost"),
    (spop.message("check", tier="none"), "tier"),
    (spop.message("check", **{"": "x"}), "needs a name"),
    (spop.message("check", **{f"a{n}": n for n in range(200)}), "at most 64"),
    (spop.message("check", headers="Host: x"), "req.hdrs_bin"),
    (spop.message("check") * 2, "only one message"),
    (spop.message("chek"), "'chek' is neither")], ids=lambda value: str(value)[:16])
def test_a_bad_message_is_a_400_whose_cause_is_logged(rateweir, payload, cause):
    client = agent(rateweir, one_limit("5/h"))
    assert client.send(spop.frame(3, 1, payload)).frame() == (spop.ACK, 1, {"status": 400})
    assert client.ask("check-api", user="a")["status"] == 200
    assert counts(rateweir) == (1, 0)
    assert cause in rateweir.log()


@pytest.mark.parametrize("data, status", [
    (b"GET / HTTP/1.1\r\n\r\n", 3), (spop.notify(1, "check"), 4), (spop.hello("1.0, 3.1"), 8),
    (spop.hello(size=256), 9), (spop.HELLO * 2, 4), (spop.HELLO + bytes(4), 4),
    (spop.HELLO + spop.frame(3, 1, spop.message("check"), flags=0), 10),
    (spop.HELLO + spop.frame(3, 1, spop.message("check", user="alice")[:-1]), 4),
    (spop.HELLO + spop.frame(3, 2 ** 32, spop.message("check")), 4),
    (spop.HELLO + spop.notify(1, "check", user="x" * 16380), 3),
    (spop.HELLO + spop.frame(2, 0), 0)], ids=lambda value: str(value)[-12:])
def test_a_bad_frame_ends_the_connection_with_spop_s_code(rateweir, data, status):
    client = Agent(start(rateweir, "spoe", one_limit("5/h"))).send(data)
    while (answer := client.frame())[0] == spop.AGENT_HELLO:
        pass
    assert (answer[0], answer[2]["status-code"]) == (spop.AGENT_DISCONNECT, status)
    assert client.is_closed() and counts(rateweir) == (0, 0)
