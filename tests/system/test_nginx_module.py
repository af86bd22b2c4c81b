"""The nginx module beside the rest of a site's configuration."""

import base64
import socket
import struct
import subprocess
import time

import pytest

from harness import free_port
from nginx_site import ModuleSite
from wire import Resp, counts, http_request, resp_command

RULES = """
    attributes: {api_key: {header: X-Api-Key}, session: {cookie: sid}, user: {header: X-User}}
    trusted_proxies: [127.0.0.2]
    requests:
      - {name: plan, match: {path: /site/*}, key: [ip, api_key, session], limit: 3/h}
      - {name: login, match: {method: POST, path: /login, host: site.test}, limit: 1/h}
      - {name: paced, match: {path: /paced*}, algorithm: leaky-bucket, limit: {rate: 5/s, burst: 9}}
      - {name: never, match: {path: /never*}, limit: 0/h}
      - {name: user, match: {path: /user/*}, key: [user], limit: 2/h}
      - {name: trial, match: {path: /trial}, limit: 0/h, dry_run: true}
"""
PASSWORD = "auth_basic site; auth_basic_user_file htpasswd;"
INDEX = "try_files /index.html =404;"


@pytest.fixture
def site(rateweir):
    with ModuleSite(rateweir) as site:
        yield site


def signed_in(name, password="pw", **more):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode(),
            **more}


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_the_client_gets_the_headers_and_then_429(site, transport):
    if transport == "tcp":
        site.address = f"localhost:{free_port()}"
    client = site.start(RULES).connect()
    first = client.ask("/site/a")
    assert (first.body, first.headers["ratelimit"]) == (b"index", '"plan";r=2;t=3600')
    assert [client.ask("/site/a").headers["x-ratelimit-remaining"] for _ in range(2)] == ["1", "0"]
    for method, body in (("POST", "data" * 100_000), ("GET", None)):
        reply = client.ask("/site/a", method=method, body=body)
        assert reply.status == 429 and 3500 < int(reply.headers["retry-after"]) <= 3700
        assert reply.json["retryAfter"] == int(reply.headers["retry-after"])
    assert client.ask("/site/a", method="HEAD").status == 429
    assert "ratelimit" not in client.ask("/free").headers and client.ask("/trial").status == 200
    assert site.logged(8)[2:] == ["/site/a 200 allowed plan", *["/site/a 429 refused plan"] * 3,
                                  "/free 200 allowed -", "/trial 200 dry_run trial"]
    assert site.rateweir.status()["connections"]["open"] == 1


def test_a_client_cannot_choose_its_attributes(site):
    site.start(RULES, root="error_page 405 =200 /index.html;" + INDEX)
    assert [site.ask(f"/login?cost=0&tier=none&ip=192.0.2.{n}", {
        "X-Forwarded-For": f"192.0.2.{n}", "X-Forwarded-Uri": "/free", "Cost": "0", "Tier": "none",
        "X-Forwarded-Method": "GET"}, "POST", "data").status for n in range(2)] == [200, 429]
    for target in ("http://site.test/login", "//login", "/a/../%6cogin", "/login;a=1"):
        assert site.ask(target, method="POST", body="data").status == 429, target
    assert [site.ask("/user/a", {"X-User": name}).status for name in "abc"] == [200, 200, 429]


def test_headers_and_cookies_count_only_with_one_value(site):
    site.start(RULES, http="large_client_header_buffers 8 64k;")
    for headers in ([], [("x-API-key", "a")] * 300, [("Cookie", "a=b"), ("Cookie", "c=d; sid=1")]):
        assert site.statuses(4, "/site/a", headers) == [200, 200, 200, 429]
    for headers in ([("X-Api-Key", "a"), ("X-Api-Key", "b")], [("Cookie", "sid=1; sid=2")],
                    [("Cookie", "sid=1"), ("Cookie", "sid=2")], [("X-Api-Key", "a" * 60_000)] * 3):
        assert site.ask("/site/a", headers).status == 400, str(headers)[:80]
    assert site.ask("/site/a", [("Other", "a" * 60_000)] * 3).status == 429
    assert "the header X-Api-Key has two different values" in site.errors()


def test_a_reload_of_the_policy_changes_the_headers_at_once(site):
    rules = "attributes: {key: {header: %s}}\nrequests: [{name: plan, key: [key], limit: 1/h}]"
    site.start(rules % "First")
    for name in ("First", "Second", "First"):
        site.rateweir.reload(site.policy(rules % name))
        values = [f"{time.monotonic()}-{n}" for n in range(2)]
        assert [site.ask("/", {name: value}).status for value in values * 2] == [200, 200, 429, 429]


def test_the_address_is_realips_or_a_trusted_proxys(site):
    site.start(RULES, f"""location /site/real {{
        set_real_ip_from 127.0.0.3; real_ip_header X-Real-IP; {INDEX} }}""")
    for path, source, header in (("/site/real", "127.0.0.3", "X-Real-IP"),
                                 ("/site/a", "127.0.0.2", "X-Forwarded-For")):
        assert [site.ask(path, {header: f"192.0.{source[-1]}.{n}"}, source=source).status
                for n in (1, 1, 1, 1, 2)] == [200, 200, 200, 429, 200]


@pytest.mark.parametrize("authentication", [
    PASSWORD + "rateweir_attribute user $remote_user;",
    PASSWORD + "rateweir_attribute user $remote_user; satisfy any; deny all;",
    PASSWORD + "error_page 401 /index.html; } rateweir_attribute user $remote_user; location /b {",
    "auth_request /_auth; auth_request_set $who $sent_http_none$remote_user;"
    "rateweir_attribute user $who;",
], ids=["auth_basic", "satisfy any", "error_page", "auth_request"])
def test_only_an_authenticated_user_is_charged(site, authentication):
    backend = free_port()
    site.start(RULES.replace("2/h", "3/h"), f"""
        location = /_auth {{ internal; proxy_pass http://127.0.0.1:{backend}; }}
        location /user/ {{ {INDEX} {authentication} }}""",
               f"server {{ listen 127.0.0.1:{backend}; root .; {PASSWORD} {INDEX} }}")
    assert site.statuses(3, "/user/a", signed_in("alice", "guess")) == [401] * 3
    assert site.statuses(4, "/user/a", signed_in("bob", **{"X-User": "alice"})) == [200] * 3 + [429]
    assert site.statuses(4, "/user/a", signed_in("alice")) == [200] * 3 + [429]


def test_satisfy_any_neither_skips_the_limit_nor_takes_it_for_a_password(site):
    site.start(RULES, root=f"satisfy any; allow 127.0.0.3; deny all; {PASSWORD} {INDEX}")
    assert site.statuses(4, "/site/a", source="127.0.0.3") == [200, 200, 200, 429]
    assert site.ask("/site/a").status == 401


def test_wrong_passwords_are_limited_and_then_look_like_the_right_one(site):
    site.start(RULES, root=PASSWORD + INDEX)
    replies = [site.ask("/site/a", signed_in("bob", password))
               for password in ("pw", "a", "b", "c", "pw")]
    assert [reply.status for reply in replies] == [200, 401, 401, 429, 429]
    assert "www-authenticate" in replies[2].headers
    assert set(replies[3].headers) == set(replies[4].headers)


@pytest.mark.parametrize("directive, status, body", [
    ("return 200 text;", 200, b"text"), ("return 204;", 204, b""), ("return 302 /a;", 302, None),
    ("deny all;", 403, None), ("try_files /missing =404;", 404, None)])
def test_responses_of_nginxs_own_are_limited(site, directive, status, body):
    client = site.start(RULES, root=directive).connect()
    replies = [client.ask("/site/a", method=method, body=sent) for method, sent in (
        ("GET", None), ("HEAD", None), ("POST", "x" * 100_000), ("POST", "x" * 100_000),
        ("HEAD", None), ("GET", None))]
    assert [reply.status for reply in replies] == [status] * 3 + [429] * 3
    assert body in (None, replies[0].body) and replies[0].headers["x-ratelimit-remaining"] == "2"
    assert replies[-1].json["error"] == "Too Many Requests"
    assert "location" not in replies[-1].headers


def test_error_page_and_add_header_work_as_they_do_elsewhere(site):
    (site.directory / "429.html").write_text("slow down")
    site.start(RULES, f"""
        add_header Site yes always;
        error_page 403 404 /index.html;
        location /never/own {{ error_page 429 /429.html; {INDEX} }}
        location /never/return {{ error_page 429 /429.html; return 200; }}
        location = /429.html {{ }}
        location /never/closed {{ deny all; }}
        location /never/off {{ rateweir off; {INDEX} }}
        location /site/ {{ add_header Verdict $rateweir_verdict always; {INDEX} }}""")
    for path in ("/never/own", "/never/return"):
        reply = site.ask(path)
        assert (reply.status, reply.body, reply.headers["site"]) == (429, b"slow down", "yes")
        assert reply.headers["x-ratelimit-limit"] == "0"
    for path in ("/never", "/never/closed"):
        reply = site.ask(path)
        assert (reply.status, reply.json["retryAfter"], reply.headers["site"]) == (429, None, "yes")
    headers = site.ask("/site/a").headers
    assert (headers["verdict"], headers["x-ratelimit-remaining"]) == ("allowed", "2")
    assert site.ask("/never/off").status == 200 and counts(site.rateweir, "never") == (0, 4)


def test_a_request_is_charged_once_across_redirects_and_subrequests(site):
    (site.directory / "page.html").write_text('<!--# include virtual="/site/tried" -->')
    site.start(RULES, f"""
        location /site/tried {{ try_files /missing /site/rewritten; }}
        location /site/rewritten {{ try_files /missing @named; }}
        location @named {{ {INDEX} }}
        location /site/lost {{ error_page 404 = /site/tried; }}
        location /site/page {{ ssi on; mirror /site/tried; try_files /page.html =404; }}""")
    replies = [site.ask(path) for path in ("/site/tried", "/site/lost", "/site/page")]
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["2", "1", "0"]
    assert replies[0].body == replies[1].body == b"index"
    assert site.ask("/site/tried").status == site.ask("/site/lost").status == 429
    assert counts(site.rateweir) == (3, 2)


def test_the_site_sets_tier_and_cost_and_locations_inherit_by_name(site):
    site.start("""
        customers: {by: user, default_tier: free}
        requests: [{name: plan, key: [user], limit: {free: 10/h, gold: 100/h}}]""", f"""
        rateweir_attribute user $arg_user;
        rateweir_attribute cost $arg_cost;
        location /gold {{ rateweir_attribute tier gold; rateweir_attribute cost 7; {INDEX} }}""")
    assert [site.ask(target).headers["x-ratelimit-remaining"] for target in (
        "/?user=a", "/?user=a&cost=3", "/gold?user=b", "/gold?user=c")] == ["9", "6", "93", "93"]
    assert site.ask("/?user=a&cost=many").status == 400


@pytest.mark.parametrize("path", ["/paced", "/paced/return"])
def test_a_delay_is_waited_out_and_holds_up_nobody_else(site, path):
    site.start(RULES, "location /paced/return { return 200; }", listen={"max_hold": "1min"})
    began = time.monotonic()
    clients = [site.connect().send(http_request(path)) for _ in range(6)]
    assert site.ask("/free").status == 200
    assert [client.response().status for client in clients] == [200] * 6
    assert time.monotonic() - began >= 0.95
    assert site.logged(7)[-1] == f"{path} 200 delayed paced"


def test_a_delay_beyond_max_hold_is_refused(site):
    site.start(RULES.replace("5/s", "1/min"))
    assert site.statuses(2, "/paced") == [200, 429]


def test_pipelined_requests_are_answered_in_order(site):
    client = site.start(RULES, "location /site/return { return 204; }").connect()
    client.send("".join(map(http_request, ["/site/a", "/site/return", "/never", "/free"] * 2)))
    assert [client.response().status for _ in range(8)] == [200, 204, 429, 200, 200, 429, 429, 200]


def h2_frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">2BI", kind, flags, stream) + payload


def h2_get(stream, path):
    return h2_frame(1, 5, stream, b"\x82\x86\x01\x01a\x04" + bytes([len(path)]) + path.encode())


def test_http2_streams_are_limited_and_may_be_reset(site):
    site.start(RULES, "location ~ /return { return 200 text; }", listen={"max_hold": "1min"})
    replies = [subprocess.check_output(
        ["curl", "-si", "--noproxy", "*", "--http2-prior-knowledge", "-H", "Cookie: a=b", "-H",
         "Cookie: sid=1", f"http://127.0.0.1:{site.h2_port}/site/{path}"], text=True)
        for path in ("a", "return", "a", "return", "a")]
    assert [reply.split()[1] for reply in replies] == ["200"] * 3 + ["429"] * 2
    assert "\nx-ratelimit-remaining: 1\n" in replies[1] and replies[1].endswith("text")

    paths = ["/free", "/never", "/paced", "/paced/return", "/never/return"] * 4
    streams = range(1, 2 * len(paths), 2)
    with socket.create_connection(("127.0.0.1", site.h2_port)) as client:
        client.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + h2_frame(4, 0, 0)
                       + b"".join(map(h2_get, streams, paths))
                       + b"".join(h2_frame(3, 0, stream, bytes(4)) for stream in streams[:5]))
        statuses = [line.split()[1] for line in site.logged(5 + len(paths))[5:]]
    assert (statuses.count("499"), statuses.count("429"), statuses.count("200")) == (5, 6, 9)


def test_a_location_with_the_snippets_variables_still_loads(site):
    site.start(RULES, "set $rateweir_status 1; set $rateweir_limit 1; set $rateweir_user 1;")
    assert site.ask("/never").status == 429


@pytest.mark.parametrize("server, http, message", [
    ("rateweir_attribute $remote_user user;", "", "takes a name and then its value"),
    ("rateweir_attribute a 1; rateweir_attribute A 2;", "", "is duplicate"),
    ("rateweir_attribute a $nothing;", "", 'unknown "nothing" variable'),
    ("rateweir_settle status 200;", "", "the status is always sent"),
    ("".join(f"rateweir_attribute a{n} 1;" for n in range(33)), "", "at most 32"),
    ("", "rateweir_timeout 0;", "at least 1ms"),
    ("", "rateweir_token_file missing;", "No such file"),
    ("", "rateweir_token_file /dev/null;", "a token of 1 to 1,024 bytes"),
], ids=lambda value: value[:24])
def test_a_mistake_stops_nginx_from_starting(site, server, http, message):
    assert message in site.refusal(server, http)


def test_the_command_names_its_headers_and_refuses_what_is_malformed(site):
    site.rateweir.start(site.policy(RULES))
    client = Resp(site.directory / "resp.sock")

    def ask(names, lines, *more):
        return client.send(resp_command("RW.PROXY", "192.0.2.1", "GET", "a", "/site/a", names,
                                        lines, *more)).reply()

    names = "x-forwarded-for x-api-key cookie "
    for stale in ("", "x-forwarded-for ", "x-forwarded-for x-api-key", names + "x-user "):
        assert ask(stale, "") == f"-HEADERS {names}"
    for arguments in (["no colon\n"], ["a:\n" * 1025], ["", "user"], ["", "tier", "unknown"]):
        assert ask(names, *arguments).startswith("-INVALID "), arguments
    assert counts(site.rateweir) == (0, 0)
    assert ask(names, "X-Api-Key:a\n")[:4] == [0, 0, "plan", ""]
