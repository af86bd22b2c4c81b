// rate-limiter-flexible's memory store behind Node's http. Arguments: PORT LIMIT-A-MINUTE
const http = require('node:http');
const { RateLimiterMemory } = require('rate-limiter-flexible');

const [port, points] = process.argv.slice(2).map(Number);
const limiter = new RateLimiterMemory({ points, duration: 60 });

http.createServer((request, response) => {
  const answer = (status) => ({ remainingPoints, msBeforeNext }) => {
    response.statusCode = status;
    response.setHeader('X-RateLimit-Limit', points);
    response.setHeader('X-RateLimit-Remaining', remainingPoints);
    response.setHeader('X-RateLimit-Reset', Math.ceil((Date.now() + msBeforeNext) / 1000));
    response.end();
  };
  limiter.consume(request.url.slice(request.url.indexOf('=') + 1)).then(answer(200), answer(429));
}).listen(port, '127.0.0.1');
