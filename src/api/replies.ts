import { refusalFor } from "../features/failures.ts";
import type { Refusal } from "../protocol/errors.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#web-browser-clients */
export const CORS_HEADERS = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, DELETE, OPTIONS",
  "Access-Control-Allow-Headers": "X-Requested-With, Content-Type, Authorization, Date",
  "Access-Control-Expose-Headers": "Retry-After",
};

const JSON_HEADERS = {
  ...CORS_HEADERS,
  "Content-Type": "application/json",
  "Cache-Control": "no-store",
  "X-Content-Type-Options": "nosniff",
};

export const jsonReply = (body: object, status = 200): Response =>
  new Response(JSON.stringify(body), { status, headers: JSON_HEADERS });

/** Renders whatever a request threw. `route` is its pattern, since a real path holds users' text. */
export const errorReply = (error: unknown, route: string): Response =>
  refusalReply(refusalFor(error, route));

export function refusalReply({ status, body }: Refusal): Response {
  const reply = jsonReply(body, status);
  if (typeof body.retry_after_ms === "number") {
    reply.headers.set("Retry-After", String(Math.ceil(body.retry_after_ms / 1000)));
  }
  return reply;
}
