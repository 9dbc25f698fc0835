// What the tests of rooms and of /sync share.
import { randomUUID } from "node:crypto";
import { beforeAll } from "vitest";
import { type Json, ok, path, type Server, type User } from "../../support/index.ts";

/** Three users for a whole file, since each registration hashes a password. */
export function useCast(server: Server, assign: (users: User[]) => unknown): void {
  beforeAll(async () => {
    assign(await Promise.all(["alice", "bob", "carol"].map((name) => server.register(name))));
  });
}

export const text = (body: string) => ({ msgtype: "m.text", body });

export const idsOf = (events: Json[]): string[] => events.map((event) => event.event_id);

export const bodiesOf = (events: Json[]): string[] =>
  events.flatMap((event) => event.content.body ?? []);

export const find = (events: Json[], type: string, stateKey = ""): Json =>
  events.findLast((event) => event.type === type && event.state_key === stateKey);

export const membersIn = (events: Json[]): Record<string, string> =>
  Object.fromEntries(
    events
      .filter((event) => event.type === "m.room.member")
      .map((event) => [event.state_key, event.content.membership]),
  );

export const initial = (type: string, content: object) => ({ type, state_key: "", content });

export const visibility = (history_visibility: string) =>
  initial("m.room.history_visibility", { history_visibility });

export async function publicRoom(owner: User, members: User[] = [], options: object = {}) {
  const roomId = await owner.createRoom({ preset: "public_chat", ...options });
  for (const member of members) await member.join(roomId);
  return roomId;
}

export const stateOf = (user: User, roomId: string): Promise<Json[]> =>
  ok(user.get(path`/rooms/${roomId}/state`));

export const putState = (user: User, roomId: string, type: string, content: object, key = "") =>
  user.put(path`/rooms/${roomId}/state/${type}/${key}`, content);

export const putMessage = (user: User, roomId: string, body: string, txnId?: string) =>
  user.put(path`/rooms/${roomId}/send/m.room.message/${txnId ?? randomUUID()}`, text(body));

export const redact = (user: User, roomId: string, eventId: string, body: object = {}) =>
  user.put(path`/rooms/${roomId}/redact/${eventId}/${randomUUID()}`, body);

export const moderate = (user: User, action: string, roomId: string, target: User) =>
  user.post(path`/rooms/${roomId}/${action}`, { user_id: target.userId });

export async function sendEach(user: User, roomId: string, bodies: Iterable<string>) {
  const ids: string[] = [];
  for (const body of bodies) ids.push(await user.send(roomId, body));
  return ids;
}

/** Follows /messages to its end, and returns the events in the order that they came. */
export async function pageAll(user: User, roomId: string, params: object = {}): Promise<Json[]> {
  const page = await user.messages(roomId, { limit: 100, ...params });
  const rest = page.end ? await pageAll(user, roomId, { ...params, from: page.end }) : [];
  return [...page.chunk, ...rest];
}

/** A room's events as D1 holds them, oldest first. */
export async function storedEvents(server: Server, roomId: string) {
  const rows = await server.query(
    `SELECT event_id, json FROM events JOIN event_json USING (event_key)
     WHERE room_key = (SELECT room_key FROM rooms WHERE room_id = ?) ORDER BY position`,
    roomId,
  );
  return rows.map((row) => ({ id: row.event_id as string, pdu: JSON.parse(row.json) }));
}
