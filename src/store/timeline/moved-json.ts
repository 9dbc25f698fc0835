// Fetches the JSON of events that have moved to segments. A statement selects, in place of such an
// event's JSON, the folder of its segment, and the functions here exchange the one for the other.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Database } from "../database/database.ts";
import { type Sql, sql } from "../database/sql.ts";
import type { MovedEvent } from "../segments/format.ts";
import { SEGMENTS_PREFIX } from "../segments/objects.ts";
import { readSegment, SegmentUnreadable } from "../segments/read.ts";
import { segmentOfKey } from "../segments/segments.ts";

/** `json`, or the folder of the segment that has it, for a row `e` of the events table. */
export const jsonOrFolder = (json: Sql): Sql => sql`coalesce(${json}, (
  SELECT folder FROM segments
  WHERE segment_key = ${segmentOfKey(sql`e.event_key`, sql`e.room_key`)}
    AND e.event_key BETWEEN first_key AND last_key))`;

/** Segments' events by folder. A segment that was left for a later read has no entry. */
export type Contents = ReadonlyMap<string, MovedEvent[] | SegmentUnreadable>;

/** What each request read last, since its next step mostly needs the same. Objects never change. */
const lastRead = new WeakMap<Database, Contents>();

const readCounts = new WeakMap<Database, number>();

/** How many segments a request has asked R2 for. */
export const countSegmentsRead = (db: Database): number => readCounts.get(db) ?? 0;

const keepUnreadable = (error: unknown): SegmentUnreadable => {
  if (!(error instanceof SegmentUnreadable)) throw error;
  return error;
};

/** Reads the first of these segments, all at once. */
export async function readFolders(db: Database, folders: readonly string[]): Promise<Contents> {
  if (folders.length === 0) return new Map();
  const held = lastRead.get(db);
  const reads = [...new Set(folders)].slice(0, PAGE_LIMITS.segmentsPerRead).map(async (folder) => {
    if (!held?.has(folder)) readCounts.set(db, countSegmentsRead(db) + 1);
    const events = held?.get(folder) ?? readSegment(db.bucket, { folder }).catch(keepUnreadable);
    return [folder, await events] as const;
  });
  const contents = new Map(await Promise.all(reads));
  lastRead.set(db, contents);
  return contents;
}

/** A row whose `json` was selected with `jsonOrFolder`. */
interface WithJson {
  id: string;
  json: string;
}

/** A row whose segment is unreadable or, with no `error`, is one too many for this read. */
export class Unread<Row> {
  readonly row: Row;
  readonly error: SegmentUnreadable | undefined;

  constructor(row: Row, error: SegmentUnreadable | undefined) {
    this.row = row;
    this.error = error;
  }
}

/** A room that is being deleted loses its segments before its rows, which then have no JSON at all. */
const exists = ({ json }: { json: string | null }): boolean => json !== null;

const hasMoved = ({ json }: WithJson): boolean => json.startsWith(SEGMENTS_PREFIX);

/** Gives each row its event's JSON. Earlier rows come first for the segments that one read allows. */
export async function fillInJson<Row extends WithJson>(
  db: Database,
  selected: readonly Row[],
): Promise<(Row | Unread<Row>)[]> {
  const rows = selected.filter(exists);
  const folders = rows.filter(hasMoved).map(({ json }) => json);
  const contents = await readFolders(db, folders);
  return rows.map((row) => {
    if (!hasMoved(row)) return row;
    const events = contents.get(row.json);
    if (!Array.isArray(events)) return new Unread(row, events);
    const json = events.find(({ event_id }) => event_id === row.id)?.json;
    return json ? { ...row, json } : new Unread(row, new SegmentUnreadable(row.json, "damaged"));
  });
}

/** The rows that come before the first that is unread, and that one. */
export function untilUnread<Row>(filled: readonly (Row | Unread<Row>)[]): {
  rows: Row[];
  unread: Unread<Row> | undefined;
} {
  const unread = filled.find((row) => row instanceof Unread);
  return { rows: filled.slice(0, unread && filled.indexOf(unread)) as Row[], unread };
}

/** Gives the first rows their JSON, for a reply that can end early. It fails rather than give none. */
export async function fillInFirst<Row extends WithJson>(
  db: Database,
  selected: readonly Row[],
): Promise<{ rows: Row[]; next: Row | undefined }> {
  const { rows, unread } = untilUnread(await fillInJson(db, selected));
  if (rows.length === 0 && unread?.error) throw unread.error;
  return { rows, next: unread?.row };
}

/** Gives every row its JSON, for a queue. It leaves out what is unreadable, so as not to block it. */
export async function fillInReadable<Row extends WithJson>(
  db: Database,
  selected: readonly Row[],
): Promise<Row[]> {
  if (selected.length === 0) return [];
  const filled = await fillInJson(db, selected);
  const later = filled.flatMap((row) => (row instanceof Unread && !row.error ? row.row : []));
  const read = filled.filter((row): row is Row => !(row instanceof Unread));
  return [...read, ...(await fillInReadable(db, later))];
}
