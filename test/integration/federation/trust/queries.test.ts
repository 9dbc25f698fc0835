import { beforeAll, beforeEach, describe, expect, test } from "vitest";
import {
  ok,
  path,
  type Peer,
  refuse,
  type Server,
  startPeer,
  type User,
} from "../../../support/index.ts";
import { probe, startProbe } from "./probe.ts";

let server: Server;
let alice: User;
let peer: Peer;

beforeAll(async () => {
  server = await startProbe();
  alice = await server.register("alice");
});
beforeEach(async () => void (peer = await startPeer()));

describe("profiles", () => {
  const PROFILE = "/v1/query/profile";
  const lookUp = (field = "") => alice.get(path`/profile/${peer.userId("b o/b'+é")}` + field);

  test("a server reads a local profile, or one field of it", async () => {
    const profile = { displayname: "Alice", "m.tz": "Europe/London" };
    for (const [name, value] of Object.entries(profile)) {
      await ok(alice.put(path`/profile/${alice.userId}/${name}`, { [name]: value }));
    }
    const ask = (query: object) =>
      peer.to(server).get(PROFILE, { user_id: alice.userId, ...query });
    expect(await ok(ask({}))).toEqual(profile);
    expect(await ok(ask({ field: "displayname" }))).toEqual({ displayname: "Alice" });
    expect(await ok(ask({ field: "constructor" }))).toEqual({});
    expect(await ask({ user_id: "alice" })).toBeRefused(400, "M_INVALID_PARAM");
    expect(await ask({ user_id: peer.userId("bob") })).toBeRefused(404, "M_NOT_FOUND");
    expect(peer.requestsTo(PROFILE)).toEqual([]);
  });

  test("a client reads a remote profile, by a signed request", async () => {
    const profile = { displayname: "Bob", avatar_url: "mxc://a.example/b", "org.example": [1] };
    peer.on("GET", PROFILE, () => profile);
    expect(await ok(lookUp())).toEqual(profile);
    expect(await ok(lookUp("/displayname"))).toEqual({ displayname: "Bob" });
    expect(await lookUp("/m.tz")).toBeRefused(404, "M_NOT_FOUND");
    const [first] = peer.requestsTo(PROFILE);
    expect(first?.origin).toBe(server.name);
    expect(first?.query.get("user_id")).toBe(peer.userId("b o/b'+é"));
  });

  test("unfit fields from another server are left out", async () => {
    peer.on("GET", PROFILE, () => ({
      displayname: {},
      avatar_url: "https://a.example/",
      "m.tz": null,
      "A b": 1,
    }));
    expect(await ok(lookUp())).toEqual({});
  });

  test.each([
    ["404", () => refuse(404, "M_NOT_FOUND"), 404, "M_NOT_FOUND"],
    ["403", () => refuse(403, "M_FORBIDDEN"), 403, "M_FORBIDDEN"],
    ["401", () => refuse(401, "M_UNKNOWN_TOKEN"), 502, "M_UNKNOWN"],
    ["code about accounts", () => refuse(403, "M_USER_DEACTIVATED"), 403, "M_FORBIDDEN"],
    ["500", () => refuse(500, "M_UNKNOWN"), 502, "M_UNKNOWN"],
    ["array", () => [], 502, "M_UNKNOWN"],
    ["huge reply", () => ({ a: "a".repeat(300_000) }), 502, "M_UNKNOWN"],
  ])("a remote %s is examined before a client hears of it", async (_, handler, status, errcode) => {
    peer.on("GET", PROFILE, handler);
    expect(await lookUp()).toBeRefused(status, errcode);
  });
});

describe("aliases", () => {
  test("a server resolves a local alias", async () => {
    const roomId = await alice.createRoom({ room_alias_name: "café" });
    const ask = (localpart: string) =>
      peer.to(server).get("/v1/query/directory", { room_alias: `#${localpart}:${server.name}` });
    expect(await ok(ask("café"))).toEqual({ room_id: roomId, servers: [server.name] });
    expect(await ask("tea")).toBeRefused(404, "M_NOT_FOUND");
  });

  test("a remote alias is fetched, and the reply checked", async () => {
    const fetchAlias = () => probe(server, "alias", { alias: `#a:${peer.name}` });
    expect((await fetchAlias()).error).toEqual({
      destination: peer.name,
      status: 404,
      errcode: "M_NOT_FOUND",
    });
    peer.on("GET", "/v1/query/directory", () => ({
      room_id: "!a:b",
      servers: ["b", "b", 1, "c/d"],
    }));
    expect(await fetchAlias()).toEqual({ roomId: "!a:b", servers: [peer.name, "b"] });
    peer.on("GET", "/v1/query/directory", () => ({ room_id: "room", servers: [] }));
    expect((await fetchAlias()).error.failure).toBe("malformed");
  });
});

test("a signed request keeps exact numbers and repeated parameters, and stays on its path", async () => {
  peer.on("PUT", "/v1/echo", ({ body }) => body);
  const request = { destination: peer.name, method: "PUT", path: "/_matrix/federation/v1/echo" };
  const body = { n: JSON.rawJSON("1.0") };
  const reply = await server.anonymous.post("/_probe/request", {
    ...request,
    query: { v: ["$a", "!"] },
    body,
  });
  expect(reply.bytes.toString()).toBe('{"n":1.0}');
  expect(peer.received).toMatchObject([
    { uri: `${request.path}?v=%24a&v=%21`, origin: server.name },
  ]);
  const astray = await probe(server, "request", { ...request, path: `${request.path}/..` });
  expect(astray.error.failure).toBe("refused");
});

describe("OpenID", () => {
  const requestToken = (user: User, userId = user.userId) =>
    user.post(path`/user/${userId}/openid/request_token`, {});
  const userInfo = (token?: string) =>
    server.anonymous.get("/_matrix/federation/v1/openid/userinfo", { access_token: token });

  test("a token names its user until it expires, and does nothing else", async () => {
    const { access_token: token, matrix_server_name } = await ok(requestToken(alice));
    expect(matrix_server_name).toBe(server.name);
    await ok(requestToken(alice));
    expect(await ok(userInfo(token))).toEqual({ sub: alice.userId });
    expect(await server.withToken(token).get("/account/whoami")).toBeRefused(
      401,
      "M_UNKNOWN_TOKEN",
    );
    await server.query("UPDATE openid_tokens SET expires_at = ?", Date.now());
    expect(await userInfo(token)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  });

  test("there is none for another user, and an access token is not one", async () => {
    expect(await requestToken(alice, `@bob:${server.name}`)).toBeRefused(403, "M_FORBIDDEN");
    expect(await userInfo(alice.accessToken)).toBeRefused(401, "M_UNKNOWN_TOKEN");
    expect(await userInfo()).toBeRefused(401, "M_MISSING_TOKEN");
  });
});
