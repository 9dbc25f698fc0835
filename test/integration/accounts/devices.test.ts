import { beforeAll, describe, expect, test } from "vitest";
import { ok, path, useServer } from "../../support/index.ts";
import { passwordAuth } from "./requests.ts";

const server = useServer();

let alice, bob;
beforeAll(async () => {
  [alice, bob] = [await server.register("alice"), await server.register("bob")];
});

const whoami = (user) => user.get("/account/whoami");
const urlOf = (device) => path`/devices/${device.deviceId}`;

test("a device is listed, read, renamed and deleted, whatever its ID", async () => {
  const device = await alice.login({ device_id: "a/b+c ü%", initial_device_display_name: "Old" });
  expect((await ok(alice.get("/devices"))).devices).toContainEqual(
    expect.objectContaining({ device_id: "a/b+c ü%", display_name: "Old" }),
  );
  await ok(alice.put(urlOf(device), { display_name: "New" }));
  await ok(alice.put(urlOf(device), {}));
  expect((await ok(alice.get(urlOf(device)))).display_name).toBe("New");
  const tooLong = { display_name: "x".repeat(1001) };
  expect(await alice.put(urlOf(device), tooLong)).toBeRefused(400, "M_BAD_JSON");

  const { session } = (await alice.delete(urlOf(device))).body;
  await ok(alice.delete(urlOf(device), { auth: passwordAuth(alice, { session }) }));
  expect(await whoami(device)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await alice.get(urlOf(device))).toBeRefused(404, "M_NOT_FOUND");
});

test("another user's device is out of reach", async () => {
  expect(await alice.get(urlOf(bob))).toBeRefused(404, "M_NOT_FOUND");
  expect(await alice.put(urlOf(bob), { display_name: "Mine" })).toBeRefused(404, "M_NOT_FOUND");
  await ok(alice.delete(urlOf(bob), { auth: passwordAuth(alice) }));
  await ok(whoami(bob));
});

test("many devices are deleted at once, among more IDs than D1 will bind", async () => {
  const doomed = [await alice.login(), await alice.login()];
  const unknown = Array.from({ length: 200 }, (_, index) => `GONE${index}`);
  const devices = [...unknown, ...doomed.map((device) => device.deviceId)];
  await ok(alice.post("/delete_devices", { devices, auth: passwordAuth(alice) }));

  for (const device of doomed) expect(await whoami(device)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(whoami(alice));
});

test("logging in again keeps the device and revokes its token; a logout does not", async () => {
  const row = () =>
    server.query("SELECT device_key, display_name FROM devices WHERE device_id = 'SAME'");
  const first = await alice.login({ device_id: "SAME", initial_device_display_name: "First" });
  const before = await row();
  const second = await alice.login({ device_id: "SAME", initial_device_display_name: "Second" });
  expect(await row()).toEqual(before);
  expect(await whoami(first)).toBeRefused(401, "M_UNKNOWN_TOKEN");

  await ok(second.post("/logout"));
  await alice.login({ device_id: "SAME" });
  expect((await row())[0].device_key).toBeGreaterThan(before[0].device_key);
});

test("a stale last-seen time is renewed without delaying the reply", async () => {
  const start = Date.now();
  await server.query("UPDATE devices SET last_seen_at = 1 WHERE device_id = ?", bob.deviceId);
  const fault = await server.meter.fault({ sql: /UPDATE devices/, effect: "hold" });
  await ok(whoami(bob));
  await fault.untilHit();
  await fault.release();
  await server.meter.settle();

  const device = await ok(bob.get(urlOf(bob)));
  expect(device.last_seen_ts).toBeGreaterThanOrEqual(start);
  expect(device.last_seen_ip).toBe("127.0.0.1");
});

describe("interactive auth", () => {
  const remove = (user, devices, auth) => user.post("/delete_devices", { devices, auth });
  const open = async (user, devices) => (await remove(user, devices)).body.session;

  test("a session outlives wrong answers, and ends with the right one", async () => {
    const session = await open(alice, ["A"]);
    for (const auth of [
      passwordAuth(alice, { session, password: "wrong" }),
      { type: "m.login.dummy", session },
    ]) {
      const reply = await remove(alice, ["A"], auth);
      expect(reply).toBeRefused(401, "M_FORBIDDEN");
      expect(reply.body).toMatchObject({ session, flows: [{ stages: ["m.login.password"] }] });
    }
    expect((await remove(alice, ["A"], { session })).status).toBe(401);

    const auth = passwordAuth(alice, { session });
    await ok(remove(alice, ["A"], auth));
    expect(await remove(alice, ["A"], auth)).toBeRefused(403, "M_FORBIDDEN");
  });

  test("a session serves one user and one operation, for a while", async () => {
    const session = await open(alice, ["A"]);
    const auth = passwordAuth(alice, { session });
    const replies = [
      await remove(bob, ["A"], passwordAuth(bob, { session })),
      await remove(alice, ["B"], auth),
      await alice.post("/account/deactivate", { auth }),
    ];
    await server.query("UPDATE auth_sessions SET expires_at = 1");
    replies.push(await remove(alice, ["A"], auth));
    for (const reply of replies) expect(reply).toBeRefused(403, "M_FORBIDDEN");
  });

  test("the password must be the requester's own", async () => {
    expect(await remove(alice, [], passwordAuth(bob))).toBeRefused(403, "M_FORBIDDEN");
    for (const omitted of [{ password: undefined }, { identifier: undefined }]) {
      const auth = passwordAuth(alice, omitted);
      expect(await remove(alice, [], auth)).toBeRefused(400, "M_MISSING_PARAM");
    }
  });
});
