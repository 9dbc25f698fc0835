import { expect, test } from "vitest";
import {
  type Json,
  notified,
  ok,
  type Peer,
  slow,
  startServer,
  useServer,
} from "../../../support/index.ts";
import { edu, meet } from "../edus/meeting.ts";

const server = useServer({ federate: true, vars: { PRESENCE: "federated" } });

const update = (userId: string, streamId: number, more = {}) =>
  edu("m.device_list_update", { user_id: userId, device_id: "A", stream_id: streamId, ...more });

function signingKeyUpdate(peer: Peer, userId: string, filler: string) {
  const keyFor = (usage: string, { publicKey } = peer.makeKey()) => ({
    user_id: userId,
    usage: [usage],
    keys: { [`ed25519:${publicKey}`]: publicKey },
    filler,
  });
  const keys = { master_key: keyFor("master"), self_signing_key: keyFor("self_signing") };
  return edu("m.signing_key_update", { user_id: userId, ...keys });
}

/** A room with Alice, who syncs, three local members who never have, and some of a peer's users. */
async function crowd(count: number) {
  const scene = await meet(server);
  for (const name of ["carol", "dave", "erin"])
    await (await server.register(name)).join(scene.roomId);
  const users = Array.from({ length: count }, (_, index) => scene.peer.userId(`user${index}`));
  const joins = users.map((userId) => scene.room.setMembership(userId, "join"));
  for (let start = 0; start < count; start += 50)
    await ok(scene.peer.send(server, joins.slice(start, start + 50)));
  await server.untilWoken();
  await scene.alice.sync();
  return { ...scene, users };
}

async function waitInSync({ alice }: { alice: Json }) {
  const syncing = alice.get("/sync", { since: alice.nextBatch, timeout: 20_000 });
  await server.meter.untilWaiting(alice.userId);
  return { syncing };
}

test(
  "100 device-list updates cost a few calls, and wake only the user who is waiting",
  slow,
  async () => {
    const scene = await crowd(100);
    const { syncing } = await waitInSync(scene);
    let reply: Json;
    const { log } = await server.meter.measure(async () => {
      reply = await scene.peer.send(
        server,
        [],
        scene.users.map((userId) => update(userId, 1)),
      );
      await server.untilWoken();
    });
    expect(notified(log, "wake")).toEqual([scene.alice.userId]);
    expect(log.filter(({ binding }) => binding === "JOBS")).toHaveLength(1);
    expect(reply.meter.calls).toBeLessThanOrEqual(6);
    expect((await ok(syncing)).device_lists.changed.toSorted()).toEqual(scene.users.toSorted());
  },
);

test("every other kind of EDU costs as many calls for twenty users as for two", slow, async () => {
  const { peer, alice, roomId, users } = await crowd(22);
  const eventId = await alice.send(roomId, "Read this");
  const edusOf = (userId: string) => [
    edu("m.typing", { room_id: roomId, user_id: userId, typing: true }),
    edu("m.presence", { push: [{ user_id: userId, presence: "online" }] }),
    edu("m.receipt", {
      [roomId]: { "m.read": { [userId]: { event_ids: [eventId], data: { ts: 1 } } } },
    }),
    edu("m.signing_key_update", { user_id: userId }),
    edu("m.direct_to_device", {
      sender: userId,
      type: "org.example.ping",
      message_id: "1",
      messages: { [alice.userId]: { "*": {} } },
    }),
  ];
  async function callsFor(some: string[]): Promise<string[]> {
    const { log } = await server.meter.measure(() =>
      ok(peer.send(server, [], some.flatMap(edusOf))),
    );
    return log
      .filter(({ binding }) => binding === "ROOMS")
      .map(({ method }) => method)
      .toSorted();
  }
  const few = await callsFor(users.slice(0, 2));
  expect(few).toContain("setTyping");
  expect(await callsFor(users.slice(2))).toEqual(few);
  const typing = (sync: Json) =>
    sync.rooms?.join?.[roomId]?.ephemeral?.events.find(({ type }: Json) => type === "m.typing");
  await alice.syncUntil((sync) => typing(sync)?.content.user_ids.length === 20);
});

test("a change of a local user's devices wakes nobody who is offline", async () => {
  const scene = await crowd(0);
  const { syncing } = await waitInSync(scene);
  const { log } = await server.meter.measure(async () => {
    await ok(scene.alice.put(`/devices/${scene.alice.deviceId}`, { display_name: "Laptop" }));
    await syncing;
  });
  const woken = notified(log, "wake");
  expect(new Set(woken)).toEqual(new Set([scene.alice.userId]));
});

test("updates cannot make a cached device list, or a user's signing keys, large", async () => {
  const { peer, alice, bob, send } = await meet(server);
  peer.on("GET", "/v1/user/devices/:userId", () => ({ user_id: bob, stream_id: 1, devices: [] }));
  await ok(alice.post("/keys/query", { device_keys: { [bob]: [] } }));
  const signatures = { [bob]: { "ed25519:A": "c2ln" } };
  const addDevice = (streamId: number, filler: string) => {
    const device = { user_id: bob, device_id: `D${streamId}` };
    const keys = { ...device, algorithms: [filler], keys: {}, signatures };
    return send(update(bob, streamId, { ...device, prev_id: [streamId - 1], keys }));
  };
  const stored = (table: string) => server.query(`SELECT 1 FROM ${table} WHERE user_id = ?`, bob);
  await addDevice(2, "m.olm.v1.curve25519-aes-sha2");
  expect(await stored("remote_device_lists")).toHaveLength(1);
  await addDevice(3, "x".repeat(30_000));
  expect(await stored("remote_device_lists")).toEqual([]);

  await send(signingKeyUpdate(peer, bob, "x".repeat(30_000)));
  expect(await stored("cross_signing_keys")).toEqual([]);
  await send(signingKeyUpdate(peer, bob, ""));
  expect(await stored("cross_signing_keys")).toHaveLength(2);
});

test(
  "device lists count against whoever fetches them, and past that allowance are given but not kept",
  slow,
  async () => {
    const limited = await startServer({ federate: true, vars: { RATE_LIMITS: "on" } });
    await limited.register("admin");
    const { peer, alice, bob } = await meet(limited);
    const device = { user_id: bob, device_id: "A" };
    const keys = { ...device, algorithms: ["x".repeat(20_000)], keys: {}, signatures: {} };
    peer.on("GET", "/v1/user/devices/:userId", () => ({
      user_id: bob,
      stream_id: 1,
      devices: [{ ...device, keys }],
    }));
    const query = () => ok(alice.post("/keys/query", { device_keys: { [bob]: [] } }));
    const hers = `holder = '${alice.userId}' AND kind = 'federation'`;
    await query();
    expect(
      await limited.query(`SELECT 1 FROM allowances WHERE ${hers} AND bytes > 20000`),
    ).toHaveLength(1);

    await limited.query("DELETE FROM remote_device_lists");
    await limited.query(`UPDATE allowances SET full_at = 1e15 WHERE ${hers}`);
    expect((await query()).device_keys[bob].A).toMatchObject(device);
    expect(await limited.query("SELECT 1 FROM remote_device_lists")).toEqual([]);
  },
);

test("signing keys that a server pushes count against its allowance", slow, async () => {
  const limited = await startServer({ federate: true, vars: { RATE_LIMITS: "on" } });
  const { peer, bob, send } = await meet(limited);
  const spent = async (): Promise<number> =>
    (await limited.query("SELECT bytes FROM allowances WHERE holder = ?", peer.name))[0]!.bytes;
  const before = await spent();
  await send(signingKeyUpdate(peer, bob, "x".repeat(1000)));
  expect((await spent()) - before).toBeGreaterThan(2000);
});
