"""The Express middleware, installed from `npm pack` as a user would."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest

from certificates import Authority
from deciding import await_remaining
from harness import ROOT, free_port, running, wait_until
from nginx_site import frozen, hang_up
from peers import NODE_ENV, NODE_MODULES, await_port
from relay import LosesFirstCall
from wire import Http, counts, http_request, leaky, one_limit, open_connections, start


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "package.json").write_text("{}")
    npm = ["npm", "--offline", "--silent", "--no-audit", "--no-update-notifier"]
    archive = subprocess.check_output([*npm, "pack", ROOT / "contrib/express"], cwd=directory)
    subprocess.run([*npm, "install", f"./{archive.decode().strip()}"], cwd=directory, check=True)
    return directory


@pytest.fixture
def serve(project):
    """Runs a script that listens on $PORT, and returns a client of it."""
    with contextlib.ExitStack() as stack:
        def run(*arguments, **variables):
            port = free_port()
            stack.enter_context(running(["node", *arguments], cwd=project,
                                        env=dict(NODE_ENV, PORT=str(port), **variables)))
            await_port(port)
            return Http(port)
        yield run


def application(options, before="", after=""):
    return "--input-type=module", "-e", f"""
        import {{ rateweir }} from 'rateweir-express';
        import {{ createRequire }} from 'node:module';
        const app = createRequire(process.cwd() + '/')('express')();
        const errors = [];
        {before}
        app.use('/api', rateweir({{ onError: (error) => errors.push(error.message), {options} }}));
        {after}
        app.use((req, res) => res.json({{ errors, decision: res.locals.rateLimit }}));
        app.listen(process.env.PORT, '127.0.0.1');"""


def address(port):
    """With time enough for a loaded machine."""
    return f"address: '127.0.0.1:{port}', timeout: 15000"


def test_the_example_allows_ten_a_second_then_blocks_for_two(rateweir, project, serve):
    example, address = project / "node_modules/rateweir-express/example", f"127.0.0.1:{free_port()}"
    rateweir.start((example / "policy.yaml").read_text().replace("127.0.0.1:7380", address))
    client = serve(example / "app.js", RATEWEIR_ADDRESS=address)
    client.ask("/", {"X-User": "warm-up"})

    for who, name in (({"X-User": "alice"}, b"members"), ({}, b"visitors")):
        began = time.monotonic()
        client.send(http_request("/", who) * 12)
        replies = [client.response() for _ in range(12)]
        assert sorted(reply.status for reply in replies) == [200] * 10 + [429] * 2
        denied = next(reply for reply in replies if reply.status == 429)
        assert denied.body == b'{"error":"Too Many Requests","retryAfter":2,"limit":"%s"}' % name
        assert (denied.headers["retry-after"], denied.headers["x-ratelimit-limit"]) == ("2", "10")
        assert client.ask("/", {"X-User": "bob"}).status == 200
    assert Http(client.socket.getpeername()[1], source="127.0.0.2").ask("/").status == 200
    wait_until(lambda: client.ask("/").status == 200, "the block to end")
    assert time.monotonic() - began >= 2


def test_it_sets_the_headers_and_keeps_its_connection(rateweir, serve):
    port = start(rateweir, "http", """
        requests: [{name: plan, match: {method: GET, host: site.test, path: /api/a},
                    key: [user, org], limit: 20/h}]""")
    client = serve(*application(f"""{address(port)}, user: (req) => req.query.user,
                                    attributes: (req) => ({{ org: 7n, cost: req.query.cost }})"""))
    replies = [client.ask(target) for target in (
        "/api/a?user=a%26b", "http://site.test/API/a/?user=a%26b&cost=3", "/api/a?user=a")]
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["19", "16", "19"]
    assert replies[0].headers["ratelimit-policy"] == '"plan";q=20;w=3600'
    assert replies[0].json["decision"]["rule"] == "plan"
    assert "ratelimit" not in client.ask("/api/b").headers
    assert client.ask("/api/a?cost=21").json == {
        "error": "Too Many Requests", "retryAfter": None, "limit": "plan"}
    assert open_connections(rateweir) == 1


@pytest.mark.parametrize("first", ["next()", "req.socket.once('close', () => next())"])
def test_a_denied_client_cannot_hide_its_address_by_hanging_up(rateweir, serve, first):
    port = start(rateweir, "http", "deny: 127.0.0.2")
    client = serve(*application(
        address(port), f"""app.get('/pid', (req, res) => res.json(process.pid));
                           app.post('/api', (req, res, next) => {first});""",
        "app.post('/api', (req, res) => res.json(errors.push('served')));"))
    with frozen(client.ask("/pid").json):
        hang_up(Http(client.socket.getpeername()[1], "127.0.0.2").send(
            http_request("/api", method="POST", body="")))
    assert [client.ask("/api").json["errors"] for _ in range(5)] == [[]] * 5


def test_each_path_that_nodes_parsers_find_in_a_target_is_charged(rateweir):
    rateweir.start("requests: [{name: plan, key: [path], limit: 1/h}]")
    chance = random.Random(5)
    pieces = ["/", "/", "/", "\\", "a", "b", "..", ".", "%2e", "%2F", "%5C", ";", "#", "?"]
    targets = ["/" + "".join(chance.choices(pieces, k=chance.randint(2, 9))) for _ in range(200)]
    script = """
        const parsers = [(target) => new URL(target, 'http://h'),
                         (target) => new URL('http://h' + target), require('node:url').parse];
        const paths = (target) => parsers.flatMap((parse) => {
          try { return parse(target).pathname ?? []; } catch { return []; } });
        console.log(JSON.stringify(JSON.parse(process.argv[1]).map(paths)));"""
    found = json.loads(subprocess.check_output(
        ["node", "--no-deprecation", "-e", script, json.dumps(targets)]))
    assert sum(map(len, found)) > 500
    for target, paths in zip(targets, found):
        keys = {limit["key"] for limit in rateweir.json("explain", f"path={target}")["requests"]}
        assert {"path=" + (unquote(path).rstrip("/") or "/") for path in paths} <= keys, target


def test_a_unix_socket_and_a_token(rateweir, serve):
    (rateweir.directory / "token").write_text("s3cret\n")
    rateweir.start("listen: {http: 'unix:http.sock', token_file: token}\n" + one_limit("1/h"))
    options = f"address: 'unix:{rateweir.directory}/http.sock', timeout: 15000"
    client = serve(*application(options + ", token: 's3cret\\n'"))
    assert [client.ask("/api").status for _ in range(2)] == [200, 429]
    refused = serve(*application(options)).ask("/api")
    assert refused.status == 500 and b"token" in refused.body


def test_tls_trusts_only_the_given_authority(rateweir, serve):
    port, authority = free_port(), Authority(rateweir.directory)
    listen = {"http": f"tls:127.0.0.1:{port}", "tls": authority.issue("server")}
    rateweir.start(f"listen: {json.dumps(listen)}\n{one_limit('0/h')}")
    trusting = serve(*application(f"{address(port)}, tls: {{ ca: read('{authority.cert}') }}",
                                  "import { readFileSync as read } from 'node:fs';"))
    assert trusting.ask("/api").status == 429
    wary = serve(*application(f"address: 'tls:{port}', timeout: 500"))
    wait_until(lambda: "certificate" in wary.ask("/api").json["errors"][-1], "the cause")


def test_no_target_reaches_a_handler_past_its_limit(rateweir, serve):
    port = start(rateweir, "http", """
        requests: [{name: plan, match: {method: GET, path: [/api/login, /api/f/*]}, limit: 0/h}]""")
    client = serve(*application(address(port)))
    for target in ("/api/login\\#", "/api\\login#", "/api/f/..%2Fa", "/api/f/%2e%2e"):
        assert client.ask(target).status == 429, target
    assert client.ask("/api/login", method="HEAD").status == 429


@pytest.mark.parametrize("fault, words", [
    (signal.SIGSTOP, "within 300 ms"), (signal.SIGKILL, "ECONN")])
def test_it_fails_open_unless_told_otherwise(rateweir, serve, fault, words):
    port = start(rateweir, "http", one_limit("0/h"))
    options = f"address: 'http://127.0.0.1:{port}', timeout: 300"
    lenient = serve(*application(options))
    strict = serve(*application(options + ", failOpen: false"))
    rateweir.process.send_signal(fault)
    os.waitid(os.P_PID, rateweir.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    reply = lenient.ask("/api")
    assert reply.status == 200 and words in reply.json["errors"][0]
    assert strict.ask("/api").status == 503


def test_a_busy_application_still_hears_the_answer(rateweir, serve):
    port = start(rateweir, "http", one_limit("0/h"))
    client = serve(*application(f"address: '{port}', timeout: 700", """
        app.use('/api/busy', (req, res, next) => {
            next();
            setImmediate(() => { for (const end = Date.now() + 1500; Date.now() < end;); });
        });"""))
    assert [client.ask(path).status for path in ("/api", "/api/busy")] == [429, 429]


def test_an_unreadable_request_does_not_fail_open(rateweir, serve):
    port = start(rateweir, "http", "requests: [{name: plan, limit: 0/h}]")
    client = serve(*application(address(port), "app.enable('trust proxy');"))
    assert client.ask("/api", {"X-Forwarded-For": "nonsense"}).status == 400


def test_a_leaky_buckets_delay_is_waited_out_beyond_the_timeout(rateweir, serve):
    port = start(rateweir, "http", leaky("1/2s", 5))
    client = serve(*application(f"address: '127.0.0.1:{port}', timeout: 1000"))
    began = time.monotonic()
    assert [client.ask("/api").json["errors"] for _ in range(2)] == [[], []]
    assert time.monotonic() - began >= 1.99


def test_calls_that_are_lost_with_their_connection_are_sent_again(rateweir, serve):
    with LosesFirstCall(start(rateweir, "http", one_limit("3/h")), marker=b"second") as relay:
        client = serve(*application(address(relay.port)))
        assert client.ask("/api/first").status == 200
        client.send(http_request("/api/second") * 4)
        assert [client.response().status for _ in range(4)] == [200, 200, 429, 429]
        assert relay.has_lost and counts(rateweir) == (3, 2)


def test_no_request_goes_unlimited_through_a_stop_and_a_start(rateweir, serve):
    client = serve(*application(address(start(rateweir, "http", one_limit("0/h")))))
    assert client.ask("/api").status == 429
    with ThreadPoolExecutor(1) as pool:
        restart, statuses = pool.submit(lambda: (rateweir.stop(), rateweir.start())), set()
        while not restart.done():
            client.send(http_request("/api") * 8)
            statuses |= {client.response().status for _ in range(8)}
    assert restart.result()[0] == 0 and statuses == {429}


def test_a_daemon_that_stays_away_keeps_only_the_first_requests_waiting(serve):
    client = serve(*application(f"address: '{free_port()}', timeout: 300"))
    errors = [client.ask("/api") for _ in range(4)][-1].json["errors"]
    assert len(errors) == 4 and errors[-1].startswith("connect ECONNREFUSED")


def test_its_types_accept_right_use_and_refuse_wrong(project):
    (project / "use.ts").write_text("""
        import express from 'express';
        import { rateweir, type Decision } from 'rateweir-express';
        express().use(rateweir({ user: (req) => req.get('X-User'), failOpen: false }));
        export const wait = (decision: Decision): number => decision.retry_after ?? 0;
        // @ts-expect-error
        rateweir({ timeout: '1s' });""")
    (project / "tsconfig.json").write_text(json.dumps({"files": ["use.ts"], "compilerOptions": {
        "strict": True, "noEmit": True, "esModuleInterop": True, "target": "es2022",
        "module": "commonjs", "skipLibCheck": True,
        "paths": {"express": [str(NODE_MODULES / "@types/express")]}}}))
    subprocess.run([NODE_MODULES / ".bin/tsc"], cwd=project, check=True)


SETTLED = """
    requests:
      - {name: login, match: {path: /api/login}, limit: 5/h, count: {status: [401]}}
      - {name: tokens, match: {path: /api/chat}, limit: 10000/h, cost: tokens}
      - {name: exports, match: {path: [/api/export, /api/chat]}, in_flight: 3, lease: 1h}
      - {name: day, match: {path: /api/chat}, limit: 3/day}
"""


def settling(rateweir, serve, options=""):
    """The query says what to answer, and what it cost."""
    port = start(rateweir, "http", SETTLED)
    settle = "settle: (req, res) => ({ tokens: res.locals.tokens })"
    return serve(*application(f"{address(port)}, {options} {settle}", after="""
        app.use((req, res, next) => {
            res.locals.tokens = req.query.tokens;
            res.status(Number(req.query.status ?? 200));
            if (!req.query.hang) next();
        });"""))


def test_only_failed_logins_count_and_parallel_guesses_get_no_more(rateweir, serve):
    client = settling(rateweir, serve)
    replies = [client.ask("/api/login") for _ in range(30)]
    assert {reply.status for reply in replies} == {200}
    assert "ticket" not in replies[0].json["decision"]
    client.send(http_request("/api/login?status=401") * 60)
    assert sorted(client.response().status for _ in range(60)) == [401] * 5 + [429] * 55


def test_the_real_cost_is_settled_and_near_limits_are_shown(rateweir, serve):
    client = settling(rateweir, serve)
    replies = [client.ask("/api/chat?tokens=6000") for _ in range(3)]
    assert [reply.status for reply in replies] == [200, 200, 429]
    assert replies[2].json["limit"] == "tokens" and replies[2].json["retryAfter"] > 3500
    assert '"tokens";r=3999' in replies[1].headers["ratelimit"]
    assert '"day";r=1' in replies[1].headers["ratelimit"]


def test_a_cost_that_is_no_number_is_reported_and_frees_the_slot(rateweir, serve):
    client = settling(rateweir, serve)
    assert client.ask("/api/chat?tokens=many").status == 200
    await_remaining(rateweir, "/api/export", "exports", 3)
    assert "tokens must be a whole number" in client.ask("/api").json["errors"][0]


def test_a_client_that_hangs_up_frees_its_slots_and_keeps_its_charges(rateweir, serve):
    client = settling(rateweir, serve)
    client.send(http_request("/api/login?hang=1") + http_request("/api/export?hang=1") * 3)
    await_remaining(rateweir, "/api/export", "exports", 0)
    client.close()
    await_remaining(rateweir, "/api/export", "exports", 3)
    await_remaining(rateweir, "/api/login", "login", 4)


def test_an_answer_that_comes_too_late_is_still_settled(rateweir, serve):
    client = settling(rateweir, serve, "timeout: 300,")
    rateweir.process.send_signal(signal.SIGSTOP)
    assert "within 300 ms" in client.ask("/api/chat?tokens=6000").json["errors"][0]
    rateweir.process.send_signal(signal.SIGCONT)
    await_remaining(rateweir, "/api/chat", "tokens", 4000)
    await_remaining(rateweir, "/api/export", "exports", 3)
