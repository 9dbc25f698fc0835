import { randomUUID } from "node:crypto";
import { beforeAll, expect, test } from "vitest";
import { ok, path, type User, useSharedServer } from "../../support/index.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";

const server = useSharedServer();

let admin: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
});

const urlOf = (userId = `@${randomUUID()}:localhost`) => ADMIN + path`/v2/users/${userId}`;

test.each([
  { password_hash: "$2b$12$abcdefghijklmnopqrstuv" },
  { id: "ann", password_hash: "$2b$12$abcdefghijklmnopqrstuv" },
  { display_name: "Ann" },
  { suspended: true },
  { shadow_banned: true },
  { is_guest: true },
  { approved: false },
  { admin: true, deactivated: true },
])("%j is refused, and makes no account", async (fields) => {
  const url = urlOf();
  const reply = await admin.put(url, fields);
  expect(reply.status).toBeOneOf([400, 403]);
  expect(reply.body.error).toContain(Object.keys(fields).at(-1));
  expect(await admin.get(url)).toBeRefused(404, "M_NOT_FOUND");
});

test("a record can be read, edited and put back, as Ketesa does", async () => {
  const { userId } = await server.register("ann");
  await server.query(
    "INSERT INTO linked_identities SELECT 'https://id.example', 'ann', user_key FROM users WHERE user_id = ?",
    userId,
  );
  const url = urlOf(userId);
  const record = await ok(admin.get(url));
  const form = { id: userId, creation_ts_ms: 1, avatar_src: "", avatar_erase: false };

  expect(await ok(admin.put(url, record))).toEqual(record);
  const edited = await ok(admin.put(url, { ...record, ...form, displayname: "Ann" }));
  expect(edited).toEqual({ ...record, displayname: "Ann" });
  const unknown = [{ auth_provider: "https://other.example", external_id: "ann" }];
  expect(await admin.put(url, { external_ids: unknown })).toBeRefused(400, "M_INVALID_PARAM");

  const threepids = [{ medium: "email", address: `${randomUUID()}@example.org` }];
  const closing = { ...(await ok(admin.put(url, { threepids }))), ...form, deactivated: true };
  expect(await ok(admin.put(url, closing))).toMatchObject({ deactivated: true, threepids: [] });
});

test("a name that does not fit the profile leaves the other fields unchanged", async () => {
  const user = await server.register("full");
  const filler = { "org.example.filler": "x".repeat(65_400) };
  await ok(user.put(path`/profile/${user.userId}/org.example.filler`, filler));

  const reply = await admin.put(urlOf(user.userId), { locked: true, displayname: "n".repeat(250) });
  expect(reply).toBeRefused(400, "M_PROFILE_TOO_LARGE");
  expect((await ok(admin.get(urlOf(user.userId)))).locked).toBe(false);
});

test("an address that is taken while the request runs leaves nothing else done", async () => {
  const { userId } = await server.register("slow");
  for (const url of [urlOf(userId), urlOf()]) {
    const before = await admin.get(url);
    const threepids = [{ medium: "email", address: `${randomUUID()}@example.org` }];
    const fault = await server.meter.fault({ sql: /INSERT INTO email_addresses/, effect: "hold" });
    const slow = admin.put(url, { locked: true, displayname: "Slow", threepids });
    await fault.untilHit();
    expect((await admin.put(urlOf(), { threepids })).status).toBe(201);
    await fault.release();

    expect((await slow).status).toBeOneOf([400, 403]);
    expect((await admin.get(url)).body).toEqual(before.body);
  }
});

test("a name for an erased account is refused", async () => {
  const { userId } = await server.register("erased");
  await ok(admin.post(ADMIN + path`/v1/deactivate/${userId}`, { erase: true }));
  expect(await admin.put(urlOf(userId), { displayname: "X" })).toBeRefused(400, "M_INVALID_PARAM");
});
