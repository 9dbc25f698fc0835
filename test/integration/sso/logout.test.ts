// Back-channel logout, and a server whose passwords are off.
import { randomUUID } from "node:crypto";
import { generateKeyPair, type JWTPayload, SignJWT, UnsecuredJWT } from "jose";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { type Json, ok, type User, useServer } from "../../support/index.ts";
import { passwordAuth } from "../accounts/requests.ts";
import { registerAdmin, storeSetting } from "../moderation/admin.ts";
import { newApp, oauthError, postForm, whoami } from "../oauth/app.ts";
import { Browser, buttonOf, isSignedIn, signIn } from "../oauth/browser.ts";
import { startProvider } from "./provider.ts";

const provider = await startProvider();
afterAll(provider.stop);

const entry = (id: string) => ({
  id,
  name: id,
  issuer: `${provider.url}/${id}`,
  client_id: "myelin",
});

const server = useServer({
  vars: {
    ALLOW_PRIVATE_ADDRESSES: "true",
    OIDC_PROVIDERS: JSON.stringify([entry("work"), entry("other")]),
    EMAIL_FROM: "matrix@example.org",
  },
  worker: { email: { send_email: [{ name: "EMAIL" }] } },
});

async function link({ userId }: User): Promise<string> {
  const sub = randomUUID();
  await server.query(
    "INSERT INTO linked_identities SELECT ?, ?, user_key FROM users WHERE user_id = ?",
    entry("work").issuer,
    sub,
    userId,
  );
  return sub;
}

async function visit(claims: JWTPayload) {
  const browser = new Browser(server);
  const { location } = await browser.request("/sign-on/start/work");
  const page = await browser.open(provider.approve(location, { claims }));
  if (page.title === "Choose your username") await browser.submit(page, { username: randomUUID() });
  expect(await isSignedIn(browser)).toBe(true);
  return browser;
}

async function loginTokenFrom(browser: Browser) {
  const consent = await browser.open("/sign-on/consent?redirectUrl=app://in");
  return new URL(buttonOf(await browser.submit(consent))).searchParams.get("loginToken");
}

const logIn = (token: unknown, more = {}) =>
  server.anonymous.post("/login", { type: "m.login.token", token, ...more });

const statusesOf = (logins: Json[]) =>
  Promise.all(logins.map(async (login) => (await whoami(server, login)).status));

describe("back-channel logout", () => {
  const claimsOf = (claims: JWTPayload): JWTPayload => ({
    iss: `${entry("work").issuer}/`,
    aud: "myelin",
    iat: Math.floor(Date.now() / 1000),
    jti: randomUUID(),
    events: { "http://schemas.openid.net/event/backchannel-logout": {} },
    ...claims,
  });
  const post = (logout_token: string | undefined, id = "work") =>
    postForm(server, `/sign-on/logout/${id}`, { logout_token });
  const logOut = async (claims: JWTPayload, id?: string) =>
    post(await provider.sign(claimsOf(claims)), id);

  test("it ends all that was signed in on the provider's session, and nothing else", async () => {
    const alice = await server.register("alice");
    const [sub, sid] = [await link(alice), randomUUID()];
    const [browser, elsewhere] = [await visit({ sub, sid }), await visit({ sub, sid: "another" })];
    const byToken = await ok(logIn(await loginTokenFrom(browser)));
    const app = await newApp(server);
    const byOAuth = await app.logIn(browser);
    const { login_token } = await ok(
      server
        .withToken(byToken.access_token)
        .post("/_matrix/client/v1/login/get_token", { auth: passwordAuth(alice) }),
    );
    const byDevice = await ok(logIn(login_token));
    const { device_id } = await ok(logIn(await loginTokenFrom(browser)));
    const kept = [
      await ok(server.anonymous.post("/login", { ...passwordAuth(alice), device_id })),
      await ok(logIn(await loginTokenFrom(elsewhere))),
      { access_token: alice.accessToken },
    ];
    const unused = await loginTokenFrom(browser);

    await ok(logOut({ sid, iss: `${entry("other").issuer}/` }, "other"));
    expect(await statusesOf([byToken, byOAuth, byDevice])).toEqual([200, 200, 200]);
    await ok(logOut({ sub, sid }));
    await ok(logOut({ sub, sid }));
    expect(await statusesOf([byToken, byOAuth, byDevice])).toEqual([401, 401, 401]);
    expect(await app.refresh(byOAuth)).toMatchObject(oauthError("invalid_grant"));
    expect(await logIn(unused)).toBeRefused(403, "M_FORBIDDEN");
    expect(await statusesOf(kept)).toEqual([200, 200, 200]);
    expect([await isSignedIn(browser), await isSignedIn(elsewhere)]).toEqual([false, true]);
  });

  test("it ends a newcomer's first session, even once their browser has signed out", async () => {
    const sid = randomUUID();
    const browser = await visit({ sub: randomUUID(), sid });
    const login = await ok(logIn(await loginTokenFrom(browser)));
    await browser.submit(await browser.open("/account"), {}, "/account/sign-out");
    await ok(logOut({ sid }));
    expect(await statusesOf([login])).toEqual([401]);
  });

  test("a token that names no session ends all of its user's, and a bad one ends none", async () => {
    using _ = vi.spyOn(console, "error").mockReturnValue();
    const [alice, bob] = [await server.register("alice"), await server.register("bob")];
    const sub = await link(alice);
    const browser = await visit({ sub });
    const forged = new SignJWT(claimsOf({ sub })).setProtectedHeader({ alg: "ES256" });
    for (const reply of [
      await post(undefined),
      await post("text"),
      await post(new UnsecuredJWT(claimsOf({ sub })).encode()),
      await post(await forged.sign((await generateKeyPair("ES256")).privateKey)),
      await logOut({}),
      await logOut({ sub }, "other"),
      await logOut({ sub, aud: "another client" }),
      await logOut({ sub, events: undefined }),
      await logOut({ sub, nonce: "as an ID token has" }),
      await logOut({ sub, iat: Date.now() / 1000 - 3600 }),
      await logOut({ sub, exp: Date.now() / 1000 - 3600 }),
    ])
      expect(reply).toMatchObject(oauthError("invalid_request"));
    await ok(logOut({ sub: "a stranger" }));
    await ok(alice.get("/account/whoami"));

    await ok(logOut({ sub }));
    expect(await alice.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
    expect(await isSignedIn(browser)).toBe(false);
    await ok(bob.get("/account/whoami"));
  });
});

describe("with passwords off", () => {
  test("no page offers a password, and nothing takes one", async () => {
    const alice = await server.register("alice");
    const sub = await link(alice);
    onTestFinished(await storeSetting(server, "PASSWORDS", "false"));
    const [visitor, browser] = [new Browser(server), await visit({ sub })];

    expect(JSON.stringify(await ok(server.anonymous.get("/login")))).not.toMatch(/password/i);
    expect((await ok(alice.get("/capabilities"))).capabilities["m.change_password"]).toEqual({
      enabled: false,
    });
    const { body: challenge } = await alice.post("/delete_devices", { devices: [] });
    expect(challenge.flows).toEqual([{ stages: ["m.login.sso"] }]);
    const fallback = `/_matrix/client/v3/auth/m.login.password/fallback/web?session=${challenge.session}`;
    for (const page of [
      "/account/sign-in",
      "/account/sign-up",
      "/account/forgot-password",
      "/_matrix/static/client/login/",
      fallback,
    ])
      expect((await visitor.open(page)).html, page).not.toMatch(/name="(password|email)"/);
    expect((await browser.open("/account/security")).html).not.toContain("/account/password");

    const auth = passwordAuth(alice);
    expect((await alice.post("/delete_devices", { devices: [], auth })).status).toBe(401);
    const email = { email: "a@example.net", client_secret: "s", send_attempt: 1 };
    for (const reply of [
      await server.anonymous.post("/login", auth),
      await server.anonymous.post("/register", {
        password: "secret",
        auth: { type: "m.login.dummy" },
      }),
      await alice.post("/account/password", { new_password: "secret", auth }),
      await server.anonymous.post("/account/password", { new_password: "secret" }),
      await server.anonymous.post("/account/password/email/requestToken", email),
    ])
      expect(reply).toMatchObject({
        status: 403,
        body: { error: expect.stringContaining("Passwords are off") },
      });
    const { password } = alice;
    const fields = { username: alice.userId, password, confirmation: password, email: email.email };
    const form = await browser.open("/account");
    for (const target of [
      "/account/sign-in",
      "/account/sign-up",
      "/account/password",
      "/account/forgot-password",
      fallback,
    ])
      expect((await browser.submit(form, fields, target)).html, target).toContain(
        "Passwords are off",
      );

    const unlink = { provider: "work", action: "unlink" };
    expect((await browser.submit(form, unlink, "/account/providers")).html).toContain(
      "could not sign in again",
    );
    await ok(logIn(await loginTokenFrom(await visit({ sub: randomUUID() }))));
  });

  test("the console names the admins who would be shut out, and never shuts out its user", async () => {
    const [admin, colleague] = [await registerAdmin(server), await registerAdmin(server)];
    const browser = await signIn(server, admin);
    const form = await browser.open("/admin/setting?name=PASSWORDS");
    const save = (fields: Record<string, string>) => browser.submit(form, fields);
    const passwordLogin = () => server.anonymous.post("/login", passwordAuth(colleague));
    for (const confirmed of ["false", "true"])
      expect((await save({ value: "false", confirmed })).html).toContain("could not sign in again");

    await link(admin);
    const { title, html } = await save({ value: "false" });
    expect(title).toBe("Turn passwords off?");
    expect([
      html.includes(`title="${colleague.userId}"`),
      html.includes(`title="${admin.userId}"`),
    ]).toEqual([true, false]);
    await ok(passwordLogin());
    await save({ value: "false", confirmed: "true" });
    expect(await passwordLogin()).toBeRefused(403, "M_FORBIDDEN");
    await save({ reset: "true" });
    await ok(passwordLogin());
  });
});
