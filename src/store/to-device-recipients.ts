import type { UserId } from "../protocol/identifiers.ts";
import { each, type Query, sql } from "./sql.ts";

export interface RecipientDevice {
  userId: UserId;
  deviceId: string;
  deviceKey: number;
}

/** Every device of those of these users who are local. */
export const listRecipientDevices = (userIds: Iterable<UserId>): Query<RecipientDevice[]> =>
  sql`SELECT user_id AS userId, device_id AS deviceId, device_key AS deviceKey
      FROM ${each(userIds)} CROSS JOIN users ON user_id = value
      CROSS JOIN devices USING (user_key)`.all();
