"""Files at the limits that the manual states, and past them.

A case is a name, the words that its outcome must hold, and a function that writes its files into a
directory and returns the command's arguments.
"""

import os
import struct

from deciding import T0

MIB = 1 << 20
MILLION = 1_000_000
LIMIT = "requests: [{name: a, key: user, limit: 5/s}]\n"
LIST = "deny: {file: data}\n"
CUSTOMERS = "customers: {file: data, default_tier: a}\nrequests: {name: a, key: org, limit: 5/s}\n"


def each(count, pattern, between=""):
    """`pattern` with each number in place of @, in pieces."""
    parts = pattern.split("@")
    for first in range(0, count, 10000):
        yield (between if first else "") + between.join(
            [str(i).join(parts) for i in range(first, min(first + 10000, count))])


def times(count, text):
    step = max(MIB // len(text), 1)
    return (text * min(step, count - first) for first in range(0, count, step))


def join(count, pattern):
    return "".join(each(count, pattern, ", "))


def write(path, content):
    """`content` is a function that gives text or its pieces, or that makes the file itself."""
    made = content(path) if content.__code__.co_argcount else content()
    if made is not None:
        with open(path, "w", encoding="latin-1") as file:
            for part in made if isinstance(made, tuple) else (made,):
                file.writelines([part] if isinstance(part, str) else part)


def check(content):
    def make(directory):
        write(directory / "policy.yaml", content)
        return ["check", directory / "policy.yaml"]
    return make


def naming(policy, content):
    def make(directory):
        write(directory / "data", content)
        return check(lambda: policy)(directory)
    return make


def replay(content, policy=lambda: LIMIT):
    def make(directory):
        write(directory / "data", content)
        return ["replay", check(policy)(directory)[1], directory / "data"]
    return make


def link(target):
    return lambda path: path.symlink_to(target)


def fifo(path):
    os.mkfifo(path)


def sparse(size):
    def make(path):
        with open(path, "w") as file:
            file.truncate(size)
    return make


def limits(count, settings):
    return "requests:\n", each(count, "- {name: n@, %s}\n" % settings)


def shared(count, key, value):
    """Limits that all have one value, through an alias."""
    return ("requests:\n- {name: first, limit: 5/s, %s: &a %s}\n" % (key, value),
            each(count - 1, "- {name: n@, limit: 5/s, %s: *a}\n" % key))


def addresses(count):
    """Out of order, and none next to another."""
    return ("".join([f"{a}.{b}.{c}.{d * 4}\n" for a in range(1, 201) for b in range(200)])
            for c in range(count // 40000) for d in [c % 50])


def line(padding=""):
    return '{"time": %d, "user": "a"%s}\n' % (T0, padding)


def capture(*packet):
    header = struct.pack("<IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 2**31 - 1, 1)
    return (header + struct.pack("<4I", *packet)).decode("latin-1")


REFUSED = [
    ("policy: 32 MiB", "33,554,432 bytes", check(sparse(32 * MIB + 1))),
    ("policy: /dev/zero", "33,554,432 bytes", check(link("/dev/zero"))),
    ("policy: an idle pipe", "nothing is written", check(fifo)),
    ("policy: lists in lists", "32 deep", check(lambda: "[" * (30 * MIB))),
    ("policy: maps in maps", "32 deep", check(lambda: "{a: " * (7 * MIB))),
    ("policy: blocks in blocks", "32 deep", check(lambda: "- " * (15 * MIB))),
    ("policy: 1M values", "1,000,000 values", check(lambda: "deny: [" + "a," * (15 * MIB))),
    ("policy: 1M values in a map", "1,000,000 values", check(lambda: each(2 * MILLION, "k@: a\n"))),
    ("policy: aliases of aliases", "behind aliases", check(lambda: "a0: &a0 [x]\n" + "".join(
        f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30)))),
    ("policy: aliases of a long text", "32MiB of text",
     check(lambda: shared(4096, "match", "{user: %s}" % ("x" * 8 * MIB)))),
    ("policy: merges that add nothing", "behind aliases", check(
        lambda: ("a: &a {k: v}\nb: &b [", "*a," * 300000, "]\nc:\n", "- {<<: *b}\n" * 300000))),
    ("policy: 1M tag directives", "no %TAG", check(lambda: each(MILLION, "%TAG !t@! x\n"))),
    ("policy: tag directives in UTF-16", "no %TAG", check(
        lambda: "".join(each(500000, "%TAG !t@! x\n")).encode("utf-16").decode("latin-1"))),
    ("policy: a long tag on every value", "no %TAG", check(
        lambda: ("%TAG !! tag:yaml.org,2002:", "x" * 16 * MIB, "\n---\n", "- !!a b\n" * MILLION))),
    ("policy: 4,096 limits", "at most 4096", check(lambda: limits(4097, "limit: 5/s"))),
    ("policy: 256 tiers", "at most 256 tiers",
     check(lambda: limits(1, "limit: {%s}" % join(256, "t@: 5/s")))),
    ("policy: 64 attributes", "at most 64", check(lambda: limits(60, "limit: 5/s, key: k@"))),
    ("policy: 8 parts of a key", "at most 8",
     check(lambda: limits(1, "limit: 5/s, key: [%s]" % join(9, "k@")))),
    ("policy: a count of 10^15", "10^15", check(lambda: limits(1, f"limit: {10**15 + 1}/s"))),
    ("policy: an endless number", "too many digits",
     check(lambda: limits(1, "limit: %s/s" % ("9" * 30 * MIB)))),
    ("policy: ten years", "ten years", check(lambda: limits(1, "limit: 1/3661days"))),
    ("list: 1 GiB", "at most 1GiB", naming(LIST, sparse(1024 * MIB + 1))),
    ("list: 8M lines", "8,000,000 lines",
     naming(LIST, lambda: times(8 * MILLION + 1, "2001:db8::1\n"))),
    ("list: one file in every limit", "8,000,000 lines",
     naming("".join(part for parts in shared(4096, "match", "{ip: {file: data}}")
                    for part in parts), lambda: times(10000, "192.0.2.1\n"))),
    ("list: /dev/zero", "not a regular file", naming(LIST, link("/dev/zero"))),
    ("list: an idle pipe", "nothing is written", naming(LIST, fifo)),
    ("list: zeros", "not plain text", naming(LIST, sparse(1024 * MIB))),
    ("list: one long line", "shorter than 1MiB", naming(LIST, lambda: times(100 * MIB, "1"))),
    ("customers: 1 GiB", "at most 1GiB", naming(CUSTOMERS, sparse(1024 * MIB + 1))),
    ("customers: 12M lines", "12,000,000 lines",
     naming(CUSTOMERS, lambda: ("user\n", times(12 * MILLION, "alice\n")))),
    ("customers: /dev/zero", "not a regular file", naming(CUSTOMERS, link("/dev/zero"))),
    ("customers: an idle pipe", "nothing is written", naming(CUSTOMERS, fifo)),
    ("customers: an open quote", "data:2: this row runs on",
     naming(CUSTOMERS, lambda: ('user\n"', times(10 * MILLION, "alice\n")))),
    ("customers: 1,024 columns", "at most 1024 cells",
     naming(CUSTOMERS, lambda: "user,org" + ",x" * 1023)),
    ("customers: a long name", "at most 4096 bytes",
     naming(CUSTOMERS, lambda: "user\n" + "x" * 4097)),
    ("customers: 256 tiers", "at most 256 tiers",
     naming(CUSTOMERS, lambda: ("user,tier\n", each(MILLION, "u@,t@\n")))),
    ("customers: 256 MiB of attributes", "at most 256MiB",
     naming(CUSTOMERS, lambda: ("user,org\n", each(270, "u@," + "x" * MILLION + "\n")))),
    ("replay: /dev/zero", "not ended after 64 MiB", replay(link("/dev/zero"))),
    ("replay: /dev/urandom", "no line at the start", replay(link("/dev/urandom"))),
    ("replay: an idle pipe", "nothing is written", replay(fifo)),
    ("replay: a line of 1 MiB", "longer than 1 MiB", replay(lambda: line(" " * MIB))),
    ("replay: lists in lists", "nested too deep", replay(lambda: line(', "x": ' + "[" * MILLION))),
    ("replay: a value of 64 KiB", "longer than 65536",
     replay(lambda: line().replace('"a"', '"%s"' % ("a" * 65537)))),
    ("replay: a log of brackets", "no time", replay(lambda: times(10, "[" * MILLION + "\n"))),
    ("replay: a packet of 2 GiB", "capture length",
     replay(lambda: capture(T0, 0, 2**31 - 1, 2**31 - 1))),
]

ACCEPTED = [
    ("policy: 32 MiB", "is valid",
     check(lambda: limits(1, "limit: 5/s, match: {path: '/%s*'}" % ("x" * (32 * MIB - 100))))),
    ("policy: 1M patterns", "999896 more", check(lambda: (
        *limits(9, "limit: 5/s"), "- {name: a, limit: 5/s, match: {host: [",
        each(999900, "a@*.com", ", "), "]}}"))),
    ("policy: 1M values of customers", "499,000 listed",
     check(lambda: ("customers:\n  tiers:\n", each(499000, "    u@: gold\n")))),
    ("policy: 4,096 limits with overrides", "n4094:", check(lambda: (
        "customers: {by: user}\n", *shared(4096, "overrides", "{%s}" % join(100, "u@: 9/s"))))),
    ("policy: 4,096 limits with long matches", "n4094:", check(lambda: shared(
        4096, "match", "{%s}" % join(10, "k@: [a, b, c, d, e, f, g, h, i, a*, b*, c*, d*, e*, f*,"
                                     " g*, h*, i*]")))),
    ("policy: 4,096 limits and 256 tiers", "t254.", check(lambda: (
        "customers: {tiers: {%s}}\n" % join(255, "u@: t@"),
        *limits(4096, "limit: 5/s, match: {tier: 't*'}")))),
    ("list: 8M lines", "8,000,000 entries", naming(LIST, lambda: addresses(8 * MILLION))),
    ("list: 1 GiB", "1,024 entries",
     naming(LIST, lambda: times(1024, "::1 #".ljust(MIB - 1) + "\n"))),
    ("customers: 12M lines", "11,999,999 listed",
     naming(CUSTOMERS, lambda: ("user,org\n", each(12 * MILLION - 1, "u@,organisation-@\n")))),
    ("customers: 1,024 columns", "1,000 listed", naming(CUSTOMERS, lambda: (
        "user,org" + ",x" * 1022, each(1000, "\nu@" + ",x" * 1023)))),
    ("replay: lines of 1 MiB", "20 requests", replay(lambda: times(20, line(
        ", " + join(70000, '"k@": 1')).replace('"a"', '"%s"' % ("a" * 65536))))),
    ("replay: 4,096 limits that all match", "2,000 requests", replay(
        lambda: each(2000, line().replace('"a"', '"u@"')),
        lambda: limits(4096, "key: user, limit: 0/s"))),
]
