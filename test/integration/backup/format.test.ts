// @module-tag slow
// The archive here is spelled out, with none of the code that makes one, and stands for those that
// operators already hold. If a change fails this test, change the code and not the archive.
import { createHash, randomBytes } from "node:crypto";
import fs from "node:fs/promises";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { BACKUP_LIMITS } from "../../../src/platform/limits/backup.ts";
import { ok } from "../../support/index.ts";
import { keysIn } from "../media/requests.ts";
import { newFolder, restore, startEmptyServer, untilRecovered } from "./archives.ts";

const ALICE = "@alice:localhost";
const TOKEN = "an-old-token";
const MESSAGE = { type: "m.test", sender: "@bob:example.net", content: { n: 1 } };

const sha256 = (data: string | Buffer) => createHash("sha256").update(data);

const TABLES: Record<string, [columns: string, ...rows: unknown[][]]> = {
  jobs: ["name"],
  registration_tokens: ["token uses_allowed expires_at completed"],
  settings: ["name value", ["REGISTRATION", "closed"]],
  signing_keys: ["key_id seed created_at expired_at", ["ed25519:old", "A".repeat(43), 1, null]],
  spent_set_up_tokens: ["token_hash"],
  stale: ["rowid never"],
  stream: ["only_row position", [1, 7]],
  users: [
    "user_key user_id password_hash admin guest locked suspended created_at deactivated_at erased_position",
    [1, ALICE, null, 0, 0, 0, 0, 1, null, null],
  ],
  devices: [
    "device_key user_key device_id display_name last_seen_at last_seen_address",
    [5, 1, "PHONE", null, null, null],
  ],
  access_tokens: [
    "token_hash device_key expires_at refresh_hash replaces",
    [sha256(TOKEN).digest("base64url"), 5, null, null, null],
  ],
};

const line = (value: object) => Buffer.from(`${JSON.stringify(value)}\n`);

function packed(type: string, value: object): Buffer[] {
  const bytes = gzipSync(JSON.stringify(value));
  return [line({ type, bytes: bytes.length }), bytes];
}

async function writeArchive(files: Record<string, Buffer>): Promise<string> {
  const tables = Object.entries(TABLES).map(([name, [columns, ...rows]]) => ({
    name,
    columns: columns.split(" "),
    rows,
  }));
  const queued = { deviceKey: 5, position: 3, sender: "example.net" };
  const data = { messages: [{ ...queued, event: JSON.stringify(MESSAGE) }], fallbackKeys: [] };
  const body = Buffer.concat([
    Buffer.from("myelin-archive 1\n"),
    ...Object.entries(files).flatMap(([folder, bytes]) => [
      line({ type: "file", folder, bytes: bytes.length }),
      bytes,
    ]),
    ...tables.flatMap(({ name, rows }) => packed("rows", { table: name, rows })),
    ...packed("objects", { pages: [{ kind: "user", name: ALICE, data }] }),
    ...packed("contents", {
      server_name: "localhost",
      created_at: "2026-12-25T00:00:00.000Z",
      migrations: ["0001_server.sql", "0002_accounts.sql"],
      tables: tables.map(({ name, columns }) => ({ name, columns })),
      rows: Object.fromEntries(tables.map(({ name, rows }) => [name, rows.length])),
      counters: { users: "9", devices: "5" },
      deleted_files: ["content/deleted/1"],
    }),
  ]);
  const file = join(await newFolder(), "archive");
  await fs.writeFile(file, [body, line({ type: "end", sha256: sha256(body).digest("hex") })]);
  return file;
}

test("an archive of format 1 replaces a half-loaded one, and is migrated on", async () => {
  const large = randomBytes(BACKUP_LIMITS.filePartBytes + 1);
  const [abandoned, file, target] = await Promise.all([
    writeArchive({}),
    writeArchive({ "content/large/1": large, "content/deleted/1": Buffer.from("Deleted") }),
    startEmptyServer(),
  ]);
  const interrupt = (_: string, done: number, total: number) => {
    if (done > total * 0.6) throw new Error("Interrupted");
  };
  await expect(restore(target, abandoned, { progress: interrupt })).rejects.toThrow("Interrupted");
  expect(await target.query("SELECT key_id FROM signing_keys")).toHaveLength(1);
  await expect(restore(target, file)).rejects.toThrow("Another archive is half loaded");

  const fault = await target.meter.fault({ method: "complete", effect: "fail-after" });
  const { log } = await target.meter.measure(() => restore(target, file, { startOver: true }));
  await fault.untilHit();
  // The large file went in two parts, and went again when the reply to their joining was lost.
  expect(log.filter(({ method }) => method === "uploadPart")).toHaveLength(4);
  expect(await keysIn(target)).toEqual(["content/large/1/original"]);
  const stored = await (await target.r2()).get("content/large/1/original");
  expect(large.equals(Buffer.from(await stored!.arrayBuffer()))).toBe(true);

  await untilRecovered(target);
  const alice = target.withToken(TOKEN);
  expect((await ok(alice.get("/sync"))).to_device.events).toEqual([MESSAGE]);
  await ok(alice.post("/createRoom", {}));
  const keys = await ok(target.anonymous.get("/_matrix/key/v2/server"));
  expect(Object.keys(keys.old_verify_keys)).toEqual(["ed25519:old"]);
});
