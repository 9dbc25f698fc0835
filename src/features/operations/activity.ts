// What the server has done on each recent day. Upkeep counts it, so requests write nothing for it.
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import {
  type ActivityDay,
  addActivity,
  countNewMessages,
  listActivity,
  readDatabaseBytes,
} from "../../store/operations/activity.ts";

export interface Activity {
  /** Every day of the chart, from the oldest to today, with the messages since the last count. */
  days: { start: number; messages: number }[];
  /** The days on which upkeep ran, the oldest first. */
  recorded: ActivityDay[];
}

export const today = (): number => Math.floor(Date.now() / DAY_MS);

/** The upkeep task that counts new messages by day. Returns true if there are more to count. */
export async function recordActivity({ db }: Server): Promise<boolean> {
  return db.run(addActivity(today(), await db.run(readDatabaseBytes())));
}

export async function readActivity({ db }: Server): Promise<Activity> {
  const last = today();
  const [recorded, uncounted] = await db.batch([listActivity(), countNewMessages(last)]);
  const days = Array.from({ length: ADMIN_LIMITS.activityDays }, (_, index) => {
    const day = last + 1 - ADMIN_LIMITS.activityDays + index;
    const rows = [...recorded, ...uncounted].filter((row) => row.day === day);
    return { start: day * DAY_MS, messages: rows.reduce((sum, row) => sum + row.messages, 0) };
  });
  return { days, recorded };
}
