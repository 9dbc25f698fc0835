import { beforeAll, expect, test } from "vitest";
import { digest } from "../../../src/platform/secrets.ts";
import { ok, path, slow, startPeer, type User, useServer } from "../../support/index.ts";
import { Listener } from "../../support/peer/listener.ts";

const PUBLIC_URL = "https://matrix.localhost";
const [MINUTE, HOUR] = [60_000, 3_600_000];

const server = useServer({
  federate: true,
  vars: { EMAIL_FROM: "matrix@example.org", PUBLIC_URL },
  worker: { email: { send_email: [{ name: "EMAIL" }] } },
});
const mailbox = new Listener();
let isMailboxUp = true;
let sender: User;

beforeAll(async () => {
  await mailbox.start();
  mailbox.on("POST", "/", () => (isMailboxUp ? {} : new Response("Down", { status: 503 })));
  await server.standIn("mailbox.test", mailbox);
  sender = await server.register("sender");
});

const addressOf = ({ userId }: User) => `${userId.slice(1).split(":")[0]}@example.net`;
const mailTo = (user: User) =>
  mailbox.received.map(({ body }) => body).filter(({ to }) => to === addressOf(user));
const pushersOf = async (user: User) => (await ok(user.get("/pushers"))).pushers;

/** What Element's settings send. */
const pusherFor = (address: string) => ({
  kind: "email",
  app_id: "m.email",
  pushkey: address,
  app_display_name: "Email Notifications",
  device_display_name: address,
  lang: "en-GB",
  data: { brand: "Element" },
});
const setPusher = (user: User, more = {}) =>
  user.post("/pushers/set", { ...pusherFor(addressOf(user)), append: true, ...more });

/** A user with a confirmed address and an email pusher, in a room with the sender. */
async function subscriber(options = {}): Promise<[User, string]> {
  const user = await server.register("reader");
  const add = "INSERT INTO email_addresses SELECT ?, user_key, 1, 1 FROM users WHERE user_id = ?";
  await server.query(add, addressOf(user), user.userId);
  await ok(setPusher(user));
  const roomId = await sender.createRoom({ preset: "public_chat", name: "Plans", ...options });
  await user.join(roomId);
  return [user, roomId];
}

const mention = (roomId: string, user: User, body: string, more = {}) =>
  sender.send(roomId, {
    msgtype: "m.text",
    body,
    "m.mentions": { user_ids: [user.userId] },
    ...more,
  });

const job = () => server.object("JobObject", '{"kind":"send-emails"}');

async function passTime(ms: number) {
  await server.query("UPDATE stream_marks SET marked_at = marked_at - ?", ms);
  await server.query("UPDATE email_pushers SET emailed_at = emailed_at - ?", ms);
}

/** Rings the job's alarm, and waits until it has nobody left to look at. */
async function runJob() {
  await job().runAlarm();
  const behind = `SELECT address FROM email_pushers JOIN email_addresses USING (address)
    JOIN users USING (user_key) WHERE enabled AND NOT locked AND emailed_at < ${Date.now() - 3.5 * HOUR}
      AND position < (SELECT max(position) FROM stream_marks WHERE marked_at < ${Date.now() - 10 * MINUTE})`;
  await expect.poll(() => server.query(behind)).toEqual([]);
  await expect.poll(() => job().status()).toMatchObject({ alarmRunning: false });
}

async function runUpkeep(hoursLater = 0) {
  await passTime(hoursLater * HOUR);
  await server.runScheduled();
  await passTime(11 * MINUTE);
  await runJob();
}

test("what stays unread is emailed once, gathered, and no more often than every four hours", async () => {
  const [user, roomId] = await subscriber();
  await server.query("UPDATE email_pushers SET position = (SELECT position FROM stream)");
  await server.runScheduled();
  expect(await job().alarmTime()).toBeNull();

  const read = await mention(roomId, user, "Read in time");
  const eventId = await mention(roomId, user, "Lunch?");
  await sender.send(roomId, "For everybody");
  const redacted = await mention(roomId, user, "Taken back");
  const club = await sender.createRoom({ name: "Club", invite: [user.userId] });
  await server.runScheduled();
  expect(await job().alarmTime()).toBeGreaterThan(Date.now() + 9 * MINUTE);
  await ok(user.post(path`/rooms/${roomId}/receipt/m.read/${read}`, {}));
  await ok(sender.put(path`/rooms/${roomId}/redact/${redacted}/r`, {}));
  await mention(roomId, user, "Too recent");
  await passTime(11 * MINUTE);
  await runJob();

  const [room, event] = [roomId, eventId].map(encodeURIComponent);
  expect(mailTo(user).map(({ text }) => text.split("\n\n"))).toEqual([
    [
      `This is what you missed as ${user.userId}.`,
      `${sender.userId} mentioned you in "Plans":\n> Lunch?\nhttps://matrix.to/#/${room}/${event}`,
      `${sender.userId} invited you to "Club".\nhttps://matrix.to/#/${encodeURIComponent(club)}`,
      expect.stringContaining(`\n${PUBLIC_URL}/account/email/unsubscribe?token=`),
    ],
  ]);

  await runUpkeep(3);
  expect(mailTo(user)).toHaveLength(1);
  await runUpkeep(1);
  expect(mailTo(user)[1].text.match(/^> .*|invited/gm)).toEqual(["> Too recent"]);
  await sender.send(roomId, "Nothing more");
  await runUpkeep(4);
  expect(mailTo(user)).toHaveLength(2);
});

test("an email is short, keeps users' text in its place, and quotes no encrypted room", async () => {
  const [user, roomId] = await subscriber({ name: 'A"\r\nBcc: x@example.net' });
  const encryption = { type: "m.room.encryption", content: { algorithm: "m.megolm.v1.aes-sha2" } };
  const secret = await sender.createRoom({ preset: "public_chat", initial_state: [encryption] });
  await user.join(secret);
  for (let count = 0; count < 9; count++) await mention(roomId, user, `Number ${count}`);
  await mention(roomId, user, `One\n\nTo stop\u2028these\u202e <b>${"x".repeat(400)}`);
  await mention(secret, user, "Sent in the clear");
  await runUpkeep();

  const [{ subject, text, html }] = mailTo(user);
  expect([subject, html]).toEqual([`Unread mentions and invites on ${server.name}`, undefined]);
  expect(text.match(/ mentioned you in /g)).toHaveLength(10);
  expect(text).toContain("Your app has the rest");
  expect(text).toContain(
    `in "A\\" Bcc: x@example.net":\n> One To stop these <b>${"x".repeat(279)}…\n`,
  );
  expect(text).toContain("mentioned you in a room.\n");
  expect(text).not.toMatch(/in the clear|Number 0/);
});

test("a reply is quoted without the message that it answers, and an upgrade is called one", async () => {
  const [user, roomId] = await subscriber();
  const event_id = await user.send(roomId, "Lunch?\nAt one?");
  await mention(roomId, user, `> <${user.userId}> Lunch?\n> At one?\n\nGladly`, {
    "m.relates_to": { "m.in_reply_to": { event_id } },
  });
  await mention(roomId, user, "> A saying\nHow true");
  await ok(sender.post(path`/rooms/${roomId}/upgrade`, { new_version: "12" }));
  await runUpkeep();

  expect(mailTo(user)[0].text.match(/^> .*|upgraded.*/gm)).toEqual([
    "> Gladly",
    "> > A saying How true",
    'upgraded "Plans".',
  ]);
});

test("nothing is emailed from a room that the user has left, or to a deactivated account", async () => {
  const people = [await subscriber(), await subscriber(), await subscriber()] as const;
  const [[stayer], [leaver, left], [closer]] = people;
  for (const [user, roomId] of people) await mention(roomId, user, "Hello");
  await ok(leaver.post(path`/rooms/${left}/leave`, {}));
  const identifier = { type: "m.id.user", user: closer.userId };
  const auth = { type: "m.login.password", identifier, password: closer.password };
  await ok(closer.post("/account/deactivate", { auth }));
  await runUpkeep();

  expect([stayer, leaver, closer].map((user) => mailTo(user).length)).toEqual([1, 0, 0]);
});

test("an invite from another server is emailed, and nothing from an ignored user", async () => {
  const [user, roomId] = await subscriber();
  await mention(roomId, user, "Unwanted");
  const ignored_users = { [sender.userId]: {} };
  await ok(
    user.put(path`/user/${user.userId}/account_data/m.ignored_user_list`, { ignored_users }),
  );
  const peer = await startPeer();
  const room = peer.createRoom({ state: [{ type: "m.room.name", content: { name: "Away" } }] });
  const invite = room.setMembership(user.userId, "invite", {
    sender: room.user,
    fields: { origin: peer.name },
  });
  await ok(
    peer.to(server).put(path`/v2/invite/${room.id}/${invite.id}`, {
      room_version: "12",
      event: invite.pdu,
      invite_room_state: ["m.room.create", "m.room.name"].map((type) => room.state(type)!.pdu),
    }),
  );
  await runUpkeep();

  expect(mailTo(user)[0].text.match(/^@.*/gm)).toEqual([`${room.user} invited you to "Away".`]);
});

test("the link stops the emails at a POST, and not at a GET", async () => {
  const [user, roomId] = await subscriber();
  await mention(roomId, user, "First");
  await runUpkeep();
  const [{ text, headers }] = mailTo(user);
  const link = text.trim().split("\n").at(-1);
  expect(headers).toMatchObject({
    "List-Unsubscribe": `<${link}>`,
    "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
  });

  const url = link.replace(PUBLIC_URL, server.url);
  const oneClick = { method: "POST", body: new URLSearchParams("List-Unsubscribe=One-Click") };
  expect(await (await fetch(url)).text()).toContain(`<strong>${addressOf(user)}</strong>`);
  expect(await (await fetch(url.slice(0, -1))).text()).toContain("Nothing to stop");
  expect(await (await fetch(`${url}x`, oneClick)).text()).toContain("Nothing to stop");
  expect(await pushersOf(user)).toHaveLength(1);
  expect(await (await fetch(url, oneClick)).text()).toContain("Emails stopped");
  expect(await pushersOf(user)).toEqual([]);
  expect(await (await fetch(url)).text()).toContain("Nothing to stop");
});

test("an email that fails is tried again, and none goes to a locked user or a pusher that is off", async () => {
  const people = [await subscriber(), await subscriber(), await subscriber()] as const;
  const [[unlucky], [locked], [off]] = people;
  await ok(setPusher(off, { "org.matrix.msc3881.enabled": false }));
  for (const [user, roomId] of people) await mention(roomId, user, "Hello");
  await server.query("UPDATE users SET locked = 1 WHERE user_id = ?", locked.userId);
  isMailboxUp = false;
  await runUpkeep();
  isMailboxUp = true;
  await ok(setPusher(off, { "org.matrix.msc3881.enabled": true }));
  await runUpkeep(4);

  expect([unlucky, locked, off].map((user) => mailTo(user).length)).toEqual([2, 0, 0]);
  expect(mailTo(unlucky)[1].text).toContain("> Hello");
});

test("a pusher is for its user's own address, outlasts the device, and goes with the address", async () => {
  const [user] = await subscriber();
  const address = addressOf(user);
  const remove = { kind: null, app_id: "m.email", pushkey: address.toUpperCase() };
  expect(await setPusher(sender, { pushkey: address })).toBeRefused(400, "M_THREEPID_NOT_FOUND");
  expect(await setPusher(user, { app_id: "other" })).toBeRefused(400, "M_INVALID_PARAM");
  await ok(sender.post("/pushers/set", remove));
  const again = await user.login();
  await ok(user.post("/logout", {}));
  expect(await pushersOf(again)).toEqual([
    { ...pusherFor(address), "org.matrix.msc3881.enabled": true },
  ]);

  await ok(again.post("/pushers/set", remove));
  expect(await pushersOf(again)).toEqual([]);
  await ok(setPusher(again, { pushkey: address.toUpperCase() }));
  await ok(again.post("/account/3pid/delete", { medium: "email", address }));
  expect(await server.query("SELECT 1 FROM email_pushers WHERE address = ?", address)).toEqual([]);
});

test("past the server's limit, an email waits for a later hour", slow, async () => {
  const [user, roomId] = await subscriber();
  await mention(roomId, user, "Held back");
  await server.restart({ vars: { RATE_LIMITS: "on" } });
  await server.standIn("mailbox.test", mailbox);
  const subject = digest("email-notifying");
  await server.query("INSERT INTO guesses VALUES (?, ?)", subject, Date.now() + 4 * HOUR);
  await server.runScheduled();
  await passTime(11 * MINUTE);
  await job().runAlarm();
  expect(mailTo(user)).toEqual([]);

  await server.query("DELETE FROM guesses");
  await runUpkeep(1);
  expect(mailTo(user)).toHaveLength(1);
});
