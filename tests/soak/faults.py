"""Each fault is done to a site under load, and returns once the site should be well again."""

import contextlib
import errno
import signal
import time

from harness import wait_until
from restarts import take_over
from site_under_test import HOOKS

# How much usage a crash may lose, and a replica may lack, in seconds.
UNSAVED, UNREPLICATED = 5, 1
EXTRA_RULES = {"packets": {"name": "extra", "match": {"port": 9, "length": "0-99"},
                           "per_source": "1MB/s"},
               "requests": {"name": "extra", "match": {"path": "/extra"}, "limit": "1/s"}}


def reload(site):
    for daemon in site.daemons:
        assert daemon.reload("requests: [{name: broken}]", check=False).returncode == 1
        for extra_rules in (EXTRA_RULES, {}):
            daemon.reload(daemon.policy_of(None, extra_rules))


def change_hook(site):
    mode, = set(HOOKS) - {site.hook}
    site.edge.sections["interfaces"] = [{"name": "in0", "mode": mode}]
    site.edge.reload(site.edge.policy_of(None, {}))
    site.await_filter()


def restart_daemons(site):
    for daemon in site.daemons:
        with daemon.restarting.during():
            take_over(daemon)


def reload_nginx(site):
    for nginx in site.nginxes:
        nginx.reload()


@contextlib.contextmanager
def dead(daemon):
    with daemon.down.during():
        assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL, daemon.log()
        yield
        daemon.start()
        # Clients find their old connections closed.
        time.sleep(1.5)


@contextlib.contextmanager
def dead_edge(site):
    with contextlib.ExitStack() as stack:
        with site.edge.forgetful.during(since=UNSAVED):
            stack.enter_context(dead(site.edge))
            time.sleep(0.5)
        yield


def kill_edge(site):
    with dead_edge(site):
        time.sleep(1)


def kill_member(site):
    """Usage is in Redis, so none may be lost."""
    site.fleet.reverse()
    with dead(site.fleet[0]):
        time.sleep(1)


def replace_cable(site):
    site.network.server.ip("link delete in0")
    site.network.connect()


def remake_interface(site):
    """Packets wait meanwhile, as nothing is promised of them until the filter is attached."""
    with site.visiting, site.cable:
        replace_cable(site)
        site.await_filter()


def remake_interface_while_dead(site):
    with site.visiting, site.cable, dead_edge(site):
        replace_cable(site)


@contextlib.contextmanager
def outage(site, cause):
    """What is on its way to Redis or its replica when `cause` strikes may never be counted."""
    with contextlib.ExitStack() as cut_off:
        with contextlib.ExitStack() as forgetful:
            for member in site.fleet:
                cut_off.enter_context(member.cut_off.during())
                forgetful.enter_context(member.forgetful.during(since=UNREPLICATED))
            cause()
            for member in site.fleet:
                member.await_degraded()
            time.sleep(0.2)
        yield
        site.await_fleet()


def freeze_redis(site):
    master = site.master()
    with outage(site, master.freeze):
        time.sleep(1)
        master.thaw()


def fail_over_redis(site):
    old = site.master()
    with outage(site, old.kill):
        wait_until(lambda: site.master() is not old, "the failover", 60)
    old.start()("REPLICAOF", "127.0.0.1", site.master().port)
    old.await_sync()


@contextlib.contextmanager
def full_disk(site):
    filler = site.disk / "filler"
    try:
        filler.write_bytes(bytes(64 << 20))
        raise AssertionError("the state disk did not fill")
    except OSError as error:
        assert error.errno == errno.ENOSPC, error
    yield
    filler.unlink()
    for daemon in site.daemons:
        wait_until(lambda: not daemon.status()["store"]["problems"], "saving to resume")


def fill_disk(site):
    with full_disk(site):
        time.sleep(4)


def kill_edge_on_a_full_disk(site):
    with contextlib.ExitStack() as stack:
        with site.edge.forgetful.during(since=UNSAVED):
            stack.enter_context(full_disk(site))
            time.sleep(2)
        kill_edge(site)


SURVIVED = [reload, change_hook, remake_interface, freeze_redis, fail_over_redis, fill_disk]
RESTARTS = [restart_daemons, reload_nginx]
FATAL = [kill_edge, kill_member, remake_interface_while_dead, kill_edge_on_a_full_disk]
