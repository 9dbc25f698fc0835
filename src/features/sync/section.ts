import type { Query } from "../../store/database/sql.ts";
import type { RoomPlan } from "./plan.ts";
import type { SyncRequest } from "./request.ts";

/** What the first batch of a /sync found. */
export interface FirstRead {
  head: number;
  plans: readonly RoomPlan[];
  ignored: ReadonlySet<string>;
}

/** Top-level fields of the response, and whether they are worth ending a wait for. */
export interface SectionResult {
  fields?: Record<string, unknown>;
  hasNews?: boolean;
}

/**
 * A part of the /sync response other than rooms. Its query joins the first batch, and returns a
 * function that finishes the section. That function must make no call when the only news is
 * messages, so that such a sync takes one round trip.
 */
export type Section = (
  request: SyncRequest,
) => Query<(firstRead: FirstRead) => Promise<SectionResult>>;
