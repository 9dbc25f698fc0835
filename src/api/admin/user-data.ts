// What an admin can read of a user's rooms and settings.
// https://element-hq.github.io/synapse/latest/admin_api/user_admin_api.html
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { requireAccount } from "../../features/moderation/users.ts";
import { presentPushers } from "../../features/push/set-pusher.ts";
import { withPushRules } from "../../features/users/account-data.ts";
import {
  countJoinedRooms,
  countSentInvites,
  listMemberships,
} from "../../store/moderation/user-activity.ts";
import { listJoinedRooms } from "../../store/room/shared-rooms.ts";
import { type AccountDataEvent, listAccountData } from "../../store/users/account-data.ts";
import type { Account } from "../../store/users/user-views.ts";
import { type Route, route } from "../http/route.ts";
import { count } from "../http/schemas.ts";

const sinceQuery = z.object({ from_ts: count(Number.MAX_SAFE_INTEGER).default(0) });

/** A route that reads something of a local account, perhaps only since a time. */
const accountRoute = (
  path: `/_synapse/admin/v1/${string}`,
  read: (server: Server, account: Account, since: number) => Promise<object> | object,
): Route =>
  route({
    method: "GET",
    path: path as "/:userId",
    access: "admin",
    query: sinceQuery,
    handle: async ({ server, params, query }) =>
      read(server, await requireAccount(server, params.userId), query.from_ts),
  });

const byType = (events: readonly AccountDataEvent[] = []): object =>
  Object.fromEntries(events.map(({ type, content }) => [type, content]));

export const userDataRoutes = [
  accountRoute("/_synapse/admin/v1/users/:userId/joined_rooms", async ({ db }, { userKey }) => {
    const rooms = await listJoinedRooms(db, userKey);
    return { joined_rooms: rooms.map(({ roomId }) => roomId), total: rooms.length };
  }),

  accountRoute("/_synapse/admin/v1/users/:userId/memberships", async ({ db }, { userKey }) => {
    const rooms = await listMemberships(db, userKey);
    return { memberships: Object.fromEntries(rooms.map((room) => [room.roomId, room.membership])) };
  }),

  accountRoute(
    "/_synapse/admin/v1/users/:userId/cumulative_joined_room_count",
    async ({ db }, { userId }, since) => ({
      cumulative_joined_room_count: await countJoinedRooms(db, userId, since),
    }),
  ),

  accountRoute(
    "/_synapse/admin/v1/users/:userId/sent_invite_count",
    async ({ db }, account, since) => ({
      invite_count: await countSentInvites(db, account, since),
    }),
  ),

  accountRoute("/_synapse/admin/v1/users/:userId/pushers", async (server, { userKey }) => {
    const pushers = await presentPushers(server, userKey);
    return { pushers, total: pushers.length };
  }),

  accountRoute(
    "/_synapse/admin/v1/users/:userId/accountdata",
    async ({ db }, { userId, userKey }) => {
      const events = withPushRules(userId, await db.run(listAccountData(userKey)), undefined);
      const { "": global, ...rooms } = Object.groupBy(events, ({ roomId }): string => roomId ?? "");
      const byRoom = Object.entries(rooms).map(([roomId, held]) => [roomId, byType(held)] as const);
      return { account_data: { global: byType(global), rooms: Object.fromEntries(byRoom) } };
    },
  ),

  // Myelin switches no feature on for single users.
  accountRoute("/_synapse/admin/v1/experimental_features/:userId", () => ({ features: {} })),
];
