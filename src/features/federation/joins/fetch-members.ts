// The job that makes a room's partial state whole: it fetches the state at the join, back-dates its
// members, and has the room recheck what it took in meanwhile.
import { defineJob } from "../../../core/jobs/job.ts";
import { submitWrite } from "../../../core/room/submit.ts";
import type { Server } from "../../../core/server/server.ts";
import { backOff } from "../../../platform/back-off.ts";
import { HOUR_MS, MINUTE_MS } from "../../../platform/durations.ts";
import { logFailure } from "../../../platform/log.ts";
import { exactJson } from "../../../protocol/canonical-json.ts";
import { authEventIds, prevEventIds } from "../../../protocol/events.ts";
import type { RoomId } from "../../../protocol/identifiers.ts";
import { RemoteError } from "../../../remote/errors.ts";
import { fetchEvent, streamState, streamStateIds } from "../../../remote/rooms.ts";
import { listUnknownEvents } from "../../../store/room/event-graph.ts";
import { findEvents, type StoredEvent } from "../../../store/room/events.ts";
import { listCurrentStateIds } from "../../../store/room/packed-state-ids.ts";
import { findPartialJoin, type PartialJoin } from "../../../store/room/partial-state.ts";
import { findClosure } from "../../../store/room/room-closures.ts";
import { findStayOf } from "../../../store/room/room-servers.ts";
import { findRoomHead } from "../../../store/room/rooms.ts";
import { JoinReplyStore } from "./join-reply-store.ts";
import {
  backDateSome,
  beginStoring,
  type JoinPoint,
  type ReceivedState,
  storeSomeState,
  type StoringProgress,
} from "./received-state.ts";
import { planRetry, type Retry, retrySome } from "./retry-members.ts";

export const fetchMembersJob = defineJob<{ roomId: RoomId }>("fetch-members");

/** After this many servers have failed in a row, or all that there are, the job waits. */
const SERVERS_PER_ROUND = 10;
const FIRST_PAUSE_MS = 1000;
/** An honest state may look short, so only this many are turned down for that. */
const DOUBTS = 3;

type Stage =
  | { stage: "list" | "recheck" }
  /** `listed` is how many state events the server said that there are. */
  | { stage: "fetch"; listed: number }
  | { stage: "store"; storing: StoringProgress }
  | { stage: "back-date"; after: number };

type Fetching = Stage & {
  /** How many servers have failed, which chooses the one to ask. */
  failures: number;
  doubts: number;
};

/** What the job remembers of the join, whose record ends with the partial state. */
interface Subject extends JoinPoint, Pick<ReceivedState, "joinId" | "actor"> {
  /** The position since which this server has been in the room. */
  stay: number | undefined;
}

type Progress = { subject: Subject; pauseMs?: number } & (
  | { fetching: Fetching }
  | { retry: Retry }
);

interface Context extends ReceivedState, JoinPoint {
  destination: string;
  servers: string[];
  join: StoredEvent;
}

/** A reply that is well formed, but has fewer members than the room should. */
class ShortState extends RemoteError {}

export async function fetchMembers(
  server: Server,
  { roomId }: { roomId: RoomId },
  saved: Progress | undefined,
  scratch: SqlStorage,
): Promise<Progress | undefined> {
  const [partial, head, stay, closure] = await server.db.batch([
    findPartialJoin(roomId),
    findRoomHead(roomId),
    findStayOf(roomId, server.name),
    findClosure(roomId),
  ]);
  // Unblocking a room starts the job again.
  if (!head || closure) return undefined;
  const room = { server, roomId, version: head.version, reply: new JoinReplyStore(scratch) };
  if (partial) {
    // A later join may have replaced the partial state that the job was working on.
    const isSame = saved && "fetching" in saved && saved.subject.since === partial.since;
    return fetchSome(room, { partial, stay }, isSame ? saved.fetching : undefined);
  }
  if (!saved) return undefined;

  const { subject } = saved;
  // Listing the state's IDs also stores them packed, so that the first gap need not read them row
  // by row.
  if ("fetching" in saved) await listCurrentStateIds(server.db, roomId);
  const isFetched = "retry" in saved || saved.fetching.stage === "recheck";
  if (!isFetched || stay === undefined || stay !== subject.stay) return undefined;
  const state = { ...room, ...subject };
  const retry =
    "retry" in saved ? await retrySome(state, subject, saved.retry) : planRetry(state, 0);
  return retry && { subject, retry, pauseMs: retry.pauseMs };
}

/** Takes the next step with the server whose turn it is, and starts afresh if that one fails. */
async function fetchSome(
  room: Omit<ReceivedState, keyof Subject>,
  {
    partial: { since, servers, eventId: joinId, isExempt },
    stay,
  }: { partial: PartialJoin; stay: number | undefined },
  saved: Fetching | undefined,
): Promise<Progress | undefined> {
  // Servers refuse the state to one that has left, so the job then goes on only while all is well.
  if (stay === undefined && !saved) return undefined;
  const { failures = 0, doubts = 0 } = saved ?? {};
  const { server, roomId } = room;
  const [join] = await server.db.run(findEvents(roomId, [joinId]));
  if (!join) throw new Error("The join of a room with partial state is missing");
  // Other servers may not have the join yet, but one that joined lately lacks its parent.
  const [first, ...others] = prevEventIds(join.pdu);
  const isEvenRound = Math.floor(failures / servers.length) % 2 === 0;
  const parent = others.length === 0 && isEvenRound ? first : undefined;
  const actor = { id: join.pdu.sender, hasNoQuotas: isExempt };
  const subject = { since, parent, joinId, actor, stay };
  const destination = servers[failures % servers.length] ?? "";
  try {
    const context = { ...room, ...subject, destination, servers, join };
    const stage = await advance(context, saved ?? { stage: "list" }, doubts < DOUBTS);
    return { subject, fetching: { ...stage, failures, doubts } };
  } catch (error) {
    if (!(error instanceof RemoteError)) throw error;
    if (stay === undefined) return undefined;
    const counts = { failures: failures + 1, doubts: doubts + Number(error instanceof ShortState) };
    const pauseMs = pauseAfter(counts.failures, servers.length);
    if (pauseMs >= MINUTE_MS) logFailure("no server gives a room's members", error, { roomId });
    return { subject, fetching: { stage: "list", ...counts }, pauseMs };
  }
}

function pauseAfter(failures: number, servers: number): number {
  const rounds = failures / Math.min(servers, SERVERS_PER_ROUND);
  if (!Number.isInteger(rounds)) return 0;
  return backOff({ retries: rounds - 1, shortestMs: FIRST_PAUSE_MS, longestMs: HOUR_MS });
}

async function advance(context: Context, stage: Stage, mayDoubt: boolean): Promise<Stage> {
  const { server, roomId, destination, servers, since, reply } = context;
  switch (stage.stage) {
    case "list":
      return { stage: "fetch", listed: await countState(context) };
    case "fetch":
      if ((await download(context)) < stage.listed && mayDoubt)
        throw new ShortState(destination, "malformed");
      return { stage: "store", storing: beginStoring() };
    case "store": {
      const storing = await storeSomeState(context, stage.storing);
      if (storing.stage !== "stored") return { stage: "store", storing };
      // Every server that was said to be in the room should have a member there.
      if (mayDoubt && reply.countUnheardOf(servers) > servers.length / 2)
        throw new ShortState(destination, "malformed");
      return { stage: "back-date", after: 0 };
    }
    case "back-date": {
      const after = await backDateSome(context, context, stage.after);
      return after === undefined ? { stage: "recheck" } : { stage: "back-date", after };
    }
    case "recheck":
      await submitWrite(server, roomId, { kind: "recheck", since, rateLimited: false });
      return { stage: "recheck" };
  }
}

/** Asks for the state's IDs, which shows cheaply whether a server knows the state that we joined. */
async function countState(context: Context): Promise<number> {
  const unseen = new Set(authEventIds(context.join.pdu));
  const at = context.parent ?? context.joinId;
  unseen.delete(at);
  let count = 0;
  for await (const { id, inState } of streamStateIds(context, at)) {
    if (!inState) continue;
    unseen.delete(id);
    count++;
  }
  if (count === 0 || unseen.size > 0) throw new RemoteError(context.destination, "malformed");
  return count;
}

/** Writes the state to storage as it arrives, and returns how many events it has. */
async function download(context: Context): Promise<number> {
  const { server, roomId, reply } = context;
  const at = context.parent ?? context.joinId;
  reply.reset();
  if ((await server.db.run(listUnknownEvents(roomId, [at]))).length > 0) {
    const [parent] = await fetchEvent(context, at);
    if (!parent) throw new RemoteError(context.destination, "malformed");
    reply.addReceived(exactJson(parent), false);
  }
  let count = 0;
  for await (const { field, text } of streamState(context, at)) {
    if (field !== "pdus" && field !== "auth_chain") continue;
    reply.addReceived(text, field === "pdus");
    if (field === "pdus") count++;
  }
  reply.flush();
  return count;
}
