// https://spec.matrix.org/v1.19/client-server-api/#server-notices
import { submitWrite } from "../../core/room/submit.ts";
import { isPermanent } from "../../core/server/failures.ts";
import { noticeSender } from "../../core/server/notice-sender.ts";
import type { Server } from "../../core/server/server.ts";
import { logFailure } from "../../platform/log.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import {
  claimNoticeRoom,
  findNoticeRoom,
  type NoticeRoom,
} from "../../store/moderation/notice-rooms.ts";
import type { Transaction } from "../../store/room/transactions.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { listMemberProfiles } from "../../store/users/profiles.ts";
import { createRoom } from "../rooms/create-room.ts";
import type { LocalUser } from "../users/account-data.ts";
import { writeTag } from "../users/tags.ts";
import { requireOpenAccount } from "./users.ts";

const NOTICES_NAME = "Server notices";

interface Notice {
  type: string;
  stateKey?: string;
  content: JsonObject;
  transaction?: Transaction;
}

export const textNotice = (body: string): Notice => ({
  type: "m.room.message",
  content: { msgtype: "m.text", body },
});

export async function sendNotice(
  server: Server,
  admin: Admin,
  userId: UserId,
  notice: Notice,
): Promise<EventId> {
  const eventId = await deliverNotice(server, await requireOpenAccount(server, userId), notice);
  await server.db.run(logAction(admin, { action: "Sent notice", target: userId }));
  return eventId;
}

/** For a notice to several users. One whose room will never take it does not hold up the rest. */
export async function offerNotice(server: Server, user: LocalUser, notice: Notice): Promise<void> {
  await deliverNotice(server, user, notice).catch((error: unknown) => {
    if (!isPermanent(error)) throw error;
    logFailure("a notice was refused", error);
  });
}

/** Makes the user's room if they have none, and invites them again if they have left it. */
async function deliverNotice(
  server: Server,
  user: LocalUser,
  { type, stateKey, content, transaction }: Notice,
): Promise<EventId> {
  const { roomId, membership } =
    (await server.db.run(findNoticeRoom(user.userId))) ?? (await createNoticeRoom(server, user));
  if (membership !== "join" && membership !== "invite") await invite(server, user, roomId);
  const draft = { sender: noticeSender(server), type, stateKey, content: JSON.stringify(content) };
  return submitWrite(server, roomId, { kind: "event", draft, transaction, rateLimited: false });
}

/**
 * Creates a user's notices room. If two first notices race, both use the room that was stored
 * first.
 */
async function createNoticeRoom(
  server: Server,
  { userId, userKey }: LocalUser,
): Promise<NoticeRoom> {
  const sender = noticeSender(server);
  const roomId = await createRoom(server, sender, {
    name: NOTICES_NAME,
    creation_content: { "m.federate": false },
    power_level_content_override: { users_default: -10 },
    initial_state: [
      {
        type: "m.room.member",
        state_key: sender,
        content: { membership: "join", displayname: NOTICES_NAME },
      },
    ],
  });
  const [, room] = await server.db.batch([
    claimNoticeRoom(userKey, roomId),
    findNoticeRoom(userId),
  ]);
  return room ?? { roomId, membership: null };
}

/** Writes the invite directly to the room, so that it reaches even a user who blocks invites. */
async function invite(server: Server, user: LocalUser, roomId: RoomId): Promise<void> {
  await writeTag(server, user, { roomId, tag: "m.server_notice" }, {});
  const profiles = await server.db.run(listMemberProfiles([user.userId]));
  const draft = {
    sender: noticeSender(server),
    type: "m.room.member",
    stateKey: user.userId,
    content: JSON.stringify({ ...profiles.get(user.userId), membership: "invite" }),
  };
  await submitWrite(server, roomId, {
    kind: "membership",
    action: "invite",
    draft,
    rateLimited: false,
  });
}
