// Lets a moderation bot refuse invites and joins.
import pMap from "p-map";
import type { Server } from "../../core/server/server.ts";
import { CALLS_AT_ONCE } from "../../platform/limits/requests.ts";
import { logFailure } from "../../platform/log.ts";
import { forbidden, unavailable } from "../../protocol/errors.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { askAntispam, type Callback } from "../../remote/antispam.ts";

/** Admins are not asked about, as in Synapse, so that they can still act while the bot is down. */
async function requireApproval(server: Server, callbacks: readonly Callback[]): Promise<void> {
  const { settings, actor } = server;
  if (!settings.ANTISPAM_URL || actor?.hasNoQuotas) return;
  let isDown = false;
  async function ask(callback: Callback): Promise<void> {
    if (isDown) return;
    const reason = await askAntispam(server, callback).catch((error: unknown) => {
      isDown = true;
      logFailure("the antispam bot gave no answer", error, { callback: callback.name });
      if (settings.ANTISPAM_WHEN_DOWN === "allow") return undefined;
      throw unavailable("This server's spam filter is not answering. Try again later");
    });
    if (reason !== undefined) throw forbidden(reason || "This server's spam filter refused that");
  }
  await pMap(callbacks, ask, { concurrency: CALLS_AT_ONCE });
}

export const requireMayInvite = (
  server: Server,
  { inviter, invitees, roomId }: { inviter: UserId; invitees: readonly UserId[]; roomId: RoomId },
): Promise<void> =>
  requireApproval(
    server,
    invitees.map((invitee) => ({
      name: "user_may_invite",
      body: { inviter, invitee, room_id: roomId },
    })),
  );

export const requireMayJoin = (
  server: Server,
  { userId, roomId, isInvited }: { userId: UserId; roomId: RoomId; isInvited: boolean },
): Promise<void> =>
  requireApproval(server, [
    { name: "user_may_join_room", body: { user: userId, room: roomId, is_invited: isInvited } },
  ]);
