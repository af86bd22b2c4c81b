"""HTTP load from wrk, spread evenly over many keys."""

import json
import re
from urllib.parse import urlencode

from request_inputs import KEY, PLAIN
from servers import PERCENTILES, run_client

CONNECTIONS = 64
# What a current browser sends to a site that has set a few cookies: 2 KiB.
BROWSER = {
    "Sec-Ch-Ua": '"Chromium";v="128", "Not;A=Brand";v="24"', "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"', "Upgrade-Insecure-Requests": "1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
                  "Chrome/128.0.0.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8",
    "Sec-Fetch-Site": "same-origin", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-User": "?1",
    "Sec-Fetch-Dest": "document", "Referer": "https://example.com/shop/list?page=2&sort=price",
    "Accept-Encoding": "gzip, deflate, br, zstd", "Accept-Language": "en-GB,en;q=0.9",
    "Priority": "u=0, i", "Cookie": "; ".join(f"name{n}={'0aZ-' * 30}" for n in range(10)),
}


def check(attributes):
    """A request is a method, a target, headers and a body."""
    return "GET", "/v1/check?" + urlencode(attributes, safe=KEY), {}, None


def check_json(attributes):
    return "POST", "/v1/check", {}, json.dumps(attributes)


def auth(attributes):
    """The query is for a peer to find its key in."""
    return "GET", f"/v1/auth?user={attributes['user']}", {
        **BROWSER, "X-User": attributes["user"], "X-Forwarded-For": attributes["ip"],
        "X-Forwarded-Method": attributes["method"], "X-Forwarded-Uri": attributes["path"],
        "X-Forwarded-Host": attributes["host"]}, None


def site(attributes):
    """An end client's request. Its key is in both places, for whichever a limiter can read."""
    return "GET", f"/?user={attributes['user']}", {"X-Api-Key": attributes["user"]}, None


FORMS = {"query": check, "json": check_json, "auth": auth, "site": site}


def lua(value):
    if isinstance(value, dict):
        return "{%s}" % ", ".join(f"[{lua(name)}] = {lua(each)}" for name, each in value.items())
    return "nil" if value is None else json.dumps(value).replace(KEY, '" .. key .. "')


class WrkLoad:
    def __init__(self, servers, port, given=PLAIN, seconds=None):
        method, target, headers, body = FORMS[given.form](given.attributes)
        headers = {**headers, **({"Connection": "close"} if given.reconnects else {})}
        request = ", ".join(map(lua, (method, target, headers, body)))
        script = servers.file(f"wrk-{port}.lua", f"""
            local requests = {{}}
            function init()
                for key = 1, {given.keys} do requests[key] = wrk.format({request}) end
            end
            function request() return requests[math.random({given.keys})] end
            function done(summary, latency)
                for _, rank in ipairs({{{", ".join(map(str, PERCENTILES))}}}) do
                    print("latency " .. latency:percentile(rank))
                end
            end""")
        # A crowd gets longer, or connecting would be most of its work.
        self.command = ["wrk", "-t1", f"-c{given.connections or CONNECTIONS}", "--timeout", "20s",
                        f"-d{seconds or (3 if given.connections else 1)}s", "-s", script,
                        f"http://127.0.0.1:{port}"]

    def run(self):
        report = run_client(*self.command)
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        return report

    def __call__(self):
        return int(re.search(r"(\d+) requests in", self.run())[1])

    def latencies(self):
        return map(float, re.findall(r"^latency (\d+)", self.run(), re.MULTILINE))
