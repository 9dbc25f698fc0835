// These tables are in an OutboxObject's own SQLite, and not in D1.
import { DELIVERY_LIMITS } from "../../platform/limits/delivery.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";

/** Past this many, a room's oldest queued PDU is dropped. The server fetches the gap itself. */
const MAX_QUEUED_PDUS_PER_ROOM = 500;
const MAX_QUEUED_EDUS = 20_000;

export const SCHEMA = `
  CREATE TABLE IF NOT EXISTS pdus (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    room_id TEXT NOT NULL,
    -- Counts the room's events, so that the oldest can be dropped without reading the rest.
    nth INTEGER NOT NULL,
    position INTEGER NOT NULL,
    event_id TEXT NOT NULL
  ) STRICT;
  CREATE INDEX IF NOT EXISTS pdus_by_room ON pdus (room_id, nth);
  CREATE TABLE IF NOT EXISTS edus (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT,
    after_pdu INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    json TEXT NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX IF NOT EXISTS edus_by_key ON edus (key) WHERE key IS NOT NULL;
  -- The users for whom an update of devices or signing keys was dropped.
  CREATE TABLE IF NOT EXISTS stale_device_lists (user_id TEXT PRIMARY KEY) STRICT`;

/** The EDU queue's size is checked once in this many additions, since the check reads every EDU. */
const MEASURE_EVERY = 100;

export interface OutgoingEdu {
  /** The EDU as JSON text, since exact numbers survive RPC in no other form. */
  json: string;
  key?: string;
  expiresInMs?: number;
}

/** The `place` (row number) of some queued PDUs and EDUs. */
export interface Places {
  pdus: number[];
  edus: number[];
}

export type QueuedPdu = { place: number; position: number; eventId: EventId };
export type QueuedEdu = { place: number; json: string };

const LISTED = "place IN (SELECT value FROM json_each(?))";
const PDU_COLUMNS = "place, position, event_id AS eventId";

/** The PDUs and EDUs that wait to go to one server. Only a PDU's ID is stored. */
export class ServerQueue {
  readonly #sql: SqlStorage;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
    sql.exec(SCHEMA);
  }

  /**
   * Queues a PDU. If the room has too many, its oldest is dropped, unless its place is among
   * `kept`. Returns the position of the one that was dropped.
   */
  addPdu(
    roomId: RoomId,
    { position, eventId }: Omit<QueuedPdu, "place">,
    kept: number[],
  ): number | undefined {
    const { nth } = this.#sql
      .exec<{ nth: number }>(
        `INSERT INTO pdus (room_id, nth, position, event_id)
         VALUES (?1, (SELECT coalesce(max(nth), 0) + 1 FROM pdus WHERE room_id = ?1), ?2, ?3)
         RETURNING nth`,
        roomId,
        position,
        eventId,
      )
      .one();
    if (nth <= MAX_QUEUED_PDUS_PER_ROOM) return undefined;
    const [dropped] = this.#sql
      .exec<{ position: number }>(
        `DELETE FROM pdus WHERE room_id = ? AND nth = ? AND NOT ${LISTED} RETURNING position`,
        roomId,
        nth - MAX_QUEUED_PDUS_PER_ROOM,
        JSON.stringify(kept),
      )
      .toArray();
    return dropped?.position;
  }

  /** Queues an EDU. With `followsPdus`, it is not sent before the PDUs that are queued now. */
  addEdu({ json, key, expiresInMs }: OutgoingEdu, { followsPdus = false } = {}): void {
    const { place } = this.#sql
      .exec<{ place: number }>(
        `REPLACE INTO edus (key, after_pdu, expires_at, bytes, json)
         VALUES (?, iif(?, (SELECT coalesce(max(place), 0) FROM pdus), 0), ?, ?, ?) RETURNING place`,
        key ?? null,
        Number(followsPdus),
        expiresInMs === undefined ? Number.MAX_SAFE_INTEGER : Date.now() + Math.ceil(expiresInMs),
        Buffer.byteLength(json),
        json,
      )
      .one();
    if (place % MEASURE_EVERY === 0) this.#dropExcessEdus();
  }

  firstPdus(limit: number): QueuedPdu[] {
    return this.#sql
      .exec<QueuedPdu>(`SELECT ${PDU_COLUMNS} FROM pdus ORDER BY place LIMIT ?`, limit)
      .toArray();
  }

  /** The first EDUs that may be sent along with the PDUs up to `lastPdu`. */
  firstEdus(limit: number, lastPdu: number): { place: number; bytes: number }[] {
    return this.#sql
      .exec<{ place: number; bytes: number }>(
        `SELECT place, bytes FROM edus WHERE expires_at > ?
           AND NOT EXISTS (SELECT 1 FROM pdus WHERE pdus.place > ? AND pdus.place <= after_pdu)
         ORDER BY place LIMIT ?`,
        Date.now(),
        lastPdu,
        limit,
      )
      .toArray();
  }

  pdusAt(places: number[]): QueuedPdu[] {
    return this.#sql
      .exec<QueuedPdu>(
        `SELECT ${PDU_COLUMNS} FROM pdus WHERE ${LISTED} ORDER BY place`,
        JSON.stringify(places),
      )
      .toArray();
  }

  edusAt(places: number[]): QueuedEdu[] {
    return this.#sql
      .exec<QueuedEdu>(
        `SELECT place, json FROM edus WHERE ${LISTED} AND expires_at > ? ORDER BY place`,
        JSON.stringify(places),
        Date.now(),
      )
      .toArray();
  }

  /** Stops later EDUs from replacing these. */
  pinEdus(places: number[]): void {
    this.#sql.exec(
      `UPDATE edus SET key = NULL WHERE ${LISTED} AND +key IS NOT NULL`,
      JSON.stringify(places),
    );
  }

  remove({ pdus, edus }: Places): void {
    this.#sql.exec(`DELETE FROM pdus WHERE ${LISTED}`, JSON.stringify(pdus));
    this.#sql.exec(`DELETE FROM edus WHERE ${LISTED}`, JSON.stringify(edus));
  }

  count(): { pdus: number; edus: number } {
    return this.#sql
      .exec<{ pdus: number; edus: number }>(
        "SELECT (SELECT count(*) FROM pdus) AS pdus, (SELECT count(*) FROM edus WHERE expires_at > ?) AS edus",
        Date.now(),
      )
      .one();
  }

  staleDeviceLists(limit: number): UserId[] {
    const rows = this.#sql.exec<{ userId: UserId }>(
      "SELECT user_id AS userId FROM stale_device_lists LIMIT ?",
      limit,
    );
    return Array.from(rows, ({ userId }) => userId);
  }

  removeStaleDeviceLists(userIds: readonly UserId[]): void {
    this.#sql.exec(
      "DELETE FROM stale_device_lists WHERE user_id IN (SELECT value FROM json_each(?))",
      JSON.stringify(userIds),
    );
  }

  /**
   * Empties the queue, except for each room's newest event. The users whose device-list updates are
   * dropped are recorded.
   */
  dropBacklog(): void {
    const edus = this.#sql.exec<{ place: number }>("SELECT place FROM edus");
    this.#dropEdus(Array.from(edus, ({ place }) => place));
    this.#sql.exec(
      "DELETE FROM pdus WHERE place NOT IN (SELECT max(place) FROM pdus GROUP BY room_id)",
    );
  }

  dropExpiredEdus(): void {
    this.#sql.exec("DELETE FROM edus WHERE expires_at <= ?", Date.now());
  }

  /**
   * Brings the EDUs within their limits, dropping first those that expire soonest, so that typing
   * cannot push out room keys. Device-list updates, which have queue keys, are dropped last:
   * without one, a server would encrypt for the wrong devices.
   */
  #dropExcessEdus(): void {
    const excess = this.#sql.exec<{ place: number }>(
      `SELECT place FROM (
         SELECT place, count(*) OVER kept AS edus, sum(bytes) OVER kept AS total FROM edus
         WINDOW kept AS (ORDER BY expires_at DESC, key IS NULL, place DESC))
       WHERE edus > ? OR total > ?`,
      MAX_QUEUED_EDUS,
      DELIVERY_LIMITS.queuedEduBytes,
    );
    this.#dropEdus(Array.from(excess, ({ place }) => place));
  }

  #dropEdus(edus: number[]): void {
    if (edus.length === 0) return;
    this.#sql.exec(
      `INSERT OR IGNORE INTO stale_device_lists
       SELECT json ->> '$.content.user_id' FROM edus
       WHERE ${LISTED} AND json ->> '$.edu_type' IN ('m.device_list_update', 'm.signing_key_update')`,
      JSON.stringify(edus),
    );
    this.remove({ pdus: [], edus });
  }
}
