"""HTTP load from wrk, spread evenly over many keys."""

import re

from servers import run_client

CONNECTIONS = 64

CHECK = '"GET", "/v1/check?user=user" .. key'
CHECK_JSON = '"POST", "/v1/check", {}, \'{"user":"user\' .. key .. \'"}\''
AUTH = '''"GET", "/v1/auth/nginx", {
    ["X-Forwarded-For"] = "198.51.100." .. key % 250, ["X-Forwarded-Method"] = "GET",
    ["X-Forwarded-Uri"] = "/api/orders/" .. key .. "?page=2", ["X-Forwarded-Host"] = "example.com",
    ["X-User"] = "user" .. key, ["Accept"] = "application/json", ["Accept-Encoding"] = "gzip, br",
    ["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"}'''


def wrk_load(servers, port, keys, request=CHECK):
    """`request` is the arguments of wrk.format, in Lua, in terms of `key`."""
    script = servers.file(f"wrk-{abs(hash((keys, request)))}.lua", f"""
        local requests = {{}}
        function init()
            for key = 1, {keys} do requests[key] = wrk.format({request}) end
        end
        function request() return requests[math.random({keys})] end""")

    def load():
        report = run_client("wrk", "-t1", f"-c{CONNECTIONS}", "-d2s", "-s", script,
                            f"http://127.0.0.1:{port}")
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        return int(re.search(r"(\d+) requests in", report)[1])
    return load
