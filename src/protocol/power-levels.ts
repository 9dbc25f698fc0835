// https://spec.matrix.org/v1.19/client-server-api/#mroompower_levels
import type { Pdu, StateLookup } from "./events.ts";
import { isUserId, type UserId } from "./identifiers.ts";
import { isJsonObject, type Json } from "./json.ts";
import type { RoomRules } from "./room-versions.ts";

/** A room's power levels, with the spec's defaults filled in. */
export interface PowerLevels {
  /** Infinity for a privileged creator. */
  user(userId: UserId): number;
  toSend(type: string, isState: boolean): number;
  needed(action: "ban" | "kick" | "invite" | "redact"): number;
  notification(key: string): number;
  /** The creators and the keys of `users`: everyone else has the default level. */
  namedUsers(): UserId[];
}

export const DEFAULT_LEVELS = {
  users_default: 0,
  events_default: 0,
  state_default: 50,
  ban: 50,
  redact: 50,
  kick: 50,
  invite: 0,
} as const;
const DEFAULT_NOTIFICATION_LEVEL = 50;
/** Holds only while the room has no power levels event. */
const INITIAL_CREATOR_LEVEL = 100;

const INTEGER_STRING = /^[+-]?\d+$/;

/**
 * A level in any spelling that the room version allows, or `undefined`.
 * https://spec.matrix.org/v1.19/rooms/v5/#mroompower_levels-events-accept-values-as-strings
 * https://spec.matrix.org/v1.19/rooms/v5/#mroompower_levels-events-accept-values-as-floats
 */
export function parseLevel(value: Json | undefined, rules: RoomRules): number | undefined {
  if (typeof value === "number" && Number.isSafeInteger(value)) return value;
  let level = NaN;
  if (typeof value === "string") {
    if (!rules.integerPowerLevels && INTEGER_STRING.test(value.trim())) level = Number(value);
  } else if (!rules.strictNumbers) {
    if (typeof value === "number") level = value;
    else if (JSON.isRawJSON(value)) level = Number(value.rawJSON);
  }
  return Number.isFinite(level) ? Math.trunc(level) : undefined;
}

/** The user who may make a room's first join. */
export function findCreator(create: Pdu, rules: RoomRules): UserId | undefined {
  const creator = rules.creatorInContent ? create.content.creator : create.sender;
  return isUserId(creator) ? creator : undefined;
}

export function creatorsOf(create: Pdu, rules: RoomRules): UserId[] {
  const additional = rules.privilegedCreators ? create.content.additional_creators : undefined;
  return [findCreator(create, rules), ...(Array.isArray(additional) ? additional : [])].filter(
    isUserId,
  );
}

export function readPowerLevels(state: StateLookup, rules: RoomRules): PowerLevels {
  const create = state("m.room.create", "");
  const creators = create ? creatorsOf(create.pdu, rules) : [];
  const content = state("m.room.power_levels", "")?.pdu.content;

  const level = (name: keyof typeof DEFAULT_LEVELS): number =>
    parseLevel(content?.[name], rules) ?? DEFAULT_LEVELS[name];
  const entry = (table: Json | undefined, key: string): number | undefined =>
    isJsonObject(table) && Object.hasOwn(table, key) ? parseLevel(table[key], rules) : undefined;

  return {
    user(userId) {
      if (creators.includes(userId)) {
        if (rules.privilegedCreators) return Infinity;
        if (!content) return INITIAL_CREATOR_LEVEL;
      }
      return entry(content?.users, userId) ?? level("users_default");
    },
    toSend: (type, isState) =>
      entry(content?.events, type) ?? level(isState ? "state_default" : "events_default"),
    needed: level,
    notification: (key) => entry(content?.notifications, key) ?? DEFAULT_NOTIFICATION_LEVEL,
    namedUsers() {
      const listed = isJsonObject(content?.users) ? Object.keys(content.users) : [];
      return [...new Set([...creators, ...listed.filter(isUserId)])];
    },
  };
}
