// Reads and chooses the `state` or `state_after` section of each room in a /sync response.

import { WHOLE_STATE } from "../../core/timeline/state.ts";
import { passesFilter, see, type SeenEvent } from "../../core/timeline/visibility.ts";
import { stateKeyIdOf } from "../../protocol/events.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { Query } from "../../store/database/sql.ts";
import { byRoom } from "../../store/timeline/event-views.ts";
import type { Window } from "../../store/timeline/latest-events.ts";
import {
  type StateSpan,
  type StateView,
  type WantedState,
  viewWantedState,
} from "../../store/timeline/state-views.ts";
import { loadsMembersLazily, type SyncRequest, viewerOf } from "./request.ts";
import { startOf, type Timeline } from "./timeline.ts";

/** A room whose state has to be read. */
export interface StateNeed {
  window: Window;
  fullState: boolean;
  timeline: Timeline;
  heroes: readonly UserId[];
  /** The position after which the client lacks the changes to the state, if it has synced before. */
  changedAfter: number | undefined;
}

const spanOf = ({ window, timeline }: StateNeed): StateSpan => ({
  roomKey: window.roomKey,
  start: startOf(timeline, window.upTo),
  end: window.upTo,
});

/** The targets of a timeline's member events, if the client has none of the room's state. */
const targetsIn = ({ fullState, timeline }: StateNeed): string[] =>
  (fullState ? timeline.events : []).flatMap(({ pdu: { type, state_key } }) =>
    type === "m.room.member" ? (state_key ?? []) : [],
  );

/** The members whose events a lazy-loading client needs, even if they have not changed. */
export const membersWantedBy = ({ viewer }: SyncRequest, need: StateNeed): string[] => [
  ...need.heroes,
  ...(need.fullState ? [viewer.userId, ...need.timeline.events.map(({ pdu }) => pdu.sender)] : []),
  ...targetsIn(need),
];

function memberPoints(request: SyncRequest, need: StateNeed): WantedState["points"] {
  const { roomKey, start, end } = spanOf(need);
  const at = (position: number, users: readonly string[]): WantedState["points"] =>
    [...new Set(users)].map((stateKey) => ({
      roomKey,
      at: position,
      type: "m.room.member",
      stateKey,
    }));
  return [...at(end, membersWantedBy(request, need)), ...at(start, targetsIn(need))];
}

/**
 * Reads every state event that each room's state section might use, by room ID, or fails with
 * `TooMuch`.
 */
export function readStateRows(
  request: SyncRequest,
  needs: readonly StateNeed[],
): Query<Map<string, StateView[]>> {
  const viewer = viewerOf(request);
  const lazy = loadsMembersLazily(request);
  const full = needs.filter(({ fullState }) => fullState).map(spanOf);
  // Even with the full state, a lazy-loading client must be sent every member who changed. It may
  // hold that member from before it asked for full_state, or from before it left and rejoined.
  const changed = needs
    .filter(({ fullState }) => lazy || !fullState)
    .flatMap((need) =>
      need.changedAfter === undefined ? [] : { ...spanOf(need), after: need.changedAfter },
    );
  return viewWantedState(viewer, {
    whole: { spans: full, parts: lazy ? [null] : WHOLE_STATE },
    changes: changed,
    points: lazy ? needs.flatMap((need) => memberPoints(request, need)) : [],
  }).map(byRoom);
}

const holdsAt =
  (position: number): ((seen: SeenEvent<StateView>) => boolean) =>
  ({ view }) =>
    view.since <= position && position < view.until;

/**
 * Chooses a room's state section. A client without `state_after` applies it and then the timeline,
 * and must end with the state at `upTo`, whatever was filtered from the timeline. That can mean
 * shortening the timeline.
 */
export function chooseState(
  request: SyncRequest,
  { rows, timeline, upTo }: { rows: readonly StateView[]; timeline: Timeline; upTo: number },
): { state: SeenEvent[]; timeline: Timeline } {
  const versions = rows.map((view) => see(view, request.viewer.userId));
  const appliesTimeline = request.stateField === "state";
  const told = appliesTimeline ? withoutSupersededState(timeline, versions, upTo) : timeline;
  const start = startOf(told, upTo);
  const inTimeline = new Set(
    told.events
      .filter(({ pdu }) => appliesTimeline && pdu.state_key !== undefined)
      .map(stateKeyIdOf),
  );
  const state = [...Map.groupBy(versions, stateKeyIdOf)]
    .flatMap(([key, group]) => group.find(holdsAt(inTimeline.has(key) ? start : upTo)) ?? [])
    .filter((seen) => passesFilter(seen, request.filter.room?.state))
    .sort((a, b) => a.view.since - b.view.since);
  return { state, timeline: told };
}

const isJoin = ({ pdu }: SeenEvent): boolean =>
  pdu.type === "m.room.member" && pdu.content["membership"] === "join";

/**
 * Cuts a timeline after any state event that was replaced or that lost state resolution, unless the
 * winning event follows it in the timeline. Otherwise the client would end with the wrong state.
 *
 * A profile change that lost as soon as it arrived is not worth a gap in the conversation. It is
 * moved before the join that won, or dropped if the timeline lacks that join.
 */
function withoutSupersededState(
  timeline: Timeline,
  versions: readonly SeenEvent<StateView>[],
  upTo: number,
): Timeline {
  const final = new Map(versions.filter(holdsAt(upTo)).map((seen) => [stateKeyIdOf(seen), seen]));
  /** If this event is a join that had already lost state resolution on arrival, the winner's ID. */
  const winnerOver = (seen: SeenEvent): string | undefined => {
    const winner = isJoin(seen) ? final.get(stateKeyIdOf(seen)) : undefined;
    const isBeaten = winner && isJoin(winner) && winner.view.since <= seen.view.position;
    return isBeaten && winner.view.id !== seen.view.id ? winner.view.id : undefined;
  };
  const told = new Map(timeline.events.map(({ view }) => [view.id, view.position]));
  const cut = timeline.events.findLastIndex((seen) => {
    if (seen.pdu.state_key === undefined || winnerOver(seen)) return false;
    const winner = final.get(stateKeyIdOf(seen));
    // With no winner here, that piece of state has not changed, so this event did not take effect.
    // State resolution can also restore an event that comes earlier in the timeline.
    return !winner || (told.get(winner.view.id) ?? 0) < seen.view.position;
  });
  const byWinner = Map.groupBy(timeline.events.slice(cut + 1), winnerOver);
  const unbeaten = byWinner.get(undefined) ?? [];
  const events = unbeaten.flatMap((seen) => [...(byWinner.get(seen.view.id) ?? []), seen]);
  return { events, limited: timeline.limited || cut >= 0 };
}
