import { globSync, readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { FORM_LIMITS } from "../../../src/platform/limits/accounts.ts";
import { slow, type User, useServer } from "../../support/index.ts";
import { listRoutes } from "../../support/routes.ts";
import { Browser, csrfOf, isSignedIn, type Page, signIn, sourceOf } from "./browser.ts";

const server = useServer();

let admin: User;

beforeAll(async () => {
  admin = await server.register("admin");
  await server.query("UPDATE users SET admin = 1 WHERE user_id = ?", admin.userId);
});

const OWN_PAGE = { "sec-fetch-site": "same-origin" };

const hiddenOf = (page: Page) => ({ csrf: csrfOf(page), source: sourceOf(page) });

const loginOf = ({ userId, password }: User) => ({ username: userId, password });

const countInvitations = async () =>
  (await server.query("SELECT 1 FROM registration_tokens")).length;

/** The hidden fields of a page as they would be if it had been shown long ago. */
function aged(page: Page) {
  const source = JSON.parse(Buffer.from(sourceOf(page), "base64url").toString());
  const shownAt = source.shownAt - FORM_LIMITS.recordMs;
  const old = Buffer.from(JSON.stringify({ ...source, shownAt })).toString("base64url");
  return { csrf: csrfOf(page), source: old };
}

test(
  "the target of every form sends a stale or signed-out one back to its page",
  slow,
  async () => {
    const targets = (await listRoutes()).filter(
      ({ method, access }) => method === "POST" && /visitor|browser|console/.test(access),
    );
    expect(targets.length).toBeGreaterThan(30);
    const [browser, signedOut] = [await signIn(server, admin), new Browser(server)];
    const form = aged(await browser.open("/account"));
    for (const { path, access } of targets) {
      expect((await browser.request(path, form)).location, path).toMatch(/^\/account\?note=/);
      if (access === "visitor") continue;
      const { location } = await signedOut.request(path, form, OWN_PAGE);
      expect(location, path).toMatch(/^\/account\/sign-in\?next=%2Faccount%3Fnote%3D/);
    }
  },
);

test("no page writes a form of its own, or a password field that would be stored", () => {
  const pages = globSync("src/api/**/*.tsx").map((file) => [file, readFileSync(file, "utf8")]);
  const withOwnForm = pages.filter(([, text]) => text.includes('<form method="post"'));
  // The login fallback is sent by its script, as the spec requires.
  expect(withOwnForm.map(([file]) => file).toSorted()).toEqual([
    "src/api/html/components.tsx",
    "src/api/pages/auth/login-fallback.tsx",
  ]);
  // Set-up keeps no drafts.
  const names = pages
    .filter(([file]) => !file.endsWith("first-run.tsx"))
    .flatMap(([, text]) => [...text.matchAll(/(?:name="(\w+)"\s+)?type="password"/g)])
    .map(([, name]) => name);
  expect(new Set(names)).toEqual(new Set(["password", "confirmation", "secret"]));
});

test("a form that arrives while its twin is at work gets the twin's reply", async () => {
  const browser = await signIn(server, admin);
  const form = await browser.open("/admin/invitations");
  const before = await countInvitations();
  const work = await server.meter.fault({ sql: /INTO registration_tokens/, effect: "hold" });
  const first = browser.send(form, { uses: "1" });
  await work.untilHit();
  const wait = await server.meter.fault({
    sql: /FROM form_records WHERE key_hash/,
    effect: "hold-reply",
  });
  const second = browser.send(form, { uses: "1" });
  await wait.untilHit();
  await work.release();
  await wait.release();
  expect((await second).url).toBe((await first).url);
  expect(await countInvitations()).toBe(before + 1);

  // Another choice on the same page, and the same choice on a new page, are new wishes.
  await browser.send(form, { uses: "5" });
  await browser.send(await browser.open("/admin/invitations"), { uses: "1" });
  expect(await countInvitations()).toBe(before + 3);
});

test("a form whose reply was never recorded does not act again", async () => {
  const browser = await signIn(server, admin);
  const form = await browser.open("/admin/invitations");
  await browser.send(form);
  const before = await countInvitations();
  await server.query("UPDATE form_records SET sealed = NULL, expires_at = expires_at - 60000");
  expect((await browser.send(form)).html).toContain("This form was sent before");
  expect(await countInvitations()).toBe(before);
});

test("a form still acts when the database has no room for its record", async () => {
  const browser = await signIn(server, admin);
  const form = await browser.open("/admin/invitations");
  const before = await countInvitations();
  const full = { effect: "fail-before", error: "full" } as const;
  await server.meter.fault({ sql: /INSERT INTO form_records/, ...full });
  expect((await browser.send(form)).status).toBe(200);
  expect(await countInvitations()).toBe(before + 1);
});

test("a repeated sign-in works with the cookie of before or after it, and with no other", async () => {
  const browser = new Browser(server);
  const form = await browser.open("/account/sign-in");
  const fields = { ...hiddenOf(form), ...loginOf(admin) };
  const earlier = Object.assign(new Browser(server), { cookie: browser.cookie });
  const stranger = new Browser(server);
  await stranger.open("/account");
  for (const each of [browser, browser, earlier]) {
    expect((await each.request(form.url, fields, OWN_PAGE)).location).toBe("/account");
  }
  expect(earlier.cookie).toBe(browser.cookie);
  await stranger.request(form.url, fields, OWN_PAGE);
  expect(await isSignedIn(stranger)).toBe(false);
});

test("a kept form is shown only to its own browser and user, and is stored unreadable", async () => {
  const [user, other] = [await server.register("user"), await server.register("other")];
  const browser = await signIn(server, user);
  const form = await browser.open("/account");
  await server.query("DELETE FROM browser_sessions");
  const asked = await browser.send(form, { displayname: "Typed late" });
  const back = new URL(asked.url).searchParams.get("next")!;
  expect(JSON.stringify(await server.query("SELECT * FROM form_records"))).not.toContain("Typed");

  expect((await (await signIn(server, user)).open(back)).html).not.toContain("Typed late");
  expect((await browser.send(asked, loginOf(other))).html).not.toContain("Typed late");
  const again = await browser.open(asked.url);
  expect((await browser.send(again, loginOf(user))).html).toContain('value="Typed late"');
  await server.query("UPDATE form_records SET expires_at = 1");
  expect((await browser.open(back)).html).not.toContain("Typed late");
});

test("a forged form is neither acted on nor kept", async () => {
  const browser = await signIn(server, admin);
  const fields = hiddenOf(await browser.open("/admin/invitations"));
  const [before, records] = [
    await countInvitations(),
    await server.query("SELECT 1 FROM form_records"),
  ];
  for (const [csrf, headers] of [
    [fields.csrf, { "sec-fetch-site": "cross-site" }],
    ["wrong", {}],
  ] as const) {
    const reply = await browser.request("/admin/invitations", { ...fields, csrf }, headers);
    expect(reply.status).toBe(403);
  }
  expect(await server.query("SELECT 1 FROM form_records")).toHaveLength(records.length);
  await browser.request("/admin/invitations", { ...fields, csrf: "wrong" }, OWN_PAGE);
  expect(await countInvitations()).toBe(before);
});

test("a user's records, and those of all visitors, are bounded", async () => {
  const browser = await signIn(server, admin);
  const [{ key }] = await server.query("SELECT user_key AS key FROM users WHERE admin");
  await server.query(
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2400)
     INSERT INTO form_records (key_hash, browser_hash, user_key, expires_at)
     SELECT i, '', iif(i % 2, ?, NULL), 9000000000000 FROM n`,
    key,
  );
  await browser.send(await browser.open("/admin/invitations"));
  const visitor = new Browser(server);
  await visitor.send(await visitor.open("/account"), loginOf(admin));
  const count = async (userKey: number | null) =>
    (await server.query("SELECT 1 FROM form_records WHERE user_key IS ?", userKey)).length;
  expect(await count(key)).toBe(FORM_LIMITS.recordsPerUser);
  expect(await count(null)).toBe(FORM_LIMITS.anonymousRecords);
});
