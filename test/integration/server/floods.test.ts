// @module-tag slow
import { expect, test } from "vitest";
import { signRequest } from "../../../src/protocol/x-matrix.ts";
import { READING_HEADER } from "../../meter/records.ts";
import { ok, startPeer, useServer } from "../../support/index.ts";
import { Browser, isSignedIn, signIn } from "../oauth/browser.ts";

const server = useServer({
  federate: true,
  vars: { RATE_LIMITS: "on", ROOM_DIRECTORY: "public", TRUSTED_KEY_SERVERS: "" },
});

async function openPage(target: string, cookie: string) {
  const browser = new Browser(server);
  browser.cookie = cookie;
  const { status, headers } = await browser.request(target);
  return { status, meter: JSON.parse(headers.get(READING_HEADER) ?? "") };
}

/** Sends requests until one is rate limited, and checks that it made no call. */
async function flood(
  send: (sent: number) => Promise<{ status: number; meter: { calls: number } }>,
  usualStatus: number,
) {
  let [sent, reply] = [0, await send(0)];
  expect(reply.status).toBe(usualStatus);
  while (reply.status === usualStatus && sent < 2000) reply = await send(++sent);
  expect(reply.status).toBe(429);
  expect(reply.meter.calls).toBe(0);
}

test("a flood with no token at a route where one is optional is refused before D1", async () => {
  const alice = await server.register("alice");
  await flood(() => server.anonymous.get("/publicRooms"), 200);
  await ok(alice.get("/publicRooms"));
});

test("a flood of syncs is refused, and another user's is answered", async () => {
  const [carol, dave] = [await server.register("carol"), await server.register("dave")];
  // A malformed sync counts too, and is quick enough to outrun the rate on a slow machine.
  const send = async () => (await carol.get("/sync", { timeout: "soon" })).status;
  const statuses = new Set<number>();
  for (let round = 0; round < 40 && !statuses.has(429); round++)
    for (const status of await Promise.all(Array.from({ length: 50 }, send))) statuses.add(status);
  expect([...statuses]).toEqual([400, 429]);
  await dave.sync();
});

test("a request that is unsigned or wrongly signed makes no call, and the real server is answered", async () => {
  const [peer, bob] = [await startPeer(), await server.register("bob")];
  const uri = `/_matrix/federation/v1/query/profile?user_id=${encodeURIComponent(bob.userId)}`;
  const ask = (headers = {}) => peer.to(server).get(uri, undefined, { headers });
  await ok(ask());

  const request = { method: "GET", uri, origin: peer.name, destination: server.name };
  const forged = signRequest(request, peer.makeKey(peer.key.keyId));
  for (const authorization of [null, "X-Matrix nonsense", forged]) {
    const reply = await ask({ authorization });
    expect(reply).toBeRefused(401, "M_UNAUTHORIZED");
    expect(reply.meter.calls).toBe(0);
  }
  const withUnknownKey = signRequest(request, peer.makeKey());
  await flood(() => ask({ authorization: withUnknownKey }), 401);
  await ok(ask());

  const askNotary = (headers = {}) =>
    peer.to(server).get(`/_matrix/key/v2/query/${server.name}`, undefined, { headers });
  await flood(() => askNotary({ authorization: forged }), 200);
  await ok(askNotary());
}, 60_000);

test("a flood of wrong cookies is refused before D1, and a signed-in browser is still answered", async () => {
  const browser = await signIn(server, await server.register("carol"));
  const [name] = browser.cookie.split("=");
  expect(await openPage("/account", "")).toMatchObject({ status: 303, meter: { calls: 0 } });

  let [repeats, reply] = [0, await openPage("/account", `${name}=old`)];
  while (reply.meter.calls > 0 && repeats++ < 2000)
    reply = await openPage("/account", `${name}=old`);
  expect(reply).toMatchObject({ status: 303, meter: { calls: 0 } });
  expect((await openPage("/account/sign-in", `${name}=old`)).status).toBe(200);

  await flood((sent) => openPage("/account", `${name}=guess${sent}`), 303);
  expect(await isSignedIn(browser)).toBe(true);
}, 60_000);
