// What an admin sees and does in the console, from a report and from the list of users.
import sharp from "sharp";
import { beforeAll, describe, expect, test } from "vitest";
import { ok, path, slow, startPeer, useServer } from "../../support/index.ts";
import { download, upload } from "../media/requests.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";
import { type Browser, type Page, signIn, textOf } from "../oauth/browser.ts";
import { conversation } from "../relations/conversation.ts";
import { publicRoom } from "../rooms/requests.ts";

const server = useServer({ federate: true });

let admin, browser: Browser;
beforeAll(async () => {
  admin = await registerAdmin(server);
  browser = await signIn(server, admin);
});

async function report(reporter, roomId: string, eventId: string) {
  await ok(reporter.post(path`/rooms/${roomId}/report/${eventId}`, {}));
  const [{ id }] = (await ok(admin.get(`${ADMIN}/v1/event_reports`))).event_reports;
  return { id, open: () => browser.open(`/admin/report?id=${id}`) };
}

function follow({ html }: Page, label: string): Promise<Page> {
  const [, url] = new RegExp(`href="([^"]+)">${label}<`).exec(html)!;
  return browser.open(url.replaceAll("&amp;", "&"));
}

const accountOf = ({ userId }) => ok(admin.get(ADMIN + path`/v2/users/${userId}`));

describe("a report", () => {
  test("shows five messages on each side as text, in a room that the admin is not in", async () => {
    const { alice, bob, roomId, redact } = await conversation(server);
    const ids: string[] = [];
    for (let index = 0; index < 12; index++) ids.push(await alice.send(roomId, `<i>${index}`));
    await redact(alice, ids[4]);
    const { html } = await (await report(bob, roomId, ids[5])).open();
    const lines = html.split("In the room now")[1].match(/&lt;i&gt;\d+|Removed|Reported/g);
    expect(lines?.join(" ").replaceAll("&lt;i&gt;", "")).toBe(
      "0 1 2 3 Removed Reported 5 6 7 8 9 10",
    );
  });

  test("shows a picture only when asked, and lets any other file only be downloaded", async () => {
    const { alice, bob, roomId } = await conversation(server);
    const create = { width: 2, height: 2, channels: 3, background: "red" } as const;
    const png = await sharp({ create }).png().toBuffer();
    const picture = await upload(alice, png, { type: "text/html" });
    const script = await upload(alice, "<svg><script>1</script></svg>", { type: "image/png" });
    const content = {
      msgtype: "m.image",
      body: "",
      url: picture,
      formatted_body: `<img src="${script}">`,
    };
    const { id, open } = await report(bob, roomId, await alice.send(roomId, content));
    const urlOf = (uri: string, rest = "") =>
      `/admin/report/file${rest}?${new URLSearchParams({ id, uri }).toString()}`;
    const fetchFile = (uri: string) => browser.request(urlOf(uri, "/content"));

    expect((await open()).html).not.toContain("/file/content");
    expect((await follow(await open(), "View")).html).toContain('<img class="reported"');
    expect((await fetchFile(picture)).headers.get("content-type")).toBe("image/png");
    expect((await browser.open(urlOf(script))).html).not.toContain('<img class="reported"');
    expect(Object.fromEntries((await fetchFile(script)).headers)).toMatchObject({
      "content-type": "application/octet-stream",
      "content-disposition": expect.stringMatching(/^attachment/),
      "content-security-policy": expect.stringMatching(/^sandbox;/),
      "cross-origin-resource-policy": "same-origin",
      "cache-control": "no-store",
    });
    expect((await fetchFile(await upload(alice))).status).toBe(404);

    expect(textOf(await browser.submit(await open(), {}, urlOf(picture)))).toContain("Quarantined");
    expect(await download(bob, picture)).toBeRefused(404, "M_NOT_FOUND");
    expect((await fetchFile(picture)).status).toBe(404);
  });

  test("has a local message redacted in its sender's name, and cannot ban the room's creator", async () => {
    const { alice, bob, roomId, root } = await conversation(server);
    const { open } = await report(bob, roomId, root);
    const question = await follow(await open(), "Redact message");
    expect(textOf(question)).toContain(`done by ${alice.userId}`);
    const after = await browser.submit(question);
    expect(textOf(after)).toMatch(/has been redacted.*as reportedRoot/);
    expect(textOf(after)).not.toContain("Redact message");
    expect((await ok(bob.get(path`/rooms/${roomId}/event/${root}`))).content).toEqual({});
    expect(textOf(await follow(after, "Ban from room"))).toContain("has the power for that");
  });

  test("deals with another server's user in the name of the room's most powerful member", async () => {
    const [{ alice, bob, roomId }, peer] = [await conversation(server), await startPeer()];
    await admin.join(roomId);
    const spammer = peer.userId("spammer");
    const spam = (await peer.join(server, roomId, spammer)).say("Buy this");
    await ok(peer.send(server, [spam]));
    const { open } = await report(bob, roomId, spam.id);
    expect(textOf(await open())).not.toContain("Remove spammer");
    await browser.submit(await follow(await open(), "Redact message"));
    await browser.submit(await follow(await open(), "Ban from room"));
    expect((await bob.messages(roomId)).chunk.slice(0, 3)).toMatchObject([
      { sender: alice.userId, state_key: spammer, content: { membership: "ban" } },
      { sender: alice.userId, redacts: spam.id },
      { event_id: spam.id, unsigned: { redacted_because: {} } },
    ]);
    expect(
      await server.query("SELECT admin, action FROM admin_log WHERE instr(detail, ?)", roomId),
    ).toEqual([
      { admin: admin.userId, action: "Redacted message" },
      { admin: admin.userId, action: "Banned user" },
    ]);
  });

  test("removes a spammer who is already deactivated, and leads back to the report", async () => {
    const { alice, bob, roomId } = await conversation(server);
    const spam = await bob.send(roomId, "Buy this");
    const { open } = await report(alice, roomId, spam);
    await ok(admin.post(ADMIN + path`/v1/deactivate/${bob.userId}`, {}));
    const userPage = await browser.open(path`/admin/user?user_id=${bob.userId}`);
    expect(textOf(userPage)).toContain("Remove spammer");
    expect((await browser.submit(await follow(await open(), "Remove spammer"))).title).toBe(
      "Report",
    );
    const read = async () => (await ok(alice.get(path`/rooms/${roomId}/event/${spam}`))).content;
    await expect.poll(read).toEqual({});
  });
});

test("a spammer's page shows their redaction under way, and then what it left", async () => {
  const [alice, spammer] = await Promise.all([server.register("alice"), server.register("seller")]);
  const muted = { power_level_content_override: { events_default: 50 } };
  const { chunk } = await alice.messages(await publicRoom(alice, [spammer], muted));
  const shown = async () => textOf(await browser.open(path`/admin/user?user_id=${spammer.userId}`));
  expect(await shown()).not.toContain("Redacting");

  const end = await server.meter.fault({ sql: /UPDATE user_redactions/, effect: "hold" });
  await ok(admin.post(path`/_myelin/admin/v1/users/${spammer.userId}/remove_spammer`));
  expect(await shown()).toContain("It is under way");
  await end.untilHit();
  await end.release();
  await expect.poll(shown).toContain("It has finished");
  expect(await shown()).toContain("1 item could not be removed");
  expect((await shown()).replaceAll(" ", "")).toContain(chunk[0].event_id);
});

test("a restriction leads back to the report that it was made from", async () => {
  const { alice, bob, roomId, root } = await conversation(server);
  const { id, open } = await report(bob, roomId, root);
  const user = path`/admin/user?user_id=${alice.userId}`;
  const page = await browser.submit(await open(), { suspended: "true" }, `${user}&report=${id}`);
  expect(textOf(page)).toMatch(/^ReportThe account is now suspended/);
  expect(textOf(await browser.submit(page, { shadowBanned: "true" }, user))).toContain(
    "Lift shadow ban",
  );
  expect(await accountOf(alice)).toMatchObject({ suspended: true, shadow_banned: true });
});

describe("a bulk action", () => {
  const BULK = "/admin/users/bulk";
  const tick = (...users: { userId: string }[]) =>
    Object.fromEntries(users.map(({ userId }) => [userId, "true"]));
  const hiddenOn = ({ html }: Page): Record<string, string> =>
    Object.fromEntries(
      Array.from(html.matchAll(/"hidden" name="([^"]+)" value="([^"]*)"/g), (match) =>
        match.slice(1),
      ),
    );
  const apply = async (fields: Record<string, string>, list = "") => {
    const page = await browser.open(`/admin/users${list}`);
    return browser.submit(page, { ...hiddenOn(page), ...fields }, BULK + list);
  };
  const confirm = (question: Page) => browser.submit(question, hiddenOn(question));

  test("acts on the ticked users, and names each for whom it could not", async () => {
    const [one, two, other] = await Promise.all(
      ["one", "two", "other"].map((name) => server.register(name)),
    );
    expect(textOf(await apply({ action: "lock" }))).toContain("Tick at least one user");
    const result = textOf(await apply({ action: "lock", ...tick(one, admin, two) }));
    expect(result).toMatch(new RegExp(`done for 2 users.*${admin.userId}You cannot lock`));
    const accounts = await Promise.all([one, two, other, admin].map(accountOf));
    expect(accounts.map(({ locked }) => locked)).toEqual([true, true, false, false]);
    expect(textOf(await apply({ action: "unlock", ...tick(one) }))).toContain("done for 1 user.");
    await ok(one.get("/account/whoami"));
  });

  test("asks before it deactivates, and spares admins", async () => {
    const [user, colleague] = [await server.register("user"), await registerAdmin(server)];
    const question = await apply({ action: "deactivate", ...tick(user, colleague) });
    expect(question.title).toBe("Deactivate: 2 users?");
    expect((await accountOf(user)).deactivated).toBe(false);
    expect(textOf(await confirm(question))).toContain("from their own page");
    const accounts = await Promise.all([user, colleague].map(accountOf));
    expect(accounts.map(({ deactivated }) => deactivated)).toEqual([true, false]);
  });

  test("removes a whole page of spammers in one request, and no more", slow, async () => {
    const wave = await Promise.all(Array.from({ length: 51 }, () => server.register("wave")));
    for (const user of wave) await upload(user);
    expect(textOf(await apply({ action: "lock", ...tick(...wave) }))).toContain("at most 50");
    const question = await apply({ action: "remove", whom: "listed" }, "?search=wave&newest=true");
    expect(textOf(await confirm(question))).toContain("done for 50 users.");
    const open = "SELECT 1 FROM users WHERE user_id LIKE '@wave%' AND deactivated_at IS NULL";
    expect(await server.query(open)).toHaveLength(1);
  });
});
