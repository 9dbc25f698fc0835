// Users as an admin sees them.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type AdminList, readAdminList } from "../database/admin-lists.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, type Sql, sql } from "../database/sql.ts";
import { sumOver, type Table } from "../database/table-scans.ts";
import { LAST_ACTIVE } from "./last-active.ts";
import { type Flags, keyOfUser } from "./users.ts";

type Facts = Flags & Record<"guest" | "deactivated" | "erased", boolean>;

export interface Account extends Facts {
  userId: UserId;
  userKey: number;
  displayName: string | null;
  avatarUrl: string | null;
  userType: string | null;
  createdAt: number;
  lastSeenAt: number | null;
}

type Row = Omit<Account, keyof Facts> & Record<keyof Facts, number>;

export const usersTable = (rows: number): Table => ({ from: sql`users`, key: ["user_key"], rows });

/** A user's devices are read too, to tell when they were last active. */
const USERS_WITH_DEVICES = usersTable(PAGE_LIMITS.rowsScanned / 5);

const selectAccounts = (users: Sql): Sql => sql`
  SELECT user_id AS userId, user_key AS userKey, fields ->> 'displayname' AS displayName,
    fields ->> 'avatar_url' AS avatarUrl, created_at AS createdAt, admin, guest, locked, suspended,
    shadow_banned AS shadowBanned, user_type AS userType,
    deactivated_at IS NOT NULL AS deactivated, erased_position IS NOT NULL AS erased,
    ${LAST_ACTIVE} AS lastSeenAt
  FROM ${users} LEFT JOIN profiles USING (user_key)`;

const accountOf = (row: Row): Account => ({
  ...row,
  admin: row.admin === 1,
  guest: row.guest === 1,
  locked: row.locked === 1,
  suspended: row.suspended === 1,
  shadowBanned: row.shadowBanned === 1,
  deactivated: row.deactivated === 1,
  erased: row.erased === 1,
});

export const findAccount = (userId: UserId): Query<Account | undefined> =>
  sql`${selectAccounts(sql`users`)} WHERE user_id = ${userId}`
    .first<Row>()
    .map((row) => row && accountOf(row));

/** The sort orders, by their names in Synapse's admin API. */
export const ACCOUNT_ORDERS = {
  name: sql`user_id`,
  displayname: sql`fields ->> 'displayname'`,
  avatar_url: sql`fields ->> 'avatar_url'`,
  creation_ts: sql`created_at`,
  last_seen_ts: LAST_ACTIVE,
  admin: sql`admin`,
  is_guest: sql`guest`,
  locked: sql`locked`,
  deactivated: sql`deactivated_at IS NOT NULL`,
  user_type: sql`user_type`,
  shadow_banned: sql`shadow_banned`,
};

/** The filters of a user search. A flag that is undefined matches every user. */
export interface AccountSearch extends Partial<
  Pick<Facts, "admin" | "guest" | "locked" | "deactivated">
> {
  /** Sought in user IDs and display names. */
  name?: string;
  /** Part of the user ID. */
  id?: string;
  /** User types to leave out. The empty one stands for users who have none. */
  exceptTypes?: readonly string[];
  order: keyof typeof ACCOUNT_ORDERS;
  backwards?: boolean;
  from: number;
  limit: number;
}

/**
 * The text to search. Every user ID ends in the same server name, so that is included only if the
 * search has a colon.
 */
const nameFor = (search = ""): Sql => sql`printf('%s %s',
  ${search.includes(":") ? sql`user_id` : sql`substr(user_id, 1, instr(user_id, ':') - 1)`},
  fields ->> 'displayname')`;

const matches = (fact: Sql, wanted: boolean | undefined): Sql =>
  wanted === undefined ? sql`TRUE` : sql`(${fact}) = ${wanted}`;

export async function listAccounts(
  db: Database,
  search: AccountSearch,
): Promise<{ accounts: Account[]; total: number }> {
  const { name, order, backwards = false, from, limit } = search;
  const list: AdminList = {
    table: order === "last_seen_ts" ? USERS_WITH_DEVICES : usersTable(PAGE_LIMITS.rowsScanned),
    rows: (slice) => sql`${slice} AS users LEFT JOIN profiles USING (user_key)`,
    id: sql`user_id`,
    wanted: sql`instr(lower(user_id), lower(${search.id?.trim() ?? ""})) > 0
      AND ${matches(sql`admin`, search.admin)} AND ${matches(sql`guest`, search.guest)}
      AND ${matches(sql`locked`, search.locked)}
      AND ${matches(sql`deactivated_at IS NOT NULL`, search.deactivated)}
      AND coalesce(user_type, '') NOT IN (SELECT value FROM ${each(search.exceptTypes ?? [])})`,
    name: nameFor(name),
    search: name,
    rank: ACCOUNT_ORDERS[order],
    descending: backwards,
    from,
    limit,
  };
  const { rows, total } = await readAdminList<Row>(db, list, (page) =>
    selectAccounts(sql`${page} CROSS JOIN users ON user_id = page.value`),
  );
  return { accounts: rows.map(accountOf), total };
}

/**
 * The condition for an account that a person can sign in to. An application service's virtual users
 * have no password, SSO identity or device.
 */
const IS_PERSON = sql`deactivated_at IS NULL AND NOT guest AND (password_hash IS NOT NULL
  OR EXISTS (SELECT 1 FROM linked_identities WHERE linked_identities.user_key = users.user_key)
  OR EXISTS (SELECT 1 FROM devices WHERE devices.user_key = users.user_key))`;

/** How many people have accounts, and how many of them have been active since a time. */
export const countPeople = (
  db: Database,
  since: number,
): Promise<Record<"users" | "activeUsers", number>> =>
  sumOver(
    db,
    USERS_WITH_DEVICES,
    (slice) => sql`
    SELECT count(*) AS users, total(${LAST_ACTIVE} >= ${since}) AS activeUsers
    FROM ${slice} AS users WHERE ${IS_PERSON}`,
  );

export const listPeople = (page: {
  after: number;
  limit: number;
}): Query<Pick<Account, "userId" | "userKey">[]> =>
  sql`SELECT user_id AS userId, user_key AS userKey FROM users
      WHERE user_key > ${page.after} AND ${IS_PERSON} ORDER BY user_key LIMIT ${page.limit}`.all();

export const listIdentitiesOf = (userId: UserId): Query<{ issuer: string; subject: string }[]> =>
  sql`SELECT issuer, subject FROM linked_identities WHERE user_key = ${keyOfUser(userId)}`.all();

export const findUserByIdentity = (issuer: string, subject: string): Query<UserId | undefined> =>
  sql`SELECT user_id AS userId FROM linked_identities JOIN users USING (user_key)
      WHERE issuer = ${issuer} AND subject = ${subject}`
    .first<{ userId: UserId }>()
    .map((row) => row?.userId);
