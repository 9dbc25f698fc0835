import { expect, test } from "vitest";
import { ok, slow, startServer, useServer } from "../../support/index.ts";
import { dump, rollBack, untilRecovered } from "../backup/archives.ts";
import { registerAdmin, storeSetting } from "../moderation/admin.ts";
import { Browser, isSignedIn, signIn } from "../oauth/browser.ts";

const TOKEN = "7d1c09be52f4a6e38b10";
const PATH = "/setup/reset";
const PASSWORD = "a new password";

const server = useServer({ vars: { ADMIN_RESET_TOKEN: TOKEN } });

async function reset(browser: Browser, username: string, fields = {}) {
  const typed = { secret: TOKEN, username, password: PASSWORD, confirmation: PASSWORD, ...fields };
  return browser.submit(await browser.open("/account/sign-in"), typed, PATH);
}

test("the token lets one admin back in, once, and nobody else", async () => {
  const [admin, member] = [await registerAdmin(server), await server.register("member")];
  const [browser, earlier] = [new Browser(server), await signIn(server, admin)];
  expect((await browser.open(PATH)).status).toBe(200);
  expect((await reset(browser, admin.userId, { secret: "wrong" })).status).toBe(403);
  expect((await reset(browser, member.userId)).html).toContain("No admin has that username");
  expect((await reset(browser, admin.userId, { confirmation: "other" })).status).toBe(400);
  expect(await isSignedIn(browser)).toBe(false);

  expect((await reset(browser, admin.userId)).html).toContain("ADMIN_RESET_TOKEN is spent");
  expect((await browser.open("/admin/log")).html).toContain("Let an admin back in");
  expect(await admin.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await isSignedIn(earlier)).toBe(false);
  await signIn(server, { userId: admin.userId, password: PASSWORD });

  const stranger = new Browser(server);
  expect((await stranger.open(PATH)).status).toBe(403);
  expect((await reset(stranger, admin.userId)).html).toContain("has been used");
  expect(await isSignedIn(stranger)).toBe(false);
});

test("with no token or a weak one it is closed, whatever SETUP_TOKEN is", slow, async () => {
  const own = await startServer({ vars: { SETUP_TOKEN: TOKEN } });
  const [admin, browser] = [await registerAdmin(own), new Browser(own)];
  for (const secret of ["", TOKEN])
    expect((await reset(browser, admin.userId, { secret })).html).toContain("is not set");
  await own.restart({ vars: { ADMIN_RESET_TOKEN: "short" } });
  expect((await reset(browser, admin.userId, { secret: "short" })).html).toContain("is shorter");
  expect(await isSignedIn(browser)).toBe(false);
});

test("it works while passwords are off, and stays spent after a rollback", slow, async () => {
  const own = await startServer({ vars: { ADMIN_RESET_TOKEN: TOKEN } });
  const [admin, browser] = [await registerAdmin(own), new Browser(own)];
  await storeSetting(own, "PASSWORDS", "false");
  const form = await browser.open(PATH);
  expect(form.html).not.toContain("New password");
  await own.meter.settle();
  const earlier = await dump(own);
  await browser.send(form, { secret: TOKEN, username: admin.userId, keep_devices: "true" });
  expect((await browser.request("/admin/setting?name=PASSWORDS")).status).toBe(200);
  await ok(admin.get("/account/whoami"));

  await own.meter.settle();
  await rollBack(own, earlier);
  expect((await new Browser(own).open(PATH)).html).toContain("has been used");
  await untilRecovered(own);
});

test("wrong guesses at the token are limited, even with no rate limits", slow, async () => {
  const own = await startServer({ vars: { ADMIN_RESET_TOKEN: TOKEN } });
  const [admin, browser] = [await registerAdmin(own), new Browser(own)];
  const guess = async () => (await reset(browser, admin.userId, { secret: "wrong" })).status;
  await expect.poll(guess, { interval: 1, timeout: 20_000 }).toBe(429);
  expect((await reset(browser, admin.userId)).status).toBe(429);
});
