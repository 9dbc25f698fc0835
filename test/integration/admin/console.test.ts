import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { ok, path, useServer } from "../../support/index.ts";
import { upload } from "../media/requests.ts";
import { ageBy, registerAdmin, storeSetting } from "../moderation/admin.ts";
import { type Page, signIn, textOf } from "../oauth/browser.ts";

const server = useServer();

const [DENY, ALLOW] = ["FEDERATION_DENY_LIST", "FEDERATION_ALLOW_LIST"];
const LISTS = "/admin/federation/lists";

let admin, browser;
beforeAll(async () => {
  admin = await registerAdmin(server);
  browser = await signIn(server, admin);
});

afterEach(async () => {
  await server.query("DELETE FROM settings");
  await server.query("UPDATE server SET version = hex(randomblob(8))");
});

/** Sends a page's first form with its hidden fields. */
function send(page: Page, fields: Record<string, string> = {}, action = page.url): Promise<Page> {
  const [form = ""] = /<form method="post".*?<\/form>/s.exec(page.html) ?? [];
  const hidden = form.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g);
  const held = Object.fromEntries(Array.from(hidden, ([, name, value]) => [name, value]));
  return browser.submit(page, { ...held, ...fields }, action);
}

const stored = async () =>
  Object.fromEntries(
    (await server.query("SELECT * FROM settings")).map((row) => [row.name, row.value]),
  );
const openSetting = (name: string) => browser.open(`/admin/setting?name=${name}`);

describe("a form that is open in two tabs", () => {
  test("keeps what each added to the federation lists and removed from them", async () => {
    await storeSetting(server, DENY, "a.example, b.example, c.example");
    const [one, two] = [await browser.open(LISTS), await browser.open(LISTS)];
    await send(one, { [DENY]: "b.example\r\nc.example\r\nd.example", [ALLOW]: "friend.example" });
    await send(two, { [DENY]: "a.example; c.example; e.example" });
    expect(await stored()).toEqual({
      [DENY]: "c.example, e.example, d.example",
      [ALLOW]: "friend.example",
    });
  });

  test("does not empty the allow list, which neither asked for", async () => {
    await storeSetting(server, ALLOW, "a.example, b.example");
    const [one, two] = [await browser.open(LISTS), await browser.open(LISTS)];
    await send(one, { [ALLOW]: "a.example" });
    expect(textOf(await send(two, { [ALLOW]: "b.example" }))).toContain("allows every server");
    expect(await stored()).toEqual({ [ALLOW]: "a.example" });
  });

  test("loses neither change when both are saved at the same moment", async () => {
    const [one, two] = [await browser.open(LISTS), await browser.open(LISTS)];
    const fault = await server.meter.fault({ sql: /INSERT INTO settings/, effect: "hold" });
    const slow = send(one, { [DENY]: "slow.example" });
    await fault.untilHit();
    await send(two, { [DENY]: "quick.example" });
    await fault.release();
    const refused = await slow;
    expect(textOf(refused)).toMatch(/Save again.*slow\.example/s);
    await send(refused, { [DENY]: "slow.example" });
    expect(await stored()).toEqual({ [DENY]: "slow.example, quick.example" });
  });

  test("asks before it replaces a setting that has changed", async () => {
    const [one, two] = [await openSetting("TURN_URIS"), await openSetting("TURN_URIS")];
    await send(one, { value: "turn:one.example" });
    const question = await send(two, { value: "turn:two.example" });
    expect(await stored()).toEqual({ TURN_URIS: "turn:one.example" });
    expect(textOf(question)).toMatch(/turn:one\.example.*turn:two\.example/);
    expect(textOf(await send(question))).toContain("TURN_URIS has been saved");
    expect(await stored()).toEqual({ TURN_URIS: "turn:two.example" });
  });
});

describe("a question that names what will be lost", () => {
  const save = async (name: string, value: string) => send(await openSetting(name), { value });

  test("comes before retention is turned on or shortened, and not otherwise", async () => {
    const name = "MESSAGE_RETENTION_DAYS";
    const roomId = await admin.createRoom();
    await Promise.all(["Old", "Older"].map((body) => admin.send(roomId, body)));
    await ageBy(server, 10);
    await admin.send(roomId, "New");

    const question = await save(name, "30");
    expect(await stored()).toEqual({});
    expect(textOf(question)).toContain("That is 0 messages now");
    await send(question);
    expect(textOf(await save(name, "7"))).toContain("That is 2 messages now");
    expect(await stored()).toEqual({ [name]: "30" });
    for (const value of ["60", "0"]) {
      await save(name, value);
      expect(await stored()).toEqual({ [name]: value });
    }
  });

  test("comes before copies of other servers' files expire", async () => {
    const mediaId = (await upload(admin)).split("/").at(-1);
    await server.query(
      "UPDATE media SET origin = 'elsewhere.example', user_key = NULL, created_at = 1 WHERE media_id = ?",
      mediaId,
    );
    expect(textOf(await save("REMOTE_MEDIA_RETENTION_DAYS", "1"))).toContain("1 file (20 bytes)");
    expect(await stored()).toEqual({});
  });

  test("comes before the cache of other servers' files is made smaller, and not otherwise", async () => {
    const name = "REMOTE_MEDIA_CACHE_MB";
    const question = await save(name, "100");
    expect(textOf(question)).toContain("until the rest fit in 100 MB");
    expect(await stored()).toEqual({});
    await send(question);
    expect(await stored()).toEqual({ [name]: "100" });
    for (const value of ["200", "0"]) {
      await save(name, value);
      expect(await stored()).toEqual({ [name]: value });
    }
  });

  test("comes before a purge", async () => {
    const roomId = await admin.createRoom({ name: "Garden", room_alias_name: "garden" });
    const eventId = await admin.send(roomId, "Roses");
    await ok(admin.post(path`/rooms/${roomId}/report/${eventId}`, {}));
    expect(textOf(await browser.open(path`/admin/room/purge?room_id=${roomId}`))).toMatch(
      /Garden.*#garden:localhost.*1 user.*1 message and 1 open report/,
    );
  });
});

test.each([
  ["/admin/room?room_id=garden", 400, "That is not a room ID"],
  ["/admin/room", 400, "That is not a room ID"],
  ["/admin/room/purge?room_id=!none:localhost", 404, "does not hold that room"],
  ["/admin/user?user_id=@ann:", 400, "That is not a username"],
  ["/admin/user/password?user_id=nobody", 404, "No such user"],
  ["/admin/media/delete?uri=cat.png", 400, "That is not a file’s address"],
  ["/admin/report?id=first", 404, "There is no such report"],
  ["/admin/invitation?token=none", 404, "There is no such invitation"],
  ["/admin/setting", 404, "There is no such setting"],
  ["/admin/log?from=start", 200, "Admin log"],
])("%s is answered in the console, in plain words", async (target, status, words) => {
  const page = await browser.open(target);
  expect([page.status, textOf(page)]).toEqual([status, expect.stringContaining(words)]);
  expect(page.html).toContain(`aria-label="Admin console"`);
});

test("a button whose work is already done says so, and adds nothing to the log", async () => {
  const entries = () => server.query("SELECT * FROM admin_log");
  const before = await entries();
  const user = `user_id=${encodeURIComponent(admin.userId)}`;
  for (const [action, fields, words] of [
    ["/admin/rooms/unblock", { room_id: "!none:localhost" }, "The room was not blocked"],
    ["/admin/media/release", { uri: await upload(admin) }, "was not in quarantine"],
    [`/admin/user/reactivate?${user}`, {}, "already active"],
    [`/admin/user/sign-out?${user}&device_id=GONE`, {}, "not signed in"],
  ] as const) {
    const form = await browser.open("/admin/notices");
    expect(textOf(await send(form, fields, action))).toContain(words);
  }
  expect(await entries()).toEqual(before);
});

test("a message from just before midnight counts towards its own day", async () => {
  const roomId = await admin.createRoom();
  await server.runScheduled();
  const [{ day }] = await server.query("SELECT max(day) AS day FROM activity");
  await server.query("DELETE FROM activity WHERE day < ?", day);
  await server.query("UPDATE activity SET day = day - 1, messages = 0");
  const late = await admin.send(roomId, "Good night");
  await server.query(
    "UPDATE events SET sent_at = ? WHERE event_id = ?",
    day * 86_400_000 - 1,
    late,
  );
  await admin.send(roomId, "Good morning");

  const today = async () => /Messages today(\d+)/.exec(textOf(await browser.open("/admin")))?.[1];
  expect(await today()).toBe("1");
  await server.runScheduled();
  expect(await today()).toBe("1");
  expect(await server.query("SELECT messages FROM activity WHERE day < ?", day)).toEqual([
    { messages: 1 },
  ]);
});
