// D1 has no snapshot across calls. So while a backup reads the tables, triggers note the keys of
// the rows that change, and those rows are read again. The same triggers refuse writes during the
// pause, whoever makes them. They last only as long as the backup.
import type { Row } from "../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { PAUSED } from "../database/database.ts";
import { guard, joined, named, type Query, Sql, sql, together } from "../database/sql.ts";
import { listTriggers, literal, type Table, toCell } from "./table-shapes.ts";

const NOW = sql`CAST(unixepoch('subsec') * 1000 AS INTEGER)`;
const MIGRATIONS = sql`(SELECT count(*) FROM d1_migrations)`;
const LAST_CHANGE = sql`(SELECT coalesce(max(place), 0) FROM snapshot_changes)`;
const TRIGGER_PREFIX = "snapshot ";

/** Begins the ID of a backup that the server takes by itself. */
export const SCHEDULED_PREFIX = "scheduled-";

export const IS_SCHEDULED = sql`backup_id GLOB ${`${SCHEDULED_PREFIX}*`}`;

/**
 * Fails the batch if another backup is running. A scheduled one gives way to any other, and never
 * takes the place of an admin's, which may be silent only because it writes to a slow pipe.
 */
export function beginSnapshot(backupId: string): Query<unknown> {
  const isAlive = backupId.startsWith(SCHEDULED_PREFIX)
    ? sql`TRUE`
    : sql`heard_at > ${NOW} - ${BACKUP_LIMITS.givesWayMs}`;
  return together([
    guard(sql`NOT EXISTS (SELECT 1 FROM snapshot WHERE NOT ${IS_SCHEDULED} AND ${isAlive})`),
    sql`REPLACE INTO snapshot (only_row, backup_id, migrations, heard_at)
        VALUES (1, ${backupId}, ${MIGRATIONS}, ${NOW})`.changes(),
  ]);
}

/**
 * Fails the batch unless this backup is still the current one, with its schema and any lease
 * intact.
 */
export const continueSnapshot = (backupId: string): Query<unknown> =>
  together([
    guard(sql`EXISTS (
      SELECT 1 FROM snapshot WHERE backup_id = ${backupId} AND (paused_for IS NOT NULL
        OR migrations = ${MIGRATIONS} AND (paused_until IS NULL OR paused_until > ${NOW})))`),
    sql`UPDATE snapshot SET heard_at = ${NOW},
          paused_until = iif(paused_until IS NULL, NULL, ${NOW} + ${BACKUP_LIMITS.leaseMs})`.changes(),
  ]);

export const findSnapshot = (): Query<
  { backupId: string; pausedFor: number | null; silentMs: number } | undefined
> =>
  sql`SELECT backup_id AS backupId, paused_for AS pausedFor, ${NOW} - heard_at AS silentMs
      FROM snapshot`.first();

export const guardSnapshot = (backupId: string): Query<unknown> =>
  guard(sql`EXISTS (SELECT 1 FROM snapshot WHERE backup_id = ${backupId})`);

/** Ends any pause, and leaves the backup unable to go on and ready to be cleared away. */
export const abandonSnapshot = (): Query<unknown> =>
  sql`UPDATE snapshot SET heard_at = 0, paused_until = 0, paused_for = NULL`.changes();

export const deleteSnapshot = (): Query<unknown> => sql`DELETE FROM snapshot`.changes();

export const SIDES = { INSERT: [sql`NEW`], UPDATE: [sql`OLD`, sql`NEW`], DELETE: [sql`OLD`] };

/** Every unique key is noted, since REPLACE deletes the rows in its way without firing a trigger. */
const triggersOf = (table: Table): Sql[] =>
  Object.entries(SIDES).map(([event, sides]) => {
    const touched = sides.flatMap((side) =>
      table.keys.map((key, place) => {
        const cells = key.map((column) => toCell(side, column));
        return sql`json_array(${new Sql(String(place), [])}, ${joined(cells)})`;
      }),
    );
    return sql`CREATE TRIGGER IF NOT EXISTS ${named(`${TRIGGER_PREFIX}${event} ${table.name}`)}
      AFTER ${new Sql(event, [])} ON ${named(table.name)} BEGIN
        SELECT RAISE(ABORT, ${literal(PAUSED)}) FROM snapshot WHERE paused_until > ${NOW};
        INSERT INTO snapshot_changes (table_name, touched)
        VALUES (${literal(table.name)}, json_array(${joined(touched)}));
      END`;
  });

export const startTracking = (tables: readonly Table[]): Query<unknown> =>
  together(
    [
      sql`CREATE TABLE IF NOT EXISTS snapshot_changes (
        place INTEGER PRIMARY KEY, table_name TEXT NOT NULL, touched TEXT NOT NULL) STRICT`,
      ...tables.flatMap(triggersOf),
    ].map((statement) => statement.changes()),
  );

export const listTrackers = (): Query<string[]> => listTriggers(TRIGGER_PREFIX);

/** Fails the batch while any trigger is left, since every write that fired it would then fail. */
export const dropChanges = (): Query<unknown> =>
  together([
    guard(sql`NOT EXISTS (
      SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name GLOB ${`${TRIGGER_PREFIX}*`})`),
    sql`DROP TABLE IF EXISTS snapshot_changes`.changes(),
  ]);

export const isTracking = (): Query<boolean> =>
  sql`SELECT 1 FROM sqlite_master WHERE name = 'snapshot_changes'`.exists();

export interface Change {
  place: number;
  table: string;
  touched: Row[];
}

export const listChanges = (after: number): Query<{ changes: Change[]; last: number }> =>
  together([
    sql`SELECT place, table_name AS "table", touched FROM snapshot_changes WHERE place > ${after}
        ORDER BY place LIMIT ${BACKUP_LIMITS.changesPerPage}`.all<
      Omit<Change, "touched"> & { touched: string }
    >(),
    readLastChange(),
  ]).map(([rows, last]) => ({
    changes: rows.map((row) => ({ ...row, touched: JSON.parse(row.touched) as Row[] })),
    last,
  }));

export const readLastChange = (): Query<number> =>
  sql`SELECT ${LAST_CHANGE} AS last`.first<{ last: number }>().map((row) => row?.last ?? 0);

export const pauseWrites = (): Query<unknown> =>
  sql`UPDATE snapshot SET paused_at = ${NOW}, paused_until = ${NOW} + ${BACKUP_LIMITS.leaseMs}
      WHERE paused_at IS NULL`.changes();

/** Fails the batch unless writes are paused, and no change follows the last that was read. */
export const resumeWrites = (lastRead: number): Query<unknown> =>
  together([
    guard(sql`${LAST_CHANGE} = ${lastRead}
      AND EXISTS (SELECT 1 FROM snapshot WHERE paused_until IS NOT NULL)`),
    sql`UPDATE snapshot SET paused_until = NULL, paused_for = ${NOW} - paused_at`.changes(),
  ]);
