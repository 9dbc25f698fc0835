// What one server's D1 held at each stream position. D1 overwrites receipts, account data and
// redacted events, so triggers copy each write to a journal, in the write's own transaction.
import { type Sql, sql } from "../../src/store/database/sql.ts";
import { membershipBefore } from "../../src/store/room/state-deltas.ts";
import { COLUMNS_OF_VALUE } from "../../src/store/segments/recall.ts";
import type { Json, Server } from "../support/index.ts";
import { readStoredEvents } from "./stored.ts";

/** The tables that are copied, each with the columns that identify a row and then the others. */
const JOURNALLED = {
  receipts: ["room_key user_id thread_id type", "event_id event_position event_offset ts position"],
  account_data: ["user_key room_id type", "content changed_at"],
  read_positions: ["user_key room_key thread_id", "position"],
  notifications: ["room_key position", "thread_id sender_key outcome exceptions"],
  event_json: ["event_key", "json"],
  transactions: ["event_key", "device_key txn_id"],
  rooms: ["room_key", "partial_since whole_at"],
};

type Table = keyof typeof JOURNALLED;

/** One write of a row. */
export interface Write {
  /** The row's own stream position, or else the last that its commit took. */
  head: number;
  /** The time of day. */
  at: number;
  key: string;
  /** Null for a deletion. */
  row: Json;
}

function triggerFor(table: Table, on: "INSERT" | "UPDATE" | "DELETE"): string {
  const [key, others] = JOURNALLED[table].map((columns) => columns.split(" "));
  const side = on === "DELETE" ? "OLD" : "NEW";
  const row = `json_object(${[...key, ...others].map((name) => `'${name}', NEW.${name}`).join()})`;
  // These two tables have a stream position of their own, which is listed last.
  const own = others.at(-1);
  const head = ["receipts", "account_data"].includes(table) ? `NEW.${own}` : "NULL";
  // Packing pages puts a row under a negative key for a moment.
  let when = table === "event_json" ? "WHEN NEW.event_key > 0" : "";
  if (table === "rooms" && on === "UPDATE")
    when = "WHEN NEW.partial_since IS NOT OLD.partial_since";
  // While a rollback refills these tables the stream is empty, so nothing is copied twice.
  return `CREATE TRIGGER simulation_${table}_${on} AFTER ${on} ON ${table} ${when} BEGIN
    INSERT INTO simulation_journal (source, head, at, key, row)
    SELECT '${table}', ${head}, unixepoch('subsec') * 1000,
      json_array(${key.map((name) => `${side}.${name}`).join()}), ${on === "DELETE" ? "'null'" : row}
    FROM stream; END`;
}

export async function startJournal(server: Server): Promise<void> {
  await server.query(
    "CREATE TABLE simulation_journal (id INTEGER PRIMARY KEY, source, head, at, key, row)",
  );
  for (const table of Object.keys(JOURNALLED) as Table[])
    for (const on of ["INSERT", "UPDATE"] as const) await server.query(triggerFor(table, on));
  await server.query(triggerFor("notifications", "DELETE"));
  // A room's commit advances the stream last.
  await server.query(`CREATE TRIGGER simulation_heads AFTER UPDATE ON stream BEGIN
    UPDATE simulation_journal SET head = NEW.position WHERE head IS NULL; END`);
}

export const clearJournal = (server: Server) => server.query("DELETE FROM simulation_journal");

/** An event of a room's timeline, with what decides whether one user sees it. */
export interface StoredEvent {
  id: string;
  key: number;
  position: number;
  type: string;
  sender: string;
  sentAt: number;
  /** Its type and state key, if it is a state event. */
  piece: string | null;
  /** It follows a gap, or was backfilled into one. */
  atGap: number;
  visibility: string;
  /** The user's membership just before the event. */
  membership: string | null;
  redactedAt: number | null;
}

/** One room, as one server holds it for one user. */
export interface StoredRoom {
  id: string;
  key: number;
  events: StoredEvent[];
  /** For how long each event was part of the state. `own` is set for the user's member events. */
  state: { key: number; since: number; until: number; own: string | null }[];
}

export interface Viewer {
  userId: string;
  userKey: number;
  rooms: StoredRoom[];
}

const run = (server: Server, { text, values }: Sql) => server.query(text, ...values);

export class History {
  readonly #server: Server;
  readonly #writes: Map<string, Write[]>;

  /** The rows of `events` as JSON, with those that have moved. */
  readonly #events: string;

  private constructor(server: Server, journal: Json[], events: Json[]) {
    this.#server = server;
    this.#events = JSON.stringify(events.map((event) => ({ ...event, json: undefined })));
    const writes = journal.map((write) => ({ ...write, row: JSON.parse(write.row) }));
    this.#writes = Map.groupBy(writes, ({ source }) => source);
  }

  static async read(server: Server, roomIds: readonly string[]): Promise<History> {
    const journal = await server.query("SELECT * FROM simulation_journal ORDER BY id");
    return new History(server, journal, await readStoredEvents(server, roomIds));
  }

  /** The writes of the rows that have these values, oldest first. */
  writes(table: Table, values: object): Write[] {
    const wanted = Object.entries(values);
    return (this.#writes.get(table) ?? []).filter(
      ({ row }) => row === null || wanted.every(([name, value]) => row[name] === value),
    );
  }

  /** The rows that have these values, as they stood at a stream position. */
  rowsAt(position: number, table: Table, values: object): Json[] {
    const made = this.writes(table, values).filter(({ head }) => head <= position);
    return [...new Map(made.map(({ key, row }) => [key, row])).values()].filter(Boolean);
  }

  /** Whether a room's state was partial at any time from one stream position to another. */
  wasPartial(roomKey: number, { after, upTo }: { after: number; upTo: number }): boolean {
    const rows = this.writes("rooms", { room_key: roomKey }).map(({ row }) => row);
    return rows.some(
      ({ partial_since: since }, index) =>
        since !== null && since <= upTo && (rows[index + 1]?.whole_at ?? Infinity) > after,
    );
  }

  async viewer(userId: string, roomIds: readonly string[]): Promise<Viewer> {
    const found = await run(
      this.#server,
      sql`WITH stored AS MATERIALIZED (SELECT ${COLUMNS_OF_VALUE} FROM json_each(${this.#events}))
      SELECT room_id AS id, room_key AS key,
        (SELECT user_key FROM users WHERE user_id = ${userId}) AS userKey,
        (SELECT json_group_array(json_object('id', event_id, 'key', event_key, 'position', position,
            'type', type, 'sender', sender, 'sentAt', sent_at, 'piece', type || ' ' || state_key,
            'atGap', follows_gap OR backfill_offset < 0, 'visibility', visibility,
            'membership', ${membershipBefore(sql`${userId}`)}, 'redactedAt', redacted_by))
          FROM stored AS e WHERE e.room_key = rooms.room_key AND e.position IS NOT NULL) AS events,
        (SELECT json_group_array(json_object('key', event_key, 'since', since, 'until', until,
            'own', iif(state_key = ${userId}, membership, NULL)))
          FROM room_state WHERE room_key = rooms.room_key) AS state
        FROM rooms WHERE room_id IN (SELECT value FROM json_each(${JSON.stringify(roomIds)}))`,
    );
    const rooms = found.map(({ id, key, events, state }) => ({
      id,
      key,
      events: (JSON.parse(events) as StoredEvent[]).sort((a, b) => a.position - b.position),
      state: JSON.parse(state),
    }));
    return { userId, userKey: found[0]?.userKey, rooms };
  }
}
