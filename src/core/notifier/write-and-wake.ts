// The one way to run a write, outside a room's commit, that waiting syncs must learn of. The write
// records its wakes in D1, so they outlast a failed call and the death of the isolate.
import { waitUntil } from "cloudflare:workers";
import { logFailure } from "../../platform/log.ts";
import { MatrixError, unavailable } from "../../protocol/errors.ts";
import type { Query } from "../../store/database/sql.ts";
import type { LocalUser } from "../../store/room/sync-leases.ts";
import {
  deleteWakes,
  type DueWake,
  firstDueAt,
  listUsersWakes,
  withDueWakes,
} from "../../store/server/due-wakes.ts";
import { defineJob } from "../jobs/job.ts";
import type { Server } from "../server/server.ts";
import { fanOut } from "./fan-out.ts";
import { groupByNotifier, wakeGroup } from "./wake.ts";

/**
 * Every recovery starts this job, so it need not be listed. A revoked token's syncs go on until it
 * succeeds, so it never waits long.
 */
export const wakeSyncsJob = defineJob("wake-syncs", { isListed: false, longestRetryMs: 2000 });

/** How many times a request tries a user's wake. */
const WAKE_ATTEMPTS = 3;
/** A request that finds this many unfinished wakes leaves them to the job. */
const WAKES_TO_FINISH = 1000;

/**
 * The write was made, but a user's syncs do not know of it yet. The request must not succeed, since
 * a client takes success to mean that a logout or an ignore is in force.
 */
export class WakeFailed extends MatrixError {
  constructor() {
    super(unavailable("The change is stored, but is not yet in force everywhere").refusal);
  }
}

/**
 * Runs a write, and returns once the users that it names in `wakeUsers` have been woken. The job
 * makes its other wakes, and any that fail here. `afterWrite` runs even if a wake fails.
 */
export async function writeAndWake<Result>(
  server: Server,
  write: Query<Result>,
  afterWrite?: (result: Result) => Promise<unknown>,
): Promise<Result> {
  const dueAt = firstDueAt(write);
  if (dueAt < Infinity)
    await wakeSyncsJob.start(server, undefined, { delayMs: dueAt - Date.now() });
  const { result, wakes } = await server.db.run(withDueWakes(write));
  const [isWoken] = await Promise.all([wakeNamedUsers(server, wakes), afterWrite?.(result)]);
  if (!isWoken) throw new WakeFailed();
  return result;
}

/**
 * Makes the wakes that earlier requests have left unmade. A request calls this if it finds its
 * change already stored, since it may repeat one that failed. The repeat of a logout cannot tell
 * whose its token was, so this wakes every such user. As a rule there is none.
 */
export async function finishWakes(server: Server): Promise<void> {
  const wakes = await server.db.run(listUsersWakes(WAKES_TO_FINISH));
  const isWoken = wakes.length < WAKES_TO_FINISH && (await wakeNamedUsers(server, wakes));
  if (!isWoken) throw new WakeFailed();
}

/** Makes those of the wakes that name a user, and says whether they all arrived. */
async function wakeNamedUsers(server: Server, wakes: readonly DueWake[]): Promise<boolean> {
  const own = wakes.flatMap((wake) => (wake.kind === "user" ? wake : []));
  const users = own.map(({ subject, userKey }) => ({ userId: subject, userKey }));
  if ((await wakeEach(server, users, WAKE_ATTEMPTS)).length > 0) return false;
  if (own.length > 0) {
    const deleted = server.db.run(deleteWakes(own));
    waitUntil(deleted.catch((error: unknown) => logFailure("deleting wakes failed", error)));
  }
  return true;
}

/** Wakes users, and returns those whom no attempt reached. */
export async function wakeEach(
  server: Server,
  users: readonly LocalUser[],
  attempts: number,
): Promise<LocalUser[]> {
  const distinct = new Map(users.map((user) => [user.userId, user]));
  const unwoken = new Set(groupByNotifier(distinct.values()));
  for (let attempt = 0; attempt < attempts; attempt++) {
    await fanOut([...unwoken], async (group) => {
      if (await wakeGroup(server, group)) unwoken.delete(group);
    });
  }
  return [...unwoken].flat();
}
