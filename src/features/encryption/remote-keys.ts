import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import type { Server } from "../server.ts";

/** The servers that a query or a claim got no answer from, by name. */
export type Failures = Record<string, JsonObject>;

export const failure = (message: string): JsonObject => ({ status: 503, message });

/** Parts a request for keys into what this server can answer, and the servers that it cannot ask. */
export function splitByServer<Wanted>(
  { name }: Server,
  wanted: ReadonlyMap<UserId, Wanted>,
): { local: Map<UserId, Wanted>; failures: Failures } {
  const byServer = Map.groupBy(wanted, ([userId]) => serverNameOf(userId));
  const remote = [...byServer.keys()].filter((serverName) => serverName !== name);
  return {
    local: new Map(byServer.get(name)),
    failures: Object.fromEntries(
      remote.map((serverName) => [serverName, failure("This server does not federate")]),
    ),
  };
}
