import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { moveEverything, movedAmong, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, startPeer, type User, useServer } from "../../support/index.ts";
import { download, expectFile, upload } from "../media/requests.ts";
import {
  bodiesOf,
  membersIn,
  moderate,
  pageAll,
  publicRoom,
  putState,
  redact,
  stateOf,
  text,
  visibility,
} from "../rooms/requests.ts";
import { ADMIN, registerAdmin } from "./admin.ts";

const server = useServer({ federate: true, vars: TINY_TARGET });

const PATIENTLY = { timeout: 20_000 };

let admin: User, alice: User, bob: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
  [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
});

const rename = (user: User, displayname: string) =>
  ok(user.put(path`/profile/${user.userId}/displayname`, { displayname }));

/** All of a room that Alice can read, as text. */
const seenIn = async (roomId: string) =>
  JSON.stringify([await pageAll(alice, roomId), await stateOf(alice, roomId)]);

describe("removing a spammer", () => {
  async function newSpammer(): Promise<User> {
    const spammer = await server.register("seller");
    await rename(spammer, "SPAM name");
    return spammer;
  }

  /** Waits for a redaction to end, and returns what it could not do. */
  async function failuresOf(started: Promise<Json>): Promise<Json> {
    const url = `${ADMIN}/v1/user/redact_status/${(await started).redact_id}`;
    await expect.poll(async () => (await ok(admin.get(url))).status, PATIENTLY).toBe("complete");
    return (await ok(admin.get(url))).failed_redactions;
  }

  const askToRemove = ({ userId }: User) =>
    admin.post(path`/_myelin/admin/v1/users/${userId}/remove_spammer`);
  const remove = (spammer: User) => failuresOf(ok(askToRemove(spammer)));

  const untilGone = ({ userId }: User, roomId: string) =>
    expect
      .poll(async () => membersIn(await stateOf(alice, roomId))[userId], PATIENTLY)
      .toBe("leave");

  test("takes their messages, names, invites and media, and nobody else's", async () => {
    const spammer = await newSpammer();
    const roomId = await publicRoom(alice, [spammer]);
    await spammer.send(roomId, "SPAM");
    await alice.send(roomId, "Stop");
    const lure = await spammer.createRoom({
      preset: "trusted_private_chat",
      invite: [alice.userId, bob.userId],
    });
    await bob.join(lure);
    const picture = randomBytes(20);
    const original = await upload(alice, picture);
    const uploads = [await upload(spammer), await upload(spammer, picture)];

    expect(await remove(spammer)).toEqual({});
    expect(await spammer.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
    await untilGone(spammer, roomId);
    expect(await seenIn(roomId)).not.toContain("SPAM");
    expect(bodiesOf(await pageAll(alice, roomId))).toEqual(["Stop"]);
    expect(JSON.stringify((await alice.get(path`/profile/${spammer.userId}`)).body)).not.toContain(
      "SPAM",
    );
    expect(membersIn(await stateOf(bob, lure))).toMatchObject({
      [alice.userId]: "leave",
      [bob.userId]: "join",
    });
    for (const mxc of uploads) expect(await download(bob, mxc)).toBeRefused(404, "M_NOT_FOUND");
    await expectFile(bob, original, picture);
    const anyway = (user: User) =>
      download(user, uploads[0], { admin_unsafely_bypass_quarantine: true });
    expect([(await anyway(bob)).status, (await anyway(admin)).status]).toEqual([404, 200]);
    expect(await remove(spammer)).toEqual({});
    expect(await askToRemove(admin)).toBeRefused(403, "M_FORBIDDEN");
  });

  test("redacts while they are still a member, and withdraws invites to other servers", async () => {
    const [spammer, peer] = await Promise.all([newSpammer(), startPeer()]);
    const roomId = await publicRoom(spammer, [alice]);
    await peer.join(server, roomId);
    const spam = await spammer.send(roomId, "SPAM");
    const invitee = peer.userId("invitee");
    await ok(spammer.post(path`/rooms/${roomId}/invite`, { user_id: invitee }));

    expect(await remove(spammer)).toEqual({});
    await untilGone(spammer, roomId);
    const [leave, ...earlier] = await pageAll(alice, roomId);
    expect(leave).toMatchObject({ state_key: spammer.userId, content: { membership: "leave" } });
    await peer.untilEvent(earlier.find((event) => event.redacts === spam).event_id);
    expect(membersIn(await stateOf(alice, roomId))[invitee]).toBe("leave");
  });

  test.each(["1", "12"])(
    "works after a ban and a deactivation, on moved history, in a room of version %s",
    async (room_version) => {
      const [spammer, peer] = await Promise.all([newSpammer(), startPeer()]);
      const options = { room_version, initial_state: [visibility("joined")] };
      const roomId = await publicRoom(alice, [spammer, bob], options);
      const remote = await peer.join(server, roomId);
      const spam = await spammer.send(roomId, "SPAM");
      await ok(moderate(alice, "ban", roomId, spammer));
      const left = await publicRoom(alice, [spammer]);
      await ok(spammer.post(path`/rooms/${left}/leave`, { reason: "SPAM reason" }));
      const lure = await spammer.createRoom({ invite: [bob.userId] });
      await ok(admin.post(ADMIN + path`/v1/deactivate/${spammer.userId}`, { erase: true }));
      const latest = await alice.send(roomId, "Gone");
      await moveEverything(server);
      expect(await movedAmong(server, [spam])).toEqual([spam]);
      await bob.sync();

      expect(await remove(spammer)).toEqual({});
      expect((await seenIn(roomId)) + (await seenIn(left))).not.toContain("SPAM");
      const { rooms } = await bob.sync({ since: bob.nextBatch });
      const redaction = rooms.join[roomId].timeline.events.find((event) => event.redacts === spam);
      expect(rooms.leave).toHaveProperty([lure]);
      await peer.untilEvent(redaction.event_id);

      // The room goes on from where it was, and the ban holds.
      const { results } = await ok(
        admin.get(ADMIN + path`/v1/rooms/${roomId}/forward_extremities`),
      );
      expect(results).toMatchObject([{ event_id: latest }]);
      await peer.untilEvent(await alice.send(roomId, "Next"));
      await ok(
        peer.send(server, [remote.say("Reply", { prev: [...remote.tips, redaction.event_id] })]),
      );
      expect(bodiesOf(await pageAll(alice, roomId))).toEqual(["Reply", "Next", "Gone"]);
      expect(membersIn(await stateOf(alice, roomId))[spammer.userId]).toBe("ban");
    },
  );

  test("sends redactions to a room on another server that this one has left", async () => {
    const [spammer, peer] = await Promise.all([newSpammer(), startPeer()]);
    const hosted = peer.createRoom();
    await ok(spammer.post(path`/join/${hosted.id}`, {}, { query: { via: peer.name } }));
    const spam = await spammer.send(hosted.id, "SPAM");
    await spammer.leave(hosted.id);

    expect(await remove(spammer)).toEqual({});
    const redactionOfSpam = () => peer.pdus.find((pdu: Json) => pdu.content.redacts === spam);
    await expect.poll(redactionOfSpam, PATIENTLY).toMatchObject({ prev_events: [spam] });
  });

  test("has the admin redact a name where the spammer never could speak, or else lists it", async () => {
    const spammer = await newSpammer();
    const muted = { power_level_content_override: { events_default: 50 } };
    const withAdmin = await publicRoom(admin, [alice, spammer], muted);
    const without = await publicRoom(alice, [spammer], muted);
    const [join] = await pageAll(alice, without);

    expect(await remove(spammer)).toEqual({ [join.event_id]: expect.any(String) });
    expect(await seenIn(withAdmin)).not.toContain("SPAM");
  });

  test("an admin who is in the room redacts another server's user there", async () => {
    const [peer, roomId] = await Promise.all([startPeer(), publicRoom(admin, [alice])]);
    const spammer = peer.userId("seller");
    const remote = await peer.join(server, roomId, spammer);
    await ok(peer.send(server, [remote.say("SPAM")]));
    expect(await seenIn(roomId)).toContain("SPAM");

    const url = ADMIN + path`/v1/user/${spammer}/redact`;
    expect(await failuresOf(ok(admin.post(url, { rooms: [] })))).toEqual({});
    expect(await seenIn(roomId)).not.toContain("SPAM");
  });

  test("Synapse's redaction of a user also takes messages and names after a deactivation", async () => {
    const spammer = await newSpammer();
    const roomId = await publicRoom(alice, [spammer]);
    await spammer.send(roomId, "SPAM");
    await ok(admin.post(ADMIN + path`/v1/deactivate/${spammer.userId}`, {}));
    await untilGone(spammer, roomId);

    const url = ADMIN + path`/v1/user/${spammer.userId}/redact`;
    for (const span of [{ before_ts: 1 }, { after_ts: 2 * Date.now() }])
      await failuresOf(ok(admin.post(url, { rooms: [], ...span })));
    expect(bodiesOf(await pageAll(alice, roomId))).toEqual(["SPAM"]);
    expect(await failuresOf(ok(admin.post(url, { rooms: [] })))).toEqual({});
    expect(await seenIn(roomId)).not.toContain("SPAM");
  });
});

describe("a shadow ban", () => {
  const urlOf = ({ userId }: User) => ADMIN + path`/v1/users/${userId}/shadow_ban`;

  test("gives its user successes that nobody else sees, until it is lifted", async () => {
    const user = await server.register("quiet");
    const roomId = await publicRoom(user, [alice]);
    const room = path`/rooms/${roomId}`;
    const delayed = { delay_ms: 3_600_000, content: text("Later") };
    const { delay_id } = await ok(user.put(`${room}/delayed_event/m.room.message/1`, delayed));
    const latest = await user.send(roomId, "Before");
    await ok(admin.post(urlOf(user), {}));
    expect(await ok(admin.get(ADMIN + path`/v2/users/${user.userId}`))).toMatchObject({
      shadow_banned: true,
    });
    const knockable = await alice.createRoom();
    await alice.setState(knockable, "m.room.join_rules", { join_rule: "knock" });
    await Promise.all([alice.sync(), bob.sync()]);

    expect(await user.send(roomId, "SPAM")).toMatch(/^\$.{43}$/);
    await ok(putState(user, roomId, "m.room.topic", { topic: "SPAM" }));
    await ok(redact(user, roomId, latest));
    await ok(moderate(user, "kick", roomId, alice));
    await user.invite(roomId, bob);
    await ok(user.post(path`/knock/${knockable}`, {}));
    await ok(user.put(room + path`/typing/${user.userId}`, { typing: true }));
    await ok(user.post(`${room}/upgrade`, { new_version: "12" }));
    await ok(user.put(path`/directory/list/room/${roomId}`, {}));
    await user.createRoom({ invite: [bob.userId], visibility: "public" });
    await ok(user.post(`/_matrix/client/v1/delayed_events/${delay_id}/send`, {}));
    await rename(user, "SPAM name");
    await server.meter.settle();

    for (const other of [alice, bob]) {
      const { rooms = {} } = await other.sync({ since: other.nextBatch });
      expect({ ...rooms.join, ...rooms.invite, ...rooms.leave }).toEqual({});
    }
    expect((await ok(alice.get("/publicRooms"))).chunk).toEqual([]);
    const other = await publicRoom(alice);
    await ok(user.post(path`/join/${other}`, { reason: "SPAM" }));
    await ok(user.post(path`/rooms/${other}/leave`, { reason: "SPAM" }));
    expect(await seenIn(other)).toContain(user.userId);
    expect((await seenIn(other)) + (await seenIn(roomId))).not.toContain("SPAM");

    await user.send(roomId, "SPAM");
    await ok(admin.delete(urlOf(user)));
    await user.send(roomId, "After");
    expect(bodiesOf(await pageAll(alice, roomId))).toEqual(["After", "Before"]);
  });

  test("cannot be put on an admin", async () => {
    expect(await admin.post(urlOf(await registerAdmin(server)), {})).toBeRefused(
      403,
      "M_FORBIDDEN",
    );
  });
});
