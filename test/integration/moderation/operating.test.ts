import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { logFailure } from "../../../src/platform/log.ts";
import { matchesAnyServer } from "../../../src/protocol/server-patterns.ts";
import { EXPIRED_ROWS } from "../../../src/store/database/expired-rows.ts";
import { SWEEPS } from "../../../src/store/operations/sweeps.ts";
import { ok, path, startPeer, useServer } from "../../support/index.ts";
import { download, expectFile, keysIn, pathOf, thumbnail, upload } from "../media/requests.ts";
import { signIn } from "../oauth/browser.ts";
import { ADMIN, ageBy, registerAdmin, storeSetting } from "./admin.ts";

const server = useServer({ federate: true });

let admin, alice, browser;
beforeAll(async () => {
  [admin, alice] = await Promise.all([registerAdmin(server), server.register("alice")]);
  browser = await signIn(server, admin);
});

const act = (endpoint, query?) => ok(admin.post(`${ADMIN}/v1${endpoint}`, {}, { query }));
const idOf = (mxc) => mxc.split("/").at(-1);
const statusOf = async (mxc) => (await download(alice, mxc)).status;
const text = (body) => ({ msgtype: "m.text", body });

/** A peer that serves a file under any ID, and the number of times that it has. */
async function startMediaPeer() {
  const peer = await startPeer();
  const endpoint = "/v1/media/download/:mediaId";
  peer.on("GET", endpoint, ({ params }) => {
    const body = `--b\r\n\r\n{}\r\n--b\r\nContent-Type: text/plain\r\n\r\n${peer.name} ${params.mediaId}\r\n--b--`;
    return new Response(body, { headers: { "content-type": "multipart/mixed; boundary=b" } });
  });
  return { peer, fetches: () => peer.requestsTo(endpoint).length };
}

/** The lines that the server logs from now on, which Miniflare passes to this console. */
function captureLogs(): () => string[] {
  const spy = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  return () => spy.mock.calls.flatMap((call) => call.join(" ").split("\n"));
}

describe("media", () => {
  test("in quarantine is served to nobody, under any ID, until it is released", async () => {
    const { peer, fetches } = await startMediaPeer();
    const bytes = randomBytes(20);
    const mxc = await upload(alice, bytes, { filename: "<i>bad</i>.bin" });
    await act(`/media/quarantine${pathOf(mxc)}`);
    expect(await download(alice, mxc)).toBeRefused(404, "M_NOT_FOUND");
    expect(await thumbnail(alice, mxc, { width: 32, height: 32 })).toBeRefused(404, "M_NOT_FOUND");
    expect(await peer.to(server).get(`/v1/media/download/${idOf(mxc)}`)).toBeRefused(
      404,
      "M_NOT_FOUND",
    );
    const copy = await upload(alice, bytes);
    expect(await statusOf(copy)).toBe(404);

    const page = await browser.open("/admin/media?search=BAD");
    expect(page.html).toMatch(/&lt;i&gt;bad.*Quarantined/);
    await browser.submit(page, { uri: mxc }, "/admin/media/release");
    await expectFile(alice, mxc, bytes);

    const unseen = `mxc://${peer.name}/unseen`;
    expect((await browser.submit(page, { uri: unseen }, "/admin/media/quarantine")).html).toContain(
      unseen,
    );
    expect([await statusOf(unseen), fetches()]).toEqual([404, 0]);
    expect((await browser.submit(page, { uri: "cat.png" }, "/admin/media/quarantine")).status).toBe(
      400,
    );
    await browser.submit(await browser.open(`/admin/media/delete?uri=${mxc}`));
    expect([await statusOf(mxc), await statusOf(copy)]).toEqual([404, 200]);
  });

  test("is quarantined by room and by user, unless it is protected", async () => {
    const [sent, small, kept, other] = [
      await upload(admin),
      await upload(admin),
      await upload(admin),
      await upload(admin),
    ];
    const roomId = await admin.createRoom();
    await admin.send(roomId, {
      msgtype: "m.image",
      body: "a",
      url: sent,
      info: { thumbnail_url: small },
    });
    await admin.send(roomId, { msgtype: "m.file", body: "b", url: kept });
    await admin.send(roomId, { url: { not: "text" } }, "org.example.odd");
    await act(`/media/protect/${idOf(kept)}`);
    const { local } = await ok(admin.get(ADMIN + path`/v1/room/${roomId}/media`));
    expect(new Set(local)).toEqual(new Set([sent, small, kept]));

    expect(await act(path`/room/${roomId}/media/quarantine`)).toEqual({ num_quarantined: 2 });
    expect(await Promise.all([sent, small, kept, other].map(statusOf))).toEqual([
      404, 404, 200, 200,
    ]);
    expect(await act(path`/user/${admin.userId}/media/quarantine`)).toEqual({ num_quarantined: 1 });
    expect(
      await ok(admin.get(ADMIN + path`/v1/users/${admin.userId}/media`, { limit: 1 })),
    ).toMatchObject({
      media: [{ media_id: idOf(other), media_length: 20, quarantined_by: admin.userId }],
      total: 4,
      next_token: 1,
    });
    // A page of nothing must not lead to itself.
    expect(
      await ok(admin.get(ADMIN + path`/v1/users/${admin.userId}/media`, { limit: 0 })),
    ).toEqual({ media: [], total: 4 });
  });

  test("is deleted by its last use, and copies expire only if the operator says so", async () => {
    const { peer, fetches } = await startMediaPeer();
    const remote = `mxc://${peer.name}/file`;
    const [idle, used, avatar] = [
      await upload(alice, randomBytes(50)),
      await upload(alice, randomBytes(50)),
      await upload(alice, randomBytes(50)),
    ];
    await ok(alice.put(path`/profile/${alice.userId}/avatar_url`, { avatar_url: avatar }));
    await ok(download(alice, remote));
    await server.query("UPDATE media SET created_at = 1");
    await ok(download(alice, used));
    await server.meter.settle();
    const usage = async () =>
      (await server.query("SELECT sum(bytes) AS bytes FROM media_usage"))[0].bytes;
    const [bytes, files] = [await usage(), (await keysIn(server)).length];

    const inSeconds = { query: { before_ts: Math.floor(Date.now() / 1000) } };
    expect(await admin.post(`${ADMIN}/v1/media/delete`, {}, inSeconds)).toBeRefused(
      400,
      "M_INVALID_PARAM",
    );
    const deleted = await act("/media/delete", { before_ts: Date.now() - 600_000, size_gt: 20 });
    expect(deleted).toEqual({ deleted_media: [idOf(idle)], total: 1 });
    await server.runScheduled();
    expect([await usage(), (await keysIn(server)).length]).toEqual([bytes - 50, files - 1]);

    onTestFinished(await storeSetting(server, "REMOTE_MEDIA_RETENTION_DAYS", "7"));
    await server.runScheduled();
    expect(await keysIn(server)).toHaveLength(files - 2);
    expect([await statusOf(remote), fetches()]).toEqual([200, 2]);
    expect(await act("/purge_media_cache", { before_ts: Date.now() + 1000 })).toEqual({
      deleted: 1,
    });
  });
});

describe("federation", () => {
  test.each([
    ["example.org", "EXAMPLE.org.:8448", true],
    ["example.org", "sub.example.org", false],
    ["*.example.org", "a.b.example.org", true],
    ["*.example.org", "badexample.org", false],
    ["example.org:443", "example.org:0443", true],
    ["example.org:443", "example.org", false],
    ["[::1]", "[::1]:8448", true],
  ])("the pattern %s against %s gives %s", (pattern, name, matches) => {
    expect(matchesAnyServer([pattern], name)).toBe(matches);
  });

  test("shows a failing destination's queue and error, and retries it", async () => {
    const peer = await startPeer();
    const roomId = await alice.createRoom({ preset: "public_chat" });
    await peer.join(server, roomId, peer.userId("eve"));
    const mend = peer.on("PUT", "/v1/send/:txnId", () => new Response("Down", { status: 502 }));
    const eventId = await alice.send(roomId, "Waiting");
    const status = () => ok(admin.get(`${ADMIN}/v1/federation/destinations/${peer.name}`));
    await expect
      .poll(status)
      .toMatchObject({ queued_pdus: 1, last_error: expect.stringMatching(/502$/) });
    const page = await browser.open("/admin/federation");
    expect(page.html).toContain(`Request to ${peer.name} failed: 502`);

    mend();
    await browser.submit(page, { server_name: peer.name }, "/admin/federation/retry");
    await peer.untilEvent(eventId);
    await expect.poll(status).toMatchObject({ queued_pdus: 0, last_error: null, failure_ts: null });
  });

  test.each(["FEDERATION_DENY_LIST", "FEDERATION_ALLOW_LIST"])(
    "%s cuts off a server both ways",
    async (list) => {
      const [{ peer }, friend] = [await startMediaPeer(), await startPeer()];
      const roomId = await alice.createRoom({ preset: "public_chat" });
      const copy = await peer.join(server, roomId, peer.userId("eve"));
      const cached = `mxc://${peer.name}/cached`;
      await ok(download(alice, cached));
      const form = await browser.open("/admin/federation/lists");
      expect((await browser.submit(form, { [list]: "https://example.org/" })).status).toBe(400);
      await browser.submit(form, {
        [list]: `example.net\r\n${(list.includes("DENY") ? peer : friend).name}`,
      });
      await server.meter.settle();
      const heard = peer.received.length;

      const refused = [
        await peer.send(server, [copy.say("Unheard")]),
        await peer.to(server).get("/v1/query/profile", { user_id: alice.userId }),
        await peer.to(server).get(`/v1/media/download/${idOf(await upload(alice))}`),
        await alice.get(path`/profile/${peer.userId("eve")}`),
        await alice.post(path`/rooms/${roomId}/invite`, { user_id: peer.userId("carol") }),
        await alice.post(path`/join/${peer.createRoom().id}`, {}, { query: { via: peer.name } }),
        await download(alice, cached),
        await download(alice, `mxc://${peer.name}/new`),
      ];
      for (const reply of refused) expect(reply).toBeRefused(403, "M_FORBIDDEN");
      const keys = await ok(
        alice.post("/keys/query", { device_keys: { [peer.userId("eve")]: [] } }),
      );
      expect(Object.keys(keys.failures)).toEqual([peer.name]);
      expect(await ok(server.anonymous.get(`/_matrix/key/v2/query/${peer.name}`))).toEqual({
        server_keys: [],
      });
      const eventId = await alice.send(roomId, "Held back");
      const status = () => ok(admin.get(`${ADMIN}/v1/federation/destinations/${peer.name}`));
      await expect.poll(status).toMatchObject({ last_error: expect.stringMatching(/denied$/) });
      expect(peer.received).toHaveLength(heard);
      await ok(friend.to(server).get("/v1/query/profile", { user_id: alice.userId }));

      await browser.submit(form);
      await act(`/federation/destinations/${peer.name}/reset_connection`);
      await peer.untilEvent(eventId);
    },
  );
});

test("upkeep clears away what has expired, though one of its tasks fails", async () => {
  const roomId = await alice.createRoom();
  const send = (txnId) =>
    ok(alice.put(path`/rooms/${roomId}/send/m.room.message/${txnId}`, text(txnId)));
  const openId = () => ok(alice.post(path`/user/${alice.userId}/openid/request_token`, {}));
  await Promise.all([send("old"), openId(), openId()]);
  await server.query("UPDATE openid_tokens SET expires_at = 1 LIMIT 1");
  await ageBy(server, 8);
  const recent = await send("recent");

  const logs = captureLogs();
  await server.meter.fault({ sql: /DELETE FROM access_tokens/, effect: "fail-before" });
  await server.runScheduled();
  expect(await server.query("SELECT txn_id FROM transactions")).toEqual([{ txn_id: "recent" }]);
  expect(await server.query("SELECT 1 FROM openid_tokens")).toHaveLength(1);
  expect(await send("recent")).toEqual(recent);
  await expect.poll(() => logs().map((line) => JSON.parse(line).task)).toEqual(["access tokens"]);
});

test("an admin runs upkeep at once, and is told how each task ended", async () => {
  const runUpkeep = (user) => user.post("/_myelin/admin/v1/upkeep");
  const expired = () => server.query("SELECT 1 FROM openid_tokens WHERE expires_at = 1");
  await ok(alice.post(path`/user/${alice.userId}/openid/request_token`, {}));
  await server.query("UPDATE openid_tokens SET expires_at = 1 LIMIT 1");
  expect(await runUpkeep(alice)).toBeRefused(403, "M_FORBIDDEN");
  expect(await expired()).toHaveLength(1);

  captureLogs();
  await server.meter.fault({ sql: /DELETE FROM access_tokens/, effect: "fail-before" });
  const report = await ok(runUpkeep(admin));
  expect(report).toMatchObject({ unfinished: [], failed: ["access tokens"] });
  expect(report.done).toContain("OpenID tokens");
  expect(await expired()).toEqual([]);
  const logged = await server.query("SELECT admin FROM admin_log WHERE action = 'Ran upkeep'");
  expect(logged).toEqual([{ admin: admin.userId }]);
});

test("each rule of upkeep takes the rows that have expired, and spares the rest", async () => {
  const [{ user, device }] = await server.query(
    "SELECT user_key AS user, device_key AS device FROM devices LIMIT 1",
  );
  await ageBy(server, 31);
  const now = Date.now();
  // `?1` is a row's name, which is "old" or "new", and `?2` and `?3` its time and stream position.
  const rows: Record<string, [table: string, columns: string, values: string]> = {
    "access tokens": ["access_tokens", "token_hash, expires_at, device_key", `?1, ?2, ${device}`],
    "allowances of idle servers": [
      "allowances",
      "holder, full_at, kind, since, bytes",
      "?1, ?2, 'server', 0, 0",
    ],
    "auth sessions": [
      "auth_sessions",
      "session_id, expires_at, operation, remembered",
      "?1, ?2, '', '{}'",
    ],
    "browser sessions": [
      "browser_sessions",
      "session_hash, signed_in_at, user_key",
      `?1, ?2, ${user}`,
    ],
    "delayed events": [
      "delayed_events",
      "delay_id, finalised_at, user_key, room_key, type, delay_ms, since, content",
      `?1, ?2, ${user}, 0, '', 1, 1, '{}'`,
    ],
    "email links": [
      "email_links",
      "token_hash, expires_at, sid, send_attempt, purpose, address",
      "?1, ?2, '', 1, '', ''",
    ],
    "login tokens": ["login_tokens", "token_hash, expires_at, user_key", `?1, ?2, ${user}`],
    "form records": ["form_records", "key_hash, expires_at, browser_hash", "?1, ?2, ''"],
    guesses: ["guesses", "subject_hash, full_at", "?1, ?2"],
    "space walks": ["space_walks", "token, expires_at, user_key, walk", "?1, ?2, 0, ''"],
    "sticky events": ["sticky_events", "sender, expires_at, room_key", "?1, ?2, 0"],
    // The new one is so far ahead that the old one is not among the latest.
    "OAuth clients": ["oauth_clients", "client_id, registration, metadata", "?1, ?3, '{}'"],
    "OAuth consents": ["oauth_consents", "code_hash, expires_at, session_hash", "?1, ?2, 'new'"],
    "OAuth device codes": [
      "oauth_device_codes",
      "code_hash, expires_at, client_id, scope",
      "?1, ?2, '', ''",
    ],
    "OpenID tokens": ["openid_tokens", "token_hash, expires_at, user_key", `?1, ?2, ${user}`],
    transactions: [
      "transactions",
      "txn_id, event_key, device_key, room_key, endpoint",
      "?1, ?3, 0, 0, ''",
    ],
    "history purges": [
      "history_purges",
      "purge_id, finished_at, room_key, position, backfill_offset, sent_before, includes_local",
      "?1, ?2, 0, 0, 0, 0, 0",
    ],
    "key failures": ["key_failures", "server_name, failed_at", "?1, ?2"],
    "lapsed servers": ["lapsed_servers", "server_name, expires_at", "?1, ?2"],
    "remote device lists": [
      "remote_device_lists",
      "user_id, fetched_at, position, devices",
      "?1, ?2, 0, '[]'",
    ],
    // Both are old, and the first is superseded.
    "device list changes": [
      "device_list_changes",
      "subject, stream_id, position, user_id, kind, announced",
      "?1, ?3, 0, '@a:b', 'remote', 1",
    ],
    "remote presence": [
      "presence",
      "user_id, position, idle_at, offline_at, announced, is_news",
      "?1, ?3, 0, 0, 'offline', 0",
    ],
    "reset approvals": ["reset_approvals", "session_hash, expires_at", "?1, ?2"],
  };
  // The tests of unread counts cover buried notifications.
  expect([...Object.keys(rows), "buried notifications"].toSorted()).toEqual(
    Object.keys({ ...EXPIRED_ROWS, ...SWEEPS }).toSorted(),
  );

  for (const [table, columns, values] of Object.values(rows)) {
    const insert = `INSERT INTO ${table} (${columns}) SELECT ${values} WHERE ?3 IS NOT NULL`;
    await server.query(insert, "old", 1, 0);
    await server.query(insert, "new", now + 600_000, 2 ** 40);
  }
  // An approval goes with its session in any case, so give the old one a session that lasts.
  await server.query("INSERT INTO browser_sessions VALUES ('lasting', ?, ?)", user, now);
  await server.query("INSERT INTO reset_approvals VALUES ('lasting', 1)");
  await server.runScheduled();
  expect(await server.query("SELECT session_hash FROM reset_approvals")).toEqual([
    { session_hash: "new" },
  ]);
  for (const [table, columns] of Object.values(rows).toReversed()) {
    const ours = `${table} WHERE ${columns.split(",")[0]} IN ('old', 'new')`;
    const left = await server.query(
      `DELETE FROM ${ours} RETURNING ${columns.split(",")[0]} AS name`,
    );
    expect(left, table).toEqual([{ name: "new" }]);
  }
});

describe("when the database fails", () => {
  test.each([
    ["full", 507, /database is full/],
    ["overloaded", 503, /overloaded/],
  ] as const)(
    "by being %s, a client is told so and nothing acknowledged is lost",
    async (error, status, reason) => {
      captureLogs();
      const roomId = await alice.createRoom();
      const send = (body) =>
        alice.put(path`/rooms/${roomId}/send/m.room.message/${body}`, text(body));
      await ok(send("before"));
      const fault = await server.meter.fault({
        sql: /INSERT/,
        effect: "fail-before",
        error,
        times: "always",
      });
      for (const reply of [await send("during"), await alice.post("/createRoom", {})]) {
        expect([reply.status, reply.body.error]).toEqual([status, expect.stringMatching(reason)]);
      }
      const bodies = async () =>
        (await alice.messages(roomId)).chunk.flatMap(({ content }) => content.body ?? []);
      expect(await bodies()).toEqual(["before"]);
      // A sync renews its lease as it reads. It reads again without that, unless D1 is overloaded.
      if (error === "full") expect((await alice.sync()).rooms.join).toHaveProperty([roomId]);
      else expect(await alice.get("/sync")).toBeRefused(503, "M_UNKNOWN");
      await fault.release();
      await ok(send("during"));
      expect(await bodies()).toEqual(["during", "before"]);
    },
  );

  test("the logs are JSON, with no token, password or message in them", async () => {
    const logs = captureLogs();
    server.tolerate(/^500 from/);
    const roomId = await alice.createRoom();
    const eventId = await alice.send(roomId, "confidential");
    const byQuery = {
      query: { access_token: alice.accessToken },
      headers: { authorization: null },
    };
    const identifier = { type: "m.id.user", user: alice.userId };

    const fault = await server.meter.fault({
      sql: /INSERT/,
      effect: "fail-before",
      error: "overloaded",
      times: "always",
    });
    const replies = [
      await alice.put(path`/rooms/${roomId}/send/m.room.message/1`, text("confidential"), byQuery),
      await server.anonymous.post("/login", {
        type: "m.login.password",
        identifier,
        password: alice.password,
      }),
    ];
    await fault.release();
    // The parser's own error quotes what it could not read.
    await server.query(
      "UPDATE event_json SET json = 'confidential' WHERE event_key = (SELECT event_key FROM events WHERE event_id = ?)",
      eventId,
    );
    replies.push(await alice.get(path`/rooms/${roomId}/event/${eventId}`));
    expect(replies.map(({ status }) => status)).toEqual([503, 503, 500]);
    logFailure(
      "test",
      new Error(`Cannot load https://a:${alice.accessToken}@example.org/?t=${alice.accessToken}`),
    );

    const entries = () => logs().map((line) => JSON.parse(line));
    await expect
      .poll(() => entries().filter(({ what }) => what === "request failed"))
      .toHaveLength(3);
    expect(entries()).toContainEqual(
      expect.objectContaining({ level: "error", during: "/_matrix/client/v3/login" }),
    );
    for (const secret of ["confidential", alice.accessToken, alice.password])
      expect(logs().join()).not.toContain(secret);
  });
});
