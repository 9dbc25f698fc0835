// The steps of an export of a user's data that grow with the years: their rooms and their files. Each
// step is a call to an object, and so has an invocation's limits on CPU and on calls to itself.
import pMap from "p-map";
import type { Server } from "../../core/server/server.ts";
import { readRoomAccess, type RoomAccess } from "../../core/timeline/access.ts";
import { toPageResult } from "../../core/timeline/pages.ts";
import { see, toClientEvent } from "../../core/timeline/visibility.ts";
import { CALLS_AT_ONCE } from "../../platform/limits/requests.ts";
import { addToSum, type Sum, textEntry, type ZipPiece } from "../../platform/zip.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { textOrNothing } from "../../protocol/json.ts";
import { sql } from "../../store/database/sql.ts";
import { findFile, ORIGINAL } from "../../store/media/media-bucket.ts";
import { SegmentUnreadable } from "../../store/segments/read.ts";
import { listSegmentsIn } from "../../store/segments/segments.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";
import { viewPage } from "../../store/timeline/history-pages.ts";
import { viewStateAt } from "../../store/timeline/state-views.ts";
import type { HistoryPoint, Page } from "../../store/timeline/timelines.ts";

/** A step ends once it holds this much. */
const STEP_BYTES = 4_000_000;
/** A page of history takes at most three calls to D1 and sixteen to R2, and opening a room two more. */
const PAGES_PER_STEP = 50;
const EVENTS_PER_PAGE = 500;
const FILES_PER_STEP = 200;
const NAME_LENGTH = 50;

/** What a step has read, and the tasks that remain. The first of those may be partly done. */
export interface Step<Task> {
  pieces: ZipPiece[];
  left: Task[];
}

/** A name that every file system takes as one plain part of a path. Its end, with any extension, is kept. */
export const safeName = (text: string): string =>
  Array.from(text.replaceAll(/[^\p{L}\p{M}\p{N}._-]+/gu, "_"))
    .slice(-NAME_LENGTH)
    .join("")
    .replace(/\.$/, "_");

export const linesOf = (values: readonly object[]): string =>
  values.map((value) => `${JSON.stringify(value)}\n`).join("");

export interface RoomTask {
  roomId: RoomId;
  /** Where the last step stopped, and how many entries the room has so far. */
  progress?: { folder: string; after: HistoryPoint; entries: number };
}

async function folderOf({ db }: Server, viewer: Viewer, access: RoomAccess): Promise<string> {
  const { roomKey, stateUpTo: at } = access;
  const [view] = await db.run(
    viewStateAt(viewer, [{ roomKey, at, type: "m.room.name", stateKey: "" }]),
  );
  const name = view && textOrNothing(see(view, viewer.userId).pdu.content.name);
  return `rooms/${roomKey}${name ? `-${safeName(name)}` : ""}`;
}

/** The events that the user may see, a line each. One line stands for a segment that R2 has lost. */
async function readLines(
  { db }: Server,
  viewer: Viewer,
  access: RoomAccess,
  after: HistoryPoint,
): Promise<{ lines: object[]; next: HistoryPoint | undefined }> {
  const roomKey = sql`${access.roomKey}`;
  const upTo = { position: access.stateUpTo, offset: 0 };
  const page: Page = { after, upTo, direction: "f", limit: EVENTS_PER_PAGE, filter: undefined };
  try {
    const found = await db.run(viewPage(viewer, roomKey, page));
    const { events, next, hasMore } = toPageResult(viewer, access, page, found);
    return { lines: events.map(toClientEvent), next: hasMore ? next : undefined };
  } catch (error) {
    if (!(error instanceof SegmentUnreadable)) throw error;
    const [lost] = await db.run(listSegmentsIn(roomKey, page, 1));
    if (!lost) throw error;
    return { lines: [error.refusal.body], next: lost.last };
  }
}

export async function exportRooms(
  server: Server,
  viewer: Viewer,
  rooms: readonly RoomTask[],
): Promise<Step<RoomTask>> {
  const step: Step<RoomTask> = { pieces: [], left: [...rooms] };
  const spent = { pages: 0, bytes: 0 };
  const mayGoOn = (): boolean => spent.pages < PAGES_PER_STEP && spent.bytes < STEP_BYTES;
  for (const { roomId, progress } of rooms) {
    if (!mayGoOn()) break;
    const access = await server.db.run(readRoomAccess(viewer, roomId));
    const folder = progress?.folder ?? (await folderOf(server, viewer, access));
    let after: HistoryPoint | undefined = progress?.after ?? { position: 0, offset: 0 };
    let text = "";
    while (after && mayGoOn()) {
      const { lines, next } = await readLines(server, viewer, access, after);
      const more = linesOf(lines);
      text += more;
      after = next;
      spent.pages++;
      spent.bytes += more.length;
    }
    const entries = (progress?.entries ?? 0) + (text ? 1 : 0);
    const name = `${folder}/${String(entries).padStart(5, "0")}.jsonl`;
    if (text) step.pieces.push(textEntry(name, text));
    if (after) step.left[0] = { roomId, progress: { folder, after, entries } };
    else step.left.shift();
  }
  return step;
}

export interface FileTask {
  name: string;
  /** Its folder in R2. */
  folder: string;
  size: number;
  /** Of the bytes that earlier steps have read. */
  done: Sum;
}

/** Reads the next `length` bytes of a file. One that R2 no longer has becomes a note. */
async function readPart(
  { env }: Server,
  task: FileTask,
  length: number,
): Promise<{ piece: ZipPiece; rest?: FileTask }> {
  const { name, folder, size, done } = task;
  const range = length < size ? { offset: done.size, length } : undefined;
  const file = await findFile(env.MEDIA, folder, ORIGINAL, range);
  if (!file && done.size > 0) throw new Error("A file was deleted while it was being exported");
  if (!file)
    return { piece: textEntry(`${name}.missing`, "The server no longer has this file.\n") };
  const bytes = await new Response(file.body).bytes();
  const sum = addToSum(done, bytes);
  return done.size + length < size
    ? { piece: { name, bytes }, rest: { ...task, done: sum } }
    : { piece: { name, bytes, sum } };
}

export async function exportFiles(
  server: Server,
  files: readonly FileTask[],
): Promise<Step<FileTask>> {
  const parts: [FileTask, number][] = [];
  let room = STEP_BYTES;
  for (const file of files.slice(0, FILES_PER_STEP)) {
    if (room === 0) break;
    const length = Math.min(file.size - file.done.size, room);
    parts.push([file, length]);
    room -= length;
  }
  const read = await pMap(parts, ([file, length]) => readPart(server, file, length), {
    concurrency: CALLS_AT_ONCE,
  });
  return {
    pieces: read.map(({ piece }) => piece),
    left: [...read.flatMap(({ rest }) => rest ?? []), ...files.slice(parts.length)],
  };
}
