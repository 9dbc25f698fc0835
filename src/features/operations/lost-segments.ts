// What an admin can do about a segment whose object is missing or damaged: put it back, or give it up.
import { createHash } from "node:crypto";
import type { Server } from "../../core/server/server.ts";
import type { LostSegment, LostSegmentsPage } from "../../platform/archive.ts";
import { invalidParam, notFound } from "../../protocol/errors.ts";
import { type Query, together } from "../../store/database/sql.ts";
import {
  type DescribedKeySegment,
  describeKeySegment,
  dropKeySegments,
} from "../../store/e2ee/key-segments.ts";
import { putOriginal } from "../../store/media/media-bucket.ts";
import {
  type AuditedSegment,
  listSegmentsFrom,
  markProblem,
} from "../../store/operations/segment-audit.ts";
import {
  deleteLostReactions,
  deleteLostSegment,
  type DescribedSegment,
  describeSegment,
  listStubs,
} from "../../store/segments/lost.ts";
import { ignoreUnreadable, readContents } from "../../store/segments/read.ts";
import { forgetMovedInSearch } from "../../store/segments/retirement.ts";
import { guardSegments } from "../../store/segments/segments.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { invalidateRoomWriter } from "../moderation/block-room.ts";
import { commitErasure } from "../moderation/erase-events.ts";
import { findLostMessages } from "../search/lost-messages.ts";
import { examineSegments, markChanges } from "./audit-segments.ts";
import { conflict } from "./backup/steps.ts";

/**
 * The segments that one request reads to find those that are lost. R2's list is not enough, since on a
 * local server it still has an object whose file has been deleted or has decayed.
 */
export const SEGMENTS_READ = 250;

type Described = DescribedSegment | DescribedKeySegment;

const describe = (folder: string): Query<Described | undefined> =>
  together([describeSegment(folder), describeKeySegment(folder)]).map(
    ([ofEvents, ofKeys]) => ofEvents ?? ofKeys,
  );

/** Describes those of the examined segments that could not be read. */
export async function describeLostAmong(
  server: Server,
  examined: readonly AuditedSegment[],
): Promise<LostSegment[]> {
  const lost = examined.flatMap(({ folder, problem }) => (problem ? { folder, problem } : []));
  if (lost.length === 0) return [];
  const described = await server.db.batch(lost.map(({ folder }) => describe(folder)));
  return lost.flatMap((segment, index): LostSegment | [] => {
    const found = described[index];
    if (!found) return [];
    if ("userId" in found) return { ...segment, user_id: found.userId, keys: found.keys };
    const { roomId, events, earliestAt, latestAt } = found;
    return { ...segment, room_id: roomId, events, earliest_ts: earliestAt, latest_ts: latestAt };
  });
}

/** Reads the segments from a key on, and notes their problems for the doctor and the mover. */
export async function listLostSegments(server: Server, from: number): Promise<LostSegmentsPage> {
  const listed = await server.db.run(listSegmentsFrom(from, SEGMENTS_READ + 1));
  const examined = await examineSegments(server, listed.slice(0, SEGMENTS_READ));
  await server.db.run(markChanges(listed, examined));
  return {
    segments: await describeLostAmong(server, examined),
    next_token: listed[SEGMENTS_READ]?.key.toString(),
  };
}

async function requireSegment({ db }: Server, folder: string): Promise<Described> {
  const segment = await db.run(describe(folder));
  if (!segment) throw notFound("No segment has that folder");
  return segment;
}

/** Takes only the very bytes that were written. An earlier version may have text that was redacted. */
export async function putSegmentBack(
  server: Server,
  admin: Admin,
  { folder, bytes }: { folder: string; bytes: Uint8Array },
): Promise<void> {
  const segment = await requireSegment(server, folder);
  if (createHash("md5").update(bytes).digest("hex") !== segment.md5)
    throw invalidParam("Those bytes are not the segment as it was written");
  await putOriginal(server, folder, bytes);
  await server.db.batch([
    markProblem({ ...segment, problem: null }),
    logAction(
      admin,
      "userId" in segment
        ? { action: "Put backed-up keys back", target: segment.userId, detail: folder }
        : { action: "Put history back", target: segment.roomId, detail: folder },
    ),
  ]);
}

/** Removes an unreadable segment's events from its room, or its keys from their backup, so that reading goes on past them. */
export async function giveSegmentUp(server: Server, admin: Admin, folder: string): Promise<void> {
  const segment = await requireSegment(server, folder);
  if (await readContents(server.env.MEDIA, folder).catch(ignoreUnreadable))
    throw conflict("That segment can be read, so nothing is lost");
  if (!("userId" in segment)) return giveHistoryUp(server, admin, segment);
  await server.db.batch([
    dropKeySegments([segment]),
    logAction(admin, {
      action: "Gave up lost backed-up keys",
      target: segment.userId,
      detail: folder,
    }),
  ]);
}

async function giveHistoryUp(
  server: Server,
  admin: Admin,
  segment: DescribedSegment,
): Promise<void> {
  const { roomId, folder } = segment;
  const indexed = await findLostMessages(server, segment);
  const stubs = await server.db.run(listStubs(segment));
  const isDone = await commitErasure(
    server,
    stubs.map((key) => ({ key, roomId })),
    {
      before: guardSegments([segment]),
      after: together([
        deleteLostSegment(segment, stubs),
        forgetMovedInSearch(indexed),
        invalidateRoomWriter(roomId),
        logAction(admin, { action: "Gave up lost history", target: roomId, detail: folder }),
      ]),
    },
  );
  if (!isDone) throw conflict("The segment has just changed");
  await deleteLostReactions(server.db, segment);
}
