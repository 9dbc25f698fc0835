import { expect, test } from "vitest";
import { ok, path, slow, type User, useServer } from "../../support/index.ts";
import { publicRoom, redact, useCast } from "../rooms/requests.ts";
import { countIndexed, inIndex, isStored, listVolumes } from "./stored-index.ts";

const server = useServer();
let alice: User, bob: User, carol: User;
useCast(server, (users) => ([alice, bob, carol] = users));

const ask = (user: User, criteria: object, next_batch?: string) =>
  user.post("/search", { search_categories: { room_events: criteria } }, { query: { next_batch } });

const search = async (user: User, search_term: string, criteria = {}, token?: string) =>
  (await ok(ask(user, { search_term, ...criteria }, token))).search_categories.room_events;

type Results = { results: { result: { content: { body: string } } }[] };
const bodiesOf = ({ results }: Results) => results.map(({ result }) => result.content.body);

test("words are found in any script, case or accent, and nothing typed is syntax", async () => {
  const roomId = await alice.createRoom();
  const texts = {
    french: "Le CAFÉ est déjà fermé",
    german: "Grüße aus der Straße",
    russian: "Привет, Ёжик",
    chinese: "我们明天去北京大学",
    japanese: "東京でｺｰﾋｰを飲む猫、iPhoneを買う",
    hindi: "यह किताब है",
    code: `run foo.bar("x") OR NOT words:1 🎉`,
  };
  for (const text of Object.values(texts)) await alice.send(roomId, text);
  const cases: [string, (keyof typeof texts)[]][] = [
    ["cafe DEJA", ["french"]],
    ["ferm", ["french"]],
    ["cafe strasse", []],
    ["grusse STRASSE", ["german"]],
    ["ПРИВЕТ ежик", ["russian"]],
    ["北京", ["chinese"]],
    ["京", ["japanese", "chinese"]],
    ["京北", []],
    ["猫", ["japanese"]],
    ["コーヒー iphone", ["japanese"]],
    ["コービー", []],
    ["किताब", ["hindi"]],
    ["कातिब", []],
    ["🎉", ["code"]],
    ['foo.bar("x', ["code"]],
    ["OR NOT words:1", ["code"]],
    ["cafe OR strasse", []],
    ['" * ) - \0', []],
    ["", []],
  ];
  const options = { order_by: "recent", filter: { rooms: [roomId] } };
  for (const [term, names] of cases)
    expect(bodiesOf(await search(alice, term, options)), term).toEqual(names.map((n) => texts[n]));
  expect((await search(alice, "cafe ferm")).highlights).toEqual(["cafe", "ferm", "café", "fermé"]);
});

test("results, counts, highlights and context hold only what the searcher may see", async () => {
  const roomId = await publicRoom(alice);
  await alice.setState(roomId, "m.room.history_visibility", { history_visibility: "joined" });
  await alice.send(await alice.createRoom(), "otterelsewhere");
  await alice.send(roomId, "otterbefore");
  await bob.join(roomId);
  await alice.send(roomId, "otterduring");
  await bob.leave(roomId);
  await alice.send(roomId, "otterafter");
  await alice.setState(roomId, "m.room.topic", { topic: "otterlater" });

  const found = await search(bob, "otter", { event_context: {}, include_state: true });
  expect(found).toMatchObject({ count: 1, highlights: ["otter", "otterduring"] });
  expect(JSON.stringify(found)).not.toMatch(/otter(elsewhere|before|after|later)/);
  expect(found.state[roomId].length).toBeGreaterThan(4);
  expect((await search(alice, "otter")).count).toBe(5);
  expect((await search(alice, "otter", { keys: ["content.topic"] })).count).toBe(1);
  expect((await search(carol, "otter", { filter: { rooms: [roomId] } })).count).toBe(0);
  await ok(bob.post(path`/rooms/${roomId}/forget`, {}));
  expect((await search(bob, "otter")).count).toBe(0);
});

test.each([
  ["invited", ["lynx second", "lynx invited", "lynx first"]],
  ["joined", ["lynx second", "lynx first"]],
])("where history is for the %s, each of a user's stays is searched", async (setting, expected) => {
  const roomId = await publicRoom(alice);
  await alice.setState(roomId, "m.room.history_visibility", { history_visibility: setting });
  await bob.join(roomId);
  await alice.send(roomId, "lynx first");
  await bob.leave(roomId);
  await alice.send(roomId, "lynx between");
  await alice.invite(roomId, bob);
  await alice.send(roomId, "lynx invited");
  await bob.join(roomId);
  await alice.send(roomId, "lynx second");
  const found = await search(bob, "lynx", { order_by: "recent", filter: { rooms: [roomId] } });
  expect(bodiesOf(found)).toEqual(expected);
});

test("an erased user's words are found only by those who were there, and not if ignored", async () => {
  const dave = await server.register("dave");
  const roomId = await publicRoom(alice, [dave]);
  await dave.send(roomId, "walrus");
  const identifier = { type: "m.id.user", user: dave.userId };
  const auth = { type: "m.login.password", identifier, password: dave.password };
  await ok(dave.post("/account/deactivate", { auth, erase: true }));
  await bob.join(roomId);
  expect(await search(bob, "walrus")).toMatchObject({ count: 0, results: [] });
  expect((await search(alice, "walrus")).count).toBe(1);
  const ignored = path`/user/${alice.userId}/account_data/m.ignored_user_list`;
  await ok(alice.put(ignored, { ignored_users: { [dave.userId]: {} } }));
  expect((await search(alice, "walrus")).count).toBe(0);
});

test("redacted words leave the index, even if a step had read them already", async () => {
  const roomId = await alice.createRoom();
  const first = await alice.send(roomId, "zyxqua");
  await server.runScheduled();
  expect(await isStored(server, "zyxqua")).toBe(true);
  await ok(redact(alice, roomId, first));
  await server.runScheduled();
  expect(await isStored(server, "zyxqua")).toBe(false);

  const second = await alice.send(roomId, "xwvqub");
  const fault = await server.meter.fault({ sql: /INSERT INTO "words_/, effect: "hold" });
  const delayed = search(alice, "xwvqub");
  await fault.untilHit();
  await ok(redact(alice, roomId, second));
  expect((await search(alice, "xwvqub")).count).toBe(0);
  await fault.release();
  expect((await delayed).count).toBe(0);
  expect(await isStored(server, "xwvqub")).toBe(false);
  expect(await server.query("SELECT * FROM search_removals")).toEqual([]);
});

test("a purged room's words leave the index", async () => {
  const roomId = await alice.createRoom();
  await alice.send(roomId, "wvuquc");
  expect((await search(alice, "wvuquc")).count).toBe(1);
  expect(await isStored(server, "wvuquc")).toBe(true);
  await server.query("UPDATE users SET admin = 1 WHERE user_id = ?", alice.userId);
  await ok(alice.delete(path`/_synapse/admin/v1/rooms/${roomId}`, { purge: true }));
  expect((await search(alice, "wvuquc")).count).toBe(0);
  expect(await isStored(server, "wvuquc")).toBe(false);
});

test("pages follow rank or time, with context and groups, across an upgrade", async () => {
  const old = await publicRoom(alice, [bob]);
  const texts = ["heron heron heron", "a heron and many other words", "heron here", "herons"];
  for (const text of texts) await bob.send(old, text);
  const upgrade = alice.post(path`/rooms/${old}/upgrade`, { new_version: "12" });
  const roomId = (await ok(upgrade)).replacement_room;
  await alice.send(await alice.createRoom(), "heron elsewhere");
  const filter = { rooms: [roomId], limit: 3 };

  const ranked = await search(alice, "heron", { filter });
  expect(bodiesOf(ranked)).toEqual([texts[0], texts[2], texts[3]]);
  await alice.send(roomId, "a late heron that must not join the second page");
  const rest = await search(alice, "heron", { filter }, ranked.next_batch);
  expect([bodiesOf(rest), rest.count, rest.next_batch]).toEqual([[texts[1]], 4, undefined]);

  const recent = { order_by: "recent", filter: { ...filter, senders: [bob.userId] } };
  const page = await search(alice, "heron", {
    ...recent,
    event_context: { before_limit: 2, after_limit: 1, include_profile: true },
    groupings: { group_by: [{ key: "room_id" }, { key: "sender" }] },
  });
  expect(bodiesOf(page)).toEqual([texts[3], texts[2], texts[1]]);
  const { context } = page.results[1];
  expect(context).toMatchObject({
    events_before: [{ content: { body: texts[1] } }, { content: { body: texts[0] } }],
    events_after: [{ content: { body: texts[3] } }],
    profile_info: { [bob.userId]: { displayname: expect.stringContaining("bob") } },
  });
  const earlier = await alice.messages(old, { from: context.start, limit: 1 });
  expect(earlier.chunk).toMatchObject([{ state_key: bob.userId }]);
  expect(page.groups.room_id[old].results).toHaveLength(3);
  expect(Object.keys(page.groups.sender)).toEqual([bob.userId]);
  expect(bodiesOf(await search(alice, "heron", recent, page.next_batch))).toEqual([texts[0]]);
  expect(await ask(alice, { search_term: "heron" }, "x")).toBeRefused(400, "M_INVALID_PARAM");
});

test("long messages are indexed a few at a time, however they unfold", slow, async () => {
  const roomId = await alice.createRoom();
  await search(alice, "egret");
  // Folding turns this one character into 18.
  for (let count = 0; count < 9; count++)
    await alice.send(roomId, `egret ${"\uFDFA".repeat(20_000)}`);
  await alice.send(roomId, `${"x".repeat(60_000)} egret`);

  const { log, parameterBytes } = await server.meter.measure(async () =>
    expect((await search(alice, "egret", { filter: { limit: 1 } })).count).toBe(10),
  );
  expect(log.filter(({ sql }) => /INSERT INTO "words_/.test(String(sql)))).toHaveLength(2);
  expect(parameterBytes).toBeLessThan(1_500_000);
});

test("sending does no work for the index, and a long backlog is left to a job", async () => {
  const roomId = await publicRoom(alice);
  await alice.setState(roomId, "m.room.history_visibility", { history_visibility: "joined" });
  const sent = await server.meter.measure(() => alice.send(roomId, "ibis"));
  expect(sent.log.filter(({ binding }) => binding === "SEARCH")).toEqual([]);

  const [{ key }] = await server.query("SELECT max(event_key) AS key FROM events");
  const copies = `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2100)`;
  await server.query(`${copies} INSERT INTO events (event_key, event_id, room_key, type, sender,
      contains_url, sent_at, untimely, outcome, relay, position, backfill_offset, visibility, state_base)
    SELECT ${key} + i, '$copy' || i, room_key, type, sender, 0, sent_at, 0, outcome, 0, ${key} + i, 0,
      visibility, state_base
    FROM n, events WHERE event_key = ${key}`);
  await server.query(`${copies} INSERT INTO event_json
    SELECT ${key} + i, json FROM n, event_json WHERE event_key = ${key}`);
  await server.query("UPDATE stream SET position = position + 2100");
  await server.query(`UPDATE rooms SET position = ${key} + 2100 WHERE room_id = ?`, roomId);

  const first = await search(alice, "ibis", { filter: { limit: 100 } });
  expect([first.count, first.results.length]).toEqual([500, 100]);
  await expect.poll(() => countIndexed(server, "ibis")).toBe(2101);

  // So many hidden matches would fill a page's allowance, and its token would show that they exist.
  await bob.join(roomId);
  const hidden = await search(bob, "ibis");
  expect([hidden.count, hidden.next_batch]).toEqual([0, undefined]);
  await server.query("DELETE FROM events WHERE event_id LIKE '$copy%'");
});

test(
  "the index is rebuilt when it is empty, in a new epoch, or when an admin asks",
  slow,
  async () => {
    await alice.send(await alice.createRoom(), "narwhal");
    const count = async () => (await search(alice, "narwhal")).count;
    const lose = async () => {
      expect(await count()).toBe(1);
      const [{ rest }] = await inIndex(server, "SELECT rest FROM progress");
      for (const { id } of JSON.parse(rest).volumes)
        await inIndex(server, `DELETE FROM entries_${id}`);
      expect(await count()).toBe(0);
    };

    await lose();
    await inIndex(server, "DROP TABLE progress");
    await lose();
    await server.query("UPDATE server SET epoch = 'renewed'");
    await lose();
    const rebuild = () => carol.post("/_myelin/admin/v1/search/rebuild");
    expect(await rebuild()).toBeRefused(403, "M_FORBIDDEN");
    await server.query("UPDATE users SET admin = 1 WHERE user_id = ?", carol.userId);
    await ok(rebuild());
    expect(await count()).toBe(1);
    await expect.poll(() => listVolumes(server)).toHaveLength(1);
  },
);
