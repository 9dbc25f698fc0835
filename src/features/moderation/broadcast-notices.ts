import { defineJob } from "../../core/jobs/job.ts";
import type { Server } from "../../core/server/server.ts";
import {
  advanceBroadcast,
  deleteBroadcast,
  findOldestBroadcast,
  insertBroadcast,
} from "../../store/moderation/broadcasts.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { listPeople } from "../../store/users/user-views.ts";
import { offerNotice, textNotice } from "./server-notices.ts";

export const broadcastNoticesJob = defineJob("broadcast-notices");

/** How many users one step of the job sends a broadcast notice to. */
const NOTICES_PER_STEP = 5;

export async function broadcastNotice(server: Server, admin: Admin, body: string): Promise<void> {
  await broadcastNoticesJob.start(server);
  await server.db.batch([
    insertBroadcast(body),
    logAction(admin, { action: "Sent notice to everybody" }),
  ]);
}

/** Sends the oldest notice to a few more users. The transaction ID makes a step safe to repeat. */
export async function broadcastNotices(server: Server): Promise<object | undefined> {
  const broadcast = await server.db.run(findOldestBroadcast());
  if (!broadcast) return undefined;
  const { key, body, sentTo } = broadcast;
  const users = await server.db.run(listPeople({ after: sentTo, limit: NOTICES_PER_STEP }));
  const transaction = { deviceKey: 0, endpoint: "broadcast", txnId: String(key) };
  for (const user of users) await offerNotice(server, user, { ...textNotice(body), transaction });
  const last = users.at(-1);
  await server.db.run(last ? advanceBroadcast(key, last.userKey) : deleteBroadcast(key));
  return { broadcast: key };
}
