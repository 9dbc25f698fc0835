// How long messages are kept, by the server's settings and by each room's `m.room.retention`.
// https://github.com/matrix-org/matrix-spec-proposals/pull/1763
import { DAY_MS } from "../../platform/durations.ts";
import type { Settings } from "../../platform/settings.ts";
import type { Json, JsonObject } from "../../protocol/json.ts";

/** In milliseconds. Infinity stands for a setting that is off. */
export interface Lifetimes {
  /** No message in any room is kept longer. */
  longest: number;
  /** For a room that asks for nothing. */
  usual: number;
  /** The least that a room can ask for, and how long its policy must stand before it erases more. */
  shortest: number;
}

export function lifetimesOf(settings: Settings): Lifetimes {
  const longest = settings.MESSAGE_RETENTION_DAYS * DAY_MS || Infinity;
  return {
    longest,
    usual: Math.min(settings.ROOM_RETENTION_DEFAULT_DAYS * DAY_MS || Infinity, longest),
    shortest: settings.ROOM_RETENTION_MIN_DAYS * DAY_MS || Infinity,
  };
}

const durationIn = (value: Json | undefined): number | undefined =>
  typeof value === "number" && Number.isSafeInteger(value) && value > 0 ? value : undefined;

/** The lifetime in a room whose `m.room.retention` has this content. */
export function lifetimeUnder({ longest, usual, shortest }: Lifetimes, policy: JsonObject): number {
  if (shortest === Infinity) return usual;
  const most = durationIn(policy.max_lifetime);
  const wanted = most === undefined ? usual : Math.max(most, shortest);
  return Math.min(Math.max(wanted, durationIn(policy.min_lifetime) ?? 0), longest);
}

const finite = (ms: number): number | undefined => (ms < Infinity ? ms : undefined);

/** The reply to `retention/configuration`, from which a client works out each room's lifetime. */
export function describeRetention({ longest, usual, shortest }: Lifetimes): JsonObject {
  const isFixed = shortest === Infinity;
  const min = finite(isFixed ? usual : Math.min(shortest, longest));
  const max = finite(isFixed ? usual : longest);
  return {
    policies: usual < Infinity ? { "*": { max_lifetime: usual } } : {},
    limits: min === undefined ? {} : { max_lifetime: { min, max } },
  };
}
