// A scoped token lets a machine do one of an admin's tasks. The log names it, and never holds it.
import { type Requester, unknownToken } from "../../core/requester/authenticate.ts";
import { chargeLookup, rememberToken } from "../../core/requester/unknown-tokens.ts";
import { rememberRevokedToken } from "../../core/server/lasting-changes.ts";
import {
  isRateLimited,
  openCurrentServer,
  openServer,
  type Server,
} from "../../core/server/server.ts";
import type { Env } from "../../platform/bindings.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import { type Scope, SCOPED_TOKEN_PREFIX } from "../../platform/token-scopes.ts";
import { forbidden, invalidParam, notFound } from "../../protocol/errors.ts";
import {
  deleteScopedToken,
  findScopedToken,
  insertScopedToken,
  MOST_SCOPED_TOKENS,
} from "../../store/auth/scoped-tokens.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { encrypterFor } from "./backup/sealed-snapshots.ts";
import { withoutAccount } from "./operator-tokens.ts";
import type { Presented } from "./set-up-token.ts";

/** Returns the token, of which the server keeps only a hash. */
export async function createScopedToken(
  { db }: Server,
  admin: Admin,
  { name, scope, recipients }: { name: string; scope: Scope; recipients?: string[] },
): Promise<string> {
  if ((scope === "backup") !== (recipients !== undefined))
    throw invalidParam("A backup token needs age recipients to encrypt to, and no other takes any");
  if (recipients) await encrypterFor(recipients);
  const token = SCOPED_TOKEN_PREFIX + randomToken(32);
  const row = { name, scope, recipients, tokenHash: digest(token), createdBy: admin.userId };
  if (!(await db.run(insertScopedToken(row))))
    throw invalidParam(`A token has that name, or there are ${MOST_SCOPED_TOKENS} already`);
  await db.run(logAction(admin, { action: "Created token", target: name, detail: scope }));
  return token;
}

export async function revokeScopedToken(server: Server, admin: Admin, name: string): Promise<void> {
  const tokenHash = await server.db.run(deleteScopedToken(name));
  if (!tokenHash) throw notFound("No token has that name");
  await rememberRevokedToken(server, tokenHash);
  await server.db.run(logAction(admin, { action: "Revoked token", target: name }));
}

/** Admits a token to a route of its own scope, in the name of the admin who made it. */
export async function authenticateScoped(
  env: Env,
  { token, address }: Presented,
  routeScope: Scope | undefined,
): Promise<{ server: Server; requester: Requester }> {
  const tokenHash = digest(token);
  const charge = isRateLimited(await openServer(env)) ? chargeLookup(tokenHash, address) : {};
  if (charge === "still-unknown") throw unknownToken();
  const { server, result } = await openCurrentServer(env, findScopedToken(tokenHash));
  rememberToken(tokenHash, { isReal: result !== undefined });
  if (!result) throw unknownToken();
  charge.refund?.();
  if (result.scope !== routeScope) throw forbidden(`This token is only for ${result.scope}`);
  return { server, requester: { ...withoutAccount({ userId: result.createdBy }), tokenHash } };
}
