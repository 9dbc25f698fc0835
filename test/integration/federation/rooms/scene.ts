import { beforeAll } from "vitest";
import {
  type Json,
  ok,
  path,
  type Peer,
  type PeerEvent,
  type Server,
  startPeer,
  type User,
} from "../../../support/index.ts";

export const idsOf = (events: Json[]): string[] => events.map((each) => each.event_id ?? each.id);

export const bodiesOf = (events: Json[]): string[] =>
  events.flatMap(({ content }) => content.body ?? []);

export const numbered = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, index) => `${prefix} ${index}`);

export const joinVia = (user: User, roomId: string, via: { name: string }) =>
  ok(user.post(path`/join/${roomId}`, {}, { query: { via: via.name } }));

/** A sync's parameters for one room alone. */
export const onlyRoom = (roomId: string, limit = 100) => ({
  filter: { room: { rooms: [roomId], timeline: { limit } } },
});

/** All that a user can scroll back to, oldest first. */
export async function scrollBack(user: User, roomId: string, limit = 100): Promise<Json[]> {
  const events: Json[] = [];
  let from: string | undefined;
  do {
    const page = await user.messages(roomId, { from, limit });
    events.push(...page.chunk);
    from = page.end;
  } while (from);
  return events.toReversed();
}

export const stateIdsOf = async (user: User, roomId: string) =>
  idsOf(await ok(user.get(path`/rooms/${roomId}/state`))).toSorted();

/** Gives each test a room on a peer of its own, and the file's one local user. */
export function useScenes(server: Server) {
  let alice: User;
  beforeAll(async () => {
    alice = await server.register("alice");
  });

  /** The room before Alice joins it. */
  async function host(options: Parameters<Peer["createRoom"]>[0] = {}) {
    const peer = await startPeer();
    const room = peer.createRoom(options);
    const push = async (...pdus: Json[]) => (await ok(peer.send(server, pdus))).pdus;
    return {
      alice,
      peer,
      room,
      push,
      join: () => joinVia(alice, room.id, peer),
      /** A change of state by the room's creator, unless the draft says otherwise. */
      set: (type: string, content: object, draft: object = {}) =>
        room.add({ type, stateKey: "", content, ...draft }),
      /** A further user of the peer, whose join the server has been sent. */
      member: async (name: string) => {
        await push(room.setMembership(peer.userId(name), "join"));
        return peer.userId(name);
      },
      /** Returns a function that gives what has happened in the room since. */
      watch: async () => {
        const { next_batch: since } = await alice.sync(onlyRoom(room.id, 1));
        return async (params: object = {}) => {
          const { rooms = {} } = await alice.sync({ ...onlyRoom(room.id), since, ...params });
          return Object.fromEntries<Json>(
            Object.entries<Json>(rooms).filter(([, section]) => room.id in section),
          );
        };
      },
      read: ({ id }: PeerEvent) => alice.get(path`/rooms/${room.id}/event/${id}`),
      state: (type: string, key = "") => alice.get(path`/rooms/${room.id}/state/${type}/${key}`),
      outcomeOf: async ({ id }: PeerEvent) =>
        (await server.query("SELECT outcome FROM events WHERE event_id = ?", id))[0]?.outcome,
      extremities: async () => {
        const [row] = await server.query(
          "SELECT extremities FROM rooms WHERE room_id = ?",
          room.id,
        );
        return idsOf(JSON.parse(row!.extremities as string));
      },
    };
  }

  async function joined(options: Parameters<typeof host>[0] = {}) {
    const scene = await host(options);
    await scene.join();
    return scene;
  }

  return { host, joined };
}
