import { defineJob } from "../../core/jobs/job.ts";
import type { Server } from "../../core/server/server.ts";
import { logFailure } from "../../platform/log.ts";
import type { RoomAlias, UserId } from "../../protocol/identifiers.ts";
import { insertAutoJoins } from "../../store/auth/auto-joins.ts";
import { listRoomsOfToken } from "../../store/auth/registration-tokens.ts";
import { known, type Query } from "../../store/database/sql.ts";

/** Each room has a job of its own, so that one on a slow server holds up no other. */
export const autoJoinJob = defineJob<{ alias: RoomAlias }>("auto-join");

/**
 * Returns the write that makes a new member due to join the rooms of AUTO_JOIN_ROOMS and of their
 * invitation. It goes in the transaction that makes them a member. The joins follow in the
 * background, so no room can fail a registration.
 */
export async function planAutoJoins(
  server: Server,
  userId: UserId,
  invitation: string | undefined,
): Promise<Query<unknown>> {
  const invitedTo = invitation ? await server.db.run(listRoomsOfToken(invitation)) : [];
  const aliases = [...new Set([...server.settings.AUTO_JOIN_ROOMS, ...invitedTo])];
  if (aliases.length === 0) return known(undefined);
  await Promise.all(
    aliases.map((alias) =>
      // The next new member starts the job again, and until then the console shows who is waiting.
      autoJoinJob
        .start(server, { alias })
        .catch((error: unknown) => logFailure("starting an auto-join failed", error, { alias })),
    ),
  );
  return insertAutoJoins(userId, aliases);
}
