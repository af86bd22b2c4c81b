"""Envoy's rate limit service and health checking, through real gRPC clients."""

import importlib
import json
import subprocess
import sys

import grpc
import pytest
import yaml
from google.protobuf.struct_pb2 import Struct

from harness import ROOT
from peers import conda_tool
from wire import counts, one_limit, start

ENVOY = ROOT / "contrib/envoy"
SERVICE = "envoy.service.ratelimit.v3.RateLimitService"
OK, OVER_LIMIT = 1, 2
RULES = """
    requests:
      - {name: plan, match: {user: [a, b, c]}, key: [user], limit: 5/h}
      - {name: address, match: {domain: site, generic_key: edge}, key: [ip], limit: 2/min}
      - {name: paced, match: {path: /paced}, algorithm: leaky-bucket, limit: {rate: 1/h, burst: 9}}
"""


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("protos"))
    subprocess.run(["protoc", f"-I{ENVOY}", f"--python_out={directory}", "ratelimit.proto"],
                   check=True)
    sys.path.append(directory)
    return importlib.import_module("ratelimit_pb2")


class Client:
    def __init__(self, messages, port):
        self.messages = messages
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.raw = self.channel.unary_unary(f"/{SERVICE}/ShouldRateLimit")

    def encode(self, *descriptors, **fields):
        return self.messages.RateLimitRequest(
            domain="site", descriptors=descriptors, **fields).SerializeToString()

    def ask(self, *descriptors, metadata=(), **fields):
        return self.messages.RateLimitResponse.FromString(
            self.raw(self.encode(*descriptors, **fields), timeout=20, metadata=metadata))


@pytest.fixture
def client(rateweir, messages):
    client = Client(messages, start(rateweir, "grpc", RULES))
    with client.channel:
        yield client


def descriptor(fields=None, **entries):
    return dict(fields or {}, entries=[{"key": k, "value": v} for k, v in entries.items()])


def outcome(response):
    return response.overall_code, [(each.code, each.limit_remaining) for each in response.statuses]


def headers_of(response):
    return {header.key: header.value for header in response.response_headers_to_add}


def failure(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return f"{caught.value.code().name}: {caught.value.details()}"


def field(number, content):
    """Protobuf by hand, for lengths and values under 128."""
    if isinstance(content, int):
        return bytes([number << 3, content])
    return bytes([number << 3 | 2, len(content)]) + content


def test_the_wire_has_envoys_field_numbers(client):
    entries = field(1, field(1, b"remote_address") + field(2, b"192.0.2.1")) + field(
        1, field(1, b"generic_key") + field(2, b"edge"))
    limit = field(1, 2) + field(2, 2) + field(3, b"address")
    status = field(1, OK) + field(2, limit) + field(3, 1) + field(4, field(1, 60))
    one_hit = field(3, field(1, 1))
    response = client.raw(field(1, b"site") + field(2, entries + one_hit) + field(3, 9))
    assert response.startswith(field(1, OK) + field(2, status) + field(
        3, field(1, b"X-RateLimit-Limit") + field(2, b"2")))
    assert field(5, b'{"error":"Too Many Requests","retryAfter":null,"limit":"address"}') in (
        client.raw(field(1, b"site") + field(2, entries) + field(3, 9)))
    assert field(2, limit) + field(3, 2) in client.raw(
        field(1, b"site") + field(2, entries + field(4, 1)))
    override = field(2, field(1, 5) + field(2, 1) + field(3, field(1, 10)))
    assert b'"throttle";q=5;w=10' in client.raw(field(2, entries + override))


def test_a_denial_has_the_headers_and_body_for_the_end_client(client):
    allowed = client.ask(descriptor(user="a"), hits_addend=5)
    assert headers_of(allowed).keys() == {"X-RateLimit-Limit", "X-RateLimit-Remaining",
                                          "X-RateLimit-Reset", "RateLimit", "RateLimit-Policy"}
    assert (headers_of(allowed)["RateLimit"], allowed.raw_body) == ('"plan";r=0;t=3600', b"")
    denied = client.ask(descriptor(user="a"))
    wait = int(headers_of(denied)["Retry-After"])
    assert outcome(denied) == (OVER_LIMIT, [(OVER_LIMIT, 0)]) and 3500 < wait <= 3600
    assert json.loads(denied.raw_body) == {"error": "Too Many Requests", "retryAfter": wait,
                                           "limit": "plan"}


def test_descriptors_each_have_a_status_and_are_all_or_nothing(client):
    three = [descriptor(user="a"), descriptor(generic_key="edge", remote_address="192.0.2.1"),
             descriptor(unlimited="yes")]
    assert outcome(client.ask(*three)) == (OK, [(OK, 4), (OK, 1), (OK, 0)])
    second = client.ask(*three)
    assert headers_of(second)["RateLimit"].startswith('"address";r=0')
    assert not second.statuses[2].HasField("current_limit")
    third = client.ask(*three)
    assert (third.overall_code, [each.code for each in third.statuses]) == (
        OVER_LIMIT, [OK, OVER_LIMIT, OK])
    assert outcome(client.ask(descriptor(user="a"))) == (OK, [(OK, 2)])
    assert client.ask(descriptor(generic_key="edge", remote_address="192.0.2.2")).overall_code == OK


def test_an_entry_named_domain_stands_in_for_the_requests(client):
    limited = [client.ask(descriptor(generic_key="edge", domain=domain)).statuses[0].HasField(
        "current_limit") for domain in ("site", "other")]
    assert limited == [True, False]


def test_two_descriptors_on_one_key_cannot_both_have_the_last_of_it(client):
    assert client.ask(*[descriptor(user="a")] * 2, hits_addend=3).overall_code == OVER_LIMIT
    assert outcome(client.ask(descriptor(user="a"), hits_addend=5)) == (OK, [(OK, 0)])


def test_hits_addend_on_the_request_and_on_a_descriptor(client):
    assert outcome(client.ask(descriptor(user="a"), hits_addend=0)) == (OK, [(OK, 4)])
    assert outcome(client.ask(descriptor({"hits_addend": {"value": 0}}, user="a"),
                              descriptor({"hits_addend": {"value": 1}}, user="b"),
                              descriptor(user="c"), hits_addend=3)) == (
        OK, [(OK, 4), (OK, 4), (OK, 2)])


def test_a_look_does_not_make_the_next_descriptor_on_its_key_free(client):
    look = descriptor({"hits_addend": {"value": 0}}, user="a", generic_key="tokens")
    assert [client.ask(look, descriptor(user="a")).overall_code for _ in range(7)].count(OK) == 5


def hits(count, **more):
    return {"hits_addend": {"value": count}, **more}


@pytest.mark.parametrize("more", [{}, {"cost": "tokens"}, {"algorithm": "token-bucket"}], ids=str)
def test_a_cost_that_is_reported_after_a_look_is_charged_past_the_limit(rateweir, messages, more):
    client = Client(messages, start(rateweir, "grpc", one_limit("10000/h", **more)))
    served = 0
    while (look := client.ask(descriptor(hits(0), user="a"))).overall_code == OK and served < 9:
        served += 1
        client.ask(descriptor(hits(6000), user="a"))
    assert served == 2
    # A bucket that owes 2,000 has its next token in 2,001 times 0.36 s.
    wait = 721 if "algorithm" in more else 3600
    assert wait - 30 < int(headers_of(look)["Retry-After"]) <= wait
    refunds = [client.ask(descriptor(hits(count, is_negative_hits=True), user="a"))
               for count in (1500, 1500)]
    assert refunds[0].statuses[0].limit_remaining == 0
    assert 1000 <= refunds[1].statuses[0].limit_remaining < 1100


def test_a_weighted_check_that_is_denied_uses_nothing_up(client):
    assert outcome(client.ask(descriptor(hits(0), user="b"))) == (OK, [(OK, 5)])
    assert [outcome(client.ask(descriptor(hits(count), user="a"))) for count in (3, 3, 3, 2)] == [
        (OK, [(OK, 2)]), *[(OVER_LIMIT, [(OVER_LIMIT, 2)])] * 2, (OK, [(OK, 0)])]


def test_each_allowed_look_has_one_report(client):
    for count in (0, 0, 4, 4, 0, 4, 4):
        client.ask(descriptor(hits(count), user="a"))
    assert outcome(client.ask(descriptor(hits(4, is_negative_hits=True), user="a"))) == (
        OK, [(OK, 1)])


def test_a_refund_creates_no_allowance(client):
    assert outcome(client.ask(descriptor(user="a"), hits_addend=2)) == (OK, [(OK, 3)])
    assert outcome(client.ask(descriptor(hits(99, is_negative_hits=True), user="a"))) == (
        OK, [(OK, 5)])
    assert [client.ask(descriptor(user="a")).overall_code for _ in range(7)].count(OK) == 5


def test_a_descriptors_limit_stands_in_for_the_policys_but_not_for_its_bans(rateweir, client):
    def allowed(count, fields={}, **entries):
        limit = {"limit": {"requests_per_unit": count, "unit": "HOUR"}}
        return [client.ask(descriptor({**limit, **fields}, **entries)).overall_code
                for _ in range(12)].count(OK)

    assert [allowed(9, user="a"), allowed(2, user="b"), allowed(3, other="x")] == [9, 2, 3]
    assert [allowed(11, user="a"), allowed(0, user="c")] == [2, 0]
    assert allowed(2, hits(0), user="b") == 0
    assert allowed(2, hits(1, is_negative_hits=True), user="b") == 12
    assert allowed(2, user="b") == 2 and counts(rateweir) == (0, 0)
    rateweir.command("ban", "192.0.2.9", "--for", "1h")
    assert allowed(9, remote_address="192.0.2.9") == 0
    assert rateweir.stop() == 0 and rateweir.start()
    grpc.channel_ready_future(client.channel).result(20)
    assert allowed(12, user="a") == 1


def test_a_repeated_key_is_numbered(rateweir, messages):
    client = Client(messages, start(rateweir, "grpc", """
        requests:
          [{name: plan, match: {generic_key: a, generic_key_3: c}, key: [ip], limit: 1/h}]"""))
    pairs = [("generic_key", "a"), ("remote_address", "192.0.2.1"), ("generic_key", "b"),
             ("ip", "192.0.2.2"), ("Generic_Key", "c"), *[("k" * 70, "long")] * 2]
    repeated = {"entries": [{"key": key, "value": value} for key, value in pairs]}
    assert [client.ask(repeated).overall_code for _ in range(2)] == [OK, OVER_LIMIT]


def test_a_leaky_bucket_denies_what_would_have_to_wait(client):
    paced = descriptor(path="/paced")
    assert [client.ask(paced).overall_code for _ in range(2)] == [OK, OVER_LIMIT]


def test_what_cannot_be_honoured_is_refused_and_charges_nothing(rateweir, client):
    def refusal(*more):
        return failure(client.ask, descriptor(user="a"), *more)

    for period in ({}, {"unit": 99}, {"unit": "YEAR", "unit_multiplier": {"value": 2**32 - 1}}):
        assert "needs a unit, and a period" in refusal(
            descriptor({"limit": {"requests_per_unit": 9, **period}}, user="a"))
    assert "INVALID_ARGUMENT" in refusal(descriptor({"hits_addend": {"value": 2**63}}, user="a"))
    assert "INVALID_ARGUMENT" in refusal(descriptor(remote_address="100%é"))
    assert "1 to 64 descriptors" in refusal(*[descriptor(a="b")] * 64)
    assert "at most 63 entries" in refusal(descriptor(**{f"a{n}": "" for n in range(64)}))
    assert "RESOURCE_EXHAUSTED" in refusal(descriptor(path="a" * 3_000_000))
    assert "1 to 64 descriptors" in failure(client.ask)
    assert "not a RateLimitRequest" in failure(client.raw, b"\x12\xff\xff\xff\xff\x0f")
    assert "not a RateLimitRequest" in failure(client.raw, b"\x13" * 100_000)
    assert "compressed" in failure(client.raw, client.encode(descriptor(user="a" * 999)),
                                   compression=grpc.Compression.Gzip)
    assert "UNIMPLEMENTED" in failure(client.channel.unary_unary("/other.Service/Call"), b"")
    assert counts(rateweir) == (0, 0) and rateweir.log().count("refused a gRPC call") == 1
    assert outcome(client.ask(descriptor(user="a"))) == (OK, [(OK, 4)])


def test_thousands_of_calls_at_once_get_exactly_the_limit(rateweir, messages):
    client = Client(messages, start(rateweir, "grpc", one_limit("700/h", algorithm="sliding-log")))
    request = client.encode(descriptor(user="a"))
    calls = [client.raw.future(request, timeout=60) for _ in range(3000)]
    codes = [messages.RateLimitResponse.FromString(call.result()).overall_code for call in calls]
    assert (codes.count(OK), codes.count(OVER_LIMIT)) == (700, 2300)


def test_health(client):
    serving, unknown = field(1, 1), field(1, 3)
    check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert check(b"") == check(field(1, SERVICE.encode())) == serving
    assert "NOT_FOUND" in failure(check, field(1, b"other"))
    for request, status in ((b"", serving), (field(1, b"other"), unknown)):
        watch = client.channel.unary_stream("/grpc.health.v1.Health/Watch")(request)
        assert next(watch) == status and check(b"") == serving and not watch.done()
        watch.cancel()


def test_the_token_is_metadata_and_health_needs_none(rateweir, messages):
    (rateweir.directory / "token").write_text("s3cret")
    client = Client(messages, start(rateweir, "grpc", RULES, token_file="token"))
    for metadata in ([], [("authorization", "Bearer wrong")]):
        assert "UNAUTHENTICATED" in failure(client.ask, descriptor(user="a"), metadata=metadata)
    for left, metadata in ((4, ("authorization", "Bearer s3cret")),
                           (3, ("x-rateweir-token", "s3cret"))):
        assert outcome(client.ask(descriptor(user="a"), metadata=[metadata])) == (OK, [(OK, left)])
    assert client.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == field(1, 1)


def grpcurl(port, proto, method, request):
    return json.loads(subprocess.run(
        [conda_tool("grpcurl"), "-plaintext", "-import-path", ENVOY, "-proto", proto, "-d",
         json.dumps(request), f"127.0.0.1:{port}", method],
        check=True, capture_output=True, timeout=60).stdout)


def entry_of(action, stream):
    """A key and a value, which is None if Envoy lacks it; and whether Envoy then goes on."""
    (kind, settings), = action.items()
    if kind == "remote_address":
        return kind, stream["address"], False
    if kind == "request_headers":
        value = stream["headers"].get(settings["header_name"])
    elif kind == "metadata":
        assert settings["metadata_key"]["key"] == "envoy.filters.http.ratelimit"
        value = stream.get("metadata", {}).get(settings["metadata_key"]["path"][0]["key"])
    else:
        settings = settings["typed_config"]
        value = {"response.code": stream.get("status")}[settings["text"]]
    return settings["descriptor_key"], value, any(name.startswith("skip_if") for name in settings)


def request_that_envoy_would_send(address, headers, is_done=False, route_limits=(), **stream):
    """Follows contrib/envoy/envoy.yaml as Envoy's filter does."""
    resources = yaml.safe_load((ENVOY / "envoy.yaml").read_text())["static_resources"]
    manager = resources["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
    host, ours = manager["route_config"]["virtual_hosts"][0], manager["http_filters"][0]
    includes = host["typed_per_filter_config"][ours["name"]]["vh_rate_limits"] == "INCLUDE"
    descriptors = []
    for limit in [*route_limits, *(host["rate_limits"] if includes or not route_limits else [])]:
        entries = [entry_of(action, dict(stream, address=address, headers=headers))
                   for action in limit["actions"]]
        if (limit.get("stage", 0) == ours["typed_config"]["stage"]
                and limit.get("apply_on_stream_done", False) == is_done
                and all(value or may_skip for _, value, may_skip in entries)):
            descriptors.append(descriptor(**{key: value for key, value, _ in entries if value}))
    return {"domain": ours["typed_config"]["domain"], "descriptors": descriptors}


class Stream:
    """One request through the snippet."""

    def __init__(self, client, path, **more):
        self.client = client
        self.request = "192.0.2.1", {":method": "GET", ":authority": "a.test", ":path": path}
        response = client.ask(*request_that_envoy_would_send(*self.request, **more)["descriptors"])
        self.code = response.overall_code
        self.metadata = {name: value.string_value for name, value in Struct.FromString(
            response.dynamic_metadata.SerializeToString()).fields.items()}

    def end(self, status):
        if sent := request_that_envoy_would_send(*self.request, is_done=True, status=status,
                                                 metadata=self.metadata)["descriptors"]:
            assert outcome(self.client.ask(*sent)) == (OK, [(OK, 0)])
        return self.code


SETTLED = """
    requests:
      - {name: login, match: {path: /login}, limit: 2/h, count: {status: [401]}}
      - {name: exports, match: {path: /export}, in_flight: 2, lease: 1h}
      - {name: tokens, match: {path: /chat}, limit: 10000/h, cost: tokens}
      - {name: address, match: {path: /plain}, key: [ip], limit: 2/h}
"""


def test_the_snippet_settles_and_holds_on_a_route_with_limits_of_its_own(rateweir, messages):
    client = Client(messages, start(rateweir, "grpc", SETTLED))
    assert [Stream(client, "/login").end("200") for _ in range(5)] == [OK] * 5
    assert [Stream(client, "/login").end("401") for _ in range(3)] == [OK, OK, OVER_LIMIT]
    for status in ("200", "0", None):
        first, second, denied = (Stream(client, "/export") for _ in range(3))
        assert denied.end("429") == Stream(client, "/export").code == OVER_LIMIT
        assert first.end(status) == second.end(status) == OK
    own = [{"actions": [{"remote_address": {}}]}]
    assert [Stream(client, "/plain", route_limits=own).code for _ in range(3)] == [
        OK, OK, OVER_LIMIT]
    assert "wrong" not in rateweir.log()


def test_a_settlement_has_its_cost_as_an_entry_or_as_hits(rateweir, messages):
    client = Client(messages, start(rateweir, "grpc", SETTLED))
    for left, fields, entries in ((7000, {}, {"tokens": "3000"}), (3000, hits(4000), {})):
        settlement = descriptor(fields, **Stream(client, "/chat").metadata, **entries)
        look = descriptor(hits(0), path="/chat", remote_address="192.0.2.1")
        assert outcome(client.ask(settlement, look)) == (OK, [(OK, 0), (OK, left)])
    assert client.ask(descriptor(rateweir_ticket="forged")).overall_code == OK
    assert "settlement is wrong" in rateweir.log()


@pytest.mark.conda
def test_grpcurl_with_the_descriptor_of_the_envoy_snippet(rateweir):
    port = start(rateweir, "grpc", """
        requests:
          - {name: login, match: {method: POST, host: a.test, path: /login}, key: [ip, api_key],
             limit: 1/h}""")
    login = {":method": "POST", ":authority": "a.test:443", ":path": "/login?next=/"}
    cases = [("192.0.2.1", login), ("192.0.2.1", login), ("192.0.2.2", login),
             ("192.0.2.1", {**login, "x-api-key": "k"}), ("192.0.2.1", {**login, ":path": "/"})]
    assert [grpcurl(port, "ratelimit.proto", f"{SERVICE}/ShouldRateLimit",
                    request_that_envoy_would_send(*case))["overallCode"]
            for case in cases] == ["OK", "OVER_LIMIT", "OK", "OK", "OK"]
    assert grpcurl(port, "health.proto", "grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
