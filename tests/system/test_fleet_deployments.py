"""Sentinel, Cluster, passwords and TLS."""

import os
import subprocess

import pytest

from fleets import Load, fleet_fixture, per_user, together  # noqa: F401
from harness import BUILD, free_port, wait_until
from redises import move_slot, server_program
from test_fleet import ALGORITHMS
from test_fleet_failures import LIMIT, ROOMY

FLAVOURS = ["redis", "valkey"]
PASSWORD = "s3cr3t-p@ss"
# As docs/fleet.md gives them.
RIGHTS = ("~rateweir:* &rateweir:* +ping +select +eval +evalsha +cluster|slots +asking +subscribe "
          "+publish +time +get +mget +set +setrange +expireat +unlink +hget +hmget +hset +hdel "
          "+@sortedset")


def uses(member, *servers):
    return ({server["address"] for server in member.store()["servers"]}
            == {f"127.0.0.1:{server.port}" for server in servers} and member.is_well())


def test_the_lua_agrees_with_the_c_on_valkey():
    done = subprocess.run([BUILD / "tests/unit/lua_test"], text=True, capture_output=True,
                          env=dict(os.environ, REDIS_SERVER=server_program("valkey")), timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("flavour, master_dies", [("redis", True), ("valkey", False)])
def test_sentinel_failover_under_load(fleet, flavour, master_dies):
    options = {"flavour": flavour, "password": PASSWORD}
    master = fleet.one(f"masterauth {PASSWORD}", **options)
    replica = fleet.replica_of(master, f"masterauth {PASSWORD}", **options)
    sentinel = fleet.sentinel_of(master, f"sentinel auth-pass main {PASSWORD}", flavour=flavour,
                                 password="other")
    (master.directory / "password").write_text(PASSWORD)
    (master.directory / "other").write_text("other")
    members = fleet.members(2, [fleet.unstarted().url, sentinel.url], ROOMY, sentinel="main",
                            password_file=str(master.directory / "password"),
                            sentinel_password_file=str(master.directory / "other"))
    members[0].command("ban", "192.0.2.1")
    with Load(members) as load:
        load.go_on()
        if master_dies:
            master.kill()
        else:
            sentinel("SENTINEL", "FAILOVER", "main")
        for member in members:
            wait_until(lambda: uses(member, replica), "the failover", 90)
        load.go_on()
    assert min(load.uncounted(members[0], LIMIT)) >= 0
    assert sum(member.allowed(5, user="ann") for member in members) == 10
    assert members[0].left(user="ann") == LIMIT - 10
    members[0].command("ban", "192.0.2.2")
    wait_until(lambda: members[1].banned() == {"192.0.2.1", "192.0.2.2"}, "the bans")
    wrong = fleet.unstarted_member(sentinel, ROOMY, sentinel="mian",
                                   sentinel_password_file=str(master.directory / "other"))
    assert "knows no master" in wrong.start().await_degraded()


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_on_a_cluster_limits_in_different_slots_hold_and_keys_spread(fleet, flavour):
    nodes = fleet.cluster(flavour=flavour)
    rules = "requests:\n" + "".join(
        f"- {{name: {name}-{key}, match: {{kind: {name}}}, key: [{key}], algorithm: {name},"
        f" limit: {limit}/3000day}}\n"
        for name in ALGORITHMS for key, limit in (("user", 5), ("org", 60)))
    members = fleet.members(3, nodes[1], rules)
    assert members[0].store()["deployment"] == "cluster"
    for kind in ALGORITHMS:
        def ask_for(users):
            return sum(together(members, lambda member: sum(member.verdicts(
                {"kind": kind, "org": "acme", "user": f"u{user}"} for user in list(users) * 3))))

        def left(key, value):
            limits = members[0].json("explain", f"kind={kind}", f"{key}={value}")["requests"]
            return next(each["remaining"] for each in limits if each["name"] == f"{kind}-{key}")

        first = ask_for(range(6))
        assert first == 30
        wait_until(lambda: left("org", "acme") == 30, "the organisation's refunds")
        second = ask_for(range(6, 16))
        assert 0 < second <= 30
        wait_until(lambda: sum(5 - left("user", f"u{user}") for user in range(6, 16)) == second
                   and left("org", "acme") == 30 - second, "the users' refunds")
    members[0].verdicts({"kind": "fixed-window", "user": i, "org": i} for i in range(600))
    assert all(node("DBSIZE") > 200 for node in nodes)
    assert all(member.store()["fallbacks"] == 0 for member in members)
    assert not any("errorstat_CROSSSLOT" in node("INFO", "errorstats") for node in nodes)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_resharding_under_load_loses_nothing(fleet, flavour):
    *old, new = nodes = fleet.cluster(2, flavour, spares=1)
    members = fleet.members(2, old[0], f"""
        requests:
          - {{name: plan, key: [user], algorithm: sliding-log, limit: {LIMIT}/day}}
          - {{name: all, key: [], limit: {1000 * LIMIT}/day}}""")
    members[0].command("ban", "192.0.2.1")
    with Load(members) as load:
        load.go_on()
        for node in old:
            for slot in {node("CLUSTER", "KEYSLOT", key) for key in node("KEYS", "*")}:
                move_slot(slot, node, new, nodes)
                load.go_on(1)
    assert [node("DBSIZE") for node in old] == [0, 0]
    assert set(load.uncounted(members[0], LIMIT)) == {0}
    assert all(member.store()["fallbacks"] == 0 for member in members)
    members[1].command("unban", "192.0.2.1")
    wait_until(lambda: not members[0].banned(), "the unban")


def test_a_slot_that_stays_half_moved_is_decided_locally_and_added_later(fleet):
    nodes = fleet.cluster(2)
    member = fleet.member(nodes[0], per_user("9/h"), timeout="1s")
    assert member.allowed(2, user="ann") == 2
    source, target = sorted(nodes, key=lambda node: -node("DBSIZE"))
    key = source.usage_keys()[0]
    slot = source("CLUSTER", "KEYSLOT", key)
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    source("MIGRATE", "127.0.0.1", target.port, key, 0, 30000)
    assert member.allowed(12, user="ann") == 7
    move_slot(slot, source, target, nodes)
    wait_until(lambda: member.is_well() and member.left(user="ann") == 0, "what is owed")


def test_a_cluster_shard_fails_over_while_the_others_go_on(fleet):
    *masters, spare = fleet.cluster(spares=1)
    spare("CLUSTER", "REPLICATE", masters[0].id)
    spare.await_sync()
    for node in masters:
        wait_until(lambda: node("CLUSTER", "REPLICAS", masters[0].id), "word of the replica", 60)
    member = fleet.member(masters[0], ROOMY)
    with Load([member], users=60) as load:
        load.go_on()
        masters[0].kill()
        member.await_degraded()
        before = member.store()
        load.go_on()
        assert all(member.store()[count] > before[count] for count in ("asked", "fallbacks"))
        wait_until(lambda: uses(member, spare, *masters[1:]), "the failover", 90)
        load.go_on()
    assert min(load.uncounted(member.await_well(), LIMIT)) >= 0


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_passwords_and_acl_users_and_that_nothing_shows_them(fleet, flavour):
    server = fleet.one(f"user limiter on >{PASSWORD} {RIGHTS}", password="default-pw",
                       flavour=flavour)
    (file := server.directory / "password").write_bytes(b"\xef\xbb\xbf%s\r\n" % PASSWORD.encode())
    rules = per_user("7/h")
    by_variable = fleet.unstarted_member(server, rules, password_env="REDIS_PASSWORD")
    by_variable.env["REDIS_PASSWORD"] = "default-pw"
    members = [
        by_variable.start().await_well(),
        fleet.member(server, rules, user="limiter", password_file=str(file)),
        fleet.member(f"redis://limiter:s3cr3t-p%40ss@localhost:{server.port}", rules)]
    assert [member.allowed(3, user="ann") for member in members] == [3, 3, 1]
    members[1].command("ban", "192.0.2.1")
    members[1].command("reset", "user=ann")
    wait_until(members[2].banned, "the ban")
    assert server("ACL", "LOG") == []

    members.append(fleet.unstarted_member(server, rules, password_file=str(file)).start())
    assert "WRONGPASS" in members[-1].await_degraded()
    assert "NOAUTH" in fleet.unstarted_member(server, rules).start().await_degraded()
    for member in members:
        shown = (member.log() + member.command("status", "--json").stdout
                 + member.command("check", member.policy).stdout)
        assert "s3cr3t" not in shown and "default-pw" not in shown
    file.write_text("default-pw")
    members[-1].command("reload")
    members[-1].await_well()


def certificate(directory, name, *options):
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                    f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *options],
                   cwd=directory, check=True, capture_output=True)
    return f"{directory}/{name}.crt", f"{directory}/{name}.key"


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_tls_is_verified_unless_told_otherwise(fleet, flavour):
    ca, ca_key = certificate(fleet.directory, "ca")
    cert, key = certificate(fleet.directory, "server", "-CA", ca, "-CAkey", ca_key,
                            "-addext", "subjectAltName=DNS:localhost")
    port = free_port()
    server = fleet.one(f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}",
                       f"tls-ca-cert-file {ca}", flavour=flavour)
    by_name, by_address = f"rediss://localhost:{port}", f"rediss://127.0.0.1:{port}"
    rules, client = per_user("7/h"), {"cert_file": cert, "key_file": key}
    members = [
        fleet.member(by_name, rules, tls={"ca_file": ca, **client}),
        fleet.member(by_address, rules, tls={"ca_file": ca, "server_name": "localhost", **client}),
        fleet.member(by_address, rules, tls={"verify": False, **client})]
    assert [member.allowed(3, user="ann") for member in members] == [3, 3, 1]
    assert all(members[0].verdicts({"user": i} for i in range(3000)))
    for url, tls, cause in [(by_name, client, "certificate is refused"),
                            (by_address, {"ca_file": ca, **client}, "IP address mismatch"),
                            (by_name, {"ca_file": ca}, f"localhost:{port}: ")]:
        assert cause in fleet.unstarted_member(url, rules, tls=tls).start().await_degraded()
    server.kill()
    members[0].await_degraded()
    server.start()
    assert members[0].await_well().store()["fallbacks"] == 0


@pytest.mark.parametrize("store, cause", [
    ("{on_error: local}", 'a store needs "redis"'),
    ("redis://127.0.0.1", "write the store as {redis: URL}"),
    ("{redis: 'http://:hush@127.0.0.1'}", "must start with redis://"),
    ("{redis: 'redis://:hush@127.0.0.1:99999'}", "not a URL like"),
    ("{redis: 'redis://:hush@127.0.0.1/x'}", "database's number"),
    ("{redis: 'redis://127.0.0.1?password=hush'}", "takes no options"),
    ("{redis: ['redis://127.0.0.1', 'rediss://127.0.0.2']}", "the first one's scheme"),
    ("{redis: 127.0.0.1, tls: {verify: true}}", "write rediss://"),
    ("{redis: 127.0.0.1, prefix: 'a{b}'}", "no space or brace"),
    ("{redis: 127.0.0.1, on_error: alow}", "allow"),
    ("{redis: 127.0.0.1, timeout: 0ms}", "5ms"),
    ("{redis: 127.0.0.1, password_file: a, password_env: B}", "not both"),
])
def test_a_bad_store_is_named(rateweir, store, cause):
    said = rateweir.command("check", rateweir.write(f"store: {store}"), check=False).stderr
    assert "policy.yaml:1:" in said and cause in said and "hush" not in said


@pytest.mark.parametrize("settings, cause", [
    ("password_file: absent", "store.password_file"),
    ("password_env: RATEWEIR_ABSENT", "store.password_env: its variable is not set"),
    ("tls: {ca_file: policy.yaml}", "store.tls.ca_file: cannot use"),
])
def test_a_missing_secret_stops_the_daemon_but_not_check(rateweir, settings, cause):
    url = f"rediss://127.0.0.1:{free_port()}"
    assert cause in rateweir.refusal(f"store: {{redis: '{url}', {settings}}}")
    assert "shared through Redis" in rateweir.command("check", rateweir.policy).stdout
