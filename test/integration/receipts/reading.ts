import { type Json, ok, path, type Server, type User } from "../../support/index.ts";

/** A public room that Alice made and Bob joined. */
export async function roomOfTwo(server: Server) {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  return { alice, bob, roomId };
}

export const postReceipt = (
  user: User,
  roomId: string,
  eventId: string,
  body = {},
  type = "m.read",
) => user.post(path`/rooms/${roomId}/receipt/${type}/${eventId}`, body);

export const read = (...receipt: Parameters<typeof postReceipt>) => ok(postReceipt(...receipt));

export const text = (body: string, fields: Json = {}) => ({ msgtype: "m.text", body, ...fields });

export const relatesTo = (rel_type: string, event_id: string, fields: Json = {}) => ({
  "m.relates_to": { rel_type, event_id, ...fields },
});

export const mentions = (user: User) => ({ "m.mentions": { user_ids: [user.userId] } });

export const redact = (user: User, roomId: string, eventId: string) =>
  ok(user.put(path`/rooms/${roomId}/redact/${eventId}/${crypto.randomUUID()}`, {}));

export const ignore = (user: User, ...others: User[]) =>
  ok(
    user.put(path`/user/${user.userId}/account_data/m.ignored_user_list`, {
      ignored_users: Object.fromEntries(others.map(({ userId }) => [userId, {}])),
    }),
  );
