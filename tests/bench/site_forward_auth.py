"""Caddy and Traefik with their snippets, against the same proxy with no limit."""

import http.client
import os
from functools import partial

from sites import Comparison, Site, new_directory, start_daemon
from harness import BUILD, ROOT, free_port, wait_until

TRAEFIK = BUILD / "tools/conda/bin/traefik"


def with_daemon(servers, directory, snippet):
    """Starts the daemon, and puts the snippet that asks it into `directory`."""
    port = free_port()
    text = (ROOT / "contrib" / snippet).read_text()
    (directory / os.path.basename(snippet)).write_text(
        text.replace(":7380", f":{port}").replace(":7388", f":{free_port()}"))
    return [start_daemon(servers, {"http": port})]


def serves(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/")
    return connection.getresponse().status == 200


def start_proxy(servers, port, directory, *command):
    homes = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(directory))
    with open(directory / "log", "w") as log:
        process = servers.start(port, *command, cwd=directory, stderr=log,
                                env={"PATH": os.environ["PATH"], **homes})
    wait_until(lambda: serves(port), "the proxy's routes")
    return process


def caddy(servers, port, limited=True):
    directory = new_directory(servers)
    daemon = with_daemon(servers, directory, "caddy/rateweir.caddy") if limited else []
    (directory / "Caddyfile").write_text(f"""{{
            admin off
        }}
        {"import rateweir.caddy" * limited}
        http://:{port} {{
            bind 127.0.0.1
            route {{
                {"import rateweir" * limited}
                respond ok
            }}
        }}""")
    return [*daemon, start_proxy(servers, port, directory, "caddy", "run")]


def traefik(servers, port, limited=True):
    directory = new_directory(servers)
    daemon = with_daemon(servers, directory, "traefik/rateweir.yaml") if limited else []
    (directory / "site.yaml").write_text(f"""http:
      routers:
        site: {{rule: "PathPrefix(`/`)", service: ping@internal,
               middlewares: [{"rateweir@file" * limited}]}}""")
    return [*daemon, start_proxy(
        servers, port, directory, TRAEFIK, "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false", "--ping.manualRouting=true",
        f"--providers.file.directory={directory}", f"--entryPoints.web.address=127.0.0.1:{port}")]


def comparison(name, start):
    bare = Site(f"{name} with no limit", partial(start, limited=False), limits=False)
    return Comparison(Site(f"{name}, the snippet", start), bare, bare=bare)


COMPARISONS = [comparison("Caddy", caddy)]
if TRAEFIK.exists():
    COMPARISONS.append(comparison("Traefik", traefik))
else:
    print("Traefik is left out: `make test-conda` installs it from conda-forge.")
