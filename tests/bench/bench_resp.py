"""Server CPU for one decision over the Redis protocol, against Redis running a Lua limiter."""

from servers import Servers, measure, print_table, run_client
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
OURS, THROTTLE, REDIS = "rateweir, RW.CHECK", "rateweir, CL.THROTTLE", "Redis, a token bucket in Lua"


def benchmark_load(port, in_flight, count, command):
    first = run_client("redis-cli", "-p", port, *command).split()
    assert first[:2] == ["0", str(LIMIT)], first

    def load():
        run_client("redis-benchmark", "-p", port, "-c", CONNECTIONS, "-P", in_flight, "-n", count,
                   "-r", KEYS, "-q", *command)
        return count
    return load


def main():
    ours, theirs = free_port(), free_port()
    with Servers() as servers:
        rateweir = servers.start_rateweir(f"""
            listen: {{resp: "127.0.0.1:{ours}"}}
            requests: [{{name: plan, key: [user], limit: {LIMIT}/min}}]""")
        redis = servers.start(theirs, "redis-server", "--bind", "127.0.0.1", "--port", theirs,
                              "--save", "", "--dir", servers.directory)
        bucket, counter = (run_client("redis-cli", "-p", theirs, "SCRIPT", "LOAD", script).strip()
                           for script in (GCRA, COUNTER))

        for in_flight, our_count, their_count, target in ((32, 800_000, 128_000, 10),
                                                          (1, 50_000, 50_000, 1.5)):
            cases = {
                OURS: (rateweir, benchmark_load(ours, in_flight, our_count,
                                                ["RW.CHECK", "user", KEY])),
                THROTTLE: (rateweir, benchmark_load(ours, in_flight, our_count,
                                                    ["CL.THROTTLE", KEY, LIMIT - 1, LIMIT, 60])),
                REDIS: (redis, benchmark_load(theirs, in_flight, their_count,
                                              ["EVALSHA", bucket, 1, KEY, LIMIT])),
                "Redis, a bare counter in Lua": (redis, benchmark_load(
                    theirs, in_flight, their_count, ["EVALSHA", counter, 1, f"n:{KEY}", LIMIT])),
            }
            print_table(f"RESP: {KEYS:,} keys, {CONNECTIONS} connections, {in_flight} in flight on "
                        "each", measure(cases), OURS, {REDIS: target})


if __name__ == "__main__":
    main()
