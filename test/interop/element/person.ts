import type { Browser, Page } from "playwright-core";

interface Reply {
  /** The method and the path, decoded. */
  request: string;
  status: number;
}

/** Somebody with a browser of their own, who only clicks and types. */
export class Person {
  readonly page: Page;
  readonly replies: Reply[] = [];

  private constructor(page: Page) {
    this.page = page;
    page.context().on("response", (response) => {
      const path = decodeURIComponent(new URL(response.url()).pathname);
      if (!path.startsWith("/_matrix/")) return;
      const request = `${response.request().method()} ${path}`;
      this.replies.push({ request, status: response.status() });
    });
  }

  static async open(browser: Browser) {
    const page = await browser.newPage({
      viewport: { width: 1280, height: 760 },
      locale: "en-GB",
      reducedMotion: "reduce",
    });
    page.setDefaultTimeout(90_000);
    return new Person(page);
  }

  get timeline() {
    return this.page.locator(".mx_RoomView_body");
  }

  get thread() {
    return this.page.locator(".mx_ThreadView");
  }

  /** A message that the server has accepted. A local echo has an ID that starts with `~`. */
  message(text: string, within = this.timeline) {
    return within
      .locator('.mx_EventTile[data-event-id^="$"]')
      .filter({ has: this.page.locator(".mx_EventTile_body", { hasText: text }) });
  }

  button(name: string) {
    return this.page.getByRole("button", { name, exact: true });
  }

  async register(elementUrl: string, name: string) {
    const { page } = this;
    const password = "kettle marmalade lighthouse";
    await page.goto(`${elementUrl}#/register`);
    await page.getByPlaceholder("Username").fill(name);
    await page.getByPlaceholder("Password", { exact: true }).fill(password);
    await page.getByPlaceholder("Confirm password").fill(password);
    await this.button("Register").click();
    await this.button("Add room").waitFor();
  }

  async setProfile(name: string, avatar: Buffer) {
    const { page } = this;
    const profile = page.locator(".mx_UserProfileSettings");
    await this.button("User menu").click();
    await page.getByRole("menuitem", { name: "All settings" }).click();
    const nameField = profile.locator(".mx_UserProfileSettings_profile_displayName input");
    await nameField.fill(name);
    await Promise.all([page.waitForResponse(/\/displayname$/), nameField.press("Enter")]);
    const file = { name: "avatar.png", mimeType: "image/png", buffer: avatar };
    await profile.locator("input[type=file]").setInputFiles(file);
    await profile.locator("img").waitFor();
    await this.button("Close dialog").click();
  }

  /** Follows the toast that appears once somebody is in an encrypted room. */
  async setUpSecureBackup() {
    const dialog = this.page.locator(".mx_Dialog");
    await this.page.getByRole("alert").getByRole("button", { name: "Continue" }).click();
    for (const name of ["Continue", "Download", "Continue", "Done"]) {
      await dialog.getByRole("button", { name, exact: true }).click();
    }
  }

  async createEncryptedRoom(name: string, topic: string) {
    const { page } = this;
    await this.button("Add room").click();
    await page.getByRole("menuitem", { name: "New room" }).click();
    await page.getByRole("textbox", { name: "Name" }).fill(name);
    await page.getByRole("textbox", { name: "Topic" }).fill(topic);
    await this.button("Create room").click();
    await this.timeline.getByText("Encryption enabled").waitFor();
  }

  async invite(userId: string) {
    const dialog = this.page.locator(".mx_InviteDialog_other");
    await this.button("Invite to this room").click();
    await dialog.getByRole("textbox").fill(userId);
    await dialog.getByRole("button", { name: "Invite", exact: true }).click();
    await dialog.waitFor({ state: "detached" });
  }

  async acceptInvitation(roomName: string) {
    // By keyboard, since a toast may cover the top of the list.
    await this.page.getByRole("treeitem", { name: roomName }).press("Enter");
    await this.button("Accept").click();
  }

  async say(text: string, within = this.timeline) {
    const composer = within.getByRole("textbox", { name: /encrypted/ });
    await composer.fill(text);
    await composer.press("Enter");
    await this.message(text, within).waitFor();
  }

  async act(text: string, action: string) {
    await this.message(text).hover();
    await this.message(text).getByRole("button", { name: action, exact: true }).click();
  }

  async react(text: string, emoji: string) {
    await this.act(text, "React");
    await this.page.locator(".mx_EmojiPicker_footer").getByText(emoji).click();
  }

  /** Element sends receipts only while somebody is at the screen, so this moves the mouse. */
  async unreadMarks() {
    for (const y of [500, 520]) await this.page.mouse.move(200, y);
    return this.page.locator(".mx_RoomTile .mx_NotificationBadge_visible").count();
  }

  async sendPicture(name: string, buffer: Buffer) {
    const input = this.timeline.locator(".mx_MessageComposer input[type=file]");
    await input.setInputFiles({ name, mimeType: "image/png", buffer });
    await this.button("Upload").click();
  }
}
