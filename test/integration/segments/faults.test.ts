// A move fails, or meets another write, at each of its steps.
import { expect, test } from "vitest";
import { addBallast, movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { slow, startServer, useServer } from "../../support/index.ts";
import { undoMigrationsAfter } from "../backup/archives.ts";
import { redact } from "../receipts/reading.ts";
import {
  ageObjects,
  isInBucket,
  listFolders,
  listSegments,
  readAllEvents,
  readObject,
  roomWithMessages,
  segmentsOf,
} from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });

const MOVE = /REPLACE INTO segments/;

/** A room that is the only one with anything to move. */
async function prepare(texts?: string[]) {
  const alice = await server.register("alice");
  await moveEverything(server);
  await addBallast(server);
  return { alice, ...(await roomWithMessages(alice, texts)) };
}

const jsonOf = async (id: string): Promise<string> =>
  (await readAllEvents(server)).find(({ event_id }) => event_id === id).json;

test.for([
  ["the write to R2 fails", { binding: "MEDIA", method: "put", effect: "fail-before" }],
  ["the write to R2 lands, but fails", { binding: "MEDIA", method: "put", effect: "fail-after" }],
  ["R2 loses the object", { binding: "MEDIA", method: "put", effect: "lose" }],
  ["reading back fails", { binding: "MEDIA", method: "get", effect: "fail-before" }],
  ["the room does not answer", { method: "backUp", effect: "fail-before" }],
  ["the write to D1 fails", { sql: MOVE, effect: "fail-before" }],
  ["the write to D1 finds it full", { sql: MOVE, effect: "fail-before", error: "full" }],
  ["the write to D1 lands, but fails", { sql: MOVE, effect: "fail-after" }],
  ["the write to D1 lands after its retry", { sql: MOVE, effect: "land-late" }],
  ["the write to D1 lands twice", { sql: MOVE, effect: "repeat" }],
] as const)("nothing is lost or left behind if %s", slow, async ([, spec]) => {
  const { ids } = await prepare();
  const before = await readAllEvents(server);
  const fault = await server.meter.fault(spec);
  await server.runScheduled();
  await fault.untilHit();
  expect(await readAllEvents(server)).toEqual(before);

  await moveEverything(server);
  await fault.release();
  expect(await movedAmong(server, ids)).toEqual(ids);
  await ageObjects(server, 31);
  expect(await readAllEvents(server)).toEqual(before);
  expect(await listFolders(server)).toEqual(
    (await listSegments(server)).map(({ folder }): string => folder).sort(),
  );
});

test("a message that is redacted while it is being moved stays redacted", async () => {
  const { alice, roomId, ids } = await prepare(["First secret"]);
  const write = await server.meter.fault({ sql: MOVE, effect: "hold" });
  const upkeep = server.runScheduled();
  await write.untilHit();
  await redact(alice, roomId, ids[0]);
  await write.release();
  await upkeep;
  await moveEverything(server);
  expect(await movedAmong(server, ids)).toEqual(ids);
  expect(await jsonOf(ids[0])).not.toContain("First secret");
});

test("a message that moves while it is being redacted is redacted", async () => {
  const { alice, roomId, ids } = await prepare(["Second secret"]);
  const commit = await server.meter.fault({ sql: /redacted_by = coalesce/, effect: "hold" });
  const redacting = redact(alice, roomId, ids[0]);
  await commit.untilHit();
  await server.runScheduled();
  expect(await movedAmong(server, ids)).toEqual(ids);
  await commit.release();
  await redacting;
  expect(await jsonOf(ids[0])).not.toContain("Second secret");
});

test("a redaction that comes while its segment is being rewritten is not lost", async () => {
  const { alice, roomId, ids } = await prepare(["Third secret", "Fourth secret"]);
  await moveEverything(server);
  const write = await server.meter.fault({ sql: MOVE, effect: "hold" });
  await redact(alice, roomId, ids[0]);
  const upkeep = server.runScheduled();
  await write.untilHit();
  await redact(alice, roomId, ids[1]);
  await write.release();
  await upkeep;
  await moveEverything(server);
  const [{ folder }] = await segmentsOf(server, roomId);
  expect(JSON.stringify(await readObject(server, folder))).not.toContain("secret");
  expect(await movedAmong(server, ids)).toEqual(ids);
});

test("redacted text leaves R2 once Time Travel cannot need it, and not before", async () => {
  const { alice, roomId, ids } = await prepare(["Fifth secret", "Harmless"]);
  await moveEverything(server);
  await redact(alice, roomId, ids[0]);
  await moveEverything(server);
  await ageObjects(server, 29.9);
  expect(await isInBucket(server, "Fifth secret")).toBe(true);

  await server.meter.fault({ binding: "MEDIA", method: "delete", effect: "fail-before" });
  await ageObjects(server, 0.2);
  await server.runScheduled();
  expect(await isInBucket(server, "Fifth secret")).toBe(false);
  expect(await jsonOf(ids[1])).toContain("Harmless");
  expect(await server.query("SELECT * FROM retired_segments")).toEqual([]);
});

test("an object that was taken for a stray while its move was under way is kept", async () => {
  const { ids } = await prepare();
  const write = await server.meter.fault({ sql: MOVE, effect: "hold" });
  const upkeep = server.runScheduled();
  await write.untilHit();
  const [stray] = (await listFolders(server)).slice(-1);
  await server.query("INSERT INTO retired_segments VALUES (?, ?)", stray, Date.now());
  await write.release();
  await upkeep;
  await ageObjects(server, 31);
  expect(await listFolders(server)).toContain(stray);
  expect(await jsonOf(ids[0])).toContain("One");
});

test("events stay until the room has told its listeners of them", async () => {
  const { alice, roomId, ids } = await prepare();
  const [{ version }] = await server.query("SELECT version FROM server");
  // A change of the server's version makes the room read its listeners' audiences again.
  const audiences = {
    sql: /FROM pushers|JOIN pushers/,
    effect: "fail-before",
    times: "always",
  } as const;
  const fault = await server.meter.fault(audiences);
  await server.query("UPDATE server SET version = ?", `${version}2`);
  const untold = await alice.send(roomId, "Untold");
  await alice.send(roomId, "Latest");
  await fault.untilHit();
  await moveEverything(server);
  expect(await movedAmong(server, [...ids, untold])).toEqual(ids);
  await fault.release();
  await moveEverything(server);
  expect(await movedAmong(server, [untold])).toEqual([untold]);
});

test("a full database gives up transaction IDs to make space for a migration", slow, async () => {
  const old = await startServer();
  const alice = await old.register("alice");
  const { roomId } = await roomWithMessages(alice);
  await old.meter.settle();
  await undoMigrationsAfter(old, "0038_due_wakes.sql");
  const sql = /CREATE TABLE segments/;
  const full = await old.meter.fault({ sql, effect: "fail-before", error: "full" });
  await alice.send(roomId, "After");
  await full.untilHit();
  expect(await old.query("SELECT * FROM transactions")).toHaveLength(1);
  expect(await old.query("SELECT * FROM notifications")).toHaveLength(5);
});
