// https://spec.matrix.org/v1.19/client-server-api/#room_events
import { type JsonObject, textOrNothing } from "../../protocol/json.ts";
import { richTopicOf } from "../../protocol/room-summary.ts";

export const SEARCH_KEYS = ["content.body", "content.name", "content.topic"] as const;

export type SearchKey = (typeof SEARCH_KEYS)[number];

/** The part of an event that a search of these keys looks at. */
export function searchableText(
  { type, content }: { type: string; content: JsonObject },
  keys: readonly SearchKey[] = SEARCH_KEYS,
): string {
  if (type === "m.room.message" && keys.includes("content.body"))
    return textOrNothing(content.body) ?? "";
  if (type === "m.room.name" && keys.includes("content.name"))
    return textOrNothing(content.name) ?? "";
  if (type === "m.room.topic" && keys.includes("content.topic"))
    return [...new Set([textOrNothing(content.topic), richTopicOf(content["m.topic"])])].join("\n");
  return "";
}
