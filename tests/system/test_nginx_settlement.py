"""The nginx module settles each ticket, however its request ends."""

import socket

import pytest

from harness import free_port, wait_until
from nginx_site import ModuleSite, frozen, hang_up
from wire import counts, http_request

RULES = """
    requests:
      - {name: login, match: {path: /login}, limit: 2/h, count: {status: [401]}}
      - {name: tokens, match: {path: /chat*}, limit: 1000/h, cost: tokens}
      - {name: export, match: {path: /export*}, in_flight: 1, lease: 1h}
"""


@pytest.fixture
def site(rateweir):
    with ModuleSite(rateweir) as site:
        yield site


def test_only_the_statuses_that_count_stay_charged(site):
    site.start(RULES, root="auth_basic site; auth_basic_user_file htpasswd;"
                           "try_files /index.html =404;")
    client = site.connect()
    right, wrong = {"Authorization": "Basic Ym9iOnB3"}, {"Authorization": "Basic Ym9iOng="}
    assert [client.ask("/login", each).status for each in [right] * 5 + [wrong] * 3 + [right]] == (
        [200] * 5 + [401, 401, 429, 429])


@pytest.mark.parametrize("closing", ["return 444;", "try_files /missing =444;",
                                     "error_page 403 = @close; deny all;"])
def test_a_request_that_nginx_closes_unanswered_counts(site, closing):
    site.start("requests: {name: probes, limit: 5/h, count: {status: 444}}", f"""
        location /probe {{ {closing} }}
        location /free {{ rateweir off; return 444; }}
        location @close {{ return 444; }}""")
    client = site.connect()
    assert client.ask("/").headers["x-ratelimit-remaining"] == "4"
    for path in ("/probe", "/free", "/probe"):
        prober = site.connect().socket
        prober.sendall(http_request(path).encode())
        assert prober.recv(1) == b""
    assert client.ask("/").headers["x-ratelimit-remaining"] == "2"


def test_the_applications_cost_replaces_the_estimate(site):
    backend = free_port()
    site.start(RULES, f"""
        location /chat {{ rateweir_attribute tokens 10; try_files /missing @application; }}
        location @application {{ rateweir_settle tokens $upstream_http_x_tokens;
                                 proxy_pass http://127.0.0.1:{backend}; }}""",
               f"""server {{ listen 127.0.0.1:{backend};
                             add_header X-Tokens $arg_used; return 200; }}""")
    client = site.connect()
    assert [client.ask(f"/chat?used={used}").headers["x-ratelimit-remaining"]
            for used in (300, 0, "", "many", 5000)] == ["990", "690", "690", "680", "670"]
    assert client.ask("/chat").status == 429
    assert site.errors().count("rateweir_settle tokens is not a whole number") == 1


@pytest.fixture
def application():
    """Accepts, and answers when the test does."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        yield listener


def exporting(site, application, http="rateweir_timeout 30s;"):
    site.start(RULES, f"""
        location /export/slow {{ proxy_pass http://127.0.0.1:{application.getsockname()[1]}; }}
        location /export/return {{ return 200; }}""", http)
    wait_until(lambda: site.ask("/export").headers.get("x-ratelimit-limit"), "the first answer")


def await_the_slot(site):
    wait_until(lambda: site.ask("/export").headers.get("x-ratelimit-remaining") == "0"
               and site.logged(1)[-1].endswith("200 allowed export"), "the slot to be free")


@pytest.mark.parametrize("ending", ["answer", "hang-up", "broken application", "reload of nginx"])
def test_a_slot_is_held_until_the_request_ends(site, application, ending):
    exporting(site, application)
    client = site.connect().send(http_request("/export/slow"))
    with application.accept()[0] as work:
        assert site.ask("/export").status == 429
        if ending == "reload of nginx":
            site.reload()
        if ending == "hang-up":
            hang_up(client)
        elif ending == "broken application":
            work.shutdown(socket.SHUT_RDWR)
        else:
            work.sendall(b"HTTP/1.0 204 No Content\r\n\r\n")
        await_the_slot(site)


def test_hanging_up_does_not_return_the_charge_for_a_guess(site, application):
    site.start(RULES, f"""
        location /login {{ proxy_pass http://127.0.0.1:{application.getsockname()[1]}; }}""")
    for count in (1, 2):
        client = site.connect().send(http_request("/login"))
        with application.accept()[0] as work:
            assert work.recv(4096).startswith(b"GET /login")
            hang_up(client)
            assert site.logged(count)[-1] == "/login 499 allowed login"
    assert site.ask("/login").status == 429


@pytest.mark.parametrize("path", ["/export", "/export/return", "/export/slow"])
def test_a_client_that_left_before_the_answer_frees_its_slot(site, application, path):
    exporting(site, application)
    with frozen(site.rateweir.process.pid):
        client = site.connect().send(http_request(path))
        assert site.ask("/%").status == 400
        hang_up(client)
        assert site.ask("/%").status == 400
    wait_until(lambda: counts(site.rateweir, "export")[0] == 2, "the slot to be taken")
    await_the_slot(site)


@pytest.mark.parametrize("path", ["/export", "/export/slow"], ids=["ended", "running"])
def test_a_ticket_that_comes_after_the_timeout_is_settled(site, application, path):
    exporting(site, application, "rateweir_timeout 500ms;")
    allowed = counts(site.rateweir, "export")[0]
    with frozen(site.rateweir.process.pid):
        client = site.connect().send(http_request(path))
        work = application.accept()[0] if path == "/export/slow" else None
        assert work or client.response().status == 200
    wait_until(lambda: counts(site.rateweir, "export")[0] == allowed + 1, "the slot to be taken")
    if work:
        wait_until(lambda: site.ask("/export").status == 429, "limiting to resume")
        work.close()
    await_the_slot(site)
