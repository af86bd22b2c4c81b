"""The files of contrib/, changed only in their ports, in front of a site under the real proxies."""

import base64
import contextlib
import http.server
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from harness import ROOT, free_port, running, wait_until
from peers import await_port, conda_tool, nginx_command
from wire import Http, counts, http_request, start

RULES = """
    attributes: {api_key: {header: X-Api-Key}, user: {header: X-User}}
    trusted_proxies: [127.0.0.2]
    requests:
      - {name: plan, match: {path: /site/*}, key: [ip, api_key], limit: 3/h}
      - {name: login, match: {method: POST, path: /login, host: site.test}, limit: 1/h}
      - {name: paced, match: {path: /paced}, algorithm: leaky-bucket, limit: {rate: 10/s, burst: 5}}
      - {name: never, match: {path: /never}, limit: 0/h}
      - {name: user, match: {path: /user/*}, key: [user], limit: 2/h}
"""
BCRYPT_PW = "$2a$04$GZ0BynDjHMUGIMyFCwY7kuCZmukKD9e0pQ4t4R25MOFm7qBLh227G"
LIMIT_HEADERS = {"x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "ratelimit",
                 "ratelimit-policy"}


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.path.encode() + self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def application():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


class Site(contextlib.ExitStack):
    """A daemon, and a proxy that asks it before it serves the application."""

    def __init__(self, rateweir, application, token=None):
        super().__init__()
        self.rateweir, self.directory, self.application = rateweir, rateweir.directory, application
        self.uncommented, self.ready = token, 200
        if token:
            (self.directory / "token").write_text(token)
        self.api_port = start(rateweir, "http", RULES, **({"token_file": "token"} if token else {}))
        self.port = free_port()

    def install(self, name):
        text = (ROOT / "contrib" / name).read_text()
        text = text.replace(":7380", f":{self.api_port}").replace(":7388", f":{free_port()}")
        if self.uncommented:
            text = re.sub(f"# (.*{self.uncommented})", r"\1", text)
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def run(self, command, **options):
        self.enter_context(running(command, **options))
        await_port(self.port)

    def nginx_command(self, locations=""):
        upstream, server, location = (self.install(f"nginx/{name}.conf")
                                      for name in ("upstream", "server", "location"))
        return nginx_command(self.directory, f"""
            include {upstream};
            server {{
                listen 127.0.0.1:{self.port};
                include {server};
                root {self.directory};
                location / {{
                    include {location};
                    client_max_body_size 10m;
                    proxy_pass http://127.0.0.1:{self.application};
                }}
                {locations.replace("LIMITED", f"include {location};")}
            }}""")

    def nginx(self, locations=""):
        self.run(self.nginx_command(locations))

    def caddy(self, routes=None):
        routes = routes or f"import rateweir\nreverse_proxy 127.0.0.1:{self.application}"
        (self.directory / "Caddyfile").write_text(f"""{{
                admin off
                auto_https off
            }}
            import {self.install("caddy/rateweir.caddy")}
            http://:{self.port} {{
                bind 127.0.0.1
                {routes}
            }}""")
        homes = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(self.directory))
        self.run(["caddy", "run"], cwd=self.directory, env={"PATH": os.environ["PATH"], **homes})
        wait_until(lambda: Http(self.port).ask("/").status == self.ready, "Caddy's routes")

    def traefik(self, routers="", middlewares=""):
        dynamic = self.install("traefik/rateweir.yaml").parent
        (dynamic / "site.yaml").write_text(f"""http:
          routers:
            site: {{rule: "PathPrefix(`/`)", middlewares: [rateweir@file], service: site}}
            {routers}
          {middlewares}
          services:
            site: {{loadBalancer: {{servers: [url: "http://127.0.0.1:{self.application}"]}}}}""")
        self.run([conda_tool("traefik"), "--global.checkNewVersion=false",
                  "--global.sendAnonymousUsage=false", f"--providers.file.directory={dynamic}",
                  f"--entryPoints.web.address=127.0.0.1:{self.port}",
                  "--entryPoints.web.forwardedHeaders.trustedIPs=127.0.0.2"], cwd=self.directory)
        wait_until(lambda: Http(self.port).ask("/").status == self.ready, "Traefik's routes")

    def ask(self, *arguments, source="127.0.0.1", **options):
        return Http(self.port, source).ask(*arguments, **options)

    def statuses(self, count, *arguments, **options):
        return [self.ask(*arguments, **options).status for _ in range(count)]


@pytest.fixture
def site(rateweir, application):
    with Site(rateweir, application) as site:
        yield site


def proxies(*names):
    return pytest.mark.parametrize("proxy", names or ("nginx", "caddy", "traefik"))


@proxies()
def test_the_client_gets_429_with_retry_after(site, proxy):
    getattr(site, proxy)()
    assert [site.ask("/site/a.html?b=c").body for _ in range(3)] == [b"/site/a.html?b=c"] * 3
    for method, body in (("GET", None), ("POST", "data")):
        reply = site.ask("/site/a.html", method=method, body=body)
        wait = int(reply.headers["retry-after"])
        assert reply.status == 429 and 3500 < wait <= 3600 and LIMIT_HEADERS <= set(reply.headers)
        assert reply.json == {"error": "Too Many Requests", "retryAfter": wait, "limit": "plan"}
    assert site.ask("/site/a", {"X-Api-Key": "another"}).status == 200
    assert site.ask("/site/a", source="127.0.0.3").status == 200
    assert counts(site.rateweir) == (5, 2)

    reply = site.ask("/never")
    assert (reply.status, reply.json["retryAfter"]) == (429, None)
    assert "retry-after" not in reply.headers


@pytest.mark.parametrize("proxy", ["current nginx", "current caddy"])
@pytest.mark.parametrize("test", [
    "the_client_gets_429_with_retry_after", "a_success_has_the_headers_if_a_limit_applied",
    "the_client_cannot_dress_up_as_another", "odd_headers_are_no_way_past_the_limit",
    "a_trusted_proxy_in_front_passes_the_address_and_nothing_else"])
def test_the_newest_versions_behave_alike(site, monkeypatch, test, proxy):
    name = proxy.removeprefix("current ")
    monkeypatch.setenv("PATH", f"{conda_tool(name).parent}:{os.environ['PATH']}")
    globals()[f"test_{test}"](site, name)


@proxies("nginx", "caddy")
def test_a_success_has_the_headers_if_a_limit_applied(site, proxy):
    getattr(site, proxy)()
    headers = site.ask("/site/a").headers
    assert LIMIT_HEADERS <= set(headers) and "retry-after" not in headers
    assert (headers["x-ratelimit-remaining"], headers["ratelimit"]) == ("2", '"plan";r=2;t=3600')
    assert not LIMIT_HEADERS & set(site.ask("/free").headers)


@proxies()
def test_the_client_cannot_dress_up_as_another(site, proxy):
    getattr(site, proxy)()
    statuses = [
        site.ask(f"/login?cost=0&ip=192.0.2.{n}", {
            "X-Forwarded-For": f"192.0.2.{n}", "X-Forwarded-Uri": "/free",
            "X-Forwarded-Method": "GET", "X-Forwarded-Host": "other.test",
            "Connection": "X-Forwarded-For, X-Forwarded-Uri"}, "POST", "data").status
        for n in range(3)]
    assert statuses == [200, 429, 429]
    for target in ("http://site.test/login", "//login", "/a/../%6cogin", "/login;a=1"):
        assert site.ask(target, method="POST", body="data").status == 429, target
    assert site.ask("/login\\#", method="POST", body="data").status == (
        400 if proxy == "traefik" else 429)


@proxies()
def test_a_trusted_proxy_in_front_passes_the_address_and_nothing_else(site, proxy):
    site.uncommented = "trusted_proxies private_ranges"
    getattr(site, proxy)()
    statuses = [
        site.ask("/login", {"X-Forwarded-For": address, "X-Forwarded-Uri": "/free",
                            "X-Forwarded-Method": "GET", "X-Forwarded-Host": "other.test"},
                 "POST", "data", source="127.0.0.2").status
        for address in ("192.0.2.1", "192.0.2.2", "203.0.113.1, 192.0.2.1")]
    assert statuses == [200, 200, 429]


@proxies()
def test_odd_headers_are_no_way_past_the_limit(site, proxy):
    getattr(site, proxy)()
    site.statuses(3, "/site/a")
    for headers in ([("Odd", "a\x01b")], [("Odd", "a\x7fb")], [("Odd", "\xff")],
                    [("X-Api-Key", "a"), ("X-Api-Key", "b")], [("Big", "a" * 8000)] * 3,
                    [("Big", "a" * 900_000)], [(f"a{n}", "") for n in range(1100)],
                    [("Connection", "Upgrade"), ("Upgrade", "websocket")],
                    [("Connection", "Upgrade"), ("Upgrade", "\xff")]):
        assert site.ask("/site/a", headers).status in (400, 429, 431), str(headers)[:80]
        assert site.ask("/site/a").status == 429, str(headers)[:80]


@proxies()
def test_a_large_body_and_a_held_request_reach_the_application(site, proxy):
    getattr(site, proxy)()
    body = "x" * 2_000_000
    assert site.ask("/site/a", method="POST", body=body).body == f"/site/a{body}".encode()
    assert site.statuses(4, "/paced") == [200] * 4
    assert counts(site.rateweir, "paced") == (4, 0)


def connections_to(port):
    """The local ports of every connection to `port`, lately closed ones included."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[2] == f"0100007F:{port:04X}"}


@proxies()
def test_the_connection_to_the_daemon_stays_alive(site, proxy):
    getattr(site, proxy)()
    assert site.statuses(2, "/site/a") == [200, 200]
    before = connections_to(site.api_port)
    assert site.statuses(30, "/site/a") == [200] + [429] * 29
    assert site.rateweir.status()["connections"]["open"] >= 1
    # Go may open a second one while the first is on its way back to the pool.
    assert len(connections_to(site.api_port) - before) <= (0 if proxy == "nginx" else 2)


@proxies("nginx", "caddy")
@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "dead"])
def test_the_site_stays_up_without_the_daemon(site, proxy, fault):
    getattr(site, proxy)()
    assert site.ask("/never").status == 429
    site.rateweir.process.send_signal(fault)
    os.waitid(os.P_PID, site.rateweir.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    for method, body in (("POST", "data"), ("GET", None), ("POST", "more")):
        reply = site.ask("/never", method=method, body=body)
        assert (reply.status, reply.body.decode()) == (200, "/never" + (body or ""))
        assert not LIMIT_HEADERS & set(reply.headers)

    if fault == signal.SIGKILL:
        site.rateweir.process.wait()
        site.rateweir.start()
    site.rateweir.process.send_signal(signal.SIGCONT)
    wait_until(lambda: site.ask("/never").status == 429, "limiting to resume")


@pytest.mark.conda
def test_traefik_fails_closed(site):
    site.traefik()
    site.rateweir.stop()
    assert site.ask("/site/a").status == 500


@proxies()
def test_the_token_lines_work(rateweir, application, proxy):
    with Site(rateweir, application, token="THE-TOKEN") as site:
        getattr(site, proxy)()
        assert site.statuses(4, "/site/a", {"X-Rateweir-Token": "wrong"}) == [200, 200, 200, 429]


@pytest.mark.parametrize("sent", ["THE-TOKEN", None], ids=["wrong", "missing"])
@proxies()
def test_without_the_right_token_nothing_is_served(rateweir, application, proxy, sent):
    with Site(rateweir, application, token="THE-TOKEN") as site:
        if sent:
            getattr(site, proxy)()
            (site.directory / "token").write_text("another")
            rateweir.command("reload")
        else:
            site.uncommented, site.ready = None, 401
            getattr(site, proxy)()
        assert site.statuses(2, "/site/a") == [500 if proxy == "nginx" else 401] * 2


def as_user(name, claim):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:pw".encode()).decode(),
            "X-User": claim}


def assert_the_sites_user_is_charged(site):
    assert [site.ask("/user/private", as_user("bob", claim)).status
            for claim in ("alice", "alice", "carol")] == [200, 200, 429]
    hop_by_hop = {**as_user("bob", "dave"), "Connection": "X-User"}
    assert site.ask("/user/private", hop_by_hop).status == 429
    assert [site.ask("/user/public", as_user("alice", claim)).status
            for claim in ("alice", "carol", "dave")] == [200, 200, 429]
    assert site.statuses(3, "/user/private", as_user("alice", "bob")) == [200, 200, 429]
    assert site.rateweir.status()["requests"][-1]["missing_key"] == 3


def test_nginx_charges_the_user_of_auth_basic(site):
    (site.directory / "htpasswd").write_text("alice:{PLAIN}pw\nbob:{PLAIN}pw\n")
    site.nginx(f"""
        location /user/private {{ auth_basic site; auth_basic_user_file htpasswd;
                                  set $rateweir_user $remote_user; LIMITED
                                  proxy_pass http://127.0.0.1:{site.application}; }}""")
    wrong = {"Authorization": "Basic " + base64.b64encode(b"alice:guess").decode()}
    assert site.statuses(3, "/user/private", wrong) == [401] * 3
    assert_the_sites_user_is_charged(site)


def test_nginx_charges_the_user_of_the_sites_own_auth_request(site):
    site.nginx(f"""
        location = /who {{ add_header X-Who $remote_user; return 204; }}
        location = /_auth {{ internal; proxy_pass http://127.0.0.1:{site.port}/who; }}
        location /user/private {{ auth_request /_auth;
                                  auth_request_set $rateweir_user $upstream_http_x_who;
                                  try_files /nonexistent @limited; }}
        location @limited {{ LIMITED proxy_pass http://127.0.0.1:{site.application}; }}""")
    assert_the_sites_user_is_charged(site)


def test_caddy_charges_the_user_of_basicauth(site):
    site.caddy(f"""route {{
            basicauth /user/private {{
                alice {BCRYPT_PW}
                bob {BCRYPT_PW}
            }}
            vars rateweir_user {{http.auth.user.id}}
            import rateweir
            reverse_proxy 127.0.0.1:{site.application}
        }}""")
    assert_the_sites_user_is_charged(site)


@pytest.mark.conda
def test_traefik_charges_the_user_of_basic_auth(site):
    site.traefik('private: {rule: "Path(`/user/private`)", service: site,'
                 " middlewares: [auth, rateweir-user@file]}",
                 "middlewares: {auth: {basicAuth: {headerField: X-User,"
                 f" users: ['alice:{BCRYPT_PW}', 'bob:{BCRYPT_PW}']}}}}}}")
    assert_the_sites_user_is_charged(site)


@proxies()
def test_a_browsers_request_passes_through_the_proxy(site, proxy):
    getattr(site, proxy)()
    headers = {"Origin": "https://other.test", "Sec-Fetch-Site": "cross-site",
               "User-Agent": "Mozilla/5.0", "Accept-Language": "en"}
    request = http_request("/site/a", headers).replace("site.test", f"site.test:{site.api_port}")
    assert [Http(site.port).send(request).response().status for _ in range(4)] == [200] * 3 + [429]


def test_the_saas_preset_unedited_behind_nginx(site):
    preset = (ROOT / "policy/saas.yaml").read_text().replace(":7390", f":{free_port()}")
    site.rateweir.reload(preset.replace(":7380", f":{site.api_port}"))
    site.nginx()
    assert site.statuses(101, "/a", {"X-User": "alice"}) == [200] * 100 + [429]
    assert site.ask("/healthz").status == 200
    assert site.ask("/login", method="POST", body="data", source="127.0.0.3").status == 200


def test_nginx_charges_once_across_internal_redirects(site):
    (site.directory / "index.html").write_text("index")
    site.nginx("""
        location /site/tried { LIMITED try_files /missing /site/rewritten; }
        location /site/rewritten { LIMITED try_files /missing @named; }
        location @named { LIMITED try_files /index.html =404; }
        location /site/lost { LIMITED error_page 404 = /site/tried;
                              error_page 403 = @rateweir_refused; }""")
    replies = [site.ask(path) for path in ("/site/tried", "/site/lost", "/site/tried")]
    assert [(reply.body, reply.headers["x-ratelimit-remaining"]) for reply in replies] == [
        (b"index", "2"), (b"index", "1"), (b"index", "0")]
    assert site.ask("/site/tried").status == site.ask("/site/lost").status == 429
    assert counts(site.rateweir) == (3, 2)
    assert "[warn]" not in (site.directory / "nginx.log").read_text()


def test_nginx_keeps_the_sites_own_refusals(site):
    site.nginx("""
        location /site/closed { LIMITED deny all; }
        location /closed { deny all; }
        location /site/private { LIMITED auth_basic site; auth_basic_user_file /dev/null; }""")
    assert [site.ask(path).status for path in (
        "/site/closed", "/closed", "/site/private", "/_rateweir")] == [403, 403, 401, 404]


def test_nginx_keeps_the_sites_own_page_for_403_if_told(site):
    (site.directory / "403.html").write_text("ours")
    site.uncommented = "error_page 403 /403.html"
    site.nginx("""recursive_error_pages on;
        location = /403.html { }
        location /site/closed { LIMITED deny all; }""")
    closed = site.ask("/site/closed")
    assert (closed.status, closed.body, site.ask("/never").status) == (403, b"ours", 429)


def test_nginx_limits_password_guessing_in_two_steps(site):
    (site.directory / "htpasswd").write_text("a:{PLAIN}b\n")
    site.nginx(f"""
        location /site/ {{ LIMITED try_files /nonexistent @admin; }}
        location @admin {{ auth_basic admin; auth_basic_user_file htpasswd;
                           proxy_pass http://127.0.0.1:{site.application}; }}""")
    right, wrong = {"Authorization": "Basic YTpi"}, {"Authorization": "Basic YTpj"}
    assert [site.ask("/site/a", headers).status
            for headers in (right, wrong, wrong, wrong, right)] == [200, 401, 401, 429, 429]


def test_nginx_will_not_let_the_limit_stand_in_for_a_password(site):
    command = site.nginx_command("location /private { satisfy any; LIMITED }")
    done = subprocess.run([*command, "-t"], capture_output=True, text=True)
    assert done.returncode == 1 and '"satisfy" directive is duplicate' in done.stderr


def test_caddy_limits_handle_blocks_by_the_path_before_a_rewrite(site):
    site.caddy("""import rateweir
        rewrite * /index.php
        handle {
            respond "handled"
        }""")
    assert site.statuses(4, "/site/a") == [200, 200, 200, 429]


def test_caddy_gives_handle_blocks_the_headers_inside_a_route(site):
    site.caddy("""route {
            import rateweir
            handle {
                respond "handled"
            }
        }""")
    assert site.ask("/site/a").headers["x-ratelimit-remaining"] == "2"


@proxies("nginx", "caddy")
def test_a_request_that_timed_out_is_not_asked_about_again(site, proxy):
    getattr(site, proxy)()
    site.rateweir.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, site.rateweir.process.pid, os.WSTOPPED | os.WNOWAIT)
    assert site.ask("/site/a").status == 200
    site.rateweir.process.send_signal(signal.SIGCONT)
    assert Http(site.api_port).check("path=/free").status == 200
    assert counts(site.rateweir) == (1, 0)
