// https://spec.matrix.org/v1.19/client-server-api/#forming-relationships-between-events
import type { Pdu } from "./events.ts";
import { type EventId, isEventId } from "./identifiers.ts";
import { isJsonObject } from "./json.ts";

export interface Relation {
  parentId: EventId;
  relType: string;
  /** The key of an annotation. Other relations have none. */
  key: string | undefined;
}

/** A relation's type is an identifier, and is indexed. https://spec.matrix.org/v1.19/appendices/#common-namespaced-identifier-grammar */
const LONGEST_TYPE_BYTES = 255;

/** An `m.relates_to` that does not fit the schema, such as a rich reply's, makes no relation. */
export function relationOf({ content }: Pick<Pdu, "content">): Relation | undefined {
  const relatesTo = content["m.relates_to"];
  if (!isJsonObject(relatesTo)) return undefined;
  const { event_id: parentId, rel_type: relType, key } = relatesTo;
  if (!isEventId(parentId) || typeof relType !== "string") return undefined;
  if (Buffer.byteLength(relType) > LONGEST_TYPE_BYTES) return undefined;
  const hasKey = relType === "m.annotation" && typeof key === "string";
  return { parentId, relType, key: hasKey ? key : undefined };
}

/** The root of the thread that an event is a reply in. */
export function threadRootOf(pdu: Pick<Pdu, "content">): EventId | undefined {
  const relation = relationOf(pdu);
  return relation?.relType === "m.thread" ? relation.parentId : undefined;
}

/**
 * The rules for an edit that do not involve its original. An encrypted edit hides its new content.
 * https://spec.matrix.org/v1.19/client-server-api/#validity-of-replacement-events
 */
export const isWellFormedEdit = (pdu: Pick<Pdu, "content" | "state_key" | "type">): boolean =>
  relationOf(pdu)?.relType === "m.replace" &&
  pdu.state_key === undefined &&
  (pdu.type === "m.room.encrypted" || isJsonObject(pdu.content["m.new_content"]));
