import type { Server } from "../../core/server/server.ts";
import { scanKeysInRoom } from "../../store/search/search-index.ts";
import { describeSegment, listHeldKeys } from "../../store/segments/lost.ts";
import type { Segment } from "../../store/segments/segments.ts";
import { searchDatabase } from "./open-index.ts";

/** The keys of the indexed messages that only an unreadable segment holds. Its object cannot say. */
export async function findLostMessages(server: Server, segment: Segment): Promise<number[]> {
  const range = await server.db.run(describeSegment(segment.folder));
  if (!range) return [];
  const lost: number[] = [];
  for await (const keys of scanKeysInRoom(searchDatabase(server), segment.roomKey, range))
    lost.push(...(await server.db.run(listHeldKeys(segment, keys))));
  return lost;
}
