"""What TLS costs, what a storm of handshakes leaves for decisions, and a restart's pause."""

import contextlib
import json
import multiprocessing
import os
import re
import socket
import ssl
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import redis

from request_inputs import LIMIT
from servers import CORES, Servers, compare
from certificates import ECDSA, Authority
from harness import Instance, free_port
from peers import nginx_command
from report import print_table
from restarts import Steady, take_over, write_customers
from wrk_load import WrkLoad

STORMERS, SECONDS = 16, 4
CUSTOMERS = 10 ** 6


def start_rateweir(servers, plain, secure, tls):
    listen = {"http": [plain, f"tls:{secure}"], "tls": tls}
    limits = [{"name": "plan", "key": ["user"], "limit": f"{LIMIT}/min"}]
    return servers.start_rateweir(json.dumps({"listen": listen, "requests": limits}))


def start_nginx(servers, plain, secure, tls):
    return servers.start(plain, *nginx_command(servers.directory, f"""
        limit_req_zone $arg_user zone=plan:64m rate={LIMIT}r/m;
        keepalive_requests 100000000;
        server {{
            listen 127.0.0.1:{plain};
            listen 127.0.0.1:{secure} ssl;
            ssl_protocols TLSv1.3;
            ssl_certificate {tls["cert_file"]};
            ssl_certificate_key {tls["key_file"]};
            location / {{ limit_req zone=plan burst={LIMIT} nodelay; empty_gif; }}
        }}"""))


def started(servers, start, kind=ECDSA):
    """Returns the server's pid, its plain port and the one with TLS."""
    tls = Authority(servers.directory).issue("server", kind)
    ports = free_port(), free_port()
    return start(servers, *ports, tls), *ports


def lengthen(load):
    """Or connecting would be much of its work."""
    load.command[load.command.index("-d1s")] = f"-d{SECONDS}s"
    return load


def compare_costs():
    with Servers() as servers:
        cases = {}
        for name, start, scheme in [("rateweir, with TLS", start_rateweir, "https"),
                                    ("rateweir, without", start_rateweir, "http"),
                                    ("nginx limit_req, with TLS", start_nginx, "https")]:
            pid, plain, secure = started(servers, start)
            load = WrkLoad(servers, secure if scheme == "https" else plain)
            load.command[-1] = load.command[-1].replace("http", scheme)
            lengthen(load)
            cases[name] = pid, load
        compare("A decision over HTTP", cases, "rateweir, with TLS", {})


def storm(port, is_over, count):
    """Each first message makes the server sign, and costs the client next to nothing."""
    hello = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, False, "x").do_handshake()
    message, end = hello.read(), time.monotonic() + 60
    os.sched_setaffinity(0, CORES[-1:])

    def repeat(_):
        while not is_over.is_set() and time.monotonic() < end:
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(message)
                assert client.recv(1)
            with count.get_lock():
                count.value += 1

    with ThreadPoolExecutor(STORMERS) as pool:
        list(pool.map(repeat, range(STORMERS)))


def compare_storms():
    def figures(load):
        report = load.run()
        return (float(re.search(r"Requests/sec: *(\S+)", report)[1]),
                *map(int, re.findall(r"^latency (\d+)", report, re.MULTILINE)[:2]))

    rows = []
    for name, start in [("rateweir", start_rateweir), ("nginx limit_req", start_nginx)]:
        with Servers() as servers:
            _, plain, secure = started(servers, start, ("rsa:2048",))
            load = lengthen(WrkLoad(servers, plain))
            calm = figures(load)
            is_over, count = multiprocessing.Event(), multiprocessing.Value("q")
            stormer = multiprocessing.Process(target=storm, args=(secure, is_over, count))
            stormer.start()
            try:
                stormy = figures(load)
            finally:
                is_over.set()
                stormer.join()
            rows.append([name, f"{stormy[0] / calm[0]:.0%}", f"{calm[1]:,} to {stormy[1]:,}",
                         f"{calm[2]:,} to {stormy[2]:,}", f"{count.value / SECONDS:,.0f}"])
    print_table("Decisions while RSA-2048 handshakes compete for the server's one core",
                ["server", "decisions left", "p50, µs", "p99, µs", "handshakes a second"], rows)


def stop_and_start(instance):
    instance.stop()
    instance.start()


def compare_restarts():
    rows, port = [], free_port()
    with tempfile.TemporaryDirectory(prefix="rw-") as directory, Instance(directory) as instance:
        write_customers(instance.directory / "customers.csv", CUSTOMERS)
        instance.start(f"""
            listen: {{resp: {port}}}
            customers: {{by: user, file: customers.csv}}
            requests: [{{name: plan, key: [user], limit: {{free: 1/month}}}}]""")
        with (socket.create_connection(("127.0.0.1", port)) as filler,
              filler.makefile("rb") as replies):
            for first in range(0, CUSTOMERS, 10000):
                filler.sendall(b"".join(b"RW.CHECK user customer-%d\r\n" % n
                                        for n in range(first, first + 10000)) + b"PING\r\n")
                while replies.readline() != b"+PONG\r\n":
                    continue
        client = redis.Redis("127.0.0.1", port, single_connection_client=True)
        for name, restart in [("no restart", lambda _: time.sleep(2)), ("--take-over", take_over),
                              ("stop, then start", stop_and_start)]:
            with Steady(lambda: client.execute_command("RW.CHECK user customer-7")[0]) as load:
                began = time.monotonic()
                restart(instance)
                took = time.monotonic() - began
            rows.append([name, f"{took:.1f}", load.results.total() - load.results[1],
                         f"{load.longest * 1000:.0f}"])
    print_table("A restart with a million customers and their usage, at 400 checks a second",
                ["how", "seconds", "checks not refused", "longest check, ms"], rows)


if __name__ == "__main__":
    compare_costs()
    compare_storms()
    compare_restarts()
