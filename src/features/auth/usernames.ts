import { checkNamespace } from "../../core/requester/appservice-namespaces.ts";
import { noticeSender } from "../../core/server/notice-sender.ts";
import type { Server } from "../../core/server/server.ts";
import { randomLetters } from "../../platform/random.ts";
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import { isNewLocalpart, isUserId, type UserId } from "../../protocol/identifiers.ts";
import { findPasswordHolder, isNameTaken } from "../../store/users/users.ts";

// `toLowerCase` alone would also turn the Kelvin sign into a "k".
const foldCase = (text: string): string =>
  text.replaceAll(/[A-Z]/g, (letter) => letter.toLowerCase());

export const userInUse = (): MatrixError =>
  matrixError(400, "M_USER_IN_USE", "That username is taken");

export const generateUsername = (): string => foldCase(randomLetters(12));

/** The local user ID that a person means by a localpart or a full ID, in whichever case. */
export function parseLoginName({ name }: Server, typed: string): UserId | undefined {
  const folded = foldCase(typed);
  const suffix = `:${foldCase(name)}`;
  const bare = folded.replace(/^@/, "");
  const localpart = bare.endsWith(suffix) ? bare.slice(0, -suffix.length) : bare;
  const userId = `@${localpart}:${name}`;
  return !localpart.includes(":") && isUserId(userId) ? userId : undefined;
}

/** Whether a person could mean this user, whose ID may have capitals. */
export function isNameOf(server: Server, typed: string, userId: UserId): boolean {
  const meant = parseLoginName(server, typed);
  return meant !== undefined && meant === parseLoginName(server, userId);
}

/** Like `parseLoginName`, but it also finds an imported account whose ID has capitals. */
export async function findLoginName(server: Server, typed: string): Promise<UserId | undefined> {
  const userId = parseLoginName(server, typed);
  if (!userId) return undefined;
  const asTyped = `@${typed.replace(/^@/, "").split(":", 1)[0]}:${server.name}`;
  return (await server.db.run(findPasswordHolder(userId, asTyped))) ?? userId;
}

/** https://spec.matrix.org/v1.19/appendices/#user-identifiers */
export function parseNewUsername({ name }: Pick<Server, "name">, username: string): UserId {
  const localpart = foldCase(username);
  const userId = `@${localpart}:${name}`;
  if (userId === noticeSender({ name })) throw userInUse();
  if (isNewLocalpart(localpart) && isUserId(userId)) return userId;
  throw matrixError(
    400,
    "M_INVALID_USERNAME",
    "A username may hold only a-z, 0-9 and . _ = - / +, and make a user ID of up to 255 characters",
  );
}

export async function requireFreeUsername(server: Server, username: string): Promise<void> {
  const userId = parseNewUsername(server, username);
  checkNamespace(server, userId);
  if (await server.db.run(isNameTaken(userId))) throw userInUse();
}
