"""TLS on the listeners, through real clients."""

import json
import os
import ssl
import subprocess
import threading

import grpc
import pytest
import redis

from certificates import Authority, secured
from harness import free_port, wait_until
from wire import Http, Resp, Stream, await_connections, leaky, one_limit, resp_command

SERVING = b"\x08\x01"


class Served:
    """A daemon with each of `protocols` under TLS, and HTTP without it."""

    def __init__(self, rateweir, *protocols, rules=one_limit("3/h")):
        self.rateweir, self.rules = rateweir, rules
        self.authority = Authority(rateweir.directory)
        self.tls = self.authority.issue("server")
        self.ports = {protocol: free_port() for protocol in protocols}
        self.plain = free_port()

    def policy(self, host="127.0.0.1", **more):
        listen = {protocol: [f"tls:{host}:{port}"] for protocol, port in self.ports.items()}
        listen.setdefault("http", []).append(self.plain)
        return f"listen: {json.dumps({**listen, 'tls': self.tls, **more})}\n{self.rules}"

    def start(self, **options):
        self.rateweir.start(self.policy(**options))
        return self

    def connect(self, protocol="http", identity=None, context=None):
        kind = Resp if protocol == "resp" else Http
        return secured(kind(self.ports[protocol]), context or self.authority.client(identity))


def common_name(stream):
    return stream.socket.getpeercert()["subject"][0][0][1]


def test_every_protocol_is_served_and_shares_the_limits(rateweir):
    (rateweir.directory / "api-token").write_text("secret")
    site = Served(rateweir, "http", "resp", "grpc", "admin", "api", "probes")
    site.start(api_token_file="api-token")
    curl = subprocess.run(
        ["curl", "-sS", "--noproxy", "*", "--cacert", site.authority.cert, "--resolve",
         f"rateweir.test:{site.ports['http']}:127.0.0.1",
         f"https://rateweir.test:{site.ports['http']}/v1/check?user=a"],
        capture_output=True, text=True)
    assert json.loads(curl.stdout)["remaining"] == 2, curl.stderr
    with redis.Redis("127.0.0.1", site.ports["resp"], ssl=True,
                     ssl_ca_certs=site.authority.cert) as client:
        assert client.execute_command("RW.CHECK", "user", "a")[2] == 1
    assert Http(site.plain).check("user=a").json["remaining"] == 0

    with open(site.authority.cert, "rb") as file, grpc.secure_channel(
            f"127.0.0.1:{site.ports['grpc']}", grpc.ssl_channel_credentials(file.read()),
            [("grpc.enable_http_proxy", 0)]) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=20) == SERVING
    assert b"rateweir_tls_failed_handshakes_total 0" in site.connect("admin").ask("/metrics").body
    assert site.connect("probes").ask("/readyz").status == 200
    assert site.connect("api").ask("/v1/usage?user=a", {"X-Rateweir-Token": "secret"}).status != 401
    assert f"resp on 127.0.0.1:{site.ports['resp']} with TLS" in rateweir.command("status").stdout


def test_alpn_names_the_listeners_protocol(rateweir):
    site = Served(rateweir, "http", "grpc").start()
    context = site.authority.client()
    context.set_alpn_protocols(["h2", "http/1.1"])
    assert site.connect("http", context=context).socket.selected_alpn_protocol() == "http/1.1"
    assert site.connect("grpc", context=context).socket.selected_alpn_protocol() == "h2"
    context.set_alpn_protocols(["h2"])
    with pytest.raises(ssl.SSLError, match="NO_APPLICATION_PROTOCOL|no application protocol"):
        site.connect("http", context=context)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_long_pipeline_is_answered_in_order_and_closed_in_order(rateweir, version):
    site = Served(rateweir, "resp", rules=one_limit("100000/day")).start()
    context = site.authority.client()
    context.maximum_version = version
    client = site.connect("resp", context=context)
    client.send(resp_command("RW.CHECK", "user", "a") * 30000 + resp_command("QUIT"))
    assert [client.reply()[2] for _ in range(30000)] == list(range(99999, 69999, -1))
    assert client.reply() == "+OK" and client.is_closed()


def test_a_client_that_does_not_read_is_held_back(rateweir):
    site = Served(rateweir, "http").start()
    site.connect().flood(b"GET /v1/check?user=a HTTP/1.1\r\n\r\n" * 1000)
    assert site.connect().check("user=b").status == 200


def test_a_held_reply_is_delivered_when_the_daemon_stops(rateweir):
    site = Served(rateweir, "http", rules=leaky("1/s", 5)).start(max_hold="3s")
    client = site.connect()
    assert client.ask("/v1/auth").status == 200
    client.send("GET /v1/auth HTTP/1.1\r\n\r\n")
    wait_until(lambda: rateweir.status()["decisions"]["allowed"] == 2, "the second decision")
    stopper = threading.Thread(target=rateweir.stop)
    stopper.start()
    assert client.response().status == 200
    stopper.join()


def test_client_certificates_stand_in_for_the_token(rateweir):
    site = Served(rateweir, "http")
    said = rateweir.command("check", rateweir.write(site.policy("0.0.0.0")), check=False).stderr
    assert "set listen.token_file" in said
    site.tls["client_ca_file"] = site.authority.cert
    rateweir.command("check", rateweir.write(site.policy("0.0.0.0")))

    site.start()
    proxy = site.authority.issue("proxy")
    assert site.connect(identity=proxy).check("user=a").status == 200
    other = Authority(rateweir.directory, "other")
    for identity in (other.issue("stranger"), None):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            site.connect(identity=identity).check("user=a")
    assert "handshake failed: unable to get local issuer certificate" in rateweir.log()
    assert rateweir.status()["connections"]["failed_handshakes"] == 2

    # An authority that is no longer trusted loses its connections too.
    client = site.connect(identity=proxy)
    assert client.check("user=a").json["remaining"] == 1
    site.tls["client_ca_file"] = other.cert
    rateweir.reload(site.policy())
    assert client.is_closed()


def test_a_reload_changes_the_certificate_and_keeps_connections(rateweir):
    site = Served(rateweir, "http").start()
    client = site.connect()
    renewed = site.authority.issue("renewed")
    os.replace(renewed["cert_file"], site.tls["cert_file"])
    assert "that certificate's key" in rateweir.command("reload", check=False).stderr
    assert common_name(site.connect()) == "server"
    os.replace(renewed["key_file"], site.tls["key_file"])
    rateweir.command("reload")
    assert common_name(site.connect()) == "renewed"
    assert client.check("user=a").status == 200


def test_turning_tls_on_closes_plain_connections(rateweir):
    site = Served(rateweir, "http")
    rateweir.start(f"listen: {{http: {site.ports['http']}}}")
    client = Http(site.ports["http"])
    assert client.check("user=a").status == 200
    rateweir.reload(site.policy())
    assert client.is_closed() and site.connect().check("user=a").status == 200


def test_broken_and_abandoned_handshakes_leave_nothing(rateweir):
    site = Served(rateweir, "resp").start()
    assert Stream(site.ports["resp"]).send("GET / HTTP/1.1\r\n\r\n").is_closed()
    assert "handshake failed: http request" in rateweir.log()
    client = site.connect("resp")
    assert client.ask("PING") == "+PONG"
    os.write(client.socket.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
    with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
        client.reply()

    rateweir.reload(site.policy(timeout="1s"))
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        site.authority.client().wrap_bio(incoming, outgoing, server_hostname="x").do_handshake()
    hello, port = outgoing.read(), site.ports["resp"]
    for _ in range(100):
        Stream(port).send(hello).close()
    waiting = [Stream(port), Stream(port).send(hello[:50]), Stream(port).send(hello)]
    assert all(b"ERR" not in stream.reader.read() for stream in waiting)
    await_connections(rateweir, 0)


@pytest.mark.parametrize("listen, cause", [
    ("http: tls:7380", "TLS needs listen.tls"),
    ("http: 7380, tls: {cert_file: server.crt, key_file: server.key}", "no address uses TLS"),
    ("http: tls:7380, tls: {cert_file: server.crt}", "both cert_file and key_file"),
    ("http: tls:7380, tls: {cert_file: no.crt, key_file: server.key}", "No such file"),
    ("http: tls:7380, tls: {cert_file: server.key, key_file: server.key}", "a certificate and"),
    ("http: tls:7380, tls: {cert_file: server.crt, key_file: ca.key}", "that certificate's key"),
    ("http: tls:7380, tls: {cert_file: server.crt, key_file: server.key, client_ca_file: ca.key}",
     "the authorities' certificates"),
])
def test_a_wrong_setting_is_named(rateweir, listen, cause):
    Served(rateweir)
    said = rateweir.command("check", rateweir.write(f"listen: {{{listen}}}"), check=False).stderr
    assert "policy.yaml:1:" in said and cause in said


def test_files_saved_on_windows_work(rateweir):
    site = Served(rateweir, "http")
    site.tls["client_ca_file"] = str(rateweir.directory / "clients.crt")
    subprocess.run(["cp", site.authority.cert, site.tls["client_ca_file"]], check=True)
    for path in site.tls.values():
        with open(path, "r+b") as file:
            saved = b"\xef\xbb\xbf" + file.read().replace(b"\n", b"\r\n")
            file.seek(0)
            file.write(saved)
    proxy = site.authority.issue("proxy")
    assert site.start().connect(identity=proxy).check("user=a").status == 200
