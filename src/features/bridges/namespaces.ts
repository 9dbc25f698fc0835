// https://spec.matrix.org/v1.19/application-service-api/#server-admin-style-permissions
import type { Bridge } from "../../protocol/bridges/bridge.ts";
import { matrixError } from "../../protocol/errors.ts";
import type { RoomAlias, UserId } from "../../protocol/identifiers.ts";
import { noticeSender } from "../notices/sender.ts";
import type { Server } from "../server.ts";

export const isReserved = ({ bridges }: Server, id: UserId | RoomAlias): boolean =>
  bridges.some((bridge) => bridge.reserves(id));

/** A wide namespace that is not exclusive gives no hold on what another bridge has reserved. */
export const controls = (server: Server, bridge: Bridge, id: UserId | RoomAlias): boolean =>
  id !== noticeSender(server) &&
  (bridge.reserves(id) || (bridge.covers(id) && !isReserved(server, id)));

/** Holds a bridge to its namespaces, and keeps everybody else out of those that are exclusive. */
export function checkNamespace(server: Server, id: UserId | RoomAlias): void {
  const bridge = server.caller?.bridge;
  if (bridge ? controls(server, bridge, id) : !isReserved(server, id)) return;
  const reason = isReserved(server, id)
    ? "is reserved for a bridge"
    : "is outside this bridge's namespaces";
  throw matrixError(400, "M_EXCLUSIVE", `${id} ${reason}`);
}
