import { type Json, ok, path, type useServer } from "../../support/index.ts";

type Server = ReturnType<typeof useServer>;
type User = Awaited<ReturnType<Server["register"]>>;

export const related = (rel_type: string, event_id: string, fields: object = {}) => ({
  msgtype: "m.text",
  body: rel_type,
  "m.relates_to": { rel_type, event_id, ...fields },
});

export const edit = (eventId: string, body = "Edited") => ({
  ...related("m.replace", eventId),
  "m.new_content": { msgtype: "m.text", body },
});

export const idsOf = (events: Json[]) => events.map((event) => event.event_id);

export const ignore = (user: User, other: User) =>
  ok(
    user.put(path`/user/${user.userId}/account_data/m.ignored_user_list`, {
      ignored_users: { [other.userId]: {} },
    }),
  );

/** A public room with two members, in which Alice has sent one message. */
export async function conversation(server: Server) {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  const root = await alice.send(roomId, "Root");
  return {
    alice,
    bob,
    roomId,
    root,
    relations: path`/_matrix/client/v1/rooms/${roomId}/relations/${root}`,
    threads: path`/_matrix/client/v1/rooms/${roomId}/threads`,
    reply: (user: User, to = root) => user.send(roomId, related("m.thread", to)),
    redact: (user: User, id: string) =>
      ok(user.put(path`/rooms/${roomId}/redact/${id}/${crypto.randomUUID()}`, {})),
    bundleOf: async (user: User, id = root) =>
      (await ok(user.get(path`/rooms/${roomId}/event/${id}`))).unsigned["m.relations"],
  };
}
