// https://github.com/matrix-org/matrix-spec-proposals/pull/4140
import * as z from "zod";
import {
  type DelayRequest,
  findEarlierDelay,
  scheduleEvent,
} from "../../../features/rooms/schedule-delayed-events.ts";
import { DELAY_LIMITS } from "../../../platform/limits/calls.ts";
import { LIMITS } from "../../../platform/limits/requests.ts";
import { matrixError } from "../../../protocol/errors.ts";
import type { JsonObject } from "../../../protocol/json.ts";
import { parseJsonInput, readText } from "../../http/input.ts";
import { type Call, route } from "../../http/route.ts";
import { anyObject, count, optional } from "../../http/schemas.ts";
import { readTiming } from "./timing.ts";

const DELAY = "org.matrix.msc4140.delay";

const { longestMs } = DELAY_LIMITS;

const TOO_LONG = `An event may be delayed by at most ${longestMs} ms`;

/** Deployed clients delay an event with a query parameter on the ordinary sending endpoints. */
const byQuery = {
  method: "PUT",
  onlyWithQuery: DELAY,
  access: "user",
  guests: true,
  rate: "delayEvent",
  stores: true,
  query: z.object({ [DELAY]: count(Number.MAX_SAFE_INTEGER) }),
} as const;

function delayIn({ [DELAY]: delayMs }: { [DELAY]: number }): number {
  if (delayMs <= longestMs) return delayMs;
  // Deployed clients read these fields, and try again with the longest delay.
  throw matrixError(400, "M_UNKNOWN", TOO_LONG, {
    "org.matrix.msc4140.errcode": "M_MAX_DELAY_EXCEEDED",
    "org.matrix.msc4140.max_delay": longestMs,
  });
}

async function schedule(
  call: Pick<Call<string, "user">, "server" | "requester" | "queries">,
  request: Omit<DelayRequest, "timing">,
): Promise<object> {
  const delayed = { ...request, timing: readTiming(call) };
  return { delay_id: await scheduleEvent(call.server, call.requester, delayed) };
}

export const delayingRoutes = [
  route({
    ...byQuery,
    path: "/_matrix/client/v3/rooms/:roomId/send/:eventType/:txnId",
    async handle({ params: { roomId, eventType: type, txnId }, query, request, ...call }) {
      const transaction = [roomId, "send", type, txnId];
      const text = await readText(request, LIMITS.bodyBytes);
      // A transaction is identified by its path, so a retry need not carry the body again.
      const earlier = !text && (await findEarlierDelay(call.server, call.requester, transaction));
      if (earlier) return { delay_id: earlier };
      const { exact: content } = parseJsonInput(anyObject, text);
      return schedule(call, { roomId, type, content, transaction, delayMs: delayIn(query) });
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
    handle: ({ params: { roomId, eventType: type, stateKey = "" }, query, exactBody, ...call }) =>
      schedule(call, { roomId, type, stateKey, content: exactBody(), delayMs: delayIn(query) }),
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
    stores: true,
    body: z.object({
      delay_ms: z.int().positive(),
      state_key: optional(z.string()),
      content: anyObject,
    }),
    handle({ params: { roomId, eventType: type, txnId }, body, exactBody, ...call }) {
      if (body.delay_ms > longestMs) throw matrixError(400, "M_DELAY_TOO_LARGE", TOO_LONG);
      return schedule(call, {
        roomId,
        type,
        stateKey: body.state_key,
        content: exactBody().content as JsonObject,
        delayMs: body.delay_ms,
        transaction: [roomId, "delayed_event", type, txnId],
      });
    },
  }),
];
