import { expect, test } from "vitest";
import { notified, ok, type User, useServer } from "../../support/index.ts";
import { bodiesOf, publicRoom } from "../rooms/requests.ts";

const server = useServer();

async function meet() {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const roomId = await publicRoom(alice, [bob]);
  const woken = async () => {
    const { log } = await server.meter.measure(() => alice.send(roomId, "Hello"));
    return notified(log);
  };
  return { alice, bob, roomId, woken };
}

/** Starts a sync that outlasts the test unless it hears of a message. */
async function wait(user: User, roomId: string, since: string) {
  const reply = ok(user.get("/sync", { since, timeout: 100_000, set_presence: "offline" }));
  await server.meter.untilWaiting(user.userId);
  return async () => bodiesOf((await reply).rooms.join[roomId].timeline.events);
}

test("a room wakes a member from their first sync until their lease ends, and again on return", async () => {
  const { bob, roomId, woken } = await meet();
  expect(await woken()).toEqual([]);
  await bob.sync();
  expect(await woken()).toEqual([bob.userId]);

  await server.query("UPDATE sync_leases SET until = ?", Date.now());
  await server.restart();
  expect(await woken()).toEqual([]);
  const heard = await wait(bob, roomId, (await bob.sync()).next_batch);
  expect(await woken()).toEqual([bob.userId]);
  expect(await heard()).toEqual(["Hello"]);
});

test("a sync that begins while a commit is on its way is woken by it", async () => {
  const { alice, bob, roomId, woken } = await meet();
  await woken();
  const commit = await server.meter.fault({ sql: /INSERT INTO events/, effect: "hold" });
  const sending = alice.send(roomId, "Slow");
  await commit.untilHit();
  const heard = await wait(bob, roomId, (await bob.sync()).next_batch);
  await commit.release();
  await sending;
  expect(await heard()).toEqual(["Slow"]);
});

test("a commit whose reply is lost wakes somebody whom the room had not heard of", async () => {
  const { alice, bob, roomId, woken } = await meet();
  await woken();
  const heard = await wait(bob, roomId, (await bob.sync()).next_batch);
  await server.meter.fault({ sql: /INSERT INTO events/, effect: "fail-after" });
  await alice.send(roomId, "Unsure");
  expect(await heard()).toEqual(["Unsure"]);
});

test("a sync whose lease cannot be stored still hears of messages", async () => {
  const { alice, bob, roomId } = await meet();
  const sql = /INSERT INTO sync_leases/;
  await server.meter.fault({ sql, effect: "fail-before", error: "full", times: "always" });
  const heard = await wait(bob, roomId, (await bob.sync()).next_batch);
  await alice.send(roomId, "Unannounced");
  expect(await heard()).toEqual(["Unannounced"]);
});
