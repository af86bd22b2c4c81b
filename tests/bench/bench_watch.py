"""The daemon's share of a core, and the size of its log, during a flood from forged addresses."""

import subprocess
import tempfile
import time
import urllib.request

from servers import ON_CLIENT_CORE, ON_SERVER_CORE, cpu_seconds
from harness import BUILD, Instance, running
from network import Network
from report import print_table

FLOOD = BUILD / "tests/bench/forged_flood"
SECONDS = 8
TARGET = 0.05
RULES = {
    "every packet passes": "per_source: 100/s",
    "new_sources drops most": "per_source: 100/s, new_sources: 5000/s",
    "per_network drops many": "per_network: 1/h, prefixes: {network: {ipv4: 19}}",
}


def look(network, daemon):
    """What an operator does meanwhile, each of them once a second."""
    daemon.json("top")
    with network.server.entered():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for path in "metrics", "dashboard.json":
            opener.open(f"http://127.0.0.1:7390/{path}").read()


def measure(rule):
    with (Network() as network, tempfile.TemporaryDirectory(prefix="rw-") as directory,
          Instance(directory, network.server.prefix + ON_SERVER_CORE, network.pin_dir) as daemon):
        daemon.start("interfaces: [in0]\nlisten: {admin: 7390}\n"
                     f"packets: [{{name: udp, match: {{protocol: udp}}, {rule}}}]")
        flood = [*network.client.prefix, *ON_CLIENT_CORE, FLOOD, SECONDS]
        lines, spent = daemon.log().count("\n"), cpu_seconds(daemon.process.pid)
        with running(flood, stdout=subprocess.DEVNULL):
            for _ in range(SECONDS):
                time.sleep(1)
                look(network, daemon)
        share = (cpu_seconds(daemon.process.pid) - spent) / SECONDS
        [counters] = daemon.status()["packets"]
        return [f"{counters['passed'] // SECONDS:,}", f"{counters['dropped'] // SECONDS:,}",
                daemon.log().count("\n") - lines, f"{share:.1%}",
                f"{TARGET:.0%}: {'met' if share < TARGET else 'MISSED'}"]


if __name__ == "__main__":
    print_table("The daemon in a forged flood, with top, dashboard and metrics read each second",
                ["policy", "passed/s", "dropped/s", "log lines", "of a core", "target"],
                [[name, *measure(rule)] for name, rule in RULES.items()])
