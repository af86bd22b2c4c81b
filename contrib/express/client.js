// One pipelined connection to the daemon's HTTP API. The calls of one turn of the event loop go in
// one write, which costs both sides a fraction of what node:http's requests would.
'use strict';

const { validateHeaderValue } = require('node:http');
const net = require('node:net');
const tls = require('node:tls');

/** @typedef {{ status: number, headers: Map<string, string>, body: string }} Reply */
/**
 * @typedef {object} Call
 * @property {string} text The HTTP request.
 * @property {(reply: Reply) => void} onReply May still come after `onError`, if that was a timeout.
 * @property {(error: Error) => void} onError
 * @property {NodeJS.Timeout} [timer]
 * @property {Connection} [connection]
 * @property {boolean} [isOver] One of the two has been called.
 */

const RETRY_MS = 10;
/** How long a connection that has been given up is still read. */
const LINGER_MS = 10_000;
/** Far more than any reply of the daemon's. */
const MAX_REPLY = 1 << 20;

/** @param {string} address */
function parseAddress(address) {
  if (address.startsWith('unix:')) return { path: address.slice('unix:'.length) };
  if (/^\d+$/.test(address)) return { host: '127.0.0.1', port: Number(address) };
  const { hostname, port } = new URL(address.startsWith('http://') ? address : `http://${address}`);
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) || 80 };
}

/**
 * The reply at `start` and where it ends, or nothing if it is incomplete.
 * @param {string} input
 * @param {number} start
 */
function parseReply(input, start) {
  const headEnd = input.indexOf('\r\n\r\n', start);
  if (headEnd < 0) return undefined;
  const headers = new Map();
  for (let at = input.indexOf('\r\n', start); at < headEnd; ) {
    const colon = input.indexOf(':', at);
    const name = input.slice(at + 2, colon).toLowerCase();
    at = input.indexOf('\r\n', at + 2);
    headers.set(name, input.slice(colon + 1, at).trim());
  }
  const status = Number(input.slice(start + 'HTTP/1.1 '.length, start + 'HTTP/1.1 200'.length));
  const end = headEnd + 4 + Number(headers.get('content-length'));
  if (!(status && end >= headEnd + 4)) throw new Error('the answer is not from listen.http');
  if (end > input.length) return undefined;
  return { status, headers, body: input.slice(headEnd + 4, end), end };
}

class Connection {
  /** @type {Call[]} Sent, and not answered. */
  calls = [];
  input = '';
  hasAnswered = false;

  /**
   * @param {net.Socket} socket
   * @param {(error: Error) => void} onClose
   */
  constructor(socket, onClose) {
    let cause = new Error('the daemon closed the connection');
    // The calls' timers keep the process alive for as long as it needs to be.
    this.socket = socket.setNoDelay().setEncoding('latin1').unref();
    socket.on('data', (text) => this.receive(String(text)));
    socket.on('error', (error) => (cause = error)).on('close', () => onClose(cause));
  }

  /** @param {Call[]} calls */
  send(calls) {
    let text = '';
    for (const call of calls) {
      call.connection = this;
      this.calls.push(call);
      text += call.text;
    }
    this.socket.write(text);
  }

  /** @param {string} text */
  receive(text) {
    const input = this.input + text;
    const replies = [];
    let used = 0;
    try {
      for (let reply; (reply = parseReply(input, used)); used = reply.end) replies.push(reply);
      if (input.length - used > MAX_REPLY) throw new Error('the answer is too long');
    } catch (error) {
      this.socket.destroy(/** @type {Error} */ (error));
    }
    this.input = input.slice(used);
    this.hasAnswered ||= replies.length > 0;
    for (const [index, call] of this.calls.splice(0, replies.length).entries()) {
      clearTimeout(call.timer);
      call.isOver = true;
      call.onReply(replies[index]);
    }
  }

  /** Answers that come late may have tickets, which must still be settled. */
  retire() {
    this.socket.end().setTimeout(LINGER_MS, () => this.socket.destroy());
  }
}

class Client {
  /** @type {Call[]} */
  unsent = [];
  /** @type {Connection | undefined} */
  connection;
  /** @type {number | undefined} Since when connections have failed without an answer. */
  failingSince;
  /** @type {Error | undefined} */
  lastFailure;

  /** @param {import('./index.js').Options & { address: string, timeout: number }} options */
  constructor({ address, token, timeout, tls: secure }) {
    const isSecure = secure || address.startsWith('tls:');
    const where = parseAddress(address.replace(/^tls:/, ''));
    const { host = 'localhost', port } = where;
    const servername = net.isIP(host) ? undefined : host;
    const settings = /** @type {net.NetConnectOpts} */ (where);

    this.timeout = timeout;
    this.connect = () =>
      isSecure ? tls.connect({ servername, ...secure, ...where }) : net.connect(settings);
    this.headers = `Host: ${net.isIPv6(host) ? `[${host}]` : host}${port ? `:${port}` : ''}\r\n`;
    if (token) {
      validateHeaderValue('X-Rateweir-Token', token.trim());
      this.headers += `X-Rateweir-Token: ${token.trim()}\r\n`;
    }
  }

  /**
   * @param {string} target
   * @param {string | undefined} body With one, it is a POST.
   * @param {Call['onReply']} onReply
   * @param {Call['onError']} onError
   */
  call(target, body, onReply, onError) {
    const head = `${body ? 'POST' : 'GET'} ${target} HTTP/1.1\r\n${this.headers}`;
    const rest = body ? `Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}` : '\r\n';
    const text = head + rest;
    if (this.unsent.push({ text, onReply, onError }) === 1) setImmediate(this.flush);
  }

  flush = () => {
    const calls = this.unsent.filter((call) => !call.isOver);
    this.unsent = [];
    if (calls.length === 0) return;
    // A busy process runs its timers before it reads: first see whether the answer is there.
    for (const call of calls) {
      call.timer ??= setTimeout(() => setImmediate(this.expire, call), this.timeout);
    }
    (this.connection ??= this.open()).send(calls);
  };

  open() {
    /** @type {Connection} */
    const connection = new Connection(this.connect(), (error) => this.onClose(connection, error));
    return connection;
  }

  /** @param {Call} call */
  expire = (call) => {
    if (call.isOver) return;
    if (call.connection === this.connection) {
      this.connection?.retire();
      this.connection = undefined;
    }
    const cause = call.connection?.hasAnswered ? undefined : this.lastFailure?.message;
    fail(call, new Error(`no answer within ${this.timeout} ms${cause ? `: ${cause}` : ''}`));
  };

  /**
   * A daemon that restarts is back at once, so what it left unanswered is sent again. One that has
   * been gone for longer than the timeout keeps no request waiting.
   * @param {Connection} connection
   * @param {Error} error
   */
  onClose(connection, error) {
    const calls = connection.calls.splice(0).filter((call) => !call.isOver);
    if (connection === this.connection) this.connection = undefined;
    if (connection.hasAnswered) this.failingSince = this.lastFailure = undefined;
    if (calls.length === 0) return;
    if (!connection.hasAnswered) {
      this.failingSince ??= performance.now();
      this.lastFailure = error;
    }
    if (performance.now() - (this.failingSince ?? Infinity) >= this.timeout) {
      for (const call of calls) fail(call, error);
      return;
    }
    if (this.unsent.length === 0) setTimeout(this.flush, connection.hasAnswered ? 0 : RETRY_MS);
    this.unsent = calls.concat(this.unsent);
  }
}

/**
 * @param {Call} call
 * @param {Error} error
 */
function fail(call, error) {
  clearTimeout(call.timer);
  call.isOver = true;
  call.onError(error);
}

exports.Client = Client;
