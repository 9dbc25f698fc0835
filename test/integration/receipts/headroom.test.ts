// Receipts and read markers leave the indexes of positions alone, and syncs still find just what changed.
import { expect, test } from "vitest";
import { type Json, type User, useServer } from "../../support/index.ts";
import { read, roomOfTwo } from "./reading.ts";

const server = useServer();

const next = (user: User) => user.sync({ since: user.nextBatch });

const markerIn = (sync: Json, roomId: string) =>
  sync.rooms.join[roomId]?.account_data.events[0]?.content.event_id;

async function rowsWrittenBy(write: () => Promise<unknown>): Promise<number> {
  const { log } = await server.meter.measure(write);
  return log.reduce((sum, { kind, rowsWritten }) => sum + (kind === "d1" ? rowsWritten : 0), 0);
}

test("a receipt writes four rows and a read marker two, and each is synced once", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const written: number[][] = [];
  for (const skipped of [0, 0, 100_000, 0]) {
    await server.query("UPDATE stream SET position = position + ?", skipped);
    const eventId = await alice.send(roomId, "Hello");
    await bob.sync();
    await server.meter.settle();
    const receipt = await rowsWrittenBy(() => read(bob, roomId, eventId));
    const [{ content }] = (await next(bob)).rooms.join[roomId].ephemeral.events;
    expect(Object.keys(content)).toEqual([eventId]);
    const marker = await rowsWrittenBy(() => read(bob, roomId, eventId, {}, "m.fully_read"));
    expect(markerIn(await next(bob), roomId)).toBe(eventId);
    expect((await next(bob)).rooms.join).toEqual({});
    written.push([receipt, marker]);
  }
  // The first of each inserts its row, and the third finds its headroom gone.
  expect(written).toEqual([
    [5, 4],
    [4, 2],
    [5, 3],
    [4, 2],
  ]);
});

test("only ten of a user's read markers have headroom, and the others are synced too", async () => {
  const alice = await server.register("alice");
  const rooms = await Promise.all(Array.from({ length: 12 }, () => alice.createRoom()));
  for (const body of ["One", "Two"]) {
    const sent = await Promise.all(rooms.map((roomId) => alice.send(roomId, body)));
    await alice.sync();
    await Promise.all(rooms.map((id, index) => read(alice, id, sent[index], {}, "m.fully_read")));
    const sync = await next(alice);
    expect(rooms.map((roomId) => markerIn(sync, roomId))).toEqual(sent);
    expect((await next(alice)).rooms.join).toEqual({});
  }
  const withHeadroom = await server.query(
    "SELECT 1 FROM account_data JOIN users USING (user_key) WHERE user_id = ? AND headroom > 0",
    alice.userId,
  );
  expect(withHeadroom).toHaveLength(10);
});
