// These tables are in an OutboxObject's own SQLite, and not in D1.

/**
 * The start of the name of an application service's outbox. The space keeps it apart from server
 * names.
 */
const PREFIX = "bridge ";

export const outboxNameOf = (appserviceId: string): string => PREFIX + appserviceId;

export const findAppserviceOfOutbox = (name: string): string | undefined =>
  name.startsWith(PREFIX) ? name.slice(PREFIX.length) : undefined;

/** The most items in one transaction. */
const TRANSACTION_ITEMS = 100;
/**
 * The most to-device messages in a queue, past which the oldest are dropped. No other kind of item
 * is dropped, however long the outage.
 */
const QUEUED_TO_DEVICE_MESSAGES = 100_000;
/** How many to-device messages an outbox remembers, to deduplicate a sender's retries. */
const REMEMBERED_MESSAGES = 10_000;

export const SCHEMA = `
  CREATE TABLE IF NOT EXISTS items (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    key TEXT,
    expires_at INTEGER
  ) STRICT;
  CREATE UNIQUE INDEX IF NOT EXISTS items_by_key ON items (key) WHERE key IS NOT NULL;
  CREATE INDEX IF NOT EXISTS to_device_items ON items (place) WHERE kind = 'to-device';
  CREATE TABLE IF NOT EXISTS taken (
    nth INTEGER PRIMARY KEY,
    fingerprint TEXT NOT NULL UNIQUE
  ) STRICT`;

/** Counting the to-device messages reads them all, so it is done only once in this many items. */
const MEASURE_EVERY = 1000;

export interface AppserviceItem {
  kind: "event" | "ephemeral" | "to-device" | "device-list" | "key-counts";
  /**
   * For each kind in turn: the event's ID, the ephemeral event's JSON, the message's JSON, the
   * user's ID, or the device as JSON.
   */
  value: string;
  /** The item replaces any queued item with this key, and goes to the back of the queue. */
  key?: string;
  /** The item is ignored if one with this fingerprint was queued recently. */
  fingerprint?: string;
  expiresInMs?: number;
}

export type QueuedItem = Pick<AppserviceItem, "kind" | "value"> & {
  place: number;
  expiresAt: number | null;
};

/** The items that wait to go to one application service, in order. */
export class AppserviceQueue {
  readonly #sql: SqlStorage;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
    sql.exec(SCHEMA);
  }

  /**
   * Returns how many of the oldest to-device messages were dropped to make room. The other kinds need
   * no bound: an event is only the ID of one that D1 holds, and the rest replace one another by key.
   */
  add({ kind, value, key, fingerprint, expiresInMs }: AppserviceItem): number {
    if (fingerprint !== undefined && !this.#remember(fingerprint)) return 0;
    const { place } = this.#sql
      .exec<{ place: number }>(
        "INSERT OR REPLACE INTO items (kind, value, key, expires_at) VALUES (?, ?, ?, ?) RETURNING place",
        kind,
        value,
        key ?? null,
        expiresInMs === undefined ? null : Date.now() + expiresInMs,
      )
      .one();
    if (place % MEASURE_EVERY !== 0) return 0;
    return this.#sql
      .exec(
        `DELETE FROM items INDEXED BY to_device_items
         WHERE kind = 'to-device' AND place <= (
           SELECT place FROM items INDEXED BY to_device_items WHERE kind = 'to-device'
           ORDER BY place DESC LIMIT 1 OFFSET ?)
         RETURNING 1`,
        QUEUED_TO_DEVICE_MESSAGES,
      )
      .toArray().length;
  }

  head(): QueuedItem[] {
    return this.#sql
      .exec<QueuedItem>(
        "SELECT place, kind, value, expires_at AS expiresAt FROM items ORDER BY place LIMIT ?",
        TRANSACTION_ITEMS,
      )
      .toArray();
  }

  removeUpTo(place: number): void {
    this.#sql.exec("DELETE FROM items WHERE place <= ?", place);
  }

  count(): number {
    return this.#sql.exec<{ count: number }>("SELECT count(*) AS count FROM items").one().count;
  }

  clear(): void {
    this.#sql.exec("DELETE FROM items; DELETE FROM taken");
  }

  /** Records a fingerprint, and returns whether it is new. */
  #remember(fingerprint: string): boolean {
    const [added] = this.#sql
      .exec<{ nth: number }>(
        "INSERT OR IGNORE INTO taken (fingerprint) VALUES (?) RETURNING nth",
        fingerprint,
      )
      .toArray();
    if (!added) return false;
    this.#sql.exec("DELETE FROM taken WHERE nth <= ?", added.nth - REMEMBERED_MESSAGES);
    return true;
  }
}
