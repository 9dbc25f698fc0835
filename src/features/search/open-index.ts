// Opens the search index, and starts it afresh if it does not describe this database.
import { randomBytes } from "node:crypto";
import type { Server } from "../../core/server/server.ts";
import { MEGABYTE } from "../../platform/limits/media.ts";
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import { randomToken } from "../../platform/random.ts";
import { Database, violates } from "../../store/database/database.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { FIRST_VOLUME, trimInPlace } from "../../store/search/first-volume.ts";
import {
  emptyMembers,
  guardCursor,
  type IndexCursor,
  putCursor,
  readIndex,
  replaceCursor,
  type StoredIndex,
  type Volume,
} from "../../store/search/index-cursor.ts";
import { findMarksBefore } from "../../store/search/indexable.ts";
import { createVolume } from "../../store/search/volumes.ts";

/** Raise this when the index's tables or tokens change. Every server then rebuilds its own. */
const INDEX_FORMAT = 2;

/** A rebuild takes this much of the latest history as a backlog, and then works back from there. */
const REBUILT_FIRST = { events: 20_000, segments: 40 };

export type Index = StoredIndex & { cursor: IndexCursor };

export const searchDatabase = ({ env }: Server): Database => new Database(env.SEARCH);

export const targetBytes = ({ settings }: Server): number => settings.SEARCH_TARGET_MB * MEGABYTE;

export const volumeBytes = (server: Server): number => targetBytes(server) / LIMITS.volumes;

export const newVolume = (): Volume => ({
  id: randomBytes(6).toString("hex"),
  bytes: 0,
  latestAt: 0,
});

/** The index is rebuilt for each epoch, since after a rollback other events may reuse the same keys. */
const generationOf = ({ epoch }: Server, format = INDEX_FORMAT): string => `${format} ${epoch}`;

/** An index of the first format had no bound, and may have no room for new tables. */
const makeRoom = (server: Server, { bytes, volumes }: StoredIndex): Query<unknown> =>
  bytes > targetBytes(server) && volumes.includes(FIRST_VOLUME) ? trimInPlace() : known(undefined);

/**
 * Returns false if the index has changed since it was read. The old volumes are left for the job to
 * drop, since together they could take D1 too long.
 */
export async function startAfresh(server: Server, stored: StoredIndex): Promise<boolean> {
  const marks = await server.db.run(findMarksBefore(REBUILT_FIRST));
  const hasOlder = marks.eventKey > 0 || marks.segmentKey > 0;
  const volume = newVolume();
  return commit(server, [
    makeRoom(server, stored),
    replaceCursor(stored.cursor, {
      ...marks,
      ...(hasOlder && { older: { ...marks, takesMessages: true }, reach: Date.now() }),
      generation: generationOf(server),
      revision: randomToken(9),
      volumes: [volume],
    }),
    emptyMembers(),
    createVolume(volume.id),
  ]);
}

/** Keeps an index of the first format as the oldest volume, so that nothing need be rebuilt. */
async function upgrade(server: Server, index: Index): Promise<void> {
  const volume = newVolume();
  await commit(server, [
    makeRoom(server, index),
    createVolume(volume.id),
    replaceCursor(index.cursor, {
      ...index.cursor,
      generation: generationOf(server),
      revision: randomToken(9),
      volumes: [{ id: FIRST_VOLUME, bytes: index.bytes, latestAt: Date.now() }, volume],
    }),
  ]);
}

export async function openIndex(server: Server): Promise<Index> {
  const stored = await readIndex(searchDatabase(server));
  const { cursor } = stored;
  if (cursor?.generation === generationOf(server)) return { ...stored, cursor };
  if (cursor?.generation === generationOf(server, 1)) await upgrade(server, { ...stored, cursor });
  else await startAfresh(server, stored);
  return openIndex(server);
}

/** Returns false if another step got there first. */
async function commit(server: Server, changes: Query<unknown>[]): Promise<boolean> {
  try {
    await searchDatabase(server).batch(changes);
    return true;
  } catch (error) {
    if (violates(error, "stale")) return false;
    throw error;
  }
}

/** Makes changes and moves the cursor, or returns false if the index is no longer at `from`. */
export const advanceIndex = (
  server: Server,
  { from, to }: Record<"from" | "to", IndexCursor>,
  changes: Query<unknown>[],
): Promise<boolean> =>
  commit(server, [
    guardCursor(from),
    together(changes),
    putCursor({ ...to, revision: randomToken(9) }),
  ]);

export interface IndexSummary {
  bytes: number;
  /** Messages that were sent before this time may not be found. */
  reach: number | undefined;
  isRebuilding: boolean;
}

export async function describeIndex(server: Server): Promise<IndexSummary> {
  const { bytes, cursor } = await readIndex(searchDatabase(server));
  return { bytes, reach: cursor?.reach, isRebuilding: cursor?.older?.takesMessages === true };
}
