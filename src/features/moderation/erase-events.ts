import { fanOut } from "../../core/notifier/fan-out.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { moveHistoryJob } from "../../core/segments/move-job.ts";
import { type Server, stampOf } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { exactJson } from "../../protocol/canonical-json.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { redact } from "../../protocol/redaction.ts";
import { findRoomRules } from "../../protocol/room-versions.ts";
import { violates } from "../../store/database/database.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import {
  eraseMessages,
  hasMoreRecalledThan,
  type OldEvent,
} from "../../store/moderation/retention.ts";
import { parsePdu } from "../../store/room/events.ts";
import { type FoundEvent, recallEvents } from "../../store/segments/recall.ts";
import { guardInDatabase } from "../../store/segments/segments.ts";
import { freeSpace } from "./pack-events.ts";

/** Erasing waits while more moved events than this are back in D1, or it could fill the database. */
const MOST_RECALLED = 5000;
const REWRITE_PAUSE_MS = 1000;

type Erased = Parameters<typeof eraseMessages>[0][number];

/** An event in its redacted form, so that its hashes and signatures still hold. */
function erasedFormOf({ key, roomId, version, json }: OldEvent): Erased | undefined {
  const rules = findRoomRules(version);
  return json && rules
    ? { key, roomId, json: exactJson(redact(parsePdu(json), rules)) }
    : undefined;
}

/** Erases events between two other queries. Returns false if a guard among those fails. */
export async function commitErasure(
  server: Server,
  events: readonly Erased[],
  { before, after }: Record<"before" | "after", Query<unknown>>,
): Promise<boolean> {
  const written = await writeAndWake(
    server,
    together([before, eraseMessages(events), after]),
  ).catch((error: unknown) => {
    if (!violates(error, "stale")) throw error;
  });
  if (!written) return false;
  const [, { position, recounted }] = written;
  // The erasure bypassed the rooms' objects, which must still learn of it and lower badges.
  await fanOut(recounted, (roomId) =>
    objectStub(server, "ROOMS", roomId).resume(position, stampOf(server)),
  );
  return true;
}

/**
 * Erases messages that were read from D1, and runs `record` in the same transaction. Returns false,
 * having done nothing, if one of them has moved since.
 */
export async function erase(
  server: Server,
  events: readonly OldEvent[],
  record: Query<unknown> = known(undefined),
): Promise<boolean> {
  const erased = events.flatMap((event) => erasedFormOf(event) ?? []);
  const before = guardInDatabase(erased.map(({ key }) => key));
  if (!(await commitErasure(server, erased, { before, after: record }))) return false;
  await freeSpace(server);
  return true;
}

/**
 * Erases moved messages by recalling them to D1 first, and has their segments rewritten. Returns
 * false, having done nothing, if a segment has changed or the rewriting has fallen behind.
 */
export async function eraseMoved(
  server: Server,
  found: readonly (FoundEvent & { roomId: RoomId; version: string })[],
  record: Query<unknown> = known(undefined),
): Promise<boolean> {
  const due = found.flatMap(({ event, segment, ...room }) => {
    const erased = erasedFormOf({ ...room, key: event.event_key, json: event.json });
    const isErasedAlready = event.position === null && erased?.json === event.json;
    return erased && !isErasedAlready ? { event, segment, erased } : [];
  });
  if (due.length === 0) {
    await server.db.run(record);
    return true;
  }
  await moveHistoryJob.start(server);
  if (await server.db.run(hasMoreRecalledThan(MOST_RECALLED))) {
    await scheduler.wait(REWRITE_PAUSE_MS);
    return false;
  }
  const erased = due.map((each) => each.erased);
  return commitErasure(server, erased, { before: recallEvents(due), after: record });
}
