// Retention, purges and the redaction of a user's messages, where history has moved to R2.
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { addBallast, movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { ADMIN, ageBy, purge, registerAdmin, storeSetting } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import { redact } from "../receipts/reading.ts";
import { countIndexed } from "../search/stored-index.ts";
import { copyMessages, listSegments, readAllEvents, readObject } from "../segments/stores.ts";

const server = useServer({ vars: TINY_TARGET });
const PATIENTLY = { timeout: 30_000, interval: 50 };

let admin: User, alice: User;
beforeAll(async () => {
  [admin, alice] = [await registerAdmin(server), await server.register("alice")];
});

/** A room with a message of each kind that moves differently. `word` is in all their text. */
async function converse(word: string) {
  const roomId = await admin.createRoom({ preset: "public_chat" });
  await alice.join(roomId);
  const say = (user: User, more = {}) =>
    user.send(roomId, { msgtype: "m.text", body: word, ...more });
  const relating = (rel_type: string, event_id: string) => ({
    "m.relates_to": { rel_type, event_id },
  });
  const ids = [await say(alice), await say(admin), await say(alice), await say(alice)];
  const [root = "", , edited = "", regretted = ""] = ids;
  await redact(alice, roomId, regretted);
  await admin.setState(roomId, "m.room.topic", { topic: "Kept" });
  ids.push(
    await say(admin, relating("m.thread", root)),
    await say(alice, { ...relating("m.replace", edited), "m.new_content": { body: word } }),
    await say(alice, { url: "mxc://localhost/file" }),
    await say(alice),
  );
  return { roomId, ids, last: await admin.send(roomId, "Last") };
}

type Room = Awaited<ReturnType<typeof converse>>;

const keyOf = async (roomId: string): Promise<number> =>
  (await server.query("SELECT room_key FROM rooms WHERE room_id = ?", roomId))[0].room_key;

const segmentsOf = async (roomId: string): Promise<Json[]> => {
  const roomKey = await keyOf(roomId);
  return (await listSegments(server)).filter(({ room_key }) => room_key === roomKey);
};

/** What has become of each message, and what is left of the room in the tables that refer to them. */
async function outcomeOf({ roomId, ids }: Room) {
  const events = await readAllEvents(server);
  const roomKey = await keyOf(roomId);
  const rowsIn = async (table: string) =>
    (await server.query(`SELECT 1 FROM ${table} WHERE room_key = ?`, roomKey)).length;
  return {
    messages: ids.map((id) => {
      const { position, redacted_by, json } = events.find(({ event_id }) => event_id === id);
      const hasText = "body" in JSON.parse(json).content;
      return `${position ? "shown" : "gone"}${redacted_by ? ", redacted" : ""}${hasText ? ", text" : ""}`;
    }),
    shown: (await admin.messages(roomId, { limit: 100 })).chunk.map(({ type }: Json) => type),
    rows: [await rowsIn("relations"), await rowsIn("file_events"), await rowsIn("notifications")],
  };
}

const untilRewritten = () =>
  expect.poll(() => server.query("SELECT 1 FROM recalled_events"), PATIENTLY).toEqual([]);

/** A conversation that has moved, and the same one in D1, where it stays until the test ends. */
async function twins(word: string): Promise<[Room, Room]> {
  const moved = await converse(word);
  await moveEverything(server);
  expect(await movedAmong(server, moved.ids)).toEqual(moved.ids);
  // A mover that has run out of history rests until upkeep wakes it.
  return [moved, await converse(word)];
}

async function expectAlike([moved, unmoved]: [Room, Room]) {
  await untilRewritten();
  const outcome = await outcomeOf(unmoved);
  expect(await outcomeOf(moved)).toEqual(outcome);
  expect(await movedAmong(server, moved.ids)).toEqual(moved.ids);
  return outcome.messages;
}

const isInObjects = async (roomId: string, word: string): Promise<boolean> =>
  JSON.stringify(
    await Promise.all((await segmentsOf(roomId)).map(({ folder }) => readObject(server, folder))),
  ).includes(word);

const startHistoryPurge = async (roomId: string, before: string, delete_local_events = true) =>
  (
    await ok(
      admin.post(ADMIN + path`/v1/purge_history/${roomId}`, {
        purge_up_to_event_id: before,
        delete_local_events,
      }),
    )
  ).purge_id;

const statusOf = async (purgeId: string) =>
  (await ok(admin.get(`${ADMIN}/v1/purge_history_status/${purgeId}`))).status;

const untilComplete = (purgeId: string) =>
  expect.poll(() => statusOf(purgeId), PATIENTLY).toBe("complete");

const hush = () => {
  const spy = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
};

test("a purge of history erases the same moved messages as it would in D1", async () => {
  const rooms = await twins("egret");
  for (const { roomId, last } of rooms)
    await untilComplete(await startHistoryPurge(roomId, last, false));
  expect((await expectAlike(rooms)).filter((each) => each.startsWith("gone"))).toEqual([]);

  // The event to purge up to has moved too.
  for (const { roomId, ids } of rooms)
    await untilComplete(await startHistoryPurge(roomId, ids[7] ?? ""));
  const gone = ["gone", "gone", "gone", "gone, redacted", "gone", "gone", "gone"];
  expect(await expectAlike(rooms)).toEqual([...gone, "shown, text"]);
});

test("redacting a user's latest messages counts those in both stores", async () => {
  const rooms = await twins("ibis");
  for (const room of rooms) {
    room.ids.push(await alice.send(room.roomId, "ibis"));
    const request = { rooms: [room.roomId], limit: 5 };
    const { redact_id } = await ok(
      admin.post(ADMIN + path`/v1/user/${alice.userId}/redact`, request),
    );
    await expect
      .poll(() => ok(admin.get(`${ADMIN}/v1/user/redact_status/${redact_id}`)), PATIENTLY)
      .toEqual({ status: "complete", failed_redactions: {} });
  }
  const [whole, redacted] = ["shown, text", "shown, redacted"];
  for (const room of rooms) {
    expect((await outcomeOf(room)).messages).toEqual([
      whole,
      whole,
      redacted,
      redacted,
      whole,
      redacted,
      redacted,
      redacted,
      redacted,
    ]);
  }
});

test("a purged room leaves no segment, locator or word", async () => {
  const { roomId } = await converse("plover");
  await moveEverything(server);
  const folders = (await segmentsOf(roomId)).map(({ folder }) => ({ folder }));
  expect(await countIndexed(server, "plover")).toBe(7);
  await purge(admin, roomId);
  await server.runScheduled();

  expect(await segmentsOf(roomId)).toEqual([]);
  expect(JSON.stringify(await readAllEvents(server))).not.toContain("plover");
  expect(await server.query("SELECT folder FROM retired_segments")).toEqual(
    expect.arrayContaining(folders),
  );
  expect(await countIndexed(server, "plover")).toBe(0);
});

test("an erased user's moved messages are hidden from those who join later", async () => {
  const [carol, dave] = [await server.register("carol"), await server.register("dave")];
  const roomId = await admin.createRoom({ preset: "public_chat" });
  await carol.join(roomId);
  const eventId = await carol.send(roomId, "Curlew");
  await admin.send(roomId, "Last");
  await moveEverything(server);
  await ok(admin.post(ADMIN + path`/v1/deactivate/${carol.userId}`, { erase: true }));
  await dave.join(roomId);

  const contentFor = async (user: User) =>
    (await ok(user.get(path`/rooms/${roomId}/event/${eventId}`))).content;
  expect(await movedAmong(server, [eventId])).toEqual([eventId]);
  expect([await contentFor(dave), (await contentFor(admin)).body]).toEqual([{}, "Curlew"]);
});

const ERASING = /SET position = NULL, backfill_offset = NULL, contains_url = 0/;
const MOVING = /REPLACE INTO segments/;

test("a purge that read messages just before they moved still erases them", async () => {
  const { roomId, last } = await converse("dunlin");
  const erasing = await server.meter.fault({ sql: ERASING, effect: "hold" });
  const purgeId = await startHistoryPurge(roomId, last);
  await erasing.untilHit();
  await moveEverything(server);
  expect(await isInObjects(roomId, "dunlin")).toBe(true);
  await erasing.release();

  await untilComplete(purgeId);
  await untilRewritten();
  expect(JSON.stringify(await readAllEvents(server))).not.toContain("dunlin");
});

test.for(["move", "rewrite"])("a %s that began before a purge does not undo it", async (what) => {
  hush();
  const word = `${what}word`;
  const { roomId, ids, last } = await converse(word);
  if (what === "rewrite") {
    await moveEverything(server);
    await redact(alice, roomId, ids[7] ?? "");
  }
  await addBallast(server);
  const moving = await server.meter.fault({ sql: MOVING, effect: "hold", times: "always" });
  const upkeep = server.runScheduled();
  await moving.untilHit();
  await untilComplete(await startHistoryPurge(roomId, last));
  await moving.release();
  await upkeep;

  await moveEverything(server);
  expect(JSON.stringify(await readAllEvents(server))).not.toContain(word);
});

test("a purge that cannot read a segment does not say that it is complete until it can", async () => {
  hush();
  const { roomId, last } = await converse("avocet");
  await moveEverything(server);
  const [r2, [{ folder }]] = [await server.r2(), await segmentsOf(roomId)];
  const key = `${folder}/original`;
  const bytes = await (await r2.get(key))?.arrayBuffer();
  await r2.put(key, "Damaged");
  const reading = await server.meter.fault({ target: key, effect: "hold", skip: 1 });
  const purgeId = await startHistoryPurge(roomId, last);
  await reading.untilHit();
  expect(await statusOf(purgeId)).toBe("active");

  await r2.put(key, bytes ?? "");
  await reading.release();
  await untilComplete(purgeId);
  await untilRewritten();
  expect(await isInObjects(roomId, "avocet")).toBe(false);
});

test("retention erases moved messages as they fall due, and frees their space in R2", async () => {
  const moved = await converse("godwit");
  await ageBy(server, 31);
  const recent = await admin.send(moved.roomId, "Recent");
  await admin.send(moved.roomId, "Latest");
  await moveEverything(server);
  const [before] = await segmentsOf(moved.roomId);
  expect(await movedAmong(server, [recent])).toEqual([recent]);
  onTestFinished(await storeSetting(server, "MESSAGE_RETENTION_DAYS", "30"));
  await server.runScheduled();

  await expect.poll(() => isInObjects(moved.roomId, "godwit"), PATIENTLY).toBe(false);
  await untilRewritten();
  const { messages, rows } = await outcomeOf(moved);
  expect(new Set(messages)).toEqual(new Set(["gone", "gone, redacted"]));
  expect(rows.slice(0, 2)).toEqual([0, 0]);
  expect(await isInObjects(moved.roomId, "Recent")).toBe(true);
  expect((await segmentsOf(moved.roomId))[0].bytes).toBeLessThan(before.bytes);
  await server.runScheduled();
  expect(await countIndexed(server, "godwit")).toBe(0);

  await ageBy(server, 31);
  await server.runScheduled();
  await expect.poll(() => isInObjects(moved.roomId, "Recent"), PATIENTLY).toBe(false);
});

test(
  "a large purge waits for its segments to be rewritten, and does not fill D1",
  slow,
  async () => {
    const roomId = await admin.createRoom();
    await copyMessages(server, [await admin.send(roomId, "whimbrel")], 6000);
    await server.query("UPDATE rooms SET revision = 'renewed'");
    const last = await admin.send(roomId, "Last");
    await moveEverything(server);
    const rewriting = await server.meter.fault({ sql: MOVING, effect: "hold", times: "always" });
    const purgeId = await startHistoryPurge(roomId, last);
    const countRecalled = async () => (await server.query("SELECT 1 FROM recalled_events")).length;
    await expect.poll(countRecalled, PATIENTLY).toBeGreaterThan(5000);
    const asking = await server.meter.fault({
      sql: /recalled_events LIMIT 1 OFFSET/,
      effect: "hold",
      skip: 2,
    });
    await asking.untilHit();
    expect(await countRecalled()).toBeLessThan(5300);

    await Promise.all([asking.release(), rewriting.release()]);
    await untilComplete(purgeId);
    await untilRewritten();
    expect(await isInObjects(roomId, "whimbrel")).toBe(false);
  },
);

test("the overview shows what has moved, and warns that nothing more can", async () => {
  await converse("sanderling");
  await addBallast(server);
  const browser = await signIn(server, admin);
  const reply = await browser.submit(await browser.open("/admin"), {}, "/admin/upkeep");
  expect(reply.html).toContain("Upkeep has run");
  await moveEverything(server);

  const segments = await listSegments(server);
  const sum = (column: string) => segments.reduce((total, segment) => total + segment[column], 0);
  expect(await ok(admin.get("/_myelin/admin/v1/overview"))).toMatchObject({
    database: { target_bytes: 1e6 },
    moved_history: { segments: segments.length, events: sum("events"), bytes: sum("bytes") },
    warnings: ["nothing_movable"],
  });
  expect((await browser.open("/admin")).html).toContain("no more history can move to R2");
});
