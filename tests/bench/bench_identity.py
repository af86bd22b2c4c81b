"""What JWTs, countries and networks add to a decision, and what others pay for them.

`bench_identity.py --base BUILD` also counts the instructions of another build's
tests/bench/decisions under policies that use none of this.
"""

import argparse
import ipaddress
import random
import re
import subprocess
import tempfile
from pathlib import Path

from geo_files import country, database
from harness import BUILD
from issuers import MAKERS, SETTINGS, Key, jwks
from report import print_table

LIMIT = "requests: [{name: a, key: [%s], algorithm: token-bucket, limit: 1M/s}]\n"
USERS = f"attributes: {{user: {{jwt: sub, {SETTINGS}}}}}\n"
RANGES, CLIENTS = 400_000, 20_000


def command(directory, policy, passes, build=BUILD):
    (directory / "policy.yaml").write_text(policy)
    return [build / "tests/bench/decisions", directory / "policy.yaml", directory / "requests",
            str(passes), "1", "0"]


def nanoseconds(directory, policy, passes):
    """The least of five runs: whatever else the machine does can only add."""
    return min(float(subprocess.check_output(command(directory, policy, passes)).split()[0])
               for _ in range(5))


def instructions(directory, policy, build=BUILD):
    def total(passes):
        done = subprocess.run(
            ["valgrind", "--tool=callgrind", f"--callgrind-out-file={directory}/profile",
             *command(directory, policy, passes, build)], text=True, capture_output=True)
        return int(re.search(r"Collected : (\d+)", done.stderr)[1])

    return (total(12) - total(2)) / 10 / len((directory / "requests").read_text().splitlines())


def write_requests(directory, lines):
    (directory / "requests").write_text("".join(line + "\n" for line in lines))


def compare(directory, name, policy, peer, passes, bound=300):
    cost, plain = (nanoseconds(directory, text, passes) for text in (policy, peer))
    return [name, f"{cost:.0f}", f"{plain:.0f}", f"{cost - plain:.0f}", f"{cost / plain:.1f}x",
            f"{bound}: {'met' if cost - plain < bound else 'MISSED'}" if bound else ""]


def tokens(directory):
    for algorithm, count in [*((name, 1000) for name in MAKERS), ("RS256", CLIENTS)]:
        key = Key(algorithm)
        (directory / "keys.json").write_text(jwks(key))
        signed = [key.token(f"user{i}", iat=1799999999, jti=f"{i:036}", scope="read write admin")
                  for i in range(count)]
        write_requests(directory, (f"name=user{i}\tauthorization=Bearer {token}"
                                   for i, token in enumerate(signed)))
        yield compare(directory, f"{count:,} cached {algorithm} tokens of {len(signed[-1])} bytes",
                      USERS + LIMIT % "user", LIMIT % "name", 300_000 // count)


def places(directory):
    chance = random.Random(1)
    ipv4 = [ipaddress.IPv4Network((chance.getrandbits(32), chance.randint(18, 24)), False)
            for _ in range(RANGES * 3 // 4)]
    # As on the Internet, IPv6 is crowded into a few blocks.
    ipv6 = [ipaddress.IPv6Network((chance.choice([0x240, 0x260, 0x280, 0x2a0]) << 116
                                   | chance.getrandbits(115), 32), False)
            for _ in range(RANGES // 4)]
    codes = [country(a + b) for a in "ABCDEFGHIJKLMNOP" for b in "ABCDEFGHIJKLMNOP"]
    (directory / "country.mmdb").write_bytes(
        database({network: chance.choice(codes) for network in ipv4 + ipv6}))
    for family, networks in (("IPv4", ipv4), ("IPv6", ipv6)):
        write_requests(directory, (f"ip={network[1]}\tname={i % 256:02x}"
                                   for i, network in enumerate(chance.sample(networks, CLIENTS))))
        yield compare(directory, f"country of {CLIENTS:,} {family} clients",
                      "geo: {country: country.mmdb}\n" + LIMIT % "country", LIMIT % "name", 20)
        yield compare(directory, f"network of {CLIENTS:,} {family} clients", LIMIT % "network",
                      LIMIT % "ip", 20, None)


def bystanders(directory, base):
    write_requests(directory, (f"ip=10.0.{i // 250}.{i % 250}\tuser=u{i}\tmethod=GET\tpath=/api/{i}"
                               for i in range(2000)))
    matched = "match: {method: GET, path: /api/*}, key"
    for name, policy in (("by user", LIMIT % "user"), ("by address", LIMIT % "ip"),
                         ("with a match", (LIMIT % "user").replace("key", matched))):
        now, before = instructions(directory, policy), instructions(directory, policy, base)
        yield [name, f"{now:.0f}", f"{before:.0f}", f"{now / before - 1:+.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", type=Path)
    base = parser.parse_args().base
    with tempfile.TemporaryDirectory(prefix="rw-") as name:
        directory = Path(name)
        print_table("CPU nanoseconds a decision, beside a key that the caller gives",
                    ["Key", "ns", "Given", "Added", "Ratio", "Under"],
                    [*tokens(directory), *places(directory)])
        if base:
            print_table("Instructions a decision", ["Limit", "Now", "Base", "Change"],
                        bystanders(directory, base))


if __name__ == "__main__":
    main()
