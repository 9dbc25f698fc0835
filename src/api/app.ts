// Builds the Hono router from the list of routes.
import { Hono } from "hono";
import { routePath } from "hono/route";
import { TrieRouter } from "hono/router/trie-router";
import { refusalFor } from "../core/server/failures.ts";
import type { Env } from "../platform/bindings.ts";
import { checkEscapes } from "./http/input.ts";
import { CORS_HEADERS, errorReply } from "./http/replies.ts";
import type { Route } from "./http/route.ts";
import { ROUTES } from "./routes.ts";
import { serve } from "./serve.ts";
import { answerUnmatched } from "./unmatched.tsx";
import { serveUnnamed } from "./unnamed.ts";

/** A route's path and aliases, with the `r0` form of each that is under `v3`. */
const pathsOf = ({ path, aliases = [] }: Route): string[] =>
  [path, ...aliases].flatMap((full) => [
    ...new Set([full, full.replace(/^(\/_matrix\/(?:client|media))\/v3\//, "$1/r0/")]),
  ]);

// The trie router needs no compiling, which a cold isolate would pay for.
export const app = new Hono<{ Bindings: Env }>({ router: new TrieRouter() });

const PREFLIGHT_HEADERS = {
  ...CORS_HEADERS,
  // MSC4108's rendezvous makes conditional requests.
  "Access-Control-Allow-Headers": `${CORS_HEADERS["Access-Control-Allow-Headers"]}, If-Match, If-None-Match`,
  "Access-Control-Max-Age": "86400",
};

app.options("*", () => new Response(null, { status: 204, headers: PREFLIGHT_HEADERS }));

/** The first match wins, so routes that need a query parameter are registered first. */
const narrowestFirst = ROUTES.toSorted(
  (a, b) => Number(!a.onlyWithQuery) - Number(!b.onlyWithQuery),
);

for (const route of narrowestFirst) {
  app.on(route.method, pathsOf(route), async (context, next) => {
    if (route.onlyWithQuery && context.req.query(route.onlyWithQuery) === undefined) return next();
    try {
      if (route.method !== "GET") checkEscapes(context.req.url);
      return await serve(route, context).catch((error: unknown) =>
        serveUnnamed(route, context, error),
      );
    } catch (error) {
      if (!route.refuse) throw error;
      return route.refuse(refusalFor(error, route.path), context.req.raw, context.env);
    }
  });
}

for (const path of new Set(ROUTES.flatMap(pathsOf))) {
  app.all(path, ({ req }) => answerUnmatched(req.raw, 405));
}

app.notFound(({ req }) => answerUnmatched(req.raw, 404));

app.onError((error, context) => errorReply(error, routePath(context)));
