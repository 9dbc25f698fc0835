import { randomUUID } from "node:crypto";
import { ok, path } from "../../../support/index.ts";
import { anyEvent, type Context, type Tailors } from "./draft.ts";

const fullFilter = ({ room, bob }: Context) => {
  const part = { limit: 5, types: ["m.*"], not_senders: [bob.userId], lazy_load_members: true };
  const parts = { timeline: { ...part }, state: { ...part }, ephemeral: { ...part } };
  return { part, whole: { event_fields: ["content.body"], room: { rooms: [room.id], ...parts } } };
};

export const ROOMS: Tailors = [
  [
    /GET.*publicRooms/,
    ({ pick }) => ({ query: { since: pick([undefined, "r1_after_3_1", "r1_before_1_1"]) } }),
  ],
  [/POST.*publicRooms/, ({ pick }) => ({ body: { since: pick([undefined, "r1_after_3_1"]) } })],
  [
    /POST.*v3\/search/,
    ({ pick }) => ({ query: { next_batch: pick([undefined, "q1_1_2_3", "q1_1_2_3_4_5_6"]) } }),
  ],
  [
    /PUT.*v3\/directory\/room/,
    ({ server }) => ({ params: { roomAlias: `#${randomUUID()}:${server.name}` } }),
  ],
  [
    /DELETE.*directory\/room/,
    async ({ server, alice, room }) => {
      const roomAlias = `#${randomUUID()}:${server.name}`;
      await ok(alice.put(path`/directory/room/${roomAlias}`, { room_id: room.id }));
      return { params: { roomAlias } };
    },
  ],
  [
    /v3\/knock/,
    ({ admin, knockRoom }) => ({ caller: admin, params: { roomIdOrAlias: knockRoom } }),
  ],
  [
    /POST.*v3\/search/,
    (context) => ({
      body: {
        search_categories: {
          room_events: {
            search_term: "text",
            ...(context.plain
              ? {}
              : {
                  filter: fullFilter(context).part,
                  order_by: context.pick(["rank", "recent"]),
                  include_state: true,
                  event_context: { before_limit: 1, after_limit: 1, include_profile: true },
                  groupings: { group_by: [{ key: "room_id" }] },
                  keys: ["content.body"],
                }),
          },
        },
      },
    }),
  ],
  [
    /GET.*v3\/sync/,
    (context) => ({ query: context.pick([{}, { filter: fullFilter(context).whole }]) }),
  ],
  [/\/(messages|context)/, (context) => ({ query: { filter: fullFilter(context).part } })],
  [
    /msc3575/,
    async ({ alice, room, pick }, draft) => {
      const rule = () => ({
        timeline_limit: 2,
        required_state: [
          ["m.room.member", "$LAZY"],
          ["*", "*"],
        ],
      });
      const filters = { is_dm: false, is_invite: false, room_types: [null], spaces: [room.id] };
      const body = {
        conn_id: "c",
        lists: { all: { ...rule(), ranges: [[0, 9]], filters: pick([{}, filters]) } },
        room_subscriptions: { [room.id]: rule() },
      };
      const target = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";
      const { pos } = await ok(alice.post(target, body));
      delete draft.body.extensions?.to_device?.since;
      return { query: { pos: pick([pos, undefined]) }, body };
    },
  ],
  [
    /v4\/sync/,
    async ({ alice, room, pick }, draft) => {
      const rule = () => ({
        timeline_limit: 2,
        required_state: { include: [{}], exclude: [{ state_key: "" }], lazy_members: true },
      });
      const body = {
        conn_id: "c",
        lists: { all: { ...rule(), range: [0, 9], filters: { is_invited: false } } },
        room_subscriptions: { [room.id]: rule() },
      };
      const { pos } = await ok(alice.post("/_matrix/client/v4/sync", body));
      delete draft.body.extensions?.to_device?.since;
      return { body: { ...body, pos: pick([pos, undefined]), timeout: 0, set_presence: "online" } };
    },
  ],
  [
    /client.*\/(send|delayed_event)\/\{|PUT.*account_data/,
    (context, draft) => {
      const { type, content } = anyEvent(context, ({ isState }) => !isState);
      draft.body = draft.body?.delay_ms ? { delay_ms: 600_000, content } : content;
      return { params: { eventType: type, type } };
    },
  ],
  [
    /PUT.*\/state\/\{/,
    (context, draft) => {
      const { type, stateKey, content } = anyEvent(context, ({ isState }) => isState);
      draft.body = content;
      return { params: { roomId: context.oldRoom.id, eventType: type, stateKey } };
    },
  ],
  [
    /createRoom/,
    (context, { body }) => {
      const { stateKey, ...event } = anyEvent(context, ({ isState }) => isState);
      body.initial_state = [{ ...event, state_key: stateKey }];
    },
  ],
  [
    /redact\/\{/,
    async ({ alice, room }) => ({ params: { eventId: await alice.send(room.id, "Oops") } }),
  ],
  [
    /delayed_events\//,
    async ({ alice, room }) => {
      const target = path`/rooms/${room.id}/delayed_event/m.dummy/${randomUUID()}`;
      const { body } = await alice.put(target, { delay_ms: 600_000, content: {} });
      return { params: { delayId: body.delay_id ?? "none" } };
    },
  ],
  [
    /livekit/,
    ({ alice }) => ({
      body: {
        member: { id: "m", claimed_user_id: alice.userId, claimed_device_id: alice.deviceId },
      },
    }),
  ],
];
