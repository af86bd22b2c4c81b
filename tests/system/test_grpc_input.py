"""HTTP/2 that no gRPC library would send: an error or a close, in bounded memory."""

import contextlib
import struct

import pytest

from wire import Stream, await_connections, counts, one_limit, peak_megabytes, start

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, END_HEADERS = 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
MESSAGE = b"\0\0\0\0\x0d\x12\x0b\x0a\x09\x0a\x04user\x12\x01a"
FIELDS = b"".join(b"\0%c%s%c%s" % (len(name), name, len(value), value) for name, value in (
    (b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"limiter"),
    (b":path", b"/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"),
    (b"content-type", b"application/grpc")))


def frame(kind, stream=0, payload=b"", flags=0):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def begin(stream):
    return frame(HEADERS, stream, FIELDS, END_HEADERS)


def call(stream, message=MESSAGE):
    return begin(stream) + frame(DATA, stream, message, END_STREAM)


def streams(count):
    return range(1, 2 * count, 2)


class Http2(Stream):
    def __init__(self, port, settings=b""):
        super().__init__(port)
        self.send(PREFACE + frame(SETTINGS, 0, settings))

    def frames(self):
        while head := self.reader.read(9):
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            yield kind, flags, stream, self.reader.read(int.from_bytes(head[:3], "big"))

    def until(self, *kinds):
        return next(each for each in self.frames() if each[0] in kinds)

    def is_sent_away(self):
        return GOAWAY in [each[0] for each in self.frames()]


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


def test_a_flood_of_streams_reset_at_once_ends_the_connection(port):
    flood = b"".join(begin(each) + frame(RESET, each, b"\0\0\0\x08") for each in streams(9000))
    assert Http2(port).send(flood).until(GOAWAY)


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
