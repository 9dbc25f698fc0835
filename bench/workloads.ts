import assert from "node:assert/strict";
import type { Client } from "./client.ts";
import { prepareDelivery } from "./delivery.ts";
import type { Fixtures } from "./fixtures.ts";
import { type Step, timed } from "./measure.ts";
import { slidingWorkloads } from "./sliding-sync.ts";
import type { Scenario, Workload } from "./workload.ts";

export const workloads: Workload[] = [
  {
    name: "send",
    title: "Send one message",
    compare: "median",
    target: 5,
    withFarClient: true,
    async prepare(fixtures) {
      const room = await fixtures.newRoom(1);
      return sending([{ client: room.owner, room: room.id }]);
    },
  },
  {
    name: "deliver",
    title: "From send to a waiting /sync",
    compare: "median",
    target: 5,
    withFarClient: true,
    prepare: async (fixtures) => ({ steps: [await prepareDelivery(await fixtures.newRoom(1))] }),
  },
  {
    name: "fan-out",
    title: "From send to the last of 50 waiting members",
    compare: "median",
    target: 4,
    prepare: async (fixtures) => ({ steps: [await prepareDelivery(await fixtures.newRoom(50))] }),
  },
  {
    name: "busy-room",
    title: "32 senders in one room of 51",
    compare: "perSecond",
    target: 10,
    async prepare(fixtures) {
      const room = await fixtures.newRoom(50);
      return sending(room.guests.slice(0, 32).map((client) => ({ client, room: room.id })));
    },
  },
  {
    name: "many-rooms",
    title: "32 senders in 32 rooms",
    compare: "perSecond",
    target: 8,
    async prepare(fixtures) {
      const clients = await fixtures.crowd(32);
      const senders = clients.map(async (client) => ({ client, room: await client.createRoom() }));
      return sending(await Promise.all(senders));
    },
  },
  {
    name: "create-room",
    title: "Create a room",
    compare: "median",
    target: 6,
    prepare: creatingRooms,
  },
  {
    name: "history",
    title: "A page of 50 messages",
    compare: "median",
    target: 3,
    prepare: paging,
  },
  {
    name: "first-sync",
    title: "First /sync of 100 rooms, lazy-loaded, uncached",
    compare: "median",
    target: 6,
    withFarClient: true,
    prepare: initialSync,
  },
  ...slidingWorkloads,
];

function sending(senders: { client: Client; room: string }[]): Scenario {
  const sent = new Map(senders.map(({ room }) => [room, [] as string[]]));
  return {
    steps: senders.map(({ client, room }) => async () => {
      const { value: eventId, ms } = await timed(() => client.send(room));
      sent.get(room)?.push(eventId);
      return ms;
    }),
    async verify() {
      const readers = new Map(senders.map(({ client, room }) => [room, client]));
      for (const [room, client] of readers) {
        const stored = await storedMessages(client, room);
        assert.deepEqual(stored.toSorted(), sent.get(room)?.toSorted());
      }
    },
  };
}

async function storedMessages(client: Client, room: string): Promise<string[]> {
  const query: Record<string, string> = { dir: "b", limit: "100" };
  const eventIds: string[] = [];
  for (;;) {
    const { chunk, end } = await client.messages(room, query);
    for (const event of chunk) if (event.type === "m.room.message") eventIds.push(event.event_id);
    if (end === undefined) return eventIds;
    query.from = end;
  }
}

async function creatingRooms(fixtures: Fixtures): Promise<Scenario> {
  const client = await fixtures.newUser();
  const rooms: string[] = [];
  const step: Step = async () => {
    const { value: room, ms } = await timed(() => client.createRoom());
    rooms.push(room);
    return ms;
  };
  return {
    steps: [step],
    verify: async () => assert.deepEqual((await client.joinedRooms()).toSorted(), rooms.toSorted()),
  };
}

/** Scrolls back through three pages, again and again. */
async function paging(fixtures: Fixtures): Promise<Scenario> {
  const pageSize = 50;
  const room = await fixtures.newRoom(1);
  const newestFirst: string[] = [];
  while (newestFirst.length < 3 * pageSize) newestFirst.unshift(await room.owner.send(room.id));

  let offset = 0;
  let from = "";
  const step: Step = async () => {
    const query = { dir: "b", limit: String(pageSize), ...(offset > 0 && { from }) };
    const { value: page, ms } = await timed(() => room.owner.messages(room.id, query));
    const eventIds = page.chunk.map((event) => event.event_id);
    assert.deepEqual(eventIds, newestFirst.slice(offset, offset + pageSize));
    offset = (offset + pageSize) % newestFirst.length;
    from = page.end ?? "";
    return ms;
  };
  return { steps: [step] };
}

/** Each room has its first state and three messages. */
async function initialSync(fixtures: Fixtures): Promise<Scenario> {
  const client = await fixtures.newUser();
  const lastMessages = new Map<string, string>();
  while (lastMessages.size < 100) {
    const room = await client.createRoom();
    for (let sent = 0; sent < 3; sent++) lastMessages.set(room, await client.send(room));
  }

  const filter = JSON.stringify({
    room: { state: { lazy_load_members: true }, timeline: { limit: 10 } },
  });
  const step: Step = async () => {
    const { value, ms } = await timed(() => client.sync({ filter }));
    for (const [room, lastMessage] of lastMessages) {
      const { state, timeline } = value.rooms?.join?.[room] ?? {};
      const events = [...(state?.events ?? []), ...(timeline?.events ?? [])];
      assert.equal(events.at(-1)?.event_id, lastMessage);
      for (const type of ["m.room.create", "m.room.member", "m.room.name"]) {
        assert.ok(
          events.some((event) => event.type === type),
          `${room} came without ${type}`,
        );
      }
    }
    return ms;
  };
  return { steps: [step] };
}
