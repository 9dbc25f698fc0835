// Rooms as an admin sees them, whoever is in them.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { type AdminList, readAdminList } from "../database/admin-lists.ts";
import type { Database } from "../database/database.ts";
import { type Query, Sql, sql } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { isBlocked } from "../room/blocked-rooms.ts";
import { jsonOf } from "../room/event-json.ts";
import { isBeingPurged } from "../room/room-purges.ts";
import { localJoined } from "../room/room-servers.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { type StateEntry, stateEntries } from "../timeline/state-pages.ts";
import type { StatePart } from "../timeline/state-views.ts";

/**
 * The most state events that are counted, besides joins and invites: for one room, and for each
 * room of a list.
 */
const MAX_STATE_COUNTED = 20_000;
const MAX_STATE_COUNTED_IN_LISTS = 200;
/** A room's name, topic and other text are cut to this many characters. */
const MAX_TEXT_LENGTH = 4000;

/** Named as in Synapse's admin API. Booleans are 0 or 1. */
export interface RoomOverview {
  room_id: RoomId;
  name: string | null;
  topic: string | null;
  avatar: string | null;
  canonical_alias: string | null;
  joined_members: number;
  joined_local_members: number;
  version: string;
  creator: UserId | null;
  encryption: string | null;
  federatable: number;
  public: number;
  join_rules: string | null;
  guest_access: string | null;
  history_visibility: string | null;
  state_events: number;
  room_type: string | null;
  blocked: number;
  purging: number;
}

/** A number as SQL text, since a list of rooms comes near D1's limit of 100 bound values. */
const literal = (value: number): Sql => new Sql(String(value), []);

const LATEST = literal(NOW);

const stateJson = (type: string): Sql => sql`(
  SELECT ${jsonOf(sql`s.event_key`)} FROM room_state AS s WHERE ${inForce({
    roomKey: sql`r.room_key`,
    type: sql`${type}`,
    stateKey: sql`''`,
    at: LATEST,
  })})`;

const textIn = (type: string, field: string): Sql => sql`(
  SELECT iif(json_type(json, path) = 'text', substr(json ->> path, 1, ${literal(MAX_TEXT_LENGTH)}), NULL)
  FROM (SELECT ${stateJson(type)} AS json, ${`$.content.${field}`} AS path LIMIT 1))`;

/** Joins and invites are counted as they happen. Other state is counted here, up to a limit. */
const countState = (most: number): Sql => sql`(r.joined_count + r.invited_count + (
  SELECT count(*) FROM (
    SELECT 1 FROM json_each('[null, "leave", "ban", "knock"]') AS part
    CROSS JOIN room_state INDEXED BY room_state_in_force
      ON room_key = r.room_key AND membership IS part.value AND until > ${LATEST}
    LIMIT ${literal(most)})))`;

/**
 * What rooms can be sorted by, for a row `r`. Those in `LARGEST_FIRST` descend, and the rest
 * ascend.
 */
export const ROOM_ORDERS = {
  name: textIn("m.room.name", "name"),
  canonical_alias: textIn("m.room.canonical_alias", "alias"),
  joined_members: sql`r.joined_count`,
  joined_local_members: localJoined(sql`r.room_key`),
  version: sql`r.version`,
  creator: sql`${stateJson("m.room.create")} ->> '$.sender'`,
  encryption: textIn("m.room.encryption", "algorithm"),
  federatable: sql`(${stateJson("m.room.create")} -> '$.content."m.federate"' IS NOT 'false')`,
  public: sql`r.published`,
  join_rules: textIn("m.room.join_rules", "join_rule"),
  guest_access: textIn("m.room.guest_access", "guest_access"),
  history_visibility: textIn("m.room.history_visibility", "history_visibility"),
  state_events: countState(MAX_STATE_COUNTED_IN_LISTS),
};

const LARGEST_FIRST = new Set([
  "joined_members",
  "joined_local_members",
  "version",
  "state_events",
]);

const columnsWith = (state_events: Sql): Sql =>
  Object.entries({ ...ROOM_ORDERS, state_events }).reduce(
    (columns, [name, value]) => sql`${columns}, ${value} AS ${new Sql(name, [])}`,
    sql`r.room_id, ${textIn("m.room.topic", "topic")} AS topic,
    ${textIn("m.room.avatar", "url")} AS avatar, ${textIn("m.room.create", "type")} AS room_type,
    ${isBlocked(sql`r.room_id`)} AS blocked, ${isBeingPurged(sql`r.room_id`)} AS purging`,
  );

/** Whether an admin is shown a room `r`. It is false for the rows that a finished purge leaves. */
export const IS_KNOWN = sql`(r.extremities != '[]' OR ${isBeingPurged(sql`r.room_id`)}
  OR EXISTS (SELECT 1 FROM memberships WHERE room_key = r.room_key AND NOT forgotten))`;

export interface RoomSearch {
  /** A room's ID, or text that is sought in names and canonical aliases. */
  search?: string;
  published?: boolean;
  empty?: boolean;
  order: keyof typeof ROOM_ORDERS;
  reversed?: boolean;
  from: number;
  limit: number;
}

export async function listRoomOverviews(
  db: Database,
  criteria: RoomSearch,
): Promise<{ rooms: RoomOverview[]; total: number }> {
  const { published, empty, order, reversed = false, from, limit } = criteria;
  const search = criteria.search?.trim() ?? "";
  // Each room takes a few rows for every piece of its state that is read.
  const rowsPerRoom = order === "state_events" ? MAX_STATE_COUNTED_IN_LISTS / 5 : 5;
  const list: AdminList = {
    table: { from: sql`rooms`, key: ["room_key"], rows: PAGE_LIMITS.rowsScanned / rowsPerRoom },
    rows: (slice) => sql`${slice} AS r`,
    id: sql`r.room_key`,
    wanted: sql`${IS_KNOWN} AND r.published = coalesce(${published}, r.published)
      AND (r.joined_count = 0) = coalesce(${empty}, r.joined_count = 0)`,
    name: sql`iif(r.room_id = ${search}, r.room_id,
      printf('%s %s', ${ROOM_ORDERS.canonical_alias}, ${ROOM_ORDERS.name}))`,
    search,
    rank: ROOM_ORDERS[order],
    descending: LARGEST_FIRST.has(order) !== reversed,
    from,
    limit,
  };
  const { rows, total } = await readAdminList<RoomOverview>(
    db,
    list,
    (page) => sql`
    SELECT ${columnsWith(ROOM_ORDERS.state_events)}
    FROM ${page} CROSS JOIN rooms AS r ON r.room_key = page.value`,
  );
  return { rooms: rows, total };
}

export const findRoomOverview = (roomId: RoomId): Query<RoomOverview | undefined> =>
  sql`SELECT ${columnsWith(countState(MAX_STATE_COUNTED))}
      FROM rooms AS r WHERE r.room_id = ${roomId} AND ${IS_KNOWN}`.first();

/** Parts of a room's current state, unless the room is unknown. */
export async function findCurrentEntries(
  db: Database,
  roomId: RoomId,
  parts: readonly StatePart[],
): Promise<AsyncGenerator<StateEntry> | undefined> {
  const room = await db.run(
    sql`SELECT room_key AS roomKey, ${HEAD} AS at FROM rooms AS r
        WHERE room_id = ${roomId} AND ${IS_KNOWN}`.first<{ roomKey: number; at: number }>(),
  );
  return room && stateEntries(db, { ...room, parts });
}

/** The users of the named server come first. */
export async function listJoinedUsers(
  db: Database,
  roomId: RoomId,
  serverName: string,
): Promise<{ userId: UserId; isLocal: boolean }[] | undefined> {
  const entries = await findCurrentEntries(db, roomId, ["join"]);
  if (!entries) return undefined;
  const userIds = await Array.fromAsync(entries, ({ stateKey }) => stateKey as UserId);
  return userIds
    .sort()
    .map((userId) => ({ userId, isLocal: serverNameOf(userId) === serverName }))
    .sort((a, b) => Number(b.isLocal) - Number(a.isLocal));
}
