import { beforeAll, expect, test } from "vitest";
import { KEY_BACKUP_LIMITS } from "../../../src/platform/limits/e2ee.ts";
import { ok, type User, useServer } from "../../support/index.ts";
import { key, ROOM, SETTINGS, withBackup } from "../key-backup/backups.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import { LIMITED, overrideOf } from "./scene.ts";

const server = useServer({ vars: LIMITED });

let admin: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
});

const COUNT = "WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < ?2)";
const ONE = `/${ROOM}/one`;

test.each([
  ["count", KEY_BACKUP_LIMITS.sessionsPerUser - 1],
  ["bytes", KEY_BACKUP_LIMITS.bytesPerUser - 60],
])(
  "the key backups' quota on %s refuses a whole upload, and deleting makes room",
  async (total, used) => {
    const { user, get, put, remove } = await withBackup(server);
    await server.query(
      `UPDATE key_backups SET ${total} = ?
     WHERE user_key = (SELECT user_key FROM users WHERE user_id = ?)`,
      used,
      user.userId,
    );

    const both = { sessions: { one: key(), two: key() } };
    expect(await put(`/${ROOM}`, both)).toBeRefused(413, "M_TOO_LARGE");
    expect(await ok(get())).toEqual({ rooms: {} });
    await ok(put(ONE, key()));
    await ok(put(ONE, key({ is_verified: true })));
    expect(await put(`/${ROOM}/two`, key())).toBeRefused(413, "M_TOO_LARGE");
    await ok(remove(ONE));
    await ok(put(`/${ROOM}/two`, key()));
  },
);

const setBackupTotals = ({ userId }: User, version: string, count: number, bytes: number) =>
  server.query(
    `UPDATE key_backups SET count = ?3, bytes = ?4
     WHERE user_key = (SELECT user_key FROM users WHERE user_id = ?1) AND version = ?2`,
    userId,
    Number(version),
    count,
    bytes,
  );

test("lifting limits lifts the quota on key backups, but not the size of one version", async () => {
  const alice = await server.register("alice");
  const old = await ok(alice.post("/room_keys/version", SETTINGS));
  const { version } = await ok(alice.post("/room_keys/version", SETTINGS));
  const upload = (sessionId: string) =>
    alice.put(`/room_keys/keys/!room:example.org/${sessionId}?version=${version}`, key());
  await setBackupTotals(alice, old.version, 250_000, 250e6);
  expect(await upload("a")).toBeRefused(413, "M_TOO_LARGE");
  await ok(admin.post(overrideOf(alice), {}));
  await ok(upload("a"));

  await setBackupTotals(alice, version, 249_999, 300e6);
  await ok(upload("b"));
  const refusal = await upload("c");
  expect(refusal).toBeRefused(413, "M_TOO_LARGE");
  expect(refusal.body.error).toBe("A backup may hold 250000 sessions");
});

test("the console ranks users by their account data and their key backups", async () => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  // Each user's entries take 500 bytes apiece, and lie in more than one slice of the table.
  for (const [{ userId }, entries] of [
    [alice, 12_000],
    [bob, 16_000],
  ] as const) {
    await server.query(
      `${COUNT} INSERT INTO account_data (user_key, room_id, type, position, content)
       SELECT user_key, '', printf('%010d', n), 0, json_object('a', printf('%0482d', 0))
       FROM copy, users WHERE user_id = ?1`,
      userId,
      entries,
    );
  }
  for (const user of [alice, alice, bob]) {
    const { version } = await ok(user.post("/room_keys/version", SETTINGS));
    await setBackupTotals(user, version, 1, 90e6);
  }
  const browser = await signIn(server, admin);
  let { html } = await browser.open("/admin/storage");
  const textUnder = (heading: string) =>
    html
      .split(`<h2>${heading}</h2>`)[1]
      ?.split("</section>")[0]
      ?.replaceAll(/<[^>]*>/g, "");
  expect(textUnder("Account data")).toContain(`now${bob.userId}8 MB${alice.userId}6 MB`);
  expect(textUnder("Key backups")).toContain(`${alice.userId}180 MB${bob.userId}90 MB`);

  // A large server is ranked in parts, each of which begins with all of one user's data.
  const [{ key }] = await server.query(
    "SELECT user_key AS key FROM users WHERE user_id = ?",
    bob.userId,
  );
  ({ html } = await browser.open(`/admin/storage?from=${key}`));
  expect(textUnder("Account data")).toContain(`now${bob.userId}8 MB`);
  expect(textUnder("Key backups")).toContain(`${bob.userId}90 MB`);
  ({ html } = await browser.open(`/admin/storage?from=${key + 1}`));
  expect(textUnder("Account data")).not.toContain(bob.userId);
});
