import { describe, expect, test } from "vitest";
import { locatorOfId } from "../../../src/store/segments/format.ts";
import { TINY_TARGET } from "../../support/history.ts";
import {
  type Json,
  ok,
  path,
  type Peer,
  type PeerEvent,
  refuse,
  startPeer,
  useServer,
} from "../../support/index.ts";
import { launchedWith, MockBridge } from "../appservices/bridge.ts";
import { meet } from "../federation/edus/meeting.ts";
import { bodiesOf, idsOf, numbered, scrollBack, useScenes } from "../federation/rooms/scene.ts";
import { redact, relatesTo, text } from "../receipts/reading.ts";
import { moveOut, segmentOf } from "./objects.ts";

const bridge = await MockBridge.start("br");
const server = useServer({
  federate: true,
  vars: { ...TINY_TARGET, ...launchedWith(bridge.file()) },
});
const { host, joined } = useScenes(server);

/** An event whose notification is still counted would keep its row, so those go first. */
async function moveWhole(...ids: string[]) {
  await server.query("DELETE FROM notifications");
  await moveOut(server, ...ids);
}

const move = (...events: PeerEvent[]) => moveWhole(...idsOf(events));
const emptied = ({ pdu }: PeerEvent) => ({ ...pdu, content: {} });
const redactionOf = ({ id }: PeerEvent) => ({ type: "m.room.redaction", content: { redacts: id } });

/** A joined room in which the message "Old" has moved, and "Latest" has not. */
async function withOld(options: { version?: string } = {}) {
  const scene = await joined(options);
  const [old, latest] = [scene.room.say("Old"), scene.room.say("Latest")];
  await scene.push(old, latest);
  await move(old);
  const bodies = async () => bodiesOf(await scrollBack(scene.alice, scene.room.id));
  return { ...scene, old, latest, bodies };
}

/** What every endpoint that serves a room says of an event, without the time of the reply. */
async function readAll(peer: Peer, roomId: string, eventId: string, limit = 100) {
  const client = peer.to(server);
  const replies = await Promise.all([
    client.get(path`/v1/event/${eventId}`),
    client.get(path`/v1/event_auth/${roomId}/${eventId}`),
    client.get(path`/v1/state/${roomId}`, { event_id: eventId }),
    client.get(path`/v1/state_ids/${roomId}`, { event_id: eventId }),
    client.get(path`/v1/backfill/${roomId}`, { v: eventId, limit }),
    client.post(path`/v1/get_missing_events/${roomId}`, { latest_events: [eventId], limit }),
  ]);
  return replies.map(({ status, body }) => ({ ...body, status, origin_server_ts: undefined }));
}

describe("serving", () => {
  test.each(["1", "12"])("another server gets the same replies, in version %s", async (version) => {
    const [alice, carol] = [await server.register("alice"), await server.register("carol")];
    const roomId = await alice.createRoom({ preset: "public_chat", room_version: version });
    await carol.join(roomId);
    const open = await alice.send(roomId, "Open");
    const erased = await carol.send(roomId, "Erased");
    await alice.setState(roomId, "m.room.history_visibility", { history_visibility: "joined" });
    const hidden = await alice.send(roomId, "Hidden");
    const peer = await startPeer();
    const room = await peer.join(server, roomId);
    const fork = room.tips;
    const reply = await alice.send(roomId, text("Reply", relatesTo("m.thread", open)));
    await peer.untilEvent(reply);
    const aside = room.say("Aside", { prev: fork });
    const rejected = room.build({ sender: peer.userId("stranger"), content: { body: "No" } });
    await ok(peer.send(server, [aside, rejected, room.say("Past", { prev: [rejected] })]));
    await alice.setState(roomId, "m.room.topic", { topic: "Between" });
    const regretted = await alice.send(roomId, "Regretted");
    await redact(alice, roomId, regretted);
    await server.query("UPDATE users SET erased_position = 1 WHERE user_id = ?", carol.userId);
    const latest = await alice.send(roomId, "Latest");
    const ids = [open, erased, hidden, reply, aside.id, rejected.id, regretted];
    const { origin_server_ts: ts } = aside.pdu;
    const read = () =>
      Promise.all([
        ...[...ids, latest].map((id) => readAll(peer, roomId, id)),
        readAll(peer, roomId, latest, 5),
        ok(peer.to(server).get(path`/v1/timestamp_to_event/${roomId}`, { ts, dir: "f" })),
      ]);

    const before = await read();
    await moveWhole(...ids);
    const after = await read();
    expect(after).toEqual(before);
    const backfilled = bodiesOf((after[ids.length] as Json)[4].pdus);
    expect(backfilled.toSorted()).toEqual(["Aside", "Latest", "No", "Open", "Past", "Reply"]);
  });

  test("an event that moves while a page is being read is still in it", async () => {
    const { alice, peer, roomId } = await meet(server);
    const [one, two] = [await alice.send(roomId, "One"), await alice.send(roomId, "Two")];
    const fault = await server.meter.fault({ sql: /AS restriction/, effect: "hold" });
    const page = ok(peer.to(server).get(path`/v1/backfill/${roomId}`, { v: two, limit: 2 }));
    await fault.untilHit();
    await moveWhole(one);
    await fault.release();
    expect(bodiesOf((await page).pdus)).toEqual(["Two", "One"]);
  });

  test("a missing segment is an error for the room's servers, and no event to others", async () => {
    const { peer, room, old, latest } = await withOld();
    await (await segmentOf(server, old.id)).remove();
    server.tolerate(/^502 from/);
    for (const reply of await readAll(peer, room.id, old.id))
      expect(reply).toMatchObject({ status: 502, error: expect.stringMatching(/is missing/) });
    const [, , , , page] = await readAll(peer, room.id, latest.id);
    expect(bodiesOf(page.pdus)).toEqual(["Latest"]);
    const stranger = await startPeer();
    expect(await readAll(stranger, room.id, old.id)).toEqual(
      await readAll(stranger, room.id, "$none"),
    );
  });
});

describe("a replayed event is not taken as new", () => {
  test.each(["1", "12"])("in a transaction, in version %s", async (version) => {
    const { push, old, latest, watch, bodies, extremities } = await withOld({ version });
    const news = await watch();
    expect(await push(old)).toEqual({ [old.id]: {} });
    expect([await news(), await extremities()]).toEqual([{}, [latest.id]]);
    expect(await bodies()).toEqual(["Old", "Latest"]);
  });

  test("among missing events, or in backfill", async () => {
    const { peer, room, push, old, bodies } = await withOld();
    room.say("Missed");
    const opener = room.say("Opener");
    peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [old.pdu, opener.pdu] }));
    await push(room.say("After"));
    expect(await bodies()).toEqual(["Old", "Latest", "Missed", "Opener", "After"]);
    expect(await server.query("SELECT 1 FROM events WHERE event_id = ?", old.id)).toEqual([]);
  });

  test("in a join's reply", async () => {
    const { alice, peer, room, old, join, bodies } = await withOld();
    await alice.leave(room.id);
    await expect
      .poll(() => room.state("m.room.member", alice.userId)?.pdu.content.membership)
      .toBe("leave");
    const authChain = room.authChain.bind(room);
    room.authChain = (events) => [...authChain(events), old];
    await join();
    expect(peer.requestsTo("/v2/send_join/:roomId/:eventId")).toHaveLength(2);
    expect(await bodies()).toEqual(["Old", "Latest"]);
    expect(await server.query("SELECT 1 FROM events WHERE event_id = ?", old.id)).toEqual([]);
  });

  test("nor is its ID free for another room, in version 1", async () => {
    const { alice, peer, old, push } = await withOld({ version: "1" });
    const other = peer.createRoom({ version: "1" });
    await ok(alice.post(path`/join/${other.id}`, {}, { query: { via: peer.name } }));
    const twin = other.forge({ content: { body: "Twin" }, fields: { event_id: old.id } });
    expect((await push(twin))[old.id].error).toMatch(/in use in another room/);
  });
});

test("an event whose short hash is that of a moved one is new", async () => {
  const { peer, room, push, old, bodies } = await withOld();
  const twin = room.say("Twin");
  const { key } = await segmentOf(server, old.id);
  await server.query("INSERT INTO segment_locators VALUES (?, ?)", locatorOfId(twin.id), key);
  const fetch = () => peer.to(server).get(path`/v1/event/${twin.id}`);
  expect(await fetch()).toBeRefused(404, "M_NOT_FOUND");
  await push(twin, room.say("Last"));
  await move(twin);
  await push(twin);
  expect(bodiesOf((await ok(fetch())).pdus)).toEqual(["Twin"]);
  expect(await bodies()).toEqual(["Old", "Latest", "Twin", "Last"]);
});

test("a late event follows a moved parent, and is checked by the state there", async () => {
  const { peer, room, push, member, outcomeOf } = await joined();
  const early = room.say("Early");
  await push(early);
  const bob = await member("bob");
  const [later, latest] = [room.say("Later"), room.say("Latest")];
  await push(later, latest);
  await move(early, later);
  const auth = latest.pdu.auth_events.slice(0, 1).concat(room.state("m.room.member", bob)!.id);
  const [tooSoon, inTime] = [early, later].map((parent) =>
    room.build({ sender: bob, content: { body: "Late" }, prev: [parent], auth }),
  );
  const asked = peer.received.length;
  await push(tooSoon, inTime);
  expect([await outcomeOf(tooSoon), await outcomeOf(inTime)]).toEqual(["rejected", "accepted"]);
  expect(peer.received.slice(asked).filter(({ method }) => method !== "PUT")).toEqual([]);
});

test("backfill fills gaps before and inside moved history, and they move in turn", async () => {
  const { alice, peer, room, push, join } = await host();
  const first = numbered("First", 3).map((body) => room.say(body));
  await join();
  const before = room.say("Before");
  await push(before);
  const missed = numbered("Missed", 3).map((body) => room.say(body));
  const [opener, after, latest] = ["Opener", "After", "Latest"].map((body) => room.say(body));
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [opener.pdu] }));
  await push(after, latest);
  // A local event cites every forward extremity, after which they can move.
  await alice.send(room.id, {}, "org.example.note");
  await move(before, opener, after);
  const all = bodiesOf([...first, before, ...missed, opener, after, latest].map(({ pdu }) => pdu));
  expect(bodiesOf(await scrollBack(alice, room.id, 4))).toEqual(all);
  await move(...first, ...missed);
  expect(bodiesOf(await scrollBack(alice, room.id, 4))).toEqual(all);
  const [, , , , page] = await readAll(peer, room.id, latest.id);
  expect(bodiesOf(page.pdus)).toEqual(all.toReversed());
});

describe("a moved event changes as any other does", () => {
  test("by a redaction, which a replay does not undo", async () => {
    const { peer, room, push, read, old } = await withOld();
    const redaction = room.add(redactionOf(old));
    await push(redaction, old);
    const shown = async () => [
      (await ok(read(old))).unsigned.redacted_because.event_id,
      (await ok(peer.to(server).get(path`/v1/event/${old.id}`))).pdus[0].content,
    ];
    expect(await shown()).toEqual([redaction.id, {}]);
    await move(old);
    await push(old);
    expect(await shown()).toEqual([redaction.id, {}]);
    expect((await segmentOf(server, old.id)).text).not.toContain("Old");
  });

  test("by a redaction that waited for it, among moved events", async () => {
    const { room, push, read, old } = await withOld();
    const late = room.build({ content: { body: "Late" }, prev: [old] });
    const next = [room.add(redactionOf(late)), room.say("Next"), room.say("Last")];
    await push(...next);
    await move(next[1]);
    await push(late);
    expect((await ok(read(late))).content).toEqual({});
  });

  test("by a whole copy, if it came redacted", async () => {
    const { room, push, read } = await joined();
    const message = room.say("Whole");
    await push(emptied(message), room.say("Latest"));
    await move(message);
    await push(message);
    expect((await ok(read(message))).content.body).toBe("Whole");
    await move(message);
    expect((await ok(read(message))).content.body).toBe("Whole");
  });

  test("by a reply, which makes it a thread's root", async () => {
    const { alice, room, push, old } = await withOld();
    const reply = room.add({ content: text("Reply", relatesTo("m.thread", old.id)) });
    await push(reply, room.say("Last"));
    await move(old, reply);
    const { chunk } = await ok(alice.get(path`/_matrix/client/v1/rooms/${room.id}/threads`));
    expect(idsOf(chunk)).toEqual([old.id]);
  });
});

test("an ordinary PDU reads nothing more in a room with moved history", async () => {
  const [{ room, peer }, plain] = [await withOld(), await joined()];
  async function callsFor(scene: Pick<typeof plain, "room" | "peer">) {
    await scene.peer.send(server, [scene.room.say("Warm")]);
    await server.meter.settle();
    const { meter } = await scene.peer.send(server, [scene.room.say("Counted")]);
    return meter.sequence;
  }
  expect(await callsFor({ room, peer })).toBe(await callsFor(plain));
});

describe("a segment that cannot be read", () => {
  test("costs only the PDUs that need it, and is no ground for taking them as new", async () => {
    const { alice, room, push, old, watch } = await withOld();
    const segment = await segmentOf(server, old.id);
    const news = await watch();
    await segment.damage();
    const reply = room.add({ content: text("Reply", relatesTo("m.thread", old.id)) });
    const redaction = room.add(redactionOf(old));
    const next = room.say("Next");
    const results = await push(old, reply, redaction, next);
    const error = expect.stringMatching(/is damaged/);
    expect(idsOf([old, reply, redaction, next]).map((id) => results[id])).toEqual([
      { error },
      {},
      { error },
      {},
    ]);
    await alice.send(room.id, "Local");
    expect(bodiesOf((await news()).join[room.id].timeline.events)).toEqual(["Next", "Local"]);
    expect(bodiesOf((await alice.messages(room.id, { limit: 2 })).chunk)).toEqual([
      "Local",
      "Next",
    ]);

    await segment.mend();
    const history = await scrollBack(alice, room.id);
    expect(bodiesOf(history)).toEqual(["Latest", "Reply", "Next", "Local"]);
  });

  test("for the moment fails the transaction, so that it is sent again", async () => {
    const { peer, room, read, old } = await withOld();
    const redaction = room.add(redactionOf(old));
    await server.meter.fault({ binding: "MEDIA", method: "get", effect: "fail-before" });
    expect((await peer.send(server, [redaction], [], "again")).status).toBe(503);
    await ok(peer.send(server, [redaction], [], "again"));
    expect((await ok(read(old))).content).toEqual({});
  });
});

describe("a queue delivers the events that moved while it waited, except lost ones", () => {
  /** Sends "Lost", "Kept" and "Latest". The first two move, and the first's segment is removed. */
  async function sendAndMove(send: (room: 0 | 1, body: string) => Promise<string>) {
    const [lost, kept] = [await send(0, "Lost"), await send(1, "Kept")];
    await send(0, "Latest");
    await send(1, "Latest");
    await server.meter.settle();
    await moveOut(server, lost, kept);
    await (await segmentOf(server, lost)).remove();
  }
  const DELIVERED = ["Kept", "Latest", "Latest"];

  test("to a server", async () => {
    const { alice, peer, roomId } = await meet(server);
    const rooms = [roomId, await alice.createRoom({ preset: "public_chat" })];
    await peer.join(server, rooms[1]);
    const undo = peer.on("PUT", "/v1/send/:txnId", () => refuse(503, "M_UNKNOWN"));
    await sendAndMove((room, body) => alice.send(rooms[room], body));
    const refused = peer.requestsTo("/v1/send/:txnId").length;
    undo();
    await server.object("OutboxObject", peer.name).runAlarm();
    const sent = () => peer.requestsTo("/v1/send/:txnId").slice(refused);
    await expect
      .poll(() => bodiesOf(sent().flatMap(({ body }) => body.pdus)).toSorted())
      .toEqual(DELIVERED);
  });

  test("to an application service", async () => {
    bridge.answer = () => ({ status: 503 });
    const user = await bridge.newUser(server);
    const { log, result: first } = await server.meter.measure(() => user.createRoom());
    const rooms = [first, await user.createRoom()];
    await sendAndMove((room, body) => user.send(rooms[room], body));
    bridge.answer = () => undefined;
    const { target } = log.find(({ method }) => method === "handOver")!;
    await server.object("OutboxObject", target!).runAlarm();
    await expect.poll(() => bodiesOf(bridge.all("events")).toSorted()).toEqual(DELIVERED);
  });

  test("to a push gateway", async () => {
    const [alice, bob] = [await server.register("alice"), await server.register("bob")];
    const rooms = [0, 1].map(() => alice.createRoom({ preset: "public_chat" }));
    for (const roomId of rooms) await bob.join(await roomId);
    const [gateway, notify] = [await startPeer(), "/_matrix/push/v1/notify"];
    let isUp = false;
    const pushed: Json[] = [];
    gateway.on("POST", notify, ({ body: { notification } }) => {
      if (!isUp) return refuse(503, "M_UNKNOWN");
      if (notification.content) pushed.push(notification);
      return { rejected: [] };
    });
    const names = { app_display_name: "App", device_display_name: "Phone", lang: "en" };
    const data = { url: `https://${gateway.name}${notify}` };
    await ok(
      bob.post("/pushers/set", { kind: "http", app_id: "app", pushkey: "k", data, ...names }),
    );
    const { log } = await server.meter.measure(async () => alice.send(await rooms[1], "First"));
    await sendAndMove(async (room, body) => alice.send(await rooms[room], body));
    isUp = true;
    const { target } = log.find(({ method }) => method === "handOver")!;
    await server.object("OutboxObject", target!).runAlarm();
    await expect.poll(() => bodiesOf(pushed).toSorted()).toEqual(["First", ...DELIVERED]);
  });
});
