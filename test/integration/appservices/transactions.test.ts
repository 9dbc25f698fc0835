import { afterEach, beforeAll, describe, expect, test } from "vitest";
import {
  type Json,
  notified,
  ok,
  path,
  slow,
  startPeer,
  type User,
  useServer,
} from "../../support/index.ts";
import { ALGORITHM, publishDevice } from "../e2ee/keys.ts";
import { launchedWith, MockBridge } from "./bridge.ts";

const br = await MockBridge.start("br");
const plain = await MockBridge.start("plain");
const server = useServer({
  federate: true,
  vars: launchedWith(
    br.file({
      receive_ephemeral: true,
      "de.sorunome.msc2409.push_ephemeral": true,
      "org.matrix.msc3202": true,
    }),
    plain.file({ url: `${plain.url}/base/` }),
  ),
});
const outbox = () => server.object("OutboxObject", "bridge br");

let alice: User;
beforeAll(async () => void (alice = await server.register("alice")));
afterEach(() => void (br.answer = plain.answer = () => undefined));

/** A room of Alice's, with one of the bridge's users in it. */
async function bridgedRoom() {
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const ghost = await br.newUser(server);
  await ghost.join(roomId);
  return { roomId, ghost };
}

const bodies = (events: Json[]) => events.flatMap(({ content }) => content.body ?? []);

describe("events", () => {
  test("a bridge hears of a room while its user is there, and of the invite before", async () => {
    const ghost = await br.newUser(server);
    const roomId = await alice.createRoom({ name: "Kitchen" });
    await alice.send(roomId, "before");
    await alice.invite(roomId, ghost);
    await alice.send(roomId, "invited");
    await ghost.join(roomId);
    await alice.send(roomId, "during");
    await alice.setState(roomId, "m.room.name", { name: "Hall" });
    await ghost.leave(roomId);
    await alice.send(roomId, "after");
    await ok(alice.post(path`/rooms/${roomId}/ban`, { user_id: ghost.userId }));

    await expect
      .poll(() => br.eventsIn(roomId).map(({ content: c }) => c.membership ?? c.body ?? c.name))
      .toEqual(["invite", "join", "during", "Hall", "leave", "ban"]);
    const [invite, , message, name] = br.eventsIn(roomId);
    expect(invite.unsigned.invite_room_state).toContainEqual({
      type: "m.room.name",
      state_key: "",
      sender: alice.userId,
      content: { name: "Kitchen" },
    });
    expect(message).toEqual({
      type: "m.room.message",
      event_id: expect.any(String),
      room_id: roomId,
      sender: alice.userId,
      origin_server_ts: expect.any(Number),
      content: { msgtype: "m.text", body: "during" },
      unsigned: { age: expect.any(Number) },
    });
    expect(name.unsigned.prev_content).toEqual({ name: "Kitchen" });
    expect(plain.eventsIn(roomId)).toEqual([]);
  });

  test("an alias is enough, and an old bridge is sent to on its old route", async () => {
    plain.answer = ({ url }) =>
      url.startsWith("/base/transactions/")
        ? undefined
        : { status: 404, body: { errcode: "M_UNRECOGNIZED" } };
    const roomId = await alice.createRoom();
    const alias = path`/directory/room/${`#_plain_a:${server.name}`}`;
    await ok(server.withToken(plain.token).put(alias, { room_id: roomId }));
    await ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing: true }));
    await plain.untilEvent(await alice.send(roomId, "Hello"));
    expect(plain.received[0]?.url).toMatch(/^\/base\/_matrix\/app\/v1\/transactions\//);
    for (const { body } of plain.received)
      expect(Object.keys(JSON.parse(body))).toEqual(["events"]);
  });

  test("it hears all of a new room's first events, however many", async () => {
    const initial_state = Array.from({ length: 150 }, (_, n) => ({ type: `m.${n}`, content: {} }));
    const roomId = await (await br.newUser(server)).createRoom({ initial_state });
    await expect.poll(() => br.eventsIn(roomId).at(-1)?.type).toBe("m.149");
    expect(br.eventsIn(roomId)[0].type).toBe("m.room.create");
  });

  test("a failed transaction is repeated to the byte, and nothing overtakes it", async () => {
    const { roomId } = await bridgedRoom();
    await br.untilEvent(await alice.send(roomId, "0"));
    br.answer = () => ({ status: 500 });
    const first = await alice.send(roomId, "1");
    const attempts = () => br.received.filter(({ body }) => body.includes(`"event_id":"${first}"`));
    await expect.poll(attempts).not.toEqual([]);

    await alice.send(roomId, "2");
    await ok(alice.put(path`/rooms/${roomId}/redact/${first}/1`, {}));
    await outbox().abort();
    const last = await alice.send(roomId, "3");
    br.answer = () => undefined;
    await ok(server.withToken(br.token).post("/_matrix/client/v1/appservice/br/ping", {}));

    await br.untilEvent(last);
    expect(bodies(br.eventsIn(roomId))).toEqual(["0", "1", "2", "3"]);
    expect(new Set(attempts().map(({ url, body }) => url + body)).size).toBe(1);
    const [{ epoch }] = await server.query("SELECT epoch FROM server");
    expect(attempts()[0]?.url).toContain(`/transactions/${epoch}-`);
  });

  test(
    "a long queue keeps every event and loses its oldest to-device messages, and goes out in transactions of bounded size",
    slow,
    async () => {
      const { roomId } = await bridgedRoom();
      await br.untilEvent(await alice.send(roomId, "First"));
      br.answer = () => ({ status: 500 });
      const stuck = await alice.send(roomId, "Stuck");
      await expect.poll(() => br.received.at(-1)?.body).toContain(stuck);
      await alice.send(roomId, "Waiting");
      await expect
        .poll(() => outbox().query("SELECT kind FROM items"))
        .toEqual([{ kind: "event" }]);
      await outbox().query(`
      WITH RECURSIVE n (place) AS (SELECT 1000 UNION ALL SELECT place + 1 FROM n WHERE place < 202999)
      INSERT INTO items (place, kind, value)
      SELECT place, iif(place % 2, 'event', 'to-device'), '$filler' FROM n`);
      await alice.send(roomId, "One more");
      const kinds = "SELECT kind, count(*) AS items, max(place) AS newest FROM items GROUP BY kind";
      await expect
        .poll(() => outbox().query(kinds))
        .toEqual([
          { kind: "event", items: 101_002, newest: 203_000 },
          { kind: "to-device", items: 100_000, newest: 202_998 },
        ]);
      await outbox().query("DELETE FROM items WHERE value = '$filler'");

      const long = Array.from({ length: 10 }, (_, n) => String(n).repeat(60_000));
      for (const text of long) await alice.send(roomId, text);
      br.answer = () => undefined;
      await ok(server.withToken(br.token).post("/_matrix/client/v1/appservice/br/ping", {}));
      await expect.poll(() => bodies(br.eventsIn(roomId)).length).toBe(14);
      expect(bodies(br.eventsIn(roomId))).toEqual([
        "First",
        "Stuck",
        "Waiting",
        "One more",
        ...long,
      ]);
      expect(Math.max(...br.received.map(({ body }) => body.length))).toBeLessThan(500_000);
    },
  );

  test("a room that fails to hand an event over, and then crashes, still does", async () => {
    const { roomId } = await bridgedRoom();
    await br.untilEvent(await alice.send(roomId, "0"));
    const fault = await server.meter.fault({ method: "handOver", effect: "fail-before" });
    const eventId = await alice.send(roomId, "1");
    await fault.untilHit();
    const room = server.object("RoomObject", roomId);
    await room.abort();
    await room.runAlarm();
    await br.untilEvent(eventId);
    expect(bodies(br.eventsIn(roomId))).toEqual(["0", "1"]);
  });

  test("after a restore it is not sent old events again", async () => {
    const { roomId } = await bridgedRoom();
    await br.untilEvent(await alice.send(roomId, "Before"));
    await server.query("UPDATE server SET epoch = 'Restored'");
    await br.untilEvent(await alice.send(roomId, "After"));
    expect(bodies(br.eventsIn(roomId))).toEqual(["Before", "After"]);
  });

  test("it hears of another server's invite and events, but has no hold on its users", async () => {
    const peer = await startPeer();
    const ghost = await br.newUser(server);
    const hosted = peer.createRoom();
    const invite = hosted.setMembership(ghost.userId, "invite", {
      sender: hosted.user,
      fields: { origin: peer.name },
    });
    const invite_room_state = [hosted.state("m.room.create")?.pdu];
    const invitation = { room_version: "12", event: invite.pdu, invite_room_state };
    await ok(peer.to(server).put(path`/v2/invite/${hosted.id}/${invite.id}`, invitation));
    const heard = await br.untilEvent(invite.id);
    expect(heard.unsigned.invite_room_state[0].type).toBe("m.room.create");

    const unbridged = await alice.createRoom({ preset: "public_chat" });
    await peer.join(server, unbridged, peer.userId("_br_lookalike"));
    await ghost.join(hosted.id);
    const message = hosted.say("Hello");
    await ok(peer.send(server, [message]));
    await br.untilEvent(message.id);
    expect(br.eventsIn(hosted.id).map(({ content: c }) => c.membership ?? c.body)).toEqual([
      "invite",
      "join",
      "Hello",
    ]);
    expect(br.eventsIn(unbridged)).toEqual([]);
  });

  test("a message wakes none of a bridge's users but those who sync", async () => {
    const { roomId, ghost } = await bridgedRoom();
    const woken = async () => {
      await server.meter.settle();
      const { log } = await server.meter.measure(() => alice.send(roomId, "Hello"));
      return notified(log);
    };
    await alice.sync();
    expect(await woken()).toEqual([alice.userId]);

    await ghost.sync();
    const syncing = ghost.sync({ since: ghost.nextBatch, timeout: 10_000 });
    await server.meter.untilWaiting(ghost.userId);
    expect(await woken()).toContain(ghost.userId);
    expect(bodies((await syncing).rooms.join[roomId].timeline.events)).toEqual(["Hello"]);
  });
});

describe("ephemeral data", () => {
  test("typing and presence reach a bridge in the room", async () => {
    const { roomId } = await bridgedRoom();
    for (const user_ids of [[alice.userId], []]) {
      const typing = user_ids.length > 0;
      await ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing, timeout: 9000 }));
      const event = { type: "m.typing", room_id: roomId, content: { user_ids } };
      await br.untilSent("ephemeral", event);
      await br.untilSent("de.sorunome.msc2409.ephemeral", event);
    }

    const stranger = await server.register("stranger");
    for (const user of [stranger, alice]) {
      const status = { presence: "online", status_msg: "Here" };
      await ok(user.put(path`/presence/${user.userId}/status`, status));
      await server.meter.settle();
    }
    const content = expect.objectContaining({ presence: "online", status_msg: "Here" });
    await br.untilSent("ephemeral", { type: "m.presence", sender: alice.userId, content });
    expect(br.all("ephemeral").map(({ sender }) => sender)).not.toContain(stranger.userId);
  });

  test("a receipt goes once, and a private one only if it is the bridge's user's", async () => {
    const { roomId, ghost } = await bridgedRoom();
    const eventId = await ghost.send(roomId, "Read me");
    const read = (user: User, type: string) =>
      ok(user.post(path`/rooms/${roomId}/receipt/${type}/${eventId}`, {}));
    const receipts = () =>
      br.all("ephemeral").filter(({ type, room_id }) => type === "m.receipt" && room_id === roomId);
    await read(alice, "m.read");
    await expect.poll(receipts).toHaveLength(1);
    await read(alice, "m.read");
    await read(alice, "m.read.private");
    await read(ghost, "m.read.private");
    await br.untilEvent(await alice.send(roomId, "Done"));
    const at = { ts: expect.any(Number) };
    expect(receipts().map(({ content }) => content)).toEqual([
      { [eventId]: { "m.read": { [alice.userId]: at } } },
      { [eventId]: { "m.read.private": { [ghost.userId]: at } } },
    ]);
  });
});

describe("encryption", () => {
  test("a bridge's device is told its key counts, and is sent each message once", async () => {
    const { roomId, ghost } = await bridgedRoom();
    const { userId } = ghost;
    await ghost.put("/devices/BOT", {});
    const upload = {
      one_time_keys: { [`${ALGORITHM}:a`]: "a", [`${ALGORITHM}:b`]: "b" },
      fallback_keys: { [`${ALGORITHM}:f`]: "f" },
    };
    await ok(br.as(server, userId, { device_id: "BOT" }).post("/keys/upload", upload));
    await ok(alice.post("/keys/claim", { one_time_keys: { [userId]: { BOT: ALGORITHM } } }));
    await br.untilSent("org.matrix.msc3202.device_one_time_keys_count", {
      [userId]: { BOT: { [ALGORITHM]: 1 } },
    });
    await br.untilSent("org.matrix.msc3202.device_unused_fallback_key_types", {
      [userId]: { BOT: [ALGORITHM] },
    });

    const messages = { [userId]: { "*": { key: 1 } }, [alice.userId]: { "*": { key: 2 } } };
    await ok(alice.put("/sendToDevice/m.room.encrypted/1", { messages }));
    await ok(alice.put("/sendToDevice/m.room.encrypted/1", { messages }));
    await br.untilEvent(await alice.send(roomId, "Done"));
    expect(br.all("de.sorunome.msc2409.to_device")).toEqual([
      {
        type: "m.room.encrypted",
        sender: alice.userId,
        content: { key: 1 },
        to_user_id: userId,
        to_device_id: "BOT",
      },
    ]);
  });

  test("it is told when the devices change of somebody who shares a room with it", async () => {
    await bridgedRoom();
    await publishDevice(alice);
    await br.untilSent("org.matrix.msc3202.device_lists", { changed: [alice.userId], left: [] });
  });
});
