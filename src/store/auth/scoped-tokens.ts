import type { Scope, ScopedToken } from "../../platform/token-scopes.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { inChunks, type Query, sql } from "../database/sql.ts";

export const MOST_SCOPED_TOKENS = 100;

/** The operator's ID has an empty localpart, and no account. */
const WORKS = sql`(created_by GLOB '@:*' OR EXISTS (
  SELECT 1 FROM users WHERE user_id = created_by
    AND admin AND NOT locked AND NOT suspended AND deactivated_at IS NULL))`;

export const findScopedToken = (
  tokenHash: string,
): Query<{ scope: Scope; createdBy: UserId } | undefined> =>
  sql`SELECT scope, created_by AS createdBy FROM scoped_tokens
      WHERE token_hash = ${tokenHash} AND ${WORKS}`.first();

export const findRecipients = (tokenHash: string): Query<string[] | undefined> =>
  sql`SELECT recipients FROM scoped_tokens WHERE token_hash = ${tokenHash} AND recipients IS NOT NULL`
    .first<{ recipients: string }>()
    .map((row) => row && (JSON.parse(row.recipients) as string[]));

export const listScopedTokens = (): Query<ScopedToken[]> =>
  sql`SELECT name, scope, created_by, created_at, ${WORKS} AS works FROM scoped_tokens ORDER BY name`
    .all<Omit<ScopedToken, "works"> & { works: number }>()
    .map((rows) => rows.map((row) => ({ ...row, works: row.works === 1 })));

/** False if the name is taken, or the server has as many tokens as it may. */
export const insertScopedToken = (token: {
  name: string;
  tokenHash: string;
  scope: Scope;
  recipients?: string[];
  createdBy: UserId;
}): Query<boolean> =>
  sql`INSERT OR IGNORE INTO scoped_tokens (name, token_hash, scope, recipients, created_by, created_at)
      SELECT ${token.name}, ${token.tokenHash}, ${token.scope},
        ${token.recipients && JSON.stringify(token.recipients)}, ${token.createdBy}, ${Date.now()}
      WHERE (SELECT count(*) FROM scoped_tokens) < ${MOST_SCOPED_TOKENS} RETURNING 1`.exists();

/** Returns the hash of the token that had this name. */
export const deleteScopedToken = (name: string): Query<string | undefined> =>
  sql`DELETE FROM scoped_tokens WHERE name = ${name} RETURNING token_hash AS tokenHash`
    .first<{ tokenHash: string }>()
    .map((row) => row?.tokenHash);

export const deleteScopedTokensByHash = (hashes: readonly string[]): Query<unknown> =>
  inChunks(
    hashes,
    (rows) => sql`DELETE FROM scoped_tokens WHERE token_hash IN (SELECT value FROM ${rows})`,
  );
