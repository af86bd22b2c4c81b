"""Files of addresses in the shapes in which feeds and other tools publish them."""

import bz2
import gzip
import json
import lzma

import pytest

from deciding import pattern, replay_each, trace

DENY = "deny: {file: feed.txt}\n"
PROBES = ["198.51.100.0", "198.51.100.7", "198.51.100.9", "198.51.100.255", "198.51.101.7",
          "2001:db8::7"]
ONE, TWO, RANGE, NETWORK, BOTH = "+-++++", "+--+++", "+--+++", "----++", "+-+++-"


@pytest.mark.parametrize("content, expected", [
    ("# address, count\n198.51.100.7\t9\n", ONE),
    ("198.51.100.7\t9\n198.51.100.0\t24\n", "--++++"),
    ("     12 198.51.100.7\n", ONE),
    ("198.051.100.007\n", ONE),
    ("198.51.100.7:8080\n[2001:db8::7]:443\n", BOTH),
    ("198.51.100.7 ; was 198.51.100.9\n198.51.100.7;seen\n198.51.100.7#4#2#Scanner\n", ONE),
    ("198.51.100.7,seen with 198.51.100.9 on a block,2027-01-01 10:00:00,http://a.example/\n", ONE),
    ("64496  |  EXAMPLE Pass, Inc  |   198.51.100.7  |  2027-01-01 10:00:00  |  ssh\n", ONE),
    ('Seen 01.02.2027\n\n"first_seen","ip","port"\n"2027-01-01 10:00","198.51.100.7","443"\n', ONE),
    ("ip;port\n198.51.100.7;22\nip;port\n2001:db8::7;22\n", BOTH),
    ("Start\tEnd\tNetblock\n198.51.100.0\t198.51.100.255\t24\t12\t-\t-\t-\n", NETWORK),
    ("198.51.100.0;198.51.100.255;XX\n", NETWORK),
    ("ip_start,ip_end,country\n198.51.100.6,198.51.100.10,XX\n", RANGE),
    ("10.0.0.0,10.0.2.255,XX\n198.51.100.6,198.51.100.10,XX\n", RANGE),
    ("198.051.100.006 - 198.051.100.010 , 000 , A name\n", RANGE),
    ("Allow, Inc: 10.0.0.1:198.51.100.6-198.51.100.10\n", RANGE),
    ("198.51.100.0/255.255.255.0\n", NETWORK),
    ("198.51.100.*\n", NETWORK),
    ("ip route 198.51.100.0 255.255.255.0 Null0\n", NETWORK),
    ("deny 198.51.100.7;\ndeny 2001:db8::/32;\nallow all;\n", BOTH),
    ("geo $bad {\n default 0;\n 198.51.100.7 1;\n}\n", ONE),
    ("<RequireAll>\nRequire all granted\nRequire not ip 198.51.100.7 198.51.100.9\n</RequireAll>\n",
     TWO),
    ("Order allow,deny\nAllow from all\nDeny from 198.51.100.7\n", ONE),
    ("create bad hash:net family inet maxelem 65536\nadd bad 198.51.100.0/24 timeout 0\n", NETWORK),
    ("*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -s 198.51.100.7/32 -j DROP\nCOMMIT\n", ONE),
    ("define bad = {\n\t198.51.100.7, 198.51.100.9,\n\t2001:db8::7\n}\n", "+--++-"),
    ("/ip firewall address-list\nadd list=bad address=198.51.100.0/24 comment=a\n", NETWORK),
    ("ALL: 198.51.100.7, 198.51.100.9\n", TWO),
    ("ExitNode 00AB\nExitAddress 198.51.100.7 2027-01-01 10:00:00\nExitNode 00AC\n", ONE),
    ("allow:\ndeny:\n  - 198.51.100.7\n", ONE),
    ("table a {\nset allowed {\n}\nset bad {\nelements = { 198.51.100.7 }\n}\n}\n", ONE),
    ('[["198.51.100.7", 9], ["2001:db8::7", 3]]', BOTH),
    ("payload:\n  - '198.51.100.0/24'\n", NETWORK),
    ("198.51.100.7, 198.51.100.9, 10.0.0.1\n", TWO),
    ('{"cidr":"198.51.100.0/24","id":"X1"}\r\n{"type":"metadata","records":1}\r\n', NETWORK),
    ('\ufeff[\n"198.51.100.7",\n"2001:db8::7"\n]', BOTH),
    ('{"version":"1.0.0.0","prefixes":[{"v4":"198.51.100.7/32","v6":"2001:db8::/32"}]}', BOTH),
    ('{"cidr": "2001:db8::/32", "size": 79228162514264337593543950336}', "+++++-"),
    ('[\n{"cidr": "2001:db8::/32", "size": 79228162514264337593543950336}]', "+++++-"),
    ('{"198.51.100.7": {"via": "198.51.100.9"}}', ONE),
    ('{"updated": "today", "198.51.100.7": "spam"}', ONE),
    ('{"ip": "198.51.100.7", "prefix": null, "cidr": false}', ONE),
    ('[{"EndAddress":"198.51.100.10","StartAddress":"198.51.100.6"}]', RANGE),
    pytest.param(json.dumps([f"10.0.{n >> 8 & 255}.{n & 255}" for n in range(90_000)]
                            + ["198.51.100.7"]), ONE, id="one long line"),
])
def test_a_feed_is_read_as_its_maker_means_it(rateweir, content, expected):
    (rateweir.directory / "feed.txt").write_bytes(content.encode())
    assert pattern(replay_each(rateweir, DENY, trace([{"ip": ip} for ip in PROBES]))) == expected


@pytest.mark.parametrize("parts", [["198.51.100.7\r\n", "2001:db8::7\r\n"],
                                   ['[\n"198.51.100.7",\n"2001:db8::7"\n]']])
def test_a_feed_may_be_gzipped(rateweir, parts):
    (rateweir.directory / "feed.txt").write_bytes(
        b"".join(gzip.compress(part.encode()) for part in parts))
    assert pattern(replay_each(rateweir, DENY, trace([{"ip": ip} for ip in PROBES]))) == BOTH


def test_a_gzipped_feed_may_shrink_and_is_kept_for_a_restart(rateweir):
    feed = rateweir.directory / "feed.txt"
    feed.write_text("198.51.100.7\n198.51.100.9\n")
    rateweir.start(DENY)
    feed.write_bytes(gzip.compress(b"198.51.100.9\n" + (b"#" * 1023 + b"\n") * (17 << 10)))
    rateweir.command("reload", "--lists")
    rateweir.stop()
    feed.unlink()
    rateweir.start(None, "--unattended")
    assert ["deny" in rateweir.command("explain", ip).stdout for ip in PROBES[1:3]] == [False, True]


@pytest.mark.parametrize("content, cause", [
    (gzip.compress(b"198.51.100.7\n")[:-4], "it is cut short"),
    (gzip.compress((b"#" * 65535 + b"\n") * 16) * 1025, "can have at most 1GiB"),
    (bz2.compress(b"198.51.100.7\n"), "unpack it with `bzcat`"),
    (lzma.compress(b"198.51.100.7\n"), "unpack it with `xzcat`"),
    (b"PK\3\4\0\0", "unpack it with `unzip -p`"),
], ids=["cut", "vast", "bzip2", "xz", "zip"])
def test_a_compressed_feed_that_cannot_be_read_says_why(rateweir, content, cause):
    (rateweir.directory / "feed.txt").write_bytes(content)
    done = rateweir.command("check", rateweir.write(DENY), check=False)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize("content, cause", [
    ("deny 10.0.0.0/8;\nallow 198.51.100.7;\n", 'feed.txt:2:1: this entry says "allow"'),
    ("-A INPUT -s 198.51.100.7 -j ACCEPT\n", 'says "ACCEPT"'),
    ("Require ip 198.51.100.7\n", 'says "Require"'),
    ("198.51.100.7,allow\n", 'says "allow"'),
    ('{"ip":"198.51.100.7","action":"allow"}\n', 'feed.txt:1: this entry says "allow"'),
    ('{"deny":["10.0.0.1"],"allow":["198.51.100.7"]}', 'says "allow"'),
    ("deny 10.0.0.1;\ndeny all;\n", "is about every address"),
    ("-A INPUT ! -s 198.51.100.7 -j DROP\n", "makes an exception"),
    ("add bad 10.0.0.0/8\nadd bad 10.0.0.1 nomatch\n", "makes an exception"),
    ("10.0.0.0/8\n!10.0.0.1\n", "makes an exception"),
    ("10.0.0.0/8 1;\n10.0.0.1 0;\n", "some are exceptions"),
    ("198.51.100.7,203.0.113.9,22\n", "both 198.51.100.7 and 203.0.113.9"),
    ("access-list 1 deny 198.51.100.0 0.0.0.255\n", "does not say which"),
    ('# made today\n{"src":"198.51.100.7","dst":"10.0.0.1"}\n', 'both "src" and "dst"'),
    ('{"you":"198.51.100.7","data":["10.0.0.1"]}\n', "does not say which"),
    ("198.51.100.0\t24\n10.0.0.0\t8\n", "may be its network's length"),
    ("test|XX|ipv4|198.51.100.0|256|20270101\n", "length or size"),
    ('[{"network":"198.51.100.0","prefix":24}]', "may be the length"),
    ('{"network":"198.51.100.0","prefix_length":"24"}', "may be the length"),
    ("a|XX|ipv4|10.0.0.0|256\na|XX|ipv4|10.1.0.0|128\na|XX|ipv4|10.2.0.0|512\n", "length or size"),
    ('[["198.51.100.0","198.51.100.255","XX"]]', "does not say which"),
    ('{"10.0.0.1":"deny","198.51.100.7":"allow"}', 'says "allow"'),
    ('{"198.51.100.7":{"action":"allow"}}', 'says "allow"'),
    ("allow:\n  - 198.51.100.7\ndeny:\n  - 10.0.0.1\n", 'feed.txt:2:5: this entry says "allow"'),
    ("[whitelist]\n198.51.100.7\n", 'says "whitelist"'),
    ("table a {\nset allowed {\ntype ipv4_addr\nelements = {\n10.0.0.1\n}\n}\n}\n", '"allowed"'),
    ("-A INPUT -s 198.51.100.7 -j RETURN\n", 'says "RETURN"'),
    ("10.0.0.1 REJECT\n198.51.100.7 OK\n", 'says "OK"'),
    ("iptables -D INPUT -s 198.51.100.7 -j DROP\n", "makes an exception"),
    ("ip6:2001:db8::7\n10.0.0.1\n", '"ip6:2001:db8::7" is not'),
    ("010.0.0.1\n", "octal"),
    ("198.51.100.777\n10.0.0.1\n", 'feed.txt:1:1: "198.51.100.777" is not'),
    ("198.51.100\n10.0.0.1\n", '"198.51.100" is not'),
    ("deny 10.0.0.1;\ndeny 198.51.100.0/33;\n", "feed.txt:2:6: the prefix length"),
    ("Deny from 198.51.100\nDeny from 10.0.0.1\n", 'feed.txt:1:11: "198.51.100" is not'),
    ("add bad 10.0.0.1\nadd bad a.example timeout 0\n", '"a.example" is not'),
    ("10.0.0.9 - 10.0.0.1 , 0\n", "runs backwards"),
    ('["10.0.0.1", "10.0.0.256"]', '"10.0.0.256" is not'),
    ("10.0.0.1\nbad.example\n", 'feed.txt:2:1: "bad.example" is not'),
    ("0.0.0.0 bad.example\n", "hosts file"),
    ("404: Not Found", 'feed.txt:1:1: "404: Not Found" is not'),
    ("Your address 198.51.100.7 has asked too often\n", "neither a list nor a command"),
    ("<!DOCTYPE html>\n<p>\n198.51.100.7\n</p>\n", "HTML"),
    ('{"error": "too many requests"}', "holds no address"),
    ('[\n"10.0.0.1",\n"10.0.', "feed.txt:3:"),
    ('{"ip":"10.0.0.1"}\n{"ip":"10.0.', "feed.txt:2:"),
    ('{"ip": "198.51.100.7", "198.51.100.9": 1}', 'both "ip" and'),
])
def test_what_is_ambiguous_or_damaged_is_refused_with_the_reason(rateweir, content, cause):
    (rateweir.directory / "feed.txt").write_text(content)
    done = rateweir.command("check", rateweir.write(DENY), check=False)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize("policy, content, is_valid", [
    ("allow: {file: feed.txt}", "allow 10.0.0.1;\ndeny all;\n", True),
    ("allow: {file: feed.txt}", "deny 10.0.0.1;\n", False),
    ("trusted_proxies: {file: feed.txt}", "set_real_ip_from 10.0.0.1;\nreal_ip_header A;\n", True),
    ("requests: {name: a, match: {ip: {file: feed.txt}}, limit: 1/s}", "allow 10.0.0.1;\n", True),
    ("requests: {name: a, match: {ip: {file: feed.txt}}, limit: 1/s}",
     "allow 10.0.0.1;\ndeny 10.0.0.2;\n", False),
])
def test_a_verb_must_suit_the_list(rateweir, policy, content, is_valid):
    (rateweir.directory / "feed.txt").write_text(content)
    done = rateweir.command("check", rateweir.write(policy), check=False)
    assert (done.returncode == 0) == is_valid and is_valid != ("in two files" in done.stderr)


@pytest.mark.parametrize("feed, more, warnings", [
    ("198.51.0.0/16", "", ["own subnet, 198.51.100.0/24 on in0"]),
    ("2001:db8::/32", "", ["own subnet, 2001:db8:ffff::/64 on in0"]),
    ("198.51.0.0/16", "allow: 198.51.100.0/24", []),
    ("198.51.100.77\n127.0.0.0/8", "", []),
    ("10.0.0.0/8", "trusted_proxies: 10.1.0.0/16\nallow: 10.1.0.0/24", ["trusted proxy 10.1.1.0"]),
    ("10.0.0.0/8", "trusted_proxies: 10.1.0.0/16\nallow: 10.1.0.0/16", []),
])
def test_check_warns_of_a_feed_that_covers_the_hosts_own(filtering, feed, more, warnings):
    (filtering.directory / "feed.txt").write_text(feed)
    said = filtering.command("check", filtering.write(DENY + more), prefix=filtering.prefix).stdout
    assert said.count("Warning") == len(warnings) and all(each in said for each in warnings)
