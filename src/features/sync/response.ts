import { type SeenEvent, toClientEvent } from "../../core/timeline/visibility.ts";
import { matchesFilter, pickFields, type RoomEventFilter } from "../../protocol/filters.ts";
import {
  type JsonStream,
  streamArray,
  streamEntries,
  streamObject,
} from "../../protocol/json-stream.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { type Receipt, receiptEvent } from "../../protocol/receipts.ts";
import { FOREVER } from "../../store/database/stream.ts";
import type { AccountDataEvent } from "../users/account-data.ts";
import { type RoomPlan, SECTIONS } from "./plan.ts";
import type { SyncRequest } from "./request.ts";
import type { RoomUpdate } from "./rooms.ts";
import { prevBatchOf } from "./timeline.ts";
import { formatUnread } from "./unread.ts";

export function formatAccountData(
  events: readonly AccountDataEvent[],
  filter: RoomEventFilter | undefined,
): JsonObject[] {
  const wanted = events.filter((event) => matchesFilter(filter, event));
  return wanted.slice(0, filter?.limit).map(({ type, content }) => ({ type, content }));
}

/** Streams the events already in memory and then, for a large room, those still to be read. */
export function streamEvents(
  held: readonly unknown[],
  more: AsyncIterable<SeenEvent> | undefined,
  format: (seen: SeenEvent) => JsonObject,
): JsonStream {
  async function* events(): AsyncGenerator {
    yield* held;
    for await (const seen of more ?? []) yield format(seen);
  }
  return streamArray(events());
}

/** The latest receipts go last, for a client that keeps only one `m.receipt` event of a sync. */
async function* withEarlierReceipts(
  pages: AsyncIterable<Receipt[]>,
  latest: readonly unknown[],
): AsyncGenerator {
  for await (const page of pages) if (page.length > 0) yield receiptEvent(page);
  yield* latest;
}

interface FormattedRoom {
  plan: RoomPlan;
  body: JsonObject | JsonStream;
}

/** Formats the rooms of a response, and leaves out those that turn out to have nothing new. */
export async function* formatRooms(
  request: SyncRequest,
  updates: AsyncIterable<RoomUpdate>,
  {
    accountData,
    typing,
  }: { accountData: readonly AccountDataEvent[]; typing: ReadonlyMap<string, JsonObject> },
): AsyncGenerator<FormattedRoom, void> {
  const changed = Map.groupBy(accountData, ({ roomId }) => roomId);
  for await (const update of updates) {
    const { plan } = update;
    const { room, section } = plan;
    const body =
      section === "invite" || section === "knock"
        ? { [`${section}_state`]: { events: update.strippedState } }
        : formatRoom(request, update, {
            accountData: update.accountData ?? changed.get(room.roomId) ?? [],
            typing: typing.get(room.roomId),
          });
    if (body) yield { plan, body };
  }
}

/**
 * Streams a response's `rooms` object. The rooms must come in the order of `SECTIONS`. The caller
 * has already taken the first one, to learn whether there is any news.
 */
export function streamSections(
  first: IteratorResult<FormattedRoom, void>,
  rest: AsyncIterator<FormattedRoom, void>,
): JsonStream {
  let next = first;
  async function* roomsIn(section: RoomPlan["section"]): AsyncGenerator<[string, unknown]> {
    for (; !next.done && next.value.plan.section === section; next = await rest.next())
      yield [next.value.plan.room.roomId, next.value.body];
  }
  return streamEntries(SECTIONS.map((section) => [section, streamEntries(roomsIn(section))]));
}

function formatRoom(
  request: SyncRequest,
  {
    plan,
    timeline,
    state,
    moreState,
    summary,
    receipts,
    earlierReceipts,
    unread,
    sticky,
  }: RoomUpdate,
  { accountData, typing }: { accountData: readonly AccountDataEvent[]; typing?: JsonObject },
): FormattedRoom["body"] | undefined {
  const { roomId, recountPosition } = plan.room;
  const isJoined = plan.section === "join";
  const isWanted = (type: string): boolean =>
    matchesFilter(request.filter.room?.ephemeral, { type, roomId });
  const ephemeral = [
    ...(receipts.length > 0 && isWanted("m.receipt") ? [receiptEvent(receipts)] : []),
    ...(typing && isWanted("m.typing") ? [typing] : []),
  ];
  const earlier = isWanted("m.receipt") ? earlierReceipts : undefined;
  const data = formatAccountData(accountData, request.filter.room?.account_data);
  // The user's own receipt changes their unread counts, even if their filter hides receipts.
  const isRecounted =
    recountPosition > (request.since ?? FOREVER) ||
    receipts.some(({ userId }) => userId === request.viewer.userId);
  const hasNews =
    timeline.events.length > 0 ||
    timeline.limited ||
    summary ||
    data.length > 0 ||
    ephemeral.length > 0 ||
    earlier ||
    sticky ||
    isRecounted;
  if (isJoined && !hasNews) return undefined;

  const format = (seen: SeenEvent): JsonObject => formatEvent(request, seen);
  const events = state.map(format);
  const body = {
    ...(isJoined && { ...formatUnread(request, unread), ephemeral: { events: ephemeral } }),
    timeline: {
      events: timeline.events.map(format),
      limited: timeline.limited,
      prev_batch: prevBatchOf(request.server.epoch, timeline, plan.window?.upTo ?? 0),
    },
    [request.stateField]: { events },
    account_data: { events: data },
    summary,
  };
  if (!moreState && !earlier && !sticky) return body;
  return streamObject({
    ...body,
    [request.stateField]: streamObject({ events: streamEvents(events, moreState, format) }),
    msc4354_sticky: sticky && streamObject({ events: streamEvents([], sticky, format) }),
    ...(earlier && {
      ephemeral: streamObject({ events: streamArray(withEarlierReceipts(earlier, ephemeral)) }),
    }),
  });
}

function formatEvent({ filter }: SyncRequest, seen: SeenEvent): JsonObject {
  const event = toClientEvent(seen);
  event.room_id = undefined;
  const formatted =
    filter.event_format === "federation"
      ? { ...seen.pdu, event_id: seen.view.id, unsigned: event.unsigned }
      : event;
  return filter.event_fields ? pickFields(formatted, filter.event_fields) : formatted;
}
