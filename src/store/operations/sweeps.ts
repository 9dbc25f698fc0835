// Deletes expired rows that no index can tell from live ones. Upkeep scans each table a slice at a
// time, and continues where its last run stopped.
import { EDU_LIMITS } from "../../platform/limits/federation.ts";
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { Database } from "../database/database.ts";
import { deleteSome } from "../database/expired-rows.ts";
import { joined, known, named, type Query, type Sql, sql } from "../database/sql.ts";
import { positionAt } from "../database/stream-marks.ts";
import { type Cursor, readSlice, type Table } from "../database/table-scans.ts";
import { isIdleClient } from "../oauth/oauth-clients.ts";
import { obsoleteNotifications } from "../push/notifications.ts";

/** The rows of a table that one pass of a sweep examines. */
const ROWS_PER_SWEEP = 2500;
/** Few rooms are swept in one pass, since each room's notifications take up to 2,000 rows. */
const ROOMS_PER_SWEEP = 8;

const { expiredTokenMs, keptForAbsentClientsMs } = UPKEEP_LIMITS;

interface Sweep {
  table: Table;
  /** Deletes what is due for one slice, and returns true if that slice has more. */
  clear: (slice: Sql, now: number) => Query<boolean>;
}

/** `isDue` is a condition on a row `old` of the table. */
function sweepOf(from: Sql, key: readonly string[], isDue: (now: number) => Sql): Sweep {
  const columns = joined(key.map(named));
  return {
    table: { from, key, rows: ROWS_PER_SWEEP },
    clear: (slice, now) =>
      sql`DELETE FROM ${from}
          WHERE (${columns}) IN (SELECT ${columns} FROM ${slice} AS old WHERE ${isDue(now)})`
        .changes()
        .map(() => false),
  };
}

export const SWEEPS: Record<string, Sweep> = {
  "access tokens": sweepOf(
    sql`access_tokens`,
    ["token_hash"],
    (now) => sql`refresh_hash IS NULL AND expires_at < ${now - expiredTokenMs}`,
  ),
  "remote device lists": sweepOf(
    sql`remote_device_lists`,
    ["user_id"],
    (now) => sql`fetched_at <= ${now - EDU_LIMITS.cachedDeviceListMs}`,
  ),
  // A later change of the same kind tells a sync all that this one would.
  "device list changes": sweepOf(
    sql`device_list_changes`,
    ["user_id", "stream_id"],
    (now) => sql`position <= ${positionAt(now - keptForAbsentClientsMs)} AND announced AND EXISTS (
      SELECT 1 FROM device_list_changes AS later
      WHERE later.user_id = old.user_id AND later.stream_id > old.stream_id
        AND later.announced AND later.kind = old.kind
        AND (later.kind != 'user-signature' OR later.subject = old.subject))`,
  ),
  "OAuth clients": sweepOf(sql`oauth_clients`, ["registration"], () => isIdleClient(sql`old`)),
  "remote presence": sweepOf(
    sql`presence`,
    ["user_id"],
    (now) => sql`position <= ${positionAt(now - keptForAbsentClientsMs)} AND announced = 'offline'
      AND NOT EXISTS (SELECT 1 FROM users WHERE users.user_id = old.user_id)`,
  ),
  "buried notifications": {
    table: { from: sql`rooms`, key: ["room_key"], rows: ROOMS_PER_SWEEP },
    clear: (rooms, now) => deleteSome(obsoleteNotifications(rooms, now)),
  },
};

/** Where a sweep stopped, unless it last reached its end. */
export const readSweep = (name: string): Query<Cursor | undefined> =>
  sql`SELECT after FROM sweeps WHERE name = ${name}`
    .first<{ after: string }>()
    .map((row) => row && (JSON.parse(row.after) as Cursor));

/** A sweep that covers everything in one pass writes nothing. */
export function saveSweep(
  name: string,
  previous: Cursor | undefined,
  next: Cursor | undefined,
): Query<unknown> {
  if (next) return sql`REPLACE INTO sweeps VALUES (${name}, ${JSON.stringify(next)})`.changes();
  return previous ? sql`DELETE FROM sweeps WHERE name = ${name}`.changes() : known(undefined);
}

/** Sweeps the next slice, and returns true unless it was the table's last. */
export async function sweep(db: Database, name: string, { table, clear }: Sweep): Promise<boolean> {
  const after = await db.run(readSweep(name));
  const { next, result: hasMore } = await db.run(
    readSlice(table, after, (slice) => clear(slice, Date.now())),
  );
  if (hasMore) return true;
  await db.run(saveSweep(name, after, next));
  return next !== undefined;
}
