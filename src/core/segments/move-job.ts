import { defineJob } from "../jobs/job.ts";

/**
 * Rewrites the segments whose events have been recalled, and moves old history. Listing a job is a
 * write, which a full database refuses. Upkeep starts this one again anyway.
 */
export const moveHistoryJob = defineJob("move-history", { isListed: false });
