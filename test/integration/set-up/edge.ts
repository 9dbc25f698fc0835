import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import type { AddressInfo } from "node:net";
import type { SecureContextOptions } from "node:tls";
import { inject } from "vitest";
import { ASKED_URL_HEADER } from "../../meter/records.ts";

export interface Asked {
  /** The whole URL, as the caller wrote it. */
  url: string;
  /** Sends it on to the homeserver, perhaps changed. */
  forward: (change?: { uri?: string; authorization?: string }) => Promise<Response>;
}

export type Rule = (asked: Asked) => Promise<Response> | Response | undefined;

/** Stands in front of a homeserver as a proxy does, and misbehaves as its `rule` says. */
export async function startEdge(upstream: () => string, tls?: SecureContextOptions) {
  const listener: http.RequestListener = (request, response) => {
    const uri = request.url!;
    const asked: Asked = {
      url: String(request.headers[ASKED_URL_HEADER.toLowerCase()] ?? edge.url + uri),
      forward: (change = {}) =>
        fetch(upstream() + (change.uri ?? uri), {
          headers: { Authorization: change.authorization ?? request.headers.authorization ?? "" },
        }),
    };
    void Promise.resolve(edge.rule(asked) ?? asked.forward()).then(async (reply) => {
      const headers = [...reply.headers].filter(
        ([name]) => !/^content-(enc|len)|^transfer/.test(name),
      );
      response.writeHead(reply.status, Object.fromEntries(headers)).end(await reply.text());
    });
  };
  const { cert, key } = inject("tls");
  const server = tls
    ? https.createServer({ cert, key, ...tls }, listener)
    : http.createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const edge = {
    url: tls ? `https://localhost:${port}` : `http://127.0.0.1:${port}`,
    rule: (() => undefined) as Rule,
    async [Symbol.asyncDispose]() {
      server.closeAllConnections();
      await once(server.close(), "close");
    },
  };
  return edge;
}

/** What Cloudflare's URL normalisation does: decodes unreserved escapes, and upper-cases the rest. */
export const normalise: Rule = ({ url, forward }) =>
  forward({
    uri: url.replace(/^https?:\/\/[^/]+/, "").replaceAll(/%[\da-f]{2}/gi, (escape) => {
      const character = String.fromCharCode(parseInt(escape.slice(1), 16));
      return /[\w.~-]/.test(character) ? character : escape.toUpperCase();
    }),
  });
