// Chromium between the server and a certified OpenID Connect provider, oidc-provider.
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { createClient, type MatrixError, OAuth2 } from "matrix-js-sdk";
import { logger } from "matrix-js-sdk/lib/logger.js";
// @ts-expect-error It ships no types.
import Provider from "oidc-provider";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { ServerProcess } from "../launcher/process.ts";
import { launchChromium } from "./element/browser.ts";

(logger as unknown as { disableAll(): void }).disableAll();

const SCREENSHOTS = join(import.meta.dirname, "../../.cache/screenshots/pages");
const CLIENT = { client_id: "myelin", client_secret: "a secret: with + signs" };
const PASSWORD = "correct horse battery";

async function host(listener?: RequestListener) {
  const site = createServer(listener);
  await once(site.listen(0, "127.0.0.1"), "listening");
  return {
    site,
    port: (site.address() as AddressInfo).port,
    [Symbol.dispose]: () => site.close().closeAllConnections(),
  };
}

/** It takes any name and password, and gives names only at its userinfo endpoint. */
const providerFor = (issuer: string, serverUrl: string): RequestListener =>
  new Provider(issuer, {
    clients: [
      {
        ...CLIENT,
        redirect_uris: [`${serverUrl}/sign-on/callback/work`],
        backchannel_logout_uri: `${serverUrl}/sign-on/logout/work`,
        backchannel_logout_session_required: true,
      },
    ],
    features: { backchannelLogout: { enabled: true } },
    // By default it calls no private address, and the server is on loopback.
    fetch: (url: string, { method, headers, body }: RequestInit) =>
      fetch(url, { method, headers, body }),
    claims: { profile: ["name", "preferred_username"] },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    pkce: { required: () => true },
    findAccount: (_: unknown, sub: string) => ({
      accountId: sub,
      claims: () => ({ sub, name: `${sub} Example`, preferred_username: sub }),
    }),
  }).callback();

const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();

async function see(page: Page, title: string, name: string) {
  await page.getByRole("heading", { name: title, exact: true }).waitFor();
  await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), caret: "initial" });
}

async function logInAtProvider(page: Page, name: string) {
  await page.locator("[name=login]").fill(name);
  await page.locator("[name=password]").fill("anything");
  await press(page, "Sign-in");
}

test("people sign up, sign in, confirm, link and log out through a provider", async () => {
  using upstream = await host();
  using app = await host((_, response) => response.end("The app"));
  // Another host than the server's, so that cookies cross between sites as they do in production.
  const issuer = `http://localhost:${upstream.port}`;
  const appUrl = `http://127.0.0.1:${app.port}/`;
  const providers = JSON.stringify([{ id: "work", name: "Work", issuer, ...CLIENT }]);
  await using server = await ServerProcess.start(
    ["ALLOW_PRIVATE_ADDRESSES=true", "TRUSTED_KEY_SERVERS=", `OIDC_PROVIDERS=${providers}`].flatMap(
      (it) => ["--var", it],
    ),
  );
  const baseUrl = server.url;
  upstream.site.on("request", providerFor(issuer, baseUrl));
  await using browser = await launchChromium();
  const violations: string[] = [];
  async function newBrowser() {
    const context = await browser.newContext();
    // The provider's pages ask for a web font.
    await context.route(/^https:/, (route) => route.abort());
    context.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) violations.push(message.text());
    });
    return context.newPage();
  }
  const anonymous = createClient({ baseUrl });
  const parameterAtApp = async (page: Page, name: string) => {
    await page.getByText("The app", { exact: true }).waitFor();
    return new URL(page.url()).searchParams.get(name)!;
  };

  // A newcomer arrives from an OAuth app. Somebody else has her name.
  await anonymous.registerRequest({
    username: "ada",
    password: PASSWORD,
    auth: { type: "m.login.dummy" },
  });
  const page = await newBrowser();
  const metadata = await anonymous.getAuthMetadata();
  const clientId = await OAuth2.registerClient(metadata, {
    client_uri: "https://example.com/",
    application_type: "native",
    redirect_uris: ["http://127.0.0.1/"],
  });
  const oauth = new OAuth2(metadata, { clientId });
  await page.goto(await oauth.generateAuthorizationCodeGrantUrl("s", appUrl, "query"));
  await see(page, "Sign in", "sign-in-with-provider");
  await page.getByRole("link", { name: "Continue with Work" }).click();
  await logInAtProvider(page, "Ada");
  await press(page, "Continue");
  await see(page, "Choose your username", "welcome");
  await press(page, "Create account");
  await press(page, "Allow");
  const grant = await oauth.completeAuthorizationCodeGrant(
    await parameterAtApp(page, "code"),
    appUrl,
  );
  const first = createClient({ baseUrl, accessToken: grant.access_token });
  expect(await first.whoami()).toMatchObject({ user_id: "@ada2:localhost" });
  expect(await first.getProfileInfo("@ada2:localhost")).toEqual({ displayname: "Ada Example" });

  // An older app logs her in with m.login.sso.
  await page.goto(anonymous.getSsoLoginUrl(appUrl, "sso", "work"));
  await see(page, "Allow access to your account?", "sign-on-consent");
  await press(page, "Allow");
  const token = await parameterAtApp(page, "loginToken");
  const login = await anonymous.loginRequest({ type: "m.login.token", token });
  expect(login.user_id).toBe("@ada2:localhost");

  // She has no password, and signs the first device out through a pop-up.
  const second = createClient({ baseUrl, accessToken: login.access_token });
  const { deviceId } = oauth.context;
  const challenge = await second.deleteDevice(deviceId).catch((error: MatrixError) => error.data);
  const session = (challenge as { session: string }).session;
  await page.context().clearCookies({ domain: "127.0.0.1" });
  const opening = page.waitForEvent("popup");
  const told = page.evaluate(`new Promise((resolve) => {
    addEventListener("message", ({ data }) => resolve(data));
    open(${JSON.stringify(second.getFallbackAuthUrl("m.login.sso", session))});
  })`);
  const popup = await opening;
  await popup.getByRole("link", { name: "Continue with Work" }).click();
  await see(popup, "Confirm this action", "auth-fallback");
  await press(popup, "Confirm");
  expect(await told).toBe("authDone");
  await second.deleteDevice(deviceId, { session });
  await expect(first.whoami()).rejects.toMatchObject({ errcode: "M_UNKNOWN_TOKEN" });

  // The other Ada links her account, and then uses the login fallback both ways.
  const other = await newBrowser();
  await other.goto(`${baseUrl}/account/providers`);
  const typePassword = async (password: string) => {
    await other.getByLabel("Username").fill("ada");
    await other.getByLabel("Password").fill(password);
    await press(other, "Sign in");
  };
  await typePassword(PASSWORD);
  await press(other, "Link Work");
  await logInAtProvider(other, "Lovelace");
  await press(other, "Continue");
  await other.getByRole("button", { name: "Unlink Work" }).waitFor();
  await see(other, "Single sign-on", "linked-providers");

  await other.addInitScript("window.matrixLogin = { onLogin: (reply) => (window.reply = reply) }");
  async function handedOver() {
    await other.getByText("You are signed in.").waitFor();
    return other.evaluate("window.reply");
  }
  await other.goto(`${baseUrl}/_matrix/static/client/login/?device_id=BYPASSWORD`);
  await typePassword("wrong");
  await other.getByText("Wrong username or password").waitFor();
  await see(other, "Sign in", "login-fallback");
  await typePassword(PASSWORD);
  expect(await handedOver()).toMatchObject({ user_id: "@ada:localhost", device_id: "BYPASSWORD" });

  await other.context().clearCookies({ domain: "127.0.0.1" });
  await other.goto(`${baseUrl}/_matrix/static/client/login/?device_id=BYPROVIDER`);
  await other.getByRole("link", { name: "Use single sign-on" }).click();
  await other.getByRole("link", { name: "Continue with Work" }).click();
  await press(other, "Allow");
  expect(await handedOver()).toMatchObject({ user_id: "@ada:localhost", device_id: "BYPROVIDER" });

  // The first Ada logs out at the provider, which ends her app's login and her browser's session.
  const { access_token: accessToken } = (await handedOver()) as { access_token: string };
  await second.whoami();
  await page.goto(`${issuer}/session/end`);
  await press(page, "Yes, sign me out");
  await page.getByRole("heading", { name: "Sign-out Success" }).waitFor();
  await expect(second.whoami()).rejects.toMatchObject({ errcode: "M_UNKNOWN_TOKEN" });
  await page.goto(`${baseUrl}/account`);
  await page.getByRole("heading", { name: "Sign in", exact: true }).waitFor();
  await createClient({ baseUrl, accessToken }).whoami();

  expect(violations).toEqual([]);
});
