import { HOUR_MS } from "../../platform/durations.ts";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import { type Query, sql, together } from "../database/sql.ts";

/** The most entries in the admin log. The oldest are dropped first. */
const LOG_ENTRIES = 100_000;
/** The target and the detail of a log entry are cut to this. */
const LOG_TEXT_LENGTH = 1000;
/** How many of the latest entries are searched for a repeat. */
const RECENT_ENTRIES = 100;

/** The admin who acts: the requester of an API call, or the session of a console page. */
export interface Admin {
  userId: UserId;
}

/**
 * The pseudo-user for an operator who acts with a launcher or set-up token. No real account has an
 * empty localpart.
 */
export const operatorOf = ({ name }: { name: string }): Admin => ({
  userId: `@:${name}` as UserId,
});

export const isOperator = (admin: UserId): boolean => localpartOf(admin) === "";

/** An entry for the admin log. It must never hold a password, a token or the text of a message. */
export interface AdminAction {
  /** What was done, as the log shows it: "Blocked room". */
  action: string;
  /** What it was done to: a user ID, a room ID, a server's name, a setting's name. */
  target?: string;
  detail?: string;
}

export interface LogEntry {
  admin: UserId;
  action: string;
  target: string | null;
  detail: string | null;
  loggedAt: number;
}

const cut = (text: string | undefined): string | undefined =>
  text?.slice(0, LOG_TEXT_LENGTH).toWellFormed();

/** A feature puts this in the batch that makes its change, so that both happen or neither does. */
export const logAction = (admin: Admin, { action, target, detail }: AdminAction): Query<unknown> =>
  together([
    sql`INSERT INTO admin_log (admin, action, target, detail, logged_at)
        VALUES (${admin.userId}, ${action}, ${cut(target)}, ${cut(detail)}, ${Date.now()})`.changes(),
    sql`DELETE FROM admin_log
        WHERE entry_key <= (SELECT max(entry_key) FROM admin_log) - ${LOG_ENTRIES}`.changes(),
  ]);

/** Whether the admin did the same to the same target in the last hour, by the latest entries. */
export const isRecentlyLogged = (admin: Admin, { action, target }: AdminAction): Query<boolean> =>
  sql`SELECT 1 FROM admin_log
      WHERE entry_key > (SELECT max(entry_key) FROM admin_log) - ${RECENT_ENTRIES}
        AND admin = ${admin.userId} AND action = ${action} AND target IS ${cut(target)}
        AND logged_at > ${Date.now() - HOUR_MS}`.exists();

/** The newest first. Only the oldest are ever deleted, so keys count the entries. */
export const listLogEntries = (page: { from: number; limit: number }): Query<LogEntry[]> =>
  sql`SELECT admin, action, target, detail, logged_at AS loggedAt FROM admin_log
      WHERE entry_key <= (SELECT max(entry_key) FROM admin_log) - ${page.from}
      ORDER BY entry_key DESC LIMIT ${page.limit}`.all();
