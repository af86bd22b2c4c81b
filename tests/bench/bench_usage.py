"""What recording usage for invoices costs a decision, and what reading a million keys' does to one.

`bench_usage.py KEYS` takes another number of keys.
"""

import http.client
import json
import socket
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Instance, free_port, wait_until
from redises import Redises
from report import print_table

BATCH, TOKEN = 500, "bench"
DECISIONS, ROUNDS = 300_000, 3


def cpu_seconds(pid, thread="*"):
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob(f"{thread}/schedstat")) / 1e9


class Daemon(Instance):
    def __init__(self, directory, meter=True, redis=None):
        super().__init__(tempfile.mkdtemp(dir=directory))
        self.resp_port, self.api_port = free_port(), free_port()
        (self.directory / "token").write_text(TOKEN)
        self.start(json.dumps({
            "listen": {"resp": self.resp_port, "api": self.api_port, "api_token_file": "token"},
            **({"store": {"redis": redis.url, "timeout": "20s"}} if redis else {}),
            "requests": [{"name": "quota", "key": ["org"], "limit": "1G/month", "meter": meter}]}))
        self.client = socket.create_connection(("127.0.0.1", self.resp_port))

    def decide(self, numbers):
        for first in range(0, len(numbers), BATCH):
            batch, replies = numbers[first:first + BATCH], b""
            self.client.sendall(b"".join(b"RW.CHECK org org-%d\r\n" % number for number in batch))
            while replies.count(b"*7") < len(batch) or replies.count(b"\n") % len(batch):
                replies += self.client.recv(1 << 20)

    def longest_decision(self, is_busy):
        longest = 0
        while is_busy():
            start = time.perf_counter()
            self.decide([0])
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.0002)
        return longest


def pages(port, query):
    api, cursor = http.client.HTTPConnection("127.0.0.1", port), ""
    while True:
        api.request("GET", f"/v1/usage?{query}{cursor}", headers={"Authorization": TOKEN})
        page = json.load(api.getresponse())
        yield page
        if not page.get("next_cursor"):
            return
        cursor = f"&cursor={page['next_cursor']}"


def read_all(port, pid):
    """The rows, and the most CPU time that the daemon's event loop spent during one page."""
    rows, most, before = 0, 0, cpu_seconds(pid, pid)
    for page in pages(port, "page_size=1000"):
        rows += len(page["usage"])
        now = cpu_seconds(pid, pid)
        most, before = max(most, now - before), now
    return rows, most


def cost_row(directory, keys):
    """In turn, so that both meet the same machine."""
    numbers = [i * 7919 % keys for i in range(DECISIONS)]
    loops, wholes = {False: [], True: []}, {False: [], True: []}
    with Daemon(directory, False) as plain, Daemon(directory) as metered:
        for _ in range(ROUNDS):
            for meter, daemon in ((False, plain), (True, metered)):
                pid = daemon.process.pid
                loop, whole = cpu_seconds(pid, pid), cpu_seconds(pid)
                daemon.decide(numbers)
                daemon.command("usage", "org=org-0")
                loops[meter].append((cpu_seconds(pid, pid) - loop) / DECISIONS * 1e9)
                wholes[meter].append((cpu_seconds(pid) - whole) / DECISIONS * 1e9)
    return [f"{keys:,}", *(f"{min(times[meter]):,.0f}"
                           for times in (loops, wholes) for meter in (False, True))]


def reading_row(directory, keys, redis):
    with Daemon(directory, redis=redis) as daemon, ProcessPoolExecutor(1) as reader:
        daemon.decide(range(keys))
        wait_until(lambda: "usage" in next(pages(daemon.api_port, "org=org-0")), "the rows", 300)
        end = time.monotonic() + 3
        idle = daemon.longest_decision(lambda: time.monotonic() < end)
        start = time.perf_counter()
        reading = reader.submit(read_all, daemon.api_port, daemon.process.pid)
        stall = daemon.longest_decision(lambda: not reading.done())
        seconds, (rows, most) = time.perf_counter() - start, reading.result()
        assert rows == keys, rows
        return ["Redis" if redis else "memory", f"{seconds:.1f}", f"{most * 1000:.1f}",
                f"{stall * 1000:.1f}", f"{idle * 1000:.1f}",
                f"{daemon.status()['meter']['bytes'] / keys:.0f}"]


def main(keys=1_000_000):
    with tempfile.TemporaryDirectory(prefix="rw-") as directory, Redises(directory) as redises:
        print_table("CPU ns for a pipelined decision under a monthly quota",
                    ["keys", "event loop", "metered", "whole daemon", "metered"],
                    [cost_row(directory, count) for count in (1000, 100_000)])
        print_table(f"Reading the usage of {keys:,} keys, 1,000 a page",
                    ["store", "s", "most loop CPU in a page, ms", "longest decision, ms",
                     "with no reading", "bytes a row on disk"],
                    [reading_row(directory, keys, redis) for redis in (None, redises.one())])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
