// What a snapshot holds, and what it costs.
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Connection } from "../../../cli/client/connection.ts";
import { backUp } from "../../../cli/commands/backup.ts";
import { cutPages } from "../../../src/features/operations/backup/snapshot-pages.ts";
import { myelin, refusal } from "../../launcher/command.ts";
import { moveEverything, movedAmong, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, type Server, slow, startServer } from "../../support/index.ts";
import { expectFile, pathOf, upload } from "../media/requests.ts";
import { ADMIN, registerAdmin, storeSetting } from "../moderation/admin.ts";
import {
  dump,
  newFolder,
  restore,
  startEmptyServer,
  takeBackup,
  untilRecovered,
  verify,
} from "./archives.ts";
import {
  snapshotsOf,
  startSnapshot,
  stateOf,
  takeSnapshot,
  untilSettled,
  WITH_SNAPSHOTS,
} from "./snapshots.ts";

const SETUP_TOKEN = "0d8c5e2f7a1b49c3d6e0";
const quietly = { progress() {} };

test("a row that is added or deleted changes only its own page", () => {
  const table = { name: "t", columns: ["key", "value"], keys: [[0]] };
  const rows = Array.from({ length: 20_000 }, (_, key) => [key * 2, "x".repeat(500)]);
  const pagesOf = (some: typeof rows) =>
    new Set(cutPages(table, some).pages.map((page) => `${page[0][0]} ${page.length}`));
  const before = pagesOf(rows);

  expect(before.size).toBeGreaterThan(10);
  expect(pagesOf(rows.toSpliced(7, 1)).difference(before).size).toBe(1);
  expect(pagesOf(rows.toSpliced(8, 0, [15, "new"])).difference(before).size).toBe(1);
});

/** As when the database is deleted, and a new one is bound in its place. */
async function loseDatabase(server: Server): Promise<void> {
  const tables = await server.query(`SELECT name FROM sqlite_master WHERE type = 'table'
    AND name NOT GLOB '_cf_*' AND name NOT GLOB 'sqlite_*' ORDER BY rowid DESC`);
  const db = await server.miniflare.getD1Database("DB");
  const drops = tables.map(({ name }) => `DROP TABLE "${name}"`);
  await db.batch(["PRAGMA defer_foreign_keys = ON", ...drops].map((sql) => db.prepare(sql)));
  await server.restart();
}

/** The tables that an archive leaves out, and those that a restore itself writes to. */
const NOT_COMPARED =
  /^(server|stream|deployment|snapshot.*|restoration|d1_migrations|guesses|admin_log|sync_leases|auth_sessions|due_wakes|outboxes|sqlite_sequence)$/;

test("one taken under load, with moved history, restores whole", slow, async () => {
  const server = await startServer({ vars: { ...WITH_SNAPSHOTS, ...TINY_TARGET, SETUP_TOKEN } });
  const [admin, alice] = [await registerAdmin(server), await server.register("alice")];
  const turnOn = await storeSetting(server, "SNAPSHOT_RETENTION_DAYS", "0");
  const rooms = [await alice.createRoom(), await alice.createRoom()];
  const old: string[] = [];
  for (let n = 0; n < 12; n++) old.push(await alice.send(rooms[0], `Old ${n}`));
  const bytes = randomBytes(50_000);
  const file = await upload(alice, bytes);
  const messages = { [alice.userId]: { "*": { body: "Queued" } } };
  await ok(admin.put("/sendToDevice/m.test/1", { messages }));
  await moveEverything(server);
  expect((await movedAmong(server, old)).length).toBeGreaterThan(8);
  await turnOn();

  const paused = await server.meter.fault({ sql: /SET paused_until = NULL/, effect: "hold" });
  const acknowledged: string[] = [];
  const over = new AbortController();
  const writers = rooms.map(async (roomId) => {
    for (let n = 0; !over.signal.aborted; n++) {
      const body = { msgtype: "m.text", body: `New ${n}` };
      const reply = await alice.put(path`/rooms/${roomId}/send/m.room.message/load${n}`, body);
      if (reply.status === 200) acknowledged.push(reply.body.event_id);
      await alice.put(path`/user/${alice.userId}/account_data/m.test`, { n });
    }
  });
  // No snapshot has been taken, so the default schedule has one due.
  await server.runScheduled();
  await expect
    .poll(() => server.query("SELECT 1 FROM snapshot WHERE paused_at"), { timeout: 90_000 })
    .toHaveLength(1);
  over.abort();
  const beforePause = [...acknowledged];
  const atPause = await dump(server);
  await paused.release();
  await Promise.all(writers);
  await untilSettled(server);
  const [snapshot, ...others] = await snapshotsOf(server);
  expect([(await stateOf(server)).failure, others]).toEqual([null, []]);
  expect(snapshot.changes).toBeGreaterThan(0);
  expect(await server.query("SELECT 1 FROM sqlite_master WHERE type = 'trigger'")).toEqual([]);

  await alice.send(rooms[0], "Too late");
  await ok(admin.delete(`${ADMIN}/v1/media${pathOf(file)}`));

  async function expectWhole(target: Server, load: () => Promise<unknown>): Promise<void> {
    // The recovery would change the tables while they are compared.
    const fault = { sql: /WHERE recovering/, effect: "hold", times: "always" } as const;
    const recovery = await target.meter.fault(fault);
    await load();
    const restored = await dump(target);
    await recovery.release();
    for (const [table, rows] of Object.entries(atPause))
      if (!NOT_COMPARED.test(table)) expect(restored[table], table).toEqual(rows);
    await untilRecovered(target);
    const client = target.withToken(alice.accessToken);
    const events: Json[] = [];
    for (const roomId of rooms) {
      const query = { dir: "f", limit: 1000 };
      events.push(...(await ok(client.get(path`/rooms/${roomId}/messages`, query))).chunk);
    }
    expect(events.map(({ event_id }) => event_id)).toEqual(
      expect.arrayContaining([...old, ...beforePause]),
    );
    expect(JSON.stringify(events)).not.toContain("Too late");
    await expectFile(client, file, bytes);
    expect((await ok(client.get("/sync"))).to_device.events).toMatchObject([
      { content: { body: "Queued" } },
    ]);
    await ok(client.put(path`/rooms/${rooms[0]}/send/m.test/after`, {}));
  }

  const archive = join(await newFolder(), "archive");
  const connection = new Connection(server.url, admin.accessToken);
  await backUp(connection, archive, { ...quietly, snapshot: "latest" });
  const elsewhere = await startEmptyServer();
  await expectWhole(elsewhere, () => restore(elsewhere, archive, { keepSigningKey: true }));

  // The operator has only the bucket. Until they notice, the server runs on an empty database.
  await loseDatabase(server);
  await server.anonymous.get("/login");
  await untilRecovered(server);
  expect(await server.query("SELECT DISTINCT locked FROM users")).toEqual([{ locked: 1 }]);
  await startSnapshot(server);
  await server.meter.settle();
  expect((await stateOf(server)).attempt_at).toBeNull();
  const load = (token: string) =>
    myelin([
      "restore",
      "--snapshot",
      "latest",
      "--url",
      server.url,
      "--setup-token",
      token,
      "--keep-signing-key",
    ]);
  expect(await load("not the set-up token")).toEqual(refusal("not this server's"));
  await expectWhole(server, async () => expect((await load(SETUP_TOKEN)).stderr).toBe(""));
  expect(await load(SETUP_TOKEN)).toEqual(refusal("set up already"));
});

test("a restore spares a locked account's keys, and undoes no rotation", slow, async () => {
  const server = await startServer({ vars: { SETUP_TOKEN } });
  const admin = await registerAdmin(server);
  const backup = { algorithm: "m.megolm_backup.v1.curve25519-aes-sha2", auth_data: {} };
  await ok(admin.post("/room_keys/version", backup));
  const { file } = await takeBackup(server, admin.accessToken);
  const published = () => ok(server.anonymous.get("/_matrix/key/v2/server"));
  const leaked = (await published()).verify_keys;
  await ok(admin.post("/_myelin/admin/v1/signing_key/rotate"));
  const earlier = Object.keys({ ...leaked, ...(await published()).verify_keys });

  await ok(admin.post("/logout/all"));
  await server.query("UPDATE users SET locked = 1, admin = 0");
  const load = () => restore(server, file, { token: SETUP_TOKEN, keepSigningKey: true });
  await expect(load()).rejects.toThrow("not empty");

  // Another deployment cannot know of the rotation.
  const elsewhere = await startEmptyServer();
  const began = Date.now();
  await restore(elsewhere, file);
  const there = await ok(elsewhere.anonymous.get("/_matrix/key/v2/server"));
  expect(there.old_verify_keys).toMatchObject(leaked);
  expect(Object.values<Json>(there.old_verify_keys)[0].expired_ts).toBeGreaterThan(began);
  expect(Object.keys(there.verify_keys)).toEqual([expect.not.toBeOneOf(earlier)]);
  expect(Object.keys(there.signatures[server.name])).toEqual(Object.keys(there.verify_keys));

  await loseDatabase(server);
  await load();
  const { verify_keys, old_verify_keys } = await published();
  expect(Object.keys(old_verify_keys)).toEqual(expect.arrayContaining(earlier));
  expect(Object.keys(verify_keys)).toEqual([expect.not.toBeOneOf(earlier)]);
});

test("one taken after a quiet day costs in proportion to what changed", slow, async () => {
  const server = await startServer({ vars: WITH_SNAPSHOTS, capHeap: true });
  const [admin, alice] = [await registerAdmin(server), await server.register("alice")];
  const roomId = await alice.createRoom();
  const grow = (from: number, rows: number) =>
    server.query(
      `WITH RECURSIVE n (i) AS (SELECT ${from} UNION ALL SELECT i + 1 FROM n LIMIT ${rows})
       INSERT INTO key_documents SELECT 'server' || i, 1e15, hex(randomblob(1200)) FROM n`,
    );
  async function measureSnapshot() {
    const { log } = await server.meter.measure(() => takeSnapshot(server));
    const reads = log.filter(({ sql }) => /FROM "key_documents"|snapshot_pages/.test(String(sql)));
    return {
      log,
      rowsRead: reads.reduce((sum, call) => sum + call.rowsRead, 0),
      puts: log.filter(({ binding, method }) => binding === "MEDIA" && method === "put").length,
      ...(await snapshotsOf(server))[0],
    };
  }
  async function passQuietDay(lost: string) {
    await alice.send(roomId, "Anybody there?");
    await server.query("DELETE FROM key_documents WHERE server_name = ?", lost);
    return measureSnapshot();
  }

  await grow(1, 2000);
  await takeSnapshot(server);
  const small = await passQuietDay("server100");
  await grow(2001, 8000);
  await grow(10_001, 8000);
  const grown = await measureSnapshot();
  const large = await passQuietDay("server101");

  expect(large.bytes).toBeGreaterThan(8 * small.bytes);
  expect(large.rowsRead).toBeLessThan(2 * small.rowsRead);
  expect(large.rowsRead).toBeLessThan(grown.rowsRead / 10);
  expect(large.pages).toBeGreaterThan(70);
  expect(large.puts).toBeGreaterThan(0);
  expect(large.puts).toBeLessThan(25);
  expect(large.added_bytes).toBeLessThan(grown.added_bytes / 10);
  const { log } = large;
  const archive = join(await newFolder(), "archive");
  const connection = new Connection(server.url, admin.accessToken);
  await backUp(connection, archive, { ...quietly, snapshot: "latest" });
  expect((await verify(archive)).contents.rows.key_documents).toBe(17_998);

  // The small tables, which take most writes, have no triggers until the large one has been read.
  const placeOf = (pattern: RegExp) => log.findLastIndex(({ sql }) => pattern.test(String(sql)));
  const lastRead = placeOf(/OVER \(ROWS[^]*FROM "key_documents"/);
  expect(lastRead).toBeGreaterThan(0);
  expect(placeOf(/CREATE TRIGGER[^]* ON "receipts"/)).toBeGreaterThan(lastRead);
});
