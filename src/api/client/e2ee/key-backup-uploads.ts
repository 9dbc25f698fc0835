// Parses uploads to a key backup. The parsers walk the exact body, because a schema for a whole
// record would drop a `__proto__` key.
import * as z from "zod";
import { badJson } from "../../../protocol/errors.ts";
import { isJsonObject, type JsonObject } from "../../../protocol/json.ts";
import type { BackupSession } from "../../../store/e2ee/key-backups.ts";
import { parseShape } from "../../http/input.ts";

const exactObject = z.custom<JsonObject>(isJsonObject, "Expected an object");

const keyData = z.object({
  first_message_index: z.int().nonnegative(),
  forwarded_count: z.int().nonnegative(),
  is_verified: z.boolean(),
  session_data: exactObject,
});
const roomKeys = z.object({ sessions: exactObject });
const allKeys = z.object({ rooms: exactObject });

export function parseKey(roomId: string, sessionId: string, input: unknown): BackupSession {
  const key = parseShape(keyData, input, badJson);
  return {
    roomId,
    sessionId,
    isVerified: Number(key.is_verified),
    firstMessageIndex: key.first_message_index,
    forwardedCount: key.forwarded_count,
    data: JSON.stringify(key.session_data),
  };
}

export const parseRoomKeys = (roomId: string, input: unknown): BackupSession[] =>
  Object.entries(parseShape(roomKeys, input, badJson).sessions).map(([sessionId, key]) =>
    parseKey(roomId, sessionId, key),
  );

export const parseAllKeys = (input: unknown): BackupSession[] =>
  Object.entries(parseShape(allKeys, input, badJson).rooms).flatMap(([roomId, keys]) => {
    // One imported key with an odd room ID must not block the uploads of all the others.
    if (!roomId.startsWith("!")) throw badJson("rooms: Expected room IDs as keys");
    return parseRoomKeys(roomId, keys);
  });
