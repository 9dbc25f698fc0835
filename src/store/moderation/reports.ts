import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { unavailable } from "../../protocol/errors.ts";
import type { Pdu } from "../../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { type AdminList, readAdminList } from "../database/admin-lists.ts";
import { type Database, violates } from "../database/database.ts";
import { each, guard, type Query, type Sql, sql, together } from "../database/sql.ts";
import { listOver, sumOver, type Table } from "../database/table-scans.ts";
import { keyOfRoom } from "../room/commit.ts";
import { jsonOf } from "../room/event-json.ts";
import { parsePdu } from "../room/events.ts";
import { childrenOf } from "../room/relations.ts";
import { readLocated } from "../segments/read.ts";
import { type FoundEvent, recallEvents } from "../segments/recall.ts";
import { locateIds } from "../segments/segments.ts";
import { movedRows } from "../timeline/event-views.ts";
import { fillInJson, jsonOrFolder, untilUnread } from "../timeline/moved-json.ts";

const MAX_OPEN_REPORTS_PER_USER = 100;
const REPORT_ATTEMPTS = 4;
/** The latest edits of a reported message that are shown. */
const EDITS_PER_REPORT = 20;

/** A user, a room, or an event with its room and its sender. */
export interface Subject {
  userId?: UserId;
  roomId?: RoomId;
  eventId?: EventId;
}

export interface Report {
  id: number;
  reporter: UserId;
  reason: string;
  reportedAt: number;
  userId: UserId | null;
  roomId: RoomId | null;
  roomName: string | null;
  eventId: EventId | null;
}

/** A reported message. An edit that is reported stands for the message that it edits. */
export interface ReportedMessage {
  /** The reported event as it is now, so a redaction shows. */
  current: Pdu;
  /** The event or edit whose text the message had when it was reported. */
  reported: Pdu;
  /** The message and its latest edits, the oldest first. None once it is redacted or has expired. */
  versions: Pdu[];
  edits: number;
}

interface Edit {
  id: EventId;
  editedAt: number;
}

/** An event that a report concerns, from wherever it is. */
interface Message {
  key: number;
  id: EventId;
  roomKey: number;
  sender: UserId;
  type: string;
  json: string;
  isState: number;
  isRedacted: number;
  inHistory: number;
  /** The ID of the event that it edits. */
  edits: EventId | null;
}

/** Finds some events, and also gives those that have no row in D1 as they are in their segments. */
function findMessages(
  ids: readonly EventId[],
): Query<{ messages: Message[]; rowless: FoundEvent[] }> {
  const select = (events: Sql): Query<Message[]> =>
    sql`SELECT e.event_key AS key, e.event_id AS id, e.room_key AS roomKey, e.sender, e.type,
          ${jsonOrFolder(jsonOf(sql`e.event_key`))} AS json, e.state_key IS NOT NULL AS isState,
          e.redacted_by IS NOT NULL AS isRedacted, e.position IS NOT NULL AS inHistory,
          (SELECT parent_id FROM relations WHERE event_key = e.event_key AND edited_at IS NOT NULL) AS edits
        FROM ${events}`.all();
  return together([
    select(sql`${each(ids)} CROSS JOIN events AS e ON e.event_id = value`),
    locateIds(ids),
  ]).andThen(async ([stored, located], db) => {
    const lacking = located.filter(({ wanted }) => !stored.some(({ id }) => id === wanted));
    const rowless = await readLocated(db.bucket, lacking);
    const rows = movedRows(rowless.map(({ event }) => event));
    const moved = rowless.length > 0 ? await db.run(select(sql`${rows} AS e`)) : [];
    const { rows: messages, unread } = untilUnread(await fillInJson(db, [...stored, ...moved]));
    if (unread?.error) throw unread.error;
    return { messages, rowless };
  });
}

/**
 * The valid edits of an event. The last is the one that clients show:
 * https://spec.matrix.org/v1.19/client-server-api/#server-side-aggregation-of-mreplace-relationships
 */
async function listEdits(db: Database, original: Message): Promise<Edit[]> {
  if (original.isRedacted || original.isState) return [];
  const edits = await listOver<Edit>(
    db,
    childrenOf({ roomKey: sql`${original.roomKey}`, id: sql`${original.id}` }, "m.replace"),
    (slice) => sql`
      SELECT edit.event_id AS id, r.edited_at AS editedAt
      FROM ${slice} AS r CROSS JOIN events AS edit ON edit.event_key = r.event_key
      WHERE r.edited_at IS NOT NULL AND (edit.sender, edit.type) = (${original.sender}, ${original.type})`,
  );
  return edits.sort((a, b) => a.editedAt - b.editedAt || (a.id < b.id ? -1 : 1));
}

/** The PDUs of some edits, in their order. */
async function readEdits(db: Database, edits: readonly Edit[]): Promise<string[]> {
  if (edits.length === 0) return [];
  const { messages } = await db.run(findMessages(edits.map(({ id }) => id)));
  return edits.flatMap(({ id }) => messages.find((edit) => edit.id === id)?.json ?? []);
}

/** Stores a report. Returns false if the reporter already has the most open reports allowed. */
export async function insertReport(
  db: Database,
  reporter: UserId,
  subject: Subject,
  reason: string,
): Promise<boolean> {
  for (let attempt = 0; attempt < REPORT_ATTEMPTS; attempt++) {
    try {
      return await tryToInsertReport(db, reporter, subject, reason);
    } catch (error) {
      if (!violates(error, "stale")) throw error;
    }
  }
  throw unavailable("The event keeps moving. Try again");
}

/** Breaks `stale` if the event moves, or its segment is rewritten, after it has been read. */
async function tryToInsertReport(
  db: Database,
  reporter: UserId,
  { userId, roomId, eventId }: Subject,
  reason: string,
): Promise<boolean> {
  const {
    messages: [message],
    rowless,
  } = eventId ? await db.run(findMessages([eventId])) : { messages: [], rowless: [] };
  const [edited] = message ? await readEdits(db, (await listEdits(db, message)).slice(-1)) : [];
  const key = sql`(SELECT event_key FROM events WHERE event_key = ${message?.key})`;
  // A reported event has a row in D1 for as long as its report lasts.
  const [, , isStored] = await db.batch([
    recallEvents(rowless),
    guard(sql`${key} IS ${message?.key}`),
    sql`INSERT INTO reports (reporter, room_key, event_key, user_id, reason, reported_at, reported_json)
        SELECT ${reporter}, ${roomId && keyOfRoom(roomId)}, ${key}, ${userId}, ${reason},
          ${Date.now()}, ${edited ?? message?.json}
        WHERE (SELECT count(*) FROM reports WHERE reporter = ${reporter})
          < ${MAX_OPEN_REPORTS_PER_USER}
        RETURNING 1`.exists(),
  ]);
  return isStored;
}

const ROOM_NAME = sql`(
  SELECT ${jsonOf(sql`room_state.event_key`)} ->> '$.content.name' FROM room_state
  WHERE room_key = reports.room_key AND type = 'm.room.name' AND state_key = ''
  ORDER BY since DESC LIMIT 1)`;

const selectReports = (reports: Sql): Sql =>
  sql`SELECT report_key AS id, reporter, reason, reported_at AS reportedAt, user_id AS userId,
        room_id AS roomId, CAST(${ROOM_NAME} AS TEXT) AS roomName,
        (SELECT event_id FROM events WHERE event_key = reports.event_key) AS eventId
      FROM ${reports} LEFT JOIN rooms USING (room_key)`;

export const findReport = (id: number): Query<Report | undefined> =>
  sql`${selectReports(sql`reports`)} WHERE report_key = ${id}`.first();

export async function findReportedMessage(
  db: Database,
  { id, eventId, reportedAt }: Report,
): Promise<ReportedMessage | undefined> {
  if (eventId === null) return undefined;
  const [
    report,
    {
      messages: [reported],
    },
  ] = await db.batch([
    sql`SELECT reported_json AS copy FROM reports WHERE report_key = ${id}`.first<{
      copy: string | null;
    }>(),
    findMessages([eventId]),
  ]);
  if (!report || !reported) return undefined;
  const [parent] = reported.edits ? (await db.run(findMessages([reported.edits]))).messages : [];
  const isEdit = parent?.roomKey === reported.roomKey && parent.sender === reported.sender;
  const original = isEdit ? parent : reported;
  const edits = await listEdits(db, original);
  // A report from before `reported_json` existed has no copy, so the edits' timestamps decide.
  const earlier =
    report.copy === null && !isEdit ? edits.filter(({ editedAt }) => editedAt <= reportedAt) : [];
  const [asItWas = reported.json] = await readEdits(db, earlier.slice(-1));
  const versions = [original.json, ...(await readEdits(db, edits.slice(-EDITS_PER_REPORT)))];
  return {
    current: parsePdu(reported.json),
    reported: parsePdu(report.copy ?? asItWas),
    versions: original.inHistory && !original.isRedacted ? versions.map(parsePdu) : [],
    edits: edits.length,
  };
}

const SUBJECTS = { events: sql`event_key IS NOT NULL`, users: sql`reports.room_key IS NULL` };

export interface ReportSearch {
  only?: keyof typeof SUBJECTS;
  /** Parts of the IDs of the reporter, the reported user and the room. */
  reporter?: string;
  user?: string;
  room?: string;
  oldestFirst?: boolean;
  from: number;
  limit: number;
}

const REPORTS: Table = { from: sql`reports`, key: ["report_key"], rows: PAGE_LIMITS.rowsScanned };

export async function listReports(
  db: Database,
  search: ReportSearch,
): Promise<{ reports: Report[]; total: number }> {
  const list: AdminList = {
    table: REPORTS,
    rows: (slice) => sql`${slice} AS reports LEFT JOIN rooms USING (room_key)`,
    id: sql`report_key`,
    wanted: sql`${search.only ? SUBJECTS[search.only] : sql`TRUE`}
      AND instr(coalesce(user_id, ''), ${search.user ?? ""})
      AND instr(reporter, ${search.reporter ?? ""}) AND instr(coalesce(room_id, ''), ${search.room ?? ""})`,
    rank: sql`report_key`,
    descending: !search.oldestFirst,
    from: search.from,
    limit: search.limit,
  };
  const { rows, total } = await readAdminList<Report>(db, list, (page) =>
    selectReports(sql`${page} CROSS JOIN reports ON report_key = page.value`),
  );
  return { reports: rows, total };
}

export const countReports = (db: Database, roomId?: RoomId): Promise<Record<"reports", number>> =>
  sumOver(
    db,
    REPORTS,
    (slice) => sql`SELECT count(*) AS reports FROM ${slice}
    WHERE ${roomId ? sql`room_key = ${keyOfRoom(roomId)}` : sql`TRUE`}`,
  );

export const deleteReport = (id: number): Query<unknown> =>
  sql`DELETE FROM reports WHERE report_key = ${id}`.changes();
