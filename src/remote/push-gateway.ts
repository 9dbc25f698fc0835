// https://spec.matrix.org/v1.19/push-gateway-api/#post_matrixpushv1notify
import { PUSHER_LIMITS } from "../platform/limits/delivery.ts";
import { exactJson } from "../protocol/canonical-json.ts";
import type { Json, JsonObject } from "../protocol/json.ts";
import { ignoreRemoteError } from "./errors.ts";
import { errorFrom, guardedFetch, readJsonReply, type Sender } from "./outbound.ts";

/** Returns the pushkeys that the gateway rejects. Throws a RemoteError unless it took the push. */
export async function notifyGateway(
  sender: Sender,
  url: URL,
  notification: JsonObject,
): Promise<Json[]> {
  const response = await guardedFetch(sender, url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: exactJson({ notification }),
    timeoutMs: PUSHER_LIMITS.gatewayMs,
    maxBytes: PUSHER_LIMITS.gatewayReplyBytes,
  });
  if (!response.ok) throw await errorFrom(url.host, response);
  // It has been delivered whatever the body holds, and a retry would alert the user twice.
  const reply = await readJsonReply(url.host, response).catch(ignoreRemoteError);
  return Array.isArray(reply?.rejected) ? reply.rejected : [];
}
