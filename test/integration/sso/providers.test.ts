import { randomUUID } from "node:crypto";
import { generateKeyPair, type JWTPayload, SignJWT, UnsecuredJWT } from "jose";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { checkSetting } from "../../../src/platform/settings.ts";
import { ok, slow, useServer } from "../../support/index.ts";
import { Browser, buttonOf, csrfOf, isSignedIn, type Page, signIn } from "../oauth/browser.ts";
import { type Script, startProvider } from "./provider.ts";

const provider = await startProvider();
afterAll(provider.stop);

const entry = (id: string, more = {}) => ({
  id,
  name: `<${id}>`,
  issuer: `${provider.url}/${id}`,
  client_id: "myelin",
  client_secret: "s3cret: +é",
  ...more,
});

const server = useServer({
  vars: {
    ALLOW_PRIVATE_ADDRESSES: "true",
    OIDC_PROVIDERS: JSON.stringify([
      entry("work", { brand: "gitlab", registration: "open" }),
      entry("public"),
      entry("invited", { registration: "token" }),
      entry("staff", { required_claims: { groups: "chat", email_verified: true } }),
    ]),
  },
});

const REDIRECT = "/_matrix/client/v3/login/sso/redirect";

const leave = async (browser: Browser, id = "work") =>
  (await browser.request(`/sign-on/start/${id}`)).location;

const sso = async (browser: Browser, script: Script, id = "work") =>
  browser.open(provider.approve(await leave(browser, id), script));

/** Keeps the server's log, to the end of the test, for the test to read. */
function captureLog() {
  const spy = vi.spyOn(console, "error").mockReturnValue();
  onTestFinished(() => spy.mockRestore());
  return () => spy.mock.calls.join("\n");
}

const valueOf = ({ html }: Page, name: string) =>
  new RegExp(`name="${name}" value="([^"]*)"`).exec(html)?.[1];

/** Somebody with an account that was made through a provider, and a browser signed in to it. */
async function newcomer() {
  const browser = new Browser(server);
  const script = { claims: { sub: randomUUID() } };
  const welcome = await sso(browser, script);
  const username = valueOf(welcome, "username")!;
  expect((await browser.submit(welcome, { username })).title).toBe("Your account is ready");
  return { browser, script, userId: `@${username}:localhost` };
}

async function logInApp(browser: Browser) {
  const consent = await browser.open("/sign-on/consent?redirectUrl=app://in");
  const token = new URL(buttonOf(await browser.submit(consent))).searchParams.get("loginToken");
  const login = await ok(server.anonymous.post("/login", { type: "m.login.token", token }));
  return { client: server.withToken(login.access_token), deviceId: login.device_id as string };
}

test.each([
  ['[{"client_secret": "hunter2', "Expected a JSON list of providers"],
  [JSON.stringify(entry("a", { issuer: "http://id.example.org" })), "provider 1: issuer:"],
  [JSON.stringify([entry("a"), entry("b", { client_id: undefined })]), "provider 2: client_id:"],
  [JSON.stringify(entry("a", { required_claim: {} })), "required_claim"],
  [JSON.stringify([entry("a"), entry("a")]), "used twice"],
])("a bad list of providers is refused with the reason: %#", (value, reason) => {
  expect(checkSetting("OIDC_PROVIDERS", value)).toContain(reason);
  expect(checkSetting("OIDC_PROVIDERS", value)).not.toMatch(/hunter2|s3cret/);
});

describe("a provider's answer", () => {
  const signWith = (alg: string, key: Parameters<SignJWT["sign"]>[0]) => (claims: JWTPayload) =>
    new SignJWT(claims).setProtectedHeader({ alg }).sign(key);

  test("opens no account unless its ID token verifies", async () => {
    const { script } = await newcomer();
    const log = captureLog();
    const faults: Record<string, Partial<Script>> = {
      "another key": { sign: signWith("ES256", (await generateKeyPair("ES256")).privateKey) },
      "the client's secret": { sign: signWith("HS256", Buffer.from("s3cret: +é")) },
      "no signature": { sign: (claims) => new UnsecuredJWT(claims).encode() },
      "another issuer": { claims: { iss: `${provider.url}/public/` } },
      "another audience": { claims: { aud: "other" } },
      "another party": { claims: { aud: ["myelin", "other"], azp: "other" } },
      "another nonce": { claims: { nonce: "old" } },
      "no nonce": { claims: { nonce: undefined } },
      expired: { claims: { exp: 1 } },
      "no expiry": { claims: { exp: undefined } },
      "no subject": { claims: { sub: undefined } },
      "somebody else's user info": { userinfo: { sub: "other" } },
    };
    for (const [name, fault] of Object.entries(faults)) {
      const browser = new Browser(server);
      const page = await sso(browser, {
        ...fault,
        claims: { ...script.claims, ...fault.claims },
      });
      expect([page.status, await isSignedIn(browser)], name).toEqual([502, false]);
    }
    await expect.poll(log).toMatch(/"field":"aud".*"field":"exp".*"field":"sub"/s);
    expect(log()).not.toContain("s3cret");
    expect((await sso(new Browser(server), script)).title).toBe("Your profile");
  });

  test("counts once, in the browser and for the provider that it was asked of", async () => {
    const { script } = await newcomer();
    const [browser, other] = [new Browser(server), new Browser(server)];
    const back = async () => provider.approve(await leave(browser), script);
    await leave(other);

    expect((await other.open(await back())).status).toBe(403);
    expect((await new Browser(server).open(await back())).status).toBe(403);
    expect((await browser.open((await back()).replace("/work?", "/public?"))).status).toBe(403);
    expect((await browser.open(`${await back()}&iss=https://other.example`)).status).toBe(502);
    const declined = (await back()).replace("code=", "error=access_denied&x=");
    expect((await browser.open(declined)).title).toBe("Sign-in cancelled");
    const log = captureLog();
    const failed = (await back()).replace("code=", "error=invalid_scope&x=");
    expect((await browser.open(failed)).status).toBe(502);
    await expect.poll(log).toContain('"answer":"invalid_scope"');
    expect([await isSignedIn(browser), await isSignedIn(other)]).toEqual([false, false]);

    const [good, cookie] = [await back(), browser.cookie];
    expect((await browser.open(good)).title).toBe("Your profile");
    other.cookie = cookie;
    expect((await other.open(good)).status).toBe(403);
  });

  test("is not sought from a provider whose discovery document is wrong", async () => {
    for (const [field, value] of Object.entries({
      issuer: "https://other.example",
      token_endpoint: "http://plain.example/token",
    })) {
      provider.metadata[field] = value;
      const { status } = await new Browser(server).request("/sign-on/start/work");
      delete provider.metadata[field];
      expect(status).toBe(502);
    }
  });

  test("is asked for with the secret in the form, if the provider takes it only there", async () => {
    provider.metadata.token_endpoint_auth_methods_supported = ["client_secret_post"];
    onTestFinished(() => {
      delete provider.metadata.token_endpoint_auth_methods_supported;
    });
    await newcomer();

    const asked = provider.received.findLast(({ path }) => path.endsWith("/token"));
    expect(new URLSearchParams(asked?.body).get("client_secret")).toBe("s3cret: +é");
    expect(asked?.headers.authorization).toBeUndefined();
  });

  test("must have the claims that the operator requires", async () => {
    const visit = (userinfo: object) =>
      sso(new Browser(server), { claims: { sub: "clerk" }, userinfo }, "staff");

    expect((await visit({ groups: ["chatty"], email_verified: true })).status).toBe(403);
    expect((await visit({ groups: ["chat"] })).status).toBe(403);
    expect((await visit({ groups: ["a", "chat"], email_verified: true })).status).toBe(200);
  });

  test("does not open a locked or deactivated account, or make its owner another", async () => {
    const { script, userId } = await newcomer();
    for (const [change, word] of [
      ["locked = 1", "locked"],
      ["deactivated_at = 1", "deactivated"],
    ]) {
      await server.query(`UPDATE users SET ${change} WHERE user_id = ?`, userId);
      expect(await sso(new Browser(server), script)).toMatchObject({
        status: 403,
        html: expect.stringContaining(`has been ${word}`),
      });
    }
  });
});

describe("accounts", () => {
  test("a matching name, or a subject at another issuer, leads to a new account", async () => {
    const { script, userId } = await newcomer();
    const taken = userId.slice(1, userId.indexOf(":"));
    const browser = new Browser(server);
    const userinfo = { preferred_username: `${taken.toUpperCase()}@example.org`, name: "Zoë <b>" };

    const welcome = await sso(browser, { ...script, userinfo }, "public");
    expect(valueOf(welcome, "username")).toBe(`${taken}2`);
    expect((await new Browser(server).open(welcome.url)).status).toBe(403);
    expect((await browser.submit(welcome, { username: taken })).html).toContain("is taken");
    await browser.submit(welcome, { username: "zoe" });
    const account = await browser.open("/account");
    expect(account.html).toContain("@zoe:localhost");
    expect(valueOf(account, "displayname")).toBe("Zoë &lt;b&gt;");
  });

  test("an invitation is needed where the terms say so, and is spent", async () => {
    await server.query("INSERT INTO registration_tokens (token, uses_allowed) VALUES ('one', 1)");
    const join = async (username: string, token: string) => {
      const browser = new Browser(server);
      const welcome = await sso(browser, { claims: { sub: username } }, "invited");
      return (await browser.submit(welcome, { username, token })).status;
    };

    expect([await join("a", ""), await join("b", "one"), await join("c", "one")]).toEqual([
      403, 200, 403,
    ]);
  });

  test("a signed-in user links and unlinks a provider, but takes nobody else's identity", async () => {
    const [alice, other] = await Promise.all([server.register("alice"), newcomer()]);
    const browser = await signIn(server, alice);
    const form = await browser.open("/account/providers");
    const link = async (script: Script) => {
      const fields = { csrf: csrfOf(form), provider: "work", action: "link" };
      return browser.open(
        provider.approve((await browser.request(form.url, fields)).location, script),
      );
    };
    const script = { claims: { sub: "alice at work" } };

    expect((await link(other.script)).html).toContain("already linked to an account");
    expect((await link(script)).html).toContain("Unlink &lt;work&gt;");
    expect((await link({ claims: { sub: "second" } })).html).toContain("already linked to that");
    expect((await sso(new Browser(server), script)).html).toContain(alice.userId);
    expect((await alice.post("/account/deactivate", {})).body.flows).toEqual([
      { stages: ["m.login.password"] },
      { stages: ["m.login.sso"] },
    ]);

    const unlink = { provider: "work", action: "unlink" };
    await browser.submit(form, unlink);
    expect((await sso(new Browser(server), script)).title).toBe("Choose your username");
    const last = await other.browser.submit(await other.browser.open("/account"), unlink, form.url);
    expect(last.html).toContain("only through its provider");
  });
});

describe("m.login.sso", () => {
  test("is offered with each provider", async () => {
    const { flows } = await ok(server.anonymous.get("/login"));
    const flow = flows.find(({ type }: { type: string }) => type === "m.login.sso");

    expect(flow.oauth_aware_preferred).toBe(true);
    expect(flow.identity_providers[0]).toEqual({ id: "work", name: "<work>", brand: "gitlab" });
    expect(JSON.stringify(flows)).not.toContain("s3cret");
  });

  test("gives an app a token only once the user has seen its name and agreed", async () => {
    const { script, userId } = await newcomer();
    const browser = new Browser(server);
    const app = encodeURIComponent(
      "https://trusted.example@app.example/?a=b%20c&loginToken=old#/home",
    );

    const start = await browser.request(`${REDIRECT}/work?redirectUrl=${app}`);
    expect(start.status).toBe(302);
    const consent = await browser.open(provider.approve(start.location, script));
    expect(consent.html).toContain('title="app.example"');
    expect((await browser.request(consent.url, {})).status).toBe(403);

    const { location } = await browser.submit(consent);
    const [, token] = /app\.example\/\?a=b%20c&loginToken=([\w-]+)#\/home$/.exec(location) ?? [];
    const login = await ok(server.anonymous.post("/login", { type: "m.login.token", token }));
    expect(login.user_id).toBe(userId);
  });

  test.each([
    ["?redirectUrl=app://in", 302, "/sign-on/consent?"],
    ["/password?redirectUrl=app://in&action=login", 302, "/sign-on/consent?"],
    ["?redirectUrl=app://in&action=register", 302, "/account/sign-up?"],
    ["/unknown?redirectUrl=app://in", 404, ""],
    ["?redirectUrl=%20JavaScript:alert(1)", 400, ""],
    ["?redirectUrl=/relative", 400, ""],
    ["", 400, ""],
  ])("answers %s with a %i", async (suffix, status, location) => {
    const page = await new Browser(server).request(REDIRECT + suffix);
    expect([page.status, page.location.slice(0, location.length || 1)]).toEqual([status, location]);
  });

  test("lets a user with no password, and nobody else, confirm a device's deletion", async () => {
    const [owner, stranger] = await Promise.all([newcomer(), newcomer()]);
    const [{ client }, lost] = [await logInApp(owner.browser), await logInApp(owner.browser)];
    const remove = (auth?: object) => client.delete(`/devices/${lost.deviceId}`, { auth });
    const { session, flows } = (await remove()).body;
    const url = `/_matrix/client/v3/auth/m.login.sso/fallback/web?session=${session}`;
    expect(flows).toEqual([{ stages: ["m.login.sso"] }]);

    const form = await stranger.browser.open("/account");
    expect((await stranger.browser.submit(form, {}, url)).title).toBe("Sign in");
    await server.query("UPDATE browser_sessions SET signed_in_at = signed_in_at - 3600000");
    const again = await owner.browser.open(url);
    expect(again.title).toBe("Confirm that it’s you");
    const link = /href="(\/sign-on\/start\/work[^"]+)"/.exec(again.html)![1]!;
    const { location } = await owner.browser.request(link.replaceAll("&amp;", "&"));
    expect(location).toMatch(/kept=1.*prompt=login/);
    const question = await owner.browser.open(provider.approve(location, owner.script));
    expect(question.html).toContain("sign devices out of your account");
    expect((await remove({ session, type: "m.login.sso" })).status).toBe(401);

    expect((await owner.browser.submit(question)).title).toBe("Confirmed");
    await ok(remove({ session }));
    expect(await lost.client.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  });
});

test(
  "closed registration admits newcomers only from a provider that is opened by name",
  slow,
  async () => {
    const browser = new Browser(server);
    const waiting = await sso(browser, { claims: { sub: "waiting" } }, "public");
    await server.restart({ vars: { REGISTRATION: "closed" } });

    expect((await browser.submit(waiting, { username: "waiting" })).status).toBe(403);
    const refused = await sso(browser, { claims: { sub: "late" } }, "public");
    expect(refused).toMatchObject({ status: 403, html: expect.stringContaining("not taking new") });
    await newcomer();
  },
);
