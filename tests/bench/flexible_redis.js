// Load on Redis from rate-limiter-flexible. Arguments: PORT KEYS IN-FLIGHT DECISIONS LIMIT-A-MINUTE
const Redis = require('ioredis');
const { RateLimiterRedis } = require('rate-limiter-flexible');

const [port, keys, inFlight, decisions, points] = process.argv.slice(2).map(Number);
const storeClient = new Redis(port, '127.0.0.1');
const limiter = new RateLimiterRedis({ storeClient, points, duration: 60 });
let left = decisions;

async function keepAsking() {
  while (left-- > 0) await limiter.consume(`user${Math.floor(Math.random() * keys)}`);
}

Promise.all(Array.from({ length: inFlight }, keepAsking)).then(() => storeClient.quit());
