"""HTTP/2 that no gRPC library would send: an error or a close, in bounded memory."""

import contextlib
import struct

import pytest

from frames import (CONTINUATION, DATA, END_HEADERS, END_STREAM, FIELDS, GOAWAY, HEADERS, MESSAGE,
                    PING, RESET, WINDOW, Http2, begin, call, data_frames, frame, streams)
from wire import Stream, await_connections, counts, one_limit, peak_megabytes, start


@pytest.fixture
def port(rateweir):
    """Afterwards, another client is served, and memory has stayed within bounds."""
    port = start(rateweir, "grpc", one_limit("1000000000/h"), timeout="1s")
    before = peak_megabytes(rateweir)
    yield port
    assert Http2(port).send(call(1)).until(DATA)[3][5:7] == b"\x08\x01"
    assert peak_megabytes(rateweir) - before < 48


def test_other_protocols_and_broken_frames_end_the_connection(port):
    Stream(port).send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").reader.read()
    for data in (b"\xff\xff\xff\0\0\0\0\0\1" + bytes(100_000), frame(DATA, 0, b"a"),
                 frame(HEADERS, 1, b"\xff" * 50, END_HEADERS), frame(WINDOW, 0, b"\xff" * 4),
                 frame(HEADERS, 1, FIELDS) + frame(CONTINUATION, 1) * 10_000):
        assert Http2(port).send(data).is_sent_away()


def test_a_body_that_is_not_one_message_gets_a_status_and_no_decision(rateweir, port):
    for body in (b"", MESSAGE[:3], MESSAGE[:-1], MESSAGE * 2, b"\0\xff\xff\xff\xff"):
        kind, flags, *_ = Http2(port).send(call(1, body)).until(HEADERS, DATA)
        assert kind == HEADERS and flags & END_STREAM
    assert counts(rateweir) == (0, 0)


def test_a_message_in_single_bytes_is_decided(port):
    pieces = b"".join(frame(DATA, 1, bytes([byte])) for byte in MESSAGE)
    assert Http2(port).send(begin(1) + pieces + frame(DATA, 1, b"", END_STREAM)).until(DATA)


def test_metadata_that_unpacks_large_resets_its_stream(port):
    remembered, again = b"\x40\x01a\x7f\x81\x1e" + b"v" * 3968, b"\xbe"
    client = Http2(port).send(frame(HEADERS, 1, FIELDS + remembered + again * 10_000, END_HEADERS))
    assert client.until(RESET, HEADERS)[0] == RESET


def test_calls_that_are_never_finished_or_given_no_window_are_reset(port):
    half_sent = Http2(port).send(begin(1) + frame(DATA, 1, MESSAGE[:9]))
    no_window = Http2(port, struct.pack(">HI", 4, 0)).send(call(1))
    assert half_sent.until(RESET, DATA)[0] == no_window.until(RESET, DATA)[0] == RESET
    assert half_sent.send(call(3)).until(DATA)[2] == 3


def test_a_flood_of_open_streams_is_refused(port):
    client = Http2(port).send(b"".join(map(begin, streams(20_000))))
    kind, _, stream, code = client.until(RESET, GOAWAY)
    assert kind == GOAWAY or (stream, code) == (2049, b"\0\0\0\7")


def resets(count):
    return b"".join(begin(each) + frame(RESET, each, b"\0\0\0\x08") for each in streams(count))


def test_a_proxy_may_give_up_on_all_its_calls_several_times(port):
    assert Http2(port).send(resets(5000) + call(10_001)).until(DATA, GOAWAY)[0] == DATA


def test_a_flood_of_streams_reset_at_once_ends_the_connection(port):
    assert Http2(port).send(resets(50_000)).until(GOAWAY)


def test_many_large_unfinished_messages_stay_within_the_budget(port):
    client = Http2(port)
    with contextlib.suppress(ConnectionError):
        for stream in streams(400):
            client.send(begin(stream) + frame(DATA, stream, bytes(16_000)) * 15)
    assert client.until(HEADERS, GOAWAY)


def test_a_client_that_never_reads_is_closed(rateweir, port):
    deaf = Http2(port)
    deaf.flood(frame(PING, 0, bytes(8)) * 500)
    await_connections(rateweir, 0)


@pytest.mark.parametrize("part", [b"\x12\0", b"\x12\x02\x0a\0", b"\x12\x04\x0a\x02\x0a\0",
                                  b"\x78\0", b"\x12\x02\x12\0"])
def test_a_message_that_is_nothing_but_fields_is_refused(rateweir, port, part):
    message = part * (200_000 // len(part))
    client = Http2(port).send(begin(1) + data_frames(1, b"\0" + struct.pack(">I", len(message))
                                                     + message) + frame(DATA, 1, b"", END_STREAM))
    assert client.until(HEADERS, DATA)[:2] == (HEADERS, END_STREAM | END_HEADERS)
    assert "too many fields" in rateweir.log()


def test_the_largest_request_that_the_limits_allow_is_decided(port):
    def field(number, content):
        size = len(content)
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + content
    descriptor = field(2, b"".join(field(1, field(1, b"key%014d" % n) + field(2, b"v" * 33))
                                   for n in range(63)))
    message = b"\0" + struct.pack(">I", 64 * len(descriptor)) + descriptor * 64
    client = Http2(port).send(begin(1) + data_frames(1, message) + frame(DATA, 1, b"", END_STREAM))
    assert len(message) > 230_000 and client.until(DATA, RESET)[3][5:7] == b"\x08\x01"


def test_a_daemon_that_stops_says_which_calls_it_took(rateweir):
    client = Http2(start(rateweir, "grpc")).send(call(1) + call(3))
    assert [client.until(DATA)[2] for _ in range(2)] == [1, 3]
    rateweir.stop()
    assert client.until(GOAWAY)[3] == struct.pack(">II", 3, 0)
