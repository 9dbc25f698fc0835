import type { Context } from "hono";
import { authenticate } from "../features/accounts/authenticate.ts";
import { authenticateBrowser, notSignedIn } from "../features/accounts/browser-sessions.ts";
import { verifyRequest } from "../features/federation/trust/verify-request.ts";
import { heardFrom } from "../features/outbox/heard-from.ts";
import { openCurrentServer, type Server } from "../features/server.ts";
import type { Env } from "../platform/bindings.ts";
import { LIMITS, RATES } from "../platform/limits/requests.ts";
import { OAUTH_RATES } from "../platform/limits/oauth.ts";
import { TRUST_RATES } from "../platform/limits/trust.ts";
import { networkOf } from "../platform/network.ts";
import { RateLimiter } from "../platform/rate-limiter.ts";
import { forbidden, invalidParam, matrixError } from "../protocol/errors.ts";
import { relayError, RemoteError } from "../remote/errors.ts";
import { known } from "../store/sql.ts";
import { withoutUnsoundItems } from "./federation/separable.ts";
import { checkParams, parseJsonInput, parseShape, readText } from "./input.ts";
import { readBrowserToken } from "./pages/cookie.ts";
import { jsonReply } from "./replies.ts";
import type { Call, Route } from "./route.ts";

export type HttpContext = Context<{ Bindings: Env }>;

interface Admitted extends Partial<Pick<Call, "requester" | "origin" | "session">> {
  server: Server;
  /** The body, if it had to be read to check a signature. */
  text?: string;
}

const ALL_RATES = { ...RATES, ...OAUTH_RATES, ...TRUST_RATES };

const limiter = new RateLimiter();

/** Takes a request through everything that its route declares, then calls the handler. */
export async function serve(route: Route, context: HttpContext): Promise<Response> {
  const address = context.req.header("CF-Connecting-IP") ?? "";
  const { server, requester, origin, session, text } = await admit(route, context, address);

  const rate = route.rate ?? defaultRate(route);
  if (rate) throttle(server, rate, requester?.userId ?? origin ?? networkOf(address));

  const params = context.req.param();
  checkParams(params);
  try {
    const result = await route.handle({
      server,
      requester,
      origin,
      session,
      params,
      query: route.query && parseShape(route.query, context.req.query(), invalidParam),
      queries: (name) => context.req.queries(name) ?? [],
      ...(await readBody(route, context.req.raw, text)),
      request: context.req.raw,
      address,
      waitUntil: (work) => context.executionCtx.waitUntil(work),
    });
    return result instanceof Response ? result : jsonReply(result);
  } catch (error) {
    throw error instanceof RemoteError ? relayError(error) : error;
  }
}

function defaultRate({ access, method }: Route): Route["rate"] {
  if (access === "server") return "federation";
  return method === "GET" ? undefined : "write";
}

function throttle({ settings }: Server, rate: keyof typeof ALL_RATES, caller: string): void {
  if (settings.RATE_LIMITS === "on") limiter.take(`${rate} ${caller}`, ALL_RATES[rate]);
}

async function admit(route: Route, context: HttpContext, address: string): Promise<Admitted> {
  const { access } = route;
  if (access === "public") return openCurrentServer(context.env, known(undefined));
  if (access === "server") return admitServer(route, context, address);
  if (access === "visitor" || access === "browser") {
    const visit = await authenticateBrowser(context.env, readBrowserToken(context.req.raw));
    if (access === "browser" && !visit.session) throw notSignedIn();
    return visit;
  }
  const admitted = await authenticate(context.env, { token: requireToken(context), address });
  if (access === "admin" && !admitted.requester.admin)
    throw forbidden("You are not a server admin");
  return admitted;
}

async function admitServer(
  route: Route,
  { env, req, executionCtx }: HttpContext,
  address: string,
): Promise<Admitted> {
  const { server } = await openCurrentServer(env, known(undefined));
  const { method, url } = req.raw;
  const text = await readText(req.raw, route.maxBodyBytes ?? LIMITS.bodyBytes);
  const origin = await verifyRequest(server, {
    method,
    // Hono's own path is decoded.
    uri: url.slice(url.indexOf("/", "https://".length)),
    authorization: req.header("Authorization") ?? "",
    body: text,
    beforeSearch: () => throttle(server, "unknownKey", networkOf(address)),
  });
  executionCtx.waitUntil(heardFrom(env, origin));
  return { server, origin, text };
}

/** https://spec.matrix.org/v1.19/client-server-api/#using-access-tokens */
function requireToken({ req }: HttpContext): string {
  const token =
    /^Bearer +(\S+)$/i.exec(req.header("Authorization") ?? "")?.[1] ?? req.query("access_token");
  if (!token) throw matrixError(401, "M_MISSING_TOKEN", "Missing access token");
  return token;
}

async function readBody(
  route: Route,
  request: Request,
  alreadyRead: string | undefined,
): Promise<Pick<Call, "body" | "exactBody">> {
  if (!route.body) return { body: undefined, exactBody: () => ({}) };
  const { maxBodyBytes = LIMITS.bodyBytes, maxJsonDepth = LIMITS.jsonDepth } = route;
  let text = alreadyRead ?? (await readText(request, maxBodyBytes));
  if (text === "" && route.emptyBody) text = "{}";
  if (route.separableLists) text = withoutUnsoundItems(text, route.separableLists, maxJsonDepth);
  const { exact, shaped } = parseJsonInput(route.body, text, maxJsonDepth);
  return { body: shaped, exactBody: () => exact };
}
