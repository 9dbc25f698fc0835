import { randomUUID } from "node:crypto";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { ok, path, type User, useServer } from "../../support/index.ts";
import { startService } from "../../support/mock-service.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";

const server = useServer({ vars: { ALLOW_PRIVATE_ADDRESSES: "true" } });

let admin: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
});

/** A user in a room with the admin, and a gateway for their pusher. */
async function scene() {
  const user = await server.register("bob");
  const roomId = await admin.createRoom({ preset: "public_chat" });
  await user.join(roomId);
  const gateway = await startService(() => ({ rejected: [] }));
  onTestFinished(gateway.stop);
  const pusher = {
    kind: "http",
    app_id: "org.example.app",
    pushkey: randomUUID(),
    app_display_name: "App",
    device_display_name: "Phone",
    lang: "en",
    data: { url: `${gateway.url}/_matrix/push/v1/notify` },
  };
  async function say(text: string) {
    await admin.send(roomId, text);
    await server.meter.settle();
  }
  const pushed = () =>
    gateway.received.flatMap(({ body }) => JSON.parse(body).notification.content?.body ?? []);
  return { user, roomId, pusher, say, pushed };
}

const setLock = ({ userId }: User, locked: boolean) =>
  ok(admin.put(path`/_matrix/client/v1/admin/lock/${userId}`, { locked }));

const pushersOf = async (user: User) => (await ok(user.get("/pushers"))).pushers;

test("a locked account is pushed nothing, not even what was queued, until it is unlocked", async () => {
  const { user, roomId, pusher, say, pushed } = await scene();
  await ok(user.post("/pushers/set", pusher));
  const fault = await server.meter.fault({ sql: /WHERE pusher_id =/, effect: "hold" });
  await admin.send(roomId, "Queued");
  await fault.untilHit();
  await setLock(user, true);
  await fault.release();
  await say("While locked");

  await setLock(user, false);
  await say("Afterwards");
  await expect.poll(pushed).toEqual(["Afterwards"]);
});

test("a pusher that is switched off is not pushed what was on its way", async () => {
  const { user, roomId, pusher, say, pushed } = await scene();
  await ok(user.post("/pushers/set", pusher));
  const fault = await server.meter.fault({ sql: /WHERE pusher_id =/, effect: "hold" });
  await admin.send(roomId, "Queued");
  await fault.untilHit();
  await ok(user.post("/pushers/set", { ...pusher, "org.matrix.msc3881.enabled": false }));
  await fault.release();
  await server.meter.settle();

  await ok(user.post("/pushers/set", pusher));
  await say("Afterwards");
  await expect.poll(pushed).toEqual(["Afterwards"]);
});

test("a new login on a device ends its pusher, and a refresh does not", async () => {
  const { user, pusher, say, pushed } = await scene();
  const request = { type: "m.login.password", user: user.userId, password: user.password };
  const login = await ok(server.anonymous.post("/login", { ...request, refresh_token: true }));
  await ok(server.withToken(login.access_token).post("/pushers/set", pusher));
  await ok(server.anonymous.post("/refresh", { refresh_token: login.refresh_token }));
  await server.query("UPDATE access_tokens SET expires_at = 1 WHERE refresh_hash IS NOT NULL");
  await say("Before");
  await expect.poll(pushed).toEqual(["Before"]);

  await user.login({ device_id: login.device_id });
  expect(await pushersOf(user)).toEqual([]);
  await say("After");
  expect(pushed()).toEqual(["Before"]);
});

test("a pusher that is being set as its device logs in again is refused", async () => {
  const { user, pusher } = await scene();
  const fault = await server.meter.fault({ sql: /INSERT INTO pushers/, effect: "hold" });
  const setting = user.post("/pushers/set", pusher);
  await fault.untilHit();
  const next = await user.login({ device_id: user.deviceId });
  await fault.release();

  expect(await setting).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await pushersOf(next)).toEqual([]);
});

test.each(["expires", "is revoked"])("a pusher ends when its only token %s", async (end) => {
  const { user, pusher, say, pushed } = await scene();
  const other = await registerAdmin(server);
  const limit = { valid_until_ms: Date.now() + 3_600_000 };
  const login = await ok(other.post(ADMIN + path`/v1/users/${user.userId}/login`, limit));
  await ok(server.withToken(login.access_token).post("/pushers/set", pusher));
  await (end === "expires"
    ? server.query("UPDATE access_tokens SET expires_at = 1 WHERE expires_at IS NOT NULL")
    : ok(admin.put(ADMIN + path`/v1/users/${other.userId}/admin`, { admin: false })));

  await say("After");
  await expect.poll(() => pushersOf(user)).toEqual([]);
  expect(pushed()).toEqual([]);
});
