// A segment's object, and the locators that lead to it. Nothing here uses a binding, so Node can too.
import { createHash } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import type { EventId, UserId } from "../../protocol/identifiers.ts";
import type { HistoryVisibility } from "../../protocol/visibility.ts";

/**
 * An event's row of `events`, under the names of its columns, and its JSON. Objects are never
 * migrated, so `readSegment` must fill in any column that the table gains.
 */
export interface MovedEvent {
  event_key: number;
  event_id: EventId;
  room_key: number;
  type: string;
  state_key: null;
  sender: UserId;
  contains_url: number;
  sent_at: number;
  untimely: number;
  outcome: "accepted" | "soft-failed" | "rejected" | "outlier";
  auth_ids: null;
  relay: number;
  position: number | null;
  backfill_offset: number | null;
  follows_gap: number;
  state_base: number | null;
  state_deltas: string | null;
  visibility: HistoryVisibility | null;
  sender_member: number | null;
  replaces: number | null;
  redacted_by: number | null;
  json: string;
}

/** The columns of `events`, in the table's order. */
export const EVENT_COLUMNS = [
  "event_key",
  "event_id",
  "room_key",
  "type",
  "state_key",
  "sender",
  "contains_url",
  "sent_at",
  "untimely",
  "outcome",
  "auth_ids",
  "relay",
  "position",
  "backfill_offset",
  "follows_gap",
  "state_base",
  "state_deltas",
  "visibility",
  "sender_member",
  "replaces",
  "redacted_by",
] as const satisfies readonly (keyof MovedEvent)[];

const FORMAT = 1;
/** Far above any segment that is written, so only a damaged object reaches it. */
const MOST_UNPACKED_BYTES = 32_000_000;

export const encodeContents = (folder: string, contents: object): Uint8Array =>
  gzipSync(JSON.stringify({ format: FORMAT, folder, ...contents }));

/** Throws unless the bytes pass gzip's checksum, and were written for this folder. */
export function decodeContents<Contents>(name: string, bytes: Uint8Array): Contents {
  const text = gunzipSync(bytes, { maxOutputLength: MOST_UNPACKED_BYTES }).toString();
  const { format, folder, ...contents } = JSON.parse(text) as Record<string, unknown>;
  if (format !== FORMAT || folder !== name) throw new Error("The object is not this segment");
  return contents as Contents;
}

/** 47 bits of a hash, which SQLite stores in six bytes. */
export const locatorOfId = (id: string): number =>
  Math.floor(createHash("sha256").update(id).digest().readUIntBE(0, 6) / 2);

/**
 * The segments' ranges lead to an event whose key is its position, if its room is known. Any other
 * event needs a locator for its key, as does a message that search may find, knowing only the key.
 */
export function locatorsOf({ event_id, event_key, position, type }: MovedEvent): number[] {
  const needsKey = event_key !== position || type === "m.room.message";
  return needsKey ? [locatorOfId(event_id), -event_key] : [locatorOfId(event_id)];
}
