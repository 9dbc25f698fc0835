// Reads moved events from R2.
import pMap from "p-map";
import { logFailure } from "../../platform/log.ts";
import { MatrixError } from "../../protocol/errors.ts";
import type { Sql } from "../../store/database/sql.ts";
import { decodeSegment, type MovedEvent } from "../../store/segments/format.ts";
import { findObject } from "../../store/segments/objects.ts";
import type { FoundEvent } from "../../store/segments/recall.ts";
import { locateIds, locateKeys, type Segment } from "../../store/segments/segments.ts";
import type { Server } from "../server/server.ts";

/** As many calls as Cloudflare lets wait at once. */
const READS_AT_ONCE = 6;

/** A segment's object is missing or damaged, so trying again will not help. */
export class SegmentUnreadable extends MatrixError {
  readonly problem: "missing" | "damaged";

  constructor(folder: string, problem: SegmentUnreadable["problem"]) {
    const error = `This stretch of history is ${problem} in the server's storage (${folder})`;
    super({ status: 502, body: { errcode: "M_UNKNOWN", error } });
    this.problem = problem;
  }
}

function unreadable(
  folder: string,
  problem: SegmentUnreadable["problem"],
  cause: unknown = new Error("R2 has no such object"),
): SegmentUnreadable {
  logFailure(`a segment is ${problem}`, cause, { folder });
  return new SegmentUnreadable(folder, problem);
}

/** A segment's events, in history order. Where D1 has a row for one of them, that row is newer. */
export async function readSegment(
  { env }: Pick<Server, "env">,
  { folder }: Pick<Segment, "folder">,
): Promise<MovedEvent[]> {
  const bytes = await findObject(env, folder);
  if (!bytes) throw unreadable(folder, "missing");
  try {
    return decodeSegment(folder, bytes);
  } catch (error) {
    throw unreadable(folder, "damaged", error);
  }
}

/** The wanted events of these segments. Only they are held, however many segments there are. */
export async function findInSegments(
  server: Pick<Server, "env">,
  segments: readonly Segment[],
  isWanted: (event: MovedEvent) => boolean,
): Promise<FoundEvent[]> {
  const found = await pMap(
    segments,
    async (segment) =>
      (await readSegment(server, segment)).filter(isWanted).map((event) => ({ event, segment })),
    { concurrency: READS_AT_ONCE },
  );
  return found.flat();
}

export const readSegments = async (
  server: Pick<Server, "env">,
  segments: readonly Segment[],
): Promise<MovedEvent[]> =>
  (await findInSegments(server, segments, () => true)).map(({ event }) => event);

/** It may also give the stale copy of a recalled event, so prefer what D1 has. */
export async function findMovedByIds(
  server: Server,
  ids: readonly string[],
  roomKey?: Sql,
): Promise<FoundEvent[]> {
  const wanted = new Set(ids);
  const segments = await server.db.run(locateIds(ids, roomKey));
  return findInSegments(server, segments, ({ event_id }) => wanted.has(event_id));
}

/** It may also give the stale copy of a recalled event, so prefer what D1 has. */
export async function findMovedByKeys(
  server: Server,
  keys: readonly number[],
  roomKey?: Sql,
): Promise<FoundEvent[]> {
  const wanted = new Set(keys);
  const segments = await server.db.run(locateKeys(keys, roomKey));
  return findInSegments(server, segments, ({ event_key }) => wanted.has(event_key));
}

/** For a `catch`: gives undefined for a missing or damaged segment, and rethrows any other error. */
export function ignoreUnreadable(error: unknown): undefined {
  if (!(error instanceof SegmentUnreadable)) throw error;
  return undefined;
}
