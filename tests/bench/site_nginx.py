"""nginx with the module and with the snippet, against limit_req and against Lua on Redis."""

import time

import redis

from request_inputs import LIMIT, PLAIN, Input, limit
from servers import ON_CLIENT_CORE, cpu_seconds, run_client, Servers
from sites import Comparison, Site, new_directory, start_daemon, start_redis
from harness import BUILD, ROOT, free_port, running
from peers import NGINX_MODULE, await_port, nginx_command
from report import print_table
from wrk_load import WrkLoad

DEBIAN_MODULES = "/usr/lib/nginx/modules"
PREMIUM = [f"user{number}" for number in range(1, PLAIN.keys, 10)]
# The least that does the job: a fixed window, which costs Redis less than Rateweir's default.
SCRIPT = f"""
    local limit = redis.call('HGET', 'tiers', KEYS[1]) == 'premium' and {2 * LIMIT} or {LIMIT}
    local used = redis.call('INCR', KEYS[1])
    if used == 1 then redis.call('EXPIRE', KEYS[1], 60) end
    return {{limit, limit - used, redis.call('TTL', KEYS[1])}}"""


def command(servers, port, http="", server="", location="", listen="", **options):
    return nginx_command(new_directory(servers), f"""
        keepalive_requests 100000000;
        {http}
        server {{
            listen 127.0.0.1:{port} backlog=4096 {listen};
            {server}
            location / {{ {location} empty_gif; }}
        }}""", **options)


def nginx(servers, port, **parts):
    return [servers.start(port, *command(servers, port, **parts))]


def limit_req(servers, port):
    return nginx(servers, port, location=f"limit_req zone=plan burst={LIMIT} nodelay;", http=f"""
        limit_req_zone $http_x_api_key zone=plan:64m rate={LIMIT}r/m;
        limit_req_status 429;""")


def module_parts(address):
    return {"modules": [BUILD / NGINX_MODULE], "location": "rateweir on;",
            "http": f"rateweir_server {address}; rateweir_on_error deny; rateweir_timeout 10s;"}


def module(servers, port, address=None, **policy):
    address = address or f"unix:{new_directory(servers)}/resp.sock"
    return [start_daemon(servers, {"resp": address}, **policy),
            *nginx(servers, port, **module_parts(address))]


def module_over_tcp(servers, port):
    return module(servers, port, f"127.0.0.1:{free_port()}")


def module_on_redis(servers, port):
    store_port, store = start_redis(servers)
    processes = module(
        servers, port, store={"redis": f"redis://127.0.0.1:{store_port}", "timeout": "10s"},
        customers={"by": "user", "default_tier": "free",
                   "tiers": dict.fromkeys(PREMIUM, "premium")},
        requests=[limit("plan", limit={"free": f"{LIMIT}/min", "premium": f"{2 * LIMIT}/min"})])
    return [store, *processes]


def lua_on_redis(servers, port):
    store_port, store = start_redis(servers)
    with redis.Redis("127.0.0.1", store_port) as client:
        client.hset("tiers", mapping=dict.fromkeys(PREMIUM, "premium"))
        digest = client.script_load(SCRIPT)
    modules = [f"{DEBIAN_MODULES}/{name}_module.so" for name in ("ndk_http", "ngx_http_lua")]
    return [store, *nginx(servers, port, modules=modules, location=f"""access_by_lua_block {{
        local store = require("nginx.redis"):new()
        assert(store:connect("127.0.0.1", {store_port}))
        local answer = assert(store:evalsha("{digest}", 1, ngx.var.http_x_api_key))
        store:set_keepalive(60000, 128)
        ngx.header["X-RateLimit-Limit"] = answer[1]
        ngx.header["X-RateLimit-Remaining"] = math.max(answer[2], 0)
        ngx.header["X-RateLimit-Reset"] = ngx.time() + answer[3]
        if answer[2] < 0 then ngx.exit(429) end
    }}""")]


def snippet(servers, port):
    daemon_port = free_port()
    upstream, server, location = ((ROOT / f"contrib/nginx/{name}.conf").read_text()
                                  for name in ("upstream", "server", "location"))
    return [start_daemon(servers, {"http": daemon_port}),
            *nginx(servers, port, http=upstream.replace(":7380", f":{daemon_port}"), server=server,
                   location=location)]


BARE = Site("nginx with no limit", nginx, limits=False)
LIMIT_REQ = Site("nginx, limit_req", limit_req)
COMPARISONS = [
    Comparison(Site("nginx, the module", module), LIMIT_REQ, 1.3, 1.15, BARE),
    Comparison(Site("nginx, the module over TCP", module_over_tcp), LIMIT_REQ, 1.3, 1.15),
    Comparison(Site("nginx, the module, tiers on Redis", module_on_redis),
               Site("nginx, Lua and a Redis script", lua_on_redis), 1 / 2, 1 / 3, BARE),
    Comparison(Site("nginx, the snippet", snippet), LIMIT_REQ, bare=BARE),
]

WORKERS = 32


def real_workers(servers, address):
    port = free_port()
    servers.enter_context(running([*ON_CLIENT_CORE, *command(
        servers, port, listen="reuseport", workers=WORKERS, **module_parts(f"unix:{address}"))]))
    await_port(port)
    return WrkLoad(servers, port, Input(form="site", connections=16 * WORKERS), seconds=2)


def played_workers(batch):
    """Sends what the module does, far faster than one core of nginx could."""
    def prepare(servers, address):
        count = 100_000 * round(batch ** 0.7)
        words = ["RW.PROXY", "198.51.100.7", "GET", "example.com", "/?user=user__rand_int__",
                 "x-forwarded-for x-api-key ", "X-Api-Key:user__rand_int__\n"]
        return lambda: run_client("redis-benchmark", "-s", address, "-c", WORKERS, "-P", batch,
                                  "-n", count, "-r", PLAIN.keys, *words) and count
    return prepare


def print_capacity():
    loads = {f"{WORKERS} real workers on one core": real_workers,
             **{f"{WORKERS} connections, {batch} in a write": played_workers(batch)
                for batch in (1, 8, 64)}}
    rows = []
    for name, prepare in loads.items():
        with Servers() as servers:
            address = servers.directory / "resp.sock"
            daemon = start_daemon(servers, {"resp": f"unix:{address}"})
            load = prepare(servers, address)
            cpu, began = cpu_seconds(daemon), time.monotonic()
            count = load()
            rows.append([name, f"{count / (time.monotonic() - began):,.0f}",
                         f"{count / (cpu_seconds(daemon) - cpu):,.0f}"])
    print_table("One daemon on its own core, for many workers",
                ["load", "requests a second", "a second of the daemon's CPU"], rows)
