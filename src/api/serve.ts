import type { Context } from "hono";
import { authenticate, type Requester } from "../features/accounts/authenticate.ts";
import { openCurrentServer, type Server } from "../features/server.ts";
import type { Env } from "../platform/bindings.ts";
import { LIMITS, RATES } from "../platform/limits.ts";
import { networkOf } from "../platform/network.ts";
import { RateLimiter } from "../platform/rate-limiter.ts";
import { forbidden, invalidParam, matrixError } from "../protocol/errors.ts";
import { known } from "../store/sql.ts";
import { checkParams, parseJsonInput, parseShape, readText } from "./input.ts";
import { jsonReply } from "./replies.ts";
import type { Call, Route } from "./route.ts";

export type HttpContext = Context<{ Bindings: Env }>;

const limiter = new RateLimiter();

/** Takes a request through everything that its route declares, then calls the handler. */
export async function serve(route: Route, context: HttpContext): Promise<Response> {
  const address = context.req.header("CF-Connecting-IP") ?? "";
  const { server, requester } = await admit(route, context, address);

  const rate = route.rate ?? (route.method === "GET" ? undefined : "write");
  if (rate && server.settings.RATE_LIMITS === "on") {
    limiter.take(`${rate} ${requester?.userId ?? networkOf(address)}`, RATES[rate]);
  }

  const params = context.req.param();
  checkParams(params);
  const result = await route.handle({
    server,
    requester,
    params,
    query: route.query && parseShape(route.query, context.req.query(), invalidParam),
    ...(await readBody(route, context.req.raw)),
    request: context.req.raw,
    address,
    waitUntil: (work) => context.executionCtx.waitUntil(work),
  });
  return result instanceof Response ? result : jsonReply(result);
}

async function admit(
  { access }: Route,
  context: HttpContext,
  address: string,
): Promise<{ server: Server; requester?: Requester }> {
  if (access === "public") return openCurrentServer(context.env, known(undefined));
  const admitted = await authenticate(context.env, { token: requireToken(context), address });
  if (access === "admin" && !admitted.requester.admin)
    throw forbidden("You are not a server admin");
  return admitted;
}

/** https://spec.matrix.org/v1.19/client-server-api/#using-access-tokens */
function requireToken({ req }: HttpContext): string {
  const token =
    /^Bearer +(\S+)$/i.exec(req.header("Authorization") ?? "")?.[1] ?? req.query("access_token");
  if (!token) throw matrixError(401, "M_MISSING_TOKEN", "Missing access token");
  return token;
}

async function readBody(route: Route, request: Request): Promise<Pick<Call, "body" | "exactBody">> {
  if (!route.body) return { body: undefined, exactBody: () => ({}) };
  const text = await readText(request, route.maxBodyBytes ?? LIMITS.bodyBytes);
  const { exact, shaped } = parseJsonInput(
    route.body,
    text === "" && route.emptyBody ? "{}" : text,
  );
  return { body: shaped, exactBody: () => exact };
}
