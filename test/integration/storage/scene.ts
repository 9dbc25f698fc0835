import { expect } from "vitest";
import { path, type Reply, type Server, type User } from "../../support/index.ts";
import { ADMIN } from "../moderation/admin.ts";

export const LIMITED = { RATE_LIMITS: "on" };

const DAY_MS = 86_400_000;

/** How long each allowance takes to come back in full, from docs/guide/limits.md. */
const REFILL_MS = { user: DAY_MS / 2, federation: 5 * DAY_MS, server: DAY_MS / 2, servers: DAY_MS };

/** Makes it as if a holder had just stored so many times their allowance. */
export const spend = (server: Server, holder: string, kind: keyof typeof REFILL_MS, times = 1.1) =>
  server.query(
    `INSERT INTO allowances (holder, kind, since, bytes, full_at) VALUES (?1, ?2, ?3, 0, ?4)
     ON CONFLICT DO UPDATE SET full_at = ?4`,
    holder,
    kind,
    Date.now(),
    Math.round(Date.now() + REFILL_MS[kind] * times),
  );

export async function countedFor(server: Server, holder: string, kind: string): Promise<number> {
  const query = "SELECT bytes FROM allowances WHERE holder = ? AND kind = ?";
  return (await server.query(query, holder, kind))[0]?.bytes ?? 0;
}

export function expectToWait(reply: Reply | undefined, reason: RegExp): void {
  expect(reply).toBeRefused(429, "M_LIMIT_EXCEEDED");
  expect(reply?.body.error).toMatch(reason);
  expect(reply?.body.retry_after_ms).toBeGreaterThan(0);
}

export const say = (user: User, roomId: string, txnId: string = crypto.randomUUID()) =>
  user.put(path`/rooms/${roomId}/send/m.room.message/${txnId}`, { msgtype: "m.text", body: "Hi" });

export const overrideOf = ({ userId }: { userId: string }) =>
  ADMIN + path`/v1/users/${userId}/override_ratelimit`;
