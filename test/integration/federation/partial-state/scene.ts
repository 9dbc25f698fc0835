import { expect } from "vitest";
import { type Json, ok, path, type Server, startPeer, type User } from "../../../support/index.ts";
import type { Draft } from "../../../support/peer/room.ts";

export const ENCRYPTION = {
  type: "m.room.encryption",
  content: { algorithm: "m.megolm.v1.aes-sha2" },
};
export const LAZY = { filter: JSON.stringify({ room: { state: { lazy_load_members: true } } }) };

export const membersIn = (events: Json[] = []): string[] =>
  events
    .flatMap<string>(({ type, state_key }) => (type === "m.room.member" ? state_key : []))
    .sort();

/** A peer's room, in which Derek and Elsie are joined and Mallory is banned. */
export async function hostRoom(state: Draft[] = []) {
  const peer = await startPeer();
  const named = { type: "m.room.name", content: { name: "Hall" } };
  const room = peer.createRoom({ state: [named, ...state] });
  const [derek, elsie, mallory] = [
    peer.userId("derek"),
    peer.userId("elsie"),
    peer.userId("mallory"),
  ];
  room.setMembership(derek, "join", { content: { displayname: "Derek" } });
  room.setMembership(elsie, "join");
  room.setMembership(mallory, "ban", { sender: room.user });
  return { peer, room, roomId: room.id, derek, elsie, mallory };
}

export type Hosted = Awaited<ReturnType<typeof hostRoom>>;

/** Joins with partial state, and returns what lets the state become whole. */
export async function joinPartially(server: Server, user: User, { peer, room, roomId }: Hosted) {
  const held = Promise.withResolvers<undefined>();
  room.omitsMembers = true;
  const asked = Promise.withResolvers<void>();
  const undo = peer.on("GET", "/v1/state_ids/:roomId", () => {
    asked.resolve();
    return held.promise;
  });
  await ok(user.post(path`/join/${roomId}`, {}, { query: { via: peer.name } }));
  const isPartial = async () =>
    (await server.query("SELECT 1 FROM rooms WHERE room_id = ? AND partial_since", roomId)).length >
    0;
  // A leave that came before the job's first request would end the job.
  await asked.promise;
  expect(await isPartial()).toBe(true);
  return async () => {
    undo();
    held.resolve(undefined);
    await expect.poll(isPartial, { timeout: 10_000 }).toBe(false);
  };
}

/** Alice, who has synced once, and has then joined a peer's room with partial state. */
export async function partialScene(server: Server, state: Draft[] = []) {
  const [alice, hosted] = [await server.register("alice"), await hostRoom(state)];
  await alice.sync();
  const complete = await joinPartially(server, alice, hosted);
  const { room, derek, elsie } = hosted;
  return { ...hosted, alice, complete, joined: [alice.userId, room.user, derek, elsie].sort() };
}
