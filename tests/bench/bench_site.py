"""What a whole site pays for one request: the CPU of proxy, daemon and Redis together.

Arguments pick rows by a word of their name; `latency` and `capacity` pick those tables.
"""

import importlib
import statistics
import sys
from pathlib import Path

from bench_http import refuses_a_heavy_client
from request_inputs import Input
from servers import Servers, measure
from site_nginx import print_capacity
from harness import free_port
from report import print_table
from wrk_load import CONNECTIONS, WrkLoad

REQUESTS = Input(form="site")


def comparisons():
    names = sorted(path.stem for path in Path(__file__).parent.glob("site_*.py"))
    names.sort(key=lambda name: name != "site_nginx")
    return [each for name in names for each in importlib.import_module(name).COMPARISONS]


def is_chosen(name):
    return not sys.argv[1:] or any(word.lower() in name.lower() for word in sys.argv[1:])


def start(servers, site):
    port = free_port()
    processes = tuple(site.start(servers, port))
    assert not site.limits or refuses_a_heavy_client(port), f"{site.name} limits nothing"
    return port, processes


def verdict(ratio, target):
    return f"{target:.2f}× {'met' if ratio <= target else 'MISSED'}" if target else ""


def cost_row(comparison):
    with Servers() as servers:
        started = [start(servers, site) for site in (comparison.ours, comparison.peer)]
        ours, theirs = measure({port: (processes, WrkLoad(servers, port, REQUESTS))
                                for port, processes in started}).values()
    ratio = statistics.median(a / b for a, b in zip(ours, theirs))
    return [comparison.ours.name, f"{statistics.median(ours):.2f}", comparison.peer.name,
            f"{statistics.median(theirs):.2f}", f"{ratio:.2f}×", verdict(ratio, comparison.most),
            verdict(ratio, comparison.aim)]


def latencies(sites, rounds=5):
    """For each site, the median and the 99th percentile, at one request in flight and then at many.

    The sites take turns, and a figure is the median of the rounds.
    """
    with Servers() as servers:
        ports = [start(servers, site)[0] for site in sites]
        times = {port: [] for port in ports}
        for count in (1, CONNECTIONS):
            given = Input(form="site", connections=count)
            loads = [WrkLoad(servers, port, given, seconds=1) for port in ports]
            turns = [[list(load.latencies())[:2] for load in loads] for _ in range(rounds)]
            for port, own in zip(ports, zip(*turns)):
                times[port] += map(statistics.median, zip(*own))
        return times.values()


def latency_rows(chosen):
    for bare in dict.fromkeys(each.bare for each in chosen if each.bare):
        sites = dict.fromkeys(site for each in chosen if each.bare == bare
                              for site in (each.ours, each.peer) if site != bare)
        base, *others = latencies([bare, *sites])
        yield [bare.name, *(f"{time:,.0f}" for time in base)]
        for site, times in zip(sites, others):
            yield [site.name, *(f"{a - b:+,.0f}" for a, b in zip(times, base))]


def main():
    chosen = [each for each in comparisons() if is_chosen(each.ours.name)]
    if chosen:
        print_table(f"A whole site: {REQUESTS.keys:,} keys, {CONNECTIONS} keep-alive connections",
                    ["site", "µs of CPU", "against", "µs", "ratio", "at most", "aim"],
                    map(cost_row, chosen))
    if is_chosen("latency"):
        print_table("A round trip, and what a limiter adds to it, in µs",
                    ["site", "1 in flight: p50", "p99", f"{CONNECTIONS} in flight: p50", "p99"],
                    latency_rows(chosen or comparisons()))
    if is_chosen("capacity"):
        print_capacity()


if __name__ == "__main__":
    main()
