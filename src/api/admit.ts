import type { Context } from "hono";
import { authenticate, type Requester } from "../features/accounts/authenticate.ts";
import { authenticateBrowser, notSignedIn } from "../features/accounts/browser-sessions.ts";
import { notForGuests, userLocked, userSuspended } from "../features/accounts/standing.ts";
import { recogniseBridge } from "../features/bridges/callers.ts";
import { verifyRequest } from "../features/federation/trust/verify-request.ts";
import { heardFrom } from "../features/outbox/heard-from.ts";
import { openCurrentServer, type Server } from "../features/server.ts";
import { authenticateOperator, isOperatorToken } from "../features/set-up/operator.ts";
import type { Env } from "../platform/bindings.ts";
import { LIMITS } from "../platform/limits/requests.ts";
import { networkOf } from "../platform/network.ts";
import { forbidden, type MatrixError } from "../protocol/errors.ts";
import { known } from "../store/sql.ts";
import { missingToken, readAssertion } from "./credentials.ts";
import { readText } from "./input.ts";
import { readBrowserToken } from "./pages/cookie.ts";
import { throttle } from "./rates.ts";
import type { Call, Route } from "./route.ts";

export type HttpContext = Context<{ Bindings: Env }>;

export interface Admitted extends Partial<Pick<Call, "requester" | "origin" | "session">> {
  server: Server;
  /** The body, if it had to be read to check a signature. */
  text?: string;
}

/** Finds out who is calling, and refuses them unless the route is open to them. */
export async function admit(
  route: Route,
  context: HttpContext,
  address: string,
): Promise<Admitted> {
  const { access } = route;
  if (access === "public") {
    const { server } = await openCurrentServer(context.env, known(undefined));
    return { server: recogniseBridge(server, findToken(context)) };
  }
  if (access === "server") return admitServer(route, context, address);
  if (access === "visitor" || access === "browser" || access === "console") {
    const visit = await authenticateBrowser(context.env, readBrowserToken(context.req.raw));
    if (access !== "visitor" && !visit.session) throw notSignedIn();
    if (access === "console" && (!visit.session?.admin || visit.session.suspended))
      throw notAdmin();
    return visit;
  }
  const token = findToken(context);
  if (!token) {
    if (access === "optional") return openCurrentServer(context.env, known(undefined));
    throw missingToken();
  }
  if (access === "admin" && isOperatorToken(token)) {
    return authenticateOperator(context.env, { token, address });
  }
  const admitted = await authenticate(context.env, {
    token,
    address,
    readAssertion: () => readAssertion(context.req.raw),
  });
  checkStanding(route, admitted);
  return admitted;
}

/** https://spec.matrix.org/v1.19/client-server-api/#account-locking */
export function checkStanding(
  route: Route,
  caller: { server: Server; requester: Requester },
): void {
  const { admin, guest, locked, suspended } = caller.requester;
  if (guest && !caller.server.settings.GUEST_ACCESS) throw notForGuests();
  if (locked && !route.whileLocked) throw userLocked();
  if (route.access === "admin" && (!admin || suspended)) throw notAdmin();
  if (guest && !route.guests && route.access !== "optional") throw notForGuests();
  if (suspended && !route.whileSuspended && route.method !== "GET") throw userSuspended();
}

const notAdmin = (): MatrixError => forbidden("You are not a server admin");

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
export const findToken = ({ req }: HttpContext): string | undefined =>
  /^Bearer +(\S+)$/i.exec(req.header("Authorization") ?? "")?.[1] ?? req.query("access_token");
