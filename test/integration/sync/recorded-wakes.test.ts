// @module-tag slow
// A sync reads D1 only when it is woken, so every write outside a room's commit records its wakes.
import { beforeAll, describe, expect, test } from "vitest";
import { type Json, notified, ok, path, type Reply, useServer } from "../../support/index.ts";
import { User } from "../../support/user.ts";
import { dump, rollBack, untilRecovered } from "../backup/archives.ts";
import { passwordAuth, publishDevice } from "../e2ee/keys.ts";
import { ADMIN, purge, registerAdmin } from "../moderation/admin.ts";
import { postForm } from "../oauth/app.ts";
import { signIn } from "../oauth/browser.ts";
import { bodiesOf, publicRoom } from "../rooms/requests.ts";

const server = useServer({ vars: { GUEST_ACCESS: "true" } });
const JOB = '{"kind":"wake-syncs"}';
const job = () => server.object("JobObject", JOB);

let admin: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
});

const poll = (user: User, timeout: number) =>
  user.get("/sync", { since: user.nextBatch, timeout, set_presence: "offline" });

/** Syncs until a poll has timed out, after which the next one need not read D1. */
async function catchUp(user: User): Promise<void> {
  await server.untilWoken();
  await server.meter.settle();
  await user.sync({ set_presence: "offline" });
  await user.sync({ since: user.nextBatch, timeout: 1, set_presence: "offline" });
  await server.meter.settle();
}

/** Starts a sync that outlasts the test unless it is woken. */
async function wait(user: User): Promise<() => Promise<Reply>> {
  await catchUp(user);
  const reply = poll(user, 100_000);
  await server.meter.untilWaiting(user.userId);
  await server.meter.settle();
  return () => reply;
}

const failWakes = (user: User, effect: "fail-before" | "hold", times?: number) =>
  server.meter.fault({ method: "wake", target: user.userId, effect, times: times ?? "always" });

/** Leaves only the request itself to make a wake. */
const withoutJobs = () =>
  server.meter.fault({ binding: "JOBS", method: "start", effect: "lose", times: "always" });

async function woken(action: () => Promise<unknown>): Promise<unknown[]> {
  await server.untilWoken();
  const { log } = await server.meter.measure(async () => {
    await action();
    await server.untilWoken();
  });
  const isEverybody = log.some(({ method }) => method === "wakeAll");
  return isEverybody ? ["everybody"] : notified(log, "wake");
}

const putUser = ({ userId }: User, body: object) =>
  admin.put(ADMIN + path`/v2/users/${userId}`, body);
const setData = (user: User, type: string, content: object) =>
  user.put(path`/user/${user.userId}/account_data/${type}`, content);
const logIn = ({ userId, password }: User, fields: object) =>
  server.anonymous.post("/login", {
    type: "m.login.password",
    identifier: { type: "m.id.user", user: userId },
    password,
    ...fields,
  });
const refresh = ({ refresh_token }: Json) => server.anonymous.post("/refresh", { refresh_token });

async function signedInBy(other: User, { userId }: User): Promise<User> {
  const login = await ok(other.post(ADMIN + path`/v1/users/${userId}/login`, {}));
  return new User(server, { ...login, user_id: userId }, "");
}

type Revocation = { device?: User; revoke: () => Promise<Reply>; errcode?: string };

const REVOCATIONS: Record<string, (user: User) => Revocation | Promise<Revocation>> = {
  "a logout": (user) => ({ revoke: () => user.post("/logout", {}) }),
  "a logout of all devices": async (user) => ({
    device: await user.login(),
    revoke: () => user.post("/logout/all", {}),
  }),
  "a new login on the device": (user) => ({
    revoke: () => logIn(user, { device_id: user.deviceId }),
  }),
  async "a repeated refresh"(user) {
    const first = await ok(logIn(user, { refresh_token: true }));
    const second = await ok(refresh(first));
    const device = new User(server, { ...first, ...second }, "");
    // Only a device that has refreshed twice more still has a token for a refresh to revoke.
    await catchUp(device);
    const third = await ok(refresh(second));
    return { device, revoke: () => refresh(third) };
  },
  async "deleting the device"(user) {
    const device = await user.login();
    const auth = passwordAuth(user);
    return { device, revoke: () => user.delete(path`/devices/${device.deviceId}`, { auth }) };
  },
  "an OAuth revocation": (user) => ({
    revoke: () => postForm(server, "/oauth/revoke", { token: user.accessToken }),
  }),
  "a change of password": async (user) => ({
    device: await user.login(),
    revoke: () =>
      user.post("/account/password", { auth: passwordAuth(user), new_password: "another one" }),
  }),
  "a deactivation": (user) => ({
    revoke: () => user.post("/account/deactivate", { auth: passwordAuth(user) }),
  }),
  "a lock": (user) => ({ revoke: () => putUser(user, { locked: true }), errcode: "M_USER_LOCKED" }),
  async "the end of an admin's rights"(user) {
    const other = await registerAdmin(server);
    return {
      device: await signedInBy(other, user),
      revoke: () => admin.put(ADMIN + path`/v1/users/${other.userId}/admin`, { admin: false }),
    };
  },
  async "an admin's logout of all devices"(user) {
    const other = await registerAdmin(server);
    return { device: await signedInBy(other, user), revoke: () => other.post("/logout/all", {}) };
  },
};

describe.for(Object.entries(REVOCATIONS))("%s", ([, prepare]) => {
  test("ends a waiting sync, by a wake that the request makes itself", async () => {
    const user = await server.register();
    const { device = user, revoke, errcode = "M_UNKNOWN_TOKEN" } = await prepare(user);
    const reply = await wait(device);
    const jobs = await withoutJobs();
    await ok(revoke());
    expect(await reply()).toBeRefused(401, errcode);
    await jobs.release();
    await server.query("DELETE FROM due_wakes");
  });

  test("refuses the next poll of a device that was between two", async () => {
    const user = await server.register();
    const { device = user, revoke, errcode = "M_UNKNOWN_TOKEN" } = await prepare(user);
    await catchUp(device);
    const jobs = await withoutJobs();
    await ok(revoke());
    expect(await poll(device, 1)).toBeRefused(401, errcode);
    await jobs.release();
    await server.query("DELETE FROM due_wakes");
  });
});

test("a logout does not return until its wake has arrived, and the next poll is refused", async () => {
  const [alice, bob] = [await server.register(), await server.register()];
  const roomId = await publicRoom(alice, [bob]);
  await catchUp(bob);
  const wake = await failWakes(bob, "hold");
  let hasReturned = false;
  const logout = ok(bob.post("/logout", {})).then(() => (hasReturned = true));
  await wake.untilHit();
  await ok(alice.get("/account/whoami"));
  expect(hasReturned).toBe(false);
  await wake.release();
  await logout;
  await alice.send(roomId, "Secret");
  expect(await poll(bob, 1000)).toBeRefused(401, "M_UNKNOWN_TOKEN");
});

describe("a wake that fails", () => {
  test("is made again by the request", async () => {
    const user = await server.register();
    const reply = await wait(user);
    await withoutJobs();
    await failWakes(user, "fail-before", 2);
    await ok(putUser(user, { locked: true }));
    expect(await reply()).toBeRefused(401, "M_USER_LOCKED");
  });

  test("fails the request if it lasts, and is made by the job, even an evicted one", async () => {
    const user = await server.register();
    const reply = await wait(user);
    const wakes = await failWakes(user, "fail-before");
    expect(await putUser(user, { locked: true })).toBeRefused(503, "M_UNKNOWN");
    await wakes.untilHit(4);
    await server.meter.settle();
    await job().evict();
    await server.notifier.evict();
    await wakes.release();
    expect(await reply()).toBeRefused(401, "M_USER_LOCKED");
    await server.untilWoken();
  });
});

test.for([
  ["a logout", 401],
  ["a logout of all devices", 401],
  ["a deactivation", 401],
  ["an OAuth revocation", 200],
  ["the end of an admin's rights", 200],
] as const)("the repeat of %s gets a 503 until it has made the wake", async ([name, status]) => {
  const user = await server.register();
  const { device = user, revoke } = await REVOCATIONS[name](user);
  await catchUp(device);
  await withoutJobs();
  const wakes = await failWakes(user, "fail-before");
  expect([(await revoke()).status, (await revoke()).status]).toEqual([503, 503]);
  await wakes.release();
  expect((await revoke()).status).toBe(status);
  expect(await poll(device, 1)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await server.query("DELETE FROM due_wakes");
});

test("the job never waits long to repeat a wake", async () => {
  const user = await server.register();
  const reply = await wait(user);
  const wakes = await failWakes(user, "fail-before");
  expect(await user.post("/logout", {})).toBeRefused(503, "M_UNKNOWN");
  await server.query("UPDATE due_wakes SET due_at = 0");
  for (let failures = 0; failures < 6; failures++) await job().runAlarm();
  expect(await job().alarmTime()).toBeLessThanOrEqual(Date.now() + 2000);
  await wakes.release();
  expect(await reply()).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await server.untilWoken();
});

test("the job wakes for a write whose request never learnt that it landed", async () => {
  const user = await server.register();
  const reply = await wait(user);
  server.tolerate(/^50\d from PUT/);
  const write = await server.meter.fault({ sql: /INSERT INTO due_wakes/, effect: "land-late" });
  expect((await putUser(user, { locked: true })).status).toBeGreaterThanOrEqual(500);
  await write.release();
  expect(await reply()).toBeRefused(401, "M_USER_LOCKED");
});

test("nothing is written unless the job has been started", async () => {
  const user = await server.register();
  server.tolerate(/^50\d from PUT/);
  await server.meter.fault({ target: JOB, effect: "fail-before", times: "always" });
  expect((await putUser(user, { locked: true })).status).toBeGreaterThanOrEqual(500);
  await ok(user.get("/account/whoami"));
});

test("an ignore holds from the next message, although its first wake fails", async () => {
  const [alice, bob] = [await server.register(), await server.register()];
  const roomId = await publicRoom(alice, [bob]);
  await catchUp(bob);
  await failWakes(bob, "fail-before", 1);
  await ok(setData(bob, "m.ignored_user_list", { ignored_users: { [alice.userId]: {} } }));
  await alice.send(roomId, "Ignored");
  await server.meter.settle();
  const { account_data, rooms } = await ok(poll(bob, 1000));
  expect(account_data.events).toMatchObject([{ type: "m.ignored_user_list" }]);
  expect(bodiesOf(rooms?.join?.[roomId]?.timeline?.events ?? [])).toEqual([]);
});

const CHANGES: Record<string, (user: User, leftRoom: string) => Promise<Reply>> = {
  "account data": (user) => setData(user, "org.example.colour", {}),
  "a push rule": (user) => user.put("/pushrules/global/override/quiet", { actions: [] }),
  "forgetting a room": (user, room) => user.post(path`/rooms/${room}/forget`, {}),
  "a suspension": ({ userId }) => admin.put(ADMIN + path`/v1/suspend/${userId}`, { suspend: true }),
  "admin rights": (user) => putUser(user, { admin: true }),
};

test.for(Object.entries(CHANGES))("%s wakes its user once, if they hold a lease", async (row) => {
  const [, change] = row;
  const [away, present] = [await server.register(), await server.register()];
  const room = await publicRoom(admin, [away, present]);
  for (const user of [away, present]) await user.leave(room);
  await catchUp(present);
  expect(await woken(() => ok(change(away, room)))).toEqual([]);
  expect(await woken(() => ok(change(present, room)))).toEqual([present.userId]);
});

test("a refresh that revokes no working token is one call, and starts no job", async () => {
  const user = await server.register();
  const second = await ok(refresh(await ok(logIn(user, { refresh_token: true }))));
  await server.query("UPDATE access_tokens SET expires_at = 1 WHERE expires_at IS NOT NULL");
  const measured = await server.meter.measure(() => ok(refresh(second)));
  // The job that an earlier test started may ring meanwhile.
  const log = measured.log.filter(({ from }) => from.includes("/refresh"));
  expect(log.filter(({ binding }) => binding !== "DB")).toEqual([]);
  expect(log.filter(({ rowsWritten }) => rowsWritten > 0)).toHaveLength(1);
});

test.for([false, true])(
  "a guest's upgrade wakes their syncs (inhibit_login: %s)",
  async (inhibit_login) => {
    const register = (body: object, query = {}) =>
      server.anonymous.post("/register", body, { query });
    const guest = new User(server, await ok(register({}, { kind: "guest" })), "");
    await catchUp(guest);
    const request = {
      password: "a password",
      guest_access_token: guest.accessToken,
      inhibit_login,
    };
    const auth = { type: "m.login.dummy", session: (await register(request)).body.session };
    expect(await woken(() => ok(register({ ...request, auth })))).toContain(guest.userId);
  },
);

test("changes of presence that are due together share one wake", async () => {
  const [alice, bob, carol] = await Promise.all([1, 2, 3].map(() => server.register()));
  await publicRoom(alice, [bob, carol]);
  await catchUp(carol);
  const targets = await woken(async () => {
    const read = await server.meter.fault({ sql: /FROM due_wakes WHERE due_at/, effect: "hold" });
    await Promise.all(
      [alice, bob].map((user) =>
        ok(user.put(path`/presence/${user.userId}/status`, { presence: "unavailable" })),
      ),
    );
    await server.query("UPDATE due_wakes SET due_at = 0");
    await read.release();
  });
  expect(targets).toEqual([carol.userId]);
});

test("a purge wakes those who had left the room, and a purge of history its members", async () => {
  const [alice, bob, carol] = await Promise.all([1, 2, 3].map(() => server.register()));
  const roomId = await publicRoom(alice, [bob, carol]);
  await carol.leave(roomId);
  await alice.send(roomId, "Unread");
  const purge_up_to_event_id = await alice.send(roomId, "Kept");
  await catchUp(carol);
  const reply = await wait(bob);
  // The room would wake its members too, if it were told.
  const told = await server.meter.fault({ method: "resume", effect: "lose", times: "always" });
  const body = { purge_up_to_event_id, delete_local_events: true };
  await ok(admin.post(ADMIN + path`/v1/purge_history/${roomId}`, body));
  expect((await reply()).body.rooms.join[roomId].unread_notifications.notification_count).toBe(1);
  await told.release();
  expect(await woken(() => purge(admin, roomId))).toContain(carol.userId);
});

test("a change of settings wakes everybody", async () => {
  const browser = await signIn(server, admin);
  const page = await browser.open("/admin/setting?name=MAX_UPLOAD_MB");
  const targets = await woken(() => browser.submit(page, { value: "7" }));
  expect(targets).toEqual(["everybody"]);
});

test("a new device wakes everybody if its user is in a room that is too large to list", async () => {
  const [alice, bob, stranger] = await Promise.all([1, 2, 3].map(() => server.register()));
  const roomId = await publicRoom(alice, [bob]);
  for (const user of [bob, stranger]) await catchUp(user);
  const wokenWith = async (members: number) => {
    await server.query(
      "UPDATE room_servers SET joined = ? WHERE room_key = (SELECT room_key FROM rooms WHERE room_id = ?)",
      members,
      roomId,
    );
    return woken(async () => publishDevice(await alice.login()));
  };
  expect(new Set(await wokenWith(8000))).toEqual(new Set([bob.userId]));
  expect(await wokenWith(8001)).toEqual(["everybody"]);
});

test("a rollback ends the waiting syncs of the devices and the users that it has lost", async () => {
  const [user, signedOut] = [await server.register(), await server.register()];
  await ok(signedOut.post("/logout", {}));
  await server.untilWoken();
  await server.meter.settle();
  const earlier = await dump(server);
  const replies = [
    await wait(await user.login()),
    await wait(await signedOut.login()),
    await wait(await server.register()),
  ];
  await rollBack(server, earlier);
  await ok(admin.post("/_myelin/admin/v1/recovery"));
  for (const reply of replies) expect(await reply()).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await untilRecovered(server);
});

test("presence waits for a longer window while more than 100 people are online", async () => {
  const [alice, bob] = [await server.register(), await server.register()];
  await publicRoom(alice, [bob]);
  const reply = await wait(bob);
  await server.query(
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 101)
     INSERT INTO sync_leases (user_key, until) SELECT -i, 1e15 FROM n`,
  );
  const read = await server.meter.fault({ sql: /FROM due_wakes WHERE due_at/, effect: "hold" });
  await ok(alice.put(path`/presence/${alice.userId}/status`, { presence: "unavailable" }));
  expect(await server.query("SELECT due_at % 30000 AS rest FROM due_wakes")).toEqual([{ rest: 0 }]);
  await server.query("UPDATE due_wakes SET due_at = 0");
  await server.query("DELETE FROM sync_leases WHERE user_key < 0");
  await read.release();
  expect((await reply()).body.presence.events).toMatchObject([{ sender: alice.userId }]);
});

test("an ended lease of a user who cannot be woken ends the retries", async () => {
  const user = await server.register();
  await catchUp(user);
  await failWakes(user, "fail-before");
  expect(await setData(user, "org.example.colour", {})).toBeRefused(503, "M_UNKNOWN");
  await server.query(
    "UPDATE sync_leases SET until = 0 WHERE user_key = (SELECT user_key FROM users WHERE user_id = ?)",
    user.userId,
  );
  await server.untilWoken();
  expect(await server.query("SELECT * FROM due_wakes")).toEqual([]);
});
