// @module-tag slow
import { expect, test } from "vitest";
import { type Json, ok, path, startPeer, useServer } from "../../support/index.ts";
import { passwordAuth } from "../accounts/requests.ts";
import { claim, newDeviceKeys, oneTimeKeys, publishDevice } from "../e2ee/keys.ts";
import { partialScene } from "../federation/partial-state/scene.ts";
import { download, expectFile, pathOf, upload } from "../media/requests.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { connect, oneList } from "../sliding-sync/connection.ts";
import { dump, rollBack, untilRecovered } from "./archives.ts";

const server = useServer({ federate: true });

const bodiesOf = (events: Json[]) => events.flatMap(({ content }) => content.body ?? []);

test("after D1 goes back under live objects, one step brings everybody back into step", async () => {
  const [admin, alice, peer] = await Promise.all([
    registerAdmin(server),
    server.register("alice"),
    startPeer(),
  ]);
  const bob = peer.userId("bob");
  const hosted = peer.createRoom({ creator: bob });
  await ok(alice.post(path`/join/${hosted.id}`, {}, { query: { via: peer.name } }));
  const local = await alice.createRoom({ preset: "public_chat" });
  await admin.join(local);
  await alice.send(local, "Kept");
  await publishDevice(alice);
  const [keptBytes, deletedBytes] = [Buffer.from("Kept"), Buffer.from("Deleted")];
  const [keptFile, deletedFile] = [
    await upload(alice, keptBytes),
    await upload(alice, deletedBytes),
  ];

  let bobsDevice = "OLD";
  const bobsKeys = () => newDeviceKeys({ userId: bob, deviceId: bobsDevice }).json;
  peer.on("GET", "/v1/user/devices/:userId", () => ({
    user_id: bob,
    stream_id: 1,
    devices: [{ device_id: bobsDevice, keys: bobsKeys() }],
  }));
  peer.on("POST", "/v1/user/keys/query", () => ({
    device_keys: { [bob]: { [bobsDevice]: bobsKeys() } },
  }));
  const devicesOfBob = async () =>
    Object.keys(
      (await ok(alice.post("/keys/query", { device_keys: { [bob]: [] } }))).device_keys[bob],
    );
  expect(await devicesOfBob()).toEqual(["OLD"]);
  const { login_token: token } = await ok(
    alice.post("/_matrix/client/v1/login/get_token", { auth: passwordAuth(alice) }),
  );
  const useToken = () => server.anonymous.post("/login", { type: "m.login.token", token });
  await server.meter.settle();
  const earlier = await dump(server);
  expect(earlier.remote_device_lists).toHaveLength(1);

  // The time that is lost.
  for (const text of ["Lost 1", "Lost 2", "Lost 3"]) await alice.send(local, text);
  await ok(peer.send(server, [hosted.say("Theirs")]));
  const ours = await alice.send(hosted.id, "Ours");
  await peer.untilEvent(ours);
  bobsDevice = "NEW";
  await ok(useToken());
  await ok(admin.delete(`/_synapse/admin/v1/media${pathOf(deletedFile)}`));
  const lostDevice = await alice.login();
  await ok(lostDevice.post("/keys/upload", { one_time_keys: oneTimeKeys("lost") }));
  await publishDevice(lostDevice);
  const updates = () =>
    peer.edus.flatMap(({ edu_type, content }: Json) =>
      edu_type === "m.device_list_update" && content.user_id === alice.userId ? content : [],
    );
  await expect
    .poll(() => updates().some(({ device_id, keys }) => keys && device_id === lostDevice.deviceId))
    .toBe(true);
  await alice.sync();
  const sliding = await connect(alice, oneList());
  const toAlice = (n: number) => ({ messages: { [alice.userId]: { [alice.deviceId]: { n } } } });
  await ok(admin.put("/sendToDevice/m.test/1", toAlice(1)));
  const heal = await server.cutOff(peer.name);
  await ok(alice.put("/sendToDevice/m.test/2", { messages: { [bob]: { NEW: { n: 2 } } } }));
  await server.meter.settle();
  const seen = updates().map(({ stream_id }) => stream_id);

  await rollBack(server, earlier);
  // The server has noticed by the time that the step is taken, which then does no harm.
  const newDevice = await alice.login();
  expect(await claim(admin, newDevice)).toBeUndefined();
  const between = await alice.send(hosted.id, "Between");
  await heal();
  await ok(admin.post("/_myelin/admin/v1/recovery"));
  await untilRecovered(server);
  expect(await ok(admin.get("/_myelin/admin/v1/recovery"))).toEqual({ recovering: false });

  await peer.untilEvent(between);
  const history = bodiesOf((await alice.messages(hosted.id)).chunk);
  expect(new Set(history)).toEqual(new Set(["Between", "Ours", "Theirs"]));
  await expect
    .poll(() => peer.edus.some(({ content }: Json) => content.messages?.[bob]))
    .toBe(true);

  const sync = await alice.sync({ since: alice.nextBatch });
  expect(bodiesOf(sync.rooms.join[local].timeline.events)).toEqual(["Kept"]);
  expect(sync.to_device.events.map(({ content }: Json) => content.n)).toEqual([1]);
  expect(sync.device_lists.changed).toEqual(expect.arrayContaining([bob, alice.userId]));
  expect(await sliding.request()).toBeRefused(400, "M_UNKNOWN_POS");
  expect(await lostDevice.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await useToken()).toBeRefused(403, "M_FORBIDDEN");
  expect(await devicesOfBob()).toEqual(["NEW"]);

  await expectFile(alice, keptFile, keptBytes);
  expect(await download(alice, deletedFile)).toBeRefused(404, "M_NOT_FOUND");
  await expectFile(alice, await upload(alice, deletedBytes), deletedBytes);

  // An update that follows one which the peer never had makes it fetch the whole list.
  const isLeap = ({ prev_id }: Json) => prev_id[0] > Math.max(...seen) + 10;
  await expect.poll(() => updates().some(isLeap)).toBe(true);
  expect(updates().map(({ stream_id }) => stream_id)).not.toContain(
    updates().find(isLeap).prev_id[0],
  );

  const fresh = await connect(alice, oneList());
  const waiting = alice.syncUntil(
    (next: Json) => next.rooms?.join?.[local]?.timeline.events.length,
  );
  await server.meter.untilWaiting(alice.userId);
  await admin.send(local, "After");
  expect(bodiesOf((await waiting).rooms.join[local].timeline.events)).toEqual(["After"]);
  await fresh.until((reply) => bodiesOf(reply.rooms?.[local]?.timeline ?? []).includes("After"));
  await peer.untilEvent(await alice.send(hosted.id, "After"));
  const reply = hosted.say("Welcome back");
  await ok(peer.send(server, [reply]));
  expect((await alice.messages(hosted.id)).chunk[0].event_id).toBe(reply.id);
});

test("a room that goes back to partial state fetches its members again", async () => {
  const admin = await registerAdmin(server);
  const { alice, roomId, joined, complete } = await partialScene(server);
  const earlier = await dump(server);
  await complete();
  const job = server.object("JobObject", JSON.stringify({ kind: "fetch-members", roomId }));
  const runOnce = async () => (await server.meter.settle(), job.runAlarm());
  await expect.poll(runOnce).toBe(false);

  await rollBack(server, earlier);
  await ok(admin.post("/_myelin/admin/v1/recovery"));
  await untilRecovered(server);
  const members = await ok(alice.get(path`/rooms/${roomId}/joined_members`));
  expect(Object.keys(members.joined).sort()).toEqual(joined);
});
