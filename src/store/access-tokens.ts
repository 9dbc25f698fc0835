import type { UserId } from "../protocol/identifiers.ts";
import { type Query, sql } from "./sql.ts";

export interface TokenOwner {
  userId: UserId;
  userKey: number;
  deviceId: string;
  deviceKey: number;
  admin: number;
  expiresAt: number | null;
}

export const findTokenOwner = (tokenHash: string): Query<TokenOwner | undefined> =>
  sql`SELECT user_id AS userId, user_key AS userKey, device_id AS deviceId,
        device_key AS deviceKey, admin, expires_at AS expiresAt
      FROM access_tokens JOIN devices USING (device_key) JOIN users USING (user_key)
      WHERE token_hash = ${tokenHash}`.first();

export const tokenExists = (tokenHash: string): Query<boolean> =>
  sql`SELECT 1 FROM access_tokens WHERE token_hash = ${tokenHash}`.exists();
