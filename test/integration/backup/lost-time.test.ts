// @module-tag slow
// What a rollback must not bring back, and what it leaves behind in R2.
import { beforeAll, expect, test } from "vitest";
import { ok, path, startServer, type User, useServer } from "../../support/index.ts";
import { passwordAuth } from "../accounts/requests.ts";
import { MockBridge } from "../appservices/bridge.ts";
import { SETTINGS } from "../key-backup/backups.ts";
import { expectFile, keysIn, pathOf, sweep, upload } from "../media/requests.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";
import { newApp, oauthError, postForm } from "../oauth/app.ts";
import { isSignedIn, signIn } from "../oauth/browser.ts";
import {
  dump,
  restore,
  rollBack,
  startEmptyServer,
  takeBackup,
  untilRecovered,
} from "./archives.ts";

const server = useServer();
const [rekeyed, removed] = [await MockBridge.start("rekeyed"), await MockBridge.start("removed")];

const DELAYS = "/_matrix/client/v1/delayed_events";

let admin: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
});

const whoami = (user: User) => user.get("/account/whoami");
const logIn = ({ userId }: User, password: string, device_id?: string) =>
  server.anonymous.post("/login", {
    type: "m.login.password",
    identifier: { type: "m.id.user", user: userId },
    password,
    device_id,
  });

async function recover() {
  await ok(admin.post("/_myelin/admin/v1/recovery"));
  await untilRecovered(server);
}

test("a device that logged out in the lost time stays logged out, from its first request", async () => {
  const alice = await server.register("alice");
  const stolen = await alice.login();
  const earlier = await dump(server);
  await ok(stolen.post("/logout", {}));
  await rollBack(server, earlier);

  expect(await whoami(stolen)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(whoami(alice));
  await untilRecovered(server);
});

test("tokens that a new login replaced in the lost time stay revoked", async () => {
  const alice = await server.register("alice");
  const stolen = await alice.login();
  const earlier = await dump(server);
  await ok(logIn(alice, alice.password, stolen.deviceId));
  await rollBack(server, earlier);

  expect(await whoami(stolen)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(whoami(alice));
  const { access_token } = await ok(logIn(alice, alice.password, stolen.deviceId));
  await recover();
  await ok(server.withToken(access_token).get("/account/whoami"));
});

test.for(["revoked", "replaced"])(
  "an OAuth login that was %s in the lost time stays ended",
  async (how) => {
    const alice = await server.register("alice");
    const app = await newApp(server);
    const tokens = await app.logIn(await signIn(server, alice));
    const earlier = await dump(server);
    await ok(
      how === "revoked"
        ? postForm(server, "/oauth/revoke", { token: tokens.refresh_token })
        : logIn(alice, alice.password, app.deviceId),
    );
    await rollBack(server, earlier);

    const client = server.withToken(tokens.access_token);
    expect(await client.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
    expect(await app.refresh(tokens)).toMatchObject(oauthError("invalid_grant"));
    await untilRecovered(server);
  },
);

test("a login as another user stays ended if its admin signed out everywhere in the lost time", async () => {
  const [robbed, alice] = [await registerAdmin(server), await server.register("alice")];
  const login = await ok(robbed.post(ADMIN + path`/v1/users/${alice.userId}/login`, {}));
  const earlier = await dump(server);
  await ok(robbed.post("/logout/all", {}));
  await rollBack(server, earlier);

  const asAlice = server.withToken(login.access_token);
  expect(await asAlice.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await untilRecovered(server);
});

test("an account that was made in the lost time keeps its name, and opens once it is unlocked", async () => {
  const earlier = await dump(server);
  const alice = await server.register("alice", { password: "chosen in the lost time" });
  await rollBack(server, earlier);

  const username = alice.userId.slice(1, alice.userId.indexOf(":"));
  const theft = { username, password: "a stranger's", auth: { type: "m.login.dummy" } };
  expect(await server.anonymous.post("/register", theft)).toBeRefused(400, "M_USER_IN_USE");
  expect(await logIn(alice, alice.password)).toBeRefused(401, "M_USER_LOCKED");
  await untilRecovered(server);

  await ok(admin.put(ADMIN + path`/v2/users/${alice.userId}`, { locked: false }));
  const back = await alice.login();
  expect(await ok(back.get(path`/profile/${alice.userId}`))).toEqual({ displayname: username });
});

test("a password that was replaced in the lost time does not work again", async () => {
  const alice = await server.register("alice");
  const earlier = await dump(server);
  const change = { new_password: "a password that has not leaked", auth: passwordAuth(alice) };
  await ok(alice.post("/account/password", change));
  await rollBack(server, earlier);
  await server.restart();

  expect(await logIn(alice, alice.password)).toBeRefused(403, "M_FORBIDDEN");
  await ok(logIn(alice, change.new_password));
  await untilRecovered(server);
});

test("an account that was deactivated in the lost time comes back whole, but locked and no admin", async () => {
  const former = await registerAdmin(server);
  const roomId = await former.createRoom();
  const account = ADMIN + path`/v2/users/${former.userId}`;
  const earlier = await dump(server);
  await ok(admin.post(ADMIN + path`/v1/deactivate/${former.userId}`, { erase: true }));
  await server.meter.settle();
  await rollBack(server, earlier);

  expect(await whoami(former)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await logIn(former, former.password)).toBeRefused(401, "M_USER_LOCKED");
  expect(await ok(admin.get(account))).toMatchObject({ admin: false, deactivated: false });
  await untilRecovered(server);

  await ok(admin.put(account, { locked: false }));
  const back = await former.login();
  await recover();
  expect((await ok(back.get("/joined_rooms"))).joined_rooms).toEqual([roomId]);
});

test("an admin who was demoted in the lost time stays so, and a lock and a shadow ban stay", async () => {
  const [former, spammer] = [await registerAdmin(server), await server.register("spammer")];
  const earlier = await dump(server);
  await ok(admin.put(ADMIN + path`/v2/users/${former.userId}`, { admin: false }));
  await ok(admin.put(ADMIN + path`/v2/users/${spammer.userId}`, { locked: true }));
  await ok(admin.post(ADMIN + path`/v1/users/${spammer.userId}/shadow_ban`));
  await rollBack(server, earlier);

  expect(await former.get(`${ADMIN}/v2/users`)).toBeRefused(403, "M_FORBIDDEN");
  expect(await whoami(spammer)).toBeRefused(401, "M_USER_LOCKED");
  expect((await ok(admin.get(ADMIN + path`/v2/users/${spammer.userId}`))).shadow_banned).toBe(true);
  await untilRecovered(server);
});

test("a browser, a bridge, an invitation and an address that were ended in the lost time stay so", async () => {
  const alice = await server.register("alice");
  const account = ADMIN + path`/v2/users/${alice.userId}`;
  const threepids = ["old", "kept"].map((name) => ({
    medium: "email",
    address: `${name}@a.invalid`,
  }));
  await ok(admin.put(account, { threepids }));
  const invitations = `${ADMIN}/v1/registration_tokens`;
  for (const token of ["deleted", "limited"]) await ok(admin.post(`${invitations}/new`, { token }));
  const browser = await signIn(server, admin);
  const addBridge = async (registration: string) =>
    browser.send(await browser.open("/admin/bridges"), { registration });
  await addBridge(rekeyed.file());
  await addBridge(removed.file());
  const asBridge = (token: string) => server.withToken(token).get("/account/whoami");
  for (const { token } of [rekeyed, removed]) await ok(asBridge(token));

  const earlier = await dump(server);
  await ok(alice.post("/account/3pid/delete", threepids[0]));
  await ok(admin.delete(`${invitations}/deleted`));
  await ok(admin.put(`${invitations}/limited`, { uses_allowed: 0 }));
  await addBridge(rekeyed.file({ as_token: "a-new-token" }));
  await browser.send(await browser.open("/admin/bridge/remove?id=removed"));
  expect(await asBridge(removed.token)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await rollBack(server, earlier);

  for (const { token } of [rekeyed, removed])
    expect(await asBridge(token)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(asBridge("a-new-token"));
  expect((await ok(admin.get(account))).threepids).toMatchObject([threepids[1]]);
  expect((await ok(admin.get(invitations))).registration_tokens).toMatchObject([
    { token: "limited", uses_allowed: 0 },
  ]);
  expect(await isSignedIn(browser)).toBe(false);
  await untilRecovered(server);
});

test("a key backup that was lost does not give its version to the next", async () => {
  const alice = await server.register("alice");
  const create = async () => (await ok(alice.post("/room_keys/version", SETTINGS))).version;
  const earlier = await dump(server);
  await alice.createRoom();
  const lost = await create();
  await rollBack(server, earlier);

  const current = await create();
  expect(
    await alice.put("/room_keys/keys", { rooms: {} }, { query: { version: lost } }),
  ).toMatchObject({
    status: 403,
    body: { errcode: "M_WRONG_ROOM_KEYS_VERSION", current_version: current },
  });
  await untilRecovered(server);
});

test.for(["cancel", "send"])(
  "a delayed event that got a %s in the lost time is not sent when it is due",
  async (action) => {
    const alice = await server.register("alice");
    const roomId = await alice.createRoom();
    const schedule = async (body: string): Promise<string> => {
      const target = path`/rooms/${roomId}/delayed_event/m.test/${body}`;
      return (await ok(alice.put(target, { delay_ms: 3_600_000, content: { body } }))).delay_id;
    };
    const [ended, waiting] = [await schedule("Ended"), await schedule("Waiting")];
    const earlier = await dump(server);
    await ok(alice.post(`${DELAYS}/${ended}/${action}`, {}));
    await server.meter.settle();
    await rollBack(server, earlier);

    await server.query("UPDATE delayed_events SET since = since - 3600000");
    await server.object("DelayObject", alice.userId).runAlarm();
    const read = async () => (await ok(alice.get(`${DELAYS}/${waiting}`))).finalised;
    await expect.poll(read).toBeDefined();
    const { chunk } = await alice.messages(roomId, { filter: { types: ["m.test"] } });
    expect(chunk).toMatchObject([{ content: { body: "Waiting" } }]);
    await untilRecovered(server);
  },
);

test("a to-device message arrives once, though its send and its sync straddle two recoveries", async () => {
  const alice = await server.register("alice");
  const send = (n: number) =>
    ok(admin.put(`/sendToDevice/m.test/${n}`, { messages: { [alice.userId]: { "*": { n } } } }));
  const earlier = await dump(server);
  await alice.createRoom();
  await send(1);
  expect((await alice.sync()).to_device.events).toHaveLength(1);
  await rollBack(server, earlier);
  await recover();

  await send(1);
  await send(2);
  const { to_device } = await alice.sync({ since: alice.nextBatch });
  expect(to_device.events).toMatchObject([{ content: { n: 2 } }]);
});

test("files from the lost time are deleted once the rollback can no longer be undone", async () => {
  const bytes = Buffer.from("Kept");
  const kept = await upload(admin, bytes);
  await (await server.r2()).put("content/another/servers/original", "Not ours");
  const [earlier, keysBefore] = [await dump(server), await keysIn(server)];
  await upload(admin);
  await rollBack(server, earlier);
  await recover();

  await server.runScheduled();
  expect(await keysIn(server)).toHaveLength(keysBefore.length + 1);
  await sweep(server);
  expect(await keysIn(server)).toEqual(keysBefore);
  await expectFile(admin, kept, bytes);
});

test("the files of a half-loaded archive that was discarded are deleted too", async () => {
  const source = await startServer();
  const owner = await registerAdmin(source);
  const dropped = await upload(owner);
  await upload(owner);
  const first = await takeBackup(source, owner.accessToken);
  await ok(owner.delete(`${ADMIN}/v1/media${pathOf(dropped)}`));
  const second = await takeBackup(source, owner.accessToken);

  const target = await startEmptyServer();
  function interrupt(_: string, done: number, total: number) {
    if (done > total * 0.5) throw new Error("Interrupted");
  }
  await expect(restore(target, first.file, { progress: interrupt })).rejects.toThrow("Interrupted");
  await restore(target, second.file, { startOver: true });
  await untilRecovered(target);
  expect(await keysIn(target)).toHaveLength(2);
  await sweep(target);
  expect(await keysIn(target)).toEqual(await keysIn(source));
}, 90_000);
