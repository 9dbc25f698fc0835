import { beforeAll, describe, expect, test } from "vitest";
import { ok, path, slow, startPeer, useServer } from "../../support/index.ts";
import { signIn } from "../oauth/browser.ts";
import { countIndexed as countInIndex } from "../search/stored-index.ts";
import { connect, oneList } from "../sliding-sync/connection.ts";
import {
  ADMIN,
  ageBy,
  purge,
  registerAdmin,
  setBlock,
  startPurge,
  storeSetting,
  untilPurged,
} from "./admin.ts";

const server = useServer({ federate: true });

let admin, alice, bob;
beforeAll(async () => {
  [admin, alice, bob] = await Promise.all([
    registerAdmin(server),
    server.register("alice"),
    server.register("bob"),
  ]);
});

const details = (roomId) => admin.get(ADMIN + path`/v1/rooms/${roomId}`);
const joinVia = (user, roomId, peer) =>
  user.post(path`/join/${roomId}`, {}, { query: { via: peer.name } });
const bodiesIn = async (user, roomId) =>
  (await user.messages(roomId, { limit: 100 })).chunk.flatMap(({ content }) => content.body ?? []);

/** How many entries of the search index have a word, once upkeep has brought it up to date. */
async function countIndexed(word: string): Promise<number> {
  await server.runScheduled();
  return countInIndex(server, word);
}

/** The names of each table's columns. */
async function readSchema(): Promise<Map<string, string[]>> {
  const rows = await server.query(`WITH own AS MATERIALIZED (
      SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_cf_*')
    SELECT own.name AS tableName, json_group_array(field.name) AS fields
    FROM own CROSS JOIN pragma_table_info(own.name) AS field GROUP BY own.name`);
  return new Map(rows.map(({ tableName, fields }) => [tableName, JSON.parse(fields)]));
}

/** How many rows each table has that belong to the room, or that mention one of the texts. */
async function tracesOf(roomKey: number, texts: string[]) {
  const traces = {};
  for (const [table, fields] of await readSchema()) {
    const row = fields.map((field) => `coalesce("${field}", '')`).join(" || ");
    const byKey = fields.includes("room_key") ? `room_key = ${roomKey}` : "FALSE";
    const [{ count }] = await server.query(
      `SELECT count(*) AS count FROM ${table}
       WHERE ${byKey} OR EXISTS (SELECT 1 FROM json_each(?) AS text WHERE instr(${row.replaceAll('coalesce("', `coalesce(${table}."`)}, text.value))`,
      JSON.stringify(texts),
    );
    if (count > 0) traces[table] = count;
  }
  return traces;
}

test("an admin inspects rooms that they are not in, and can take one over", async () => {
  const small = await alice.createRoom({
    name: "Garden <b>",
    topic: "Roses",
    preset: "private_chat",
  });
  const large = await alice.createRoom({
    name: "Big garden",
    visibility: "public",
    room_alias_name: "big",
  });
  await ok(admin.post(ADMIN + path`/v1/join/${`#big:${server.name}`}`, { user_id: bob.userId }));

  const list = (query) => ok(admin.get(`${ADMIN}/v1/rooms`, { search_term: "GARDEN", ...query }));
  const idsIn = async (query) => (await list(query)).rooms.map((room) => room.room_id);
  expect(await idsIn({ order_by: "name", dir: "b" })).toEqual([small, large]);
  expect(await idsIn({ order_by: "joined_members" })).toEqual([large, small]);
  expect(await idsIn({ public_rooms: "false" })).toEqual([small]);
  expect(await idsIn({ empty_rooms: "true" })).toEqual([]);
  expect(await idsIn({ search_term: small, order_by: "federatable" })).toEqual([small]);
  expect(await list({ limit: 1 })).toMatchObject({ total_rooms: 2, next_batch: 1 });
  expect(await ok(details(small))).toMatchObject({
    name: "Garden <b>",
    topic: "Roses",
    creator: alice.userId,
    joined_local_members: 1,
    join_rules: "invite",
    federatable: true,
    public: false,
  });
  const { members } = await ok(admin.get(ADMIN + path`/v1/rooms/${large}/members`));
  expect(members).toEqual([alice.userId, bob.userId]);

  await ok(admin.post(ADMIN + path`/v1/rooms/${small}/make_room_admin`, {}));
  await admin.join(small);
  await admin.setState(small, "m.room.topic", { topic: "Weeds" });
  const { state } = await ok(
    admin.get(ADMIN + path`/v1/rooms/${small}/state`, { type: "m.room.topic" }),
  );
  expect(state).toMatchObject([{ sender: admin.userId, content: { topic: "Weeds" } }]);

  const browser = await signIn(server, admin);
  expect((await browser.open("/admin/rooms?search=garden")).html).toContain("Garden &lt;b&gt;");
  const page = await browser.open(`/admin/room?room_id=${encodeURIComponent(large)}`);
  expect(page.html).toContain(bob.userId);
  expect(
    (await browser.submit(page, { room_id: ` ${large} ` }, "/admin/rooms/block")).html,
  ).toContain("Blocked by");
  expect((await browser.open("/admin/rooms/blocked")).html).toContain(large);
  await browser.submit(await browser.open(page.url.replace("/room?", "/room/purge?")));
  await expect
    .poll(async () => (await browser.open(page.url)).html, { timeout: 10_000 })
    .toContain("was purged");
});

describe("a blocked room", () => {
  test("lets nobody in and takes nothing from other servers, until it is unblocked", async () => {
    const peer = await startPeer();
    const roomId = await alice.createRoom({ preset: "public_chat" });
    const copy = await peer.join(server, roomId, peer.userId("eve"));
    await alice.send(roomId, "The room's object has it in memory");
    await setBlock(admin, roomId);

    const makeJoin = path`/v1/make_join/${roomId}/${peer.userId("mallory")}`;
    const lateJoin = copy.build({
      type: "m.room.member",
      sender: peer.userId("trent"),
      stateKey: peer.userId("trent"),
      content: { membership: "join" },
    });
    const refused = [
      await bob.post(path`/join/${roomId}`, {}),
      await alice.post(path`/rooms/${roomId}/invite`, { user_id: bob.userId }),
      await alice.post(path`/rooms/${roomId}/invite`, { user_id: peer.userId("carol") }),
      await alice.put(path`/rooms/${roomId}/state/m.room.member/${bob.userId}`, {
        membership: "invite",
      }),
      await alice.put(path`/directory/list/room/${roomId}`, { visibility: "public" }),
      await peer.to(server).get(makeJoin, { ver: "12" }),
      await peer.to(server).put(path`/v2/send_join/${roomId}/${lateJoin.id}`, lateJoin.pdu),
    ];
    for (const reply of refused)
      expect([reply.status, reply.body.error]).toEqual([403, expect.stringMatching(/blocked/)]);
    const unheard = copy.say("Unheard");
    expect((await ok(peer.send(server, [unheard]))).pdus[unheard.id].error).toMatch(/blocked/);
    expect(await bodiesIn(alice, roomId)).not.toContain("Unheard");
    await alice.send(roomId, "Members may still speak");

    await setBlock(admin, roomId, false);
    await bob.join(roomId);
  });

  test("is read as far as it is held, with no history fetched", async () => {
    const peer = await startPeer();
    const hosted = peer.createRoom();
    hosted.say("From before");
    await ok(joinVia(alice, hosted.id, peer));
    await alice.send(hosted.id, "Held");
    await setBlock(admin, hosted.id);
    expect(await bodiesIn(alice, hosted.id)).toEqual(["Held"]);
    await setBlock(admin, hosted.id, false);
    expect(await bodiesIn(alice, hosted.id)).toEqual(["Held", "From before"]);
  });

  test("need not be one that the server has seen", async () => {
    const peer = await startPeer();
    const hosted = peer.createRoom();
    await setBlock(admin, hosted.id);
    expect(await joinVia(alice, hosted.id, peer)).toBeRefused(403, "M_FORBIDDEN");
    expect(
      await alice.post(path`/knock/${hosted.id}`, {}, { query: { via: peer.name } }),
    ).toBeRefused(403, "M_FORBIDDEN");
    expect(peer.received).toEqual([]);

    const invite = hosted.setMembership(alice.userId, "invite", {
      sender: hosted.user,
      fields: { origin: peer.name },
    });
    const body = {
      event: invite.pdu,
      room_version: "12",
      invite_room_state: [hosted.state("m.room.create").pdu],
    };
    const send = () => peer.to(server).put(path`/v2/invite/${hosted.id}/${invite.id}`, body);
    expect(await send()).toBeRefused(403, "M_FORBIDDEN");

    // An invite from before the block can be turned down, but not taken up.
    await setBlock(admin, hosted.id, false);
    await ok(send());
    await setBlock(admin, hosted.id);
    expect(await joinVia(alice, hosted.id, peer)).toBeRefused(403, "M_FORBIDDEN");
    await alice.leave(hosted.id);
  });
});

describe("a purge", () => {
  test("reaches every table that refers to rooms or events, but for those that must stay", async () => {
    const withoutKey = [...(await readSchema())]
      .filter(([, fields]) => !fields.includes("room_key"))
      .filter(([, fields]) => fields.some((field) => /(room|event)_(id|key)s?$/.test(field)))
      .map(([table]) => table);
    const deletedByName = ["account_data", "event_json", "state_deltas"];
    // Users' own key backups, the admins' records, and the search index's list of what to delete.
    const kept = ["backup_sessions", "blocked_rooms", "room_purges", "search_removals"];
    // A failed join must still be taken back from its server. Its row then goes by itself.
    kept.push("unconfirmed_memberships");
    const advice = "Give a new table a room_key column, so that a purge clears it";
    expect(withoutKey.sort(), advice).toEqual([...deletedByName, ...kept].sort());
  });

  test(
    "leaves only the news of it, tells everybody, and lets the room be joined again",
    slow,
    async () => {
      const peer = await startPeer();
      const hosted = peer.createRoom();
      const roomId = hosted.id;
      const deltas = () => server.query("SELECT * FROM state_deltas");
      const othersDeltas = await deltas();
      await ok(joinVia(alice, roomId, peer));
      await bob.join(roomId);
      const root = await alice.send(roomId, "Secret plans");
      const last = await bob.send(roomId, {
        msgtype: "m.text",
        body: "Secret reply",
        "m.relates_to": { rel_type: "m.thread", event_id: root },
      });
      await peer.untilEvent(last);
      const prev = hosted.tips;
      const topic = (text) =>
        hosted.add({ type: "m.room.topic", stateKey: "", content: { topic: text }, prev });
      const fork = [topic("Secret one"), topic("Secret two")];
      fork.push(
        hosted.say("Secret on a branch", { prev: [fork[0]] }),
        hosted.say("Secret on the other", { prev: [fork[1]] }),
      );
      await ok(peer.send(server, fork));
      await ok(
        alice.post(path`/rooms/${roomId}/read_markers`, { "m.read": last, "m.fully_read": last }),
      );
      await ok(alice.put(path`/directory/room/${`#doomed:${server.name}`}`, { room_id: roomId }));
      const neighbour = await alice.createRoom();
      await alice.send(neighbour, "Unharmed");
      const [{ room_key: roomKey }] = await server.query(
        "SELECT room_key FROM rooms WHERE room_id = ?",
        roomId,
      );
      expect(await deltas()).not.toEqual(othersDeltas);
      expect(await countIndexed("secret")).toBeGreaterThan(0);
      await Promise.all([alice.sync(), bob.sync()]);
      const sliding = await connect(bob, oneList());

      // The job survives a failure, and the room is closed meanwhile.
      const fault = await server.meter.fault({ sql: /DELETE FROM event_json/, effect: "hold" });
      await server.meter.fault({ sql: /DELETE FROM room_servers/, effect: "fail-after" });
      const purgeId = await startPurge(admin, roomId);
      await fault.untilHit();
      expect(await joinVia(alice, roomId, peer)).toBeRefused(403, "M_FORBIDDEN");
      expect(await alice.get(path`/rooms/${roomId}/messages`, { dir: "b" })).toBeRefused(
        403,
        "M_FORBIDDEN",
      );
      await fault.release();
      const { shutdown_room: outcome } = await untilPurged(admin, purgeId);
      expect(outcome.kicked_users.sort()).toEqual([alice.userId, bob.userId]);

      const left = peer.pdus.filter((pdu) => pdu.content.membership === "leave");
      expect(new Set(left.map((pdu) => pdu.sender))).toEqual(new Set([alice.userId, bob.userId]));
      const { rooms } = await alice.sync({ since: alice.nextBatch });
      expect(rooms.leave[roomId].timeline.events).toMatchObject([
        { content: { membership: "leave" } },
      ]);
      expect(JSON.stringify((await sliding.sync()).rooms[roomId])).toContain('"leave"');
      expect(JSON.stringify(await alice.sync())).not.toContain(roomId);
      expect(await details(roomId)).toBeRefused(404, "M_NOT_FOUND");
      expect(await tracesOf(0, ["Secret", root])).toEqual({});
      expect(await countIndexed("secret")).toBe(0);
      expect(await deltas()).toEqual(othersDeltas);
      expect(await tracesOf(roomKey, [roomId])).toEqual({
        admin_log: 1,
        room_purges: 1,
        rooms: 1,
        memberships: 2,
        events: 2,
        event_json: 2,
      });
      expect(await bodiesIn(alice, neighbour)).toEqual(["Unharmed"]);

      await ok(joinVia(bob, roomId, peer));
      await peer.untilEvent(await bob.send(roomId, "Back again"));
      await ok(peer.send(server, [hosted.say("Welcome back")]));
      await bob.syncUntil((sync) =>
        JSON.stringify(sync.rooms?.join?.[roomId] ?? {}).includes("Welcome back"),
      );
      expect((await sliding.sync()).rooms[roomId].initial).toBe(true);

      // In time the news goes too, but not from a room that is in use again.
      const age = async () => {
        await server.query("UPDATE room_purges SET finished_at = 1");
        await server.runScheduled();
      };
      await age();
      expect((await ok(details(roomId))).joined_local_members).toBe(1);
      await purge(admin, roomId);
      await age();
      expect(await tracesOf(roomKey, [roomId])).toEqual({ admin_log: 2 });
    },
  );

  test("takes a large room in bounded steps", slow, async () => {
    const roomId = await alice.createRoom();
    const template = await alice.send(roomId, "Filler");
    const many = `(WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2100) SELECT i FROM n),
      events AS e WHERE e.event_id = ?`;
    await server.query(
      `INSERT INTO events (event_key, event_id, room_key, type, sender, contains_url, outcome, relay, sent_at, untimely)
       SELECT -i, '$filler' || i, room_key, type, sender, 0, 'outlier', 0, 0, 0 FROM ${many}`,
      template,
    );
    await server.query(
      `INSERT INTO waiting_redactions SELECT room_key, '$filler' || i, -i, NULL FROM ${many}`,
      template,
    );

    const { log } = await server.meter.measure(() => purge(admin, roomId));
    expect(await tracesOf(0, ["$filler"])).toEqual({});
    const steps = (table) => log.filter(({ sql }) => sql?.includes(`DELETE FROM ${table}`)).length;
    expect([steps('"waiting_redactions"'), steps("event_json")]).toEqual([2, 5]);
  });

  test("can move the members and aliases to a new room, and keep the old one", async () => {
    const roomId = await alice.createRoom({ room_alias_name: "moved", invite: [bob.userId] });
    const body = { purge: false, block: true, new_room_user_id: admin.userId, message: "Closed" };
    const outcome = await ok(admin.delete(ADMIN + path`/v1/rooms/${roomId}`, body));
    const [alias] = outcome.local_aliases;
    expect((await ok(alice.get(path`/directory/room/${alias}`))).room_id).toBe(outcome.new_room_id);
    expect(await bodiesIn(alice, outcome.new_room_id)).toEqual(["Closed"]);
    expect(
      await alice.put(path`/rooms/${outcome.new_room_id}/send/m.room.message/1`, {
        msgtype: "m.text",
        body: "Why?",
      }),
    ).toBeRefused(403, "M_FORBIDDEN");
    expect((await ok(details(roomId))).joined_members).toBe(0);
    expect(await ok(admin.get(ADMIN + path`/v1/rooms/${roomId}/block`))).toEqual({
      block: true,
      user_id: admin.userId,
    });
  });

  test("makes its own space in a full database", async () => {
    const roomId = await alice.createRoom();
    const eventId = await alice.send(roomId, "Bulk");
    // The database takes no more until something has been deleted.
    const full = await server.meter.fault({
      sql: /INSERT( OR \w+)? INTO (?!search_removals)/,
      effect: "fail-before",
      error: "full",
      times: "always",
    });
    const deletion = await server.meter.fault({
      sql: /DELETE FROM event_json/,
      effect: "hold-reply",
    });
    const starting = startPurge(admin, roomId);
    await deletion.untilHit();
    await expect
      .poll(() => server.query("SELECT 1 FROM events WHERE event_id = ?", eventId))
      .toEqual([]);
    await full.release();
    await deletion.release();
    await untilPurged(admin, await starting);
    expect(await details(roomId)).toBeRefused(404, "M_NOT_FOUND");
  });
});

test("retention erases old messages, and the room goes on federating", slow, async () => {
  const [peer, newcomer] = [await startPeer(), await startPeer()];
  const roomId = await alice.createRoom({ preset: "public_chat", name: "Kept" });
  const copy = await peer.join(server, roomId, peer.userId("eve"));
  const old = await alice.send(roomId, "Ancient, from here");
  await peer.untilEvent(old);
  const tip = copy.say("Ancient, from afar");
  await ok(peer.send(server, [tip]));
  await ageBy(server, 31);
  const elsewhere = await alice.createRoom();
  await alice.send(elsewhere, "Recent");

  const { log } = await server.meter.measure(() => server.runScheduled());
  expect(log.filter(({ kind }) => kind === "object")).toEqual([]);
  expect(await bodiesIn(alice, roomId)).toHaveLength(2);

  expect(await countIndexed("ancient")).toBe(2);

  const undo = await storeSetting(server, "MESSAGE_RETENTION_DAYS", "30");
  await server.runScheduled();
  await expect.poll(() => bodiesIn(alice, roomId)).toEqual([]);
  await undo();
  expect(await tracesOf(0, ["Ancient"])).toEqual({});
  expect(await countIndexed("ancient")).toBe(0);
  expect(await bodiesIn(alice, elsewhere)).toEqual(["Recent"]);
  expect(await alice.get(path`/rooms/${roomId}/event/${old}`)).toBeRefused(404, "M_NOT_FOUND");
  expect((await ok(details(roomId))).name).toBe("Kept");
  expect((await alice.sync()).rooms.join[roomId].unread_notifications.notification_count).toBe(0);

  const { pdus } = await ok(
    peer.to(server).get(path`/v1/backfill/${roomId}`, { v: tip.id, limit: 2 }),
  );
  expect(pdus).toContainEqual({ ...tip.pdu, content: {}, unsigned: undefined });
  await ok(peer.send(server, [copy.say("After")]));
  await newcomer.join(server, roomId, newcomer.userId("ned"));
  await peer.untilEvent(await alice.send(roomId, "Later"));
  expect(await bodiesIn(alice, roomId)).toEqual(["Later", "After"]);
});

test("an admin erases a room's history up to an event or a time, local messages only on request", async () => {
  const peer = await startPeer();
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const copy = await peer.join(server, roomId, peer.userId("eve"));
  await ok(peer.send(server, [copy.say("Theirs")]));
  await alice.send(roomId, "Ours");
  const edge = await alice.send(roomId, "Edge");
  async function erase(body) {
    const { purge_id: id } = await ok(admin.post(ADMIN + path`/v1/purge_history/${roomId}`, body));
    await expect
      .poll(() => ok(admin.get(`${ADMIN}/v1/purge_history_status/${id}`)))
      .toEqual({ status: "complete" });
    return bodiesIn(alice, roomId);
  }

  expect(await erase({ purge_up_to_ts: 1, delete_local_events: true })).toHaveLength(3);
  expect(await erase({ purge_up_to_ts: Date.now() })).toEqual(["Edge", "Ours"]);
  expect(await erase({ purge_up_to_event_id: edge, delete_local_events: true })).toEqual(["Edge"]);
});
