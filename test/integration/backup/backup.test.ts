// @module-tag slow
import { randomBytes } from "node:crypto";
import fs from "node:fs/promises";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { DatabaseCopy } from "../../../cli/backup/copy-database.ts";
import { progressBar } from "../../../cli/backup/transfer.ts";
import { BACKUP_LIMITS } from "../../../src/platform/limits/backup.ts";
import { type Json, ok, path, startPeer, type User, useServer } from "../../support/index.ts";
import { countIndexed } from "../search/stored-index.ts";
import { Listener } from "../../support/peer/listener.ts";
import { MockBridge } from "../appservices/bridge.ts";
import { ALGORITHM, claim, oneTimeKeys, publishDevice } from "../e2ee/keys.ts";
import { expectFile, keysIn, pathOf, upload } from "../media/requests.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import {
  dump,
  newFolder,
  restore,
  startEmptyServer,
  takeBackup,
  untilRecovered,
  verify,
} from "./archives.ts";

const server = useServer({ federate: true });
const bridge = await MockBridge.start("br");
let admin: User;
let alice: User;
let roomId: string;

beforeAll(async () => {
  admin = await registerAdmin(server);
  alice = await server.register("alice");
  roomId = await alice.createRoom({ preset: "public_chat" });
});

/** A test that copies a server and starts another makes several hundred requests. */
const COPYING_MS = 90_000;

const BACKUPS = "/_myelin/admin/v1/backups";
const triggers = () => server.query("SELECT name FROM sqlite_master WHERE type = 'trigger'");
const trySend = (txnId: string) =>
  alice.put(path`/rooms/${roomId}/send/m.room.message/${txnId}`, { msgtype: "m.text", body: "Hi" });
const sendToAlice = (txnId: string, content: object) =>
  ok(
    admin.put(`/sendToDevice/m.test/${txnId}`, { messages: { [alice.userId]: { "*": content } } }),
  );

const ODDITIES = `CREATE TABLE oddities (
  id BLOB, big INTEGER, share REAL, value TEXT UNIQUE, PRIMARY KEY (id, big)) STRICT, WITHOUT ROWID`;

test(
  "an archive holds the database as it stood at the pause, and a restore of it resumes",
  async () => {
    await server.query(ODDITIES);
    await server.query(`INSERT INTO oddities VALUES
    (x'00ff10', 9223372036854775807, 0.1, 'a' || char(0) || '"🦊'), (x'', -9007199254740993, NULL, '007'),
    (x'01', 1, 1, 'replaced'), (x'02', 2, 2, replace(hex(zeroblob(200000)), '0', '"'))`);
    await server.query(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5100)
    INSERT INTO key_failures SELECT 'server' || i, i FROM n`);
    await server.query("UPDATE sqlite_sequence SET seq = 9007199254740993 WHERE name = 'users'");
    const secret = await alice.send(roomId, "To be redacted");
    const [early, late] = [randomBytes(300_000), randomBytes(10)];
    const files = [await upload(alice, early), await upload(alice, Buffer.alloc(0))];
    const doomed = await upload(alice);
    const second = await alice.login();

    let atPause!: Awaited<ReturnType<typeof dump>>;
    let rounds = 0;
    const { file, missingFiles } = await takeBackup(server, admin.accessToken, async (step) => {
      if (step === "changes" && rounds++ === 0) {
        await ok(alice.put(path`/rooms/${roomId}/redact/${secret}/1`, {}));
        await ok(second.post("/logout"));
        await ok(admin.delete(`/_synapse/admin/v1/media${pathOf(doomed)}`));
        await server.query("REPLACE INTO oddities VALUES (x'03', 3, 3, 'replaced')");
        await server.query("DELETE FROM oddities WHERE big = 3");
        await server.query("UPDATE oddities SET share = 7 WHERE big = 9223372036854775807");
        await server.query(
          "UPDATE key_failures SET server_name = 'x' || server_name WHERE failed_at < 1200",
        );
      }
      if (step === "pause") {
        await alice.send(roomId, "Just in time");
        files.push(await upload(alice, late));
      }
      if (step === "resume") atPause = await dump(server);
      if (step === "names") await alice.send(roomId, "Too late");
    });
    expect(missingFiles).toEqual([]);
    expect((await fs.stat(file)).mode & 0o777).toBe(0o600);
    expect(await triggers()).toEqual([]);
    await server.query("DROP TABLE oddities");
    await server.query("DELETE FROM key_failures");
    await server.query("UPDATE sqlite_sequence SET seq = 100 WHERE name = 'users'");

    const target = await startEmptyServer();
    await expect(restore(target, file, { token: "not the set-up token" })).rejects.toThrow(
      /not this/,
    );
    await expect(restore(target, file)).rejects.toThrow("table oddities is not as its migrations");
    await target.query(ODDITIES);

    const interrupt = (_: string, done: number, total: number) => {
      if (done > total * 0.99) throw new Error("Interrupted");
    };
    await expect(restore(target, file, { progress: interrupt })).rejects.toThrow("Run the same");
    await target.restart({ vars: { SERVER_NAME: server.name } });
    const refused = await target.withToken(alice.accessToken).get("/account/whoami");
    expect([refused.status, refused.body.error]).toEqual([503, "This server is being restored"]);
    await expect(restore(target, file, { token: "not the set-up token" })).rejects.toThrow(
      /not this/,
    );

    const { log } = await target.meter.measure(() =>
      restore(target, file, { deferRecovery: true, keepSigningKey: true }),
    );
    // The recovery starts after five seconds, and would change the tables while they are compared.
    const recovery = await target.meter.fault({ sql: /WHERE recovering/, effect: "hold" });
    expect(log.filter(({ binding }) => binding === "MEDIA").length).toBeLessThan(files.length);
    const comparable = (tables: typeof atPause) => {
      const {
        server: _,
        deployment,
        snapshot,
        restoration,
        d1_migrations,
        guesses,
        admin_log,
        sync_leases,
        auth_sessions,
        ...rest
      } = tables;
      // The restore applies migrations, and logs itself.
      const moved = new RegExp(["admin_log", "d1_migrations"].map(hex).join("|"));
      const counters = rest.sqlite_sequence.filter((row) => !moved.test(row));
      return { ...rest, sqlite_sequence: counters };
    };
    const restored: typeof atPause = comparable(await dump(target));
    await recovery.release();
    for (const [table, rows] of Object.entries(comparable(atPause)))
      expect(restored[table], table).toEqual(rows);
    expect(atPause.oddities).toHaveLength(3);
    expect(await keysIn(target)).toHaveLength(3);
    for (const [index, bytes] of [early, Buffer.alloc(0), late].entries())
      await expectFile(target.withToken(alice.accessToken), files[index], bytes);
    await expect(restore(target, file)).rejects.toThrow("set up already");
  },
  COPYING_MS,
);

async function addUnreachablePusher(user: User): Promise<Listener> {
  const notify = "/_matrix/push/v1/notify";
  const gateway = new Listener();
  await gateway.start();
  gateway.on("POST", notify, () => ({ rejected: [] }));
  await server.cutOff(new URL(gateway.url).host);
  const names = { app_id: "app", app_display_name: "App", device_display_name: "Phone" };
  const pusher = { kind: "http", pushkey: "key", lang: "en", data: { url: gateway.url + notify } };
  await ok(user.post("/pushers/set", { ...names, ...pusher }));
  return gateway;
}

const hex = (text: string) => Buffer.from(text).toString("hex").toUpperCase();

test("queues, jobs and delayed events carry on, from an archive of an earlier release", async () => {
  const peer = await startPeer();
  const bob = peer.userId("bob");
  await peer.join(server, roomId, bob);
  await peer.untilEvent(await alice.send(roomId, "Delivered"));
  await publishDevice(alice);
  const keys = { one_time_keys: oneTimeKeys("once"), fallback_keys: oneTimeKeys("fallback") };
  await ok(alice.post("/keys/upload", keys));
  const { next_batch: since } = await alice.sync();

  const browser = await signIn(server, admin);
  await browser.submit(await browser.open("/admin/bridges"), { registration: bridge.file() });
  await (await bridge.newUser(server)).join(roomId);
  await bridge.untilEvent(await alice.send(roomId, "Bridged"));
  await server.cutOff(new URL(bridge.url).host);
  const gateway = await addUnreachablePusher(admin);
  await admin.join(roomId);
  const delayed = { delay_ms: 3_600_000, content: {} };
  await ok(alice.put(path`/rooms/${roomId}/delayed_event/m.test/1`, delayed));

  // Each queue takes several pages.
  const padding = "x".repeat(130_000);
  await server.cutOff(peer.name);
  const queued = await alice.send(roomId, "Queued");
  await server.meter.settle();
  for (const n of [1, 2, 3]) {
    await sendToAlice(`local${n}`, { n, padding });
    const messages = { [bob]: { PHONE: { n, padding } } };
    await ok(alice.put(`/sendToDevice/m.test/remote${n}`, { messages }));
  }
  await server.meter.fault({ method: "handOver", effect: "fail-before", times: "always" });
  const owed = await alice.send(roomId, "Owed");
  await server.meter.fault({
    sql: /revision > spread_revision/,
    effect: "fail-before",
    times: "always",
  });
  await ok(alice.put(path`/profile/${alice.userId}/displayname`, { displayname: "Restored" }));

  const migration = "0006_key_backups.sql";
  for (const table of ["key_segments", "backup_sessions", "key_backups"])
    await server.query(`DROP TABLE ${table}`);
  await server.query(
    "DELETE FROM d1_migrations WHERE name = ? OR name GLOB '*_key_segments.sql'",
    migration,
  );
  const { file } = await takeBackup(server, admin.accessToken);
  expect((await verify(file)).contents.migrations).not.toContain(migration);
  const member = path`/rooms/${roomId}/state/m.room.member/${alice.userId}`;
  expect((await ok(alice.get(member))).displayname).not.toBe("Restored");

  const target = await startEmptyServer({ ALLOW_PRIVATE_ADDRESSES: "true" });
  await restore(target, file);
  await untilRecovered(target);
  const restored = target.withToken(alice.accessToken);
  await ok(restored.post("/room_keys/version", { algorithm: "m.test", auth_data: {} }));

  const sync = await ok(restored.get("/sync", { since }));
  expect(sync.to_device.events.map(({ content }: Json) => content.n)).toEqual([1, 2, 3]);
  expect(sync.device_one_time_keys_count).toEqual({ [ALGORITHM]: 0 });
  expect(sync.device_unused_fallback_key_types).toEqual([]);
  expect(await claim(target.withToken(admin.accessToken) as User, alice)).toBe("fallback");

  await Promise.all([peer.untilEvent(queued), peer.untilEvent(owed)]);
  const received = () =>
    peer.edus.flatMap(({ content }: Json) => content.messages?.[bob].PHONE.n ?? []);
  await expect.poll(received).toEqual([1, 2, 3]);
  expect(peer.pdus.filter(({ content }: Json) => content.body === "Delivered")).toHaveLength(1);
  await expect.poll(async () => (await ok(restored.get(member))).displayname).toBe("Restored");

  await bridge.untilEvent(owed);
  const bridged = bridge.eventsIn(roomId).flatMap(({ content }) => content.body ?? []);
  expect(bridged).toEqual(["Bridged", "Queued", "Owed"]);
  const pushed = () => gateway.received.flatMap(({ body }) => body.notification.event_id ?? []);
  await expect.poll(pushed).toEqual([queued, owed]);
  expect(await target.object("DelayObject", alice.userId).alarmTime()).toBeGreaterThan(0);
  // Nobody has searched, and no cron trigger has fired.
  await expect.poll(() => countIndexed(target, "queued")).toBe(1);
  // This applies the migration again.
  await server.restart();
});

test("the pause refuses writes, even one under way, and lets reads and syncs go on", async () => {
  const newcomer = await server.register("newcomer");
  const fault = await server.meter.fault({ sql: /INSERT INTO events/, effect: "hold" });
  const underWay = trySend("under-way");
  await fault.untilHit();
  await takeBackup(server, admin.accessToken, async (step) => {
    if (step !== "resume") return;
    await fault.release();
    const data = alice.put(path`/user/${alice.userId}/account_data/m.test`, {});
    for (const reply of await Promise.all([underWay, data])) {
      expect(reply).toBeRefused(503, "M_UNKNOWN");
      expect(reply.headers.get("Retry-After")).toBe("1");
    }
    await alice.sync();
    await alice.messages(roomId);
    const waiting = { since: (await newcomer.sync()).next_batch, timeout: 1 };
    await newcomer.sync(waiting);
    const leases = "SELECT 1 FROM sync_leases JOIN users USING (user_key) WHERE user_id = ?";
    expect(await server.query(leases, newcomer.userId)).toHaveLength(1);
    expect(await admin.post(BACKUPS)).toBeRefused(409, "M_CONFLICT");
  });
  await ok(trySend("under-way"));
});

test.for([
  ["a burst", 2, 0],
  ["writes that stay ahead of it", Infinity, 2 + BACKUP_LIMITS.setbacks],
] as const)(
  "a backup pauses only once it has caught up or cannot: %s",
  async ([, bursts, left]) => {
    let [pages, behind, leftAtPause] = [0, 3, -1];
    const step: Json = async (name: string) => {
      if (name === "pause") leftAtPause = behind;
      if (name === "changes") behind += leftAtPause < 0 && pages++ > 0 && pages <= bursts ? 1 : -1;
      behind = Math.max(behind, 0);
      return { tables: [], next: pages, behind };
    };
    await using scratch = await fs.open(join(await newFolder(), "scratch"), "w+");
    await new DatabaseCopy({ tables: [] } as Json, step, scratch).take(() => {});
    expect([leftAtPause, behind]).toEqual([left, 0]);
  },
);

test("another server's transaction is refused in the pause, and taken when it is repeated", async () => {
  const peer = await startPeer();
  const room = await peer.join(server, await alice.createRoom({ preset: "public_chat" }));
  const event = room.say("In the pause");
  await takeBackup(server, admin.accessToken, async (step) => {
    if (step === "resume")
      expect(await peer.send(server, [event], [], "same")).toBeRefused(503, "M_UNKNOWN");
  });
  await ok(peer.send(server, [event], [], "same"));
  expect((await alice.messages(room.id)).chunk[0].event_id).toBe(event.id);
});

test.for([
  ["its lease runs out", "UPDATE snapshot SET paused_until = 1"],
  ["the server is upgraded", "UPDATE snapshot SET migrations = migrations - 1"],
])("a backup fails and leaves no file if %s", async ([, statement]) => {
  const folder = await newFolder();
  const backup = takeBackup(
    server,
    admin.accessToken,
    (step) => (step === "resume" ? server.query(statement) : undefined),
    folder,
  );
  await expect(backup).rejects.toThrow("has lapsed");
  expect(await fs.readdir(folder)).toEqual([]);
  expect(await triggers()).toEqual([]);
});

test("a backup that dies in its pause holds writes only for its lease, and is cleared away", async () => {
  const { backup_id: id } = await ok(admin.post(BACKUPS));
  await ok(admin.post(`${BACKUPS}/${id}/track`));
  await ok(admin.post(`${BACKUPS}/${id}/pause`));
  await server.query("UPDATE snapshot SET paused_until = ?", Date.now() + 150);
  await ok(trySend("waits"));
  expect(await admin.post(`${BACKUPS}/${id}/resume`, { after: 0 })).toBeRefused(409, "M_CONFLICT");

  await server.query("UPDATE snapshot SET heard_at = 0");
  await server.runScheduled();
  expect(await triggers()).toEqual([]);
});

test("an archive is refused if it is damaged, too new or of another server", async () => {
  await server.query("INSERT INTO d1_migrations (name) VALUES ('9999_future.sql')");
  const { file: newer } = await takeBackup(server, admin.accessToken);
  await server.query("DELETE FROM d1_migrations WHERE name = '9999_future.sql'");
  const { file } = await takeBackup(server, admin.accessToken);

  const target = await startEmptyServer({ SERVER_NAME: "other.localhost" });
  await target.register();
  await expect(restore(target, newer)).rejects.toThrow("from a newer release");
  await expect(restore(target, file)).rejects.toThrow('this server is named "other.localhost"');
  await target.query("UPDATE server SET name = ?", server.name);
  await target.restart({ vars: { SERVER_NAME: undefined } });
  await expect(restore(target, file)).rejects.toThrow("not empty");
  expect(await target.query("SELECT 1 FROM users")).toHaveLength(1);
  expect(await admin.post("/_myelin/admin/v1/restore/begin", {})).toBeRefused(409, "M_CONFLICT");
  for (const step of ["begin", "rows", "file", "segment", "part", "join", "objects", "finish"]) {
    for (const token of ["myr_wrong", "myl_"]) {
      const reply = await target.withToken(token).post(`/_myelin/admin/v1/restore/${step}`, {});
      expect(reply).toBeRefused(401, "M_UNKNOWN_TOKEN");
    }
  }

  const whole = await fs.readFile(file);
  const flipped = (at: number) => Buffer.from(whole).fill(whole[at] ^ 1, at, at + 1);
  for (const [bytes, reason] of [
    [flipped(1000), "its checksum is wrong"],
    [flipped(20), "a record cannot be read"],
    [whole.subarray(0, -1), "it stops short"],
    [whole.subarray(0, 5000), "it stops short"],
    [Buffer.concat([whole, Buffer.from("\n")]), "something follows its end"],
    [Buffer.from("myelin-archive 2\n"), "from a newer release"],
    [Buffer.alloc(0), "not a Myelin archive"],
  ] as const) {
    await fs.writeFile(file, bytes);
    await expect(verify(file)).rejects.toThrow(reason);
  }
});

test.for([
  [true, `\rMedia     [${"#".repeat(15)}${"-".repeat(15)}] 50%\u001B[K\r\u001B[K`],
  [false, ""],
] as const)("a progress bar is drawn only on a terminal: %s", ([isTTY, expected]) => {
  let drawn = "";
  const progress = progressBar({ isTTY, write: (text) => Boolean((drawn += String(text))) });
  progress("Media", 1, 2);
  progress.clear();
  expect(drawn).toBe(expected);
});

test("a recovery clears away a backup that was under way", async () => {
  const { backup_id: id } = await ok(admin.post(BACKUPS));
  await ok(admin.post(`${BACKUPS}/${id}/track`));
  expect(await triggers()).not.toEqual([]);

  await ok(admin.post("/_myelin/admin/v1/recovery", {}));
  await untilRecovered(server);

  expect(await triggers()).toEqual([]);
  expect(await server.query("SELECT * FROM snapshot")).toEqual([]);
});
