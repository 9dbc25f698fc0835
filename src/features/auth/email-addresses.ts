import { rememberAccess } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { THREEPID_LIMITS } from "../../platform/limits/accounts.ts";
import { matrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { canonicalEmail, isEmailAddress } from "../../protocol/third-party.ts";
import {
  deleteAddresses,
  findAddressOwner,
  insertAddress,
} from "../../store/auth/email-addresses.ts";
import { deleteLinksOf, type EmailLink, spendLinks } from "../../store/auth/email-links.ts";
import { violates } from "../../store/database/database.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { addressInUse } from "./email-links.ts";
import { findLoginName } from "./usernames.ts";

/**
 * Uses up a validation link and adds its address to a user. Fails the batch if the link is already
 * used or the address is taken.
 */
export const claimAddress = (
  userId: UserId,
  { sid, address, validatedAt }: EmailLink,
): Query<unknown> =>
  together([
    spendLinks(sid),
    insertAddress(userId, { address, validatedAt: validatedAt ?? Date.now() }),
  ]);

export async function addAddress({ db }: Server, userId: UserId, link: EmailLink): Promise<void> {
  try {
    await db.run(claimAddress(userId, link));
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    const owner = await db.run(findAddressOwner(link.address));
    if (owner?.userId === userId) return;
    if (owner) throw addressInUse();
    const most = THREEPID_LIMITS.addressesPerUser;
    throw matrixError(403, "M_THREEPID_DENIED", `An account may have at most ${most} addresses`);
  }
}

/** Removes one address, or else all. Any link that was sent for the account stops working. */
export const forgetAddresses = (userKey: number, address?: string): Query<unknown> =>
  together([deleteAddresses(userKey, address), deleteLinksOf(userKey)]);

export async function removeAddress(
  server: Server,
  { userId, userKey }: { userId: UserId; userKey: number },
  address: string,
): Promise<void> {
  await server.db.run(forgetAddresses(userKey, address));
  await rememberAccess(server, userId);
}

/** The local user whom a person means by a username, a user ID or an email address. */
export const resolveLoginName = async (
  server: Server,
  typed: string,
): Promise<UserId | undefined> =>
  isEmailAddress(typed)
    ? (await server.db.run(findAddressOwner(canonicalEmail(typed))))?.userId
    : findLoginName(server, typed);
