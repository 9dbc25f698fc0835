// Authentication for every route: access tokens, browser cookies and other servers' signatures.
import type { Context } from "hono";
import { finishWakes } from "../core/notifier/write-and-wake.ts";
import { recogniseAppservice } from "../core/requester/appservice-tokens.ts";
import { authenticate, type Requester } from "../core/requester/authenticate.ts";
import { notForGuests, userLocked } from "../core/requester/restrictions.ts";
import { requireSigner, type Signer, verifyRequest } from "../core/server-keys/verify-request.ts";
import { openCurrentServer, openServer, type Server } from "../core/server/server.ts";
import { authenticateBrowser, notSignedIn } from "../features/auth/browser-sessions.ts";
import { noteServerIsUp } from "../features/federation/server-is-up.ts";
import { authenticateOperator, isOperatorToken } from "../features/operations/operator-tokens.ts";
import { authenticateScoped } from "../features/operations/scoped-tokens.ts";
import type { Env } from "../platform/bindings.ts";
import { LIMITS } from "../platform/limits/requests.ts";
import { networkOf } from "../platform/network.ts";
import { SCOPED_TOKEN_PREFIX } from "../platform/token-scopes.ts";
import { forbidden, MatrixError, userSuspended } from "../protocol/errors.ts";
import { notFederating } from "../remote/errors.ts";
import { federatesWith } from "../remote/server-lists.ts";
import { known } from "../store/database/sql.ts";
import { readBrowserToken } from "./http/cookie.ts";
import { missingToken, readAssertion } from "./http/credentials.ts";
import { readBytes } from "./http/input.ts";
import { throttle } from "./http/rates.ts";
import type { Call, Route } from "./http/route.ts";

export type HttpContext = Context<{ Bindings: Env }>;

export interface Admitted extends Partial<
  Pick<Call, "requester" | "origin" | "session" | "signedBody">
> {
  server: Server;
  /**
   * Set if the caller was identified without D1, so that `server` is as this isolate last saw it.
   * It reads the current server, and must be called once the caller has passed the rate limit.
   */
  refresh?: () => Promise<Server>;
}

/**
 * Finds out who is calling, and refuses them unless the route is open to them. It asks D1 only to
 * look up a token, a cookie or a server's key, and an address is limited in how many of those fail.
 */
export async function admit(
  route: Route,
  context: HttpContext,
  address: string,
): Promise<Admitted> {
  const { access } = route;
  if (isOptionallySigned(route, context)) return admitIfSigned(route, context, address);
  if (access === "public") {
    const withAppservice = (server: Server): Server =>
      recogniseAppservice(server, findToken(context));
    return {
      server: withAppservice(await openServer(context.env)),
      refresh: async () => withAppservice(await currentServer(context.env)),
    };
  }
  if (access === "server") return admitServer(route, context, address);
  if (access === "visitor" || access === "browser" || access === "console") {
    const visit = await authenticateBrowser(
      context.env,
      readBrowserToken(context.req.raw),
      address,
    );
    const session = visit?.session;
    if (access !== "visitor" && !session) throw notSignedIn();
    if (access === "console" && (!session?.admin || session.suspended)) throw notAdmin();
    return visit ?? admitAnonymous(context.env);
  }
  const token = findToken(context);
  if (!token) {
    if (access === "optional") return admitAnonymous(context.env);
    throw missingToken();
  }
  if (access === "admin" && isOperatorToken(token)) {
    return authenticateOperator(context.env, { token, address });
  }
  if (access === "admin" && token.startsWith(SCOPED_TOKEN_PREFIX)) {
    return authenticateScoped(context.env, { token, address }, route.scope);
  }
  const admitted = await authenticate(context.env, {
    token,
    address,
    readAssertion: () => readAssertion(context.req.raw),
  }).catch(async (error: unknown) => {
    if (route.endsLogin && error instanceof MatrixError && error.refusal.status === 401) {
      const server = await openServer(context.env);
      throttle(server, "write", networkOf(address));
      await finishWakes(server);
    }
    throw error;
  });
  checkAccountRestrictions(route, admitted);
  return admitted;
}

/** https://spec.matrix.org/v1.19/client-server-api/#account-locking */
export function checkAccountRestrictions(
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

const currentServer = async (env: Env): Promise<Server> =>
  (await openCurrentServer(env, known(undefined))).server;

const admitAnonymous = async (env: Env): Promise<Admitted> => ({
  server: await openServer(env),
  refresh: () => currentServer(env),
});

/** https://spec.matrix.org/v1.19/server-server-api/#request-authentication */
async function admitServer(route: Route, context: HttpContext, address: string): Promise<Admitted> {
  const { env, executionCtx } = context;
  const server = await openServer(env);
  const signer = await signerOf(server, context, { address });
  const signedBody = await readSignedBody(route, context);
  const origin = verify(signer, context, signedBody);
  const refresh = async (): Promise<Server> => {
    const current = await currentServer(env);
    if (!federatesWith(current, origin)) throw notFederating(origin);
    executionCtx.waitUntil(noteServerIsUp(env, origin));
    return current;
  };
  return { server, origin, signedBody, refresh };
}

const isOptionallySigned = (route: Route, { req }: HttpContext): boolean =>
  route.maySign === true && /^X-Matrix /i.test(req.header("Authorization") ?? "");

/** A caller whose signature cannot be verified is served like one who gave none. */
async function admitIfSigned(
  route: Route,
  context: HttpContext,
  address: string,
): Promise<Admitted> {
  const anonymous = await admitAnonymous(context.env);
  const signedBody = await readSignedBody(route, context);
  try {
    const signer = await signerOf(anonymous.server, context, { address, firstHand: true });
    return { ...anonymous, origin: verify(signer, context, signedBody), signedBody };
  } catch (error) {
    if (error instanceof MatrixError) return { ...anonymous, signedBody };
    throw error;
  }
}

const signerOf = (
  server: Server,
  { req }: HttpContext,
  { address, firstHand }: { address: string; firstHand?: boolean },
): Promise<Signer> =>
  requireSigner(server, req.header("Authorization") ?? "", {
    beforeSearch: () => throttle(server, "unknownKey", networkOf(address)),
    firstHand,
  });

const BYTE_ORDER_MARK = Buffer.from("\uFEFF");

async function readSignedBody(route: Route, { req }: HttpContext): Promise<Uint8Array> {
  const bytes = await readBytes(req.raw, route.maxBodyBytes ?? LIMITS.bodyBytes);
  const { length } = BYTE_ORDER_MARK;
  return BYTE_ORDER_MARK.equals(bytes.subarray(0, length)) ? bytes.subarray(length) : bytes;
}

function verify(signer: Signer, { req }: HttpContext, body: Uint8Array): string {
  const { method, url } = req.raw;
  // The signature covers the path with its escapes, and Hono's own path is decoded.
  const uri = url.slice(url.indexOf("/", "https://".length));
  return verifyRequest(signer, { method, uri, body });
}

/** https://spec.matrix.org/v1.19/client-server-api/#using-access-tokens */
export const findToken = ({ req }: HttpContext): string | undefined =>
  /^Bearer +(\S+)$/i.exec(req.header("Authorization") ?? "")?.[1] ?? req.query("access_token");
