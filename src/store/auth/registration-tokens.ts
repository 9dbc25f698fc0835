import type { RoomAlias } from "../../protocol/identifiers.ts";
import { each, guard, type Query, type Sql, sql, together } from "../database/sql.ts";

/** Null means no limit. */
export interface TokenLimits {
  usesAllowed: number | null;
  expiresAt: number | null;
}

export interface TokenTerms extends TokenLimits {
  /** The rooms that its users are put into, besides those that every new member is. */
  rooms: RoomAlias[];
}

export interface RegistrationToken extends TokenTerms {
  token: string;
  completed: number;
}

const COLUMNS = sql`token, uses_allowed AS usesAllowed, expires_at AS expiresAt, completed, rooms`;

const tokensFrom = (statement: Sql): Query<RegistrationToken[]> =>
  statement
    .all<Omit<RegistrationToken, "rooms"> & { rooms: string }>()
    .map((rows) => rows.map((row) => ({ ...row, rooms: JSON.parse(row.rooms) as RoomAlias[] })));

const isUsable = (): Sql =>
  sql`((uses_allowed IS NULL OR completed < uses_allowed)
       AND (expires_at IS NULL OR expires_at > ${Date.now()}))`;

export const isUnknownRegistrationToken = (token: string): Sql =>
  sql`NOT EXISTS (SELECT 1 FROM registration_tokens WHERE token = ${token})`;

/** Counts one use. If the token has none left, that fails the batch only where one is required. */
export function spendRegistrationToken(
  token: string,
  { required }: { required: boolean },
): Query<unknown> {
  const usable = sql`token = ${token} AND ${isUsable()}`;
  return together([
    guard(sql`NOT ${required} OR EXISTS (SELECT 1 FROM registration_tokens WHERE ${usable})`),
    sql`UPDATE registration_tokens SET completed = completed + 1 WHERE ${usable}`.changes(),
  ]);
}

export const findRegistrationTokens = (tokens: readonly string[]): Query<RegistrationToken[]> =>
  tokensFrom(
    sql`SELECT ${COLUMNS} FROM ${each(tokens)} CROSS JOIN registration_tokens ON token = value`,
  );

export const findRegistrationToken = (token: string): Query<RegistrationToken | undefined> =>
  findRegistrationTokens([token]).map(([found]) => found);

/** A token that is used up or has expired leads into no room, even where none is required. */
export const listRoomsOfToken = (token: string): Query<RoomAlias[]> =>
  tokensFrom(
    sql`SELECT ${COLUMNS} FROM registration_tokens WHERE token = ${token} AND ${isUsable()}`,
  ).map(([found]) => found?.rooms ?? []);

export const listRegistrationTokens = (usable: boolean | undefined): Query<RegistrationToken[]> =>
  tokensFrom(sql`SELECT ${COLUMNS} FROM registration_tokens
      WHERE ${usable} IS NULL OR ${isUsable()} = ${usable} ORDER BY token`);

/** Leaves out any token that already exists. */
export const insertRegistrationTokens = (
  tokens: readonly string[],
  { usesAllowed, expiresAt, rooms }: TokenTerms,
): Query<RegistrationToken[]> =>
  tokensFrom(sql`INSERT OR IGNORE INTO registration_tokens (token, uses_allowed, expires_at, rooms)
      SELECT value, ${usesAllowed}, ${expiresAt}, ${JSON.stringify(rooms)} FROM ${each(tokens)}
      RETURNING ${COLUMNS}`);

/** A limit that is undefined stays as it is. */
export const updateRegistrationToken = (
  token: string,
  { usesAllowed, expiresAt }: Partial<TokenLimits>,
): Query<RegistrationToken | undefined> =>
  tokensFrom(sql`UPDATE registration_tokens
      SET uses_allowed = ${usesAllowed === undefined ? sql`uses_allowed` : usesAllowed},
        expires_at = ${expiresAt === undefined ? sql`expires_at` : expiresAt}
      WHERE token = ${token} RETURNING ${COLUMNS}`).map(([changed]) => changed);

export const deleteRegistrationToken = (token: string): Query<boolean> =>
  sql`DELETE FROM registration_tokens WHERE token = ${token} RETURNING 1`.exists();

/** Tokens that can still be used come first. */
export const pageRegistrationTokens = (page: {
  from: number;
  limit: number;
}): Query<RegistrationToken[]> =>
  tokensFrom(sql`SELECT ${COLUMNS} FROM registration_tokens ORDER BY ${isUsable()} DESC, expires_at DESC, token
      LIMIT ${page.limit} OFFSET ${page.from}`);
