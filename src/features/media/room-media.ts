import { decodeHTMLAttribute } from "entities/decode";
import type { Server } from "../../core/server/server.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { formatMxc, type Mxc, readMxc } from "../../protocol/media.ts";
import {
  END_OF_HISTORY,
  findEndOfStep,
  findMediaMentions,
  findMovedMediaMentions,
  type MediaMentions,
  mentionsIn,
} from "../../store/media/room-media.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";

/**
 * A search for a room's media stops after this many steps, or once it has found this many files.
 */
const SEARCH_STEPS_PER_ROOM = 400;
const SEGMENT_STEPS_PER_ROOM = 100;
const FILES_LISTED_PER_ROOM = 50_000;

export interface RoomMedia {
  mxcs: Mxc[];
  /** The room is too large to search whole, or a segment of it is unreadable, so files may be missing. */
  truncated: boolean;
}

/** The files that a room's events and their edits carry, or show inline. */
export async function listRoomMedia({ db }: Server, roomId: RoomId): Promise<RoomMedia> {
  const found = new Map<string, Mxc>();
  /** Runs a search's steps, each of which gives the point where the next starts. True if it ends. */
  async function search(
    steps: number,
    step: (before: HistoryPoint) => Promise<MediaMentions>,
  ): Promise<boolean> {
    let before: HistoryPoint | undefined = END_OF_HISTORY;
    for (let taken = 0; before && taken < steps && found.size < FILES_LISTED_PER_ROOM; taken++) {
      const { stoppedAt, ...mentions }: MediaMentions = await step(before);
      for (const mxc of await filesOf(mentions)) found.set(formatMxc(mxc), mxc);
      before = stoppedAt;
    }
    return before === undefined;
  }

  // D1 comes first, so that an event which moves meanwhile is met twice, and not missed.
  const searchedD1 = await search(SEARCH_STEPS_PER_ROOM, async (before) => {
    const { stoppedAt, ...mentions } = await db.run(findMediaMentions(roomId, before));
    return { ...mentions, stoppedAt: stoppedAt ?? (await db.run(findEndOfStep(roomId, before))) };
  });
  let isWhole = true;
  const searchedSegments = await search(SEGMENT_STEPS_PER_ROOM, async (before) => {
    const mentions = await db.run(findMovedMediaMentions(roomId, before));
    isWhole &&= mentions.isWhole;
    return mentions;
  });
  return { mxcs: [...found.values()], truncated: !(searchedD1 && searchedSegments && isWhole) };
}

/** The files that events with these contents carry, or show inline. */
export const listFilesIn = (contents: readonly JsonObject[]): Promise<Mxc[]> =>
  filesOf(mentionsIn(contents.map((content) => JSON.stringify(content))));

const filesOf = async ({ urls, html }: Omit<MediaMentions, "stoppedAt">): Promise<Mxc[]> =>
  [...new Set([...urls, ...(await inlineImages(html))])].flatMap((url) => readMxc(url) ?? []);

/** Each body is parsed alone, so that an unclosed comment in one cannot hide the next. */
async function inlineImages(bodies: readonly string[]): Promise<string[]> {
  const sources: string[] = [];
  const rewriter = new HTMLRewriter().on("img[src]", {
    element: (img) => void sources.push(decodeHTMLAttribute(img.getAttribute("src") ?? "").trim()),
  });
  for (const body of bodies) await rewriter.transform(new Response(body)).arrayBuffer();
  return sources;
}
