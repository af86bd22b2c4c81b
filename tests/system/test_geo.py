"""Countries and ASNs: as attributes, in lists, and against crawlers."""

import gzip
import ipaddress
import random
import re
import subprocess

import pytest

from deciding import T0, Limiter, pattern, replay_each, replay_report, trace
from geo_files import asn, country, database
from harness import ROOT

GEO = "geo: {country: country.mmdb, asn: asn.mmdb}\n"
COUNTRIES = {"192.0.2.0/24": "DE", "192.0.2.128/26": "FR", "198.51.100.0/24": "NO",
             "2001:db8:1::/48": "DE", "2001:db8:2::/48": "FR"}
ASNS = {"192.0.2.0/25": 64500, "203.0.113.0/24": 4200000000, "2001:db8:2::/47": 64500}
PROBES = ["192.0.2.127", "192.0.2.128", "192.0.2.192", "198.51.100.1", "203.0.113.255", "10.0.0.1",
          "2001:db8:1::1", "2001:db8:2::1", "2001:db8:3::1", "64:ff9b::192.0.2.1"]


def install(rateweir, countries=COUNTRIES, asns=ASNS):
    for name, make, values in (("country", country, countries), ("asn", asn, asns)):
        (rateweir.directory / f"{name}.mmdb").write_bytes(
            database({prefix: make(value) for prefix, value in values.items()}))


def outcomes(rateweir, policy, addresses=PROBES):
    return pattern(replay_each(rateweir, policy, trace({"ip": ip} for ip in addresses)))


@pytest.mark.parametrize("entry, expected", [
    ("country: de", "-+-+++-++-"), ("country: [FR, NO]", "+-+-+++-++"),
    ("asn: AS64500", "-++++++---"), ("asn: [4200000000, 7]", "++++-+++++")])
def test_a_list_and_a_match_take_the_same_addresses(rateweir, entry, expected):
    install(rateweir)
    assert outcomes(rateweir, GEO + f"deny: [{{{entry}}}]") == expected
    for match in (entry, f"ip: {{{entry}}}", f"not: {{not: {{{entry}}}}}"):
        rules = f"requests: {{name: a, match: {{{match}}}, limit: 0/h}}"
        assert outcomes(rateweir, GEO + rules) == expected


@pytest.mark.parametrize("ip_version", [4, 6])
def test_every_edge_is_where_the_library_finds_it(rateweir, ip_version):
    chance, path = random.Random(ip_version), rateweir.directory / "asn.mmdb"
    networks = [ipaddress.ip_network(text) for text in ("0.0.0.0/9", "255.255.255.255/32")]
    networks += [ipaddress.IPv4Network((chance.getrandbits(32), chance.randint(4, 32)), False)
                 for _ in range(40)]
    networks += [ipaddress.IPv6Network((chance.choice([1, 1, 7]) << 125 | chance.getrandbits(125),
                                        chance.randint(8, 128)), False)
                 for _ in range(40 * (ip_version == 6))]
    path.write_bytes(database({network: asn(chance.randint(1, 5)) for network in networks},
                              ip_version))
    edges = [type(network[0])(edge % 2 ** network.max_prefixlen) for network in networks
             for edge in (int(network[0]) - 1, int(network[0]), int(network[-1]) + 1)]
    found = [re.search(r"(\d+) <uint32>|$", subprocess.run(
        ["mmdblookup", "-f", path, "-i", str(ip), "autonomous_system_number"], text=True,
        capture_output=True).stdout)[1] for ip in edges]
    assert len(set(found)) == 6
    for match in ("asn: {}", "ip: {{asn: {}}}"):
        rules = "".join(f"- {{name: '{n}', match: {{{match.format(n)}}}, limit: 0/h}}\n"
                        for n in range(1, 6))
        decisions = replay_each(rateweir, "geo: {asn: asn.mmdb}\nrequests:\n" + rules,
                                trace({"ip": str(ip)} for ip in edges))
        assert [decision["rule"] for decision in decisions] == found


@pytest.mark.parametrize("record", [
    {"country_code": "DE", "country": "Germany", "asn": "AS7"}, {"country": "DE", "asn": "7"},
    {"registered_country": {"iso_code": "DE"}, "traits": {"autonomous_system_number": 7}}])
def test_other_makers_layouts(rateweir, record):
    (rateweir.directory / "both.mmdb").write_bytes(database({"192.0.2.0/24": record}))
    assert outcomes(rateweir, "geo: {country: both.mmdb, asn: both.mmdb}\n"
                    "requests: {name: a, match: {country: DE, asn: 7}, limit: 0/h}",
                    ["192.0.2.1", "192.0.3.1"]) == "-+"


def test_the_packet_filter_drops_by_country_and_asn(filtering, traffic):
    install(filtering)
    filtering.start(GEO + """
interfaces: [in0]
deny: {country: FR}
packets: [{name: dns, match: {port: 53, source: {asn: 64500}}, per_source: 2/h}]""")
    sources = ["192.0.2.130", "2001:db8:2::1", "192.0.2.5", "2001:db8:3::1", "192.0.2.200"]
    assert [traffic.passes(source, 5) for source in sources] == [0, 0, 2, 2, 5]
    install(filtering, {"192.0.2.200/32": "FR"})
    filtering.command("reload", "--lists")
    assert [traffic.passes(source, 5) for source in ("192.0.2.130", "192.0.2.200")] == [5, 0]


def test_a_file_that_is_cut_short_harms_neither_the_daemon_nor_its_restart(rateweir):
    install(rateweir)
    limiter = Limiter(rateweir, GEO + "requests: {name: a, match: {country: FR}, limit: 0/h}")
    (rateweir.directory / "country.mmdb").write_bytes(b"")
    assert "not a whole MaxMind DB" in rateweir.command("reload", "--lists", check=False).stderr
    for _ in "12":
        assert [limiter.ask(ip=ip)["allowed"] for ip in PROBES[:2]] == [True, False]
        rateweir.stop()
        rateweir.start(None, "--unattended")


def test_a_database_may_be_gzipped(rateweir):
    install(rateweir)
    database = rateweir.directory / "country.mmdb"
    database.write_bytes(gzip.compress(database.read_bytes()))
    limiter = Limiter(rateweir, GEO + "requests: {name: a, match: {country: FR}, limit: 0/h}")
    assert [limiter.ask(ip=ip)["allowed"] for ip in PROBES[:2]] == [True, False]


def test_the_commands_know_the_databases(rateweir):
    install(rateweir)
    Limiter(rateweir, GEO + """deny: {asn: [64500, 7]}
packets: {name: a, match: {source: {country: [FR, NO]}}, action: drop}""")
    said = "".join(rateweir.command(*words).stdout for words in (
        ["check", rateweir.policy], ["status"], ["explain", "192.0.2.1"], ["explain", "10.0.0.1"]))
    for words in ("The country database has 6 ranges, and was made on 2027-01-01.",
                  "A list names the asn 7, of which", "Geo: 3 ranges by asn",
                  "from country FR or NO",
                  "country=DE asn=64500\nThe address is on the deny list", "country=(unknown)"):
        assert words in said


@pytest.mark.parametrize("policy, words", [
    ("deny: {country: DE}", 'add "geo: {country: FILE.mmdb}"'),
    ("geo: {asn: country.mmdb}", "gives no address an ASN"), ("geo: {asn: .}", "a regular file"),
    ("geo: {asn: loop.mmdb}", "loop.mmdb: the file is damaged"),
    (GEO + "deny: {country: Germany}", "two letters"), (GEO + "deny: {asn: }", "missing"),
    (GEO + "deny: {country: DE, asn: 1}", "an entry each"),
    (GEO + "exempt: {country: uk}", "is GB"), (GEO + "exempt: {asn: 4294967296}", "the number of"),
    ("exempt: {network: 10.0.0.0/8}", 'for any other prefix, match "ip"')], ids=range(10))
def test_mistakes_are_named(rateweir, policy, words):
    install(rateweir)
    sound = database({"192.0.2.0/24": asn(1)}, 4)
    (rateweir.directory / "loop.mmdb").write_bytes(b"\0\0\0\1" * 4 + sound[16:])
    assert words in rateweir.command("check", rateweir.write(policy), check=False).stderr


def crawl(addresses):
    """In ten minutes, 177,000 addresses ask once or twice, and 600 visitors read five pages."""
    chance = random.Random(1)
    requests = [(chance.uniform(0, 600), addresses(i), "/log") for i in range(177000)
                for _ in range(1 + (i % 9 == 0))]
    requests += [(i + page * 9, f"100.64.{i % 200}.{i // 200}", "/page") for i in range(600)
                 for page in range(5)]
    return sorted(requests)


@pytest.mark.parametrize("key, addresses", [
    ("network", lambda i: f"2001:db8:{i % 3}:{i // 3:x}::1"),
    ("asn", lambda i: f"10.{i % 251}.{i // 251 % 256}.{i // 64256}"),
    ("country", lambda i: f"10.{i % 251}.{i // 251 % 256}.{i // 64256}")])
def test_crawlers_on_177000_addresses_are_held(rateweir, key, addresses):
    install(rateweir, {"10.0.0.0/8": "XA", "100.64.0.0/10": "DE"},
            {"10.0.0.0/9": 64500, "10.128.0.0/9": 64501, "100.64.0.0/10": 64502})
    requests = trace({"time": T0 + time, "ip": ip, "path": path}
                     for time, ip, path in crawl(addresses))
    report = replay_report(rateweir, GEO + f"""requests:
        - {{name: crawlers, match: {{not: {{country: DE}}}}, key: [{key}], limit: 600/min}}
        - {{name: visitors, match: {{path: /page}}, limit: 99/min}}""", requests)
    crawlers, visitors = report["rules"][:2]
    assert report["refused"] == crawlers["refused"] > 0.9 * crawlers["matched"] > 0.9 * 177000
    assert visitors["matched"] == 3000 and crawlers["matched"] == report["total"] - 3000


def test_the_crawlers_preset_holds_a_network_and_spares_a_busy_one(rateweir):
    """A crawler takes 16 pages from each address. Fifty readers behind one NAT take a page each
    minute, with its pictures."""
    crawler = [(i * 0.9, f"203.0.113.{i % 250}", "/log") for i in range(4000)]
    readers = [(i * 1.2, "198.51.100.1", path) for i in range(1500)
               for path in ("/page", "/a.css", "/b.js", "/c.png", "/d.webp")]
    requests = sorted(crawler + readers)
    decisions = replay_each(rateweir, ROOT / "policy/crawlers.yaml", trace(
        {"time": T0 + time, "ip": ip, "path": path} for time, ip, path in requests))
    refused = [path for (*_, path), made in zip(requests, decisions) if not made["allowed"]]
    assert set(refused) == {"/log"} and len(refused) >= 2000
