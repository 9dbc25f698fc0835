// @module-tag slow
// D1 goes back in time, and nobody runs `myelin recover`.
import { beforeAll, expect, test } from "vitest";
import { SLIDING } from "../../peers/element-x.ts";
import { type Json, ok, path, startPeer, type User, useServer } from "../../support/index.ts";
import { Listener } from "../../support/peer/listener.ts";
import { launchedWith, MockBridge } from "../appservices/bridge.ts";
import { publishDevice } from "../e2ee/keys.ts";
import { purge, registerAdmin } from "../moderation/admin.ts";
import { connect, oneList } from "../sliding-sync/connection.ts";
import { dump, epochOf, rollBack, takeBackup, untilRecovered } from "./archives.ts";

const bridge = await MockBridge.start("br");
const server = useServer({
  federate: true,
  vars: { ...launchedWith(bridge.file()), PRESENCE: "local" },
});

const WHOLE_TIMELINE = { room: { timeline: { limit: 50 } } };
const NOTIFY = "/_matrix/push/v1/notify";

let alice: User;
beforeAll(async () => {
  alice = await server.register("alice");
});

const bodiesOf = (events: Json[] = []) => events.flatMap(({ content }) => content.body ?? []);
const numbered = (word: string, length: number) =>
  Array.from({ length }, (_, index) => `${word} ${index + 1}`);
const setData = (user: User, n: number) =>
  ok(user.put(path`/user/${user.userId}/account_data/m.test`, { n }));

async function sendAll(roomId: string, texts: string[]): Promise<string[]> {
  const ids: string[] = [];
  for (const text of texts) ids.push(await alice.send(roomId, text));
  return ids;
}

/** Syncs on from the user's token until it has brought all these messages, in order. */
async function expectSynced(user: User, roomId: string, texts: string[]) {
  let seen: string[] = [];
  await user.syncUntil(
    ({ rooms }: Json) => {
      const timeline = rooms?.join?.[roomId]?.timeline;
      seen = [...new Set([...bodiesOf(timeline?.events), ...seen])];
      return texts.every((text) => seen.includes(text));
    },
    { filter: WHOLE_TIMELINE },
  );
}

/** A room whose events go to a client, another server, a bridge and a pusher. */
async function watchedRoom() {
  const [bob, peer, gateway] = [await server.register("bob"), await startPeer(), new Listener()];
  await gateway.start();
  gateway.on("POST", NOTIFY, () => ({ rejected: [] }));
  const names = { app_id: "app", app_display_name: "App", device_display_name: "Phone" };
  const data = { url: gateway.url + NOTIFY };
  await ok(bob.post("/pushers/set", { ...names, kind: "http", pushkey: "k", lang: "en", data }));
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  await (await bridge.newUser(server)).join(roomId);
  await peer.join(server, roomId, peer.userId("carol"));

  const pushed = () => gateway.received.flatMap(({ body }) => body.notification.event_id ?? []);
  const bridged = () => bridge.eventsIn(roomId).map(({ event_id }) => event_id);
  async function deliver(texts: string[]) {
    const ids = await sendAll(roomId, texts);
    const among = (all: string[]) => all.filter((id) => ids.includes(id));
    await Promise.all(ids.map((id) => peer.untilEvent(id)));
    await expect.poll(() => among(bridged())).toEqual(ids);
    await expect.poll(() => among(pushed())).toEqual(ids);
    await expectSynced(bob, roomId, texts);
    return ids;
  }
  const [kept] = await deliver(["Kept"]);
  await server.meter.settle();
  const timesKeptWasSent = () =>
    [bridged(), pushed()].map((ids) => ids.filter((id) => id === kept).length);
  return { roomId, deliver, timesKeptWasSent };
}

/** The seconds pass after which an object tells its deployment how far the stream has got. */
const letAlarmRing = (className: string, name: string) => server.object(className, name).runAlarm();

/** A job keeps looking for work for two minutes, and each look would notice a rollback. */
async function letJobsEnd() {
  await server.meter.settle();
  for (const { className, name } of await server.meter.command("objects"))
    if (className === "JobObject") while (await letAlarmRing(className, name));
}

test.for<[string, (roomId: string) => Promise<unknown>]>([
  ["its object is warm", async () => {}],
  ["its object was evicted", (roomId) => server.object("RoomObject", roomId).evict()],
  ["every isolate was killed at once", () => server.restart()],
])(
  "what is sent after a rollback reaches everybody once, from a room that lost events, when %s",
  { timeout: 90_000 },
  async ([, disturb]) => {
    const { roomId, deliver, timesKeptWasSent } = await watchedRoom();
    const earlier = await dump(server);
    await deliver(numbered("Lost", 10));
    await server.meter.settle();
    await rollBack(server, earlier);
    await disturb(roomId);

    await deliver(numbered("After", 20));
    await untilRecovered(server);
    await server.meter.settle();
    expect(timesKeptWasSent()).toEqual([1, 1]);
  },
);

test.for(["warm", "cold"])(
  "a %s isolate recovers before it writes to a room that lost nothing",
  async (isolate) => {
    const [quiet, busy] = [await alice.createRoom(), await alice.createRoom()];
    const [earlier, epoch] = [await dump(server), await epochOf(server)];
    await sendAll(busy, numbered("Lost", 3));
    await alice.sync();
    await letAlarmRing("RoomObject", busy);
    await rollBack(server, earlier);
    if (isolate === "cold") await server.restart();

    await alice.send(quiet, "First");
    expect(await epochOf(server)).not.toBe(epoch);
    await sendAll(quiet, numbered("After", 4));
    await expectSynced(alice, quiet, ["First", ...numbered("After", 4)]);
    await untilRecovered(server);
  },
);

test("a room tells of a rollback that only it knew of, though the stream has caught up", async () => {
  const [quiet, busy] = [await alice.createRoom(), await alice.createRoom()];
  const earlier = await dump(server);
  await sendAll(busy, numbered("Lost", 3));
  await alice.sync();
  await rollBack(server, earlier);
  await server.restart();

  await sendAll(quiet, numbered("After", 5));
  await alice.send(busy, "Hello again");
  await expectSynced(alice, quiet, numbered("After", 5));
  await untilRecovered(server);
});

test("a busy room saves its position twice a second, and still tells of a rollback", async () => {
  const busy = await alice.createRoom();
  const [earlier, epoch] = [await dump(server), await epochOf(server)];
  const startedAt = Date.now();
  const { log } = await server.meter.measure(() => sendAll(busy, numbered("Lost", 40)));
  const saves = log.filter(({ key, from }) => key === "announced" && from === "ROOMS.write");
  expect(saves.length).toBeGreaterThan(0);
  expect(saves.length).toBeLessThanOrEqual(21 + (Date.now() - startedAt) / 500);
  await rollBack(server, earlier);
  await server.restart();

  await alice.send(busy, "Hello again");
  expect(await epochOf(server)).not.toBe(epoch);
  await untilRecovered(server);
});

test.for<[string, (user: User, n: number) => Promise<unknown>]>([
  ["account data", setData],
  [
    "presence",
    (user, n) =>
      ok(
        user.put(path`/presence/${user.userId}/status`, { presence: "online", status_msg: `${n}` }),
      ),
  ],
  [
    "device lists",
    async (user, n) => {
      await ok(user.put(path`/devices/${user.deviceId}`, { display_name: `${n}` }));
      const due = () => server.query("SELECT 1 FROM device_list_changes WHERE NOT announced");
      await expect.poll(due).toEqual([]);
    },
  ],
])("a cold isolate notices a rollback that lost only %s", async ([, write]) => {
  const user = await server.register("dora");
  const roomId = await user.createRoom();
  await letAlarmRing("RoomObject", roomId);
  const [earlier, epoch] = [await dump(server), await epochOf(server)];
  for (const n of [1, 2, 3]) await write(user, n);
  await server.meter.settle();
  await user.sync({ set_presence: "offline" });
  await letAlarmRing("NotifierObject", "0");
  await letJobsEnd();
  await rollBack(server, earlier);
  await server.restart();

  await setData(user, 4);
  expect(await epochOf(server)).not.toBe(epoch);
  await untilRecovered(server);
});

test("a cold isolate notices a rollback that lost only a fully read marker", async () => {
  const user = await server.register("erin");
  const roomId = await user.createRoom();
  const eventId = await user.send(roomId, "Read me");
  // No alarm that is left from before may report the marker's position by chance.
  await letJobsEnd();
  for (const { className, name } of await server.meter.command("objects"))
    if (["RoomObject", "NotifierObject"].includes(className)) await letAlarmRing(className, name);
  const [earlier, epoch] = [await dump(server), await epochOf(server)];
  const report = await server.meter.fault({ method: "notePosition", effect: "hold-reply" });
  await ok(user.post(path`/rooms/${roomId}/read_markers`, { "m.fully_read": eventId }));
  await report.untilHit();
  await report.release();
  await server.meter.settle();
  await rollBack(server, earlier);
  await server.restart();

  await setData(user, 1);
  expect(await epochOf(server)).not.toBe(epoch);
  await untilRecovered(server);
});

test("account data, receipts, device lists and presence written after a rollback reach a sync", async () => {
  const bob = await server.register("bob");
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  const read = await alice.send(roomId, "Read me");
  const earlier = await dump(server);
  for (const n of [1, 2, 3, 4, 5, 6]) await setData(alice, n);
  await alice.sync();
  const sliding = await connect(alice, oneList());
  await rollBack(server, earlier);

  await setData(alice, 7);
  await ok(bob.post(path`/rooms/${roomId}/receipt/m.read/${read}`, {}));
  await publishDevice(bob);
  await ok(bob.put(path`/presence/${bob.userId}/status`, { presence: "online", status_msg: "Hi" }));
  for (const n of [1, 2, 3, 4, 5, 6]) await setData(bob, n);

  const sync = await alice.sync({ since: alice.nextBatch });
  expect(sync.account_data.events).toContainEqual({ type: "m.test", content: { n: 7 } });
  const [receipt] = sync.rooms.join[roomId].ephemeral.events;
  expect(receipt.content[read]["m.read"]).toHaveProperty([bob.userId]);
  expect(sync.device_lists.changed).toContain(bob.userId);
  const presence = sync.presence.events.find(({ sender }: Json) => sender === bob.userId);
  expect(presence.content.status_msg).toBe("Hi");
  expect(await sliding.request()).toBeRefused(400, "M_UNKNOWN_POS");
  await untilRecovered(server);
});

test("an event that a room had yet to send to a bridge before the rollback is not dropped", async () => {
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await (await bridge.newUser(server)).join(roomId);
  await server.meter.settle();
  const fault = await server.meter.fault({
    method: "handOver",
    effect: "fail-before",
    times: "always",
  });
  const owed = await alice.send(roomId, "Owed");
  await server.meter.settle();
  const earlier = await dump(server);
  await setData(alice, 0);
  await rollBack(server, earlier);

  const after = await alice.send(roomId, "After");
  await server.meter.settle();
  await fault.release();
  await letAlarmRing("RoomObject", roomId);
  await Promise.all([bridge.untilEvent(owed), bridge.untilEvent(after)]);
  await untilRecovered(server);
});

test("a sync that began to wait in the lost time is woken by the next message", async () => {
  const bob = await server.register("bob");
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  const earlier = await dump(server);
  await alice.send(roomId, "Lost");
  const sliding = await connect(bob, oneList());
  const waiting = sliding.until((reply) =>
    bodiesOf(reply.rooms?.[roomId]?.timeline).includes("After"),
  );
  await server.meter.untilWaiting(bob.userId);
  await rollBack(server, earlier);

  await alice.send(roomId, "After");
  await waiting;
  await untilRecovered(server);
});

test("a write that is on its way when D1 goes back is refused, and its repeat is delivered", async () => {
  const earlier = await dump(server);
  for (const n of [11, 12]) await setData(alice, n);
  await alice.sync();
  // An alarm could notice the rollback first, and the write would then land in the new epoch.
  const alarms = await server.meter.fault({
    binding: "DB",
    from: "alarm$",
    effect: "hold",
    times: "always",
  });
  const fault = await server.meter.fault({ sql: /INTO account_data/, effect: "hold" });
  const writing = alice.put(path`/user/${alice.userId}/account_data/m.test`, { n: 13 });
  await fault.untilHit();
  await rollBack(server, earlier);
  await fault.release();
  expect(await writing).toBeRefused(503, "M_UNKNOWN");
  await alarms.release();

  await setData(alice, 13);
  const { account_data } = await alice.sync({ since: alice.nextBatch });
  expect(account_data.events).toContainEqual({ type: "m.test", content: { n: 13 } });
  await untilRecovered(server);
});

test("search finds what was said after a rollback, and nothing that was lost", async () => {
  const roomId = await alice.createRoom();
  async function found(): Promise<string[]> {
    const search_categories = { room_events: { search_term: "walrus" } };
    const reply = await ok(alice.post("/search", { search_categories }));
    return bodiesOf(reply.search_categories.room_events.results.map(({ result }: Json) => result));
  }
  const earlier = await dump(server);
  await sendAll(roomId, ["Lost walrus", "Lost seal"]);
  await expect.poll(found).toEqual(["Lost walrus"]);
  await rollBack(server, earlier);

  await sendAll(roomId, ["New seal", "New walrus"]);
  await expect.poll(found).toEqual(["New walrus"]);
  await untilRecovered(server);
});

test("undoing a rollback is noticed like any other", async () => {
  const roomId = await alice.createRoom();
  const earlier = await dump(server);
  await alice.send(roomId, "Lost, then found");
  const [later, epoch] = [await dump(server), await epochOf(server)];
  await rollBack(server, earlier);
  await sendAll(roomId, numbered("Between", 3));
  await untilRecovered(server);
  await alice.sync();
  await server.meter.settle();

  await rollBack(server, later);
  await alice.send(roomId, "After");
  expect(await epochOf(server)).not.toBe(epoch);
  await expectSynced(alice, roomId, ["Lost, then found", "After"]);
  await untilRecovered(server);
});

test("forged tokens, lost replies, second instances, purges, backups and restarts are no rollbacks", async () => {
  const admin = await registerAdmin(server);
  const roomId = await alice.createRoom();
  const room = server.object("RoomObject", roomId);
  const epoch = await epochOf(server);

  const ahead = (token: string) => token.replace(/_\d+/, `_${"9".repeat(14)}`);
  await alice.sync({ since: ahead((await alice.sync()).next_batch) });
  const { pos } = await ok(alice.post(SLIDING, {}));
  const forged = await alice.post(SLIDING, {}, { query: { pos: ahead(pos) } });
  expect(forged).toBeRefused(400, "M_UNKNOWN_POS");

  for (const effect of ["fail-before", "fail-after", "land-late", "hold-reply"] as const) {
    const fault = await server.meter.fault({ sql: /INSERT INTO events/, effect });
    const sending = alice.put(path`/rooms/${roomId}/send/m.test/${effect}`, {});
    await fault.untilHit();
    await room.replace();
    await alice.send(roomId, "Meanwhile");
    await fault.release();
    // The first instance fails if it touches its storage.
    expect([200, 503]).toContain((await sending).status);
  }
  await takeBackup(server, admin.accessToken, async (step) => {
    if (step === "resume") await alice.put(path`/rooms/${roomId}/send/m.test/paused`, {});
  });
  await purge(admin, roomId);
  await server.restart();
  expect((await alice.put(path`/rooms/${roomId}/send/m.test/purged`, {})).status).toBe(400);
  await alice.send(await alice.createRoom(), "Still here");
  await server.runScheduled();
  expect(await epochOf(server)).toBe(epoch);
}, 90_000);
