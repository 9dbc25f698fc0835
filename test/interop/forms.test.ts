// Forms that are refused, sent late or sent twice, in Chromium.
import { afterAll, describe, expect, test } from "vitest";
import { startProvider } from "../integration/sso/provider.ts";
import { clickTwice, newPassword, PASSWORD, type Person, useSite } from "./pages.ts";

const provider = await startProvider();
afterAll(provider.stop);

const SETUP_TOKEN = "kT7vQ2xLm9RbWz4HcYp8";

const { url, query, visit, arrive } = useSite({
  SETUP_TOKEN,
  REGISTRATION: "open",
  ALLOW_PRIVATE_ADDRESSES: "true",
  OIDC_PROVIDERS: JSON.stringify({
    id: "work",
    name: "Work",
    issuer: `${provider.url}/work`,
    client_id: "myelin",
    client_secret: "secret",
  }),
});

const ageSessions = () => query("UPDATE browser_sessions SET signed_in_at = signed_in_at - 660000");

/** The provider has no pages, so the test answers for it. */
async function sso({ page }: Person, sub: string) {
  const start = await page.getByRole("link", { name: "Work" }).getAttribute("href");
  const { location } = (await page.request.get(start!, { maxRedirects: 0 })).headers();
  await page.goto(provider.approve(location, { claims: { sub } }));
}

describe("a form that is sent twice", () => {
  test("sets the server up, and signs its admin in", async () => {
    const operator = await visit(`/setup?token=${SETUP_TOKEN}`);
    await operator.fill({ Username: "operator", ...newPassword() });
    await clickTwice(operator, "Set up the server");
    await operator.read("You are signed in as @operator:localhost");
  });

  test("makes one account, and signs its owner in", async () => {
    const person = await visit("/account/sign-up");
    await person.fill({ Username: "twice", ...newPassword() });
    await clickTwice(person, "Create account");
    await person.read("@twice:localhost");
  });

  test("makes one invitation", async () => {
    const admin = await arrive("/admin/invitations", { admin: true });
    await clickTwice(admin, "Create a link");
    await admin.read("/account/sign-up?token=");
    expect(await query("SELECT 1 FROM registration_tokens")).toHaveLength(1);
  });

  test("by a reload still says that the device is linked", async () => {
    const client = await fetch(`${url()}/oauth/register`, {
      method: "POST",
      body: JSON.stringify({
        client_uri: "https://example.com/",
        application_type: "native",
        token_endpoint_auth_method: "none",
        grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
      }),
    });
    const { client_id } = (await client.json()) as { client_id: string };
    const scope = "urn:matrix:client:api:* urn:matrix:client:device:TELEVISION";
    const body = new URLSearchParams({ client_id, scope });
    const device = await fetch(`${url()}/oauth/device`, { method: "POST", body });
    const { user_code } = (await device.json()) as { user_code: string };
    const person = await arrive(`/link?code=${user_code}`);
    await person.press("Allow");
    await person.read("Device linked");
    await person.page.reload();
    await person.read("Device linked");
  });
});

describe("a refused form", () => {
  test("keeps its tick and its text, and the result says what was done", async () => {
    const person = await arrive("/account/deactivate");
    const confirm = `Type “${person.username}” to confirm`;
    await person.page.getByLabel("Erase my profile").check();
    await person.fill({ [confirm]: "typo" });
    await person.press("Deactivate account");
    await person.read("That is not your username");
    expect(await person.field(confirm).inputValue()).toBe("typo");
    await person.fill({ [confirm]: person.username });
    await person.press("Deactivate account");
    await person.read("Your profile has been erased");
    await person.page.reload();
    await person.read("Your profile has been erased");
    const profile = await fetch(`${url()}/_matrix/client/v3/profile/${person.userId}`);
    expect(profile.status).toBe(404);
  });

  test("keeps no password", async () => {
    const person = await arrive("/account/password");
    await person.page.getByLabel("Sign out all my devices").check();
    await person.fill({ "New password": PASSWORD, "Repeat it": "a slip of the hand" });
    await person.press("Change password");
    await person.read("not the same");
    expect(await person.page.content()).not.toMatch(/correct horse|a slip/);
    await person.fill(newPassword("New password"));
    await person.press("Change password");
    await person.read("All your devices have been signed out");
  });

  test("comes back when its shape is wrong, with its choices", async () => {
    const admin = await arrive("/admin/invitations", { admin: true });
    await admin.field("For").selectOption("Any number of people");
    await admin.page.evaluate(`document.querySelector("#days").selectedOptions[0].value = "soon"`);
    await admin.press("Create a link");
    await admin.page.getByRole("alert").waitFor();
    expect(await admin.field("For").inputValue()).toBe("");
  });
});

describe("a late form", () => {
  test("comes back after the password, with its tick and without its passwords", async () => {
    const person = await arrive("/account/password");
    await person.page.getByLabel("Sign out all my devices").check();
    await person.fill(newPassword("New password"));
    await ageSessions();
    await person.press("Change password");
    await person.read("Your form has not been sent yet");
    await person.fill({ Password: PASSWORD });
    await person.press("Continue");
    await person.read("Nothing has been done yet");
    expect(await person.page.getByLabel("Sign out all my devices").isChecked()).toBe(true);
    expect(await person.field("New password").inputValue()).toBe("");
  });

  test("comes back after its cookie has expired, though it posts to another address", async () => {
    const admin = await arrive("/admin/invitations", { admin: true });
    await admin.press("Create a link");
    await admin.follow("Back to invitations");
    await admin.page.context().clearCookies();
    await admin.press("Delete");
    await admin.fill({ Password: PASSWORD });
    await admin.press("Sign in");
    await admin.read("Nothing has been done yet");
    await admin.button("Delete").waitFor();
  });

  test("comes back after another tab has signed in again", async () => {
    const admin = await arrive("/admin/notices", { admin: true });
    const message = "\nTwo\nlines";
    await admin.fill({ Message: message });
    const tab = await admin.page.context().newPage();
    await tab.goto(`/account/sign-in?user=${admin.username}`);
    await tab.getByLabel("Password").fill(PASSWORD);
    await tab.getByRole("button", { name: "Continue" }).click();
    await tab.getByRole("heading", { name: "Your profile" }).waitFor();
    await admin.press("Send notice");
    await admin.read("Nothing has been done yet");
    expect(await admin.field("Message").inputValue()).toBe(message);
  });

  test("comes back after single sign-on", async () => {
    const person = await visit("/account");
    await sso(person, "one");
    await person.fill({ Username: "federated" });
    await person.press("Create account");
    await person.follow("Manage your account");
    await person.fill({ "Display name": "Typed late" });
    await query("DELETE FROM browser_sessions");
    await person.press("Save");
    await sso(person, "one");
    expect(await person.field("Display name").inputValue()).toBe("Typed late");
    const broughtBack = person.page.url();
    await person.press("Save");
    await person.read("Your name has been saved");
    await person.page.goto(broughtBack);
    expect(await person.page.getByRole("alert").count()).toBe(0);
  });
});

test("an invitation counts through single sign-on, and that account is offered no password", async () => {
  await query("INSERT INTO registration_tokens (token, uses_allowed) VALUES ('by-provider', 1)");
  const person = await visit("/account/sign-up?token=by-provider");
  await sso(person, "two");
  await person.fill({ Username: "invited" });
  await person.press("Create account");
  await person.follow("Manage your account");
  await person.follow("Security");
  await person.read("Deactivate account");
  expect(await person.page.getByText("password").count()).toBe(0);
  await person.page.goto("/account/password");
  await person.read("signs in only through its provider");
  await person.page.goto("/account/sign-up?token=by-provider");
  await person.read("has been used up");
});
