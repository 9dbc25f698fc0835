import type { Server } from "../../core/server/server.ts";
import { MatrixError } from "../../protocol/errors.ts";
import { readMoverState } from "../../store/operations/movable-events.ts";
import {
  type AuditedSegment,
  describeSegment,
  listUnreadableSegments,
} from "../../store/operations/segment-audit.ts";
import { auditPage, examineSuspects, SUSPECTS_READ } from "./audit-segments.ts";
import { failed, type Finding, ok, unknown, type Verdict } from "./doctor-findings.ts";

/** The pages that the doctor audits itself. For later ones it relies on what upkeep has found. */
const PAGES_AUDITED = 20;
const SEGMENTS_NAMED = 10;

const dayOf = (time: number): string => new Date(time).toJSON()?.slice(0, 10) ?? "an unknown day";

async function describe({ db }: Server, { key, folder, problem }: AuditedSegment): Promise<string> {
  const held = await db.run(describeSegment(key));
  if (!held) return `${folder} is ${problem}.`;
  const { events, roomId, earliestAt, latestAt } = held;
  return `${folder} is ${problem}: ${events} events of ${roomId}, from ${dayOf(earliestAt)} to ${dayOf(latestAt)}.`;
}

async function checkSegments(server: Server): Promise<Verdict> {
  const suspects = await server.db.run(listUnreadableSegments(SUSPECTS_READ));
  let after: string | undefined = "";
  for (let page = 0; page < PAGES_AUDITED && after !== undefined; page++) {
    const audit = await auditPage(server, after);
    suspects.push(...audit.suspects.filter(({ problem }) => problem === null));
    after = audit.next;
  }
  const unreadable = (await examineSuspects(server, suspects)).filter(({ problem }) => problem);
  if (unreadable.length === 0) {
    return ok(
      after === undefined
        ? "R2 has every segment of moved history, as it was written."
        : "R2 has the oldest segments as they were written, and upkeep has found no fault in the rest.",
    );
  }
  const named = unreadable.slice(0, SEGMENTS_NAMED).map((segment) => describe(server, segment));
  const rest = unreadable.length > SEGMENTS_NAMED ? ["So are others."] : [];
  return failed(
    [...(await Promise.all(named)), ...rest].join(" "),
    "Put each object back from a copy of the bucket, or restore a backup into a new server. The rest of the history is unaffected.",
  );
}

/** Gives no finding on a server that has never moved any history. */
export async function examineHistory(server: Server): Promise<Finding[]> {
  if ((await server.db.run(readMoverState())).lastSegmentKey === 0) return [];
  const verdict = await checkSegments(server).catch((error: unknown) => {
    if (!(error instanceof MatrixError)) throw error;
    return unknown("R2 did not answer.", "Run the doctor again.");
  });
  return [{ check: "history", ...verdict }];
}
