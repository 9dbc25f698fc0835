import { expect, test } from "vitest";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, slow, startPeer, type User, useServer } from "../../support/index.ts";
import { partialScene } from "../federation/partial-state/scene.ts";
import { connect, oneList } from "../sliding-sync/connection.ts";

const server = useServer({ federate: true, vars: TINY_TARGET });

const FLAG = "org.matrix.msc4293.redact_events";

const remove = (by: User, roomId: string, action: "kick" | "ban", userId: string, flag = true) =>
  ok(by.post(path`/rooms/${roomId}/${action}`, { user_id: userId, reason: "Spam", [FLAG]: flag }));

const read = (user: User, roomId: string, id: string): Promise<Json> =>
  ok(user.get(path`/rooms/${roomId}/event/${id}`));

/** The bodies of a room's messages, oldest first, once no job has any left to redact. */
async function bodiesIn(user: User, roomId: string): Promise<(string | undefined)[]> {
  await expect.poll(() => server.query("SELECT 1 FROM ban_redactions")).toEqual([]);
  const { chunk } = await user.messages(roomId, { limit: 200 });
  return chunk
    .filter(({ type }: Json) => type === "m.room.message")
    .map(({ content }: Json) => content.body)
    .toReversed();
}

async function meet(levels: object = {}) {
  const [alice, spammer] = [await server.register("alice"), await server.register("spammer")];
  const roomId = await alice.createRoom({
    preset: "public_chat",
    power_level_content_override: levels,
  });
  await spammer.join(roomId);
  return { alice, spammer, roomId };
}

test.for(["kick", "ban"] as const)(
  "a %s redacts the messages and names of its target's latest stay",
  async (action) => {
    const { alice, spammer, roomId } = await meet({ state_default: 0 });
    await spammer.send(roomId, "An earlier stay");
    await spammer.leave(roomId);
    await spammer.join(roomId);
    const spam = await spammer.send(roomId, "Spam");
    const profile = { membership: "join", displayname: "Rude" };
    const named = await spammer.setState(roomId, "m.room.member", profile, spammer.userId);
    const state = await spammer.setState(roomId, "org.example", { kept: true });
    await alice.send(roomId, "Stop it");
    await spammer.send(roomId, "More spam");
    await remove(alice, roomId, action, spammer.userId);

    expect(await bodiesIn(alice, roomId)).toEqual([
      "An earlier stay",
      undefined,
      "Stop it",
      undefined,
    ]);
    expect((await read(alice, roomId, spam)).unsigned.redacted_because).toMatchObject({
      type: "m.room.member",
      state_key: spammer.userId,
      content: { reason: "Spam", [FLAG]: true },
    });
    expect((await read(alice, roomId, named)).content).toEqual({ membership: "join" });
    expect((await read(alice, roomId, state)).content).toEqual({ kept: true });
    const room = (await alice.sync()).rooms.join[roomId];
    expect(room.unread_notifications.notification_count).toBe(0);
    expect(JSON.stringify(room.timeline)).not.toContain('"type":"m.room.redaction"');
  },
);

test("both syncs take the redacted mentions out of their counts", async () => {
  const { alice, spammer, roomId } = await meet();
  const bob = await server.register("bob");
  await bob.join(roomId);
  const mention = { msgtype: "m.text", body: "Spam", "m.mentions": { user_ids: [bob.userId] } };
  await spammer.send(roomId, mention);
  const countIn = (sync: Json) => sync.rooms.join[roomId]?.unread_notifications.highlight_count;
  expect(countIn(await bob.sync())).toBe(1);
  const connection = await connect(await bob.login(), oneList());

  await remove(alice, roomId, "ban", spammer.userId);
  await connection.until(({ rooms }) => rooms[roomId]?.highlight_count === 0);
  expect(countIn(await bob.sync({ since: bob.nextBatch }))).toBe(0);
});

test("a ban reaches the messages of somebody who has already left", async () => {
  const { alice, spammer, roomId } = await meet();
  await spammer.send(roomId, "Spam");
  await spammer.leave(roomId);
  await remove(alice, roomId, "ban", spammer.userId);
  expect(await bodiesIn(alice, roomId)).toEqual([undefined]);
});

test.for([{ redact: 60 }, { events: { "m.room.redaction": 60 } }])(
  "a moderator who may not redact removes nothing: %j",
  async (levels) => {
    const moderator = await server.register("moderator");
    const { alice, spammer, roomId } = await meet({ ...levels, users: { [moderator.userId]: 50 } });
    await moderator.join(roomId);
    await spammer.send(roomId, "Stays");
    await remove(moderator, roomId, "ban", spammer.userId);
    expect(await bodiesIn(alice, roomId)).toEqual(["Stays"]);
  },
);

test("the flag does nothing on a leave or an unban, or unless it is true", async () => {
  const { alice, spammer, roomId } = await meet({ redact: 0 });
  await spammer.send(roomId, "Stays");
  const leave = { membership: "leave", [FLAG]: true };
  await spammer.setState(roomId, "m.room.member", leave, spammer.userId);
  await remove(alice, roomId, "ban", spammer.userId, false);
  const body = { user_id: spammer.userId };
  await ok(alice.post(path`/rooms/${roomId}/unban`, { ...body, [FLAG]: true }));
  expect(await alice.post(path`/rooms/${roomId}/ban`, { ...body, [FLAG]: "yes" })).toBeRefused(
    400,
    "M_BAD_JSON",
  );
  expect(await bodiesIn(alice, roomId)).toEqual(["Stays"]);
});

test("another server's ban redacts what we hold, and what arrives afterwards", async () => {
  const [alice, peer] = [await server.register("alice"), await startPeer()];
  const room = peer.createRoom();
  const sender = peer.userId("spammer");
  room.setMembership(sender, "join");
  room.say("Spam to backfill", { sender });
  room.say("Welcome");
  await ok(alice.post(path`/join/${room.id}`, {}, { query: { via: peer.name } }));
  const live = room.say("Spam", { sender });
  const late = room.build({ type: "m.room.message", sender, content: { body: "Late spam" } });
  const content = { membership: "ban", [FLAG]: true };
  const ban = room.add({ type: "m.room.member", stateKey: sender, content });
  await ok(peer.send(server, [live, ban]));
  await ok(peer.send(server, [late]));

  expect(await bodiesIn(alice, room.id)).toEqual([undefined, "Welcome", undefined]);
  const { pdus } = await ok(peer.to(server).get(path`/v1/event/${late.id}`));
  expect(pdus[0].content).toEqual({});
});

test("a ban that meets a partial state redacts once the state is whole", async () => {
  const { alice, peer, room, roomId, derek, complete } = await partialScene(server);
  const spam = room.say("Spam", { sender: derek });
  const content = { membership: "ban", [FLAG]: true };
  await ok(
    peer.send(server, [spam, room.add({ type: "m.room.member", stateKey: derek, content })]),
  );
  expect((await read(alice, roomId, spam.id)).content.body).toBe("Spam");
  await complete();
  expect(await bodiesIn(alice, roomId)).toEqual([undefined]);
});

test("it goes through many messages, and those that have moved to R2", slow, async () => {
  const [alice, peer] = [await server.register("alice"), await startPeer()];
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const room = await peer.join(server, roomId);
  const spam = Array.from({ length: 60 }, () => room.say("Spam"));
  for (const part of [spam.slice(0, 30), spam.slice(30)]) await ok(peer.send(server, part));
  await alice.send(roomId, "Stop it");
  await moveEverything(server);
  expect(await movedAmong(server, [spam[0].id])).toHaveLength(1);

  await remove(alice, roomId, "ban", room.user);
  const expected = [...spam.map(() => undefined), "Stop it"];
  expect(await bodiesIn(alice, roomId)).toEqual(expected);
  await moveEverything(server);
  expect(await bodiesIn(alice, roomId)).toEqual(expected);
});
