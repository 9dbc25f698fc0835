// From an empty server to a second user's login, and through every page of the admin console.
import type { Page } from "playwright-core";
import sharp from "sharp";
import { expect, test } from "vitest";
import { bundle } from "../../cli/launcher/bundle.ts";
import { availablePort } from "../../cli/launcher/ports.ts";
import { startRuntime } from "../../cli/launcher/runtime.ts";
import { listRoutes } from "../support/routes.ts";
import { launchChromium } from "./element/browser.ts";
import { logIn } from "./log-in.ts";
import { lookAt, PASSWORD } from "./pages.ts";

const SETUP_TOKEN = "kT7vQ2xLm9RbWz4HcYp8";
const MARKUP = `<b id="injected">Tea & cake</b>`;

const DOWNLOADS = ["/admin/report/file/content", "/admin/snapshot/download"];

const REGISTRATION = `
id: chat-bridge
url: null
as_token: token-of-the-bridge
hs_token: token-of-the-server
sender_localpart: bridgebot
namespaces:
  users: [{ regex: "@bridged_.*", exclusive: true }]
`;

/** Acts by what the page says, as a person does. */
const handsOn = (page: Page) => ({
  follow: (name: string | RegExp) => page.getByRole("link", { name, exact: true }).first().click(),
  press: (name: string) => page.getByRole("button", { name, exact: true }).first().click(),
  read: (text: string) => page.getByRole("main").getByText(text).first().waitFor(),
  fill: async (fields: Record<string, string>) => {
    for (const [label, value] of Object.entries(fields))
      await page.getByLabel(label, { exact: true }).fill(value);
  },
});

const newAccount = (Username: string) => ({ Username, Password: PASSWORD, "Repeat it": PASSWORD });

/** Opens one page for each path that the console links to. Each must fit both screens, in whole words. */
async function tour(page: Page, url: string, start: string[]): Promise<string[]> {
  const found = new Map(start.map((path) => [new URL(path, url).pathname, url + path]));
  for (const [path, target] of found) {
    expect((await page.goto(target))?.status(), target).toBe(200);
    expect(await page.locator("#injected").count(), target).toBe(0);
    await lookAt(page, path.slice(1).replaceAll("/", "-"));
    for (const link of await page.evaluate<string[]>("[...document.links].map((a) => a.href)")) {
      const { origin, pathname } = new URL(link);
      const isPage = pathname.startsWith("/admin") && !DOWNLOADS.includes(pathname);
      if (origin === url && isPage && !found.has(pathname)) found.set(pathname, link);
    }
  }
  return [...found.keys()];
}

test("an operator sets a server up, invites somebody and looks after it", async () => {
  // The doctor calls the server by its name, which must therefore be this very socket.
  const port = await availablePort("127.0.0.1", 0);
  const name = `127.0.0.1:${port}`;
  const vars = { SETUP_TOKEN, TRUSTED_KEY_SERVERS: "" };
  const { url, miniflare } = await startRuntime({ bundle: await bundle(), port, vars });
  await using _ = { [Symbol.asyncDispose]: () => miniflare.dispose() };
  await using browser = await launchChromium();
  const [page, newcomer] = [await browser.newPage(), await browser.newPage()];
  const violations: string[] = [];
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) violations.push(message.text());
  });
  const { follow, press, read, fill } = handsOn(page);

  await page.goto(url);
  await fill({ "Set-up token": SETUP_TOKEN });
  await press("Continue");
  await fill({ "Server name": name, ...newAccount("alice") });
  await page.getByLabel("the name is permanent").check();
  await press("Set up the server");

  // An invitation is good for one person, who is no admin.
  await follow("Invite other people");
  await press("Create a link");
  await newcomer.goto(await page.getByText("/account/sign-up?token=").innerText());
  await handsOn(newcomer).fill(newAccount("bob"));
  await handsOn(newcomer).press("Create account");
  await handsOn(newcomer).read(`@bob:${name}`);
  expect((await newcomer.goto(`${url}/admin`))?.status()).toBe(403);
  await follow("Invitations");
  await read("Used up");

  const bob = await logIn(url, "bob");
  const whoami = () => bob("GET", "/account/whoami");
  expect((await whoami()).user_id).toBe(`@bob:${name}`);
  const carolId = `@carol:${name}`;
  const { room_id } = await bob("POST", "/createRoom", {
    name: MARKUP,
    topic: MARKUP,
    preset: "public_chat",
  });
  const room = `/rooms/${encodeURIComponent(room_id)}`;
  await bob("PUT", `/profile/@bob:${name}/displayname`, { displayname: MARKUP });
  await bob(
    "POST",
    `/_matrix/media/v3/upload?filename=${encodeURIComponent(MARKUP)}`,
    new Blob(["A file"], { type: "text/plain" }),
  );

  await follow("Users");
  await follow("Create a user");
  await fill(newAccount("carol"));
  await press("Create user");
  await read("The account has been created");
  await follow("Reset password");
  await fill({ "New password": "another password", "Repeat it": "another password" });
  await press("Reset password");
  await follow("Make admin");
  await press("Make admin");
  await read("They are now an admin");
  const carol = await logIn(url, "carol", "another password");
  expect(await carol("GET", "/_synapse/admin/v2/users")).toHaveProperty("users");

  // Carol's picture is reported.
  const create = { width: 640, height: 360, channels: 3, background: "teal" } as const;
  const picture = new Blob([await sharp({ create }).png().toBuffer()], { type: "image/png" });
  const { content_uri } = await carol("POST", "/_matrix/media/v3/upload", picture);
  await carol("POST", `${room}/join`, {});
  await bob("PUT", `${room}/send/m.room.message/1`, { msgtype: "m.text", body: "Who is there?" });
  const message = { msgtype: "m.image", body: MARKUP, url: content_uri };
  const { event_id } = await carol("PUT", `${room}/send/m.room.message/1`, message);
  await bob("POST", `${room}/report/${encodeURIComponent(event_id)}`, { reason: MARKUP });

  await follow("Users");
  for (const userId of [`@bob:${name}`, carolId]) await page.locator(`[name="${userId}"]`).check();
  await page.getByLabel("Action").selectOption("Remove as spammers");
  await press("Apply");
  await read("Remove as spammers: 2 users?");
  await lookAt(page, "admin-users-bulk");
  await follow("Cancel");
  await page.locator(`[name="${carolId}"]`).check();
  await press("Apply");
  await read("An admin cannot be");
  await lookAt(page, "admin-users-bulk-failures");

  await follow("Users");
  await follow(`@bob:${name}`);
  await press("Lock");
  await read("The account is now locked");
  expect((await whoami()).errcode).toBe("M_USER_LOCKED");
  await press("Unlock");
  await follow("Send a notice");
  await fill({ Message: "Welcome!" });
  await press("Send notice");
  await read("The notice has been sent");
  expect(JSON.stringify((await bob("GET", "/sync")).rooms.invite)).toContain("Server notices");

  await follow("Settings");
  await follow("REGISTRATION");
  await page.getByLabel("Value").selectOption("closed");
  await press("Save");
  await read("REGISTRATION has been saved");
  expect((await newcomer.goto(`${url}/account/sign-up`))?.status()).toBe(403);

  await follow("Bridges");
  await fill({ "Registration file": REGISTRATION });
  await press("Add bridge");
  await read("chat-bridge");

  await follow("Backups");
  await press("Take one now");
  await expect
    .poll(async () => (await page.goto(`${url}/admin/backups`))?.text(), { timeout: 60_000 })
    .toContain("Download");
  const [download] = await Promise.all([page.waitForEvent("download"), follow("Download")]);
  expect([await download.failure(), download.suggestedFilename()]).toEqual([
    null,
    expect.stringMatching(/Z\.myelin$/),
  ]);

  const pages = (await listRoutes()).filter(
    (route) =>
      route.access === "console" && route.method === "GET" && !DOWNLOADS.includes(route.path),
  );
  const start = ["/admin", "/admin/welcome", `/admin/user?user_id=@bob:${name}`];
  expect((await tour(page, url, start)).toSorted()).toEqual(
    pages.map(({ path }) => path).toSorted(),
  );

  await follow("Overview");
  await follow("A report is waiting");
  await follow(/^A message from/);
  await read(MARKUP);
  await follow("View");
  await expect
    .poll(() => page.evaluate("document.querySelector('.reported').naturalWidth"))
    .toBe(640);
  await press("Quarantine");
  await follow("Redact message");
  await press("Redact message");
  await read("The message has been redacted");
  await press("Close report");
  await read("The report has been closed");
  await read("Nothing is waiting");

  await follow("Media");
  await follow("Delete");
  await press("Delete file");
  await read("The file has been deleted");
  await follow("Storage");
  await read("Stored by users");
  await follow("Federation");
  await follow("Allow and deny lists");
  await page.locator("[name=FEDERATION_DENY_LIST]").fill("*.spam.example");
  await press("Save lists");
  await follow("Rooms");
  await follow(MARKUP);
  await follow("Purge");
  await press("Purge room");
  await expect.poll(async () => (await bob("GET", "/joined_rooms")).joined_rooms).toEqual([]);

  await follow("Users");
  await follow(`@bob:${name}`);
  await follow("Sign out");
  await press("Sign out device");
  await read("The device has been signed out");
  await read("No app is signed in");
  expect((await whoami()).errcode).toBe("M_UNKNOWN_TOKEN");
  await follow("Deactivate");
  await press("Deactivate account");
  await read("deactivated, and not erased");
  await press("Reactivate");
  await read("The account has been reactivated");
  await follow("Invitations");
  await press("Delete");
  await read("There are no invitations");

  await follow("Log");
  for (const entry of ["Created invitation", "Locked user", "*.spam.example", "Deactivated user"])
    await read(entry);
  expect(violations).toEqual([]);
});
