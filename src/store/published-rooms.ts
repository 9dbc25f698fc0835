import type { RoomId } from "../protocol/identifiers.ts";
import { jsonOf } from "./event-json.ts";
import { inForce, NOW } from "./room-state.ts";
import { each, type Query, type Sql, sql } from "./sql.ts";

/** A room's state, as far as the directory shows it. Anything that is not text is null. */
export interface PublishedRoom {
  room_id: RoomId;
  num_joined_members: number;
  name: string | null;
  topic: string | null;
  canonical_alias: string | null;
  avatar_url: string | null;
  join_rule: string | null;
  room_type: string | null;
  history_visibility: string | null;
  guest_access: string | null;
}

function textIn(type: string, field: string): Sql {
  const held = inForce({
    roomKey: sql`r.room_key`,
    type: sql`${type}`,
    stateKey: sql`''`,
    at: sql`${NOW}`,
  });
  return sql`(SELECT atom FROM room_state AS s, json_each(${jsonOf(sql`s.event_key`)}, '$.content') AS field
              WHERE ${held} AND field.key = ${field} AND field.type = 'text')`;
}

export interface DirectoryPage {
  search: string;
  /** With null for rooms that have no type. */
  roomTypes: readonly (string | null)[] | undefined;
  offset: number;
  limit: number;
}

/** Largest first. The search folds case in ASCII only, as SQLite does. */
export function listPublishedRooms({
  search,
  roomTypes,
  offset,
  limit,
}: DirectoryPage): Query<PublishedRoom[]> {
  const isWanted = roomTypes
    ? sql`EXISTS (SELECT 1 FROM ${each(roomTypes)} WHERE value IS room_type)`
    : sql`TRUE`;
  return sql`
    SELECT room_id, joined_count AS num_joined_members,
      ${textIn("m.room.name", "name")} AS name,
      ${textIn("m.room.topic", "topic")} AS topic,
      ${textIn("m.room.canonical_alias", "alias")} AS canonical_alias,
      ${textIn("m.room.avatar", "url")} AS avatar_url,
      ${textIn("m.room.join_rules", "join_rule")} AS join_rule,
      ${textIn("m.room.create", "type")} AS room_type,
      ${textIn("m.room.history_visibility", "history_visibility")} AS history_visibility,
      ${textIn("m.room.guest_access", "guest_access")} AS guest_access
    FROM rooms AS r WHERE published AND joined_count > 0 AND ${isWanted} AND (${search} = '' OR instr(
      lower(printf('%s %s %s', name, topic, canonical_alias)), lower(${search})))
    ORDER BY joined_count DESC, room_key LIMIT ${limit} OFFSET ${offset}`.all();
}

export const countPublishedRooms = (): Query<number> =>
  sql`SELECT count(*) AS count FROM rooms WHERE published AND joined_count > 0`
    .first<{ count: number }>()
    .map((row) => row?.count ?? 0);
