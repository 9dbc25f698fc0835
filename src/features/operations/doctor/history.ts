import type { Server } from "../../../core/server/server.ts";
import { describeLost } from "../../../platform/archive.ts";
import { MatrixError } from "../../../protocol/errors.ts";
import { readMoverState } from "../../../store/operations/movable-events.ts";
import {
  listSegmentsFrom,
  listUnreadableSegments,
} from "../../../store/operations/segment-audit.ts";
import { auditPage, examineSegments, SUSPECTS_READ } from "../audit-segments.ts";
import { failed, type Finding, ok, unknown, type Verdict } from "./findings.ts";
import { describeLostAmong, SEGMENTS_READ } from "../lost-segments.ts";

/** The pages that the doctor audits itself. For later ones it relies on what upkeep has found. */
const PAGES_AUDITED = 20;
const SEGMENTS_NAMED = 10;

async function checkSegments(server: Server): Promise<Verdict> {
  const suspects = await server.db.run(listUnreadableSegments(SUSPECTS_READ));
  let after: string | undefined = "";
  for (let page = 0; page < PAGES_AUDITED && after !== undefined; page++) {
    const audit = await auditPage(server, after);
    suspects.push(...audit.suspects.filter(({ problem }) => problem === null));
    after = audit.next;
  }
  const oldest = await server.db.run(listSegmentsFrom(0, SEGMENTS_READ + 1));
  const toRead = [...suspects.slice(0, SUSPECTS_READ), ...oldest.slice(0, SEGMENTS_READ)];
  const distinct = new Map(toRead.map((segment) => [segment.key, segment]));
  const examined = await examineSegments(server, [...distinct.values()]);
  const unreadable = await describeLostAmong(server, examined);
  if (unreadable.length === 0) {
    return ok(
      oldest.length > SEGMENTS_READ
        ? "The oldest segments of moved history can be read, and R2's list shows no fault in the rest. myelin history lost reads them all."
        : "Every segment of moved history can be read.",
    );
  }
  const named = unreadable.slice(0, SEGMENTS_NAMED).map(describeLost);
  const rest =
    unreadable.length > SEGMENTS_NAMED ? ["So are others, which myelin history lost lists."] : [];
  return failed(
    [...named, ...rest].join(" "),
    "Nobody can scroll past lost history, and a key backup with a lost part cannot be restored. Put them back from a backup with myelin history repair FILE. If no backup has one, let what it held go with myelin history give-up FOLDER.",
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
