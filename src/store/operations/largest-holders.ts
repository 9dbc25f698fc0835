// Ranks users by the data that no allowance counts. Nothing keeps these totals, so each table is
// read through in slices.
import type { UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, type Sql, sql } from "../database/sql.ts";
import { type Cursor, scan, type Table } from "../database/table-scans.ts";

const ROWS_PER_SLICE = 10_000;
/** An invocation may call D1 only so often, so a larger table is ranked a part at a time. */
const SLICES_PER_RANKING = 100;

export interface Holding {
  userId: UserId;
  bytes: number;
}

export interface Ranking {
  largest: Holding[];
  /** The key of the first user who was not reached, if any. */
  nextUser: number | undefined;
}

interface Total {
  userKey: number;
  bytes: number;
}

const ACCOUNT_DATA: Table = {
  from: sql`account_data`,
  key: ["user_key", "room_id", "type"],
  columns: sql`user_key, octet_length(room_id) + octet_length(type) + octet_length(content) AS bytes`,
  rows: ROWS_PER_SLICE,
};

const KEY_BACKUPS: Table = {
  from: sql`key_backups`,
  key: ["user_key", "version"],
  columns: sql`user_key, bytes + octet_length(auth_data) AS bytes`,
  rows: ROWS_PER_SLICE,
};

const totalsIn = (slice: Sql): Query<Total[]> =>
  sql`SELECT user_key AS userKey, sum(bytes) AS bytes FROM ${slice}
      GROUP BY user_key ORDER BY user_key`.all();

/** `table` must be in order of user, so that only a slice's last user can go on in the next. */
async function rank(db: Database, table: Table, start: Cursor, limit: number): Promise<Ranking> {
  let largest: Total[] = [];
  let last: Total | undefined;
  let slices = 0;
  for await (const totals of scan(db, table, totalsIn, start)) {
    for (const total of totals) {
      if (total.userKey === last?.userKey) total.bytes += last.bytes;
      else if (last) largest.push(last);
      last = total;
    }
    largest = largest.toSorted((a, b) => b.bytes - a.bytes).slice(0, limit);
    if (++slices === SLICES_PER_RANKING) break;
  }
  const isCut = slices === SLICES_PER_RANKING;
  const totals = isCut || !last ? largest : [...largest, last];
  return {
    largest: await db.run(
      sql`SELECT user_id AS userId, value ->> 'bytes' AS bytes
          FROM ${each(totals)} CROSS JOIN users ON user_key = value ->> 'userKey'
          ORDER BY 2 DESC LIMIT ${limit}`.all<Holding>(),
    ),
    nextUser: isCut ? last?.userKey : undefined,
  };
}

export const rankAccountData = (db: Database, fromUser: number, limit: number): Promise<Ranking> =>
  rank(db, ACCOUNT_DATA, [fromUser, "", ""], limit);

export const rankKeyBackups = (db: Database, fromUser: number, limit: number): Promise<Ranking> =>
  rank(db, KEY_BACKUPS, [fromUser, 0], limit);
