// The admin API's request to create or change an account. It does all that it is asked, or nothing.
import { isDeepStrictEqual } from "node:util";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { rememberAccess } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { hashPassword } from "../../platform/secrets.ts";
import { invalidParam, matrixError } from "../../protocol/errors.ts";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import {
  findAddressOwner,
  insertAddress,
  listAddresses,
} from "../../store/auth/email-addresses.ts";
import {
  type Identity,
  IDENTITY_TAKEN,
  replaceIdentities,
} from "../../store/auth/linked-identities.ts";
import { violates } from "../../store/database/database.ts";
import { type Query, together } from "../../store/database/sql.ts";
import type { Admin, AdminAction } from "../../store/server/admin-log.ts";
import { findProfile, writeProfileField } from "../../store/users/profiles.ts";
import { type Account, listIdentitiesOf } from "../../store/users/user-views.ts";
import { markReactivated, setFlags, setUserType } from "../../store/users/users.ts";
import { replacePassword } from "../auth/change-password.ts";
import { deactivate } from "../auth/deactivate.ts";
import { removeDevices } from "../auth/devices.ts";
import { forgetAddresses } from "../auth/email-addresses.ts";
import { addressInUse } from "../auth/email-links.ts";
import { createAccount } from "../auth/register.ts";
import { parseNewUsername } from "../auth/usernames.ts";
import { parseProfileField, profileTooLarge, spreadProfileJob } from "../users/profiles.ts";
import {
  runAdminAction,
  checkDeactivation,
  checkReactivation,
  deactivateUser,
  planFlags,
  requireAccount,
} from "./users.ts";

/** The request's fields. One that is left out stays as it is. */
interface AccountChanges {
  password?: string;
  logout_devices?: boolean;
  displayname?: string | null;
  avatar_url?: string | null;
  threepids?: ReadonlySet<string>;
  external_ids?: readonly Identity[];
  user_type?: string | null;
  admin?: boolean;
  locked?: boolean;
  deactivated?: boolean;
}

/** A part of the request's one transaction, and what the log says of it. */
interface Change {
  write: Query<unknown>;
  actions: AdminAction[];
}

const PROFILE_FIELDS = ["displayname", "avatar_url"] as const;

const NEW_ACCOUNT_FLAGS = {
  admin: false,
  locked: false,
  suspended: false,
  shadowBanned: false,
  guest: false,
};

/** Brings an account into the state that is wanted, and makes it if there is none. */
export async function putUser(
  server: Server,
  admin: Admin,
  { userId, existing }: { userId: UserId; existing: Account | undefined },
  wanted: AccountChanges,
): Promise<Account> {
  const addresses = [...(wanted.threepids ?? [])];
  const deactivated = wanted.deactivated ?? existing?.deactivated ?? false;
  const owners = await server.db.batch(addresses.map(findAddressOwner));
  // A tool that deactivates an account may send back the addresses that it has.
  const addsAddress = owners.some((owner) => owner?.userId !== userId);
  if (deactivated && (wanted.password !== undefined || addsAddress))
    throw invalidParam("A deactivated account cannot have a password or an email address");
  if (owners.some((owner) => owner && owner.userId !== userId)) throw addressInUse();

  const account = existing ?? {
    ...NEW_ACCOUNT_FLAGS,
    userId: parseNewUsername(server, localpartOf(userId)),
  };
  const flags = { admin: wanted.admin, locked: wanted.locked };
  const flagChange = {
    // An admin who is being deactivated loses their rights by that.
    actions: planFlags(admin, { ...account, deactivated: deactivated && !account.admin }, flags),
    write: setFlags(account.userId, flags),
  };
  const common = [
    flagChange,
    ...planUserType(account, wanted),
    ...(await planIdentities(server, account.userId, wanted)),
  ];
  try {
    await (existing
      ? update(server, admin, existing, { wanted, common })
      : create(server, admin, account.userId, { wanted, common }));
  } catch (error) {
    if (!violates(error, IDENTITY_TAKEN)) throw error;
    throw matrixError(409, "M_UNKNOWN", "Another account has that external ID");
  }
  return requireAccount(server, account.userId);
}

interface Plan {
  wanted: AccountChanges;
  /** The changes that are the same for a new account as for one that exists. */
  common: Change[];
}

const addAddresses = (userId: UserId, addresses: Iterable<string>): Query<unknown> =>
  together(
    Array.from(addresses, (address) => insertAddress(userId, { address, validatedAt: Date.now() })),
  );

async function create(
  server: Server,
  admin: Admin,
  userId: UserId,
  { wanted, common }: Plan,
): Promise<void> {
  const [displayName, avatarUrl] = PROFILE_FIELDS.map(
    (name) => parseProfileField(name, wanted[name]) as string | undefined,
  );
  const account = {
    userId,
    passwordHash: wanted.password && hashPassword(wanted.password),
    admin: false,
    displayName,
    avatarUrl,
    isMember: !wanted.deactivated,
    last: together([
      ...common.map(({ write }) => write),
      addAddresses(userId, wanted.threepids ?? []),
    ]),
  };
  await runAdminAction(
    admin,
    account,
    [{ action: "Created user" }, ...common.flatMap(({ actions }) => actions)],
    (first) => createAccount(server, { ...account, first }, undefined),
  );
  // Deactivating needs the account's key, so it comes after creation. It has no password or address
  // meanwhile, and loses any device that single sign-on has given it.
  if (wanted.deactivated)
    await deactivateUser(server, admin, await requireAccount(server, userId), { erase: false });
}

async function update(
  server: Server,
  admin: Admin,
  account: Account,
  { wanted, common }: Plan,
): Promise<void> {
  const { userId, userKey } = account;
  const { password, logout_devices: logOut = true } = wanted;
  const closes = wanted.deactivated === true && !account.deactivated;
  if (closes) checkDeactivation(admin, userId);
  const changes = [...common];
  if (account.deactivated && wanted.deactivated === false) {
    checkReactivation(account);
    changes.push({ write: markReactivated(userKey), actions: [{ action: "Reactivated user" }] });
  }
  const profile = await planProfile(server, account, wanted);
  changes.push(...profile, ...(await planAddresses(server, account, wanted)));
  if (password !== undefined) {
    const write = replacePassword(userKey, password);
    changes.push({ write, actions: [{ action: "Reset password" }] });
  }
  const actions = changes.flatMap((change) => change.actions);
  if (closes) actions.push({ action: "Deactivated user" });

  // The job starts first and waits for the write, so a crash between the two loses nothing.
  if (profile.length > 0) await spreadProfileJob.start(server, { userId, userKey });
  await runAdminAction(admin, account, actions, (first): Promise<unknown> => {
    const write = together([first, ...changes.map((change) => change.write)]);
    if (closes) return deactivate(server, account, { erase: false }, write);
    if (password !== undefined && logOut)
      return removeDevices(server, account, { except: [] }, write);
    return writeAndWake(server, write, () => rememberAccess(server, userId));
  });
}

function planUserType(
  { userId, userType = null }: { userId: UserId; userType?: string | null },
  { user_type: wanted = userType }: AccountChanges,
): Change[] {
  if (wanted === userType) return [];
  const actions = [{ action: "Changed user type", detail: wanted ?? undefined }];
  return [{ write: setUserType(userId, wanted), actions }];
}

/** Replaces the identities at SSO providers that open the account. */
async function planIdentities(
  { db, settings }: Server,
  userId: UserId,
  { external_ids: wanted }: AccountChanges,
): Promise<Change[]> {
  if (!wanted) return [];
  const held = await db.run(listIdentitiesOf(userId));
  if (new Set(wanted.map(({ issuer }) => issuer)).size < wanted.length)
    throw invalidParam("An account can have only one external ID at each provider");
  const added = wanted.filter(
    (identity) => !held.some((each) => isDeepStrictEqual(each, identity)),
  );
  if (added.length === 0 && wanted.length === held.length) return [];
  const issuers = new Set(settings.OIDC_PROVIDERS.map(({ issuer }) => issuer));
  if (added.some(({ issuer }) => !issuers.has(issuer)))
    throw invalidParam("An auth_provider must be the ID of a provider in OIDC_PROVIDERS");
  const write = replaceIdentities(userId, wanted);
  return [{ write, actions: [{ action: "Changed external IDs" }] }];
}

async function planProfile(
  { db }: Server,
  account: Account,
  wanted: AccountChanges,
): Promise<Change[]> {
  const profile = await db.run(findProfile(account.userId));
  const edited = { ...profile };
  const changes: Change[] = [];
  for (const name of PROFILE_FIELDS) {
    const value = parseProfileField(name, wanted[name]);
    if (wanted[name] === undefined || value === profile?.[name]) continue;
    if (!profile) throw invalidParam("An erased account has no profile");
    edited[name] = value;
    if (Buffer.byteLength(JSON.stringify(edited)) >= LIMITS.profileBytes) throw profileTooLarge();
    const write = writeProfileField(account.userKey, name, value);
    changes.push({ write, actions: [{ action: "Changed profile", detail: name }] });
  }
  return changes;
}

/** Replaces the user's email addresses with the requested ones, which need no validation. */
async function planAddresses(
  { db }: Server,
  { userId, userKey }: Account,
  { threepids }: AccountChanges,
): Promise<Change[]> {
  if (!threepids) return [];
  const held = new Set((await db.run(listAddresses(userKey))).map(({ address }) => address));
  if (held.symmetricDifference(threepids).size === 0) return [];
  const write = together([
    ...Array.from(held.difference(threepids), (address) => forgetAddresses(userKey, address)),
    addAddresses(userId, threepids.difference(held)),
  ]);
  return [{ write, actions: [{ action: "Changed email addresses" }] }];
}
