"""What the rows of `make bench BENCH=site` share. Each site_NAME.py lists its own in COMPARISONS.

A site is a function `start(servers, port)` that returns the ids of all its processes: proxy, daemon
and Redis. Requests carry their key as `?user=` and as `X-Api-Key`.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional

from request_inputs import limit
from harness import free_port


@dataclass(frozen=True)
class Site:
    name: str
    start: Callable
    limits: bool = True


@dataclass(frozen=True)
class Comparison:
    ours: Site
    peer: Site
    most: Optional[float] = None  # our cost, as a multiple of the peer's
    aim: Optional[float] = None
    bare: Optional[Site] = None  # the proxy with no limiter; with it, the added latency is shown


def new_directory(servers):
    return Path(tempfile.mkdtemp(dir=servers.directory))


def start_daemon(servers, listen, **policy):
    """Unless told otherwise, with one limit for each X-Api-Key."""
    return servers.start_rateweir(json.dumps({
        "listen": listen, "attributes": {"user": {"header": "X-Api-Key"}},
        "requests": [limit("plan")], **policy}, indent=1))


def start_redis(servers):
    """Returns its port and its process."""
    port = free_port()
    return port, servers.start(port, "redis-server", "--bind", "127.0.0.1", "--port", port,
                               "--save", "", "--dir", new_directory(servers))
