// A new table is archived by itself. A new store of any other kind is not, so each one must have
// been thought about, and the docs must say what came of that.
import fs from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { projectRoot } from "../../../cli/toolchain/places.js";
import { type Json, ok, type User, useServer } from "../../support/index.ts";
import { oneTimeKeys } from "../e2ee/keys.ts";
import { registerAdmin } from "../moderation/admin.ts";

const server = useServer();

const read = (file: string) => fs.readFileSync(join(projectRoot, file), "utf8");
function expectNamedIn(doc: string, names: string[]) {
  const unnamed = names.filter((name) => !read(doc).includes(`\`${name}\``));
  expect(unnamed, `Name each of these in ${doc}, in backticks`).toEqual([]);
}

const TABLES = `SELECT name FROM sqlite_master
  WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_*' ORDER BY name`;
const namesOf = (rows: Json[]): string[] => rows.map(({ name }) => name);

let admin: User;
let tables: string[];
let leftOut: string[];

beforeAll(async () => {
  admin = await registerAdmin(server);
  tables = namesOf(await server.query(TABLES));
  const archived = namesOf((await ok(admin.post("/_myelin/admin/v1/backups"))).tables);
  leftOut = tables.filter((table) => !archived.includes(table));
});

test("the docs name every table, and each one that a backup leaves out", () => {
  expectNamedIn("docs/contributing/storage.md", tables);
  expect(leftOut).toContain("server");
  expectNamedIn("docs/contributing/backup.md", leftOut);
});

test("the docs say what a backup does with each binding that stores anything", () => {
  const stores = /^\[\[(?:d1_|kv_|r2_|durable_objects\.bindings|queues).*\n.*"(\w+)"/gm;
  const bindings = Array.from(read("wrangler.toml").matchAll(stores), ([, name]) => name);
  expect(bindings).toEqual(expect.arrayContaining(["DB", "KV", "MEDIA", "ROOMS"]));
  expectNamedIn("docs/contributing/backup.md", bindings);
});

test("no archived table needs one that is left out, or has a key that a backup cannot track", async () => {
  for (const table of tables.filter((name) => !leftOut.includes(name))) {
    // REPLACE would delete a row by such a key, and no trigger would say which.
    const faults = await server.query(
      `SELECT "table" AS name FROM pragma_foreign_key_list(?1)
       WHERE "table" IN (SELECT value FROM json_each(?2))
       UNION ALL SELECT i.name FROM pragma_index_list(?1) AS i, pragma_index_xinfo(i.name) AS x
       WHERE i."unique" AND x.key AND (x.name IS NULL OR x.coll != 'BINARY')`,
      table,
      JSON.stringify(leftOut),
    );
    expect(faults, table).toEqual([]);
  }
});

test("a user's objects have only the tables that `backUp` was written for", async () => {
  await ok(admin.post("/keys/upload", { one_time_keys: oneTimeKeys("once") }));
  await admin.sync();
  const tablesOf = async (object: "UserSyncObject" | "UserKeysObject") =>
    namesOf(await server.object(object, admin.userId).query(TABLES));
  expect(await tablesOf("UserKeysObject")).toEqual(["devices", "fallback_keys", "one_time_keys"]);
  expect(await tablesOf("UserSyncObject")).toEqual([
    "sliding_connections",
    "to_device_messages",
    "to_device_queues",
    "to_device_transactions",
  ]);
});

test("only uploads, segments, thumbnails and restores write to R2, since a backup copies only the first two", () => {
  const writes =
    /\b(putFile|putOriginal|startParts|startAssembly)\(|MEDIA\.(put|createMultipartUpload)/;
  const sources = fs.globSync("src/**/*.{ts,tsx}", { cwd: projectRoot });
  expect(sources.filter((file) => writes.test(read(file))).toSorted()).toEqual([
    "src/core/segments/move-history.ts",
    "src/features/media/receive.ts",
    "src/features/media/store.ts",
    "src/features/media/thumbnails.ts",
    "src/features/operations/lost-segments.ts",
    "src/features/operations/restore.ts",
    "src/store/media/media-bucket.ts",
  ]);
});
