// The commit hook that validates a local event's `m.relates_to`, and keeps the relations table.
import type { CommitHook } from "../../core/room/commit-hook.ts";
import type { WorkingRoom } from "../../core/room/working-room.ts";
import { matrixError } from "../../protocol/errors.ts";
import type { Pdu, RoomEvent } from "../../protocol/events.ts";
import { isWellFormedEdit, type Relation, relationOf } from "../../protocol/relations.ts";
import type { Slot } from "../../store/room/commit.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import {
  type Child,
  deleteRelations,
  findAnnotations,
  insertRelations,
} from "../../store/room/relations.ts";

export const relationsHook: CommitHook = {
  checkLocalEvent: checkRelation,
  beforeCommit: recordRelations,
};

/** Refuses a relation that a local client may not make. Other servers' events are not checked. */
async function checkRelation(room: WorkingRoom, { pdu }: RoomEvent): Promise<void> {
  const relation = relationOf(pdu);
  if (relation?.relType === "m.thread") await checkThreadRoot(room, relation);
  if (relation?.key !== undefined) await checkAnnotation(room, pdu, relation);
}

const isBeingRedacted = ({ pending }: WorkingRoom, key: Slot): boolean =>
  pending.redactions.some((redaction) => redaction.key === key);

/** https://spec.matrix.org/v1.19/client-server-api/#validation-of-mthread-relationships */
async function checkThreadRoot(room: WorkingRoom, { parentId }: Relation): Promise<void> {
  const root = await room.findEvent(parentId);
  if (root && relationOf(root.pdu) && !isBeingRedacted(room, root.key)) {
    throw matrixError(400, "M_UNKNOWN", "A thread cannot start from an event that has a relation");
  }
}

/** https://spec.matrix.org/v1.19/client-server-api/#avoiding-duplicate-annotations */
async function checkAnnotation(room: WorkingRoom, pdu: Pdu, relation: Relation): Promise<void> {
  const pending = room.pending.events.filter(({ pdu: other }) => {
    const { parentId, key } = relationOf(other) ?? {};
    const isSame = parentId === relation.parentId && key === relation.key;
    return isSame && other.sender === pdu.sender && other.type === pdu.type;
  });
  const stored = await findAnnotations(room.server.db, room.id, pdu, relation);
  if ([...stored, ...pending.map(({ key }) => key)].some((key) => !isBeingRedacted(room, key))) {
    throw matrixError(400, "M_DUPLICATE_ANNOTATION", "You have already sent that annotation");
  }
}

function asChild({ key, pdu }: StoredEvent): Child | [] {
  const relation = relationOf(pdu);
  const editedAt = isWellFormedEdit(pdu) ? pdu.origin_server_ts : undefined;
  return relation ? { key, relation, editedAt } : [];
}

/**
 * SQL finds a thread's root, the deleted original of an edit, and a reaction with children, only in D1.
 * One that has moved is therefore recalled, and keeps its row when it moves again.
 * A child of a lost event is still stored.
 */
async function recallParents(room: WorkingRoom, events: readonly StoredEvent[]): Promise<void> {
  await room.graph.load(events.flatMap(({ pdu }) => relationOf(pdu)?.parentId ?? []));
  for (const { pdu } of events) {
    const { parentId: id, relType } = relationOf(pdu) ?? {};
    const moved = id && !room.graph.isLost(id) && room.graph.find(id)?.moved;
    if (!moved || moved.isStub) continue;
    const isDeleted = moved.event.redacted_by !== null || moved.event.position === null;
    const needsRow = relType === "m.thread" || (relType === "m.replace" && isDeleted);
    if (needsRow || moved.event.type === "m.reaction") room.recall(id);
  }
}

/** Deletes come last, since one commit may hold both an event and its redaction. */
async function recordRelations(room: WorkingRoom): Promise<void> {
  const { pending } = room;
  const events = [...pending.lateEvents, ...pending.events];
  if (room.hasSegments) await recallParents(room, events);
  pending.statements.push(
    insertRelations(events.flatMap(asChild)),
    deleteRelations(pending.redactions.map(({ key }) => key)),
  );
}
