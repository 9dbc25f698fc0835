import { ADMIN_LIMITS } from "../platform/limits/admin.ts";
import type { Pdu } from "../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { countOf } from "./count.ts";
import { jsonOf } from "./event-json.ts";
import { parsePdu } from "./events.ts";
import { type Query, type Sql, sql, together } from "./sql.ts";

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
  /** As it is now, so a redaction shows. */
  pdu: Pdu | undefined;
}

/** Says whether the reporter had room for another. */
export const insertReport = (
  reporter: UserId,
  { userId, roomId, eventId }: Subject,
  reason: string,
): Query<boolean> =>
  sql`INSERT INTO reports (reporter, room_key, event_key, user_id, reason, reported_at)
      SELECT ${reporter}, ${roomId && keyOfRoom(roomId)},
        (SELECT event_key FROM events WHERE event_id = ${eventId}), ${userId}, ${reason}, ${Date.now()}
      WHERE (SELECT count(*) FROM reports WHERE reporter = ${reporter})
        < ${ADMIN_LIMITS.openReportsPerUser}
      RETURNING 1`.exists();

const ROOM_NAME = sql`(
  SELECT ${jsonOf(sql`room_state.event_key`)} ->> '$.content.name' FROM room_state
  WHERE room_key = reports.room_key AND type = 'm.room.name' AND state_key = ''
  ORDER BY since DESC LIMIT 1)`;

const selectReports = (rest: Sql): Query<Report[]> =>
  sql`SELECT report_key AS id, reporter, reason, reported_at AS reportedAt, user_id AS userId,
        room_id AS roomId, CAST(${ROOM_NAME} AS TEXT) AS roomName,
        (SELECT event_id FROM events WHERE event_key = reports.event_key) AS eventId,
        ${jsonOf(sql`reports.event_key`)} AS json
      FROM reports LEFT JOIN rooms USING (room_key) ${rest}`
    .all<Omit<Report, "pdu"> & { json: string | null }>()
    .map((rows) =>
      rows.map(({ json, ...row }) => ({ ...row, pdu: json ? parsePdu(json) : undefined })),
    );

export const findReport = (id: number): Query<Report | undefined> =>
  selectReports(sql`WHERE report_key = ${id}`).map(([report]) => report);

export interface ReportSearch {
  onlyEvents?: boolean;
  /** Parts of the reporter's ID and of the room's. */
  reporter?: string;
  room?: string;
  oldestFirst?: boolean;
  from: number;
  limit: number;
}

export function listReports(search: ReportSearch): Query<{ reports: Report[]; total: number }> {
  const chosen = sql`WHERE (event_key IS NOT NULL OR ${!search.onlyEvents})
    AND instr(reporter, ${search.reporter ?? ""}) AND instr(coalesce(room_id, ''), ${search.room ?? ""})`;
  return together({
    reports: selectReports(sql`${chosen}
      ORDER BY report_key ${search.oldestFirst ? sql`ASC` : sql`DESC`}
      LIMIT ${search.limit} OFFSET ${search.from}`),
    total: countOf(
      sql`SELECT count(*) AS total FROM reports LEFT JOIN rooms USING (room_key) ${chosen}`,
    ),
  });
}

export const countReports = (): Query<number> =>
  countOf(sql`SELECT count(*) AS total FROM reports`);

export const deleteReport = (id: number): Query<unknown> =>
  sql`DELETE FROM reports WHERE report_key = ${id}`.changes();
