// @module-tag slow
// Key backups whose keys have moved to R2.
import { expect, test } from "vitest";
import { Connection } from "../../../cli/client/connection.ts";
import { repair } from "../../../cli/commands/history.ts";
import { KEY_BACKUP_LIMITS } from "../../../src/platform/limits/e2ee.ts";
import { KEY_SEGMENT_LIMITS } from "../../../src/platform/limits/segments.ts";
import { addBallast, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, useServer } from "../../support/index.ts";
import {
  dump,
  restore,
  rollBack,
  startEmptyServer,
  takeBackup,
  untilRecovered,
} from "../backup/archives.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import { ageObjects, listFolders } from "../segments/stores.ts";
import { key, ROOM, withBackup } from "./backups.ts";

const server = useServer({ vars: TINY_TARGET });

const MOVE = /INSERT INTO key_segments/;
const LOST = "/_myelin/admin/v1/lost_segments";
const BETTER = key({ is_verified: true, session_data: { ciphertext: "better" } });

type Backup = Awaited<ReturnType<typeof withBackup>>;

const OF_USER =
  "CROSS JOIN key_backups USING (backup_key) JOIN users USING (user_key) WHERE user_id = ?";

const foldersOf = async ({ user }: Backup): Promise<string[]> =>
  (
    await server.query(
      `SELECT folder FROM key_segments ${OF_USER} ORDER BY last_room, last_session`,
      user.userId,
    )
  ).map(({ folder }) => folder);

const countInD1 = async ({ user }: Backup): Promise<number> =>
  (await server.query(`SELECT count(*) AS n FROM backup_sessions ${OF_USER}`, user.userId))[0].n;

/** Runs upkeep until D1 has too few of the backup's keys for it to be due. */
async function untilMoved(backup: Backup): Promise<void> {
  await addBallast(server);
  const few = (await backup.info()).count / KEY_SEGMENT_LIMITS.movedForEach;
  const left = () => server.runScheduled().then(() => countInD1(backup));
  await expect.poll(left, { timeout: 20_000, interval: 10 }).toBeLessThan(few);
}

/** Without the test client, which would check every key against the spec. */
async function download({ user, version }: Backup, suffix = "", from = server.url): Promise<Json> {
  const target = new URL(`/_matrix/client/v3/room_keys/keys${suffix}?version=${version}`, from);
  const headers = { Authorization: `Bearer ${user.accessToken}` };
  return (await fetch(target, { headers })).json();
}

/** A backup with keys `s1000`, `s1001` and so on in one room, and no other that is due to move. */
async function filled(count: number) {
  const backup = await withBackup(server);
  await moveEverything(server);
  const sessions: Json = Object.fromEntries(
    Array.from({ length: count }, (_, n) => [`s${1000 + n}`, key()]),
  );
  const totals = await ok(backup.put(`/${ROOM}`, { sessions }));
  const expectWhole = async () => {
    expect(await download(backup, `/${ROOM}`)).toEqual({ sessions });
    expect((await backup.info()).count).toBe(Object.keys(sessions).length);
  };
  return { ...backup, sessions, totals, expectWhole };
}

test("random uploads, deletions and moves leave the keys and totals that a model has", async () => {
  let seed = 1;
  const random = (below: number) => (seed = (seed * 48_271) % 2_147_483_647) % below;
  // JavaScript and SQLite sort the last two differently.
  const marks = ["a", "a\0", "\uffff", "\u{10000}"];
  const anyRoom = () => `!room${random(4)}:localhost`;
  const anySession = () => `${marks[random(4)]}${random(300)}`;
  const rank = (each: Json) =>
    (each.is_verified ? 0 : 100) + each.first_message_index * 10 + each.forwarded_count;
  const backup = await withBackup(server);
  const model: Record<string, Json> = {};
  let totals = await backup.info();

  function upload(size: number): Promise<Json> {
    const rooms: Json = {};
    for (let count = 0; count < size; count++) {
      (rooms[anyRoom()] ??= { sessions: {} }).sessions[anySession()] = {
        is_verified: random(2) === 0,
        first_message_index: random(3),
        forwarded_count: random(3),
        session_data: { ciphertext: "é".repeat(random(40)) },
      };
    }
    for (const [roomId, { sessions }] of Object.entries<Json>(rooms)) {
      const held = (model[roomId] ??= { sessions: {} }).sessions;
      for (const [id, each] of Object.entries(sessions))
        if (!held[id] || rank(each) < rank(held[id])) held[id] = each;
    }
    return ok(backup.put("", { rooms }));
  }

  function remove(roomId: string, sessionId?: string): Promise<Json> {
    if (sessionId === undefined) delete model[roomId];
    else delete model[roomId]?.sessions[sessionId];
    return ok(backup.remove(path`/${roomId}` + (sessionId ? path`/${sessionId}` : "")));
  }

  let mostSegments = 0;
  const steps =
    "many many move few one one few move room few many move few key key key one room move";
  for (const step of `${steps} many few move key few key one key room`.split(" ")) {
    const before = JSON.stringify(model);
    const { etag } = totals;
    if (step === "move") await untilMoved(backup);
    else if (step === "room") await remove(anyRoom());
    else if (step === "key") await remove(anyRoom(), anySession());
    else await upload({ many: 1500, few: 200 }[step] ?? 1);
    mostSegments = Math.max(mostSegments, (await foldersOf(backup)).length);

    const keys = Object.entries(model).flatMap(([roomId, { sessions }]) =>
      Object.entries<Json>(sessions).map(
        ([id, each]) => roomId + id + JSON.stringify(each.session_data),
      ),
    );
    totals = await backup.info();
    expect(await download(backup), step).toEqual({ rooms: model });
    expect([totals.count, totals.etag !== etag], step).toEqual([
      keys.length,
      JSON.stringify(model) !== before,
    ]);
    expect(
      await server.query(
        "SELECT bytes, count - moved AS inD1 FROM key_backups JOIN users USING (user_key) WHERE user_id = ?",
        backup.user.userId,
      ),
    ).toEqual([{ bytes: Buffer.byteLength(keys.join("")), inD1: await countInD1(backup) }]);
    const [roomId, sessionId] = [anyRoom(), anySession()];
    expect(await download(backup, path`/${roomId}`)).toEqual(model[roomId] ?? { sessions: {} });
    expect(await download(backup, path`/${roomId}/${sessionId}`)).toMatchObject(
      model[roomId]?.sessions[sessionId] ?? { errcode: "M_NOT_FOUND" },
    );
  }
  expect(mostSegments).toBeGreaterThan(6);
  expect((await ok(backup.remove())).count).toBe(0);
  expect([await download(backup), await foldersOf(backup)]).toEqual([{ rooms: {} }, []]);
}, 120_000);

test("no key is lost and no object left behind, whichever step of a move fails", async () => {
  const backup = await filled(3);
  for (const spec of [
    { binding: "MEDIA", method: "put", effect: "fail-before" },
    { binding: "MEDIA", method: "put", effect: "fail-after" },
    { binding: "MEDIA", method: "put", effect: "lose" },
    { binding: "MEDIA", method: "get", effect: "fail-before" },
    { sql: MOVE, effect: "fail-before" },
    { sql: MOVE, effect: "fail-before", error: "full" },
    { sql: MOVE, effect: "fail-after" },
    { sql: MOVE, effect: "land-late" },
    { sql: MOVE, effect: "repeat" },
  ] as const) {
    const id = `new${Object.keys(backup.sessions).length}`;
    await ok(backup.put(`/${ROOM}/${id}`, (backup.sessions[id] = key())));
    const fault = await server.meter.fault(spec);
    await server.runScheduled();
    await fault.untilHit();
    await backup.expectWhole();
    await untilMoved(backup);
    await fault.release();
    await backup.expectWhole();
  }
  await server.runScheduled();
  await ageObjects(server, 31);
  const used = await server.query("SELECT folder FROM key_segments ORDER BY folder");
  expect(await listFolders(server)).toEqual(used.map(({ folder }) => folder));
  await backup.expectWhole();
}, 120_000);

test("a key that is improved or deleted while it is being moved stays so", async () => {
  const backup = await filled(3);
  const write = await server.meter.fault({ sql: MOVE, effect: "hold" });
  const upkeep = server.runScheduled();
  await write.untilHit();
  await ok(backup.put(`/${ROOM}/s1000`, (backup.sessions.s1000 = BETTER)));
  await ok(backup.remove(`/${ROOM}/s1001`));
  delete backup.sessions.s1001;
  await write.release();
  await upkeep;
  await untilMoved(backup);
  await backup.expectWhole();
});

test("an upload or a deletion that a move overtakes is compared with the moved keys", async () => {
  const backup = await filled(3);
  async function overtaken(request: () => Promise<Json>): Promise<Json> {
    const write = await server.meter.fault({ sql: /etag = etag \+ 1/, effect: "hold" });
    const reply = request();
    await write.untilHit();
    await untilMoved(backup);
    await write.release();
    return ok(reply);
  }
  const worse = key({ forwarded_count: 9 });
  expect(await overtaken(() => backup.put(`/${ROOM}/s1000`, worse))).toEqual(backup.totals);
  await ok(backup.put(`/${ROOM}/s1001`, BETTER));
  await overtaken(() => backup.remove(`/${ROOM}/s1001`));
  delete backup.sessions.s1001;
  await backup.expectWhole();
});

test("racing uploads of a moved key leave the best, counted once", async () => {
  const backup = await filled(3);
  await untilMoved(backup);
  const keys = [7, 3, 9, 1, 8, 2].map((index) => key({ first_message_index: index }));
  await Promise.all(keys.map((each) => ok(backup.put(`/${ROOM}/s1000`, each))));
  backup.sessions.s1000 = key({ first_message_index: 1 });
  await backup.expectWhole();
});

test("the largest upload replaces moved keys within the bounds on one call", async () => {
  const backup = await filled(KEY_BACKUP_LIMITS.sessionsPerUpload);
  await untilMoved(backup);
  for (const id of Object.keys(backup.sessions)) backup.sessions[id] = BETTER;
  await ok(backup.put(`/${ROOM}`, { sessions: backup.sessions }));
  await backup.expectWhole();
}, 120_000);

test("the keys of a deleted version or a deactivated account leave R2 after 30 days", async () => {
  const [deleted, deactivated] = [await filled(3), await filled(3)];
  await untilMoved(deactivated);
  const folders = [...(await foldersOf(deleted)), ...(await foldersOf(deactivated))];
  await ok(deleted.user.delete(`/room_keys/version/${deleted.version}`));
  const admin = await registerAdmin(server);
  await ok(admin.post(ADMIN + path`/v1/deactivate/${deactivated.user.userId}`, {}));
  await expect.poll(() => foldersOf(deactivated)).toEqual([]);

  const left = async () => (await listFolders(server)).filter((each) => folders.includes(each));
  await ageObjects(server, 29);
  expect(await left()).toHaveLength(2);
  await ageObjects(server, 2);
  expect(await left()).toEqual([]);
  expect(await deleted.create()).toBe("2");
});

test("the overview counts the keys that have moved", async () => {
  await untilMoved(await filled(3));
  const admin = await registerAdmin(server);
  const [totals] = await server.query(`SELECT count(*) AS segments, sum(bytes) AS bytes,
    (SELECT sum(moved) FROM key_backups) AS keys FROM key_segments`);
  expect((await ok(admin.get("/_myelin/admin/v1/overview"))).moved_keys).toEqual(totals);
  const { html } = await (await signIn(server, admin)).open("/admin");
  expect(html).toContain(`for ${totals.keys.toLocaleString("en")} keys`);
});

test("a rollback gives back the keys of its time, wherever they were", async () => {
  const backup = await filled(500);
  await untilMoved(backup);
  await server.query("DELETE FROM auth_sessions");
  await ok(backup.put(`/${ROOM}/s1000`, (backup.sessions.s1000 = BETTER)));
  const earlier = await dump(server);
  await ok(
    backup.put(`/${ROOM}`, {
      sessions: Object.fromEntries("abcdefghijklmnop".split("").map((id) => [id, key()])),
    }),
  );
  await untilMoved(backup);
  await ok(backup.user.delete(`/room_keys/version/${backup.version}`));
  await ageObjects(server, 29);

  await rollBack(server, earlier);
  await ok((await registerAdmin(server)).post("/_myelin/admin/v1/recovery"));
  await untilRecovered(server);
  await ageObjects(server, 31);
  await backup.expectWhole();
});

test("an archive restores moved keys, and repairs a lost segment that is otherwise given up", async () => {
  const backup = await filled(900);
  await untilMoved(backup);
  await ok(backup.put(`/${ROOM}/s1899`, (backup.sessions.s1899 = BETTER)));
  const admin = await registerAdmin(server);
  const { file, missingFiles } = await takeBackup(server, admin.accessToken);
  const target = await startEmptyServer();
  await restore(target, file);
  expect(missingFiles).toEqual([]);
  expect(await download(backup, `/${ROOM}`, target.url)).toEqual({ sessions: backup.sessions });

  const folder = (await foldersOf(backup))[2];
  const lose = async () => (await server.r2()).delete(`${folder}/original`);
  const giveUp = () => admin.delete(LOST + path`?folder=${folder}`);
  expect(await giveUp()).toBeRefused(409, "M_CONFLICT");
  await lose();
  expect(await backup.get(`/${ROOM}/s1800`)).toBeRefused(502, "M_UNKNOWN");
  expect(await backup.put(`/${ROOM}/s1800`, BETTER)).toBeRefused(502, "M_UNKNOWN");
  expect((await ok(admin.get(LOST))).segments).toEqual([
    { folder, problem: "missing", user_id: backup.user.userId, keys: 299 },
  ]);
  const connection = new Connection(server.url, admin.accessToken);
  expect(await repair(connection, { file })).toEqual({ repaired: 1, lost: [] });
  await backup.expectWhole();

  await lose();
  await ok(giveUp());
  for (let id = 1600; id < 1899; id++) delete backup.sessions[`s${id}`];
  await backup.expectWhole();
});
