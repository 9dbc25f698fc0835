// https://spec.matrix.org/v1.19/server-server-api/#transactions
import * as z from "zod";
import { receiveEdus } from "../../features/federation/edus/receive-edus.ts";
import { receivePdus } from "../../features/federation/rooms/receive-pdus.ts";
import { ROOM_FEDERATION_LIMITS } from "../../platform/limits/federated-rooms.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import type { Json } from "../../protocol/json.ts";
import { type Route, route } from "../route.ts";
import { optional } from "../schemas.ts";

export const transactionRoutes: Route[] = [
  route({
    method: "PUT",
    path: "/_matrix/federation/v1/send/:txnId",
    aliases: ["/_matrix/federation/v1/send/:txnId/"],
    access: "server",
    body: z.object({
      pdus: optional(z.array(z.unknown()).max(ROOM_FEDERATION_LIMITS.pdusPerTransaction)),
      edus: optional(z.array(z.unknown()).max(ROOM_FEDERATION_LIMITS.edusPerTransaction)),
    }),
    maxBodyBytes: ROOM_FEDERATION_LIMITS.transactionBytes,
    maxJsonDepth: LIMITS.jsonDepth + 3,
    separableLists: ["pdus", "edus"],
    // Everything in a transaction is safe to receive twice, so its ID need not be remembered.
    async handle({ server, origin, exactBody }) {
      const { pdus, edus } = exactBody() as Record<"pdus" | "edus", Json[] | null | undefined>;
      const results = await receivePdus(server, origin, pdus ?? []);
      // An EDU may speak of an event, or of a member, that the same transaction brings.
      await receiveEdus(server, origin, edus ?? []);
      return { pdus: results };
    },
  }),
];
