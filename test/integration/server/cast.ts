// The callers of the table of permissions, their rooms, and a request for each row.
import { randomUUID } from "node:crypto";
import { vi } from "vitest";
import { ROOM_VERSIONS } from "../../../src/protocol/room-versions.ts";
import {
  type Json,
  ok,
  path,
  type Peer,
  type PeerRoom,
  type Reply,
  type Server,
  startPeer,
  startPeerAtAddress,
} from "../../support/index.ts";
import { User } from "../../support/user.ts";
import type { MockBridge } from "../appservices/bridge.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import type { Row } from "./permissions.ts";

/** Said in each room once those who left, or were banned, are gone. */
export const SECRET = "xyzzy";

interface Room {
  id: string;
  /** As the joined server knows it. */
  copy: PeerRoom;
  /** The moderator's, from while everybody was there. */
  event: string;
  /** A sync token from before that. */
  since: string;
}

export async function gatherCast(server: Server, bridge: MockBridge) {
  const named = (name: string) => server.register(name);
  const [moderator, member, left, banned, stranger, suspended, locked, victim] = await Promise.all(
    "moderator member left banned stranger suspended locked victim".split(" ").map(named),
  );
  const admin = await registerAdmin(server);
  const guest = new User(server, await ok(server.anonymous.post("/register?kind=guest", {})), "");
  const bot = bridge.as(server, `@${bridge.id}bot:${server.name}`);
  const peers = {
    joined: await startPeer(),
    outside: await startPeer(),
    barred: await startPeerAtAddress(),
  };

  async function newRoom(join_rule: string): Promise<Room> {
    const id = await moderator.createRoom({
      preset: "public_chat",
      initial_state: [{ type: "m.room.guest_access", content: { guest_access: "can_join" } }],
      power_level_content_override: {
        users_default: 150,
        users: { [member.userId]: 0, [victim.userId]: 0 },
        invite: 50,
      },
    });
    await Promise.all(
      [member, guest, left, banned, suspended, locked].map((each) => each.join(id)),
    );
    await peers.barred.join(server, id);
    const since = (await moderator.messages(id, { limit: 1 })).start;
    const event = await moderator.send(id, "Hello");
    await left.leave(id);
    await ok(moderator.post(path`/rooms/${id}/ban`, { user_id: banned.userId }));
    const copy = await peers.joined.join(server, id);
    const reply = { body: SECRET, "m.relates_to": { rel_type: "m.thread", event_id: event } };
    await Promise.all([
      moderator.setState(id, "m.room.join_rules", { join_rule }),
      moderator.setState(id, "m.room.topic", { topic: join_rule === "invite" ? SECRET : "" }),
      moderator.send(id, { msgtype: "m.text", ...reply }),
    ]);
    const acl = { allow: ["*"], allow_ip_literals: false };
    const last = await moderator.setState(id, "m.room.server_acl", acl);
    await vi.waitUntil(() => copy.events.has(last), { timeout: 20_000, interval: 20 });
    return { id, copy, event, since };
  }
  const [closed, open, knock] = await Promise.all(["invite", "public", "knock"].map(newRoom));

  const otherDevices = {
    member: await member.login(),
    suspended: await suspended.login(),
    locked: await locked.login(),
  };
  const lockedBrowser = await signIn(server, locked);
  const restrict = (how: string, { userId }: User, body: object) =>
    ok(admin.put(path`/_matrix/client/v1/admin/${how}/${userId}`, body));
  await restrict("lock", locked, { locked: true });
  await restrict("suspend", suspended, { suspended: true });

  const users = { moderator, member, guest, left, banned, stranger, admin, suspended, locked };
  return {
    server,
    peers,
    victim,
    otherDevices,
    lockedBrowser,
    users: { ...users, bridge: bot },
    rooms: { private: closed, public: open, knock },
  };
}

export type Cast = Awaited<ReturnType<typeof gatherCast>>;

/** Puts values in place of the stars of a row's path. */
function fill({ name }: Row, values: string[]): [method: string, target: string] {
  const [method, pattern] = name.split(" ");
  return [method, pattern.replaceAll("*", () => encodeURIComponent(values.shift() ?? ""))];
}

const firstFor = <Value>({ name }: Row, choices: [RegExp, Value][]) =>
  choices.find(([pattern]) => pattern.test(name))?.[1];

/** A request that is sound in every way but, perhaps, who makes it. */
export function askAsUser({ server, rooms, victim, users }: Cast, row: Row, user: User) {
  const { id, event, since }: Room = rooms[row.room ?? "private"];
  const alias = `#${user === users.member ? "other" : "room"}:${server.name}`;
  const unique = randomUUID();
  const values = firstFor(row, [
    [/GET.*state\//, [id, "m.room.join_rules", ""]],
    [/state\//, [id, "org.example.note", unique]],
    [/send|delayed/, [id, "m.room.message", unique]],
    [/typing/, [id, user.userId]],
    [/receipt/, [id, "m.read", event]],
    [/redact/, [id, event, unique]],
    [/v3\/events\//, [event]],
    [/DELETE.*directory/, [`#room:${server.name}`]],
    [/directory\/room/, [alias]],
    [/appservice/, ["irc", id]],
  ]);
  const body = firstFor<object>(row, [
    [/send/, { msgtype: "m.text", body: "Hello" }],
    [/delayed/, { delay_ms: 600_000, content: {} }],
    [/typing/, { typing: false }],
    [/read_markers/, { "m.fully_read": event }],
    [/report/, { reason: "Spam" }],
    [/invite|kick|ban/, { user_id: victim.userId }],
    [/directory\/room/, { room_id: id }],
    [/directory\/list/, { visibility: "private" }],
    [/upgrade/, { new_version: "12" }],
  ]);
  const query = firstFor<Json>(row, [
    [/messages/, { dir: "f", limit: 100 }],
    [/timestamp/, { dir: "f", ts: 0 }],
    [/v3\/events$/, { room_id: id, from: since, timeout: 0 }],
  ]);
  const [method, target] = fill(row, values ?? [id, event]);
  return user.request(method, target, method === "GET" ? undefined : (body ?? {}), { query });
}

export async function askAsServer(cast: Cast, row: Row, peer: Peer): Promise<Reply> {
  const { server, users, victim } = cast;
  const { id, event, copy }: Room = cast.rooms[row.room ?? "private"];
  const [sender, key, client] = [peer.userId("guest"), peer.key, peer.to(server)];
  const ask = (values: string[], body?: object, query?: Json) =>
    client.request(...fill(row, values), body, { query });
  const membership = (stateKey: string, content: object) =>
    copy.build({
      type: "m.room.member",
      sender,
      stateKey,
      content,
      key,
      fields: { origin: peer.name },
    });

  const [, step, action] = /(make|send)_(\w+)/.exec(row.name) ?? [];
  if (step === "make") return ask([id, sender], undefined, { ver: [...ROOM_VERSIONS] });
  if (step === "send") {
    const built = membership(sender, { membership: action });
    return ask([id, built.id], built.pdu);
  }
  if (row.name.includes("/invite/")) {
    const built = membership(victim.userId, { membership: "invite" });
    const invite_room_state = [copy.state("m.room.create").pdu];
    return ask([id, built.id], { room_version: "12", event: built.pdu, invite_room_state });
  }
  if (row.name.includes("/send/")) {
    // A transaction succeeds whatever becomes of its events.
    const built = copy.build({ sender, key });
    await ok(peer.send(server, [built]));
    return users.moderator.get(path`/rooms/${id}/event/${built.id}`);
  }
  if (row.name.includes("exchange")) {
    const signed = { mxid: sender, token: "made-up", signatures: {} };
    const content = { membership: "invite", third_party_invite: { display_name: "A", signed } };
    const invite = { type: "m.room.member", room_id: id, state_key: sender, content };
    return ask([id], { ...invite, sender: users.moderator.userId });
  }
  if (row.name.includes("livekit")) {
    const call = { url: "ws://localhost", room_id: id, slot_id: "s", member_id: "m" };
    return ask([], { ...call, user_id: sender });
  }
  if (row.name.startsWith("POST"))
    return ask([id], { earliest_events: [], latest_events: [event] });
  const query = { event_id: event, v: event, limit: 10, dir: "f", ts: 0 };
  return ask(row.name.includes("/event/") ? [event] : [id, event], undefined, query);
}
