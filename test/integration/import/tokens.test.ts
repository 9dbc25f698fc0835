// What a client that was running against Synapse sends after an import.
import { describe, expect, test } from "vitest";
import { eventKeyOf } from "../../../src/core/timeline/synapse-tokens.ts";
import { moveEverything, movedAmong, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import { publishDevice } from "../e2ee/keys.ts";
import { SLIDING } from "../sliding-sync/connection.ts";

const server = useServer({ vars: TINY_TARGET });

const STREAMS = "17_338_m67~1.69_1082_5414_999999_2655_1_379";
const tokenAt = (place: string) => `${place}_${STREAMS}`;

const bodiesOf = ({ chunk }: Json) => chunk.flatMap(({ content }: Json) => content.body ?? []);

async function sendToDevice(from: User, to: User) {
  const messages = { [to.userId]: { [to.deviceId]: { n: 1 } } };
  await ok(from.put(path`/sendToDevice/m.test/${crypto.randomUUID()}`, { messages }));
}

test.for(["s1", "s99999999", "m5~1.7~2.9", "m5~"])(
  "a sync from %s has every room, to-device message and device list",
  async (place) => {
    const [alice, bob] = [await server.register("alice"), await server.register("bob")];
    const [shared, left] = [
      await alice.createRoom({ preset: "public_chat" }),
      await alice.createRoom(),
    ];
    await bob.join(shared);
    await alice.leave(left);
    await publishDevice(bob);
    await sendToDevice(bob, alice);

    const since = tokenAt(place);
    // A reply may be lost, so the token acknowledges nothing however often it is used.
    await alice.sync({ since });
    const sync = await alice.sync({ since, timeout: 30_000 });
    expect(sync.rooms.join[shared].timeline.limited).toBe(true);
    expect(Object.keys(sync.rooms.leave)).toEqual([left]);
    expect(sync.to_device.events).toMatchObject([{ type: "m.test", sender: bob.userId }]);
    expect(sync.device_lists.changed).toContain(bob.userId);
    expect((await alice.sync({ since: sync.next_batch })).to_device.events).toEqual([]);

    for (const to of [since, sync.next_batch])
      expect((await ok(alice.get("/keys/changes", { from: since, to }))).changed).toContain(
        bob.userId,
      );
  },
);

test("sliding sync starts again, and Synapse's to-device token loses no message", async () => {
  const alice = await server.register("alice");
  await sendToDevice(alice, alice);
  const asking = (since: string) => ({ extensions: { to_device: { enabled: true, since } } });

  const query = { pos: `12/${tokenAt("s40")}` };
  expect(await alice.post(SLIDING, asking("999999"), { query })).toMatchObject({
    status: 400,
    body: { errcode: "M_UNKNOWN_POS" },
  });
  const { to_device } = (await ok(alice.post(SLIDING, asking("999999")))).extensions;
  expect(to_device.events).toMatchObject([{ type: "m.test" }]);
  const next = await ok(alice.post(SLIDING, asking(to_device.next_batch)));
  expect(next.extensions.to_device.events).toEqual([]);
});

test("threads and notifications go on after the last of Synapse's page", async () => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  for (const [body, ordering] of Object.entries({ a: 510, b: 520, c: 530 })) {
    const relation = { rel_type: "m.thread", event_id: await alice.send(roomId, body) };
    await server.query("UPDATE stream SET position = ?", eventKeyOf(ordering) - 1);
    const reply = { msgtype: "m.text", body: `to ${body}`, "m.relates_to": relation };
    await ok(alice.put(path`/rooms/${roomId}/send/m.room.message/${body}`, reply));
  }

  const threads = bob.get(path`/_matrix/client/v1/rooms/${roomId}/threads`, { from: "12_530" });
  expect(bodiesOf(await ok(threads))).toEqual(["b", "a"]);
  const { notifications } = await ok(bob.get("/notifications", { from: "520" }));
  expect(notifications.map(({ event }: Json) => event.content.body)).toEqual(["b", "to a", "a"]);
});

describe.for([
  { where: "in D1", first: 1000 },
  { where: "that has moved", first: 2000 },
])("history $where", ({ where, first }) => {
  test("is paged from and to Synapse's tokens with no gap and no repeat", async () => {
    const alice = await server.register("alice");
    const roomId = await alice.createRoom();
    /** Gives a message the key that an import would. */
    async function send(body: string, ordering: number) {
      await server.query("UPDATE stream SET position = ?", eventKeyOf(ordering) - 1);
      return alice.send(roomId, body);
    }
    await send("a", first);
    const backfilled = [await send("c", -first - 10), await send("b", -first - 20)];
    await send("d", first + 30);
    await send("e", first + 40);
    for (const [index, eventId] of backfilled.entries()) {
      const sql = "UPDATE events SET position = ?, backfill_offset = ? WHERE event_id = ?";
      await server.query(sql, eventKeyOf(first + 30), -1 - index, eventId);
    }
    if (where !== "in D1") {
      await moveEverything(server);
      expect(await movedAmong(server, backfilled)).toEqual(backfilled);
    }

    const page = async (query: Json) => bodiesOf(await alice.messages(roomId, query)).join("");
    const at = (ordering: number) => tokenAt(`t7-${ordering}`);
    // Synapse's token before an event has the ordering below that event's.
    expect(await page({ from: tokenAt(`s${first + 39}`) })).toBe("dcba");
    expect(await page({ from: at(first + 29) })).toBe("cba");
    expect(await page({ from: at(-first - 11) })).toBe("ba");
    expect(await page({ from: at(-first - 21) })).toBe("a");
    expect(await page({ from: at(first), dir: "f" })).toBe("bcde");
    expect(await page({ from: at(-first - 20), dir: "f" })).toBe("cde");
    expect(await page({ from: at(first + 29), to: at(-first - 20) })).toBe("c");
    expect(await page({ from: at(-5) })).toBe("edcba");
    expect((await alice.messages(roomId, { from: at(first) })).start).toBe(at(first));
  });
});
