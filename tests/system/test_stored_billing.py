"""Customers, credits and metered usage that each release wrote, in tests/stored/VERSION/billing.

Never change a release's directory. To write the next one's:

    PYTHONPATH=tests /usr/bin/python3 -B tests/system/test_stored_billing.py VERSION
"""

import shutil
import socket
import sys
import tempfile
from pathlib import Path

import snapshots
from billing import KEY, PLANS, Billed
from fleets import Fleet, fleet_fixture  # noqa: F401
from harness import Instance, wait_until
from test_stored_state import READ, STORED, WRITTEN, clock_at, each_version, redis_at

DATABASES = ["ledger", "meter"]


def assert_remembered(site, used):
    wait_until(lambda: site.quota(api_key=KEY) == 55, "the account")
    assert site.credit("acme", 5, "pay-1").json["repeated"]
    assert site.rows() == [{"key": {"org": "acme"}, "limit": "quota", "used": used,
                            "period_start": "2025-12-20T00:00:00Z",
                            "period_end": "2026-01-20T00:00:00Z"}]
    assert site.rateweir.status()["store"]["problems"] == []


@each_version("billing")
def test_a_state_directory(rateweir, stored):
    rateweir.state_dir.mkdir()
    for name in DATABASES:
        snapshots.restore_database((stored / f"billing/{name}.sql").read_text(),
                                   rateweir.state_dir / f"{name}.db")
    shutil.copy(stored / "billing/meter-1.spool", rateweir.state_dir)
    rateweir.prefix = clock_at(READ)
    site = Billed(rateweir)
    assert_remembered(site, 7 + 3)
    shutil.copy(stored / "billing/meter-1.spool", rateweir.state_dir)
    assert_remembered(site, 7 + 3)


@each_version("billing")
def test_a_fleets_redis(fleet, stored):
    server = redis_at(fleet, READ)
    snapshots.restore_redis((stored / "billing/redis.jsonl").read_text(), server)
    rateweir = fleet.enter_context(Instance(Path(fleet.directory) / "new", clock_at(READ)))
    site = Billed(rateweir, PLANS, server)
    assert_remembered(site, 7)
    assert site.ask(api_key=KEY)["remaining"] == 47


def write(stored, scratch):
    with Fleet(scratch) as fleet, Instance(scratch / "member", clock_at(WRITTEN)) as rateweir:
        server = redis_at(fleet, WRITTEN)
        site = Billed(rateweir, PLANS, server)
        site.sign_up("acme", "free", KEY, month_starts_on=20, limits={"quota": "50/month"})
        site.credit("acme", 5, "pay-1")
        assert site.allowed(7, api_key=KEY) == 7 and site.rows()
        wait_until(lambda: rateweir.status()["store"]["in_step"], "Redis")
        (stored / "redis.jsonl").write_text(snapshots.dump_redis(server))
        # A daemon that has been asked to hand over spools what it still counts.
        with socket.socket(socket.AF_UNIX) as successor:
            successor.connect(str(rateweir.socket))
            successor.sendall(b'{"command": "hand-over", "version": 1}\n')
            successor.recv(1)
            assert site.ask(api_key=KEY, cost=3)["allowed"]
            spool = wait_until(lambda: list(rateweir.state_dir.glob("*.spool")), "a spool")[0]
            shutil.move(spool, stored / "meter-1.spool")
    for name in DATABASES:
        dump = snapshots.dump_database(rateweir.state_dir / f"{name}.db")
        (stored / f"{name}.sql").write_text(dump)


if __name__ == "__main__":
    (STORED / sys.argv[1] / "billing").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rw-") as directory:
        write(STORED / sys.argv[1] / "billing", Path(directory))
