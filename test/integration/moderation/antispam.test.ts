import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { type Json, ok, path, startPeer, useServer } from "../../support/index.ts";
import { registerAdmin, storeSetting } from "./admin.ts";

type Answer = [status: number, body: string];

const ALLOW: Answer = [200, "{}"];
let answer: (call: Json) => Answer | undefined;
let calls: Json[];

async function respond(request: IncomingMessage, response: ServerResponse) {
  const call = { path: request.url, ...((await json(request)) as object) };
  calls.push(call);
  const reply = request.headers.authorization === "Bearer s3cret" ? answer(call) : undefined;
  if (reply) response.writeHead(reply[0]).end(reply[1]);
  else response.destroy();
}

const bot = createServer((request, response) => void respond(request, response));
await once(bot.listen(0, "127.0.0.1"), "listening");
afterAll(() => bot.close().closeAllConnections());

const BASE = "/_meowlnir/antispam/!managed:localhost";
const [INVITE, JOIN] = [`${BASE}/user_may_invite`, `${BASE}/user_may_join_room`];
const BOT_URL = `http://127.0.0.1:${(bot.address() as AddressInfo).port}${BASE}/`;

const server = useServer({ federate: true, vars: { ANTISPAM_SECRET: "s3cret" } });

let turnOff: () => Promise<void>;
const people = () => Promise.all(["alice", "bob", "carol"].map((name) => server.register(name)));

beforeEach(async () => {
  [calls, answer] = [[], () => ALLOW];
  await ok(server.anonymous.get("/login"));
  turnOff = await storeSetting(server, "ANTISPAM_URL", BOT_URL);
});

/** Draupnir refuses with a 400, and Meowlnir with a 403. */
const refusal = (status: number): Answer => [
  status,
  JSON.stringify({ errcode: "M_UNKNOWN_TOKEN", error: "Banned by a policy" }),
];

test("the bot hears of each invite and join, and of nothing else", async () => {
  const [alice, bob, carol] = await people();
  const roomId = await alice.createRoom({ preset: "public_chat", invite: [bob.userId] });
  await bob.join(roomId);
  await carol.join(roomId);
  await bob.send(roomId, "Hello");
  await bob.setState(roomId, "m.room.member", { membership: "join", displayname: "B" }, bob.userId);
  await carol.leave(roomId);
  await alice.invite(roomId, carol);
  await turnOff();
  await carol.join(roomId);

  expect(calls).toEqual([
    { path: INVITE, inviter: alice.userId, invitee: bob.userId, room_id: roomId },
    { path: JOIN, user: bob.userId, room: roomId, is_invited: true },
    { path: JOIN, user: carol.userId, room: roomId, is_invited: false },
    { path: INVITE, inviter: alice.userId, invitee: carol.userId, room_id: roomId },
  ]);
});

test.for([400, 403])("a %i stops every way to invite or join, but not an admin", async (status) => {
  const [[alice, bob], admin] = await Promise.all([people(), registerAdmin(server)]);
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const member = path`/rooms/${roomId}/state/m.room.member/${bob.userId}`;
  answer = () => refusal(status);
  for (const reply of await Promise.all([
    alice.post(path`/rooms/${roomId}/invite`, { user_id: bob.userId }),
    alice.put(member, { membership: "invite" }),
    alice.post("/createRoom", { invite: [bob.userId] }),
    bob.post(path`/join/${roomId}`, {}),
    bob.post(path`/join/${`!elsewhere:${server.name}`}`, {}),
    bob.put(member, { membership: "join" }),
  ])) {
    expect(reply).toBeRefused(403, "M_FORBIDDEN");
    expect(reply.body.error).toBe("Banned by a policy");
  }
  expect(await alice.get(member)).toBeRefused(404, "M_NOT_FOUND");
  expect(await ok(alice.get("/joined_rooms"))).toEqual({ joined_rooms: [roomId] });

  await admin.join(roomId);
  await admin.createRoom({ invite: [bob.userId] });
});

test("the bot can refuse another server's invite", async () => {
  const [alice, peer] = await Promise.all([server.register("alice"), startPeer()]);
  const [wanted, unwanted] = [peer.createRoom(), peer.createRoom()];
  answer = ({ room_id }) => (room_id === wanted.id ? ALLOW : refusal(403));
  function invite(room: typeof wanted) {
    const { id, pdu } = room.setMembership(alice.userId, "invite", {
      sender: room.user,
      fields: { origin: peer.name },
    });
    const body = { room_version: "12", event: pdu, invite_room_state: [] };
    return peer.to(server).put(path`/v2/invite/${room.id}/${id}`, body);
  }
  expect(await invite(unwanted)).toBeRefused(403, "M_FORBIDDEN");
  await ok(invite(wanted));
  expect(calls[1]).toMatchObject({ inviter: wanted.user, invitee: alice.userId });
  expect(Object.keys((await alice.sync()).rooms.invite)).toEqual([wanted.id]);
});

test("with no verdict a join is refused for now, unless the operator prefers to allow it", async () => {
  using log = vi.spyOn(console, "error").mockReturnValue();
  const [alice, bob] = await people();
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const join = () => bob.post(path`/join/${roomId}`, {});
  const failures: (Answer | undefined)[] = [
    undefined,
    [502, "{}"],
    [401, "Missing access token"],
    [200, "<html>"],
  ];
  for (const failure of failures) {
    answer = () => failure;
    expect(await join()).toBeRefused(503, "M_UNKNOWN");
  }
  await expect.poll(() => log.mock.calls.join()).toContain("the antispam bot gave no answer");

  onTestFinished(await storeSetting(server, "ANTISPAM_WHEN_DOWN", "allow"));
  answer = () => refusal(403);
  expect(await join()).toBeRefused(403, "M_FORBIDDEN");
  answer = () => undefined;
  await ok(join());
});
