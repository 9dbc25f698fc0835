import { describe, expect, test } from "vitest";
import { TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import { bodiesOf, idsOf, scrollBack } from "../federation/rooms/scene.ts";
import { redact, relatesTo, roomOfTwo, text } from "../receipts/reading.ts";
import { moveOut, segmentOf } from "./objects.ts";

const server = useServer({ vars: TINY_TARGET });

/** It notifies nobody, and so leaves no row behind when it moves. */
const notice = (body: string) => ({ msgtype: "m.notice", body });

/** Alice's message "Marmalade" has moved. Bob has read nothing. */
async function withOld(content: Json = notice("Marmalade")) {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const old = await alice.send(roomId, content);
  /** Sends a message to be the room's latest, and moves the others. */
  async function move(...ids: string[]) {
    await alice.send(roomId, "Latest");
    await moveOut(server, ...ids);
  }
  await move(old);
  const event = (id: string) => ok(bob.get(path`/rooms/${roomId}/event/${id}`));
  const send = (user: User, type: string, body: Json, txnId: string = crypto.randomUUID()) =>
    user.put(path`/rooms/${roomId}/send/${type}/${txnId}`, body);
  return { alice, bob, roomId, old, move, event, send };
}

const editOf = (id: string) =>
  text("* Edited", { "m.new_content": text("Edited"), ...relatesTo("m.replace", id) });

describe("a redaction of a moved event", () => {
  test("takes it out of search, files, counts and, at the next upkeep, its segment", async () => {
    const { alice, bob, roomId, old, event } = await withOld(
      text("Marmalade", { url: "mxc://a/b" }),
    );
    async function traces() {
      const room_events = { search_term: "marmalade", filter: { rooms: [roomId] } };
      const found = await ok(bob.post("/search", { search_categories: { room_events } }));
      const files = await bob.messages(roomId, { filter: JSON.stringify({ contains_url: true }) });
      const { rooms } = await bob.sync();
      return [
        found.search_categories.room_events.results.length,
        files.chunk.length,
        rooms.join[roomId].unread_notifications.notification_count,
        (await event(old)).content.body,
      ];
    }
    expect(await traces()).toEqual([1, 1, 2, "Marmalade"]);
    expect(await bob.put(path`/rooms/${roomId}/redact/${old}/1`, {})).toBeRefused(
      403,
      "M_FORBIDDEN",
    );
    await redact(alice, roomId, old);
    expect(await traces()).toEqual([0, 0, 1, undefined]);
    await moveOut(server, old);
    expect(await traces()).toEqual([0, 0, 1, undefined]);
    expect((await segmentOf(server, old)).text).not.toContain("Marmalade");
  });

  test("holds if the event moves between the room's read and its commit", async () => {
    const { alice, roomId, event } = await withOld();
    const target = await alice.send(roomId, notice("Regretted"));
    await alice.send(roomId, "Latest");
    await server.meter.settle();
    const fault = await server.meter.fault({ sql: /SET contains_url = 0/, effect: "hold" });
    const redacting = redact(alice, roomId, target);
    await fault.untilHit();
    await moveOut(server, target);
    await fault.release();
    await redacting;
    expect((await event(target)).content).toEqual({});
    await moveOut(server, target);
    expect((await segmentOf(server, target)).text).not.toContain("Regretted");
  });

  test("hides its edits, whether they come before or after", async () => {
    const { alice, bob, roomId, old, move, event } = await withOld();
    const other = await alice.send(roomId, notice("Other"));
    const edit = await alice.send(roomId, editOf(old));
    await move(edit, other);
    expect((await event(old)).unsigned["m.relations"]["m.replace"].event_id).toBe(edit);
    await redact(alice, roomId, old);
    await redact(alice, roomId, other);
    await move(old, other);
    const late = await alice.send(roomId, editOf(other));
    const shown = async () => JSON.stringify(await scrollBack(bob, roomId));
    expect(await shown()).not.toContain("Edited");
    await move(late, other);
    expect(await shown()).not.toContain("Edited");
  });
});

test("a moved message can root a thread, and a moved reply cannot", async () => {
  const { alice, bob, roomId, old, move, send } = await withOld();
  const reply = await bob.send(roomId, text("Reply", relatesTo("m.thread", old)));
  const threads = async () =>
    idsOf((await ok(bob.get(path`/_matrix/client/v1/rooms/${roomId}/threads`))).chunk);
  expect(await threads()).toEqual([old]);
  await move(old, reply);
  expect(await threads()).toEqual([old]);
  const nested = text("Nested", relatesTo("m.thread", reply));
  expect(await send(alice, "m.room.message", nested)).toBeRefused(400, "M_UNKNOWN");
});

test("a moved reaction cannot be repeated until it is redacted", async () => {
  const { bob, roomId, old, move, send } = await withOld();
  const react = () => send(bob, "m.reaction", relatesTo("m.annotation", old, { key: "+" }));
  const { event_id: reaction } = await ok(react());
  await move(reaction);
  expect(await react()).toBeRefused(400, "M_DUPLICATE_ANNOTATION");
  await redact(bob, roomId, reaction);
  await ok(react());
});

test("a repeated transaction gives its moved event", async () => {
  const { alice, roomId, move, send } = await withOld();
  const note = () => ok(send(alice, "org.example.note", { body: "Once" }, "repeated"));
  const first = await note();
  await move(first.event_id);
  expect(await server.query("SELECT 1 FROM events WHERE event_id = ?", first.event_id)).toEqual([]);
  expect(await note()).toEqual(first);
  expect(bodiesOf(await scrollBack(alice, roomId)).filter((body) => body === "Once")).toHaveLength(
    1,
  );
});

test("a missing segment refuses only the writes that need it", async () => {
  const { alice, roomId, old, send, event } = await withOld();
  const segment = await segmentOf(server, old);
  await segment.remove();
  server.tolerate(/^502 from/);
  const fault = await server.meter.fault({ sql: /INSERT INTO events/, effect: "hold" });
  const first = send(alice, "m.room.message", text("First"));
  await fault.untilHit();
  const group = Promise.all([
    send(alice, "m.room.message", text("Before")),
    alice.put(path`/rooms/${roomId}/redact/${old}/1`, {}),
    send(alice, "m.room.message", text("After")),
  ]);
  const room = server.object("RoomObject", roomId);
  await expect.poll(async () => (await room.status()).pending).toBeGreaterThanOrEqual(4);
  await fault.release();
  await ok(first);
  const replies = await group;
  expect(replies.map(({ status }) => status)).toEqual([200, 502, 200]);
  expect(replies[1].body.error).toMatch(/is missing/);
  await segment.mend();
  expect((await event(old)).content.body).toBe("Marmalade");
});

test("a report is stored though its event moves meanwhile", async () => {
  const { alice, bob, roomId } = await withOld();
  const target = await alice.send(roomId, notice("Rude"));
  await alice.send(roomId, "Latest");
  const fault = await server.meter.fault({ sql: /INSERT INTO reports/, effect: "hold" });
  const reporting = bob.post(path`/rooms/${roomId}/report/${target}`, {});
  await fault.untilHit();
  await moveOut(server, target);
  await fault.release();
  await ok(reporting);
  expect(await server.query("SELECT event_id FROM reports JOIN events USING (event_key)")).toEqual([
    { event_id: target },
  ]);
});
