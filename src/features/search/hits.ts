// The index only suggests candidates. One is a hit if the searcher may see it and its text matches.
import type { Server } from "../../core/server/server.ts";
import { readFirstBundles } from "../../core/timeline/aggregations.ts";
import {
  type SeenEvent,
  seeTimeline,
  type TimelineChoices,
} from "../../core/timeline/visibility.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import { scoreOf, type Term } from "../../protocol/words.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { type IndexedMatch, type Match, matchMessages } from "../../store/search/search-index.ts";
import { type SearchableRoom } from "../../store/search/search-views.ts";
import { ignoreUnreadable } from "../../store/segments/read.ts";
import {
  type KeyedView,
  viewFirstMessages,
  type Viewer,
} from "../../store/timeline/event-views.ts";
import { searchDatabase } from "./open-index.ts";
import { searchableText, type SearchKey } from "./text.ts";

export interface Search {
  viewer: Viewer;
  terms: readonly Term[];
  keys: readonly SearchKey[] | undefined;
  rooms: readonly SearchableRoom[];
  choices: TimelineChoices;
  unindexed: readonly IndexedMatch[];
}

/** A hit does not hold its event, since a window of large events would not fit in memory. */
export interface Hit extends Match {
  score: number;
}

/**
 * Each read is bounded in its bytes and its segments. These fill a window even if each of its hits is
 * in a segment of its own. A window that needs more ends early.
 */
const READS_PER_WINDOW = Math.ceil(LIMITS.window / PAGE_LIMITS.segmentsPerRead);

const keyOf = ({ key }: Match): number => key;

const seeResults = (views: readonly KeyedView[], { choices }: Search): SeenEvent<KeyedView>[] =>
  seeTimeline(
    views.filter(({ inHistory }) => inHistory),
    choices,
  );

/** The latest hits that come before `before`. `end` is where to continue, if there may be more. */
export async function findHits(
  server: Server,
  search: Search,
  { before, wanted }: { before: Match | undefined; wanted: number },
): Promise<{ hits: Hit[]; end: Match | undefined }> {
  const { viewer, terms, keys, rooms, unindexed } = search;
  const matches = await matchMessages(searchDatabase(server), {
    terms,
    rooms,
    unindexed,
    before,
    limit: LIMITS.candidates,
  });
  const hits: Hit[] = [];
  for (let checked = 0, reads = 1; checked < matches.length; reads++) {
    const slice = matches.slice(checked, checked + (checked === 0 ? wanted : LIMITS.window));
    const reading = viewFirstMessages(server.db, viewer, slice.map(keyOf));
    // The page ends before an unreadable segment, and the next page reports it.
    const read = await (checked === 0 ? reading : reading.catch(ignoreUnreadable));
    if (!read) return { hits, end: matches[checked - 1] };
    const { views, done } = read;
    const byKey = new Map(seeResults(views, search).map((seen) => [seen.view.key, seen]));
    for (const match of slice.slice(0, done)) {
      const seen = byKey.get(match.key);
      const score = seen ? scoreOf(terms, searchableText(seen.pdu, keys)) : 0;
      if (score > 0) hits.push({ ...match, score });
      if (hits.length === wanted) return { hits, end: match };
    }
    checked += done;
    if (reads === READS_PER_WINDOW && checked < matches.length)
      return { hits, end: matches[checked - 1] };
  }
  return { hits, end: matches[LIMITS.candidates - 1] };
}

export interface Result {
  score: number;
  seen: SeenEvent;
}

/** The events of the first hits, with their bundles, and how many hits fitted in a page. */
export async function readResults(
  { db }: Server,
  search: Search,
  hits: readonly Hit[],
): Promise<{ results: Result[]; done: number }> {
  const { viewer, choices } = search;
  const keys = hits.map(keyOf);
  const { views, done } = await viewFirstMessages(db, viewer, keys);
  const events = seeResults(views, search);
  const bundled = await db.run(
    readFirstBundles({ viewer, ignored: choices.ignored, upTo: FOREVER }, events),
  );
  const firstLeft = events[bundled.length];
  return {
    results: bundled.map((seen) => ({
      seen,
      score: hits[keys.indexOf(seen.view.key)]?.score ?? 0,
    })),
    done: firstLeft ? keys.indexOf(firstLeft.view.key) : done,
  };
}
