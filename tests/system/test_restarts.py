"""A restart serves nobody unlimited, fails no request and loses no usage."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import threading

import grpc
import pytest
import redis

from certificates import Authority, secured
from harness import BINARY, free_port, running, wait_until
from network import private_mount
from nginx_site import ModuleSite, frozen
from redises import Redis
from restarts import Service, Steady, is_running, launch, take_over, write_customers
from test_filter import A, policy as packet_policy
from test_haproxy import Site as HaproxySite
from test_proxies import Site, application  # noqa: F401
from wire import Http, Resp, http_request, leaky, one_limit, policy_with, resp_command, start

NO_PROXY = [("grpc.enable_http_proxy", 0)]
PLENTY = 10 ** 6
QUOTA = one_limit(f"{PLENTY}/month")


def used(port, user="a"):
    return PLENTY - Http(port).check(f"user={user}&cost=0").json["remaining"]


@contextlib.contextmanager
def slow_successor(rateweir):
    """A new daemon that is reading its policy until the block ends, and then gets `policy`."""
    path, policy = rateweir.policy, [rateweir.policy.read_text()]
    path.unlink()
    os.mkfifo(path)
    new = launch(rateweir, "--take-over")
    with open(path, "w") as pipe:
        yield new, policy
        pipe.write(policy[0])
    path.unlink()
    path.write_text(policy[0])


def test_an_over_quota_customer_gets_nothing_through_restarts_with_a_million_customers(
        rateweir, application):  # noqa: F811
    with contextlib.ExitStack() as stack:
        site, resp_port = stack.enter_context(Site(rateweir, application)), free_port()
        rateweir.stop()
        write_customers(rateweir.directory / "customers.csv", 10 ** 6)
        rateweir.write(policy_with("http", site.api_port, """
            attributes: {user: {header: X-Api-Key}}
            customers: {by: user, file: customers.csv}
            requests: [{name: plan, match: {path: /api}, key: [user], limit: {free: 2/month}}]
        """, resp=resp_port))
        service = stack.enter_context(Service(rateweir)).start()
        site.nginx()
        nginx, site.port = Http(site.port), free_port()
        site.caddy()
        caddy, resp, key = Http(site.port), Resp(resp_port), {"X-Api-Key": "customer-999999"}
        assert [nginx.ask("/api", key).status for _ in range(3)] == [200, 200, 429]

        def through_nginx(port=nginx.socket.getpeername()[1]):
            with contextlib.closing(Http(port)) as client:
                return client.ask("/api", key).status

        with (Steady(through_nginx) as first,
              Steady(lambda: caddy.ask("/api", key).status) as second,
              Steady(lambda: resp.ask("RW.CHECK user customer-999999 path /api")[0]) as third):
            service.restart()
            service.restart()
        assert [set(each.results) for each in (first, second, third)] == [{429}, {429}, {1}]
        assert service.heard == ["READY=1"] * 3


@pytest.mark.parametrize("proxy", [ModuleSite, HaproxySite])
def test_proxies_that_keep_one_connection_see_no_gap(rateweir, proxy):
    with proxy(rateweir) as site:
        client = Http(site.start("requests: [{name: plan, limit: 1/month}]").port)
        assert client.ask("/").status == 200
        with Steady(lambda: client.ask("/").status) as load:
            take_over(rateweir)
        assert set(load.results) == {429}


@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-log", "sliding-window"])
def test_every_request_counts_once_and_reaches_the_disk(rateweir, algorithm):
    resp_port = free_port()
    port = start(rateweir, "http", one_limit("50000/day", algorithm=algorithm), resp=resp_port)
    kept, resp = Http(port), Resp(resp_port)

    def afresh():
        with contextlib.closing(Http(port)) as client:
            return client.check("user=a").status

    with (Steady(lambda: kept.check("user=a").status) as first, Steady(afresh) as second,
          Steady(lambda: resp.ask("RW.CHECK user a")[0]) as third):
        for _ in range(3):
            take_over(rateweir)
    assert [set(each.results) for each in (first, second, third)] == [{200}, {200}, {0}]
    left = 50000 - sum(each.results.total() for each in (first, second, third))
    assert kept.check("user=a&cost=0").json["remaining"] == left
    rateweir.stop()
    rateweir.start()
    assert Http(port).check("user=a&cost=0").json["remaining"] == left
    assert "warning" not in rateweir.log() and "error" not in rateweir.log()


def test_connections_move_with_all_that_they_were_in_the_middle_of(rateweir):
    (rateweir.directory / "token").write_text("secret")
    path, resp_port = rateweir.directory / "http.sock", free_port()
    token = {"X-Rateweir-Token": "secret"}
    rateweir.start(policy_with("resp", resp_port, QUOTA, http=f"unix:{path}", token_file="token"))
    request, check = http_request("/v1/check?user=a", token), resp_command("RW.CHECK", "user", "a")
    half, queueing, stranger = Http(path).send(request[:20]), Resp(resp_port), Resp(resp_port)
    assert queueing.ask("HELLO 3 AUTH default secret")["proto"] == 3
    assert [queueing.ask("MULTI"), queueing.ask("RW.CHECK user a")] == ["+OK", "+QUEUED"]
    queueing.send(check[:9])
    # More than the kernel holds, so that replies are unsent and commands unparsed.
    unread = Resp(resp_port)
    assert unread.ask("AUTH secret") == "+OK"
    sender = threading.Thread(target=unread.send,
                              args=[resp_command("RW.CHECK", "user", "b") * 150000])
    sender.start()
    idle = [Http(path) for _ in range(600)]
    wait_until(lambda: rateweir.status()["decisions"]["allowed"] > 50000, "the pipeline")

    take_over(rateweir)
    assert half.send(request[20:]).response().json["remaining"] == PLENTY - 1
    assert queueing.send(check[9:]).reply() == "+QUEUED"
    assert [reply[2] for reply in queueing.ask("EXEC")] == [PLENTY - 2, PLENTY - 3]
    assert queueing.ask("HELLO")["proto"] == 3
    assert stranger.ask("PING").startswith("-NOAUTH")
    assert all(unread.reply()[2] == PLENTY - n for n in range(1, 150001))
    sender.join()
    assert all(each.ask("/v1/check?user=c", token).status == 200 for each in [*idle, Http(path)])


def test_a_held_request_gets_its_reply_and_its_connection_moves_afterwards(rateweir):
    port = start(rateweir, "http", leaky("1/s", 5), max_hold="4s")
    client = Http(port).send(http_request("/v1/auth") * 3)
    assert client.response().status == 200
    take_over(rateweir)
    assert [client.response().status, client.response().status] == [200, 200]
    assert client.check("user=b").status == 200


def test_connections_that_cannot_move_end_with_no_request_failed(rateweir):
    authority, ports = Authority(rateweir.directory), [free_port() for _ in range(4)]
    listen = {"http": [ports[0], f"tls:{ports[1]}"], "resp": f"tls:{ports[2]}", "grpc": ports[3],
              "tls": authority.issue("server")}
    rateweir.start(f"listen: {json.dumps(listen)}\n{one_limit('1/month')}")
    assert Http(ports[0]).check("user=a").status == 200
    context, https = authority.client(), []

    def over_https():
        if not https:
            https.append(secured(Http(ports[1]), context))
        response = https[0].check("user=a")
        if response.headers.get("connection") == "close":
            https.pop().close()
        return response.json["allowed"]

    chunked = Http(ports[0]).send("POST /v1/check HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                                  '5\r\n{"use\r\n3\r\nr":\r\n')
    with (redis.Redis("127.0.0.1", ports[2], ssl=True, ssl_ca_certs=authority.cert) as resp,
          grpc.insecure_channel(f"127.0.0.1:{ports[3]}", NO_PROXY) as channel,
          Steady(over_https) as first,
          Steady(lambda: resp.execute_command("RW.CHECK", "user", "a")[0]) as second,
          Steady(lambda: channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 20)) as third):
        old, rateweir.process = rateweir.process, launch(rateweir, "--take-over")
        wait_until(lambda: "handed over" in rateweir.log(), "the hand-over")
        last = chunked.send('4\r\n"a"}\r\n0\r\n\r\n').response()
        assert (last.json["allowed"], last.headers["connection"]) == (False, "close")
        chunked.close()
        assert old.wait(30) == 0
    assert [set(each.results) for each in (first, second, third)] == [{False}, {1}, {b"\x08\x01"}]


def test_what_happens_while_the_new_daemon_loads_is_taken_over(rateweir):
    (rateweir.directory / "api-token").write_text("secret")
    api_port, gone, added = free_port(), rateweir.directory / "gone.sock", free_port()
    rules = f"""
        requests:
          - {{name: plan, match: {{user: a}}, key: [user], limit: {PLENTY}/month}}
          - {{name: login, match: {{path: /login}}, limit: 1/h, ban: {{after: 1, for: 1h}}}}"""
    api = {"api": api_port, "api_token_file": "api-token"}
    port, old = start(rateweir, "http", rules, resp=f"unix:{gone}", **api), rateweir.process
    client, caller, dropped = Http(port), Http(api_port), Resp(gone)
    assert dropped.ask("PING") == "+PONG"
    with slow_successor(rateweir) as (rateweir.process, policy):
        policy[0] = policy_with("http", port, rules, resp=added, **api)
        assert all(client.check("user=a").json["allowed"] for _ in range(5))
        for _ in range(3):
            client.check("ip=192.0.2.9&path=/login")
        caller.send(http_request("/v1/bans/192.0.2.7", {"Authorization": "Bearer secret"}, "PUT",
                                 '{"for": "1h"}'))
        command = subprocess.Popen([BINARY, "ban", "192.0.2.8", "--for", "1h"], env=rateweir.env)
    assert (old.wait(30), command.wait(30), caller.response().status) == (0, 0, 200)
    assert dropped.is_closed() and not gone.exists() and Resp(added).ask("PING") == "+PONG"
    rateweir.stop()
    rateweir.start()
    assert used(port) == 5
    assert all(f"192.0.2.{last}" in rateweir.command("bans").stdout for last in (7, 8, 9))


def test_tickets_and_their_slots_are_taken_over(rateweir):
    port = start(rateweir, "http", "requests: [{name: slots, key: [user], in_flight: 2}]")
    client, old = Http(port), rateweir.process

    def settle(ticket):
        return client.ask("/v1/settle", method="POST", body=json.dumps({"ticket": ticket})).json

    first = client.check("user=a").json["ticket"]
    with slow_successor(rateweir) as (rateweir.process, _):
        assert settle(first) == {"settled": True}
        second, _ = (client.check("user=a").json["ticket"] for _ in range(2))
    assert old.wait(30) == 0
    assert settle(first) == {"settled": False} and client.check("user=a").status == 429
    assert settle(second) == {"settled": True} and client.check("user=a").status == 200


@pytest.mark.parametrize("fault", ["bad policy", "port in use", "killed"])
def test_the_old_daemon_goes_on_if_the_new_one_fails(rateweir, fault):
    path = rateweir.directory / "resp.sock"
    port = start(rateweir, "http", QUOTA, resp=f"unix:{path}")
    client = Http(port)
    with (socket.create_server(("127.0.0.1", 0)) as taken,
          Steady(lambda: client.check("user=a").status) as load):
        good = rateweir.policy.read_text()
        with slow_successor(rateweir) as (new, policy):
            load.await_more()
            policy[0] = "alow: []" if fault == "bad policy" else policy_with(
                "http", port, QUOTA, resp=f"unix:{path}", grpc=taken.getsockname()[1])
            if fault == "killed":
                new.kill()
                policy[0] = ""
        assert new.wait(30) != 0
        rateweir.reload(good)
    assert set(load.results) == {200} and "did not take over" in rateweir.log()
    assert Resp(path).ask("PING") == "+PONG"
    wait_until(lambda: rateweir.status()["store"]["saved"], "the usage to be saved")
    assert rateweir.status()["store"]["problems"] == []
    assert not list(rateweir.state_dir.glob("*.replaced-*"))
    rateweir.stop(signal.SIGKILL)
    rateweir.start()
    assert used(port) == load.results[200]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_new_daemon_starts_whatever_becomes_of_the_old_one(rateweir, number):
    port, old = start(rateweir, "http", QUOTA), rateweir.process
    Http(port).check("user=a")
    with slow_successor(rateweir) as (rateweir.process, _):
        Http(port).check("user=a")
        old.send_signal(number)
    old.wait(30)
    assert used(port) == (2 if number == signal.SIGTERM else 1)
    rateweir.status()


def charge_many(port):
    client = Resp(port).send(b"".join(resp_command("RW.CHECK", "user", n) for n in range(10000)))
    assert all(client.reply()[0] == 0 for _ in range(10000))


def test_usage_that_could_not_be_saved_is_taken_over(rateweir):
    with private_mount("tmpfs", "size=64k") as disk:
        rateweir.env["RATEWEIR_STATE_DIR"], resp_port = disk, free_port()
        port = start(rateweir, "http", QUOTA, resp=resp_port)
        charge_many(resp_port)
        wait_until(lambda: rateweir.status()["store"]["problems"], "saving to fail")
        take_over(rateweir)
        assert [used(port, n) for n in (0, 5000, 9999)] == [1, 1, 1]


def test_the_new_daemon_ends_if_the_old_one_cannot_send_its_usage(rateweir):
    rateweir.prefix = ["prlimit", "--fsize=65536", "env", "--ignore-signal=XFSZ"]
    resp_port = free_port()
    port = start(rateweir, "http", QUOTA, resp=resp_port)
    rateweir.prefix, client = [], Http(port)
    with slow_successor(rateweir) as (new, _):
        charge_many(resp_port)
    assert new.wait(30) == 1 and "has not given way" in rateweir.log()
    assert client.check("user=1").json["remaining"] == PLENTY - 2 and used(port, 1) == 2
    rateweir.status()


def test_what_redis_has_yet_to_hear_is_taken_over_once(rateweir):
    server = Redis(rateweir.directory)
    port = start(rateweir, "http", f"store: {{redis: '{server.url}', timeout: 5s}}\n{QUOTA}")
    assert all(Http(port).check("user=a").json["allowed"] for _ in range(7))
    take_over(rateweir)
    assert rateweir.status()["store"]["owed_keys"] == 1
    assert not (rateweir.state_dir / "backlog").exists()
    try:
        server.start()
        wait_until(lambda: not (store := rateweir.status()["store"])["degraded"]
                   and store["owed_keys"] == 0, "Redis")
        client = Http(port)
        with Steady(lambda: client.check("user=a").status) as load:
            take_over(rateweir)
        assert set(load.results) == {200} and used(port) == 7 + load.results[200]
    finally:
        server.kill()


def test_tickets_are_taken_over_while_redis_is_away(rateweir):
    server = Redis(rateweir.directory)

    def settle(ticket):
        return client.ask("/v1/settle", method="POST", body=json.dumps({"ticket": ticket})).json

    def await_degraded(wanted):
        wait_until(lambda: rateweir.status()["store"]["degraded"] == wanted, "Redis")

    try:
        server.start()
        client = Http(start(rateweir, "http", f"""
            store: {{redis: '{server.url}', timeout: 1s}}
            requests: [{{name: slots, key: [user], in_flight: 4}}]"""))
        tickets = [client.check("user=a").json["ticket"] for _ in range(3)]
        with frozen(server.process.pid):
            client.check("user=b")
            await_degraded(True)
            assert settle(tickets[0]) == {"settled": True}
            take_over(rateweir)
            assert [settle(each) for each in tickets[:2]] == [{"settled": False}, {"settled": True}]
        await_degraded(False)
        wait_until(lambda: client.check("user=a&cost=0").json["remaining"] == 3, "two free slots")
    finally:
        server.kill()


def test_an_idle_tls_connection_to_the_api_is_closed_rather_than_refused(rateweir):
    (rateweir.directory / "api-token").write_text("secret")
    authority, port = Authority(rateweir.directory), free_port()
    listen = {"api": f"tls:{port}", "api_token_file": "api-token", "tls": authority.issue("server")}
    old = rateweir.start(f"listen: {json.dumps(listen)}").process
    ban = "/v1/bans/192.0.2.7", {"Authorization": "Bearer secret"}, "PUT", '{"for": "1h"}'
    caller = secured(Http(port), authority.client())
    assert caller.ask(*ban).status == 200
    with slow_successor(rateweir) as (rateweir.process, _):
        assert caller.is_closed()
        caller.close()
        caller = Http(port)
    assert secured(caller, authority.client()).ask(*ban).status == 200 and old.wait(30) == 0


def test_the_filter_and_a_trial_go_on(filtering, traffic):
    filtering.start(packet_policy())
    assert traffic.passes(A, 25) == 10
    filtering.command("ban", "192.0.2.77", "--for", "1h")
    filtering.reload(packet_policy(more="deny: 192.0.2.78"), "--revert-after", "1h")
    with slow_successor(filtering) as (new, unread):
        new.kill()
        unread[0] = ""
    new.wait()
    filtering.write(packet_policy(more="deny: 192.0.2.78"))
    take_over(filtering)
    assert [traffic.passes(source, 1) for source in (A, "192.0.2.77", "192.0.2.78")] == [0, 0, 0]
    assert filtering.status()["reverts_in"] > 3000 and "error" not in filtering.log()
    filtering.command("unban", "192.0.2.77")
    assert traffic.passes("192.0.2.77", 1) == 1


def test_only_the_daemons_own_user_can_take_over(rateweir):
    rateweir.start("{}")
    os.chmod(rateweir.directory, 0o755)
    rateweir.binary = shutil.copy(BINARY, rateweir.directory)
    member = ["setpriv", "--reuid=54321", "--regid=0", "--clear-groups"]
    refused = rateweir.command("run", "--take-over", rateweir.policy, prefix=member, check=False)
    assert refused.returncode == 1 and "runs as another user" in refused.stderr
    rateweir.command("reload")


def test_the_supervisor_stands_for_its_daemon(rateweir):
    rateweir.write("{}")
    with Service(rateweir).start() as service:
        service.main.send_signal(signal.SIGHUP)
        assert service.manager.recv(4096).startswith(b"READY=1") and "reloaded" in rateweir.log()

        # Only the service manager's SIGTERM is a restart.
        subprocess.run(["sh", "-c", f"kill {service.main.pid}"], check=True)
        assert service.main.wait(30) == 0 and not is_running(service.daemon)
        assert service.manager.recv(4096).startswith(b"STOPPING=1")

        os.kill(service.start().daemon, signal.SIGKILL)
        assert service.main.wait(30) == -signal.SIGKILL
        service.start().main.kill()
        wait_until(lambda: not is_running(service.daemon), "the daemon's end")
        assert service.start().stop() == 0 and not is_running(service.daemon)
    with running([BINARY, "run", "--service", "absent.yaml"], env=rateweir.env) as main:
        assert main.wait(30) == 1
