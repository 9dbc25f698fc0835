import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { passwordAuth, registerAs } from "../accounts/requests.ts";
import { Browser, signIn } from "../oauth/browser.ts";

const server = useServer({ vars: { TURN_SHARED_SECRET: "from-a-variable" } });

const V1 = "/_synapse/admin/v1";
const V2 = "/_synapse/admin/v2";
const SPEC = "/_matrix/client/v1/admin";
const MARKUP = `<img src="x">`;

let admin: User;
let alice: User;
let bob: User;
let browser: Browser;

beforeAll(async () => {
  admin = await server.register("admin");
  alice = await server.register("alice");
  bob = await server.register("bob");
  await server.query("UPDATE users SET admin = 1 WHERE user_id = ?", admin.userId);
  browser = await signIn(server, admin);
});

const at = (prefix: string, { userId }: { userId: string }) =>
  `${prefix}/${encodeURIComponent(userId)}`;

const lastLogged = async () =>
  (await server.query("SELECT admin, action, target FROM admin_log ORDER BY entry_key DESC"))[0];

/** An account with no password, which is quick to make, and a client for it. */
async function makeUser(name: string, fields = {}) {
  const user = { userId: `@${name}:localhost` };
  expect((await admin.put(at(`${V2}/users`, user), fields)).status).toBe(201);
  const { access_token } = await ok(admin.post(`${at(`${V1}/users`, user)}/login`, {}));
  return { ...user, client: server.withToken(access_token) };
}

describe("locking and suspension", () => {
  test("only an admin has the capability", async () => {
    const of = async (user: User) =>
      (await ok(user.get("/capabilities"))).capabilities["m.account_moderation"];
    expect([await of(admin), await of(alice)]).toEqual([{ lock: true, suspend: true }, undefined]);
  });

  test.each([
    ["lock", "locked"],
    ["suspend", "suspended"],
  ])("%s refuses strangers, the departed and admins", async (action, field) => {
    const set = (userId: string) =>
      admin.put(at(`${SPEC}/${action}`, { userId }), { [field]: true });
    const other = await makeUser(`other-${action}`, { admin: true });
    const gone = await makeUser(`gone-${action}`);
    await ok(admin.post(at(`${V1}/deactivate`, gone)));
    expect(await set("@alice:elsewhere.example")).toBeRefused(400, "M_INVALID_PARAM");
    expect(await set("@nobody:localhost")).toBeRefused(404, "M_NOT_FOUND");
    expect(await set(gone.userId)).toBeRefused(404, "M_NOT_FOUND");
    expect(await set(admin.userId)).toBeRefused(403, "M_FORBIDDEN");
    expect(await set(other.userId)).toBeRefused(403, "M_FORBIDDEN");
  });

  test("a locked user cannot act, sign in or refresh, and loses nothing", async () => {
    const login = () => server.anonymous.post("/login", passwordAuth(bob, { refresh_token: true }));
    const { refresh_token, access_token } = await ok(login());
    const refresh = () => server.anonymous.post("/refresh", { refresh_token });
    const lock = at(`${SPEC}/lock`, bob);
    await ok(admin.put(lock, { locked: true }));
    expect(await ok(admin.get(lock))).toEqual({ locked: true });
    expect(await lastLogged()).toEqual({
      admin: admin.userId,
      action: "Locked user",
      target: bob.userId,
    });

    for (const reply of [await bob.get("/sync"), await login(), await refresh()]) {
      expect(reply).toBeRefused(401, "M_USER_LOCKED");
      expect(reply.body.soft_logout).toBe(true);
    }
    const visitor = new Browser(server);
    const form = await visitor.open("/account/sign-in");
    const refused = await visitor.submit(form, { username: bob.userId, password: bob.password });
    expect(refused.html).toContain("This account has been locked");

    await ok(admin.put(lock, { locked: false }));
    await ok(bob.get("/account/whoami"));
    await ok(refresh());
    await ok(admin.put(lock, { locked: true }));
    await ok(server.withToken(access_token).post("/logout", {}));
    await ok(admin.put(lock, { locked: false }));
  });

  test("a suspended user reads, redacts their own events and leaves, and no more", async () => {
    const roomId = await bob.createRoom({ preset: "public_chat" });
    await alice.join(roomId);
    const [own, others] = [await bob.send(roomId, "Mine"), await alice.send(roomId, "Hers")];
    const suspend = at(`${SPEC}/suspend`, bob);
    await ok(admin.put(suspend, { suspended: true }));
    expect(await ok(admin.get(suspend))).toEqual({ suspended: true });

    const room = path`/rooms/${roomId}`;
    for (const reply of [
      await bob.put(`${room}/send/m.room.message/1`, { msgtype: "m.text", body: "Hello" }),
      await bob.put(`${room}/send/m.room.redaction/2`, { redacts: others }),
      await bob.put(room + path`/redact/${others}/3`, {}),
      await bob.put(`${room}/state/m.room.topic`, { topic: "New" }),
      await bob.post(`${room}/invite`, { user_id: admin.userId }),
      await bob.post(`${room}/join`, {}),
      await bob.post("/createRoom", {}),
      await bob.put(path`/profile/${bob.userId}/displayname`, { displayname: "New" }),
    ]) {
      expect(reply).toBeRefused(403, "M_USER_SUSPENDED");
    }
    const pages = await signIn(server, bob);
    expect((await pages.submit(await pages.open("/account"), { displayname: "New" })).status).toBe(
      403,
    );

    expect(await ok(admin.get(`${at(`${V1}/users`, bob)}/joined_rooms`))).toEqual({
      joined_rooms: [roomId],
      total: 1,
    });
    await bob.messages(roomId);
    await ok(bob.put(`${room}/send/m.room.redaction/4`, { redacts: own }));
    await bob.leave(roomId);
    await ok(admin.put(at(`${V1}/suspend`, bob), { suspend: false }));
    await bob.join(roomId);
  });
});

describe("users", () => {
  test("whois is for oneself or an admin", async () => {
    const whois = at("/admin/whois", alice);
    const { devices } = await ok(admin.get(whois));
    expect(devices[alice.deviceId].sessions[0].connections[0].last_seen).toBeGreaterThan(0);
    expect((await ok(alice.get(whois))).user_id).toBe(alice.userId);
    expect(await bob.get(whois)).toBeRefused(403, "M_FORBIDDEN");

    const asSynapse = await ok(admin.get(at("/_synapse/admin/v1/whois", alice)));
    const connections = Object.values<Json>(devices).flatMap(
      ({ sessions }) => sessions[0].connections,
    );
    expect(asSynapse.devices).toEqual({ "": { sessions: [{ connections }] } });
  });

  test("the list filters, orders and pages", async () => {
    await makeUser("list-a", { displayname: "Zed 100%" });
    await makeUser("list-b", { admin: true });
    await admin.put(`${V2}/users/@list-c:localhost`, { locked: true });
    await admin.put(`${V2}/users/@list-d:localhost`, { deactivated: true });
    const list = (query = {}) => ok(admin.get(`${V2}/users`, { name: "list-", ...query }));
    const letters = async (query = {}) =>
      (await list(query)).users.map(({ name }) => name[6]).join("");
    expect(await letters()).toBe("ab");
    expect(await letters({ locked: true, deactivated: true, dir: "b" })).toBe("dcba");
    expect(await letters({ admins: true })).toBe("b");
    expect(await letters({ name: "%" })).toBe("a");
    expect(await letters({ name: "ZED" })).toBe("a");
    expect(await list({ limit: 1 })).toMatchObject({ total: 2, next_token: "1" });
    expect(await list({ limit: 1, from: 1 })).not.toHaveProperty("next_token");
  });

  test("an admin cannot shut themselves out, or set what would be ignored", async () => {
    const self = at(`${V2}/users`, admin);
    for (const change of [{ admin: false }, { locked: true }, { deactivated: true }]) {
      expect(await admin.put(self, change)).toBeRefused(403, "M_FORBIDDEN");
    }
    expect(await admin.put(self, { is_guest: true })).toBeRefused(400, "M_BAD_JSON");
  });

  test("a change that is refused in part changes nothing", async () => {
    const taken = [{ medium: "email", address: "taken@example.org" }];
    await makeUser("holder", { threepids: taken });
    const erased = await makeUser("erased");
    await ok(admin.post(at(`${V1}/deactivate`, erased), { erase: true }));
    const newcomer = { userId: "@never:localhost" };
    const entry = await lastLogged();
    for (const [user, change, status] of [
      [newcomer, { admin: true, locked: true }, 403],
      [newcomer, { threepids: taken }, 400],
      [alice, { admin: true, displayname: "x".repeat(5000) }, 400],
      [alice, { locked: true, threepids: taken }, 400],
      [erased, { admin: true, deactivated: false }, 403],
      [admin, { displayname: "Gone", deactivated: true }, 403],
    ] as const) {
      const read = async () => {
        const { last_seen_ts: _, ...fields } = (await admin.get(at(`${V2}/users`, user))).body;
        return fields;
      };
      const before = await read();
      expect((await admin.put(at(`${V2}/users`, user), change)).status).toBe(status);
      expect(await read()).toEqual(before);
    }
    expect(await lastLogged()).toEqual(entry);
  });

  test("of two admins who remove each other at once, one is left", async () => {
    const [one, two] = [
      await makeUser("one", { admin: true }),
      await makeUser("two", { admin: true }),
    ];
    const demote = (by: typeof one, whom: typeof one) =>
      by.client.put(`${at(`${V1}/users`, whom)}/admin`, { admin: false });
    const fault = await server.meter.fault({ sql: /SET admin = /, effect: "hold" });
    const delayed = demote(one, two);
    await fault.untilHit();
    await ok(demote(two, one));
    await fault.release();
    expect(await delayed).toBeRefused(403, "M_FORBIDDEN");
    expect(await ok(admin.get(`${at(`${V1}/users`, two)}/admin`))).toEqual({ admin: true });
  });

  test("a new password signs devices out, and an account comes back unless erased", async () => {
    const user = await makeUser("carol", { admin: true });
    const url = at(`${V2}/users`, user);
    await ok(admin.post(at(`${V1}/reset_password`, user), { new_password: "new" }));
    expect(await user.client.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
    await ok(server.anonymous.post("/login", passwordAuth({ ...user, password: "new" })));

    await ok(admin.post(at(`${V1}/deactivate`, user)));
    expect((await ok(admin.get(`${url}/devices`))).total).toBe(0);
    expect(await ok(admin.put(url, { deactivated: false }))).toMatchObject({
      deactivated: false,
      admin: false,
    });
    await ok(admin.post(at(`${V1}/deactivate`, user), { erase: true }));
    expect(await admin.put(url, { deactivated: false })).toBeRefused(403, "M_FORBIDDEN");
  });

  test("a user's latest messages are redacted, also in a room that they have left", async () => {
    const [roomId, left] = [
      await alice.createRoom({ preset: "public_chat" }),
      await bob.createRoom(),
    ];
    const stranded = await bob.send(left, "Spam");
    await bob.leave(left);
    await bob.join(roomId);
    await bob.send(roomId, "Early");
    await Promise.all(Array.from({ length: 26 }, () => bob.send(roomId, "Spam")));
    await alice.send(roomId, "Stop");

    const request = { rooms: [roomId, left], limit: 26 };
    const { redact_id } = await ok(admin.post(`${at(`${V1}/user`, bob)}/redact`, request));
    await expect
      .poll(() => ok(admin.get(`${V1}/user/redact_status/${redact_id}`)), { timeout: 20_000 })
      .toEqual({ status: "complete", failed_redactions: {} });
    expect((await ok(bob.get(path`/rooms/${left}/event/${stranded}`))).content).toEqual({});
    const { chunk } = await alice.messages(roomId, { limit: 100 });
    expect(chunk.flatMap(({ content }) => content.body ?? [])).toEqual(["Stop", "Early"]);
  });

  test("an email address is set, found and cleared, and belongs to one user", async () => {
    const threepids = [{ medium: "email", address: "Frank@Example.org" }];
    const user = await makeUser("frank", { threepids });
    const find = () => admin.get(`${V1}/threepid/email/users/frank@example.org`);
    expect(await ok(find())).toEqual({ user_id: user.userId });
    expect(await admin.put(at(`${V2}/users`, bob), { threepids })).toBeRefused(
      400,
      "M_THREEPID_IN_USE",
    );
    expect((await ok(admin.get(at(`${V2}/users`, user)))).threepids).toMatchObject([
      { address: "frank@example.org" },
    ]);
    await ok(admin.put(at(`${V2}/users`, user), { threepids: [] }));
    expect(await find()).toBeRefused(404, "M_NOT_FOUND");
  });

  test("an admin's login as a user shows among their devices, and can be ended", async () => {
    const user = await makeUser("dave");
    const url = `${at(`${V2}/users`, user)}/devices`;
    const [device] = (await ok(admin.get(url))).devices;
    expect(device.display_name).toBe(`Signed in by ${admin.userId}`);
    await ok(admin.delete(`${url}/${device.device_id}`));
    expect(await user.client.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
    const expired = await ok(admin.post(`${at(`${V1}/users`, user)}/login`, { valid_until_ms: 1 }));
    expect((await server.withToken(expired.access_token).get("/account/whoami")).status).toBe(401);
  });
});

describe("reports", () => {
  test("an event, a room and a user are reported, shown as text, and closed", async () => {
    const roomId = await alice.createRoom({ name: MARKUP });
    const eventId = await alice.send(roomId, MARKUP);
    const [ofEvent, reason] = [path`/rooms/${roomId}/report/${eventId}`, { reason: MARKUP }];
    expect(await bob.post(ofEvent, reason)).toBeRefused(404, "M_NOT_FOUND");
    expect(await alice.post(path`/rooms/${roomId}/report/$none`, {})).toBeRefused(
      404,
      "M_NOT_FOUND",
    );
    expect(await bob.post("/rooms/!none:localhost/report", reason)).toBeRefused(404, "M_NOT_FOUND");
    expect(await bob.post("/users/@none:localhost/report", reason)).toBeRefused(404, "M_NOT_FOUND");
    await ok(alice.post(ofEvent, { ...reason, score: -100 }));
    await ok(bob.post(path`/rooms/${roomId}/report`, { reason: "" }));
    await ok(bob.post("/users/@eve:elsewhere.example/report", reason));

    const { event_reports: listed } = await ok(
      admin.get(`${V1}/event_reports`, { room_id: roomId }),
    );
    expect(listed).toMatchObject([
      { ...reason, event_id: eventId, sender: alice.userId, name: MARKUP },
    ]);
    const url = `${V1}/event_reports/${listed[0].id}`;
    expect((await ok(admin.get(url))).event_json.content.body).toBe(MARKUP);
    const all = await browser.open("/admin/reports");
    expect(all.html.replaceAll(/<[^>]*>/g, "")).toMatch(
      /The user @eve.*The room &lt;img.*A message from @alice/,
    );
    expect(all.html + (await browser.open(`/admin/report?id=${listed[0].id}`)).html).not.toContain(
      MARKUP,
    );

    await ok(admin.delete(url));
    expect(await admin.get(url)).toBeRefused(404, "M_NOT_FOUND");
  });

  test("one user can have only so many open", async () => {
    const user = await makeUser("keen");
    await server.query(
      `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99)
       INSERT INTO reports (reporter, user_id, reason, reported_at) SELECT ?1, ?1, '', i FROM n`,
      user.userId,
    );
    const report = () => user.client.post(path`/users/${alice.userId}/report`, { reason: "" });
    await ok(report());
    expect(await report()).toBeRefused(429, "M_LIMIT_EXCEEDED");
    const { html } = await browser.open("/admin/reports?from=50");
    expect(html).toMatch(/from=0">Previous.*from=100">Next/);
    expect(html.match(/data-heading="Report"/g)).toHaveLength(50);
  });
});

describe("server notices", () => {
  const noticeFor = ({ userId }: { userId: string }) => ({
    user_id: userId,
    content: { msgtype: "m.text", body: "Hello" },
  });

  test("come in one tagged room, whose invite cannot be turned down", async () => {
    const data = path`/user/${alice.userId}/account_data/m.invite_permission_config`;
    await ok(alice.put(data, { default_action: "block" }));
    const { event_id } = await ok(admin.post(`${V1}/send_server_notice`, noticeFor(alice)));
    await ok(alice.put(data, {}));
    const invites = async () => Object.entries<Json>((await alice.sync()).rooms.invite);
    const [[roomId, { invite_state }]] = await invites();
    expect(invite_state.events[0].sender).toBe("@_server:localhost");
    const tags = await ok(alice.get(path`/user/${alice.userId}/rooms/${roomId}/tags`));
    expect(tags).toEqual({ tags: { "m.server_notice": {} } });
    const room = path`/rooms/${roomId}`;
    expect(await alice.post(`${room}/leave`, {})).toBeRefused(
      403,
      "M_CANNOT_LEAVE_SERVER_NOTICE_ROOM",
    );

    await alice.join(roomId);
    expect((await ok(alice.get(room + path`/event/${event_id}`))).content.body).toBe("Hello");
    expect(
      await alice.put(`${room}/send/m.room.message/1`, { msgtype: "m.text", body: "Hi" }),
    ).toBeRefused(403, "M_FORBIDDEN");
    await alice.leave(roomId);

    const again = () => ok(admin.put(`${V1}/send_server_notice/1`, noticeFor(alice)));
    expect(await again()).toEqual(await again());
    expect((await invites()).map(([id]) => id)).toEqual([roomId]);
  });

  test("two first notices at once share a room", async () => {
    const user = await makeUser("erin");
    await Promise.all(
      [1, 2].map(() => ok(admin.post(`${V1}/send_server_notice`, noticeFor(user)))),
    );
    expect(Object.keys((await ok(user.client.get("/sync"))).rooms.invite)).toHaveLength(1);
  });

  test("one for everybody reaches each user once, though a step fails", slow, async () => {
    const latest = await server.register("latest");
    await server.meter.fault({ sql: /UPDATE broadcasts/, effect: "fail-before" });
    await browser.submit(await browser.open("/admin/notices"), {
      everybody: "true",
      message: "To all",
    });
    await expect
      .poll(() => server.query("SELECT 1 FROM broadcasts"), { timeout: 20_000 })
      .toEqual([]);
    const copies = await server.query(
      `SELECT user_id, count(*) AS copies FROM notice_rooms JOIN users USING (user_key)
       JOIN events USING (room_key) JOIN event_json USING (event_key)
       WHERE json ->> '$.content.body' = 'To all' GROUP BY user_id`,
    );
    expect(copies.map((row) => row.user_id)).toEqual(
      expect.arrayContaining([alice.userId, latest.userId]),
    );
    expect(new Set(copies.map((row) => row.copies))).toEqual(new Set([1]));
  });

  test("nobody can take the sender's name", async () => {
    expect(await registerAs(server, { username: "_Server" })).toBeRefused(400, "M_USER_IN_USE");
  });
});

describe("the console", () => {
  const save = async (name: string, fields: Record<string, string>) =>
    browser.submit(await browser.open("/admin/notices"), fields, `/admin/setting?name=${name}`);
  const uploadLimit = async () =>
    (await ok(alice.get("/_matrix/client/v1/media/config")))["m.upload.size"];

  test("a setting holds at once, and a bad value changes nothing", async () => {
    const before = await uploadLimit();
    await save("MAX_UPLOAD_MB", { value: " 1 " });
    expect(await uploadLimit()).toBe(before / 100);
    expect((await save("MAX_UPLOAD_MB", { value: "lots" })).html).toContain(
      "Expected a whole number",
    );
    expect(await uploadLimit()).toBe(before / 100);
    await save("MAX_UPLOAD_MB", { reset: "true" });
    expect(await uploadLimit()).toBe(before);
    expect((await save("REGISTRATION", { value: "closed" })).html).toContain(
      "is set by a variable",
    );
  });

  test("no setting is changed from a browser that signed in long ago", async () => {
    const form = await browser.open("/admin/federation/lists");
    const age = (ms: number) =>
      server.query("UPDATE browser_sessions SET signed_in_at = signed_in_at - ?", ms);
    await age(3_600_000);
    onTestFinished(async () => {
      await age(-3_600_000);
    });
    await browser.submit(form, { FEDERATION_DENY_LIST: "*" });
    await save("FEDERATION_ALLOW_LIST", { value: "example.net" });
    expect(await server.query("SELECT * FROM settings WHERE name GLOB 'FED*'")).toEqual([]);
  });

  test("the overview measures the search index, and does without it", async () => {
    expect((await browser.open("/admin")).html).toMatch(/\d kB. Search reaches back to the first/);
    await server.meter.fault({ binding: "SEARCH", effect: "fail-before" });
    expect((await browser.open("/admin")).html).toContain("The search index does not answer");
  });

  test("no secret is shown or logged", async () => {
    await save("REGISTRATION_SHARED_SECRET", { value: "from-the-console" });
    expect(await lastLogged()).toMatchObject({ target: "REGISTRATION_SHARED_SECRET" });
    for (const target of [
      "settings",
      "setting?name=REGISTRATION_SHARED_SECRET",
      "setting?name=TURN_SHARED_SECRET",
      "log",
    ]) {
      const { status, html } = await browser.open(`/admin/${target}`);
      expect(status).toBe(200);
      expect(html).not.toMatch(/from-the-console|from-a-variable/);
    }
  });

  test("an admin with no password cannot remove their provider", async () => {
    const issuer = "https://id.example.org";
    const providers = (url: string) => ({
      value: JSON.stringify({ id: "work", name: "Work", issuer: url, client_id: "myelin" }),
    });
    const [{ user_key, password_hash }] = await server.query(
      "SELECT * FROM users WHERE user_id = ?",
      admin.userId,
    );
    const setHash = (hash: unknown) =>
      server.query("UPDATE users SET password_hash = ? WHERE user_key = ?", hash, user_key);
    await server.query("INSERT INTO linked_identities VALUES (?, '7', ?)", issuer, user_key);
    await setHash(null);
    expect((await save("OIDC_PROVIDERS", providers(issuer))).status).toBe(200);
    expect(await ok(admin.get(`${V1}/auth_providers/oidc-work/users/7`))).toEqual({
      user_id: admin.userId,
    });
    expect((await save("OIDC_PROVIDERS", providers("https://other.example.org"))).status).toBe(403);
    expect((await save("OIDC_PROVIDERS", { reset: "true" })).status).toBe(403);
    await setHash(password_hash);
    expect((await save("OIDC_PROVIDERS", { reset: "true" })).status).toBe(200);
  });

  test("the overview counts each message once, and warns before the database fills", async () => {
    const today = async () => {
      const { html } = await browser.open("/admin");
      expect(html).not.toContain("will be full");
      return Number(/in the last 30 days: (\d+)/.exec(html)?.[1]);
    };
    const roomId = await alice.createRoom();
    const before = await today();
    await alice.send(roomId, "One");
    await server.runScheduled();
    // As a recovery does.
    await server.query("UPDATE stream SET position = position + 1000000");
    await alice.send(roomId, "Two");
    expect(await today()).toBe(before + 2);
    await server.runScheduled();
    expect(await today()).toBe(before + 2);

    // As if a million messages had added a gigabyte since yesterday. That leaves 4 days until the
    // target, and then 6 GB for 80 MB a day.
    await server.query(
      "INSERT INTO activity SELECT min(day) - 1, 1e6, 0, -1e9, 0, 0 FROM activity",
    );
    const { html } = await browser.open("/admin");
    expect(html).toContain("will be full in about 78 days");
    expect(html).toContain("About 2 months, at the present rate");
    await server.query("UPDATE activity SET messages = 1e5 WHERE database_bytes < 0");
    expect(await ok(admin.get("/_myelin/admin/v1/overview"))).toMatchObject({
      database: { target_bytes: 4e9, limit_bytes: 10e9, months_left: 24 },
      moved_history: { segments: 0, events: 0, bytes: 0 },
      search: { reaches_back_to: null, rebuilding: false },
      warnings: [],
    });
  });
});
