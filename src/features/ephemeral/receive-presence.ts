// https://spec.matrix.org/v1.19/server-server-api/#presence
import { fanOut } from "../../core/notifier/fan-out.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { spendBytes } from "../../core/quotas/allowances.ts";
import type { Server } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { EDU_LIMITS, UNCONFIRMED_MEMBERSHIP_LIMITS } from "../../platform/limits/federation.ts";
import { EPHEMERAL_LIMITS } from "../../platform/limits/sync.ts";
import { isInteger, isUserOf } from "../../protocol/edus.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject } from "../../protocol/json.ts";
import {
  PRESENCE_STATES,
  type RemotePresence,
  saveRemotePresence,
} from "../../store/ephemeral/presence.ts";
import { listRoomsBeingJoined } from "../../store/federation/unconfirmed-memberships.ts";
import { mayHaveOmittedMembers } from "../../store/room/partial-state.ts";
import { listUsersSharingWith } from "../../store/room/shared-servers.ts";
import { sendPresenceToAppservices } from "../appservices/ephemeral.ts";

/** Presence of a user with whom we share no room waits for at most this many joins in progress. */
const JOINS_AWAITED_FOR_PRESENCE = 5;
/** Only the last this many presence updates in a transaction are kept. */
const PRESENCE_UPDATES_PER_TRANSACTION = 1000;

export async function receivePresence(
  server: Server,
  origin: string,
  contents: readonly JsonObject[],
): Promise<void> {
  if (server.settings.PRESENCE !== "federated") return;
  const all = contents
    .flatMap(({ push }) => (Array.isArray(push) ? push.filter(isJsonObject) : []))
    .slice(-PRESENCE_UPDATES_PER_TRANSACTION)
    .flatMap((update) => parsePresence(origin, update) ?? []);
  const latest = new Map(all.map((update) => [update.userId, update]));
  const shared = await listSharedAfterJoins(server, [...latest.keys()]);
  const others = [...latest.values()].filter(({ userId }) => !shared.has(userId));
  // They may be members whom a partial state omits. Nothing shows that, so their server pays.
  const keepsOthers = others.length > 0 && (await server.db.run(mayHaveOmittedMembers(origin)));
  if (keepsOthers) {
    const bytes = Buffer.byteLength(JSON.stringify(others));
    await spendBytes(server, { kind: "server", limit: "allowance" }, bytes);
  }
  const updates = [...latest.values()].filter(({ userId }) => keepsOthers || shared.has(userId));
  if (updates.length === 0) return;
  const changed = await writeAndWake(server, saveRemotePresence(updates));
  if (changed.length > 0) await sendPresenceToAppservices(server, changed);
}

/**
 * Lists the users who share a room with this server, after waiting for joins in progress. A
 * resident server sends its members' presence as soon as it accepts our join, while we are still
 * storing the room.
 */
async function listSharedAfterJoins(server: Server, userIds: UserId[]): Promise<Set<UserId>> {
  const sharing = listUsersSharingWith(server.name, userIds);
  const [readShared, joining] = await server.db.batch([
    sharing,
    listRoomsBeingJoined(
      Date.now() - UNCONFIRMED_MEMBERSHIP_LIMITS.settleMs,
      JOINS_AWAITED_FOR_PRESENCE,
    ),
  ]);
  const shared = await readShared(server.db);
  if (shared.size === userIds.length || joining.length === 0) return shared;
  await fanOut(joining, (roomId) => objectStub(server, "JOINS", roomId).settles());
  const readAgain = await server.db.run(sharing);
  return readAgain(server.db);
}

function parsePresence(origin: string, update: JsonObject): RemotePresence | undefined {
  const { user_id: userId, status_msg: message, last_active_ago: ago } = update;
  const state = PRESENCE_STATES.find((each) => each === update.presence);
  if (!state || !isUserOf(origin, userId)) return undefined;
  const now = Date.now();
  const end = now + EDU_LIMITS.remotePresenceMs;
  return {
    userId,
    state,
    idleAt: state === "online" ? end : 0,
    offlineAt: state === "offline" ? 0 : end,
    lastActiveAt: isInteger(ago) && ago >= 0 ? Math.max(0, now - ago) : null,
    currentlyActive: update.currently_active === true,
    statusMsg:
      typeof message === "string"
        ? message.slice(0, EPHEMERAL_LIMITS.statusMessageCharacters).toWellFormed()
        : null,
  };
}
