import { RELATION_LIMITS } from "../../platform/limits/relations.ts";
import { MatrixError } from "../../protocol/errors.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { viewEvent, type Viewer } from "../../store/event-views.ts";
import { viewDescendants } from "../../store/relation-views.ts";
import { requireRoomAccess } from "../rooms/read/access.ts";
import { boundsOf, type PageRequest } from "../rooms/read/history.ts";
import {
  type ClientEvent,
  noSuchEvent,
  requireVisible,
  seeTimeline,
  toClientEvent,
} from "../rooms/read/seen-events.ts";
import type { Server } from "../server.ts";
import { formatHistoryToken, justBefore } from "../tokens.ts";
import { readBundles } from "./bundles.ts";

export interface ChildrenOf {
  roomId: RoomId;
  eventId: EventId;
  relType?: string;
  eventType?: string;
}

interface Children {
  chunk: ClientEvent[];
  next_batch?: string;
  prev_batch?: string;
  recursion_depth?: number;
}

/** https://spec.matrix.org/v1.19/client-server-api/#relationships-api */
export async function readChildren(
  server: Server,
  viewer: Viewer,
  { roomId, eventId, relType, eventType }: ChildrenOf,
  request: Omit<PageRequest, "filter"> & { recurse?: boolean },
): Promise<Children> {
  const { dir, from, limit, recurse } = request;
  const access = await requireRoomAccess(server, viewer, roomId).catch((error: unknown) => {
    throw error instanceof MatrixError ? noSuchEvent() : error;
  });
  const depth = recurse ? RELATION_LIMITS.recursionDepth : 1;
  const descent = { parentId: eventId, depth, relType, eventType };
  const page = { ...boundsOf(request, access), direction: dir, limit: limit + 1 };
  const [parent, found] = await server.db.batch([
    viewEvent(viewer, roomId, eventId),
    viewDescendants(viewer, roomId, descent, page),
  ]);
  requireVisible(parent, viewer);

  const { ignored, historyUpTo } = access;
  const views = found.slice(0, limit);
  const events = seeTimeline(views, { viewer: viewer.userId, ignored, filter: undefined });
  const bundle = await server.db.run(readBundles({ viewer, ignored, upTo: historyUpTo }, events));
  const last = found.length > limit ? views.at(-1) : undefined;
  return {
    chunk: events.map(bundle).map(toClientEvent),
    next_batch: last && formatHistoryToken(server.epoch, dir === "f" ? last : justBefore(last)),
    prev_batch: from || undefined,
    recursion_depth: recurse === undefined ? undefined : depth,
  };
}
