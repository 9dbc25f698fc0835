import { ADMIN_LIMITS } from "../../platform/limits/admin.ts";
import { logFailure } from "../../platform/log.ts";
import { type Admin, logAction } from "../../store/admin-log.ts";
import {
  advanceBroadcast,
  deleteBroadcast,
  findOldestBroadcast,
  insertBroadcast,
} from "../../store/broadcasts.ts";
import { listPeople } from "../../store/user-views.ts";
import { isRefusal } from "../jobs/each-room.ts";
import type { Progress } from "../jobs/job.ts";
import { startJob } from "../jobs/start.ts";
import type { Server } from "../server.ts";
import { deliverNotice, textNotice } from "./send.ts";

export async function broadcastNotice(server: Server, admin: Admin, body: string): Promise<void> {
  await startJob(server, { kind: "broadcast-notices" });
  await server.db.batch([
    insertBroadcast(body),
    logAction(admin, { action: "Sent notice to everybody" }),
  ]);
}

/** Sends the oldest notice to a few more users. Its transaction makes a step safe to repeat. */
export async function broadcastNotices(
  server: Server,
): Promise<Progress<"broadcast-notices"> | undefined> {
  const broadcast = await server.db.run(findOldestBroadcast());
  if (!broadcast) return undefined;
  const { key, body, sentTo } = broadcast;
  const users = await server.db.run(
    listPeople({ after: sentTo, limit: ADMIN_LIMITS.noticesPerStep }),
  );
  const transaction = { deviceKey: 0, endpoint: "broadcast", txnId: String(key) };
  for (const user of users) {
    await deliverNotice(server, user, { ...textNotice(body), transaction }).catch(
      (error: unknown) => {
        if (!isRefusal(error)) throw error;
        logFailure("a notice was refused", error);
      },
    );
  }
  const last = users.at(-1);
  await server.db.run(last ? advanceBroadcast(key, last.userKey) : deleteBroadcast(key));
  return { broadcast: key };
}
