// Runs the mover in Node on a SQLite database, which unlike local D1 can be made full and can count
// the bytes of each table.
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { projectRoot } from "../../../cli/toolchain/places.js";
import { type Host, takeMoveStep } from "../../../src/core/segments/move-step.ts";
import { Database } from "../../../src/store/database/database.ts";
import { objectKeyOf } from "../../../src/store/segments/objects.ts";
import type { Json } from "../../support/index.ts";

const PAGE_BYTES = 4096;
const text = (length: number) => randomBytes(length).toString("base64url").slice(0, length);

export class SqliteServer {
  readonly sqlite = new DatabaseSync(":memory:");
  readonly objects = new Map<string, Uint8Array>();
  /** How many batches have found the database full. */
  refusals = 0;
  #key = 0;
  #seed = 1;
  readonly #recent = new Map<number, { last: string; root: string }>();

  constructor() {
    const folder = join(projectRoot, "migrations");
    for (const name of fs.readdirSync(folder).toSorted())
      this.sqlite.exec(fs.readFileSync(join(folder, name), "utf8"));
  }

  one = (sql: string): Json => Object.values(this.sqlite.prepare(sql).get() ?? {})[0];

  get bytes(): number {
    return (this.one("PRAGMA page_count") - this.one("PRAGMA freelist_count")) * PAGE_BYTES;
  }

  /** The database can take no page beyond those that it has. */
  makeFull(): void {
    this.sqlite.exec(`PRAGMA max_page_count = ${this.one("PRAGMA page_count")}`);
  }

  #random(below: number): number {
    this.#seed = (this.#seed * 48_271) % 2_147_483_647;
    return this.#seed % below;
  }

  #insert(table: string, row: Record<string, string | number | null>): void {
    const columns = Object.keys(row);
    this.sqlite
      .prepare(
        `INSERT OR IGNORE INTO ${table} (${columns.join()}) VALUES (${columns.map(() => "?").join()})`,
      )
      .run(...Object.values(row));
  }

  /** Adds encrypted messages to random rooms, with 10% relations and 1% state. */
  fill(events: number, rooms: number): void {
    for (let count = 0; count < events; count++) {
      const [key, room, kind] = [++this.#key, 1 + this.#random(rooms), this.#random(100)];
      const [id, sender] = [`$${text(43)}`, `@user${this.#random(100)}:example.org`];
      const place = { event_key: key, room_key: room, position: key, backfill_offset: 0, sender };
      const isState = kind === 0;
      const isReaction = kind >= 1 && kind <= 4;
      const type = isState ? "m.room.member" : isReaction ? "m.reaction" : "m.room.encrypted";
      const extremities = '[{"id":"$latest"}]';
      this.#insert("rooms", {
        room_key: room,
        room_id: `!${room}`,
        version: "12",
        revision: "",
        extremities,
      });
      this.#insert("events", {
        ...place,
        event_id: id,
        type,
        state_key: isState ? sender : null,
        auth_ids: isState ? JSON.stringify([id, id, id]) : null,
        contains_url: 0,
        sent_at: 1.8e12 + key,
        untimely: 0,
        outcome: "accepted",
        relay: 1,
        state_base: key,
        visibility: "shared",
        sender_member: key,
      });
      this.#insert("event_json", {
        event_key: key,
        json: text(isState || isReaction ? 750 : 1160),
      });
      const recent = this.#recent.get(room) ?? { last: id, root: id };
      if (isState) {
        const slot = { room_key: room, type, state_key: sender, membership: "join" };
        this.#insert("room_state", { ...slot, since: key, until: key + 1, event_key: key });
      } else if (kind <= 10) {
        const rel_type = isReaction ? "m.annotation" : kind <= 8 ? "m.thread" : "m.replace";
        this.#insert("relations", {
          ...place,
          rel_type,
          parent_id: rel_type === "m.thread" ? recent.root : recent.last,
          annotation_key: isReaction ? "\u{1F44D}" : null,
          edited_at: rel_type === "m.replace" ? 1.8e12 : null,
        });
      } else {
        this.#recent.set(room, { last: id, root: this.#random(200) === 0 ? id : recent.root });
      }
    }
  }

  /** Gives each user a backup if they have none, and adds keys of the usual size to each in turn. */
  fillBackups(keysEach: number, users: number): void {
    this.sqlite.exec("PRAGMA foreign_keys = OFF");
    for (let count = 0; count < keysEach * users; count++) {
      const key = 1 + (count % users);
      const backup = { user_key: key, version: 1, algorithm: "", auth_data: "{}" };
      if (count < users) this.#insert("key_backups", { backup_key: key, ...backup });
      this.#insert("backup_sessions", {
        backup_key: key,
        room_id: `!${this.#random(4)}`.padEnd(44, "r"),
        session_id: text(43),
        is_verified: 0,
        first_message_index: 0,
        forwarded_count: 0,
        bytes: 800,
        session_data: text(713),
      });
    }
    this.sqlite.exec(`PRAGMA foreign_keys = ON;
      UPDATE key_backups SET count = count + ${keysEach}, bytes = bytes + ${keysEach * 800}`);
  }

  #batch(statements: { text: string; values: Json[] }[]): unknown[] {
    this.sqlite.exec("BEGIN");
    try {
      const results = statements.map(({ text: sql, values }) => ({
        // Node would bind a whole number as a float.
        results: this.sqlite
          .prepare(sql)
          .all(...values.map((value) => (Number.isSafeInteger(value) ? BigInt(value) : value)))
          .map((row) => ({ ...row })),
        meta: { size_after: this.bytes, changes: this.one("SELECT changes()") },
      }));
      this.sqlite.exec("COMMIT");
      return results;
    } catch (cause) {
      if (this.sqlite.isTransaction) this.sqlite.exec("ROLLBACK");
      const { message } = cause as Error;
      if (message.includes("disk is full")) this.refusals++;
      throw new Error(message.replace("disk is full", "$&: SQLITE_FULL"), { cause });
    }
  }

  /** Moves history until the database is under a target, or nothing more can move. */
  async moveDownTo(targetMegabytes: number): Promise<void> {
    const d1: Json = {
      prepare: (sql: string) => ({ bind: (...values: Json[]) => ({ text: sql, values }) }),
      batch: async (statements: Json) => this.#batch(statements),
    };
    const bucket: Json = {
      get: async (key: string) => ({ bytes: async () => this.objects.get(key) }),
    };
    const host: Host = {
      db: new Database(d1),
      bucket,
      putObject: async (folder, bytes) => this.objects.set(objectKeyOf(folder), bytes),
      targetMegabytes,
      readNotifiedPosition: async () => Infinity,
    };
    this.sqlite.exec("UPDATE history_mover SET resting = 0");
    for (let progress = await takeMoveStep(host); progress;)
      progress = await takeMoveStep(host, progress);
  }
}
