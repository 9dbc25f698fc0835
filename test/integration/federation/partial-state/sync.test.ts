import { expect, test } from "vitest";
import { type Json, ok, path, useSharedServer } from "../../../support/index.ts";
import { Connection, oneList } from "../../sliding-sync/connection.ts";
import { edu } from "../edus/meeting.ts";
import { ENCRYPTION, hostRoom, joinPartially, LAZY, membersIn, partialScene } from "./scene.ts";

const server = useSharedServer({ federate: true });

test("a sync that wants every member is sent the room only when it is whole, and then all of it", async () => {
  const { alice, roomId, mallory, joined, complete } = await partialScene(server);
  const sent = await alice.send(roomId, "Early");
  expect((await ok(alice.get("/sync"))).rooms.join).toEqual({});
  expect((await alice.sync({ since: alice.nextBatch })).rooms.join).toEqual({});

  const waiting = alice.syncUntil((sync) => sync.rooms.join[roomId]);
  await server.meter.untilWaiting(alice.userId);
  const later = await alice.send(roomId, "While it waits");
  await complete();
  const { state, timeline, summary } = (await waiting).rooms.join[roomId];
  expect(membersIn([...state.events, ...timeline.events])).toEqual([...joined, mallory].sort());
  expect(timeline.events.slice(-2).map((event: Json) => event.event_id)).toEqual([sent, later]);
  expect(summary["m.joined_member_count"]).toBe(4);
  expect((await alice.sync({ since: alice.nextBatch })).rooms.join).toEqual({});
});

test("a sync that wants every member hears of a leave from a room that it was never sent", async () => {
  const { alice, roomId, complete } = await partialScene(server);
  await alice.sync({ since: alice.nextBatch });
  await alice.leave(roomId);
  const { timeline } = (await alice.sync({ since: alice.nextBatch })).rooms.leave[roomId];
  expect(timeline.events.slice(-2).map((event: Json) => event.content.membership)).toEqual([
    "join",
    "leave",
  ]);
  await complete();
});

test("a lazy sync has the room and its senders at once, and its counts when it is whole", async () => {
  const { alice, peer, room, roomId, derek, complete } = await partialScene(server);
  const next = async () =>
    (await alice.syncUntil((sync) => sync.rooms.join[roomId], LAZY)).rooms.join[roomId];
  expect((await next()).summary).toEqual({});

  const waiting = next();
  await server.meter.untilWaiting(alice.userId);
  await ok(peer.send(server, [room.say("Hello", { sender: derek })]));
  const member = expect.objectContaining({
    state_key: derek,
    content: { membership: "join", displayname: "Derek" },
  });
  expect((await waiting).state.events).toEqual([member]);
  const first = await ok(alice.get("/sync", { ...LAZY, use_state_after: true }));
  expect(first.rooms.join[roomId].state_after.events).toContainEqual(member);
  expect(
    (await alice.messages(roomId, { limit: 1, filter: '{"lazy_load_members":true}' })).state,
  ).toEqual([member]);

  await complete();
  expect(await next()).toMatchObject({
    summary: { "m.joined_member_count": 4, "m.invited_member_count": 0 },
    timeline: { events: [], limited: false },
  });
});

test("a lazy sync that missed a leave and a rejoin learns who joined an encrypted room in between", async () => {
  const [alice, hosted] = [await server.register("alice"), await hostRoom([ENCRYPTION])];
  const { peer, room, roomId } = hosted;
  await (
    await joinPartially(server, alice, hosted)
  )();
  await alice.sync(LAZY);
  await alice.leave(roomId);
  await expect
    .poll(() => room.state("m.room.member", alice.userId).pdu.content.membership)
    .toBe("leave");
  room.setMembership(peer.userId("newcomer"), "join");
  const complete = await joinPartially(server, alice, hosted);
  await alice.sync({ ...LAZY, since: alice.nextBatch });
  await complete();
  const { state } = (await alice.sync({ ...LAZY, since: alice.nextBatch })).rooms.join[roomId];
  expect(membersIn(state.events)).toContain(peer.userId("newcomer"));
});

test("sliding sync sends the room at once to a lazy client, and when it is whole to one that wants members", async () => {
  const { alice, peer, room, roomId, derek, mallory, joined, complete } =
    await partialScene(server);
  const wanting = (key: string) => ({
    conn_id: key,
    ...oneList({ required_state: [["m.room.member", key]] }),
  });
  const lazy = new Connection(alice, wanting("$LAZY"));
  const first = (await lazy.sync()).rooms[roomId];
  expect([first.name, first.joined_count]).toEqual(["Hall", undefined]);
  expect(Object.keys((await new Connection(alice, wanting("$ME")).sync()).rooms)).toEqual([roomId]);
  const eager = new Connection(alice, wanting("*"));
  expect((await eager.sync()).rooms?.[roomId]).toBeUndefined();

  await ok(peer.send(server, [room.say("Hello", { sender: derek })]));
  expect(membersIn((await lazy.sync()).rooms[roomId].required_state)).toEqual([derek]);
  expect((await eager.sync()).rooms?.[roomId]).toBeUndefined();

  const waiting = eager.until((reply) => reply.rooms?.[roomId]);
  await complete();
  const whole = (await waiting).rooms[roomId];
  expect([whole.initial, membersIn(whole.required_state)]).toEqual([
    true,
    [...joined, mallory].sort(),
  ]);
  expect((await lazy.sync()).rooms[roomId].joined_count).toBe(4);
});

test("an omitted member's typing and receipts arrive, but not those of one who is known to have left", async () => {
  const { alice, peer, room, roomId, derek, elsie, complete } = await partialScene(server);
  const leave = room.setMembership(elsie, "leave");
  const read = { data: { ts: 1 }, event_ids: [leave.id] };
  await ok(
    peer.send(
      server,
      [leave],
      [
        ...[derek, elsie].map((user_id) =>
          edu("m.typing", { room_id: roomId, user_id, typing: true }),
        ),
        edu("m.receipt", { [roomId]: { "m.read": { [derek]: read, [elsie]: read } } }),
      ],
    ),
  );
  await expect
    .poll(async () => (await alice.sync(LAZY)).rooms.join[roomId].ephemeral.events)
    .toEqual([
      { type: "m.receipt", content: { [leave.id]: { "m.read": { [derek]: { ts: 1 } } } } },
      { type: "m.typing", content: { user_ids: [derek] } },
    ]);

  const stranger = await server.register("stranger");
  expect(
    await stranger.put(path`/rooms/${roomId}/typing/${stranger.userId}`, {
      typing: true,
      timeout: 1000,
    }),
  ).toBeRefused(403, "M_FORBIDDEN");
  expect(await stranger.post(path`/rooms/${roomId}/receipt/m.read/${leave.id}`, {})).toBeRefused(
    403,
    "M_FORBIDDEN",
  );
  await complete();
});

test("push rules do not take a partial state of two members for a room of two", async () => {
  const { alice, peer, room, roomId, complete } = await partialScene(server);
  await ok(alice.put("/pushrules/global/underride/.m.rule.message/enabled", { enabled: false }));
  const sender = peer.userId("newcomer");
  await ok(peer.send(server, [room.setMembership(sender, "join"), room.say("Hello", { sender })]));
  expect((await alice.sync(LAZY)).rooms.join[roomId].unread_notifications.notification_count).toBe(
    0,
  );
  await complete();
  await ok(peer.send(server, [room.say("To five", { sender })]));
  expect((await alice.sync(LAZY)).rooms.join[roomId].unread_notifications.notification_count).toBe(
    0,
  );
});
