// Profiles in /sync (MSC4429) and in sliding sync (MSC4262).
import { ClientEvent, createClient } from "matrix-js-sdk";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  type Json,
  ok,
  path,
  slow,
  startServer,
  type User,
  useServer,
} from "../../support/index.ts";
import { RATES } from "../../../src/platform/limits/requests.ts";
import { copyRows } from "../bounded-reads/copies.ts";
import { publicRoom } from "../rooms/requests.ts";
import { Connection, oneList, roomList } from "../sliding-sync/connection.ts";
import { Follower } from "../sync/follower.ts";

const server = useServer({ vars: { PRESENCE: "off" } });

const STATUS = "org.matrix.msc4426.status";
const USERS = "org.matrix.msc4429.users";
const PROFILES = "org.matrix.msc4262.profiles";
const LAZY = [["m.room.member", "$LAZY"]];
const AWAY = { text: "Away", emoji: "🌴" };

const register = (count: number) =>
  Promise.all(Array.from({ length: count }, () => server.register())) as Promise<
    [User, User, User, User]
  >;
const set = (user: User, name: string, value: unknown) =>
  ok(user.put(path`/profile/${user.userId}/${name}`, { [name]: value }));
const remove = (user: User, name: string) => ok(user.delete(path`/profile/${user.userId}/${name}`));
const filterFor = (ids: string[], isLazy = false) => ({
  "org.matrix.msc4429.profile_fields": { ids },
  room: { state: { lazy_load_members: isLazy } },
});
const withProfiles = (body: Json, config: object = {}) => ({
  ...body,
  extensions: { ...body.extensions, [PROFILES]: { enabled: true, ...config } },
});
const usersIn = (reply: Json): Json => reply.extensions[PROFILES]?.users ?? {};
const mapValues = (object: Json, convert: (value: Json) => unknown): Json =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, convert(value)]));

/** Makes a device's next sync, and gives its updates by user, with null for what was removed. */
type Next = () => Promise<Json>;

const SYNCS: [string, (user: User, fields: string[], isLazy?: boolean) => Next][] = [
  [
    "/sync",
    (user, fields, isLazy) => {
      let since: string | undefined;
      return async () => {
        const reply = await user.sync({ since, filter: filterFor(fields, isLazy) });
        since = reply.next_batch;
        return mapValues(reply[USERS] ?? {}, (entry) => entry.profile_updates);
      };
    },
  ],
  [
    "sliding sync",
    (user, fields, isLazy) => {
      const list = oneList({ required_state: isLazy ? LAZY : [], timeline_limit: 1 });
      const connection = new Connection(user, withProfiles(list, { fields }));
      return async () =>
        mapValues(
          usersIn(await connection.sync()),
          (entry) =>
            entry && {
              ...entry.updated,
              ...Object.fromEntries((entry.removed ?? []).map((name: string) => [name, null])),
            },
        );
    },
  ],
];

describe.for(SYNCS)("%s", ([, follow]) => {
  test("sends the wanted fields of those who share a room, and then what changes", async () => {
    const [alice, bob, invited, stranger] = await register(4);
    await publicRoom(alice, [bob], { invite: [invited.userId] });
    await stranger.createRoom();
    const everybody = [alice, bob, invited, stranger];
    for (const user of everybody) await set(user, STATUS, AWAY);
    await set(bob, "org.example.unwanted", 1);
    const next = follow(alice, [STATUS, "m.tz", "constructor"]);
    const away = { [STATUS]: AWAY };
    expect(await next()).toEqual({ [alice.userId]: away, [bob.userId]: away });

    for (const user of everybody) await set(user, "m.tz", "UTC");
    await set(bob, "m.tz", "Europe/Oslo");
    await remove(bob, STATUS);
    expect(await next()).toEqual({
      [alice.userId]: { "m.tz": "UTC" },
      [bob.userId]: { "m.tz": "Europe/Oslo", [STATUS]: null },
    });

    await set(bob, "m.tz", "Europe/Oslo");
    await remove(bob, "constructor");
    await set(bob, "org.example.unwanted", 2);
    expect(await next()).toEqual({});
  });

  test("sends a profile when a room is first shared, and null when the last no longer is", async () => {
    const [alice, bob, carol, later] = await register(4);
    for (const user of [bob, carol, later]) await set(user, STATUS, AWAY);
    const [own, theirs] = [await publicRoom(alice), await publicRoom(carol, [bob])];
    const next = follow(alice, [STATUS]);
    const away = { [STATUS]: AWAY };
    expect(await next()).toEqual({});
    await bob.join(own);
    expect(await next()).toEqual({ [bob.userId]: away });
    await alice.join(theirs);
    expect(await next()).toEqual({ [bob.userId]: away, [carol.userId]: away });

    await alice.leave(theirs);
    await later.join(theirs);
    await set(carol, STATUS, {});
    expect(await next()).toEqual({ [carol.userId]: null });
    await bob.leave(own);
    await remove(bob, STATUS);
    expect(await next()).toEqual({ [bob.userId]: null });
    await bob.join(own);
    expect(await next()).toEqual({ [bob.userId]: { [STATUS]: null } });
  });

  test("with lazy loading, leaves out a profile that member events already give", async () => {
    const [alice, bob, carol] = await register(3);
    for (const user of [alice, bob, carol]) await set(user, "displayname", "Old");
    await set(bob, STATUS, AWAY);
    await publicRoom(alice, [bob, carol]);
    const [displayname, fields] = ["Old", ["displayname", STATUS]];
    const some = { [alice.userId]: { displayname }, [bob.userId]: { displayname, [STATUS]: AWAY } };
    expect(await follow(alice, fields)()).toEqual({ ...some, [carol.userId]: { displayname } });
    const next = follow(alice, fields, true);
    expect(await next()).toEqual(some);
    await set(carol, "displayname", "New");
    expect(await next()).toEqual({ [carol.userId]: { displayname: "New" } });
  });

  test("leaves out an ignored user's profile, as it does their presence", async () => {
    const [alice, bob, carol] = await register(3);
    await publicRoom(alice, [bob, carol]);
    const ignored_users = { [bob.userId]: {} };
    await ok(
      alice.put(path`/user/${alice.userId}/account_data/m.ignored_user_list`, { ignored_users }),
    );
    const next = follow(alice, [STATUS]);
    for (const status of [AWAY, { text: "Back" }]) {
      for (const user of [bob, carol]) await set(user, STATUS, status);
      expect(await next()).toEqual({ [carol.userId]: { [STATUS]: status } });
    }
  });

  test("hides a shadow-banned user's profile from others, and forgets an erased one's", async () => {
    const [alice, bob, carol] = await register(3);
    await publicRoom(alice, [bob, carol]);
    await set(carol, STATUS, AWAY);
    const [hers, his] = [follow(alice, [STATUS]), follow(bob, [STATUS])];
    await Promise.all([hers(), his()]);
    await server.query("UPDATE users SET shadow_banned = 1 WHERE user_id = ?", bob.userId);
    await set(bob, STATUS, AWAY);
    expect(await hers()).toEqual({});
    expect(await his()).toEqual({ [bob.userId]: { [STATUS]: AWAY } });

    const identifier = { type: "m.id.user", user: carol.userId };
    const auth = { type: "m.login.password", identifier, password: carol.password };
    await ok(carol.post("/account/deactivate", { erase: true, auth }));
    await expect.poll(hers).toEqual({ [carol.userId]: null });
    const left = "SELECT 1 FROM profile_changes JOIN users USING (user_key) WHERE user_id = ?";
    expect(await server.query(left, carol.userId)).toEqual([]);
  });
});

test("full_state brings every profile, whatever rooms the filter lets through", async () => {
  const [alice, bob] = await register(2);
  await publicRoom(alice, [bob]);
  await set(bob, STATUS, AWAY);
  const since = (await alice.sync()).next_batch;
  const filter = { ...filterFor([STATUS]), room: { rooms: [] } };
  expect(await alice.sync({ since, filter })).not.toHaveProperty([USERS]);
  expect((await alice.sync({ since, filter, full_state: true }))[USERS]).toEqual({
    [bob.userId]: { profile_updates: { [STATUS]: AWAY } },
  });
});

test("a filter's profile fields are checked, unless the first release stored it", async () => {
  const [alice] = await register(1);
  const upload = (filter: object) => alice.post(path`/user/${alice.userId}/filter`, filter);
  const names = (length: number) => Array.from({ length }, (_, n) => `a.${n}`);
  const { filter_id: filter } = await ok(upload(filterFor(names(1000))));
  const tooMany = filterFor(names(1001));
  expect(await upload(tooMany)).toBeRefused(400, "M_BAD_JSON");
  const edit = "UPDATE filters SET definition = ? WHERE filter_id = ?";
  await server.query(edit, JSON.stringify(tooMany), filter);
  expect(await alice.sync({ filter })).not.toHaveProperty([USERS]);
});

test("a user's changes of profile are rate limited", slow, async () => {
  const alice = await (await startServer({ vars: { RATE_LIMITS: undefined } })).register();
  const change = (_: unknown, n: number) =>
    alice.put(path`/profile/${alice.userId}/a.b`, { "a.b": n });
  const { burst } = RATES.profileChange;
  const replies = await Promise.all(Array.from({ length: burst + 20 }, change));
  const statuses = Object.groupBy(replies, ({ status }) => status);
  expect(Object.keys(statuses)).toEqual(["200", "429"]);
  expect(statuses[200]?.length).toBeGreaterThanOrEqual(burst);
});

test("sliding sync sends a room's profiles as it enters, and changes from any room", async () => {
  const [alice, bob, carol] = await register(3);
  for (const user of [bob, carol]) await set(user, STATUS, AWAY);
  await publicRoom(bob, [alice]);
  await publicRoom(carol, [alice]);
  await server.meter.settle();
  const body = (last: number, config?: object) => withProfiles(roomList(last), config);
  const connection = new Connection(alice, body(0));
  const next = async (given: object) => usersIn(await connection.sync(given));
  const whole = async (user: User) => ({
    [user.userId]: { updated: await ok(user.get(path`/profile/${user.userId}`)) },
  });
  expect(await next(body(0))).toEqual({ ...(await whole(alice)), ...(await whole(carol)) });

  // A field that is null is not one that was removed.
  await set(bob, "org.example", null);
  await remove(carol, STATUS);
  expect(await next(body(0))).toEqual({
    [bob.userId]: { updated: { "org.example": null } },
    [carol.userId]: { removed: [STATUS] },
  });
  expect(await next(body(1, { lists: [] }))).toEqual({});
  expect(await next(body(1))).toEqual(await whole(bob));
  expect(await next(body(2))).toEqual({});

  // Other fields, or a time without the extension, bring each room's profiles again.
  const fields = [STATUS];
  const removed = { [carol.userId]: { removed: fields } };
  expect(await next(body(0, { fields }))).toEqual(removed);
  expect(await next(body(1, { fields }))).toEqual({
    [bob.userId]: { updated: { [STATUS]: AWAY } },
  });
  await remove(bob, STATUS);
  expect(await next(roomList(1))).toEqual({});
  expect(await next(body(1, { fields }))).toEqual({
    ...removed,
    [bob.userId]: { removed: fields },
  });
});

test(
  "changes share one wake, which costs only the syncs that asked for them a read",
  slow,
  async () => {
    const [alice, bob, carol, stranger] = await register(4);
    const roomId = await publicRoom(alice, [bob, carol]);
    // A room sends news only if it knew of a lease before the commit.
    for (const user of [bob, carol]) await user.sync();
    await alice.send(roomId, "Warming up");
    await server.untilWoken();
    const filter = filterFor([STATUS]);
    const asks = await Follower.start(server, bob, { filter });
    const silent = await Follower.start(server, carol);
    const outside = await Follower.start(server, stranger, { filter });
    const sliding = new Connection(bob, withProfiles(roomList()));
    const silentSliding = new Connection(carol, roomList());
    for (const connection of [sliding, silentSliding, sliding, silentSliding])
      await connection.sync();

    const waiting = [asks.poll(), sliding.request(100_000)] as const;
    const unconcerned = [silent.poll(), silentSliding.request(100_000)];
    await expect.poll(async () => (await server.notifier.status())?.webSockets).toBe(4);
    const job = await server.meter.fault({ sql: /FROM due_wakes WHERE due_at/, effect: "hold" });
    for (const text of ["One", "Two", "Three"]) await set(alice, STATUS, { text });
    await server.query("UPDATE due_wakes SET due_at = 0");
    await job.release();
    const [synced, slid] = await Promise.all(waiting);
    const latest = { [STATUS]: { text: "Three" } };
    expect(synced.body[USERS]).toEqual({ [alice.userId]: { profile_updates: latest } });
    expect(usersIn(slid.body)).toEqual({ [alice.userId]: { updated: latest } });
    expect([synced.meter.d1Calls, slid.meter.d1Calls]).toEqual([1, 1]);

    await server.untilWoken();
    await set(alice, STATUS, { text: "Three" });
    expect(await server.query("SELECT * FROM due_wakes")).toEqual([]);
    await alice.send(roomId, "Hello");
    sliding.pos = slid.body.pos;
    const others = [
      ...unconcerned,
      asks.poll(),
      sliding.request(100_000),
      outside.poll({ timeout: 1 }),
    ];
    const replies = await Promise.all(others);
    expect(replies.map(({ meter }) => meter.d1Calls)).toEqual([0, 0, 0, 0, 0]);
    expect(JSON.stringify(replies.map(({ body }) => body))).not.toContain(STATUS);

    // A wake between two polls is kept, and one that fails is made again.
    await server.meter.fault({ method: "wakeForProfiles", effect: "fail-before" });
    for (const text of ["Four", "Five"]) {
      await set(alice, STATUS, { text });
      await server.untilWoken();
      const { body } = await asks.poll({ timeout: 1 });
      expect(body[USERS][alice.userId].profile_updates).toEqual({ [STATUS]: { text } });
    }
  },
);

test("a user's own devices hear at once, and matrix-js-sdk keeps the status", async () => {
  const [alice] = await register(1);
  const { unstable_features } = await ok(alice.get("/_matrix/client/versions"));
  expect(unstable_features).toMatchObject({
    "org.matrix.msc4429": true,
    "org.matrix.msc4262": true,
  });
  const { accessToken, userId } = alice;
  const client = createClient({ baseUrl: server.url, accessToken, userId });
  const updates: unknown[] = [];
  client.on(ClientEvent.UserProfileUpdate, (...update) => void updates.push(update));
  onTestFinished(() => client.stopClient());
  await client.startClient({
    lazyLoadMembers: true,
    unstableMSC4429SyncUserProfileFields: [STATUS],
  });
  await expect.poll(() => client.isInitialSyncComplete()).toBe(true);
  await server.meter.fault({ sql: /FROM due_wakes WHERE due_at/, effect: "hold" });
  await client.setExtendedProfileProperty(STATUS, AWAY);
  await expect.poll(() => updates).toEqual([[userId, { [STATUS]: AWAY }]]);
  expect(await client.store.getUserProfile(userId)).toEqual({ [STATUS]: AWAY });
});

test("more changes than a profile remembers lose no field that is named", slow, async () => {
  const [alice] = await register(1);
  await set(alice, STATUS, AWAY);
  const nexts = SYNCS.map(([, follow]) => follow(alice, [STATUS, "m.tz"]));
  for (const next of nexts) await next();
  await remove(alice, STATUS);
  await set(alice, "m.tz", "UTC");
  await Promise.all(Array.from({ length: 100 }, (_, n) => set(alice, `org.example.${n}`, n)));
  for (const next of nexts)
    expect(await next()).toEqual({ [alice.userId]: { [STATUS]: null, "m.tz": "UTC" } });
  const most = "SELECT max((SELECT count(*) FROM json_each(fields))) AS n FROM profile_changes";
  expect(await server.query(most)).toEqual([{ n: 100 }]);
});

test("many and large profiles come whole, in calls of bounded size", slow, async () => {
  const [alice, bob, carol] = await register(3);
  const roomId = await publicRoom(alice, [bob]);
  await set(bob, STATUS, AWAY);
  // Carol has more rooms than one call goes through, and shares only the last with Alice.
  const keyOf = ({ userId }: User) => `(SELECT user_key FROM users WHERE user_id = '${userId}')`;
  const [{ roomKey }] = await server.query("SELECT max(room_key) AS roomKey FROM rooms");
  await copyRows(server, "memberships", {
    where: `user_key = ${keyOf(bob)}`,
    times: 4200,
    changes: { user_key: keyOf(carol), room_key: `${roomKey} + n` },
  });
  await copyRows(server, "rooms", {
    where: `room_key = ${roomKey}`,
    times: 1,
    changes: { room_key: `${roomKey} + 4201`, room_id: "'!last:localhost'" },
  });
  await carol.join(await publicRoom(alice));
  const COPIES = 9000;
  for (const table of ["users", "profiles", "profile_changes", "memberships"]) {
    const user_id = "'@copy' || n || ':localhost'";
    const changes = { user_key: "100000 + n", user_id };
    await copyRows(server, table, { where: `user_key = ${keyOf(bob)}`, times: COPIES, changes });
  }
  const nexts = SYNCS.map(([, follow]) => follow(alice, [STATUS]));
  for (const next of nexts) expect(Object.keys(await next())).toHaveLength(COPIES + 1);

  const long = "x".repeat(60_000);
  await server.query(
    `UPDATE profiles SET fields = json_object(?, iif(user_key <= 100050, ?, 'Short')) WHERE user_key > 100000`,
    STATUS,
    long,
  );
  await server.query(
    `UPDATE profile_changes SET position = head + user_key - 100000,
       fields = json_object(?, head + user_key - 100000)
     FROM (SELECT position AS head FROM stream) WHERE user_key > 100000`,
    STATUS,
  );
  await server.query("UPDATE stream SET position = position + ?", COPIES);
  await set(carol, STATUS, AWAY);
  for (const next of nexts) {
    const values = Object.values<Json>(await next()).map((fields) => fields[STATUS]);
    const countOf = (wanted: string) => values.filter((value) => value === wanted).length;
    expect([countOf(long), countOf("Short"), values.at(-1)]).toEqual([50, COPIES - 50, AWAY]);
  }

  await alice.leave(roomId);
  for (const next of nexts) expect(new Set(Object.values(await next()))).toEqual(new Set([null]));
});
