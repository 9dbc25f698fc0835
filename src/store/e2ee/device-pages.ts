// One local user's devices, a page at a time, since their keys may add up to many megabytes.
import type { UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { type Query, sql } from "../database/sql.ts";
import { type DeviceKeys, type KeyRow, parseSignatures } from "./device-keys.ts";

/** With the largest keys, this many devices about fill a page's budget in bytes. */
const DEVICES_PER_PAGE = 120;

export interface DevicePage {
  /** The page's devices that have keys. */
  devices: DeviceKeys[];
  /** The device ID after which the next page starts, if there may be one. */
  next: string | undefined;
}

export const readDevicePage = (userId: UserId, after?: string): Query<DevicePage> =>
  sql`SELECT user_id AS userId, device_id AS deviceId, display_name AS displayName, content, signatures
      FROM users CROSS JOIN devices USING (user_key) LEFT JOIN device_keys USING (device_key)
      WHERE user_id = ${userId} AND ${after === undefined ? sql`TRUE` : sql`device_id > ${after}`}
      ORDER BY device_id LIMIT ${DEVICES_PER_PAGE}`
    .all<KeyRow<DeviceKeys>>()
    .map((rows) => ({
      devices: rows
        .filter(({ content }) => content)
        .map((row) => ({ ...row, signatures: parseSignatures(row.signatures) })),
      next: rows[DEVICES_PER_PAGE - 1]?.deviceId,
    }));

/** Yields a user's devices that have keys. `first` is their first page, if the caller has read it. */
export async function* scanDevices(
  db: Database,
  userId: UserId,
  first?: DevicePage,
): AsyncGenerator<DeviceKeys> {
  let page = first ?? (await db.run(readDevicePage(userId)));
  yield* page.devices;
  while (page.next !== undefined) {
    page = await db.run(readDevicePage(userId, page.next));
    yield* page.devices;
  }
}
