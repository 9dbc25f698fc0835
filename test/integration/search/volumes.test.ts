// The index's size, its rebuilding, and what it does with moved history and with its first format.
import { expect, test, vi } from "vitest";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, type Server, slow, startServer, type User } from "../../support/index.ts";
import { bytesInUse } from "../deletion/pages.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import { redact } from "../receipts/reading.ts";
import { copyMessages, listSegments } from "../segments/stores.ts";
import { countIndexed, inIndex, isStored, listIndexTables, listVolumes } from "./stored-index.ts";

const MYELIN = "/_myelin/admin/v1";
const PATIENTLY = { timeout: 60_000, interval: 200 };
const SMALL_INDEX = { SEARCH_TARGET_MB: "1" };

const ask = (user: User, search_term: string) =>
  user.post("/search", { search_categories: { room_events: { search_term, order_by: "recent" } } });

const find = async (user: User, term: string): Promise<string[]> =>
  (await ok(ask(user, term))).search_categories.room_events.results.map(
    ({ result }: Json) => result.content.body,
  );

const describeIndex = async (admin: User) => (await ok(admin.get(`${MYELIN}/overview`))).search;

async function start(vars: Record<string, string>) {
  const server = await startServer({ vars });
  const admin = await registerAdmin(server);
  return { server, admin, roomId: await admin.createRoom() };
}

/** Adds messages a second apart that end now, each with "filler", "nKEY" and `words` words of its own. */
async function addMessages(server: Server, user: User, roomId: string, count: number, words = 0) {
  const filler = await user.send(roomId, "filler");
  // A job that is still at work would otherwise index the copies before they have their words.
  const reads = await server.meter.fault({
    binding: "DB",
    from: /^(JOBS|JobObject)\./,
    effect: "hold",
    times: "always",
  });
  await copyMessages(server, [filler], count);
  const [{ head }] = await server.query("SELECT position AS head FROM stream");
  const own = " || ' ' || hex(randomblob(4))".repeat(words);
  await server.query(
    `UPDATE event_json SET json = json_set(json, '$.content.body', 'filler n' || event_key || 'x'${own})
     WHERE event_key > ?`,
    head - count,
  );
  await server.query(
    "UPDATE events SET sent_at = ?1 - (?2 - event_key) * 1000 WHERE event_key <= ?2",
    Date.now(),
    head,
  );
  await server.query(
    "UPDATE rooms SET position = ?1, revision = ?1 WHERE room_id = ?2",
    head,
    roomId,
  );
  await reads.release();
  return { first: `n${head - count + 1}x`, last: `n${head}x` };
}

/** Every message that was sent after the time that the overview gives is in the index. */
async function expectReachToHold(server: Server, admin: User): Promise<void> {
  const { reaches_back_to } = await describeIndex(admin);
  const [{ key, later }] = await server.query(
    "SELECT min(event_key) AS key, count(*) AS later FROM events WHERE sent_at > ? AND type = 'm.room.message'",
    reaches_back_to,
  );
  expect(later).toBeGreaterThan(500);
  expect(await find(admin, `n${key}x`)).toHaveLength(1);
}

const untilIdle = (server: Server) =>
  vi.waitFor(async () => {
    const [{ event_key, rest }] = await inIndex(server, "SELECT * FROM progress");
    const { older, volumes } = JSON.parse(rest);
    const [{ head }] = await server.query("SELECT max(event_key) AS head FROM events");
    expect([event_key, older]).toEqual([head, undefined]);
    const ids = volumes.map(({ id }: Json) => id).filter((id: string) => id !== "messages");
    expect((await listVolumes(server)).sort()).toEqual(ids.sort());
    expect(await bytesInUse(server, "SEARCH")).toBeLessThanOrEqual(1e6);
  }, PATIENTLY);

test(
  "an index at its target lets the oldest go, and the console says how far it reaches",
  slow,
  async () => {
    const { server, admin, roomId } = await start(SMALL_INDEX);
    const { first, last } = await addMessages(server, admin, roomId, 4000, 20);
    await server.runScheduled();
    await untilIdle(server);

    expect([await find(admin, first), (await find(admin, last)).length]).toEqual([[], 1]);
    await expectReachToHold(server, admin);
    const { html } = await (await signIn(server, admin)).open("/admin");
    expect(html).toMatch(/Search reaches back to \d+ \w+ \d{4}/);
  },
);

test("a large rebuild begins with the latest, and stops when the index is full", slow, async () => {
  const { server, admin, roomId } = await start({ SEARCH_TARGET_MB: "3" });
  const { first } = await addMessages(server, admin, roomId, 45_000, 2);
  await admin.send(roomId, "Recent heron");
  const held = await server.meter.fault({
    sql: /ORDER BY e.event_key DESC/,
    from: /Job/,
    effect: "hold",
  });
  await ok(admin.post(`${MYELIN}/search/rebuild`));
  await held.untilHit();

  // The searches alone take in the latest history.
  await expect.poll(async () => (await ask(admin, "heron")).status, PATIENTLY).toBe(200);
  expect(await find(admin, "heron")).toEqual(["Recent heron"]);
  expect(await describeIndex(admin)).toMatchObject({ rebuilding: true });
  expect(await ask(admin, first)).toBeRefused(503, "M_UNKNOWN");

  // The job would never finish if it let go of a volume that it went on to make.
  const made = (await listVolumes(server)).join("|");
  await server.meter.fault({
    sql: new RegExp(`DROP TABLE IF EXISTS "words_(?!${made})`),
    effect: "hold",
  });
  await held.release();
  const listUnfinished = () =>
    inIndex(server, "SELECT 1 FROM progress WHERE rest -> 'older' NOTNULL");
  await expect.poll(listUnfinished, PATIENTLY).toEqual([]);
  expect(await bytesInUse(server, "SEARCH")).toBeLessThan(3e6);
  expect(await countIndexed(server)).toBeGreaterThan(21_000);
  expect(await find(admin, first)).toEqual([]);
  await expectReachToHold(server, admin);
});

test("a failing index stops neither sends nor moving, and later takes in what has moved", async () => {
  const { server, admin, roomId } = await start(TINY_TARGET);
  const silence = vi.spyOn(console, "error").mockImplementation(() => {});
  const fault = await server.meter.fault({
    binding: "SEARCH",
    effect: "fail-before",
    error: "full",
    times: "always",
  });
  const [kept, regretted] = [await admin.send(roomId, "Heron"), await admin.send(roomId, "zyxqua")];
  await admin.send(roomId, "Latest");
  await moveEverything(server);
  expect(await movedAmong(server, [kept, regretted])).toHaveLength(2);
  expect((await ok(admin.post(`${MYELIN}/upkeep`))).failed).toEqual(["search index"]);
  await fault.release();
  silence.mockRestore();

  expect(await find(admin, "heron")).toEqual(["Heron"]);
  expect(await isStored(server, "zyxqua")).toBe(true);

  // The segment still has the redacted text, which a rebuild must not take from it.
  await redact(admin, roomId, regretted);
  await find(admin, "heron");
  expect(await isStored(server, "zyxqua")).toBe(false);
  await ok(admin.post(`${MYELIN}/search/rebuild`));
  expect(await find(admin, "heron")).toEqual(["Heron"]);
  // Looking throws if the rebuild's job drops the old volume meanwhile.
  expect(await vi.waitFor(() => isStored(server, "zyxqua"), 10_000)).toBe(false);
});

test("a rebuild goes back through every segment, and past a missing one", slow, async () => {
  const { server, admin, roomId } = await start(TINY_TARGET);
  const { first } = await addMessages(server, admin, roomId, 7000);
  await admin.send(roomId, "Latest");
  await moveEverything(server);
  const segments = await listSegments(server);
  expect(segments.length).toBeGreaterThan(50);
  const silence = vi.spyOn(console, "error").mockImplementation(() => {});
  await (await server.r2()).delete(`${segments[5].folder}/original`);

  await ok(admin.post(`${MYELIN}/search/rebuild`));
  await expect
    .poll(() => describeIndex(admin), PATIENTLY)
    .toMatchObject({ rebuilding: false, reaches_back_to: null });
  silence.mockRestore();
  expect(await countIndexed(server, "filler")).toBe(7001 - segments[5].searchable);
  expect(await find(admin, first)).toHaveLength(1);
});

/** Makes the index that the first release would have made of these messages. */
async function buildFirstFormat(server: Server): Promise<void> {
  const [{ epoch, head }] = await server.query(
    "SELECT epoch, (SELECT max(event_key) FROM events) AS head FROM server",
  );
  const messages = await server.query(
    `SELECT event_key, lower(json ->> '$.content.body') AS words, room_key, sent_at, position, visibility
     FROM events JOIN event_json USING (event_key) WHERE type = 'm.room.message'`,
  );
  for (const statement of [
    `CREATE TABLE progress (only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
       generation TEXT NOT NULL, revision TEXT NOT NULL, event_key INTEGER NOT NULL) STRICT`,
    "CREATE TABLE stale (never INTEGER CONSTRAINT stale CHECK (0)) STRICT",
    `CREATE VIRTUAL TABLE messages USING fts5 (words, room, sent_at UNINDEXED, position UNINDEXED,
       visibility UNINDEXED, tokenize = 'ascii', columnsize = 0)`,
    "INSERT INTO messages (messages, rank) VALUES ('secure-delete', 1)",
    "CREATE VIRTUAL TABLE members USING fts5 (words, tokenize = 'ascii', columnsize = 0)",
    "INSERT INTO members (members, rank) VALUES ('secure-delete', 1)",
    `INSERT INTO progress VALUES (1, '1 ${epoch}', 'first', ${head})`,
  ])
    await inIndex(server, statement);
  await inIndex(
    server,
    `INSERT INTO messages (rowid, words, room, sent_at, position, visibility)
     SELECT value ->> 'event_key', value ->> 'words', value ->> 'room_key', value ->> 'sent_at',
       value ->> 'position', value ->> 'visibility' FROM json_each(?)`,
    JSON.stringify(messages),
  );
}

const isInFirstPages = async (server: Server, word: string): Promise<boolean> =>
  (await inIndex(server, `SELECT 1 FROM messages_data WHERE instr(block, CAST('${word}' AS BLOB))`))
    .length > 0;

test("an index of the first format goes on answering, and forgets what is redacted", async () => {
  const { server, admin, roomId } = await start({});
  await admin.send(roomId, "Old heron");
  const regretted = await admin.send(roomId, "zyxqua");
  await buildFirstFormat(server);

  await admin.send(roomId, "New heron");
  expect(await find(admin, "heron")).toEqual(["New heron", "Old heron"]);
  expect(await countIndexed(server)).toBe(1);
  expect(await isInFirstPages(server, "zyxqua")).toBe(true);
  await redact(admin, roomId, regretted);
  expect(await find(admin, "zyxqua")).toEqual([]);
  expect(await isInFirstPages(server, "zyxqua")).toBe(false);

  await ok(admin.post(`${MYELIN}/search/rebuild`));
  expect(await find(admin, "heron")).toEqual(["New heron", "Old heron"]);
  await expect.poll(() => listIndexTables(server, "messages*")).toEqual([]);
});

test(
  "an index of the first format that is above the target loses only its oldest",
  slow,
  async () => {
    const { server, admin, roomId } = await start(SMALL_INDEX);
    const { first, last } = await addMessages(server, admin, roomId, 7800, 7);
    const regretted = await admin.send(roomId, "zyxqua");
    await buildFirstFormat(server);
    expect(await bytesInUse(server, "SEARCH")).toBeGreaterThan(1.5e6);

    // As in a full database, nothing can be added, and at first only deleting in place works.
    await admin.send(roomId, "New heron");
    const full = { effect: "fail-before", error: "full", times: "always" } as const;
    const trimming = await server.meter.fault({ sql: /'secure-delete', 0/, ...full, times: 1 });
    const adding = await server.meter.fault({ sql: /INSERT INTO "texts_/, ...full });
    const silence = vi.spyOn(console, "error").mockImplementation(() => {});
    expect([await find(admin, "heron"), (await find(admin, last)).length]).toEqual([
      ["New heron"],
      1,
    ]);
    await trimming.untilHit();
    await adding.release();
    await untilIdle(server);
    silence.mockRestore();
    expect([await find(admin, first), (await find(admin, last)).length]).toEqual([[], 1]);
    await expectReachToHold(server, admin);
    await redact(admin, roomId, regretted);
    await server.runScheduled();
    expect(await isInFirstPages(server, "yxqua")).toBe(false);

    await addMessages(server, admin, roomId, 4000, 20);
    await server.runScheduled();
    await expect.poll(() => listIndexTables(server, "messages*"), PATIENTLY).toEqual([]);
  },
);
