// What a search gives beside its results: the events around them, and their rooms' state.
import type { Server } from "../../core/server/server.ts";
import { readBundles } from "../../core/timeline/aggregations.ts";
import { streamState, WHOLE_STATE } from "../../core/timeline/state.ts";
import { formatHistoryToken, justBefore } from "../../core/timeline/tokens.ts";
import { see, type SeenEvent, seeTimeline, toClientEvent } from "../../core/timeline/visibility.ts";
import { isMxcUri } from "../../protocol/identifiers.ts";
import { type JsonStream, streamEntries } from "../../protocol/json-stream.ts";
import { type JsonObject, textOrNothing } from "../../protocol/json.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { FOREVER, readHead } from "../../store/database/stream.ts";
import { viewNeighbours } from "../../store/search/neighbours.ts";
import { type EventView, viewFirstEvents } from "../../store/timeline/event-views.ts";
import type { Search } from "./hits.ts";

/** The most context events on each side of one result, and in a whole page of results. */
const CONTEXT_PER_SIDE = 25;
const CONTEXT_PER_PAGE = 400;
/**
 * Once the rooms have this many members in total, `include_state` omits the larger rooms' members.
 */
const MAX_MEMBERS_IN_STATE = 1000;

export interface ContextRequest {
  before_limit?: number;
  after_limit?: number;
  include_profile?: boolean;
}

interface ResultContext {
  event: SeenEvent;
  /** The nearest first, on both sides. */
  before: SeenEvent[];
  after: SeenEvent[];
}

function readContexts(
  { viewer, rooms, choices }: Search,
  events: readonly SeenEvent[],
  { before_limit = 5, after_limit = 5 }: ContextRequest,
): Query<ResultContext[]> {
  const ends = new Map(rooms.map(({ roomId, upTo }) => [roomId, upTo]));
  const centres = events.map(({ view: { id, roomId, position, offset } }) => ({
    id,
    roomId,
    position,
    offset,
    upTo: ends.get(roomId) ?? FOREVER,
  }));
  const most = Math.min(CONTEXT_PER_SIDE, Math.floor(CONTEXT_PER_PAGE / events.length / 2));
  const sides = together([
    viewNeighbours(viewer, centres, { direction: "b", limit: Math.min(before_limit, most) }),
    viewNeighbours(viewer, centres, { direction: "f", limit: Math.min(after_limit, most) }),
  ]);
  // The search's filter chooses results, and not what is shown around them.
  const around = (views: readonly EventView[] = []): SeenEvent[] =>
    seeTimeline(views, { ...choices, filter: undefined });
  return sides.map(([before, after]) =>
    events.map((event, index) => ({
      event,
      before: around(before[index]),
      after: around(after[index]),
    })),
  );
}

const eventsIn = ({ before, event, after }: ResultContext): SeenEvent[] => [
  ...before,
  ...after,
  event,
];

/** Each sender's profile as it was when they sent their event. */
function profilesIn(
  context: ResultContext,
  members: ReadonlyMap<number | null, SeenEvent>,
): JsonObject {
  const senders = eventsIn(context).flatMap(({ view }) => members.get(view.senderMember) ?? []);
  return Object.fromEntries(
    senders.map(({ pdu: { state_key, content } }) => [
      state_key,
      {
        displayname: textOrNothing(content.displayname),
        avatar_url: isMxcUri(content.avatar_url) ? content.avatar_url : undefined,
      },
    ]),
  );
}

/** Each event as a client gets it, with its context if that was asked for. */
export async function presentResults(
  { db, epoch }: Server,
  search: Search,
  events: readonly SeenEvent[],
  request: ContextRequest | undefined,
): Promise<{ result: JsonObject; context?: JsonObject }[]> {
  const { viewer, choices } = search;
  const contexts = await db.run(
    readContexts(search, events, request ?? { before_limit: 0, after_limit: 0 }),
  );
  const around = contexts.flatMap(({ before, after }) => [...before, ...after]);
  const memberKeys = [...events, ...around].flatMap(({ view }) => view.senderMember ?? []);
  const [bundle, { views: memberViews }] = await db.batch([
    readBundles({ viewer, ignored: choices.ignored, upTo: FOREVER, needs: [] }, [
      ...new Map(around.map((seen) => [seen.view.id, seen])).values(),
    ]),
    viewFirstEvents(viewer, request?.include_profile ? [...new Set(memberKeys)] : []),
  ]);
  const members = new Map(memberViews.map((view) => [view.key, see(view, viewer.userId)]));
  return contexts.map((context) => {
    const { before, event, after } = context;
    return {
      result: toClientEvent(event),
      context: request && {
        events_before: before.map(bundle).map(toClientEvent),
        events_after: after.map(bundle).map(toClientEvent),
        start: formatHistoryToken(epoch, justBefore((before.at(-1) ?? event).view)),
        end: formatHistoryToken(epoch, (after.at(-1) ?? event).view),
        profile_info: request.include_profile ? profilesIn(context, members) : undefined,
      },
    };
  });
}

/** The state of each event's room: as it is, or as it was when the searcher left. */
export function streamRoomStates(
  server: Server,
  { viewer, rooms }: Search,
  events: readonly SeenEvent[],
): JsonStream {
  const wanted = new Set(events.map(({ view }) => view.roomId));
  const smallestFirst = rooms
    .filter(({ roomId }) => wanted.has(roomId))
    .sort((a, b) => a.joinedCount - b.joinedCount);
  async function* states(): AsyncGenerator<[string, JsonStream]> {
    const head = await server.db.run(readHead());
    let members = 0;
    for (const { roomId, roomKey, upTo, joinedCount, isPartial } of smallestFirst) {
      members += joinedCount;
      const parts = members <= MAX_MEMBERS_IN_STATE && !isPartial ? WHOLE_STATE : [null];
      yield [roomId, streamState(server, viewer, { roomKey, at: upTo ?? head, parts })];
    }
  }
  return streamEntries(states());
}
