"""What a daemon in a container needs: --watch, --json, no home, and probes."""

import hashlib
import json
import os
import shutil
import signal
import time
from datetime import datetime

import pytest

from certificates import Authority, secured
from harness import BINARY, free_port, running, wait_until
from redises import Redis
from wire import Http, one_limit, policy_with


class ConfigMap:
    """A directory as the kubelet keeps it: each file a link through ..data, which is swapped."""

    def __init__(self, directory):
        self.directory, self.files, self.version = directory, {}, 0

    def update(self, files):
        self.files.update(files)
        self.version += 1
        (self.directory / f"..{self.version}").mkdir()
        for name, content in self.files.items():
            (self.directory / f"..{self.version}" / name).write_text(content)
        (self.directory / "..data_tmp").symlink_to(f"..{self.version}")
        (self.directory / "..data_tmp").rename(self.directory / "..data")
        for name in self.files:
            if not (self.directory / name).is_symlink():
                (self.directory / name).symlink_to(f"..data/{name}")
        shutil.rmtree(self.directory / f"..{self.version - 1}", ignore_errors=True)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def metric(port, name):
    lines = Http(port).ask("/metrics", {"Host": "localhost"}).body.decode().splitlines()
    return next(line for line in lines if line.startswith(f"rateweir_{name}")).split(name)[1]


def test_watch_follows_a_config_map_and_reports_a_refusal(rateweir):
    port, admin, volume = free_port(), free_port(), ConfigMap(rateweir.directory)
    first, second = (policy_with("http", port, one_limit(limit), admin=admin)
                     for limit in ("3/h", "7/h"))
    volume.update({"policy.yaml": first})
    rateweir.start(None, "--watch")
    assert rateweir.status()["digest"] == sha256(first)

    volume.update({"policy.yaml": second + "\ndeny: {file: absent.txt}"})
    wait_until(lambda: rateweir.status()["reloads"]["refused"], "the refusal")
    reloads = rateweir.status()["reloads"]
    assert "absent.txt" in reloads["last_refusal"] and not reloads["last_succeeded"]
    assert abs(reloads["last_refused_at"] - time.time()) < 60
    assert "the last reload was refused" in rateweir.command("status").stdout
    assert metric(admin, "policy_info") == f'{{digest="{sha256(first)}"}} 1'
    assert metric(admin, "policy_last_reload_successful") == " 0"
    assert int(metric(admin, "policy_last_refusal_timestamp_seconds")) == reloads["last_refused_at"]

    # The file that was missing is watched too.
    (rateweir.directory / "absent.txt").write_text("192.0.2.1\n")
    wait_until(lambda: Http(port).check("user=a").json["limit"] == 7, "the new limit")
    volume.update({"policy.yaml": second})
    wait_until(lambda: rateweir.status()["digest"] == sha256(second), "the new digest")
    assert metric(admin, "policy_last_reload_successful") == " 1"
    assert metric(admin, "policy_reloads_refused_total") == " 1"
    assert "refused" not in rateweir.command("status").stdout.split("Listening")[0]
    assert rateweir.log().count("reloaded") == 2


def test_watch_follows_each_file_of_the_policy(rateweir):
    port, directory = free_port(), rateweir.directory
    authority = Authority(directory)
    files = {"deny.txt": "192.0.2.1\n", "customers.csv": "user,tier\na,free\n", "token": "one"}
    for name, content in files.items():
        (directory / name).write_text(content)
    listen = {"http": f"tls:{port}", "token_file": "token", "tls": authority.issue("server")}
    rateweir.start(f"""
        listen: {json.dumps(listen)}
        deny: {{file: deny.txt}}
        customers: {{by: user, file: customers.csv, default_tier: free}}
        requests: [{{name: plan, key: [user], limit: {{free: 1000/s, pro: 2000/s}}}}]
    """, "--watch")

    def connect():
        return secured(Http(port), authority.client())

    def ask(query, token="one"):
        return connect().ask(f"/v1/check?{query}", {"X-Rateweir-Token": token})

    (directory / "deny.txt").write_text("192.0.2.2\n")
    wait_until(lambda: not ask("ip=192.0.2.2&user=b").json["allowed"], "the new list")
    (directory / "customers.csv").write_text("user,tier\na,pro\n")
    wait_until(lambda: ask("user=a").json["limit"] == 2000, "the new tier")
    (directory / "token").write_text("two")
    wait_until(lambda: ask("user=a", "two").status == 200, "the new token")
    before = connect().socket.getpeercert()["serialNumber"]
    authority.issue("server")
    wait_until(lambda: connect().socket.getpeercert()["serialNumber"] != before, "the certificate")


@pytest.mark.parametrize("is_new_file", [False, True])
def test_watch_waits_for_a_file_that_is_half_written(rateweir, is_new_file):
    first, second = "requests:\n- {name: a, limit: 1/h}\n", "- {name: b, limit: 2/h}\n"
    rateweir.start(first + second, "--watch")
    if is_new_file:
        rateweir.policy.unlink()
    with open(rateweir.policy, "w") as file:
        print(first, end="", file=file, flush=True)
        time.sleep(2)
        assert rateweir.status()["digest"] == sha256(first + second)
        file.write(second + "# whole")
    wait_until(lambda: rateweir.status()["digest"] == sha256(first + second + "# whole"),
               "the reload", 6)


def test_watch_confirms_no_trial(rateweir):
    rateweir.start(one_limit("1/h"), "--watch")
    trial = rateweir.directory / "trial.yaml"
    trial.write_text(one_limit("2/h"))
    rateweir.command("reload", trial, "--revert-after", "1h")
    trial.write_text(one_limit("3/h"))
    wait_until(lambda: rateweir.status()["digest"] == sha256(one_limit("3/h")), "the reload")
    assert rateweir.status()["reverts_in"] > 3000


def test_every_line_of_the_log_is_json(rateweir):
    rateweir.start("{}", "--json")
    rateweir.policy.write_bytes(b'"bad\\e[0m\\"\\nkey": 1')
    rateweir.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "refused" in rateweir.log(), "the refusal")
    second = rateweir.command("run", rateweir.policy, "--json", check=False)
    events = [json.loads(line) for line in (rateweir.log() + second.stderr).splitlines()]
    assert second.returncode == 1
    assert [event["level"] for event in events] == ["info", "error", "error"]
    assert "already running" in events[2]["message"] and "\x1b" not in events[1]["message"]
    assert abs(datetime.fromisoformat(events[0]["time"]).timestamp() - time.time()) < 60


@pytest.mark.parametrize("env", [{}, {"HOME": "/"},
                                 {"HOME": "/nonexistent", "XDG_RUNTIME_DIR": "/root"}])
def test_a_state_directory_is_enough_for_a_user_with_no_home(rateweir, env):
    binary = shutil.copy(BINARY, rateweir.directory)
    os.chown(rateweir.directory, 54321, 54321)
    user = [shutil.which("setpriv"), "--reuid=54321", "--regid=54321", "--clear-groups"]
    state = ["--state-dir", rateweir.state_dir]
    rateweir.binary = binary
    with running([*user, binary, "run", rateweir.write(one_limit("1/h")), *state], env=env):
        wait_until(lambda: rateweir.command("status", *state, prefix=user, env=env,
                                            check=False).returncode == 0, "the daemon")
        assert (rateweir.state_dir / "control.sock").exists()


def test_probes_and_metrics_force_no_token_on_loopback(rateweir):
    http, probes, admin = free_port(), free_port(), free_port()
    (rateweir.directory / "scraper").write_text("secret")

    def policy(host):
        return policy_with("http", http, probes=f"{host}:{probes}", admin=f"{host}:{admin}",
                           admin_token_file="scraper")

    rateweir.command("check", rateweir.write(policy("0.0.0.0")))
    rateweir.start(policy("127.0.0.1"))
    assert Http(http).check("user=a").status == 200
    assert [Http(probes).ask(path).status for path in
            ("/livez", "/readyz", "/healthz", "/metrics", "/v1/check")] == [200, 200, 200, 404, 404]
    assert [Http(admin).ask(path).status for path in ("/readyz", "/metrics")] == [200, 401]
    assert Http(admin).ask("/metrics", {"Authorization": "Bearer secret"}).status == 200


def test_a_fleets_daemon_is_ready_once_it_has_heard_from_redis(rateweir):
    probes = free_port()
    redis = Redis(rateweir.directory).start()
    try:
        redis.process.send_signal(signal.SIGSTOP)
        store = f"store: {{redis: '{redis.url}', timeout: 5s}}"
        rateweir.start(policy_with("probes", probes, store))
        unready = Http(probes).ask("/readyz")
        assert unready.status == 503 and "have yet to be read" in unready.json["problems"][0]
        assert Http(probes).ask("/livez").status == 200
        redis.process.send_signal(signal.SIGCONT)
        wait_until(lambda: Http(probes).ask("/readyz").status == 200, "readiness")
    finally:
        redis.kill()
    # An outage of Redis must not take every daemon out of service.
    wait_until(lambda: Http(probes).ask("/readyz").json["status"] == "degraded", "the outage")
    assert Http(probes).ask("/readyz").status == 200
