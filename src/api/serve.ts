// The steps between the router and a handler: authentication, rate limit, validation and reply.
import { chargeRequest } from "../core/quotas/allowances.ts";
import type { Requester } from "../core/requester/authenticate.ts";
import { confirmCaller } from "../core/requester/check-caller.ts";
import { forgetRequester, isConfirmed, recallRequester } from "../core/requester/recall.ts";
import { actingFor, openServer, type Server } from "../core/server/server.ts";
import { isOperatorToken } from "../features/operations/operator-tokens.ts";
import { RESTORE_KEY_PREFIX } from "../platform/archive.ts";
import { LIMITS } from "../platform/limits/requests.ts";
import { networkOf } from "../platform/network.ts";
import { digest } from "../platform/secrets.ts";
import { invalidParam, MatrixError } from "../protocol/errors.ts";
import { JsonStream } from "../protocol/json-stream.ts";
import { relayError, RemoteError } from "../remote/errors.ts";
import { isCongestion } from "../store/database/database.ts";
import {
  admit,
  type Admitted,
  checkAccountRestrictions,
  findToken,
  type HttpContext,
} from "./admit.ts";
import { checkParams, decodeBody, parseJsonInput, parseShape, readText } from "./http/input.ts";
import { attributeBody, releaseBody } from "./http/large-bodies.ts";
import { publicUrlOf } from "./http/public-url.ts";
import { refund, throttle } from "./http/rates.ts";
import { jsonReply, streamedReply } from "./http/replies.ts";
import type { Call, Route } from "./http/route.ts";
import { withLocalDefaults } from "./proxies.ts";
import { answerUnmatched } from "./unmatched.tsx";

/** Takes a request through everything that its route declares, then calls the handler. */
export const serve = (route: Route, context: HttpContext): Promise<Response> =>
  serveRequest(route, context).finally(() => releaseBody(context.req.raw));

async function serveRequest(route: Route, context: HttpContext): Promise<Response> {
  const address = context.req.header("CF-Connecting-IP") ?? "";
  const token = route.restoring && findToken(context);
  if (
    route.restoring &&
    token &&
    (isOperatorToken(token) || token.startsWith(RESTORE_KEY_PREFIX))
  ) {
    const { env, req } = context;
    const result = await route.restoring({ env, request: req.raw, address, token });
    return result instanceof Response ? result : jsonReply(result);
  }
  if (route.servedIf && !route.servedIf(await openServer(context.env))) {
    return answerUnmatched(context.req.raw, 404);
  }
  const recalled = route.recallsCaller && recall(route, context, address);
  if (recalled) {
    const server = await openServer(context.env);
    return serveRecalled(route, context, withActor({ server, requester: recalled, address }));
  }
  return serveInFull(route, context, { address });
}

interface Received {
  address: string;
  /** The body, if it has been read already. */
  text?: string | Promise<string>;
}

async function serveInFull(
  route: Route,
  context: HttpContext,
  arrival: Received,
): Promise<Response> {
  const { address } = arrival;
  const { refresh, ...admitted } = await admit(route, context, address);
  applyRateLimit(route, withActor({ ...arrival, ...admitted }));
  // The rate limit comes first, so that a flood is refused without a call to D1.
  const server = refresh ? await refresh() : admitted.server;
  const caller = withActor({ ...arrival, ...admitted, server });
  const user = caller.requester ?? caller.session;
  if (user) attributeBody(context.req.raw, user.userId);
  return answer(route, context, caller);
}

type Caller = Admitted & Received;

/** Sets the user or remote server whose quotas and rate overrides apply to the request. */
function withActor<Known extends Caller>(caller: Known): Known {
  const { server, requester, session, origin } = caller;
  const user = requester ?? session;
  const id = user?.userId ?? origin;
  return id ? { ...caller, server: actingFor(server, id, { hasNoQuotas: user?.admin }) } : caller;
}

function applyRateLimit(route: Route, { server, requester, origin, address }: Caller): void {
  const rate = rateOf(route, server);
  if (rate) throttle(server, rate, requester?.userId ?? origin ?? networkOf(address));
}

/** A handler that reads marks its device as seen, so it can use an entry that is due for that. */
function recall(route: Route, context: HttpContext, address: string): Requester | undefined {
  const token = findToken(context);
  const entry = token ? recallRequester(digest(token)) : undefined;
  if (!entry || (route.recallsCaller === "to write" && entry.until <= Date.now())) return undefined;
  return { ...entry.requester, recalled: { address, isConfirmed: false } };
}

/**
 * Runs the handler for the user who last had this token, without first looking the token up. No
 * reply or error is sent unless the handler confirms the caller. If it does not, the token is
 * forgotten and the request is served again in full.
 */
async function serveRecalled(
  route: Route,
  context: HttpContext,
  caller: Caller & { requester: Requester },
): Promise<Response> {
  const { server, requester, address } = caller;
  const rate = rateOf(route, server);
  try {
    checkAccountRestrictions(route, caller);
    applyRateLimit(route, caller);
  } catch {
    return serveInFull(route, context, { address });
  }
  attributeBody(context.req.raw, requester.userId);
  const text = route.body && readText(context.req.raw, route.maxBodyBytes ?? LIMITS.bodyBytes);
  const reply = answer(route, context, { ...caller, text });
  const [outcome] = await Promise.allSettled([reply, text]);
  // That error says nothing of the caller, and serving them again would add to D1's queue.
  if (outcome.status === "rejected" && isCongestion(outcome.reason)) return reply;
  // A write that failed may yet have landed, so it is not repeated unless its caller has changed.
  if (route.method !== "GET") await Promise.allSettled([confirmCaller(server, requester)]);
  if (isConfirmed(requester)) return reply;
  forgetRequester(requester.tokenHash);
  if (rate) refund(server, rate, requester.userId);
  return serveInFull(route, context, { address, text });
}

async function answer(
  route: Route,
  context: HttpContext,
  { server, requester, origin, session, signedBody, text, address }: Caller,
): Promise<Response> {
  const params = context.req.param();
  checkParams(params);
  try {
    const input = {
      query: route.query && parseShape(route.query, context.req.query(), invalidParam),
      ...(await readBody(route, context.req.raw, signedBody ?? text)),
    };
    if (requester?.shadowBanned && route.pretend) return jsonReply(route.pretend());
    if (route.stores) await chargeRequest(server, input.exactBody());
    const result = await route.handle({
      ...input,
      server: withLocalDefaults(server, context.req.raw),
      requester,
      origin,
      session,
      signedBody,
      params,
      queries: (name) => context.req.queries(name) ?? [],
      request: context.req.raw,
      address,
      waitUntil: (work) => context.executionCtx.waitUntil(work),
    });
    if (result instanceof JsonStream) return await streamedReply(result);
    return result instanceof Response ? result : jsonReply(result);
  } catch (error) {
    if (error instanceof RemoteError) throw relayError(error);
    throw withWholeInfoUri(error, publicUrlOf(server, context.req.raw));
  }
}

/** A feature gives an `info_uri` as a path, since only the request may know the server's address. */
function withWholeInfoUri(error: unknown, publicUrl: string): unknown {
  if (!(error instanceof MatrixError)) return error;
  const { status, body } = error.refusal;
  if (typeof body.info_uri !== "string") return error;
  const info_uri = new URL(body.info_uri, publicUrl).href;
  return new MatrixError({ status, body: { ...body, info_uri } });
}

/** The rate limit that a route names, or else the default for its kind of request. */
function rateOf({ rate, access, method }: Route, { actor }: Server): Route["rate"] {
  if (rate) return rate;
  if (access === "server") return "federation";
  if (method !== "GET") return "write";
  return actor ? undefined : "anonymousRead";
}

async function readBody(
  route: Route,
  request: Request,
  alreadyRead: Received["text"] | Uint8Array,
): Promise<Pick<Call, "body" | "exactBody">> {
  if (!route.body) return { body: undefined, exactBody: () => ({}) };
  const read = await (alreadyRead ?? readText(request, route.maxBodyBytes ?? LIMITS.bodyBytes));
  let text = typeof read === "string" ? read : decodeBody(read);
  if (text === "" && route.emptyBody) text = "{}";
  const { exact, shaped } = parseJsonInput(route.body, text);
  return { body: shaped, exactBody: () => exact };
}
