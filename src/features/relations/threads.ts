import type { RoomId } from "../../protocol/identifiers.ts";
import { relationOf } from "../../protocol/relations.ts";
import type { Viewer } from "../../store/event-views.ts";
import { viewThreads } from "../../store/relation-views.ts";
import { requireRoomAccess } from "../rooms/read/access.ts";
import { boundsOf } from "../rooms/read/history.ts";
import {
  type ClientEvent,
  erase,
  isVisible,
  see,
  toClientEvent,
} from "../rooms/read/seen-events.ts";
import type { Server } from "../server.ts";
import { formatHistoryToken } from "../tokens.ts";
import { readBundles } from "./bundles.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#querying-threads-in-a-room */
export async function readThreads(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
  { include, from, limit }: { include: "all" | "participated"; from?: string; limit: number },
): Promise<{ chunk: ClientEvent[]; next_batch?: string }> {
  const access = await requireRoomAccess(server, viewer, roomId);
  const reader = { viewer, ignored: access.ignored, upTo: access.historyUpTo };
  const found = await server.db.run(
    viewThreads(reader, roomId, {
      from: boundsOf({ dir: "b", from }, access).upTo,
      limit: limit + 1,
      participated: include === "participated",
    }),
  );
  const roots = found
    .slice(0, limit)
    .map((view) => see(view, viewer.userId))
    .filter((root) => isVisible(root) && !relationOf(root.pdu))
    .map((root) =>
      access.ignored.has(root.pdu.sender) ? { ...root, pdu: erase(root.view, root.pdu) } : root,
    );
  const bundle = await server.db.run(readBundles(reader, roots));
  const next = found[limit];
  return {
    chunk: roots
      .map(bundle)
      .filter(({ relations }) => relations?.["m.thread"])
      .map(toClientEvent),
    next_batch:
      next &&
      formatHistoryToken(server.epoch, {
        position: next.latestPosition,
        offset: next.latestOffset,
      }),
  };
}
