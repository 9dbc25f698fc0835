import { randomUUID } from "node:crypto";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  type Json,
  ok,
  path,
  refuse,
  startPeer,
  startServer,
  type User,
  useServer,
} from "../../support/index.ts";
import { Listener } from "../../support/peer/listener.ts";
import { Follower, heard } from "../sync/follower.ts";

const NOTIFY = "/_matrix/push/v1/notify";

const server = useServer({ federate: true });

const pusherFor = (url: string, fields: object = {}, data: object = {}) => ({
  kind: "http",
  app_id: "org.example.app",
  pushkey: randomUUID(),
  app_display_name: "App",
  device_display_name: "Phone",
  lang: "en",
  data: { url, ...data },
  ...fields,
});

const pushersOf = async (user: User) => (await ok(user.get("/pushers"))).pushers;

/** A pusher as it is listed once a device has set it. */
const listed = (pusher: object, { deviceId }: User, enabled = true) => ({
  ...pusher,
  "org.matrix.msc3881.enabled": enabled,
  "org.matrix.msc3881.device_id": deviceId,
});

/** Gives a user a pusher with a gateway of its own. */
async function addPusher(user: User, data: object = {}) {
  const gateway = new Listener();
  await gateway.start();
  const pushes: Json[] = [];
  gateway.on("POST", NOTIFY, ({ body }) => {
    pushes.push(body.notification);
    return { rejected: [] };
  });
  const pusher = pusherFor(gateway.url + NOTIFY, {}, data);
  await ok(user.post("/pushers/set", pusher));
  const [row] = await server.query("SELECT * FROM pushers WHERE pushkey = ?", pusher.pushkey);
  const name = `pusher ${row.pusher_id}`;
  async function untilPush(eventId: string) {
    const find = () => pushes.find((push) => push.event_id === eventId);
    await expect.poll(find).toBeDefined();
    return find();
  }
  return { gateway, pusher, pushes, untilPush, name, outbox: server.object("OutboxObject", name) };
}

async function conversation(options: object = {}) {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const roomId = await alice.createRoom({ preset: "public_chat", ...options });
  await bob.join(roomId);
  return { alice, bob, roomId };
}

const read = (user: User, roomId: string, eventId: string, type = "m.read") =>
  ok(user.post(path`/rooms/${roomId}/receipt/${type}/${eventId}`, {}));

describe("setting pushers", () => {
  const url = `https://localhost:1${NOTIFY}`;

  test("a pusher is listed, updated in place and deleted", async () => {
    const alice = await server.register("alice");
    const pusher = pusherFor(url, { profile_tag: "tag" }, { default_payload: { aps: { n: 1 } } });
    await ok(alice.post("/pushers/set", pusher));
    expect(await pushersOf(alice)).toEqual([listed(pusher, alice)]);

    await ok(alice.post("/pushers/set", { ...pusher, lang: "cy", profile_tag: null }));
    expect(await pushersOf(alice)).toEqual([
      listed({ ...pusher, lang: "cy", profile_tag: undefined }, alice),
    ]);

    const { app_id, pushkey } = pusher;
    await ok(alice.post("/pushers/set", { kind: null, app_id, pushkey }));
    expect(await pushersOf(alice)).toEqual([]);
  });

  test("a pushkey passes to its next user unless they append", async () => {
    const [alice, bob] = [await server.register("alice"), await server.register("bob")];
    const pusher = pusherFor(url);
    await ok(alice.post("/pushers/set", pusher));
    await ok(bob.post("/pushers/set", { ...pusher, kind: null }));
    await ok(bob.post("/pushers/set", { ...pusher, append: true }));
    expect(await pushersOf(alice)).toEqual([listed(pusher, alice)]);

    await ok(bob.post("/pushers/set", pusher));
    expect([await pushersOf(alice), await pushersOf(bob)]).toEqual([[], [listed(pusher, bob)]]);
  });

  test("a bad pusher is refused, and so is one too many", async () => {
    const strict = await startServer();
    const alice = await strict.register("alice");
    const good = `https://push.example.org${NOTIFY}`;
    const set = (fields: object) => alice.post("/pushers/set", pusherFor(good, fields));
    for (const fields of [{ kind: undefined }, { lang: undefined }, { data: {} }])
      expect(await set(fields)).toBeRefused(400, "M_MISSING_PARAM");
    const urls = [
      "nonsense",
      "https://push.example.org/notify",
      `http://push.example.org${NOTIFY}`,
      `https://me:secret@push.example.org${NOTIFY}`,
      url,
    ];
    for (const fields of [
      { kind: "email" },
      { "org.matrix.msc3881.enabled": "no" },
      { pushkey: "é".repeat(257) },
      { app_id: "a".repeat(65) },
      ...urls.map((each) => ({ data: { url: each } })),
    ]) {
      expect(await set(fields)).toBeRefused(400, "M_INVALID_PARAM");
    }
    await Promise.all(Array.from({ length: 50 }, () => ok(set({}))));
    expect(await set({})).toBeRefused(400, "M_INVALID_PARAM");
    expect(await pushersOf(alice)).toHaveLength(50);
  });

  test("pushers go with their device: at logout, a password change and deactivation", async () => {
    const alice = await server.register("alice");
    const [phone, tablet] = [await alice.login(), await alice.login()];
    const own = pusherFor(url);
    await ok(alice.post("/pushers/set", own));
    for (const device of [phone, tablet]) await ok(device.post("/pushers/set", pusherFor(url)));
    await ok(phone.post("/logout", {}));
    expect(await pushersOf(alice)).toHaveLength(2);

    const identifier = { type: "m.id.user", user: alice.userId };
    const auth = { type: "m.login.password", identifier, password: alice.password };
    await ok(alice.post("/account/password", { auth, new_password: alice.password }));
    expect(await pushersOf(alice)).toEqual([listed(own, alice)]);

    await ok(alice.post("/account/deactivate", { auth }));
    expect(await server.query("SELECT * FROM pushers WHERE pushkey = ?", own.pushkey)).toEqual([]);
  });
});

describe("pushing", () => {
  test("a push describes its event, or in the short format only names it", async () => {
    const { alice, bob, roomId } = await conversation({ name: "Tea", room_alias_name: "tea" });
    const member = { membership: "join", displayname: "Alice" };
    await alice.setState(roomId, "m.room.member", member, alice.userId);
    await alice.send(roomId, "Before there was a pusher");
    const full = await addPusher(bob, { custom: [1] });
    const short = await addPusher(bob, { format: "event_id_only" });

    const content = { msgtype: "m.text", body: "Bob?", "m.mentions": { user_ids: [bob.userId] } };
    const eventId = await alice.send(roomId, content);
    await Promise.all([full.untilPush(eventId), short.untilPush(eventId)]);
    const common = { event_id: eventId, room_id: roomId, prio: "high", counts: { unread: 2 } };
    const device = { app_id: "org.example.app", pushkey_ts: expect.closeTo(Date.now() / 1000, -3) };
    expect(full.pushes).toEqual([
      {
        ...common,
        type: "m.room.message",
        sender: alice.userId,
        sender_display_name: "Alice",
        room_name: "Tea",
        room_alias: `#tea:${server.name}`,
        content,
        devices: [
          {
            ...device,
            pushkey: full.pusher.pushkey,
            data: { custom: [1] },
            tweaks: { sound: "default", highlight: true },
          },
        ],
      },
    ]);
    expect(short.pushes).toEqual([
      {
        ...common,
        devices: [{ ...device, pushkey: short.pusher.pushkey, data: { format: "event_id_only" } }],
      },
    ]);
  });

  test("another session switches a pusher off and on, and does not take it over", async () => {
    const { alice, bob: phone, roomId } = await conversation();
    const { pusher, pushes, untilPush } = await addPusher(phone);
    const desktop = await phone.login();
    const { unstable_features } = await ok(desktop.get("/_matrix/client/versions"));
    expect(unstable_features["org.matrix.msc3881"]).toBe(true);
    const before = await alice.send(roomId, "Before");
    await untilPush(before);

    await ok(desktop.post("/pushers/set", listed(pusher, phone, false)));
    expect(await pushersOf(desktop)).toEqual([listed(pusher, phone, false)]);
    await read(desktop, roomId, await alice.send(roomId, "Read while it is off"));
    await alice.send(roomId, "Unread while it is off");
    await server.meter.settle();

    await ok(desktop.post("/pushers/set", { ...pusher, "org.matrix.msc3881.enabled": true }));
    await ok(desktop.post("/logout", {}));
    const after = await alice.send(roomId, "After");
    await untilPush(after);
    expect(pushes.map(({ event_id }) => event_id)).toEqual([before, after]);

    // An app that is installed again keeps its pushkey, and sets it from a new session.
    const reinstalled = await phone.login();
    await ok(reinstalled.post("/pushers/set", listed(pusher, reinstalled, false)));
    expect(await pushersOf(phone)).toEqual([listed(pusher, reinstalled, false)]);
    await ok(phone.post("/pushers/set", pusher));
    expect(await pushersOf(phone)).toEqual([listed(pusher, phone)]);
  });

  test("push rules decide what is pushed, and how urgently", async () => {
    const { alice, bob, roomId } = await conversation();
    await (await server.register("carol")).join(roomId);
    const { pushes, untilPush } = await addPusher(bob);
    await bob.send(roomId, "My own");
    await alice.send(roomId, { msgtype: "m.notice", body: "Quiet" });
    const plain = await alice.send(roomId, "Hello");
    const encrypted = await alice.send(roomId, { ciphertext: "x" }, "m.room.encrypted");
    await untilPush(encrypted);
    expect(pushes.map(({ event_id, prio }) => [event_id, prio])).toEqual([
      [plain, "low"],
      [encrypted, "high"],
    ]);
  });

  test("the badge counts every room, and reading brings it down to an explicit zero", async () => {
    const { alice, bob, roomId } = await conversation();
    const other = await alice.createRoom({ preset: "public_chat" });
    await bob.join(other);
    const { pushes, untilPush } = await addPusher(bob);
    await untilPush(await alice.send(other, "One"));
    await untilPush(await alice.send(roomId, "Two"));
    const last = await alice.send(roomId, "Three");
    await untilPush(last);

    await read(bob, roomId, last, "m.read.private");
    await expect.poll(() => pushes).toHaveLength(4);
    await bob.send(other, "Replying is reading");
    await expect.poll(() => pushes.map(({ counts }) => counts.unread)).toEqual([1, 2, 3, 1, 0]);
    expect(pushes[4]).toEqual({ prio: "low", counts: { unread: 0 }, devices: [expect.anything()] });
  });

  test("a push that may have arrived before an eviction still has its badge cleared", async () => {
    const { alice, bob, roomId } = await conversation();
    const { gateway, pushes, outbox } = await addPusher(bob);
    const heal = gateway.on("POST", NOTIFY, () => refuse(503, "M_UNKNOWN"));
    const eventId = await alice.send(roomId, "Hello");
    await expect.poll(() => gateway.received).not.toHaveLength(0);
    await server.meter.settle();
    await outbox.evict();
    await read(bob, roomId, eventId);
    await server.meter.settle();
    heal();
    await outbox.runAlarm();
    await expect.poll(() => pushes.at(-1)?.counts).toEqual({ unread: 0 });
  });

  test("a push writes one row to its outbox, and so does clearing the badge", async () => {
    const { alice, bob, roomId } = await conversation();
    const { pushes, name } = await addPusher(bob);
    const rowsFor = async (act: () => Promise<unknown>) => {
      await server.meter.settle();
      const count = pushes.length + 1;
      const { log } = await server.meter.measure(async () => {
        await act();
        await expect.poll(() => pushes).toHaveLength(count);
      });
      const own = log.filter(({ kind, target }) => kind === "storage" && target === name);
      return own.reduce((sum, { rowsWritten }) => sum + rowsWritten, 0);
    };
    let eventId = "";
    const send = async () => (eventId = await alice.send(roomId, "Hello"));
    await rowsFor(send);
    expect([await rowsFor(send), await rowsFor(() => read(bob, roomId, eventId))]).toEqual([1, 1]);
  });

  test("one call to D1 reads what ten pushers need", async () => {
    const { alice, bob, roomId } = await conversation();
    const pushers = await Promise.all(Array.from({ length: 12 }, () => addPusher(bob)));
    const send = async () => {
      const eventId = await alice.send(roomId, "Hello");
      return Promise.all(pushers.map(({ untilPush }) => untilPush(eventId)));
    };
    await send();
    const { log, result } = await server.meter.measure(send);
    expect(result.map(({ counts }) => counts.unread)).toEqual(Array(12).fill(2));
    expect(log.filter(({ sql }) => sql?.includes("WHERE pusher_id ="))).toHaveLength(2);
  });

  test("an invite is pushed, and counts until it is answered", async () => {
    const [alice, bob] = [await server.register("alice"), await server.register("bob")];
    const { pushes } = await addPusher(bob);
    const roomId = await alice.createRoom({ name: "Tea", invite: [bob.userId] });
    await alice.send(roomId, "Not for an invitee");
    await expect.poll(() => pushes).toHaveLength(1);
    await bob.leave(roomId);
    await expect.poll(() => pushes).toHaveLength(2);
    expect(pushes).toMatchObject([
      { room_name: "Tea", membership: "invite", user_is_target: true, counts: { unread: 1 } },
      { counts: { unread: 0 } },
    ]);
  });

  test("an invite from another server is pushed and listed", async () => {
    const [peer, bob] = [await startPeer(), await server.register("bob")];
    const { untilPush } = await addPusher(bob);
    const room = peer.createRoom({
      version: "10",
      state: [{ type: "m.room.name", content: { name: "Away" } }],
    });
    const invite = room.setMembership(bob.userId, "invite", {
      sender: room.user,
      fields: { origin: peer.name },
    });
    await ok(
      peer.to(server).put(path`/v2/invite/${room.id}/${invite.id}`, {
        room_version: "10",
        event: invite.pdu,
        invite_room_state: ["m.room.create", "m.room.name"].map((type) => room.state(type)!.pdu),
      }),
    );
    expect(await untilPush(invite.id)).toMatchObject({
      room_name: "Away",
      sender: room.user,
      prio: "high",
      counts: { unread: 1 },
    });
    expect((await ok(bob.get("/notifications"))).notifications).toMatchObject([
      { room_id: room.id, event: { event_id: invite.id }, read: false },
    ]);
  });

  test("a failing gateway is retried, less what has been read or redacted, and delays no other", async () => {
    const { alice, bob, roomId } = await conversation();
    const [failing, sound] = [await addPusher(bob), await addPusher(bob)];
    const mend = failing.gateway.on("POST", NOTIFY, () => refuse(502, "M_UNKNOWN"));
    const seen = await alice.send(roomId, "Seen");
    await expect.poll(() => failing.gateway.received).not.toHaveLength(0);
    const regretted = await alice.send(roomId, "Regretted");
    const kept = [await alice.send(roomId, "One"), await alice.send(roomId, "Two")];
    await read(bob, roomId, seen);
    await ok(alice.put(path`/rooms/${roomId}/redact/${regretted}/1`, {}));
    await sound.untilPush(kept[1]!);

    mend();
    await ok(bob.post("/pushers/set", failing.pusher));
    await failing.untilPush(kept[1]!);
    expect(failing.pushes.flatMap((push) => push.event_id ?? [])).toEqual(kept);
  });

  test("a push that is refused does not block the next, and a rejected key is removed", async () => {
    const { alice, bob, roomId } = await conversation();
    const { gateway, pusher, untilPush } = await addPusher(bob);
    gateway.on("POST", NOTIFY, ({ body }) => {
      const text = body.notification.content?.body;
      if (text === "Too big") return refuse(413, "M_TOO_LARGE");
      return text === "Last" ? { rejected: [pusher.pushkey] } : undefined;
    });
    await alice.send(roomId, "Too big");
    await untilPush(await alice.send(roomId, "Fine"));
    await alice.send(roomId, "Last");
    await expect.poll(() => pushersOf(bob)).toEqual([]);
  });

  test("a push outlives a crash of its room", async () => {
    const { alice, bob, roomId } = await conversation();
    const { name, pushes, untilPush } = await addPusher(bob);
    const first = await alice.send(roomId, "Pushed once");
    await untilPush(first);
    const fault = await server.meter.fault({
      method: "handOver",
      target: name,
      effect: "fail-before",
    });
    const room = server.object("RoomObject", roomId);
    const second = await alice.send(roomId, "Interrupted");
    await fault.untilHit();
    await room.abort();
    await room.runAlarm();
    await untilPush(second);
    expect(pushes.map((push) => push.event_id)).toEqual([first, second]);
  });

  test("a room with no pusher and no other server makes no call for either", async () => {
    const { alice, roomId } = await conversation();
    await addPusher(await server.register("stranger"));
    await alice.send(roomId, "Warm");
    const { log } = await server.meter.measure(() => alice.send(roomId, "Measured"));
    expect(log.filter(({ binding }) => binding === "DB").map(({ sql }) => sql)).not.toContainEqual(
      expect.stringMatching(/pushers|AS senderKey|AS turnedAway/),
    );
    expect(log.filter(({ method }) => method === "handOver")).toEqual([]);
  });
});

describe("a push that is tried before it is stored", () => {
  /** Makes the gateway take pushes without answering, until the result is called. */
  function stall(gateway: Listener) {
    const { promise, resolve } = Promise.withResolvers<undefined>();
    const end = gateway.on("POST", NOTIFY, () => promise.then(() => ({ rejected: [] })));
    onTestFinished(() => resolve(undefined));
    return Object.assign(() => (end(), resolve(undefined)), { forLaterPushes: end });
  }

  async function letRoomRetry(roomId: string) {
    await server.meter.settle();
    await server.object("RoomObject", roomId).runAlarm();
  }

  const eventsAt = (gateway: Listener) =>
    gateway.received.flatMap(({ body }) => body.notification.event_id ?? []);

  test("a slow gateway keeps its order, and holds up neither syncs nor other pushers", async () => {
    const { alice, bob, roomId } = await conversation();
    const [slow, sound] = [await addPusher(bob), await addPusher(bob)];
    const answer = stall(slow.gateway);
    const ids = [await alice.send(roomId, "One")];
    await expect.poll(() => eventsAt(slow.gateway)).toEqual(ids);

    const { next_batch: since } = await ok(bob.get("/sync"));
    const waiting = ok(bob.get(`/sync?since=${since}&timeout=30000`));
    await server.meter.untilWaiting(bob.userId);
    ids.push(await alice.send(roomId, "Two"));
    expect((await waiting).rooms.join[roomId].timeline.events).toMatchObject([
      { event_id: ids[1] },
    ]);
    ids.push(await alice.send(roomId, "Three"));
    await expect.poll(() => eventsAt(sound.gateway)).toEqual(ids);
    expect(eventsAt(slow.gateway)).toEqual([ids[0]]);

    answer();
    await expect.poll(() => eventsAt(slow.gateway)).toEqual(ids);
  });

  test("it is not repeated when its room never hears that it went", async () => {
    const { alice, bob, roomId } = await conversation();
    const { gateway, name, outbox, untilPush } = await addPusher(bob);
    await server.meter.fault({ method: "handOver", target: name, effect: "fail-after" });
    const first = await alice.send(roomId, "One");
    await untilPush(first);
    await server.meter.settle();
    await outbox.evict();
    await server.object("RoomObject", roomId).runAlarm();
    const second = await alice.send(roomId, "Two");
    await untilPush(second);
    expect(eventsAt(gateway)).toEqual([first, second]);
  });

  test("it is not repeated after pushes from many other rooms", async () => {
    const { alice, bob, roomId } = await conversation();
    const { gateway, name, outbox, untilPush } = await addPusher(bob);
    const lost = { method: "handOver", target: name, effect: "fail-after" } as const;
    await server.meter.fault(lost);
    const room = server.object("RoomObject", roomId);
    const first = await alice.send(roomId, "One");
    await untilPush(first);
    // The room's retry is held up in its alarm, which starts with a read once it has crashed.
    await server.meter.settle();
    const retry = await server.meter.fault({
      sql: /UPDATE rooms SET revision = \S+ NULL\) WHERE/,
      effect: "hold",
    });
    await room.abort();
    const ringing = room.runAlarm();
    await retry.untilHit();
    await Promise.all(Array.from({ length: 51 }, () => alice.createRoom({ invite: [bob.userId] })));
    await expect.poll(() => eventsAt(gateway)).toHaveLength(52);
    await outbox.abort();
    await retry.release();
    await ringing;
    await untilPush(await alice.send(roomId, "Two"));
    expect(eventsAt(gateway).filter((id) => id === first)).toEqual([first]);
  });

  test("it outlives a crash of its outbox", async () => {
    const { alice, bob, roomId } = await conversation();
    const { gateway, outbox, untilPush } = await addPusher(bob);
    const answer = stall(gateway);
    const eventId = await alice.send(roomId, "Hello");
    await expect.poll(() => gateway.received).toHaveLength(1);
    answer.forLaterPushes();
    await outbox.abort();
    answer();
    await letRoomRetry(roomId);
    await untilPush(eventId);
  });

  test("its badge is cleared even though a crash left no trace of it", async () => {
    const { alice, bob, roomId } = await conversation();
    const { gateway, outbox, pushes, name } = await addPusher(bob);
    const answer = stall(gateway);
    const eventId = await alice.send(roomId, "Hello");
    await expect.poll(() => gateway.received).toHaveLength(1);
    answer.forLaterPushes();
    const retry = await server.meter.fault({ method: "handOver", target: name, effect: "hold" });
    await read(bob, roomId, eventId);
    await outbox.abort();
    answer();
    await retry.release();
    await letRoomRetry(roomId);
    await expect.poll(() => pushes.at(-1)?.counts).toEqual({ unread: 0 });
  });

  test("a count that another room has overtaken does not lower the badge", async () => {
    const { alice, bob, roomId } = await conversation();
    const other = await alice.createRoom({ preset: "public_chat" });
    await bob.join(other);
    const { name, pushes, untilPush } = await addPusher(bob);
    const fault = await server.meter.fault({ method: "handOver", target: name, effect: "hold" });
    const first = await alice.send(roomId, "One");
    await fault.untilHit();
    await untilPush(await alice.send(other, "Two"));
    await fault.release();
    await untilPush(first);
    expect(pushes.map(({ counts }) => counts.unread)).toEqual([2, 2]);
  });
});

test("a new pusher is pushed to, and makes nobody's sync read D1", async () => {
  const { alice, bob, roomId } = await conversation();
  const carol = await server.register("carol");
  // A room sends news only if it knew of a lease before the commit.
  await carol.sync({ set_presence: "offline" });
  await carol.join(roomId);
  await server.untilWoken();
  const follower = await Follower.start(server, carol, { set_presence: "offline" });
  const sayAfterNewPusher = async (body: string) => {
    const { untilPush } = await addPusher(bob);
    await untilPush(await alice.send(roomId, body));
  };

  const waiting = await follower.during(() => sayAfterNewPusher("During a poll"));
  expect([heard(waiting, roomId), waiting.meter.d1Calls]).toEqual([["During a poll"], 0]);
  await sayAfterNewPusher("Between polls");
  const next = await follower.next();
  expect([heard(next, roomId), next.meter.d1Calls]).toEqual([["Between polls"], 0]);
});
