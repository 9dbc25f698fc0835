// An invitation is a registration token. The log never holds the token itself.
import { rememberRegistrationToken } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { randomLetters } from "../../platform/random.ts";
import { invalidParam, type MatrixError, notFound } from "../../protocol/errors.ts";
import {
  deleteRegistrationToken,
  insertRegistrationTokens,
  type RegistrationToken,
  type TokenTerms,
  type TokenLimits,
  updateRegistrationToken,
} from "../../store/auth/registration-tokens.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { checkAutoJoinRooms } from "./auto-join-rooms.ts";

export const MAX_INVITATIONS_AT_ONCE = 100;

export const noSuchInvitation = (): MatrixError => notFound("No such registration token");

export const newInvitationToken = (length = 16): string => randomLetters(length);

export const newInvitationTokens = (count: number): string[] =>
  Array.from({ length: count }, () => newInvitationToken());

const describe = ({ usesAllowed, expiresAt, rooms }: TokenTerms): string =>
  [
    `Uses: ${usesAllowed ?? "any number"}`,
    `Expires: ${expiresAt === null ? "never" : new Date(expiresAt).toUTCString()}`,
    ...(rooms.length > 0 ? [`Rooms: ${rooms.join(", ")}`] : []),
  ].join(". ");

/** Makes an invitation of each token, all on the same terms. */
export async function createInvitations(
  server: Server,
  admin: Admin,
  tokens: readonly string[],
  terms: TokenTerms,
): Promise<RegistrationToken[]> {
  await checkAutoJoinRooms(server, terms.rooms);
  const created = await server.db.run(insertRegistrationTokens(tokens, terms));
  if (created.length === 0) throw invalidParam("That registration token already exists");
  const action =
    created.length === 1 ? "Created invitation" : `Created ${created.length} invitations`;
  await server.db.run(logAction(admin, { action, detail: describe(terms) }));
  return created;
}

export async function changeInvitation(
  server: Server,
  admin: Admin,
  token: string,
  limits: Partial<TokenLimits>,
): Promise<RegistrationToken> {
  const { db } = server;
  const changed = await db.run(updateRegistrationToken(token, limits));
  if (!changed) throw noSuchInvitation();
  await db.run(logAction(admin, { action: "Changed invitation", detail: describe(changed) }));
  await rememberRegistrationToken(server, token, changed);
  return changed;
}

export async function deleteInvitation(server: Server, admin: Admin, token: string): Promise<void> {
  const { db } = server;
  if (!(await db.run(deleteRegistrationToken(token)))) throw noSuchInvitation();
  await db.run(logAction(admin, { action: "Deleted invitation" }));
  await rememberRegistrationToken(server, token);
}
