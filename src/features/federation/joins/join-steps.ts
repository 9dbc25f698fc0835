// The steps of a join through another server: the make_join and send_join handshake, verifying the
// reply, storing its events as outliers, and adopting its state. joiner.ts runs them.
// https://spec.matrix.org/v1.19/server-server-api/#joining-rooms
import { submitWrite } from "../../../core/room/submit.ts";
import { fromWire, pduOf, toWire, type WireEvent } from "../../../core/room/writes.ts";
import { verifyPdus } from "../../../core/server-keys/verify-pdus.ts";
import type { Server } from "../../../core/server/server.ts";
import { JOIN_LIMITS } from "../../../platform/limits/federation.ts";
import { badJson, MatrixError, matrixError } from "../../../protocol/errors.ts";
import type { SignedEvent } from "../../../protocol/event-signing.ts";
import { authEventIds, prevEventIds } from "../../../protocol/events.ts";
import { isServerName, type UserId } from "../../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject } from "../../../protocol/json.ts";
import { findRoomRules, type RoomRules } from "../../../protocol/room-versions.ts";
import { signaturesBy } from "../../../protocol/signing.ts";
import { RemoteError } from "../../../remote/errors.ts";
import { path } from "../../../remote/federation.ts";
import { parsePart, streamParts } from "../../../remote/rooms.ts";
import { deleteUnconfirmed } from "../../../store/federation/unconfirmed-memberships.ts";
import { listEventsLackingState } from "../../../store/room/event-graph.ts";
import { findEvents } from "../../../store/room/events.ts";
import { listCurrentStateIds } from "../../../store/room/packed-state-ids.ts";
import { listRemoteMembers } from "../../../store/room/partial-state.ts";
import { findRoomHead } from "../../../store/room/rooms.ts";
import { fetchMembersJob } from "./fetch-members.ts";
import { completeTemplate, type HandshakeRequest } from "../handshake.ts";
import type { JoinReplyStore } from "./join-reply-store.ts";
import { authParentsOf } from "../outliers.ts";
import { EventReceiver } from "../receive-events.ts";
import { beginStoring, storeSomeState, type StoringProgress } from "./received-state.ts";
import { sendRecorded } from "../unconfirmed-memberships.ts";

/** How far a join through one server has come, once that server has accepted it. */
export interface JoinProgress {
  version: string;
  event: WireEvent;
  /** Whether the reply omitted members, or had too many to take in with the join. */
  isPartial: boolean;
  storing: StoringProgress;
  /** Set while a large state is being adopted: how many of its changes have been made. */
  adopted?: number;
  isDone?: boolean;
}

interface JoinContext {
  server: Server;
  request: HandshakeRequest;
  reply: JoinReplyStore;
}

/** Does the next bounded part of a join. Each part is safe to repeat. */
export function takeJoinStep(
  context: JoinContext,
  destination: string,
  progress: JoinProgress | undefined,
): Promise<JoinProgress> {
  if (!progress) return performHandshake(context, destination);
  const step = progress.adopted === undefined ? storeSome : adoptSome;
  return step(context, destination, progress).catch(async (error: unknown) => {
    if (error instanceof MatrixError && error.refusal.status === 403)
      await forgetIfBanned(context, progress.event);
    if (!(error instanceof MatrixError) || ![400, 404, 502].includes(error.refusal.status))
      throw error;
    const { server, request, reply } = context;
    const join = fromWire(request.roomId, progress.event);
    const keyless = reply.findKeylessServer(authParentsOf(request.roomId, join));
    if (keyless) throw lacksKey(server, keyless);
    // The room is unknown, or has another version, only if the reply did not describe it.
    throw error.refusal.status === 502 ? error : new RemoteError(destination, "malformed");
  });
}

/** Every server rejects a join that cites its sender's ban, so there is nothing to undo. */
async function forgetIfBanned({ server, request }: JoinContext, join: WireEvent): Promise<void> {
  const { roomId, userId } = request;
  const cited = await server.db.run(findEvents(roomId, authEventIds(pduOf(join))));
  if (cited.some(({ pdu }) => pdu.state_key === userId && pdu.content.membership === "ban"))
    await server.db.run(deleteUnconfirmed(roomId, [join.id]));
}

const lacksKey = ({ name }: Server, signer: string): MatrixError =>
  matrixError(
    502,
    "M_UNKNOWN",
    signer === name
      ? `The room rests on events that a former server named ${name} signed, and no notary in TRUSTED_KEY_SERVERS has a key that was valid for them`
      : `The room rests on events that ${signer} signed, and neither it nor a notary in TRUSTED_KEY_SERVERS gave a key that was valid for them`,
  );

async function performHandshake(context: JoinContext, destination: string): Promise<JoinProgress> {
  const { server, request } = context;
  const { event, rules } = await completeTemplate(server, request, {
    destination,
    membership: "join",
  });
  const { returned, isPartial } = await sendRecorded(server, { event, rules, destination }, () =>
    sendJoin(context, destination, { event, rules }),
  );

  // The resident's copy has the signature that a restricted join needs. Its hash shows that it is
  // our event.
  const copies = await verifyPdus(server, rules, [...parsePart(returned), event.pdu]);
  const join = copies.flatMap((copy): SignedEvent | [] =>
    "event" in copy && !copy.redacted && copy.event.pdu.hashes.sha256 === event.pdu.hashes.sha256
      ? copy.event
      : [],
  )[0];
  if (!join) throw new RemoteError(destination, "malformed");
  return { version: rules.version, event: toWire(join), isPartial, storing: beginStoring() };
}

/** Writes the reply to storage as it arrives, and returns the resident's copy of the join. */
async function sendJoin(
  { server, request, reply }: JoinContext,
  destination: string,
  { event: { roomId, id, pdu }, rules }: { event: SignedEvent; rules: RoomRules },
): Promise<{ returned: string; isPartial: boolean }> {
  // Version 1's resolution cannot take a missing member from an event's auth events.
  const query = { omit_members: String(rules.stateResolution !== "v1") };
  const parts = streamParts(
    { server, destination, roomId },
    {
      method: "PUT",
      path: path`/_matrix/federation/v2/send_join/${roomId}/${id}`,
      query,
      body: pdu,
    },
  );
  reply.reset();
  let returned = "null";
  let isPartial = false;
  let stateEvents = 0;
  const earlier = { isJoined: false, joinedUnderFormerKey: false };
  for await (const { field, text } of parts) {
    if (field === "members_omitted" && text === "true") isPartial = true;
    if (field === "servers_in_room") reply.addServersInRoom(parsePart(text).filter(isServerName));
    if (field === "event") returned = text;
    if (field !== "state" && field !== "auth_chain") continue;
    if (field === "state" && ++stateEvents > JOIN_LIMITS.stateEvents) isPartial = true;
    reply.addReceived(text, field === "state");
    const own = parseJoinOf(request.userId, text);
    if (!own || JSON.stringify(own.hashes) === JSON.stringify(pdu.hashes)) continue;
    if (field === "state") earlier.isJoined = true;
    if (!signaturesBy(own, server.name).has(server.signingKey.keyId))
      earlier.joinedUnderFormerKey = true;
  }
  reply.flush();
  // The user was already joined under a former server of our name. The record of this join is
  // deleted, so that a failure does not undo that membership with a leave.
  if (earlier.isJoined && earlier.joinedUnderFormerKey)
    await server.db.run(deleteUnconfirmed(roomId, [id]));
  return { returned, isPartial };
}

function parseJoinOf(userId: UserId, text: string): JsonObject | undefined {
  const [pdu] = text.includes(userId) ? parsePart(text) : [];
  if (!isJsonObject(pdu) || pdu.type !== "m.room.member" || pdu.state_key !== userId)
    return undefined;
  return isJsonObject(pdu.content) && pdu.content.membership === "join" ? pdu : undefined;
}

async function storeSome(
  context: JoinContext,
  destination: string,
  progress: JoinProgress,
): Promise<JoinProgress> {
  const { server, request, reply } = context;
  const { version, event } = progress;
  const state = {
    server,
    roomId: request.roomId,
    version,
    reply,
    joinId: event.id,
    actor: server.actor,
  };
  const storing = await storeSomeState(state, progress.storing);
  const next = { ...progress, storing };
  if (storing.stage !== "stored") return next;
  await receiveIfInRoom(context, destination, progress);
  if (await forgetSomeMembers(context, progress)) return next;
  return commitJoin(context, destination, next);
}

/**
 * If other local users are in the room, a join may follow events that have not reached us yet. A
 * reply without members does not show what those changed, so they are fetched as for any event.
 */
async function receiveIfInRoom(
  { server, request: { roomId } }: JoinContext,
  destination: string,
  { event, isPartial }: JoinProgress,
): Promise<void> {
  if (!isPartial) return;
  const join = fromWire(roomId, event);
  const [head, missed] = await server.db.batch([
    findRoomHead(roomId),
    listEventsLackingState(roomId, prevEventIds(join.pdu)),
  ]);
  const rules = head && head.localJoined > 0 && findRoomRules(head.version);
  if (rules && missed.length > 0)
    await new EventReceiver({ server, destination, roomId, rules }).receive([join]);
}

/**
 * Takes out of the state some of the members whom we remember from an earlier time in the room, if
 * a partial state is to replace them and they are too many for the join's own commit.
 */
async function forgetSomeMembers(
  { server, request: { roomId } }: JoinContext,
  { event, isPartial }: JoinProgress,
): Promise<boolean> {
  if (!isPartial) return false;
  const [head, missed, removed] = await server.db.batch([
    findRoomHead(roomId),
    listEventsLackingState(roomId, prevEventIds(pduOf(event))),
    listRemoteMembers(roomId, JOIN_LIMITS.changesPerCommit),
  ]);
  if (head?.localJoined || missed.length === 0 || removed.length < JOIN_LIMITS.changesPerCommit)
    return false;
  await submitWrite(server, roomId, { kind: "join-state", added: [], removed, rateLimited: false });
  return true;
}

/** Writes the next part of a state that is too large for the join's own commit. */
async function adoptSome(
  context: JoinContext,
  destination: string,
  progress: JoinProgress,
): Promise<JoinProgress> {
  const { adopted = 0 } = progress;
  const { server, request, reply } = context;
  const changes = reply.listChanges(adopted);
  const count = changes.added.length + changes.removed.length;
  if (count === 0) return commitJoin(context, destination, progress);
  await submitWrite(server, request.roomId, { kind: "join-state", ...changes, rateLimited: false });
  return { ...progress, adopted: adopted + count };
}

/**
 * Commits the join event. If the state is too large for one commit, the room returns the changes to
 * make first.
 */
async function commitJoin(
  { server, request: { roomId }, reply }: JoinContext,
  destination: string,
  progress: JoinProgress,
): Promise<JoinProgress> {
  const { event, isPartial } = progress;
  let stateIds = reply.listStateIds({ withMembers: true });
  if (stateIds.length > JOIN_LIMITS.stateEvents)
    stateIds = reply.listStateIds({ withMembers: false });
  if (stateIds.length > JOIN_LIMITS.stateEvents)
    throw matrixError(502, "M_TOO_LARGE", "The room is too large for this server to join");
  const others = reply.listServersInRoom().filter((name) => name !== server.name);
  const servers = isPartial ? [...new Set([destination, ...others])] : undefined;

  if (isPartial) await fetchMembersJob.start(server, { roomId });
  const changes = await submitWrite(server, roomId, {
    kind: "joined",
    event,
    stateIds,
    servers,
    rateLimited: false,
  });
  // The changes have already been made once, so the state must hold two events for one state key.
  if (changes && progress.adopted !== undefined) throw badJson("The state contradicts itself");
  if (changes) {
    reply.setChanges(changes);
    return { ...progress, adopted: 0 };
  }
  // Listing the state's IDs also stores them packed, so that the first gap need not read them row
  // by row.
  if (!isPartial) await listCurrentStateIds(server.db, roomId);
  return { ...progress, isDone: true };
}
