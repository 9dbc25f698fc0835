// Turns events, from D1 or from segments, into entries for the index.
import type { Server } from "../../core/server/server.ts";
import { isUserId, serverNameOf } from "../../protocol/identifiers.ts";
import { textOrNothing } from "../../protocol/json.ts";
import { tokensOf } from "../../protocol/words.ts";
import { parsePdu } from "../../store/room/events.ts";
import type { IndexableEvent, IndexableSegment } from "../../store/search/indexable.ts";
import type { IndexEntry } from "../../store/search/volumes.ts";
import { ignoreUnreadable, readSegment } from "../../store/segments/read.ts";
import { searchableText } from "./text.ts";

/** The timestamp is capped at now, or a future date would keep a message on top of every search. */
export const searchTimeOf = ({ sentAt }: { sentAt: number }): number =>
  Math.max(Math.min(sentAt, Date.now()), 0);

const entriesOf = (
  events: readonly IndexableEvent[],
  textOf: (event: IndexableEvent) => string,
): IndexEntry[] =>
  events.flatMap((event) => {
    const { key, roomKey, position, visibility } = event;
    const words = tokensOf(textOf(event)).join(" ");
    return words ? { key, roomKey, position, visibility, sentAt: searchTimeOf(event), words } : [];
  });

export const messageEntries = (events: readonly IndexableEvent[]): IndexEntry[] =>
  entriesOf(events, (event) => searchableText(event));

/** The entries for remote users' joins. Local users are found by their profiles instead. */
export const memberEntries = ({ name }: Server, events: readonly IndexableEvent[]): IndexEntry[] =>
  entriesOf(events, ({ type, stateKey, content }) => {
    const isJoin = type === "m.room.member" && content.membership === "join" && isUserId(stateKey);
    if (!isJoin || serverNameOf(stateKey) === name) return "";
    return `${stateKey} ${textOrNothing(content.displayname) ?? ""}`;
  });

/** A missing or damaged segment is passed over, or it would keep every later message out. */
export async function readMovedMessages(
  { env }: Server,
  segments: readonly IndexableSegment[],
): Promise<IndexableEvent[]> {
  const read = async (segment: IndexableSegment): Promise<IndexableEvent[]> =>
    ((await readSegment(env.MEDIA, segment).catch(ignoreUnreadable)) ?? [])
      .filter(
        ({ type, event_key }) => type === "m.room.message" && !segment.erased.includes(event_key),
      )
      .map((event) => ({
        key: event.event_key,
        roomKey: event.room_key,
        type: event.type,
        stateKey: null,
        sentAt: event.sent_at,
        position: event.position ?? 0,
        visibility: event.visibility,
        content: parsePdu(event.json).content,
      }));
  return (await Promise.all(segments.map(read))).flat();
}
