// A room's state and auth chains as other servers are given them, read a page at a time.
import { MEMBERSHIPS, type StateKey, stateKeyId } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../../store/database/database.ts";
import { pagesOf } from "../../store/database/in-pages.ts";
import { type EventRef, listAuthIds, walkAuthChain } from "../../store/federation/served-events.ts";
import type { HeldEvent, StoredState } from "../../store/room/event-graph.ts";
import { findStateVersions } from "../../store/room/room-state.ts";
import { type DeltaEntry, findDeltas } from "../../store/room/state-deltas.ts";
import { stateEntries } from "../../store/timeline/state-pages.ts";

/** An event has at most ten auth events, and each of them is a row to read. */
const EVENTS_PER_CALL = 2500;

/**
 * Merges state deltas into one map by `stateKeyId`, in which a later delta overrides an earlier
 * one.
 */
export async function readOverlay(
  db: Database,
  deltas: readonly number[],
): Promise<Map<string, DeltaEntry>> {
  const layers = await findDeltas(db, deltas);
  const entries = deltas.flatMap((key) => layers.find((layer) => layer.key === key)?.entries ?? []);
  return new Map(entries.map((entry) => [stateKeyId(entry.type, entry.stateKey), entry]));
}

/**
 * Yields the state before an event. If `members` is given, only those users' member events are
 * included.
 */
export async function* stateBefore(
  db: Database,
  { roomId, roomKey }: HeldEvent,
  { base, deltas }: StoredState,
  members?: readonly string[],
): AsyncGenerator<StateKey & { key: number }> {
  const overlay = await readOverlay(db, deltas);
  const isInBase = ({ type, stateKey }: StateKey): boolean =>
    !overlay.has(stateKeyId(type, stateKey));
  const parts = members ? [null] : [null, ...MEMBERSHIPS];
  for await (const entry of stateEntries(db, { roomKey, at: base, parts })) {
    if (isInBase(entry)) yield entry;
  }
  const memberKeys = [...new Set(members)].map((stateKey) => ({ type: "m.room.member", stateKey }));
  yield* await db.run(findStateVersions(roomId, memberKeys.filter(isInBase), base));
  for (const { type, stateKey, event } of overlay.values()) {
    if (event && (!members || type !== "m.room.member" || members.includes(stateKey))) yield event;
  }
}

/**
 * Yields the auth chain of some state events in pages. One of those events is included only if
 * another cites it.
 */
export async function* authChainOf(
  db: Database,
  roomId: RoomId,
  keys: readonly number[],
): AsyncGenerator<EventRef[]> {
  const cited = new Set<EventId>();
  for (const page of pagesOf(keys, EVENTS_PER_CALL)) {
    for (const id of await db.run(listAuthIds(page))) cited.add(id);
  }
  yield* authChainFrom(db, roomId, cited);
}

/** Yields these auth events and their own auth chains, in pages. */
export async function* authChainFrom(
  db: Database,
  roomId: RoomId,
  ids: Iterable<EventId>,
): AsyncGenerator<EventRef[]> {
  const waiting = new Set(ids);
  const met = new Set<EventId>();
  while (waiting.size > 0) {
    // Half of each call is left for following a long chain, such as that of the power levels.
    const from = [...waiting.values().take(EVENTS_PER_CALL / 2)];
    const rows = await db.run(walkAuthChain(roomId, from, EVENTS_PER_CALL));
    const found = rows.filter(({ id }) => !met.has(id));
    for (const id of [...from, ...found.map((each) => each.id)]) {
      met.add(id);
      waiting.delete(id);
    }
    for (const id of found.flatMap(({ authIds }) => authIds)) if (!met.has(id)) waiting.add(id);
    yield found.filter(({ isServable }) => isServable);
  }
}
