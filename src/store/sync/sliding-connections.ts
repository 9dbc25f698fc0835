// This table is in a UserSyncObject's own SQLite, and not in D1.

/** The responses that a connection may lose, or have in flight, since it acknowledged one. */
export const UNACKNOWLEDGED_VERSIONS = 3;
/** A `pos` that is older than this has expired. */
export const CONNECTION_IDLE_SECONDS = 7 * 86_400;
/** A device's oldest connections beyond this many are deleted. */
export const CONNECTIONS_PER_DEVICE = 16;

/** Nothing reads `members`. Existing tables have the column, so every row must fill it. */
const SCHEMA = `
  CREATE TABLE IF NOT EXISTS sliding_connections (
    arrival INTEGER PRIMARY KEY,
    device_key INTEGER NOT NULL,
    connection_id TEXT NOT NULL,
    version TEXT NOT NULL,
    sent TEXT NOT NULL,
    members TEXT NOT NULL,
    UNIQUE (device_key, connection_id, version)
  ) STRICT`;

/** What a client holds after one response. A saved version never changes. */
export type SavedConnection = { version: string; sent: string };

/** A connection, and the acceptable saved versions of it, best first. */
export interface ConnectionQuery {
  connectionId: string;
  versions: readonly string[];
}

export interface ConnectionSave extends SavedConnection {
  connectionId: string;
  /**
   * The version that the request acknowledged. The client retries with it if the response is lost.
   */
  base: string | undefined;
}

/** One user's sliding sync connections. Reading writes nothing, and saving deletes old versions. */
export class SlidingConnections {
  readonly #sql: SqlStorage;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
    sql.exec(SCHEMA);
  }

  /** Finds the first of these versions that is still stored. */
  find(
    deviceKey: number,
    { connectionId, versions }: ConnectionQuery,
  ): SavedConnection | undefined {
    return this.#sql
      .exec<SavedConnection>(
        `SELECT version, sent FROM json_each(?) AS wanted CROSS JOIN sliding_connections
         WHERE device_key = ? AND connection_id = ? AND version = wanted.value
         ORDER BY wanted.key LIMIT 1`,
        JSON.stringify(versions),
        deviceKey,
        connectionId,
      )
      .toArray()[0];
  }

  /**
   * Saves a version, and deletes old versions and connections. Each LIMIT is wrapped in `ifnull`,
   * since SQLite recompiles a statement on every run if its LIMIT is a bare parameter.
   */
  save(deviceKey: number, { connectionId, base, version, sent }: ConnectionSave): void {
    this.#sql.exec(
      `REPLACE INTO sliding_connections (device_key, connection_id, version, sent, members)
       VALUES (?, ?, ?, ?, '[]')`,
      deviceKey,
      connectionId,
      version,
      sent,
    );
    // A request that the client abandoned may save last, so several of the newest versions are
    // kept.
    this.#sql.exec(
      `WITH own AS (
         SELECT arrival, version FROM sliding_connections WHERE device_key = ?1 AND connection_id = ?2)
       DELETE FROM sliding_connections
       WHERE device_key = ?1 AND connection_id = ?2 AND version IS NOT ?3 AND arrival NOT IN (
         SELECT arrival FROM own
         WHERE arrival > coalesce((SELECT arrival FROM own WHERE version = ?3), 0)
         ORDER BY arrival DESC LIMIT ifnull(?4, NULL))`,
      deviceKey,
      connectionId,
      base ?? null,
      UNACKNOWLEDGED_VERSIONS,
    );
    if (base !== undefined) return;
    this.#sql.exec(
      `DELETE FROM sliding_connections WHERE device_key = ?1 AND connection_id NOT IN (
         SELECT connection_id FROM sliding_connections WHERE device_key = ?1
         GROUP BY connection_id ORDER BY max(arrival) DESC LIMIT ifnull(?2, NULL))`,
      deviceKey,
      CONNECTIONS_PER_DEVICE,
    );
  }

  forget(deviceKey: number): void {
    this.#sql.exec("DELETE FROM sliding_connections WHERE device_key = ?", deviceKey);
  }
}
