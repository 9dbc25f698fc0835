// matrix-js-sdk's own OAuth code, with the server's pages driven in Chromium.
import { once } from "node:events";
import { rm } from "node:fs/promises";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { createClient, OAuth2, type OAuthRegistrationRequest } from "matrix-js-sdk";
import { logger } from "matrix-js-sdk/lib/logger.js";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { ServerProcess, temporaryFolder } from "../launcher/process.ts";
import { makeAuthority } from "../support/authority.ts";
import { launchChromium } from "./element/browser.ts";

(logger as unknown as { disableAll(): void }).disableAll();

const SCREENSHOTS = join(import.meta.dirname, "../../.cache/screenshots/pages");
const SCREENS = { phone: { width: 360, height: 740 }, desktop: { width: 1100, height: 800 } };
const PASSWORD = "correct horse battery";

/** Where a web client's users come back to, which must be HTTPS. */
async function hostWebApp() {
  const folder = temporaryFolder();
  const { cert, key } = makeAuthority(folder);
  const site = createServer({ cert, key }, (_, response) => response.end("The app"));
  await once(site.listen(0, "127.0.0.1"), "listening");
  return {
    url: `https://127.0.0.1:${(site.address() as AddressInfo).port}/`,
    async [Symbol.asyncDispose]() {
      site.close().closeAllConnections();
      await rm(folder, { recursive: true });
    },
  };
}

/** Waits for a page, checks that it fits each screen, and leaves pictures of it. */
async function see(page: Page, title: string, name: string) {
  await page.getByRole("heading", { name: title, exact: true }).waitFor();
  for (const [screen, size] of Object.entries(SCREENS)) {
    await page.setViewportSize(size);
    expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(size.width);
    for (const colorScheme of ["light", "dark"] as const) {
      await page.emulateMedia({ colorScheme });
      const path = join(SCREENSHOTS, `${name}-${screen}-${colorScheme}.png`);
      await page.screenshot({ path, fullPage: true, caret: "initial" });
    }
  }
}

/** Fills in a form by keyboard alone, starting from the field that the page focused. */
async function typeInto(page: Page, ...values: string[]) {
  await page.locator("input:focus").waitFor();
  for (const [index, value] of values.entries()) {
    await page.keyboard.type(value);
    await page.keyboard.press(index < values.length - 1 ? "Tab" : "Enter");
  }
}

test("apps sign in, refresh and revoke, and their user manages the account", async () => {
  await using server = await ServerProcess.start();
  await using webApp = await hostWebApp();
  await using browser = await launchChromium();
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  const [origins, violations] = [new Set<string>(), [] as string[]];
  page.on("request", (request) => origins.add(new URL(request.url()).origin));
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) violations.push(message.text());
  });
  const press = (name: string) => page.getByRole("button", { name, exact: true }).press("Enter");
  const follow = (name: string) => page.getByRole("link", { name }).press("Enter");

  const baseUrl = server.url;
  const metadata = await createClient({ baseUrl }).getAuthMetadata();
  const register = async (app: OAuthRegistrationRequest) =>
    new OAuth2(metadata, { clientId: await OAuth2.registerClient(metadata, app) });
  const whoami = (accessToken: string) => createClient({ baseUrl, accessToken }).whoami();
  const manage = (action: string) =>
    page.goto(`${metadata.account_management_uri}?action=org.matrix.${action}`);

  // A web app has a newcomer create an account.
  const web = await register({
    client_name: "Example Web",
    client_uri: webApp.url,
    tos_uri: `${webApp.url}terms`,
    policy_uri: `${webApp.url}privacy`,
    redirect_uris: [webApp.url],
  });
  await page.goto(
    await web.generateAuthorizationCodeGrantUrl("s", webApp.url, "fragment", "create"),
  );
  await see(page, "Create an account", "sign-up");
  await typeInto(page, "alice", PASSWORD, PASSWORD);
  await see(page, "Allow access to your account?", "consent");
  await press("Allow");
  await page.getByText("The app", { exact: true }).waitFor();
  const answer = new URLSearchParams(new URL(page.url()).hash.slice(1));
  expect(answer.get("state")).toBe("s");
  const first = await web.completeAuthorizationCodeGrant(answer.get("code")!, webApp.url);
  const second = await web.performRefreshTokenGrant(first.refresh_token!);
  expect(await whoami(second.access_token)).toMatchObject({
    user_id: "@alice:localhost",
    device_id: web.context.deviceId,
  });

  await manage("profile");
  await page.getByLabel("Display name").fill("Alice Liddell");
  await press("Save");
  await page.getByRole("status").waitFor();
  await see(page, "Your profile", "profile");
  await press("Sign out of this browser");
  await see(page, "Sign in", "sign-in");

  // A phone's app is reached by a link.
  const scheme = "com.example.app:/";
  const native = { client_uri: "https://example.com/", application_type: "native" } as const;
  const phone = await register({
    ...native,
    client_name: "Example Phone",
    redirect_uris: [scheme],
  });
  await page.goto(await phone.generateAuthorizationCodeGrantUrl("s", scheme, "query"));
  await typeInto(page, "@alice:localhost", "a wrong password");
  await page.getByRole("alert").waitFor();
  await see(page, "Sign in", "wrong-password");
  await typeInto(page, PASSWORD);
  await press("Allow");
  await see(page, "You’re signed in", "return");
  const link = await page.getByRole("link", { name: "Return to" }).getAttribute("href");
  const code = new URL(link!).searchParams.get("code")!;
  const onPhone = await phone.completeAuthorizationCodeGrant(code, scheme);

  // A television shows a code.
  const tv = await register({ ...native, client_name: "Example TV", redirect_uris: [scheme] });
  const codes = await tv.startDeviceAuthorizationGrant();
  await page.goto(codes.verification_uri);
  await see(page, "Link a device", "link");
  await typeInto(page, codes.user_code);
  await see(page, "Allow access to your account?", "link-consent");
  await press("Allow");
  await see(page, "Device linked", "linked");
  expect(await tv.waitForDeviceAuthorizationGrant(codes)).toHaveProperty("refresh_token");

  await manage("devices_list");
  await see(page, "Your devices", "devices");
  await follow("Example Phone");
  await see(page, "Device details", "device");
  await follow("Sign out this device");
  await see(page, "Sign out this device?", "device-sign-out");
  await press("Sign out device");
  await page.getByRole("heading", { name: "Your devices" }).waitFor();
  await expect(whoami(onPhone.access_token)).rejects.toHaveProperty("errcode", "M_UNKNOWN_TOKEN");

  await web.revokeToken(second.refresh_token!, "refresh_token");
  await expect(whoami(second.access_token)).rejects.toHaveProperty("errcode", "M_UNKNOWN_TOKEN");

  await page.goto(await web.generateAuthorizationCodeGrantUrl("s", `${webApp.url}elsewhere`));
  await see(page, "That didn’t work", "error");

  await page.goto(await phone.generateAuthorizationCodeGrantUrl("s", scheme, "query", "", "email"));
  await see(page, "The app sent a bad request", "bad-request");
  await page.goto(await phone.generateAuthorizationCodeGrantUrl("s", scheme));
  await press("Cancel");
  await see(page, "Sign-in cancelled", "cancelled");
  await page.goto(`${baseUrl}/account/sign-in?user=alice`);
  await see(page, "Confirm that it’s you", "confirm");
  await typeInto(page, PASSWORD);
  await page.getByRole("heading", { name: "Your profile" }).waitFor();

  await manage("cross_signing_reset");
  await see(page, "Reset your encryption identity?", "reset");
  await press("Allow the reset");
  await see(page, "Reset allowed", "reset-allowed");

  await follow("Security");
  await see(page, "Security", "security");
  await follow("Change password");
  await see(page, "Change your password", "password");
  await page.getByLabel("New password").focus();
  await typeInto(page, "a new password", "a new password");
  await see(page, "Password changed", "password-changed");

  await manage("account_deactivate");
  await see(page, "Deactivate your account?", "deactivate");
  await page.getByLabel("to confirm").fill("alice");
  await press("Deactivate account");
  await see(page, "Account deactivated", "deactivated");

  await server.restart(["--var", "REGISTRATION=token"]);
  await page.goto(`${baseUrl}/account/sign-up?token=invitation`);
  await see(page, "Create an account", "invitation");
  await server.restart(["--var", "REGISTRATION=closed"]);
  await page.reload();
  await see(page, "Registration is closed", "closed");

  expect(violations).toEqual([]);
  expect(origins).toEqual(new Set([baseUrl, webApp.url].map((url) => new URL(url).origin)));
});
