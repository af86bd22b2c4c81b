"""Attributes that come from a verified JSON Web Token."""

import base64
import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives import serialization

from deciding import T0, Limiter, pattern, replay, replay_each, replay_report, trace
from harness import free_port
from issuers import FAR, ISSUER, MAKERS, SETTINGS, Key, base64url, jwks, with_payload
from test_grpc import OK, OVER_LIMIT, Client, descriptor, messages  # noqa: F401
from test_nginx_module import site  # noqa: F401
from wire import Http, Resp

KEYS = {algorithm: Key(algorithm) for algorithm in MAKERS}
RSA, EC, SECRET = KEYS["RS256"], KEYS["ES256"], KEYS["HS256"]
USERS = f"attributes: {{user: {{jwt: sub, {SETTINGS}}}}}\n"
# Lets in only those who have a user.
MEMBERS = USERS + "requests: [{name: strangers, match: {user: ''}, limit: 0/h}]\n"


def publish(rateweir, *keys):
    (rateweir.directory / "keys.json").write_text(jwks(*(keys or KEYS.values())))


def verdict_of(rateweir, token):
    verdict, = rateweir.json("explain", f"authorization=Bearer {token}")["tokens"]
    return verdict["verdict"]


def signed_with_secret(secret, header):
    message = f"{base64url(header)}.{RSA.token().split('.')[1]}"
    return f"{message}.{base64url(hmac.digest(secret, message.encode(), 'sha256'))}"


def cases(key):
    now, good = time.time(), key.token()
    header, payload, signature = good.split(".")
    stranger = Key(key.algorithm)
    return {
        "valid": [good, key.token(header={}), key.token(aud=["web", "api"]),
                  key.token(nbf=now + 1), key.token(exp=1e300), key.token(pad="x" * 9000)],
        "expired": [key.token(exp=now - 1), key.token(exp=-1e300)],
        "not_yet_valid": [key.token(nbf=now + 600)],
        "no_expiry": [key.token(exp=None), key.token(exp=str(FAR))],
        "issuer": [key.token(iss=None), key.token(iss=ISSUER + "/"), key.token(iss=[ISSUER])],
        "audience": [key.token(aud=None), key.token(aud="API"), key.token(aud=[])],
        "unknown_key": [key.token(header={"kid": "other"})],
        "signature": [stranger.token(), stranger.token(header={"jwk": stranger.jwk}),
                      with_payload(good, sub="root"), f"{header}.{payload}.",
                      good[:-8] + ("B" if good[-8] == "A" else "A") + good[-7:],
                      f"{header}.{payload}.{base64url(bytes(64))}"],
        "algorithm": [f"{base64url({'alg': name, 'kid': key.kid})}.{payload}.{end}"
                      for name in ("none", "None", "RS512", key.algorithm.lower())
                      for end in ("", signature)],
        "malformed": ["alice", f"{header}.{payload}", good + ".a", good + "=", "..",
                      key.token(header={"crit": ["b64"]}), key.token(pad="x" * 13000),
                      key.token(nbf="0"), f"{base64url([])}.{payload}.{signature}"],
    }


@pytest.mark.parametrize("algorithm", MAKERS)
def test_a_token_counts_only_if_all_of_it_holds(rateweir, algorithm):
    publish(rateweir)
    limiter, expected = Limiter(rateweir, MEMBERS), cases(KEYS[algorithm])
    for verdict, tokens in expected.items():
        assert verdict_of(rateweir, tokens[0]) == verdict
        for token in tokens:
            body = json.dumps({"authorization": f"Bearer {token}", "user": "alice"})
            http = Http(limiter.port)
            # The second answer may come from the cache.
            answers = [http.post(body).json["allowed"] for _ in "12"]
            assert answers == [verdict == "valid"] * 2, token
            http.close()
    status = rateweir.status()["jwt"]
    assert {"valid": status["valid"], **status["refused_by"]} == {
        "unchecked": 0, **{verdict: 2 * len(tokens) for verdict, tokens in expected.items()}}


def test_an_integer_claim_keeps_all_its_digits(rateweir):
    publish(rateweir)
    users = [2 ** 63 - 1, 2 ** 63, 2 ** 63 + 1, -2 ** 63, -2 ** 63 - 1, 10 ** 40]
    others = {"note": f'\\" {10 ** 30} \\', "ids": [10 ** 25, 1e25, 0.5]}
    tokens = [RSA.token(user, **others) for user in users + [str(user) for user in users]]
    policy = MEMBERS.replace("[{", "[{name: once, key: [user], limit: 1/h}, {")
    decisions = replay_each(rateweir, policy, trace({"authorization": t} for t in tokens))
    assert pattern(decisions) == "++++++------"


def test_a_public_key_is_never_taken_for_a_secret(rateweir):
    public = RSA.private.public_key()
    secrets = [public.public_bytes(encoding, serialization.PublicFormat.SubjectPublicKeyInfo)
               for encoding in (serialization.Encoding.PEM, serialization.Encoding.DER)]
    secrets += [b"", jwks(RSA).encode(), base64.urlsafe_b64decode(RSA.jwk["n"] + "==")]
    tokens = [signed_with_secret(secret, {"alg": "HS256", **kid})
              for secret in secrets for kid in ({}, {"kid": RSA.kid})]
    tokens.append(signed_with_secret(SECRET.private, {"alg": "HS256"}))
    for keys, last in (([RSA], "-"), ([RSA, SECRET], "+")):
        publish(rateweir, *keys)
        decisions = replay_each(rateweir, MEMBERS, trace({"authorization": t} for t in tokens))
        assert pattern(decisions) == "-" * 10 + last


def test_every_protocol_reads_the_token_and_takes_no_name(rateweir, messages):  # noqa: F811
    publish(rateweir)
    http_port, resp_port, grpc_port = free_port(), free_port(), free_port()
    rateweir.start(f"listen: {{http: 127.0.0.1:{http_port}, resp: 127.0.0.1:{resp_port}, "
                   f"grpc: 127.0.0.1:{grpc_port}}}\n" + MEMBERS)
    http, resp, grpc = Http(http_port), Resp(resp_port), Client(messages, grpc_port)
    good, forged = RSA.token(), with_payload(RSA.token(), sub="root")
    with grpc.channel:
        for name, value, holds in [("authorization", good, True), ("user", good, True),
                                   ("authorization", forged, False), ("user", forged, False),
                                   ("user", "alice", False)]:
            assert http.check(f"{name}={value}").json["allowed"] == holds
            assert resp.ask(f"RW.CHECK {name} {value}")[0] == (0 if holds else 1)
            assert grpc.ask(descriptor(**{name: value})).overall_code == (
                OK if holds else OVER_LIMIT)
    statuses = [http.ask("/v1/auth", [("X-Forwarded-For", "192.0.2.1"), ("X-User", "alice"),
                                      *(("Authorization", f"bearer {token}") for token in tokens)]
                         ).status for tokens in ([good], [forged], [], [good, forged])]
    assert statuses == [200, 429, 429, 400]
    assert http.check(f"authorization={forged}&user={good}").json["allowed"] is False


def test_the_nginx_module_sends_the_token_by_itself(rateweir, site):  # noqa: F811
    publish(rateweir)
    site.start(MEMBERS)
    assert [site.ask("/site/a", {"Authorization": f"Bearer {token}"}).status
            for token in (RSA.token(), RSA.token(exp=1), "alice")] == [200, 429, 429]


def test_several_attributes_come_from_one_token(rateweir):
    publish(rateweir)
    limiter = Limiter(rateweir, f"""
        attributes:
          org: {{jwt: org.id}}
          user: {{jwt: sub, {SETTINGS}}}
          email: {{jwt: "https://id.example/mail", ignore_case: true}}
          tier: {{jwt: plan}}
          team: {{jwt: team, {SETTINGS}}}
        customers: {{default_tier: free}}
        requests: [{{name: plan, key: [org], limit: {{free: 1/h, pro: 3/h}}}}]""")
    token = EC.token(" Al ", org={"id": 7}, plan="Pro", team=["a"],
                     **{"https://id.example/mail": "Al@Example.org"})
    assert limiter.allowed(5, authorization=token, org="other", team="a") == 3
    assert rateweir.status()["jwt"]["verifications"] == 1
    assert rateweir.json("explain", f"email={token}")["attributes"] == {
        "org": "7", "user": " Al ", "email": "al@example.org", "tier": "pro"}
    assert limiter.allowed(5, authorization=EC.token(org={"id": 8}, plan="gold"), tier="pro") == 1

    assert not rateweir.json("explain", "user=al", "org=7", "tier=pro")["decision"]["allowed"]
    for argument in ("org=7", f"authorization={token}"):
        rateweir.command("reset", argument)
        assert limiter.allowed(5, authorization=token) == 3


def test_a_token_and_an_api_key_share_their_accounts_plan(rateweir):
    publish(rateweir)
    (rateweir.directory / "customers.csv").write_text("api_key,org,tier\nk1,acme,pro\n")
    requests = [{"api_key": "k1"}, {"authorization": EC.token(org="acme")}] * 2
    requests += [{"authorization": EC.token(org="acme", exp=1), "org": "acme", "user": "alice"}]
    decisions = replay_each(rateweir, f"""
        attributes: {{user: {{jwt: sub, {SETTINGS}}}, org: {{jwt: org}}}}
        customers: {{by: [api_key, user], account: org, file: customers.csv}}
        requests: [{{name: plan, key: [org], limit: {{pro: 3/h}}}}]""", trace(requests))
    assert pattern(decisions) == "+++-+" and decisions[-1]["rule"] is None


def test_a_token_in_a_cookie_under_a_shared_secret(rateweir):
    secret = b"a secret of some thirty-two bytes"
    (rateweir.directory / "secret").write_bytes(b"\xef\xbb\xbf" + secret + b"\r\n")
    limiter = Limiter(rateweir, """
        attributes: {user: {jwt: sub, secret_file: secret, cookie: __Host-Session}}
        requests: [{name: strangers, match: {user: ''}, limit: 0/h}]""")
    key = Key("HS256")
    key.private = secret
    assert [Http(limiter.port).ask("/v1/auth", {"Cookie": f"a=b; __Host-Session={token}"}).status
            for token in (key.token(aud=None), key.token(), SECRET.token(aud=None))] == [
                200, 429, 429]


def test_a_cached_token_expires_and_starts_on_time(rateweir):
    publish(rateweir)
    token = EC.token(nbf=T0 + 10, exp=T0 + 20.5)
    requests = trace({"time": T0 + time, "authorization": token} for time in (0, 10, 20.4, 20.5))
    assert pattern(replay_each(rateweir, MEMBERS, requests)) == "-++-"
    assert replay_report(rateweir, MEMBERS, requests)["jwt"]["verifications"] == 1


def test_a_reload_keeps_the_cache_unless_the_keys_or_rules_change(rateweir):
    old, new = Key("ES256", "same"), Key("ES256", "same")
    publish(rateweir, old)
    limiter, tokens = Limiter(rateweir, MEMBERS), [old.token(), new.token()]

    def admitted():
        return [limiter.ask(authorization=token)["allowed"] for token in tokens]

    assert admitted() == [True, False]
    limiter.reload(MEMBERS + "deny: 192.0.2.1")
    assert limiter.ask(authorization=tokens[0])["allowed"]
    assert rateweir.status()["jwt"]["verifications"] == 2
    (rateweir.directory / "keys.json").write_text(jwks(new)[:99])
    refusal = rateweir.command("reload", "--lists", check=False).stderr
    assert "keys.json: this is not whole" in refusal
    assert admitted() == [True, False]
    publish(rateweir, new)
    rateweir.command("reload", "--lists")
    assert admitted() == [False, True]
    limiter.reload(MEMBERS.replace("audience: api", "audience: web"))
    assert admitted() == [False, False]


@pytest.mark.parametrize("forgers", [lambda i: f"198.51.100.{i % 50}",
                                     lambda i: f"2001:db8:bad:{i:x}::1"], ids=["few", "one /48"])
def test_forged_tokens_get_a_bounded_share_and_new_clients_are_verified(rateweir, forgers):
    publish(rateweir)
    known, requests = RSA.token("neighbour"), []
    for i in range(20000):
        requests.append({"ip": forgers(i), "authorization": with_payload(known, sub=i)})
        if i % 200 == 0:
            requests.append({"ip": forgers(0), "authorization": known})
            requests.append({"ip": f"2001:db8:{i:x}::1", "authorization": EC.token(i)})
    report = replay_report(rateweir, MEMBERS, trace(
        dict(request, time=T0 + i / 20000) for i, request in enumerate(requests)))
    assert report["allowed"] == 200 and report["jwt"]["cached"] == 101
    assert 1000 <= report["jwt"]["refused_by"]["signature"] < 1600


def test_no_token_or_secret_is_shown_or_stored(rateweir):
    publish(rateweir)
    rules = USERS + "requests: [{name: a, key: [authorization, user], limit: 1/h}]"
    limiter, token = Limiter(rateweir, rules), SECRET.token()
    limiter.allowed(3, user=token)
    limiter.allowed(3, authorization=token)
    shown = [rateweir.command(*words).stdout for words in (
        ["explain", f"authorization={token}"], ["explain", f"user={token}x"], ["status", "--json"],
        ["reset", f"authorization={token}"], ["check", rateweir.policy])]
    assert "The token for user is valid." in shown[0]
    assert "The token for user is refused: its signature does not hold." in shown[1]
    broken = trace([{}]) + json.dumps({"user": SECRET.token(header={}, iss=None, aud=None)})[:-1]
    assert '{"user...' in replay(rateweir, rateweir.policy, broken).stderr
    rateweir.stop()
    stored = [path.read_text("latin-1") for path in rateweir.state_dir.rglob("*") if path.is_file()]
    for text in [*shown, *stored, rateweir.log()]:
        assert token.split(".")[2][:16] not in text and SECRET.jwk["k"] not in text


@pytest.mark.parametrize("key, damaged", [(EC, "keys.json"), (SECRET, "policy.yaml")])
def test_an_unattended_start_falls_back_with_its_keys(rateweir, key, damaged):
    publish(rateweir, key)
    limiter = Limiter(rateweir, MEMBERS)
    rateweir.stop()
    (rateweir.directory / damaged).write_text("{")
    rateweir.start(None, "--unattended")
    assert rateweir.status()["fallback"] and limiter.ask(user=key.token())["allowed"]


def test_status_and_metrics_count_by_cause(rateweir):
    publish(rateweir)
    port, admin = free_port(), free_port()
    rateweir.start(f"listen: {{http: 127.0.0.1:{port}, admin: 127.0.0.1:{admin}}}\n" + MEMBERS)
    for token in (EC.token(), EC.token(exp=1), EC.token(exp=2)):
        Http(port).check(f"user={token}")
    assert "JWTs: 1 valid" in (status := rateweir.command("status").stdout)
    assert "refused: expired 2\n" in status
    metrics = Http(admin).send("GET /metrics HTTP/1.0\r\n\r\n").response().body.decode()
    assert 'rateweir_jwt_refused_total{cause="expired"} 2\n' in metrics
    assert "rateweir_jwt_valid_total 1\n" in metrics


@pytest.mark.parametrize("content, words", [
    ("", "not whole, valid JSON"), ('{"keys": []}', "expected a JWK Set"),
    ("-----BEGIN PUBLIC KEY-----", "this is PEM"), ({"jwks_uri": "x"}, 'at its "jwks_uri"'),
    (dict(RSA.jwk, use="enc"), "no key can be used; key 1: it is not for signatures"),
    (dict(RSA.jwk, alg="HS256"), "none of RS256"), (dict(RSA.jwk, e="AQ"), "not a valid RSA key"),
    ({"keys": [RSA.jwk, dict(EC.jwk, kty="ec")]}, 'key 2: "kty" must be written as EC'),
    ({"keys": [RSA.jwk, dict(EC.jwk, crv="P-256 ")]}, '"crv" has a stray character'),
    (dict(RSA.jwk, n=RSA.jwk["n"][:172]), "at least 2048 bits"),
    ({"keys": [RSA.jwk, dict(EC.jwk, y=EC.jwk["x"])]}, "key 2: it is not a valid EC key"),
    (dict(KEYS["EdDSA"].jwk, x=base64url(bytes(32))), "not a valid Ed25519 key"),
    (dict(SECRET.jwk, k=base64url(b"short")), "16 to 1024 bytes")], ids=range(13))
def test_a_bad_key_file_is_refused(rateweir, content, words):
    (rateweir.directory / "keys.json").write_text(
        content if isinstance(content, str) else json.dumps(content))
    assert words in rateweir.command("check", rateweir.write(USERS), check=False).stderr


@pytest.mark.parametrize("attributes, words", [
    ("user: {jwt: sub}", 'either "jwks_file"'), ("user: {jwks_file: keys.json}", '"jwt: sub"'),
    ("user: {jwt: sub, jwks_file: 'https://id.example/keys'}", "this must be a file"),
    ("user: {jwt: sub, secret_file: keys.json}", "not a shared secret"),
    ("user: {jwt: sub, jwks_file: keys.json, audience: []}", "1 to 64 values"),
    ("user: {jwt: sub, jwks_file: keys.json, cookie: ip}", "means something else"),
    ("user: {jwt: sub, jwks_file: keys.json}, authorization: {header: X-A}", "something else"),
    ("ip: {jwt: ip, jwks_file: keys.json}", "ip cannot come from")], ids=range(8))
def test_bad_settings_are_refused(rateweir, attributes, words):
    publish(rateweir)
    policy = rateweir.write(f"attributes: {{{attributes}}}")
    assert words in rateweir.command("check", policy, check=False).stderr
