"""Both ways to install, each in a clean Debian 12, and the service under a real systemd.

This takes the last commit, not the work tree. The tests build on each other, in order.
"""

import contextlib
import json
import shutil
import subprocess

import pytest

from harness import ROOT, wait_until
from machines import booted, entered, fresh_root

APT = "apt-get install -qq -y --no-install-recommends"
POLICY_PATH = "/etc/rateweir/policy.yaml"
POLICY = """
interfaces: [in0]
packets:
  - {name: ping, match: {protocol: icmp, source: 198.51.100.0/24}, per_source: 5/day}
listen: {http: [127.0.0.1:7380, unix:/run/rateweir/http.sock]}
requests:
  - {name: api, key: [user], limit: 2/h}
"""
RELEASED_COMMIT = "303c937"
CURL = r"curl -s -o /dev/null -w '%{http_code}\n' -H 'X-Api-Key: customer-7'"
QUOTAS = """
interfaces: [in0]
packets:
  - {name: ping, match: {protocol: icmp, source: 198.51.100.0/24}, per_source: 5/day}
listen: {http: 127.0.0.1:7380, resp: 127.0.0.1:7379}
attributes: {user: {header: X-Api-Key}}
customers: {by: user, file: customers.csv}
requests:
  - {name: quota, match: {path: /api}, key: [user], limit: {free: 2/month}}
  - {name: count, match: {path: /count}, key: [user], limit: 1000000/month}
"""
SITE = """
include /etc/nginx/rateweir/upstream.conf;
server {
    listen 127.0.0.1:8080;
    include /etc/nginx/rateweir/server.conf;
    location / { include /etc/nginx/rateweir/location.conf; empty_gif; }
}
"""
CLIENT = "nsenter --net=/run/netns/client"


def connect_client(shell):
    shell.run(f"""
        ip link set lo up
        ip netns add client
        ip link add in0 type veth peer name out0 netns client
        ip address add 198.51.100.1/24 dev in0; ip link set in0 up
        {CLIENT} ip address add 198.51.100.2/24 dev out0; {CLIENT} ip link set out0 up
    """)


def write_policy(shell, policy):
    shell.run(f"cat >{POLICY_PATH} <<'END'\n{policy}\nEND")


def received(summary):
    return int(summary.split(" received")[0].split()[-1])


def pings_answered(shell):
    return received(shell.attempt(f"{CLIENT} ping -q -c 20 -i 0.02 -W 2 198.51.100.1")[1])


def get(shell, port, path):
    return shell.run(f"""
        exec 3<>/dev/tcp/127.0.0.1/{port}
        printf 'GET {path} HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3; cat <&3
    """)


def ask(shell):
    return int(get(shell, 7380, "/v1/check?user=alice").split()[1])


def is_attached(shell):
    return "xdp" in shell.run("ip link show in0")


def does_the_main_job(shell):
    assert pings_answered(shell) == 5
    assert [ask(shell) for _ in range(3)] == [200, 200, 429]
    status = json.loads(shell.run("rateweir status --json"))
    assert status["interfaces"][0]["mode"] == "native"
    assert status["packets"][0]["dropped"] == 15


def runs_by_hand(shell, remove):
    connect_client(shell)
    write_policy(shell, POLICY)
    shell.run(f"""
        rateweir run {POLICY_PATH} >log 2>&1 & echo $! >pid
        until rateweir status; do kill -0 $! || {{ cat log; false; }}; sleep 0.2; done
    """)
    does_the_main_job(shell)
    shell.run("kill -KILL $(cat pid)")
    assert is_attached(shell)
    shell.run(remove)
    assert not is_attached(shell)
    shell.fails("command -v rateweir")


@pytest.fixture(scope="module")
def source():
    root = fresh_root("source")
    subprocess.run(["git", "clone", "-q", "--bare", f"file://{ROOT}", root / "srv/rateweir.git"],
                   check=True)
    with entered(root, online=True) as shell:
        shell.run(f"apt-get update -qq; {APT} git make; git clone file:///srv/rateweir.git")
    return root


def test_the_demo_installs_all_that_it_needs(source):
    with entered(source, online=True) as shell:
        shell.run("make -C rateweir demo")


def test_a_clone_installs_and_does_the_main_job(source):
    with entered(source, online=True) as shell:
        shell.run(f"make -C rateweir install; {APT} iproute2 iputils-ping")
    with entered(source) as shell:
        runs_by_hand(shell, remove="make -C rateweir uninstall")


@pytest.fixture(scope="module")
def package(source):
    with entered(source, online=True) as shell:
        shell.run("make -C rateweir deb")
    return next(source.glob("root/rateweir/build/rateweir_*.deb"))


@pytest.fixture(scope="module")
def released_package(source):
    with entered(source, online=True) as shell:
        shell.run(f"git -C rateweir archive --prefix=released/ {RELEASED_COMMIT} | tar -x; "
                  "make -C released deb")
    return next(source.glob("root/released/build/rateweir_*.deb"))


def test_lintian_finds_nothing(package):
    subprocess.run(["lintian", "--allow-root", "--fail-on", "error,warning", package], check=True)


@pytest.fixture(scope="module")
def host(package):
    """Has the package's dependencies and systemd, but no compiler and no checkout."""
    root = fresh_root("host")
    shutil.copy(package, root / "root/rateweir.deb")
    with entered(root, online=True) as shell:
        shell.run(f"apt-get update -qq; {APT} ./rateweir.deb iproute2 iputils-ping")
        shell.fails("command -v cc gcc clang make")
    return root


def test_the_package_does_the_main_job(host):
    with entered(host) as shell:
        runs_by_hand(shell, remove="dpkg --purge rateweir")


def test_the_containerfiles_last_stage_makes_a_root_that_runs_the_daemon(package):
    """Takes its steps by hand, so no container engine is needed. The first stage is `package`."""
    stage = (ROOT / "contrib/containers/Containerfile").read_text().split("\nFROM ")[-1]
    steps = dict(line.split(" ", 1) for line in stage.replace("\\\n", "").splitlines()[1:]
                 if line[:1].isupper())
    root = fresh_root("image")
    (root / "packages").mkdir()
    shutil.copy(package, root / "packages")
    with entered(root, online=True) as shell:
        shell.run(steps["RUN"].split(maxsplit=1)[1])
        shell.fails("command -v systemctl cc")
    user, group = steps["USER"].split(":")
    program = (f"setpriv --reuid {user} --regid {group} --clear-groups env -i {steps['ENV']} "
               f"{json.loads(steps['ENTRYPOINT'])[0]}")
    with entered(root, online=True) as shell:
        write_policy(shell, "requests: [{name: api, limit: 2/h}]")
        log = shell.run(f"""
            mount --bind {steps["VOLUME"]} {steps["VOLUME"]}; mount -o remount,bind,ro /
            {program} {" ".join(json.loads(steps["CMD"]))} & daemon=$!
            until {program} status >/run/status 2>&1; do kill -0 $daemon; sleep 0.2; done
            kill $daemon; wait $daemon
        """)
    assert [json.loads(line)["level"] for line in log.splitlines()] == ["info"]


@contextlib.contextmanager
def no_gap(shell):
    """The client has used its allowance, so one answer to its steady pings is a gap."""
    def dropped():
        return json.loads(shell.run("rateweir status --json"))["packets"][0]["dropped"]

    before = dropped()
    shell.run(f"{CLIENT} ping -q -i 0.01 -w 900 198.51.100.1 >pings & echo $! >pid; sleep 2")
    yield
    summary = shell.run("kill -INT $(cat pid); until grep received pings; do sleep 0.2; done")
    assert received(summary) == 0 and dropped() > before


def service(shell, name):
    return shell.run(f"systemctl show --value -p {name} rateweir")


def daemon(shell):
    main = service(shell, "MainPID")
    return shell.run(f"cat /proc/{main}/task/{main}/children")


def starts_in_three_commands(shell):
    shell.run("dpkg --install rateweir.deb")
    assert (service(shell, "ActiveState"), service(shell, "UnitFileState")) == \
        ("inactive", "disabled")
    assert not is_attached(shell)
    shell.run(f"ip route add default via 198.51.100.2; rateweir init web | tee {POLICY_PATH}")
    shell.run("systemctl enable --now rateweir; rateweir status")
    assert is_attached(shell)

    process = shell.run(f"cat /proc/{daemon(shell)}/status").split()
    assert process[process.index("Uid:") + 1] == shell.run("id -u rateweir") != "0"
    assert int(process[process.index("CapBnd:") + 1], 16) == 1 << 39 | 1 << 38 | 1 << 12


def obeys_only_root_and_its_group(shell):
    user = "setpriv --reuid nobody --regid nogroup"
    assert "try sudo" in shell.fails(f"{user} --clear-groups rateweir status")
    shell.run(f"{user} --groups rateweir rateweir status")
    shell.run(f"{user} --clear-groups test -w /run/rateweir/http.sock")


def reloads_restarts_and_upgrades(shell):
    with no_gap(shell):
        shell.run("systemctl reload rateweir")
        write_policy(shell, POLICY + "alow: []")
        shell.fails("systemctl reload rateweir")
        assert "policy.yaml:8:1" in service(shell, "StatusText")
        assert "last confirmed" in shell.run("systemctl restart rateweir; rateweir status")
        write_policy(shell, POLICY)
        shell.run("systemctl reload rateweir")
        for step in ["systemctl restart rateweir", "dpkg --install rateweir.deb",
                     "systemctl kill --signal KILL rateweir; sleep 2; systemctl start rateweir"]:
            before = service(shell, "MainPID")
            shell.run(step)
            assert service(shell, "MainPID") not in (before, "0")
    assert ask(shell) == 429


def is_seen_and_reaches_redis_from_its_sandbox(shell):
    write_policy(shell, POLICY.replace("listen: {", "listen: {admin: 127.0.0.1:7390, ") +
                 'store: {redis: "redis://localhost:6379"}')
    shell.run("systemctl start redis-server; systemctl restart rateweir")
    wait_until(lambda: ask(shell) and shell.run("redis-cli dbsize") != "0", "a key in Redis", 120)
    assert 'rule="ping"' in get(shell, 7390, "/metrics")
    with no_gap(shell):
        assert "198.51.100.2" in shell.run("rateweir top --json")
    write_policy(shell, POLICY)
    shell.run("systemctl restart rateweir")


def goes_back_from_a_trial_across_a_restart(shell):
    write_policy(shell, POLICY.replace("name: ping", "name: trial"))
    shell.run("rateweir reload --revert-after 10s; systemctl stop rateweir; sleep 10")
    status = json.loads(shell.run("systemctl start rateweir; rateweir status --json"))
    assert status["packets"][0]["name"] == "ping"
    shell.fails("systemctl reload rateweir")
    write_policy(shell, POLICY)


def spares_whoever_is_logged_in(shell):
    shell.run(f"""
        ssh-keygen -q -N '' -f key; install -D key.pub .ssh/authorized_keys
        systemctl start ssh systemd-logind
        {CLIENT} ssh -i key -o StrictHostKeyChecking=no 198.51.100.1 'touch in; sleep 900' \\
            >ssh.log 2>&1 & echo $! >ssh.pid
        until [ -e in ]; do kill -0 $! || {{ cat ssh.log; false; }}; sleep 1; done
    """)
    write_policy(shell, POLICY + "deny: 198.51.100.2")
    shell.fails("systemctl reload rateweir")
    assert "cut off your SSH connection from 198.51.100.2" in service(shell, "StatusText")
    assert "last confirmed policy" in shell.run("systemctl restart rateweir; rateweir status")
    write_policy(shell, POLICY)
    shell.run("systemctl reload rateweir")
    shell.run("kill $(cat ssh.pid); systemctl stop ssh")


def takes_over_from_a_daemon_run_by_hand(shell):
    shell.run("systemctl stop rateweir")
    assert is_attached(shell)
    assert "still on in0" in shell.fails("rateweir status")
    assert "Detached from 1" in shell.run("rateweir detach")
    assert not is_attached(shell)
    shell.run(f"""
        rateweir run {POLICY_PATH} >log 2>&1 &
        until rateweir status; do kill -0 $!; sleep 1; done; kill $!; wait $!
    """)
    assert pings_answered(shell) == 5
    shell.run("systemctl start rateweir")
    assert pings_answered(shell) == 0


def detaches_on_demand(shell):
    for off, on in [("rateweir detach", "rateweir reload"),
                    ("systemctl stop run-rateweir-bpf.mount", "systemctl start rateweir")]:
        shell.run(f"{off}; timeout 20 sh -c 'while ip link show in0 | grep xdp; do sleep 1; done'")
        shell.run(on)
        assert is_attached(shell)


def is_removed_with_its_filter(shell):
    shell.run("dpkg --remove rateweir")
    assert pings_answered(shell) == 20 and not is_attached(shell)
    shell.run(f"dpkg --purge rateweir; test -e {POLICY_PATH}")
    shell.fails("ls -d /run/rateweir || ls -d /var/lib/rateweir")


def runs_from_make_install(shell):
    """The tree comes built, since the emulated machine has no compiler."""
    install = "make -s -C rateweir install BUILD_PACKAGES= MANUAL_PACKAGES= MAKE=true"
    shell.run(f"userdel rateweir; {install}; systemctl enable --now rateweir")
    does_the_main_job(shell)
    before = service(shell, "MainPID")
    with no_gap(shell):
        shell.run(install)
    assert service(shell, "MainPID") not in (before, "0")
    shell.run("make -s -C rateweir uninstall; make -s -C rateweir uninstall")
    assert not is_attached(shell) and service(shell, "LoadState") == "not-found"


def under_load(shell, command):
    """Runs it while a customer who is over quota sends up to 400 requests a second through nginx,
    and a Redis client counts. Returns the runs of nginx's statuses, and the client's replies."""
    shell.run(f"""
        stdbuf -oL {CURL} --rate 400/s 'http://127.0.0.1:8080/api?[1-1000000]' >statuses &
        echo $! >curl.pid
        stdbuf -oL redis-cli -p 7379 --csv -r 1000000 -i 0.01 RW.CHECK user a path /count \\
            >replies 2>&1 & echo $! >redis.pid
        until [ -s statuses -a -s replies ]; do sleep 1; done; sleep 2
        {command}
        sleep 3; kill $(cat curl.pid); kill $(cat redis.pid) || true
    """)
    runs = shell.run("grep -x '...' statuses | uniq -c").split()
    replies = shell.run("cut -d, -f1,3 replies >counted; head -1 counted; wc -l <counted; "
                        "tail -1 counted").splitlines()
    return runs[1::2], replies


def upgrades_and_restarts_under_load(shell):
    shell.run(f"""
        dpkg --install released.deb
        (echo user,tier; seq -f 'customer-%.0f,free' 200000) >/etc/rateweir/customers.csv
        cp -r /usr/share/rateweir/contrib/nginx /etc/nginx/rateweir
        cat >/etc/nginx/conf.d/site.conf <<'END'\n{SITE}\nEND
    """)
    # The emulated machine is over ten times as slow, and loading takes longer than these still.
    shell.run(r"sed -i -E 's/(_timeout [0-9]+)ms/\10ms/' /etc/nginx/rateweir/server.conf")
    write_policy(shell, QUOTAS)
    shell.run("systemctl start rateweir nginx")
    assert shell.run(f"{CURL} 'http://127.0.0.1:8080/api?[1-3]'").split() == ["200", "200", "429"]
    assert pings_answered(shell) == 5

    # 0.1.0 cannot hand over, so requests have one gap. Packets have none, and no usage is lost.
    with no_gap(shell):
        statuses, replies = under_load(shell, "dpkg --install rateweir.deb")
    assert statuses == ["429", "200", "429"]
    assert f'"remaining":{10 ** 6 - int(replies[1]) + 1},' in get(
        shell, 7380, "/v1/check?user=a&path=/count&cost=0")

    for command in ("systemctl restart rateweir", "dpkg --install rateweir.deb"):
        before = daemon(shell)
        statuses, (first, count, last) = under_load(shell, command)
        assert statuses == ["429"] and daemon(shell) != before
        assert last == f"0,{int(first.split(',')[1]) - int(count) + 1}"
        shell.fails(f"test -e /proc/{before}")
    shell.run("systemctl stop nginx rateweir")
    assert service(shell, "Result") == "success"
    shell.fails("grep -sx rateweir /proc/*/comm")
    shell.run("dpkg --purge rateweir")


def test_the_service_under_systemd(source, host, released_package):
    shutil.copy(released_package, host / "root/released.deb")
    with entered(host, online=True) as shell:
        shell.run(f"dpkg --purge rateweir; {APT} systemd-sysv kmod make redis-server "
                  "openssh-server libpam-systemd dbus nginx curl; systemctl disable nginx")
        shell.run(f"apt-get clean; rm -rf {POLICY_PATH} /var/lib/apt/lists/*")
    shutil.copytree(source / "root/rateweir", host / "root/rateweir", symlinks=True,
                    ignore=shutil.ignore_patterns(".git", "deb", "tools", "linux-6.*", "*.[oad]"))
    with booted(host) as shell:
        try:
            connect_client(shell)
            upgrades_and_restarts_under_load(shell)
            starts_in_three_commands(shell)
            write_policy(shell, POLICY)
            shell.run("systemctl reload rateweir")
            does_the_main_job(shell)
            obeys_only_root_and_its_group(shell)
            reloads_restarts_and_upgrades(shell)
            is_seen_and_reaches_redis_from_its_sandbox(shell)
            goes_back_from_a_trial_across_a_restart(shell)
            spares_whoever_is_logged_in(shell)
            takes_over_from_a_daemon_run_by_hand(shell)
            detaches_on_demand(shell)
            is_removed_with_its_filter(shell)
            runs_from_make_install(shell)
        finally:
            shell.attempt("journalctl --no-pager -u rateweir -u run-rateweir-bpf.mount")


def test_the_tests_install_all_that_they_need_to_build_and_load(source):
    with entered(source, online=True) as shell:
        shell.run("make -C rateweir test TESTS=--collect-only")
