// @module-tag slow
import { expect, test } from "vitest";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import { RoomMirror, stateMapOf } from "../../support/mirror.ts";
import { picker } from "../../support/picker.ts";
import { publicRoom, putMessage, putState, stateOf, useCast } from "../rooms/requests.ts";
import { AcceptedConnection, Connection, idsOf } from "./connection.ts";

const server = useServer();
let alice: User, carol: User;
useCast(server, (users) => ([alice, , carol] = users));

const STEPS = 70;

/** Beside the room, its account data. */
class Mirror extends RoomMirror {
  readonly data = new Map<string, Json>();
}

const STATES = [
  [
    ["m.room.member", "$LAZY"],
    ["m.room.member", "$ME"],
  ],
  [
    ["org.example", "*"],
    ["m.room.member", "$LAZY"],
  ],
  [
    ["*", "a"],
    ["m.room.member", "*"],
  ],
  [["*", "*"]],
];

const ACCEPTED_STATES = [
  { lazy_members: true },
  { include: [{}], exclude: [{ state_key: "a" }], lazy_members: true },
  { include: [{}], exclude: [{ type: "org.example", state_key: "b" }, { type: "m.room.name" }] },
  { include: [{}] },
];

/** Each dialect ignores the other's name for the range. */
const bodyOf = (last: number, timeline_limit: number, required_state: object) => ({
  lists: { all: { ranges: [[0, last]], range: [0, last], timeline_limit, required_state } },
  extensions: { account_data: { enabled: true } },
});

const summaryOf = (room: Json) => ({
  membership: room.membership,
  name: room.name ?? undefined,
  heroes: room.name ? undefined : room.heroes,
  counts: [room.joined_count, room.invited_count, room.notification_count],
  bump: room.bump_stamp,
});

test.for([
  { seed: 1, Dialect: Connection, states: STATES },
  { seed: 2, Dialect: Connection, states: STATES },
  { seed: 3, Dialect: Connection, states: STATES },
  { seed: 4, Dialect: AcceptedConnection, states: ACCEPTED_STATES },
])(
  "a view built from sliding syncs equals the server's (seed $seed)",
  async ({ seed, Dialect, states }) => {
    const pick = picker(seed * 7919);
    const bob = await server.register("bob");
    const roomIds: string[] = [];
    while (roomIds.length < 4) roomIds.push(await publicRoom(alice, [bob]));
    const mirrors = new Map<string, Mirror>();
    const connection = new Dialect(bob, bodyOf(1, 1, states[0]));
    const sync = async (timeout = 0) => {
      const { rooms, extensions } = await connection.sync(connection.body, timeout);
      for (const [roomId, room] of Object.entries<Json>(rooms)) {
        if (room.initial) mirrors.set(roomId, new Mirror());
        mirrors.get(roomId)!.applySliding(room);
        for (const { sender } of room.membership === "join" ? (room.timeline ?? []) : [])
          expect(mirrors.get(roomId)!.state.has(`m.room.member ${sender}`)).toBe(true);
      }
      for (const [roomId, events] of Object.entries<Json>(extensions.account_data.rooms))
        for (const { type, content } of events) mirrors.get(roomId)!.data.set(type, content);
    };

    const data = new Map<string, Json>();
    const member = (user: User, how: string, roomId: string, target?: User) =>
      user.post(path`/rooms/${roomId}/${how}`, { user_id: target?.userId });
    // Some of these are refused, such as a message from someone who has left.
    const actions: ((roomId: string, step: number) => unknown)[] = [
      (roomId) => putMessage(pick([alice, bob, carol]), roomId, "Hello"),
      (roomId) => putMessage(alice, roomId, "Hello"),
      (roomId, step) => putState(alice, roomId, "org.example", { step }, pick(["a", "b"])),
      (roomId, step) => putState(alice, roomId, "m.room.name", pick([{}, { name: `${step}` }])),
      (roomId) => member(pick([bob, carol]), pick(["join", "join", "leave"]), roomId),
      (roomId) =>
        member(alice, pick(["invite", "kick", "ban", "unban"]), roomId, pick([bob, carol])),
      async (roomId) => {
        const latest = mirrors.get(roomId)?.timeline.at(-1);
        if (latest) await bob.post(path`/rooms/${roomId}/receipt/m.read/${latest}`, {});
      },
      (roomId, step) => {
        data.set(roomId, { step });
        return ok(
          bob.put(path`/user/${bob.userId}/rooms/${roomId}/account_data/org.example`, { step }),
        );
      },
      () => (connection.body = bodyOf(pick([0, 1, 3]), pick([1, 2, 6]), pick<object>(states))),
      () => ok(connection.request()),
    ];

    const compare = async () => {
      await sync();
      const { rooms } = await new Dialect(bob, { ...connection.body, conn_id: "fresh" }).sync();
      const departed = [...mirrors.values()].some(({ fields }) => fields.membership === "leave");
      for (const [roomId, room] of Object.entries<Json>(rooms)) {
        // A room that this connection saw the user leave takes up a place in its list alone.
        if (departed && (connection.body as Json).lists.all.ranges[0][1] < 3) continue;
        const mirror = mirrors.get(roomId)!;
        expect(mirror.fields.membership).toBe(room.membership);
        expect(mirror.data.get("org.example")).toEqual(data.get(roomId));
        if (room.membership !== "join") continue;
        expect(summaryOf(mirror.fields)).toEqual(summaryOf(room));
        expect(mirror.timeline.length).toBeGreaterThanOrEqual(room.timeline.length);
        const history = await bob.messages(roomId, { limit: mirror.timeline.length });
        expect(mirror.timeline).toEqual(idsOf(history.chunk).toReversed());
      }
    };

    for (let step = 1; step <= STEPS; step++) {
      await pick(actions)(pick(roomIds), step);
      if (step % 10 === 0) await compare();
      // A request that may wait can be answered from news.
      else if (pick([true, false])) await sync(1);
    }
    connection.body = bodyOf(3, 6, states[3]);
    await compare();
    const { joined_rooms } = await ok(bob.get("/joined_rooms"));
    const believed = roomIds.filter((roomId) => mirrors.get(roomId)?.fields.membership === "join");
    expect(believed.sort()).toEqual(joined_rooms.sort());
    for (const roomId of believed) {
      expect(mirrors.get(roomId)!.state).toEqual(stateMapOf(await stateOf(bob, roomId)));
    }
  },
);
