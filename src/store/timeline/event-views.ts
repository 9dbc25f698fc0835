import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { unavailable } from "../../protocol/errors.ts";
import type { Membership, Pdu } from "../../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { parseJson } from "../../protocol/json.ts";
import type { HistoryVisibility } from "../../protocol/visibility.ts";
import type { Database } from "../database/database.ts";
import {
  each,
  joined,
  known,
  named,
  type Query,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import { DELAY_DEVICE_KEY } from "../room/delayed-events.ts";
import { jsonOf } from "../room/event-json.ts";
import { editsDeletedMessage } from "../room/relations.ts";
import { membershipBefore } from "../room/state-deltas.ts";
import { EVENT_COLUMNS, type MovedEvent } from "../segments/format.ts";
import { readLocated } from "../segments/read.ts";
import { COLUMNS_OF_VALUE } from "../segments/recall.ts";
import { locateIds, locateKeys } from "../segments/segments.ts";
import { fillInFirst, jsonOrFolder, readFolders } from "./moved-json.ts";
import { type Budgeted, withinBudget } from "./page-budget.ts";

export interface Viewer {
  userId: UserId;
  userKey: number;
  deviceKey: number;
  /** Asks for the PDU keys that only servers use too. They make up most of a short message. */
  wantsWholePdus?: boolean;
  /** A server admin, to whom every room is as if world-readable. Only `asOverseer` sets it. */
  oversees?: true;
}

/** The PDU keys that a view's JSON always has. */
export type ViewedPdu = Omit<
  Pdu,
  "auth_events" | "prev_events" | "depth" | "hashes" | "signatures" | "room_id"
>;

/** An event, with everything needed to decide whether one viewer sees it, and in what form. */
export interface EventView {
  id: EventId;
  roomId: RoomId;
  version: string;
  json: string;
  position: number;
  offset: number;
  followsGap: number;
  senderMember: number | null;
  /** The history visibility and the viewer's membership just before the event. */
  visibility: HistoryVisibility;
  membership: Membership | null;
  /**
   * When the viewer last stopped being joined: 0 if they never joined, -1 if they forgot the room.
   */
  joinedUntil: number;
  senderErased: number | null;
  /** Like `senderErased`, but for the target of a member event, if that is not its sender. */
  targetErased: number | null;
  /** 1 if the event is an edit of a message that has been redacted. */
  originalDeleted: number;
  txnId: string | null;
  delayId: string | null;
  /** 1 if the event has no children to aggregate, which saves reading its bundled aggregations. */
  childless: number;
  /** The state event that this one replaced, with only its sender and content. */
  replaced: CitedJson | null;
  redaction: CitedJson | null;
}

/**
 * A replaced event or a redaction, as JSON. Few events have either, so each takes just one column.
 */
type CitedJson = string;

interface Cited<Fields> {
  id: EventId;
  senderErased: number | null;
  pdu: Fields;
}

export const replacedIn = ({
  replaced,
}: EventView): Cited<Pick<Pdu, "sender" | "content">> | undefined => parseCited(replaced);

export const redactionIn = ({ redaction }: EventView): Cited<Pdu> | undefined =>
  parseCited(redaction);

const parseCited = <Fields>(json: CitedJson | null): Cited<Fields> | undefined =>
  json === null ? undefined : (parseJson(json) as unknown as Cited<Fields>);

const WHOLE_PDU = jsonOf(sql`e.event_key`);
const CLIENTS_PART = sql`json_remove(${WHOLE_PDU},
  '$.auth_events', '$.prev_events', '$.depth', '$.hashes', '$.signatures', '$.room_id')`;
const CITED_JSON = jsonOf(sql`c.event_key`);
const SENDER_AND_CONTENT = sql`json_object('sender', c.sender, 'content', ${CITED_JSON} -> 'content')`;

/**
 * The columns of an `EventView`, for a row `e` of the events table. Every read of events for a
 * client selects these. If all rows are of one room, its key lets SQLite look it up only once.
 * Unless the rows are state events, they must then pass through `fillInJson`.
 */
export function viewColumns(
  { userId, userKey, deviceKey, wantsWholePdus, oversees }: Viewer,
  roomKey: Sql = sql`e.room_key`,
): Sql {
  /** Whether a user was erased, unless the viewer's latest join came before the erasure. */
  const isErased = (user: Sql): Sql => sql`(
    SELECT 1 FROM users WHERE user_id = ${user} AND erased_position IS NOT NULL AND NOT EXISTS (
      SELECT 1 FROM memberships WHERE user_key = ${userKey} AND room_key = e.room_key
        AND joined_since BETWEEN 1 AND erased_position))`;
  const cited = (key: Sql, pdu: Sql): Sql => sql`iif(${key} IS NULL, NULL, (
    SELECT json_object('id', c.event_id, 'senderErased', ${isErased(sql`c.sender`)}, 'pdu', ${pdu})
    FROM events AS c WHERE c.event_key = ${key}))`;
  return sql`
    e.event_id AS id, coalesce(e.position, e.event_key) AS position,
    coalesce(e.backfill_offset, 0) AS offset, e.follows_gap AS followsGap,
    e.sender_member AS senderMember, 
    ${oversees ? sql`'world_readable'` : sql`coalesce(e.visibility, 'joined')`} AS visibility,
    ${jsonOrFolder(wantsWholePdus ? WHOLE_PDU : CLIENTS_PART)} AS json,
    (SELECT room_id FROM rooms WHERE room_key = ${roomKey}) AS roomId,
    (SELECT version FROM rooms WHERE room_key = ${roomKey}) AS version,
    ${membershipBefore(sql`${userId}`)} AS membership,
    coalesce((SELECT iif(forgotten, -1, joined_until) FROM memberships
      WHERE user_key = ${userKey} AND room_key = ${roomKey}), 0) AS joinedUntil,
    ${isErased(sql`e.sender`)} AS senderErased,
    iif(e.type = 'm.room.member' AND e.state_key != e.sender,
      ${isErased(sql`e.state_key`)}, NULL) AS targetErased,
    ${editsDeletedMessage(sql`e.event_key`)} AS originalDeleted,
    (SELECT txn_id FROM transactions
      WHERE event_key = e.event_key AND device_key = ${deviceKey}) AS txnId,
    iif(e.sender = ${userId}, (SELECT txn_id FROM transactions
      WHERE event_key = e.event_key AND device_key = ${DELAY_DEVICE_KEY}), NULL) AS delayId,
    e.state_key IS NOT NULL OR NOT EXISTS (
      SELECT 1 FROM relations WHERE room_key = e.room_key AND parent_id = e.event_id
        AND rel_type IN ('m.thread', 'm.replace', 'm.reference')) AS childless,
    ${cited(sql`e.replaces`, SENDER_AND_CONTENT)} AS replaced,
    ${cited(sql`e.redacted_by`, sql`json(${CITED_JSON})`)} AS redaction`;
}

export interface KeyedView extends EventView {
  key: number;
  /** Only an event that is in the history may be shown in a timeline. */
  inHistory: number;
}

const keyedColumns = (viewer: Viewer): Sql =>
  sql`e.event_key AS key, e.position IS NOT NULL AS inHistory, ${viewColumns(viewer)}`;

/**
 * A table like `events`, of events that were read from segments. Where D1 has a row for one, that
 * row is newer, and takes its place.
 */
export function movedRows(events: readonly MovedEvent[]): Sql {
  const rows = new Map(events.map((event) => [event.event_key, { ...event, json: undefined }]));
  const stored = joined(EVENT_COLUMNS.map((column) => sql`events.${named(column)}`));
  return sql`(
    WITH copy AS MATERIALIZED (SELECT ${COLUMNS_OF_VALUE} FROM ${each(rows.values())})
    SELECT ${stored} FROM copy CROSS JOIN events USING (event_key)
    UNION ALL
    SELECT * FROM copy WHERE NOT EXISTS (SELECT 1 FROM events WHERE event_key = copy.event_key)
    LIMIT -1)`;
}

/** The views of events that were read from segments, in no order and still without their JSON. */
export const viewMoved = (viewer: Viewer, events: readonly MovedEvent[]): Query<KeyedView[]> =>
  events.length === 0
    ? known([])
    : sql`SELECT ${keyedColumns(viewer)} FROM ${movedRows(events)} AS e`.all();

/** Reads one event of a room's timeline. */
export const viewEvent = (
  viewer: Viewer,
  roomId: RoomId,
  id: EventId,
): Query<KeyedView | undefined> =>
  together([
    sql`SELECT ${keyedColumns(viewer)} FROM events AS e
        WHERE event_id = ${id} AND room_key = ${keyOfRoom(roomId)}`.all<KeyedView>(),
    locateIds([id], keyOfRoom(roomId)),
  ]).andThen(async ([stored, located], db) => {
    const found = stored.length > 0 ? [] : await readLocated(db.bucket, located);
    const moved = await db.run(
      viewMoved(
        viewer,
        found.map(({ event }) => event),
      ),
    );
    const inHistory = [...stored, ...moved].filter((view) => view.inHistory);
    return (await fillInFirst(db, inHistory)).rows[0];
  });

/** The first of some events, in the order of their keys. `done` is how many keys they cover. */
interface FirstEvents {
  views: KeyedView[];
  done: number;
}

/**
 * Reads as many of these events as fit in a page, in the order given. Any that have left D1 must be
 * among `moved`. A key whose event has been purged is skipped.
 */
export function viewFirstEvents(
  viewer: Viewer,
  keys: readonly number[],
  moved: readonly MovedEvent[] = [],
): Query<FirstEvents> {
  if (keys.length === 0) return known({ views: [], done: 0 });
  const asked = keys.slice(0, PAGE_LIMITS.eventsViewed);
  const candidates = sql`SELECT key AS turn, value AS event_key FROM ${each(asked)}`;
  return together([
    sql`SELECT turn, overBudget, ${keyedColumns(viewer)}
        FROM ${withinBudget(candidates, sql`ORDER BY turn`)} CROSS JOIN events AS e USING (event_key)`.all<
      KeyedView & Budgeted & { turn: number }
    >(),
    viewMoved(viewer, moved),
  ]).andThen(async ([stored, others], db) => {
    const fitting = asked.slice(0, stored.find(({ overBudget }) => overBudget === 1)?.turn);
    const byKey = new Map([...others, ...stored].map((view) => [view.key, view]));
    const { rows, next } = await fillInFirst(
      db,
      fitting.flatMap((key) => byKey.get(key) ?? []),
    );
    return { views: rows, done: next ? asked.indexOf(next.key) : fitting.length };
  });
}

/** Like `viewFirstEvents`, for messages that search has found, which may be in any segment. */
export async function viewFirstMessages(
  db: Database,
  viewer: Viewer,
  keys: readonly number[],
): Promise<FirstEvents> {
  const [stored, located] = await db.batch([viewFirstEvents(viewer, keys), locateKeys(keys)]);
  if (located.length === 0) return stored;
  const folders = new Map(located.map(({ wanted, segment }) => [wanted, segment.folder]));
  const contents = await readFolders(
    db,
    keys.flatMap((key) => folders.get(key) ?? []),
  );
  const [asked, moved]: [number[], MovedEvent[]] = [[], []];
  for (const key of keys) {
    const folder = folders.get(key);
    const events = folder === undefined ? [] : contents.get(folder);
    if (events instanceof Error && asked.length === 0) throw events;
    if (!Array.isArray(events)) break;
    asked.push(key);
    moved.push(...events.filter(({ event_key }) => event_key === key));
  }
  return db.run(viewFirstEvents(viewer, asked, moved));
}

/**
 * Yields all of these events, reading a page at a time. It fails if one has been purged meanwhile.
 */
export async function* viewAllEvents(
  db: Database,
  viewer: Viewer,
  keys: readonly number[],
): AsyncGenerator<KeyedView> {
  for (let start = 0; start < keys.length;) {
    const { views, done } = await db.run(viewFirstEvents(viewer, keys.slice(start)));
    if (views.length < done) throw unavailable("The room is being deleted");
    yield* views;
    start += done;
  }
}

export const byRoom = <View extends EventView>(views: readonly View[]): Map<string, View[]> =>
  Map.groupBy(views, ({ roomId }) => roomId);
