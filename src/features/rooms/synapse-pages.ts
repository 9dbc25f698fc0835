// Lets a client go on paging through history with the tokens that Synapse gave it before an import.
import type { Server } from "../../core/server/server.ts";
import { eventKeyOf, parseSynapseToken } from "../../core/timeline/synapse-tokens.ts";
import { formatHistoryToken, justBefore } from "../../core/timeline/tokens.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { findHistoryPoints } from "../../store/timeline/history-points.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";
import type { PageRequest } from "./history.ts";

/**
 * A token of Synapse's lies between two stream orderings, and backfilled history may lie between
 * their events. So a range starts after the first of them, but ends before the second.
 */
async function pointOf(
  { db }: Server,
  roomId: RoomId,
  { ordering, isEnd }: { ordering: number; isEnd: boolean },
): Promise<HistoryPoint | undefined> {
  const [first, second] = [eventKeyOf(ordering), eventKeyOf(ordering + 1)];
  if (ordering >= 0)
    return isEnd ? { position: second, offset: -1 } : { position: first, offset: 0 };
  // A backfilled event's key does not say where it is, and one of the two may be another room's.
  const points = await db.run(findHistoryPoints(roomId, [first, second]));
  const [after, next] = [points.get(first), points.get(second)];
  const before = next && justBefore(next);
  return isEnd ? (before ?? after) : (after ?? before);
}

/**
 * The request with Myelin's tokens in place of any of Synapse's. One whose events are gone leaves
 * its end of the range open, so the client may be sent events again but misses none.
 */
export async function withOwnTokens<Request extends Pick<PageRequest, "dir" | "from" | "to">>(
  server: Server,
  roomId: RoomId,
  request: Request,
  parse = parseSynapseToken,
): Promise<Request> {
  async function translate(token: string | undefined, isEnd: boolean): Promise<string | undefined> {
    const ordering = parse(token ?? "");
    if (ordering === undefined) return token;
    const point = await pointOf(server, roomId, { ordering, isEnd });
    return point && formatHistoryToken(server.epoch, point);
  }
  const { dir, from, to } = request;
  return {
    ...request,
    from: await translate(from, dir === "b"),
    to: await translate(to, dir === "f"),
  };
}
