import { expect } from "vitest";
import type { Server } from "../../support/index.ts";

export interface Page {
  url: string;
  status: number;
  headers: Headers;
  html: string;
  title: string | undefined;
  /** Where a redirect leads. */
  location: string;
}

/** Just enough of a browser to keep a cookie and submit forms. It stays on the server's origin. */
export class Browser {
  readonly server: Server;
  cookie = "";

  constructor(server: Server) {
    this.server = server;
  }

  /** One request, with no redirect followed. */
  async request(target: string, form?: Record<string, string>, headers = {}): Promise<Page> {
    const url = new URL(target, this.server.url).href;
    const response = await fetch(url, {
      method: form ? "POST" : "GET",
      body: form && new URLSearchParams(form),
      headers: { cookie: this.cookie, ...headers },
      redirect: "manual",
    });
    this.cookie = response.headers.get("set-cookie")?.split(";")[0] ?? this.cookie;
    const html = await response.text();
    const title = /<h1>(.*?)<\/h1>/.exec(html)?.[1].replaceAll(/<[^>]+>/g, "");
    const location = response.headers.get("location") ?? "";
    return { url, status: response.status, headers: response.headers, html, title, location };
  }

  async #follow(page: Page): Promise<Page> {
    if (!page.location) return page;
    expect(page.status).toBe(303);
    return page.location.startsWith("/") ? this.open(page.location) : page;
  }

  async open(target: string): Promise<Page> {
    return this.#follow(await this.request(target));
  }

  /** Sends a form as a real browser does, with the field that says where it was shown. */
  send(page: Page, fields: Record<string, string> = {}, action = page.url): Promise<Page> {
    return this.submit(page, { source: sourceOf(page), ...fields }, action);
  }

  async submit(page: Page, fields: Record<string, string> = {}, action = page.url): Promise<Page> {
    return this.#follow(await this.request(action, { csrf: csrfOf(page), ...fields }));
  }
}

export const csrfOf = ({ html }: Page) => /name="csrf" value="([^"]+)"/.exec(html)?.[1] ?? "";

export const sourceOf = ({ html }: Page) => /name="source" value="([^"]+)"/.exec(html)?.[1] ?? "";

export const textOf = ({ html }: Page) =>
  html.slice(html.indexOf("<main>")).replaceAll(/<[^>]*>/g, "");

/** The target of a page's main link. */
export const buttonOf = ({ html }: Page) =>
  /class="button" href="([^"]+)"/.exec(html)?.[1]?.replaceAll("&amp;", "&") ?? "";

export async function signIn(server: Server, user: { userId: string; password: string }) {
  const browser = new Browser(server);
  const form = await browser.open("/account/sign-in");
  const account = await browser.submit(form, { username: user.userId, password: user.password });
  expect(account.title).toBe("Your profile");
  return browser;
}

export const isSignedIn = async (browser: Browser) =>
  (await browser.request("/account")).status === 200;
