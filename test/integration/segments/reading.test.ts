// What the comparison in no-difference.test.ts cannot show: the cost of a read, its bounds, and damage.
import { describe, expect, test } from "vitest";
import { PAGE_LIMITS } from "../../../src/platform/limits/pages.ts";
import { moveEverything, TINY_TARGET } from "../../support/history.ts";
import {
  type Json,
  ok,
  path,
  slow,
  startServer,
  type User,
  useServer,
} from "../../support/index.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import { firstSync } from "../sliding-sync/connection.ts";
import { copyMessages } from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });

const V1 = "/_matrix/client/v1";

const notice = (body: string, extra = {}) => ({ msgtype: "m.notice", body, ...extra });
const inThread = (root: string) => ({ "m.relates_to": { rel_type: "m.thread", event_id: root } });
const idsOf = (events: Json[]): string[] => events.map(({ event_id }) => event_id);

const segmentsOf = (roomId: string) =>
  server.query(
    "SELECT segments.* FROM segments JOIN rooms USING (room_key) WHERE room_id = ? ORDER BY last_position",
    roomId,
  );

/** A room whose moved history has a thread's root at its start, and the thread's reply at its end. */
async function roomWith(alice: User, copies: number) {
  const roomId = await alice.createRoom();
  const root = await alice.send(roomId, notice("Root"));
  await copyMessages(server, [root], copies);
  const reply = await alice.send(roomId, notice("Reply", inThread(root)));
  const latest = await alice.send(roomId, notice("Latest"));
  const { chunk } = await alice.messages(roomId, { limit: 1000 });
  await moveEverything(server);
  return { roomId, root, reply, latest, ids: idsOf(chunk) };
}

/** Pages until a page fails or the history ends. */
async function pageOn(user: User, roomId: string, query: object) {
  const ids: string[] = [];
  for (let from: string | undefined; ;) {
    const reply = await user.get(path`/rooms/${roomId}/messages`, { ...query, from });
    ids.push(...idsOf(reply.body.chunk ?? []));
    from = reply.body.end;
    if (!from) return { ids, last: reply };
  }
}

test("a page from D1 takes two calls, and one from segments five, and neither writes", async () => {
  const alice = await server.register("alice");
  const { roomId, root, reply } = await roomWith(alice, 300);
  for (const text of ["One", "Two"]) await alice.send(roomId, notice(text));
  const filter = JSON.stringify({ lazy_load_members: true });
  async function read(query: object) {
    await alice.messages(roomId, { filter, ...query });
    await server.meter.settle();
    return alice.get(path`/rooms/${roomId}/messages`, { filter, ...query });
  }

  const hot = await read({ dir: "b", limit: 2 });
  expect(hot.meter).toMatchObject({ calls: 2, rowsWritten: 0 });

  const cold = await read({ dir: "f", limit: 50 });
  const { unsigned } = cold.body.chunk.find(({ event_id }) => event_id === root);
  expect(unsigned["m.relations"]["m.thread"].latest_event).toMatchObject({
    event_id: reply,
    content: { body: "Reply" },
  });
  expect(cold.body.chunk).toHaveLength(50);
  expect(cold.meter).toMatchObject({ sequence: 5, rowsWritten: 0 });
});

test(
  "a filter that matches nothing reads a bounded number of segments for each page",
  slow,
  async () => {
    const alice = await server.register("alice");
    const { roomId, ids } = await roomWith(alice, 20 * 128);
    const filter = JSON.stringify({ types: ["m.room.create"] });

    const first = await alice.get(path`/rooms/${roomId}/messages`, { dir: "b", filter });
    const reads = (await first.meter.log()).filter(({ binding }) => binding === "MEDIA");
    expect([reads.length, first.body.chunk]).toEqual([PAGE_LIMITS.segmentsPerRead / 2, []]);
    const rest = await alice.messages(roomId, { filter, from: first.body.end });
    expect(rest.chunk).toMatchObject([{ type: "m.room.create" }]);
    expect(idsOf((await alice.messages(roomId, { limit: 1000 })).chunk)).toEqual(ids);
  },
);

test("the console counts moved messages once each", async () => {
  const alice = await server.register("alice");
  const { roomId } = await roomWith(alice, 10);
  const browser = await signIn(server, await registerAdmin(server));
  const { html } = await browser.open(`/admin/room/purge?room_id=${encodeURIComponent(roomId)}`);
  expect(/\d+ messages/.exec(html)?.[0]).toBe("13 messages");
});

describe.for(["missing", "damaged"])("a segment that is %s", (problem) => {
  async function spoil(roomId: string, index: number): Promise<Json> {
    const segment = (await segmentsOf(roomId)).at(index);
    const [bucket, key] = [await server.r2(), `${segment.folder}/original`];
    await (problem === "missing" ? bucket.delete(key) : bucket.put(key, "Not gzip"));
    return segment;
  }

  function expectError({ status, body }: Json): void {
    expect([status, body.error]).toEqual([502, expect.stringContaining(`history is ${problem}`)]);
  }

  test("fails the pages of its own stretch, and no others", async () => {
    const alice = await server.register("alice");
    const { roomId, root, ids } = await roomWith(alice, 300);
    const { events } = await spoil(roomId, 1);

    const backwards = await pageOn(alice, roomId, { dir: "b", limit: 40 });
    const forwards = await pageOn(alice, roomId, { dir: "f", limit: 40 });
    expectError(backwards.last);
    expectError(forwards.last);
    const lost = ids.slice(backwards.ids.length, backwards.ids.length + events);
    expect([...backwards.ids, ...lost, ...forwards.ids.toReversed()]).toEqual(ids);

    expectError(await alice.get(path`/rooms/${roomId}/event/${lost[0]}`));
    await ok(alice.get(path`/rooms/${roomId}/context/${root}`));
    const admin = await registerAdmin(server);
    const media = await ok(admin.get(ADMIN + path`/v1/room/${roomId}/media`));
    expect(media.truncated).toBe(true);
  });

  test("shortens a sync's timeline, and fails a list of threads whose latest reply it holds", async () => {
    const alice = await server.register("alice");
    const { next_batch: since } = await alice.sync();
    const sound = await roomWith(alice, 5);
    const { roomId, root, latest } = await roomWith(alice, 130);
    await spoil(roomId, -1);

    for (const query of [{}, { since }]) {
      const { join } = (await alice.sync(query)).rooms;
      expect(join[roomId].timeline).toMatchObject({
        events: [{ event_id: latest }],
        limited: true,
      });
      expect(idsOf(join[sound.roomId].timeline.events)).toContain(sound.reply);
      const from = join[roomId].timeline.prev_batch;
      expectError(await alice.get(path`/rooms/${roomId}/messages`, { dir: "b", from }));
    }
    const list = { ranges: [[0, 9]], timeline_limit: 10, required_state: [] };
    const { rooms } = await firstSync(alice, { lists: { list } });
    expect(rooms[roomId]).toMatchObject({ timeline: [{ event_id: latest }], limited: true });

    expectError(await alice.get(V1 + path`/rooms/${roomId}/threads`));
    expectError(await alice.get(V1 + path`/rooms/${roomId}/relations/${root}`));
    const event = await ok(alice.get(path`/rooms/${roomId}/event/${root}`));
    expect([event.content.body, event.unsigned["m.relations"]]).toEqual(["Root", undefined]);
  });
});

test("moved history is read while the database is full, and while a backup pauses writes", async () => {
  const alice = await server.register("alice");
  const { roomId, root, reply, ids } = await roomWith(alice, 5);
  async function expectReadable() {
    expect(idsOf((await alice.messages(roomId, { limit: 100 })).chunk)).toEqual(ids);
    await ok(alice.get(path`/rooms/${roomId}/context/${root}`));
    const { chunk } = await ok(alice.get(V1 + path`/rooms/${roomId}/relations/${root}`));
    expect(idsOf(chunk)).toEqual([reply]);
    expect(idsOf((await alice.sync()).rooms.join[roomId].timeline.events)).toContain(reply);
    const room_events = { search_term: "reply" };
    const found = await ok(alice.post("/search", { search_categories: { room_events } }));
    expect(found.search_categories.room_events.count).toBe(1);
  }
  const send = () => alice.put(path`/rooms/${roomId}/send/m.room.message/1`, notice("Refused"));

  const full = await server.meter.fault({
    binding: "DB",
    sql: /\b(INSERT|UPDATE|REPLACE) /,
    effect: "fail-before",
    error: "full",
    times: "always",
  });
  await expectReadable();
  expect((await send()).status).toBe(507);
  await full.release();

  const admin = await registerAdmin(server);
  const backups = "/_myelin/admin/v1/backups";
  const backup = `${backups}/${(await ok(admin.post(backups, {}))).backup_id}`;
  for (const step of ["track", "pause"]) await ok(admin.post(`${backup}/${step}`, {}));
  await expectReadable();
  expect((await send()).status).toBe(503);
  await ok(admin.delete(backup));
});

test("a read that R2 fails can be tried again", async () => {
  const alice = await server.register("alice");
  const { roomId, ids } = await roomWith(alice, 5);
  await server.meter.fault({ binding: "MEDIA", method: "get", effect: "fail-before" });
  expect((await alice.get(path`/rooms/${roomId}/messages`, { dir: "b" })).status).toBe(503);
  expect(idsOf((await alice.messages(roomId, { limit: 100 })).chunk)).toEqual(ids);
});

test("a message that is redacted and moves again while its page is read does not show its text", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  const secret = await alice.send(roomId, notice("Secret"));
  await alice.send(roomId, notice("Latest"));
  await moveEverything(server);

  const fault = await server.meter.fault({ binding: "MEDIA", method: "get", effect: "hold" });
  const reading = alice.messages(roomId);
  await fault.untilHit();
  await ok(alice.put(path`/rooms/${roomId}/redact/${secret}/1`, {}));
  await moveEverything(server);
  await fault.release();
  expect((await reading).chunk[1]).toMatchObject({ event_id: secret });
  expect((await reading).chunk[1].content).toEqual({});
});

test("the console's count of a long history stays within one call's rows", slow, async () => {
  const roomy = await startServer();
  const admin = await registerAdmin(roomy);
  const roomId = await admin.createRoom();
  await copyMessages(roomy, [await admin.send(roomId, "Again")], 13_000);
  const browser = await signIn(roomy, admin);
  const { html } = await browser.open(`/admin/room/purge?room_id=${encodeURIComponent(roomId)}`);
  expect(/at least [\d,]+ messages/.exec(html)?.[0]).toMatch(/ 7,99\d /);
});
