// https://spec.matrix.org/v1.19/client-server-api/#user-interactive-authentication-api
import { randomToken } from "../../platform/random.ts";
import { type ErrorBody, forbidden, MatrixError, missingParam } from "../../protocol/errors.ts";
import {
  insertAuthSession,
  resumeAuthSession,
  spendAuthSession,
} from "../../store/auth-sessions.ts";
import type { Server } from "../server.ts";
import type { Requester } from "./authenticate.ts";
import { checkPassword } from "./login.ts";
import { digest } from "./secrets.ts";
import { parseLoginName } from "./usernames.ts";

/** The `auth` field of a request. */
export interface AuthData {
  type?: string;
  session?: string;
  identifier?: { type?: string; user?: string };
  user?: string;
  password?: string;
  token?: string;
}

/** One way for a caller to prove themselves. Each stage is a whole flow. */
export interface Stage {
  type: string;
  /** Says what is wrong with an attempt, or nothing if it passes. */
  check: (auth: AuthData) => Promise<string | undefined> | undefined;
}

interface Demand<Remembered> {
  userKey?: number;
  /** What is being authorised, with any arguments that must not change along the way. */
  operation: readonly unknown[];
  stages: readonly Stage[];
  /** Kept with the session, for clients that send only `auth` the second time. */
  remember: Remembered;
}

const unknownSession = (): MatrixError =>
  forbidden("The authentication session has ended, or belongs to another request");

/**
 * Throws the 401 challenge until `auth` passes a stage, then ends the session and returns all that
 * it remembered. A client that knows the stage may attempt it at once, with no session.
 */
export async function requireInteractiveAuth<Remembered extends object>(
  { db }: Server,
  auth: AuthData = {},
  { userKey, operation, stages, remember }: Demand<Remembered>,
): Promise<Remembered> {
  const session = {
    sessionId: auth.session || randomToken(24),
    userKey,
    operation: digest(JSON.stringify(operation)),
  };
  const remembered = auth.session ? await db.run(resumeAuthSession(session, remember)) : remember;
  if (!remembered) throw unknownSession();

  const failure = await attempt(stages, auth);
  if (failure) {
    if (!auth.session) await db.run(insertAuthSession(session, remembered));
    const flows = stages.map(({ type }) => ({ stages: [type] }));
    const body = { ...failure, flows, params: {}, session: session.sessionId };
    throw new MatrixError({ status: 401, body });
  }
  if (auth.session && !(await db.run(spendAuthSession(session)))) throw unknownSession();
  return remembered;
}

/** Returns what the challenge should say of a failed attempt, or nothing if a stage passed. */
async function attempt(stages: readonly Stage[], auth: AuthData): Promise<ErrorBody | undefined> {
  if (auth.type === undefined) return {};
  const stage = stages.find(({ type }) => type === auth.type);
  const error = stage ? await stage.check(auth) : "That type of authentication is not on offer";
  return error === undefined ? undefined : { errcode: "M_FORBIDDEN", error };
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
    stages: [passwordStage(server, requester)],
    remember: {},
  });
}

const passwordStage = (server: Server, { userId }: Requester): Stage => ({
  type: "m.login.password",
  async check({ identifier, user, password }) {
    const name = identifier?.user ?? user;
    if (name === undefined && !identifier) throw missingParam("auth.identifier is required");
    if (password === undefined) throw missingParam("auth.password is required");
    if (name === undefined || parseLoginName(server, name) !== userId) {
      throw forbidden("Authenticate as the user who is making the request");
    }
    const hash = await checkPassword(server, "confirmation", { userId, password });
    return hash ? undefined : "Wrong password";
  },
});
