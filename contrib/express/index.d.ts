import type { ConnectionOptions } from 'node:tls';
import type { Request, RequestHandler, Response } from 'express';

export type Value = string | number | bigint | boolean | null | undefined;

/** Times are seconds from now. It is left in `res.locals.rateLimit`. */
export interface Decision {
  allowed: boolean;
  /** The limit described, or null if none applies. */
  rule: string | null;
  limit: number | null;
  remaining: number | null;
  reset: number | null;
  retry_after: number | null;
  delay: number;
}

export interface Options {
  /** The policy's `listen.http`: [tls:][HOST:]PORT or unix:PATH. Default: 127.0.0.1:7380. */
  address?: string;
  /** The content of the policy's `listen.token_file`. */
  token?: string;
  /** Turns TLS on, with the options of `tls.connect`, such as `ca`. */
  tls?: ConnectionOptions;
  /** Milliseconds to wait for the daemon. Default: 500. */
  timeout?: number;
  /** Whether a request goes ahead when the daemon does not answer, or gets 503. Default: true. */
  failOpen?: boolean;
  /** Who is asking. Default: `req.user.id`. */
  user?: (req: Request) => Value;
  /** More attributes, or `cost`, `tier` and `max_wait`. They replace those of the same name. */
  attributes?: (req: Request) => Record<string, Value>;
  /**
   * What a request really cost, such as `{ tokens: res.locals.tokens }`. It is called when the
   * response has ended or the client has left, if a limit needs settling.
   */
  settle?: (req: Request, res: Response) => Record<string, Value>;
  /** Told each time the daemon does not answer. Default: a warning, at most once a minute. */
  onError?: (error: Error, req: Request) => void;
}

/** Makes the middleware. Put it after whatever sets `req.user`. */
export function rateweir(options?: Options): RequestHandler;
