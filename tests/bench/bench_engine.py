"""The request engine by itself: speed, memory, stalls, crashes and files.

`bench_engine.py speed memory` runs only those tables.
"""

import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS / "system")]
import extremes  # noqa: E402
from harness import BINARY, BUILD, RELEASED_BINARY, Instance, free_port, running  # noqa: E402
from report import print_table  # noqa: E402
from workloads import (AGENT, MILLION, digest, ipv6, limits, one_limit, varied_limits,  # noqa: E402
                       words, write_customers, write_list, write_requests)

CONSTANT_SIZE = ["sliding-counter", "fixed-window", "token-bucket", "leaky-bucket"]
RELEASED = RELEASED_BINARY.parent


def decisions(directory, policy, passes, microseconds, bans=0, build=BUILD, *at_once):
    """Nanoseconds a decision, the share allowed, and bytes a key."""
    (directory / "policy.yaml").write_text(policy)
    command = [build / "tests/bench/decisions", directory / "policy.yaml", directory / "requests",
               passes, microseconds, bans, *at_once]
    return [float(figure) for figure in subprocess.check_output(map(str, command)).split()]


def speed(directory):
    rows, counter, names, bots = [], one_limit(), words(10_000), words(1000)

    def measure(name, policy, keys=20_000, step=30, bans=0, total=MILLION, **makers):
        write_requests(directory, keys, **makers)
        # 0.1.0 has no sliding window, so that row compares the two releases' defaults.
        cases = [(policy, BUILD), (policy, BUILD, 32),
                 (policy.replace("sliding-window", "sliding-counter"), RELEASED)]
        runs = [[decisions(directory, text, 1 + total // keys, step, bans, *how)
                 for text, *how in cases] for _ in range(3)]
        cost, batched, before = (statistics.median(run[0] for run in side) for side in zip(*runs))
        rows.append([name, f"{keys:,}", f"{runs[0][0][1]:.0%}", f"{cost:.0f}",
                     f"{before:.0f}", f"{before / cost:.1f}x",
                     f"2x: {'met' if before >= 2 * cost else 'MISSED'}", f"{batched:.0f}"])

    for name in ["sliding-window", *CONSTANT_SIZE]:
        measure(name, one_limit(name))
    measure("sliding-counter, denying", one_limit(rate="1/h"))
    measure("sliding-log, N = 100", one_limit("sliding-log", "100/min"))
    for count in (10, 1000, 100_000):
        measure(f"sliding-log, N = {count:,}", one_limit("sliding-log", f"{count}/{count * 50}ms"),
                keys=5, step=10_000)
    measure("keyed by IPv6 address", one_limit(key="ip"), ip=ipv6)
    measure("keys of 1,000 bytes", counter, user="{:x>1000}".format)
    measure("100,000 bans on others", counter, bans=100_000)
    measure("a million others in deny", write_list(directory) + counter)
    measure("one of 1,000 limits, by path", limits({"path": f"/api/r{i}/*"} for i in range(1000)))
    policy, makers = varied_limits(1000)
    measure("one of 1,000 limits, of six shapes", policy, **makers)
    measure("one of 10,000 *.hosts in a match", limits([{"host": [f"*.{n}.com" for n in names]}]),
            host=lambda i: f"www.{names[i % len(names)]}.com")
    measure("none of 1,000 *agents* in a match",
            limits([{"agent": [f"*{name}bot*" for name in bots]}, {}]), agent=lambda i: AGENT)
    crowd = limits([{"agent": [f"*{name}bot*" for name in words(2000)]}, {}])
    for name, agent in (("plain", AGENT * 120), ("of near misses", " ".join(words(2000)))):
        measure(f"an 8 kB agent, {name}, against 2,000", crowd, 1000, total=5000,
                agent=lambda i: agent[:8000])
    measure("customers listed by digest", write_customers(directory, 20_000, digest) + counter)
    measure("many keys", counter, MILLION, 1)
    measure("the same, all listed customers", write_customers(directory) + counter, MILLION, 1)
    print_table("Decisions in process, on one core; a sliding counter unless named",
                ["limit", "keys", "allowed", "ns each", "0.1.0, ns", "speed-up", "target",
                 "32 at a time, ns"], rows)


def memory(directory):
    rows = []

    def measure(name, policy, passes, step, target):
        size = decisions(directory, policy, passes, step)[2]
        rows.append([name, f"{keys:,}", f"{size:.0f}",
                     f"{target}: {'met' if size <= target else 'MISSED'}"])

    write_requests(directory, keys := MILLION)
    for name in CONSTANT_SIZE:
        measure(name, one_limit(name, "1/h"), 2, 1, 64)
    measure("sliding-window, one slot", one_limit("sliding-window", "1/h"), 2, 1, 64)
    measure("sliding-log, one entry", one_limit("sliding-log", "1/h"), 2, 1, 64)
    write_requests(directory, keys := 50_000)
    measure("sliding-window, every slot in use", one_limit("sliding-window"), 130, 12, 256)
    for rate, step in (("100/min", 12), ("100/day", 17_280)):
        measure(f"sliding-log, full at {rate}", one_limit("sliding-log", rate), 130, step, 600)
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


def cost_of(directory, *arguments, status=0):
    """A command's seconds by the clock and of CPU, and its peak MiB."""
    done = subprocess.run(["/usr/bin/time", "-f", "%e %U %S %M", BINARY, *arguments],
                          cwd=directory, capture_output=True)
    assert done.returncode == status, done.stderr
    elapsed, user, system, kibibytes = map(float, done.stderr.split()[-4:])
    return elapsed, user + system, kibibytes / 1024


def check(directory):
    shapes = [
        ("limits of six shapes", 400, lambda count: varied_limits(count)[0]),
        ("wildcards in a match", 10_000,
         lambda count: limits([{"host": [f"*.{name}.com" for name in words(count)]}])),
        ("overrides", 40_000, lambda count: "customers: {by: user}\nrequests: {name: a, limit: 5/s,"
         " overrides: {%s}}" % extremes.join(count, "u@: 9/s")),
        ("IPv4 list entries", 100_000, lambda count: write_list(directory, count)),
        ("IPv6 list entries", 100_000, lambda count: write_list(directory, count, ipv6)),
        ("customers", 100_000, lambda count: write_customers(directory, count)),
    ]
    rows = []
    for name, usual, write in shapes:
        for count in (usual, 10 * usual):
            (directory / "policy.yaml").write_text(write(count))
            _, seconds, mebibytes = cost_of(directory, "check", "policy.yaml")
            rows.append([name, f"{count:,}", f"{seconds:.2f}", f"{mebibytes:.0f}"])
    print_table("check", ["a policy with", "how many", "CPU seconds", "peak MiB"], rows)


def refusals(directory):
    costs = []
    for name, _, make in extremes.REFUSED:
        with tempfile.TemporaryDirectory(dir=directory) as place:
            costs.append((*cost_of(place, *make(Path(place)), status=1), name))
    rows = [[name, f"{elapsed:.2f}", f"{mebibytes:.0f}", f"1: {'met' if elapsed < 1 else 'MISSED'}"]
            for elapsed, _, mebibytes, name in sorted(costs, reverse=True)[:5]]
    print_table(f"The slowest of {len(costs)} refusals of a file past a limit",
                ["file", "seconds", "peak MiB", "target"], rows)


if __name__ == "__main__":
    for table in (speed, memory, stalls, crash, check, refusals):
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory(prefix="rw-") as scratch:
                table(Path(scratch))
