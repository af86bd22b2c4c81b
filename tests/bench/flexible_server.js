// rate-limiter-flexible's memory store behind Node's http. Arguments: full|bare PORT LIMIT-A-MINUTE
//
// "full" does what /v1/check does: it reads the query, and sends the same headers and JSON. "bare"
// cuts the key out of the URL and sends only a status, as nginx and HAProxy do here.
const http = require('node:http');
const { RateLimiterMemory } = require('rate-limiter-flexible');

const [port, limit] = process.argv.slice(3).map(Number);
const limiter = new RateLimiterMemory({ points: limit, duration: 60 });

function full(request, response) {
  const answer = (allowed) => ({ remainingPoints: remaining, msBeforeNext }) => {
    const reset = msBeforeNext / 1000;
    response.statusCode = allowed ? 200 : 429;
    response.setHeader('X-RateLimit-Limit', limit);
    response.setHeader('X-RateLimit-Remaining', remaining);
    response.setHeader('X-RateLimit-Reset', Math.ceil(Date.now() / 1000 + reset));
    response.setHeader('RateLimit', `"plan";r=${remaining};t=${Math.ceil(reset)}`);
    response.setHeader('RateLimit-Policy', `"plan";q=${limit};w=60`);
    response.setHeader('Content-Type', 'application/json');
    response.end(JSON.stringify({
      allowed, rule: 'plan', limit, remaining, reset, retry_after: allowed ? null : reset, delay: 0,
    }));
  };
  const user = new URL(request.url, 'http://limiter').searchParams.get('user');
  limiter.consume(user).then(answer(true), answer(false));
}

function bare(request, response) {
  const answer = (status) => () => {
    response.statusCode = status;
    response.end();
  };
  limiter.consume(request.url.slice(request.url.indexOf('=') + 1)).then(answer(200), answer(429));
}

http.createServer({ full, bare }[process.argv[2]]).listen(port, '127.0.0.1');
