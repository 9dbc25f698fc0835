import { expect, test } from "vitest";
import { type Json, ok, path, type Peer, startPeer, useServer } from "../../../support/index.ts";
import { toPeerEvent } from "../../../support/peer/room.ts";
import { launchedWith, MockBridge } from "../../appservices/bridge.ts";
import { newDeviceKeys, publishDevice } from "../../e2ee/keys.ts";
import { connect, encryption } from "../../sliding-sync/connection.ts";
import { edu } from "../edus/meeting.ts";
import { ENCRYPTION, hostRoom, joinPartially, LAZY, partialScene } from "./scene.ts";

const bridge = await MockBridge.start("br");
const server = useServer({
  federate: true,
  vars: { PRESENCE: "federated", ...launchedWith(bridge.file({ "org.matrix.msc3202": true })) },
});

const update = (user_id: string) =>
  edu("m.device_list_update", { user_id, device_id: "NEW", stream_id: 2, prev_id: [1] });

const but = ({ userId }: { userId: string }, users: string[]) =>
  users.filter((id) => id !== userId);

test("when an encrypted room becomes whole, every other member's keys count as changed", async () => {
  const { alice, joined, complete } = await partialScene(server, [ENCRYPTION]);
  const from = (await alice.sync(LAZY)).next_batch;
  const sliding = await connect(alice, encryption());
  await complete();
  const { device_lists, next_batch: to } = await alice.sync({ ...LAZY, since: from });
  expect(device_lists.changed.sort()).toEqual(but(alice, joined));
  expect((await ok(alice.get("/keys/changes", { from, to }))).changed.sort()).toEqual(
    but(alice, joined),
  );
  expect((await sliding.sync()).extensions.e2ee.device_lists.changed.sort()).toEqual(
    but(alice, joined),
  );
  expect((await alice.sync({ ...LAZY, since: to })).device_lists.changed).toEqual([]);
});

test("in another room only those who had an update do, until it is encrypted", async () => {
  const { alice, peer, room, derek, joined, complete } = await partialScene(server);
  const changed = async () =>
    (await alice.sync({ ...LAZY, since: alice.nextBatch })).device_lists.changed.sort();
  await changed();
  await ok(peer.send(server, [], [update(derek), update(peer.userId("stranger"))]));
  expect(await changed()).toEqual([]);
  await complete();
  expect(await changed()).toEqual([derek]);
  await ok(peer.send(server, [room.add({ ...ENCRYPTION, stateKey: "" })]));
  expect(await changed()).toEqual(but(alice, joined));
});

test.for([true, false])(
  "the same holds when too much has changed for one read (encrypted: %s)",
  async (isEncrypted) => {
    const { alice, peer, derek, joined, complete } = await partialScene(
      server,
      isEncrypted ? [ENCRYPTION] : [],
    );
    await ok(peer.send(server, [], [update(derek)]));
    const from = (await alice.sync(LAZY)).next_batch;
    await complete();
    await server.query(
      `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1100)
     INSERT INTO device_list_changes (user_id, stream_id, position, kind, announced)
     SELECT '@other' || i || ':' || ?2, 1, position, 'remote', 1 FROM n, device_list_changes WHERE user_id = ?1`,
      derek,
      peer.name,
    );
    const { device_lists } = await alice.sync({ ...LAZY, since: from });
    expect(device_lists.changed.sort()).toEqual(isEncrypted ? but(alice, joined) : [derek]);
  },
);

test("an omitted member's keys are fetched for each query, and cached once the state is whole", async () => {
  const { alice, peer, derek, complete } = await partialScene(server);
  const keys = newDeviceKeys({ userId: derek, deviceId: "ONE" }).json;
  let fetches = 0;
  peer.on(
    "POST",
    "/v1/user/keys/query",
    () => (fetches++, { device_keys: { [derek]: { ONE: keys } } }),
  );
  peer.on(
    "GET",
    "/v1/user/devices/:userId",
    () => (fetches++, { user_id: derek, stream_id: 1, devices: [{ device_id: "ONE", keys }] }),
  );
  async function queryTwice() {
    for (const _ of [1, 2])
      expect(
        (await ok(alice.post("/keys/query", { device_keys: { [derek]: [] } }))).device_keys[derek],
      ).toHaveProperty("ONE");
    return fetches;
  }
  expect(await queryTwice()).toBe(2);
  await complete();
  expect(await queryTwice()).toBe(3);
});

test("a server outside the room gets nothing stored about its users", async () => {
  const { complete } = await partialScene(server);
  const outsider = await startPeer();
  const user_id = outsider.userId("nobody");
  await ok(
    outsider.send(
      server,
      [],
      [update(user_id), edu("m.presence", { push: [{ user_id, presence: "online" }] })],
    ),
  );
  for (const table of ["device_list_changes", "presence"])
    expect(await server.query(`SELECT 1 FROM ${table} WHERE user_id = ?`, user_id)).toEqual([]);
  await complete();
});

test("an omitted member's presence is kept, and sent when the state is whole", async () => {
  const { alice, peer, derek, complete } = await partialScene(server);
  await ok(
    peer.send(server, [], [edu("m.presence", { push: [{ user_id: derek, presence: "online" }] })]),
  );
  await alice.sync(LAZY);
  await complete();
  const { presence } = await alice.sync({ ...LAZY, since: alice.nextBatch });
  expect(presence.events).toContainEqual(expect.objectContaining({ sender: derek }));
});

test("the servers that the resident named hear from us meanwhile, and one that it left out hears of missed keys later", async () => {
  const [alice, hosted] = [await server.register("alice"), await hostRoom()];
  const { peer, room, roomId } = hosted;
  const [named, hidden] = [await startPeer(), await startPeer()];
  for (const other of [named, hidden])
    room.setMembership(other.userId("far"), "join", { key: other.key });
  peer.on("PUT", "/v2/send_join/:roomId/:eventId", ({ body }) => {
    const join = room.accept(toPeerEvent(body, room.rules));
    const state = room.stateBefore(join).filter(({ pdu }) => pdu.type !== "m.room.member");
    return {
      state: state.map(({ pdu }) => pdu),
      auth_chain: room.authChain([...state, join]).map(({ pdu }) => pdu),
      members_omitted: true,
      servers_in_room: [peer.name, named.name],
    };
  });
  const complete = await joinPartially(server, alice, hosted);
  const { json } = await publishDevice(alice);
  const sent = await alice.send(roomId, "Hello");
  await ok(
    alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing: true, timeout: 30_000 }),
  );
  const lastUpdate = ({ edus }: Peer): Json =>
    edus.findLast((each) => each.edu_type === "m.device_list_update" && each.content.keys)?.content;
  await peer.untilEvent(sent);
  await expect
    .poll(() => [
      named.pdus.length,
      named.edus.some((each) => each.edu_type === "m.typing"),
      lastUpdate(named)?.keys,
    ])
    .toEqual([1, true, json]);
  const missed = lastUpdate(named).stream_id;
  expect(hidden.edus).toEqual([]);

  await complete();
  await expect.poll(() => lastUpdate(hidden)).toMatchObject({ keys: json, prev_id: [missed] });
});

test("a join with partial state introduces the user's keys", async () => {
  const [alice, hosted] = [await server.register("alice"), await hostRoom()];
  const { json } = await publishDevice(alice);
  const complete = await joinPartially(server, alice, hosted);
  await expect.poll(() => hosted.peer.edus.map(({ content }) => content.keys)).toContainEqual(json);
  await complete();
});

test("an appservice that encrypts is told of the omitted members", async () => {
  const hosted = await hostRoom([ENCRYPTION]);
  const complete = await joinPartially(server, await bridge.newUser(server), hosted);
  await complete();
  await expect
    .poll(() => bridge.all("org.matrix.msc3202.device_lists").flatMap(({ changed }) => changed))
    .toEqual(expect.arrayContaining([hosted.derek, hosted.elsie]));
});
