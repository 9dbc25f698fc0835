// Upkeep is the periodic clean-up that the cron trigger runs. upkeep-tasks.ts lists its tasks.
import { isNoNameYet, openCurrentServer, type Server } from "../../core/server/server.ts";
import type { Env } from "../../platform/bindings.ts";
import { logFailure } from "../../platform/log.ts";
import { known } from "../../store/database/sql.ts";
import { readDatabaseBytes } from "../../store/operations/activity.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { type Task, TASKS } from "./upkeep-tasks.ts";

/** How often one run repeats a task that has more to do. The rest waits for the next run. */
const PASSES_PER_TASK = 10;

/** The names of the tasks, by how they ended. A task that has handed its work to a job is `done`. */
type Outcomes = Record<"done" | "unfinished" | "failed", string[]>;

export interface UpkeepReport extends Outcomes {
  databaseBytes: Record<"before" | "after", number>;
}

export async function runScheduledUpkeep(env: Env): Promise<void> {
  const opened = await openCurrentServer(env, known(undefined)).catch((error: unknown) => {
    if (!isNoNameYet(error)) throw error;
  });
  if (opened) await runTasks(opened.server);
}

/** The run is logged afterwards, since a full database has no room for the entry until then. */
export async function runUpkeepNow(server: Server, admin: Admin): Promise<UpkeepReport> {
  const before = await server.db.run(readDatabaseBytes());
  const outcomes = await runTasks(server);
  await server.db
    .run(logAction(admin, { action: "Ran upkeep" }))
    .catch((error: unknown) => logFailure("logging upkeep failed", error));
  return {
    ...outcomes,
    databaseBytes: { before, after: await server.db.run(readDatabaseBytes()) },
  };
}

/** Runs every task, one at a time. One that fails is logged, and tried again by the next run. */
async function runTasks(server: Server): Promise<Outcomes> {
  const report: Outcomes = { done: [], unfinished: [], failed: [] };
  for (const [name, task] of Object.entries(TASKS)) {
    try {
      report[await repeat(server, task)].push(name);
    } catch (error) {
      logFailure("upkeep failed", error, { task: name });
      report.failed.push(name);
    }
  }
  return report;
}

async function repeat(server: Server, task: Task): Promise<"done" | "unfinished"> {
  for (let pass = 0; pass < PASSES_PER_TASK; pass++) {
    if ((await task(server)) !== true) return "done";
  }
  return "unfinished";
}
