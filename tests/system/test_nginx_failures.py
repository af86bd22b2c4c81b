"""The nginx module when the daemon, a client or nginx itself goes away."""

import contextlib
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, wait_until
from nginx_site import ModuleSite, frozen, hang_up
from peers import children
from wire import Resp, counts, http_request

RULES = """
    requests:
      - {name: plan, match: {path: /site/*}, limit: 1000/h}
      - {name: paced, match: {path: /paced*}, algorithm: leaky-bucket,
         limit: {rate: 1/min, burst: 99}}
      - {name: never, match: {path: /never*}, limit: 0/h}
"""
LOCATIONS = """
    location ~ /closed/return { rateweir_on_error deny; return 200; }
    location ~ /closed { rateweir_on_error deny; try_files /index.html =404; }
    location ~ /return { return 200 text; }"""
PATHS = "/never", "/never/return", "/never/closed", "/never/closed/return"
PATIENT = "rateweir_timeout 30s;"


@pytest.fixture(params=["unix", "tcp"])
def either_site(site, request):
    if request.param == "tcp":
        site.address = f"127.0.0.1:{free_port()}"
    return site


@pytest.fixture
def site(rateweir):
    with ModuleSite(rateweir) as site:
        yield site


def statuses(site):
    return [site.ask(path).status for path in PATHS]


def test_without_the_daemon_each_location_fails_as_it_is_told(either_site):
    site = either_site.start_nginx(LOCATIONS)
    for _ in range(2):
        assert statuses(site) == [200, 200, 503, 503]
        site.rateweir.start(site.policy(RULES))
        assert statuses(site) == [429] * 4
        site.rateweir.stop(signal.SIGKILL)
    assert site.logged(1)[0] == "/never 200 unavailable -"
    assert f"the daemon at {site.address} cannot be reached (" in site.errors()


def test_only_the_first_requests_wait_for_a_frozen_daemon(either_site):
    site = either_site.start(RULES, LOCATIONS, "rateweir_timeout 700ms;")
    wait_until(lambda: site.ask("/never").status == 429, "the first answer")
    with frozen(site.rateweir.process.pid):
        clients = [site.connect().send(http_request(path)) for path in ("/site/a", *PATHS)]
        assert [client.response().status for client in clients] == [200, 200, 200, 503, 503]
        assert site.statuses(100, "/site/a") == [200] * 100
        assert statuses(site) == [200, 200, 503, 503]
    wait_until(lambda: site.ask("/never").status == 429, "limiting to resume")
    assert counts(site.rateweir) == (1, 0)
    assert "has not answered within rateweir_timeout" in site.errors()


def test_nginx_stops_cleanly_while_the_daemon_is_frozen(site):
    site.start(RULES, http="rateweir_timeout 100ms;")
    with frozen(site.rateweir.process.pid):
        assert site.ask("/never").status == 200
        site.stop()


def test_more_checks_than_the_socket_holds_all_arrive(site):
    site.start("""
        attributes: {key: {header: Key}}
        requests: [{name: plan, key: [key], limit: 90/h}]""", http=PATIENT)
    site.ask("/")
    with frozen(site.rateweir.process.pid):
        clients = [site.connect().send(http_request("/", {"Key": "k" * 8000})) for _ in range(100)]
        assert site.ask("/%").status == 400
    assert sorted(client.response().status for client in clients) == [200] * 90 + [429] * 10


def test_clients_may_hang_up_at_any_point(site):
    site.start(RULES, LOCATIONS, PATIENT, listen={"max_hold": "1h"})
    assert site.ask("/paced").status == 200
    paths = ["/paced", "/paced/return", "/never", "/never/return", "/site/a"]
    with frozen(site.rateweir.process.pid):
        early = [site.connect().send(http_request(path)) for path in paths]
        assert site.ask("/%").status == 400
        list(map(hang_up, early))
    late = [site.connect().send(http_request(path)) for path in paths[:2]]
    wait_until(lambda: counts(site.rateweir, "paced")[0] == 5, "the delays to begin")
    list(map(hang_up, late))
    assert [line.split()[1] for line in site.logged(9) if "/paced" in line] == ["200"] + ["499"] * 4


def test_a_reload_of_nginx_lets_waiting_requests_finish(site):
    site.start(RULES, LOCATIONS, PATIENT)
    site.ask("/")
    with frozen(site.rateweir.process.pid):
        clients = [site.connect().send(http_request(path)) for path in PATHS]
        assert site.ask("/%").status == 400
        old = site.reload()
    assert [client.response().status for client in clients] == [429] * 4
    wait_until(lambda: old not in children(site.nginx.pid), "the old worker to leave")
    assert statuses(site) == [429] * 4 and site.rateweir.status()["connections"]["open"] == 1


def test_the_token_is_sent_and_a_wrong_one_serves_nothing(either_site):
    site = either_site
    (site.directory / "token").write_text("first\n")
    (site.directory / "saved").write_bytes(b"\xef\xbb\xbffirst\r\n")
    site.start(RULES, LOCATIONS, "rateweir_token_file saved;", listen={"token_file": "token"})
    assert statuses(site) == [429] * 4
    (site.directory / "token").write_text("second\n")
    site.rateweir.command("reload")
    assert statuses(site) == [500] * 4 and "NOAUTH" in site.errors()


def test_another_protocols_port_serves_nothing(site):
    site.address = f"127.0.0.1:{free_port()}"
    site.rateweir.start(f"listen: {{http: '{site.address}'}}")
    site.start_nginx()
    assert site.ask("/").status == 500 and "this is not listen.resp" in site.errors()


@contextlib.contextmanager
def forever_restarting(listener, daemon, answers):
    """Relays so many commands of each connection, then closes it with the others unread."""
    def relay():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as peer, contextlib.closing(Resp(daemon)) as upstream:
                    reader = peer.makefile("rb")
                    for _ in range(answers):
                        peer.sendall(read_whole(upstream.send(read_whole(reader)).reader))
                    reader.close()

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    yield
    listener.shutdown(socket.SHUT_RDWR)


def read_whole(reader):
    line = reader.readline()
    if line.startswith(b"*"):
        return line + b"".join(read_whole(reader) for _ in range(int(line[1:])))
    if not line:
        raise ConnectionError
    return line + (reader.read(int(line[1:]) + 2) if line.startswith(b"$") else b"")


def test_what_a_closing_daemon_left_unanswered_is_asked_again_and_charged_once(site):
    (site.directory / "token").write_text("secret")
    site.rateweir.start(site.policy(RULES, token_file="token"))
    site.address = f"unix:{site.directory}/relay.sock"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(site.address[5:])
        listener.listen()
        site.start_nginx(http=PATIENT + "rateweir_token_file token; rateweir_on_error deny;")
        with (forever_restarting(listener, site.directory / "resp.sock", 12),
              ThreadPoolExecutor(8) as pool):
            assert list(pool.map(lambda _: site.ask("/site/a").status, range(400))) == [200] * 400
    assert counts(site.rateweir) == (400, 0) and site.errors().count("[error]") == 0
