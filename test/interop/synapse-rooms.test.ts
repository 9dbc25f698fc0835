import { randomBytes, randomUUID } from "node:crypto";
import { globSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { describe, expect, test } from "vitest";
import { myelin } from "../launcher/command.ts";
import { Account, bodiesOf, escape } from "../peers/account.ts";
import { DIRECTIONS, usePair } from "../peers/pair.ts";
import type { Json } from "../support/client.ts";

const pair = usePair({
  flags: ["--var=DATABASE_TARGET_MB=1"],
  // Synapse refuses a pushed event from before its join, unless it comes so soon that it is ignored.
  expected: (name) =>
    name.startsWith("sticky")
      ? /Rejecting: failed to fetch|Failed to handle PDU|isn't divulging/
      : undefined,
});

/** Runs a count in one side's main database. */
function countIn(side: "myelin" | "synapse", query: string, parameter: string) {
  const files = globSync(pair[side].database ?? join(pair[side].dataDir!, "**/*D1*/*.sqlite"));
  return files.flatMap((file) => {
    using db = new DatabaseSync(file, { readOnly: true });
    if (!db.prepare("SELECT 1 FROM sqlite_master WHERE name = 'rooms'").get()) return [];
    return db.prepare(query).get(parameter)!.total;
  });
}

/** How each server records that a room's state was partial, and is now whole. */
const WAS_PARTIAL = {
  myelin: "SELECT count(*) AS total FROM rooms WHERE room_id = ? AND whole_at > 0",
  synapse: "SELECT count(*) AS total FROM un_partial_stated_room_stream WHERE room_id = ?",
};

describe.for(DIRECTIONS)("in a room made on $host", ({ host, guest }) => {
  const meet = () => Promise.all([host, guest, guest].map((side) => Account.register(pair[side])));

  /** Each can see and download what the other sends. */
  async function exchangeFiles(roomId: string, sender: Account, receiver: Account) {
    const bytes = randomBytes(100_000);
    const file = new Blob([bytes], { type: "application/octet-stream" });
    const { content_uri: url } = await sender.call("POST", "/_matrix/media/v3/upload", file);
    const sent = await sender.say(roomId, "A file", { msgtype: "m.file", url });
    const { content } = await receiver.untilEvent(roomId, sent);
    const download = await receiver.fetch(
      "GET",
      content.url.replace("mxc://", "/_matrix/client/v1/media/download/"),
    );
    expect(download.status).toBe(200);
    expect(bytes.equals(await download.bytes())).toBe(true);
  }

  test("sticky events reach a server that is in the room, and one that joins later", async () => {
    const [alice, bob] = await meet();
    const roomId = await alice.createRoom({ preset: "public_chat" });
    const early = await alice.stick(roomId);
    await alice.say(roomId, "Before Bob");
    await bob.enter("join", roomId, alice.home);
    // Synapse neither pushes nor takes those from before a join, so either side must backfill.
    await bob.history(roomId);
    await alice.untilMembership(roomId, bob, "join");
    const [hers, his] = [await alice.stick(roomId), await bob.stick(roomId)];
    await bob.untilEvent(roomId, hers);
    await alice.untilEvent(roomId, his);
    for (const user of [alice, bob])
      await expect.poll(() => user.stickyIds(roomId)).toEqual([early, hers, his].toSorted());

    await alice.inRoom("PUT", roomId, `/redact/${escape(hers)}/${randomUUID()}`, {});
    await expect.poll(() => bob.stickyIds(roomId)).toEqual([early, his].toSorted());
  });

  test("a ban removes its target's messages on both servers", async () => {
    const [alice, bob, carol] = await meet();
    const roomId = await alice.createRoom({ preset: "public_chat" });
    for (const user of [bob, carol]) await user.enter("join", roomId, alice.home);
    const spam = await bob.say(roomId, "Spam");
    await alice.untilEvent(roomId, spam);
    const ban = { user_id: bob.userId, "org.matrix.msc4293.redact_events": true };
    await alice.inRoom("POST", roomId, "/ban", ban);
    for (const reader of [alice, carol]) {
      const read = () => reader.inRoom("GET", roomId, `/event/${escape(spam)}`);
      await expect.poll(async () => (await read()).content).toEqual({});
      expect((await read()).unsigned.redacted_because.state_key).toBe(bob.userId);
    }
  });

  test.for(["1", "5", "10", "11", "12"])(
    "version %s: join, backfill, messages, media, redaction, invite and ban",
    async (version) => {
      const [alice, bob, carol] = await meet();
      const roomId = await alice.createRoom({ room_version: version, preset: "public_chat" });
      const earlier = ["One", "Zwei, drü", '三 😀 \u2028"\\'];
      for (const body of earlier) await alice.say(roomId, body);

      await bob.enter("join", roomId, alice.home);
      await alice.untilMembership(roomId, bob, "join");
      await expect.poll(async () => bodiesOf(await bob.history(roomId))).toEqual(earlier);

      for (const [sender, receiver] of [
        [alice, bob],
        [bob, alice],
      ]) {
        await exchangeFiles(roomId, sender, receiver);
        const regretted = await sender.say(roomId, "A secret");
        expect((await receiver.untilEvent(roomId, regretted)).content.body).toBe("A secret");
        await sender.inRoom("PUT", roomId, `/redact/${escape(regretted)}/${randomUUID()}`, {});
        const read = () => receiver.inRoom("GET", roomId, `/event/${escape(regretted)}`);
        await expect.poll(async () => (await read()).content).toEqual({});
      }

      // To a server that is in the room.
      await alice.moderate("invite", roomId, carol);
      await carol.untilSync((sync) => sync.rooms?.invite?.[roomId]);
      await bob.untilMembership(roomId, carol, "invite");
      await carol.enter("join", roomId);
      await alice.untilMembership(roomId, carol, "join");

      await alice.moderate("ban", roomId, bob);
      await carol.untilMembership(roomId, bob, "ban");
      expect((await bob.fetch("POST", `/join/${escape(roomId)}`, {})).status).toBe(403);
      expect(await carol.state(roomId)).toEqual(await alice.state(roomId));

      // To one that is not.
      const privateId = await alice.createRoom({
        room_version: version,
        name: "Private",
        invite: [bob.userId],
      });
      const invite = await bob.untilSync((sync) => sync.rooms?.invite?.[privateId]);
      expect(invite.invite_state.events).toContainEqual(
        expect.objectContaining({ content: { name: "Private" } }),
      );
      await bob.enter("join", privateId);
      await alice.untilEvent(privateId, await bob.say(privateId, "Thank you"));
    },
  );

  test("a join omits the members, who are then fetched", async () => {
    const [alice, bob, carol] = await meet();
    const others = await Promise.all([1, 2, 3].map(() => Account.register(pair[host])));
    const [quiet, gone, banned] = others;
    const roomId = await alice.createRoom({ preset: "public_chat", name: "Crowd" });
    for (const user of others) await user.enter("join", roomId);
    await gone.inRoom("POST", roomId, "/leave", {});
    await alice.moderate("ban", roomId, carol);
    await alice.moderate("ban", roomId, banned);

    await bob.enter("join", roomId, alice.home);
    const [first, reply] = await Promise.all([
      bob.say(roomId, "Hello"),
      quiet.say(roomId, "Welcome"),
    ]);
    await alice.untilEvent(roomId, first);
    await bob.untilEvent(roomId, reply);
    await expect.poll(() => countIn(guest, WAS_PARTIAL[guest], roomId)).toEqual([1]);
    expect(await bob.state(roomId)).toEqual(await alice.state(roomId));
    await expect(carol.enter("join", roomId, alice.home)).rejects.toThrow(/403/);
  });

  test("an invite is turned down, and another is taken back", async () => {
    const [alice, bob, carol] = await meet();
    const roomId = await alice.createRoom({ invite: [bob.userId, carol.userId] });
    await bob.untilSync((sync) => sync.rooms?.invite?.[roomId]);
    await bob.inRoom("POST", roomId, "/leave", {});
    await alice.untilMembership(roomId, bob, "leave");

    const since = await carol.untilSync((sync) => sync.rooms?.invite?.[roomId] && sync.next_batch);
    await alice.moderate("kick", roomId, carol);
    await carol.untilSync((sync) => sync.rooms?.leave?.[roomId], since);
  });

  test("a server leaves, and joins again by alias", async () => {
    const [alice, bob] = await meet();
    const alias = randomUUID();
    const roomId = await alice.createRoom({ preset: "public_chat", room_alias_name: alias });
    await bob.enter("join", roomId, alice.home);
    await bob.inRoom("POST", roomId, "/leave", {});
    await alice.untilMembership(roomId, bob, "leave");
    await alice.say(roomId, "While you were out");
    await alice.setState(roomId, "m.room.topic", { topic: "New" });

    await bob.enter("join", `#${alias}:${alice.home.name}`);
    await alice.untilEvent(roomId, await bob.say(roomId, "Back"));
    expect(await bob.state(roomId)).toEqual(await alice.state(roomId));
    await expect
      .poll(async () => bodiesOf(await bob.history(roomId)))
      .toEqual(["While you were out", "Back"]);
  });

  const withJoinRule = (content: object) => ({
    room_version: "12",
    name: "Club",
    initial_state: [{ type: "m.room.join_rules", state_key: "", content }],
  });

  test("a knock is taken back, and another is answered", async () => {
    const [alice, bob, carol] = await meet();
    const roomId = await alice.createRoom(withJoinRule({ join_rule: "knock" }));
    for (const knocker of [bob, carol]) {
      await knocker.enter("knock", roomId, alice.home);
      await alice.untilMembership(roomId, knocker, "knock");
      const { knock_state: shown } = await knocker.untilSync((sync) => sync.rooms?.knock?.[roomId]);
      expect(shown.events).toContainEqual(expect.objectContaining({ content: { name: "Club" } }));
    }
    await carol.inRoom("POST", roomId, "/leave", {});
    expect((await carol.sync()).rooms?.knock?.[roomId]).toBeUndefined();
    // Synapse tells no other server that a knock was taken back.
    if (guest === "myelin") await alice.untilMembership(roomId, carol, "leave");
    await alice.moderate("invite", roomId, bob);
    await bob.untilSync((sync) => sync.rooms?.invite?.[roomId]);
    await bob.enter("join", roomId);
    await alice.untilEvent(roomId, await bob.say(roomId, "Thank you"));
  });

  test("a restricted room lets in the members of another, and nobody else", async () => {
    const [alice, bob, carol] = await meet();
    const lobby = await alice.createRoom({ preset: "public_chat" });
    const allow = [{ type: "m.room_membership", room_id: lobby }];
    const roomId = await alice.createRoom(withJoinRule({ join_rule: "restricted", allow }));
    await expect(carol.enter("join", roomId, alice.home)).rejects.toThrow(/403/);

    await bob.enter("join", lobby, alice.home);
    await bob.enter("join", roomId, alice.home);
    await alice.untilEvent(roomId, await bob.say(roomId, "In"));
    const member = await alice.inRoom("GET", roomId, `/state/m.room.member/${escape(bob.userId)}`);
    expect(member.join_authorised_via_users_server).toBe(alice.userId);
  });

  test("typing and receipts cross", async () => {
    const [alice, bob] = await meet();
    const roomId = await alice.createRoom({ preset: "public_chat" });
    await bob.enter("join", roomId, alice.home);
    const latest = await alice.say(roomId, "Read this");
    await bob.untilEvent(roomId, latest);
    const ephemeral = (type: string, holds: (content: Json) => unknown) =>
      alice.untilSync((sync) =>
        sync.rooms?.join?.[roomId]?.ephemeral?.events.some(
          (event: Json) => event.type === type && holds(event.content),
        ),
      );

    await bob.inRoom("PUT", roomId, `/typing/${escape(bob.userId)}`, {
      typing: true,
      timeout: 30_000,
    });
    await ephemeral("m.typing", ({ user_ids }) => user_ids.includes(bob.userId));
    await bob.inRoom("POST", roomId, `/receipt/m.read/${escape(latest)}`, {});
    await ephemeral("m.receipt", (content) => content[latest]?.["m.read"]?.[bob.userId]);
  });
});

/** How many of these events still have their JSON in Myelin's database. */
const countInDatabase = (ids: string[]) =>
  countIn(
    "myelin",
    `SELECT count(*) AS total FROM json_each(?)
     JOIN events ON event_id = value JOIN event_json USING (event_key)`,
    JSON.stringify(ids),
  );

test("Synapse joins a room, and backfills all of its moved history", async () => {
  const [alice, bob] = [await Account.register(pair.myelin), await Account.register(pair.synapse)];
  // State never moves, so this keeps the database above its target.
  const ballast = await alice.createRoom({});
  for (let part = 0; part < 18; part++)
    await alice.setState(ballast, `org.example.part${part}`, { text: "x".repeat(60_000) });

  const roomId = await alice.createRoom({ preset: "public_chat" });
  const sent: string[] = [];
  for (let index = 0; index < 300; index++) {
    if (index % 70 === 0) await alice.setState(roomId, "m.room.topic", { topic: `At ${index}` });
    const inThread = { "m.relates_to": { rel_type: "m.thread", event_id: sent[0] } };
    const more = index % 10 === 9 ? inThread : { msgtype: "m.notice" };
    sent.push(await alice.say(roomId, `Message ${index}`, more));
  }
  await alice.inRoom("PUT", roomId, `/redact/${escape(sent[150])}/${randomUUID()}`, {});
  const summary = ({ event_id, type, content }: Json) => ({ event_id, type, content });
  const before = (await alice.history(roomId)).map(summary);

  const promotion = await myelin([
    "user",
    "make-admin",
    alice.userId,
    "--data",
    pair.myelin.dataDir!,
  ]);
  expect(promotion.status).toBe(0);
  await expect
    .poll(async () => {
      await alice.call("POST", "/_myelin/admin/v1/upkeep", {});
      return countInDatabase(sent);
    })
    .toEqual([0]);

  await bob.enter("join", roomId, alice.home);
  await expect
    .poll(async () => (await bob.history(roomId)).slice(0, -1).map(summary))
    .toEqual(before);
  expect(countInDatabase(sent)).toEqual([0]);
});

test("Synapse accepts events from before and after a rotation of the signing key", async () => {
  const [alice, bob] = await Promise.all(
    [pair.myelin, pair.synapse].map((home) => Account.register(home)),
  );
  const rotate = async () =>
    expect(await myelin(["keys", "rotate", "--data", pair.myelin.dataDir!])).toMatchObject({
      stdout: expect.stringContaining("The server signs with ed25519:"),
    });
  const shared = await alice.createRoom({ preset: "public_chat" });
  await bob.enter("join", shared, alice.home);
  await bob.untilEvent(shared, await alice.say(shared, "By a key that Synapse has cached"));

  await rotate();
  const later = await alice.createRoom({ preset: "public_chat" });
  await alice.say(later, "By a key that Synapse knows only as an old one");
  await rotate();
  await alice.say(later, "By the newest key");

  await bob.untilEvent(shared, await alice.say(shared, "Sent after both rotations"));
  await alice.untilEvent(shared, await bob.say(shared, "An answer"));
  await bob.enter("join", later, alice.home);
  await expect
    .poll(async () => bodiesOf(await bob.history(later)))
    .toEqual(["By a key that Synapse knows only as an old one", "By the newest key"]);
});
