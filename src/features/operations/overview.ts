// The figures on the admin console's overview page, which the admin API and the metrics give too.
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { countReports } from "../../store/moderation/reports.ts";
import { countOccupiedRooms } from "../../store/operations/activity.ts";
import { countPeople } from "../../store/users/user-views.ts";
import { type Estimate, estimateBill } from "./bill-estimate.ts";
import { findProblems, type Problem, readSigns, type Signs } from "./problems.ts";
import { type OtherStores, readOtherStores } from "./storage-outlook.ts";

/** The figures that are cheap enough for every scrape of the metrics. */
export interface Status extends Signs {
  users: number;
  activeUsers: number;
  rooms: number;
  reports: number;
  problems: Problem[];
}

export interface Overview extends Status, OtherStores {
  bill: Estimate;
}

export async function readStatus(server: Server): Promise<Status> {
  const [people, { rooms }, { reports }, signs] = await Promise.all([
    countPeople(server.db, Date.now() - DAY_MS),
    countOccupiedRooms(server.db),
    countReports(server.db),
    readSigns(server),
  ]);
  return { ...people, rooms, reports, ...signs, problems: await findProblems(server, signs) };
}

export async function readOverview(server: Server): Promise<Overview> {
  const [status, stores] = await Promise.all([readStatus(server), readOtherStores(server)]);
  const bill = await estimateBill(server, status.activity, {
    d1Bytes: status.storage.bytes + (stores.search?.bytes ?? 0),
    r2Bytes: stores.moved.bytes + stores.movedKeys.bytes + (status.backups?.latest?.bytes ?? 0),
  });
  return { ...status, ...stores, bill };
}
