"""Writes small databases in the MaxMind DB format."""

import ipaddress
import struct

BUILT = 1798761600  # 2027-01-01
STRING, UINT16, UINT32, MAP, UINT64, ARRAY = 2, 5, 6, 7, 9, 11


def control(kind, size):
    assert size < 29 + 256
    first, extra = min(size, 29), bytes([size - 29]) if size >= 29 else b""
    return (bytes([kind << 5 | first]) if kind < 8 else bytes([first, kind - 7])) + extra


def encode(value):
    """A number is a uint32, unless it comes as (kind, number)."""
    if isinstance(value, str):
        return control(STRING, len(value.encode())) + value.encode()
    if isinstance(value, dict):
        return control(MAP, len(value)) + b"".join(encode(k) + encode(v) for k, v in value.items())
    if isinstance(value, list):
        return control(ARRAY, len(value)) + b"".join(map(encode, value))
    kind, number = value if isinstance(value, tuple) else (UINT32, value)
    digits = number.to_bytes((number.bit_length() + 7) // 8, "big")
    return control(kind, len(digits)) + digits


def country(code):
    return {"continent": {"code": "EU"}, "country": {"geoname_id": 1, "iso_code": code}}


def asn(number):
    return {"autonomous_system_number": number, "autonomous_system_organization": "Example"}


class Tree:
    """A side of a node is None, another node's number, or an encoded record."""

    def __init__(self):
        self.nodes = [[None, None]]

    def reach(self, bits):
        node = 0
        for bit in map(int, bits):
            if not isinstance(side := self.nodes[node][bit], int):
                self.nodes[node][bit] = len(self.nodes)
                self.nodes.append([side, side])
            node = self.nodes[node][bit]
        return node

    def put(self, bits, side):
        self.nodes[self.reach(bits[:-1])][int(bits[-1])] = side


def bits_of(prefix, ip_version):
    network = ipaddress.ip_network(prefix)
    lead = "0" * 96 if network.version < ip_version else ""
    return lead + f"{int(network[0]):0{network.max_prefixlen}b}"[:network.prefixlen]


def database(records, ip_version=6):
    """`records` has a record for each prefix. A narrower prefix wins."""
    tree = Tree()
    for bits, record in sorted(((bits_of(prefix, ip_version), record)
                                for prefix, record in records.items()), key=lambda r: len(r[0])):
        tree.put(bits, encode(record))
    if ip_version == 6:
        for alias in ("::ffff:0:0/96", "2001::/32", "2002::/16"):
            tree.put(bits_of(alias, 6), tree.reach("0" * 96))
    count, data, offsets = len(tree.nodes), bytearray(), {}

    def number(side):
        if not isinstance(side, bytes):
            return count if side is None else side
        if side not in offsets:
            offsets[side] = len(data)
            data.extend(side)
        return count + 16 + offsets[side]

    nodes = b"".join(struct.pack(">II", *map(number, node)) for node in tree.nodes)
    return nodes + bytes(16) + data + b"\xab\xcd\xefMaxMind.com" + encode({
        "binary_format_major_version": (UINT16, 2), "binary_format_minor_version": (UINT16, 0),
        "build_epoch": (UINT64, BUILT), "database_type": "Test", "description": {"en": "Test"},
        "ip_version": (UINT16, ip_version), "languages": ["en"], "node_count": count,
        "record_size": (UINT16, 32)})
