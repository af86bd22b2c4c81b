"""Server CPU for one decision over the Redis protocol, against Redis running a Lua limiter."""

from servers import Servers, compare, run_client
from harness import free_port

KEYS = 100_000
CONNECTIONS = 50
LIMIT = 1000  # a minute

# The leanest script that gives CL.THROTTLE's answer: one key, holding when its bucket is full.
GCRA = """
local clock = redis.call('TIME')
local now, limit = clock[1] * 1000000 + clock[2], tonumber(ARGV[1])
local step = 60000000 / limit
local debt = math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0) + step
local over = debt - limit * step
if over > 0 then return {1, limit, 0, math.ceil(over / 1e6), math.ceil((debt - step) / 1e6)} end
redis.call('SET', KEYS[1], now + debt, 'PX', math.ceil(debt / 1000) + 60000)
return {0, limit, math.floor(-over / step), -1, math.ceil(debt / 1e6)}
"""
# Less than a limiter's answer needs, to show how little a Lua call can cost.
COUNTER = """
local count, limit = redis.call('INCR', KEYS[1]), tonumber(ARGV[1])
if count == 1 then redis.call('EXPIRE', KEYS[1], 60) end
return {count > limit and 1 or 0, limit}
"""
KEY = "user__rand_int__"
OURS, THROTTLE = "rateweir, RW.CHECK", "rateweir, CL.THROTTLE"
REDIS = "Redis, a token bucket in Lua"


def benchmark_load(port, in_flight, count, command):
    first = run_client("redis-cli", "-p", port, *command).split()
    assert first[:2] == ["0", str(LIMIT)], first

    def load():
        run_client("redis-benchmark", "-p", port, "-c", CONNECTIONS, "-P", in_flight, "-n", count,
                   "-r", KEYS, "-q", *command)
        return count
    return load


def rateweir_case(servers, in_flight, count, *command):
    port = free_port()
    pid = servers.start_rateweir(f"""
        listen: {{resp: "127.0.0.1:{port}"}}
        requests: [{{name: plan, key: [user], limit: {LIMIT}/min}}]""")
    return pid, benchmark_load(port, in_flight, count, command)


def redis_case(servers, in_flight, count, script):
    port = free_port()
    pid = servers.start(port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                        "--dir", servers.directory)
    digest = run_client("redis-cli", "-p", port, "SCRIPT", "LOAD", script).strip()
    return pid, benchmark_load(port, in_flight, count, ["EVALSHA", digest, 1, KEY, LIMIT])


def main():
    for in_flight, ours, theirs, target in ((32, 1_200_000, 200_000, 10), (1, 80_000, 80_000, 1.5)):
        with Servers() as servers:
            cases = {
                OURS: rateweir_case(servers, in_flight, ours, "RW.CHECK", "user", KEY),
                THROTTLE: rateweir_case(servers, in_flight, ours, "CL.THROTTLE", KEY, LIMIT - 1,
                                        LIMIT, 60),
                REDIS: redis_case(servers, in_flight, theirs, GCRA),
                "Redis, a bare counter in Lua": redis_case(servers, in_flight, theirs, COUNTER),
            }
            compare(f"RESP: {KEYS:,} keys, {CONNECTIONS} connections, {in_flight} in flight each",
                    cases, OURS, {REDIS: target})


if __name__ == "__main__":
    main()
