"""Whatever one client sends, it gets a clear 4xx or a close, and the others carry on."""

import random
import resource
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from wire import (Http, await_connections, counts, http_request, leaky, one_limit,
                  open_connections, peak_megabytes, start)

PLENTY = one_limit("1000000000/h")
POST = "POST /v1/check HTTP/1.1\r\n"
CHUNKED = POST + "Transfer-Encoding: chunked\r\n\r\n"

UNREADABLE = [
    ("\x16\x03\x01\x02\x00\x01\x00", 400, "malformed HTTP"),
    ("GET /v1/check HTTP/9.9\r\n\r\n", 400, "version"),
    ("GET /v1/check HTTP/1.1\r\nno colon\r\n\r\n", 400, "header"),
    ("GET /v1/check HTTP/1.1\r\nA: b\x00c\r\n\r\n", 400, "header value"),
    (POST + "Content-Length: -1\r\n\r\n", 400, "Content-Length"),
    (POST + "Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ", 400, "Content-Length"),
    (POST + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400, "malformed"),
    (CHUNKED + "xyz\r\n", 400, "chunk"),
    (http_request("/v1/check?user=" + "a" * 70_000), 431, "64 KiB"),
    (http_request("/v1/check", {"Cookie": "a" * 2_000_000}), 431, "64 KiB"),
    (http_request("/v1/check", [("a", "b")] * 2000), 431, "1024 lines"),
    ("GET /v1/check HTTP/1.1\r\nA:" + " " * 2_000_000, 431, "64 KiB"),
    (POST + "Content-Length: 99999999999\r\n\r\n", 413, "64 KiB"),
    (http_request("/v1/check", method="POST", body=" " * 2_000_000), 413, "64 KiB"),
    (CHUNKED + ("400\r\n" + " " * 1024 + "\r\n") * 100, 413, "64 KiB"),
    (CHUNKED + "0\r\n" + "Trailer: again\r\n" * 50_000, 413, "64 KiB"),
]
BAD_QUERIES = {
    "cost=-1": "cost", "cost=1.5": "cost", "cost=": "cost", "cost=many": "cost",
    "cost=18446744073709551617": "cost", "cost=1&cost=0": "twice", "user=a&user=b": "twice",
    "user=%zz": "hex digits", "user=a%2": "hex digits", "wait=maybe": "true or false",
    "max_wait=-1": "max_wait", "max_wait=nan": "max_wait", "max_wait=1e99": "max_wait",
    "&".join(f"a{n}=1" for n in range(65)): "at most 64",
}
BAD_BODIES = {
    '{"user": ': "not JSON", "user=alice": "not JSON", '{"user": "a"} x': "not JSON",
    '{"user": "\xff"}': "not JSON", '{"user": "a", "user": "b"}': "duplicate",
    '{"a": ' + "[" * 50_000: "one flat object", '["user"]': "JSON object", "7": "JSON object",
    '{"user": {"id": 1}}': '"user" must be', '{"cost": -1}': "cost", '{"cost": 0.5}': "cost",
    '{"cost": 1e300}': "cost", '{"cost": true}': "cost",
    '{"cost": 99999999999999999999}': "too big",
}


def test_unreadable_http_gets_a_4xx_and_a_close(rateweir):
    port = start(rateweir, "http", PLENTY)
    bystander = Http(port)
    for data, status, words in UNREADABLE:
        client = Http(port).send(data)
        reply = client.response()
        assert reply.status == status and words in reply.json["error"], (data[:80], reply)
        assert client.is_closed()
        assert bystander.check("user=a").status == 200
    assert counts(rateweir) == (len(UNREADABLE), 0)


def test_a_bad_request_names_its_fault_and_keeps_the_connection(rateweir):
    client = Http(start(rateweir, "http", PLENTY))
    for send, cases in ((client.check, BAD_QUERIES), (client.post, BAD_BODIES)):
        for case, words in cases.items():
            reply = send(case)
            assert reply.status == 400 and words in reply.json["error"], (case[:80], reply)
    missing, wrong_method = client.ask("/v2/check"), client.ask("/v1/check", method="DELETE")
    assert missing.status == 404 and "/v1/check /v1/settle /v1/auth" in missing.json["error"]
    assert (wrong_method.status, wrong_method.headers["allow"]) == (405, "GET, HEAD, POST")
    assert counts(rateweir) == (0, 0)


def test_requests_cut_anywhere_get_the_same_answers(rateweir):
    client = Http(start(rateweir, "http", one_limit("5000/h", algorithm="sliding-log")))
    requests = (
        http_request("/v1/check?user=a%20b", {"A": "", "Connection": "Upgrade", "Upgrade": "h2c"})
        + "\r\n" + http_request("/v1/check", method="POST", body='{"user": "a b", "cost": 2}')
        + CHUNKED + '5;x=y\r\n{"use\r\n14\r\nr": "a b", "cost": 3\r\n1\r\n}\r\n0\r\nT: v\r\n\r\n')
    chance, left = random.Random(1), 5000
    for pieces in (1, 2, 3, 5, 8, 13, 40, len(requests)):
        cuts = [0, *sorted(chance.sample(range(1, len(requests)), pieces - 1)), len(requests)]
        for begin, end in zip(cuts, cuts[1:]):
            client.send(requests[begin:end])
            time.sleep(0.001)
        for cost in (1, 2, 3):
            left -= cost
            assert client.response().json["remaining"] == left


def test_garbled_requests_never_bring_it_down(rateweir):
    port = start(rateweir, "http", PLENTY)
    chance = random.Random(2)
    samples = [http_request("/v1/auth", {"X-Forwarded-For": "[::1]:80, 10.0.0.1"}),
               http_request("/v1/check?user=%41&max_wait=1s", method="POST", body='{"cost": 2}'),
               CHUNKED + "1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"]
    for _ in range(1500):
        data = list(chance.choice(samples) * 2)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice(["", *"\0\r\n %,:=&?\"9\xff"])
        client = Http(port).send("".join(data))
        client.socket.shutdown(socket.SHUT_WR)
        assert client.reader.read()[:10] in (b"", b"HTTP/1.1 2", b"HTTP/1.1 4"), data
        client.close()
    await_connections(rateweir, 0)


def test_a_client_that_expects_100_gets_it(rateweir):
    client = Http(start(rateweir, "http", PLENTY))
    assert client.send(POST + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n").response(
    ).status == 100
    assert client.send("{}").response().status == 200


@pytest.mark.parametrize("version, header, answer", [
    ("1.1", "Connection: close\r\n", "close"), ("1.0", "", "close"),
    ("1.0", "Connection: keep-alive\r\n", "keep-alive")])
def test_the_connection_ends_when_the_client_says(rateweir, version, header, answer):
    client = Http(start(rateweir, "http", PLENTY))
    client.send(f"GET /v1/check HTTP/{version}\r\n{header}\r\n" * 2)
    assert client.response().headers["connection"] == answer
    assert client.is_closed() == (answer == "close")
    assert counts(rateweir)[0] == (1 if answer == "close" else 2)


def test_an_end_that_arrives_with_the_request_is_seen(rateweir):
    port = start(rateweir, "http", PLENTY, timeout="1h", idle_timeout="1h")
    client = Http(port)
    await_connections(rateweir, 1)
    rateweir.process.send_signal(signal.SIGSTOP)
    client.send(http_request("/v1/check")).socket.shutdown(socket.SHUT_WR)
    rateweir.process.send_signal(signal.SIGCONT)
    assert client.response().status == 200 and client.is_closed()


def test_a_client_that_stops_sending_still_gets_a_held_reply(rateweir):
    client = Http(start(rateweir, "http", leaky("5/s", 5)))
    client.send(http_request("/v1/check") * 2).socket.shutdown(socket.SHUT_WR)
    assert [client.response().status for _ in range(2)] == [200, 200]
    assert client.is_closed()


def test_slow_silent_and_idle_connections_are_closed(rateweir):
    port = start(rateweir, "http", PLENTY, timeout="1s", idle_timeout="5s")
    silent, idle, slow = Http(port), Http(port), Http(port).send("GET /v1/check?")
    no_body = Http(port).send(POST + "Content-Length: 10\r\n\r\n{")
    began = time.monotonic()
    idle.check("user=a")
    wait_until(lambda: select.select([slow.send("a").socket], [], [], 0)[0],
               "an answer, though bytes keep coming")
    assert (slow.response().status, no_body.response().status) == (408, 408)
    assert slow.is_closed() and silent.is_closed() and idle.is_closed()
    assert time.monotonic() - began >= 5
    await_connections(rateweir, 0)


def test_a_client_that_never_reads_is_stopped_and_then_closed(rateweir):
    port = start(rateweir, "http", PLENTY, timeout="2s")
    before, deaf = peak_megabytes(rateweir), Http(port)
    deaf.flood(http_request("/v1/check?user=a") * 1000)
    assert Http(port).check("user=b").status == 200
    await_connections(rateweir, 0)
    assert peak_megabytes(rateweir) - before < 16


def test_a_client_that_reads_late_loses_no_reply(rateweir):
    client = Http(start(rateweir, "http", one_limit({"rate": "1/h", "burst": 100_000})))
    with ThreadPoolExecutor() as pool:
        pool.submit(client.send, http_request("/v1/check?user=a") * 40_000)
        time.sleep(0.3)
        left = [int(client.response().headers["x-ratelimit-remaining"]) for _ in range(40_000)]
    assert left == list(range(99_999, 59_999, -1))


def test_half_sent_requests_share_one_memory_budget(rateweir):
    port = start(rateweir, "http", PLENTY, timeout="1min")
    hoarders = [Http(port) for _ in range(700)]
    for hoarder in hoarders:
        hoarder.send(CHUNKED + "0\r\n" + "Trailer: again\r\n" * 15_000)
    wait_until(lambda: open_connections(rateweir) <= (128 << 20) // 240_000, "the budget to hold")
    assert Http(port).check("user=a").status == 200
    assert "that hold most" in rateweir.log()


def test_a_crowd_beyond_the_descriptors_pushes_out_only_its_own(rateweir):
    rateweir.prefix = ["prlimit", "--nofile=128"]
    port = start(rateweir, "http", PLENTY)
    regular = Http(port)
    regular.check("user=a")
    crowd = [Http(port) for _ in range(400)]
    assert Http(port).check("user=b").status == regular.check("user=a").status == 200
    assert crowd[0].is_closed()
    assert rateweir.status()["connections"]["evicted"] > 300
    rateweir.command("reload")
    assert rateweir.log().count("LimitNOFILE") == 1


def test_it_accepts_again_after_having_no_descriptor_at_all(rateweir):
    port = start(rateweir, "http", PLENTY)
    limits = resource.prlimit(rateweir.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(rateweir.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    client = Http(port).send(http_request("/v1/check"))
    wait_until(lambda: "out of descriptors" in rateweir.log(), "the warning")
    resource.prlimit(rateweir.process.pid, resource.RLIMIT_NOFILE, limits)
    assert client.response().status == 200
