import { beforeAll, beforeEach, expect, test } from "vitest";
import { DAY_MS, HOUR_MS } from "../../../src/platform/durations.ts";
import { type Json, ok, slow, type User, useServer } from "../../support/index.ts";
import { launchedWith, MockBridge } from "../appservices/bridge.ts";
import { startSnapshot, takeSnapshot, untilSettled } from "../backup/snapshots.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { type Browser, signIn } from "../oauth/browser.ts";

const API = "/_myelin/admin/v1";
const bridge = await MockBridge.start("irc");
const server = useServer({ vars: launchedWith(bridge.file()) });
let admin: User;
let alice: User;
let browser: Browser;

beforeAll(async () => {
  [admin, alice] = [await registerAdmin(server), await server.register("alice")];
  browser = await signIn(server, admin);
});

let seen = 0;
beforeEach(async () => {
  for (const table of ["activity", "problems"]) await server.query(`DELETE FROM ${table}`);
  [{ seen }] = await server.query("SELECT position AS seen FROM stream");
});

/** The notices that a user has been sent during this test. */
async function noticesTo({ userId }: User): Promise<string[]> {
  const rows = await server.query(
    `SELECT event_id, room_id FROM events JOIN notice_rooms USING (room_key) JOIN users USING (user_key)
     JOIN rooms USING (room_key) WHERE user_id = ? AND type = 'm.room.message' AND event_key > ?`,
    userId,
    seen,
  );
  const [first] = rows;
  if (!first) return [];
  await admin.join(first.room_id);
  const { chunk } = await admin.messages(first.room_id);
  return chunk
    .filter((event: Json) => rows.some((row) => row.event_id === event.event_id))
    .map((event: Json) => event.content.body);
}

const readOverview = () => ok(admin.get(`${API}/overview`));
const readMetrics = () => ok(admin.get(`${API}/metrics`));

/** The problem is the only one, and the page, the metrics and a notice all report it. */
async function expectReported(kind: string, words: string) {
  const text = expect.stringContaining(words);
  expect((await readOverview()).problems).toEqual([{ kind, text }]);
  expect((await browser.open("/admin")).html.replaceAll(/<.*?>/g, "")).toContain(words);
  expect(await readMetrics()).toContain(`\nmyelin_problems{kind="${kind}"} 1\n`);
  await server.runScheduled();
  expect(await noticesTo(admin)).toEqual([text]);
}

const expectNoProblem = async () => expect((await readOverview()).problems).toEqual([]);

/** Records these days, of which the last is today. */
async function recordDays(days: { messages?: number; bytes?: number; online?: number }[]) {
  await server.query("DELETE FROM activity");
  await server.query(
    `INSERT INTO activity (day, messages, counted_to, database_bytes, online, looks)
     SELECT ? + key, coalesce(value ->> 'messages', 0), (SELECT position FROM stream),
       coalesce(value ->> 'bytes', 1e7), coalesce(value ->> 'online', 0) * 24, 24 FROM json_each(?)`,
    Math.floor(Date.now() / DAY_MS) + 1 - days.length,
    JSON.stringify(days),
  );
}

const repeat = <Day>(count: number, day: Day): Day[] => Array.from({ length: count }, () => day);

test("/health needs no token, writes nothing, and fails with D1", async () => {
  const health = () => server.anonymous.get(`${server.url}/health`);
  const { status, body, meter } = await health();
  expect([status, body, meter.rowsWritten]).toEqual([200, "OK", 0]);
  await server.meter.fault({ binding: "DB", effect: "fail-before", times: "always" });
  expect((await health()).status).toBe(503);
});

test("the metrics open to an admin and to a token for them, which opens nothing else", async () => {
  const { token } = await ok(admin.post(`${API}/tokens`, { name: "scraper", scope: "metrics" }));
  await alice.send(await alice.createRoom(), "Hello");
  await alice.sync();
  // The first call to a bridge's outbox makes its tables.
  expect(await readMetrics()).toContain("myelin_users");
  const { status, headers, body, meter } = await server.withToken(token).get(`${API}/metrics`);
  expect([status, meter.rowsWritten]).toEqual([200, 0]);
  expect(headers.get("Content-Type")).toBe("text/plain; version=0.0.4; charset=utf-8");
  expect(body.split("\n")).toEqual(
    expect.arrayContaining([
      "myelin_users 2",
      "myelin_online_users 1",
      "myelin_messages_today 1",
      'myelin_problems{kind="stuck_queue"} 0',
    ]),
  );
  expect((await server.withToken(token).get(`${API}/overview`)).status).toBeOneOf([401, 403]);
  expect(await alice.get(`${API}/metrics`)).toBeRefused(403, "M_FORBIDDEN");
});

test("a bridge is reported once it has failed for a while, and no longer when it is back", async () => {
  bridge.answer = () => ({ status: 502 });
  const ghost = await bridge.newUser(server);
  const sent = await ghost.send(await ghost.createRoom(), "Hello");
  await expect.poll(() => bridge.received).not.toEqual([]);
  await expectNoProblem();

  bridge.answer = () => ({ status: 429, headers: { "Retry-After": "700" } });
  const outbox = (await server.meter.objects()).find(
    ({ className }) => className === "OutboxObject",
  );
  const retry = () => server.object("OutboxObject", outbox?.name ?? "").runAlarm();
  await expect.poll(retry).toBe(true);
  await expectReported("failing_bridge", "The bridge irc is not taking events");

  bridge.answer = () => undefined;
  await retry();
  await bridge.untilEvent(sent);
  await expectNoProblem();
});

test("a job that keeps failing is a stuck queue", async () => {
  const fault = await server.meter.fault({
    sql: /FROM broadcasts/,
    from: "JobObject",
    effect: "fail-before",
    times: "always",
  });
  await browser.submit(await browser.open("/admin/notices"), {
    message: "Hello",
    everybody: "true",
  });
  await fault.untilHit();
  await server.query("UPDATE jobs SET listed_at = listed_at - ?", HOUR_MS);
  await expectNoProblem();
  const job = server.object("JobObject", '{"kind":"broadcast-notices"}');
  while ((await fault.hits()) < 9) await job.runAlarm();
  await expectReported("stuck_queue", "The background job broadcast-notices keeps failing");

  await server.query("DELETE FROM broadcasts");
  await fault.release();
  await job.runAlarm();
  await expectNoProblem();
});

test("a server in a long outage is a stuck queue, unless it is one of a crowd", async () => {
  const share = (roomKey: number, names: string[]) =>
    server.query(
      "INSERT INTO room_servers SELECT ?, value, 1, 1, ? FROM json_each(?)",
      roomKey,
      Number.MAX_SAFE_INTEGER,
      JSON.stringify(names),
    );
  const crowd = ["a", "b", "c", "d", "e", "down"].map((name) => `${name}.localhost`);
  await share(9001, crowd);
  await server.query(
    "INSERT INTO lapsed_servers VALUES ('down.localhost', ?)",
    Date.now() + DAY_MS,
  );
  await expectNoProblem();
  await share(9002, ["down.localhost"]);
  await expectReported("stuck_queue", "Messages for down.localhost have waited");
  await server.query("DELETE FROM lapsed_servers");
});

test("wakes that are overdue are a stuck queue", async () => {
  await server.meter.fault({
    sql: /DELETE FROM due_wakes/,
    effect: "fail-before",
    times: "always",
  });
  await server.query("INSERT INTO due_wakes VALUES (?, 1, 'everybody', '')", Date.now() - HOUR_MS);
  await expectReported("stuck_queue", "Changes have waited ten minutes");
  await server.query("DELETE FROM due_wakes");
});

test("a new member who could not be put into a room is reported", async () => {
  await server.query(
    `INSERT INTO auto_joins (user_key, alias, due_since, problem, given_up)
     SELECT min(user_key), '#gone:localhost', 0, 'No such room', 1 FROM users`,
  );
  await expectReported("failed_auto_join", "could not be put into their rooms");
  await server.query("DELETE FROM auto_joins");
});

test("a database that is filling is reported", async () => {
  await recordDays([{ messages: 1e6, bytes: -1e9 }, {}]);
  await expectReported("filling_database", "the database will be full in about");
});

test("a jump is three times the busiest of a week or more, and large enough to matter", async () => {
  const week = [...repeat(6, { messages: 10 }), { messages: 900 }];
  for (const days of [
    [...week, {}, { messages: 2600 }],
    [...repeat(7, { messages: 10 }), {}, { messages: 900 }],
    [...week.slice(1), {}, { messages: 5000 }],
  ]) {
    await recordDays(days);
    await expectNoProblem();
  }
  await recordDays([...week, { online: 60 }, { bytes: 21e7 }]);
  expect((await readOverview()).problems.map(({ text }: Json) => text)).toEqual([
    expect.stringContaining("60 people online"),
    expect.stringContaining("200 MB added"),
  ]);
  await recordDays([...week, { messages: 2700 }, {}]);
  await expectReported("usage_jump", "2,700 messages in a day. The busiest earlier day had 900");
});

test("admins are told once, through a failed run and a relapse, and again after a day", async () => {
  const jump = () => recordDays([...repeat(8, {}), { messages: 5000 }]);
  await jump();
  await server.meter.fault({ sql: /SET told/, effect: "fail-before" });
  await server.runScheduled();
  await server.runScheduled();
  await recordDays([]);
  await server.runScheduled();
  await jump();
  await server.runScheduled();
  expect(await noticesTo(admin)).toEqual([
    expect.stringMatching(/5,000 messages.*\/admin\/storage/),
  ]);
  expect(await noticesTo(alice)).toEqual([]);

  await recordDays([]);
  await server.runScheduled();
  await server.query("UPDATE problems SET ended_at = ended_at - ?", DAY_MS);
  await jump();
  await server.runScheduled();
  expect(await noticesTo(admin)).toHaveLength(2);
});

test("a check that fails is shown as such, and sends no notice", async () => {
  await server.meter.fault({ method: "appserviceStatus", effect: "fail-before", times: "always" });
  expect((await readOverview()).problems).toEqual([
    { kind: "unchecked", text: expect.stringContaining("failing bridge") },
  ]);
  await server.runScheduled();
  expect(await noticesTo(admin)).toEqual([]);
});

test("upkeep counts who is online, and leaves old messages out of today's", async () => {
  await recordDays([{}]);
  await server.query("UPDATE activity SET looks = 0");
  const roomId = await alice.createRoom();
  const [old] = [await alice.send(roomId, "Imported"), await alice.send(roomId, "New")];
  await server.query("UPDATE events SET sent_at = sent_at - ? WHERE event_id = ?", 3 * DAY_MS, old);
  await alice.sync();
  await server.runScheduled();
  expect(await server.query("SELECT messages, online, looks FROM activity")).toEqual([
    { messages: 1, online: 1, looks: 1 },
  ]);
});

test("the estimate is the plan for an idle server, and grows with messages and readers", async () => {
  expect((await readOverview()).estimated_bill.dollars).toBe(5);
  const { html } = await browser.open("/admin");
  expect(html).toContain("About $5, with the $5 plan");
  expect(html).toContain("This is an estimate");

  // Everybody has synced, so two people read each message in this room.
  const roomId = await alice.createRoom({ invite: [admin.userId] });
  await admin.join(roomId);
  await Promise.all([admin.sync(), alice.sync()]);
  await server.query("UPDATE events SET type = 'old' WHERE type = 'm.room.message'");
  await alice.send(roomId, "Hello");

  // As many deliveries and hours online as the cost benchmark's team and its 500 people have.
  const shareOfToday = (Date.now() % DAY_MS) / DAY_MS;
  async function estimateFor(teams: number) {
    const day = { messages: teams * 10_000, online: (teams * 25 * 10) / 24 };
    const online = Math.round(day.online);
    const today = { online, messages: Math.round(day.messages * shareOfToday) };
    await recordDays([...repeat(7, { ...day, online }), today]);
    return (await readOverview()).estimated_bill;
  }
  expect(await estimateFor(1)).toMatchObject({
    dollars: expect.closeTo(6, 0),
    readers_per_message: 2,
  });
  const { dollars } = await estimateFor(20);
  expect(Math.abs(dollars - 97)).toBeLessThan(10);
});

test("a snapshot that fails is reported, until one succeeds", slow, async () => {
  await server.restart({ vars: { SNAPSHOT_RETENTION_DAYS: "7" } });
  const fault = await server.meter.fault({
    binding: "MEDIA",
    method: "put",
    effect: "fail-before",
    times: "always",
  });
  await startSnapshot(server);
  await untilSettled(server);
  await expectReported("failed_backup", "The last snapshot failed");

  await untilSettled(server);
  await fault.release();
  const { taken_at: takenAt } = await takeSnapshot(server);
  await expectNoProblem();
  expect(await readMetrics()).toContain(`myelin_last_snapshot_timestamp_seconds ${takenAt / 1000}`);
});
