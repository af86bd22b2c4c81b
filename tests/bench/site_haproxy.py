"""HAProxy with the shipped configuration, against its own stick table. HAPROXY picks a build."""

import re
from functools import partial

from request_inputs import LIMIT
from sites import Comparison, Site, new_directory, start_daemon
from haproxy import haproxy_command
from harness import ROOT, free_port

SHIPPED = (ROOT / "contrib/haproxy/haproxy.cfg").read_text()
PART_1 = re.search(r"(?s)    # Part 1\..*?\n\n", SHIPPED)[0]
# Without headers, which is cheapest.
STICK_TABLE = f"""
    stick-table type string len 32 size 100k expire 2m store http_req_rate(1m)
    http-request track-sc0 req.hdr(x-api-key)
    http-request return status 429 if {{ sc_http_req_rate(0) gt {LIMIT} }}
"""
EDITS = {"\nglobal\n": "\nglobal\n    nbthread 1\n    maxconn 1024\n",
         "    server application": "    http-request return status 200\n    server application"}


def haproxy(servers, port, rules=None, uncommented=(), edits=()):
    spoe = free_port()
    daemon = [start_daemon(servers, {"spoe": spoe})] if rules is None else []
    edits = {**EDITS, **dict(edits), **({} if rules is None else {PART_1: rules})}
    return [*daemon, servers.start(port, *haproxy_command(
        new_directory(servers), port, spoe, free_port(), uncommented, edits))]


TABLE = Site("HAProxy, a stick table", partial(haproxy, rules=STICK_TABLE))
COMPARISONS = [
    Comparison(Site("HAProxy, SPOE", haproxy), TABLE, most=1.6, aim=1.3,
               bare=Site("HAProxy with no limit", partial(haproxy, rules="\n"), limits=False)),
    Comparison(Site("HAProxy, SPOE without the headers",
                    partial(haproxy, edits={"    http-after-response": "#"})), TABLE, aim=1.3),
    Comparison(Site("HAProxy, SPOE and the Lua filter",
                    partial(haproxy, uncommented=["lua-load", "filter lua"])), TABLE)]
