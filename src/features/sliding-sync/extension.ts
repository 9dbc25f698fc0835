import type { RoomId } from "../../protocol/identifiers.ts";
import type { JsonStream } from "../../protocol/json-stream.ts";
import type { JsonObject } from "../../protocol/json.ts";

/** An extension's part of a response, and whether it is worth ending a wait for. */
export interface Extension {
  body: JsonObject | JsonStream;
  hasNews: boolean;
}

export const eventPerRoom = (events: readonly (readonly [RoomId, JsonObject])[]): Extension => ({
  body: { rooms: Object.fromEntries(events) },
  hasNews: events.length > 0,
});
