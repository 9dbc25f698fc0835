// Changes that must survive a rollback of D1. A rollback must not restore revoked access or send a
// cancelled delayed event. So these changes are also recorded in the deployment's Durable Object,
// and a recovery applies them again.
import type { Placement } from "../../platform/bindings.ts";
import { deploymentStub } from "../../platform/deployment.ts";
import { logFailure } from "../../platform/log.ts";
import type { EventId, UserId } from "../../protocol/identifiers.ts";
import type { TokenLimits } from "../../store/auth/registration-tokens.ts";
import type { Database } from "../../store/database/database.ts";
import { known, type Query } from "../../store/database/sql.ts";
import { advanceStream } from "../../store/database/stream.ts";
import type { LastingChange, PublishedKeys } from "../../store/operations/deployment-memory.ts";
import {
  findAccountAccess,
  findPublishedKeys,
  findRegistration,
  findReplacedLogin,
} from "../../store/operations/lasting-changes.ts";
import { findSigningKey, publicKeyOf } from "../../store/server/server.ts";
import type { Server } from "./server.ts";

type Storage = Placement & { db: Database };

/**
 * The change is given a position of its own, so that a rollback to before it is always noticed.
 * This never throws: the change has been made, and its caller may no longer be able to repeat it.
 */
async function remember(server: Storage, find: Query<LastingChange | undefined>): Promise<void> {
  try {
    const [change, position] = await server.db.batch([find, advanceStream()]);
    if (change) await deploymentStub(server).noteChange(change, position);
  } catch (error) {
    logFailure("remembering a change in case of a rollback failed", error);
  }
}

/** Call this after a logout, or any change to an account's rights or sign-in methods. */
export const rememberAccess = (server: Server, userId: UserId): Promise<void> =>
  remember(server, findAccountAccess(userId));

/** Call this after creating an account, so that a rollback does not free its user ID. */
export const rememberRegistration = (server: Server, userId: UserId): Promise<void> =>
  remember(server, findRegistration(userId));

/** Call this after a login that revoked the earlier tokens of its device. */
export const rememberReplacedLogin = (
  server: Server,
  userId: UserId,
  deviceId: string,
): Promise<void> => remember(server, findReplacedLogin(userId, deviceId));

/** Call this after replacing an application service or, with no `asTokenHash`, removing it. */
export const rememberAppservice = (
  server: Server,
  id: string,
  asTokenHash?: string,
): Promise<void> =>
  remember(server, known({ kind: "bridge", id, asTokenHash: asTokenHash ?? null }));

/** Call this after changing a registration token or, with no `limits`, deleting it. */
export const rememberRegistrationToken = (
  server: Server,
  id: string,
  limits?: TokenLimits,
): Promise<void> => remember(server, known({ kind: "invitation", id, limits: limits ?? null }));

/** Call this after revoking a scoped token. */
export const rememberRevokedToken = (server: Server, tokenHash: string): Promise<void> =>
  remember(server, known({ kind: "scoped-token", id: tokenHash }));

/** Call this after sending a delayed event or, with no `eventId`, cancelling it. */
export const rememberDelay = (server: Server, id: string, eventId?: EventId): Promise<void> =>
  remember(server, known({ kind: "delay", id, eventId: eventId ?? null }));

/** Call this after replacing the signing key. */
export const rememberSigningKeys = (server: Storage): Promise<void> =>
  remember(server, findPublishedKeys());

/** The keys that this deployment last published, if they have the database's current key as an old one. */
export async function findLaterKeys(server: Storage): Promise<PublishedKeys | undefined> {
  const [key, changes] = await Promise.all([
    server.db.run(findSigningKey()),
    deploymentStub(server).listChangesAfter(0),
  ]);
  const keys = changes.find((change) => change.kind === "keys");
  const current = key && publicKeyOf(key);
  return keys?.old.some(({ publicKey }) => publicKey === current) ? keys : undefined;
}

/** Call this after using a token of the operator's that works once. */
export const rememberSpentToken = (server: Server, tokenHash: string): Promise<void> =>
  remember(server, known({ kind: "spent", id: tokenHash }));
