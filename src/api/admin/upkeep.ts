import { readOverview } from "../../features/operations/overview.ts";
import { monthsLeft } from "../../features/operations/storage-outlook.ts";
import { runUpkeepNow } from "../../features/operations/upkeep.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { type Route, route } from "../http/route.ts";

export const upkeepRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_myelin/admin/v1/upkeep",
    access: "admin",
    async handle({ server, requester }) {
      const { databaseBytes, ...outcomes } = await runUpkeepNow(server, requester);
      return { ...outcomes, database_bytes: databaseBytes };
    },
  }),

  route({
    method: "GET",
    path: "/_myelin/admin/v1/overview",
    access: "admin",
    async handle({ server }) {
      const overview = await readOverview(server);
      const { users, activeUsers, rooms, reports, storage, search, problems, bill } = overview;
      return {
        users,
        active_users: activeUsers,
        rooms,
        reports,
        database: {
          bytes: storage.bytes,
          target_bytes: storage.targetBytes,
          limit_bytes: ADMIN_LIMITS.databaseBytes,
          months_left: monthsLeft(storage) ?? null,
        },
        moved_history: overview.moved,
        moved_keys: overview.movedKeys,
        search: search
          ? {
              bytes: search.bytes,
              reaches_back_to: search.reach ?? null,
              rebuilding: search.isRebuilding,
            }
          : null,
        warnings: storage.warnings,
        problems: problems.map(({ kind, text }) => ({ kind, text })),
        estimated_bill: {
          dollars: Number(bill.dollars.toFixed(2)),
          messages_per_day: bill.messagesPerDay,
          readers_per_message: bill.readers,
          people_online: bill.online,
        },
      };
    },
  }),
];
