// A server that may not see an event holds it redacted, and passes on that copy when asked for
// missing events. This module fills in the content if a whole copy reaches us afterwards.
import { exactJson } from "../../protocol/canonical-json.ts";
import type { Pdu, RoomEvent } from "../../protocol/events.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { matchesContentHash } from "../../protocol/pdu-checks.ts";
import { redactionTarget } from "../../protocol/redaction.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { findHistoryPoint } from "../../store/moderation/history-purges.ts";
import type { GraphEvent } from "../../store/room/event-graph.ts";
import { fillInContent, isUnerased } from "../../store/room/withheld-content.ts";
import { findGap } from "../../store/timeline/gaps.ts";
import { stateKeysOf } from "./build.ts";
import { persistEvent } from "./persist.ts";
import { redactionEffectOf } from "./remote-redactions.ts";
import { States } from "./states.ts";
import { summariseStateBefore, refTo, type WorkingRoom } from "./working-room.ts";

const AUTHORISING_TYPES = new Set([
  "m.room.create",
  "m.room.power_levels",
  "m.room.join_rules",
  "m.room.third_party_invite",
]);

/** Whether the authorisation rules would read the whole copy differently from the redacted one. */
const altersAuthorisation = (held: Pdu, { type, state_key, content }: Pdu): boolean =>
  type === "m.room.member"
    ? content.third_party_invite !== undefined ||
      content.join_authorised_via_users_server !== held.content.join_authorised_via_users_server
    : state_key !== undefined && AUTHORISING_TYPES.has(type);

/** The event that we hold, with its content, if we hold it redacted and this copy matches its hash. */
function madeWhole(room: WorkingRoom, sent: RoomEvent): GraphEvent | [] {
  const held = room.graph.find(sent.id);
  if (!held || held.outcome === "rejected" || matchesContentHash(held.pdu)) return [];
  const { hashes, signatures } = held.pdu;
  const pdu = { ...sent.pdu, hashes, signatures };
  return matchesContentHash(pdu) && !altersAuthorisation(held.pdu, pdu) ? { ...held, pdu } : [];
}

/**
 * A state event is held before the history that follows it, so it may have come redacted because of
 * a redaction that is still in a gap. Its sender could then undo that by sending it again.
 */
const mayFillIn = (room: WorkingRoom, { key, id, pdu, moved }: GraphEvent): Query<boolean> =>
  pdu.state_key === undefined
    ? isUnerased(key, moved?.event)
    : together([isUnerased(key), findHistoryPoint(room.id, id), findGap(room.id)]).map(
        ([unerased, place, gap]) =>
          unerased && place !== undefined && (!gap || gap.position <= place.position),
      );

/**
 * Replaces redacted copies with any of these that are whole. Returns whether a commit must come
 * before the events are looked at again.
 */
export async function fillInIfWithheld(
  room: WorkingRoom,
  sent: readonly RoomEvent[],
): Promise<boolean> {
  const whole = sent.flatMap((event) => madeWhole(room, event));
  if (whole.length === 0) return false;
  // A copy, or its redaction, may be among what is yet to be committed.
  if (room.pending.slots > 0) return true;
  const allowed = await room.server.db.batch(whole.map((event) => mayFillIn(room, event)));
  for (const [index, event] of whole.entries()) if (allowed[index]) await fillIn(room, event);
  return room.pending.slots > 0;
}

async function fillIn(room: WorkingRoom, event: GraphEvent): Promise<void> {
  const { key, id, pdu } = event;
  const held = room.graph.find(id) ?? event;
  room.takeSlot();
  room.recall(id);
  room.graph.replacePdu(id, pdu);
  room.pending.statements.push(
    fillInContent(key, { json: exactJson(pdu), containsUrl: pdu.content.url !== undefined }),
  );
  room.pending.lateEvents.push(event);
  if (pdu.state_key !== undefined) await restate(room, event);
  else if (redactionTarget(pdu, room.rules) && !redactionTarget(held.pdu, room.rules))
    await redactAtLast(room, event);
}

/**
 * Records a current state event as a new change of state, so that syncs bring it with its content.
 */
async function restate(room: WorkingRoom, event: GraphEvent): Promise<void> {
  const ref = refTo(event);
  const { type, stateKey } = ref;
  await room.load([ref]);
  if (room.state(type, stateKey)?.id !== event.id) return;
  room.takesNoMoreWrites = true;
  // A local user would take it for a second invite or kick.
  if (type === "m.room.member" && serverNameOf(stateKey as UserId) === room.server.name) return;
  room.changeState({ type, stateKey, position: room.takeSlot(), from: ref, to: ref });
}

/** Before room version 11 a redacted redaction names no target, so it has done nothing until now. */
async function redactAtLast(room: WorkingRoom, event: GraphEvent): Promise<void> {
  if (event.outcome !== "accepted") return;
  const states = new States(room);
  const [state = states.current] = await states.after([event]);
  const keys = stateKeysOf(room, event.pdu);
  await Promise.all([room.load(keys), room.graph.load(room.authIdsOf(event))]);
  const lookup = await states.lookUp(state, keys);
  const redaction = await redactionEffectOf(room, event, [lookup, room.state]);
  if (!redaction.withheld) {
    await persistEvent(room, event, {
      outcome: "accepted",
      before: { ...(await states.store(state)), ...summariseStateBefore(event.pdu, lookup) },
      history: { position: room.takeSlot(), offset: 0 },
    });
  }
  await redaction.apply(event.key);
}
