// The state section of a room that has too much state to hold in memory.
import { WHOLE_STATE } from "../../core/timeline/state.ts";
import { passesFilter, see, type SeenEvent } from "../../core/timeline/visibility.ts";
import { type StateKey, stateKeyId, stateKeyIdOf } from "../../protocol/events.ts";
import type { Database } from "../../store/database/database.ts";
import { viewAllEvents, type Viewer } from "../../store/timeline/event-views.ts";
import { type StateEntry, stateEntries } from "../../store/timeline/state-pages.ts";
import { changedEntries, type StateView, viewStateAt } from "../../store/timeline/state-views.ts";
import { loadsMembersLazily, type SyncRequest, viewerOf } from "./request.ts";
import { chooseState, membersWantedBy, type StateNeed } from "./state.ts";
import { startOf } from "./timeline.ts";

const MEMBER = "m.room.member";

/** Reads the events of the wanted state entries, oldest first, except those already `held`. */
export async function* eventsOf(
  { db, viewer }: { db: Database; viewer: Viewer },
  entries: AsyncIterable<StateEntry>,
  { held, isWanted }: { held: readonly SeenEvent[]; isWanted: (entry: StateEntry) => boolean },
): AsyncGenerator<SeenEvent> {
  const heldIds = new Set(held.map(stateKeyIdOf));
  const keys: number[] = [];
  for await (const entry of entries) {
    if (isWanted(entry) && !heldIds.has(stateKeyId(entry.type, entry.stateKey)))
      keys.push(entry.key);
  }
  keys.sort((a, b) => a - b);
  for await (const view of viewAllEvents(db, viewer, keys)) yield see(view, viewer.userId);
}

/**
 * Reads what `readStateRows` would, but in two parts. `rows` are the few state events that
 * `chooseState` must compare with the timeline. `rest` is streamed into the state section as it is,
 * a page at a time.
 */
export async function readLargeState(
  request: SyncRequest,
  need: StateNeed,
): Promise<{ rows: StateView[]; rest: AsyncIterable<SeenEvent> }> {
  const { db } = request.server;
  const viewer = viewerOf(request);
  const { window, fullState, timeline, changedAfter } = need;
  const { roomKey, after, upTo } = window;
  const lazy = loadsMembersLazily(request);
  const pdus = timeline.events.map(({ pdu }) => pdu);
  const inTimeline = pdus.flatMap(({ type, state_key: stateKey }) =>
    stateKey === undefined ? [] : { type, stateKey },
  );
  const shown = lazy
    ? [...membersWantedBy(request, need), ...pdus.map(({ sender }) => sender)]
    : [];
  const members = [...new Set([...shown, viewer.userId])].map((stateKey) => ({
    type: MEMBER,
    stateKey,
  }));
  const lacks = (view: StateView): boolean => {
    const { type, state_key = "" } = see(view, viewer.userId).pdu;
    return fullState || view.since > after || (type === MEMBER && shown.includes(state_key));
  };
  const lookUp = async (keys: readonly StateKey[], at: number): Promise<StateView[]> =>
    (
      await db.run(
        viewStateAt(
          viewer,
          keys.map((key) => ({ ...key, roomKey, at })),
        ),
      )
    ).filter(lacks);

  // The state at the window's end is read first, because it decides where the timeline starts.
  const final = await lookUp([...inTimeline, ...members], upTo);
  const told = chooseState(request, { rows: final, timeline, upTo }).timeline;
  const rows = [...final, ...(await lookUp(inTimeline, startOf(told, upTo)))];

  async function* entries(): AsyncGenerator<StateEntry> {
    if (fullState)
      yield* stateEntries(db, { roomKey, at: upTo, parts: lazy ? [null] : WHOLE_STATE });
    if (changedAfter === undefined || (fullState && !lazy)) return;
    for await (const entry of changedEntries(db, viewer, { ...window, after: changedAfter }))
      if (!fullState || entry.type === MEMBER) yield entry;
  }
  async function* rest(): AsyncGenerator<SeenEvent> {
    const held = final.map((view) => see(view, viewer.userId));
    for await (const seen of eventsOf({ db, viewer }, entries(), { held, isWanted: () => true }))
      if (passesFilter(seen, request.filter.room?.state)) yield seen;
  }
  return { rows, rest: rest() };
}
