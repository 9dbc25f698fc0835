import { ADMIN_LIMITS } from "../../platform/limits/admin.ts";
import {
  type ActivityDay,
  addActivity,
  countNewMessages,
  countOccupiedRooms,
  listActivity,
  readDatabaseBytes,
} from "../../store/activity.ts";
import { countReports } from "../../store/reports.ts";
import { countPeople, countUsersSeenSince } from "../../store/user-views.ts";
import type { Server } from "../server.ts";

const DAY = 86_400_000;

export interface Storage {
  bytes: number;
  /** At the rate of the charted days. Undefined if it is not growing, or is too new to tell. */
  daysLeft: number | undefined;
}

export interface Overview {
  users: number;
  activeUsers: number;
  rooms: number;
  reports: number;
  /** The oldest first, up to today. */
  days: { start: number; messages: number }[];
  storage: Storage;
}

const today = (): number => Math.floor(Date.now() / DAY);

/** For the cron. A message counts towards the day of the first run after it. */
export async function recordActivity({ db }: Server): Promise<void> {
  await db.run(addActivity(today(), await db.run(readDatabaseBytes())));
}

export async function readOverview({ db }: Server): Promise<Overview> {
  const { activity, uncounted, bytes, ...counts } = await db.batch({
    users: countPeople(),
    activeUsers: countUsersSeenSince(Date.now() - DAY),
    rooms: countOccupiedRooms(),
    reports: countReports(),
    activity: listActivity(),
    uncounted: countNewMessages(),
    bytes: readDatabaseBytes(),
  });
  const last = today();
  const days = Array.from({ length: ADMIN_LIMITS.activityDays }, (_, index) => {
    const day = last + 1 - ADMIN_LIMITS.activityDays + index;
    const counted = activity.find((row) => row.day === day)?.messages ?? 0;
    return { start: day * DAY, messages: counted + (day === last ? uncounted : 0) };
  });
  return { ...counts, days, storage: { bytes, daysLeft: daysUntilFull(bytes, activity[0]) } };
}

function daysUntilFull(bytes: number, oldest: ActivityDay | undefined): number | undefined {
  if (!oldest || oldest.day >= today() || bytes <= oldest.databaseBytes) return undefined;
  const growth = (bytes - oldest.databaseBytes) / (today() - oldest.day);
  return Math.max(0, Math.floor((ADMIN_LIMITS.databaseBytes - bytes) / growth));
}
