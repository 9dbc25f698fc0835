// @module-tag slow
// These run on the cost benchmark's simulated clock, so minutes pass in moments and nothing races.
import { expect, test } from "vitest";
import { arrive, JOBS_ENDING_MS, leave } from "../../../bench/cost/day.ts";
import { Desktop } from "../../../bench/cost/devices.ts";
import { withServer } from "../../../bench/cost/server.ts";
import { MINUTE, SECOND, type World } from "../../../bench/cost/world.ts";
import { Person, SYNCS } from "../../../bench/online/person.ts";
import type { Json } from "../../support/index.ts";

const SYNC = "GET /_matrix/client/v3/sync";

async function conversation(world: World) {
  const [alice, bob] = [
    await Desktop.register(world, "alice"),
    await Desktop.register(world, "bob"),
  ];
  const roomId = await alice.createRoom();
  await bob.call("POST", `/join/${roomId}`, {});
  await arrive(world, [bob]);
  return { alice, bob, roomId };
}

test("the end of typing and its message share a sync, and afterwards no object stays awake", () =>
  withServer(async (world) => {
    const { alice, bob, roomId } = await world.run(() => conversation(world));
    const syncsDuring = async (activity: () => Promise<unknown>) => {
      const { tally } = await world.sample(() => activity().then(() => world.sleep(SECOND)));
      return tally["Worker requests"]?.[SYNC];
    };
    expect(await syncsDuring(() => alice.say(roomId, { encrypted: true }))).toBe(2);
    expect(await syncsDuring(() => alice.type(roomId, true))).toBe(1);
    expect(await syncsDuring(() => alice.type(roomId, false))).toBe(1);

    // Typing that is never ended, and the alarms that follow a write, must die down by themselves.
    await world.run(async () => {
      await alice.send(roomId, { encrypted: true });
      await alice.type(roomId, true);
      await world.sleep(JOBS_ENDING_MS);
    });
    const { tally, heldMs } = await world.sample(() => world.sleep(11 * MINUTE));
    const polls = tally["Worker requests"]?.[SYNC];
    expect(polls).toBeGreaterThan(20);
    expect(heldMs).toBe(0);
    expect(tally["object alarms"]).toBeUndefined();
    expect(tally["object rows written"]).toBeUndefined();
    expect(tally["object requests"]).toEqual({
      "NotifierObject.fetch": polls,
      "UserSyncObject.readDevice": 1,
    });
    // It hibernated during every one of them.
    expect(tally["object starts"]).toEqual({ NotifierObject: polls, UserSyncObject: 1 });

    leave([bob]);
    await world.run(() => world.sleep(MINUTE));
  }));

test("others' receipts share a reply within two seconds, and a message does not wait for them", () =>
  withServer(async (world) => {
    const { alice, bob, roomId } = await world.run(() => conversation(world));
    const carol = await world.run(() => Desktop.register(world, "carol"));
    const syncsDuring = async (activity: () => Promise<unknown>, ms: number) => {
      const { tally } = await world.sample(() => activity().then(() => world.sleep(ms)));
      return tally["Worker requests"]?.[SYNC] ?? 0;
    };
    const say = async () => {
      const eventId = await alice.send(roomId, { encrypted: true });
      await world.sleep(3 * SECOND);
      return eventId;
    };
    await world.run(async () => {
      await carol.call("POST", `/join/${roomId}`, {});
      // Alice and Carol hold leases, and only Bob polls.
      for (const user of [alice, carol]) await user.sync(0);
      await world.sleep(JOBS_ENDING_MS);
    });
    const read = (user: Desktop, eventId: string) =>
      user.call("POST", `/rooms/${roomId}/receipt/m.read/${eventId}`, {});

    const first = await world.run(say);
    expect(await syncsDuring(() => read(carol, first), SECOND)).toBe(0);
    // This lasts until the two seconds are over, and the client has had its 100 ms to poll again.
    expect(await syncsDuring(() => read(alice, first), SECOND + 50)).toBe(1);
    expect(await syncsDuring(async () => {}, 5 * SECOND)).toBe(0);

    const second = await world.run(say);
    await world.run(() => read(carol, second));
    expect(await syncsDuring(() => alice.send(roomId, { encrypted: true }), 200)).toBe(1);

    leave([bob]);
    await world.run(() => world.sleep(MINUTE));
  }));

test("an idle device reads D1 every five minutes, and averages under 0.2 calls a poll", () =>
  withServer(async (world) => {
    const { bob } = await world.run(() => conversation(world));
    await world.run(() => world.sleep(JOBS_ENDING_MS));
    const { tally } = await world.sample(() => world.sleep(30 * MINUTE));
    const [polls, calls] = [tally["Worker requests"]![SYNC]!, tally["D1 calls"]![SYNC]!];
    expect(calls).toBeGreaterThanOrEqual(5);
    expect(calls / polls).toBeLessThanOrEqual(0.2);

    leave([bob]);
    await world.run(() => world.sleep(MINUTE));
  }));

test.for(SYNCS)("an idle %s makes one call to D1 in five minutes, which marks it as seen", (sync) =>
  withServer(async (world) => {
    const over = new AbortController();
    const bob = await world.run(() => Desktop.register(world, "bob"));
    await world.run(async () => {
      const device = {
        userId: bob.userId,
        call: bob.call.bind(bob),
        sleep: (ms) => world.sleep(ms),
      };
      const person = new Person(device, await bob.createRoom());
      await person.open(sync);
      world.spawn(person.poll(over.signal));
      await world.sleep(JOBS_ENDING_MS + 2 * MINUTE);
    });
    const lastSeen = async () =>
      (await world.run(() => bob.call<Json>("GET", `/devices/${bob.deviceId}`))).last_seen_ts;
    const before = await lastSeen();
    const { tally } = await world.sample(() => world.sleep(30 * MINUTE));
    const connections = sync === "/sync" ? 1 : 2;
    expect(Object.values(tally["D1 calls"]!)).toEqual([6 * connections]);
    expect(Math.round(((await lastSeen()) - before) / MINUTE)).toBe(30);

    over.abort();
    await world.run(() => world.sleep(MINUTE));
  }),
);

test("a poll that is waiting when five minutes have passed reads D1, in place of the next", () =>
  withServer(async (world) => {
    const { alice, bob, roomId } = await world.run(async () => {
      const scene = await conversation(world);
      leave([scene.bob]);
      await world.sleep(JOBS_ENDING_MS);
      return scene;
    });
    let { next_batch } = await world.run(() => bob.call<Json>("GET", "/sync"));
    async function readsToHearAfter(ms: number) {
      const { tally } = await world.sample(async () => {
        const poll = bob.call<Json>("GET", `/sync?timeout=${2 * MINUTE}&since=${next_batch}`);
        await world.sleep(ms);
        await alice.send(roomId, { encrypted: true });
        ({ next_batch } = await poll);
      });
      return tally["D1 calls"]?.[SYNC] ?? 0;
    }
    const reads: number[] = [];
    for (const seconds of [110, 110, 110, 10]) reads.push(await readsToHearAfter(seconds * SECOND));
    expect(reads).toEqual([0, 0, 1, 0]);
  }));

test("a handoff does not outlive its access token", () =>
  withServer(async (world) => {
    const call = (method: string, path: string, rest: object): Promise<Json> =>
      world.call({ method, path: `/_matrix/client/v3${path}`, ...rest });
    const auth = { type: "m.login.dummy" };
    const body = { username: "bob", password: "a long password", refresh_token: true, auth };
    const login = await world.run(() => call("POST", "/register", { body }));
    const authorization = `Bearer ${login.access_token}`;
    let polls = 0;
    const follow = async () => {
      await world.sleep(login.expires_in_ms - 75 * SECOND);
      let { next_batch } = await call("GET", "/sync", { authorization });
      for (; polls < 5; polls++) {
        const path = `/sync?timeout=${30 * SECOND}&since=${next_batch}`;
        ({ next_batch } = await call("GET", path, { authorization }));
      }
    };
    await expect(world.run(follow)).rejects.toThrow(/M_UNKNOWN_TOKEN/);
    expect(polls).toBe(3);
  }));
