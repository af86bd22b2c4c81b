'use strict';

const { setTimeout: sleep } = require('node:timers/promises');
const { Client } = require('./client.js');

/** @import { Socket } from 'node:net' */
/** @import { Request, Response } from 'express' */
/** @import { Reply } from './client.js' */
/** @import { Decision, Value } from './index.js' */

const HEADERS = [
  'X-RateLimit-Limit',
  'X-RateLimit-Remaining',
  'X-RateLimit-Reset',
  'RateLimit',
  'RateLimit-Policy',
  'Retry-After',
].map((name) => [name, name.toLowerCase()]);
/** @type {Record<number, number>} The daemon's status, and the client's. */
const REFUSALS = { 400: 400, 431: 400, 401: 500, 403: 500 };
/** At 64 KiB with the headers, the daemon would close the connection that other requests share. */
const MAX_TARGET = 60_000;
const MINUTE = 60_000;

/** @param {Request} req */
function userId(req) {
  return /** @type {{ user?: { id?: Value } }} */ (req).user?.id;
}

function occasionalWarning() {
  let quietUntil = 0;
  return (/** @type {Error} */ error) => {
    if (Date.now() < quietUntil) return;
    quietUntil = Date.now() + MINUTE;
    console.warn(`rateweir: a call to the daemon failed: ${error.message}`);
  };
}

/** @param {Record<string, Value>} values */
function encode(values) {
  const query = new URLSearchParams();
  for (const name in values) {
    const value = values[name];
    if (value !== undefined && value !== null) query.append(name, String(value));
  }
  return query.toString();
}

/** @param {Record<string, Value>} values */
function toJson(values) {
  return JSON.stringify(values, (_, value) => (typeof value === 'bigint' ? `${value}` : value));
}

/**
 * @param {number} status
 * @param {string} cause
 */
function refusal(status, cause) {
  return Object.assign(new Error(`rateweir refused the question: ${cause}`), { status });
}

/**
 * @param {Response} res
 * @param {Reply} reply
 */
function copyHeaders(res, reply) {
  for (const [name, lowerCase] of HEADERS) {
    const value = reply.headers.get(lowerCase);
    if (value !== undefined) res.setHeader(name, value);
  }
}

/**
 * @param {Request} req
 * @param {Response} res
 */
function hasEnded(req, res) {
  return res.writableFinished || req.socket.destroyed;
}

/**
 * Node cannot tell the address of a client that has reset its connection. A Unix socket has no
 * address at either end.
 * @param {Request} req
 */
function hasLostAddress(req) {
  return !req.ip && Boolean(req.socket.destroyed || req.socket.localAddress);
}

/** @type {WeakMap<Socket, Set<() => void>>} */
const socketWatchers = new WeakMap();

/**
 * Calls `done` once, when the response has been sent or the client has left. A response that is
 * pipelined behind another has no socket yet, and is never told that this has closed.
 * @param {Request} req
 * @param {Response} res
 * @param {() => void} done
 */
function whenEnded(req, res, done) {
  if (hasEnded(req, res)) return done();
  if (res.socket) return void res.once('close', done);

  const watchers = socketWatchers.get(req.socket) ?? new Set();
  if (!socketWatchers.has(req.socket)) {
    socketWatchers.set(req.socket, watchers);
    req.socket.once('close', () => watchers.forEach((watcher) => watcher()));
  }
  const once = () => watchers.delete(once) && done();
  watchers.add(once);
  res.once('close', once);
}

/** @type {typeof import('./index.js').rateweir} */
function rateweir(options = {}) {
  const { address = '127.0.0.1:7380', token, tls, timeout = 500, failOpen = true } = options;
  const { user = userId, attributes, settle, onError = occasionalWarning() } = options;
  const daemon = new Client({ address, token, tls, timeout });

  /**
   * Nothing is left to fail by now, so errors go to `onError`. A response that never began has no
   * status, which keeps the charge: hanging up must not be a way to get work for nothing.
   * @param {string} ticket
   * @param {Request} req
   * @param {Response} res
   */
  function settleTicket(ticket, req, res) {
    const report = (/** @type {Error} */ error) => onError(error, req);
    const send = (/** @type {Record<string, Value>} */ more, /** @type {boolean} */ isLast) => {
      const values = { status: res.headersSent ? res.statusCode : undefined, ...more, ticket };
      const onReply = (/** @type {Reply} */ reply) => {
        if (reply.status === 200) return;
        if (!isLast) send({}, true); // a bad cost must not keep the slot
        report(new Error(`${reply.status} ${reply.body}`));
      };
      daemon.call('/v1/settle', toJson(values), onReply, report);
    };
    try {
      send(settle?.(req, res) ?? {}, !settle);
    } catch (error) {
      send({}, true);
      report(/** @type {Error} */ (error));
    }
  }

  /**
   * Fails if the daemon is at fault. Even an answer that comes too late has its ticket settled.
   * @param {string} target
   * @param {Request} req
   * @param {Response} res
   * @returns {Promise<{ reply: Reply, decision?: Decision, ticket?: string }>}
   */
  function ask(target, req, res) {
    return new Promise((resolve, reject) => {
      const onReply = (/** @type {Reply} */ reply) => {
        if (reply.status in REFUSALS) return resolve({ reply });
        try {
          if (![200, 429].includes(reply.status)) throw new Error(`${reply.status} ${reply.body}`);
          const decision = JSON.parse(reply.body);
          const { ticket } = decision;
          if (ticket) {
            delete decision.ticket; // an application may well show its clients the rest
            whenEnded(req, res, () => settleTicket(ticket, req, res));
          }
          resolve({ reply, decision, ticket });
        } catch (error) {
          reject(error);
        }
      };
      daemon.call(target, undefined, onReply, reject);
    });
  }

  /**
   * Whether the request goes ahead. If not, it has been answered. One that the daemon cannot read
   * is an error, or a client could dodge its limit by being unreadable. So is a refusal of this
   * caller, which would last.
   * @param {Request} req
   * @param {Response} res
   */
  async function admit(req, res) {
    // Or a client could shed its limits and bans by not waiting for the answer.
    if (hasLostAddress(req)) {
      res.destroy();
      return false;
    }
    const query = encode({
      user: user(req),
      ip: req.ip,
      method: req.method,
      host: req.hostname,
      path: req.baseUrl + req.path,
      ...attributes?.(req),
      wait: false, // a leaky bucket's delay must not count against the timeout
    });
    if (query.length > MAX_TARGET) throw refusal(400, 'its attributes are too long');

    let answer;
    try {
      answer = await ask(`/v1/check?${query}`, req, res);
    } catch (error) {
      onError(/** @type {Error} */ (error), req);
      if (!failOpen) res.status(503).json({ error: 'Service Unavailable' });
      return failOpen;
    }
    const { reply, decision, ticket } = answer;
    if (!decision) throw refusal(REFUSALS[reply.status], reply.body);

    const { allowed, rule, delay, retry_after: wait } = (res.locals.rateLimit = decision);
    copyHeaders(res, reply);
    if (!allowed) {
      const retryAfter = wait && Math.ceil(wait);
      res.status(429).json({ error: 'Too Many Requests', retryAfter, limit: rule });
    } else if (delay > 0) {
      await sleep(Math.ceil(delay * 1000));
    }
    // A request whose ticket is settled already would work without holding its slot.
    return allowed && !(ticket && hasEnded(req, res));
  }

  return (req, res, next) => {
    admit(req, res).then((admitted) => admitted && next(), next);
  };
}

exports.rateweir = rateweir;
