// Verifies a room's state that another server has sent, and stores it as outliers, a chunk at a
// time. A join does this with the reply to send_join, and fetch-members.ts with that to /state.
import { submitWrite } from "../../../core/room/submit.ts";
import { verifyPdus } from "../../../core/server-keys/verify-pdus.ts";
import type { Server } from "../../../core/server/server.ts";
import { FEDERATION_LIMITS, JOIN_LIMITS } from "../../../platform/limits/federation.ts";
import {
  type EventId,
  isUserId,
  type RoomId,
  serverNameOf,
} from "../../../protocol/identifiers.ts";
import { isJsonObject, type Json } from "../../../protocol/json.ts";
import { findRoomRules, type RoomRules } from "../../../protocol/room-versions.ts";
import { parsePart } from "../../../remote/rooms.ts";
import type { JoinReplyStore, Received } from "./join-reply-store.ts";

export interface ReceivedState {
  server: Server;
  roomId: RoomId;
  version: string;
  reply: JoinReplyStore;
  /** The join, which is no part of the state before it. */
  joinId: EventId;
  /** Whose allowance pays for the events. */
  actor: Server["actor"];
}

export interface StoringProgress {
  stage: "unpack" | "verify" | "rank" | "store" | "stored";
  after: number;
  /** A server that has failed to give its keys since this time is not asked again. */
  askedSince: number;
  /** How many servers' keys have been looked for. */
  serversMet: number;
  /** Only the events that lacked a key are verified, and the rest is done only if any now pass. */
  isRetry?: boolean;
  hasVerified?: boolean;
}

export const beginStoring = (): StoringProgress => ({
  stage: "unpack",
  after: 0,
  askedSince: Date.now() - FEDERATION_LIMITS.keyRetryMs,
  serversMet: 0,
});

/** Does the next bounded part of the work. Each part is safe to repeat. */
export async function storeSomeState(
  state: ReceivedState,
  progress: StoringProgress,
): Promise<StoringProgress> {
  if (progress.stage === "unpack")
    return state.reply.unpackSome()
      ? progress
      : verifySome(state, { ...progress, stage: "verify" });
  if (progress.stage === "verify") return verifySome(state, progress);
  if (progress.stage === "store") return storeSome(state, progress);
  const after = state.reply.rankSome(progress.after);
  return after
    ? { ...progress, after }
    : storeSome(state, { ...progress, stage: "store", after: 0 });
}

/** Events that cannot be verified, as when their server is dead, are left out. */
async function verifySome(
  state: ReceivedState,
  progress: StoringProgress,
): Promise<StoringProgress> {
  const { server, reply } = state;
  const { items, newServers } = nextToVerify(reply, progress);
  const last = items.at(-1);
  if (!last && progress.isRetry && !progress.hasVerified) return { ...progress, stage: "stored" };
  if (!last) return storeSomeState(state, { ...progress, stage: "rank", after: 0 });
  const rules = findRoomRules(state.version) as RoomRules;
  const keyRetryMs = Date.now() - progress.askedSince;
  const verified = await verifyPdus(
    server,
    rules,
    items.map(({ pdu }) => pdu),
    { forPastEvents: true, keyRetryMs },
  );
  for (const [index, each] of verified.entries()) {
    const { place, inState } = items[index] as Received;
    if (progress.isRetry && !("lacksKeyOf" in each && each.lacksKeyOf))
      reply.deleteUnverifiable(place);
    if (!("event" in each)) {
      if (each.id && each.lacksKeyOf) reply.addUnverifiable(place, each.id, each.lacksKeyOf);
      continue;
    }
    const { id, roomId, pdu } = each.event;
    if (roomId === state.roomId && id !== state.joinId && pdu.state_key !== undefined)
      reply.addVerified(each.event, inState === 1);
  }
  reply.addServers(newServers);
  return {
    ...progress,
    after: last.place,
    serversMet: progress.serversMet + newServers.length,
    hasVerified: progress.hasVerified || verified.some((each) => "event" in each),
  };
}

/** The next chunk of the reply, cut short if it would need the keys of too many new servers. */
function nextToVerify(
  reply: JoinReplyStore,
  { after, isRetry }: StoringProgress,
): { items: (Received & { pdu: Json })[]; newServers: string[] } {
  const items = (isRetry ? reply.listUnverifiable(after) : reply.listReceived(after)).map(
    (row) => ({ ...row, pdu: parsePart(row.json)[0] ?? null }),
  );
  const origins = items.map(({ pdu }) =>
    isJsonObject(pdu) && isUserId(pdu.sender) ? serverNameOf(pdu.sender) : "",
  );
  const unmet = reply.listNewServers([...new Set(origins)]);
  const firstTooMany = unmet[JOIN_LIMITS.newServersPerStep];
  return {
    items: firstTooMany === undefined ? items : items.slice(0, origins.indexOf(firstTooMany)),
    newServers: unmet.slice(0, JOIN_LIMITS.newServersPerStep),
  };
}

async function storeSome(
  { server, roomId, version, reply, actor }: ReceivedState,
  progress: StoringProgress,
): Promise<StoringProgress> {
  const rows = reply.listRanked(progress.after);
  const last = rows.at(-1);
  if (!last) return { ...progress, stage: "stored" };
  const events = rows.map(({ id, json }) => ({ id, json }));
  await submitWrite({ ...server, actor }, roomId, {
    kind: "outliers",
    version,
    events,
    rateLimited: false,
  });
  return { ...progress, after: last.place };
}

/** Where a received state belongs in the room. */
export interface JoinPoint {
  /** The stream position at which the partial state was adopted. */
  since: number;
  /** The join's parent, if the state is the one before that and not before the join. */
  parent: EventId | undefined;
}

/** Back-dates the members after a row of the reply. Returns where to go on from, if there are more. */
export async function backDateSome(
  { server, roomId, reply }: ReceivedState,
  { since, parent }: JoinPoint,
  after: number,
): Promise<number | undefined> {
  const page = reply.listMembers(after);
  // A later event wins, and the join's parent replaces its own entry in the state before it.
  const eventIds = [...page.map(({ id }) => id), ...(parent ? [parent] : [])];
  await submitWrite(server, roomId, { kind: "back-date", since, eventIds, rateLimited: false });
  return page[JOIN_LIMITS.changesPerCommit - 1]?.place;
}
