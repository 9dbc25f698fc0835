import { EDU_LIMITS } from "../../platform/limits/edus.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import type { Server } from "../server.ts";

/** The servers that a query or a claim got no answer from, by name. */
export type Failures = Record<string, JsonObject>;

export const failure = (message: string): JsonObject => ({ status: 503, message });

export function splitLocal<Wanted>(
  { name }: Server,
  wanted: ReadonlyMap<UserId, Wanted>,
): Record<"local" | "remote", Map<UserId, Wanted>> {
  const { local, remote } = Object.groupBy(wanted, ([userId]) =>
    serverNameOf(userId) === name ? "local" : "remote",
  );
  return { local: new Map(local), remote: new Map(remote) };
}

/** Asks all these users' servers at once, and waits no longer than the client wants to. */
export async function askServers<Wanted, Answer>(
  wanted: Iterable<readonly [UserId, Wanted]>,
  timeout: number | undefined,
  ask: (
    theirs: Map<UserId, Wanted>,
    request: { destination: string; timeoutMs: number },
  ) => Promise<Answer[]>,
): Promise<{ answers: Answer[]; failures: Failures }> {
  const servers = [...Map.groupBy(wanted, ([userId]) => serverNameOf(userId))];
  if (servers.length === 0) return { answers: [], failures: {} };
  const asked = timeout !== undefined && timeout > 0 ? Math.ceil(timeout) : EDU_LIMITS.keyRequestMs;
  const timeoutMs = Math.min(asked, EDU_LIMITS.longestKeyRequestMs);
  // A request's own time limit leaves out the discovery of its server.
  const deadline = Promise.withResolvers<undefined>();
  const timer = setTimeout(() => deadline.resolve(undefined), timeoutMs);
  const outcomes = await Promise.all(
    servers
      .slice(0, EDU_LIMITS.serversPerKeyRequest)
      .map(([destination, theirs]) =>
        Promise.race([
          ask(new Map(theirs), { destination, timeoutMs }).catch(ignoreRemoteError),
          deadline.promise,
        ]),
      ),
  ).finally(() => clearTimeout(timer));
  return {
    answers: outcomes.flatMap((answers) => answers ?? []),
    failures: Object.fromEntries(
      servers
        .filter((_, index) => !outcomes[index])
        .map(([destination]) => [destination, failure("No usable answer came from this server")]),
    ),
  };
}
