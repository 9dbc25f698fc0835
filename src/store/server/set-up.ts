import { guard, type Query, type Sql, sql, together } from "../database/sql.ts";

const unspent = (tokenHash: string): Sql =>
  sql`NOT EXISTS (SELECT 1 FROM spent_set_up_tokens WHERE token_hash = ${tokenHash})`;

const isOpen = (tokenHash: string): Sql =>
  sql`${unspent(tokenHash)}
      AND NOT EXISTS (SELECT 1 FROM users WHERE admin AND deactivated_at IS NULL)`;

/** Whether the token is unspent, and the server has no admin. */
export const isSetUpOpen = (tokenHash: string): Query<boolean> =>
  sql`SELECT 1 WHERE ${isOpen(tokenHash)}`.exists();

/** Fails the batch unless set-up is still open, so only one of two racers makes an admin. */
export const spendSetUpToken = (tokenHash: string): Query<unknown> =>
  together([guard(isOpen(tokenHash)), spendToken(tokenHash)]);

export const isUnspent = (tokenHash: string): Query<boolean> =>
  sql`SELECT 1 WHERE ${unspent(tokenHash)}`.exists();

/** Uses up a set-up token or an admin reset token, or fails the batch if it has been used. */
export const spendToken = (tokenHash: string): Query<unknown> =>
  together([
    guard(unspent(tokenHash)),
    sql`INSERT INTO spent_set_up_tokens (token_hash) VALUES (${tokenHash})`.changes(),
  ]);
