// https://spec.matrix.org/v1.19/client-server-api/#sending-events-to-a-room
import * as z from "zod";
import { pretendEventId } from "../../../core/requester/restrictions.ts";
import { redactEvent, sendMessageEvent, sendStateEvent } from "../../../features/rooms/send.ts";
import { type Route, route } from "../../http/route.ts";
import { anyObject, optional } from "../../http/schemas.ts";
import { readTiming } from "./timing.ts";

const pretend = (): object => ({ event_id: pretendEventId() });

export const sendingRoutes: Route[] = [
  route({
    method: "PUT",
    path: "/_matrix/client/v3/rooms/:roomId/send/:eventType/:txnId",
    access: "user",
    recallsCaller: "to write",
    guests: true,
    whileSuspended: true,
    pretend,
    body: anyObject,
    async handle({
      server,
      requester,
      params: { roomId, eventType: type, txnId },
      queries,
      exactBody,
    }) {
      const content = exactBody();
      const timing = readTiming({ server, queries });
      return {
        event_id: await sendMessageEvent(server, requester, {
          roomId,
          type,
          txnId,
          content,
          timing,
        }),
      };
    },
  }),
  route({
    method: "PUT",
    path: "/_matrix/client/v3/rooms/:roomId/state/:eventType/:stateKey",
    aliases: [
      "/_matrix/client/v3/rooms/:roomId/state/:eventType",
      "/_matrix/client/v3/rooms/:roomId/state/:eventType/",
    ],
    access: "user",
    recallsCaller: "to write",
    guests: true,
    pretend,
    body: anyObject,
    async handle({
      server,
      requester,
      params: { roomId, eventType: type, stateKey },
      queries,
      exactBody,
    }) {
      const content = exactBody();
      return {
        event_id: await sendStateEvent(server, requester, {
          roomId,
          type,
          stateKey: stateKey ?? "",
          content,
          timing: readTiming({ server, queries }),
        }),
      };
    },
  }),
  route({
    method: "PUT",
    path: "/_matrix/client/v3/rooms/:roomId/redact/:eventId/:txnId",
    access: "user",
    recallsCaller: "to write",
    whileSuspended: true,
    pretend,
    body: z.object({ reason: optional(z.string()) }),
    async handle({
      server,
      requester,
      params: { roomId, eventId: target, txnId },
      body,
      exactBody,
    }) {
      const content = { ...exactBody(), reason: body.reason };
      const redaction = { roomId, target, content, txnId, endpoint: `redact/${target}` };
      return { event_id: await redactEvent(server, requester, redaction) };
    },
  }),
];
