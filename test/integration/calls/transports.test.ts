import { createHash, createHmac, randomUUID } from "node:crypto";
import { jwtVerify } from "jose";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { ok, path, refuse, startPeer, type User, useServer } from "../../support/index.ts";
import { type ServiceRequest, startService } from "../../support/mock-service.ts";
import { partialScene } from "../federation/partial-state/scene.ts";

const TRANSPORTS = "/_matrix/client/unstable/org.matrix.msc4143/rtc/transports";
const SECRET = "a-livekit-secret-of-at-least-32-bytes";

const RTC = "/_matrix/client/unstable/io.element.msc4195/rtc/livekit";
const FEDERATED_TOKEN = "/_matrix/federation/unstable/io.element.msc4195/rtc/livekit/get_token";
const MEMBER = "org.matrix.msc3401.call.member";

/** The identities that are connected to LiveKit. */
const connected = new Set<string>();

/** The replies of LiveKit 1.13.5, less the fields that Myelin does not read. */
function answerAsLiveKit({ path: method, body }: ServiceRequest): object {
  if (!method.endsWith("/GetParticipant")) return {};
  const { identity } = JSON.parse(body);
  if (connected.has(identity)) return { identity, state: "ACTIVE" };
  return Response.json({ code: "not_found" }, { status: 404 });
}

let answer: object | number | undefined;
const service = await startService((request) => answer ?? answerAsLiveKit(request));
const url = `${service.url.replace("http", "ws")}/sfu`;
beforeEach(() => {
  answer = undefined;
  connected.clear();
  service.received.length = 0;
});
afterAll(service.stop);

const server = useServer({
  federate: true,
  vars: {
    TURN_URIS: "turn:turn.example.org:3478?transport=udp, turns:turn.example.org:443",
    TURN_SHARED_SECRET: "relay secret",
    LIVEKIT_URL: `${url}/`,
    LIVEKIT_KEY: "key",
    LIVEKIT_SECRET: SECRET,
  },
});

let alice: User, bob: User, roomId: string;
beforeAll(async () => {
  [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  roomId = await alice.createRoom({ preset: "public_chat" });
});

const openIdOf = (user: User) => ok(user.post(path`/user/${user.userId}/openid/request_token`, {}));

const hash = (...parts: string[]) =>
  createHash("sha256").update(JSON.stringify(parts)).digest("base64").replace("=", "");

const claimsOf = async (jwt: string) =>
  (await jwtVerify(jwt, Buffer.from(SECRET), { issuer: "key", requiredClaims: ["exp"] })).payload;

const askOld = (openid_token: object, more = {}) =>
  server.anonymous.post(`${server.url}/livekit/jwt/sfu/get`, {
    room: roomId,
    device_id: "PHONE",
    openid_token,
    ...more,
  });

const askNew = (openid_token: object, claimed_user_id: string, more = {}) =>
  server.anonymous.post(`${server.url}/livekit/jwt/get_token`, {
    room_id: roomId,
    slot_id: "m.call#ROOM",
    member: { id: "m1", claimed_user_id, claimed_device_id: "PHONE" },
    openid_token,
    ...more,
  });

const call = () => ({ url, room_id: roomId, slot_id: "m.call#ROOM", member_id: "m1" });

const askHomeserver = (user: User, more = {}) =>
  user.post(`${RTC}/get_token`, { ...call(), ...more });

/** How Element Call finds out whether it can delegate. */
const probe = () => server.anonymous.post(`${RTC}/delegate_delayed_leave`);

test("TURN credentials are what a server with the shared secret will accept", async () => {
  const { username, password, uris, ttl } = await ok(alice.get("/voip/turnServer"));

  const [, expiry, userId] = /^(\d+):(.*)$/.exec(username) ?? [];
  expect(userId).toBe(alice.userId);
  expect(Math.abs(Number(expiry) - ttl - Date.now() / 1000)).toBeLessThan(60);
  expect(password).toBe(createHmac("sha1", "relay secret").update(username).digest("base64"));
  expect(uris).toEqual(["turn:turn.example.org:3478?transport=udp", "turns:turn.example.org:443"]);
});

test("clients find the token service at the endpoint and in the well-known", async () => {
  const livekit_service_url = `${server.url}/livekit/jwt`;
  const transports = [{ type: "livekit", url, livekit_service_url }];
  const { unstable_features } = await ok(server.anonymous.get("/_matrix/client/versions"));

  expect(unstable_features["org.matrix.msc4143"]).toBe(true);
  expect(await ok(alice.get(TRANSPORTS))).toEqual({ rtc_transports: transports });
  expect(await ok(server.anonymous.get("/.well-known/matrix/client"))).toMatchObject({
    "org.matrix.msc4143.rtc_foci": transports,
  });
});

describe("LiveKit tokens", () => {
  test("both forms of the request lead to one room, which is made for a local user", async () => {
    const openId = await openIdOf(alice);
    const [older, newer] = [await ok(askOld(openId)), await ok(askNew(openId, alice.userId))];

    const room = hash(roomId, "m.call#ROOM");
    const video = {
      room,
      roomJoin: true,
      canPublish: true,
      canSubscribe: true,
      canUpdateOwnMetadata: true,
    };
    expect(older.url).toBe(url);
    expect(await claimsOf(older.jwt)).toMatchObject({ sub: `${alice.userId}:PHONE`, video });
    expect((await claimsOf(newer.jwt)).sub).toBe(hash(alice.userId, "PHONE", "m1"));
    expect((await claimsOf(newer.jwt)).video).toEqual(video);

    const [creation] = service.received;
    expect(creation?.path).toBe("/sfu/twirp/livekit.RoomService/CreateRoom");
    expect(JSON.parse(creation!.body)).toEqual({ name: room });
    const grant = await claimsOf(creation!.headers.authorization!.replace("Bearer ", ""));
    expect(grant.video).toEqual({ roomCreate: true });
  });

  test("none is issued unless the token verifies, for a member in good standing", async () => {
    const openId = await openIdOf(alice);

    for (const access_token of ["made-up", alice.accessToken]) {
      expect(await askOld({ ...openId, access_token })).toBeRefused(401, "M_UNAUTHORIZED");
    }
    expect(await askNew(openId, bob.userId)).toBeRefused(401, "M_UNAUTHORIZED");
    expect(await askOld(await openIdOf(bob))).toBeRefused(403, "M_FORBIDDEN");
    expect(await askOld(openId, { room: "!unknown:localhost" })).toBeRefused(403, "M_FORBIDDEN");
    expect(await askOld({ ...openId, matrix_server_name: "a/b" })).toBeRefused(400, "M_BAD_JSON");
    for (const flag of ["locked", "suspended"]) {
      await server.query(`UPDATE users SET ${flag} = 1 WHERE user_id = ?`, alice.userId);
      expect(await askOld(openId)).toBeRefused(403, "M_FORBIDDEN");
      await server.query(`UPDATE users SET ${flag} = 0`);
    }
    await server.query("UPDATE openid_tokens SET expires_at = 0");
    expect(await askOld(openId)).toBeRefused(401, "M_UNAUTHORIZED");
    expect(service.received).toEqual([]);
  });

  test("another server vouches for its own users, who start no call here", async () => {
    const peer = await startPeer();
    const carol = peer.userId("carol");
    await peer.join(server, roomId, carol);
    const subjects = new Map([
      ["carol", carol],
      ["outsider", peer.userId("dave")],
      ["not ours", alice.userId],
    ]);
    peer.on("GET", "/v1/openid/userinfo", ({ query }) => {
      const sub = subjects.get(query.get("access_token") ?? "");
      return sub ? { sub } : refuse(401, "M_UNKNOWN_TOKEN");
    });
    const ask = (access_token: string) => askOld({ access_token, matrix_server_name: peer.name });

    expect((await claimsOf((await ok(ask("carol"))).jwt)).sub).toBe(`${carol}:PHONE`);
    expect(await ask("outsider")).toBeRefused(403, "M_FORBIDDEN");
    expect(await ask("not ours")).toBeRefused(401, "M_UNAUTHORIZED");
    expect(await ask("made-up")).toBeRefused(401, "M_UNAUTHORIZED");
    await peer.stop();
    expect(await ask("carol")).toBeRefused(401, "M_UNAUTHORIZED");
    expect(service.received).toEqual([]);
  });

  test("LiveKit's refusal of our key is not passed off as the user's fault", async () => {
    answer = 401;
    expect(await askOld(await openIdOf(alice))).toBeRefused(502, "M_UNKNOWN");
  });
});

describe("tokens from the homeserver", () => {
  test("a member gets one for this server's LiveKit, in the same call as older clients", async () => {
    const older = await claimsOf((await ok(askOld(await openIdOf(alice)))).jwt);
    const claims = async (more: object) => claimsOf((await ok(askHomeserver(alice, more))).jwt);

    for (const more of [{}, { slot_id: "m.call#room", server_name: server.name }]) {
      const { sub, video } = await claims(more);
      expect([sub, video]).toEqual([hash(alice.userId, "m1"), older.video]);
    }
    const draft = { member_id: undefined, member: { id: "m1", claimed_device_id: "PHONE" } };
    expect((await claims(draft)).sub).toBe(hash(alice.userId, "PHONE", "m1"));
    expect(service.received).toHaveLength(4);

    expect(await askHomeserver(bob)).toBeRefused(403, "M_FORBIDDEN");
    for (const more of [{ url: "wss://other.invalid" }, { member_id: undefined }]) {
      expect(await askHomeserver(alice, more)).toBeRefused(400, "M_INVALID_PARAM");
    }
    expect(service.received).toHaveLength(4);
  });

  test("a member whom a partial state omits gets one when it is whole", async () => {
    const { peer, roomId: room_id, derek, complete } = await partialScene(server);
    const ask = (user_id: string) =>
      peer.to(server).post(FEDERATED_TOKEN, { ...call(), room_id, user_id });
    const [member, stranger] = [ask(derek), ask(peer.userId("stranger"))];
    expect(await askHomeserver(bob, { room_id })).toBeRefused(403, "M_FORBIDDEN");
    await complete();
    expect(await ok(member)).toHaveProperty("jwt");
    expect(await stranger).toBeRefused(403, "M_FORBIDDEN");
  });

  test("servers that share a room get them from each other, only to subscribe", async () => {
    const peer = await startPeer();
    const carol = peer.userId("carol");
    const theirs = { server_name: peer.name, url: "wss://theirs.invalid" };
    const ask = (user_id: string, more = {}) =>
      peer.to(server).post(FEDERATED_TOKEN, { ...call(), user_id, ...more });
    let reply: object = { jwt: "theirs", more: "dropped" };
    peer.on("POST", FEDERATED_TOKEN, () => reply);
    expect(await askHomeserver(alice, theirs)).toBeRefused(403, "M_FORBIDDEN");
    expect(await ask(carol)).toBeRefused(403, "M_FORBIDDEN");
    await peer.join(server, roomId, carol);

    expect(await askHomeserver(bob, theirs)).toBeRefused(403, "M_FORBIDDEN");
    expect(await ok(askHomeserver(alice, theirs))).toEqual({ jwt: "theirs" });
    expect(peer.requestsTo(FEDERATED_TOKEN).map(({ body }) => body)).toEqual([
      { ...call(), url: theirs.url, user_id: alice.userId },
    ]);
    reply = refuse(400, "M_INVALID_PARAM");
    expect(await askHomeserver(alice, theirs)).toBeRefused(400, "M_INVALID_PARAM");
    for (reply of [{}, refuse(404, "M_NOT_FOUND")]) {
      expect(await askHomeserver(alice, theirs)).toBeRefused(502, "M_UNKNOWN");
    }

    expect(await claimsOf((await ok(ask(carol))).jwt)).toMatchObject({
      sub: hash(carol, "m1"),
      video: { room: hash(roomId, "m.call#ROOM"), canPublish: false, canSubscribe: true },
    });
    for (const other of [alice.userId, peer.userId("dave")]) {
      expect(await ask(other)).toBeRefused(403, "M_FORBIDDEN");
    }
    expect(await ask(carol, { url: theirs.url })).toBeRefused(400, "M_INVALID_PARAM");
    expect(service.received).toEqual([]);
  });
});

describe("a delegated leave event", () => {
  const HOUR = 3_600_000;
  const delays = () => server.object("DelayObject", alice.userId);
  const isInCall = async () =>
    "application" in (await ok(alice.get(path`/rooms/${roomId}/state/${MEMBER}/`)));
  const delegate = (user: User, delay_id: string, more = {}) =>
    user.post(`${RTC}/delegate_delayed_leave`, { ...call(), delay_id, ...more });

  async function scheduleLeave(delay_ms = HOUR): Promise<string> {
    const target = path`/rooms/${roomId}/delayed_event/${MEMBER}/${randomUUID()}`;
    return (await ok(alice.put(target, { delay_ms, state_key: "", content: {} }))).delay_id;
  }

  async function passTime(ms: number) {
    await server.query("UPDATE delayed_events SET since = since - ?", ms);
    await server.query("UPDATE delegated_leaves SET expected_by = expected_by - ?", ms);
    expect(await delays().runAlarm()).toBe(true);
  }

  beforeEach(async () => {
    await server.query("DELETE FROM delayed_events");
    await alice.setState(roomId, MEMBER, { application: "m.call" });
  });

  test("waits while LiveKit has the caller, through a reconnection, and is sent once they vanish", async () => {
    const identity = hash(alice.userId, "m1");
    expect(await probe()).toBeRefused(401, "M_MISSING_TOKEN");
    await ok(delegate(alice, await scheduleLeave()));
    expect(await delays().alarmTime()).toBeLessThanOrEqual(Date.now() + 20_000);
    await passTime(20_000);
    const [asked] = service.received;
    const room = hash(roomId, "m.call#ROOM");
    expect(JSON.parse(asked!.body)).toEqual({ room, identity });
    const grant = await claimsOf(asked!.headers.authorization!.replace("Bearer ", ""));
    expect(grant.video).toEqual({ room, roomAdmin: true });

    connected.add(identity);
    await passTime(2 * HOUR);
    const { log } = await server.meter.measure(() => delays().runAlarm());
    expect(log.filter(({ kind }) => kind === "d1").map((each) => each.rowsWritten)).toEqual([0, 0]);
    await delays().evict();
    connected.clear();
    await passTime(20_000);
    connected.add(identity);
    await passTime(10_000);
    connected.clear();
    await passTime(20_000);
    expect(await isInCall()).toBe(true);
    expect(await delays().status()).toMatchObject({ pending: 0, alarmRunning: false });

    await passTime(10_000);
    expect(await isInCall()).toBe(false);
    expect(await delays().alarmTime()).toBeNull();
  });

  test("comes with a request to the token service, and is sent if the caller never connects", async () => {
    const openId = await openIdOf(alice);
    await ok(askOld(openId, { delay_id: "unknown" }));
    await ok(askOld(openId, { delay_id: await scheduleLeave() }));
    await ok(askNew(openId, alice.userId, { delay_id: await scheduleLeave() }));
    connected.add(`${alice.userId}:PHONE`).add(hash(alice.userId, "PHONE", "m1"));
    await passTime(2 * HOUR);
    expect(await isInCall()).toBe(true);

    await ok(askOld(openId, { device_id: "LAPTOP", delay_id: await scheduleLeave() }));
    await passTime(60_000);
    expect(await isInCall()).toBe(false);
  });

  test("is left to its delay while LiveKit does not say", async () => {
    await ok(delegate(alice, await scheduleLeave()));
    for (answer of [404, 401, 503]) await passTime(HOUR / 4);
    expect(await isInCall()).toBe(true);

    await passTime(HOUR / 4);
    expect(await isInCall()).toBe(false);
  });

  test("must be the caller's own, and replaces their earlier one", async () => {
    const [first, second] = [await scheduleLeave(), await scheduleLeave(60_000)];
    const refused = [
      delegate(bob, first),
      delegate(alice, "unknown"),
      delegate(alice, await scheduleLeave(59_999)),
      delegate(alice, first, { room_id: await alice.createRoom() }),
      delegate(alice, first, { url: "wss://other.invalid" }),
    ];
    for (const reply of refused) expect(await reply).toBeRefused(400, "M_INVALID_PARAM");

    await ok(delegate(alice, first));
    await ok(delegate(alice, second));
    const watched = "SELECT delay_id FROM delegated_leaves JOIN delayed_events USING (delay_key)";
    expect(await server.query(watched)).toEqual([{ delay_id: second }]);

    for (const member_id of "abcde")
      await ok(delegate(alice, await scheduleLeave(), { member_id }));
    await passTime(0);
    expect(service.received).toHaveLength(5);
    await server.query("DELETE FROM delayed_events");
  });
});

test("Cloudflare's TURN service gives relays that browsers can use", async () => {
  await server.restart({ vars: { TURN_CLOUDFLARE_KEY_ID: "k1", TURN_CLOUDFLARE_API_TOKEN: "t1" } });
  await server.standIn("rtc.live.cloudflare.com", service);
  const uris = ["turn:relay.example:3478?transport=udp", "turns:relay.example:5349?transport=tcp"];
  const urls = [...uris, "turn:relay.example:53?transport=udp"];
  answer = {
    iceServers: [{ urls: ["stun:relay.example:3478"] }, { urls, username: "u", credential: "c" }],
  };

  const credentials = await ok(alice.get("/voip/turnServer"));
  expect(credentials).toEqual({ username: "u", password: "c", uris, ttl: 86_400 });
  expect(service.received).toMatchObject([
    {
      path: "/v1/turn/keys/k1/credentials/generate-ice-servers",
      headers: { authorization: "Bearer t1" },
      body: '{"ttl":86400}',
    },
  ]);
  for (answer of [401, { iceServers: [] }]) {
    expect(await alice.get("/voip/turnServer")).toBeRefused(502, "M_UNKNOWN");
  }
});

test("without their secrets, neither TURN nor the token service is on", async () => {
  const external = "https://calls.example.org/jwt";
  await server.restart({
    vars: {
      TURN_CLOUDFLARE_API_TOKEN: "",
      TURN_SHARED_SECRET: "",
      LIVEKIT_SECRET: "",
      LIVEKIT_SERVICE_URL: external,
    },
  });

  expect(await alice.get("/voip/turnServer")).toBeRefused(404, "M_NOT_FOUND");
  expect(await askOld(await openIdOf(alice))).toBeRefused(404, "M_NOT_FOUND");
  expect(await askHomeserver(alice)).toBeRefused(400, "M_INVALID_PARAM");
  expect(await probe()).toBeRefused(404, "M_UNRECOGNIZED");
  expect(await ok(alice.get(TRANSPORTS))).toEqual({
    rtc_transports: [{ type: "livekit", livekit_service_url: external }],
  });
});
