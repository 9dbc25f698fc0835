// Each kind of thing that a server holds. A function stores it on the old release, and returns
// the check that finds it whole on the present code.
import { randomBytes, randomUUID } from "node:crypto";
import { EventType, Method, Preset } from "matrix-js-sdk";
import { expect, onTestFinished } from "vitest";
import { Device } from "../../e2e/encrypted-device.ts";
import type { MockBridge } from "../../integration/appservices/bridge.ts";
import { newApp, whoami } from "../../integration/oauth/app.ts";
import { isSignedIn, signIn } from "../../integration/oauth/browser.ts";
import { connect, idsOf, oneList } from "../../integration/sliding-sync/connection.ts";
import { Account, bodiesOf } from "../../peers/account.ts";
import type { Side } from "../../peers/pair.ts";
import { type Json, ok, path } from "../../support/client.ts";
import { startService } from "../../support/mock-service.ts";
import type { Server } from "../../support/server.ts";
import { User } from "../../support/user.ts";

export interface Scene {
  server: Server;
  myelin: Side;
  synapse: Side;
  bridge: MockBridge;
  /** A restore begins a new epoch and drops one-time keys. A data folder changes neither. */
  isRestored: boolean;
}

type Check = () => Promise<void>;

async function register({ server }: Scene, fields: object = {}) {
  const password = randomUUID();
  const request = { password, auth: { type: "m.login.dummy" }, ...fields };
  const login = await ok(server.anonymous.post("/register", request));
  return Object.assign(new User(server, login, password), { refreshToken: login.refresh_token });
}

const readAll = (user: User, targets: string[]) =>
  Promise.all(targets.map((target) => ok(user.get(target))));

export async function accounts(scene: Scene): Promise<Check> {
  const { server } = scene;
  const user = await register(scene, { refresh_token: true });
  const own = path`/user/${user.userId}`;
  await ok(user.put(path`/profile/${user.userId}/displayname`, { displayname: "Zoë 🦉" }));
  await ok(user.put(`${own}/account_data/org.example.theme`, { dark: true }));
  await ok(user.put("/pushrules/global/content/owls", { pattern: "owl", actions: ["notify"] }));
  const filter = await ok(user.post(`${own}/filter`, { room: { timeline: { limit: 3 } } }));
  const targets = [
    "/account/whoami",
    path`/profile/${user.userId}`,
    `${own}/account_data/org.example.theme`,
    `${own}/filter/${filter.filter_id}`,
    "/pushrules/global/content/owls",
  ];
  const before = await readAll(user, targets);

  const browser = await signIn(server, user);
  const app = await newApp(server);
  const grant = await app.logIn(browser);
  const loggedOut = await user.login();
  await ok(loggedOut.post("/logout", {}));

  return async () => {
    expect(await readAll(user, targets)).toEqual(before);
    expect((await user.login()).userId).toBe(user.userId);
    expect((await loggedOut.get("/account/whoami")).status).toBe(401);
    expect(await isSignedIn(browser)).toBe(true);
    const refreshed = [
      await ok(server.anonymous.post("/refresh", { refresh_token: user.refreshToken })),
      await ok(app.refresh(grant)),
    ];
    for (const tokens of [grant, ...refreshed])
      expect((await ok(whoami(server, tokens))).user_id).toBe(user.userId);
  };
}

export async function roomsAndTokens(scene: Scene): Promise<Check> {
  const [writer, reader] = [await register(scene), await register(scene)];
  const roomId = await writer.createRoom({ preset: "public_chat", room_alias_name: "herons" });
  await reader.join(roomId);
  const sent: string[] = [];
  for (let n = 0; n < 5; n++) sent.push(await writer.send(roomId, `Heron ${n}`));
  await writer.send(roomId, {
    msgtype: "m.text",
    body: "In a thread",
    "m.relates_to": { rel_type: "m.thread", event_id: sent[0] },
  });
  const regretted = await writer.send(roomId, "Regretted");
  await ok(writer.put(path`/rooms/${roomId}/redact/${regretted}/1`, {}));
  await ok(reader.post(path`/rooms/${roomId}/receipt/m.read/${sent[2]}`, {}));

  const search = async (next_batch?: string) => {
    const room_events = { search_term: "heron", order_by: "recent", filter: { limit: 2 } };
    const body = { search_categories: { room_events } };
    const reply = await ok(reader.post("/search", body, { query: { next_batch } }));
    return reply.search_categories.room_events;
  };
  const contentOf = (events: Json[]) => events.map(({ event_id, content }) => [event_id, content]);
  const { end: historyToken } = await reader.messages(roomId, { limit: 4 });
  const { next_batch: searchToken } = await search();
  const view = async () => ({
    alias: await ok(reader.get(path`/directory/room/${`#herons:${scene.myelin.name}`}`)),
    state: contentOf(await ok(reader.get(path`/rooms/${roomId}/state`))),
    older: contentOf((await reader.messages(roomId, { from: historyToken, limit: 50 })).chunk),
    redacted: (await ok(reader.get(path`/rooms/${roomId}/event/${regretted}`))).content,
    threads: idsOf((await ok(reader.get(path`/_matrix/client/v1/rooms/${roomId}/threads`))).chunk),
    found: (await search(searchToken)).results.map(({ result }: Json) => result.event_id),
  });
  const before = await view();
  expect(before).toMatchObject({ threads: [sent[0]], found: [sent[2], sent[1]] });

  const type = (typing: boolean) =>
    ok(writer.put(path`/rooms/${roomId}/typing/${writer.userId}`, { typing, timeout: 30_000 }));
  for (const typing of [true, false]) await type(typing);
  const { next_batch: since } = await reader.sync();
  const sliding = await connect(await reader.login(), oneList());
  const unseen = await writer.send(roomId, "Sent after the reader's last sync");
  const unreadIn = (sync: Json) => sync.rooms.join[roomId].unread_notifications;
  const unread = unreadIn(await reader.sync());

  return async () => {
    // A restore builds the search index again in the background.
    await expect.poll(view).toEqual(before);
    expect(unreadIn(await reader.sync())).toEqual(unread);
    const news = [unseen, await writer.send(roomId, "Sent after the upgrade")];
    await type(true);
    const synced = (await reader.sync({ since })).rooms.join[roomId];
    const timeline = idsOf(synced.timeline.events);
    expect(synced.ephemeral.events).toContainEqual({
      type: "m.typing",
      content: { user_ids: [writer.userId] },
    });
    if (scene.isRestored) {
      expect(timeline.slice(-2)).toEqual(news);
      expect((await sliding.request()).body.errcode).toBe("M_UNKNOWN_POS");
    } else {
      expect(timeline).toEqual(news);
      expect(idsOf((await sliding.sync()).rooms[roomId].timeline)).toEqual(news);
    }
  };
}

export async function encryptedRoom({ myelin, synapse }: Scene): Promise<Check> {
  const alice = await Device.signUp(myelin.url, "alice");
  const bob = await Device.signUp(synapse.url, "bob");
  const encryption = { algorithm: "m.megolm.v1.aes-sha2" };
  const { room_id: roomId } = await alice.client.createRoom({
    preset: Preset.PrivateChat,
    initial_state: [{ type: EventType.RoomEncryption, state_key: "", content: encryption }],
    invite: [bob.userId],
  });
  await expect.poll(() => bob.client.getRoom(roomId)?.getMyMembership()).toBe("invite");
  await bob.client.joinRoom(roomId);
  for (const { client } of [alice, bob])
    await expect.poll(() => client.getRoom(roomId)?.getJoinedMembers().length).toBe(2);

  const said: string[] = [];
  const converse = async () => {
    for (const speaker of [alice, bob]) {
      const text = `Secret ${said.length}`;
      said.push(text);
      await speaker.client.sendTextMessage(roomId, text);
      for (const device of [alice, bob]) await expect.poll(() => device.read(roomId)).toEqual(said);
    }
  };
  await converse();
  const recoveryKey = await alice.setUpRecovery();
  const backup = () => alice.client.http.authedRequest<Json>(Method.Get, "/room_keys/version");
  await expect.poll(backup).toMatchObject({ count: 2 });

  return async () => {
    const tablet = await Device.logIn(myelin.url, "alice");
    tablet.recoveryKey = recoveryKey;
    await tablet.crypto.bootstrapCrossSigning({});
    await tablet.crypto.loadSessionBackupPrivateKeyFromSecretStorage();
    await tablet.crypto.restoreKeyBackup();
    await expect.poll(() => tablet.read(roomId)).toEqual(said);
    await expect.poll(() => bob.statusOf(tablet)).toMatchObject({ signedByOwner: true });
    await converse();
  };
}

export async function media(scene: Scene): Promise<Check> {
  const user = await register(scene);
  const remote = await Account.register(scene.synapse);
  const [ours, theirs] = [randomBytes(300_000), randomBytes(30_000)];
  const upload = "/_matrix/media/v3/upload";
  const headers = { "content-type": "application/octet-stream" };
  const uploads = [
    await ok(user.post(upload, undefined, { raw: ours, headers })),
    await remote.call("POST", upload, new Blob([theirs])),
  ];
  const check = async () => {
    for (const [index, bytes] of [ours, theirs].entries()) {
      const file = uploads[index].content_uri.slice("mxc://".length);
      const download = await user.get(`/_matrix/client/v1/media/download/${file}`);
      expect(download.bytes.equals(bytes)).toBe(true);
    }
  };
  await check();
  return check;
}

export async function deviceQueue(scene: Scene): Promise<Check> {
  const [sender, recipient] = [await register(scene), await register(scene)];
  const send = (n: number) => {
    const messages = { [recipient.userId]: { [recipient.deviceId]: { n } } };
    return ok(sender.put(`/sendToDevice/org.example.note/${n}`, { messages }));
  };
  const receive = async (since?: string) => {
    const body = { extensions: { to_device: { enabled: true, since } } };
    return (await (await connect(recipient, {})).sync(body)).extensions.to_device;
  };
  const one_time_keys = { "signed_curve25519:AAAA": { key: "a".repeat(43), signatures: {} } };
  await ok(recipient.post("/keys/upload", { one_time_keys }));
  await send(1);
  const { next_batch: since } = await receive();
  await send(2);

  return async () => {
    const numbers = (await receive(since)).events.map(({ content }: Json) => content.n);
    // A token from before a restore acknowledges nothing.
    expect(numbers).toEqual(scene.isRestored ? [1, 2] : [2]);
    const { one_time_key_counts: counts } = await ok(recipient.post("/keys/upload", {}));
    expect(counts.signed_curve25519).toBe(scene.isRestored ? 0 : 1);
  };
}

export async function bridgeAndPusherQueues(scene: Scene): Promise<Check> {
  const { bridge, server } = scene;
  const [sender, reader] = [await register(scene), await register(scene)];
  const roomId = await sender.createRoom({ preset: "public_chat" });
  await reader.join(roomId);
  await (await bridge.newUser(server)).join(roomId);

  let isDown = true;
  const pushed: string[] = [];
  const gateway = await startService(({ body }) => {
    if (isDown) return 503;
    pushed.push(JSON.parse(body).notification.event_id);
    return { rejected: [] };
  });
  onTestFinished(gateway.stop);
  await ok(
    reader.post("/pushers/set", {
      kind: "http",
      app_id: "org.example.app",
      pushkey: "key",
      app_display_name: "App",
      device_display_name: "Phone",
      lang: "en",
      data: { url: `${gateway.url}/_matrix/push/v1/notify` },
    }),
  );
  bridge.answer = () => (isDown ? { status: 503 } : undefined);
  const queued = [await sender.send(roomId, "First"), await sender.send(roomId, "Second")];
  await expect.poll(() => gateway.received).not.toEqual([]);

  const delayed = await ok(
    sender.put(path`/rooms/${roomId}/delayed_event/m.room.message/later`, {
      delay_ms: 3_600_000,
      content: { msgtype: "m.text", body: "Delayed" },
    }),
  );

  return async () => {
    isDown = false;
    await expect.poll(() => pushed).toEqual(queued);
    await expect.poll(() => bodiesOf(bridge.eventsIn(roomId))).toEqual(["First", "Second"]);
    await ok(sender.post(path`/_matrix/client/v1/delayed_events/${delayed.delay_id}/send`, {}));
    await expect.poll(() => bodiesOf(bridge.eventsIn(roomId))).toContain("Delayed");
  };
}

/** Leaves the link to Synapse cut, so this comes last. */
export async function federationQueue(scene: Scene): Promise<Check> {
  const { myelin, synapse } = scene;
  const [ours, theirs] = [await Account.register(myelin), await Account.register(synapse)];
  const roomId = await theirs.createRoom({ preset: "public_chat" });
  await theirs.say(roomId, "Before the join");
  await ours.enter("join", roomId, synapse);
  await ours.untilEvent(roomId, await theirs.say(roomId, "After the join"));

  synapse.link.cut();
  const queued = await ours.say(roomId, "Queued");
  const messages = { [theirs.userId]: { "*": { queued: true } } };
  await ours.call("PUT", "/sendToDevice/org.example.note/1", { messages });

  return async () => {
    synapse.link.heal();
    await theirs.untilSync((sync) => sync.to_device?.events[0]?.content.queued);
    await theirs.untilEvent(roomId, queued);
    await ours.untilEvent(roomId, await theirs.say(roomId, "After the upgrade"));
    expect(bodiesOf(await ours.history(roomId))).toEqual([
      "Before the join",
      "After the join",
      "Queued",
      "After the upgrade",
    ]);
    expect(await ours.state(roomId)).toEqual(await theirs.state(roomId));
  };
}
