"""The admin listener: metrics, health, who may read them, and what ships for them in contrib/."""

import base64
import contextlib
import json
import re
import subprocess
from urllib.parse import urlencode

import pytest

from harness import ROOT, free_port, running, wait_until
from peers import await_port
from redises import Redises
from traffic import udp_frame
from watching import PACKET_RULES, RULES, Watched
from wire import Http

ALERTS = ROOT / "contrib/prometheus/alerts.yaml"
GRAFANA = ROOT / "contrib/grafana/dashboard.json"
PATHS = ["/", "/metrics", "/dashboard.json", "/dashboard.js", "/chart.js"]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, timeout=60, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_decisions_are_counted_by_limit_and_tier(rateweir):
    daemon = Watched(rateweir)
    daemon.ask(7, user="alice")
    daemon.ask(4, user="bob")
    daemon.ask(3, path="/trial", ip="192.0.2.1")
    daemon.ask(2, ip="198.18.0.7")
    daemon.ask(1, user="bob", cost=0)
    rateweir.command("explain", "user=bob")
    rateweir.command("ban", "203.0.113.0/24")

    assert daemon.metrics().items() >= {
        'tier_allowed_total{limit="plan",tier="premium"}': 5,
        'tier_denied_total{limit="plan",tier="premium"}': 2,
        'tier_allowed_total{limit="plan",tier="free"}': 3,
        'tier_denied_total{limit="plan",tier="free"}': 1,
        'tier_would_deny_total{limit="trial",tier="anonymous"}': 2,
        'limit_denied_total{limit="plan"}': 3,
        'limit_would_deny_total{limit="trial"}': 2,
        "requests_allowed_total": 11, "requests_denied_total": 5, "requests_would_deny_total": 2,
        "requests_deny_listed_total": 2, "bans": 1, "store_problems": 0,
        "decision_duration_seconds_count": 17,
    }.items()
    promtool("check", "metrics", input=daemon.get("/metrics").body)


def test_counts_follow_names_through_a_reload(rateweir):
    daemon = Watched(rateweir)
    daemon.ask(2, user="alice")
    daemon.ask(1, path="/trial")
    rateweir.reload(daemon.policy(RULES.replace("{alice", "{zoe: gold, alice").replace(
        "{free", "{gold: 9/h, free").replace("name: trial", "name: renamed")))
    daemon.ask(1, user="alice")

    assert daemon.metrics()['tier_allowed_total{limit="plan",tier="premium"}'] == 3
    assert not [name for name in daemon.metrics() if "trial" in name]


def test_clients_add_no_series(rateweir):
    daemon = Watched(rateweir)
    daemon.ask(1, user="first")
    before = daemon.metrics().keys()
    for number in range(100):
        daemon.ask(4, user=f'"\n{number}', ip=f"192.0.2.{number}")
    assert daemon.metrics().keys() == before


def test_packets_are_counted_by_rule_and_reason(filtering, network, traffic):
    daemon = Watched(filtering, PACKET_RULES, network.server)
    frame = udp_frame("192.0.2.1")
    traffic.send(frame, 25)
    traffic.send(udp_frame("192.0.2.1", 123), 14)
    traffic.send(udp_frame("198.18.0.1"), 3)
    expected = {
        'packets_passed_total{rule="dns"}': 10,
        'packets_passed_bytes_total{rule="dns"}': 10 * len(frame),
        'packets_dropped_total{rule="dns",dry_run="false",reason="per_source"}': 15,
        'packets_dropped_total{rule="dns",dry_run="false",reason="total"}': 0,
        'packets_dropped_total{rule="ntp",dry_run="true",reason="per_source"}': 4,
        'packets_dropped_total{rule="(deny)",dry_run="false",reason="action"}': 3,
        'interface_attached{interface="in0"}': 1,
        'interface_info{interface="in0",mode="native"}': 1,
        "table_evictions_total": 0,
    }
    wait_until(lambda: daemon.metrics().items() >= expected.items(), expected)
    promtool("check", "metrics", input=daemon.get("/metrics").body)

    def history(series):
        return sum(daemon.get("/dashboard.json").json["history"]["packets"][series])
    wait_until(lambda: (history("refused"), history("would_refuse")) == (18, 4), "the history")

    assert daemon.get("/healthz").json == {"status": "ok", "problems": []}
    filtering.command("detach")
    health = daemon.get("/healthz")
    assert (health.status, health.json["problems"]) == (503, ["in0 is not filtered"])
    assert daemon.metrics()['interface_attached{interface="in0"}'] == 0


def test_an_odd_name_stays_within_its_label(filtering, network):
    daemon = Watched(filtering, r"""interfaces: ['a"b\c']""", network.server)
    assert daemon.metrics()[r'interface_attached{interface="a\"b\\c"}'] == 0
    promtool("check", "metrics", input=daemon.get("/metrics").body)


def test_a_damaged_state_file_is_a_degraded_health(rateweir):
    daemon = Watched(rateweir)
    daemon.ask(1, user="bob")
    rateweir.stop()
    for path in rateweir.state_dir.iterdir():
        path.write_bytes(b"not a database" * 100)
    rateweir.start()
    health = daemon.get("/healthz")
    assert (health.status, health.json["status"]) == (200, "degraded")
    assert daemon.metrics()["store_problems"] > 0


def test_a_shared_store_and_its_outage(rateweir):
    with Redises(rateweir.directory) as redises:
        server = redises.one()
        daemon = Watched(rateweir, RULES + f"    store: {{redis: '{server.url}', timeout: 20s, "
                                           "on_error: deny}")
        wait_until(lambda: daemon.get("/healthz").json["status"] == "ok", "the store")
        daemon.ask(5, user="bob")
        assert daemon.metrics().items() >= {
            'tier_denied_total{limit="plan",tier="free"}': 2, 'store_info{kind="redis"}': 1,
            "store_degraded": 0, "store_fallbacks_total": 0}.items()

    wait_until(lambda: daemon.metrics()["store_degraded"], "the outage", 60)
    daemon.ask(1, user="carol")
    top, health = rateweir.json("top"), daemon.get("/healthz")
    assert (health.status, health.json["problems"]) == (
        503, ["refusing requests for lack of Redis"])
    assert daemon.metrics()["store_fallbacks_total"] == 1
    assert [(row["name"], row["reason"]) for row in top["offenders"]] == [
        ("user=bob", "limit"), ("user=carol", "on_error")]
    assert [row["name"] for row in top["violations"]] == ["user=bob"]


@pytest.mark.parametrize("on_error, more", [
    ("local", ""), ("allow", ""), ("deny", "dry_run: true")])
def test_an_outage_that_refuses_nobody_is_a_degraded_health(rateweir, on_error, more):
    daemon = Watched(rateweir, f"store: {{redis: 'redis://127.0.0.1:{free_port()}', "
                               f"on_error: {on_error}}}\n{more}")
    wait_until(lambda: daemon.metrics()["store_degraded"], "the outage")
    health = daemon.get("/healthz")
    assert (health.status, health.json["problems"]) == (200, ["deciding without Redis"])


def test_a_caller_with_a_wrong_token_is_a_degraded_health(rateweir):
    (rateweir.directory / "token").write_text("sesame")
    daemon = Watched(rateweir, token_file="token")
    assert daemon.get("/healthz").json["status"] == "ok"
    assert Http(daemon.http).ask("/v1/auth/nginx", {"X-Rateweir-Token": "barley"}).status == 401
    health = daemon.get("/healthz")
    assert (health.status, health.json) == (
        200, {"status": "degraded", "problems": ["a caller has a wrong token, or none"]})
    assert "wrong or missing token: 1," in rateweir.command("status").stdout


def test_only_direct_hosts_and_reading_are_served(rateweir):
    daemon = Watched(rateweir)
    for host in "localhost", "LocalHost:7390", "127.0.0.1:8000", "[::1]:7390":
        assert daemon.get("/", host).status == 200
    for path in *PATHS, "/healthz":
        for host in "site.test", "localhost.site.test:7390", "127.0.0.1.site.test", "", "[":
            assert daemon.get(path, host).status == 403
        assert daemon.get(path, method="POST").status == 405
        assert daemon.get(path, method="HEAD").status == 200
    assert daemon.get("/v1/check").status == 404
    with daemon.connect(daemon.port) as http:
        assert http.send("GET /healthz HTTP/1.0\r\n\r\n").response().status == 200


def test_the_token_guards_all_but_health(rateweir):
    (rateweir.directory / "token").write_text("open:sesame\n")
    daemon = Watched(rateweir, token_file="token")

    def basic(pair):
        return "Basic " + base64.b64encode(pair.encode()).decode()
    for path in PATHS:
        assert daemon.get(path).headers["www-authenticate"].startswith("Basic")
        for wrong in "Bearer open", "Basic", "Basic !", basic("me:"), basic("open:sesame"):
            assert daemon.get(path, Authorization=wrong).status == 401
        for right in "Bearer open:sesame", basic("me:open:sesame"):
            assert daemon.get(path, "site.test", Authorization=right).status == 200
    assert daemon.get("/healthz").status == 200


def test_prometheus_scrapes_and_runs_every_query_in_contrib(rateweir):
    daemon, port = Watched(rateweir), free_port()
    daemon.ask(5, user="bob")
    config = rateweir.directory / "prometheus.json"
    config.write_text(json.dumps({
        "global": {"scrape_interval": "1s"}, "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "rateweir",
                            "static_configs": [{"targets": [f"127.0.0.1:{daemon.port}"]}]}]}))

    def query(expression):
        with contextlib.closing(Http(port)) as http:
            reply = http.send(f"GET /api/v1/query?{urlencode({'query': expression})} HTTP/1.0"
                              "\r\n\r\n").reader.read().split(b"\r\n\r\n", 1)[1]
        return json.loads(reply) if reply.startswith(b"{") else {}

    with running(["prometheus", f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}",
                  f"--storage.tsdb.path={rateweir.directory}/tsdb"], stderr=subprocess.DEVNULL):
        await_port(port)
        [series] = wait_until(lambda: query("rateweir_tier_denied_total").get("data", {})
                              .get("result"), "a scrape", 90)
        assert (series["metric"]["tier"], series["value"][1]) == ("free", "2")
        for panel in json.loads(GRAFANA.read_text())["panels"]:
            for target in panel["targets"]:
                expression = target["expr"].replace("$__rate_interval", "1m")
                assert query(expression.replace("$instance", ".*"))["status"] == "success"


def test_contrib_and_the_manual_name_the_real_metrics(rateweir):
    metrics = Watched(rateweir).get("/metrics").body.decode()
    contrib = ALERTS.read_text() + GRAFANA.read_text()
    names = set(re.findall(r"# TYPE rateweir_(\w+)", metrics))
    used = set(re.findall(r"rateweir_(\w+?)(?:_bucket)?\b", contrib))
    table = (ROOT / "docs/monitoring.md").read_text().split("| Metric |")[1].split("\n\n")[0]
    assert used <= names
    assert names == {name for row in table.splitlines()[1:]
                     for name in re.findall(r"`(\w+)`", row.split("|")[1])}


@pytest.mark.parametrize("alert, series, bad, good", [
    ("Down", 'up{job="rateweir"}', "0x30", "1x30"),
    ("InterfaceNotFiltered", "rateweir_interface_attached", "0x30", "1x30"),
    ("UnderAttack", "rateweir_attack_running", "1x30", "0x30"),
    ("UnderAttack", "rateweir_attacks_total", "0x24 1x5", "1x30"),
    ("AttackHookFailed", "rateweir_attack_hook_failures_total", "0x20 1x9", "1x30"),
    ("PacketFlood", 'rateweir_packets_dropped_total{dry_run="false"}', "0+900000x30", "0+9000x30"),
    ("SharedLimitReached", 'rateweir_packets_dropped_total{dry_run="false",reason="total"}',
     "0+9x30", "9x30"),
    ("SourceTableTooSmall", "rateweir_table_costly_evictions_total", "0+600x30", "0+6x30"),
    ("ManyRequestsRefused", "rateweir_limit_denied_total", "0+900x30", "0+300x30"),
    ("KeysEvicted", "rateweir_store_evictions_total", "0+1x30", "5x30"),
    ("StoreUnhealthy", "rateweir_store_degraded", "1x30", "0x30"),
    ("WrongToken", "rateweir_unauthorized_total", "0+9x30", "9x30"),
    ("SlowDecisions", 'rateweir_decision_duration_seconds_bucket{le="0.01"}', "0x30", "0+600x30"),
])
def test_an_alert_fires_only_when_it_should(tmp_path, alert, series, bad, good):
    steady = ["rateweir_limit_allowed_total",
              *(f'rateweir_decision_duration_seconds_bucket{{le="{le}"}}' for le in (1, "+Inf"))]
    firing = f'count(ALERTS{{alertname="Rateweir{alert}",alertstate="firing"}}) or vector(0)'
    cases = [{"interval": "1m",
              "input_series": [{"series": series, "values": values},
                               *({"series": name, "values": "0+600x30"} for name in steady)],
              "promql_expr_test": [{"expr": firing, "eval_time": "25m",
                                    "exp_samples": [{"labels": "{}", "value": count}]}]}
             for values, count in ((bad, 1), (good, 0))]
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.json")
