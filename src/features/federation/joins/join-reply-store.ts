import { createHash } from "node:crypto";
import type { StateChanges } from "../../../core/room/writes.ts";
import { JOIN_LIMITS } from "../../../platform/limits/federation.ts";
import type { SignedEvent } from "../../../protocol/event-signing.ts";
import { type EventId, serverNameOf } from "../../../protocol/identifiers.ts";
import { authParentsOf, OUTLIER_CHUNK } from "../outliers.ts";

export type Received = { place: number; json: string; inState: number };

/** With one more event of the greatest length, a row of the spool is still well within 2 MB. */
const SPOOL_ROW_LENGTH = 250_000;
const SPOOL_ROWS_PER_STEP = 4;
/** No valid JSON holds this character. */
const SEPARATOR = "\x1e";
const RANKED_PER_STEP = 10_000;

/**
 * Holds a reply to send_join or /state in a Durable Object's own SQLite while its events are verified, ordered and
 * written to D1. A large room's reply does not fit in memory.
 */
export class JoinReplyStore {
  readonly #sql: SqlStorage;
  #unspooled = "";

  constructor(sql: SqlStorage) {
    this.#sql = sql;
  }

  reset(): void {
    this.#sql.exec(`
      DROP TABLE IF EXISTS unverifiable;
      DROP TABLE IF EXISTS changes;
      DROP TABLE IF EXISTS ranked;
      DROP TABLE IF EXISTS servers_in_room;
      DROP TABLE IF EXISTS spool;
      DROP TABLE IF EXISTS received;
      DROP TABLE IF EXISTS verified;
      DROP TABLE IF EXISTS servers;
      CREATE TABLE unverifiable (place INTEGER PRIMARY KEY, id TEXT NOT NULL, server TEXT NOT NULL);
      CREATE INDEX unverifiable_by_id ON unverifiable (id);
      CREATE TABLE changes (id TEXT NOT NULL, is_added INTEGER NOT NULL);
      CREATE TABLE ranked (place INTEGER PRIMARY KEY, event INTEGER UNIQUE);
      CREATE TABLE servers_in_room (name TEXT UNIQUE, has_member INTEGER NOT NULL);
      CREATE TABLE servers (name TEXT PRIMARY KEY) WITHOUT ROWID;
      CREATE TABLE spool (events TEXT NOT NULL);
      CREATE TABLE received (hash BLOB UNIQUE, json TEXT NOT NULL, in_state INTEGER NOT NULL);
      CREATE TABLE verified (
        id TEXT UNIQUE, in_state INTEGER NOT NULL, is_member INTEGER NOT NULL, parents TEXT NOT NULL,
        json TEXT NOT NULL)`);
  }

  /**
   * A reply must be read in one invocation, whose CPU time is limited. So its events are only
   * spooled, many to a row, and `flush` must follow the last.
   */
  addReceived(json: string, inState: boolean): void {
    if (json.includes(SEPARATOR)) return;
    this.#unspooled += `${SEPARATOR}${Number(inState)}${json}`;
    if (this.#unspooled.length >= SPOOL_ROW_LENGTH) this.flush();
  }

  flush(): void {
    this.#sql.exec(`INSERT INTO spool VALUES (?)`, this.#unspooled);
    this.#unspooled = "";
  }

  /**
   * Gives some spooled events a row each, and says whether there may be more. An event that is in
   * both the state and the auth chain is kept, and so verified, once.
   */
  unpackSome(): boolean {
    const rows = this.#sql
      .exec<{ row: number; events: string }>(
        `SELECT rowid AS row, events FROM spool ORDER BY rowid LIMIT ?`,
        SPOOL_ROWS_PER_STEP,
      )
      .toArray();
    for (const { row, events } of rows) {
      for (const entry of events.split(SEPARATOR).slice(1)) {
        const json = entry.slice(1);
        this.#sql.exec(
          `INSERT INTO received VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET in_state = 1 WHERE excluded.in_state`,
          createHash("sha256").update(json).digest(),
          json,
          Number(entry.startsWith("1")),
        );
      }
      this.#sql.exec(`DELETE FROM spool WHERE rowid = ?`, row);
    }
    return rows.length === SPOOL_ROWS_PER_STEP;
  }

  /** The next chunk of received events after a row number, small enough for one commit. */
  listReceived(after: number): Received[] {
    return this.#firstChunk(
      `SELECT rowid AS place, json, in_state AS inState FROM received WHERE rowid > ? ORDER BY rowid`,
      after,
    );
  }

  /** The servers, among `names`, whose keys this join has not yet looked for, in the same order. */
  listNewServers(names: string[]): string[] {
    const rows = this.#sql.exec<{ value: string }>(
      `SELECT value FROM json_each(?) WHERE value NOT IN (SELECT name FROM servers) ORDER BY key`,
      JSON.stringify(names),
    );
    return Array.from(rows, ({ value }) => value);
  }

  forgetServers(): void {
    this.#sql.exec(`DELETE FROM servers`);
  }

  addServers(names: string[]): void {
    this.#sql.exec(
      `INSERT OR IGNORE INTO servers SELECT value FROM json_each(?)`,
      JSON.stringify(names),
    );
  }

  /**
   * A copy that failed its hash check was redacted, so it never replaces a whole copy of the event.
   */
  addVerified(event: SignedEvent, inState: boolean): void {
    const { type, sender, content } = event.pdu;
    this.#sql.exec(
      `INSERT INTO verified (id, in_state, is_member, parents, json) VALUES (?, ?, ?, ?, ?)
       ON CONFLICT DO UPDATE SET in_state = max(in_state, excluded.in_state),
         json = iif(length(excluded.json) > length(json), excluded.json, json)`,
      event.id,
      Number(inState),
      Number(type === "m.room.member"),
      JSON.stringify(authParentsOf(event.roomId, event)),
      event.json,
    );
    if (inState && type === "m.room.member" && content.membership === "join")
      this.#addMemberOf(serverNameOf(sender));
  }

  /** Records an event that was left out because a server's key could not be found. */
  addUnverifiable(place: number, id: EventId, serverName: string): void {
    this.#sql.exec(`INSERT OR IGNORE INTO unverifiable VALUES (?, ?, ?)`, place, id, serverName);
  }

  deleteUnverifiable(place: number): void {
    this.#sql.exec(`DELETE FROM unverifiable WHERE place = ?`, place);
  }

  hasUnverifiable(): boolean {
    return this.listUnverifiable(0).length > 0;
  }

  listUnverifiable(after: number): Received[] {
    return this.#firstChunk(
      `SELECT place, json, in_state AS inState FROM unverifiable CROSS JOIN received ON received.rowid = place
       WHERE place > ? ORDER BY place`,
      after,
    );
  }

  /** Records servers that the reply says are in the room. */
  addServersInRoom(names: string[]): void {
    for (const name of names)
      this.#sql.exec(`INSERT OR IGNORE INTO servers_in_room VALUES (?, 0)`, name);
  }

  #addMemberOf(serverName: string): void {
    this.#sql.exec(
      `INSERT INTO servers_in_room VALUES (?, 1)
       ON CONFLICT DO UPDATE SET has_member = 1 WHERE NOT has_member`,
      serverName,
    );
  }

  /** The servers that the reply names, and those of its joined members. */
  listServersInRoom(): string[] {
    const rows = this.#sql.exec<{ name: string }>(
      `SELECT name FROM servers_in_room ORDER BY rowid LIMIT ?`,
      JOIN_LIMITS.serversInRoom,
    );
    return Array.from(rows, ({ name }) => name);
  }

  /** How many of these servers have no joined member in the state, though their keys are known. */
  countUnheardOf(names: string[]): number {
    return this.#sql
      .exec<{ total: number }>(
        `SELECT count(*) AS total FROM json_each(?)
         WHERE value NOT IN (SELECT name FROM servers_in_room WHERE has_member)
           AND value NOT IN (SELECT server FROM unverifiable)`,
        JSON.stringify(names),
      )
      .one().total;
  }

  /** Finds a server whose missing key kept out one of these events, or part of their auth chain. */
  findKeylessServer(ids: readonly EventId[]): string | undefined {
    return this.#sql
      .exec<{ server: string }>(
        `WITH RECURSIVE needed (id) AS (
           SELECT value FROM json_each(?)
           UNION SELECT value FROM needed CROSS JOIN verified USING (id), json_each(parents))
         SELECT server FROM needed CROSS JOIN unverifiable USING (id) LIMIT 1`,
        JSON.stringify(ids),
      )
      .toArray()[0]?.server;
  }

  /**
   * Ranks the next events after a row number, each after its auth events. Returns where to go on
   * from, or nothing once all are ranked. An event on a cycle lacks an auth event when it is stored.
   */
  rankSome(after: number): number | undefined {
    if (after === 0) this.#sql.exec(`DELETE FROM ranked`);
    const rows = this.#sql
      .exec<{ row: number }>(
        `SELECT rowid AS row FROM verified WHERE rowid > ? ORDER BY rowid LIMIT ?`,
        after,
        RANKED_PER_STEP,
      )
      .toArray();
    for (const { row } of rows) {
      const path = [row];
      const entered = new Set(path);
      for (let event = path.at(-1); event !== undefined; event = path.at(-1)) {
        const parent = this.#listUnrankedParents(event).find((each) => !entered.has(each));
        if (parent === undefined) {
          this.#sql.exec(`INSERT OR IGNORE INTO ranked (event) VALUES (?)`, path.pop());
        } else {
          path.push(parent);
          entered.add(parent);
        }
      }
    }
    return rows[RANKED_PER_STEP - 1]?.row;
  }

  #listUnrankedParents(event: number): number[] {
    const rows = this.#sql.exec<{ row: number }>(
      `SELECT parent.rowid AS row
       FROM verified AS child, json_each(child.parents) CROSS JOIN verified AS parent ON parent.id = value
       WHERE child.rowid = ? AND NOT EXISTS (SELECT 1 FROM ranked WHERE event = parent.rowid)`,
      event,
    );
    return Array.from(rows, ({ row }) => row);
  }

  listRanked(after: number): { place: number; id: EventId; json: string }[] {
    return this.#firstChunk(
      `SELECT place, id, json FROM ranked CROSS JOIN verified ON verified.rowid = event
       WHERE place > ? ORDER BY place`,
      after,
    );
  }

  /** The state's IDs, up to one more than a join adopts. */
  listStateIds({ withMembers }: { withMembers: boolean }): EventId[] {
    const rows = this.#sql.exec<{ id: EventId }>(
      `SELECT id FROM verified WHERE in_state AND (? OR NOT is_member) LIMIT ?`,
      Number(withMembers),
      JOIN_LIMITS.stateEvents + 1,
    );
    return Array.from(rows, ({ id }) => id);
  }

  /** The state's next member events after a row number, as many as one commit takes. */
  listMembers(after: number): { place: number; id: EventId }[] {
    return this.#sql
      .exec<{ place: number; id: EventId }>(
        `SELECT rowid AS place, id FROM verified WHERE rowid > ? AND in_state AND is_member
         ORDER BY rowid LIMIT ?`,
        after,
        JOIN_LIMITS.changesPerCommit,
      )
      .toArray();
  }

  setChanges({ added, removed }: StateChanges): void {
    this.#sql.exec(`DELETE FROM changes`);
    for (const id of removed) this.#sql.exec(`INSERT INTO changes VALUES (?, 0)`, id);
    for (const id of added) this.#sql.exec(`INSERT INTO changes VALUES (?, 1)`, id);
  }

  /** The next chunk of state changes after the first `after`, small enough for one commit. */
  listChanges(after: number): StateChanges {
    const rows = this.#sql
      .exec<{ id: EventId; isAdded: number }>(
        `SELECT id, is_added AS isAdded FROM changes WHERE rowid > ? ORDER BY rowid LIMIT ?`,
        after,
        JOIN_LIMITS.changesPerCommit,
      )
      .toArray();
    return {
      added: rows.filter(({ isAdded }) => isAdded).map(({ id }) => id),
      removed: rows.filter(({ isAdded }) => !isAdded).map(({ id }) => id),
    };
  }

  /**
   * The first rows of a query that fit in one commit. The limit is applied in SQL, because a cursor
   * that is not read to its end keeps its table locked.
   */
  #firstChunk<Row extends Record<string, SqlStorageValue>>(query: string, after: number): Row[] {
    return this.#sql
      .exec<Row>(
        `SELECT * FROM (
           SELECT *, sum(length(json)) OVER (ORDER BY place) - length(json) AS before FROM (${query} LIMIT ?))
         WHERE before < ? ORDER BY place`,
        after,
        OUTLIER_CHUNK.events,
        OUTLIER_CHUNK.length,
      )
      .toArray();
  }
}
