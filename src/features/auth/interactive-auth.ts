// https://spec.matrix.org/v1.19/client-server-api/#user-interactive-authentication-api
import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import { type ErrorBody, forbidden, MatrixError, missingParam } from "../../protocol/errors.ts";
import {
  type AuthSession,
  findChallenge,
  insertAuthSession,
  markStagePassed,
  type OpenChallenge,
  type PassedStage,
  resumeAuthSession,
  spendAuthSession,
} from "../../store/auth/auth-sessions.ts";
import { findSignInMethods } from "../../store/auth/linked-identities.ts";
import { resolveLoginName } from "./email-addresses.ts";
import { checkPassword } from "./login.ts";

/** The `auth` field of a request. */
export interface AuthData {
  type?: string;
  session?: string;
  identifier?: { type?: string; user?: string; address?: string };
  user?: string;
  password?: string;
  token?: string;
  threepid_creds?: { sid: string; client_secret: string };
}

/** One way for a caller to prove themselves. Each stage is a whole flow. */
export interface Stage {
  type: string;
  /** The code for a failed attempt, if not M_FORBIDDEN. */
  errcode?: string;
  /** Returns the error message for a failed attempt, or undefined if the attempt passes. */
  check: (auth: AuthData) => Promise<string | undefined> | undefined;
}

interface AuthRequirement<Remembered> {
  userKey?: number;
  /** The name of what is being authorised, then any arguments that must not change on the way. */
  operation: readonly unknown[];
  stages: readonly Stage[];
  /** Kept with the session, for clients that send only `auth` the second time. */
  remember: Remembered;
}

const unknownSession = (): MatrixError =>
  forbidden("The authentication session has ended, or belongs to another request");

interface Passed<Remembered> {
  remembered: Remembered;
  /** `auth`, or what stands in for it if the stage was passed on a fallback page. */
  passedWith: AuthData;
  /** A client that knows the stage may attempt it at once, and then has no session. */
  session: AuthSession | undefined;
}

/** Throws the 401 challenge until `auth` passes a stage, then ends the session. */
export async function requireInteractiveAuth<Remembered extends object>(
  server: Server,
  auth: AuthData | undefined,
  requirement: AuthRequirement<Remembered>,
): Promise<Passed<Remembered>> {
  const passed = await passInteractiveAuth(server, auth, requirement);
  const { session } = passed;
  if (session && !(await server.db.run(spendAuthSession(session)))) throw unknownSession();
  return passed;
}

/**
 * Like `requireInteractiveAuth`, but leaves the session for the caller to end in its own
 * transaction.
 */
export async function passInteractiveAuth<Remembered extends object>(
  { db }: Server,
  auth: AuthData = {},
  { userKey, operation, stages, remember }: AuthRequirement<Remembered>,
): Promise<Passed<Remembered>> {
  const session = {
    sessionId: auth.session || randomToken(24),
    userKey,
    operation: digest(JSON.stringify(operation)),
    purpose: String(operation[0]),
  };
  const resumed = auth.session
    ? await db.run(resumeAuthSession(session, remember))
    : { remembered: remember, passed: undefined };
  if (!resumed) throw unknownSession();
  const { remembered } = resumed;
  // A fallback page does not know which stages are on offer.
  const passed = stages.some(({ type }) => type === resumed.passed?.type) && resumed.passed;

  const failure = passed ? undefined : await attempt(stages, auth);
  if (failure) {
    if (!auth.session) await db.run(insertAuthSession(session, remembered));
    const flows = stages.map(({ type }) => ({ stages: [type] }));
    const body = { ...failure, flows, params: {}, session: session.sessionId };
    throw new MatrixError({ status: 401, body });
  }
  return { remembered, passedWith: passed || auth, session: auth.session ? session : undefined };
}

export async function requireChallenge({ db }: Server, sessionId: string): Promise<OpenChallenge> {
  const challenge = await db.run(findChallenge(sessionId));
  if (!challenge) throw unknownSession();
  return challenge;
}

/**
 * Records that a fallback page has completed a stage. The client then sends only the session's ID.
 */
export async function passStage(
  { db }: Server,
  sessionId: string,
  stage: PassedStage,
): Promise<void> {
  if (!(await db.run(markStagePassed(sessionId, stage)))) throw unknownSession();
}

/** Returns what the challenge should say of a failed attempt, or nothing if a stage passed. */
async function attempt(stages: readonly Stage[], auth: AuthData): Promise<ErrorBody | undefined> {
  if (auth.type === undefined) return {};
  const stage = stages.find(({ type }) => type === auth.type);
  const error = stage ? await stage.check(auth) : "That type of authentication is not on offer";
  return error === undefined ? undefined : { errcode: stage?.errcode ?? "M_FORBIDDEN", error };
}

/** Has a signed-in user prove again who they are, before an operation that is hard to undo. */
export async function confirmIdentity(
  server: Server,
  requester: Requester,
  auth: AuthData | undefined,
  operation: readonly unknown[],
): Promise<void> {
  await requireInteractiveAuth(server, auth, {
    userKey: requester.userKey,
    operation,
    stages: await stagesFor(server, requester),
    remember: {},
  });
}

/** The stages to offer a user: password, SSO or both, according to how they can sign in. */
async function stagesFor(server: Server, requester: Requester): Promise<Stage[]> {
  if (!server.settings.PASSWORDS) return [SSO_STAGE];
  const password = passwordStage(server, requester);
  const providers = server.settings.OIDC_PROVIDERS;
  if (providers.length === 0) return [password];
  const { hasPassword, issuers } = await server.db.run(findSignInMethods(requester.userKey));
  if (!providers.some(({ issuer }) => issuers.includes(issuer))) return [password];
  return hasPassword ? [password, SSO_STAGE] : [SSO_STAGE];
}

const SSO_STAGE: Stage = {
  type: "m.login.sso",
  check: () => Promise.resolve("Complete this stage on its fallback page first"),
};

const passwordStage = (server: Server, { userId }: Requester): Stage => ({
  type: "m.login.password",
  async check({ identifier, user, password }) {
    const name = identifier?.user ?? identifier?.address ?? user;
    if (name === undefined && !identifier) throw missingParam("auth.identifier is required");
    if (password === undefined) throw missingParam("auth.password is required");
    if (name === undefined || (await resolveLoginName(server, name)) !== userId) {
      throw forbidden("Authenticate as the user who is making the request");
    }
    const hash = await checkPassword(server, "confirmation", { userId, password });
    return hash ? undefined : "Wrong password";
  },
});
