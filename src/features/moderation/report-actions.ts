// What an admin can do about a reported message, in a room that they may not be in.
import { submitWrite } from "../../core/room/submit.ts";
import type { Server } from "../../core/server/server.ts";
import { forbidden, notFound } from "../../protocol/errors.ts";
import {
  type EventId,
  type RoomId,
  serverNameOf,
  type UserId,
} from "../../protocol/identifiers.ts";
import type { PowerLevels } from "../../protocol/power-levels.ts";
import { findMembership } from "../../store/room/memberships.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { findLocalPower } from "../rooms/local-power.ts";
import { changeMembership } from "../rooms/membership.ts";
import { requireReport } from "./reports.ts";

export interface Offence {
  roomId: RoomId;
  eventId: EventId;
  author: UserId;
}

export async function requireOffence(server: Server, reportId: number): Promise<Offence> {
  const { roomId, eventId, userId: author } = await requireReport(server, reportId);
  if (!roomId || !eventId || !author) throw notFound("That report is not of a message");
  return { roomId, eventId, author };
}

/** The first of `preferred` who is in the room and able, or else its most powerful local member. */
async function chooseMember(
  server: Server,
  roomId: RoomId,
  preferred: readonly UserId[],
  isAble: (power: PowerLevels, member: UserId) => boolean,
): Promise<UserId> {
  const local = await findLocalPower(server, roomId);
  if (!local) throw forbidden("This server is no longer in the room");
  const rows = await server.db.batch(preferred.map((userId) => findMembership(userId, roomId)));
  const joined = preferred.filter((_, index) => rows[index]?.membership === "join");
  const member = [...joined, local.strongest].find((userId) => isAble(local.power, userId));
  if (member) return member;
  throw forbidden("None of this server's users in the room has the power for that");
}

/** A room accepts a redaction from any user of the server that sent the event. */
export const chooseRedactor = (
  server: Server,
  admin: Admin,
  { roomId, author }: Offence,
): Promise<UserId> =>
  chooseMember(
    server,
    roomId,
    [admin.userId, author],
    (power, member) =>
      power.user(member) >= power.toSend("m.room.redaction", false) &&
      (serverNameOf(author) === server.name || power.user(member) >= power.needed("redact")),
  );

export const chooseBanner = (
  server: Server,
  admin: Admin,
  { roomId, author }: Offence,
): Promise<UserId> =>
  chooseMember(
    server,
    roomId,
    [admin.userId],
    (power, member) =>
      power.user(member) >= power.needed("ban") && power.user(member) > power.user(author),
  );

export async function redactOffence(server: Server, admin: Admin, offence: Offence): Promise<void> {
  const { roomId, eventId: target } = offence;
  const sender = await chooseRedactor(server, admin, offence);
  const draft = { sender, type: "m.room.redaction", content: "{}" };
  await submitWrite(server, roomId, {
    kind: "redaction",
    draft,
    target,
    byServerAdmin: true,
    rateLimited: false,
  });
  const detail = `In ${roomId}, in the name of ${sender}`;
  await server.db.run(logAction(admin, { action: "Redacted message", target, detail }));
}

export async function banOffender(server: Server, admin: Admin, offence: Offence): Promise<void> {
  const { roomId, author: target } = offence;
  const sender = await chooseBanner(server, admin, offence);
  await changeMembership(server, { roomId, action: "ban", sender, target, exemptFromLimits: true });
  const detail = `From ${roomId}, in the name of ${sender}`;
  await server.db.run(logAction(admin, { action: "Banned user", target, detail }));
}
