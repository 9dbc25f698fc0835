import { describe, expect, test } from "vitest";
import { generateSeed, signingKeyFromSeed } from "../../../../src/protocol/signing.ts";
import { ok, refuse, slow, startPeer, useServer } from "../../../support/index.ts";
import { launchedWith, MockBridge } from "../../appservices/bridge.ts";
import { meet } from "../edus/meeting.ts";

const bridge = await MockBridge.start("br");
const server = useServer({ federate: true, vars: launchedWith(bridge.file()) });

const SEND = "/v1/send/:txnId";
const NOTIFY = "/_matrix/push/v1/notify";

const tooMany = (retryAfter: string) =>
  new Response("Slow down", { status: 429, headers: { "Retry-After": retryAfter } });

/** How many minutes it is until an outbox's next attempt, once it has made those that are due. */
async function minutesLeft(name: string) {
  await server.meter.settle();
  const dueAt = await server.object("OutboxObject", name).alarmTime();
  return Math.round((dueAt! - Date.now()) / 60_000);
}

describe("a peer", () => {
  /** An isolate passes on one sign of life a minute, so each needs a new one. */
  async function hearFrom({ send }: { send: () => Promise<unknown> }) {
    await server.restart();
    await send();
  }

  test("that reaches us and cannot be reached earns a longer wait each time", slow, async () => {
    const meeting = await meet(server);
    const { alice, peer, roomId } = meeting;
    const outbox = server.object("OutboxObject", peer.name);
    peer.on("PUT", SEND, () => refuse(503, "M_UNKNOWN"));
    await alice.send(roomId, "Hello");
    async function failUntilWaiting(minutes: number) {
      while ((await minutesLeft(peer.name)) < minutes) await outbox.runAlarm();
    }
    await failUntilWaiting(2);
    await hearFrom(meeting);
    await expect.poll(() => minutesLeft(peer.name)).toBe(0);

    await failUntilWaiting(4);
    await hearFrom(meeting);
    await expect.poll(() => minutesLeft(peer.name)).toBe(1);
    await outbox.runAlarm();
    expect(await minutesLeft(peer.name)).toBeGreaterThanOrEqual(4);
    await hearFrom(meeting);
    await expect.poll(() => minutesLeft(peer.name)).toBe(2);
  });

  test.for([
    ["seconds", () => tooMany("600"), 10],
    ["a date", () => tooMany(new Date(Date.now() + 1_200_000).toUTCString()), 20],
    ["retry_after_ms", () => refuse(429, "M_LIMIT_EXCEEDED", { retry_after_ms: 300_000 }), 5],
    ["years", () => tooMany("999999999"), 60],
    ["nonsense", () => tooMany("soon"), 0],
  ] as const)("that asks for a wait in %s gets it, up to an hour", async ([, answer, minutes]) => {
    const { alice, peer, roomId } = await meet(server);
    peer.on("PUT", SEND, answer);
    await alice.send(roomId, "Hello");
    await expect.poll(() => peer.requestsTo(SEND)).not.toHaveLength(0);
    expect(await minutesLeft(peer.name)).toBe(minutes);
  });
});

test("a gateway's Retry-After is honoured and doubles, until its pusher is changed", async () => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  const [gateway, another] = [await startPeer(), await startPeer()];
  gateway.on("POST", NOTIFY, () => tooMany("3600"));
  another.on("POST", NOTIFY, () => ({ rejected: [] }));
  const names = { app_display_name: "App", device_display_name: "Phone", lang: "en" };
  const pusher = { kind: "http", app_id: "app", pushkey: "key", ...names };
  const pushTo = ({ url }: { url: string }) =>
    ok(bob.post("/pushers/set", { ...pusher, data: { url: url + NOTIFY } }));
  await pushTo(gateway);
  const { log } = await server.meter.measure(() => alice.send(roomId, "One"));
  const name = log.find(({ method }) => method === "handOver")!.target!;
  await expect.poll(() => gateway.received).toHaveLength(1);

  await alice.send(roomId, "Two");
  await pushTo(gateway);
  expect([await minutesLeft(name), gateway.received.length]).toEqual([60, 1]);
  await server.object("OutboxObject", name).runAlarm();
  expect(await minutesLeft(name)).toBe(120);

  await pushTo(another);
  await expect.poll(() => another.received).toHaveLength(2);
});

test("a bridge's Retry-After is honoured", async () => {
  bridge.answer = () => ({ status: 429, headers: { "Retry-After": "600" } });
  const user = await bridge.newUser(server);
  const { log } = await server.meter.measure(() => user.createRoom());
  await expect.poll(() => bridge.received).not.toHaveLength(0);
  expect(await minutesLeft(log.find(({ method }) => method === "handOver")!.target!)).toBe(10);
});

test("a retry is signed with the current key, although no caller has told the outbox of it", async () => {
  const { alice, peer, roomId } = await meet(server);
  const relent = peer.on("PUT", SEND, () => tooMany("600"));
  const eventId = await alice.send(roomId, "Hello");
  await expect.poll(() => minutesLeft(peer.name)).toBe(10);

  // A rotation that another isolate has made.
  const seed = generateSeed();
  const { keyId, publicKey } = signingKeyFromSeed(server.name, "ed25519:next", seed);
  server.publicKeys = { [keyId]: { key: publicKey } };
  await server.query("UPDATE signing_keys SET expired_at = ?", Date.now() + 60_000);
  await server.query(
    "INSERT INTO signing_keys (key_id, seed, created_at) VALUES (?, ?, ?)",
    keyId,
    seed,
    Date.now(),
  );
  await server.query("UPDATE server SET version = 'rotated'");
  relent();
  await server.object("OutboxObject", peer.name).runAlarm();
  await peer.untilEvent(eventId);
  expect(peer.requestsTo(SEND).at(-1)?.headers.authorization).toContain(keyId);
});
