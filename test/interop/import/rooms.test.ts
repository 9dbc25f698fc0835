// Rooms whose graphs are hard to carry over, with nearly all of their history moved to segments.
import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { Account, bodiesOf, escape } from "../../peers/account.ts";
import type { Json } from "../../support/client.ts";
import { startService } from "../../support/mock-service.ts";
import { readEverything } from "./reading.ts";
import { newAuthority, type Site, startSite } from "./site.ts";

/** Bob and Mallory are on the peer. Only their own scenes read Erin's rooms, so gaps there stay open. */
type Cast = Record<"alice" | "carol" | "erin" | "bob" | "mallory", Account> & {
  site: Site;
  peer: Site;
  bridge: Awaited<ReturnType<typeof startBridge>>;
};

/** Fills Synapse, and returns what to check once Myelin has taken its place. */
type Scene = (cast: Cast) => Promise<() => Promise<void>>;

const PUBLIC = { preset: "public_chat" };

const idsOf = (events: Json[]): string[] => events.map(({ event_id }) => event_id);

const redact = (user: Account, roomId: string, eventId: string) =>
  user.inRoom("PUT", roomId, `/redact/${escape(eventId)}/${randomUUID()}`, { reason: "Oops" });

async function untilHeld(user: Account, roomId: string, eventId: string) {
  const read = async () =>
    (await user.fetch("GET", `/rooms/${escape(roomId)}/event/${escape(eventId)}`)).status;
  await expect.poll(read).toBe(200);
}

async function converse(roomId: string, one: Account, other: Account) {
  await untilHeld(other, roomId, await one.say(roomId, "Are you there?"));
  await untilHeld(one, roomId, await other.say(roomId, "I am"));
  expect(await one.state(roomId)).toEqual(await other.state(roomId));
}

/** Runs some steps while neither server can reach the other. */
async function apart<Result>({ site, peer }: Cast, steps: () => Promise<Result>) {
  for (const { link } of [site, peer]) link.cut();
  const result = await steps();
  for (const { link } of [site, peer]) link.heal();
  return result;
}

const inVersion =
  (version: number): Scene =>
  async ({ alice, bob }) => {
    const [host, guest] = version % 2 === 0 ? [bob, alice] : [alice, bob];
    const roomId = await host.createRoom({ room_version: String(version), topic: "First" });
    await redact(host, roomId, await host.say(roomId, "A secret"));
    await host.moderate("invite", roomId, guest);
    await host.setState(roomId, "m.room.topic", { topic: "Second" });
    await guest.enter("join", roomId, host.home);
    const latest = await host.say(roomId, '三 😀 \u2028"\\');
    await untilHeld(alice, roomId, latest);
    // Until a receipt, Synapse may go on counting the invite as unread.
    await alice.inRoom("POST", roomId, `/receipt/m.read/${escape(latest)}`, {});
    return () => converse(roomId, alice, bob);
  };

/** The rooms go side by side, since most of the time is spent waiting for the other server. */
const everyVersion: Scene = async (cast) => {
  const versions = Array.from({ length: 12 }, (_, index) => index + 1);
  const checks = await Promise.all(versions.map((version) => inVersion(version)(cast)));
  return async () => {
    await Promise.all(
      checks.map((check, index) =>
        expect.soft(check(), `version ${versions[index]}`).resolves.toBeUndefined(),
      ),
    );
  };
};

const openFork: Scene = async (cast) => {
  const { erin, bob, mallory } = cast;
  const power_level_content_override = { events: { "m.room.topic": 0 } };
  const roomId = await erin.createRoom({ ...PUBLIC, power_level_content_override });
  for (const user of [bob, mallory]) await user.enter("join", roomId, erin.home);
  await converse(roomId, erin, bob);
  const [evasion, loser] = await apart(cast, async () => {
    const { event_id } = await bob.setState(roomId, "m.room.topic", { topic: "Coffee" });
    await erin.setState(roomId, "m.room.topic", { topic: "Tea" });
    await erin.moderate("ban", roomId, mallory);
    return [await mallory.say(roomId, "I am still here"), event_id];
  });
  await untilHeld(erin, roomId, loser);
  await bob.untilMembership(roomId, mallory, "ban");
  // Synapse pages through a fork by depth, and Myelin in the order in which both servers sync it.
  const read = async () => [idsOf(await erin.history(roomId)).toSorted(), await erin.state(roomId)];
  const before = await read();
  return async () => {
    expect(await read()).toEqual(before);
    await converse(roomId, erin, bob);
    const topic = await bob.inRoom("GET", roomId, "/state/m.room.topic/");
    expect(topic).toMatchObject({ topic: "Tea" });
    expect(idsOf(await erin.history(roomId))).not.toContain(evasion);
  };
};

const openGaps: Scene = async ({ erin, bob }) => {
  const roomId = await bob.createRoom(PUBLIC);
  const first = await bob.say(roomId, "The first");
  for (let count = 0; count < 110; count++) await bob.say(roomId, `Before ${count}`);
  await erin.enter("join", roomId, bob.home);
  // Synapse backfills the latest hundred, and then fetches one event from long before them.
  const page = await erin.inRoom("GET", roomId, "/messages?dir=b&limit=5");
  expect(page.chunk).toHaveLength(5);
  const { origin_server_ts: ts } = await bob.inRoom("GET", roomId, `/event/${escape(first)}`);
  await erin.call(
    "GET",
    `/_matrix/client/v1/rooms/${escape(roomId)}/timestamp_to_event?dir=f&ts=${ts}`,
  );
  await erin.inRoom("POST", roomId, "/leave", {});
  await bob.untilMembership(roomId, erin, "leave");
  await bob.say(roomId, "While she was away");
  await erin.enter("join", roomId, bob.home);
  return async () => {
    expect(idsOf(await erin.history(roomId))).toEqual(idsOf(await bob.history(roomId)));
    await converse(roomId, erin, bob);
  };
};

const hiddenHistory: Scene = async ({ alice, carol }) => {
  const roomId = await alice.createRoom(PUBLIC);
  await alice.setState(roomId, "m.room.history_visibility", { history_visibility: "joined" });
  await alice.say(roomId, "Before");
  await carol.enter("join", roomId);
  await alice.say(roomId, "During");
  await alice.moderate("kick", roomId, carol);
  await alice.say(roomId, "After");
  await alice.setState(roomId, "m.room.name", { name: "Renamed after" });

  const forgotten = await alice.createRoom(PUBLIC);
  await carol.enter("join", forgotten);
  for (const action of ["/leave", "/forget"]) await carol.inRoom("POST", forgotten, action, {});
  return async () => {
    expect(bodiesOf(await carol.history(roomId))).toEqual(["During"]);
    expect((await carol.fetch("GET", `/rooms/${escape(forgotten)}/messages?dir=b`)).status).toBe(
      403,
    );
  };
};

const pendingEntries: Scene = async ({ carol, bob }) => {
  const invited = await bob.createRoom({ name: "Invited", invite: [carol.userId] });
  const initial_state = [{ type: "m.room.join_rules", content: { join_rule: "knock" } }];
  const knocked = await bob.createRoom({ name: "Knocked", room_version: "12", initial_state });
  await carol.enter("knock", knocked, bob.home);
  return async () => {
    await carol.enter("join", invited);
    await converse(invited, carol, bob);
    await carol.inRoom("POST", knocked, "/leave", {});
    await bob.untilMembership(knocked, carol, "leave");
  };
};

const unreadThreads: Scene = async ({ alice, carol }) => {
  const roomId = await alice.createRoom(PUBLIC);
  await carol.enter("join", roomId);
  const root = await alice.say(roomId, "Read");
  await carol.inRoom("POST", roomId, `/receipt/m.read/${escape(root)}`, {});
  await alice.say(roomId, "Reply", { "m.relates_to": { rel_type: "m.thread", event_id: root } });
  await alice.say(roomId, "Carol!", { "m.mentions": { user_ids: [carol.userId] } });
  await alice.say(roomId, "Quiet", { msgtype: "m.notice" });
  const send = () =>
    alice.inRoom("PUT", roomId, "/send/m.room.message/once", { msgtype: "m.text", body: "Last" });
  const sent = await send();
  const filter = escape(
    JSON.stringify({ room: { timeline: { unread_thread_notifications: true } } }),
  );
  async function readCounts() {
    const room = (await carol.call("GET", `/sync?filter=${filter}`)).rooms.join[roomId];
    const counts = [room.unread_notifications, room.unread_thread_notifications?.[root]];
    return counts.map((each) => [each?.notification_count ?? 0, each?.highlight_count ?? 0].join());
  }
  expect(await readCounts()).toEqual(["2,1", "1,0"]);
  return async () => {
    expect(await send()).toEqual(sent);
    expect(await readCounts()).toEqual(["2,1", "1,0"]);
    await carol.inRoom("POST", roomId, `/receipt/m.read/${escape(sent.event_id)}`, {});
    expect(await readCounts()).toEqual(["0,0", "0,0"]);
  };
};

const delayedEvent: Scene = async ({ erin }) => {
  const roomId = await erin.createRoom({});
  const path = "/send/m.room.message/later?org.matrix.msc4140.delay=3600000";
  const { delay_id } = await erin.inRoom("PUT", roomId, path, { msgtype: "m.text", body: "Later" });
  return async () => {
    await erin.call(
      "POST",
      `/_matrix/client/unstable/org.matrix.msc4140/delayed_events/${delay_id}/send`,
      {},
    );
    await expect.poll(async () => bodiesOf(await erin.history(roomId))).toEqual(["Later"]);
  };
};

const moderation: Scene = async ({ site, erin, bob }) => {
  const roomId = await erin.createRoom({});
  await erin.inRoom("POST", roomId, `/report/${escape(await erin.say(roomId, "Rude"))}`, {
    reason: "Rudeness",
  });
  const blocked = await bob.createRoom(PUBLIC);
  const admin = await Account.register(site);
  runInDatabase(
    site,
    `UPDATE users SET admin = 1 WHERE name = '${admin.userId}';
    INSERT INTO blocked_rooms (room_id, user_id) VALUES ('${blocked}', '${admin.userId}')`,
  );
  return async () => {
    await expect(erin.enter("join", blocked, bob.home)).rejects.toThrow("403");
    const { event_reports } = await admin.call("GET", "/_synapse/admin/v1/event_reports");
    expect(event_reports).toMatchObject([
      { room_id: roomId, user_id: erin.userId, reason: "Rudeness" },
    ]);
  };
};

/** It comes last, since the bridge then stays down until after the move. */
const bridgeBacklog: Scene = async ({ erin, bridge }) => {
  const roomId = await erin.createRoom({});
  await erin.say(roomId, "Delivered");
  await expect.poll(() => bridge.bodies).toContain("Delivered");
  bridge.isUp = false;
  for (const body of ["Held back", "And behind it"]) await erin.say(roomId, body);
  return async () => {
    await expect.poll(() => bridge.bodies).toContain("And behind it");
    const expected = ["Delivered", "Held back", "And behind it"];
    expect(bridge.bodies.filter((body) => expected.includes(body))).toEqual(expected);
  };
};

/** A bridge that is sent the events of every room. */
async function startBridge(folder: string) {
  const bridge = { isUp: true, bodies: new Array<string>(), file: join(folder, "bridge.yaml") };
  const service = await startService(({ body }) => {
    if (!bridge.isUp) return 503;
    bridge.bodies.push(...bodiesOf(JSON.parse(body || "{}").events ?? []));
    return {};
  });
  onTestFinished(service.stop);
  const tokens = { as_token: randomUUID(), hs_token: randomUUID() };
  const namespaces = { rooms: [{ regex: "!.*", exclusive: false }] };
  const registration = { id: "relay", url: service.url, sender_localpart: "relay", namespaces };
  await writeFile(bridge.file, JSON.stringify({ ...registration, ...tokens }));
  return bridge;
}

function runInDatabase({ synapse }: Site, sql: string) {
  using sqlite = new DatabaseSync(join(synapse.directory, "homeserver.db"), { timeout: 10_000 });
  sqlite.exec(sql);
}

/** Leaves only counts of the notifications that do not highlight, as Synapse does after a day. */
const AGE_NOTIFICATIONS = `
    DELETE FROM event_push_summary;
    INSERT INTO event_push_summary (user_id, room_id, thread_id, notif_count, stream_ordering)
    SELECT user_id, room_id, thread_id, count(*), max(stream_ordering) FROM event_push_actions AS a
    WHERE notif AND stream_ordering > (SELECT coalesce(max(event_stream_ordering), 0)
      FROM receipts_linearized WHERE user_id = a.user_id AND room_id = a.room_id)
    GROUP BY 1, 2, 3;
    DELETE FROM event_push_actions WHERE NOT highlight`;

const SCENES: Record<string, Scene> = {
  everyVersion,
  openGaps,
  hiddenHistory,
  pendingEntries,
  unreadThreads,
  openFork,
  delayedEvent,
  moderation,
  bridgeBacklog,
};

test("rooms of every version, with forks and gaps, read the same and carry on", async () => {
  const authority = await newAuthority();
  const bridge = await startBridge(authority);
  const config = { app_service_config_files: [bridge.file], max_event_delay_duration: "1d" };
  const [site, peer] = await Promise.all([startSite(authority, { config }), startSite(authority)]);
  const [alice, carol, erin, bob, mallory] = await Promise.all(
    [site, site, site, peer, peer].map((home) => Account.register(home)),
  );
  const cast = { site, peer, bridge, alice, carol, erin, bob, mallory };
  const checks = new Map<string, () => Promise<void>>();
  for (const [name, scene] of Object.entries(SCENES)) checks.set(name, await scene(cast));
  const read = () => Promise.all([alice, carol].map(readEverything));
  const before = await read();

  await site.synapse.shutDown();
  runInDatabase(site, AGE_NOTIFICATIONS);
  bridge.isUp = true;
  const { server, report } = await site.move(["--database-target-mb=1"]);
  expect(report).toContain("above its target even with all old history in R2");
  expect.soft(await read()).toEqual(before);
  for (const [name, check] of checks) await expect.soft(check(), name).resolves.toBeUndefined();
  expect(server.output.stdout + server.output.stderr).not.toContain('"level":"error"');
});
