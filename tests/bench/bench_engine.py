"""The request engine by itself: speed, memory, stalls, crashes and replay.

`bench_engine.py speed memory` runs only those tables.
"""

import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import BINARY, BUILD, Instance, free_port, running  # noqa: E402
from report import print_table  # noqa: E402

CONSTANT_SIZE = ["sliding-counter", "fixed-window", "token-bucket", "leaky-bucket"]
MILLION = 1_000_000


def one_limit(algorithm, rate):
    return f"requests: [{{name: a, key: user, algorithm: {algorithm}, limit: {rate}}}]\n"


def write_customers(directory):
    with open(directory / "customers.csv", "w") as file:
        file.write("user,tier\n")
        file.writelines(f"u{i},{'gold' if i % 9 else 'basic'}\n" for i in range(MILLION))
    return "customers: {file: customers.csv}\n"


def decisions(directory, policy, keys, passes, microseconds, rounds=3, bans=0):
    """The medians of nanoseconds a decision, the share allowed, and bytes a key."""
    (directory / "policy.yaml").write_text(policy)
    command = [BUILD / "tests/bench/decisions", directory / "policy.yaml", keys, passes,
               microseconds, bans]
    runs = [subprocess.check_output(map(str, command)).split() for _ in range(rounds)]
    return [statistics.median(map(float, column)) for column in zip(*runs)]


def speed(directory):
    rows, counter = [], one_limit("sliding-counter", "1000/min")

    def measure(name, policy, keys=20_000, step=30, target=None, bans=0):
        cost, allowed, _ = decisions(directory, policy, keys, 3 * MILLION // keys, step, bans=bans)
        verdict = f"{target}M: {'met' if 1000 / cost >= target else 'MISSED'}" if target else ""
        rows.append([name, f"{keys:,}", f"{allowed:.0%}", f"{cost:.0f}", f"{1000 / cost:.1f}M",
                     verdict])

    for name in CONSTANT_SIZE:
        measure(name, one_limit(name, "1000/min"), target=5)
    measure("sliding-counter, denying", one_limit("sliding-counter", "1/h"), target=5)
    measure("sliding-counter, 100,000 bans on others", counter, target=5, bans=100_000)
    measure("sliding-log, N = 100", one_limit("sliding-log", "100/min"))
    for count in (10, 1000, 100_000):
        measure(f"sliding-log, N = {count:,}", one_limit("sliding-log", f"{count}/{count * 50}ms"),
                keys=5, step=10_000)
    measure("one of 1,000 limits, by path", "requests:\n" + "".join(
        f"- {{name: r{i}, match: {{path: /api/r{i}/*}}, key: user, limit: 1000/min}}\n"
        for i in range(1000)))
    measure("sliding-counter", counter, MILLION, 1)
    measure("the same, all listed customers", write_customers(directory) + counter, MILLION, 1)
    print_table("Decisions in process, on one core",
                ["limit", "keys", "allowed", "ns each", "a second", "target"], rows)


def memory(directory):
    cases = [(name, one_limit(name, "1/h"), MILLION, 2, 1, 64) for name in CONSTANT_SIZE]
    cases += [("sliding-log, one entry", one_limit("sliding-log", "1/h"), MILLION, 2, 1, 64)]
    cases += [(f"sliding-log, full at {rate}", one_limit("sliding-log", rate), 50_000, 130, step,
               600)
              for rate, step in (("100/min", 12), ("100/day", 17_280))]
    rows = []
    for name, policy, keys, passes, step, target in cases:
        size = decisions(directory, policy, keys, passes, step, rounds=1)[2]
        rows.append([name, f"{keys:,}", f"{size:.0f}",
                     f"{target}: {'met' if size <= target else 'MISSED'}"])
    print_table("Resident memory", ["limit", "keys", "bytes a key", "target"], rows)


def charge_every_key(connection, replies):
    for first in range(0, MILLION, 1000):
        questions = (b"RW.CHECK user u%d\r\n" % i for i in range(first, first + 1000))
        connection.sendall(b"".join(questions) + b"PING\r\n")
        while replies.readline() != b"+PONG\r\n":
            pass


def waits_while(connection, is_busy):
    """Milliseconds of each decision, asked one after another, each for another key."""
    waits = []
    while is_busy():
        question = b"RW.CHECK user u%d\r\n" % (len(waits) * 7919 % MILLION)
        start = time.perf_counter()
        connection.sendall(question)
        connection.recv(4096)
        waits.append((time.perf_counter() - start) * 1000)
    return sorted(waits)


def stalls(directory):
    port, rows = free_port(), []
    policy = (f"listen: {{resp: '127.0.0.1:{port}'}}\n" + write_customers(directory)
              + one_limit("sliding-counter", "{basic: 100/h, gold: 1000/h}"))

    def measure(name, is_busy):
        waits = waits_while(connection, is_busy)
        rows.append([name, f"{len(waits):,}", f"{waits[len(waits) * 999 // 1000]:.2f}",
                     f"{waits[-1]:.2f}", f"10: {'met' if waits[-1] <= 10 else 'MISSED'}"])

    def for_seconds(seconds):
        end = time.monotonic() + seconds
        return lambda: time.monotonic() < end

    with Instance(directory) as rateweir:
        rateweir.start(policy)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            measure("few keys, for comparison", for_seconds(2))
            for _ in range(2):
                charge_every_key(connection, connection.makefile("rb"))
            measure("saving a million keys", for_seconds(4))
            with subprocess.Popen(["sh", "-ec", 'for i in 1 2 3; do "$0" reload; done', BINARY],
                                  env=rateweir.env, stdout=subprocess.DEVNULL) as reloads:
                measure("three reloads of a million customers", lambda: reloads.poll() is None)
            assert reloads.returncode == 0 and rateweir.status()["store"]["keys"] == MILLION
    print_table("A decision's round trip, in ms",
                ["while", "decisions", "99.9%", "longest", "target"], rows)


def crash(directory):
    port, rows = free_port(), []
    policy = f"listen: {{resp: '127.0.0.1:{port}'}}\n" + one_limit("fixed-window", "1M/3650days")

    def left(user, cost):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"RW.CHECK user %s cost %d\r\n" % (user, cost))
            return int(connection.recv(4096).split()[3][1:])

    with Instance(directory) as rateweir:
        rateweir.start(policy)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            charge_every_key(connection, connection.makefile("rb"))
        for seconds in (3.1, 4.4, 5.7, 7.0):
            user, sent = b"probe%f" % seconds, {}
            with running(["redis-benchmark", "-p", port, "-P", 32, "-r", MILLION,
                          "-n", 50 * MILLION, "RW.CHECK", "user", "__rand_int__"],
                         stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
                end = time.monotonic() + seconds
                while time.monotonic() < end:
                    sent[left(user, 1)] = time.monotonic()
                    time.sleep(0.01)
                keys = rateweir.status()["store"]["keys"]
                rateweir.stop(signal.SIGKILL)
            killed = time.monotonic()
            rateweir.start()
            restart = time.monotonic() - killed
            lost = max(sent.values()) - sent.get(left(user, 0), min(sent.values()))
            rows.append([f"{keys:,}", f"{lost:.1f}", f"{restart:.1f}",
                         f"5: {'met' if lost <= 5 else 'MISSED'}"])
    print_table("kill -9 at full load, in seconds",
                ["keys", "usage lost", "restart takes", "target"], rows)


def write_log(path, lines, clients):
    agent = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
    with open(path, "w") as file:
        for first in range(0, lines, 100):
            stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1800000000 + first // 100))
            for i in range(first, first + 100):
                client = i * 2654435761 % clients if i % 10 else i % 70
                file.write(f'100.{client >> 16}.{client >> 8 & 255}.{client & 255} - - [{stamp}] '
                           f'"GET /shop/items/{i % 997}?page=2 HTTP/1.1" 200 5120 '
                           f'"https://shop.test/" "{agent}"\n')


def replay(directory):
    (directory / "policy.yaml").write_text(
        "requests: [{name: site, limit: 60/min},"
        "           {name: shop, match: {path: /shop/*}, limit: 5/10s},"
        "           {name: login, match: {method: POST, path: /login}, limit: 5/min}]")
    rows = []
    for lines, clients in ((MILLION, 20_000), (MILLION // 2, MILLION), (2 * MILLION, 4 * MILLION)):
        write_log(directory / "access.log", lines, clients)
        usage = subprocess.run(["/usr/bin/time", "-f", "%U %S %M", BINARY, "replay", "policy.yaml",
                                "access.log"], cwd=directory, check=True, capture_output=True)
        user, system, kibibytes = map(float, usage.stderr.split()[-3:])
        rate = lines / (user + system) / MILLION
        rows.append([f"{lines:,}", "20,000" if clients == 20_000 else "nearly all new",
                     f"{rate:.1f}M", f"{kibibytes / 1024:.0f}",
                     f"1M: {'met' if rate >= 1 else 'MISSED'}"])
        os.unlink(directory / "access.log")
    print_table("Replaying an access log through three limits",
                ["lines", "clients", "lines a second", "peak MiB", "target"], rows)


if __name__ == "__main__":
    for table in (speed, memory, stalls, crash, replay):
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory(prefix="rw-") as scratch:
                table(Path(scratch))
