// What a seed decides about its chat: ordinary talk on one server, among clients that never stop
// polling. It goes on beside the plan's other steps, and meets their faults as well as its own.
import type { FaultRule } from "../meter/records.ts";
import type { Asked } from "./exchanges.ts";
import { type Fault, oneIn, type Pick, pickerFor, SERVERS, USERS, wakeRule } from "./plan.ts";

/** Each member's user. Two are devices of one user. */
export const MEMBERS = [0, 0, 1, 2];
export const CHAT_ROOMS = [0, 1];

/** A member, the owner of the rooms, or a user on another server who is in the first room. */
export type Speaker = number | "owner" | "remote";

export type ChatAction = { by: Speaker; room: number } & (
  | { does: "text" | "encrypted" | "reply-in-thread" | "react" | "type" | "stop-typing" }
  | { does: "receipt" | "private-receipt" | "threaded-receipt" | "read-markers" | "redact" }
  | { does: "sticky" | "set-status" | "clear-status" | "subscribe" | "unsubscribe" }
  | { does: "mention" | "to-device" | "kick" | "lock" | "unlock"; target: number }
  | { does: "ignore"; whom: Speaker[] }
  | { does: "refresh" | "log-out" | "log-in-again" | "join" }
);

/** Actions that follow one another. A member who is `away` starts no poll until they are over. */
export interface Script {
  actions: ChatAction[];
  away?: number;
}

export interface ChatPlan {
  server: number;
  clients: Asked[];
  /** One entry for each of the plan's steps. */
  turns: { fault: Fault | undefined; script: Script }[];
  /** Played after the faults. Each round's reply is compared with a forced read of D1. */
  quietRounds: ChatAction[][];
}

const QUIET_ROUNDS = 3;

/** `rooms` is how many rooms the plan has. Faults number the chat's rooms and users after the plan's. */
export function chatPlanFor(seed: number, plan: { steps: number; rooms: number }): ChatPlan {
  const pick = pickerFor(`chat ${seed}`);
  const server = pick(SERVERS);
  const dialects = ["state", "sliding", "state_after", "sliding"] as const;
  const turn = pick([0, 1]);
  const clients = MEMBERS.map((_, member): Asked => {
    const dialect = dialects[(member + turn) % dialects.length];
    const threads = dialect !== "sliding" && !oneIn(pick, 3);
    return { dialect, threads, timelineLimit: pick([1, 3, 10, 10]), extensions: true };
  });
  const lockable = new Set(MEMBERS);
  const turns = Array.from({ length: plan.steps }, () => ({
    fault: oneIn(pick, 4) ? faultOn(pick, server, plan.rooms) : undefined,
    script: oneIn(pick, 6) ? barrier(pick, lockable) : talk(pick),
  }));
  const quietRounds = Array.from({ length: QUIET_ROUNDS }, () => [
    ...Array.from({ length: pick([0, 1, 3]) }, () => plain(pick, pick([...MEMBERS.keys()]))),
    // A message also brings out the receipts that its room was gathering.
    ...CHAT_ROOMS.map((room): ChatAction => ({ does: "text", by: "owner", room })),
  ]);
  return { server, clients, turns, quietRounds };
}

/** An ordinary action. A sync can learn of most without D1. */
function plain(pick: Pick, by: Speaker): ChatAction {
  const room = by === "remote" ? 0 : pick([0, 0, 1]);
  if (oneIn(pick, 6)) {
    const does = pick(["mention", "mention", "to-device"] as const);
    return { does, by, room, target: pick([...MEMBERS.keys()]) };
  }
  const does = pick([
    ...(["text", "text", "encrypted", "encrypted", "reply-in-thread", "reply-in-thread"] as const),
    ...(["react", "type", "type", "stop-typing", "read-markers", "read-markers"] as const),
    ...(["receipt", "receipt", "private-receipt", "threaded-receipt", "threaded-receipt"] as const),
    ...(["sticky", "sticky", "set-status", "clear-status", "subscribe", "unsubscribe"] as const),
  ]);
  return { does, by, room };
}

function talk(pick: Pick): Script {
  const speakers: Speaker[] = [...MEMBERS.keys(), ...MEMBERS.keys(), "owner", "remote"];
  const isAway = oneIn(pick, 5);
  return {
    actions: Array.from({ length: isAway ? 4 : 1 }, () => plain(pick, pick(speakers))),
    away: isAway ? pick([...MEMBERS.keys()]) : undefined,
  };
}

/** Something that must hold from the next request or message, and then that message. */
function barrier(pick: Pick, lockable: Set<number>): Script {
  const [by, room] = [pick([...MEMBERS.keys()]), pick(CHAT_ROOMS)];
  const message: ChatAction = { does: "text", by: "owner", room };
  const byOwner = { by: "owner" as const, room, target: by };
  const kind = pick(["ignore", "ignore", "redact", "kick", "lock", "refresh", "token"] as const);
  const actions = ((): ChatAction[] => {
    if (kind === "ignore") {
      const whom = pick<Speaker[]>([["owner"], ["owner", "remote"], [(by + 2) % 4], []]);
      return [{ does: "ignore", by, room, whom }, message];
    }
    if (kind === "redact") return [{ does: "redact", by: "owner", room }, message];
    if (kind === "kick") return [{ does: "kick", ...byOwner }, message, { does: "join", by, room }];
    // A user is locked only once, since an earlier unlock that lands late would undo a second lock.
    if (kind === "lock" && lockable.delete(MEMBERS[by]))
      return [{ does: "lock", ...byOwner }, message, { does: "unlock", ...byOwner }];
    // An access token lasts until its successor is refreshed.
    if (kind === "refresh")
      return [{ does: "refresh", by, room }, { does: "refresh", by, room }, message];
    return [{ does: pick(["log-out", "log-in-again"] as const), by, room }, message];
  })();
  // The first message ends the member's poll, so that the barrier falls between two of them.
  return oneIn(pick, 2) ? { actions: [message, ...actions], away: by } : { actions };
}

function faultOn(pick: Pick, server: number, planRooms: number): Fault {
  const steps = pick([1, 2, 4]);
  const times = pick([1, 2, 5]);
  const skip = pick([0, 1, 2]);
  const user = { className: "UserSyncObject" as const, of: USERS.length + pick(MEMBERS) };
  const notifier = { className: "NotifierObject" as const, of: 0 };
  const room = { className: "RoomObject" as const, of: planRooms + pick(CHAT_ROOMS) };
  const wake = (effect: FaultRule["effect"]): Fault => ({
    fault: "wake",
    server,
    steps,
    rule: { ...wakeRule(effect), times, skip },
  });
  const effect = pick(["fail-before", "fail-after", "land-late", "hold"] as const);
  const binding = pick(["NOTIFIERS", "USER_SYNCS"]);
  return pick<Fault>([
    wake("lose"),
    wake("lose"),
    wake(pick(["fail-before", "fail-after"] as const)),
    wake("repeat"),
    wake(pick(["hold", "land-late"] as const)),
    { fault: "object call", server, steps, rule: { binding, effect, times, skip } },
    // A read whose reply is held may approve an access token that has been revoked since.
    { fault: "d1", server, steps, rule: { binding: "DB", from: "/sync$", effect: "hold-reply" } },
    { fault: "evict", server, object: pick([notifier, notifier, user, room]) },
    { fault: "crash", server, object: pick([notifier, notifier, user, room]) },
  ]);
}
