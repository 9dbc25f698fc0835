import { invalidParam } from "../../protocol/errors.ts";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import type { Admin } from "../../store/admin-log.ts";
import { findAddressOwner } from "../../store/email-addresses.ts";
import type { Account } from "../../store/user-views.ts";
import { addressInUse } from "../email/links.ts";
import type { Server } from "../server.ts";
import { parseProfileField } from "../user-data/profiles.ts";
import {
  changeFlags,
  checkDeactivation,
  checkReactivation,
  createUser,
  deactivateUser,
  editProfile,
  findLocalAccount,
  planFlags,
  reactivateUser,
  requireAccount,
  resetPassword,
  setAddresses,
} from "./users.ts";

/** What is left out stays as it is. */
interface Wanted {
  password?: string;
  logout_devices?: boolean;
  displayname?: string | null;
  avatar_url?: string | null;
  threepids?: ReadonlySet<string>;
  admin?: boolean;
  locked?: boolean;
  deactivated?: boolean;
}

const PROFILE_FIELDS = ["displayname", "avatar_url"] as const;

const NEWCOMER = { admin: false, locked: false, suspended: false, guest: false };

/** The changes take several transactions, so whatever would be refused is refused before the first. */
async function checkWanted(
  { db }: Server,
  admin: Admin,
  { userId, existing }: { userId: UserId; existing: Account | undefined },
  wanted: Wanted,
): Promise<void> {
  const addresses = [...(wanted.threepids ?? [])];
  const isClosed = wanted.deactivated ?? existing?.deactivated;
  if (isClosed && (wanted.password !== undefined || addresses.length > 0))
    throw invalidParam("A deactivated account cannot have a password or an email address");
  planFlags(admin, existing ?? { userId, ...NEWCOMER }, wanted);
  if (wanted.deactivated) checkDeactivation(admin, userId);
  if (existing && wanted.deactivated === false) checkReactivation(existing);
  for (const name of PROFILE_FIELDS) parseProfileField(name, wanted[name]);
  const owners = await db.batch(addresses.map(findAddressOwner));
  if (owners.some((owner) => owner && owner.userId !== userId)) throw addressInUse();
}

/** Brings an account into the state that is wanted, and makes it first if there is none. */
export async function putUser(
  server: Server,
  admin: Admin,
  userId: UserId,
  wanted: Wanted,
): Promise<{ account: Account; created: boolean }> {
  const { password, threepids, logout_devices: logOut = true } = wanted;
  const existing = await findLocalAccount(server, userId);
  await checkWanted(server, admin, { userId, existing }, wanted);
  const account = existing ?? (await create(server, admin, userId, password));
  await changeFlags(server, admin, account, { admin: wanted.admin, locked: wanted.locked });
  if (account.deactivated && wanted.deactivated === false)
    await reactivateUser(server, admin, account);
  const profile = { displayname: account.displayName, avatar_url: account.avatarUrl };
  for (const name of PROFILE_FIELDS) {
    const value = wanted[name];
    if (value === undefined || value === profile[name] || account.erased) continue;
    await editProfile(server, admin, account, { name, value });
  }
  if (threepids) await setAddresses(server, admin, account, threepids);
  if (existing && password !== undefined)
    await resetPassword(server, admin, account, { password, logOut });
  if (wanted.deactivated && !account.deactivated)
    await deactivateUser(server, admin, account, { erase: false });
  return { account: await requireAccount(server, account.userId), created: !existing };
}

async function create(
  server: Server,
  admin: Admin,
  userId: UserId,
  password: string | undefined,
): Promise<Account> {
  const username = localpartOf(userId);
  return requireAccount(
    server,
    await createUser(server, admin, { username, password, admin: false }),
  );
}
