// A server and a Chromium for one test file, and the ways in which a person uses a page.
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import type { Browser, Page } from "playwright-core";
import { bundle } from "../../cli/launcher/bundle.ts";
import { type Runtime, type RuntimeOptions, startRuntime } from "../../cli/launcher/runtime.ts";
import { launchChromium } from "./element/browser.ts";

export const PASSWORD = "correct horse battery";

export const newPassword = (label = "Password") => ({ [label]: PASSWORD, "Repeat it": PASSWORD });

export function useSite(vars: Record<string, string>, worker?: RuntimeOptions["worker"]) {
  let runtime: Runtime;
  let browser: Browser;
  let users = 0;

  beforeAll(async () => {
    const usual = { SERVER_NAME: "localhost", RATE_LIMITS: "off", TRUSTED_KEY_SERVERS: "" };
    runtime = await startRuntime({ bundle: await bundle(), vars: { ...usual, ...vars }, worker });
    browser = await launchChromium();
  });
  afterAll(() => Promise.all([browser.close(), runtime.miniflare.dispose()]));

  async function query(sql: string, ...values: unknown[]) {
    const db = await runtime.miniflare.getD1Database("DB");
    const statement = db.prepare(sql).bind(...values);
    return (await statement.all()).results;
  }

  /** A new browser, with no cookie. */
  async function visit(path: string) {
    const context = await browser.newContext({ baseURL: runtime.url });
    onTestFinished(() => context.close());
    context.setDefaultTimeout(30_000);
    const page = await context.newPage();
    await page.goto(path);
    const field = (label: string) => page.getByLabel(label, { exact: true });
    const button = (name: string) => page.getByRole("button", { name, exact: true }).first();
    return {
      page,
      field,
      button,
      press: (name: string) => button(name).click(),
      follow: (name: string) => page.getByRole("link", { name }).first().click(),
      read: (text: string) => page.getByRole("main").getByText(text).first().waitFor(),
      async fill(fields: Record<string, string>) {
        for (const [label, value] of Object.entries(fields)) await field(label).fill(value);
      },
    };
  }

  /** A new user, in a browser that is signed in and is at `path`. Registration must be open. */
  async function arrive(path: string, { admin = false, prefix = "user" } = {}) {
    const username = `${prefix}${++users}`;
    const userId = `@${username}:${vars.SERVER_NAME ?? "localhost"}`;
    const person = await visit("/account/sign-up");
    await person.fill({ Username: username, ...newPassword() });
    await person.press("Create account");
    await person.read(`@${username}:`);
    if (admin) await query("UPDATE users SET admin = 1 WHERE user_id = ?", userId);
    await person.page.goto(path);
    return { ...person, username, userId };
  }

  return { url: () => runtime.url, query, visit, arrive };
}

export type Person = Awaited<ReturnType<ReturnType<typeof useSite>["visit"]>>;

/** A script that lists the words which a page splits over two lines, other than at punctuation. */
export const SPLIT_WORDS = `{
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const split = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[a-z0-9]+/gi)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => box.top));
      if (lines.size > 1) split.push(word[0]);
    }
  }
  split;
}`;

/** A folder in which to leave a picture of each page. Taking them is slow. */
const SCREENSHOTS = process.env.MYELIN_SCREENSHOTS;
const SCREENS = [
  { name: "phone", size: { width: 320, height: 740 }, colorScheme: "dark" },
  { name: "desktop", size: { width: 1200, height: 800 }, colorScheme: "light" },
] as const;

/** Checks that the page fits both screens, in whole words. */
export async function lookAt(page: Page, title: string) {
  for (const { name, size, colorScheme } of SCREENS) {
    const label = `${title}-${name}`;
    await page.setViewportSize(size);
    expect
      .soft(await page.evaluate("document.documentElement.scrollWidth"), label)
      .toBe(size.width);
    expect.soft(await page.evaluate(SPLIT_WORDS), label).toEqual([]);
    if (!SCREENSHOTS) continue;
    await page.emulateMedia({ colorScheme });
    await page.screenshot({
      path: join(SCREENSHOTS, `${label}.png`),
      fullPage: true,
      caret: "initial",
    });
  }
}

/** The server gets the first click, and the browser drops its reply for the second's. */
export async function clickTwice({ page, button }: Person, name: string) {
  const { promise: isSent, resolve } = Promise.withResolvers<unknown>();
  await page.route(
    "**",
    async (route) => {
      const request = route.request();
      const init = {
        method: "POST",
        headers: await request.allHeaders(),
        body: request.postData(),
      };
      resolve(fetch(request.url(), { ...init, redirect: "manual" }));
    },
    { times: 1 },
  );
  await button(name).scrollIntoViewIfNeeded();
  const { x, y } = (await button(name).boundingBox())!;
  await page.mouse.click(x + 10, y + 10);
  await isSent;
  await page.mouse.click(x + 10, y + 10);
}
