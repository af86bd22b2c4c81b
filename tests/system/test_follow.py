"""follow: a live access log counts against the daemon's limits."""

import base64
import contextlib
import http.client
import json
import os
import shutil
import signal

import pytest

from banning import Follower, append, bans, log_line
from fleets import fleet_fixture  # noqa: F401
from harness import free_port, running, wait_until

COUNTING = "requests: [{name: site, limit: 1000000/day, ban: {after: 1, for: 1h}}]"
LOGIN = """
    trusted_proxies: 10.0.0.0/8
    requests: [{name: login, match: {path: /login}, limit: 5/min, ban: {after: 3, for: 1h}}]
"""


@pytest.fixture
def log(rateweir):
    path = rateweir.directory / "access.log"
    path.write_text(log_line("203.0.113.9") * 20)
    return path


def counted(rateweir, count):
    wait_until(lambda: rateweir.status()["decisions"]["allowed"] >= count, f"{count} requests")


@contextlib.contextmanager
def frozen(follower):
    follower.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, follower.process.pid, os.WSTOPPED)
    yield
    follower.process.send_signal(signal.SIGCONT)


def test_new_lines_earn_bans_and_old_ones_do_not(rateweir, log):
    proxied = log_line("10.0.0.1").replace("\n", ' "203.0.113.6, 192.0.2.3"\n')
    with Follower(rateweir.start(LOGIN), log) as follower:
        append(log, log_line("192.0.2.2") * 7 + log_line("192.0.2.2", path="/") * 9 +
               log_line("192.0.2.1") * 8 + proxied * 8)
        wait_until(lambda: set(bans(rateweir)) == {"192.0.2.1", "192.0.2.3"}, "the bans")
        assert follower.stop() == {"total": 32, "refused": 8, "unreadable": 0, "skipped": 0}


def test_no_line_is_lost_or_repeated_when_the_log_is_renamed(rateweir, log):
    line, old = log_line("192.0.2.1"), log.with_suffix(".log.1")
    with Follower(rateweir.start(COUNTING), log) as follower:
        append(log, line + line[:30])
        counted(rateweir, 1)
        log.rename(old)
        append(old, line[30:])
        counted(rateweir, 2)
        append(log, line * 5000)
        counted(rateweir, 5002)
        append(old, line)
        counted(rateweir, 5003)
        assert follower.stop() == {"total": 5003, "refused": 0, "unreadable": 0, "skipped": 0}


@pytest.mark.parametrize("after", [1, 100])
def test_no_line_is_lost_or_repeated_when_the_log_is_copied_and_truncated(rateweir, log, after):
    with Follower(rateweir.start(COUNTING), log) as follower:
        with frozen(follower):
            append(log, log_line("192.0.2.1") * 7)
            shutil.copy(log, log.with_suffix(".log.1"))
            log.write_text(log_line("192.0.2.2") * after)
        counted(rateweir, 7 + after)
        assert follower.stop() == {"total": 7 + after, "refused": 0, "unreadable": 0, "skipped": 0}


def test_lines_wait_for_the_daemon_and_meet_its_new_policy(rateweir, log):
    with Follower(rateweir.start(COUNTING), log) as follower:
        rateweir.stop()
        append(log, log_line("192.0.2.1") * 8)
        follower.await_message("waiting for the daemon")
        rateweir.start(LOGIN)
        wait_until(lambda: list(bans(rateweir)) == ["192.0.2.1"], "the ban")
        assert follower.stop()["total"] == 8


def test_a_backlog_bans_nobody_who_kept_to_the_limit(rateweir, log):
    policy = "requests: [{name: site, limit: 20/s, ban: {after: 1, for: 1h}}]"
    with Follower(rateweir.start(policy), log) as follower:
        append(log, "".join(log_line("192.0.2.1", ago=ago) * 6 for ago in range(100, 96, -1)) +
               log_line("192.0.2.2", ago=97) * 21)
        assert list(wait_until(lambda: bans(rateweir), "the ban")) == ["192.0.2.2"]
        assert follower.stop()["refused"] == 1


def test_what_cannot_be_read_is_said_and_passed_over(rateweir, log):
    forged = log_line("192.0.2.2")
    append(log, "198.51.100.1 - ")
    with Follower(rateweir.start(COUNTING), log) as follower:
        append(log, forged + log_line("client.test") + "x" * (1 << 20) + forged + "nonsense\r\n" +
               log_line("192.0.2.1").replace("\n", "\r\n"))
        counted(rateweir, 1)
        follower.await_message("a ban needs the address")
        assert follower.stop() == {"total": 1, "refused": 0, "unreadable": 2, "skipped": 0}


def test_a_pipe_is_followed_to_its_end(rateweir):
    rateweir.start(LOGIN)
    done = rateweir.command("follow", "-", "--json", input=(log_line("192.0.2.1") * 9000).strip())
    assert json.loads(done.stdout)["total"] == 9000 and list(bans(rateweir)) == ["192.0.2.1"]
    assert rateweir.command("follow", "-", input="nonsense", check=False).returncode == 1
    assert "cannot read" in rateweir.command("follow", "absent.log", check=False).stderr


def test_the_logs_of_a_fleet_count_together(fleet):
    first, second = fleet.members(2, fleet.one(), LOGIN)
    others = "".join(log_line(f"198.51.100.{i}") for i in range(250))
    first.command("follow", "-", input=log_line("192.0.2.1") * 5 + others * 2)
    done = second.command("follow", "-", "--json", input=others + log_line("192.0.2.1") * 3)
    assert json.loads(done.stdout) == {"total": 253, "refused": 3, "unreadable": 0, "skipped": 0}
    wait_until(lambda: first.banned() == {"192.0.2.1"}, "the ban")


FAILED_LOGINS = """requests: [{name: login, limit: 5/min, count: {status: 401},
                               ban: {after: 3, for: 1h}}]"""


@pytest.mark.parametrize("in_fleet", [False, True])
def test_only_failed_logins_earn_a_ban(rateweir, fleet, in_fleet):
    daemon = fleet.member(fleet.one(), FAILED_LOGINS) if in_fleet else rateweir.start(FAILED_LOGINS)
    text = "".join(log_line("192.0.2.1", 200) + log_line(f"198.51.100.{i}", 200) for i in range(60))
    done = daemon.command("follow", "-", "--json", input=text + log_line("192.0.2.2", 401) * 8)
    assert json.loads(done.stdout) == {"total": 128, "refused": 3, "unreadable": 0, "skipped": 0}
    assert list(bans(daemon)) == ["192.0.2.2"]


def test_a_key_that_the_log_lacks_bans_nobody(rateweir):
    rateweir.start("requests: [{name: plan, key: api_key, limit: 1/h, ban: {after: 1, for: 1h}}]")
    done = rateweir.command("follow", "-", "--json", input=log_line("192.0.2.1") * 9)
    assert (json.loads(done.stdout)["total"], bans(rateweir)) == (9, {})


def test_a_real_nginx_s_failed_logins_earn_a_ban_across_a_rotation(rateweir, log):
    home, port = rateweir.directory, free_port()
    (home / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {home}/nginx.pid; events {{}}
        http {{ access_log {log}; server {{ listen 127.0.0.1:{port}; return 401; }} }}""")

    def guess():
        connection = http.client.HTTPConnection("127.0.0.1", port, source_address=("127.0.0.9", 0))
        user = base64.b64encode(b'203.0.113.6 - - [1800000000.000] "GET / HTTP/1.1" 200 1:x')
        with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
            connection.request("POST", "/login", headers={"Authorization": b"Basic " + user})
            return connection.getresponse().status == 401

    with Follower(rateweir.start(FAILED_LOGINS), log), \
            running(["nginx", "-e", "stderr", "-c", home / "nginx.conf"]) as nginx:
        wait_until(guess, "nginx")
        log.rename(home / "access.log.1")
        assert all(guess() for _ in range(3))
        nginx.send_signal(signal.SIGUSR1)
        assert all(guess() for _ in range(4))
        assert list(wait_until(lambda: bans(rateweir), "the ban")) == ["127.0.0.9"]
