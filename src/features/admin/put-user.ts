import { invalidParam } from "../../protocol/errors.ts";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import type { Admin } from "../../store/admin-log.ts";
import type { Account } from "../../store/user-views.ts";
import type { Server } from "../server.ts";
import {
  changeFlags,
  createUser,
  deactivateUser,
  editProfile,
  findLocalAccount,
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

/** Brings an account into the state that is wanted, and makes it first if there is none. */
export async function putUser(
  server: Server,
  admin: Admin,
  userId: UserId,
  wanted: Wanted,
): Promise<{ account: Account; created: boolean }> {
  const { password, threepids, logout_devices: logOut = true } = wanted;
  const existing = await findLocalAccount(server, userId);
  if (
    (password !== undefined || threepids?.size) &&
    (wanted.deactivated ?? existing?.deactivated)
  ) {
    throw invalidParam("A deactivated account cannot have a password or an email address");
  }
  const account = existing ?? (await create(server, admin, userId, password));
  await changeFlags(server, admin, account, { admin: wanted.admin, locked: wanted.locked });
  if (account.deactivated && wanted.deactivated === false)
    await reactivateUser(server, admin, account);
  const profile = { displayname: account.displayName, avatar_url: account.avatarUrl };
  for (const name of ["displayname", "avatar_url"] as const) {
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
