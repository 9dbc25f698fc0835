import { forbidden, type MatrixError, notFound } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { findRoomRules, type RoomRules } from "../../protocol/room-versions.ts";
import { aclAllows } from "../../protocol/server-acl.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { type Closure, findClosure } from "../../store/room/room-closures.ts";
import { isServerInRoom } from "../../store/room/room-servers.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { findRoomHead } from "../../store/room/rooms.ts";
import type { Server } from "../server/server.ts";
import { waitForMembersToServe } from "./whole-state.ts";

/**
 * The error for a room that this server is not in. Joining such a room, or rejecting an invite to
 * it, must go through another server.
 */
export const notInRoom = (): MatrixError => notFound("This server is not in that room");

/** What decides whether another server may take part in a room that we know of. */
export interface ServerAccess {
  rules: RoomRules;
  /** A local user is joined, so this server is resident in the room and follows its events. */
  resident: boolean;
  /** https://spec.matrix.org/v1.19/server-server-api/#server-access-control-lists-acls */
  allowed: boolean;
  inRoom: boolean;
  hasPartialState: boolean;
  closure: Closure | undefined;
}

export const readServerAccess = (roomId: RoomId, origin: string): Query<ServerAccess | undefined> =>
  together([
    findRoomHead(roomId),
    findCurrentState(roomId, [{ type: "m.room.server_acl", stateKey: "" }]),
    isServerInRoom(roomId, origin),
    findClosure(roomId),
  ]).map(([head, [acl], inRoom, closure]) => {
    const rules = head && findRoomRules(head.version);
    return (
      rules && {
        rules,
        resident: head.localJoined > 0,
        allowed: aclAllows(acl?.pdu.content, origin),
        inRoom,
        hasPartialState: head.partialSince !== null,
        closure,
      }
    );
  });

export const BANNED_SERVER = "Your server is banned from this room";

/** Checks a server that wants to join, knock on or leave a room through this one. */
export async function requireResidentRoom(
  { db }: Server,
  roomId: RoomId,
  origin: string,
): Promise<RoomRules> {
  const access = await db.run(readServerAccess(roomId, origin));
  if (!access?.resident) throw notInRoom();
  if (!access.allowed) throw forbidden(BANNED_SERVER);
  if (access.hasPartialState) await waitForMembersToServe(db, roomId);
  return access.rules;
}

/**
 * Checks a server that wants to read a room. It gets the same error for a room that it is not in as
 * for an unknown room.
 */
export async function requireSharedRoom(
  { db }: Server,
  roomId: RoomId,
  origin: string,
): Promise<RoomRules> {
  const access = await db.run(readServerAccess(roomId, origin));
  if (!access?.inRoom) throw forbidden("Your server is not in this room");
  if (!access.allowed) throw forbidden(BANNED_SERVER);
  return access.rules;
}

/**
 * Lists the rooms, among these, for which EDUs from `origin` are accepted: both servers are in the
 * room, the room is not closed, and its server ACL allows the origin.
 */
export function listRoomsAcceptingEdus(
  origin: string,
  roomIds: Iterable<RoomId>,
): Query<Set<RoomId>> {
  const asked = [...new Set(roomIds)];
  return together(asked.map((roomId) => readServerAccess(roomId, origin))).map(
    (accesses) =>
      new Set(
        asked.filter((_, index) => {
          const access = accesses[index];
          return access?.resident && access.inRoom && access.allowed && !access.closure;
        }),
      ),
  );
}
