import type { JsonObject } from "../../protocol/json.ts";
import type { Viewer } from "../../store/event-views.ts";
import { parsePdu } from "../../store/events.ts";
import type { Query } from "../../store/sql.ts";
import { viewStateAt } from "../../store/state-views.ts";
import type { SyncRoom } from "../../store/sync-rooms.ts";
import { toStrippedEvent } from "../rooms/read/seen-events.ts";
import { byRoom } from "./timeline.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#stripped-state */
const STRIPPED_TYPES = [
  "m.room.create",
  "m.room.join_rules",
  "m.room.name",
  "m.room.avatar",
  "m.room.topic",
  "m.room.canonical_alias",
  "m.room.encryption",
];

/** What each room showed of itself when the user was invited or knocked, by room ID. */
export function readStrippedState(
  viewer: Viewer,
  rooms: readonly SyncRoom[],
): Query<Map<string, JsonObject[]>> {
  const wanted = rooms.flatMap(({ roomKey, memberPosition: at, memberSender }) =>
    [
      ...STRIPPED_TYPES.map((type) => ({ type, stateKey: "" })),
      ...[...new Set([memberSender, viewer.userId])].map((stateKey) => ({
        type: "m.room.member",
        stateKey,
      })),
    ].map((key) => ({ ...key, roomKey, at })),
  );
  return viewStateAt(viewer, wanted).map(
    (views) =>
      new Map(
        byRoom(views)
          .entries()
          .map(([roomId, group]) => [
            roomId,
            group.map(({ json }) => toStrippedEvent(parsePdu(json))),
          ]),
      ),
  );
}
