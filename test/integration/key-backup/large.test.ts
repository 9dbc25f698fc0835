// @module-tag slow
import { expect, test } from "vitest";
import { type Json, ok, useServer } from "../../support/index.ts";
import { key, ROOM, withBackup } from "./backups.ts";

const server = useServer();

const REAL_SIZE = key({ session_data: { ciphertext: "x".repeat(700) } });

/** A backup whose sessions go straight into the database, spread over some rooms. */
async function filled(count: number, rooms: number) {
  const backup = await withBackup(server);
  const [{ backupKey }] = (await server.query(
    `UPDATE key_backups SET count = ?1, bytes = ?1 * 750
     WHERE user_key = (SELECT user_key FROM users WHERE user_id = ?2)
     RETURNING backup_key AS backupKey`,
    count,
    backup.user.userId,
  )) as Json;
  await server.query(
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
     INSERT INTO backup_sessions SELECT ?, '!room:hs' || (i % CAST(? AS INTEGER)), i, 0, 5, 5, 750, ? FROM n`,
    count,
    backupKey,
    rooms,
    JSON.stringify(REAL_SIZE.session_data),
  );
  const stored = async () => {
    const sql = "SELECT count(*) AS n FROM backup_sessions WHERE backup_key = ?";
    return ((await server.query(sql, backupKey)) as Json)[0].n;
  };
  // Without the test client, which would check every key against the spec.
  const download = () =>
    fetch(new URL(`/_matrix/client/v3/room_keys/keys?version=${backup.version}`, server.url), {
      headers: { Authorization: `Bearer ${backup.user.accessToken}` },
    });
  return { ...backup, stored, download };
}

test("2,000 sessions go up in one write and come back by room", async () => {
  const { put, get } = await withBackup(server);
  const sessions = Object.fromEntries(Array.from({ length: 2000 }, (_, n) => [`s${n}`, REAL_SIZE]));

  const { body, meter } = await put("", { rooms: { [ROOM]: { sessions } } });
  expect([body.count, meter.sequence]).toEqual([2000, 2]);
  const { rowsRead } = await server.meter.measure(async () => {
    expect(await ok(get(`/${ROOM}`))).toEqual({ sessions });
  });
  expect(rowsRead).toBeLessThan(2100);
});

test("50,000 sessions are downloaded in pages and deleted in parts", async () => {
  const { user, version, stored, download } = await filled(50_000, 7);

  const reading = await server.meter.measure(async () => {
    const { rooms } = (await (await download()).json()) as Json;
    const keys = Object.values(rooms).flatMap((room: Json) => Object.values(room.sessions));
    expect([Object.keys(rooms).length, keys.length]).toEqual([7, 50_000]);
    expect(keys.at(-1)).toEqual(REAL_SIZE);
  });
  expect(reading.calls).toBe(52);
  expect(reading.rowsRead).toBeLessThan(51_000);

  const log = await (await user.delete(`/room_keys/version/${version}`)).meter.log();
  expect(Math.max(...log.map(({ rowsWritten }) => rowsWritten))).toBeLessThan(10_100);
  expect(await stored()).toBe(0);
}, 60_000);

test("a download starts before it is all read, and breaks off if the backup is deleted", async () => {
  const { user, version, download } = await filled(1500, 2);
  const fault = await server.meter.fault({ sql: /FROM backup_sessions/, skip: 1, effect: "hold" });
  const response = await download();
  const parsed = response.json().then(
    () => "complete",
    () => "broken",
  );
  await fault.untilHit();
  await ok(user.delete(`/room_keys/version/${version}`));
  await fault.release();

  expect([response.status, await parsed]).toEqual([200, "broken"]);
});

test("deleting more keys than one statement takes keeps the count true", async () => {
  const { remove, stored } = await filled(10_400, 2);

  expect((await ok(remove("/!room:hs0"))).count).toBe(5200);
  expect(await stored()).toBe(5200);
});

test("a deletion that is cut short hides the backup, and the next version finishes it", async () => {
  const { user, version, create, get, stored } = await filled(5100, 2);
  await server.meter.fault({ sql: /DELETE FROM backup_sessions/, skip: 1, effect: "fail-before" });

  expect(await user.delete(`/room_keys/version/${version}`)).toBeRefused(503, "M_UNKNOWN");
  expect(await get()).toBeRefused(404, "M_NOT_FOUND");
  expect(await stored()).toBe(100);
  await create();
  expect(await stored()).toBe(0);
});
