import { SEARCH_LIMITS } from "../../platform/limits/finding.ts";
import { catchUp } from "../search/catch-up.ts";
import type { Server } from "../server.ts";
import type { Progress } from "./job.ts";

/** The search index keeps its own progress. */
export const indexEvents = async (server: Server): Promise<Progress<"index-events"> | undefined> =>
  (await catchUp(server, SEARCH_LIMITS.stepsPerAlarm)) ? undefined : {};
