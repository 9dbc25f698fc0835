// https://spec.matrix.org/v1.19/client-server-api/#aggregations-of-child-events
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { isWellFormedEdit, relationOf } from "../../protocol/relations.ts";
import type { Query } from "../../store/database/sql.ts";
import {
  type ChildGroup,
  type Reader,
  viewChildGroups,
} from "../../store/timeline/child-groups.ts";
import type { EventView } from "../../store/timeline/event-views.ts";
import { see, type SeenEvent, toClientEvent, wasVisibleBefore } from "./visibility.ts";

/** Gives an event its bundled aggregations, if it has any. */
export type Bundler = (seen: SeenEvent) => SeenEvent;

const mayHaveBundle = ({ view }: SeenEvent): boolean => view.childless === 0;

const sizeOf = ({ json, replaced, redaction }: EventView): number =>
  Buffer.byteLength(json + (replaced ?? "") + (redaction ?? ""));

/**
 * Adds bundled aggregations to the first of these events: as many as one statement can handle and
 * as fit in `bytes`, and at least one. No statement runs if none of the events has children.
 */
export function readFirstBundles<Event extends SeenEvent>(
  reader: Reader,
  events: readonly Event[],
  bytes: number = PAGE_LIMITS.bytes,
): Query<Event[]> {
  const parents = events.flatMap((seen, turn) => {
    const [{ roomId, id }, { sender, type }] = [seen.view, seen.pdu];
    return mayHaveBundle(seen) ? { turn, roomId, id, sender, type } : [];
  });
  return viewChildGroups(reader, parents).map(({ groups, firstUnfinished }) => {
    const byTurn = Map.groupBy(groups.filter(wasVisibleBefore), ({ turn }) => turn);
    const bundled: Event[] = [];
    let spent = 0;
    for (const [turn, seen] of events.entries()) {
      const own = byTurn.get(turn) ?? [];
      spent += own.reduce((sum, group) => sum + sizeOf(group), sizeOf(seen.view));
      if (turn > 0 && (turn >= firstUnfinished || spent > bytes)) break;
      bundled.push(own.length === 0 ? seen : { ...seen, relations: relationsOf(seen, own) });
    }
    return bundled;
  });
}

/**
 * Reads bundled aggregations for a reply that cannot end early. Events beyond what one statement
 * can handle get none.
 */
export const readBundles = (reader: Reader, events: readonly SeenEvent[]): Query<Bundler> =>
  readFirstBundles(reader, events.filter(mayHaveBundle), Infinity).map((bundled) => {
    const byId = new Map(bundled.map(({ view, relations }) => [view.id, relations]));
    return (seen) => ({ ...seen, relations: byId.get(seen.view.id) });
  });

const relationsOf = (seen: SeenEvent, groups: readonly ChildGroup[]): JsonObject | undefined =>
  bundlerOf(Map.groupBy(groups, ({ parentId }) => parentId))(seen).relations;

function bundlerOf(children: ReadonlyMap<string, ChildGroup[]>): Bundler {
  const bundle: Bundler = (seen) => {
    const groups = children.get(seen.view.id);
    if (!groups || !mayHaveBundle(seen)) return seen;
    const ofType = (type: string): ChildGroup[] => groups.filter(({ relType }) => relType === type);
    const relations = {
      "m.thread": threadOf(seen, ofType("m.thread"), bundle),
      "m.replace": latestEditOf(seen, ofType("m.replace")),
      "m.reference": referencesOf(ofType("m.reference")),
    };
    return Object.values(relations).some(Boolean) ? { ...seen, relations } : seen;
  };
  return bundle;
}

/** https://spec.matrix.org/v1.19/client-server-api/#server-side-aggregation-of-mthread-relationships */
function threadOf(
  { pdu, viewer }: SeenEvent,
  groups: readonly ChildGroup[],
  bundle: Bundler,
): JsonObject | undefined {
  const [latest] = groups;
  // Another server may allow a thread whose root has a relation. Ignoring those also prevents
  // loops.
  if (!latest || relationOf(pdu)) return undefined;
  return {
    latest_event: toClientEvent(bundle(see(latest, viewer))),
    count: groups.reduce((sum, { count }) => sum + count, 0),
    current_user_participated:
      pdu.sender === viewer || groups.some(({ sentByViewer }) => sentByViewer > 0),
  };
}

/** https://spec.matrix.org/v1.19/client-server-api/#server-side-aggregation-of-mreplace-relationships */
function latestEditOf(
  { view, pdu, viewer }: SeenEvent,
  [latest]: readonly ChildGroup[],
): JsonObject | undefined {
  if (!latest || view.redaction !== null) return undefined;
  if (relationOf(pdu)?.relType === "m.replace") return undefined;
  const edit = see(latest, viewer);
  // If the sender's account was erased, this viewer may see the edit with no content.
  return isWellFormedEdit(edit.pdu) ? toClientEvent(edit) : undefined;
}

/** https://spec.matrix.org/v1.19/client-server-api/#server-side-aggregation-of-mreference */
function referencesOf(groups: readonly ChildGroup[]): JsonObject | undefined {
  const ids = groups.flatMap((group) => JSON.parse(group.ids) as string[]).toReversed();
  return ids.length > 0 ? { chunk: ids.map((id) => ({ event_id: id })) } : undefined;
}
