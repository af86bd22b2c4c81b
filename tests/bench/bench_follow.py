"""Following a live access log, beside fail2ban on the same lines."""

import json
import os
import tempfile
import time
from pathlib import Path

from banning import Fail2ban, Follower, append, bans, log_line
from harness import Instance, wait_until
from report import print_table
from workloads import AGENT, MILLION, ipv4

POLICY = """requests: [{name: login, match: {method: POST, path: /login}, limit: 500/min,
            count: {status: 401}, ban: {after: 5, for: 1h}}]"""
JAIL = "maxretry = 505\nfindtime = 60"
CLIENTS = 20_000
LAST = "192.0.2.1"
RATE = 500_000
TARGET = 20


def request(i):
    """A tenth are logins, and half of those fail."""
    return ipv4(i), f"/shop/items/{i % 997}" if i % 10 else "/login", 200 if i % 20 else 401


def combined(address, path, status):
    return log_line(address, status, path=path).replace("curl/8", AGENT)


def caddy(address, path, status):
    return json.dumps({
        "level": "info", "ts": round(time.time()), "logger": "http.log.access",
        "msg": "handled request",
        "request": {"remote_ip": address, "remote_port": "40242", "proto": "HTTP/2.0",
                    "method": "POST", "host": "shop.test", "uri": path,
                    "headers": {"User-Agent": [AGENT], "Accept": ["*/*"]}},
        "user_id": "", "duration": 0.0014, "size": 5, "status": status,
        "resp_headers": {"Server": ["Caddy"]}}, separators=(",", ":")) + "\n"


def cpu_seconds(*processes):
    stats = [Path(f"/proc/{process.pid}/stat").read_text().split() for process in processes]
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def measure(rateweir, log, form, lines, *processes):
    """Writes at RATE, and then lines that earn a ban. Returns lines a CPU second, the rate that the
    writer reached, and how long after the last line the ban came."""
    block = "".join(form(*request(i)) for i in range(CLIENTS)).encode()
    last = form(LAST, "/login", 401) * 505
    before, start = cpu_seconds(*processes), time.monotonic()
    with open(log, "ab", buffering=0) as file:
        for written in range(0, lines, CLIENTS):
            time.sleep(max(0, start + written / RATE - time.monotonic()))
            file.write(block)
    append(log, last)
    end = time.monotonic()
    wait_until(lambda: LAST in bans(rateweir) or time.sleep(0.05), "the ban", 300)
    delay = time.monotonic() - end
    return lines / (cpu_seconds(*processes) - before), lines / (end - start), delay


def run(form, lines, with_fail2ban=False):
    with tempfile.TemporaryDirectory(prefix="rw-") as directory, Instance(directory) as rateweir:
        log = rateweir.directory / "access.log"
        log.touch()
        rateweir.start(POLICY)
        if with_fail2ban:
            with Fail2ban(rateweir, log, {"login": JAIL}) as fail2ban:
                return measure(rateweir, log, form, lines, fail2ban.process)
        with Follower(rateweir, log) as follower:
            return measure(rateweir, log, form, lines, follower.process, rateweir.process)


def main():
    peer, _, _ = run(combined, 200_000, with_fail2ban=True)
    rows = [["fail2ban, combined", f"{peer:,.0f}", "1×", "", "", ""]]
    for name, form, lines, target in [("combined", combined, 2 * MILLION, max(RATE, TARGET * peer)),
                                      ("Caddy's", caddy, MILLION, RATE)]:
        speed, rate, delay = run(form, lines)
        rows.append([f"follow and the daemon, {name}", f"{speed:,.0f}",
                     f"{speed / peer:.0f}×" if form is combined else "",
                     f"{rate:,.0f}", f"{delay:.2f} s",
                     f"{target:,.0f}: {'met' if speed >= target else 'MISSED'}"])
    print_table("Following a log", ["reader", "lines a CPU second", "ratio", "written a second",
                                    "ban after the last line", "target"], rows)


if __name__ == "__main__":
    main()
