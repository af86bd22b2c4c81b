"""HTTP/2 and gRPC, frame by frame."""

import struct

from wire import Stream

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


def data_frames(stream, data):
    return b"".join(frame(DATA, stream, data[at:at + 16_000]) for at in range(0, len(data), 16_000))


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
