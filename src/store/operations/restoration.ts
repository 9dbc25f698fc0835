// A server that is being restored has no row in `server`, so it serves nobody. Triggers keep other
// isolates from giving it one, and from migrating the tables that are being loaded.
import { RESTORING } from "../database/database.ts";
import { guard, named, type Query, sql, together } from "../database/sql.ts";
import { dropTriggers, literal } from "./table-shapes.ts";

export interface Restoration {
  archive: string;
  serverName: string;
  keyHash: string;
  loaded: number;
  finished: number;
}

const LOCKED = ["server", "d1_migrations"];

const lockOn = (table: string): string => `restoration ${table}`;

/** A database that no request has reached has no tables. */
export const hasRestorationTable = (): Query<boolean> =>
  sql`SELECT 1 FROM sqlite_master WHERE name = 'restoration'`.exists();

export const findRestoration = (): Query<Restoration | undefined> =>
  sql`SELECT archive, server_name AS serverName, key_hash AS keyHash, loaded, finished
      FROM restoration`.first();

/**
 * A new database in place of a lost one looks like a rollback, so a recovery may have given it the
 * latest accounts again. Those are locked, and have no devices or data.
 */
export const IS_EMPTY = sql`(NOT EXISTS (SELECT 1 FROM rooms) AND NOT EXISTS (SELECT 1 FROM devices)
  AND NOT EXISTS (SELECT 1 FROM users WHERE NOT locked) AND NOT EXISTS (SELECT 1 FROM key_backups)
  AND NOT EXISTS (SELECT 1 FROM account_data) AND NOT EXISTS (SELECT 1 FROM media_usage))`;

export const guardEmpty = (): Query<unknown> =>
  guard(sql`${IS_EMPTY} AND NOT EXISTS (SELECT 1 FROM restoration WHERE NOT finished)`);

/** Fails the batch unless the holder of this key is the one who is loading the server. */
export const guardLoader = (keyHash: string): Query<unknown> =>
  guard(sql`EXISTS (SELECT 1 FROM restoration WHERE key_hash = ${keyHash} AND NOT finished)`);

export const forgetMigrations = (): Query<unknown> => sql`DELETE FROM d1_migrations`.changes();

export const insertRestoration = (
  { archive, serverName }: Pick<Restoration, "archive" | "serverName">,
  keyHash: string,
): Query<unknown> =>
  sql`INSERT INTO restoration (only_row, archive, server_name, key_hash)
      VALUES (1, ${archive}, ${serverName}, ${keyHash})`.changes();

export const lockServer = (): Query<unknown> =>
  together(
    LOCKED.map((table) =>
      sql`CREATE TRIGGER ${named(lockOn(table))} BEFORE INSERT ON ${named(table)}
          BEGIN SELECT RAISE(ABORT, ${literal(RESTORING)}); END`.changes(),
    ),
  );

export const unlockServer = (): Query<unknown> => dropTriggers(LOCKED.map(lockOn));

/** Hands the restore to the holder of a new key, and returns the last record that was loaded. */
export const replaceLoader = (keyHash: string): Query<number> =>
  sql`UPDATE restoration SET key_hash = ${keyHash} RETURNING loaded`
    .first<{ loaded: number }>()
    .map((row) => row?.loaded ?? 0);

/** Fails the batch if the record has been loaded already. */
export const markLoaded = (record: number): Query<unknown> =>
  together([
    guard(sql`(SELECT loaded FROM restoration) < ${record}`),
    sql`UPDATE restoration SET loaded = ${record}`.changes(),
  ]);

/** Creates the server's row with an empty epoch, which the caller must set in the same batch. */
export const finishRestoration = (version: string): Query<unknown> =>
  together([
    sql`INSERT INTO server (only_row, name, epoch, version)
        SELECT 1, server_name, '', ${version} FROM restoration`.changes(),
    sql`UPDATE restoration SET finished = 1`.changes(),
  ]);
