import { defineJob } from "../../core/jobs/job.ts";
import type { Server } from "../../core/server/server.ts";
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import { randomLetters } from "../../platform/random.ts";
import { notFound } from "../../protocol/errors.ts";
import { type EventId, type RoomId, serverNameOf } from "../../protocol/identifiers.ts";
import {
  findHistoryPoint,
  findHistoryPurge,
  finishHistoryPurge,
  insertHistoryPurge,
  listEventsToPurge,
  listUnfinishedHistoryPurges,
  type StoredHistoryPurge,
} from "../../store/moderation/history-purges.ts";
import { keyOfRoom } from "../../store/room/commit.ts";
import type { MovedEvent } from "../../store/segments/format.ts";
import { ignoreUnreadable, readLocated, readSegment } from "../../store/segments/read.ts";
import { listSegmentsIn, locateIds } from "../../store/segments/segments.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";
import { erase, eraseMoved } from "./erase-events.ts";

export const purgeHistoryJob = defineJob<{ purgeId: string }>("purge-history");

/** The place in the room's history up to which it has been purged. */
interface Progress {
  position: number;
  offset: number;
  /** The segments come after D1, so that they have any event that moved before its turn there. */
  inSegments?: boolean;
  metUnreadable?: boolean;
}

const START: Progress = { position: 0, offset: 0 };

interface Request {
  roomId: RoomId;
  beforeEvent: EventId | undefined;
  sentBefore: number | undefined;
  /** Whether local users' messages are purged too. This server may hold the only copy of them. */
  includesLocal: boolean;
}

async function findPurgePoint(
  { db, env }: Server,
  roomId: RoomId,
  eventId: EventId | undefined,
): Promise<HistoryPoint | undefined> {
  const [point, located] = await db.batch([
    findHistoryPoint(roomId, eventId),
    locateIds(eventId ? [eventId] : [], keyOfRoom(roomId)),
  ]);
  if (point) return point;
  const [found] = await readLocated(env.MEDIA, located);
  if (!found || found.event.position === null) return undefined;
  return { position: found.event.position, offset: found.event.backfill_offset ?? 0 };
}

/** Returns the purge's ID. */
export async function startHistoryPurge(
  server: Server,
  admin: Admin,
  request: Request,
): Promise<string> {
  const { roomId, beforeEvent, sentBefore = Number.MAX_SAFE_INTEGER, includesLocal } = request;
  const before = await findPurgePoint(server, roomId, beforeEvent);
  if (!before) throw notFound(beforeEvent ? "The room has no such event" : "Room not found");
  const purgeId = randomLetters(16);
  await purgeHistoryJob.start(server, { purgeId });
  await server.db.batch([
    insertHistoryPurge(purgeId, { roomId, before, sentBefore, includesLocal }),
    logAction(admin, { action: "Purged history", target: roomId }),
  ]);
  return purgeId;
}

/** Restarts unfinished purges, since a restored database has their rows but not their jobs. */
export async function resumeHistoryPurges(server: Server): Promise<void> {
  const unfinished = await server.db.run(listUnfinishedHistoryPurges());
  await Promise.all(unfinished.map(({ purgeId }) => purgeHistoryJob.start(server, { purgeId })));
}

export async function purgeHistory(
  server: Server,
  { purgeId }: { purgeId: string },
  after = START,
): Promise<Progress | undefined> {
  const purge = await server.db.run(findHistoryPurge(purgeId));
  if (purge?.finishedAt !== null) return undefined;
  if (!after.inSegments) return purgeInDatabase(server, purgeId, after);
  const next = await purgeInSegments(server, purge, after);
  // A purge that could not read a segment stays unfinished, and upkeep starts it again.
  if (!next && !after.metUnreadable) await server.db.run(finishHistoryPurge(purgeId));
  return next;
}

async function purgeInDatabase(
  server: Server,
  purgeId: string,
  after: Progress,
): Promise<Progress> {
  const events = await server.db.run(listEventsToPurge(purgeId, after));
  const last = events.at(-1);
  if (!last) return { ...START, inSegments: true };
  return (await erase(server, events)) ? { position: last.position, offset: last.offset } : after;
}

/** Holds for the events that `listEventsToPurge` would give if they were in D1. */
function covers(
  { name }: Server,
  { before, sentBefore, includesLocal }: StoredHistoryPurge,
  { position, backfill_offset, sent_at, sender }: MovedEvent,
): boolean {
  if (position === null || sent_at >= sentBefore) return false;
  const isBefore = (position - before.position || (backfill_offset ?? 0) - before.offset) < 0;
  return isBefore && (includesLocal || serverNameOf(sender) !== name);
}

async function purgeInSegments(
  server: Server,
  purge: StoredHistoryPurge,
  after: Progress,
): Promise<Progress | undefined> {
  const { roomId, version, before } = purge;
  const range = { after, upTo: before, direction: "f" } as const;
  const segments = await server.db.run(
    listSegmentsIn(keyOfRoom(roomId), range, UPKEEP_LIMITS.segmentsErasedPerStep),
  );
  const last = segments.at(-1);
  if (!last) return undefined;
  const contents = await Promise.all(
    segments.map(async (segment) =>
      segment.messages === 0 ? [] : readSegment(server.env.MEDIA, segment).catch(ignoreUnreadable),
    ),
  );
  const found = segments.flatMap((segment, index) =>
    (contents[index] ?? [])
      .filter((event) => covers(server, purge, event))
      .map((event) => ({ event, segment, roomId, version })),
  );
  if (!(await eraseMoved(server, found))) return after;
  const metUnreadable = after.metUnreadable || contents.includes(undefined);
  return { ...last.last, inSegments: true, metUnreadable };
}
