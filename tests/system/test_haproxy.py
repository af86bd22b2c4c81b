"""contrib/haproxy under the real HAProxy. Set HAPROXY to try another build than Debian's."""

import contextlib
import http.server
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from deciding import await_remaining
from harness import free_port, running, wait_until
from haproxy import haproxy_command
from peers import await_port
from relay import LosesFirstCall
from wire import Http, counts, http_request, one_limit, start

RULES = """
    attributes: {api_key: {header: X-Api-Key}, user: {header: X-User}}
    trusted_proxies: [127.0.0.2]
    requests:
      - {name: plan, match: {path: /site/*}, key: [ip, api_key], limit: 3/h}
      - {name: form, match: {method: POST, path: /form, host: site.test}, limit: 1/h}
      - {name: paced, match: {path: /paced}, algorithm: leaky-bucket, limit: {rate: 20/s, burst: 9}}
      - {name: user, match: {path: /user/*}, key: [user], limit: 2/h}
"""
STREAMED = 100_000


class Application(http.server.BaseHTTPRequestHandler):
    """The request's headers say how to answer."""

    def do_GET(self):
        if self.headers["X-Crash"]:
            return
        self.send_response(int(self.headers["X-Status"] or 200))
        self.send_header("X-Tokens-Used", 6000)
        body = b"o" * STREAMED if self.headers["X-Stream"] else b"ok"
        self.send_header("Content-Length", len(body))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while len(body) > 2 and not self.server.may_finish.wait(0.01):
                body = body[self.wfile.write(b"o"):]
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Site(contextlib.ExitStack):
    def __init__(self, rateweir):
        super().__init__()
        self.rateweir, self.port = rateweir, free_port()
        self.application = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Application)
        self.application.may_finish = threading.Event()
        threading.Thread(target=self.application.serve_forever, args=[0.01], daemon=True).start()
        self.callback(self.application.server_close)
        self.callback(self.application.shutdown)
        self.callback(self.application.may_finish.set)

    def start(self, rules=RULES, uncommented=(), edits=None, **listen):
        return self.start_before(start(self.rateweir, "spoe", rules, **listen), uncommented, edits)

    def start_before(self, daemon, uncommented=(), edits=None):
        self.enter_context(running(haproxy_command(
            self.rateweir.directory, self.port, daemon, self.application.server_port, uncommented,
            edits)))
        await_port(self.port)
        return self

    def ask(self, *arguments, source="127.0.0.1", **options):
        with contextlib.closing(Http(self.port, source)) as client:
            return client.ask(*arguments, **options)

    def statuses(self, count, *arguments, **options):
        return [self.ask(*arguments, **options).status for _ in range(count)]


@pytest.fixture
def site(rateweir):
    with Site(rateweir) as made:
        yield made


def test_a_client_gets_its_allowance_with_headers_and_then_429(site):
    first = site.start().ask("/site/a?x=1")
    assert (first.status, first.body) == (200, b"ok") and "retry-after" not in first.headers
    assert first.headers["x-ratelimit-limit"] == "3"
    assert first.headers["x-ratelimit-remaining"] == "2"
    assert int(first.headers["x-ratelimit-reset"]) > time.time()
    assert first.headers["ratelimit"].startswith('"plan";r=2;t=')
    assert first.headers["ratelimit-policy"] == '"plan";q=3;w=3600'
    assert site.statuses(2, "/x/../%73ite/b") == [200, 200]
    denied = site.ask("/site/a")
    assert denied.status == 429 and denied.headers["x-ratelimit-remaining"] == "0"
    assert denied.json["retryAfter"] == int(denied.headers["retry-after"]) > 3000
    assert site.ask("/site/a", {"X-Api-Key": "other"}).status == 200
    assert site.ask("/site/a", source="127.0.0.3").status == 200
    assert site.statuses(2, "/form", method="POST", body="") == [200, 429]
    assert not [name for name in site.ask("/free").headers if "ratelimit" in name]


def test_only_a_trusted_proxy_names_the_client(site):
    def statuses(source):
        return [site.ask("/site/a", {"X-Forwarded-For": f"192.0.2.{n}"}, source=source).status
                for n in range(4)]

    site.start()
    assert statuses("127.0.0.1") == [200, 200, 200, 429]
    assert statuses("127.0.0.2") == [200] * 4


def test_the_user_is_the_site_s_and_never_the_client_s_word(site):
    site.start(edits={"    filter spoe": "    http-request set-var(txn.rateweir.user) "
                      "url_param(signed_in)\n    filter spoe"})
    assert [site.ask("/user/a", {"X-User": n}).status for n in range(3)] == [200, 200, 429]
    assert site.statuses(3, "/user/a?signed_in=alice") == [200, 200, 429]


def test_a_message_that_names_no_user_does_not_take_the_client_s(site):
    site.start(edits={"args x-user=var(txn.rateweir.user)": ""})
    assert [site.ask("/user/a", {"X-User": n}).status for n in range(3)] == [200, 200, 429]


def test_a_client_cannot_escape_by_being_unreadable_or_too_long(site):
    site.start(edits={"args x-user": "args copy=req.fhdr(x-pad) x-user"})
    assert site.ask("/site/a", [("X-Api-Key", "a"), ("X-Api-Key", "b")]).status == 400
    assert site.ask("/site/a", {"X-Pad": "x" * 10000}).status == 400
    assert site.statuses(4, "/site/a", {"Cookie": "x" * 15000}) == [200, 200, 200, 429]


def test_a_leaky_bucket_paces_requests(site):
    site.start()
    began = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: site.ask("/paced").status, range(4))) == [200] * 4
    assert time.monotonic() - began >= 0.15


def test_parallel_clients_get_exactly_the_allowance(site):
    site.start(RULES.replace("3/h", "100/h"), edits={"processing 500ms": "processing 10s"})
    with ThreadPoolExecutor(16) as pool:
        statuses = sum(pool.map(lambda _: site.statuses(10, "/site/a"), range(16)), [])
    assert sorted(statuses) == [200] * 100 + [429] * 60
    assert counts(site.rateweir) == (100, 60)


@pytest.mark.parametrize("uncommented, statuses", [
    (["THE-TOKEN"], [200, 200, 200, 429]), ([], [503] * 4)])
def test_the_token_is_needed(site, uncommented, statuses):
    (site.rateweir.directory / "token").write_text("THE-TOKEN")
    site.start(uncommented=uncommented, token_file="token")
    assert site.statuses(4, "/site/a") == statuses
    assert ("rateweir_token" in site.rateweir.log()) == (not uncommented)


@pytest.mark.parametrize("uncommented, status", [([], 200), (["unless {"], 503)])
def test_without_the_daemon_the_site_fails_open_or_closed(site, uncommented, status):
    assert site.start(uncommented=uncommented).statuses(4, "/site/a") == [200, 200, 200, 429]
    site.rateweir.process.send_signal(signal.SIGSTOP)
    assert site.ask("/site/a").status == status
    site.rateweir.process.send_signal(signal.SIGCONT)
    assert site.ask("/site/a").status == 429
    site.rateweir.stop()
    assert site.statuses(2, "/site/a") == [status] * 2
    site.rateweir.start()
    wait_until(lambda: site.ask("/site/a").status == 429, "HAProxy to reconnect")


def test_a_check_that_is_lost_with_its_connection_is_sent_again(site):
    daemon = start(site.rateweir, "spoe", one_limit("0/h"))
    with LosesFirstCall(daemon, marker=b"check") as relay:
        assert site.start_before(relay.port).ask("/").status == 429
        assert relay.has_lost


SETTLED = """
    requests:
      - {name: login, match: {path: /login}, limit: 2/h, count: {status: [401]}}
      - {name: work, match: {path: /work}, limit: 9/h, count: {status: [200]}}
      - {name: tokens, match: {path: /chat}, limit: 10000/h, cost: tokens}
      - {name: exports, match: {path: /export}, in_flight: 1, lease: 1h}
"""
LUA = ["lua-load", "filter lua", "rateweir.answer"]
LUA_COST = {"lua.rateweir 127.0.0.1:7382": "lua.rateweir 127.0.0.1:7382 tokens=txn.tokens\n"
            "    http-response set-var(txn.tokens) res.hdr(x-tokens-used)"}


@pytest.mark.parametrize("uncommented", [["x-tokens-used"], LUA], ids=["spoe", "lua"])
def test_a_response_settles_its_status_and_its_cost(site, uncommented):
    site.start(SETTLED, uncommented, LUA_COST if uncommented == LUA else None)
    for _ in range(3):
        assert site.ask("/login").status == 200
        await_remaining(site.rateweir, "/login", "login", 2)
    assert site.statuses(3, "/login", {"X-Status": 401}) == [401, 401, 429]
    for remaining in (4000, 0):
        assert site.ask("/chat").status == 200
        await_remaining(site.rateweir, "/chat", "tokens", remaining)
    assert site.ask("/chat").status == 429


def test_a_cost_that_is_no_number_still_frees_the_slot(site):
    site.start(SETTLED.replace("/chat", "/export"), ["x-tokens-used"], {"x-tokens-used": "server"})
    assert site.statuses(3, "/export") == [200] * 3
    assert "tokens must be a whole number" in site.rateweir.log()


def test_with_lua_hanging_up_does_not_return_the_charge_for_a_guess(site):
    rules = SETTLED.replace("/export", "/login")
    with socket.create_server(("127.0.0.1", 0)) as application:
        application.settimeout(20)
        site.start(rules, LUA, {"    mode http": "    mode http\n    option abortonclose",
                                "1:8080": f"1:{application.getsockname()[1]}"})
        client = Http(site.port).send(http_request("/login"))
        with application.accept()[0] as work:
            assert work.recv(4096).startswith(b"GET /login")
            client.close()
            await_remaining(site.rateweir, "/login", "exports", 1)
    await_remaining(site.rateweir, "/login", "login", 1)


def test_with_lua_a_slot_is_held_until_the_request_ends_however_it_ends(site):
    def stream():
        client = Http(site.port).send(http_request("/export", {"X-Stream": 1}))
        assert client.response(has_body=False).status == 200 and client.reader.read(1) == b"o"
        assert site.statuses(3, "/export") == [429] * 3
        return client

    site.start(SETTLED, LUA, {"    mode http": "    mode http\n    retries 0"})
    stream().close()
    await_remaining(site.rateweir, "/export", "exports", 1)
    patient = stream()
    site.application.may_finish.set()
    assert len(patient.reader.read(STREAMED - 1)) == STREAMED - 1
    await_remaining(site.rateweir, "/export", "exports", 1)
    for path, name, whole in (("/export", "exports", 1), ("/work", "work", 9)):
        assert site.ask(path, {"X-Crash": 1}).status == 502
        await_remaining(site.rateweir, path, name, whole)
    site.application.shutdown()
    site.application.server_close()
    assert site.ask("/export").status == 503
    await_remaining(site.rateweir, "/export", "exports", 1)
