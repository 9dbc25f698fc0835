// https://spec.matrix.org/v1.19/appendices/#identifier-grammar
import { Buffer } from "node:buffer";

declare const kind: unique symbol;

export type UserId = string & { readonly [kind]: "user" };
export type RoomId = string & { readonly [kind]: "room" };
export type EventId = string & { readonly [kind]: "event" };
export type RoomAlias = string & { readonly [kind]: "alias" };

const MAX_ID_BYTES = 255;

// An IPv4 address also fits the grammar of a DNS name.
const SERVER_NAME = /^(?:\[[0-9A-Fa-f:.]{2,45}\]|[0-9A-Za-z.-]{1,255})(?::\d{1,5})?$/;
const HASH_ROOM_ID = /^![\w-]{43}$/;
const MXC_URI = /^mxc:\/\/([^/]+)\/[\w-]+$/;

const matches = (value: unknown, grammar: RegExp): value is string =>
  typeof value === "string" && grammar.test(value);

const hasSigil = (value: unknown, sigil: string): value is string =>
  typeof value === "string" &&
  value.startsWith(sigil) &&
  Buffer.byteLength(value) <= MAX_ID_BYTES &&
  value.isWellFormed() &&
  !value.includes("\0");

const afterLocalpart = (id: string): string => id.slice(id.indexOf(":") + 1);

const hasServerName = (id: string): boolean => id.includes(":") && isServerName(afterLocalpart(id));

export const isServerName = (value: unknown): value is string => matches(value, SERVER_NAME);

/**
 * Accepts the historical grammar, as servers must: the localpart may hold nearly anything.
 * https://spec.matrix.org/v1.19/appendices/#historical-user-ids
 */
export const isUserId = (value: unknown): value is UserId =>
  hasSigil(value, "@") && hasServerName(value);

/** The grammar for a new account. The length limit is on the whole ID, which `isUserId` checks. */
export const isNewLocalpart = (localpart: string): boolean => /^[a-z0-9._=/+-]+$/.test(localpart);

export const isRoomId = (value: unknown): value is RoomId =>
  hasSigil(value, "!") && (HASH_ROOM_ID.test(value) || hasServerName(value));

/** Event IDs are opaque: their form beyond the sigil depends on the room version. */
export const isEventId = (value: unknown): value is EventId =>
  hasSigil(value, "$") && value.length > 1;

export const isRoomAlias = (value: unknown): value is RoomAlias =>
  hasSigil(value, "#") && hasServerName(value);

/** https://spec.matrix.org/v1.19/client-server-api/#matrix-content-mxc-uris */
export const isMxcUri = (value: unknown): value is string =>
  typeof value === "string" && isServerName(MXC_URI.exec(value)?.[1]);

/** https://spec.matrix.org/v1.19/appendices/#common-namespaced-identifier-grammar */
export const isNamespacedIdentifier = (value: unknown): value is string =>
  matches(value, /^[a-z][a-z0-9._-]{0,254}$/);

export const serverNameOf = (id: UserId | RoomAlias): string => afterLocalpart(id);

export const localpartOf = (id: UserId | RoomAlias): string => id.slice(1, id.indexOf(":"));

/** The server that made a room. IDs that are hashes name none. */
export const findRoomServerName = (id: RoomId): string | undefined =>
  id.includes(":") ? afterLocalpart(id) : undefined;

/** The server that made an event, in the room versions whose event IDs name one. */
export const findEventServerName = (id: EventId): string | undefined =>
  hasServerName(id) ? afterLocalpart(id) : undefined;

/** The ID of a room whose version names it after its create event. */
export const roomIdFromCreateEvent = (id: EventId): RoomId => `!${id.slice(1)}` as RoomId;
