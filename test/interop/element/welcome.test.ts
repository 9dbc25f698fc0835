import { expect, test } from "vitest";
import { lookAt, newPassword, PASSWORD, useSite } from "../pages.ts";
import { installPackages } from "./install.ts";

await installPackages();
const { hostElement } = await import("./host.ts");

const { url, visit, arrive } = useSite({ REGISTRATION: "open" });

test("a person goes from an invitation's link to the welcome room in Element", async () => {
  const admin = await arrive("/admin/auto-join", { admin: true });
  await admin.follow("Choose the rooms");
  await admin.fill({ Value: "#welcome:localhost" });
  await admin.press("Save");
  await admin.read("No room has the alias");
  await lookAt(admin.page, "auto-join-missing");
  await admin.press("Create the room");
  await admin.read("Ready");
  await admin.follow("Invitations");
  await admin.fill({ "Number of links": "3", "More rooms": "#welcome:localhost" });
  await admin.press("Create a link");
  const [link] = (await admin.page.getByText("/account/sign-up?token=").innerText()).split("\n");
  await lookAt(admin.page, "invitation-links");

  await using element = await hostElement(url(), { isDefault: false });
  const person = await visit("/");
  await lookAt(person.page, "home");
  await person.page.goto(link);
  await person.fill({ Username: "robin", ...newPassword() });
  await person.press("Create account");
  const homeserver = await person.page.locator(".address").innerText();
  await lookAt(person.page, "account-welcome");

  // The copy of Element on loopback stands in for app.element.io, which is never reached.
  const context = person.page.context();
  context.setDefaultTimeout(90_000);
  await context.route("https://app.element.io/", (route) =>
    route.fulfill({ status: 302, headers: { location: element.url } }),
  );
  const [app] = await Promise.all([
    context.waitForEvent("page"),
    person.follow("Open Element in your browser"),
  ]);
  const press = (name: string) => app.getByRole("button", { name, exact: true }).click();
  await press("Edit");
  await app.getByRole("textbox", { name: "Other homeserver" }).fill(homeserver);
  await press("Continue");
  await app.getByPlaceholder("Username").fill("robin");
  await app.getByPlaceholder("Password").fill(PASSWORD);
  await press("Sign in");
  // By keyboard, since a toast may cover the top of the list.
  await app.getByRole("treeitem", { name: "Welcome" }).press("Enter");
  const composer = app.locator(".mx_RoomView_body").getByRole("textbox");
  await composer.fill("Hello, everybody");
  await composer.press("Enter");
  const sent = app.locator('.mx_EventTile[data-event-id^="$"]', { hasText: "Hello, everybody" });
  await expect.poll(() => sent.count()).toBe(1);
  await app.screenshot({ path: `${import.meta.dirname}/../../../.cache/screenshots/welcome.png` });
});
