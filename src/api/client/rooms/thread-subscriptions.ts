// MSC4306, and the endpoint of MSC4308 that pages through what a sliding sync left out.
import * as z from "zod";
import { parseHistoryToken } from "../../../core/timeline/tokens.ts";
import {
  readSubscription,
  readSubscriptionPage,
  subscribe,
  SUBSCRIPTIONS_PER_PAGE,
  unsubscribe,
} from "../../../features/push/thread-subscriptions.ts";
import { type EventId, isEventId, type RoomId } from "../../../protocol/identifiers.ts";
import { FOREVER } from "../../../store/database/stream.ts";
import type { Thread } from "../../../store/push/thread-subscriptions.ts";
import { type Route, route } from "../../http/route.ts";
import { count, optional } from "../../http/schemas.ts";

const threadOf = ({ roomId, eventId }: { roomId: RoomId; eventId: EventId }): Thread => ({
  roomId,
  threadId: eventId,
});

export const threadSubscriptionRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/unstable/io.element.msc4306/rooms/:roomId/thread/:eventId/subscription",
    access: "user",
    handle: ({ server, requester, params }) =>
      readSubscription(server, requester, threadOf(params)),
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/unstable/io.element.msc4306/rooms/:roomId/thread/:eventId/subscription",
    access: "user",
    whileSuspended: true,
    body: z.object({ automatic: optional(z.custom<EventId>(isEventId, "Expected an event ID")) }),
    async handle({ server, requester, params, body }) {
      await subscribe(server, requester, threadOf(params), body.automatic);
      return {};
    },
  }),

  route({
    method: "DELETE",
    path: "/_matrix/client/unstable/io.element.msc4306/rooms/:roomId/thread/:eventId/subscription",
    access: "user",
    whileSuspended: true,
    async handle({ server, requester, params }) {
      await unsubscribe(server, requester, threadOf(params));
      return {};
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/unstable/io.element.msc4308/thread_subscriptions",
    access: "user",
    query: z.object({
      dir: z.literal("b").optional(),
      from: z.string().optional(),
      to: z.string().optional(),
      limit: count(SUBSCRIPTIONS_PER_PAGE.most)
        .refine((limit) => limit > 0, "Expected at least 1")
        .default(SUBSCRIPTIONS_PER_PAGE.usual),
    }),
    async handle({ server, requester, query: { from, to, limit } }) {
      const { earlier, ...changes } = await server.db.run(
        readSubscriptionPage(server, requester.userKey, {
          after: to ? parseHistoryToken(to).position : 0,
          upTo: from ? parseHistoryToken(from).position : FOREVER,
          limit,
        }),
      );
      return { ...changes, end: earlier };
    },
  }),
];
