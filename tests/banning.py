"""Debian's fail2ban and CrowdSec, run from their unpacked packages, and `rateweir follow`."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time

from harness import BINARY, BUILD, ROOT, running, wait_until

UNPACKED = BUILD / "tools/banning"


def log_line(address, status=401, ago=0, path="/login"):
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(time.time() - ago))
    return f'{address} - - [{stamp}] "POST {path} HTTP/1.1" {status} 5 "-" "curl/8"\n'


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def bans(rateweir):
    """For each prefix, the seconds that each owner's ban has left."""
    return {ban["prefix"]: {owner["owner"]: owner["expires_in"] for owner in ban["owners"]}
            for ban in rateweir.json("bans")["bans"]}


def environment(rateweir, **more):
    return dict(rateweir.env, PATH=f"{BINARY.parent}:{os.environ['PATH']}", **more)


class Follower(contextlib.ExitStack):
    def __init__(self, rateweir, log):
        super().__init__()
        self.messages = rateweir.directory / "follow.log"
        self.process = self.enter_context(running(
            [BINARY, "follow", log, "--json"], env=rateweir.env, stdout=subprocess.PIPE,
            stderr=self.enter_context(open(self.messages, "w"))))
        self.await_message("following")

    def await_message(self, words):
        wait_until(lambda: words in self.messages.read_text(), words)

    def stop(self):
        self.process.terminate()
        return json.loads(self.process.communicate(timeout=20)[0])


class Fail2ban(contextlib.ExitStack):
    """`jails` are by name the settings of jails that ban for failed logins in `log`."""

    def __init__(self, rateweir, log, jails):
        super().__init__()
        self.home = home = rateweir.directory / "fail2ban"
        shutil.copytree(UNPACKED / "etc/fail2ban", home, ignore=shutil.ignore_patterns("jail.d"))
        (home / "action.d/rateweir.conf").symlink_to(ROOT / "contrib/fail2ban/rateweir.conf")
        (home / "fail2ban.local").write_text(
            f"[Definition]\nsocket = {home}/sock\npidfile = {home}/pid\ndbfile = None\n"
            f"logtarget = {home}/log\nallowipv6 = yes\n")
        (home / "filter.d/login.conf").write_text(
            '[Definition]\nfailregex = ^<ADDR> - \\S+ \\[\\] "POST /login [^"]*" 401 \n'
            "datepattern = ^[^\\[]*\\[({DATE})\n")
        (home / "jail.local").write_text(
            f"[DEFAULT]\nbanaction = rateweir\nlogpath = {log}\nbackend = polling\nusedns = no\n"
            "ignoreself = false\n" + "".join(
                f"[{name}]\nenabled = true\nfilter = login\n{settings}\n"
                for name, settings in jails.items()))
        self.env = environment(rateweir, PYTHONDONTWRITEBYTECODE="1",
                               PYTHONPATH=str(UNPACKED / "usr/lib/python3/dist-packages"))
        self.process = self.enter_context(running(
            [*rateweir.prefix, *self.program("server"), "-f", "start"], env=self.env,
            stdout=subprocess.PIPE))
        assert b"Server ready" in self.process.stdout.readline()

    def program(self, name):
        return [sys.executable, UNPACKED / f"usr/bin/fail2ban-{name}", "-c", self.home]

    def client(self, *words):
        subprocess.run([*self.program("client"), *words], env=self.env, check=True, timeout=60,
                       stdout=subprocess.DEVNULL)

    def log(self):
        return (self.home / "log").read_text()


class CrowdSec(contextlib.ExitStack):
    """Its local API and the custom bouncer, on `host`, which must have no way out."""

    def __init__(self, rateweir, host):
        super().__init__()
        self.host, self.home = host, rateweir.directory / "crowdsec"
        home = self.home
        home.mkdir()
        logging = {"daemonize": False, "log_dir": str(home), "log_level": "info"}
        (home / "config.yaml").write_text(json.dumps({
            "common": {**logging, "log_media": "file"},
            "config_paths": {"config_dir": str(home), "data_dir": str(home),
                             "hub_dir": str(UNPACKED / "usr/share/crowdsec/hub")},
            "db_config": {"type": "sqlite", "db_path": f"{home}/crowdsec.db", "use_wal": True},
            "api": {"client": {"credentials_path": f"{home}/client.yaml"},
                    "server": {"listen_uri": "127.0.0.1:8080",
                               "profiles_path": str(UNPACKED / "etc/crowdsec/profiles.yaml")}}}))
        (home / "client.yaml").touch()
        self.cscli("machines", "add", "test", "--auto", "--force")
        (home / "bouncer.yaml").write_text(json.dumps({
            **logging, "log_mode": "file", "api_url": "http://127.0.0.1:8080/",
            "bin_path": str(ROOT / "contrib/crowdsec/rateweir-bouncer"),
            "api_key": self.cscli("bouncers", "add", "test", "-o", "raw").stdout.strip(),
            "update_frequency": "200ms", "cache_retention_duration": "100ms"}))
        self.enter_context(running([*host.prefix, UNPACKED / "usr/bin/crowdsec", "-no-cs", "-c",
                                    home / "config.yaml"]))
        wait_until(lambda: host.run("ss", "-Hltn").stdout, "CrowdSec")
        self.enter_context(running([*host.prefix, UNPACKED / "usr/bin/crowdsec-custom-bouncer",
                                    "-c", home / "bouncer.yaml"], env=environment(rateweir)))

    def cscli(self, *words):
        return self.host.run(UNPACKED / "usr/bin/cscli", "-c", self.home / "config.yaml", *words)

    def log(self):
        return (self.home / "crowdsec-custom-bouncer.log").read_text()
