import { authorise } from "../../protocol/authorisation/index.ts";
import { forbidden, MatrixError, notFound, userSuspended } from "../../protocol/errors.ts";
import { referenceTo } from "../../protocol/event-signing.ts";
import { type EventId, serverNameOf } from "../../protocol/identifiers.ts";
import { readPowerLevels } from "../../protocol/power-levels.ts";
import { isRedactedByBan } from "../../protocol/redaction.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import { buildEvent, type Intent, intentOf, signAfter, stateKeysOf } from "./build.ts";
import { requireApproval } from "./policy.ts";
import { awaitTarget } from "./remote-redactions.ts";
import { type RoomState, statesOf } from "./states.ts";
import { summariseStateBefore, type WorkingRoom } from "./working-room.ts";
import { type BanRedactionWrite, DEFERRED, type RedactionWrite } from "./writes.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#redactions */
export async function applyRedaction(
  room: WorkingRoom,
  write: RedactionWrite,
): Promise<StoredEvent | typeof DEFERRED> {
  const intent = intentOf(write.draft);
  if (room.rules.redactsInContent) {
    intent.content.redacts = write.target;
  } else {
    delete intent.content.redacts;
    intent.redacts = write.target;
  }
  const placed = await place(room, intent, write.orAfter ?? []);
  if (placed === DEFERRED) return placed;

  const target = await room.findEvent(write.target);
  const power = readPowerLevels(room.state, room.rules);
  const mayRedactAny = power.user(intent.sender) >= power.needed("redact");
  // A moderator may redact an event that only the room's other servers have.
  const mayBeElsewhere = room.joinedCount > room.localJoined || room.partialSince !== null;
  if (!target && !(mayRedactAny && mayBeElsewhere)) throw notFound("The room has no such event");
  // Before version 11 this would erase the room's version and type.
  if (target?.pdu.type === "m.room.create") throw forbidden("The create event cannot be redacted");
  if (target?.pdu.type === "m.room.server_acl" && target.pdu.state_key === "") {
    throw forbidden(
      "An m.room.server_acl cannot be redacted, since an empty one shuts every server out. Send a new one instead",
    );
  }
  const author = target?.pdu.sender;
  if (write.suspended && author !== intent.sender) throw userSuspended();
  const permitted =
    mayRedactAny ||
    author === intent.sender ||
    (write.byServerAdmin && author && serverNameOf(author) === room.server.name);
  if (!permitted) throw forbidden("You may not redact other people's events in this room");

  const redaction = await placed.add();
  if (target) await room.redact(target, redaction.key);
  else awaitTarget(room, { targetId: write.target, key: redaction.key, onlyFrom: null });
  return redaction;
}

export async function applyBanRedaction(
  room: WorkingRoom,
  { by, targets }: BanRedactionWrite,
): Promise<undefined> {
  await room.graph.load([by, ...targets]);
  const ban = room.graph.find(by);
  if (ban?.outcome !== "accepted") return;
  const covered = targets
    .flatMap((id) => room.graph.find(id) ?? [])
    .filter(({ pdu }) => pdu.sender === ban.pdu.state_key && isRedactedByBan(pdu));
  if (covered.length > 0) room.takeSlot();
  for (const target of covered) await room.redact(target, ban.key);
}

/** A redaction that has been built and authorised, and has changed nothing yet. */
interface Placed {
  add: () => Promise<StoredEvent>;
}

/** Builds a redaction on the room's latest events or, if it is refused there, after a past one. */
async function place(
  room: WorkingRoom,
  intent: Intent,
  orAfter: readonly EventId[],
): Promise<Placed | typeof DEFERRED> {
  try {
    const event = await buildEvent(room, intent);
    return {
      async add() {
        await requireApproval(room, event);
        return room.append(event);
      },
    };
  } catch (error) {
    if (!(error instanceof MatrixError) || orAfter.length === 0) throw error;
    if (room.pending.stateChanges.length > 0) return DEFERRED;
    for (const parentId of orAfter) {
      const placed = await placeAfter(room, intent, parentId);
      if (placed) return placed;
    }
    throw error;
  }
}

/**
 * Such a redaction is valid by its own auth events and by the state before it, so no server rejects
 * it, though others may soft-fail it. It does not become a forward extremity: no later event cites
 * it, and its old state takes no part in a resolution.
 */
async function placeAfter(
  room: WorkingRoom,
  intent: Intent,
  parentId: EventId,
): Promise<Placed | undefined> {
  await room.graph.load([parentId]);
  const parent = room.graph.find(parentId);
  if (!parent?.state) return undefined;
  const states = statesOf(room);
  const [before] = (await states.after([parent])) as [RoomState];
  const state = await states.lookUp(before, stateKeysOf(room, intent));
  const reference = referenceTo(parent, room.rules);
  const parents = [{ id: parentId, depth: parent.pdu.depth, reference }];
  const event = signAfter(room, intent, { parents, state });
  if (!authorise(event, state, room.rules).allowed) return undefined;
  return {
    async add() {
      const stored = await states.store(before);
      const key = room.takeSlot();
      room.pending.probeEventId = event.id;
      return room.put({
        ...event,
        key,
        outcome: "accepted",
        relay: true,
        before: { ...stored, ...summariseStateBefore(event.pdu, state) },
        history: { position: key, offset: 0 },
      });
    },
  };
}
