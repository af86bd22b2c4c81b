"""Express with the middleware, against rate-limiter-flexible on Redis."""

from request_inputs import LIMIT
from sites import Comparison, Site, start_daemon, start_redis
from harness import ROOT, free_port
from peers import NODE_ENV


def express(servers, port, *limiter):
    return servers.start(port, "node", ROOT / "tests/bench/express_site.js", port, *limiter,
                         env=NODE_ENV)


def with_rateweir(servers, port):
    http = free_port()
    return [start_daemon(servers, {"http": http}), express(servers, port, "rateweir", http)]


def with_flexible(servers, port):
    redis_port, redis = start_redis(servers)
    return [redis, express(servers, port, "flexible", redis_port, LIMIT)]


COMPARISONS = [Comparison(
    Site("Express, the middleware", with_rateweir),
    Site("Express, rate-limiter-flexible on Redis", with_flexible), most=1,
    bare=Site("Express with no limit", lambda *where: [express(*where, "none")], limits=False))]
