// https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3sync
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { notePoll } from "../../features/ephemeral/set-presence.ts";
import { sync } from "../../features/sync/sync.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { type SyncFilter, syncFilter } from "../../protocol/filters.ts";
import { PRESENCE_STATES } from "../../store/ephemeral/presence.ts";
import { findFilter } from "../../store/users/filters.ts";
import { parseJsonInput } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { count, flag } from "../http/schemas.ts";

async function resolveFilter({ db }: Server, userKey: number, text: string): Promise<SyncFilter> {
  if (text === "") return {};
  if (text.startsWith("{")) return parseJsonInput(syncFilter, text).shaped;
  const stored = await db.run(findFilter(userKey, text));
  if (!stored) throw invalidParam("You have no filter with that ID");
  // The first release stored filters without checking this key.
  const withoutKey = { ...stored, "org.matrix.msc4429.profile_fields": undefined };
  return syncFilter.safeParse(stored).data ?? syncFilter.parse(withoutKey);
}

export const syncRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/sync",
    access: "user",
    guests: true,
    rate: "sync",
    recallsCaller: "to read",
    query: z.object({
      since: z.string().optional(),
      filter: z.string().default(""),
      timeout: count(LIMITS.syncTimeoutMs).default(0),
      set_presence: z.enum(PRESENCE_STATES).default("online"),
      full_state: flag.default(false),
      use_state_after: flag.default(false),
      "org.matrix.msc4222.use_state_after": flag.default(false),
    }),
    async handle({ server, requester, query }) {
      const unstable =
        query["org.matrix.msc4222.use_state_after"] && "org.matrix.msc4222.state_after";
      return sync({
        server,
        viewer: requester,
        since: query.since,
        filter: {
          text: query.filter,
          resolve: () => resolveFilter(server, requester.userKey, query.filter),
        },
        presence: query.set_presence,
        poll: (mode) => notePoll(server, requester, query.set_presence, mode),
        timeout: query.timeout,
        fullState: query.full_state,
        stateField: query.use_state_after ? "state_after" : unstable || "state",
      });
    },
  }),
];
