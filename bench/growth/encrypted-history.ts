// Years of a server's encrypted history, made by repeating a stretch of real sends. The copies are
// written straight to the database's file, and each has random IDs, signatures and ciphertext of its
// own, so that indexes grow and segments compress as they would.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import type { DatabaseSync, SQLInputValue, StatementSync } from "node:sqlite";
import type { Client } from "../client.ts";
import { type Deployment, mapConcurrently } from "./deployment.ts";

const ROOMS = 20;
/** Each room's share of the stretch: 89 messages, 4 reactions, 4 thread replies, 2 edits and a new name. */
const KINDS = Array.from({ length: 100 }, (_, index) => {
  if (index === 50) return "state";
  if (index % 10 !== 9) return "message";
  if (index < 40) return "m.thread";
  return index < 80 ? "m.annotation" : "m.replace";
});
const STRETCH = ROOMS * KINDS.length;
const FOR_EVER = Number.MAX_SAFE_INTEGER;

/**
 * The tables that keep rows for an event, and the column that holds its key in each. `transactions`
 * is left out, since its rows expire after a week.
 */
const TABLES = {
  events: "event_key",
  event_json: "event_key",
  relations: "event_key",
  notifications: "position",
  auth_edges: "event_key",
  room_state: "event_key",
};
const KEY_COLUMNS = new Set(["event_key", "position", "since", "state_base"]);

type Row = Record<string, SQLInputValue>;

export interface Community {
  rooms: string[];
  pair: [Client, Client];
  /** The stream position before the stretch. */
  start: number;
}

const noise = (length: number): string => randomBytes(length).toString("base64").slice(0, length);

const freshId = (): string => `$${randomBytes(32).toString("base64url")}`;

/** Sends the stretch, with the rooms in turn. */
export async function gatherCommunity(deployment: Deployment): Promise<Community> {
  const [alice, bob, carol] = (await deployment.registerMany(3)) as [Client, Client, Client];
  const rooms = await mapConcurrently(Array.from({ length: ROOMS }), () => alice.createRoom());
  await mapConcurrently(rooms, (room) => Promise.all([bob.join(room), carol.join(room)]));
  const [{ start }] = (await deployment.query("SELECT position AS start FROM stream")) as [
    Community,
  ];

  const talks = rooms.map((room) => ({ room, sessionId: noise(43), sent: [] as string[] }));
  const senderKey = noise(43);
  for (const [index, kind] of KINDS.entries()) {
    await mapConcurrently(talks, async ({ room, sessionId, sent }) => {
      const put = (client: Client, path: string, content: object): Promise<{ event_id: string }> =>
        client.call("PUT", `/rooms/${room}/${path}`, content);
      if (kind === "state") {
        const member = { membership: "join", displayname: "Carol" };
        return put(carol, `state/m.room.member/${carol.userId}`, member);
      }
      const sender = index % 4 < 2 ? alice : bob;
      const relation = { rel_type: kind, event_id: sent.at(kind === "m.thread" ? 0 : -1) };
      if (kind === "m.annotation")
        return put(sender, `send/m.reaction/${randomUUID()}`, {
          "m.relates_to": { ...relation, key: "👍" },
        });
      const reply = await put(sender, `send/m.room.encrypted/${randomUUID()}`, {
        algorithm: "m.megolm.v1.aes-sha2",
        ciphertext: noise(400),
        device_id: "ABCDEFGHIJ",
        sender_key: senderKey,
        session_id: sessionId,
        ...(kind !== "message" && { "m.relates_to": relation }),
      });
      if (kind === "message") sent.push(reply.event_id);
      return reply;
    });
  }
  return { rooms, pair: [alice, bob], start };
}

/** The rows of the stretch, read before any of them moves. */
export class Stretch {
  readonly #rows = new Map<string, Row[]>();
  readonly #ids: string[];
  readonly #start: number;
  readonly #span: number;

  constructor(database: DatabaseSync, { start }: Community) {
    for (const [table, key] of Object.entries(TABLES)) {
      const select = `SELECT * FROM ${table} WHERE ${key} > ? ORDER BY ${key}`;
      this.#rows.set(table, database.prepare(select).all(start));
    }
    const events = this.#rows.get("events") ?? [];
    assert.equal(events.length, STRETCH);
    assert.equal(this.#rows.get("relations")?.length, STRETCH / 10);
    this.#ids = events.map(({ event_id }) => event_id as string);
    this.#start = start;
    this.#span = Number(events.at(-1)?.event_key) - start;
  }

  /** Adds this many events. Each room needs a real send afterwards, to bring its own row up to date. */
  repeat(database: DatabaseSync, events: number): void {
    assert.equal(events % STRETCH, 0);
    const inserts = new Map<string, StatementSync>();
    for (const [table, [row = {}]] of this.#rows) {
      const values = Object.keys(row).map((column) => `:${column}`);
      inserts.set(table, database.prepare(`INSERT INTO ${table} VALUES (${values.join()})`));
    }
    const endState = database.prepare(
      `UPDATE room_state SET until = ? WHERE room_key = ? AND type = ? AND state_key = ? AND until = ${FOR_EVER}`,
    );
    const advance = database.prepare(
      "UPDATE stream SET position = position + ? RETURNING position",
    );

    database.exec("PRAGMA cache_size = -500000; BEGIN");
    for (let added = 0; added < events; added += STRETCH) {
      const shift = Number(advance.get(this.#span)?.position) - this.#span - this.#start;
      const ids = new Map(this.#ids.map((id) => [id, freshId()]));
      for (const [table, rows] of this.#rows) {
        for (const original of rows) {
          const row = copyRow(original, shift, ids);
          if (table === "room_state")
            endState.run(
              ...[row.since, row.room_key, row.type, row.state_key].map((value) => value ?? null),
            );
          inserts.get(table)?.run(row);
        }
      }
    }
    database.exec("COMMIT");
  }
}

function copyRow(original: Row, shift: number, ids: ReadonlyMap<string, string>): Row {
  const row = { ...original };
  for (const [column, value] of Object.entries(original)) {
    if (KEY_COLUMNS.has(column)) row[column] = Number(value) + shift;
    else if (column === "json") row[column] = copyJson(value as string, ids);
    else if (typeof value === "string") row[column] = ids.get(value) ?? value;
  }
  return row;
}

const copyJson = (json: string, ids: ReadonlyMap<string, string>): string =>
  json
    .replaceAll(/\$[\w-]{43}/g, (id) => ids.get(id) ?? id)
    .replaceAll(/(?<="(?:ciphertext|sha256|ed25519:\w+)":")[^"]+/g, ({ length }) => noise(length));
