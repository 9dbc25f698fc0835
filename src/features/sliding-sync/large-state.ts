// The required state of a room that has too much of it to hold in memory.
import { WHOLE_STATE } from "../../core/timeline/state.ts";
import { see } from "../../core/timeline/visibility.ts";
import { stateEntries } from "../../store/timeline/state-pages.ts";
import { viewStateAt } from "../../store/timeline/state-views.ts";
import { eventsOf } from "../sync/large-state.ts";
import type { SlidingRequest } from "./request.ts";
import { ANY, matchesAny, mayMatchMembers, MEMBER } from "./required-state.ts";
import type { RoomEvents } from "./rooms.ts";
import { NAME_AND_AVATAR } from "./state.ts";

/**
 * If `required_state` names more members than this, all members are streamed and filtered, which
 * takes less memory than looking each one up.
 */
const MEMBERS_LOOKED_UP = 100;

/**
 * Reads the state of a large room that is sent as `initial`. It holds only what the result's own
 * fields need, such as the name and heroes, and returns the rest as a stream.
 */
export async function readLargeState(
  { server: { db }, viewer }: SlidingRequest,
  { plan: { window, requiredState }, shown, heroes = [] }: RoomEvents,
): Promise<Pick<RoomEvents, "state" | "moreState">> {
  if (!window) return { state: [], moreState: undefined };
  const { roomKey, upTo: at } = window;
  const named = requiredState.filter(mayMatchMembers).map(([, stateKey]) => stateKey);
  const wantsAll = named.includes(ANY) || named.length > MEMBERS_LOOKED_UP;
  const lookedUp = wantsAll ? [] : named.filter((userId) => userId !== ANY);
  const users = new Set([viewer.userId, ...shown, ...heroes, ...lookedUp]);
  const keys = [...NAME_AND_AVATAR, ...Array.from(users, (userId) => [MEMBER, userId] as const)];
  const views = await db.run(
    viewStateAt(
      viewer,
      keys.map(([type, stateKey]) => ({ roomKey, at, type, stateKey })),
    ),
  );
  const state = views.map((view) => see(view, viewer.userId));
  const entries = stateEntries(db, { roomKey, at, parts: wantsAll ? WHOLE_STATE : [null] });
  return {
    state,
    moreState: eventsOf({ db, viewer }, entries, {
      held: state,
      isWanted: (entry) => matchesAny(requiredState, entry),
    }),
  };
}
