"""SPOP's frames, as HAProxy writes and reads them."""

import io
import struct
from ipaddress import IPv4Address, IPv6Address

AGENT_HELLO, AGENT_DISCONNECT, ACK = 101, 102, 103


def varint(number):
    if number < 240:
        return bytes([number])
    encoded, number = [number & 0xff | 240], (number - 240) >> 4
    while number >= 128:
        encoded.append(number & 0xff | 128)
        number = (number - 128) >> 7
    return bytes([*encoded, number])


def string(text):
    data = text.encode() if isinstance(text, str) else text
    return varint(len(data)) + data


def typed(value):
    return {type(None): lambda: b"\0", bool: lambda: bytes([1 | value << 4]),
            int: lambda: b"\4" + varint(value % 2 ** 64), IPv4Address: lambda: b"\6" + value.packed,
            IPv6Address: lambda: b"\7" + value.packed, str: lambda: b"\x08" + string(value),
            bytes: lambda: b"\x09" + string(value)}[type(value)]()


def items(pairs):
    return b"".join(string(name) + typed(value) for name, value in pairs.items())


def headers(pairs):
    """As req.hdrs_bin has them."""
    return b"".join(string(name) + string(value) for name, value in pairs.items()) + b"\0\0"


def frame(kind, stream, payload=b"", flags=1):
    body = struct.pack(">BI", kind, flags) + varint(stream) + varint(int(stream > 0)) + payload
    return struct.pack(">I", len(body)) + body


def hello(versions="2.0", size=16380):
    return frame(1, 0, items({"supported-versions": versions, "max-frame-size": size,
                              "capabilities": "pipelining,async"}))


HELLO = hello()


def message(name, /, **arguments):
    return string(name) + bytes([len(arguments)]) + items(arguments)


def notify(stream, name, /, **arguments):
    return frame(3, stream, message(name, **arguments))


def read_varint(source):
    number = byte = source.read(1)[0]
    shift, more = 4, byte >= 240
    while more:
        byte = source.read(1)[0]
        number, shift, more = number + (byte << shift), shift + 7, byte >= 128
    return number


def read_frame(reader):
    """The kind, the stream, and the items or the variables that it sets."""
    data = reader.read(struct.unpack(">I", reader.read(4))[0])
    kind, source, values = data[0], io.BytesIO(data[5:]), {}
    stream, _ = read_varint(source), read_varint(source)
    while source.tell() < len(data) - 5:
        assert kind != ACK or source.read(3) == b"\1\3\2"
        name = source.read(read_varint(source)).decode()
        is_text, number = source.read(1) == b"\x08", read_varint(source)
        values[name] = source.read(number).decode() if is_text else number
    return kind, stream, values
