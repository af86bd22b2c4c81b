"""/v1/auth and /v1/auth/nginx, the endpoints for proxies: the end client chooses nothing."""

import time

import pytest

from wire import Http, counts, http_request, start

BY_ADDRESS = """
    trusted_proxies: [10.0.0.0/8, "fd00::/8"]
    requests: [{name: plan, limit: 20/h}]
"""
BY_KEY = """
    attributes: {api_key: {header: X-Api-Key}, session: {cookie: sid}}
    customers: {by: api_key, tiers: {gold-key: premium}, default_tier: basic}
    requests:
      - {name: plan, key: [api_key, session], limit: {anonymous: 3/h, basic: 10/h, premium: 20/h}}
"""


def forwarded(*addresses):
    return [("X-Forwarded-For", address) for address in addresses]


def remaining(reply):
    return int(reply.headers["x-ratelimit-remaining"])


def test_auth_answers_200_or_a_429_for_the_end_client(rateweir):
    client = Http(start(rateweir, "http", "requests: [{name: plan, limit: 1/h}]"))
    allowed, denied = (client.ask("/v1/auth", forwarded("192.0.2.1")) for _ in range(2))
    assert (allowed.status, allowed.body, remaining(allowed)) == (200, b"", 0)
    assert denied.status == 429
    assert denied.body == b'{"error":"Too Many Requests","retryAfter":%d,"limit":"plan"}' % int(
        denied.headers["retry-after"])


def test_nginx_gets_204_or_403_and_never_a_body(rateweir):
    client = Http(start(rateweir, "http", "requests: [{name: plan, limit: 1/h}]"))
    replies = [client.ask("/v1/auth/nginx", forwarded("192.0.2.1")) for _ in range(3)]
    assert [(reply.status, reply.body) for reply in replies] == [(204, b""), (403, b""), (403, b"")]
    assert "content-length" not in replies[0].headers and "retry-after" not in replies[0].headers
    assert replies[1].headers["content-length"] == "0"
    assert 3500 < int(replies[1].headers["retry-after"]) <= 3600


def test_a_denied_address_is_told_that_waiting_will_not_help(rateweir):
    client = Http(start(rateweir, "http", "deny: [192.0.2.0/24]"))
    reply = client.ask("/v1/auth", forwarded("192.0.2.1"))
    assert (reply.status, reply.json["retryAfter"]) == (429, None)
    assert "retry-after" not in reply.headers


def test_the_client_is_the_rightmost_address_that_is_not_our_proxy(rateweir):
    client = Http(start(rateweir, "http", BY_ADDRESS))
    one_client = [
        forwarded("192.0.2.1"),
        forwarded("203.0.113.9, 192.0.2.1"),
        forwarded("10.9.9.9,192.0.2.1,10.0.0.1"),
        forwarded("not an address, 192.0.2.1:4711 ,, [fd00::1]:443,\t10.0.0.2"),
        forwarded("203.0.113.7", "192.0.2.1", "", "10.0.0.1"),
        [("x-forwarded-for", "::ffff:192.0.2.1"), ("X-Real-IP", "203.0.113.5"),
         ("Forwarded", "for=203.0.113.6")],
    ]
    assert [remaining(client.ask("/v1/auth", each)) for each in one_client] == [
        19, 18, 17, 16, 15, 14]
    assert remaining(client.ask("/v1/auth", forwarded("192.0.2.1, 192.0.2.2"))) == 19


def test_a_request_from_among_our_proxies_counts_against_the_first(rateweir):
    client = Http(start(rateweir, "http", BY_ADDRESS))
    chains = ["10.1.1.1, 10.0.0.1", "10.1.1.1", "10.2.2.2, 10.0.0.1"]
    assert [remaining(client.ask("/v1/auth", forwarded(chain))) for chain in chains] == [19, 18, 19]


def test_the_log_names_a_load_balancer_that_is_not_trusted(rateweir):
    client = Http(start(rateweir, "http", BY_ADDRESS))
    for chain in ("172.16.0.1", "192.0.2.1, 10.0.0.1", "192.0.2.1, 192.0.2.2"):
        client.ask("/v1/auth", forwarded(chain))
    assert "trusted_proxies" not in rateweir.log()
    client.ask("/v1/auth", forwarded("192.0.2.1, 172.31.0.9, 10.0.0.1"))
    assert "172.31.0.9 forwards others' requests" in rateweir.log()


def test_requests_without_an_address_share_an_allowance_and_the_log_says_what_to_add(rateweir):
    client = Http(start(rateweir, "http", BY_ADDRESS))
    nameless = [[], forwarded(""), forwarded("192.0.2.1, unknown"), forwarded("unix:, 10.0.0.1")]
    assert [remaining(client.ask("/v1/auth", each)) for each in nameless] == [19, 18, 17, 16]
    assert rateweir.log().count("proxy_set_header X-Forwarded-For") == 1


def test_the_query_the_body_and_unnamed_headers_are_not_read(rateweir):
    client = Http(start(rateweir, "http", BY_KEY))
    headers = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Uri": "/?tier=premium&cost=0",
               "Tier": "premium", "api_key": "gold-key", "Cost": "0"}
    replies = [client.ask("/v1/auth?tier=premium&cost=0&api_key=gold-key&%", headers, "POST",
                          '{"tier": "premium"}') for _ in range(4)]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]


def test_named_headers_and_cookies_are_attributes(rateweir):
    client = Http(start(rateweir, "http", BY_KEY))
    cases = [
        ([("x-api-key", "gold-key  ")], 19),
        ([("X-API-KEY", "gold-key"), ("X-Api-Key", "gold-key"), ("Cookie", "xsid=1; a")], 18),
        ([("X-Api-Key", "gold-key"), ("Cookie", "theme=dark; sid=s=1")], 19),
        ([("X-Api-Key", "gold-key"), ("Cookie", 'sid="s=1"'), ("Cookie", "new=2")], 18),
        ([("X-Api-Key", "other")], 9),
    ]
    for headers, left in cases:
        assert remaining(client.ask("/v1/auth", headers)) == left, headers


def test_two_values_for_one_attribute_are_refused_and_not_shown(rateweir):
    client = Http(start(rateweir, "http", BY_KEY))
    for headers in ([("X-Api-Key", "gold-key"), ("X-Api-Key", "decoy")],
                    [("Cookie", "sid=gold-key; sid=decoy")]):
        reply = client.ask("/v1/auth", headers)
        assert reply.status == 400 and "two different values" in reply.json["error"]
        assert "gold-key" not in reply.json["error"] + rateweir.log()
    assert counts(rateweir) == (0, 0)


@pytest.mark.parametrize("more, limit, status", [
    ("", "key: [session]", 400), ("", "match: {session: a}", 400),
    ("customers: {by: session}", "key: [ip]", 400), ("", "key: [ip]", 200),
    ("allow: [192.0.2.1]", "key: [session]", 200), ("dry_run: true", "key: [session]", 200),
    ("", "key: [session], dry_run: true", 200)])
def test_two_values_are_refused_only_where_a_limit_is_at_stake(rateweir, more, limit, status):
    client = Http(start(rateweir, "http", f"""
        {more}
        attributes: {{session: {{cookie: sid}}}}
        requests: [{{name: plan, limit: 5/h, {limit}}}]"""))
    headers = {"X-Forwarded-For": "192.0.2.1", "Cookie": "sid=a; sid=b"}
    assert client.ask("/v1/auth", headers).status == status


def test_method_path_and_host_come_from_the_proxy(rateweir):
    client = Http(start(rateweir, "http", """
        requests: [{name: plan, match: {method: POST, path: /login, host: a.test}, limit: 5/h}]"""))

    def is_limited(method, uri, host):
        return "ratelimit" in client.ask("/v1/auth", {
            "X-Forwarded-For": "192.0.2.1", "X-Forwarded-Method": method, "X-Forwarded-Uri": uri,
            "X-Forwarded-Host": host}).headers

    assert is_limited("POST", "/login?next=/", "a.test")
    assert is_limited("POST", "//x/../%4Cogin/", "A.test:8443")
    assert not is_limited("GET", "/login", "a.test")
    assert not is_limited("POST", "/logout", "a.test")
    assert not is_limited("POST", "/login", "b.test")


def test_a_proxy_is_held_up_to_max_hold_and_denied_beyond_it(rateweir):
    client = Http(start(rateweir, "http", """
        requests: [{name: plan, algorithm: leaky-bucket, limit: {rate: 1/s, burst: 10}}]""",
                        max_hold="1500ms"))
    began = time.monotonic()
    client.send(http_request("/v1/auth/nginx", forwarded("192.0.2.1")) * 3)
    assert [client.response().status for _ in range(3)] == [204, 204, 403]
    assert time.monotonic() - began >= 1


def test_max_hold_is_200_ms_by_default(rateweir):
    client = Http(start(rateweir, "http", """
        requests: [{name: plan, algorithm: leaky-bucket, limit: {rate: 8/s, burst: 10}}]"""))
    client.send(http_request("/v1/auth", forwarded("192.0.2.1")) * 3)
    assert [client.response().status for _ in range(3)] == [200, 200, 429]
