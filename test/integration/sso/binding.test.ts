import { randomUUID } from "node:crypto";
import { afterAll, expect, test } from "vitest";
import { ok, path, slow, useServer } from "../../support/index.ts";
import { dump, rollBack, untilRecovered } from "../backup/archives.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";
import { Browser, buttonOf, csrfOf, isSignedIn } from "../oauth/browser.ts";
import { startProvider } from "./provider.ts";

const provider = await startProvider();
afterAll(provider.stop);

const entry = (id: string, more = {}) => ({
  id,
  name: id,
  issuer: `${provider.url}/${id}`,
  client_id: "myelin",
  ...more,
});

const settings = (work = {}) => ({
  ALLOW_PRIVATE_ADDRESSES: "true",
  OIDC_PROVIDERS: JSON.stringify([entry("work", work), entry("public")]),
});

const server = useServer({ vars: settings() });

const PASSWORD = "correct horse battery";

/** Somebody whose account the provider `work` made. */
async function newcomer() {
  const browser = new Browser(server);
  const username = randomUUID();
  const sso = async (query = "", claims = {}) => {
    const { location } = await browser.request(`/sign-on/start/work${query}`);
    return browser.open(provider.approve(location, { claims: { sub: username, ...claims } }));
  };
  await browser.submit(await sso(), { username });
  const account = await browser.open("/account");
  const post = (target: string, fields: object) =>
    browser.request(target, { csrf: csrfOf(account), ...fields });
  return {
    browser,
    username,
    sso,
    change: (action: string, id: string) => post("/account/providers", { action, provider: id }),
    setPassword: () => post("/account/password", { password: PASSWORD, confirmation: PASSWORD }),
    logIn: () =>
      server.anonymous.post("/login", {
        type: "m.login.password",
        user: username,
        password: PASSWORD,
      }),
  };
}

test("an account that a provider made cannot set a password on its page", async () => {
  const user = await newcomer();
  expect((await user.setPassword()).html).toContain("only through its provider");
  expect(await user.logIn()).toBeRefused(403, "M_FORBIDDEN");
});

test("its app is told that it cannot change the password, and is refused", async () => {
  const { browser } = await newcomer();
  const consent = await browser.open("/sign-on/consent?redirectUrl=app://in");
  const token = new URL(buttonOf(await browser.submit(consent))).searchParams.get("loginToken");
  const login = await ok(server.anonymous.post("/login", { type: "m.login.token", token }));
  const app = server.withToken(login.access_token);

  const { capabilities } = await ok(app.get("/capabilities"));
  expect(capabilities["m.change_password"]).toEqual({ enabled: false });
  const reply = await app.post("/account/password", { new_password: PASSWORD });
  expect(reply).toBeRefused(403, "M_FORBIDDEN");
});

test("it can neither link another provider nor unlink its own", async () => {
  const user = await newcomer();
  expect((await user.change("link", "public")).status).toBe(403);

  // An earlier version allowed a second link.
  await server.query(
    "INSERT INTO linked_identities SELECT ?, 'other', user_key FROM users WHERE user_id = ?",
    `${provider.url}/public`,
    `@${user.username}:localhost`,
  );
  expect((await user.change("unlink", "work")).status).toBe(403);
  expect((await user.sso()).title).toBe("Your profile");
});

test("signing in again is refused if the provider says that it did not ask", async () => {
  const user = await newcomer();
  const now = Math.floor(Date.now() / 1000);
  const stale = await user.sso("?again=true", { auth_time: now - 3600 });
  expect(stale.status).toBe(403);
  expect(stale.html).toContain("did not ask you to sign in again");

  expect((await user.sso("?again=true", { auth_time: now })).title).toBe("Your profile");
  expect((await user.sso("", { auth_time: now - 3600 })).status).toBe(403);
  user.browser.cookie = "";
  expect((await user.sso("", { auth_time: now - 3600 })).title).toBe("Your profile");
});

test("where the provider's entry allows it, the account sets a password and unlinks", async () => {
  await server.restart({ vars: settings({ allow_other_logins: true }) });
  const user = await newcomer();
  expect((await user.change("unlink", "work")).html).toContain("Set a password or link another");
  await user.setPassword();
  await user.change("unlink", "work");

  await ok(user.logIn());
  expect((await user.sso()).title).toBe("Choose your username");
});

test(
  "an account that a rollback lost opens through its provider once it is unlocked",
  slow,
  async () => {
    const admin = await registerAdmin(server);
    const earlier = await dump(server);
    const { browser, username, sso } = await newcomer();
    await rollBack(server, earlier);

    const userId = `@${username}:${server.name}`;
    await ok(admin.put(ADMIN + path`/v2/users/${userId}`, { locked: false }));
    await untilRecovered(server);
    expect(await isSignedIn(browser)).toBe(false);
    await sso();
    expect((await browser.open("/account")).html).toContain(userId);
  },
);
