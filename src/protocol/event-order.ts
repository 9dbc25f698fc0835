import { byCodePoint } from "./canonical-json.ts";
import type { RoomEvent } from "./events.ts";
import type { EventId } from "./identifiers.ts";

type Compare<E> = (a: E, b: E) => number;

export const byTimeAndId: Compare<RoomEvent> = (a, b) =>
  a.pdu.origin_server_ts - b.pdu.origin_server_ts || byCodePoint(a.id, b.id);

const byDepth: Compare<RoomEvent> = (a, b) => a.pdu.depth - b.pdu.depth || byTimeAndId(a, b);

/**
 * Each event once, after those of its parents that are among `events`, and otherwise as early as
 * `compare` puts it (Kahn's algorithm). Events on a cycle, and their descendants, are left out.
 */
export function sortTopologically<E extends RoomEvent>(
  events: readonly E[],
  parentsOf: (event: E) => EventId[],
  compare: Compare<E> = byDepth,
): E[] {
  type Node = { event: E; waitsFor: number; children: Node[] };
  const nodes = new Map<EventId, Node>(
    events.map((event) => [event.id, { event, waitsFor: 0, children: [] }]),
  );
  for (const node of nodes.values()) {
    for (const parent of parentsOf(node.event).flatMap((id) => nodes.get(id) ?? [])) {
      parent.children.push(node);
      node.waitsFor++;
    }
  }

  const latestFirst: Compare<Node> = (a, b) => compare(b.event, a.event);
  const ready = [...nodes.values()].filter((node) => node.waitsFor === 0).toSorted(latestFirst);
  const sorted: E[] = [];
  for (let node = ready.pop(); node; node = ready.pop()) {
    sorted.push(node.event);
    for (const child of node.children) {
      if (--child.waitsFor === 0) insertSorted(ready, child, latestFirst);
    }
  }
  return sorted;
}

function insertSorted<T>(list: T[], item: T, compare: Compare<T>): void {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (compare(list[middle] as T, item) < 0) low = middle + 1;
    else high = middle;
  }
  list.splice(low, 0, item);
}
