import { recoverFromRollback } from "../../../features/backup/epoch.ts";
import { isRecovering } from "../../../store/recovery.ts";
import { type Route, route } from "../../route.ts";
import { backupSteps } from "./backup.ts";
import { restoreSteps } from "./restore.ts";

export const backupRoutes: Route[] = [
  ...backupSteps,
  ...restoreSteps,

  // The one step after a rollback by D1's Time Travel.
  route({
    method: "POST",
    path: "/_myelin/admin/v1/recovery",
    access: "admin",
    async handle({ server, requester }) {
      await recoverFromRollback(server, requester);
      return {};
    },
  }),

  route({
    method: "GET",
    path: "/_myelin/admin/v1/recovery",
    access: "admin",
    handle: async ({ server }) => ({ recovering: await server.db.run(isRecovering()) }),
  }),
];
