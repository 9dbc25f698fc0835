// https://spec.matrix.org/v1.19/application-service-api/#querying
import { BRIDGE_LIMITS } from "../../platform/limits/bridges.ts";
import type { Bridge } from "../../protocol/bridges/bridge.ts";
import { matrixError } from "../../protocol/errors.ts";
import type { RoomAlias, UserId } from "../../protocol/identifiers.ts";
import { askBridge } from "../../remote/bridge.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import { provideSender } from "../../store/bridged-users.ts";
import { listActiveUsers } from "../../store/users.ts";
import type { Server } from "../server.ts";
import { controls } from "./namespaces.ts";

/** A bridge is not asked what it is itself asking: it may be doing so to answer an earlier query. */
const bridgesToAsk = (server: Server, id: UserId | RoomAlias): Bridge[] =>
  server.bridges.filter(
    (bridge) =>
      bridge.isReachable && bridge.id !== server.caller?.bridge.id && controls(server, bridge, id),
  );

/** Gives bridges the chance to make a room for an unknown alias, and says whether one did. */
export async function askForAlias(server: Server, alias: RoomAlias): Promise<boolean> {
  const path = `/rooms/${encodeURIComponent(alias)}`;
  let silent = false;
  for (const bridge of bridgesToAsk(server, alias)) {
    let reply;
    for (let attempt = 0; !reply && attempt < BRIDGE_LIMITS.queryAttempts; attempt++) {
      reply = await askBridge(server.env, bridge, { path }).catch(ignoreRemoteError);
    }
    if (reply?.ok) return true;
    silent ||= !reply;
  }
  if (silent) throw matrixError(408, "M_UNKNOWN", `The bridge for ${alias} is not answering`);
  return false;
}

/** Gives bridges the chance to register those of these invitees who have no account yet. */
export async function askForUsers(server: Server, userIds: readonly UserId[]): Promise<void> {
  const senders = new Set(server.bridges.map(({ sender }) => sender));
  const bridged = userIds.filter((id) => senders.has(id) || bridgesToAsk(server, id).length > 0);
  if (bridged.length === 0) return;
  const active = await server.db.run(listActiveUsers(bridged));
  const unknown = bridged.filter((userId) => !active.includes(userId));
  await Promise.all(
    unknown
      .slice(0, BRIDGE_LIMITS.usersAskedAtOnce)
      .map((id) => (senders.has(id) ? server.db.run(provideSender(id)) : askForUser(server, id))),
  );
}

async function askForUser(server: Server, userId: UserId): Promise<void> {
  const path = `/users/${encodeURIComponent(userId)}`;
  for (const bridge of bridgesToAsk(server, userId)) {
    if ((await askBridge(server.env, bridge, { path }).catch(ignoreRemoteError))?.ok) return;
  }
}
