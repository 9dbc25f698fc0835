// The figures on the admin console's overview page, which the admin API gives too.
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { countReports } from "../../store/moderation/reports.ts";
import {
  addActivity,
  countNewMessages,
  countOccupiedRooms,
  listActivity,
  readDatabaseBytes,
} from "../../store/operations/activity.ts";
import { countPeople } from "../../store/users/user-views.ts";
import { readStorage, type Storage } from "./storage-outlook.ts";

export interface Overview {
  users: number;
  activeUsers: number;
  rooms: number;
  reports: number;
  /** The oldest first, up to today. */
  days: { start: number; messages: number }[];
  storage: Storage;
}

const today = (): number => Math.floor(Date.now() / DAY_MS);

/** The upkeep task that counts new messages by day. Returns true if there are more to count. */
export async function recordActivity({ db }: Server): Promise<boolean> {
  return db.run(addActivity(today(), await db.run(readDatabaseBytes())));
}

export async function readOverview(server: Server): Promise<Overview> {
  const last = today();
  const [people, { rooms }, { reports }, { activity, uncounted }] = await Promise.all([
    countPeople(server.db, Date.now() - DAY_MS),
    countOccupiedRooms(server.db),
    countReports(server.db),
    server.db.batch({
      activity: listActivity(),
      uncounted: countNewMessages(last),
    }),
  ]);
  const days = Array.from({ length: ADMIN_LIMITS.activityDays }, (_, index) => {
    const day = last + 1 - ADMIN_LIMITS.activityDays + index;
    const rows = [...activity, ...uncounted].filter((row) => row.day === day);
    return { start: day * DAY_MS, messages: rows.reduce((sum, row) => sum + row.messages, 0) };
  });
  const messages = days.reduce((sum, day) => sum + day.messages, 0);
  const storage = await readStorage(server, { oldest: activity[0], messages });
  return { ...people, rooms, reports, days, storage };
}
