// @module-tag slow
// Some routes start on the caller who had a token last, and let D1 confirm that on the way.
import { randomUUID } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { RATES } from "../../../src/platform/limits/requests.ts";
import { encryption, roomList, SLIDING } from "../../peers/element-x.ts";
import { ok, path, type Reply, startPeer, type User, useServer } from "../../support/index.ts";
import { bodiesOf, pageAll, publicRoom, putMessage } from "../rooms/requests.ts";

const server = useServer({ federate: true });
let host: User;
let roomId: string;

beforeAll(async () => {
  host = await server.register("host");
  roomId = await publicRoom(host);
});

async function member(room = roomId): Promise<User> {
  const user = await server.register("member");
  await user.join(room);
  return user;
}

const mark = (user: User, column: string, value = 1) =>
  server.query(`UPDATE users SET ${column} = ? WHERE user_id = ?`, value, user.userId);

const expire = (user: User, at: number | null = 1) =>
  server.query(
    `UPDATE access_tokens SET expires_at = ?
     WHERE device_key = (SELECT device_key FROM devices WHERE device_id = ?)`,
    at,
    user.deviceId,
  );

const ENDINGS = {
  revoked: { end: (user: User) => ok(user.post("/logout", {})), errcode: "M_UNKNOWN_TOKEN" },
  expired: { end: expire, errcode: "M_UNKNOWN_TOKEN" },
  locked: { end: (user: User) => mark(user, "locked"), errcode: "M_USER_LOCKED" },
};

const slide = (user: User, body: object, query: object = {}) =>
  user.post(SLIDING, body, { query: { set_presence: "offline", ...query } });

/** Each succeeds once, and returns the request that is then to be refused. */
const ROUTES: Record<string, (user: User) => Promise<() => Promise<Reply>>> = {
  async "a send"(user) {
    await user.send(roomId, "Before");
    return () => putMessage(user, roomId, "After");
  },
  async "a repeated send"(user) {
    const again = () => putMessage(user, roomId, "Once", "repeated");
    await ok(again());
    return again;
  },
  async "a redaction"(user) {
    const redacts = await user.send(roomId, "Before");
    return () => user.put(path`/rooms/${roomId}/send/m.room.redaction/r`, { redacts });
  },
  async "a send that is no JSON"(user) {
    await user.send(roomId, "Before");
    return () => user.put(path`/rooms/${roomId}/send/m.room.message/r`, undefined, { raw: "{" });
  },
  async "a state event"(user) {
    const room = await user.createRoom();
    return () => user.put(path`/rooms/${room}/state/m.room.topic`, { topic: "After" });
  },
  async "an invite that is sent as state"(user) {
    const room = await user.createRoom();
    return () =>
      user.put(path`/rooms/${room}/state/m.room.member/${host.userId}`, { membership: "invite" });
  },
  async "a redaction by its own route"(user) {
    const eventId = await user.send(roomId, "Before");
    return () => user.put(path`/rooms/${roomId}/redact/${eventId}/r`, {});
  },
  async "a receipt"(user) {
    const eventId = await host.send(roomId, "Unread");
    return () => user.post(path`/rooms/${roomId}/receipt/m.read/${eventId}`, {});
  },
  async "a fully read marker"(user) {
    const eventId = await host.send(roomId, "Unread");
    return () => user.post(path`/rooms/${roomId}/read_markers`, { "m.fully_read": eventId });
  },
  async "a page of history"(user) {
    await user.messages(roomId);
    return () => user.get(path`/rooms/${roomId}/messages`, { dir: "b" });
  },
  async "a first sliding sync"(user) {
    await ok(slide(user, roomList()));
    return () => slide(user, roomList(), { set_presence: "online" });
  },
  async "a sliding sync that would wait"(user) {
    const { pos } = await ok(slide(user, roomList()));
    return () => slide(user, roomList(), { pos, timeout: 60_000, set_presence: "online" });
  },
};

const LISTENING = ["NOTIFIERS.fetch", "USER_SYNCS.readDevice", "USER_SYNCS.findConnection"];

/**
 * Makes a request, and fails if it wrote to D1 or called anything but D1 and the room's queue. A
 * sync that continues `listens` to its notifier first, since a handoff may confirm its caller.
 */
async function withoutEffect(request: () => Promise<Reply>, listens = false): Promise<Reply> {
  const { result, log } = await server.meter.measure(request);
  const allowed = ["ROOMS.write", ...(listens ? LISTENING : [])];
  const effects = log.filter(({ kind, binding, method, rowsWritten }) =>
    kind === "d1"
      ? rowsWritten > 0
      : kind !== "storage" && !allowed.includes(`${binding}.${method}`),
  );
  expect(effects).toEqual([]);
  // Refusing a caller who was not recalled takes one call.
  expect(result.meter.calls).toBeGreaterThan(1);
  return result;
}

describe.for(Object.entries(ENDINGS))("a caller who has just been %s", ([, { end, errcode }]) => {
  test.for(Object.entries(ROUTES))("is refused %s, with no effect", async ([name, prepare]) => {
    const user = await member();
    const request = await prepare(user);
    await end(user);
    const listens = name === "a sliding sync that would wait";
    expect(await withoutEffect(request, listens)).toBeRefused(401, errcode);
  });
});

test("a state event whose commit's reply is lost is not sent again", async () => {
  const user = await member();
  const room = await user.createRoom();
  server.tolerate(/^50\d from PUT/);
  await server.meter.fault({ binding: "ROOMS", method: "write", effect: "fail-after" });
  const reply = await user.put(path`/rooms/${room}/state/m.room.topic`, { topic: "Once" });
  expect(reply.status).toBeGreaterThanOrEqual(500);
  expect((await reply.meter.log()).filter(({ method }) => method === "write")).toHaveLength(1);
});

test("a suspension stops the next send, and its end lets the next one through", async () => {
  const user = await member();
  await mark(user, "suspended");
  const send = () => putMessage(user, roomId, "Hello");
  expect(await withoutEffect(send)).toBeRefused(403, "M_USER_SUSPENDED");
  await mark(user, "suspended", 0);
  await ok(send());
});

test("a send in the same commit as a revoked one is kept", async () => {
  const room = await publicRoom(host);
  const [kept, revoked] = [await member(room), await member(room)];
  await ENDINGS.revoked.end(revoked);
  const fault = await server.meter.fault({ sql: /INSERT INTO events/, effect: "hold" });
  const first = host.send(room, "First");
  await fault.untilHit();
  const replies = Promise.all([
    putMessage(revoked, room, "Revoked"),
    ok(putMessage(kept, room, "Kept")),
  ]);
  await expect.poll(async () => (await server.object("RoomObject", room).status()).pending).toBe(3);
  await fault.release();
  await first;
  expect((await replies)[0]).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(bodiesOf(await pageAll(host, room))).toEqual(["Kept", "First"]);
});

test.for([false, true])("an expired token acknowledges nothing (resuming: %s)", async (resumes) => {
  const user = await member();
  const messages = { [user.userId]: { [user.deviceId]: { secret: 1 } } };
  await ok(host.put(path`/sendToDevice/m.test/${randomUUID()}`, { messages }));
  const { pos, extensions } = await ok(slide(user, encryption()));
  await expire(user);
  const acknowledge = () =>
    slide(user, encryption(extensions.to_device.next_batch), resumes ? { pos } : {});
  expect(await withoutEffect(acknowledge, resumes)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await expire(user, null);
  expect((await ok(slide(user, encryption()))).extensions.to_device.events).toHaveLength(1);
});

test("no other server is asked for a revoked caller's history, or to approve their send", async () => {
  const peer = await startPeer();
  const hosted = peer.createRoom({ powerLevels: { state_default: 0 } });
  for (let said = 0; said < 3; said++) hosted.say("Before the join");
  const policy = { via: peer.name, public_keys: { ed25519: peer.key.publicKey } };
  const [reader, sender] = [await server.register(), await server.register()];
  await ok(reader.post(path`/join/${hosted.id}`, {}, { query: { via: peer.name } }));
  await sender.join(hosted.id);
  await peer.untilEvent(await sender.setState(hosted.id, "m.room.policy", policy));
  const read = () => reader.get(path`/rooms/${hosted.id}/messages`, { dir: "b", limit: 50 });
  const send = () => putMessage(sender, hosted.id, "Hello");
  const asked = () => peer.received.filter(({ uri }) => /backfill|policy/.test(uri)).length;

  for (const [user, request] of [
    [reader, read],
    [sender, send],
  ] as const) {
    await expire(user);
    expect(await withoutEffect(request)).toBeRefused(401, "M_UNKNOWN_TOKEN");
    const before = asked();
    await expire(user, null);
    await request();
    expect(asked()).toBeGreaterThan(before);
  }
});

test("a token that no longer works spends none of its owner's allowance", async () => {
  await server.restart({ vars: { RATE_LIMITS: "on" } });
  const user = await member();
  // These come faster than the allowance refills.
  const turns = 15;
  for (let turn = 0; turn < turns; turn++) {
    await ok(user.get("/account/whoami"));
    await mark(user, "locked");
    expect(await putMessage(user, roomId, "Locked")).toBeRefused(401, "M_USER_LOCKED");
    await mark(user, "locked", 0);
  }
  const sends = Array.from({ length: RATES.roomEvent.burst - 1 }, () => user.send(roomId, "Free"));
  await Promise.all(sends);
});
