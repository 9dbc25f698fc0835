// While the index is behind, a search reads the events that it lacks, so that none is passed over.
import type { Server } from "../../core/server/server.ts";
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import { type MatrixError, unavailable } from "../../protocol/errors.ts";
import { scoreOf } from "../../protocol/words.ts";
import { isInRooms, listIndexable, listNewSegments } from "../../store/search/indexable.ts";
import type { IndexedMatch } from "../../store/search/search-index.ts";
import { searchTimeOf } from "./entries.ts";
import type { Search } from "./hits.ts";
import { searchableText } from "./text.ts";
import type { Progress } from "./update-index.ts";

/** The unindexed events that a search reads in each of up to `stepsPerRequest` steps. */
const UNINDEXED_EVENTS_PER_STEP = 2000;
/** How long the client is told to wait if the backlog is too long to read in those steps. */
const RETRY_AFTER_MS = 10_000;

const STEP = {
  scan: LIMITS.eventsScannedPerStep,
  limit: UNINDEXED_EVENTS_PER_STEP,
  bytes: LIMITS.bytesIndexedPerStep,
};

export const stillIndexing = (): MatrixError =>
  unavailable("Messages are still being indexed. Search again later", RETRY_AFTER_MS);

/** The matches after the index's cursor. Refuses the search if there is too much to read. */
export async function matchUnindexed(
  { db }: Server,
  { terms, rooms }: Pick<Search, "terms" | "rooms">,
  { cursor, isBehind }: Progress,
): Promise<IndexedMatch[]> {
  if (!isBehind || terms.length === 0 || rooms.length === 0) return [];
  const wanted = isInRooms(rooms.map(({ roomKey }) => roomKey));
  const matches: IndexedMatch[] = [];
  for (let steps = 0, from = cursor.eventKey; steps < LIMITS.stepsPerRequest; steps++) {
    const [{ events, upTo, hasMore }, moved] = await db.batch([
      listIndexable({ ...STEP, from, wanted }),
      listNewSegments({ eventKey: from, segmentKey: cursor.segmentKey }, 1),
    ]);
    // Some of the backlog is in segments.
    if (moved.hasMore) break;
    for (const event of events.filter((each) => scoreOf(terms, searchableText(each)) > 0)) {
      const { key, roomKey, position, visibility } = event;
      matches.push({ key, roomKey, position, visibility, sentAt: searchTimeOf(event) });
    }
    if (!hasMore) return matches;
    from = upTo;
  }
  throw stillIndexing();
}
