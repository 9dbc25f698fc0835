// What an admin can do inside a room, which is only ever what one of its local members could.
import { submitWrite } from "../../core/room/submit.ts";
import type { Server } from "../../core/server/server.ts";
import { forbidden, invalidParam, matrixError, notFound } from "../../protocol/errors.ts";
import { type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { isJsonObject } from "../../protocol/json.ts";
import { findMembership } from "../../store/room/memberships.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { findLocalPower } from "../rooms/local-power.ts";
import { changeMembership, checkInvitees } from "../rooms/membership.ts";

interface RoomAndUser {
  roomId: RoomId;
  userId: UserId;
}

async function inviteIfNeeded(
  server: Server,
  { roomId, userId }: RoomAndUser,
  sender: UserId,
): Promise<void> {
  const [[rules], member] = await server.db.batch([
    findCurrentState(roomId, [{ type: "m.room.join_rules", stateKey: "" }]),
    findMembership(userId, roomId),
  ]);
  const isOpen = !rules || rules.pdu.content.join_rule === "public";
  if (isOpen || member?.membership === "join" || member?.membership === "invite") return;
  await changeMembership(server, {
    roomId,
    action: "invite",
    sender,
    target: userId,
    exemptFromLimits: true,
  });
}

async function requireLocalUser(server: Server, userId: UserId): Promise<void> {
  if (serverNameOf(userId) !== server.name) throw invalidParam("Expected a user of this server");
  await server.db.run(checkInvitees(server, [userId]));
}

/** Unless the room is public, the admin invites the user, and so must be able to. */
export async function joinUser(
  server: Server,
  admin: Admin,
  entry: RoomAndUser & { via: string[] },
): Promise<void> {
  const { roomId, userId, via } = entry;
  await requireLocalUser(server, userId);
  await inviteIfNeeded(server, entry, admin.userId);
  await changeMembership(server, {
    roomId,
    action: "join",
    sender: userId,
    target: userId,
    via,
    exemptFromLimits: true,
  });
  await server.db.run(
    logAction(admin, { action: "Joined user to room", target: userId, detail: roomId }),
  );
}

/**
 * Makes the room's most powerful local member raise a user to the same level, and invite them if
 * needed.
 */
export async function makeRoomAdmin(
  server: Server,
  admin: Admin,
  entry: RoomAndUser,
): Promise<void> {
  const { roomId, userId } = entry;
  await requireLocalUser(server, userId);
  const local = await findLocalPower(server, roomId);
  if (!local) throw notFound("This server is not in that room");
  const { power, strongest: sender } = local;
  const needed = power.toSend("m.room.power_levels", true);
  if (power.user(sender) < needed)
    throw forbidden("No local member can change that room's power levels");
  if (power.user(userId) === Infinity)
    throw matrixError(400, "M_UNKNOWN", "That user is a creator of the room, and has every power");

  const level = power.user(sender) === Infinity ? Math.max(needed, 100) : power.user(sender);
  const before = local.content("m.room.power_levels") ?? { users: { [sender]: level } };
  const users = {
    ...(isJsonObject(before.users) && before.users),
    [userId]: Math.max(level, power.user(userId)),
  };
  const content = JSON.stringify({ ...before, users });
  const draft = { sender, type: "m.room.power_levels", stateKey: "", content };
  await submitWrite(server, roomId, { kind: "event", draft, rateLimited: false });
  await server.db.run(
    logAction(admin, { action: "Made user a room’s admin", target: userId, detail: roomId }),
  );
  await inviteIfNeeded(server, entry, sender);
}
