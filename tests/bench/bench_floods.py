"""The share of real clients served in a flood: bare, behind nftables SYNPROXY, and behind Rateweir.

    make bench BENCH=floods ARGS="web-syn 'dns-*' cost --columns bare,rateweir"
"""

import argparse
import contextlib
import dataclasses
import fnmatch
import json
import os
import statistics
import sys
from pathlib import Path

from floods import servers
from floods.clients import (administrator, amid_players, join, newcomers, players, regular,
                            resolve, returning_browsers, ssh_sessions, visit,
                            visitors_and_look_ups)
from floods.forging import (DNS_PORT, DNS_QUERY, GAME_DATAGRAM, GAME_PORT, SSH_SYN, WEB_PORT,
                            WEB_SYN, Flood, guessed_proof, marked_pools, unsolicited_floods)
from floods.scenarios import Scenario
from floods.sites import (LONE_CLIENT, LONE_NETWORK, REAL, RELEASED_WEB, Site, count_arrivals,
                          preset)
from report import print_table

COLUMNS = {"bare": "Bare", "synproxy": "SYNPROXY", "rateweir": "Rateweir"}


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    preset: str | Path
    scenario: Scenario
    family: int = 4
    path: str = "direct"

    def but(self, suffix, title, **changes):
        return dataclasses.replace(self, name=f"{self.name}-{suffix}",
                                   title=f"{self.title}; {title}", **changes)

    def over_ipv6(self):
        return self.but("ipv6", "IPv6", family=6)

    def released(self):
        return self.but("released", "the preset of 0.1.0", preset=RELEASED_WEB)

    def flooded(self, suffix, title, settle=None, **changes):
        flood = dataclasses.replace(self.scenario.flood, **changes)
        return self.but(suffix, title, scenario=dataclasses.replace(
            self.scenario, flood=flood, settle=settle or self.scenario.settle))

    def adapting(self, port):
        packet, = self.scenario.flood.packets
        return [
            self.flooded("twice", "each sent twice", packets=[packet] * 2),
            self.flooded("again", "each sent again after 0.6 s", packets=[packet] * 2, delay=0.6),
            self.flooded("guess", "with guessed proofs", packets=[*guessed_proof(port), packet]),
            self.flooded("ramp", "growing for 4 s, to 10,000 addresses", settle=3, ramp=4,
                         pool=10_000)]


def rows():
    syns, admin = Flood([WEB_SYN], 100_000), str(REAL[4][7])
    overload = {"before": 2, "settle": 3}
    web = Row("web-syn", "web, 100,000 forged SYN/s: new visitors, first try", "web",
              Scenario(servers.nginx, newcomers(visit), syns))
    pool = Row("web-pool", "web, 120,000/s from 50,000 addresses: a returning browser's six "
               "connections", "web", Scenario(servers.nginx, returning_browsers,
                                              Flood([WEB_SYN], 120_000, pool=50_000), before=1,
                                              settle=3))
    ssh = Row("ssh-forged", "200 SYN/s forging the administrator's address: SSH", "web",
              Scenario(servers.nginx, administrator, Flood([SSH_SYN], 200, admin), seconds=4))
    dns = Row("dns-forged", "dns, 20,000 forged queries/s: new resolvers", "dns",
              Scenario(servers.nsd, newcomers(resolve), Flood([DNS_QUERY], 20_000)))
    game = Row("game-forged", "game, 5,000 forged/s: players joining", "game",
               Scenario(servers.game, newcomers(join), Flood([GAME_DATAGRAM], 5000)))
    playing = Row("slow-playing", "A server that takes 4,000/s gets 40,000 forged: players already "
                  "in", "game", Scenario(servers.slow_game, players(),
                                         Flood([GAME_DATAGRAM], 40_000), **overload))
    joining = Row("slow-joining", "That server: players joining, within three tries", "game",
                  Scenario(servers.slow_game, newcomers(join, tries=3),
                           Flood([GAME_DATAGRAM], 40_000), settle=3))
    resolving = Row("slow-dns", "That server: new resolvers, within two tries", "dns",
                    Scenario(servers.slow_dns, newcomers(resolve, tries=2),
                             Flood([DNS_QUERY], 40_000), settle=3))
    unsolicited = [Row(f"unsolicited-{name}", f"web, 100,000 {title} a second: new visitors, and "
                       "the server's own look-ups", "web",
                       Scenario(servers.nginx, visitors_and_look_ups, flood))
                   for name, (title, flood) in unsolicited_floods(100_000).items()]
    mimic = Flood([GAME_DATAGRAM], 40_000, pool=20_000)
    pools = {**marked_pools(40_000), "none": ("nothing", mimic)}
    marked = [Row(f"fingerprint-{name}", "That server, and 20,000 addresses that retry and share "
                  f"{title}: players joining, first try", "game",
                  Scenario(servers.slow_game, amid_players(newcomers(join)), flood, **overload))
              for name, (title, flood) in pools.items()]
    return [
        web, pool, ssh, dns,
        Row("dns-network", "dns, 6,000/s forged from a known resolver's /24: that resolver", "dns",
            Scenario(servers.nsd, regular(resolve, 50, LONE_CLIENT),
                     Flood([DNS_QUERY], 6000, LONE_NETWORK), before=2)),
        game,
        Row("game-pool", "game, 2,000 addresses introduced slowly, then 160,000/s from them: "
            "players", "game",
            Scenario(servers.game, players(), Flood([GAME_DATAGRAM], 160_000, pool=2000),
                     Flood([GAME_DATAGRAM], 400, pool=2000), before=5, settle=2)),
        playing, joining, resolving,
        Row("calm-resolver", "No attack: one resolver at 1,000 queries/s", "dns",
            Scenario(servers.nsd, regular(resolve, 1000))),
        Row("calm-players", "No attack: ten 128/s players behind one NAT", "game",
            Scenario(servers.game, players(shared_address=True), settle=2)),
        Row("calm-web", "No attack: 600 connections/s from one address", "web",
            Scenario(servers.nginx, regular(visit, 600))),
        Row("calm-ssh", "No attack: 80 SSH sessions, eight at a time", "web",
            Scenario(servers.nginx, ssh_sessions)),
        *(row.flooded("one", "all from one source", sources="203.0.113.66")
          for row in (web, dns, joining)),
        playing.but("onset", "from the flood's start",
                    scenario=dataclasses.replace(playing.scenario, settle=0)),
        *(row.over_ipv6() for row in (web, pool, dns, game, joining, resolving)),
        *(row.released() for row in (web, pool, ssh)),
        *(row.but("nat", "behind a strict NAT", path="nat") for row in (web, pool, ssh, dns)),
        *(row.but("dnat", "to a container behind DNAT", path="container")
          for row in (web, pool, playing, joining)),
        *web.adapting(WEB_PORT), *resolving.adapting(DNS_PORT), *joining.adapting(GAME_PORT),
        *playing.adapting(GAME_PORT), *marked, marked[0].over_ipv6(),
        marked[0].but("dnat", "to a container behind DNAT", path="container"),
        marked[0].but("onset", "from the flood's start",
                      scenario=dataclasses.replace(marked[0].scenario, settle=0, seconds=5)),
        *unsolicited, *(row.over_ipv6() for row in unsolicited),
        *(row.but("dnat", "in a container", path="container") for row in unsolicited)]


def measure(row, column, options):
    scenario = dataclasses.replace(row.scenario, **{
        name: value for name in ("before", "settle", "seconds")
        if (value := getattr(options, name)) is not None})
    with Site(row.family, row.path) as site:
        if column == "synproxy":
            site.start_synproxy()
        if column == "rateweir":
            site.start_rateweir(preset(options.policy or row.preset))
        outcome = scenario.run(site)
        lost = site.link_losses()
        print(f"{row.name}, {column}: {sum(outcome.served)} of {len(outcome.served)} served" +
              (f"; the veth pair had no room for {lost:,} frames" if lost else ""), file=sys.stderr)
        if options.status and site.daemon:
            print(json.dumps(site.daemon.status()["packets"]), file=sys.stderr)
        return outcome


def full_rate(flood, sent):
    """What the flood reached at its height, given that a ramp sends half as much."""
    return sent.packets / (sent.seconds - min(flood.ramp, sent.seconds) / 2)


def cells(row, options):
    outcomes = {column: measure(row, column, options) for column in options.columns
                if column != "synproxy" or row.scenario.server is servers.nginx}
    timed, flood = row.scenario.crowd is ssh_sessions, row.scenario.flood
    shown = {column: f"{outcome.share:.1%}" + (f" in {outcome.seconds:.1f} s" if timed else "")
             for column, outcome in outcomes.items()}
    rates = [f"{full_rate(flood, each.sent):,.0f}" for each in outcomes.values() if flood]
    return [row.name, row.title, *(shown.get(column, "") for column in options.columns),
            f"{outcomes['rateweir'].kept_out:.1%}" if flood and "rateweir" in outcomes else "",
            " / ".join(rates)]


def cpu_costs(ways, flood, rounds=7, count=50_000):
    """For each way to prepare a server: nanoseconds a packet, and the share that it answered.

    The flood runs flat out on one core, which over veth also does the server's work. The ways take
    turns, and each reply is dropped as it reaches the client.
    """
    costs, sites, replies = {name: [] for name in ways}, {}, {}
    with contextlib.ExitStack() as stack:
        for name, prepare in ways.items():
            site = sites[name] = stack.enter_context(Site())
            servers.nginx(site)
            prepare(site)
            replies[name] = count_arrivals(site.client, "replies", "meta l4proto tcp", "drop")
        stack.callback(os.sched_setaffinity, 0, cores := os.sched_getaffinity(0))
        os.sched_setaffinity(0, {max(cores)})
        for seed in range(rounds):
            for name, site in sites.items():
                sent = dataclasses.replace(flood, seed=seed).send(site, 30, count)
                costs[name].append(sent.cpu_seconds / sent.packets * 1e9)
        answered = {name: read() / (rounds * count) for name, read in replies.items()}
    return {name: statistics.median(each) for name, each in costs.items()}, answered


def cost_of_a_syn():
    policy = ("interfaces: [in0]\n"
              "packets: [{name: web, match: {protocol: tcp, port: 80, syn: true}, %s}]")
    ways = {
        "Dropped at ingress: the sender and the link": lambda site: site.count_flood("drop"),
        "The kernel's SYN cookies": lambda site: None,
        "nftables SYNPROXY": Site.start_synproxy,
        "Rateweir, dropping": lambda site: site.start_rateweir(policy % "action: drop"),
        "Rateweir, challenging": lambda site: site.start_rateweir(policy % "new_sources: 1/h")}
    medians, answered = cpu_costs(ways, Flood([WEB_SYN], 1e9))
    floor, _, synproxy, *_ = medians.values()
    print_table("CPU for each forged SYN",
                ["Way", "Answered", "ns", "Less the first row", "Of SYNPROXY's"],
                [[name, f"{answered[name]:.0%}", f"{cost:.0f}", f"{cost - floor:.0f}",
                  f"{(cost - floor) / (synproxy - floor):.2f}"] for name, cost in medians.items()])


def cost_of_unsolicited():
    """On a veth, any XDP program has each packet copied first, which a network card is spared. So
    each side is counted from its own floor."""
    ways = {"Dropped at ingress": lambda site: site.count_flood("drop"),
            "Bare": lambda site: None,
            "Dropped by XDP": lambda site: site.start_rateweir(
                "interfaces: [in0]\npackets: [{name: all, action: drop}]"),
            "Rateweir": lambda site: site.start_rateweir(preset("web"))}
    lines = []
    for title, flood in unsolicited_floods(1e9).values():
        link, bare, hook, ours = cpu_costs(ways, flood, rounds=5)[0].values()
        lines.append([title, *(f"{cost:.0f}" for cost in (link, bare, hook, ours)),
                      f"{(ours - hook) / (bare - link):.2f}"])
    print_table("CPU for each unsolicited packet, in nanoseconds",
                ["Flood", *ways, "Rateweir's part, of the bare kernel's"], lines)


def main():
    table = rows()
    names = [row.name for row in table] + ["cost", "cost-unsolicited"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0],
                                     epilog="The rows: " + " ".join(names))
    parser.add_argument("rows", nargs="*", default=["*"], help="names, or patterns such as 'dns-*'")
    parser.add_argument("--columns", type=lambda text: text.split(","), default=list(COLUMNS),
                        help="some of " + ",".join(COLUMNS))
    parser.add_argument("--policy", type=Path, help="a file to use in place of the preset")
    parser.add_argument("--before", type=float, help="seconds of real traffic before the flood")
    parser.add_argument("--settle", type=float, help="seconds of flood before the measurement")
    parser.add_argument("--seconds", type=float, help="seconds measured")
    parser.add_argument("--status", action="store_true", help="print the rules' counters too")
    options = parser.parse_args()
    if unknown := [*(pattern for pattern in options.rows if not fnmatch.filter(names, pattern)),
                   *(column for column in options.columns if column not in COLUMNS)]:
        parser.error(f"there is no row or column {unknown[0]}; --help lists them")
    chosen = {name for pattern in options.rows for name in fnmatch.filter(names, pattern)}
    if lines := [cells(row, options) for row in table if row.name in chosen]:
        print_table("Real clients served",
                    ["Row", "Preset and load", *map(COLUMNS.get, options.columns),
                     "Kept out of the kernel", "Packets/s reached"], lines)
    if "cost" in chosen:
        cost_of_a_syn()
    if "cost-unsolicited" in chosen:
        cost_of_unsolicited()


if __name__ == "__main__":
    main()
