// An Express site. Arguments: PORT LIMITER [LIMITER'S-PORT LIMIT-A-MINUTE]
const express = require('express');

const [port, limiter, limiterPort, points] = process.argv.slice(2);
const user = (req) => req.get('X-Api-Key');

// With the three headers that its README shows, where ours sets five.
function flexible() {
  const Redis = require('ioredis');
  const { RateLimiterRedis } = require('rate-limiter-flexible');
  const storeClient = new Redis(Number(limiterPort), '127.0.0.1');
  const limits = new RateLimiterRedis({ storeClient, points: Number(points), duration: 60 });

  return (req, res, next) => {
    limits.consume(user(req)).then(
      ({ remainingPoints, msBeforeNext }) => {
        res.setHeader('X-RateLimit-Limit', points);
        res.setHeader('X-RateLimit-Remaining', remainingPoints);
        res.setHeader('X-RateLimit-Reset', Math.ceil((Date.now() + msBeforeNext) / 1000));
        next();
      },
      () => res.status(429).end(),
    );
  };
}

const app = express();
if (limiter === 'flexible') app.use(flexible());
if (limiter === 'rateweir') {
  const { rateweir } = require('../../contrib/express');
  app.use(rateweir({ address: limiterPort, user, timeout: 20_000, failOpen: false }));
}
app.use((req, res) => res.end('ok'));
app.listen(Number(port), '127.0.0.1');
