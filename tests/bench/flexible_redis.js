// Load on Redis from rate-limiter-flexible. Arguments: PORT KEYS IN-FLIGHT DECISIONS LIMIT-A-MINUTE,
// and any percentiles at which to print a decision's microseconds.
const Redis = require('ioredis');
const { RateLimiterRedis } = require('rate-limiter-flexible');

const [port, keys, inFlight, decisions, points, ...percentiles] = process.argv.slice(2).map(Number);
const storeClient = new Redis(port, '127.0.0.1');
const limiter = new RateLimiterRedis({ storeClient, points, duration: 60 });
const times = new Float64Array(decisions);
let next = 0;

const ask = () => limiter.consume(`user${Math.floor(Math.random() * keys)}`);

async function keepAsking() {
  while (next++ < decisions) await ask();
}

// Apart from the above, since a slower client would cost Redis more for each decision.
async function keepTiming() {
  for (let turn = next++; turn < decisions; turn = next++) {
    const start = process.hrtime.bigint();
    await ask();
    times[turn] = Number(process.hrtime.bigint() - start) / 1000;
  }
}

async function main() {
  await storeClient.ping();
  await Promise.all(Array.from({ length: inFlight }, percentiles.length ? keepTiming : keepAsking));
  await storeClient.quit();
  times.sort();
  console.log(JSON.stringify(percentiles.map((rank) => times[Math.floor((decisions * rank) / 100)])));
}

main();
