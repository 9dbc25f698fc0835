// https://github.com/matrix-org/matrix-spec-proposals/pull/4140
import * as z from "zod";
import { findEarlierDelay, scheduleEvent } from "../../../features/delayed-events/schedule.ts";
import { DELAY_LIMITS } from "../../../platform/limits/calls.ts";
import { LIMITS } from "../../../platform/limits/requests.ts";
import { matrixError } from "../../../protocol/errors.ts";
import type { JsonObject } from "../../../protocol/json.ts";
import { parseJsonInput, readText } from "../../input.ts";
import { route } from "../../route.ts";
import { anyObject, count, optional } from "../../schemas.ts";

const DELAY = "org.matrix.msc4140.delay";

const { longestMs } = DELAY_LIMITS;

const TOO_LONG = `An event may be delayed by at most ${longestMs} ms`;

/** The form that deployed clients use: a query parameter on the endpoints that send at once. */
const byQuery = {
  method: "PUT",
  onlyWithQuery: DELAY,
  access: "user",
  guests: true,
  rate: "delayEvent",
  query: z.object({ [DELAY]: count(Number.MAX_SAFE_INTEGER) }),
} as const;

function delayIn({ [DELAY]: delayMs }: { [DELAY]: number }): number {
  if (delayMs <= longestMs) return delayMs;
  // Those clients read these fields, and try again with the longest delay.
  throw matrixError(400, "M_UNKNOWN", TOO_LONG, {
    "org.matrix.msc4140.errcode": "M_MAX_DELAY_EXCEEDED",
    "org.matrix.msc4140.max_delay": longestMs,
  });
}

export const delayingRoutes = [
  route({
    ...byQuery,
    path: "/_matrix/client/v3/rooms/:roomId/send/:eventType/:txnId",
    async handle({
      server,
      requester,
      params: { roomId, eventType: type, txnId },
      query,
      request,
    }) {
      const transaction = [roomId, "send", type, txnId];
      const text = await readText(request, LIMITS.bodyBytes);
      // A transaction is known by its path, so a repeat need not carry the body again.
      const earlier = text === "" && (await findEarlierDelay(server, requester, transaction));
      if (earlier) return { delay_id: earlier };
      const { exact: content } = parseJsonInput(anyObject, text);
      const delayed = { roomId, type, content, transaction, delayMs: delayIn(query) };
      return { delay_id: await scheduleEvent(server, requester, delayed) };
    },
  }),

  route({
    ...byQuery,
    path: "/_matrix/client/v3/rooms/:roomId/state/:eventType/:stateKey",
    aliases: [
      "/_matrix/client/v3/rooms/:roomId/state/:eventType",
      "/_matrix/client/v3/rooms/:roomId/state/:eventType/",
    ],
    body: anyObject,
    async handle({ server, requester, params, query, exactBody }) {
      const { roomId, eventType: type, stateKey = "" } = params;
      const delayed = { roomId, type, stateKey, content: exactBody(), delayMs: delayIn(query) };
      return { delay_id: await scheduleEvent(server, requester, delayed) };
    },
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/v3/rooms/:roomId/delayed_event/:eventType/:txnId",
    aliases: [
      "/_matrix/client/unstable/org.matrix.msc4140/rooms/:roomId/delayed_event/:eventType/:txnId",
    ],
    access: "user",
    guests: true,
    rate: "delayEvent",
    body: z.object({
      delay_ms: z.int().positive(),
      state_key: optional(z.string()),
      content: anyObject,
    }),
    async handle({
      server,
      requester,
      params: { roomId, eventType: type, txnId },
      body,
      exactBody,
    }) {
      if (body.delay_ms > longestMs) throw matrixError(400, "M_DELAY_TOO_LARGE", TOO_LONG);
      const delayId = await scheduleEvent(server, requester, {
        roomId,
        type,
        stateKey: body.state_key,
        content: exactBody().content as JsonObject,
        delayMs: body.delay_ms,
        transaction: [roomId, "delayed_event", type, txnId],
      });
      return { delay_id: delayId };
    },
  }),
];
