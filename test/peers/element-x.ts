// The sliding syncs of matrix-rust-sdk 0.18, on which Element X is built.

export const SLIDING = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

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

export const roomList = (last = 19, open?: string): object => ({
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

export const encryption = (since?: string): object => ({
  conn_id: "encryption",
  extensions: { to_device: { enabled: true, since }, e2ee: { enabled: true } },
});

export const notifications = (roomId: string): object => ({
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
