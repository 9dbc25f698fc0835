// How a new member finds an app, and then the other members.
import { renderSVG } from "uqr";
import { expect, onTestFinished, test } from "vitest";
import { checkSetting } from "../../../src/platform/settings.ts";
import { ok, useServer } from "../../support/index.ts";
import { storeSetting } from "../moderation/admin.ts";
import { Browser, buttonOf, type Page, signIn, textOf } from "../oauth/browser.ts";

const server = useServer();

const set = async (name: string, value: string) =>
  onTestFinished(await storeSetting(server, name, value));

const home = () => new Browser(server).open("/");

const elementXOn = ({ html }: Page) =>
  new URL(/href="(https:\/\/mobile[^"]+)"/.exec(html)![1].replaceAll("&amp;", "&"));

test("the last page of sign-up opens Element X at this server and user, by link and by code", async () => {
  const user = await server.register("a+b");
  const page = await (await signIn(server, user)).open("/account/welcome");
  const link = elementXOn(page);
  expect(link.origin + link.pathname).toBe("https://mobile.element.io/element/");
  expect(Object.fromEntries(link.searchParams)).toEqual({
    account_provider: server.url,
    login_hint: `mxid:${user.userId}`,
  });
  expect(page.html).toContain(btoa(renderSVG(link.href, { border: 4, pixelSize: 1 })));
  // Given a username, Element Web would send the password to its own default server.
  expect(buttonOf(page)).toBe("https://app.element.io/#/login");
  expect(textOf(page)).toContain(`beside the homeserver, and enter${server.url}`);
});

test("the home page gives apps the server's name only if that is where it is", async () => {
  await set("PUBLIC_URL", "https://localhost");
  expect(elementXOn(await home()).search).toBe("?account_provider=localhost");
  await set("PUBLIC_URL", "https://localhost:8443");
  expect(elementXOn(await home()).searchParams.get("account_provider")).toBe(
    "https://localhost:8443",
  );
});

test("the operator's client takes the place of Element Web", async () => {
  await set("CLIENT_URL", "https://chat.invalid/login/{server}");
  expect(buttonOf(await home())).toBe(
    `https://chat.invalid/login/${encodeURIComponent(server.url)}`,
  );
  expect(textOf(await home())).toContain("Open chat.invalid");
  await set("CLIENT_NAME", "<i>Ours</i>");
  const { html } = await home();
  expect(html).toContain("Open &lt;i&gt;Ours");
  expect(html).not.toContain("app.element.io");
  for (const url of [
    "javascript:alert(1)",
    "chat.invalid",
    "https://{server}/",
    "https://{server}@a/",
  ])
    expect(checkSetting("CLIENT_URL", url), url).toContain("Expected");
});

test("USER_DIRECTORY=all finds members who share no room, but no locked or closed account", async () => {
  const searcher = await server.register("searcher");
  const states = ["locked = 1", "deactivated_at = 1", "password_hash = NULL, guest = 1"];
  for (const state of states) {
    const { userId } = await server.register("zebra");
    await server.query(`UPDATE users SET ${state} WHERE user_id = ?`, userId);
  }
  const member = await server.register("zebra");
  const search = async () =>
    (await ok(searcher.post("/user_directory/search", { search_term: "zebra" }))).results;
  expect(await search()).toEqual([]);
  await set("USER_DIRECTORY", "all");
  expect(await search()).toEqual([expect.objectContaining({ user_id: member.userId })]);
});
