// https://spec.matrix.org/v1.19/client-server-api/#server-side-search
import type { Server } from "../../core/server/server.ts";
import type { SeenEvent } from "../../core/timeline/visibility.ts";
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import { allowsRoom, type RoomEventFilter } from "../../protocol/filters.ts";
import { type JsonStream, streamObject } from "../../protocol/json-stream.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { fold, matchesToken, parseTerms, spellingsIn } from "../../protocol/words.ts";
import { known } from "../../store/database/sql.ts";
import { listSearchableRooms, listWithPredecessors } from "../../store/search/search-views.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";
import { readIgnoredUsers } from "../../store/users/account-data.ts";
import { type ContextRequest, presentResults, streamRoomStates } from "./context.ts";
import type { Search } from "./hits.ts";
import { type Order, readPage } from "./pages.ts";
import { searchableText, type SearchKey } from "./text.ts";
import { matchUnindexed, stillIndexing } from "./unindexed.ts";
import { updateBeforeSearch } from "./update-index.ts";

const MAX_RESULTS_PER_PAGE = 100;

type GroupKey = "room_id" | "sender";

export interface Criteria {
  search_term: string;
  keys?: SearchKey[];
  filter?: RoomEventFilter;
  order_by?: Order;
  event_context?: ContextRequest;
  include_state?: boolean;
  groupings?: { group_by?: { key?: GroupKey }[] };
}

/** A shorter word is not matched as a prefix, since too many words would start with it. */
const MIN_PREFIX_LENGTH = 3;
const MAX_HIGHLIGHTS = 100;

async function prepare(
  { db }: Server,
  viewer: Viewer,
  criteria: Criteria,
): Promise<Omit<Search, "unindexed">> {
  const { search_term, keys, filter } = criteria;
  const [rooms, [named, ignored]] = await Promise.all([
    listSearchableRooms(db, viewer),
    db.batch([
      filter?.rooms ? listWithPredecessors(filter.rooms) : known(undefined),
      readIgnoredUsers(viewer.userKey),
    ]),
  ]);
  const widened = { ...filter, rooms: named };
  return {
    viewer,
    terms: parseTerms(search_term, { maxTokens: LIMITS.tokens, shortestPrefix: MIN_PREFIX_LENGTH }),
    keys: keys?.length ? keys : undefined,
    rooms: rooms.filter(({ roomId }) => allowsRoom(widened, roomId)),
    choices: { viewer: viewer.userId, ignored, filter: widened },
  };
}

export async function searchMessages(
  server: Server,
  viewer: Viewer,
  criteria: Criteria,
  token: string | undefined,
): Promise<JsonStream> {
  const [scope, progress] = await Promise.all([
    prepare(server, viewer, criteria),
    updateBeforeSearch(server),
  ]);
  const search = { ...scope, unindexed: await matchUnindexed(server, scope, progress) };
  const { results, count, next } = await readPage(server, search, {
    order: criteria.order_by ?? "rank",
    limit: Math.min(criteria.filter?.limit ?? 10, MAX_RESULTS_PER_PAGE),
    token,
  });
  // A rebuild that has not reached the oldest history cannot say that there is nothing more.
  const isEmpty = results.length === 0 && !next && (count === 0 || token !== undefined);
  if (isEmpty && progress.cursor.older?.takesMessages) throw stillIndexing();
  const events = results.map(({ seen }) => seen);
  const shown = await presentResults(server, search, events, criteria.event_context);
  const groupKeys = criteria.groupings?.group_by?.flatMap(({ key }) => key ?? []);
  return streamObject({
    count,
    results: results.map(({ score }, index) => ({ rank: score / 1000, ...shown[index] })),
    highlights: highlightsIn(search, events),
    next_batch: next,
    state: criteria.include_state ? streamRoomStates(server, search, events) : undefined,
    groups: groupKeys && Object.fromEntries(groupKeys.map((key) => [key, groupsOf(events, key)])),
  });
}

/**
 * The search terms, and their spellings in the results, since clients do not fold text as we do.
 */
function highlightsIn({ terms }: Search, events: readonly SeenEvent[]): string[] {
  const words = terms.filter(({ tokens }) => tokens.length === 1);
  const spellings = new Set(events.flatMap(({ pdu }) => spellingsIn(searchableText(pdu))));
  const matching = [...spellings].filter((spelling) =>
    words.some((term) => matchesToken(term, 0, fold(spelling))),
  );
  const all = [...terms.map(({ text }) => text), ...matching].map((text) => text.toLowerCase());
  return [...new Set(all)].slice(0, MAX_HIGHLIGHTS);
}

function groupsOf(events: readonly SeenEvent[], key: GroupKey): JsonObject {
  const groups = Map.groupBy(events, ({ view, pdu }) =>
    key === "sender" ? pdu.sender : view.roomId,
  );
  return Object.fromEntries(
    [...groups].map(([value, members], order) => [
      value,
      { order, results: members.map(({ view }) => view.id) },
    ]),
  );
}
