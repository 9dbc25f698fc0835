// Writes made-up history straight into a stopped Synapse's database, as Synapse would have stored it.
import { randomBytes } from "node:crypto";
import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";

export const SERVER_NAME = "import.localhost";

const EVENTS_PER_ROOM = 1000;
const USERS = 1000;
/** Synapse stores a whole state in place of a chain of changes that is longer than this. */
const LONGEST_CHAIN = 100;
const FIRST_TIME = Date.UTC(2024, 0);

const text = (length: number): string => randomBytes(length).toString("base64url").slice(0, length);

interface Room {
  id: string;
  depth: number;
  latest?: string;
  group?: number;
  chain: number;
  /** By type and state key. */
  state: Map<string, { type: string; state_key: string; event_id: string }>;
}

interface Draft {
  type: string;
  sender: string;
  content: object;
  state_key?: string;
  redacts?: string;
}

class Writer {
  readonly sqlite: DatabaseSync;
  ordering = 1;
  #groups = 0;
  readonly #statements = new Map<string, StatementSync>();

  constructor(file: string) {
    this.sqlite = new DatabaseSync(file, { enableForeignKeyConstraints: false });
    this.sqlite.exec("PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000; BEGIN");
  }

  insert(table: string, row: Record<string, SQLInputValue>): void {
    const names = Object.keys(row);
    const sql = `INSERT INTO ${table} (${names.join()}) VALUES (${names.map(() => "?").join()})`;
    if (!this.#statements.has(sql)) this.#statements.set(sql, this.sqlite.prepare(sql));
    this.#statements.get(sql)?.run(...Object.values(row));
  }

  #changeState(room: Room, entry: { type: string; state_key: string; event_id: string }): void {
    const state_group = ++this.#groups;
    room.state.set(`${entry.type} ${entry.state_key}`, entry);
    this.insert("state_groups", { id: state_group, room_id: room.id, event_id: entry.event_id });
    const parent = ++room.chain % LONGEST_CHAIN === 0 ? undefined : room.group;
    if (parent) this.insert("state_group_edges", { state_group, prev_state_group: parent });
    for (const each of parent ? [entry] : room.state.values())
      this.insert("state_groups_state", { state_group, room_id: room.id, ...each });
    room.group = state_group;
  }

  add(room: Room, draft: Draft): void {
    const { type, sender, state_key, redacts } = draft;
    const [event_id, room_id, depth] = [`$${text(43)}`, room.id, ++room.depth];
    const time = FIRST_TIME + 60_000 * ++this.ordering;
    const idOf = (piece: string): string | undefined => room.state.get(piece)?.event_id;
    const json = JSON.stringify({
      ...draft,
      room_id,
      depth,
      origin_server_ts: time,
      prev_events: room.latest ? [room.latest] : [],
      auth_events: ["m.room.create ", `m.room.member ${sender}`].flatMap(
        (piece) => idOf(piece) ?? [],
      ),
      hashes: { sha256: text(43) },
      signatures: { [SERVER_NAME]: { "ed25519:test": text(86) } },
      unsigned: { age_ts: time, replaces_state: idOf(`${type} ${state_key}`) },
    });
    this.insert("events", {
      event_id,
      room_id,
      type,
      sender,
      depth,
      topological_ordering: depth,
      stream_ordering: this.ordering,
      origin_server_ts: time,
      received_ts: time,
      processed: 1,
      outlier: 0,
    });
    this.insert("event_json", { event_id, room_id, json, internal_metadata: "{}" });
    if (redacts) this.insert("redactions", { event_id, redacts });
    if (state_key !== undefined) this.#changeState(room, { type, state_key, event_id });
    this.insert("event_to_state_groups", { event_id, state_group: room.group ?? null });
    room.latest = event_id;
  }
}

/** Of a hundred events, 5 change a membership, 5 are reactions, 1 is a redaction and the rest are encrypted. */
function draftOf(nth: number, { latest }: Room, sender: string): Draft {
  const kind = nth % 100;
  if (kind < 5) {
    const content = { membership: "join", displayname: text(12) };
    return { type: "m.room.member", sender, state_key: sender, content };
  }
  if (kind === 5) return { type: "m.room.redaction", sender, redacts: latest, content: {} };
  if (kind <= 10) {
    const content = { "m.relates_to": { rel_type: "m.annotation", event_id: latest, key: "+1" } };
    return { type: "m.reaction", sender, content };
  }
  const content = {
    algorithm: "m.megolm.v1.aes-sha2",
    session_id: text(43),
    ciphertext: text(400),
  };
  return { type: "m.room.encrypted", sender, content };
}

export function fillHistory(file: string, events: number): void {
  const writer = new Writer(file);
  let seed = 1;
  const random = (below: number): number => (seed = (seed * 48_271) % 2_147_483_647) % below;
  const userId = (nth: number): string => `@user${nth}:${SERVER_NAME}`;
  for (let nth = 0; nth < USERS; nth++)
    writer.insert("users", { name: userId(nth), creation_ts: 1 });
  const rooms = Array.from({ length: Math.ceil(events / EVENTS_PER_ROOM) }, (): Room => {
    const room = { id: `!${text(18)}:${SERVER_NAME}`, depth: 0, chain: 0, state: new Map() };
    writer.insert("rooms", { room_id: room.id, room_version: "10", is_public: 0 });
    const content = { creator: userId(0), room_version: "10" };
    writer.add(room, { type: "m.room.create", sender: userId(0), state_key: "", content });
    return room;
  });
  for (let nth = rooms.length; nth < events; nth++) {
    // The first rooms are the busiest.
    const room = rooms[random(1 + random(rooms.length))] as Room;
    writer.add(room, draftOf(nth, room, userId(random(USERS))));
  }
  for (const { id: room_id, latest = "", state } of rooms) {
    writer.insert("event_forward_extremities", { room_id, event_id: latest });
    for (const entry of state.values())
      writer.insert("current_state_events", { room_id, ...entry });
  }
  writer.sqlite.exec("COMMIT");
  writer.sqlite.close();
}
