"""Where each fuzz target starts: its seeds, and words to put into them."""

import hashlib
import struct
from ipaddress import ip_address

import geo_files
import spop
from harness import ROOT

ADDRESSES = ["192.0.2.10", "203.0.113.7", "10.0.0.1", "2001:db8::1", "::ffff:", "[::1]:80", "/0",
             "/24", "/64", "/128", "::", "%eth0"]
NUMBERS = ["0", "-1", "0.001", "1e308", "4294967296", "9223372036854775807",
           "18446744073709551615", "1000000000000000000"]
ATTRIBUTES = ("ip user tier path method host api_key cost max_wait wait alice premium /login /slow "
              "/api/1/x %2e %00 /../ // Bearer").split() + ADDRESSES + NUMBERS
UNITS = ("k M G T Ki B kB MiB bit Mbit bps pps ns us ms s m min h hour d day week month year per "
         "/ _ , . r/s").split() + NUMBERS
SITE_HEADERS = {"host": "a.example", "x-forwarded-for": "192.0.2.1, 10.0.0.2", "x-api-key": "k",
                "cookie": "session=a; b=c"}
TEXT_FILES = ["\xef\xbb\xbf", "\xff\xfe", "\r\n", "\r", "\t", "\xc2\xa0", '"', "#", ";", ","]

POLICY = """\
interfaces: [eth0, {name: eth1, mode: generic}]
allow: &friends [192.0.2.10, "2001:db8:7::/48", 10.0.0.1-10.0.0.9]
deny: {file: list.txt}
packets:
  - &dns {name: dns, match: {protocol: udp, port: [53, 100-200], length: 0-512, source: *friends},
          per_source: {rate: 100/s, burst: 200}, total: [9000/s, 8Mbit/s], new_sources: 5/s}
  - {<<: *dns, name: ssh, match: {protocol: tcp, syn: true, interface: eth0}, block: 10min}
  - {name: rest, match: {source_port: 11211, destination: 192.0.2.0/24}, action: drop}
memory: {sources: 10k, requests: 16MiB}
"""
FLEET = """\
listen: {http: [127.0.0.1:7380, "unix:http.sock"], resp: "[::1]:7379", token_file: token}
store: {redis: "rediss://user:secret@redis.example:6379/1", on_error: local}
customers: {by: user, file: customers.csv}
requests: [{name: log, key: [org], limit: {premium: 2/s}, overrides: {alice: unlimited}}]
"""
ZONED = """\
timezone: America/Santiago
requests: [{name: window, limit: 2/day}, {name: trial, key: [user], limit: 9/month}]
"""
ZONES = ["Europe/Berlin", "Pacific/Apia", "Australia/Lord_Howe", "Etc/GMT-14", "right/", "posix/"]
# Enough limits for an index of their matches.
MANY = "exempt: [{path: /healthz, method: GET}]\nrequests:\n" + "".join(
    f"- {{name: n{number}, match: {{{match}}}, limit: 1/s}}\n" for number, match in enumerate(
        ["", "tier: anonymous", "user: [alice, b*]", "path: /api/*", "path: '*/x'", "user: '*'",
         "method: POST, path: /login", "ip: [198.51.100.0/24, '::/0']", "host: '*.example'"]))
POLICY_WORDS = """
    interfaces packets allow deny listen memory dry_run requests customers attributes timezone
    exempt trusted_proxies store match per_source per_network new_sources total prefixes action
    block ban after for key limit rate burst algorithm overrides tiers default_tier header cookie
    max_hold timeout sentinel cluster tls password_file prefix sliding-log sliding-counter
    fixed-window token-bucket leaky-bucket unlimited anonymous forever icmp null
    not network ignore_case jwt jwks_file secret_file issuer audience geo country asn
    ~ &a *a <<: !!str --- * | >
""".split()


def pcap(link, frame, magic=0xa1b2c3d4):
    record = struct.pack("<4I", 1800000000, 5, len(frame), len(frame) + 100) + frame
    return struct.pack("<I2H4I", magic, 2, 4, 0, 0, 65535, link) + record * 2


def pcapng(frame):
    def block(kind, body):
        return struct.pack("<2I", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    resolution = struct.pack("<2HI", 9, 1, 9)
    return (block(0x0a0d0d0a, struct.pack("<I2Hq", 0x1a2b3c4d, 1, 0, -1))
            + block(1, struct.pack("<2HI", 1, 0, 65535) + resolution + bytes(4))
            + block(6, struct.pack("<5I", 0, 419095158, 0, len(frame), len(frame)) + frame) * 2)


def http(line, *headers, body=""):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", body])


def resp(*commands):
    return "".join(f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
                   for words in map(str.split, commands))


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def descriptor(extra=b"", **entries):
    return field(2, b"".join(field(1, field(1, key.encode()) + field(2, value.encode()))
                             for key, value in entries.items()) + extra)


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">2BI", kind, flags, stream) + payload


def call(stream, path, message, ends=True):
    headers = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": path,
               "content-type": "application/grpc", "authorization": "Bearer x"}
    block = b"".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}".encode()
                     for name, value in headers.items())
    return (frame(1, 4, stream, block)
            + frame(0, ends, stream, struct.pack(">BI", 0, len(message)) + message))


def edit(position, replacement):
    return struct.pack("<HB", position, len(replacement)) + replacement


def reply(value):
    if type(value) is list:
        return b"*%d\r\n" % len(value) + b"".join(map(reply, value))
    if type(value) is str:
        return f"${len(value)}\r\n{value}\r\n".encode()
    return b"$-1\r\n" if value is None else b":%d\r\n" % value


def record(position, kind, period, *numbers):
    return edit(8 + 57 * position, struct.pack("<B6d", kind, period * 1e6, *numbers))


NOW = 1800000000e6
# For the limits that the first requests meet, in turn.
RECORDS = b"^R" + b"".join([
    record(0, 2, 60, 2, NOW - 5e7, 9, NOW - 1e6, 0), record(1, 1, 60, 0, NOW + 1e6, 70, 90, 0),
    record(2, 19, 30 * 86400, 0, NOW + 1e12, 999, 0, 0), record(3, 4, 1, 7, NOW - 9, 1, 500, 0),
    record(4, 11, 86400, 0, NOW + 1e9, 1, 0, 0), record(8, 5, 3600, 1, NOW, 3, 12345, 0),
    record(14, 2, 60, 1, NOW - 9, 1, NOW - 9, NOW + 1e8)])
SLOTS = b"^S" + reply([[0, 8000, ["?", 7000, "id", ["ip", "::1"]]], [8001, 16383, [None, 7001]]])
FACTS = b"^C" + reply(["1800000000000000", "9", "9", "",
                       "ban 198.51.100.0/24", "manual", "60000", "60000", "6",
                       "tier bob", "premium", "-1", "-1", "7", "reset 00ff", "5", "9", "9", "8",
                       "ban 2001:db8::1 ids", "ids", "-1", "-1", "8",
                       "ban 2001:db8::1", "", "0", "9", "9"])
ROW = "user=alice\x1eplan\x1e1 1799971200 1800057600"
ROWS = reply(["ok", ROW, " 7:10:2 8:4000000000000000001:0", ROW + "0", "", "x", " 1:2", "y", 5])
REDIS_ERRORS = ["-MOVED 1 three:7002", "-ASK 1 :7003", "-MOVED 1 ?:1", "-TRYAGAIN", "-NOSCRIPT",
                "-CROSSSLOT", "-NOPERM", "-ERR unknown command", "-ERR Error compiling",
                "-ERR on @user_script:1"]
HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0)
SHOULD_LIMIT = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
QUESTION = field(1, b"site") + descriptor(remote_address="198.51.100.1", user="alice", path="/slow")
LOGIN = 'bob [15/Jan/2027:08:00:00 +0100] "POST /login?a=b HTTP/1.1" 200 5'
EXTREMES = ["\xff" * 8, "\xff" * 7 + "\x7f", "\0" * 7 + "\x80", "\0" * 7 + "\x40", "\0" * 8]
CLAIMS = '{"iss":"i","aud":["a"],"exp":2e9,"nbf":1,"sub":"\\u00c9","org":{"id":7},"plan":"pro"}'
JWKS = ['{"kty":"oct","use":"sig","kid":"h","k":"MDEyMzQ1Njc4OWFiY2RlZg=="}',
        '{"kty":"RSA","alg":"RS256","key_ops":["verify"],"e":"AQAB","n":"%sw"}' % ("_" * 341),
        '{"kty":"EC","crv":"P-256","x":"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY",'
        '"y":"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"}',
        '{"kty":"OKP","crv":"Ed25519","x":"WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY"}']
PLACE = {**geo_files.country("DE"), **geo_files.asn(64500)}

INPUTS = {
    "jwt": (['{"alg":"HS256","kid":"h"}\n' + CLAIMS, '{"alg":"EdDSA","jwk":{}}\n{"exp":1}',
             "Bearer eyJhbGciOiJFUzI1NiJ9.e30." + "B" * 85 + "A"],
            NUMBERS + "none RS256 ES256 Ed25519 crit . = null true [] {} \\u0000".split()),
    "jwks": ([*JWKS, '{"keys":[%s]}' % ",".join(JWKS), "0123456789abcdef\r\n"],
             TEXT_FILES + "enc P-384 jwks_uri -----BEGIN AAAA + / = [] {}".split()),
    "geo": ([geo_files.database({"128.0.0.0/3": PLACE, "64.0.0.0/2": {"asn": "AS7"}}, 4),
             geo_files.database({"192.0.0.0/4": PLACE, "2400::/6": {"country": "FR"}})],
            EXTREMES + ["registered_country", "country_code", "traits"]),
    "policy": ([POLICY, FLEET, ZONED, MANY,
                *(path.read_text() for path in sorted(ROOT.glob("policy/*.yaml")))],
               POLICY_WORDS + ZONES + UNITS + ATTRIBUTES + TEXT_FILES),
    "rates": (["100/s", "5/10s", "1_000 per Minute", "0.5/day", "80Mbit/s", "5kpps", "1h30min",
               "256MiB", "1.5M", "1_0.001k", "1,000/month"], UNITS),
    "lists": (["192.0.2.0/24 # a comment\n2001:db8::/32 ; another\n10.0.0.1 - 10.0.0.9\n",
               '\ufeff"198.51.100.7",\r\n::/0\r\n', "::ffff:192.0.2.1/120",
               "Start\tEnd\n192.000.002.000\t192.0.2.255\t24\nA name:10.0.0.1-10.0.0.9\n",
               "deny 192.0.2.1;\nset = { 10.0.*.*, [::1]:80,\n10.0.0.0/255.0.0.0 }\n",
               '{"cidr":"192.0.2.0/24","n":1}\n{"start":"10.0.0.1","end":"10.0.0.9"}\n',
               '{"deny": [\n{"192.0.2.1": {}}, {"ip": "::1", "action": "drop"}, "10.0.0.0/8"]}'],
              ADDRESSES + TEXT_FILES + ["-", "255.255.255.255", "ffff:", "allow", "Require not ip",
                                        " - ", "|", " 0;", '"prefix":24', "//", "all"]),
    "live_rule": (["{match: {protocol: udp, length: 100-200, not: {port: 53}}, action: drop}",
                   "- {name: a, match: {source: [10.0.0.0/8, '::1'], payload: {hex: ff}},\n"
                   "   per_source: [5/s, 1MB/s], total: 9/s, prefixes: {source: {ipv4: 24}}}"],
                  ADDRESSES + ["{file: a}", "not: ", "block: 1s", "auto", "&a ", "*a", "<<: "]),
    "customers": (['user,tier,org\nalice,premium,acme\nbob,,"a, ""b"""\n',
                   "\ufeffCustomers\r\n\r\nUser;Tier;Org\r\nalice;Premium;acme\r\n",
                   f"user\ttier\torg\nsha256:{hashlib.sha256(b'bob').hexdigest()}\tbasic\ta\n"],
                  TEXT_FILES + ATTRIBUTES + ["sep=", "org", "sha256:", "anonymous", "|"]),
    "trace": (['{"ts":1.8e9,"request":{"remote_ip":"10.0.0.1","uri":"/a\\u00e9","headers":'
               '{"X-Forwarded-For":["192.0.2.1"]}},"status":401,"duration":"5ms"}\n',
               '{"log":"192.0.2.1 - - [1800000000.000] \\"GET /\\" 200 5","time":1}\n',
               '{"time":1800000000.5,"user":"alice","cost":2,"ip":"2001:db8::1","path":"/slow"}\n'
               '{"time":"2027-01-15T08:00:01.25+01:00","user":7,"tier":"premium"}\n',
               '{"time":1800000000,"ip":"198.51.100.1","method":"POST","path":"/login"}\n' * 5],
              ATTRIBUTES + TEXT_FILES + ["time", "null", "true", "\\u0000", "Z", "9999", "1970"]),
    "access_log": ([f'<1>1 - a b - - [c d="e"] a.test - {LOGIN} rt=0.1\n',
                    'Jan 1 08:00:00 a b[1]: ::1:80 [1/Jan/2027:08:00:00.1] a b 0/1 200 5 "GET /"\n',
                    '[2027-01-15T08:00:00Z] "GET / HTTP/2" 200 - 1 2 3 4 "::1" "a" "b" "c" "d"\n',
                    'h2 2027-01-15T08:00:00Z a 10.0.0.1:1 - 0 0.1 -1 200 - 1 2 "GET http://a/"\n',
                    "#Fields: date time c-ip time-taken\n2027-01-15 08:00:00 192.0.2.1 0.1\n",
                    f"198.51.100.1 - {LOGIN}\n" * 5, f"203.0.113.7 - {LOGIN}\n",
                    f'example.com:443 10.0.0.1 - {LOGIN} "-" "a \\"b\\"" "2001:db8::1, 10.0.0.2"\n'
                    '192.0.2.1 - - [2027-01-15T08:00:00Z] "GET http://a/api/1/x HTTP/1.0" 200 -\n'],
                   ATTRIBUTES + TEXT_FILES + ["Feb", "Dec", "9999", "1970", "2261", "\\x22"]),
    "log_batch": ([struct.pack("=QqBB", 1, 0, 1, 0) + b"".join(
        struct.pack("=I", len(text)) + text for text in [b"10.0.0.1", b"::1", b"path", b"/"])],
        ADDRESSES),
    "capture": ([pcap(1, bytes(34)), pcap(101, b"\x45" + bytes(19), 0xa1b23c4d),
                 pcap(113, bytes(36)), pcap(276, bytes(40)),
                 pcap(101, b"\x45\0\x02\xbc\0\0\0\0\x40\x06" + bytes(690)),
                 pcapng(bytes(36))], EXTREMES),
    "http": ([http("GET /v1/check?user=alice&path=%2Fslow&cost=2&wait=false&max_wait=2s") * 2,
              http("GET /v1/check?path=/slow") * 2,
              http("POST /v1/check", "Content-Length: 25", body='{"user":"bob","cost":1.0}'),
              http("POST /v1/check", "Transfer-Encoding: chunked", body="2\r\n{}\r\n0\r\n\r\n"),
              http("GET /v1/auth", "X-Forwarded-For: 198.51.100.1, 10.0.0.1", "X-User: bob",
                   "X-Forwarded-Method: POST", "X-Forwarded-Uri: /a/../login?b") * 4,
              http("HEAD /v1/auth/nginx", "X-Forwarded-For: [2001:db8::1]:80", "Connection: close"),
              http("GET /metrics", "Authorization: Basic YTpi") + http("GET /healthz")],
             ATTRIBUTES + ["\r\n", "Expect: 100-continue\r\n", "HTTP/1.0", "/healthz", "http://a",
                           "Upgrade: h2c\r\nConnection: upgrade\r\n", "X-Forwarded-Host: "]),
    "resp": ([resp("RW.CHECK user alice path /slow cost 2", "RW.CHECK ip 203.0.113.7"),
              reply(["RW.PROXY", "10.0.0.1", "GET", "a.test", "/slow",
                     "x-forwarded-for authorization user-agent ",
                     "X-Forwarded-For:203.0.113.7\nUser-Agent:a\n", "user", "bob", "tier", ""]),
              resp("MULTI", "CL.THROTTLE k 15 30 60 1", "CL.THROTTLE k 0 1 1", "PING", "EXEC"),
              resp("HELLO 3 AUTH a b SETNAME c", "CLIENT SETINFO a b", "CONFIG GET save", "QUIT"),
              'PING\r\nRW.CHECK user "a b"\nCL.THROTTLE k 15 30 60\nSELECT 0\r\n'],
             ATTRIBUTES + "\r\n $-1 *0 DISCARD INFO COMMAND ECHO AUTH".split(" ")),
    "nginx_reply": ([b"+OK\r\n-HEADERS x-forwarded-for cookie \r\n:1\r\n",
                     reply([0, 150, "plan", "trial", "A: 1\r\nB: \"b\";r=2\r\n", "", "ticket"]),
                     reply([1, 0, "plan", "", "Retry-After: 1\r\n", "{}", ""]) * 2],
                    NUMBERS + ["\r\n", "$-1", "$0", "*7", ": "]),
    "grpc": ([QUESTION + descriptor(field(3, b"\x08\x02"), api_key="k") + b"\x18\x02",
              descriptor(field(2, b"\x08\x01\x10\x01"), ip="203.0.113.7"),
              QUESTION + descriptor(rateweir_ticket="AAAA", status="200")
              + descriptor(b"\x20\x01", user="alice", USER="b"),
              HTTP2 + b"".join(call(stream, SHOULD_LIMIT, descriptor(field(3, hits), user="alice"))
                               for stream, hits in ((1, b""), (3, b"\x08\x7f"))),
              HTTP2 + call(1, SHOULD_LIMIT, QUESTION) + call(3, SHOULD_LIMIT, QUESTION),
              HTTP2 + call(1, "/grpc.health.v1.Health/Watch", b"") + frame(3, 0, 1, bytes(4))
              + call(3, "/grpc.health.v1.Health/Check", b"")
              + call(5, "/grpc.health.v1.Health/Check", field(1, b"x"), ends=False)
              + frame(6, 0, 0, bytes(8)) + frame(7, 0, 0, bytes(8))],
             ATTRIBUTES + EXTREMES + ["\xff" * 9 + "\x01"]),
    "spoe": ([spop.HELLO + spop.notify(1, "check", user="alice", path="/slow", cost=2) * 2,
              spop.HELLO + spop.notify(300, "check-api", ip=ip_address("10.0.0.1"), flag=True,
                                       headers=spop.headers(SITE_HEADERS), x=None)
              + spop.notify(2, "check", ip=ip_address("2001:db8::1"), rateweir_token="t")
              + spop.notify(3, "settle", ticket="AAAA", status=200) + spop.frame(2, 0)],
             ATTRIBUTES + EXTREMES + ["\xff" * 9 + "\x01", "headers", "host", "cookie", "x-user"]),
    "api": (['PUT /v1/customers/new {"tier":"basic","month_starts_on":31,"limits":{"slots":1,'
             '"quota":"9/month","burst":{"rate":"1/h","burst":2}},"attributes":{"region":"eu"}}\n'
             'PUT /v1/customers/email=A@b {"attributes":{"org":"new"}}\nemail=a@B&n=4\n'
             "GET /v1/usage?email=a%40b\nDELETE /v1/customers/a@b\nGET /v1/customers?cursor=1",
             'POST /v1/customers/acme/credits {"amount":5,"idempotency_key":"a","limit":"log"}\n'
             'POST /v1/customers/acme/credits {"amount":5,"idempotency_key":"b"}\napi_key=k\n'
             'PATCH /v1/customers/acme {"tier":null,"limits":{"log":null}}\nGET /v1/customers/acme',
             "SPOOL 1 5 2 org=acme\x1equota\x1e2 1798761600 1801440000\n"
             "user=alice&model=m&ip=::1\norg=hooli\nGET /v1/usage?page_size=1\n"
             "GET /v1/usage?period=previous&limit=quota&cursor=YR5iHjEgMSAy&org=acme",
             'PUT /v1/bans/198.51.100.0/24 {"for":"1h","owner":"a"}\nGET /v1/bans/198.51.100.1\n'
             "GET /v1/bans\nDELETE /v1/bans/198.51.100.0%2F24?owner=a"],
            ADDRESSES + NUMBERS + ATTRIBUTES
            + ["null", "[]", "{}", "unlimited", "sha256:", "a" * 64, "\\u00e9", "%00", "%1e"]),
    "control": (['{"command":"status"}\n{"command":"top"}\n{"command":"detach"}',
                 '{"command":"ban","prefixes":["198.51.100.0/24"],"for":"1h","revert_after":60,'
                 '"ssh":"192.0.2.1 5000 192.0.2.2 22"}\n{"command":"confirm"}\n{"command":"bans"}',
                 '{"command":"unban","prefixes":["198.51.100.0/24","2001:db8::1"]}',
                 '{"command":"tier-set","customer":"bob","tier":"premium"}\n'
                 '{"command":"tier-list","cursor":1}\n{"command":"tier-unset","customer":"bob"}',
                 '{"command":"explain","attributes":{"ip":"198.51.100.1","cost":"2","user":"b"}}',
                 '{"command":"reset","limit":"log","attributes":{"ip":"::1","user":"alice"}}',
                 '{"command":"reload","revert_after":1.5}'],
                ATTRIBUTES + ["null", "[]", "{}", "forever", "policy", "sha256:", "\\u00e9"]),
    "redis": ([b"0" + RECORDS * 2, b"1" + SLOTS + RECORDS, b"0^U^G^C", b"2^U$9\r\n",
               b"0" + FACTS + b"^C" + reply(["5", "7", "7", "lost"]) + FACTS,
               b"3^S" + reply(["nowhere", "1"]) + b"^S" + reply(None) + b"^M" + reply(["a"]) * 2,
               b"0^H" + reply(["mode", "standalone", "role", "replica"]),
               *(b"0" + SLOTS * (number % 2) + f"^U{error}\r\n".encode() * 3
                 for number, error in enumerate(REDIS_ERRORS))],
              REDIS_ERRORS + ADDRESSES + NUMBERS + EXTREMES
              + "^U ^R ^C ^S ^H ^G ^M \r\n *1\r\n $-1\r\n sentinel sha256:".split(" ")
              + [struct.pack("<d", number).decode("latin-1")
                 for number in (1, 2 ** 53, 4e15, 7e15, NOW, NOW + 6e14, 60e6)]),
    "meter": ([b"", b"^^", (ROWS + b"^") * 9,
               *((reply([word]) + b"^" + ROWS + b"^") * 4 for word in ("lost", "restoring")),
               *(f"{error}\r\n^".encode() * 3 for error in REDIS_ERRORS)],
              REDIS_ERRORS + NUMBERS + ["^", "\r\n", "*1\r\n", "$-1\r\n", " 1:2:3", "\x1e"]),
    "attack": ([b"A" + (ROOT / "tests/stored/0.2.0/attacks.json").read_bytes(),
                *(b"".join(service + bytes([60, 20, 5, 60, *range(first, first + 60)])
                           for first in (0, 100, 100, 100))
                  for service in (b"\0\0P", b"\1\0P", b"\2\0P", b"\3\0\x08", b"\3\2/",
                                  b"\3\3\x11"))], NUMBERS + ["null", "[]", "{}"]),
    "ticket": ([b"", b"AQ\n200\n7", b"\n500\n0", b"\n200\n1000000000000000",
                *(edit(position, b"B") for position in range(0, 500, 11))], NUMBERS),
    "usage": ([b"", *(edit(position, b"\x01") for position in range(1, 600, 7))], EXTREMES),
    "state": ([b"U", b"L", *(kind + edit(position, b"\x07") for kind in (b"U", b"L")
                             for position in (16, 18, 19, 47, 63, 100, 4000, 4100, 8180, 12280)),
               # A record that claims to be gigabytes long.
               b"U" + edit(28522, b"rn" + b"\xeb" * 19 + b"\x15\x14\x14\x1a" + b"\xeb" * 25
                           + b"\xff" + bytes(8) + b"\xeb" * 34),
               "Fban|198.51.100.0/24 manual||1800000060000000000\n"
               "ban|192.0.2.1 ids|1800000060000000000 1800000090000000000|1800000060000000000\n"
               "change|tier bob|5 0 9223372036854775807 premium|9223372036854775807\n"
               "tier|bob|premium|9223372036854775807\n",
               'T{"version":1,"ends":1800000060,"length":60,"path":"policy.yaml",'
               f'"digest":"{hashlib.sha256(b"{}").hexdigest()}"}}',
               'T{"version":2,"marks":{"ab":"unconfirmed"},"files":{"customers":{"digest":"ab"}}}',
               'T{"version":1,"path":"policy.yaml"}\ninterfaces: [eth0]\n'],
              ADDRESSES + NUMBERS + EXTREMES + ["unshared|", "unban ", "ban ", "tier ", "sha256:"]),
}
