import type { Bridge } from "../../protocol/bridges/bridge.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { digest } from "../accounts/secrets.ts";
import type { Server } from "../server.ts";

export const findBridgeByToken = ({ bridges }: Server, tokenHash: string): Bridge | undefined =>
  bridges.find(({ registration }) => registration.asTokenHash === tokenHash);

/** The server as it stands to a bridge that acts as a user. */
export const calledBy = (server: Server, bridge: Bridge, userId: UserId): Server => ({
  ...server,
  caller: { bridge, unmetered: userId === bridge.sender || !bridge.registration.rateLimited },
});

/** For a route that needs no token, and so ignores any but a bridge's. */
export function recogniseBridge(server: Server, token: string | undefined): Server {
  const bridge = server.bridges.length > 0 && token && findBridgeByToken(server, digest(token));
  return bridge ? calledBy(server, bridge, bridge.sender) : server;
}

export function requireBridge({ caller }: Server): Bridge {
  if (!caller) throw forbidden("Only a bridge may do this");
  return caller.bridge;
}
