// Reads moved events from R2.
import pMap from "p-map";
import { CALLS_AT_ONCE } from "../../platform/limits/requests.ts";
import { logFailure } from "../../platform/log.ts";
import { MatrixError } from "../../protocol/errors.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { decodeContents, type MovedEvent } from "./format.ts";
import { findObject } from "./objects.ts";
import type { FoundEvent } from "./recall.ts";
import { distinctSegments, type Located, type Segment } from "./segments.ts";

/** A segment's object is missing or damaged, so trying again will not help. */
export class SegmentUnreadable extends MatrixError {
  readonly problem: "missing" | "damaged";

  constructor(
    folder: string,
    problem: SegmentUnreadable["problem"],
    subject = "This stretch of history",
  ) {
    const error = `${subject} is ${problem} in the server's storage (${folder})`;
    super({ status: 502, body: { errcode: "M_UNKNOWN", error } });
    this.problem = problem;
  }
}

/** What a segment of either kind holds. `subject` names that in an error. */
export async function readContents<Contents>(
  bucket: R2Bucket,
  folder: string,
  subject?: string,
): Promise<Contents> {
  function unreadable(problem: SegmentUnreadable["problem"], cause: unknown): SegmentUnreadable {
    logFailure(`a segment is ${problem}`, cause, { folder });
    return new SegmentUnreadable(folder, problem, subject);
  }
  const bytes = await findObject(bucket, folder);
  if (!bytes) throw unreadable("missing", new Error("R2 has no such object"));
  try {
    return decodeContents<Contents>(folder, bytes);
  } catch (error) {
    throw unreadable("damaged", error);
  }
}

/** A segment's events, in history order. Where D1 has a row for one of them, that row is newer. */
export const readSegment = async (
  bucket: R2Bucket,
  { folder }: Pick<Segment, "folder">,
): Promise<MovedEvent[]> => (await readContents<{ events: MovedEvent[] }>(bucket, folder)).events;

/**
 * Confirms located events in their segments. Only those events are held, however many segments there
 * are, and each is taken only from a segment that was located for it.
 */
export async function readLocated(
  bucket: R2Bucket,
  located: readonly Located<string | number>[],
): Promise<FoundEvent[]> {
  const byFolder = Map.groupBy(located, ({ segment }) => segment.folder);
  const found = await pMap(
    distinctSegments(located.map(({ segment }) => segment)),
    async (segment) => {
      const names = new Set(byFolder.get(segment.folder)?.map(({ wanted }) => wanted));
      return (await readSegment(bucket, segment))
        .filter(({ event_id, event_key }) => names.has(event_id) || names.has(event_key))
        .map((event) => ({ event, segment }));
    },
    { concurrency: CALLS_AT_ONCE },
  );
  return found.flat();
}

/** An event that a segment is said to hold, and why that segment cannot be read. */
export interface UnreadEvent {
  segment: Segment;
  failure: MatrixError;
}

/** Like `readLocated`, except that a segment which cannot be read fails only its own events. */
export async function readEachLocated(
  bucket: R2Bucket,
  located: readonly Located<EventId>[],
): Promise<Map<EventId, FoundEvent | UnreadEvent>> {
  const results = new Map<EventId, FoundEvent | UnreadEvent>();
  async function read(group: readonly Located<EventId>[]): Promise<void> {
    try {
      for (const found of await readLocated(bucket, group))
        results.set(found.event.event_id, found);
    } catch (failure) {
      if (!(failure instanceof MatrixError)) throw failure;
      for (const { wanted, segment } of group)
        if (!results.has(wanted)) results.set(wanted, { segment, failure });
    }
  }
  const groups = Map.groupBy(located, ({ segment }) => segment.folder).values();
  await pMap(groups, read, { concurrency: CALLS_AT_ONCE });
  return results;
}

/** For a `catch`: gives undefined for a missing or damaged segment, and rethrows any other error. */
export function ignoreUnreadable(error: unknown): undefined {
  if (!(error instanceof SegmentUnreadable)) throw error;
  return undefined;
}
