import { type Json, ok, type Reply, type User } from "../../support/index.ts";

export const SLIDING = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

// What matrix-rust-sdk 0.18 sends.
const ROOM_LIST_STATE = [
  ["m.room.name", ""],
  ["m.room.encryption", ""],
  ["m.room.member", "$LAZY"],
  ["m.room.member", "$ME"],
  ["m.room.topic", ""],
  ["m.room.avatar", ""],
  ["m.room.canonical_alias", ""],
  ["m.room.power_levels", ""],
  ["org.matrix.msc3401.call.member", "*"],
  ["m.room.join_rules", ""],
  ["m.room.tombstone", ""],
  ["m.room.create", ""],
  ["m.room.history_visibility", ""],
  ["io.element.functional_members", ""],
  ["m.space.parent", "*"],
  ["m.space.child", "*"],
  ["org.matrix.msc3672.beacon_info", "*"],
];
const NOTIFICATION_STATE = [
  ["m.room.encryption", ""],
  ["m.room.member", "$LAZY"],
  ["m.room.member", "$ME"],
  ["m.room.canonical_alias", ""],
  ["m.room.name", ""],
  ["m.room.avatar", ""],
  ["m.room.power_levels", ""],
  ["m.room.join_rules", ""],
  ["org.matrix.msc3401.call.member", "*"],
  ["m.room.create", ""],
  ["io.element.functional_members", ""],
];

export const roomList = (last = 19, open?: string) => ({
  conn_id: "room-list",
  lists: {
    all_rooms: {
      ranges: [[0, last]],
      required_state: ROOM_LIST_STATE,
      timeline_limit: 1,
      filters: {},
    },
  },
  room_subscriptions: open && {
    [open]: {
      required_state: [...ROOM_LIST_STATE, ["m.room.pinned_events", ""]],
      timeline_limit: 20,
    },
  },
  extensions: {
    account_data: { enabled: true },
    receipts: { enabled: true, rooms: ["*"] },
    typing: { enabled: true },
  },
});

export const encryption = (since?: string) => ({
  conn_id: "encryption",
  extensions: { to_device: { enabled: true, since }, e2ee: { enabled: true } },
});

export const notifications = (roomId: string) => ({
  conn_id: "notifications",
  lists: {
    invites: {
      ranges: [[0, 16]],
      required_state: NOTIFICATION_STATE,
      timeline_limit: 8,
      filters: { is_invite: true },
    },
  },
  room_subscriptions: { [roomId]: { required_state: NOTIFICATION_STATE, timeline_limit: 16 } },
  extensions: { account_data: { enabled: true } },
});

export const oneList = (list: object = {}) => ({
  lists: { all: { ranges: [[0, 99]], timeline_limit: 10, required_state: [], ...list } },
});

/** A client's end of one connection. It repeats its latest body unless given another. */
export class Connection {
  readonly user: User;
  body: object;
  pos: string | undefined;

  constructor(user: User, body: object) {
    this.user = user;
    this.body = body;
  }

  /** Leaves `pos` as it is, as if the reply were lost. */
  request(timeout = 0): Promise<Reply> {
    return this.user.post(SLIDING, this.body, { query: { pos: this.pos, timeout } });
  }

  async sync(body = this.body, timeout = 0): Promise<Json> {
    this.body = body;
    const reply = await ok(this.request(timeout));
    this.pos = reply.pos;
    return reply;
  }

  /** The first reply that satisfies `predicate`. None that only the timeout brought counts. */
  async until(predicate: (reply: Json) => unknown): Promise<Json> {
    const deadline = Date.now() + 10_000;
    for (;;) {
      const reply = await this.sync(this.body, Math.max(0, deadline - Date.now()));
      if (Date.now() >= deadline)
        throw new Error(`No reply came in time: ${JSON.stringify(reply)}`);
      if (predicate(reply)) return reply;
    }
  }
}

export async function connect(user: User, body: object): Promise<Connection> {
  const connection = new Connection(user, body);
  await connection.sync();
  return connection;
}

export const firstSync = (user: User, body: object): Promise<Json> => ok(user.post(SLIDING, body));

export const idsOf = (events: Json[] = []): string[] => events.map((event) => event.event_id);

export const stateKeysOf = (room: Json): string[] =>
  (room?.required_state ?? [])
    .map((event: Json) => `${event.type} ${event.state_key}`.trim())
    .sort();
