import type { RoomId } from "../../protocol/identifiers.ts";
import { parseJsonObject } from "../../protocol/json.ts";
import { type Query, readInChunks, sql } from "../database/sql.ts";
import type { AccountDataEvent } from "./account-data.ts";

/** The account data of some rooms, or the global kind, each after its own stream position. */
export const listAccountDataAfter = (
  userKey: number,
  scopes: readonly { roomId: RoomId | undefined; after: number }[],
): Query<AccountDataEvent[]> =>
  readInChunks<{ roomId: RoomId | null; type: string; content: string }>(
    scopes.map(({ roomId = "", after }) => ({ roomId, after })),
    (rows) => sql`
      SELECT nullif(a.room_id, '') AS roomId, a.type, a.content FROM ${rows} AS scope
      CROSS JOIN account_data AS a ON a.user_key = ${userKey} AND a.room_id = scope.value ->> 'roomId'
      WHERE a.changed_at > scope.value ->> 'after'`,
  ).map((rows) =>
    rows.map(({ roomId, type, content }) => ({
      roomId: roomId ?? undefined,
      type,
      content: parseJsonObject(content),
    })),
  );
