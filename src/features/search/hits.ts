// The index only suggests events. What the searcher may see of each decides whether it is a hit.
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/finding.ts";
import { scoreOf, type Term } from "../../protocol/words.ts";
import type { Viewer } from "../../store/event-views.ts";
import { type Match, matchMessages } from "../../store/search-index.ts";
import { type SearchableRoom, viewKeyed } from "../../store/search-views.ts";
import { type SeenEvent, seeTimeline, type TimelineChoices } from "../rooms/read/seen-events.ts";
import type { Server } from "../server.ts";
import { searchDatabase } from "./catch-up.ts";
import { searchableText, type SearchKey } from "./text.ts";

export interface Search {
  viewer: Viewer;
  terms: readonly Term[];
  keys: readonly SearchKey[] | undefined;
  rooms: readonly SearchableRoom[];
  choices: TimelineChoices;
}

export interface Hit extends Match {
  seen: SeenEvent;
  score: number;
}

/** The latest hits before a place. `end` is where to go on from, if there may be more. */
export async function findHits(
  server: Server,
  { viewer, terms, keys, rooms, choices }: Search,
  { before, wanted }: { before: Match | undefined; wanted: number },
): Promise<{ hits: Hit[]; end: Match | undefined }> {
  const matches = await searchDatabase(server).run(
    matchMessages({ terms, rooms, before, limit: LIMITS.candidates }),
  );
  const hits: Hit[] = [];
  for (let checked = 0; checked < matches.length;) {
    const slice = matches.slice(checked, checked + (checked === 0 ? wanted : LIMITS.window));
    const sliceKeys = slice.map(({ key }) => key);
    const views = await server.db.run(viewKeyed(viewer, sliceKeys));
    const byKey = Map.groupBy(
      views.filter(({ inHistory }) => inHistory),
      ({ key }) => key,
    );
    for (const match of slice) {
      const [seen] = seeTimeline(byKey.get(match.key) ?? [], choices);
      const score = seen ? scoreOf(terms, searchableText(seen.pdu, keys)) : 0;
      if (seen && score > 0) hits.push({ ...match, seen, score });
      if (hits.length === wanted) return { hits, end: match };
    }
    checked += slice.length;
  }
  return { hits, end: matches[LIMITS.candidates - 1] };
}
