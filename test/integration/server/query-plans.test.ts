// @module-tag slow
import { expect, onTestFinished, test } from "vitest";
import type { Call } from "../../meter/records.ts";
import { ok, path, startPeer, useServer } from "../../support/index.ts";
import { startService } from "../../support/mock-service.ts";
import { claim, oneTimeKeys, publishDevice, query } from "../e2ee/keys.ts";
import { publicRoom, redact, text } from "../rooms/requests.ts";
import { connect, encryption, roomList } from "../sliding-sync/connection.ts";

const server = useServer({ federate: true });

const TABLES_OF_ONE_ROW = new Set(["server", "stream"]);

/** Parts of statements whose plans say SCAN, each with the step that it excuses. */
const EXCUSED: [sql: RegExp, step: string][] = [
  // These stop at their LIMIT, and the last three read the front of an outbox's tables.
  [/\(SELECT 1 FROM pushers LIMIT 1\)/, "SCAN pushers"],
  [/FROM pdus ORDER BY place LIMIT/, "SCAN pdus"],
  [/FROM stale_device_lists LIMIT/, "SCAN stale_device_lists"],
  [/FROM edus WHERE [^]* ORDER BY place LIMIT/, "SCAN edus"],
  // The queue is bounded and usually empty, and an index would cost a row written for each EDU.
  [/^DELETE FROM edus WHERE expires_at/, "SCAN edus"],
  // The index holds only the rows that are wanted.
  [/WHERE reported < revision/, "SCAN devices USING INDEX devices_unreported"],
];

type Place = Pick<Call, "kind" | "binding" | "target">;

/** The steps of a statement's plan that read all of a table or an index, or build an index from it. */
async function scansIn(sql: string, { kind, binding, target = "" }: Place): Promise<string[]> {
  const storage = kind === "d1" ? server : server.object(binding, target);
  const marks = sql.replaceAll(/'[^']*'/g, "").match(/\?\d*/g) ?? [];
  const count = marks.reduce((last, mark) => Math.max(last, Number(mark.slice(1)) || last + 1), 0);
  const parameters = Array.from({ length: count }, () => null);
  const rows = await storage.query(`EXPLAIN QUERY PLAN ${sql}`, ...parameters);
  const steps: string[] = rows.map(({ detail }) => detail);
  const subqueries = steps.map((step) => /^(?:CO-ROUTINE|MATERIALIZE) (\S+)/.exec(step)?.[1]);
  return steps.filter((step) => {
    const [verb, name = ""] = step.split(" ");
    if (verb !== "SCAN" && !(verb === "SEARCH" && /AUTOMATIC|ANY\(/.test(step))) return false;
    if (EXCUSED.some(([part, excused]) => part.test(sql) && step.startsWith(excused))) return false;
    const isStored = !/VIRTUAL TABLE|CONSTANT ROW|VALUES CLAUSE/.test(step);
    return isStored && !subqueries.includes(name) && !TABLES_OF_ONE_ROW.has(name);
  });
}

/** A day in small: all that clients and other servers do again and again. */
async function prepareTraffic(): Promise<() => Promise<void>> {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const [peer, gateway] = await Promise.all([startPeer(), startService(() => ({ rejected: [] }))]);
  onTestFinished(gateway.stop);
  const roomId = await publicRoom(alice, [bob], { name: "Busy" });
  const room = path`/rooms/${roomId}`;
  const remote = await peer.join(server, roomId);
  const data = { url: `${gateway.url}/_matrix/push/v1/notify` };
  const names = { app_display_name: "App", device_display_name: "Phone", lang: "en" };
  await ok(bob.post("/pushers/set", { kind: "http", app_id: "a", pushkey: "k", data, ...names }));
  await publishDevice(bob);
  await server.meter.settle();
  await server.object("RoomObject", roomId).evict();

  return async () => {
    const filters = [
      {},
      {
        "org.matrix.msc4429.profile_fields": { ids: ["m.tz"] },
        room: { state: { lazy_load_members: true } },
      },
    ];
    const { next_batch: since } = await bob.sync();
    const sliding = [await connect(bob, roomList(19, roomId)), await connect(bob, encryption())];

    const root = await alice.send(roomId, "Hello");
    const relation = (fields: object) => ({ "m.relates_to": { event_id: root, ...fields } });
    await alice.send(roomId, { ...text("Reply"), ...relation({ rel_type: "m.thread" }) });
    await bob.send(roomId, relation({ rel_type: "m.annotation", key: "👍" }), "m.reaction");
    await ok(redact(alice, roomId, await alice.send(roomId, "Oops")));
    await alice.setState(roomId, "m.room.topic", { topic: "Plans" });
    await ok(peer.send(server, [remote.say("Hello from afar")]));
    await ok(alice.put(room + path`/typing/${alice.userId}`, { typing: true }));
    await ok(alice.post(`${room}/read_markers`, { "m.read": root, "m.fully_read": root }));
    await ok(alice.put(path`/presence/${alice.userId}/status`, { presence: "unavailable" }));
    await ok(alice.put(path`/profile/${alice.userId}/m.tz`, { "m.tz": "UTC" }));
    await ok(bob.post("/keys/upload", { one_time_keys: oneTimeKeys(1) }));
    await query(alice, bob);
    await claim(alice, bob);
    await ok(alice.put("/sendToDevice/m.test/1", { messages: { [bob.userId]: { "*": {} } } }));
    await bob.join(await alice.createRoom({ invite: [bob.userId] }));
    await peer.untilEvent(await alice.send(roomId, "Goodbye"));
    await expect.poll(() => gateway.received).not.toEqual([]);

    for (const filter of filters) {
      await bob.sync({ filter });
      await bob.sync({ filter, since });
      await bob.messages(roomId, { filter: filter.room?.state });
    }
    await bob.sync({ since: bob.nextBatch });
    for (const connection of sliding) await connection.sync();
    for (const rest of [path`/event/${root}`, path`/context/${root}`, "/members"])
      await ok(bob.get(room + rest));
    for (const rest of [path`/relations/${root}`, "/threads"])
      await ok(bob.get(`/_matrix/client/v1${room}${rest}`));
  };
}

test("no statement of a hot request scans a table", async () => {
  const { log } = await server.meter.measure(await prepareTraffic());
  const statements = new Map(
    log.flatMap((call) => call.sql?.split(";\n").map((sql) => [sql, call] as const) ?? []),
  );
  const queries = [...statements].filter(([sql]) => !/^\s*CREATE/.test(sql));
  expect(queries.length).toBeGreaterThan(80);
  for (const [sql, call] of queries) expect.soft(await scansIn(sql, call), sql).toEqual([]);
});

test.for([
  "SELECT * FROM events AS e WHERE sender = ?",
  "SELECT count(*) FROM memberships",
  "SELECT 1 FROM rooms AS r CROSS JOIN events AS e ON e.sender = r.version WHERE r.room_key > 1",
])("a scan is noticed in %s", async (sql) => {
  await ok(server.anonymous.get("/login"));
  expect(await scansIn(sql, { kind: "d1", binding: "DB" })).not.toEqual([]);
});
