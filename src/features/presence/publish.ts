// https://spec.matrix.org/v1.19/server-server-api/#presence
import { EDU_LIMITS } from "../../platform/limits/edus.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { listPresence, type Presence, type PresenceTimes } from "../../store/presence.ts";
import { groupUsersByServer } from "../../store/shared-servers.ts";
import { type Edu, sendEdus } from "../outbox/send-edus.ts";
import type { Server } from "../server.ts";
import { fanOut } from "../sync/fan-out.ts";
import { presenceContent } from "./read.ts";

export function presenceEdu(presence: Presence): Edu {
  const content = presenceContent(presence);
  const update = { ...content, user_id: presence.userId };
  return {
    type: "m.presence",
    content: { push: [{ ...update, last_active_ago: content.last_active_ago ?? 0 }] },
    key: presence.userId,
    expiresInMs: EDU_LIMITS.remotePresenceMs,
  };
}

/** Tells other servers the presence of those of these users who are ours. */
export async function publishPresence(server: Server, userIds: readonly UserId[]): Promise<void> {
  const local = userIds.filter((userId) => serverNameOf(userId) === server.name);
  if (server.settings.PRESENCE !== "federated" || local.length === 0) return;
  const [all, servers] = await server.db.batch([
    listPresence(local),
    groupUsersByServer(local, EDU_LIMITS.serversPerSignal),
  ]);
  await fanOut(servers, ({ destination, userIds: known }) =>
    sendEdus(
      server,
      destination,
      all.filter(({ userId }) => known.includes(userId)).map(presenceEdu),
    ),
  );
}

const periodOf = ({ offlineAt }: PresenceTimes): number =>
  Math.floor(offlineAt / EDU_LIMITS.presenceRepeatMs);

/** Other servers let presence lapse, so the first renewal in each period is sent as well. */
export const isDueRepeat = (before: PresenceTimes, renewed: PresenceTimes): boolean =>
  periodOf(before) !== periodOf(renewed);
