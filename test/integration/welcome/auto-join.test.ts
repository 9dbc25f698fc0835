import { randomUUID } from "node:crypto";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { ok, path, startPeer, useServer } from "../../support/index.ts";
import { registerAs, registerWithSecret, SECRET, TOKENS } from "../accounts/requests.ts";
import { MockBridge } from "../appservices/bridge.ts";
import { ADMIN, registerAdmin, setBlock, storeSetting } from "../moderation/admin.ts";
import { Browser, type Page, signIn, textOf } from "../oauth/browser.ts";
import { startProvider } from "../sso/provider.ts";

const provider = await startProvider();
afterAll(provider.stop);
const bridge = await MockBridge.start("chat");

const server = useServer({
  federate: true,
  vars: {
    REGISTRATION: undefined,
    GUEST_ACCESS: "true",
    REGISTRATION_SHARED_SECRET: SECRET,
    OIDC_PROVIDERS: JSON.stringify([
      { id: "work", name: "Work", issuer: `${provider.url}/work`, client_id: "myelin" },
    ]),
  },
});

const PAGE = "/admin/auto-join";
const INVITATIONS = "/_myelin/admin/v1/invitations";
const PASSWORDS = { password: "correct horse battery", confirmation: "correct horse battery" };

let admin, browser: Browser;
beforeAll(async () => {
  await ok(server.anonymous.get("/login"));
  await storeSetting(server, "REGISTRATION", "open");
  admin = await registerAdmin(server);
  browser = await signIn(server, admin);
});

afterEach(async () => {
  await choose();
  await server.query("DELETE FROM auto_joins");
});

const newName = () => `n${randomUUID().slice(0, 8)}`;
const idOf = (name: string) => `@${name}:${server.name}`;
const jobFor = (alias: string) => JSON.stringify({ alias, kind: "auto-join" });
const choose = (...aliases: string[]) => storeSetting(server, "AUTO_JOIN_ROOMS", aliases.join());

async function newRoom(options: object = { preset: "public_chat" }, owner = admin) {
  const name = newName();
  const id = await owner.createRoom({ room_alias_name: name, ...options });
  return { id, alias: `#${name}:${server.name}` };
}

const inOrder = (...roomIds: string[]) => roomIds.toSorted();

/** A user's rooms, once every join has been made or given up. */
async function roomsOf(userId: string): Promise<string[]> {
  await expect.poll(() => server.query("SELECT * FROM auto_joins WHERE NOT given_up")).toEqual([]);
  const { joined_rooms } = await ok(admin.get(ADMIN + path`/v1/users/${userId}/joined_rooms`));
  return inOrder(...joined_rooms);
}

const status = async () => textOf(await browser.open(PAGE));
const repair = async (alias: string, choice: string) =>
  textOf(await browser.submit(await browser.open(PAGE), { alias, repair: choice }));

async function signUp(link: string, username = newName()) {
  const visitor = new Browser(server);
  const page = await visitor.submit(await visitor.open(link), { username, ...PASSWORDS });
  expect(page.title).toBe("Your account is ready");
  return idOf(username);
}

async function signUpBySso(query = "", username = newName()) {
  const visitor = new Browser(server);
  const { location } = await visitor.request(`/sign-on/start/work${query}`);
  const form = await visitor.open(provider.approve(location, { claims: { sub: username } }));
  expect((await visitor.submit(form, { username })).title).toBe("Your account is ready");
  return idOf(username);
}

const newGuest = () => ok(server.anonymous.post("/register", {}, { query: { kind: "guest" } }));

async function putUser(body: object) {
  const userId = idOf(newName());
  await admin.put(ADMIN + path`/v2/users/${userId}`, body);
  return userId;
}

describe("AUTO_JOIN_ROOMS", () => {
  test.for<[string, () => Promise<string>]>([
    ["/register", async () => (await ok(registerAs(server, {}))).user_id],
    ["the sign-up page", () => signUp("/account/sign-up")],
    ["single sign-on", () => signUpBySso()],
    ["the admin API", () => putUser({})],
    [
      "the shared secret",
      async (username = newName()) => {
        await registerWithSecret(server, { username });
        return idOf(username);
      },
    ],
    [
      "the console",
      async (username = newName()) => {
        await browser.submit(await browser.open("/admin/users/new"), { username, ...PASSWORDS });
        return idOf(username);
      },
    ],
    [
      "a guest's account",
      async () => {
        const { access_token: guest_access_token } = await newGuest();
        return (await ok(registerAs(server, { guest_access_token }))).user_id;
      },
    ],
  ])("takes in a member who comes through %s", async ([, arrive]) => {
    const room = await newRoom();
    await choose(room.alias);
    expect(await roomsOf(await arrive())).toEqual([room.id]);
  });

  test("leaves out guests, bridges' users and accounts that are made deactivated", async () => {
    const state = [{ type: "m.room.guest_access", content: { guest_access: "can_join" } }];
    const room = await newRoom({ preset: "public_chat", initial_state: state });
    await browser.submit(await browser.open("/admin/bridges"), { registration: bridge.file() });
    await choose(room.alias);
    await Promise.all([newGuest(), bridge.newUser(server), putUser({ deactivated: true })]);
    const member = await server.register("member");
    await roomsOf(member.userId);
    const { chunk } = await ok(admin.get(path`/rooms/${room.id}/members`));
    expect(chunk.map((event) => event.state_key).toSorted()).toEqual([admin.userId, member.userId]);
  });

  test("has a private room's most powerful member invite, if the room publishes the alias", async () => {
    const [owner, other] = [await server.register("owner"), await server.register("other")];
    const space = await newRoom();
    const allow = [{ type: "m.room_membership", room_id: space.id }];
    const rule = { type: "m.room.join_rules", content: { join_rule: "restricted", allow } };
    const restricted = await newRoom({ initial_state: [rule] }, owner);
    const room = await newRoom({ invite: [other.userId] }, owner);
    await other.join(room.id);
    await choose(restricted.alias, room.alias, space.alias);
    const member = await server.register("member");
    expect(await roomsOf(member.userId)).toEqual(inOrder(space.id, restricted.id, room.id));
    const [join] = (await owner.messages(room.id)).chunk;
    expect(join.unsigned).toMatchObject({ prev_sender: owner.userId });

    const unpublished = `#${newName()}:${server.name}`;
    await ok(other.put(path`/directory/room/${unpublished}`, { room_id: room.id }));
    await choose(unpublished);
    expect(await roomsOf((await server.register("late")).userId)).toEqual([]);
    expect(await status()).toMatch(/Not working.*does not publish.*1 member/);
  });

  test("shows a missing room, whose creation lets in those who were left out", async () => {
    const [room, missing] = [await newRoom(), `#${newName()}:${server.name}`];
    const form = await browser.open("/admin/setting?name=AUTO_JOIN_ROOMS");
    const saved = await browser.submit(form, { value: `${missing}, ${room.alias}` });
    expect(textOf(saved)).toMatch(/has been saved.*No room has the alias.*Create the room.*Ready/);
    const member = await server.register("member");
    expect(await roomsOf(member.userId)).toEqual([room.id]);
    expect(await status()).toContain("1 member");

    await repair(missing, "create");
    const { room_id: made } = await ok(admin.get(path`/directory/room/${missing}`));
    expect(await roomsOf(member.userId)).toEqual(inOrder(room.id, made));
    const rules = await ok(member.get(path`/rooms/${made}/state/m.room.join_rules`));
    expect(rules).toEqual({ join_rule: "invite" });
    expect(await status()).not.toContain("1 member");
  });

  test("does not bring back, on a retry, somebody who has since left the room", async () => {
    const room = await newRoom();
    await choose(room.alias);
    await setBlock(admin, room.id);
    const [stays, goes] = [await server.register("stays"), await server.register("goes")];
    expect(await roomsOf(stays.userId)).toEqual([]);
    expect(await status()).toMatch(/has been blocked.*2 members/);
    await setBlock(admin, room.id, false);
    await goes.leave(await goes.join(room.id));
    await repair(room.alias, "retry");
    expect([await roomsOf(stays.userId), await roomsOf(goes.userId)]).toEqual([[room.id], []]);
  });

  test("tries a server that is down for a day, and no other room waits for it", async () => {
    const [peer, local] = [await startPeer(), await newRoom()];
    const [remote, alias] = [peer.createRoom(), `#hall:${peer.name}`];
    peer.aliases.set(alias, remote.id);
    const mend = peer.on("GET", "/v1/query/directory", () => new Response("", { status: 503 }));
    await choose(alias, local.alias);
    const member = await server.register("member");
    await member.syncUntil((sync) => sync.rooms?.join?.[local.id]);
    await expect.poll(status).toMatch(/status 503.*1 member/);

    await server.query("UPDATE auto_joins SET due_since = due_since - 86400000");
    await server.object("JobObject", jobFor(alias)).runAlarm();
    expect(await roomsOf(member.userId)).toEqual([local.id]);
    mend();
    await repair(alias, "retry");
    expect(await roomsOf(member.userId)).toEqual(inOrder(local.id, remote.id));
  });

  test("says that another server refused, until an admin lets it go", async () => {
    const peer = await startPeer();
    const alias = `#closed:${peer.name}`;
    peer.aliases.set(alias, peer.createRoom().id);
    const refusal = { errcode: "M_FORBIDDEN", error: "<b>Members only</b>" };
    peer.on("GET", "/v1/make_join/:room/:user", () => Response.json(refusal, { status: 403 }));
    await choose(alias);
    expect(await roomsOf((await server.register("member")).userId)).toEqual([]);
    expect(await status()).toMatch(/Not joined yet.*1 member.*&lt;b&gt;Members only/);
    expect(await repair(alias, "forget")).not.toContain("1 member");
  });

  test("does not fail a registration whose job cannot start, and the next one makes up for it", async () => {
    const room = await newRoom();
    await choose(room.alias);
    const fault = await server.meter.fault({
      binding: "JOBS",
      target: jobFor(room.alias),
      effect: "fail-before",
      times: "always",
    });
    const first = await server.register("first");
    await fault.untilHit();
    await server.query("UPDATE auto_joins SET due_since = due_since - 660000");
    expect(await status()).toContain("1 member");
    await fault.release();
    await server.register("second");
    expect(await roomsOf(first.userId)).toEqual([room.id]);
  });
});

describe("invitations", () => {
  const create = async (fields: Record<string, string>) =>
    browser.submit(await browser.open("/admin/invitations"), { uses: "1", ...fields });
  const linksOn = (page: Page) =>
    textOf(page).match(/\/account\/sign-up\?token=[A-Za-z\d]{16}/g) ?? [];

  test("are made in bulk, and each leads into its rooms as often as it may be used", async () => {
    const [common, extra] = [await newRoom(), await newRoom({})];
    await choose(common.alias);
    const links = linksOn(await create({ links: "100", rooms: `${extra.alias}, ${common.alias}` }));
    expect(new Set(links).size).toBe(100);
    const [first, second] = links.map((link) => link.slice(link.indexOf("?")));
    const both = inOrder(common.id, extra.id);
    expect(await roomsOf(await signUp(`/account/sign-up${first}`))).toEqual(both);
    expect(await roomsOf(await signUpBySso(second))).toEqual(both);
    // Registration is open, so a link that is used up still makes an account.
    expect(await roomsOf(await signUp(`/account/sign-up${first}`))).toEqual([common.id]);
  });

  test("from the admin API lead into their rooms when typed into an app", async () => {
    const room = await newRoom({});
    const { invitations } = await ok(admin.post(INVITATIONS, { count: 2, rooms: [room.alias] }));
    const [, { token, url }] = invitations;
    expect(url).toBe(`${server.url}/account/sign-up?token=${token}`);
    const stored = await ok(admin.get(`${TOKENS}/${token}`));
    expect(stored).toMatchObject({ uses_allowed: 1, rooms: [room.alias] });

    await storeSetting(server, "REGISTRATION", "token");
    const reply = await registerAs(server, { auth: { type: "m.login.registration_token", token } });
    await storeSetting(server, "REGISTRATION", "open");
    expect(await roomsOf(reply.body.user_id)).toEqual([room.id]);
  });

  test("are refused if there are too many, or if nobody could get into a room", async () => {
    const count = () => server.query("SELECT count(*) FROM registration_tokens");
    const before = await count();
    const [missing, empty] = [`#nowhere:${server.name}`, await newRoom()];
    await admin.leave(empty.id);
    const many = Array.from({ length: 21 }, (_, index) => `#${index}:${server.name}`);
    for (const [rooms, reason] of [
      [missing, "No room has the alias"],
      [empty.alias, "Everybody has left"],
      ["welcome", "is not valid"],
      [many.join(), "at most 20 rooms"],
    ]) {
      expect(textOf(await create({ rooms }))).toContain(reason);
    }
    expect((await create({ links: "101" })).status).toBe(400);
    expect(await admin.post(INVITATIONS, { rooms: [missing] })).toBeRefused(400, "M_INVALID_PARAM");
    for (const body of [{ count: 101 }, { count: 0 }, { rooms: many }])
      expect(await admin.post(INVITATIONS, body)).toBeRefused(400, "M_BAD_JSON");
    expect(await count()).toEqual(before);
  });
});
