import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { isDatabaseFull } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { randomToken } from "../../platform/random.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import type { Cursor } from "../../store/database/table-scans.ts";
import {
  deleteEvents,
  deleteRoomRows,
  emptyRoom,
  listEventsToDelete,
  listLocalMembers,
  listRoomTables,
  revokeMemberAccess,
} from "../../store/moderation/room-deletion.ts";
import { addSlackOfDeleted } from "../../store/room/event-json.ts";
import { findPurge, finishPurge, guardPurge, type Purge } from "../../store/room/room-purges.ts";
import { listRoomServers } from "../../store/room/room-servers.ts";
import { moveAliases } from "../../store/rooms/aliases.ts";
import { requireNoFailure } from "../rooms/each-room.ts";
import { changeMembership } from "../rooms/membership.ts";
import { invalidateRoomWriter } from "./block-room.ts";
import { readDestination } from "./destinations.ts";
import { dropSegments } from "./drop-segments.ts";
import { freeSpace } from "./pack-events.ts";
import { makeSpace } from "./start-purge.ts";

/**
 * A purge waits for its leave events to reach other servers. It checks this often, this far apart,
 * and on this many servers.
 */
const DELIVERY_CHECKS = 60;
const DELIVERY_PAUSE_MS = 500;
const WATCHED_SERVERS = 50;

type Stage =
  | { stage: "leave"; last?: Cursor }
  | { stage: "deliver"; checks: number }
  | { stage: "members"; after: Cursor }
  | { stage: "rows"; tables: string[] }
  | { stage: "events" };

/**
 * One step of the job that purges a room. Local users leave, other servers are sent the leaves, and
 * then the room is deleted. The room refuses other writes throughout.
 */
export async function purgeRoom(
  server: Server,
  { purgeId }: { purgeId: string },
  progress: Stage = { stage: "leave" },
): Promise<Stage | undefined> {
  const purge = await server.db.run(findPurge(purgeId));
  if (purge?.finishedAt !== null) return undefined;
  try {
    return await advance(server, purge, progress);
  } catch (error) {
    const mayDelete = isDatabaseFull(error) && !purge.keepsData;
    if (mayDelete && (await makeSpace(server, purge.roomId))) return progress;
    throw error;
  }
}

function advance(server: Server, purge: Purge, progress: Stage): Promise<Stage | undefined> {
  switch (progress.stage) {
    case "leave":
      return removeMembers(server, purge, progress.last);
    case "deliver":
      return emptyOnceDelivered(server, purge, progress.checks);
    case "members":
      return revokeAccess(server, purge, known(undefined), progress.after);
    case "rows":
      return deleteRows(server, purge, progress.tables);
    case "events":
      return deleteSomeEvents(server, purge);
  }
}

async function removeMembers(
  server: Server,
  purge: Purge,
  last: Cursor | undefined,
): Promise<Stage | undefined> {
  const { roomId, successor } = purge;
  // Starting the purge moved only one batch of aliases, so any others are moved here.
  if (successor && !last && (await server.db.run(moveAliases(roomId, successor))))
    return { stage: "leave" };
  const { next, result: members } = await server.db.run(listLocalMembers(roomId, last));
  const move = (userId: UserId, room: RoomId, action: "join" | "leave"): Promise<unknown> =>
    changeMembership(server, {
      roomId: room,
      action,
      sender: userId,
      target: userId,
      exemptFromLimits: true,
    });
  // Joining comes first, since a repeat of this step no longer finds those who have left.
  if (successor) {
    const joined = members.filter(({ membership }) => membership === "join");
    await requireNoFailure(joined.map(({ userId }) => move(userId, successor, "join")));
  }
  await requireNoFailure(members.map(({ userId }) => move(userId, roomId, "leave")));
  if (next) return { stage: "leave", last: next };
  return purge.keepsData ? finish(server, purge) : { stage: "deliver", checks: 0 };
}

/**
 * Waits for delivery before emptying the room. Outboxes hold only event IDs, and another server can
 * accept a leave only after the events before it.
 */
async function emptyOnceDelivered(server: Server, purge: Purge, checks: number): Promise<Stage> {
  const { roomId } = purge;
  if (checks < DELIVERY_CHECKS && !(await isDelivered(server, roomId))) {
    await scheduler.wait(DELIVERY_PAUSE_MS);
    return { stage: "deliver", checks: checks + 1 };
  }
  return revokeAccess(server, purge, emptyRoom(roomId, randomToken(9)));
}

/** Ends the next past members' access to the room. `first` commits in the same batch. */
async function revokeAccess(
  server: Server,
  { purgeId, roomId }: Purge,
  first: Query<unknown>,
  after?: Cursor,
): Promise<Stage> {
  const [, , next, tables] = await writeAndWake(
    server,
    together([guardPurge(purgeId), first, revokeMemberAccess(roomId, after), listRoomTables()]),
  );
  return next ? { stage: "members", after: next } : { stage: "rows", tables };
}

/**
 * Whether the room's other servers have been sent all their PDUs. A failing server is not waited
 * for.
 */
async function isDelivered(server: Server, roomId: RoomId): Promise<boolean> {
  if (!(await objectStub(server, "ROOMS", roomId).catchUp())) return false;
  const names = await server.db.run(listRoomServers(roomId, WATCHED_SERVERS));
  const others = names.filter((name) => name !== server.name);
  const destinations = await Promise.all(others.map((name) => readDestination(server, name)));
  return destinations.every(({ pdus, outage }) => pdus === 0 || outage);
}

async function deleteRows(
  server: Server,
  { purgeId, roomId }: Purge,
  tables: string[],
): Promise<Stage> {
  // The segments go first, since an event could be recalled from one. An emptied room gets no more.
  if (await dropSegments(server, roomId, guardPurge(purgeId))) return { stage: "rows", tables };
  const [, left] = await server.db.batch([guardPurge(purgeId), deleteRoomRows(roomId, tables)]);
  return left.length > 0 ? { stage: "rows", tables: left } : { stage: "events" };
}

async function deleteSomeEvents(server: Server, purge: Purge): Promise<Stage | undefined> {
  const keys = await listEventsToDelete(server.db, purge.roomId);
  if (keys.length === 0) return finish(server, purge);
  await server.db.batch([guardPurge(purge.purgeId), deleteEvents(keys), addSlackOfDeleted(keys)]);
  await freeSpace(server);
  return { stage: "events" };
}

async function finish({ db }: Server, { purgeId, roomId }: Purge): Promise<undefined> {
  await db.batch([guardPurge(purgeId), finishPurge(purgeId), invalidateRoomWriter(roomId)]);
}
